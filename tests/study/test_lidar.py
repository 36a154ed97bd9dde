from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import balanced_accuracy_score, f1_score

from nirvana import chapter, lidar, protocols
from nirvana.study import published
from nirvana.study.trials import Part

CLASSES = ["animal", "bicycle", "bus"]


@pytest.fixture
def lidar3(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "notebooks")
    return chapter("lidar3_retraining")


def answers(seed, **columns):
    """One split's answers for 60 objects of three uneven classes."""
    rng = np.random.default_rng(seed)
    truth = np.repeat([0, 1, 2], [40, 15, 5])
    prediction = np.where(rng.random(60) < 0.7, truth, rng.integers(3, size=60))
    right = prediction == truth
    table = pd.DataFrame({"object": range(60), "truth": truth, "prediction": prediction, "right": right})
    table["distance"] = right * rng.uniform(0, 14, 60)
    return table.assign(network="dense", protocol=protocols.HELD_OUT, repeat=0, deal=0, **columns)


def test_a_paired_difference_is_that_of_balanced_accuracies_in_any_order_of_rows(lidar3):
    ours, control = answers(0, method="ours"), answers(1, method="control")
    paired = lidar3.paired_with("control", pd.concat([ours, control]).sample(frac=1, random_state=0), "right")
    of_ours, of_control = (balanced_accuracy_score(rows.truth, rows.prediction) for rows in (ours, control))
    assert lidar3.balanced_mean(paired) == pytest.approx(of_ours - of_control)


def test_the_curve_starts_at_the_clean_accuracy_and_its_area_is_the_mean_share_of_budgets_withstood(lidar3):
    rows = answers(0, method="ours")
    curve = lidar3.accuracy_by_budget(rows, "distance", 10)
    assert curve.accuracy.iloc[0] == pytest.approx(balanced_accuracy_score(rows.truth, rows.prediction))
    area = lidar3.balanced_mean(rows.assign(area=np.minimum(rows.distance / 10, 1)), "area")
    assert np.trapezoid(curve.accuracy, curve.budget) / 10 == pytest.approx(area, abs=0.005)


def test_tables_2_and_3_stand_beside_the_papers_values_on_its_own_data(lidar3):
    base, favourite = answers(0, variant="base"), answers(1, variant="alpha=0.6 beta=0.6")
    table2 = lidar3.settings_table(pd.concat([base, favourite]), published.values("lyft", "table2")).loc[
        "alpha=0.6 beta=0.6"
    ]
    assert table2[published.PRINTED, "accuracy"] == 0.73
    gain = 100 * (favourite.right.mean() - base.right.mean())
    assert table2[protocols.HELD_OUT, "improvement"] == pytest.approx(gain, abs=0.05)

    bus = lidar3.scores_by_class(base, CLASSES, published.values("lyft", "table3")).loc["dense", "bus"]
    assert bus[published.PRINTED, "f1"] == 0.74
    assert bus[protocols.HELD_OUT, "f1"] == pytest.approx(f1_score(base.truth == 2, base.prediction == 2))


def test_objects_are_taken_from_each_class_in_turn():
    y = np.repeat([0, 1, 2], [40, 15, 2])
    taken = lidar.evenly_by_class(Part(y, y, np.arange(len(y))), 12, seed=0)
    assert np.bincount(taken.y).tolist() == [5, 5, 2]
    assert len(set(taken.rows)) == 12


def test_the_side_view_runs_along_an_objects_length():
    points = np.random.default_rng(0).normal(size=(500, 3)) * [0.1, 3, 1]
    view = lidar.from_the_side(points)
    np.testing.assert_allclose(view["length (m)"].abs(), np.abs(points[:, 1]), atol=0.01)


CLOUDS = np.random.default_rng(0).normal(size=(2, 333, 3)).astype(np.float32)


def test_faults_lose_the_points_that_they_say(lidar3):
    rng = np.random.default_rng(0)
    assert len(np.unique(lidar3.dropped_points(CLOUDS, rng)[0], axis=0)) <= 33
    assert 150 < len(np.unique(lidar3.occlusion(CLOUDS, rng)[0], axis=0)) <= 200


def test_turning_keeps_an_objects_shape_and_height():
    turned = lidar.turned(CLOUDS, np.random.default_rng(0))
    assert not np.allclose(turned, CLOUDS)
    np.testing.assert_array_equal(turned[..., 2], CLOUDS[..., 2])
    np.testing.assert_allclose(pdist(turned[0]), pdist(CLOUDS[0]), atol=1e-5)
