import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nirvana import Panel, Study, authors_run
from nirvana.study import loading, members


def test_the_bundled_members_are_those_that_the_rule_names():
    """Any other folder of the wheel is too short, or is a two-class variant that is named after its source."""
    assert min(len(loading.read_bundled(name)[1]) for name in members.BUNDLED) >= 1000
    for folder in loading.bundled_folder("classification").iterdir():
        if folder.is_dir() and folder.name not in members.BUNDLED:
            lines = [line for file in folder.glob("*.dat") for line in file.read_bytes().splitlines()]
            rows = sum(bool(line.strip()) and not line.startswith(b"@") for line in lines)
            assert rows < 1000 or re.search(r"vs|\d$|-(F|v?good)$", folder.name), folder.name


@pytest.mark.parametrize(
    ("name", "shape", "classes"), [("hypothyroid", (3163, 25), 2), ("yeast", (1484, 8), 10), ("kc1", (2109, 21), 2)]
)
def test_a_bundled_table_has_its_documented_size(name, shape, classes):
    features, labels = loading.read_bundled(name)
    assert (features.shape, labels.nunique()) == (shape, classes)


def test_each_data_set_weighs_the_same():
    panel, values = Panel(profile="smoke"), {"contraceptive": [0.1, 0.3], "flare": [0.5], "german": [0.3, 0.3, 0.6]}
    rows = pd.DataFrame(
        {"data set": name, "group": "tables", "repeat": repeat, "value": value}
        for name, splits in values.items()
        for repeat, value in enumerate(splits)
    )
    effects = panel.effects(rows, lambda split: split.value.mean())
    estimate = panel.estimate(effects, "RQ1")
    expected = stats.ttest_1samp([0.2, 0.5, 0.4], 0).confidence_interval()
    assert estimate[:3] == pytest.approx((np.mean([0.2, 0.5, 0.4]), *expected))
    assert estimate.evidence == "3 data sets, 1,800 rows; 3 on the claim's side of the line, 0 on the other"
    verdicts = panel.verdicts("RQ1", {"none": effects[:0], "lowered": effects.assign(value=effects.value - 5)})
    assert verdicts.verdict.tolist() == ["not testable here", "does not hold"]


def test_an_experiment_that_spoils_its_trial_leaves_the_next_one_a_sound_one():
    def spoiling(trial):
        trial.network.set_weights([0 * weight for weight in trial.network.get_weights()])
        trial.test = trial.test.take([0])
        return 0

    def answers(trial):
        return trial.judge_plain(trial.test)[["confidence"]]

    panel = Panel(profile="smoke", seed=7)
    panel.over(spoiling, folds=1)
    found = panel.over(answers, folds=1)
    assert len(found) == pytest.approx(600, abs=3) and found.confidence.nunique() > 100


def test_every_download_is_pinned_and_a_member_that_cannot_be_had_is_named(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setenv("NIRVANA_DATA", str(tmp_path))
    for module in ("nirvana.cases", "nirvana.study.members"):
        monkeypatch.setattr(f"{module}.download", lambda url, sha256, path: asked.append((url, sha256)))
    messages = " ".join(members.fetch("default"))
    assert len(asked) > 40
    assert all(re.search(r"/[0-9a-f]{40}/", url) and len(sha256) == 64 for url, sha256 in asked)
    assert "iTrust" in messages and "EventDetectR" in messages


def test_the_authors_split_has_their_test_classes(real, monkeypatch):
    real("models")
    monkeypatch.setenv("NIRVANA_DATA", str(real("robot").parent))
    assert list(np.bincount(authors_run(Study("robot")).test.y)) == [709, 715, 99, 278]
