"""What a validator's signals are worth, measured on labelled rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from nirvana import scores
from nirvana.validator.combining import LEVELS, pooled
from nirvana.validator.promise import Promise
from nirvana.validator.signals import Evidence


def contributions(evidence: Evidence, truth: np.ndarray, tolerance: float | None) -> pd.DataFrame:
    """Per signal: the errors that it misses alone at 10% false alarms, how many more the pooled opinion misses without
    it, and its own accuracy as a predictor."""
    signals, answers = evidence.signals, evidence.answers.assign(network=evidence.table.prediction)
    wrong = scores.is_wrong(answers.network.to_numpy(), truth, tolerance)

    def missed(suspicion: np.ndarray) -> float:
        return scores.detection(wrong, suspicion)["missed"]

    together = missed(pooled(signals))
    return pd.DataFrame(
        {
            "signal": name,
            "missed alone": missed(signals[name].to_numpy()),
            "more missed without": np.nan if name in LEVELS else missed(pooled(signals.drop(columns=name))) - together,
            "own accuracy": 1 - scores.is_wrong(answers[name].to_numpy(), truth, tolerance).mean()
            if name in answers
            else np.nan,
        }
        for name in signals
    )


def better_predictor(table: pd.DataFrame) -> str:
    """A sentence on whether a second opinion alone predicts better than the network, from `contributions`."""
    accuracy = table.groupby("signal")["own accuracy"].mean()
    best = accuracy.drop("network").idxmax()
    if accuracy[best] < accuracy["network"] + 0.01:
        return f"No second opinion predicts clearly better than the network ({accuracy['network']:.1%} right)."
    return (
        f"The second opinion alone is the better predictor: {best} is right on {accuracy[best]:.1%} of rows, "
        f"the network on {accuracy['network']:.1%}. Consider using such a model instead."
    )


def describe(
    calibration: tuple[Evidence, np.ndarray, np.ndarray],
    fresh: np.ndarray,
    promise: Promise,
    tolerance: float | None,
    suspicion: Callable[[pd.DataFrame], np.ndarray],
) -> str:
    """A validator's report, from its calibration rows."""
    evidence, truth, wrong = calibration
    meaning = "" if tolerance is None else f", which means off by more than {tolerance:.4g}"
    lines = [
        "# Validator",
        f"The model is wrong on {wrong.mean():.1%} of {len(wrong):,} calibration rows{meaning}.",
        str(promise),
    ]
    if 0 < wrong[fresh].sum() < fresh.sum():
        ours = scores.detection(wrong[fresh], suspicion(evidence.signals[fresh]))["missed"]
        singles = scores.single_scores(evidence.table[fresh]).dropna(axis=1)
        single = singles.apply(lambda score: scores.detection(wrong[fresh], score)["missed"])
        rival = f", and the best single uncertainty score ({single.idxmin()}) {single.min():.1%}" if len(single) else ""
        table = contributions(evidence, truth, tolerance)
        lines += [
            f"At 10% false alarms the validator misses {ours:.1%} of the errors{rival}.",
            better_predictor(table),
            table.round(3).astype(object).where(table.notna(), None).to_markdown(index=False),
        ]
    return "\n\n".join(lines) + "\n"
