"""The validator with its own trees on real sensor logs, forward in time, against what an engineer would write alone.

That peer is LightGBM on each row, its moving average and its distances from two slower ones. It abstains by its top
probability, and its averages run through the whole log, while the validator's start afresh, as on a new file.

Both are fitted on the first half of a log, and again on its first 70%. They check the rest twice: without any new
label, and with labels after each of ten batches. "Left" is the share of rows that is wrong and not among the most
suspect fifth. The validator is asked to leave 10% of the errors unflagged, or else for an error rate of 2%.

One setting serves all logs. It was chosen on the "tuning" logs, and no setting was tried on those "kept out".
The error rate's limit on doubt was added after their results had been seen once.
"""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import peers
from nirvana.cases import BUILT_IN, Case
from nirvana.study import loading
from nirvana.study.members import LOGS, has_data
from nirvana_core.data import splits
from nirvana_core.data.scaling import Scaling
from nirvana_core.parallel import each
from nirvana_core.validator.validator import Validator

KEPT_OUT = ("eeg-eye-state", "steel-energy", "ur3-cobot")
STARTS = (0.5, 0.7)
BATCHES = 10
REVIEWED = 0.2
ERROR_RATE = 0.02


def with_moving_averages(X: np.ndarray) -> np.ndarray:
    table = pd.DataFrame(X)
    recent, longer, slow = (table.ewm(halflife=rows).mean() for rows in (3, 20, 200))
    return np.hstack([table, recent, table - longer, table - slow])


def _with_late_labels(validator: Validator, X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    validator = copy.copy(validator)
    monitor, batches = validator.monitor(), []
    for rows in np.array_split(np.arange(len(y)), BATCHES):
        batches.append(monitor.check(X[rows]))
        validator.update(X[rows], y[rows], batches[-1].flagged, predictions=batches[-1].prediction)
    return pd.concat(batches, ignore_index=True)


def _refitted_peer(X: np.ndarray, y: np.ndarray, past: int) -> pd.DataFrame:
    batches = np.array_split(np.arange(past, len(y)), BATCHES)
    return pd.concat([peers.lightgbm_answers(X[: rows[0]], y[: rows[0]], X[rows]) for rows in batches])


def _outcomes(name: str, checked: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    wrong = checked.prediction.to_numpy() != y
    not_reviewed = np.argsort(-checked.p_wrong.to_numpy(), kind="stable")[round(REVIEWED * len(y)) :]
    found = {"wrong": wrong.mean(), "left": wrong[not_reviewed].sum() / len(y)}
    if "flagged" in checked:
        found |= {"errors unflagged": (~checked.flagged[wrong]).mean(), "rows flagged": checked.flagged.mean()}
    return {f"{name}: {measure}": value for measure, value in found.items()}


def _at_an_error_rate(validator: Validator, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    validator, found = validator.with_threshold(error_rate=ERROR_RATE), {}
    for name, checked in (("no labels", validator.check(X)), ("with labels", _with_late_labels(validator, X, y))):
        found[f"error rate, {name}: unflagged rows wrong"] = (checked.prediction != y)[~checked.flagged].mean()
        found[f"error rate, {name}: rows flagged"] = checked.flagged.mean()
    return found


def _one_run(case: Case, start: float) -> dict[str, Any]:
    data = loading.load(case)
    past = round(start * len(data.y))
    split = splits.for_deployment(data.strata[:past], None, True, np.random.default_rng(0))
    known = np.sort(np.concatenate([split.train, split.stop]))
    X, y = Scaling.fit(data.X[known], "standard", data.indicators, clip_outliers=True)(data.X), data.y
    validator = Validator("trees", ordered=True, task="classification")
    validator.fit(X[known], y[known]).calibrate(X[split.calibration], y[split.calibration])

    widened = with_moving_averages(data.X)
    answers = {
        "no labels": validator.check(X[past:]),
        "with labels": _with_late_labels(validator, X[past:], y[past:]),
        "peer": peers.lightgbm_answers(widened[:past], y[:past], widened[past:]),
        "refitted peer": _refitted_peer(widened, y, past),
    }
    found: dict[str, Any] = {
        "log": case.name,
        "group": "kept out" if case.name in KEPT_OUT else "tuning",
        "start": start,
    }
    for name, checked in answers.items():
        found |= _outcomes(name, checked, y[past:])
    found |= _at_an_error_rate(validator, X[past:], y[past:])
    if len(rare := peers.rare_classes(y)):
        predictions = {name: answers[name].prediction.to_numpy() for name in ("no labels", "with labels", "peer")}
        predictions["network"] = peers.network_prediction(X, data, split, X[past:])
        found |= {
            f"{name}: rare recall": peers.rare_recall(given, y[past:], rare) for name, given in predictions.items()
        }
    return found


def run(scratch: Path) -> pd.DataFrame:
    cases = list(filter(has_data, [BUILT_IN["robot"], BUILT_IN["swat"], *LOGS.values()]))
    if not cases:
        return pd.DataFrame([{"log": "none has data: run `make data`"}])
    table = pd.DataFrame(each(lambda job: _one_run(*job), [(case, start) for case in cases for start in STARTS]))
    figures = table.drop(columns=["log", "group", "start"])
    summary = [{"log": "mean", **figures.mean()}]
    summary += [{"log": f"mean of {group}", **rows.mean()} for group, rows in figures.groupby(table.group)]
    table = pd.concat([table, pd.DataFrame(summary)], ignore_index=True)
    for name, measure in (("no labels", "wrong"), ("no labels", "left"), ("with labels", "left")):
        table[f"{name}: {measure}, over the peer's"] = table[f"{name}: {measure}"] / table[f"peer: {measure}"]
    return table.replace(np.inf, np.nan)
