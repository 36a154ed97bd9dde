import time

import keras
import numpy as np
import pandas as pd
import pytest
from generated import plant

from nirvana import Study
from nirvana.study.protocols import HELD_OUT, PUBLISHED
from nirvana.study.running import as_table
from nirvana_core.errors import InputError


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"a": 1, "b": "x"}, {"a": [1], "b": ["x"]}),
        (pd.Series({"a": 1, "b": 2}), {"a": [1], "b": [2]}),
        ([{"a": 1}, {"a": 2}], {"a": [1, 2]}),
        ({"a": np.array([1, 2]), "b": [3, 4], "c": 5}, {"a": [1, 2], "b": [3, 4], "c": [5, 5]}),
        (pd.DataFrame({"a": [1, 2]}, index=[7, 9]), {"a": [1, 2]}),
        (pd.DataFrame({"k": [0, 0, 1], "a": [1, 3, 5]}).groupby("k").a.sum(), {"k": [0, 1], "a": [4, 5]}),
        (pd.DataFrame({"a": [1]}, index=["mean"]), {"index": ["mean"], "a": [1]}),
        (0.5, {"value": [0.5]}),
        ([], {}),
        (None, {}),
    ],
)
def test_whatever_an_experiment_returns_becomes_a_table_and_keeps_its_labels(result, expected):
    assert as_table(result).to_dict("list") == expected


def accuracy(trial):
    table = trial.judge(trial.test)
    return {"accuracy": 1 - table.wrong.mean(), "entropy": table.entropy.mean(), "computed at": time.time_ns()}


def test_a_result_is_remembered_for_the_same_study_and_for_no_other(small_study):
    first = small_study().over(accuracy, PUBLISHED)
    pd.testing.assert_frame_equal(small_study().over(accuracy, PUBLISHED), first)
    other_data = small_study()
    other_data.data = other_data.data.take(np.arange(1000))
    others = [small_study(seed=1), small_study(rate=0.4), small_study(network={"widths": [8]}), other_data]
    assert len({study.over(accuracy, PUBLISHED).entropy.item() for study in others} | {first.entropy.item()}) == 5


def test_several_tables_are_stacked_apart_and_a_split_may_give_none(small_study):
    def experiment(trial):
        if trial.repeat:
            return {"sizes": {"rows": len(trial.test.y)}, "rows": trial.judge(trial.test)}

    found = small_study().over(experiment, HELD_OUT)
    assert found["sizes"].set_index("repeat").rows.to_dict() == found["rows"].groupby("repeat").size().to_dict()
    assert list(found["sizes"]["repeat"]) == [1, 2]


def test_a_column_that_the_study_adds_is_not_overwritten(small_study):
    with pytest.raises(InputError, match='column "repeat"'):
        small_study().over(lambda trial: {"repeat": 7}, PUBLISHED)


def test_progress_is_written_from_the_start(small_study, tmp_path, monkeypatch):
    monkeypatch.setenv("NIRVANA_PROGRESS", str(tmp_path / "progress"))
    small_study().over(accuracy, HELD_OUT)
    assert (tmp_path / "progress").read_text().splitlines() == [f"accuracy: {done} of 3" for done in range(4)]


def test_a_function_builds_the_network_that_runs_and_is_recorded(small_study):
    def narrow(shape, classes):
        layers = [keras.layers.Dense(5, "tanh"), keras.layers.Dropout(0.2), keras.layers.Dense(classes, "softmax")]
        return keras.Sequential([keras.Input(shape), *layers])

    study = small_study(network=narrow)
    assert study.trial().network.layers[0].units == 5
    assert "narrow" in str(study.record()["network"])


def test_a_tables_path_is_a_case_and_an_excerpt_names_the_files_own_rows(tmp_path):
    table = plant(400).drop(columns="strain")
    table.loc[:49, "state"] = ""
    table.to_csv(tmp_path / "plant.csv", index=False)
    study = Study(tmp_path / "plant.csv", "smoke", label="state", network={"widths": [4]})
    excerpt = study.excerpt(study.trial(), inputs=1)
    assert list(excerpt["input flow"]) == list(table.flow[excerpt.row - 1])
    assert list(excerpt.truth) == list(table.state[excerpt.row - 1])
