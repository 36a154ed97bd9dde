"""Judging rows as they come, with a memory of those before them, and saying why each is flagged."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nirvana_core.parallel import in_chunks
from nirvana_core.validator import drift, history
from nirvana_core.validator.calibration import Calibration, Scored, score
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.signals import CHUNK_ROWS
from nirvana_core.validator.thresholds import LIKELY, Flags
from nirvana_core.validator.training_rows import FeatureSpace, Observed, TrainingRows

LIKELY_WRONG = "likely wrong"
POSSIBLY_WRONG = "possibly wrong"
MAKING_UP = "flagged to make up for missed errors"
FAR = "far from the training data"
STUCK = "stuck sensor"
SECOND_INPUT = 0.5  # a second input is named if it counts at least this much of the first
COLUMNS = pd.Index(["prediction", "p_wrong", "flagged", "reason", "entropy", "variance"])


def _naming(shares: np.ndarray, space: FeatureSpace, lead_in: str) -> np.ndarray:
    """For each row of (rows, features), `lead_in` and the one or two inputs with the largest shares."""
    if not space.names:
        return np.full(len(shares), "", object)
    shares, names = space.by_input(shares)
    # If no input speaks against a prediction, those that weigh most in the judgement are named.
    shares = np.where(shares.max(axis=1, keepdims=True) > 0, shares, np.abs(shares))
    ranked = np.argsort(-shares, axis=1)[:, :2]
    top = np.take_along_axis(shares, ranked, axis=1)
    words = np.array(names, object)[ranked]
    phrases = lead_in + words[:, 0]
    if len(names) > 1:
        has_second = top[:, 1] >= SECOND_INPUT * top[:, 0]
        phrases[has_second] += " and " + words[has_second, 1]
    return np.where(top[:, 0] > 0, phrases, "")


def for_error_score(flags: Flags, disagreement: np.ndarray, space: FeatureSpace) -> np.ndarray:
    """`disagreement` is how much each feature turns the reference models against the prediction."""
    words = np.where(flags.p_wrong > LIKELY, LIKELY_WRONG, POSSIBLY_WRONG).astype(object)
    reasons = words + _naming(disagreement, space, ", going by ")
    return np.where(flags.flags_all & (flags.p_wrong <= LIKELY), MAKING_UP, reasons)


def for_distance(parts: np.ndarray, space: FeatureSpace) -> np.ndarray:
    """`parts` is each feature's part of the squared distance to the nearest labelled row."""
    return FAR + _naming(parts, space, " in ")


def for_stuck_sensors(stuck: np.ndarray, names: list[str]) -> np.ndarray:
    """`stuck` is (rows, sensors), with at least one in each row."""
    patterns, rows = np.unique(stuck, axis=0, return_inverse=True)
    reasons = []
    for pattern in patterns:
        named = list(dict.fromkeys(name for name, is_stuck in zip(names, pattern, strict=True) if is_stuck))
        reasons.append(f"{STUCK}: {', '.join(named)}")
    return np.array(reasons, object)[rows.ravel()]


class Calibrated(Protocol):
    """What a monitor needs of its validator."""

    training_: TrainingRows
    calibration_: Calibration
    inputs_: Inputs | None

    def observe(self, X: Any, predictions: Any = None) -> Observed: ...


class Monitor:
    """From `Validator.monitor()`. It follows the validator through its updates. Give it a log's rows oldest first."""

    def __init__(self, validator: Calibrated) -> None:
        self.validator = validator
        self.stuck_rows: Counter[str] = Counter()  # by sensor
        self._averages: history.Averages | None = None
        self._runs: history.Runs | None = None
        self._sample = drift.Sample()

    def check(self, row: Any, predictions: Any = None) -> pd.Series | pd.DataFrame:
        """The verdict on the next row: prediction, p_wrong, flagged, reason, entropy and variance.

        One row, as a dict, a Series or an array, gives a Series. A table of the next rows gives a DataFrame.
        """
        if not self._is_one_row(row):
            verdicts = pd.DataFrame(self.judge(self.validator.observe(row, predictions)))
            return verdicts.set_axis(row.index) if isinstance(row, pd.DataFrame) else verdicts
        given = None if predictions is None else [predictions]
        columns = self.judge(self.validator.observe(self._as_batch(row), given))
        values = np.array([column.tolist()[0] for column in columns.values()], object)
        return pd.Series(values, COLUMNS, dtype=object, name=getattr(row, "name", None))

    def drift(self) -> str:
        """A warning if the rows so far are unlike the labelled rows, or a sensor was stuck. Otherwise ""."""
        warnings = [f'The sensor "{name}" is stuck in {rows:,} rows.' for name, rows in self.stuck_rows.items()]
        shifts = self.validator.calibration_.reference.shifts(self._sample)
        if shifts.any():
            space, where = self.validator.training_.space, ""
            if space.names and shifts[:-1].any():
                by_input, names = space.by_input(shifts[None, :-1])
                most = [names[index] for index in np.argsort(-by_input[0])[:3] if by_input[0, index] > 0]
                where = f", most in {', '.join(most)}"
            warnings.append(
                f"These rows have drifted from the calibration rows{where}. What the validator has measured may not "
                "hold for them: update it with recent labelled rows."
            )
        return " ".join(warnings)

    def _is_one_row(self, row: Any) -> bool:
        if isinstance(row, pd.DataFrame):
            return False
        if isinstance(row, Mapping | pd.Series):
            return True
        inputs = self.validator.inputs_
        if inputs is not None:
            return np.ndim(row) == (1 if inputs.kind == "table" else 0)
        dimensions = self.validator.training_.layout.dimensions
        return dimensions == 0 or np.ndim(row) < dimensions

    def _as_batch(self, row: Any) -> Any:
        if self.validator.inputs_ is not None:
            return self.validator.inputs_.read_row(row)
        return self.validator.training_.layout.as_batch(row)

    def judge(self, rows: Observed, explain: bool = True) -> dict[str, np.ndarray]:
        """The columns of `Validator.explain`, or without `explain` those of `Validator.check`."""
        state = self.validator.calibration_
        scored = score(state, rows, self._averages, self._runs)
        self._averages, self._runs, stuck = scored.averages, scored.runs, scored.stuck
        self._sample.add(drift.compared_columns(rows.features, scored.distance))
        flags = state.policy.rule.apply(scored.error_score, scored.in_sequence, rows.output.prediction)

        far, is_stuck, has_problem = scored.distance > state.far, stuck.any(axis=1), rows.problems != ""
        reason = rows.problems.copy()
        if state.log is not None and is_stuck.any():
            names = [self.validator.training_.space.names[column] for column in state.log.sensors.columns]
            self.stuck_rows += Counter(dict(zip(names, stuck.sum(axis=0).tolist(), strict=True)))
            reason[is_stuck & ~has_problem] = for_stuck_sensors(stuck[is_stuck & ~has_problem], names)
        columns = {
            "prediction": rows.output.shown,
            "p_wrong": flags.p_wrong,
            "flagged": flags.suspect | far | is_stuck | has_problem,
        }
        if explain:
            columns["reason"] = self._explained(reason, far, flags, scored, rows.output.prediction)
        unknown = np.full(len(far), np.nan)
        return columns | {name: rows.output.measures.get(name, unknown) for name in ("entropy", "variance")}

    def _explained(
        self, reason: np.ndarray, far: np.ndarray, flags: Flags, scored: Scored, prediction: np.ndarray
    ) -> np.ndarray:
        """`reason`, filled in for the flagged rows that have none yet."""
        state, space = self.validator.calibration_, self.validator.training_.space
        if (rows := far & (reason == "")).any():
            reason[rows] = for_distance(state.scorer.distance_by_feature(scored.features[rows]), space)
        if (rows := flags.suspect & (reason == "")).any():
            arrays = [scored.features[rows], prediction[rows], scored.in_sequence[rows]]
            parts = in_chunks(lambda chunk: state.scorer.disagreement_by_feature(*chunk), arrays, CHUNK_ROWS)
            of_rows = Flags(*(column[rows] for column in flags))
            reason[rows] = for_error_score(of_rows, np.concatenate(parts), space)
        return reason
