import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models.files import open_model, save_model

old = tf_keras.layers
pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
X = np.random.default_rng(0).normal(size=(5, 6, 3)).astype(np.float32)


def recurrent():
    stack = [
        old.LSTM(4, dropout=0.2, recurrent_activation="hard_sigmoid", return_sequences=True, input_shape=(6, 3)),
        old.Bidirectional(old.GRU(3, reset_after=False, return_sequences=True)),
        old.TimeDistributed(old.Dense(4, kernel_regularizer="l2")),
        old.BatchNormalization(),
        old.LeakyReLU(0.1),
        old.Flatten(),
        old.Dense(3, "softmax"),
    ]
    return tf_keras.Sequential(stack)


def branching():
    x = tf_keras.Input((6, 3))
    inner = tf_keras.Sequential([old.Normalization(), old.Dense(3), old.Dropout(0.2)])
    hidden = old.MultiHeadAttention(2, 2)(x / 2, inner(x)) + x
    by_time = old.LSTM(3, time_major=True)(tf.transpose(hidden, (1, 0, 2)))
    return tf_keras.Model(x, old.Dense(3, "softmax")(tf.concat([by_time, 1 - hidden[:, -1]], axis=1)))


def with_random_weights(model):
    rng = np.random.default_rng(0)
    model.set_weights(
        [np.abs(rng.normal(size=weight.shape)) if weight.ndim == 1 else weight for weight in model.get_weights()]
    )
    return model


def edit_config(file, edit):
    with h5py.File(file, "r+") as stored:
        stored.attrs["model_config"] = json.dumps(edit(json.loads(stored.attrs["model_config"])))


@pytest.mark.parametrize("build", [recurrent, branching])
def test_a_keras_2_file_opens_as_it_does_in_keras_2_and_can_be_saved_again(build, tmp_path):
    with_random_weights(build()).save(tmp_path / "old.h5")
    expected = tf_keras.models.load_model(tmp_path / "old.h5", compile=False)(X)
    model = open_model(tmp_path / "old.h5")
    np.testing.assert_allclose(predict(model, X), expected, atol=1e-5)
    save_model(model, tmp_path / "new.keras")
    np.testing.assert_allclose(open_model(tmp_path / "new.keras")(X), expected, atol=1e-5)


def test_a_file_laid_out_as_keras_2_0_did_opens_with_its_loss(tmp_path):
    saved = tf_keras.Sequential([old.Flatten(input_shape=(6, 3)), old.Dropout(0.2), old.Dense(1)])
    saved.compile(loss=tf_keras.losses.BinaryCrossentropy(from_logits=True))
    saved.save(tmp_path / "old.h5")
    edit_config(tmp_path / "old.h5", lambda config: config | {"config": config["config"]["layers"][1:]})
    model = open_model((tmp_path / "old.h5").rename(tmp_path / "old.model"))
    np.testing.assert_allclose(predict(model, X)[:, 1:], tf.sigmoid(saved(X)), atol=1e-6)
    save_model(model, tmp_path / "new.keras")
    assert predict(open_model(tmp_path / "new.keras"), X).shape == (5, 2)


@pytest.mark.parametrize(("library", "name"), [(tf_keras, "old.h5"), (keras, "new.h5"), (keras, "new.keras")])
def test_code_in_a_file_is_not_run(library, name, tmp_path, capsys):
    layer = library.layers.Lambda(lambda x: print("it ran") or x)
    library.Sequential([library.Input((3,)), layer]).save(tmp_path / name)
    capsys.readouterr()
    with pytest.raises(InputError, match="Lambda layer, and code from a file is never run"):
        open_model(tmp_path / name)
    assert "it ran" not in capsys.readouterr().out


def test_a_tensorflow_function_that_is_not_listed_is_not_called(tmp_path):
    x = tf_keras.Input((3,))
    tf_keras.Model(x, tf.math.cumsum(x, axis=1)).save(tmp_path / "old.h5")
    with pytest.raises(InputError, match=r"calls tf\.math\.cumsum"):
        open_model(tmp_path / "old.h5")


class AVeryLongNameForAnUnregisteredDropout(layers.Dropout):
    pass


def unregistered_activation(x):
    return x


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (AVeryLongNameForAnUnregisteredDropout(0.1), "AVeryLongNameForAnUnregisteredDropout"),
        (layers.Activation(unregistered_activation), "unregistered_activation"),
    ],
)
def test_saving_names_what_is_not_registered(layer, name, tmp_path):
    with pytest.raises(InputError, match=f"uses {name}, .*register_keras_serializable"):
        save_model(keras.Sequential([keras.Input((3,)), layer]), tmp_path / "model.keras")
    assert not list(tmp_path.iterdir())


def test_other_things_than_a_model_are_named(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    (tmp_path / "notes.h5").write_text("not a model")
    keras.Sequential([keras.Input((3,)), layers.Dense(1)]).save_weights(tmp_path / "only.weights.h5")
    messages = {
        ".": "SavedModel",
        "notes.h5": "neither",
        "only.weights.h5": "weights without",
        "absent": "no model file",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            open_model(tmp_path / name)


def test_the_papers_own_robot_model_opens_and_needs_a_rate(real):
    file = real("models") / "robot_model.hdf5"
    model, rows = open_model(file), np.random.default_rng(0).random((200, 24))
    np.testing.assert_allclose(predict(model, rows), keras.models.load_model(file, compile=False)(rows), atol=1e-5)
    with pytest.raises(InputError, match="Give a rate"):
        nirvana.sample(model, rows)
    assert nirvana.uncertainty(model, rows, rate=0.1).variance.max() > 0.01


def masked(forced_dropout):
    x = tf_keras.Input((6, 3))
    hidden = old.Add()([old.Dense(3)(old.Masking(-1.0)(x)), old.Dense(3)(x)])
    if forced_dropout:
        hidden = old.Dropout(1e-9)(hidden, training=True)
    return tf_keras.Model(x, old.Dense(3, "softmax")(old.LSTM(4)(hidden)))


@keras.saving.register_keras_serializable("tests")
class Doubled(layers.Layer):
    def call(self, x):
        return 2 * x


def hard_sigmoid_beside_a_registered_class():
    twin = tf_keras.saving.register_keras_serializable("tests")(type("Doubled", (old.Layer,), {"call": Doubled.call}))
    return tf_keras.Sequential([old.Flatten(input_shape=(6, 3)), twin(), old.Dense(3, "hard_sigmoid")])


@pytest.mark.parametrize("build", [lambda: masked(False), lambda: masked(True), hard_sigmoid_beside_a_registered_class])
def test_what_keras_3_would_compute_otherwise_is_refused(build, tmp_path):
    with_random_weights(build()).save(tmp_path / "old.h5")
    with pytest.raises(InputError, match="differently"):
        nirvana.open_model(tmp_path / "old.h5")


def padded():
    x = tf_keras.Input((6, 3))
    hidden = old.Dropout(1e-9)(old.LSTM(4)(old.Masking(-1.0)(x)), training=True)
    return tf_keras.Model(x, old.Dense(3, "softmax")(hidden))


def two_kinds_of_sum():
    x = tf_keras.Input((6, 3))
    hidden = old.Dense(3)(old.SpatialDropout1D(0.2)(x))
    return tf_keras.Model(x, old.Dense(3, "softmax")(old.Flatten()(old.Add(name="add")([hidden, x]) + hidden)))


@pytest.mark.parametrize("build", [padded, two_kinds_of_sum])
@pytest.mark.parametrize("name", ["old.h5", "old.keras", "windows.keras"])
def test_keras_2_gives_the_same_answers_on_padded_rows(build, name, tmp_path, monkeypatch):
    keras.utils.clear_session()  # so that Keras 3 numbers its operations from the start, as in a new process
    saved, rows = with_random_weights(build()), np.where(np.arange(6)[:, None] < 4, X, -1)
    with monkeypatch.context() as patch:
        if name == "windows.keras":
            patch.setattr(tf.io.gfile, "join", lambda *parts: "\\".join(filter(None, parts)))
        saved.save(tmp_path / name)
    np.testing.assert_allclose(nirvana.open_model(tmp_path / name)(rows), saved(rows), atol=1e-5)
