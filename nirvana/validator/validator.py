"""The validator: flags the predictions of a Keras model that should not be trusted."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy.special import expit

from nirvana import scores
from nirvana.errors import InputError
from nirvana.validator import saving
from nirvana.validator.combining import Combiner, platt
from nirvana.validator.drift import Reference
from nirvana.validator.inputs import Inputs
from nirvana.validator.promise import Promise, errors_needed, make_promise
from nirvana.validator.reference_models import HISTORY
from nirvana.validator.signals import Evidence, Signals

SETTINGS = ("miss_rate", "confidence", "rate", "passes", "seed", "ordered", "task", "tolerance")
ERRORS_TO_LEARN_FROM = 50


@dataclass(frozen=True)
class Rule:
    """From signals to a flag and a probability."""

    combiner: Combiner
    line: np.ndarray  # slope and intercept, from suspicion to the log-odds of an error
    promise: Promise
    fresh: np.ndarray  # the calibration rows that the combiner was not fitted on


class Validator:
    """Lets at most `miss_rate` of the model's errors go unflagged, with that `confidence`. See `promise_`.

    It judges the model's ordinary answer, the one without dropout. `rate=None` takes the layers' own dropout rates, or
    0.1 if they are all 0. `ordered=True` says that rows come in time order. A regression is wrong when it is off by
    more than `tolerance`, by default its root mean square error on the training rows.
    """

    def __init__(
        self,
        model: keras.Model,
        miss_rate: float = 0.1,
        confidence: float = 0.9,
        rate: float | None = None,
        *,
        passes: int = 100,
        seed: int = 0,
        ordered: bool = False,
        task: str | None = None,
        tolerance: float | None = None,
    ) -> None:
        for name, share in (("miss rate", miss_rate), ("confidence", confidence)):
            if not 0 < share < 1:
                raise InputError(f"The {name} is a share between 0 and 1, such as 0.1 or 0.9, not {share}.")
        if tolerance is not None and not tolerance > 0:
            raise InputError(f"The tolerance must be above 0, not {tolerance}.")
        self.model, self.miss_rate, self.confidence, self.rate = model, miss_rate, confidence, rate
        self.passes, self.seed, self.ordered, self.task, self.tolerance = passes, seed, ordered, task, tolerance
        self.inputs_: Inputs | None = None  # set by `nirvana fit`; every method then takes raw rows and class names
        self.rows_: dict[str, np.ndarray] = {}
        self.rules_: dict[bool, Rule] = {}  # by whether the rows come with their history

    def fit(self, X: Any, y: Any) -> "Validator":
        """Learn the second opinions from rows that the model was trained on. This discards any calibration."""
        self.columns_ = [str(name) for name in X.columns] if isinstance(X, pd.DataFrame) else None
        return self._fit(self._prepared(X)[0], self._labels(y))

    def _fit(self, X: np.ndarray, y: np.ndarray) -> "Validator":
        self.signals_ = Signals(
            self.model, X, y, self.rate, self.passes, self.seed, self.ordered, self.task, self.tolerance
        )
        self.tolerance_, self.rules_, self.rows_ = self.signals_.tolerance, {}, {"train_X": X, "train_y": y}
        return self

    def calibrate(self, X: Any, y: Any, groups: Any = None) -> "Validator":
        """Set the threshold on rows that the model never saw. Rows of one group count as one piece of evidence."""
        if not self.rows_:
            raise InputError("Call fit(X_train, y_train) before calibrate.")
        codes = None if groups is None else pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
        return self._calibrate(self._prepared(X)[0], self._labels(y), codes, unseen=True)

    def _calibrate(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None, unseen: bool) -> "Validator":
        truth = self.signals_.targets(y, len(X))
        if groups is not None and len(groups) != len(X):
            raise InputError(f"There are {len(X)} rows but {len(groups)} group names. Give one for each row.")
        evidence = self.signals_(X, history=self.ordered)
        wrong = scores.is_wrong(evidence.table.prediction.to_numpy(), truth, self.tolerance_)
        self.rules_ = {False: self._rule(evidence.signals.filter(regex=f"(?<!{HISTORY})$"), wrong, groups, unseen)}
        if self.ordered:
            self.rules_[True] = self._rule(evidence.signals, wrong, groups, unseen)
        stretches = np.arange(len(X)) if self.ordered else groups
        self.reference_ = Reference(evidence.places, evidence.signals.distance.to_numpy(), stretches)
        self.promise_, self.unseen_, self.calibration_ = (
            self.rules_[self.ordered].promise,
            unseen,
            (evidence, truth, wrong),
        )
        self.rows_ = {name: rows for name, rows in self.rows_.items() if name != "groups"} | {
            "calibration_X": X,
            "calibration_y": y,
        }
        self.rows_ |= {} if groups is None else {"groups": groups}
        return self

    def _rule(self, signals: pd.DataFrame, wrong: np.ndarray, groups: np.ndarray | None, unseen: bool) -> Rule:
        """Half of the rows fit the combiner only if enough errors remain for the threshold.

        Runs of errors in time or in a group are too little evidence to fit it on, so there it only pools.
        """
        combiner, fresh = Combiner(), np.ones(len(wrong), bool)
        enough = max(ERRORS_TO_LEARN_FROM, 2 * errors_needed(self.miss_rate, self.confidence))
        if groups is None and not self.ordered and min(wrong.sum(), (~wrong).sum()) >= 2 * enough:
            rows = np.random.default_rng(self.seed).permutation(len(wrong))
            fresh[rows[np.argsort(wrong[rows], kind="stable")][::2]] = False
            combiner.fit(signals[~fresh], wrong[~fresh])
        suspicion, kept = combiner(signals)[fresh], wrong[fresh]
        promise = make_promise(suspicion, kept, self.miss_rate, self.confidence, groups, self.ordered, unseen)
        return Rule(combiner, platt(suspicion, kept), promise, fresh)

    def check(self, X: Any) -> pd.DataFrame:
        """One row per input row: prediction, p_wrong, flagged, entropy, variance."""
        return self.explain(X).drop(columns="reason")

    def explain(self, X: Any) -> pd.DataFrame:
        """`check`, with the reason for each flag."""
        self._require_calibration()
        verdicts = self.judge(*self._prepared(X))[0]
        return verdicts.set_axis(X.index) if isinstance(X, pd.DataFrame) else verdicts

    def drift(self, X: Any) -> str:
        """A warning if these rows as a whole are unlike the calibration rows, which voids the promise. Otherwise ""."""
        self._require_calibration()
        return self.describe_drift(self.judge(*self._prepared(X))[1])

    def judge(self, X: np.ndarray, problems: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        """The verdicts on rows as the model takes them, and what `describe_drift` needs of those rows."""
        evidence: Evidence = self.signals_(X)
        rule, distance = self.rules_[evidence.has_history], evidence.signals.distance.to_numpy()
        suspicion = rule.combiner(evidence.signals)
        reason = np.where(suspicion >= rule.promise.threshold, "likely wrong", "").astype(object)
        reason[distance > self.reference_.far] = "far from the training data"
        reason = np.where(problems == "", reason, problems)
        prediction = evidence.table.prediction.to_numpy()
        verdicts = {
            "prediction": np.array(self.inputs_.classes, object)[prediction]
            if self.inputs_ and self.inputs_.classes
            else prediction,
            "p_wrong": expit(rule.line[0] * suspicion + rule.line[1]),
            "flagged": reason != "",
            "reason": reason,
            "entropy": evidence.table.entropy.to_numpy(),
            "variance": evidence.table.variance.to_numpy(),
        }
        return pd.DataFrame(verdicts), self.reference_.columns(evidence.places, distance)

    def describe_drift(self, columns: np.ndarray) -> str:
        if not (moved := self.reference_.drifted(columns)):
            return ""
        names = (self.inputs_.names if self.inputs_ else self.columns_) or []
        named = list(dict.fromkeys(names[at] for at in moved if at < len(names) == columns.shape[1] - 1))
        where = f", most in {', '.join(named[:3])}" if named else ""
        return (
            f"These rows have drifted from the calibration rows{where}. "
            "The promise is void for them: calibrate on recent labelled rows."
        )

    def report(self) -> str:
        """The promise, its price, and what each signal adds, in Markdown."""
        from nirvana.validator.assessment import describe

        self._require_calibration()
        return describe(
            self.calibration_,
            self.rules_[self.ordered].fresh,
            self.promise_,
            self.tolerance_,
            self.rules_[self.ordered].combiner,
        )

    def save(self, path: str | Path) -> None:
        """Write one folder, whole or not at all. It holds the training and calibration rows, to rebuild from."""
        self._require_calibration()
        settings = {name: getattr(self, name) for name in SETTINGS} | {
            "task": self.signals_.task,
            "tolerance": self.tolerance_,
        }
        stored = {
            "settings": settings,
            "unseen": self.unseen_,
            "columns": self.columns_,
            "inputs": self.inputs_ and self.inputs_.to_dict(),
        }
        saving.write(Path(path), stored, self.model, self.rows_, self.report())

    @classmethod
    def from_rows(cls, model: keras.Model, stored: dict[str, Any], rows: dict[str, np.ndarray]) -> "Validator":
        """Fit and calibrate on what a validator's folder holds: rows as the model takes them, and settings."""
        validator = cls(model, **stored["settings"])
        validator.columns_, validator.inputs_ = (
            stored["columns"],
            stored["inputs"] and Inputs.from_dict(stored["inputs"]),
        )
        validator._fit(rows["train_X"], rows["train_y"])
        return validator._calibrate(rows["calibration_X"], rows["calibration_y"], rows.get("groups"), stored["unseen"])

    def _require_calibration(self) -> None:
        if not self.rules_:
            raise InputError(
                "This validator is not calibrated. Call fit(X_train, y_train), then calibrate(X_new, y_new)."
            )

    def _prepared(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        if self.inputs_:
            return self.inputs_(X)
        if isinstance(X, pd.DataFrame) and self.columns_:
            X = X.rename(columns=str)
            if missing := [name for name in self.columns_ if name not in X]:
                raise InputError(f'X has no column "{missing[0]}", which the validator was fitted with.')
            X = X[self.columns_]
        try:
            return np.array(X, np.float32), np.full(len(X), "", object)
        except (TypeError, ValueError) as error:
            raise InputError(f"X must be one array of numbers: {error}.") from error

    def _labels(self, y: Any) -> np.ndarray:
        if self.inputs_ and self.inputs_.classes:
            from nirvana.data.tables.labelled import match_labels

            return match_labels(pd.Series(np.asarray(y)).astype("str").fillna(""), self.inputs_.classes)
        try:
            return np.array(y, float)
        except (TypeError, ValueError) as error:
            raise InputError(
                "y must be numbers: for a classifier, the place of each row's class among the outputs."
            ) from error


def load(path: str | Path) -> Validator:
    """Open a saved validator. Its second opinions are refitted from the stored rows, so any later release can."""
    stored, model, rows = saving.read(Path(path))
    return Validator.from_rows(model, stored, rows)
