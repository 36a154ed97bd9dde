"""Error scores for the calibration rows, and a scorer for new rows.

Each calibration row is scored by models and weights that were fitted without it, and the scorer then learns from all of
them. A threshold set on rows that it had learnt from would be far too high.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nirvana_core.parallel import joined
from nirvana_core.validator.reference_models import ReferenceModels, Tolerance, thorough_learners
from nirvana_core.validator.signals import (
    INDEPENDENT_WEIGHTS,
    LOG_WEIGHTS,
    Evidence,
    Examples,
    RecentExamples,
    Scorer,
    fit_weights,
    pooled,
)
from nirvana_core.validator.trees import Vote, tree_learners

FOLDS = 3
STEPS_IN_TIME = 5
FEWEST_ROWS_TO_LEARN_FROM = 60
# Beyond these sizes the reference models gain little from the calibration rows, and refitting them is slow.
MOST_ROWS_TO_REFIT = 10_000
MOST_CELLS_TO_REFIT = 600_000


class CrossFitted(NamedTuple):
    scorer: Scorer  # for new rows
    recent: RecentExamples
    evidence: Evidence  # on the calibration rows
    error_score: np.ndarray


def _evidence(scorer: Scorer, rows: Examples) -> Evidence:
    prediction = rows.prediction if scorer.tolerance else rows.prediction.astype(int)
    return scorer.gather(rows.features, prediction, rows.model_doubt)


def _stacked(parts: list[Evidence], weights: dict[str, float], order: np.ndarray | slice) -> Evidence:
    """One after another. Where a part lacks a signal, it gets the mean of its others, which changes no error score."""
    names = dict.fromkeys(name for part in parts for name in part.signals)
    signals = joined([dict.fromkeys(names, expit(pooled(part.signals, weights))) | part.signals for part in parts])
    answers = joined([part.answers for part in parts])
    return Evidence(
        {name: column[order] for name, column in signals.items()},
        {name: column[order] for name, column in answers.items()},
        np.concatenate([part.distance for part in parts])[order],
        {},
    )


def _folds(units: np.ndarray, seed: int) -> list[np.ndarray]:
    """The rows of each fold. Rows of one unit stay together."""
    codes = np.unique(units, return_inverse=True)[1]
    fold = np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % FOLDS
    return [np.flatnonzero(fold == number) for number in np.unique(fold)]


def by_folds(
    training: Examples, rows: Examples, units: np.ndarray, tolerance: Tolerance | None, trees: Scorer | None, seed: int
) -> CrossFitted:
    """For independent rows or groups: each of three folds is scored by what was learnt from the other two.

    The `trees` that make the prediction, if any, never learn from these rows.
    """
    inputs = training.features.shape[1]

    def fitted_to(examples: Examples) -> Scorer:
        models = ReferenceModels.fit(thorough_learners, examples.features, inputs, examples.truth, seed)
        return Scorer(inputs, tolerance, INDEPENDENT_WEIGHTS, models)

    recent = RecentExamples.none(rows).extended(training, False, seed).extended(rows, False, seed)
    folds = _folds(units, seed)
    if len(folds) < FOLDS or len(rows) < FEWEST_ROWS_TO_LEARN_FROM:
        scorer = trees or fitted_to(training)
        evidence = _evidence(scorer, rows)
        return CrossFitted(scorer, recent, evidence, scorer.error_score(evidence.signals, None))

    count = len(training) + len(rows)
    is_small = count <= MOST_ROWS_TO_REFIT and count * inputs <= MOST_CELLS_TO_REFIT
    shared = trees or (None if is_small else fitted_to(training))

    def having_learnt(known: Examples) -> Scorer:
        return (shared or fitted_to(training + known)).with_past_errors(known, seed)

    others = [np.setdiff1d(np.arange(len(rows)), fold) for fold in folds]
    parts = [_evidence(having_learnt(rows[rest]), rows[fold]) for fold, rest in zip(folds, others, strict=True)]
    evidence = _stacked(parts, INDEPENDENT_WEIGHTS, np.argsort(np.concatenate(folds)))

    wrong = rows.wrong(tolerance)

    def weights_from(known: np.ndarray) -> dict[str, float]:
        signals = {name: signal[known] for name, signal in evidence.signals.items()}
        return fit_weights(signals, wrong[known], INDEPENDENT_WEIGHTS)

    error_score = np.empty((len(rows), 1))
    for fold, rest in zip(folds, others, strict=True):
        error_score[fold, 0] = pooled(evidence.signals, weights_from(rest))[fold]
    scorer = replace(having_learnt(rows), weights=weights_from(np.arange(len(rows))))
    return CrossFitted(scorer, recent, evidence, error_score)


def forward_in_time(
    training: Examples, rows: Examples, in_sequence: np.ndarray, inputs: int, tolerance: Tolerance | None, seed: int
) -> CrossFitted:
    """For a log: each of five stretches is scored by what was learnt from the rows before it."""
    models = ReferenceModels.fit(thorough_learners, training.features, inputs, training.truth, seed)
    scorer = Scorer(inputs, tolerance, LOG_WEIGHTS, models)
    recent = RecentExamples.none(rows).extended(training, True, seed)
    parts = []
    for stretch in np.array_split(np.arange(len(rows)), min(STEPS_IN_TIME, len(rows))):
        parts.append(_evidence(scorer.refreshed(recent.examples, seed), rows[stretch]))
        recent = recent.extended(rows[stretch], True, seed)
    scorer = scorer.refreshed(recent.examples, seed)
    evidence = _stacked(parts, LOG_WEIGHTS, slice(None))
    return CrossFitted(scorer, recent, evidence, scorer.error_score(evidence.signals, in_sequence))


def trees_on_a_log(
    training: Examples, rows: Examples, in_sequence: np.ndarray, trees: Scorer, seed: int
) -> CrossFitted:
    """The rows are scored by the trees of the training rows, which then learn anew from all rows."""
    evidence = trees.gather(rows.features, rows.prediction, rows.model_doubt, in_sequence)
    everything = training + rows
    refitted = ReferenceModels.fit(tree_learners, everything.features, trees.inputs, everything.truth, seed)
    assert trees.vote
    scorer = replace(trees, lasting=refitted, vote=Vote.fit(everything.truth, len(trees.vote.class_weights)))
    recent = RecentExamples.none(rows).extended(everything, True, seed)
    return CrossFitted(scorer, recent, evidence, trees.error_score(evidence.signals, in_sequence))
