"""The validator: it flags the predictions of any model that should not be trusted."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from nirvana_core.errors import InputError, check_task, checked_seed
from nirvana_core.validator import assessment, calibration, saving
from nirvana_core.validator.about import About
from nirvana_core.validator.answers import refuse_misread
from nirvana_core.validator.assumptions import examine
from nirvana_core.validator.calibration import Calibration, Request
from nirvana_core.validator.history import ANY_MACHINE, History, as_known, machine_names
from nirvana_core.validator.inputs import Inputs, Preprocessed, TimeOrder
from nirvana_core.validator.labels import as_column
from nirvana_core.validator.ledger import Identities, Ledger, readings_of
from nirvana_core.validator.monitor import Monitor, final_columns
from nirvana_core.validator.past_verdicts import PastPredictions, read_flags, read_predictions, warn_of_a_selection
from nirvana_core.validator.policy import Promise
from nirvana_core.validator.predictors import Predictor, TreesPredictor, is_keras
from nirvana_core.validator.thresholds import DEFAULT_MISS_RATE, MissRate, by_class, check_share, targets_for
from nirvana_core.validator.training_rows import Observed, Probe, TrainingRows, as_machines, group_hashes
from nirvana_core.validator.trees import is_trees

SETTINGS = ("miss_rate", "confidence", "rate", "passes", "seed", "ordered", "task", "tolerance", "error_rate")
STATE = ("training_", "calibration_", "probe_", "ledger_", "about_")


class Validator:
    """Flags predictions, so that at most `miss_rate` of the model's errors go unflagged. `promise_` says how surely.

    `model` is a Keras model, anything with `predict_proba` or `predict`, a function of X, "trees" to have boosted trees
    trained, or None if another system's predictions come with the rows. `miss_rate` may be a dict by true class, such
    as {"fault": 0.02}, in which the key None stands for all errors together. In its place, `error_rate` asks that at
    most that share of the unflagged rows be wrong. A regression is wrong when it is off by more than `tolerance`, by
    default its root mean square error.

    `ordered` says whether rows come in time order; by default the rows decide. In such a log, `groups` names each row's
    machine, and each machine has a history of its own.

    A Keras model is judged on its ordinary answer, and `passes` runs with dropout measure its uncertainty. `rate=None`
    takes the layers' own dropout rates, or 0.1 if they are all 0.
    """

    training_: TrainingRows
    ledger_: Ledger

    def __init__(
        self,
        model: Any,
        miss_rate: MissRate = DEFAULT_MISS_RATE,
        confidence: float = 0.9,
        rate: float | None = None,
        *,
        passes: int = 100,
        seed: int = 0,
        ordered: bool | None = None,
        task: str | None = None,
        tolerance: float | None = None,
        error_rate: float | None = None,
    ) -> None:
        by_class(miss_rate)
        if error_rate is not None:
            check_share("error rate", error_rate)
            if miss_rate != DEFAULT_MISS_RATE:
                raise InputError("Give either miss_rate or error_rate.")
        check_share("confidence", confidence)
        if tolerance is not None and not tolerance > 0:
            raise InputError(f"The tolerance must be above 0, not {tolerance}.")
        check_task(task)
        self.model: Any = model
        self.miss_rate: MissRate = dict(miss_rate) if isinstance(miss_rate, Mapping) else miss_rate
        self.confidence: float = confidence
        self.rate: float | None = rate
        self.passes: int = passes
        self.seed: int = checked_seed(seed)
        self.ordered: bool | None = None if ordered is None else bool(ordered)
        self.task: str | None = task
        self.tolerance: float | None = tolerance
        self.error_rate: float | None = error_rate
        self.inputs_: Inputs | None = None  # set by `nirvana fit`; every method then takes raw rows and class names
        self.about_ = About(tolerance_was_given=tolerance is not None)
        self._calibration: Calibration | None = None
        self.past_ = PastPredictions()
        self.probe_: Probe | None = None
        self.versions_: dict[Path, str] = {}  # what each folder held when this was loaded from it or saved to it

    @property
    def calibration_(self) -> Calibration:
        """:meta private:"""
        if self._calibration is None:
            raise InputError("This validator is not calibrated. Call fit(X_train, y_train), then calibrate(X, y).")
        return self._calibration

    @calibration_.setter
    def calibration_(self, state: Calibration) -> None:
        self._calibration = state

    @property
    def predictor(self) -> Predictor:
        """:meta private:"""
        if is_trees(self.model):
            return TreesPredictor()
        if not is_keras(self.model):
            return Predictor(self.model)
        from nirvana_core.validator.keras_predictor import KerasPredictor

        return KerasPredictor(self.model, self.rate, self.passes, self.seed)

    @property
    def promise_(self) -> Promise:
        """What can be said about the errors that go unflagged. Print it for words."""
        return self.calibration_.policy.promise

    @property
    def tolerance_(self) -> float | None:
        """How far off a regression may be and still count as right. None for a classifier."""
        if self.training_.labels.classes:
            return None
        if self._calibration and self.calibration_.scorer.tolerance:
            return self.calibration_.scorer.tolerance.limit
        return self.tolerance or self.training_.error

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Take in the model's training rows, or without a model any earlier rows. This discards a calibration.

        Given their `groups`, a guarantee needs calibration rows of other groups. In a log they are its machines.
        """
        X, y = self._unpacked(X, y)
        order = TimeOrder() if self.ordered is False else TimeOrder.of(X, self.inputs_)
        X, y, groups = map(order.apply, (X, y, groups))
        if self.inputs_:
            X = self._preprocessed(X)
            X, groups = X.X, X.machines if groups is None else groups
        training = TrainingRows.fit(
            X,
            y,
            self.predictor,
            labels=self.inputs_.labels if self.inputs_ else None,
            task=self.task,
            times=order.times,
            groups=groups,
            ordered=self.ordered or order.times is not None,
            seed=self.seed,
        )
        targets_for(self.miss_rate, training.labels)  # so that a misspelt class is named before the long work
        self.training_ = training.named(self.inputs_.names) if self.inputs_ else training
        self._calibration = None
        return self

    def calibrate(
        self, X: Any, y: Any = None, groups: Any = None, predictions: Any = None, *, unseen: bool = True
    ) -> Self:
        """Fit the reference models and set the threshold, on rows that the model never saw. It starts afresh each time.

        Rows of one group count as one piece of evidence, unless the groups are the machines of a log. With
        `unseen=False` the model may have been trained on these rows, and nothing is promised.
        """
        if not hasattr(self, "training_"):
            raise InputError("Call fit(X_train, y_train) before calibrate.")
        X, y = self._unpacked(X, y)
        training = self.training_
        are_machines = groups is not None and self._are_machines(groups)
        machines, groups = (groups, None) if are_machines else (None, groups)
        order = TimeOrder.of(X, self.inputs_) if self.ordered is not False and groups is None else TimeOrder()
        rows, y = self._observe(X, predictions, machines, order, None), order.apply(y)
        # Only a model whose classes are named can meet a new class. Among indices, that is a mistake.
        has_named_classes = self.inputs_ is not None or not is_keras(self.model)
        truth = training.labels.truth(as_column(y, len(rows.values)), allow_unknown=has_named_classes)
        if len(truth) < 2:
            raise InputError("X has one row. Give at least two rows, with one label each.")
        says_what_it_answers = is_trees(self.model) or is_keras(self.model) or hasattr(self.model, "classes_")
        if not says_what_it_answers:
            refuse_misread(rows.output, truth, training.labels)

        examined = examine(
            rows,
            truth,
            training,
            ordered=True if are_machines or order.times is not None else self.ordered,
            times=order.times,
            groups=None if groups is None else group_hashes(groups, len(truth)),
            unseen=unseen,
        )
        targets, tolerance = targets_for(self.miss_rate, training.labels), self.tolerance or training.error
        request = Request(is_trees(self.model), targets, self.error_rate, self.confidence, tolerance, self.seed)
        self.calibration_ = calibration.calibrate(training, rows, truth, examined, request)
        is_stored = self.model is None or is_trees(self.model) or is_keras(self.model)
        self.probe_ = None if is_stored else Probe.take(rows)
        self.ledger_ = Ledger(by_time=bool(self.inputs_ and self.inputs_.time_columns))
        self.about_ = replace(self.about_, fitted=date.today().isoformat())
        return self

    def check(self, X: Any, predictions: Any = None, groups: Any = None) -> pd.DataFrame:
        """One row for each row of X: prediction, p_wrong, flagged, entropy, variance.

        A log that does not tell the time must come oldest first.
        """
        return self._verdicts(X, predictions, groups, explain=False)

    def explain(self, X: Any, predictions: Any = None, groups: Any = None) -> pd.DataFrame:
        """`check`, with the reason for each flag."""
        return self._verdicts(X, predictions, groups, explain=True)

    def drift(self, X: Any, predictions: Any = None, groups: Any = None) -> str:
        """A warning if these rows as a whole are unlike the labelled rows, or have a stuck sensor. Otherwise ""."""
        monitor = Monitor(self)
        monitor.judge(self.observe(X, predictions, groups, self._time_order(X)), explain=False)
        return monitor.drift()

    def monitor(self, history: str | Path | None = None) -> Monitor:
        """An object whose `check` takes one row at a time, and remembers those before it.

        It goes on from the file `history`, if `Monitor.save` has written that.
        """
        if self.calibration_.policy.flag_share is not None:
            raise InputError(
                "A share of rows to flag needs all rows at once, so it cannot serve a stream. Ask for a miss rate or "
                "an error rate."
            )
        return Monitor(self, history)

    def update(
        self, X: Any, y: Any = None, flagged: Any = None, *, predictions: Any = None, groups: Any = None
    ) -> Self:
        """Learn from labels that have arrived, oldest first, and move the threshold so as to repay missed errors.

        `flagged` holds the flags that these rows were given at the time. By default they are those that `check` gives
        now, which is right only if there has been no other update since. Rows whose label is missing are passed over.

        An update refreshes the validator's own trees. So with `flagged`, they need the `predictions` of that time too,
        unless this object itself gave these rows these flags.
        """
        X, y = self._unpacked(X, y)
        order, labels, has_trees = self._time_order(X), self.training_.labels, is_trees(self.model)
        is_raw = self.inputs_ is not None and not isinstance(X, Preprocessed)
        X = self._preprocessed(X) if is_raw else X
        rows = self.observe(X, None if has_trees else predictions, groups, order)
        y, flagged, predictions = map(order.apply, (y, flagged, predictions))
        truth = labels.truth(as_column(y, len(rows.values)), allow_missing=True)
        if not (labelled := labels.is_given(truth)).any():
            raise InputError("None of these rows has a label, so there is nothing to learn from.")
        if has_trees and flagged is None and predictions is not None:
            raise InputError("With the predictions that these rows got at the time, give their flags too.")
        if flagged is None:
            judged = Monitor(self).judge(rows, explain=False)
            flagged = final_columns(judged, self.calibration_.policy.flag_share)["flagged"]
        else:
            flagged = read_flags(flagged, len(truth))
            rows = self._as_predicted(rows, flagged, predictions, labelled) if has_trees else rows
        warn_of_a_selection(flagged, labelled, self.calibration_.log is not None or self.promise_.flagged > 0.8)
        self.calibration_ = calibration.update(self.calibration_, self.training_, rows, truth, flagged, self.seed)
        if is_raw:  # so that the command line knows these rows, should it be given them too
            readings = order.apply(self.readings(X))
            self.ledger_ = self.ledger_.extended(Identities.without_keys(readings, labels.as_floats(truth)))
        return self

    def with_threshold(
        self, miss_rate: MissRate | None = None, flag_share: float | None = None, error_rate: float | None = None
    ) -> Self:
        """A copy for another miss rate or error rate, or one whose `check` flags this share of the rows it is given."""
        if sum(aim is not None for aim in (miss_rate, flag_share, error_rate)) != 1:
            raise InputError("Give either miss_rate, error_rate or flag_share.")
        moved, policy, labels = copy.copy(self), self.calibration_.policy, self.training_.labels
        if flag_share is not None:
            check_share("share of rows to flag", flag_share)
            policy = policy.with_budget(flag_share)
        elif error_rate is not None:
            check_share("error rate", error_rate)
            moved.miss_rate, moved.error_rate = DEFAULT_MISS_RATE, error_rate
            policy = policy.with_error_rate(error_rate, labels)
        elif miss_rate is not None:
            given = miss_rate if isinstance(miss_rate, Mapping) else {None: miss_rate}
            moved.miss_rate, moved.error_rate = by_class(self.miss_rate) | dict(given), None
            policy = policy.aiming_at(targets_for(moved.miss_rate, labels), labels)
        moved.calibration_ = replace(self.calibration_, policy=policy)
        return moved

    def contributions(self, X: Any, y: Any, predictions: Any = None, groups: Any = None) -> pd.DataFrame:
        """What each signal is worth on labelled rows: the share of errors that it misses alone at 10% false alarms, how
        many more are missed without it, and its own accuracy as a predictor."""
        order, state, labels = self._time_order(X), self.calibration_, self.training_.labels
        rows = self.observe(X, predictions, groups, order)
        truth = labels.truth(as_column(order.apply(y), len(rows.values)))
        scored = calibration.score(state, rows, History({}, {}), labels)
        examples = calibration.as_examples(scored.features, truth, scored.output, state.scorer.tolerance)
        return assessment.compare_signals(scored.evidence, state.scorer, scored.output.measures, examples)

    def report(self) -> str:
        """How good the model is now, the promise and its price, and what to do next, in Markdown."""
        return self._report(None).markdown(with_figures=False)

    def report_files(self) -> dict[str, bytes]:
        """The report with its figures, as `save` writes it: report.md, its images, and report.html."""
        return self._report(None).files()

    def save(self, path: str | Path, replace: bool = False) -> None:
        """Write one folder, whole or not at all. It holds rows of your data, and the model if that is Keras or trees.

        Without `replace`, it refuses to discard updates that the folder has had and this validator has not.
        """
        report = self._report(Path(path).expanduser().resolve()).files()
        settings = {name: getattr(self, name) for name in SETTINGS}
        state = {name: getattr(self, name) for name in STATE}
        state["training_"] = self.training_.thinned(self.calibration_.log is not None, self.seed)
        parts = saving.Parts(self.model, self.inputs_, settings, state, report)
        self.versions_ = self.versions_ | saving.save(parts, path, known=None if replace else self.versions_)

    def observe(self, X: Any, predictions: Any = None, groups: Any = None, order: TimeOrder | None = None) -> Observed:
        """Rows with the model's answers to them, as `Monitor.judge` takes them.

        :meta private:
        """
        state = self.calibration_
        if groups is not None and state.log is None:
            raise InputError("Here groups name the machines of a log, and this validator is not for a log.")
        rows = self._observe(self._unpacked(X, None)[0], predictions, groups, order or TimeOrder(), state.probabilistic)
        if state.log is not None and state.log.has_machines:
            is_unnamed = rows.machines == ANY_MACHINE
            if is_unnamed.all() and groups is None and (not isinstance(X, Preprocessed) or X.machines is None):
                column = f'the column "{self.inputs_.machine}" or ' if self.inputs_ else ""
                raise InputError(f"This validator is for several machines. Name each row's with {column}groups=.")
            problems = np.where(is_unnamed & (rows.problems == ""), "missing name of the machine", rows.problems)
            return rows._replace(problems=problems, machines=as_known(rows.machines, state.log.sensors))
        return rows

    def readings(self, rows: Preprocessed) -> np.ndarray:
        """A hash of each row's readings and machine, by which the ledger knows the rows that were learnt.

        :meta private:
        """
        log = self.calibration_.log
        machines = None if rows.machines is None else as_known(rows.machines, log.sensors if log else [])
        return readings_of(rows.X, machines)

    def _observe(self, X: Any, predictions: Any, groups: Any, order: TimeOrder, probabilistic: bool | None) -> Observed:
        X, predictions, groups = map(order.apply, (X, predictions, groups))
        if self.inputs_ is None:
            rows = self.training_.observe(X, self.predictor, predictions, probabilistic)
        else:
            X = self._preprocessed(X)
            predictions = X.predictions if predictions is None else predictions
            groups = X.machines if groups is None else groups
            rows = self.training_.observe(X.X, self.predictor, predictions, probabilistic)
            rows = rows._replace(problems=np.where(X.problems == "", rows.problems, X.problems))
        times = rows.times if order.times is None else order.times
        return rows._replace(machines=as_machines(groups, len(rows.values)), times=times)

    def _are_machines(self, groups: Any) -> bool:
        """Groups are machines in a log, and where the training rows told the time of the same groups."""
        if self.ordered is not None:
            return self.ordered
        return bool((set(machine_names(np.ravel(groups))) & set(self.training_.machines)) - {ANY_MACHINE})

    def _as_predicted(self, rows: Observed, flagged: np.ndarray, predictions: Any, labelled: np.ndarray) -> Observed:
        """The rows with what the trees predicted for them at the time."""
        if predictions is None:
            given = self.past_.find(rows.values, flagged)
        else:
            given = read_predictions(predictions, labelled, self.training_.labels)
        return rows._replace(output=rows.output._replace(prediction=np.where(labelled, given, np.nan)))

    def _report(self, folder: Path | None) -> Any:
        """Its commands name `folder`, or else the one that this validator last had."""
        from nirvana_core.validator.report import Report

        folder = folder or next(reversed(self.versions_), None)
        return Report(self.calibration_, self.training_.labels, self.about_, self.inputs_, self.model, folder)

    def _preprocessed(self, X: Any) -> Preprocessed:
        assert self.inputs_
        return X if isinstance(X, Preprocessed) else self.inputs_.read(X)

    def _unpacked(self, X: Any, y: Any) -> tuple[Any, Any]:
        X, own_labels = self.predictor.unpack(X)
        return X, y if own_labels is None else own_labels

    def _time_order(self, X: Any) -> TimeOrder:
        return TimeOrder() if self.calibration_.log is None else TimeOrder.of(X, self.inputs_)

    def _verdicts(self, X: Any, predictions: Any, groups: Any, explain: bool) -> pd.DataFrame:
        order = self._time_order(X)
        columns = Monitor(self).verdicts(self.observe(X, predictions, groups, order), explain)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({name: order.undo(column) for name, column in columns.items()}, index=index)
