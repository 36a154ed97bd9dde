"""The state of a calibrated validator, and how calibration rows and later labels make it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nirvana.validator import cross_fitting, history
from nirvana.validator.assessment import compare_signals, single_score_missed
from nirvana.validator.drift import Reference
from nirvana.validator.grounds import Examined
from nirvana.validator.labels import Labels
from nirvana.validator.policy import Policy
from nirvana.validator.reference_models import Tolerance
from nirvana.validator.rules import Record
from nirvana.validator.signals import Examples, RecentExamples, Scorer, model_doubt
from nirvana.validator.targets import Target
from nirvana.validator.training_rows import Observed, TrainingRows

NEAREST_FAR = 3  # standard deviations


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
    targets: list[Target],
    confidence: float,
    tolerance_limit: float | None,
    seed: int,
) -> Calibration:
    """Fit the reference models and set the thresholds."""
    prediction, usable, inputs = rows.output.prediction, examined.usable, rows.features.shape[1]
    readable = rows.problems == ""
    tolerance = None if training.labels.classes else _tolerance(tolerance_limit, prediction, truth, readable)

    if examined.grounds.is_log:
        step_limit = history.step_limit(rows.features)
        features, in_sequence, averages = history.with_history(rows.features, limit=step_limit)
        log = Log(step_limit, training.sensors.having_seen(rows.values), averages)
        earlier = Examples.without_predictions(history.with_history(training.features)[0], training.truth)
        examples, in_sequence = as_examples(features, truth, rows, tolerance)[usable], in_sequence[usable]
        fitted = cross_fitting.forward_in_time(earlier, examples, in_sequence, inputs, tolerance, seed)
    else:
        log, in_sequence = None, np.zeros(usable.sum(), bool)
        earlier = Examples.without_predictions(training.features, training.truth)
        examples = as_examples(rows.features, truth, rows, tolerance)[usable]
        fitted = cross_fitting.by_folds(earlier, examples, examined.folds_by[usable], tolerance, seed)

    distance, wrong, groups = fitted.evidence.distance, examples.wrong(tolerance), examined.groups[usable]
    far = max(2 * float(np.quantile(distance, 0.99)), NEAREST_FAR)
    unusual = (distance > far) | ~readable[usable]
    record = Record(fitted.suspicion, in_sequence, unusual, truth[usable], prediction[usable], wrong, groups, unusual)
    if log is None:
        # Rows may come sorted by label, and later only the last ones are kept. Groups stay together.
        order = np.argsort(np.random.default_rng(seed).permutation(groups.max() + 1)[groups], kind="stable")
    else:
        order = np.arange(len(record))
    are_dependent = log is not None or examined.grounds.has_groups
    measures = {name: column[usable] for name, column in rows.output.measures.items()}
    return Calibration(
        fitted.scorer,
        Policy.of(record[order], examined.grounds, targets, confidence, 0, training.labels),
        fitted.recent,
        log,
        far,
        Reference.fit(examples.features[order, :inputs], distance[order], are_dependent),
        rows.output.support is not None,
        compare_signals(fitted.evidence, fitted.scorer, measures, examples).to_dict("list"),
        single_score_missed(fitted.suspicion[:, -1], measures, wrong),
    )


def update(
    state: Calibration, rows: Observed, truth: np.ndarray, flagged: np.ndarray, labels: Labels, seed: int
) -> Calibration:
    """Learn from rows whose labels have arrived. A row without a label serves only as history for the next."""
    features, in_sequence, log = rows.features, None, state.log
    unusual = rows.problems != ""
    if log is not None:
        features, in_sequence, averages = history.with_history(features, log.averages, log.step_limit)
        unusual |= log.sensors.stuck(rows.values, None)[0].any(axis=1)
        log = replace(log, averages=averages)

    scorer, prediction = state.scorer, rows.output.prediction
    examples = as_examples(features, truth, rows, scorer.tolerance)
    evidence = scorer.gather(features, prediction, examples.model_doubt)
    record = Record(
        scorer.suspicion(evidence.signals, in_sequence),
        np.zeros(len(truth), bool) if in_sequence is None else in_sequence,
        unusual | (evidence.distance > state.far),
        truth,
        prediction,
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
        reference=state.reference.extended(rows.features[labelled], evidence.distance[labelled]),
    )
