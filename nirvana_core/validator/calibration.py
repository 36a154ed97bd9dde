"""The state of a calibrated validator, and how calibration rows and later labels make it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nirvana_core import scores
from nirvana_core.validator import history
from nirvana_core.validator.answers import Output, output_of
from nirvana_core.validator.assumptions import Examined
from nirvana_core.validator.cross_fitting import by_folds, forward_in_time, trees_on_a_log
from nirvana_core.validator.drift import Reference, Watch
from nirvana_core.validator.history import History
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.policy import Policy
from nirvana_core.validator.reasons import ErrorRanges
from nirvana_core.validator.reference_models import ReferenceModels, Tolerance
from nirvana_core.validator.signals import (
    INDEPENDENT_WEIGHTS,
    TREES_LOG_WEIGHTS,
    Evidence,
    Examples,
    RecentExamples,
    Scorer,
    model_doubt,
)
from nirvana_core.validator.thresholds import MissTarget, Record
from nirvana_core.validator.training_rows import Observed, TrainingRows
from nirvana_core.validator.trees import Vote, tree_learners

BLOCKS_OF_TIME = 100  # each is one piece of evidence on where a log's errors lie
NEAREST_FAR = 3  # standard deviations


@dataclass(frozen=True)
class Log:
    """What is needed only for rows in time order."""

    step_limit: float
    sensors: dict[str, history.Sensors]  # by machine
    averages: dict[str, history.Averages]  # after the last labelled row, where the next update goes on
    with_slow: bool  # whether the history includes the slowest moving average

    @property
    def has_machines(self) -> bool:
        return len(self.sensors) > 1

    def widened(
        self, features: np.ndarray, machines: np.ndarray, averages: dict[str, history.Averages]
    ) -> tuple[np.ndarray, np.ndarray, dict[str, history.Averages]]:
        return history.with_each_machines_history(features, machines, averages, self.step_limit, self.with_slow)


@dataclass(frozen=True)
class Calibration:
    scorer: Scorer
    policy: Policy
    recent: RecentExamples
    log: Log | None
    far: float  # a row at a greater distance than this from all labelled rows is flagged
    reference: Reference
    probabilistic: bool  # whether the model gives more than its bare prediction
    ranges: ErrorRanges
    accuracies: dict[str, float]  # of the model and the reference models, on the calibration rows
    drift: str = ""  # what was found in the rows of the last update


class Scored(NamedTuple):
    """New rows as a calibrated validator sees them, before any threshold."""

    output: Output
    features: np.ndarray  # on a log, with their history
    in_sequence: np.ndarray
    evidence: Evidence
    error_score: np.ndarray
    stuck: np.ndarray  # on a log, for each cell of the rows' values
    history: History  # where the next rows of a log go on


def _voted_output(evidence: Evidence, labels: Labels) -> Output:
    measures = dict(evidence.voted)
    return output_of(measures.pop("prediction"), labels, measures.pop("support", None), **measures)


def score(state: Calibration, rows: Observed, before: History, labels: Labels) -> Scored:
    """`before` is what is known of the rows before these."""
    scorer, log, after = state.scorer, state.log, before
    features, in_sequence, stuck = rows.features, None, np.zeros((len(rows.features), 0), bool)
    if log is not None:
        features, in_sequence, averages = log.widened(features, rows.machines, before.averages)
        stuck, runs = history.stuck_by_machine(rows.values, rows.machines, log.sensors, before.runs)
        after = History(averages, runs)
    evidence = scorer.gather(features, rows.output.prediction, model_doubt(rows.output, scorer.tolerance), in_sequence)
    output = rows.output if scorer.vote is None else _voted_output(evidence, labels)
    error_score = scorer.error_score(evidence.signals, in_sequence)
    in_sequence = np.zeros(len(features), bool) if in_sequence is None else in_sequence
    return Scored(output, features, in_sequence, evidence, error_score, stuck, after)


def _tolerance(limit: float | None, prediction: np.ndarray, truth: np.ndarray, readable: np.ndarray) -> Tolerance:
    spread = float(np.sqrt(np.mean(np.square(prediction - truth)[readable if readable.any() else slice(None)])))
    spread = max(spread, 1e-9 * float(np.abs(truth).max()), 1e-150)
    return Tolerance(limit or spread, spread)


def as_examples(features: np.ndarray, truth: np.ndarray, output: Output, tolerance: Tolerance | None) -> Examples:
    return Examples(features, truth, output.prediction.astype(float), model_doubt(output, tolerance))


def error_ranges(examples: Examples, scorer: Scorer, is_log: bool, groups: np.ndarray | None = None) -> ErrorRanges:
    """From those of the examples that have a prediction. A log's must be oldest first."""
    rows = examples[~np.isnan(examples.prediction)]
    units = np.arange(len(rows)) if groups is None else groups
    if is_log:
        units = np.arange(len(rows)) * BLOCKS_OF_TIME // max(len(rows), 1)
    return ErrorRanges.fit(rows.features[:, : scorer.inputs], rows.wrong(scorer.tolerance), units)


class Request(NamedTuple):
    """What the user asks of a calibration."""

    has_trees: bool
    targets: list[MissTarget]
    error_rate: float | None
    confidence: float
    tolerance: float | None
    seed: int


def _trained_trees(training: Examples, inputs: int, labels: Labels, is_log: bool, seed: int) -> Scorer:
    """A regression's tolerance follows from the predictions, so for now it has a stand-in."""
    models = ReferenceModels.fit(tree_learners, training.features, inputs, training.truth, seed)
    weights = TREES_LOG_WEIGHTS if is_log else INDEPENDENT_WEIGHTS
    tolerance = None if labels.classes else Tolerance(1, 1)
    return Scorer(inputs, tolerance, weights, models, vote=Vote.fit(training.truth, len(labels.classes)))


def _accuracies(evidence: Evidence, rows: Examples, tolerance: Tolerance | None) -> dict[str, float]:
    answers, limit = {"model": rows.prediction, **evidence.answers}, tolerance.limit if tolerance else None
    return {name: 1 - float(scores.is_wrong(answer, rows.truth, limit).mean()) for name, answer in answers.items()}


def calibrate(
    training: TrainingRows, rows: Observed, truth: np.ndarray, examined: Examined, request: Request
) -> Calibration:
    """Fit the reference models and set the thresholds."""
    labels, seed, usable, inputs = training.labels, request.seed, examined.usable, rows.features.shape[1]
    log, features, in_sequence, earlier_features = None, rows.features, None, training.features
    if examined.assumptions.is_log:
        is_table = bool(training.space.names)
        sensors = history.sensors_by_machine(rows.values[:, : None if is_table else 0], rows.machines, training.sensors)
        log = Log(history.step_limit(rows.features, rows.machines), sensors, {}, request.has_trees)
        earlier_features = log.widened(training.features, training.machines, {})[0]
        features, in_sequence, averages = log.widened(rows.features, rows.machines, {})
        log = replace(log, averages=averages)
    earlier = Examples.without_predictions(earlier_features, training.truth)

    trees, output, readable = None, rows.output, rows.problems == ""
    if request.has_trees:
        trees = _trained_trees(earlier, inputs, labels, log is not None, seed)
        output = _voted_output(
            trees.gather(features, output.prediction, model_doubt(output, None), in_sequence), labels
        )
    tolerance = None if labels.classes else _tolerance(request.tolerance, output.prediction, truth, readable)
    trees = trees and replace(trees, tolerance=tolerance)

    examples = as_examples(features, truth, output, tolerance)[usable]
    in_sequence = np.zeros(len(examples), bool) if in_sequence is None else in_sequence[usable]
    if log is None:
        fitted = by_folds(earlier, examples, examined.folds_by[usable], tolerance, trees, seed)
    elif trees is None:
        fitted = forward_in_time(earlier, examples, in_sequence, inputs, tolerance, seed)
    else:
        fitted = trees_on_a_log(earlier, examples, in_sequence, trees, seed)

    distance, groups, machines = fitted.evidence.distance, examined.groups[usable], rows.machines[usable]
    far = max(2 * float(np.quantile(distance, 0.99)), NEAREST_FAR)
    unusual = (distance > far) | ~readable[usable]
    record = Record(
        error_score=fitted.error_score,
        in_sequence=in_sequence,
        unusual=unusual,
        truth=examples.truth,
        prediction=output.prediction[usable],
        wrong=examples.wrong(tolerance),
        group=groups,
        flagged=unusual,
        machine=machines,
        time=rows.times[usable],
        update=np.zeros(len(examples), int),
    )
    if log is None:
        # Rows may come sorted by label, and later only the last ones are kept. Groups stay together.
        order = np.argsort(np.random.default_rng(seed).permutation(groups.max() + 1)[groups], kind="stable")
    else:
        order = np.arange(len(record))
    is_refitted = request.has_trees and log is not None and bool(labels.classes)
    assumptions = replace(examined.assumptions, is_refitted=is_refitted)
    are_dependent = log is not None or assumptions.has_groups
    return Calibration(
        fitted.scorer,
        Policy.of(record[order], assumptions, request.targets, request.confidence, 0, labels, request.error_rate),
        fitted.recent,
        log,
        far,
        Reference.fit(examples.features[order, :inputs], distance[order], machines[order], are_dependent),
        output.support is not None,
        error_ranges(examples, fitted.scorer, log is not None, groups),
        _accuracies(fitted.evidence, examples, tolerance),
    )


def update(
    state: Calibration, training: TrainingRows, rows: Observed, truth: np.ndarray, flagged: np.ndarray, seed: int
) -> Calibration:
    """Learn from rows whose labels have arrived. A row without a label serves only as history for the next."""
    scorer, log, labels = state.scorer, state.log, training.labels
    scored = score(state, rows, History(log.averages if log else {}, {}), labels)
    examples, distance = as_examples(scored.features, truth, scored.output, scorer.tolerance), scored.evidence.distance
    record = Record(
        error_score=scored.error_score,
        in_sequence=scored.in_sequence,
        unusual=(rows.problems != "") | scored.stuck.any(axis=1) | (distance > state.far),
        truth=truth,
        prediction=scored.output.prediction,
        wrong=examples.wrong(scorer.tolerance),
        group=np.arange(len(truth)),
        flagged=flagged,
        machine=rows.machines,
        time=rows.times,
        update=np.zeros(len(truth), int),
    )
    watch = Watch()
    watch.add(rows.features, distance, scored.stuck, rows.machines)
    stuck, drifted = watch.findings(state.reference, training.space)

    labelled = labels.is_given(truth)
    recent = state.recent.extended(examples[labelled], log is not None, seed)
    scorer = scorer.with_vote_weighed(examples[labelled], scored.in_sequence[labelled] | (log is None))
    return replace(
        state,
        scorer=scorer.refreshed(recent.examples, seed),
        policy=state.policy.after(record[labelled], labels),
        recent=recent,
        log=log and replace(log, averages=scored.history.averages),
        reference=state.reference.extended(rows.features[labelled], distance[labelled], rows.machines[labelled]),
        ranges=error_ranges(recent.examples, scorer, log is not None),
        drift=" ".join([*stuck, *drifted]),
    )
