"""Judging rows as they come, with a memory of those before them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from nirvana_core.errors import InputError
from nirvana_core.storage import write_text
from nirvana_core.validator import reasons
from nirvana_core.validator.calibration import Calibration, Scored, score
from nirvana_core.validator.drift import Watch
from nirvana_core.validator.history import History
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.past_verdicts import PastPredictions
from nirvana_core.validator.policy import within_budget
from nirvana_core.validator.thresholds import Flags
from nirvana_core.validator.training_rows import Observed, TrainingRows

COLUMNS = pd.Index(["prediction", "p_wrong", "flagged", "reason", "entropy", "variance"])
# The condition of a row's readings. A far row is unlike all known ones, and a faulty one is stuck or unreadable.
ORDINARY, FAR, FAULTY = 0, 1, 2
HISTORY_FORMAT = 1


def final_columns(judged: dict[str, np.ndarray], flag_share: float | None) -> dict[str, np.ndarray]:
    """The columns that users see, from those of `Monitor.judge`. A share of rows to flag needs all rows of a file."""
    columns = {name: judged[name] for name in COLUMNS if name in judged}
    if flag_share is not None:
        columns["flagged"] = within_budget(flag_share, judged["condition"] == FAULTY, judged["p_wrong"])
        if "reason" in columns:
            columns["reason"] = np.where(columns["flagged"], columns["reason"], "")
    return columns


class Start(NamedTuple):
    """Where a run of `nirvana check` began."""

    row: str  # a hash of its first row
    history: History


class Calibrated(Protocol):
    """What a monitor needs of its validator."""

    training_: TrainingRows
    inputs_: Inputs | None
    past_: PastPredictions

    @property
    def calibration_(self) -> Calibration: ...

    def observe(self, X: Any, predictions: Any = None, groups: Any = None) -> Observed: ...


class Monitor:
    """From `Validator.monitor()`. It follows the validator through its updates. Give it a log's rows oldest first."""

    def __init__(self, validator: Calibrated, history: str | Path | None = None) -> None:
        self.validator = validator
        self._history = History({}, {})
        self._start = Start("", self._history)
        self._watch = Watch()
        if history is not None and Path(history).expanduser().exists():
            self._history, self._start = self._read_history(Path(history).expanduser())

    def check(self, row: Any, predictions: Any = None, group: Any = None) -> pd.Series | pd.DataFrame:
        """The verdict on the next row: prediction, p_wrong, flagged, reason, entropy and variance.

        One row, as a dict, a Series or an array, gives a Series. A table of the next rows gives a DataFrame. `group`
        names the machine, or for a table that of each row.
        """
        if not self._is_one_row(row):
            groups = np.full(len(row), group) if group is not None and np.ndim(group) == 0 else group
            verdicts = pd.DataFrame(self.verdicts(self.validator.observe(row, predictions, groups)))
            return verdicts.set_axis(row.index) if isinstance(row, pd.DataFrame) else verdicts
        given, groups = (None if value is None else [value] for value in (predictions, group))
        columns = self.verdicts(self.validator.observe(self._as_batch(row), given, groups))
        values = np.array([column.tolist()[0] for column in columns.values()], object)
        return pd.Series(values, COLUMNS, dtype=object, name=getattr(row, "name", None))

    def drift(self) -> str:
        """A warning if the rows so far are unlike the labelled rows, or a sensor was stuck. Otherwise ""."""
        stuck, drifted = self._watch.findings(self.validator.calibration_.reference, self.validator.training_.space)
        if drifted:
            drifted.append(
                "What the validator has measured may not hold for them: update it with recent labelled rows."
            )
        return " ".join([*stuck, *drifted])

    def save(self, path: str | Path) -> None:
        """Write each machine's history to a small file, from which `Validator.monitor(path)` goes on."""
        path = Path(path).expanduser()
        if path.exists():
            self._read_history(path)  # so that no other file is overwritten
        stored = {"format": HISTORY_FORMAT, "validator": self._fingerprint(), "machines": self._history.to_dict()}
        stored["start"] = {"row": self._start.row, "machines": self._start.history.to_dict()}
        write_text(path, json.dumps(stored))

    def begin_at(self, first_row: str) -> None:
        """A run that begins with the same row as the last one repeats its rows, so it starts from the same history."""
        row = hashlib.sha256(first_row.encode()).hexdigest()
        if row == self._start.row:
            self._history = self._start.history
        self._start = Start(row, self._history)

    def new_machines(self) -> list[str]:
        """The machines so far that the validator was not fitted on."""
        log = self.validator.calibration_.log
        return [name for name in self._watch.machines if log and log.has_machines and name not in log.sensors]

    def _fingerprint(self) -> str:
        """The history is kept in the validator's own scale, and for its own sensors. Updates change neither."""
        scaling, log = self.validator.training_.space.scaling, self.validator.calibration_.log
        watched = [sensors.columns for sensors in log.sensors.values()] if log else []
        return hashlib.sha256(np.concatenate([scaling.offset, scaling.spread, *watched]).tobytes()).hexdigest()

    def _read_history(self, path: Path) -> tuple[History, Start]:
        try:
            stored = json.loads(path.read_text("utf-8"))
            is_own = stored["format"] == HISTORY_FORMAT and stored["validator"] == self._fingerprint()
            history, begun = History.from_dict(stored["machines"]), stored.get("start", {"row": "", "machines": {}})
            start = Start(begun["row"], History.from_dict(begun["machines"]))
        except ValueError, LookupError, TypeError, AttributeError:
            raise InputError(f"{path} holds no monitor's history, so it is left as it is. Name a new file.") from None
        if not is_own:
            raise InputError(f"{path} holds the history of another validator. Delete it, or name a new file.")
        return history, start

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

    def verdicts(self, rows: Observed, explain: bool = True) -> dict[str, np.ndarray]:
        """The columns that a caller in Python gets. The trees' predictions are remembered for a later `update`."""
        state, judged = self.validator.calibration_, self.judge(rows, explain)
        columns = final_columns(judged, state.policy.flag_share)
        if state.scorer.vote is not None:
            self.validator.past_.add(rows.values, columns["flagged"], judged["encoded"])
        return columns

    def judge(self, rows: Observed, explain: bool = True) -> dict[str, np.ndarray]:
        """The verdicts' columns, with a reason only if `explain`, and each row's condition and encoded prediction."""
        state = self.validator.calibration_
        scored = score(state, rows, self._history, self.validator.training_.labels)
        output, distance, self._history = scored.output, scored.evidence.distance, scored.history
        self._watch.add(rows.features, distance, scored.stuck, rows.machines)
        flags = state.policy.rule.apply(scored.error_score, scored.in_sequence, output.prediction)
        is_faulty = scored.stuck.any(axis=1) | (rows.problems != "")
        condition = np.where(is_faulty, FAULTY, np.where(distance > state.far, FAR, ORDINARY))

        unknown = np.full(len(distance), np.nan)
        columns = {
            "prediction": output.shown,
            "p_wrong": flags.p_wrong,
            "flagged": flags.suspect | (condition != ORDINARY),
            "entropy": output.measures.get("entropy", unknown),
            "variance": output.measures.get("variance", unknown),
            "condition": condition,
            "encoded": output.prediction,
        }
        return columns | {"reason": self._reasons(rows, scored, flags, condition)} if explain else columns

    def _reasons(self, observed: Observed, scored: Scored, flags: Flags, condition: np.ndarray) -> np.ndarray:
        state, space = self.validator.calibration_, self.validator.training_.space
        reason = observed.problems.copy()
        if (rows := (condition == FAULTY) & (reason == "")).any():
            reason[rows] = reasons.for_stuck_sensors(scored.stuck[rows], space.names)
        if (rows := condition == FAR).any():
            reason[rows] = reasons.for_distance(state.scorer.distance_by_feature(scored.features[rows]), space)
        if (rows := flags.suspect & (condition == ORDINARY)).any():
            of_rows = Flags(*(column[rows] for column in flags))
            reason[rows] = reasons.for_error_score(of_rows, state.ranges.strengths(observed.features[rows]), space)
        return reason
