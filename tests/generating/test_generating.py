import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from sklearn.neighbors import KernelDensity

import nirvana
from nirvana.data.lidar import faults
from nirvana.errors import InputError
from nirvana.generating import nsga2
from nirvana.generating.generators import METHODS, compare, lengths

DIRECTION = np.array([3.0, 4, 0, 0, 0, 0]) / 5
X = np.random.default_rng(0).normal(size=(12, 2, 3)).astype(np.float32)
SIDE = X.reshape(12, 6) @ DIRECTION  # the signed distance to the linear model's boundary
y = (SIDE > 0).astype(int)


def linear(*dropout):
    model = keras.Sequential([keras.Input((2, 3)), layers.Flatten(), *dropout, layers.Dense(2, "softmax")])
    model.set_weights([np.outer(DIRECTION, [-3, 3]), np.zeros(2)])
    return model


PLAIN, WITH_DROPOUT = linear(), linear(layers.Dropout(0.2))


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=4)
@given(epsilon=st.floats(1e-4, 5), offset=st.sampled_from([0, 1e4]))
def test_noise_stays_within_the_budget(method, epsilon, offset):
    rows = X[:3] + np.float32(offset)
    perturbed = nirvana.generate(WITH_DROPOUT, rows, y[:3], epsilon, method)
    assert (perturbed.shape, perturbed.dtype) == (rows.shape, rows.dtype)
    assert lengths(perturbed.astype(float) - rows).max() <= epsilon


def test_gradient_takes_the_shortest_way_to_a_linear_boundary():
    noise = nirvana.generate(PLAIN, X, y, 0.5) - X
    np.testing.assert_allclose(noise.reshape(12, 6), np.outer(-np.clip(SIDE, -0.5, 0.5), DIRECTION), atol=1e-3)


def test_attack_spends_the_budget_towards_the_wrong_side():
    moved = nirvana.generate(PLAIN, X, y, 0.5, "attack").reshape(12, 6) @ DIRECTION
    np.testing.assert_allclose(moved, SIDE - 0.5 * np.sign(SIDE), atol=1e-3)


@pytest.mark.parametrize("method", ["gradient", "nsga2"])
def test_searching_gains_more_uncertainty_than_chance_and_repeats_itself(method):
    made = {name: nirvana.generate(WITH_DROPOUT, X, y, 1.0, name, alpha=0.9) for name in (method, "random")}
    after = {name: compare(WITH_DROPOUT, X, y, rows).entropy_after.mean() for name, rows in made.items()}
    assert after[method] > after["random"] + 0.1
    np.testing.assert_array_equal(
        made[method][:2], nirvana.generate(WITH_DROPOUT, X[:2], y[:2], 1.0, method, alpha=0.9)
    )


def test_kde_lowers_the_density():
    density = KernelDensity(bandwidth=1).fit(X.reshape(12, 6)).score_samples
    assert (density(nirvana.generate(PLAIN, X, y, 1.0, "kde").reshape(12, 6)) < density(X.reshape(12, 6))).all()


def test_a_front_is_undominated_and_alpha_and_beta_pick_from_it():
    row = np.argsort(np.abs(np.abs(SIDE) - 0.5))[0]
    front = nsga2.front(WITH_DROPOUT, X[row], y[row], 1.0)
    costs = np.column_stack([-front.uncertainty, front.spent, front.still_right])
    assert not ((costs[:, None] <= costs).all(axis=2) & (costs[:, None] < costs).any(axis=2)).any()
    assert np.linalg.norm(front.pick(0.01, 0.01)) < np.linalg.norm(front.pick(0.9, 0.9))


def test_mistakes_are_named():
    with pytest.raises(InputError, match='Did you mean "nsga2"'):
        nirvana.generate(PLAIN, X, y, 1, "nsga")
    with pytest.raises(InputError, match="its class"):
        nirvana.generate(PLAIN, X, y + 1, 1)


def test_faults_and_turning():
    rng = np.random.default_rng(0)
    clouds = rng.normal(size=(2, 333, 3)).astype(np.float32)
    assert len(np.unique(faults.dropped_points(clouds, rng)[0], axis=0)) <= 33
    assert 150 < len(np.unique(faults.occlusion(clouds, rng)[0], axis=0)) <= 200
    np.testing.assert_allclose(
        np.linalg.norm(faults.turned(clouds, rng), axis=2), np.linalg.norm(clouds, axis=2), rtol=1e-5
    )
