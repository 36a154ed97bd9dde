import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from sklearn.neighbors import KernelDensity

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.generating import compare
from nirvana_core.generating.generators import METHODS


def lengths(noise):
    return np.linalg.norm(noise.reshape(len(noise), -1), axis=1)


@pytest.fixture(scope="module")
def table_model():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((4,)), layers.Dense(8, "tanh"), layers.Dropout(0.2), layers.Dense(1, "sigmoid")]
    )


@pytest.mark.filterwarnings("ignore:.*come back unchanged")
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=5)
@given(epsilon=st.floats(1e-4, 5), cap=st.floats(1e-3, 2), offset=st.sampled_from([0, 1e4]), seed=st.integers(0, 99))
def test_noise_keeps_to_the_budget_the_bounds_the_frozen_values_and_the_cap(linear, method, epsilon, cap, offset, seed):
    rng, X = np.random.default_rng(seed), linear.X[:3] + np.float32(offset)
    frozen = np.append(rng.random(5) < 0.3, False).reshape(2, 3)
    low, high = X.min(axis=0).astype(float) - 0.1, X.max(axis=0).astype(float) + 0.1
    limits = {"bounds": (low, high), "frozen": frozen, "per_point": cap}
    perturbed = nirvana.generate(linear.with_dropout, X, linear.y[:3], epsilon, method, **limits)
    assert (perturbed.shape, perturbed.dtype) == (X.shape, X.dtype)
    noise = perturbed.astype(float) - X
    assert lengths(noise).max() <= epsilon
    assert np.linalg.norm(noise, axis=2).max() <= cap
    assert (low <= perturbed).all() and (perturbed <= high).all()
    assert not noise[:, frozen].any()


def test_gradient_takes_the_shortest_way_to_a_linear_boundary(linear):
    noise = nirvana.generate(linear.plain, linear.X, linear.y, 0.5) - linear.X
    expected = np.outer(-np.clip(linear.side, -0.5, 0.5), linear.normal)
    np.testing.assert_allclose(noise.reshape(12, 6), expected, atol=1e-3)


def test_attack_spends_the_whole_budget_on_the_values_that_are_free(linear):
    frozen = np.array([[False, True, False], [False, False, False]])  # the steepest value
    perturbed = nirvana.generate(linear.plain, linear.X, linear.y, 0.5, "attack", frozen=frozen)
    reach = 0.5 * np.linalg.norm(linear.normal[~frozen.ravel()])
    expected = linear.side - reach * np.sign(linear.side)
    np.testing.assert_allclose(perturbed.reshape(12, 6) @ linear.normal, expected, atol=1e-3)


@pytest.mark.parametrize("method", ["gradient", "nsga2"])
def test_searching_gains_more_uncertainty_than_chance_whatever_rows_come_with_it(linear, method):
    model, X, y = linear.with_dropout, linear.X, linear.y
    made = {name: nirvana.generate(model, X, y, 1.0, name, alpha=0.9) for name in (method, "random")}
    after = {name: compare(model, X, y, rows).entropy_after.mean() for name, rows in made.items()}
    assert after[method] > after["random"] + 0.1
    np.testing.assert_allclose(
        made[method][3:5], nirvana.generate(model, X[3:5], y[3:5], 1.0, method, alpha=0.9), atol=1e-4
    )


def test_kde_lowers_the_density(linear):
    flat = linear.X.reshape(12, 6)
    density = KernelDensity(bandwidth=1).fit(flat).score_samples
    moved = nirvana.generate(linear.plain, linear.X, linear.y, 1.0, "kde").reshape(12, 6)
    assert (density(moved) < density(flat)).all()


def test_a_recurrent_network_with_dropout_gets_more_uncertain_rows():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6, 3)), layers.LSTM(8, dropout=0.2), layers.Dense(3, "softmax")])
    X = np.random.default_rng(0).normal(size=(100, 6, 3)).astype(np.float32)
    y = np.argmax(model(X), axis=1)
    change = compare(model, X, y, nirvana.generate(model, X, y, 0.5))
    assert (change.noise_norm > 0).all()
    assert (change.variance_after > change.variance_before).mean() > 0.95


def test_a_model_without_a_gradient_is_not_passed_over_in_silence(linear):
    model = keras.Sequential(
        [keras.Input((2, 3)), layers.Discretization([-1.0, 0.0, 1.0]), layers.Flatten(), layers.Dense(2)]
    )
    with pytest.warns(UserWarning, match="12 of 12 rows come back unchanged"):
        nirvana.generate(model, linear.X, linear.y, 1.0)
    with pytest.raises(InputError, match="no gradient"):
        nirvana.distance_to_flip(model, linear.X, linear.y, 1.0)


def test_several_inputs_are_matched_by_name_share_the_budget_and_keep_their_integers():
    speed, angle = keras.Input((2,), name="speed"), keras.Input((2,), name="angle")
    unit = keras.Input((1,), dtype="int64", name="unit")
    embedded = layers.Flatten()(layers.Embedding(3, 1)(layers.IntegerLookup(vocabulary=[123456789, 123456790])(unit)))
    last = layers.Dense(1, "sigmoid")
    model = keras.Model([speed, unit, angle], last(layers.Concatenate()([speed, angle, embedded])))
    last.set_weights([np.array([[3.0], [0], [0], [4], [1]]), np.zeros(1)])
    rng = np.random.default_rng(0)
    X = {"angle": rng.normal(size=(5, 2)), "unit": np.full(5, 123456789), "speed": rng.normal(size=(5, 2))}

    perturbed = nirvana.generate(model, X, np.zeros(5), 1.0, "attack")
    np.testing.assert_array_equal(perturbed["unit"], X["unit"], strict=True)
    np.testing.assert_allclose(perturbed["speed"] - X["speed"], [[0.6, 0]] * 5, atol=1e-4)
    np.testing.assert_allclose(perturbed["angle"] - X["angle"], [[0, 0.8]] * 5, atol=1e-4)

    in_order = [X["speed"], X["unit"], X["angle"]]
    speeds, _, angles = nirvana.generate(model, in_order, np.zeros(5), 1.0, "attack", frozen={"angle": True})
    np.testing.assert_array_equal(angles, X["angle"])
    np.testing.assert_allclose(speeds - X["speed"], [[1, 0]] * 5, atol=1e-4)


def test_the_categories_of_a_table_stay_possible(table_model):
    rng = np.random.default_rng(0)
    table = pd.get_dummies(pd.DataFrame({"flow": rng.random(20), "level": rng.random(20), "pump": list("ab") * 10}))
    y, numbers = np.zeros(20), table.astype(float)
    by_type = nirvana.generate(table_model, table, y, 0.5, "attack")
    bounds = numbers.min()[::-1], numbers.max()[::-1]  # matched by name, not by position
    by_name = nirvana.generate(table_model, numbers, y, 0.5, "attack", frozen=["pump_a", "pump_b"], bounds=bounds)
    for perturbed in (by_type, by_name):
        np.testing.assert_array_equal(perturbed[:, 2:], numbers.iloc[:, 2:])
        assert (perturbed[:, :2] != numbers.to_numpy()[:, :2]).any(axis=1).all()
    assert numbers.flow.min() <= by_name[:, 0].min() and by_name[:, 0].max() <= numbers.flow.max()
    with pytest.warns(UserWarning, match="2 column.*only 0 and 1"):
        nirvana.generate(table_model, numbers.to_numpy(), y, 0.5, "attack")


def test_a_dataset_of_batches_and_a_negative_seed_work_as_arrays_do(linear):
    dataset = tf.data.Dataset.from_tensor_slices((linear.X, linear.y)).batch(5)
    from_arrays = nirvana.generate(linear.with_dropout, linear.X, linear.y, 0.5, seed=-1)
    np.testing.assert_array_equal(nirvana.generate(linear.with_dropout, dataset, None, 0.5, seed=-1), from_arrays)


def test_no_rows_and_no_budget_give_copies(linear):
    assert nirvana.generate(linear.plain, linear.X[:0], [], 1, "nsga2", per_point=1, bounds=(-9, 9)).shape == (0, 2, 3)
    np.testing.assert_array_equal(nirvana.generate(linear.plain, linear.X, linear.y, 0), linear.X)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"method": "nsga"}, 'Did you mean "nsga2"'),
        ({"y": np.full(12, 2)}, "its class"),
        ({"y": np.ones((12, 2))}, "one class for each row"),
        ({"y": ["car"] * 12}, "its class"),
        ({"seed": 0.5}, "seed must be a whole number"),
        ({"epsilon": "1"}, "epsilon must be a number"),
        ({"alpha": np.nan}, "alpha must be a number"),
        ({"X": tf.data.Dataset.from_tensors((np.zeros((12, 2, 3)), np.zeros(12)))}, "labels that differ from y"),
        ({"y": None}, "its class"),
        ({"bounds": (0, 1)}, "outside its bounds"),
        ({"bounds": (9, -9)}, "low must nowhere be above high"),
        ({"bounds": 1}, "must be a pair"),
        ({"frozen": [0, 1]}, "either a mask or positions"),
        ({"frozen": [True, False]}, "does not fit rows"),
        ({"frozen": True}, "no value of X free"),
        ({"per_point": -1}, "per_point must be a number"),
    ],
)
def test_mistakes_are_named(linear, mistake, message):
    with pytest.raises(InputError, match=message):
        nirvana.generate(**{"model": linear.plain, "X": linear.X, "y": linear.y, "epsilon": 1} | mistake)


def test_a_cap_for_each_point_needs_points(table_model):
    with pytest.raises(InputError, match="rows, points, coordinates"):
        nirvana.generate(table_model, np.full((2, 4), 0.5), [0, 1], 1, per_point=0.1)
