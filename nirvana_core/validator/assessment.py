"""What the model and the validator's signals are worth, measured on labelled rows."""

import numpy as np
import pandas as pd

from nirvana_core import scores
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.signals import Evidence, Examples, Scorer, pooled
from nirvana_core.validator.thresholds import Record

BARELY_BETTER = 0.1  # of the way from a model that knows nothing to a perfect one
LOW_RECALL = 0.25
FEWEST_ROWS_OF_A_CLASS = 10


def _missed(wrong: np.ndarray, error_score: np.ndarray) -> float:
    return float(scores.detection(wrong, error_score)["missed"])


def compare_signals(
    evidence: Evidence, scorer: Scorer, measures: dict[str, np.ndarray], rows: Examples
) -> pd.DataFrame:
    """For each signal: the share of errors that it misses alone at 10% false alarms, how many more all signals miss
    without it, and its own accuracy as a predictor. Variance and distance are there for comparison, and not pooled."""
    wrong = rows.wrong(scorer.tolerance)
    together = _missed(wrong, pooled(evidence.signals, scorer.weights))
    answers = {"model": rows.prediction, **evidence.answers}
    others = {"variance": measures["variance"]} if "variance" in measures else {}
    others["distance"] = evidence.distance
    table = []
    for name in dict.fromkeys(["model", *evidence.signals, *others]):
        alone = without = accuracy = np.nan
        if name in others:
            alone = _missed(wrong, others[name])
        if name in evidence.signals:
            alone = _missed(wrong, evidence.signals[name])
            rest = {other: signal for other, signal in evidence.signals.items() if other != name}
            without = _missed(wrong, pooled(rest, scorer.weights)) - together
        if name in answers:
            limit = scorer.tolerance.limit if scorer.tolerance else None
            accuracy = 1 - scores.is_wrong(answers[name], rows.truth, limit).mean()
        table.append((name, alone, without, accuracy))
    return pd.DataFrame(table, columns=["signal", "missed alone", "more missed without", "own accuracy"])


def single_score_missed(
    error_score: np.ndarray, measures: dict[str, np.ndarray], wrong: np.ndarray
) -> dict[str, float]:
    """The share of errors missed at 10% false alarms by the validator, and by each single uncertainty score."""
    if not 0 < wrong.sum() < len(wrong):
        return {}
    singles = scores.single_scores(pd.DataFrame(measures))
    return {"validator": _missed(wrong, error_score)} | {
        str(name): _missed(wrong, score.to_numpy()) for name, score in singles.items()
    }


def better_predictor(table: pd.DataFrame) -> str:
    """A sentence on whether a reference model alone predicts better than the model, from `Validator.contributions`."""
    accuracy = table.groupby("signal")["own accuracy"].mean()
    best = accuracy.drop("model").idxmax()
    if accuracy[best] < accuracy["model"] + 0.01:
        return f"No reference model predicts clearly better than the model itself ({accuracy['model']:.1%} right)."
    return (
        f'The reference model "{best}" predicts better than the model itself: it is right on {accuracy[best]:.1%} of '
        f"rows, and the model on {accuracy['model']:.1%}. Consider using such a model instead."
    )


def recall_by_class(record: Record, labels: Labels) -> pd.DataFrame:
    """For each true class: its rows, how many the model finds, and how many of the others are not flagged."""
    rows = pd.DataFrame({"found": ~record.wrong, "unflagged": record.wrong & ~record.flagged, "rows": 1})
    table = rows.groupby(record.truth).sum()
    table["recall"] = table.found / table.rows
    table["recall of the commonest answer"] = (table.index == table.rows.idxmax()).astype(float)
    return table.set_axis(pd.Index([labels.names[index] for index in table.index], name="class"))


def shortcomings(record: Record, labels: Labels) -> list[str]:
    """Plain sentences on whether the model is of no use, as a whole or for a class. Empty if it is of use."""
    if not labels.classes:
        usual = record if record.unusual.all() else record[~record.unusual]
        error = np.sqrt(np.mean(np.square(usual.prediction - usual.truth)))
        if error > (1 - BARELY_BETTER / 2) * record.truth.std() > 0:
            return [
                f"The model is of no use on these rows. Its root mean square error is {error:.3g}, and always "
                f"answering their mean gives {record.truth.std():.3g}."
            ]
        return []
    table = recall_by_class(record, labels)
    commonest, chance = table.rows.idxmax(), 1 / len(table)
    constant_errors = 1 - table.rows.max() / len(record)
    sentences = []
    beats_chance = table.recall.mean() >= chance + BARELY_BETTER * (1 - chance)
    beats_constant = record.wrong.mean() <= (1 - BARELY_BETTER) * constant_errors
    if len(table) > 1 and not beats_chance and not beats_constant:
        sentences.append(
            f"The model is of no use on these rows. Its mean recall over the classes is {table.recall.mean():.0%}, "
            f'and always answering "{commonest}" gives {chance:.0%}.'
        )
    elif len(table) > 1 and record.wrong.mean() > constant_errors:
        sentences.append(
            f'The model is wrong more often than always answering "{commonest}" would be: on {record.wrong.mean():.1%} '
            f"of rows, against {constant_errors:.1%}."
        )
    overlooked = table[(table.recall < LOW_RECALL) & (table.rows >= FEWEST_ROWS_OF_A_CLASS)]
    for name, row in overlooked.sort_values("recall").head(3).iterrows():
        sentences.append(f'The model is of little use for "{name}": it finds {row.found:,.0f} of {row.rows:,.0f} rows.')
    return sentences


def tradeoff(record: Record, points: int = 201) -> pd.DataFrame:
    """The share of errors left unflagged against the share of rows flagged, as the threshold moves."""
    order = np.argsort(-np.where(record.unusual, np.inf, record.error_score[:, -1]), kind="stable")
    caught = np.concatenate([[0], np.cumsum(record.wrong[order])])
    flagged = np.unique(np.linspace(0, len(record), points).round().astype(int))
    missed = 1 - caught[flagged] / max(caught[-1], 1)
    return pd.DataFrame({"rows flagged": flagged / len(record), "errors unflagged": missed})


def over_time(record: Record, stretches: int = 60) -> pd.DataFrame:
    """For each stretch of rows, by its first row: the shares that are flagged, wrong, and wrong but not flagged."""
    length = max(10, -(-len(record) // stretches))
    rows = {"flagged": record.flagged, "wrong": record.wrong, "wrong and not flagged": record.wrong & ~record.flagged}
    return pd.DataFrame(rows).groupby(np.arange(len(record)) // length * length).mean()
