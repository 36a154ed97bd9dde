"""The validator on real sensor logs, forward in time, asked to leave 10% of the errors unflagged.

A validator is fitted as `nirvana fit` does it, on the first half of a log and again on its first 70%. It then checks
the rest twice: without any new label, and with labels arriving after each of 30 batches.

One setting serves all logs. It was chosen on the "tuning" logs. The "kept out" logs were named before that, and no
setting was tried on them. "Best single" is the best uncertainty score on the same errors, picked with hindsight.
"""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nirvana.cases import BUILT_IN
from nirvana.study import loading
from nirvana.study.members import LOGS, has_data
from nirvana.study.profiles import PROFILES
from nirvana_core import scores
from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.data.scaling import Scaling
from nirvana_core.validator import default_network
from nirvana_core.validator.validator import Validator

KEPT_OUT = ("eeg-eye-state", "steel-energy", "ur3-cobot")
STARTS = (0.5, 0.7)
BATCHES = 30
PROFILE = PROFILES["default"]
TARGETS = {
    "log": "target for the mean",
    "unflagged, no labels": 0.12,
    "flagged, no labels": 0.6,
    "unflagged, with labels": 0.11,
    "flagged, with labels": 0.45,
    "ratio, with labels": 1 / 3,
}


def _with_late_labels(validator: Validator, X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    validator = copy.copy(validator)
    monitor, batches = validator.monitor(), []
    for rows in np.array_split(np.arange(len(y)), BATCHES):
        batches.append(monitor.check(X[rows]))
        validator.update(X[rows], y[rows], batches[-1].flagged)
    return pd.concat(batches, ignore_index=True)


def outcomes(validator: Validator, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    found = {}
    for name, checked in (("no labels", validator.check(X)), ("with labels", _with_late_labels(validator, X, y))):
        wrong = checked.prediction.to_numpy() != y
        found[f"unflagged, {name}"] = (~checked.flagged[wrong]).mean()
        found[f"flagged, {name}"] = checked.flagged.mean()
        found[f"missed at 10% false alarms, {name}"] = scores.detection(wrong, checked.p_wrong)["missed"]
    return {"error rate": wrong.mean(), **found}


def _one_run(data: Data, start: float) -> dict[str, float]:
    past = round(start * len(data.y))
    split = splits.for_deployment(data.strata[:past], None, True, np.random.default_rng(0))
    known = np.sort(np.concatenate([split.train, split.stop]))
    X, y = Scaling.fit(data.X[known], "standard", data.indicators, clip_outliers=True)(data.X), data.y
    network = default_network.train("table", X, data, split, PROFILE.epochs, seed=0)
    validator = Validator(network, passes=PROFILE.passes, ordered=True)
    validator.fit(X[known], y[known]).calibrate(X[split.calibration], y[split.calibration])

    output = validator.observe(X[past:]).output
    wrong, singles = output.prediction != y[past:], scores.single_scores(pd.DataFrame(output.measures))
    best_single = min(scores.detection(wrong, score)["missed"] for _, score in singles.items())
    return outcomes(validator, X[past:], y[past:]) | {"best single": best_single}


def run(scratch: Path) -> pd.DataFrame:
    runs: list[dict[str, Any]] = []
    for case in filter(has_data, [BUILT_IN["robot"], BUILT_IN["swat"], *LOGS.values()]):
        data, group = loading.load(case), "kept out" if case.name in KEPT_OUT else "tuning"
        runs += [{"log": case.name, "group": group, "start": start, **_one_run(data, start)} for start in STARTS]
    if not runs:
        return pd.DataFrame([{"log": "none has data: run `make data`"}])
    table = pd.DataFrame(runs)
    figures = table.drop(columns=["log", "group", "start"])
    summary = [{"log": "mean", **figures.mean()}]
    summary += [{"log": f"mean of {group}", **rows.mean()} for group, rows in figures.groupby(table.group)]
    table = pd.concat([table, pd.DataFrame(summary)], ignore_index=True)
    table["ratio, with labels"] = table["missed at 10% false alarms, with labels"] / table["best single"]
    worst = {"log": "worst run", **figures.max()}
    return pd.concat([table.replace(np.inf, np.nan), pd.DataFrame([worst, TARGETS])], ignore_index=True)
