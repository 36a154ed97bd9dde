"""The validator's own trees on tables of independent rows, against plain LightGBM and the network of `--network`.

All three learn from the same training rows, and are scored on the same held-out rows. The tuning tables and the others
are those of the detection benchmark. One setting, the boosting rounds for many classes, was raised after the others'
results had been seen once.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.detection import by_table
from nirvana.cases import Case
from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.data.scaling import Scaling
from nirvana_core.validator.validator import Validator


def _one_fold(case: Case, data: Data, split: splits.Split) -> dict[str, Any]:
    known, y = np.concatenate([split.train, split.stop]), data.y
    X = Scaling.fit(data.X[known], "standard", data.indicators, clip_outliers=True)(data.X)
    validator = Validator("trees", task="classification", ordered=False).fit(X[known], y[known])
    checked = validator.calibrate(X[split.calibration], y[split.calibration]).check(X[split.test])
    predictions = {
        "trees": checked.prediction.to_numpy(),
        "LightGBM": peers.lightgbm_answers(data.X[known], y[known], data.X[split.test]).prediction.to_numpy(),
        "network": peers.network_prediction(X, data, split, X[split.test]),
    }
    truth, rare = y[split.test], peers.rare_classes(y)
    return {
        **{f"{name}: wrong": np.mean(given != truth) for name, given in predictions.items()},
        **{f"{name}: rare recall": peers.rare_recall(given, truth, rare) for name, given in predictions.items()},
        "rows flagged": checked.flagged.mean(),
        "errors unflagged": (~checked.flagged[checked.prediction != truth]).mean(),
    }


def run(scratch: Path) -> pd.DataFrame:
    table = by_table(_one_fold)
    overall = table[table.table != "mean"].mean(numeric_only=True)
    table = pd.concat([table, pd.DataFrame([{"table": "mean", "group": "all", **overall}])], ignore_index=True)
    return table.assign(ratio=table["trees: wrong"] / table["LightGBM: wrong"]).replace(np.inf, np.nan)
