"""Scores of predictions, and of detectors of wrong ones. A `table` has the columns truth, prediction and wrong."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, roc_curve

DISCARDED = (0.001, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)


def is_wrong(prediction: np.ndarray, truth: np.ndarray, tolerance: float | None) -> np.ndarray:
    """Another class than the true one or, given a tolerance, a value that is off by more."""
    return prediction != truth if tolerance is None else np.abs(prediction - truth) > tolerance


def per_class(truth: np.ndarray, prediction: np.ndarray) -> dict[str, np.ndarray]:
    """Precision, recall, F1 and counts by class code. scikit-learn's input checks would take most of a grid's time."""
    size = max(truth.max(), prediction.max()) + 1
    hits, support, predicted = (
        np.bincount(codes, minlength=size) for codes in (truth[truth == prediction], truth, prediction)
    )
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(support, 1),
        "f1": 2 * hits / np.maximum(support + predicted, 1),
        "support": support,
        "occurs": support + predicted > 0,
    }


def classification(truth: np.ndarray, prediction: np.ndarray, average: str | int = "macro") -> dict[str, float]:
    """`average` is "macro", "weighted", or the code of the one class to score."""
    scores = per_class(np.asarray(truth, int), np.asarray(prediction, int))
    weights = {"macro": scores["occurs"], "weighted": scores["support"]}.get(str(average))
    weights = np.arange(len(scores["f1"])) == average if weights is None else weights
    averaged = {name: float(np.average(scores[name], weights=weights)) for name in ("precision", "recall", "f1")}
    return {"accuracy": float(np.mean(truth == prediction)), **averaged}


def is_regression(table: pd.DataFrame) -> bool:
    return table.truth.dtype.kind == "f"


def performance(table: pd.DataFrame, average: str | int = "macro") -> dict[str, float]:
    """Accuracy, precision, recall and F1. For regression: the share within tolerance as accuracy, and the RMSE."""
    if is_regression(table):
        return {"accuracy": 1 - table.wrong.mean(), "rmse": np.sqrt(np.mean((table.truth - table.prediction) ** 2))}
    return classification(table.truth.to_numpy(), table.prediction.to_numpy(), average)


def headline(table: pd.DataFrame) -> float:
    """Macro F1, or for regression the share within tolerance."""
    return performance(table)["accuracy" if is_regression(table) else "f1"]


def balanced_accuracy(table: pd.DataFrame) -> float:
    return float(1 - table.groupby("truth").wrong.mean().mean())


def by_class(table: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """Each true class against the rest: variant, metric, value."""
    return pd.DataFrame(
        {"variant": classes[code], "metric": metric, "value": value}
        for code in np.unique(table.truth)
        for metric, value in classification(
            (table.truth == code).to_numpy(), (table.prediction == code).to_numpy(), 1
        ).items()
    )


def outcome(checked: pd.DataFrame) -> dict[str, float]:
    """What a validator's flags achieved, from a table that also has its columns flagged and p_wrong."""
    found = {"rows flagged": checked.flagged.mean(), "errors unflagged": (~checked.flagged[checked.wrong]).mean()}
    if is_regression(checked):
        off = (checked.truth - checked.prediction).abs()
        suspect = checked.p_wrong.rank(pct=True) > 0.8
        found["error of the most suspect fifth, over the rest's"] = off[suspect].mean() / off[~suspect].mean()
    return found


def discard_curve(table: pd.DataFrame, by: Sequence[str], shares: Sequence[float] = DISCARDED) -> pd.DataFrame:
    """The headline score of the rows that remain when a share of the most uncertain is discarded."""
    rows = []
    for measure in by:
        ranked = table[["truth", "prediction", "wrong"]].iloc[np.argsort(table[measure].to_numpy(), kind="stable")]
        rows += [(measure, share, headline(ranked[: max(1, round((1 - share) * len(table)))])) for share in shares]
    return pd.DataFrame(rows, columns=["measure", "discarded", "score"])


def equation4(table: pd.DataFrame) -> dict[str, float]:
    """The validator paper's Eq 4 as its text gives it, and as its code computes it. Lower is better.

    Entropy is floored at 0.000001 bits, or one certain error would make the text's form infinite. A regression's
    entropy can be negative, so there the uncertainty is the standard deviation over the target's.
    """
    wrong = table.wrong.to_numpy()
    spread = np.sqrt(table.variance / table.truth.var()) if is_regression(table) else table.entropy
    uncertain = np.maximum(spread.to_numpy(), 1e-6)
    if wrong.all() or not wrong.any():
        return {"text": np.nan, "code": np.nan}
    rest = uncertain[~wrong].mean() + 1 / headline(table)
    return {"text": rest + np.mean(1 / uncertain[wrong]), "code": rest + 1 / np.mean(uncertain[wrong])}


def auroc(wrong: np.ndarray, suspicion: np.ndarray) -> float:
    return float(roc_auc_score(wrong, suspicion)) if 0 < np.sum(wrong) < len(wrong) else np.nan


def curves(wrong: np.ndarray, suspicion: np.ndarray, steps: int = 50) -> pd.DataFrame:
    """Three views of one ranking, each at the shares 0 to 1: of false alarms, of rows inspected, and of rows kept."""
    wrong, share = np.asarray(wrong), np.linspace(0, 1, steps + 1)
    if not 0 < wrong.sum() < len(wrong):
        return pd.DataFrame({"share": share, "caught": np.nan, "found": np.nan, "risk": np.nan})
    alarms, caught, _ = roc_curve(wrong, suspicion)
    rate = wrong.mean()
    inspected = rate * caught + (1 - rate) * alarms
    risk = rate * (1 - np.interp(1 - share, inspected, caught)) / np.where(share > 0, share, np.nan)
    return pd.DataFrame(
        {
            "share": share,
            "caught": np.interp(share, alarms, caught),
            "found": np.interp(share, inspected, caught),
            "risk": risk,
        }
    )


def detection(wrong: np.ndarray, suspicion: np.ndarray) -> dict[str, float]:
    """AUROC, the share of errors missed at 10% false alarms, and APFD, the area under the curve of errors found."""
    area, rate = auroc(wrong, suspicion), np.mean(wrong)
    missed = 1 - curves(wrong, suspicion, steps=10).caught[1]
    return {"auroc": area, "missed": missed, "apfd": (1 - rate) * area + rate / 2}


def single_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Each uncertainty measure of `nirvana.quantify`, turned so that higher is more suspect."""
    signs = {"confidence": -1, "entropy": 1, "variance": 1, "mutual_information": 1, "margin": -1, "variation_ratio": 1}
    return pd.DataFrame({name: sign * table[name] for name, sign in signs.items() if name in table})


def reliability(happened: np.ndarray, probability: np.ndarray) -> pd.DataFrame:
    """Stated against observed probability, in fifths of the scale that hold at least five rows."""
    rows = pd.DataFrame({"stated": np.asarray(probability), "observed": np.asarray(happened, float)})
    bins = rows.groupby(np.minimum(rows.stated * 5 // 1, 4).rename("bin"))
    return bins.mean()[bins.size() >= 5].reset_index()
