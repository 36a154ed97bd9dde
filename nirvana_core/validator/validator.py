"""The validator: it flags the predictions of any model that should not be trusted."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from nirvana_core.errors import InputError, check_task, checked_seed
from nirvana_core.validator import assessment, calibration, history, saving
from nirvana_core.validator.answers import refuse_misread
from nirvana_core.validator.assumptions import examine
from nirvana_core.validator.calibration import Calibration
from nirvana_core.validator.inputs import Inputs, Preprocessed, TimeOrder
from nirvana_core.validator.labels import as_column
from nirvana_core.validator.ledger import Identities, Ledger, readings_of
from nirvana_core.validator.monitor import Monitor
from nirvana_core.validator.policy import Promise
from nirvana_core.validator.predictors import Predictor, is_keras
from nirvana_core.validator.thresholds import MissRate, by_class, check_share, targets_for
from nirvana_core.validator.training_rows import Observed, Probe, TrainingRows, group_hashes

FEWEST_ROWS_TO_SUSPECT_A_SELECTION = 50
SETTINGS = ("miss_rate", "confidence", "rate", "passes", "seed", "ordered", "task", "tolerance")
STATE = ("training_", "calibration_", "probe_", "ledger_", "caveat_")


class Validator:
    """Flags predictions, so that at most `miss_rate` of the model's errors go unflagged. `promise_` says how surely.

    `model` is a Keras model, anything with `predict_proba` or `predict`, a function of X, or None if another system's
    predictions come with the rows. `miss_rate` may be a dict by true class, such as {"fault": 0.02}, in which the key
    None stands for all errors together. `ordered` says whether rows come in time order; by default the rows decide.
    A regression is wrong when it is off by more than `tolerance`, by default its root mean square error.

    A Keras model is judged on its ordinary answer, and `passes` runs with dropout measure its uncertainty. `rate=None`
    takes the layers' own dropout rates, or 0.1 if they are all 0.
    """

    training_: TrainingRows
    calibration_: Calibration
    ledger_: Ledger

    def __init__(
        self,
        model: Any,
        miss_rate: MissRate = 0.1,
        confidence: float = 0.9,
        rate: float | None = None,
        *,
        passes: int = 100,
        seed: int = 0,
        ordered: bool | None = None,
        task: str | None = None,
        tolerance: float | None = None,
    ) -> None:
        by_class(miss_rate)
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
        self.inputs_: Inputs | None = None  # set by `nirvana fit`; every method then takes raw rows and class names
        self.caveat_: str = ""  # a sentence that opens its report
        self.probe_: Probe | None = None
        self.versions_: dict[Path, str] = {}  # what each folder held when this was loaded from it or saved to it

    @property
    def predictor(self) -> Predictor:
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
        if hasattr(self, "calibration_") and self.calibration_.scorer.tolerance:
            return self.calibration_.scorer.tolerance.limit
        return self.tolerance or self.training_.error

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Take in the model's training rows, or without a model any earlier rows. This discards a calibration.

        Given their `groups`, a guarantee needs calibration rows of other groups.
        """
        X, y = self._unpacked(X, y)
        order = TimeOrder() if self.ordered is False else TimeOrder.of(X, self.inputs_)
        X, y, groups = map(order.apply, (X, y, groups))
        training = TrainingRows.fit(
            self._preprocessed(X).X if self.inputs_ else X,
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
        vars(self).pop("calibration_", None)
        return self

    def calibrate(
        self, X: Any, y: Any = None, groups: Any = None, predictions: Any = None, *, unseen: bool = True
    ) -> Self:
        """Fit the reference models and set the threshold, on rows that the model never saw. It starts afresh each time.

        Rows of one group count as one piece of evidence. With `unseen=False` the model may have been trained on these
        rows, and nothing is promised.
        """
        if not hasattr(self, "training_"):
            raise InputError("Call fit(X_train, y_train) before calibrate.")
        X, y = self._unpacked(X, y)
        order = TimeOrder.of(X, self.inputs_) if self.ordered is not False and groups is None else TimeOrder()
        X, y, predictions = map(order.apply, (X, y, predictions))
        training, rows = self.training_, self._observe(X, predictions, None)
        # Only a model whose classes are named can meet a new class. Among indices, that is a mistake.
        has_named_classes = self.inputs_ is not None or not is_keras(self.model)
        truth = training.labels.truth(as_column(y, len(rows.values)), allow_unknown=has_named_classes)
        if len(truth) < 2:
            raise InputError("X has one row. Give at least two rows, with one label each.")
        if not (is_keras(self.model) or hasattr(self.model, "classes_")):  # These say themselves what they answer.
            refuse_misread(rows.output, truth, training.labels)

        examined = examine(
            rows,
            truth,
            training,
            ordered=self.ordered if order.times is None else True,
            times=order.times,
            groups=None if groups is None else group_hashes(groups, len(truth)),
            unseen=unseen,
        )
        targets, tolerance = targets_for(self.miss_rate, training.labels), self.tolerance or training.error
        self.calibration_ = calibration.calibrate(
            training, rows, truth, examined, targets, self.confidence, tolerance, self.seed
        )
        is_stored = self.model is None or is_keras(self.model)
        self.probe_ = None if is_stored else Probe.take(rows)
        self.ledger_ = Ledger(by_time=bool(self.inputs_ and self.inputs_.time_columns))
        return self

    def check(self, X: Any, predictions: Any = None) -> pd.DataFrame:
        """One row for each row of X: prediction, p_wrong, flagged, entropy, variance.

        A log that does not tell the time must come oldest first.
        """
        return self._verdicts(self.monitor(), X, predictions, explain=False)

    def explain(self, X: Any, predictions: Any = None) -> pd.DataFrame:
        """`check`, with the reason for each flag."""
        return self._verdicts(self.monitor(), X, predictions, explain=True)

    def drift(self, X: Any, predictions: Any = None) -> str:
        """A warning if these rows as a whole are unlike the labelled rows, or have a stuck sensor. Otherwise ""."""
        monitor = self.monitor()
        self._verdicts(monitor, X, predictions, explain=False)
        return monitor.drift()

    def monitor(self) -> Monitor:
        """An object whose `check` takes one row at a time, and remembers those before it."""
        self._require_calibration()
        return Monitor(self)

    def update(self, X: Any, y: Any = None, flagged: Any = None, *, predictions: Any = None) -> Self:
        """Learn from labels that have arrived, oldest first, and move the threshold so as to repay missed errors.

        `flagged` holds the flags that these rows were given at the time. By default they are those that `check` gives
        now, which is right only if there has been no other update since. Rows whose label is missing are passed over.
        """
        X, y = self._unpacked(X, y)
        X, y, flagged, predictions = map(self._time_order(X).apply, (X, y, flagged, predictions))
        is_raw = self.inputs_ is not None and not isinstance(X, Preprocessed)
        X = self._preprocessed(X) if is_raw else X
        rows, labels = self.observe(X, predictions), self.training_.labels
        truth = labels.truth(as_column(y, len(rows.values)), allow_missing=True)
        if not (labelled := labels.is_given(truth)).any():
            raise InputError("None of these rows has a label, so there is nothing to learn from.")
        if flagged is None:
            flagged = self.monitor().judge(rows, explain=False)["flagged"]
        elif np.shape(flagged) != truth.shape or not np.isin(flagged, [0, 1]).all():
            raise InputError(f"flagged must hold True or False for each of the {len(truth):,} rows.")
        flagged = np.asarray(flagged, bool)
        is_selection = flagged[labelled].all() and labelled.sum() >= FEWEST_ROWS_TO_SUSPECT_A_SELECTION
        may_be_one_bad_stretch = flagged.all() and (self.calibration_.log is not None or self.promise_.flagged > 0.8)
        if is_selection and not may_be_one_bad_stretch:
            warnings.warn(
                "All of these labelled rows were flagged. If only flagged rows get labels, missed errors are never "
                "seen, and the bound on them says nothing. Label rows without regard to their flags.",
                stacklevel=2,
            )
        self.calibration_ = calibration.update(self.calibration_, rows, truth, flagged, labels, self.seed)
        if is_raw:  # so that the command line knows these rows, should it be given them too
            self.ledger_ = self.ledger_.extended(Identities.without_keys(readings_of(X.X), labels.as_floats(truth)))
        return self

    def with_threshold(self, miss_rate: MissRate | None = None, flag_share: float | None = None) -> Self:
        """A copy at another point of the curve: for another miss rate, or to flag about this share of rows."""
        self._require_calibration()
        if (miss_rate is None) == (flag_share is None):
            raise InputError("Give either miss_rate or flag_share.")
        moved, policy, labels = copy.copy(self), self.calibration_.policy, self.training_.labels
        if flag_share is not None:
            check_share("share of rows to flag", flag_share)
            policy = policy.flagging(flag_share)
        elif miss_rate is not None:
            given = miss_rate if isinstance(miss_rate, Mapping) else {None: miss_rate}
            moved.miss_rate = by_class(self.miss_rate) | dict(given)
            policy = policy.aiming_at(targets_for(moved.miss_rate, labels), labels)
        moved.calibration_ = replace(self.calibration_, policy=policy)
        return moved

    def contributions(self, X: Any, y: Any, predictions: Any = None) -> pd.DataFrame:
        """What each signal is worth on labelled rows: the share of errors that it misses alone at 10% false alarms, how
        many more are missed without it, and its own accuracy as a predictor."""
        X, y, predictions = map(self._time_order(X).apply, (X, y, predictions))
        rows, state = self.observe(X, predictions), self.calibration_
        truth = self.training_.labels.truth(as_column(y, len(rows.values)))
        features = rows.features if state.log is None else history.with_history(rows.features)[0]
        examples = calibration.as_examples(features, truth, rows, state.scorer.tolerance)
        evidence = state.scorer.gather(features, rows.output.prediction, examples.model_doubt)
        return assessment.compare_signals(evidence, state.scorer, rows.output.measures, examples)

    def report(self) -> str:
        """How good the model is, the promise and its price, and what to do next, in Markdown."""
        from nirvana_core.validator.report import markdown

        self._require_calibration()
        return markdown(self.calibration_, self.training_.labels, self.caveat_, with_figures=False)

    def report_files(self) -> dict[str, bytes]:
        """The report with its figures, as `save` writes it: report.md, its images, and report.html."""
        from nirvana_core.validator.report import files

        self._require_calibration()
        return files(self.calibration_, self.training_.labels, self.caveat_)

    def save(self, path: str | Path, replace: bool = False) -> None:
        """Write one folder, whole or not at all. It holds rows of your data, and the model if that is Keras.

        Without `replace`, it refuses to discard updates that the folder has had and this validator has not.
        """
        self._require_calibration()
        settings = {name: getattr(self, name) for name in SETTINGS}
        state = {name: getattr(self, name) for name in STATE}
        parts = saving.Parts(self.model, self.inputs_, settings, state, self.report_files())
        self.versions_ = self.versions_ | saving.save(parts, path, known=None if replace else self.versions_)

    def observe(self, X: Any, predictions: Any = None) -> Observed:
        """Rows with the model's answers to them, as `Monitor.judge` takes them."""
        self._require_calibration()
        return self._observe(self._unpacked(X, None)[0], predictions, self.calibration_.probabilistic)

    def _observe(self, X: Any, predictions: Any, probabilistic: bool | None) -> Observed:
        if self.inputs_ is None:
            return self.training_.observe(X, self.predictor, predictions, probabilistic)
        preprocessed = self._preprocessed(X)
        predictions = preprocessed.predictions if predictions is None else predictions
        rows = self.training_.observe(preprocessed.X, self.predictor, predictions, probabilistic)
        return rows._replace(problems=np.where(preprocessed.problems == "", rows.problems, preprocessed.problems))

    def _preprocessed(self, X: Any) -> Preprocessed:
        assert self.inputs_
        return X if isinstance(X, Preprocessed) else self.inputs_.read(X)

    def _unpacked(self, X: Any, y: Any) -> tuple[Any, Any]:
        X, own_labels = self.predictor.unpack(X)
        return X, y if own_labels is None else own_labels

    def _time_order(self, X: Any) -> TimeOrder:
        self._require_calibration()
        return TimeOrder() if self.calibration_.log is None else TimeOrder.of(X, self.inputs_)

    def _verdicts(self, monitor: Monitor, X: Any, predictions: Any, explain: bool) -> pd.DataFrame:
        order = self._time_order(X)
        columns = monitor.judge(self.observe(order.apply(X), order.apply(predictions)), explain)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({name: order.undo(column) for name, column in columns.items()}, index=index)

    def _require_calibration(self) -> None:
        if not hasattr(self, "calibration_"):
            raise InputError("This validator is not calibrated. Call fit(X_train, y_train), then calibrate(X, y).")
