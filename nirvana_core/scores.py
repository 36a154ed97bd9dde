"""Scores of predictions, and of detectors of wrong ones.

A `table` has a row for each prediction, with the columns truth, prediction and wrong, and its measures of uncertainty.
An `error_score` is any score that should be higher for wrong predictions.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score, roc_curve

DISCARDED_SHARES = (0.001, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)


def is_wrong(prediction: np.ndarray, truth: np.ndarray, tolerance: float | None) -> np.ndarray:
    """Another class than the true one or, given a tolerance, a value that is off by more."""
    return prediction != truth if tolerance is None else np.abs(prediction - truth) > tolerance


def classification(truth: np.ndarray, prediction: np.ndarray, average: str | int = "macro") -> dict[str, float]:
    """Accuracy, precision, recall and F1. `average` is "macro", "weighted", or the index of the one class to score.

    scikit-learn gives the same, but its input checks would take most of the time of an interval.
    """
    truth, prediction = np.asarray(truth, int), np.asarray(prediction, int)
    classes = max(truth.max(), prediction.max(), 0 if isinstance(average, str) else average) + 1
    hits = np.bincount(truth[truth == prediction], minlength=classes)
    true_counts = np.bincount(truth, minlength=classes)
    predicted_counts = np.bincount(prediction, minlength=classes)
    weights: np.ndarray
    if average == "macro":
        weights = true_counts + predicted_counts > 0
    elif average == "weighted":
        weights = true_counts
    else:
        weights = np.arange(classes) == average
    by_class = {
        "precision": hits / np.maximum(predicted_counts, 1),
        "recall": hits / np.maximum(true_counts, 1),
        "f1": 2 * hits / np.maximum(true_counts + predicted_counts, 1),
    }
    averaged = {name: float(np.average(values, weights=weights)) for name, values in by_class.items()}
    return {"accuracy": float(hits.sum() / len(truth)), **averaged}


def is_regression(table: pd.DataFrame) -> bool:
    return table.truth.dtype.kind == "f"


def performance(table: pd.DataFrame, average: str | int = "macro") -> dict[str, float]:
    """Accuracy, precision, recall and F1. For regression: the share within tolerance as accuracy, and the RMSE."""
    if is_regression(table):
        return {"accuracy": 1 - table.wrong.mean(), "rmse": np.sqrt(np.mean((table.truth - table.prediction) ** 2))}
    return classification(table.truth.to_numpy(), table.prediction.to_numpy(), average)


def f1(table: pd.DataFrame) -> float:
    """Macro F1. For regression, the share within tolerance takes its place."""
    return performance(table)["accuracy" if is_regression(table) else "f1"]


def balanced_accuracy(table: pd.DataFrame) -> float:
    return float(1 - table.groupby("truth").wrong.mean().mean())


def by_class(table: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """Each true class against the rest: variant (the class), metric, value."""
    rows = []
    for index in np.unique(table.truth):
        found = classification(table.truth == index, table.prediction == index, average=1)
        rows += [{"variant": classes[index], "metric": metric, "value": value} for metric, value in found.items()]
    return pd.DataFrame(rows)


def most_uncertain(table: pd.DataFrame, measure: str, share: float) -> np.ndarray:
    """Which rows are in the top `share` by a measure. Ties are broken at random, since rows may be sorted by label."""
    tie_breaker = np.random.default_rng(0).random(len(table))
    order = np.lexsort((tie_breaker, -table[measure].to_numpy()))
    chosen = np.zeros(len(table), bool)
    chosen[order[: max(1, round(share * len(table)))]] = True
    return chosen


def discard_curve(table: pd.DataFrame, by: Sequence[str], shares: Sequence[float] = DISCARDED_SHARES) -> pd.DataFrame:
    """The F1 of the rows that remain when a share of the most uncertain is discarded: measure, discarded, score."""
    return pd.DataFrame(
        {"measure": measure, "discarded": share, "score": f1(table[~most_uncertain(table, measure, share)])}
        for measure in by
        for share in shares
    )


def _has_both(wrong: np.ndarray) -> bool:
    """Whether there are right and wrong predictions, without which no detector can be scored."""
    return bool(0 < np.sum(wrong) < len(wrong))


def auroc(wrong: np.ndarray, error_score: np.ndarray) -> float:
    """The chance that a wrong prediction is more suspect than a right one."""
    return float(roc_auc_score(wrong, error_score)) if _has_both(wrong) else np.nan


def auroc_by_row(wrong: np.ndarray, error_score: np.ndarray) -> np.ndarray:
    """Each row's contribution to the AUROC, which is their mean.

    These are DeLong's components. The mean of some of them is close to the AUROC of those rows, without sorting again.
    """
    wrong, error_score = np.asarray(wrong), np.asarray(error_score)
    if not _has_both(wrong):
        return np.full(len(wrong), np.nan)
    ranks = rankdata(error_score)
    right_below = (ranks[wrong] - rankdata(error_score[wrong])) / np.sum(~wrong)
    wrong_above = 1 - (ranks[~wrong] - rankdata(error_score[~wrong])) / np.sum(wrong)
    area = right_below.mean()
    contributions = np.empty(len(wrong))
    contributions[wrong] = area + (right_below - area) / np.mean(wrong)
    contributions[~wrong] = area + (wrong_above - area) / np.mean(~wrong)
    return contributions


def caught_at(wrong: np.ndarray, error_score: np.ndarray, false_alarms: float) -> float:
    """The share of errors that a threshold catches when it flags this share of the right predictions."""
    if not _has_both(wrong):
        return np.nan
    alarms, caught, _ = roc_curve(wrong, error_score)
    return float(np.interp(false_alarms, alarms, caught))


def nearest_threshold(table: pd.DataFrame, false_alarms: float) -> dict[str, float]:
    """As in the paper's Table 7: of 500 entropy thresholds, the one whose false-positive rate is nearest to this."""
    wrong, entropy = table.wrong.to_numpy(), table.entropy.to_numpy()
    thresholds = np.linspace(entropy.min(), entropy.max(), 500)
    rates = 1 - np.searchsorted(np.sort(entropy[~wrong]), thresholds, side="right") / np.sum(~wrong)
    nearest = np.abs(rates - false_alarms).argmin()
    caught = np.mean(entropy[wrong] > thresholds[nearest])
    return {"threshold": thresholds[nearest], "fpr": rates[nearest], "tpr": caught}


def curves(wrong: np.ndarray, error_score: np.ndarray, steps: int = 50) -> pd.DataFrame:
    """Three views of one ranking, each at a `share` from 0 to 1.

    `caught` is the share of errors flagged at that share of false alarms, `found` the share of errors among that share
    of the most suspect rows, and `risk` the error rate of that share of the least suspect.
    """
    wrong, share = np.asarray(wrong), np.linspace(0, 1, steps + 1)
    if not _has_both(wrong):
        return pd.DataFrame({"share": share, "caught": np.nan, "found": np.nan, "risk": np.nan})
    alarms, caught, _ = roc_curve(wrong, error_score)
    error_rate = wrong.mean()
    inspected = error_rate * caught + (1 - error_rate) * alarms
    errors_kept = error_rate * (1 - np.interp(1 - share, inspected, caught))
    return pd.DataFrame(
        {
            "share": share,
            "caught": np.interp(share, alarms, caught),
            "found": np.interp(share, inspected, caught),
            "risk": errors_kept / np.where(share > 0, share, np.nan),
        }
    )


def detection(wrong: np.ndarray, error_score: np.ndarray) -> dict[str, float]:
    """AUROC, the share of errors missed at 10% false alarms, and APFD, the area under the curve of errors found."""
    area, error_rate = auroc(wrong, error_score), np.mean(wrong)
    missed = 1 - caught_at(wrong, error_score, false_alarms=0.1)
    return {"auroc": area, "missed": missed, "apfd": (1 - error_rate) * area + error_rate / 2}


def areas(wrong: np.ndarray, error_score: np.ndarray) -> dict[str, float]:
    """AUROC, and two areas that are better when lower, over the shares of rows that a threshold keeps.

    AURC is the mean error rate of the kept rows. AUGRC is the mean share of all rows that is kept although wrong.
    """
    area, error_rate = auroc(wrong, error_score), float(np.mean(wrong))
    ranked = pd.DataFrame({"wrong": np.asarray(wrong, float), "score": np.asarray(error_score)}).sort_values("score")
    errors_kept = ranked.groupby("score").wrong.transform("mean").cumsum()  # Tied rows share their errors.
    aurc = float(np.mean(errors_kept / np.arange(1, len(ranked) + 1)))
    return {"AUROC": area, "AURC": aurc, "AUGRC": (1 - area) * error_rate * (1 - error_rate) + error_rate**2 / 2}


def calibration(wrong: np.ndarray, p_wrong: np.ndarray, bins: int = 15) -> dict[str, float]:
    """The log loss of a probability of being wrong, and its expected calibration error over bins of equal width."""
    wrong, p_wrong = np.asarray(wrong), np.clip(np.asarray(p_wrong, float), 1e-7, 1 - 1e-7)
    excess = np.bincount((p_wrong * bins).astype(int), p_wrong - wrong)
    log_loss = -np.mean(np.log(np.where(wrong, p_wrong, 1 - p_wrong)))
    return {"log loss": float(log_loss), "calibration error": float(np.abs(excess).sum() / len(wrong))}


def single_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Each uncertainty measure of `nirvana.quantify`, turned so that higher is more suspect."""
    signs = {"confidence": -1, "entropy": 1, "variance": 1, "mutual_information": 1, "margin": -1, "variation_ratio": 1}
    return pd.DataFrame({name: sign * table[name] for name, sign in signs.items() if name in table})


def outcome(checked: pd.DataFrame) -> dict[str, float]:
    """What a validator's flags achieved, from a table that also has its columns flagged and p_wrong."""
    found = {"rows flagged": checked.flagged.mean(), "errors unflagged": (~checked.flagged[checked.wrong]).mean()}
    if is_regression(checked):
        error = (checked.truth - checked.prediction).abs()
        suspect = checked.p_wrong.rank(pct=True) > 0.8
        found["error of the most suspect fifth, over the rest's"] = error[suspect].mean() / error[~suspect].mean()
    return found


def reliability(happened: np.ndarray, probability: np.ndarray) -> pd.DataFrame:
    """Stated against observed probability, in fifths of the scale that hold at least five rows."""
    rows = pd.DataFrame({"stated": np.asarray(probability), "observed": np.asarray(happened, float)})
    bins = rows.groupby(np.minimum(rows.stated * 5 // 1, 4).rename("bin"))
    return bins.mean()[bins.size() >= 5].reset_index()
