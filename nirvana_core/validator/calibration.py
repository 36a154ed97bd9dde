"""The state of a calibrated validator, and how calibration rows and later labels make it.

Each calibration row is scored by models and weights that were fitted without it, and the validator then learns from all
of them. A threshold set on rows that it had learnt from would be far too high.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from nirvana_core.parallel import joined
from nirvana_core.validator import history
from nirvana_core.validator.assessment import compare_signals, single_score_missed
from nirvana_core.validator.assumptions import Examined
from nirvana_core.validator.drift import Reference
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.policy import Policy
from nirvana_core.validator.reference_models import ReferenceModels, Tolerance, thorough_learners
from nirvana_core.validator.signals import (
    INDEPENDENT_WEIGHTS,
    LOG_WEIGHTS,
    Evidence,
    Examples,
    RecentExamples,
    Scorer,
    fit_weights,
    model_doubt,
    pooled,
)
from nirvana_core.validator.thresholds import MissTarget, Record
from nirvana_core.validator.training_rows import Observed, TrainingRows

FOLDS = 3
STEPS_IN_TIME = 5
FEWEST_ROWS_TO_LEARN_FROM = 60
# Beyond these sizes the reference models gain little from the calibration rows, and refitting them is slow.
MOST_ROWS_TO_REFIT = 10_000
MOST_CELLS_TO_REFIT = 600_000
NEAREST_FAR = 3  # standard deviations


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
        return CrossFitted(scorer, recent, evidence, scorer.error_score(evidence.signals, None))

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


@dataclass(frozen=True)
class Log:
    """What is needed only for rows in time order."""

    step_limit: float
    sensors: history.Sensors
    averages: history.Averages  # after the last labelled row, where the next update goes on


@dataclass(frozen=True)
class Calibration:
    scorer: Scorer
    policy: Policy
    recent: RecentExamples
    log: Log | None
    far: float  # a row at a greater distance than this from all labelled rows is flagged
    reference: Reference
    probabilistic: bool  # whether the model gives more than its bare prediction
    signal_table: dict[str, list[Any]]  # `compare_signals` on the calibration rows
    rivals: dict[str, float]  # the share of calibration errors that each detector misses at 10% false alarms


class Scored(NamedTuple):
    """New rows as a calibrated validator sees them, before any threshold."""

    features: np.ndarray  # on a log, with their history
    in_sequence: np.ndarray
    error_score: np.ndarray
    distance: np.ndarray
    stuck: np.ndarray  # (rows, sensors)
    averages: history.Averages | None  # with `runs`, where the next rows of a log go on
    runs: history.Runs | None


def score(state: Calibration, rows: Observed, averages: history.Averages | None, runs: history.Runs | None) -> Scored:
    """`averages` and `runs` are those after the rows before these, if any are known."""
    features, in_sequence, stuck = rows.features, None, np.zeros((len(rows.features), 0), bool)
    if state.log is not None:
        features, in_sequence, averages = history.with_history(features, averages, state.log.step_limit)
        stuck, runs = state.log.sensors.stuck(rows.values, runs)
    evidence = state.scorer.gather(features, rows.output.prediction, model_doubt(rows.output, state.scorer.tolerance))
    error_score = state.scorer.error_score(evidence.signals, in_sequence)
    in_sequence = np.zeros(len(features), bool) if in_sequence is None else in_sequence
    return Scored(features, in_sequence, error_score, evidence.distance, stuck, averages, runs)


def _tolerance(limit: float | None, prediction: np.ndarray, truth: np.ndarray, readable: np.ndarray) -> Tolerance:
    spread = float(np.sqrt(np.mean(np.square(prediction - truth)[readable if readable.any() else slice(None)])))
    spread = max(spread, 1e-9 * float(np.abs(truth).max()), 1e-150)
    return Tolerance(limit or spread, spread)


def as_examples(features: np.ndarray, truth: np.ndarray, rows: Observed, tolerance: Tolerance | None) -> Examples:
    return Examples(features, truth, rows.output.prediction.astype(float), model_doubt(rows.output, tolerance))


def calibrate(
    training: TrainingRows,
    rows: Observed,
    truth: np.ndarray,
    examined: Examined,
    targets: list[MissTarget],
    confidence: float,
    tolerance_limit: float | None,
    seed: int,
) -> Calibration:
    """Fit the reference models and set the thresholds."""
    prediction, usable, inputs = rows.output.prediction, examined.usable, rows.features.shape[1]
    readable = rows.problems == ""
    tolerance = None if training.labels.classes else _tolerance(tolerance_limit, prediction, truth, readable)

    if examined.assumptions.is_log:
        step_limit = history.step_limit(rows.features)
        features, in_sequence, averages = history.with_history(rows.features, limit=step_limit)
        log = Log(step_limit, training.sensors.having_seen(rows.values), averages)
        earlier = Examples.without_predictions(history.with_history(training.features)[0], training.truth)
        examples, in_sequence = as_examples(features, truth, rows, tolerance)[usable], in_sequence[usable]
        fitted = forward_in_time(earlier, examples, in_sequence, inputs, tolerance, seed)
    else:
        log, in_sequence = None, np.zeros(usable.sum(), bool)
        earlier = Examples.without_predictions(training.features, training.truth)
        examples = as_examples(rows.features, truth, rows, tolerance)[usable]
        fitted = by_folds(earlier, examples, examined.folds_by[usable], tolerance, seed)

    distance, wrong, groups = fitted.evidence.distance, examples.wrong(tolerance), examined.groups[usable]
    far = max(2 * float(np.quantile(distance, 0.99)), NEAREST_FAR)
    unusual = (distance > far) | ~readable[usable]
    record = Record(fitted.error_score, in_sequence, unusual, truth[usable], prediction[usable], wrong, groups, unusual)
    if log is None:
        # Rows may come sorted by label, and later only the last ones are kept. Groups stay together.
        order = np.argsort(np.random.default_rng(seed).permutation(groups.max() + 1)[groups], kind="stable")
    else:
        order = np.arange(len(record))
    are_dependent = log is not None or examined.assumptions.has_groups
    measures = {name: column[usable] for name, column in rows.output.measures.items()}
    return Calibration(
        fitted.scorer,
        Policy.of(record[order], examined.assumptions, targets, confidence, 0, training.labels),
        fitted.recent,
        log,
        far,
        Reference.fit(examples.features[order, :inputs], distance[order], are_dependent),
        rows.output.support is not None,
        compare_signals(fitted.evidence, fitted.scorer, measures, examples).to_dict("list"),
        single_score_missed(fitted.error_score[:, -1], measures, wrong),
    )


def update(
    state: Calibration, rows: Observed, truth: np.ndarray, flagged: np.ndarray, labels: Labels, seed: int
) -> Calibration:
    """Learn from rows whose labels have arrived. A row without a label serves only as history for the next."""
    scorer, log = state.scorer, state.log
    scored = score(state, rows, log.averages if log else None, None)
    if log is not None and scored.averages is not None:
        log = replace(log, averages=scored.averages)
    examples = as_examples(scored.features, truth, rows, scorer.tolerance)
    record = Record(
        scored.error_score,
        scored.in_sequence,
        (rows.problems != "") | scored.stuck.any(axis=1) | (scored.distance > state.far),
        truth,
        rows.output.prediction,
        examples.wrong(scorer.tolerance),
        np.arange(len(truth)),
        flagged,
    )
    labelled = labels.is_given(truth)
    recent = state.recent.extended(examples[labelled], log is not None, seed)
    return replace(
        state,
        scorer=scorer.refreshed(recent.examples, seed),
        policy=state.policy.after(record[labelled], labels),
        recent=recent,
        log=log,
        reference=state.reference.extended(rows.features[labelled], scored.distance[labelled]),
    )
