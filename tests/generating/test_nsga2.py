import keras
import numpy as np
import pytest
from keras import layers

import nirvana
from nirvana_core.generating import nsga2
from nirvana_core.generating.request import Request


@pytest.fixture(scope="module")
def clouds():
    """As many variables as a LIDAR object has, where random noise all but never finds the boundary."""
    keras.utils.set_random_seed(0)
    stack = [layers.Flatten(), layers.Dense(32, "relu"), layers.Dropout(0.1), layers.Dense(4, "softmax")]
    model = keras.Sequential([keras.Input((333, 3)), *stack])
    X = np.random.default_rng(0).normal(size=(16, 333, 3)).astype(np.float32)
    return model, X, np.argmax(model(X), axis=1)


def test_the_search_reaches_a_wrong_class_about_as_often_as_a_gradient_attack(clouds):
    model, X, y = clouds
    wrong = {}
    for method in ("attack", "nsga2", "random"):
        wrong[method] = (np.argmax(model(nirvana.generate(model, X, y, 1.0, method, per_point=0.3)), axis=1) != y).sum()
    assert wrong["attack"] >= 8
    assert wrong["nsga2"] >= 0.75 * wrong["attack"] > wrong["random"]


def test_fronts_are_undominated_and_tell_the_truth_and_both_weights_matter(clouds):
    model, X, y = clouds
    fronts = list(nsga2.fronts(Request(model, X, y, 1.0).target))
    for front, x, label in zip(fronts, X, y, strict=True):
        uncertainty, budget_spent, still_right = front.solutions
        costs = np.column_stack([-uncertainty, budget_spent, still_right])
        assert not ((costs[:, None] <= costs).all(axis=2) & (costs[:, None] < costs).any(axis=2)).any()
        np.testing.assert_allclose(np.linalg.norm(front.noise, axis=1), budget_spent, rtol=1e-4)
        predicted = np.argmax(model(x + front.noise.reshape(-1, 333, 3)), axis=1)
        assert (predicted[~still_right] != label).all()

    def mean_of_picks(field, alpha, beta):
        return np.mean(
            [getattr(front.solutions, field)[nsga2.SEEDED.pick(front.costs, alpha, beta)] for front in fronts]
        )

    assert mean_of_picks("uncertainty", 0.9, 0.1) > mean_of_picks("uncertainty", 0.1, 0.1)
    assert mean_of_picks("still_right", 0.1, 0.9) < mean_of_picks("still_right", 0.1, 0.1)


def test_later_generations_improve_on_the_first(clouds):
    target = Request(*clouds, 1.0).target.take(np.arange(3))
    first, later = (nsga2.fronts(target, nsga2.PLAIN._replace(generations=count)) for count in (1, 10))
    for start, end in zip(first, later, strict=True):
        assert end.solutions.uncertainty.max() > start.solutions.uncertainty.max()
