import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from scipy import special, stats

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.dense_head import dense_head
from nirvana_core.mc_dropout.reading import prepare
from nirvana_core.mc_dropout.sampling import HEAD_PAYS_FROM, predict


def sequential(shape, *stack):
    return keras.Sequential([keras.Input(shape), *stack])


def head(activation="softmax", width=3):
    return [
        layers.Dense(16, "relu"),
        layers.Dropout(0.3),
        layers.Dense(12, "tanh"),
        layers.Dense(8, "relu"),
        layers.Dropout(0.2),
        layers.Dense(width, activation),
    ]


def branching():
    x = keras.Input((6,))
    shared = layers.Dropout(0.4)
    nested = sequential((6,), layers.Dense(8, "relu"), layers.Dropout(0.2))
    both = layers.Concatenate()([shared(nested(x)), shared(layers.Dense(8)(x)) * 2])
    return keras.Model(x, layers.Dense(3, "softmax")(both))


def functional():
    x = hidden = keras.Input((6,))
    for layer in head():
        hidden = layer(hidden)
    return keras.Model(x, hidden)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.drop, self.out = layers.Dense(8, "relu"), layers.Dropout(0.4), layers.Dense(3)

    def call(self, x, training=False):
        return keras.ops.softmax(self.out(self.drop(self.hidden(x), training=training)))


def attention(attend):
    x = keras.Input((4, 3))
    return keras.Model(x, layers.Dense(3, "softmax")(layers.Flatten()(attend(x))))


def after(*stack):
    return lambda shape: sequential(shape, *[make() for make in stack], layers.Flatten(), layers.Dense(3, "softmax"))


MODELS = {
    "sequential": ((6,), lambda shape: sequential(shape, *head())),
    "functional": ((6,), lambda _: functional()),
    "nested and branching": ((6,), lambda _: branching()),
    "subclassed": ((6,), lambda _: Subclassed()),
    "convolutional head": ((6, 6, 2), lambda shape: sequential(shape, layers.Conv2D(4, 3), layers.Flatten(), *head())),
    "spatial dropout": (
        (6, 6, 2),
        after(lambda: layers.Conv2D(4, 3), lambda: layers.SpatialDropout2D(0.4), lambda: layers.Conv2D(2, 3)),
    ),
    "gaussian dropout": ((6,), after(lambda: layers.GaussianDropout(0.3))),
    "alpha dropout": ((6,), after(lambda: layers.AlphaDropout(0.3))),
    "lstm": ((4, 3), after(lambda: layers.LSTM(6, dropout=0.3, recurrent_dropout=0.4))),
    "lstm without recurrent dropout": ((4, 3), after(lambda: layers.LSTM(6, dropout=0.3))),
    "bidirectional gru": ((4, 3), after(lambda: layers.Bidirectional(layers.GRU(6, recurrent_dropout=0.4)))),
    "convolutional lstm": ((3, 4, 2), after(lambda: layers.ConvLSTM1D(3, 2, dropout=0.5))),
    "multi-head attention": ((4, 3), lambda _: attention(lambda x: layers.MultiHeadAttention(2, 4, dropout=0.4)(x, x))),
    "additive attention": ((4, 3), lambda _: attention(lambda x: layers.AdditiveAttention(dropout=0.4)([x, x]))),
}


def rows(count, shape=(6,)):
    return np.random.default_rng(0).normal(size=(count, *shape)).astype(np.float32)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="module")
def network():
    return sequential((6,), *head())


@pytest.mark.parametrize("kind", MODELS)
def test_samples_are_distributed_like_keras_own_dropout_and_do_not_depend_on_other_rows(kind):
    shape, build = MODELS[kind]
    model, X = build(shape), rows(HEAD_PAYS_FROM, shape)
    ours = nirvana.sample(model, X[:1], passes=1500)
    theirs = model(np.repeat(X[:1], 1500, axis=0), training=True).numpy()
    assert theirs[:, 0].std() > 0.005
    assert stats.ks_2samp(ours[:, 0, 0].round(5), theirs[:, 0].round(5)).pvalue > 0.001
    np.testing.assert_allclose(nirvana.sample(model, X, passes=20)[:, :1], ours[:20], atol=2e-6)
    np.testing.assert_allclose(predict(model, X), model(X), atol=2e-6)
    assert prepare(model, X)[0].traceable


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("sequential", True), ("functional", True), ("convolutional head", True), ("nested and branching", False)],
)
def test_a_model_that_ends_in_dense_layers_gets_the_fast_sampler(kind, expected):
    shape, build = MODELS[kind]
    model = build(shape)
    forward, arrays = prepare(model, rows(8, shape))
    assert (dense_head(forward, tracing.values(model), arrays) is not None) == expected


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.4, 0.95])
@pytest.mark.parametrize("outlier", [0, 1e9])
def test_the_fast_sampler_equals_the_general_one_at_any_rate_and_beside_a_huge_value(rate, outlier):
    model, X = sequential((6,), layers.Dropout(0.1), layers.Dense(9, use_bias=False), *head()), rows(900)
    X[0, 2] = outlier
    masked = nirvana.sample(model, X[:5], rate=rate)
    np.testing.assert_allclose(nirvana.sample(model, X, rate=rate)[:, :5], masked, atol=1e-4)


def test_batch_normalisation_stays_in_inference_and_the_model_is_unchanged():
    x = keras.Input((6,))
    normal = layers.BatchNormalization()(layers.Dropout(0.2)(x + 5, training=True), training=True)
    model, X = keras.Model(x, layers.Dense(3, "softmax")(normal)), rows(20)
    before, config = [variable.numpy() for variable in model.variables], model.get_config()
    samples = nirvana.sample(model, X, rate=1e-9)
    kernel, bias = model.layers[-1].get_weights()
    np.testing.assert_allclose(samples[0], special.softmax((X + 5) / np.sqrt(1.001) @ kernel + bias, axis=1), atol=1e-5)
    for old, variable in zip(before, model.variables, strict=True):
        np.testing.assert_array_equal(old, variable.numpy())
    assert model.get_config() == config
    assert model(X, training=True).numpy().std(axis=0).min() > 0


@pytest.mark.parametrize("count", [3, HEAD_PAYS_FROM])
@pytest.mark.parametrize(
    ("activation", "width", "task", "expected"),
    [
        (None, 3, None, lambda out: special.softmax(out, axis=1)),
        ("sigmoid", 1, None, lambda out: np.hstack([1 - out, out])),
        ("sigmoid", 3, None, lambda out: out / out.sum(axis=1, keepdims=True)),
        (None, 1, "classification", lambda out: special.expit(np.hstack([-out, out]))),
        (None, 1, None, lambda out: out),
    ],
)
def test_every_ending_gives_probabilities_or_a_regressions_values(activation, width, task, expected, count):
    model, X = sequential((6,), *head(activation, width)), rows(count)
    np.testing.assert_allclose(nirvana.sample(model, X, 2, 1e-9, task=task)[1], expected(model(X).numpy()), atol=1e-5)


def test_a_model_with_two_inputs():
    a, b = keras.Input((6,)), keras.Input((2,))
    model = keras.Model([a, b], layers.Dense(3, "softmax")(layers.Dropout(0.1)(layers.Concatenate()([a, b]))))
    X = [rows(5), rows(5, (2,))]
    np.testing.assert_allclose(nirvana.sample(model, X, 2, 1e-9)[0], model(X), atol=1e-6)


def test_the_seed_alone_decides_the_masks(network):
    X = rows(5)
    np.testing.assert_array_equal(nirvana.sample(network, X, seed=3), nirvana.sample(network, X, seed=3))
    assert not np.allclose(nirvana.sample(network, X, seed=3), nirvana.sample(network, X, seed=-1))


def test_a_seed_draws_the_masks_that_saved_validators_were_calibrated_with():
    model = sequential((6,), layers.Dropout(0.5), layers.Dropout(0.25), layers.Dense(1, kernel_initializer="ones"))
    first, second = (stream.random((10, 6), np.float32) for stream in np.random.default_rng(7).spawn(2))
    expected = ((first >= 0.5) / 0.5 * (second >= 0.25) / 0.75).sum(axis=1)
    np.testing.assert_allclose(nirvana.sample(model, np.ones((1, 6)), 10, seed=7)[:, 0, 0], expected, rtol=1e-6)


def test_later_changes_of_weights_and_rates_take_effect():
    model, X = sequential((6,), layers.Dropout(0.1), layers.Dense(3, "softmax")), rows(4)
    expected = nirvana.sample(model, X, rate=0.5)
    model.layers[0].rate = 0.5
    np.testing.assert_array_equal(nirvana.sample(model, X), expected)
    model.set_weights([0 * weight for weight in model.get_weights()])
    np.testing.assert_allclose(nirvana.sample(model, X), 1 / 3, atol=1e-6)


@pytest.mark.parametrize(("stack", "advice"), [([], "Add a Dropout layer"), ([0.0], "Give a rate")])
def test_no_active_dropout_is_an_error(stack, advice):
    model = sequential((6,), *map(layers.Dropout, stack), layers.Dense(3, "softmax"))
    with pytest.raises(InputError, match=f"No dropout is active.*{advice}"):
        nirvana.sample(model, rows(2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": rows(2, (5,))}, r"takes \(rows, 6\)"),
        ({"X": np.r_[rows(2), np.full((1, 6), np.nan)]}, "Row 2 of X holds NaN"),
        ({"X": [["a"] * 6]}, "numbers only"),
        ({"X": rows(2), "rate": 1}, "below 1"),
        ({"X": rows(2), "passes": 0}, "at least 1"),
        ({"X": rows(2), "seed": 0.5}, "seed must be a whole number"),
    ],
)
def test_bad_input_is_named(network, arguments, message):
    with pytest.raises(InputError, match=message):
        nirvana.sample(network, **arguments)


@pytest.mark.parametrize("count", [0, 5000])
def test_uncertainty_is_quantify_of_sample_across_chunks(network, count):
    X = pd.DataFrame(rows(count), index=np.arange(count) + 7)
    expected = nirvana.quantify(nirvana.sample(network, X, passes=10)).set_axis(X.index)
    pd.testing.assert_frame_equal(nirvana.uncertainty(network, X, passes=10), expected, atol=1e-6)


def test_an_ensemble_gives_one_plain_pass_a_member():
    members, X = [sequential((6,), *head()) for _ in range(3)], rows(4)
    np.testing.assert_allclose(nirvana.sample(members, X), [member(X) for member in members], atol=1e-6)


@given(st.integers(1, 9), st.integers(1, 5), st.integers(2, 6), st.integers(0, 99))
def test_measures_match_their_definitions(passes, count, classes, seed):
    samples = np.random.default_rng(seed).dirichlet(np.ones(classes) / 2, (passes, count))
    table, mean = nirvana.quantify(samples), samples.mean(axis=0)
    entropy = stats.entropy(mean, base=2, axis=1)
    expected = {
        "prediction": mean.argmax(axis=1),
        "confidence": mean.max(axis=1),
        "entropy": entropy,
        "variance": samples.var(axis=0).mean(axis=1),
        "mutual_information": entropy - stats.entropy(samples, base=2, axis=2).mean(axis=0),
        "margin": np.diff(np.sort(mean))[:, -1],
        "variation_ratio": 1 - stats.mode(samples.argmax(axis=2)).count / passes,
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected), atol=1e-9)


def test_importing_and_help_load_no_heavy_library():
    code = "import sys; from nirvana.command import parser; parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "open3d", "numpy"} & set(loaded)


def test_a_float32_model_does_not_take_the_trace_of_its_half_precision_twin():
    rows = np.random.default_rng(0).normal(size=(20, 7)).astype(np.float32)
    for dtype in ("mixed_bfloat16", "float32"):
        stack = [layers.Dense(9, dtype=dtype), layers.Dropout(1e-9, dtype=dtype), layers.Dense(3, "softmax")]
        model = keras.Sequential([keras.Input((7,)), *stack])
        found = nirvana.sample(model, rows, passes=1)[0]
    np.testing.assert_allclose(found, model(rows), atol=1e-6)
