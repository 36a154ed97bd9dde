"""Judging rows as they come, with a memory of those before them. A whole file is judged by a new monitor."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nirvana.parallel import in_chunks
from nirvana.validator import drift, history, reasons
from nirvana.validator.calibration import Calibration
from nirvana.validator.rules import Verdicts
from nirvana.validator.signals import CHUNK_ROWS, model_doubt
from nirvana.validator.training_rows import Observed

if TYPE_CHECKING:
    from nirvana.validator.validator import Validator

COLUMNS = pd.Index(["prediction", "p_wrong", "flagged", "reason", "entropy", "variance"])


class Monitor:
    """From `Validator.monitor()`. It follows the validator through its updates. Give it a log's rows oldest first."""

    def __init__(self, validator: "Validator") -> None:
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
        features, in_sequence, stuck = rows.features, None, np.zeros((len(rows.features), 0), bool)
        if state.log is not None:
            features, in_sequence, self._averages = history.with_history(features, self._averages, state.log.step_limit)
            stuck, self._runs = state.log.sensors.stuck(rows.values, self._runs)

        prediction = rows.output.prediction
        evidence = state.scorer.gather(features, prediction, model_doubt(rows.output, state.scorer.tolerance))
        suspicion = state.scorer.suspicion(evidence.signals, in_sequence)
        in_sequence = np.zeros(len(features), bool) if in_sequence is None else in_sequence
        verdicts = state.policy.rule.apply(suspicion, in_sequence, prediction)
        self._sample.add(drift.compared_columns(rows.features, evidence.distance))

        far, is_stuck, has_problem = evidence.distance > state.far, stuck.any(axis=1), rows.problems != ""
        reason = rows.problems.copy()
        if state.log is not None and is_stuck.any():
            names = [self.validator.training_.space.names[column] for column in state.log.sensors.columns]
            self.stuck_rows += Counter(dict(zip(names, stuck.sum(axis=0).tolist(), strict=True)))
            reason[is_stuck & ~has_problem] = reasons.for_stuck_sensors(stuck[is_stuck & ~has_problem], names)
        columns = {
            "prediction": rows.output.shown,
            "p_wrong": verdicts.p_wrong,
            "flagged": verdicts.suspect | far | is_stuck | has_problem,
        }
        if explain:
            columns["reason"] = self._explained(state, reason, far, verdicts, features, prediction, in_sequence)
        unknown = np.full(len(features), np.nan)
        return columns | {name: rows.output.measures.get(name, unknown) for name in ("entropy", "variance")}

    def _explained(
        self,
        state: Calibration,
        reason: np.ndarray,
        far: np.ndarray,
        verdicts: Verdicts,
        features: np.ndarray,
        prediction: np.ndarray,
        in_sequence: np.ndarray,
    ) -> np.ndarray:
        """`reason`, filled in for the flagged rows that have none yet."""
        space = self.validator.training_.space
        if (rows := far & (reason == "")).any():
            reason[rows] = reasons.for_distance(state.scorer.distance_by_feature(features[rows]), space)
        if (rows := verdicts.suspect & (reason == "")).any():
            arrays = [features[rows], prediction[rows], in_sequence[rows]]
            parts = in_chunks(lambda chunk: state.scorer.disagreement_by_feature(*chunk), arrays, CHUNK_ROWS)
            of_rows = Verdicts(*(column[rows] for column in verdicts))
            reason[rows] = reasons.for_suspicion(of_rows, np.concatenate(parts), space)
        return reason
