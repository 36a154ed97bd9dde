"""Suspicion for the calibration rows, each from models and weights that were fitted without that row.

The validator then learns from all of them. A threshold set on rows that it had learnt from would be far too high.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nirvana.parallel import joined
from nirvana.validator.combining import INDEPENDENT_WEIGHTS, LOG_WEIGHTS, fit_weights, pooled
from nirvana.validator.reference_models import ReferenceModels, Tolerance, thorough_learners
from nirvana.validator.signals import Evidence, Examples, RecentExamples, Scorer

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
    suspicion: np.ndarray


def _evidence(scorer: Scorer, rows: Examples) -> Evidence:
    prediction = rows.prediction if scorer.tolerance else rows.prediction.astype(int)
    return scorer.gather(rows.features, prediction, rows.model_doubt)


def _stacked(parts: list[Evidence], weights: dict[str, float], order: np.ndarray | slice) -> Evidence:
    """One after another. Where a part lacks a signal, it gets the mean of its others, which changes no suspicion."""
    names = dict.fromkeys(name for part in parts for name in part.signals)
    signals = joined([dict.fromkeys(names, expit(pooled(part.signals, weights))) | part.signals for part in parts])
    answers = joined([part.answers for part in parts])
    return Evidence(
        {name: column[order] for name, column in signals.items()},
        {name: column[order] for name, column in answers.items()},
        np.concatenate([part.distance for part in parts])[order],
    )


def _folds(units: np.ndarray, seed: int) -> list[np.ndarray]:
    """The rows of each fold. Rows of one unit stay together."""
    codes = np.unique(units, return_inverse=True)[1]
    fold = np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % FOLDS
    return [np.flatnonzero(fold == number) for number in np.unique(fold)]


def by_folds(
    training: Examples, rows: Examples, units: np.ndarray, tolerance: Tolerance | None, seed: int
) -> CrossFitted:
    """For independent rows or groups: each of three folds is scored by what was learnt from the other two."""
    inputs = training.features.shape[1]

    def fitted_to(examples: Examples) -> Scorer:
        models = ReferenceModels.fit(thorough_learners, examples.features, inputs, examples.truth, seed)
        return Scorer(inputs, tolerance, INDEPENDENT_WEIGHTS, models)

    recent = RecentExamples.none(rows).extended(training, False, seed).extended(rows, False, seed)
    folds = _folds(units, seed)
    if len(folds) < FOLDS or len(rows) < FEWEST_ROWS_TO_LEARN_FROM:
        scorer = fitted_to(training)
        evidence = _evidence(scorer, rows)
        return CrossFitted(scorer, recent, evidence, scorer.suspicion(evidence.signals, None))

    count = len(training) + len(rows)
    shared = None if count <= MOST_ROWS_TO_REFIT and count * inputs <= MOST_CELLS_TO_REFIT else fitted_to(training)

    def having_learnt(known: Examples) -> Scorer:
        return (shared or fitted_to(training + known)).with_past_errors(known, seed)

    others = [np.setdiff1d(np.arange(len(rows)), fold) for fold in folds]
    parts = [_evidence(having_learnt(rows[rest]), rows[fold]) for fold, rest in zip(folds, others, strict=True)]
    evidence = _stacked(parts, INDEPENDENT_WEIGHTS, np.argsort(np.concatenate(folds)))

    wrong = rows.wrong(tolerance)

    def weights_from(known: np.ndarray) -> dict[str, float]:
        signals = {name: signal[known] for name, signal in evidence.signals.items()}
        return fit_weights(signals, wrong[known], INDEPENDENT_WEIGHTS)

    suspicion = np.empty((len(rows), 1))
    for fold, rest in zip(folds, others, strict=True):
        suspicion[fold, 0] = pooled(evidence.signals, weights_from(rest))[fold]
    scorer = replace(having_learnt(rows), weights=weights_from(np.arange(len(rows))))
    return CrossFitted(scorer, recent, evidence, suspicion)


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
    return CrossFitted(scorer, recent, evidence, scorer.suspicion(evidence.signals, in_sequence))
