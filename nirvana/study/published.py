"""The numbers that the two papers print."""

import functools
from pathlib import Path

import pandas as pd

from nirvana.study.protocols import STEPS

PRINTED = "the paper prints"
# The validator paper's headings for our variants and metrics, in the order of its tables.
HEADINGS = {
    "mc_dropout": "MC dropout",
    "baseline": "Baseline",
    "rbf": "RBF",
    "linear": "Linear",
    "poly": "Polynomial",
    "entropy_threshold": "Entropy threshold",
    "svm": "SVM",
    "before": "Before",
    "after": "After",
    "accuracy": "Acc.",
    "precision": "Prec.",
    "recall": "Recall",
    "f1": "F1",
    "rmse": "RMSE",
    "threshold": "Threshold",
    "fpr": "FPR",
    "tpr": "TPR",
}


@functools.cache
def _all_values() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("published.csv"))


def values(case: str, item: str) -> pd.DataFrame:
    """What a paper prints for one of its data sets in one table or figure: variant, metric, published."""
    printed = _all_values().rename(columns={"value": "published"})
    return printed.loc[(printed["case"] == case) & (printed["item"] == item), ["variant", "metric", "published"]]


def laid_out(printed: pd.DataFrame, results: pd.DataFrame, rows: list[str], columns: list[str]) -> pd.DataFrame:
    """A table as the paper lays it out, with a row for its `printed` values and one for each of our protocols."""
    theirs = printed.rename(columns={"published": "value"}).assign(protocol=PRINTED)
    both = pd.concat([theirs, results]).astype({"value": float})
    both["protocol"] = pd.Categorical(both.protocol, [PRINTED, *STEPS])
    for key in ("variant", "metric"):
        headings = HEADINGS | {name: name for name in both[key] if name not in HEADINGS}  # such as an added kernel
        both[key] = pd.Categorical(both[key].map(headings), list(dict.fromkeys(headings.values())))
    table = both.pivot_table("value", rows, columns, observed=True)
    table = table.rename_axis(index=[{"variant": "Model", "protocol": "Protocol"}[key] for key in rows])
    return table.rename_axis(columns=[None] * len(columns))


def _by_case(item: str, metric: str) -> pd.DataFrame:
    """One row for each of the paper's data sets, and one column for each variant."""
    printed = _all_values()
    chosen = printed[(printed["item"] == item) & (printed.metric == metric)]
    return chosen.pivot(index="case", columns="variant", values="value")


def statistic_of(claim: str) -> pd.Series:
    """A claim's statistic from the validator paper's own tables, by data set. It is empty if they do not give it."""
    if claim == "RQ0a":
        f1 = _by_case("table5", "f1").drop("swat")  # SWaT's row is the F1 of the Attack class, not the macro average.
        return f1.mc_dropout - f1.baseline
    if claim == "RQ2a":
        return _by_case("table6", "f1").rbf
    if claim == "RQ2b":
        caught = _by_case("table7", "tpr")
        return caught.svm - caught.entropy_threshold
    if claim == "RQ2c":
        f1 = _by_case("table6", "f1")
        return f1.rbf - f1[["linear", "poly"]].max(axis=1)
    return pd.Series(dtype=float)


def gains_without_a_control(claim: str, variant: str) -> pd.Series:
    """The gain in accuracy that a paper reports over its retraining, by data set. Empty for other claims."""
    comparisons = {
        ("RQ4a", ""): ("table8", "before", "after"),
        ("L1", "dense"): ("table2", "base", "alpha=0.6 beta=0.6"),
        ("L1", "PointNet"): ("fig10", "pointnet_before", "pointnet_after"),
    }
    if (claim, variant) not in comparisons:
        return pd.Series(dtype=float)
    item, before, after = comparisons[claim, variant]
    accuracy = _by_case(item, "accuracy")
    return accuracy[after] - accuracy[before]
