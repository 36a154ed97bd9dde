"""What the model and the validator's signals are worth, measured on labelled rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import f_oneway, fisher_exact

from nirvana_core import scores
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.signals import Evidence, Examples, Scorer, pooled
from nirvana_core.validator.thresholds import Record

BARELY_BETTER = 0.1  # of the way from a model that knows nothing to a perfect one
LOW_RECALL = 0.25
FEWEST_ROWS_OF_A_CLASS = 10
FEWEST_LATEST_ROWS = 200
BLOCKS_OF_LATEST_ROWS = 5
WORSE = 1.5  # times as high, and higher by a point, and by more than chance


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


def recall_by_class(record: Record, labels: Labels) -> pd.DataFrame:
    """For each true class: its rows, how many the model finds, and how many of the others are not flagged."""
    rows = pd.DataFrame({"found": ~record.wrong, "unflagged": record.wrong & ~record.flagged, "rows": 1})
    table = rows.groupby(record.truth).sum()
    table["recall"] = table.found / table.rows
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
        found = f"it finds {row.found:,.0f} of {row.rows:,.0f} labelled rows"
        sentences.append(f'The model is of little use for "{name}": {found}.')
    return sentences


class Periods(NamedTuple):
    earlier: Record
    latest: Record


def periods(record: Record) -> Periods:
    """The latest rows are those of the last update, or of as many as make 200 rows. Without one, the last fifth.

    The labels of one period may come in several updates, such as the flagged rows' first. Those rows all count.
    """
    start = int(np.searchsorted(record.update, max(record.update[-FEWEST_LATEST_ROWS:][0], 1)))
    if not 0 < start < len(record):
        start = len(record) * 4 // 5
    is_latest = (record.update > 0) & (record.time > record.time[start:].min())
    is_latest[start:] = True
    return Periods(record[~is_latest], record[is_latest])


def outcomes(record: Record) -> pd.DataFrame:
    return pd.DataFrame(
        {"wrong": record.wrong, "flagged": record.flagged, "wrong and not flagged": record.wrong & ~record.flagged}
    )


def is_beyond_chance(earlier: np.ndarray, latest: np.ndarray) -> bool:
    """Whether the latest share is higher, both by rows and by blocks of rows, since a log's errors come in runs."""
    counts = [[rows.sum(), (~rows).sum()] for rows in (latest, earlier)]
    length = max(len(latest) // BLOCKS_OF_LATEST_ROWS, 1)
    blocks = [[part.mean() for part in np.array_split(rows, max(len(rows) // length, 1))] for rows in (latest, earlier)]
    by_blocks = f_oneway(*blocks).pvalue / 2  # one-sided
    return bool(max(fisher_exact(counts, "greater").pvalue, by_blocks) < 0.001)


def worsened(record: Record) -> list[tuple[str, float, float]]:
    """Those `outcomes` that have lately become clearly more frequent, each with its earlier and its latest share."""
    earlier, latest = map(outcomes, periods(record))
    found = []
    for name in latest:
        before, now = earlier[name].mean(), latest[name].mean()
        is_higher = now > max(WORSE * before, before + 0.01)
        if is_higher and is_beyond_chance(earlier[name].to_numpy(), latest[name].to_numpy()):
            found.append((str(name), before, now))
    return found
