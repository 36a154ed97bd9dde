from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nirvana import Study, protocols
from nirvana.cases import BUILT_IN
from nirvana.study.protocols import HELD_OUT, PUBLISHED, draw_split
from nirvana_core.data import datasets

UNTOUCHED = 100  # The first test rows keep their inputs, and show what was learnt.


def learnt_and_chosen(chapters, trial):
    """What the notebooks' own code makes of the untouched test rows, and what it chooses."""
    rq0, _, rq2, rq3, rq4 = chapters
    answers, counts = rq4.with_uncertain_picks(trial, None)
    controls = [rq4.with_control(trial, None, pick, counts)[-1] for pick in rq4.CONTROLS.values()]
    return {
        "network": trial.judge(trial.test).entropy[:UNTOUCHED],
        "answers": rq0.both_answers(trial).plain_prediction[:UNTOUCHED],
        "svm": rq2.svm_flags(trial)[["entropy", *rq2.kernels()]][:UNTOUCHED],
        "validator": rq2.calibrated_validator(trial).check(trial.test.X[:UNTOUCHED])[["p_wrong", "flagged"]],
        "rate": rq3.sweep(trial)["rates"][list(rq3.FORMS)],
        "retrained": answers[-1].confidence[:UNTOUCHED],
        "controls": pd.concat(table.confidence[:UNTOUCHED] for table in controls),
    }


@pytest.mark.parametrize(("protocol", "unchanged"), [(HELD_OUT, True), (PUBLISHED, False)])
def test_scrambling_the_test_rows_changes_nothing_held_out_and_everything_as_published(
    chapters, small_study, protocol, unchanged, monkeypatch
):
    study = small_study()
    split = draw_split(study.data, "table", protocol, 0, 0)
    monkeypatch.setattr(protocols, "draw_split", lambda *_: split)  # A split is even in classes, so it reads labels.
    honest = learnt_and_chosen(chapters, study.trial(protocol))

    X, y = study.data.X.copy(), study.data.y.copy()
    X[split.test[UNTOUCHED:]] *= 3
    y[split.test] = np.random.default_rng(0).permutation(y[split.test])
    study.data = replace(study.data, X=X, y=y)
    scrambled = learnt_and_chosen(chapters, study.trial(protocol))

    same = {name: np.allclose(honest[name].astype(float), scrambled[name].astype(float), atol=1e-4) for name in honest}
    assert same == dict.fromkeys(honest, unchanged)


def test_lidar_objects_are_on_both_sides_only_as_published():
    data = Study("lidar-sim", "smoke").data
    published, held_out = (draw_split(data, "points", protocol, 0, 0) for protocol in (PUBLISHED, HELD_OUT))
    assert set(published.train) & set(published.test)
    assert not set(data.groups[held_out.train]) & set(data.groups[held_out.test])
    assert len(set(held_out.train)) == len(held_out.train)


def test_drives_that_share_a_place_are_one_group(real, monkeypatch):
    monkeypatch.setenv("NIRVANA_DATA", str(real("kitti_road").parent))
    data = datasets.load(BUILT_IN["kitti-road"], image_inputs=lambda files: np.zeros((len(files), 1)))
    assert len(set(data.groups)) == data.rows.file.str.extract(r"/(.*drive_\d+)")[0].nunique() - 3
