from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nirvana
from nirvana import scores
from nirvana.data.splits import HELD_OUT, PUBLISHED
from nirvana.study.study import Study
from nirvana.study.svm import PaperValidator
from nirvana.study.trials import Trial, draw_split


@pytest.fixture(scope="module")
def study():
    study = Study("satellite", "smoke")
    study.data = study.data.take(np.arange(0, len(study.data.y), 4))
    study.sizes = replace(study.sizes, epochs=25)
    return study


def choices(study, data, protocol, split):
    """Everything that the notebooks learn or choose, as numbers."""
    trial = Trial(study.case, data, study.sizes, study.trial().recipe, protocol, 0, 0, split)
    probe = trial.train.X[:200] + 0.05
    validator = nirvana.Validator(trial.network, passes=10).fit(*trial.known.xy).calibrate(*trial.calibration.xy)
    *_, retrained = trial.retrained(lambda *_: trial.calibration.xy, rounds=1, epochs=3, keep_best=True)
    return {
        "network": trial.network.get_weights()[0],
        "rate": [scores.equation4(trial.judge(trial.calibration, rate))["text"] for rate in study.rates],
        "svm": PaperValidator().fit(trial.judge(trial.calibration)).suspicion(trial.judge(trial.train)),
        "validator": validator.check(probe)[["p_wrong", "flagged"]].to_numpy(float),
        "retrained": retrained.get_weights()[0],
    }


@pytest.mark.parametrize(("protocol", "unchanged"), [(HELD_OUT, True), (PUBLISHED, False)])
def test_scrambling_the_test_rows_changes_nothing_held_out_and_everything_as_published(
    study, protocol, unchanged, tmp_path, monkeypatch
):
    split = draw_split(study.case, study.data, protocol, seed=0)
    X, y = study.data.X.copy(), study.data.y.copy()
    X[split.test], y[split.test] = 3 * X[split.test], np.random.default_rng(0).permutation(y[split.test])
    honest = choices(study, study.data, protocol, split)
    monkeypatch.setenv("NIRVANA_CACHE", str(tmp_path))
    scrambled = choices(study, replace(study.data, X=X, y=y), protocol, split)
    assert {name: np.array_equal(honest[name], scrambled[name]) for name in honest} == dict.fromkeys(honest, unchanged)


def test_lidar_objects_are_on_both_sides_only_as_published():
    study = Study("lidar-sim", "smoke")
    published, held_out = (draw_split(study.case, study.data, protocol, 0) for protocol in (PUBLISHED, HELD_OUT))
    assert set(published.train) & set(published.test)
    assert not set(study.data.groups[held_out.train]) & set(study.data.groups[held_out.test])
    assert pd.Series(study.data.y[held_out.train]).value_counts().nunique() == 1


def test_drives_that_share_a_place_are_one_group(real, monkeypatch):
    from nirvana.data import datasets
    from nirvana.data.cases import BUILT_IN

    monkeypatch.setenv("NIRVANA_DATA", str(real("kitti_road").parent))
    data = datasets.load(BUILT_IN["kitti-road"], image_inputs=lambda files: np.zeros((len(files), 1)))
    assert len(set(data.groups)) == data.rows.file.str.extract(r"/(.*drive_\d+)")[0].nunique() - 3
