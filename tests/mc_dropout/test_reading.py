"""Models that are easy to read differently from Keras. Keras' own answer is the oracle."""

import os
import subprocess
import sys
import threading
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, ops
from scipy import special
from threadpoolctl import threadpool_info

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.reading import prepare
from nirvana_core.mc_dropout.sampling import HEAD_PAYS_FROM, last_hidden, predict

ALMOST_NO_DROPOUT = 1e-9


def rows(count, *shape):
    return np.random.default_rng(0).normal(size=(count, *(shape or (6,)))).astype(np.float32)


def classify(x, activation="softmax", width=3):
    return layers.Dense(width, activation)(layers.Dropout(0.3)(x))


def through(*stack, shape=(6,), dtype="float32", **ending):
    x = hidden = keras.Input(shape, dtype=dtype)
    for layer in stack:
        hidden = layer(hidden)
    return keras.Model(x, classify(hidden, **ending))


def assert_read_as(model, X, expected, atol=1e-5, task=None):
    np.testing.assert_allclose(predict(model, X, task), expected, atol=atol)
    np.testing.assert_allclose(nirvana.sample(model, X, 2, ALMOST_NO_DROPOUT, task=task)[1], expected, atol=atol)


def two_classes(probability):
    return np.hstack([1 - probability, probability])


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def test_augmentation_and_noise_stay_off():
    model = through(layers.RandomFlip(), layers.GaussianNoise(1), layers.Flatten(), shape=(4, 4, 1))
    X = rows(HEAD_PAYS_FROM, 4, 4, 1)
    assert_read_as(model, X, model(X, training=False))


@pytest.mark.parametrize("declared_as", [list, dict])
def test_inputs_are_matched_by_name(declared_as):
    speed, angle = keras.Input((1,), name="speed"), keras.Input((1,), name="angle")
    inputs = [speed, angle] if declared_as is list else {"speed": speed, "angle": angle}
    model = keras.Model(inputs, classify(layers.Concatenate()([speed, angle])))
    table = pd.DataFrame(rows(HEAD_PAYS_FROM, 2), columns=["angle", "speed"])
    X = {name: table[[name]].to_numpy() for name in table}
    assert_read_as(model, X, model(X))
    assert_read_as(model, table, model(X))
    with pytest.raises(InputError, match=r'has an input "speed".*Did you mean "Speed"'):
        predict(model, {"Speed": X["speed"], "angle": X["angle"]})
    with pytest.raises(InputError, match="same number of rows"):
        predict(model, X | {"speed": X["speed"][:3]})
    if declared_as is dict:
        with pytest.raises(InputError, match="takes its inputs by name"):
            predict(model, [X["speed"], X["angle"]])


def test_integer_and_text_inputs_stay_exact():
    ids = 123_456_789 + np.arange(HEAD_PAYS_FROM)[:, None] % 7
    lookup = layers.IntegerLookup(vocabulary=np.unique(ids), output_mode="one_hot")
    model = through(lookup, shape=(1,), dtype="int64")
    assert_read_as(model, ids, model(ids))
    with pytest.raises(InputError, match=r"Row 1 of X holds 2\.5"):
        predict(model, [[1.0], [2.5]])
    words = np.array([["open"], ["shut"]])
    model = through(layers.StringLookup(vocabulary=["shut", "open"], output_mode="one_hot"), shape=(1,), dtype="string")
    assert_read_as(model, words, model(tf.constant(words)))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    stack = [layers.Dense(8, "relu", dtype=policy), layers.Dropout(0.2, dtype=policy), layers.Dense(3, "softmax")]
    model, X = keras.Sequential([keras.Input((6,)), *stack]), rows(HEAD_PAYS_FROM)
    assert_read_as(model, X, model(X), atol=0.02)


@pytest.mark.parametrize("loss", [None, "binary_crossentropy"])
def test_an_average_of_sigmoids_is_a_probability(loss):
    x, X = keras.Input((6,)), rows(9)
    model = keras.Model(x, layers.Average()([classify(x, "sigmoid", 1), classify(x, "sigmoid", 1)]))
    model.compile(loss=loss)
    assert_read_as(model, X, two_classes(model(X)))


def test_a_sum_of_logits_is_a_logit_even_if_it_looks_like_a_probability():
    x, X = keras.Input((6,)), np.zeros((1, 6))
    model = keras.Model(x, classify(x, None, 1) + classify(x, None, 1) + 0.5)
    assert_read_as(model, X, two_classes(special.expit([[0.5]])), task="classification")


def test_a_scaled_sigmoid_is_a_regression():
    x, X = keras.Input((6,)), rows(1)
    model = keras.Model(x, 1.1 * classify(x, "sigmoid", 1))
    assert_read_as(model, X, model(X))


@pytest.mark.parametrize(
    ("activation", "loss", "message"),
    [(None, "mse", "3 values a row"), ("sigmoid", keras.losses.BinaryCrossentropy(), "several labels")],
)
def test_several_values_or_labels_are_refused(activation, loss, message):
    model = through(activation=activation)
    model.compile(loss=loss)
    with pytest.raises(InputError, match=message):
        nirvana.uncertainty(model, rows(3))


def test_several_outputs_and_sequences_of_outputs_are_refused():
    x = keras.Input((4, 3))
    with pytest.raises(InputError, match=r"several values a row, of shape \(4, 3\)"):
        predict(keras.Model(x, classify(x)), rows(2, 4, 3))
    with pytest.raises(InputError, match="has 2 outputs"):
        predict(keras.Model(x, [classify(x), classify(x)]), rows(2, 4, 3))


def test_statistics_that_are_loaded_between_two_calls_take_effect(tmp_path):
    X = rows(HEAD_PAYS_FROM)
    model, other = through(layers.Normalization()), through(layers.Normalization())
    other.layers[1].adapt(5 * X + 3)
    other.save_weights(tmp_path / "other.weights.h5")
    assert_read_as(model, X, model(X))
    model.load_weights(tmp_path / "other.weights.h5")
    assert_read_as(model, X, other(X))


def test_a_change_that_only_the_users_code_sees_takes_effect():
    gain = [1.0]
    model, X = through(layers.Lambda(lambda x: x * gain[0])), rows(3)
    assert_read_as(model, X, model(X))
    gain[0] = 4.0
    assert_read_as(model, X, model(X))


def test_models_share_a_trace_only_while_they_have_one_architecture():
    first, second, X = through(layers.Dense(5, "relu")), through(layers.Dense(5, "relu")), rows(3)
    assert prepare(first, X)[0] is prepare(second, X)[0]
    first.layers[1].activation = keras.activations.tanh
    assert_read_as(first, X, first(X))
    assert_read_as(second, X, second(X))


class NumPyInside(keras.Layer):
    def call(self, x):
        return x * 2 if np.isfinite(x.numpy()).all() else x

    def compute_output_shape(self, shape):
        return shape


class OtherwiseInAGraph(keras.Layer):
    def call(self, x):
        return x * (2 if tf.executing_eagerly() else -1)


@pytest.mark.parametrize("layer", [NumPyInside, OtherwiseInAGraph])
def test_a_model_that_a_trace_gets_wrong_takes_the_slow_path_to_the_same_samples(layer):
    model, traceable, X = through(layer()), through(layers.Rescaling(2.0)), rows(4)
    traceable.set_weights(model.get_weights())
    np.testing.assert_allclose(predict(model, X), model(X), atol=1e-6)
    np.testing.assert_allclose(nirvana.sample(model, X, passes=3), nirvana.sample(traceable, X, passes=3), atol=1e-6)
    assert last_hidden(model, X).shape[0] == len(X)


def test_a_row_does_not_depend_on_its_batch_even_if_a_layer_mixes_rows():
    model, X = through(layers.Lambda(lambda x: x + ops.mean(x, axis=0))), rows(5)
    assert_read_as(model, X, np.concatenate([model(row[None]) for row in X]))


def test_a_model_that_ends_in_a_squeeze_takes_a_lone_row():
    x, X = keras.Input((6,)), rows(2)
    model = keras.Model(x, layers.Lambda(lambda scores: tf.squeeze(scores), output_shape=(3,))(classify(x)))
    assert_read_as(model, X[:1], model(X)[:1])
    assert_read_as(model, X, model(X))


def test_a_stateful_model_starts_each_row_afresh():
    x, X = keras.Input(batch_shape=(1, 4, 3)), rows(3, 4, 3)
    model = keras.Model(x, classify(layers.SimpleRNN(4, stateful=True)(x)))
    expected = []
    for row in X:
        model.layers[1].reset_state()
        expected.append(model(row[None])[0])
    assert_read_as(model, X, expected)


class AlwaysOn(layers.Dropout):
    def call(self, inputs):
        return 2 * super().call(inputs, training=True)


class OnlyInTraining(keras.Layer):
    def __init__(self):
        super().__init__()
        self.normalise, self.drop = layers.BatchNormalization(epsilon=0), layers.Dropout(0.4)

    def call(self, x, training=False):
        x = self.normalise(2 * x, training=training)
        return self.drop(x, training=True) if training else x


@pytest.mark.parametrize("make", [lambda: AlwaysOn(0.4), OnlyInTraining])
def test_dropout_inside_a_users_layer_is_driven(make):
    model, plain, X = through(make()), through(layers.Rescaling(2.0), layers.Dropout(0.4)), rows(4)
    plain.layers[-1].set_weights(model.layers[-1].get_weights())
    np.testing.assert_allclose(predict(model, X), plain(X), atol=1e-6)
    np.testing.assert_allclose(nirvana.sample(model, X), nirvana.sample(plain, X), atol=1e-5)


class OwnDropout(keras.Layer):
    def call(self, x, training=False):
        return tf.nn.dropout(x, 0.5) if training else x


class OwnAugmentation(keras.Layer):
    def call(self, x, training=False):
        return x + tf.random.normal(tf.shape(x)) if training else x


def test_dropout_that_cannot_be_driven_is_refused_but_a_users_augmentation_is_not():
    model, X = through(OwnDropout()), rows(3)
    np.testing.assert_allclose(predict(model, X), model(X), atol=1e-6)
    with pytest.raises(InputError, match=r"draws its own random numbers.*own_dropout"):
        nirvana.sample(model, X)
    with pytest.raises(InputError, match="random numbers even in inference"):
        predict(through(layers.Lambda(lambda x: tf.nn.dropout(x, 0.5))), X)
    model = through(OwnAugmentation())
    assert_read_as(model, X, model(X))


def test_gradients_flow_through_a_recurrent_layer_with_dropout():
    model, X = through(layers.LSTM(8, dropout=0.2), shape=(4, 3)), rows(5, 4, 3)
    forward, _ = prepare(model, X)

    def slope(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            first_class = function(x)[..., 0]
        return tape.gradient(first_class, x)

    def through_passes(weights, x, *masks):
        return slope(lambda x: forward.passes(weights, [x], *masks), x[0])

    graph = tracing.Graph(through_passes, *forward.signature, *forward.mask_signature)
    found = graph(tracing.values(model), [X], *forward.draw_masks(1, ALMOST_NO_DROPOUT, 0))
    np.testing.assert_allclose(found, slope(model, tf.constant(X)), atol=1e-6)


def test_the_model_and_the_thread_settings_are_as_before_during_a_call():
    model, X = through(layers.Dense(7), layers.BatchNormalization()), rows(1000)
    expected, attributes, pools = model(X[:2]), [dict(vars(layer)) for layer in model.layers], threadpool_info()
    samplers = [threading.Thread(target=nirvana.sample, args=(model, X)) for _ in range(2)]
    for sampler in samplers:
        sampler.start()
    while any(sampler.is_alive() for sampler in samplers):
        np.testing.assert_array_equal(model(X[:2]), expected)
        assert [vars(layer).keys() for layer in model.layers] == [before.keys() for before in attributes]
        assert threadpool_info() == pools
    assert threadpool_info() == pools


def test_many_classes_take_less_memory_than_their_samples():
    model, X = through(width=1000), rows(300)
    tracemalloc.start()
    nirvana.uncertainty(model, X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * 300 * 1000 * 4 / 4  # a quarter of the bytes of all samples


def test_a_dataset_of_batches_gives_what_its_rows_give():
    model, X = through(), rows(5)
    dataset = tf.data.Dataset.from_tensor_slices((X, np.arange(5))).batch(2)
    np.testing.assert_array_equal(nirvana.sample(model, dataset), nirvana.sample(model, X))
    with pytest.raises(InputError, match="without end"):
        nirvana.sample(model, dataset.repeat())


@pytest.mark.parametrize(("activation", "width", "meaning"), [("sigmoid", 1, two_classes), ("softmax", 3, np.asarray)])
def test_a_last_layer_without_a_bias_keeps_its_activation(activation, width, meaning):
    model = keras.Sequential([keras.Input((6,)), layers.Dropout(0.1), layers.Dense(width, activation, use_bias=False)])
    assert_read_as(model, rows(3), meaning(model(rows(3))))


def test_a_layer_that_merges_classes_gives_probabilities_where_another_of_its_kind_gives_logits():
    model, X = through(layers.Dense(4, "softmax"), activation=None, width=2), rows(3)
    assert_read_as(model, X, special.softmax(model(X), axis=1))
    merging = through(layers.Dense(4, "softmax"), activation=None, width=2)
    merging.layers[-1].set_weights([np.eye(2).repeat(2, axis=0), np.zeros(2)])
    assert_read_as(merging, X, merging(X))


def test_dropout_on_time_steps_that_were_merged_with_the_rows_is_refused():
    x, X = keras.Input((4, 3)), rows(2, 4, 3)
    merged = layers.Dropout(0.2)(ops.reshape(x, (-1, 3)))
    model = keras.Model(x, classify(ops.reshape(merged, (-1, 12))))
    np.testing.assert_allclose(predict(model, X), model(X), atol=1e-6)
    with pytest.raises(InputError, match="first axis is not the rows"):
        nirvana.sample(model, X)


def test_a_mask_whose_shape_depends_on_the_row_is_refused():
    words = layers.TextVectorization(vocabulary=["a", "b"])
    stack = [words, layers.Embedding(4, 3), layers.Dropout(0.2), layers.GlobalMaxPooling1D()]
    model = through(*stack, shape=(1,), dtype="string")
    with pytest.raises(InputError, match=r"^The number or shape of the model's dropout masks depends on the row"):
        nirvana.sample(model, [["a"], ["a b a"]])


def test_another_backend_in_keras_json_is_overruled_and_nothing_is_printed(tmp_path):
    (tmp_path / "keras.json").write_text('{"backend": "jax"}')
    code = "from nirvana import sample; import keras; keras.ops.ones(1); assert keras.backend.backend() == 'tensorflow'"
    unset = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS_", "CUDA_"))}
    environment = unset | {"KERAS_HOME": str(tmp_path), "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
