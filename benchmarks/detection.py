"""Errors missed at 10% false alarms on independent rows: the validator against the best single uncertainty score.

The validator and its rivals are scored on the same errors: those of the paper's network without dropout, on held-out
rows. The best rival is picked for each table with hindsight.

The validator has one setting. It was chosen on the "tuning" tables and on some under 2,000 rows. The other tables of
the panel were named as "kept out" before that, and no setting was tried on them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nirvana.cases import BUILT_IN, Case
from nirvana.study import loading
from nirvana.study.members import TABLES, has_data
from nirvana.study.profiles import PROFILES
from nirvana_core import scores
from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.data.scaling import Scaling
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models.recipes import RECIPES
from nirvana_core.models.training import fit
from nirvana_core.parallel import each
from nirvana_core.validator.validator import Validator

TUNING = ("ada", "jhipster", "kc1", "pc1", "satellite", "sylva")
MOST_ROWS = 8_000
ENOUGH_TEST_ROWS = 2_000  # a small table takes all three folds, and a large one only the first
SEED = 1  # the setting was chosen on other splits
PROFILE = PROFILES["default"]
TARGET = 0.75


def _one_fold(case: Case, data: Data, split: splits.Split) -> dict[str, float]:
    X, y = Scaling.fit(data.X[split.train], case.scale, data.indicators, clip_outliers=True)(data.X), data.y
    train, stop = (X[split.train], y[split.train]), (X[split.stop], y[split.stop])
    network = fit(RECIPES["table"], train, stop, len(data.classes), PROFILE.epochs, SEED)
    known = np.concatenate([split.train, split.stop])
    validator = Validator(network, passes=PROFILE.passes, seed=SEED).fit(X[known], y[known])
    validator.calibrate(X[split.calibration], y[split.calibration])

    rows = validator.observe(X[split.test])
    checked = validator.monitor().judge(rows, explain=False)
    wrong = rows.output.prediction != y[split.test]
    rivals = scores.single_scores(pd.DataFrame(rows.output.measures))
    rivals["top probability without dropout"] = -predict(network, X[split.test]).max(axis=1)
    unflagged = np.mean(~checked["flagged"][wrong]) if wrong.any() else np.nan
    return {
        **{f"rival {name}": scores.detection(wrong, score)["missed"] for name, score in rivals.items()},
        "validator": scores.detection(wrong, checked["p_wrong"])["missed"],
        "error rate": wrong.mean(),
        "rows flagged": checked["flagged"].mean(),
        "errors unflagged": unflagged,
        "stated bound": validator.promise_.miss_rate if validator.promise_.kind == "guarantee" else np.nan,
    }


def by_table(one_fold: Callable[[Case, Data, splits.Split], dict[str, Any]]) -> pd.DataFrame:
    """The mean of what `one_fold` measures for each table, and then for the tuning tables and for the others."""

    def one_table(case: Case) -> dict[str, Any]:
        rng, whole = np.random.default_rng(SEED), loading.load(case)
        data = whole.take(rng.permutation(len(whole.y))[:MOST_ROWS])
        folds = splits.cross_fitted(data.strata, None, False, rng)
        needed = -(-ENOUGH_TEST_ROWS // len(folds[0].test))
        means = pd.DataFrame([one_fold(case, data, split) for split in folds[:needed]]).mean()
        rivals = means.filter(like="rival")
        best = {"best single": rivals.min()} if len(rivals) else {}
        group = "tuning" if case.name in TUNING else "kept out"
        return {"table": case.name, "group": group, **best, **means.drop(rivals.index)}

    cases = filter(has_data, [*TABLES.values(), BUILT_IN["satellite"], BUILT_IN["jhipster"]])
    table = pd.DataFrame(each(one_table, cases)).sort_values(["group", "table"])
    means = table.groupby("group").mean(numeric_only=True).reset_index()
    return pd.concat([table, means.assign(table="mean")], ignore_index=True)


def run(scratch: Path) -> pd.DataFrame:
    table = by_table(_one_fold)
    table["ratio"] = (table.validator / table["best single"]).replace(np.inf, np.nan)
    table["target"] = np.where((table.table == "mean") & (table.group == "kept out"), TARGET, np.nan)
    return table
