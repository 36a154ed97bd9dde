"""Judging rows as they come, with a memory of those before them."""

import hashlib
import json
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nirvana_core.data.repeats import row_hashes
from nirvana_core.errors import InputError
from nirvana_core.storage import write_text
from nirvana_core.validator import reasons
from nirvana_core.validator.calibration import Calibration, Scored, score
from nirvana_core.validator.drift import Watch
from nirvana_core.validator.history import History
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.policy import within_budget
from nirvana_core.validator.thresholds import Flags
from nirvana_core.validator.training_rows import Observed, TrainingRows

COLUMNS = pd.Index(["prediction", "p_wrong", "flagged", "reason", "entropy", "variance"])
FAR, FAULTY = 1, 2  # the urgency of a row that is far from the known ones, and of one that is stuck or unreadable
REMEMBERED_ROWS = 200_000
HISTORY_FORMAT = 1


class GivenPredictions:
    """The trees' latest predictions. Updates change the trees, and an error counts against what they said then."""

    def __init__(self) -> None:
        self._batches: deque[tuple[np.ndarray, np.ndarray]] = deque()
        self._rows = 0

    def add(self, values: np.ndarray, prediction: np.ndarray) -> None:
        self._batches.append((row_hashes(values), prediction))
        self._rows += len(prediction)
        while self._rows - len(self._batches[0][1]) >= REMEMBERED_ROWS:
            self._rows -= len(self._batches.popleft()[1])

    def find(self, values: np.ndarray) -> np.ndarray | None:
        """What these rows got when they were last checked one after another. None if they never were."""
        batches = list(self._batches)
        wanted = row_hashes(values)
        position = b"".join(hashes.tobytes() for hashes, _ in batches).rfind(wanted.tobytes())
        if position < 0:
            return None
        first = position // wanted.itemsize
        return np.concatenate([prediction for _, prediction in batches])[first : first + len(wanted)]


def finished(verdicts: dict[str, np.ndarray], flag_share: float | None) -> dict[str, np.ndarray]:
    """The columns that users see, from those of `Monitor.judge` for all rows of a file."""
    columns = {name: verdicts[name] for name in COLUMNS if name in verdicts}
    if flag_share is not None:
        columns["flagged"] = within_budget(flag_share, verdicts["urgency"] == FAULTY, verdicts["p_wrong"])
        if "reason" in columns:
            columns["reason"] = np.where(columns["flagged"], columns["reason"], "")
    return columns


class Calibrated(Protocol):
    """What a monitor needs of its validator."""

    training_: TrainingRows
    inputs_: Inputs | None
    given_: GivenPredictions

    @property
    def calibration_(self) -> Calibration: ...

    def observe(self, X: Any, predictions: Any = None, groups: Any = None) -> Observed: ...


class Monitor:
    """From `Validator.monitor()`. It follows the validator through its updates. Give it a log's rows oldest first."""

    def __init__(self, validator: Calibrated, history: str | Path | None = None) -> None:
        self.validator = validator
        self._history = History({}, {})
        self._watch = Watch()
        if history is not None and Path(history).expanduser().exists():
            self._history = self._read_history(Path(history).expanduser())

    def check(self, row: Any, predictions: Any = None, group: Any = None) -> pd.Series | pd.DataFrame:
        """The verdict on the next row: prediction, p_wrong, flagged, reason, entropy and variance.

        One row, as a dict, a Series or an array, gives a Series. A table of the next rows gives a DataFrame. `group`
        names the machine, or for a table that of each row.
        """
        if not self._is_one_row(row):
            groups = np.full(len(row), group) if group is not None and np.ndim(group) == 0 else group
            verdicts = pd.DataFrame(finished(self.judge(self.validator.observe(row, predictions, groups)), None))
            return verdicts.set_axis(row.index) if isinstance(row, pd.DataFrame) else verdicts
        given, groups = (None if value is None else [value] for value in (predictions, group))
        columns = finished(self.judge(self.validator.observe(self._as_batch(row), given, groups)), None)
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
        write_text(path, json.dumps(stored))

    def _fingerprint(self) -> str:
        """The history is kept in the validator's own scale, and for its own sensors. Updates change neither."""
        scaling, log = self.validator.training_.space.scaling, self.validator.calibration_.log
        watched = [sensors.columns for sensors in log.sensors.values()] if log else []
        return hashlib.sha256(np.concatenate([scaling.offset, scaling.spread, *watched]).tobytes()).hexdigest()

    def _read_history(self, path: Path) -> History:
        try:
            stored = json.loads(path.read_text("utf-8"))
            is_own = stored["format"] == HISTORY_FORMAT and stored["validator"] == self._fingerprint()
            history = History.from_dict(stored["machines"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{path} holds no monitor's history, so it is left as it is. Name a new file.") from None
        if not is_own:
            raise InputError(f"{path} holds the history of another validator. Delete it, or name a new file.")
        return history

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
        """The verdicts' columns, with a reason only if `explain`, and each row's urgency. See `finished`."""
        state = self.validator.calibration_
        scored = score(state, rows, self._history, self.validator.training_.labels)
        output, distance, self._history = scored.output, scored.evidence.distance, scored.history
        self._watch.add(rows.features, distance, scored.stuck, rows.machines)
        if state.scorer.vote is not None:
            self.validator.given_.add(rows.values, output.prediction)
        flags = state.policy.rule.apply(scored.error_score, scored.in_sequence, output.prediction)
        urgency = np.where(scored.stuck.any(axis=1) | (rows.problems != ""), FAULTY, FAR * (distance > state.far))

        unknown = np.full(len(distance), np.nan)
        columns = {
            "prediction": output.shown,
            "p_wrong": flags.p_wrong,
            "flagged": flags.suspect | (urgency > 0),
            "entropy": output.measures.get("entropy", unknown),
            "variance": output.measures.get("variance", unknown),
            "urgency": urgency,
        }
        return columns | {"reason": self._reasons(rows, scored, flags, urgency)} if explain else columns

    def _reasons(self, observed: Observed, scored: Scored, flags: Flags, urgency: np.ndarray) -> np.ndarray:
        state, space = self.validator.calibration_, self.validator.training_.space
        reason = observed.problems.copy()
        if (rows := (urgency == FAULTY) & (reason == "")).any():
            reason[rows] = reasons.for_stuck_sensors(scored.stuck[rows], space.names)
        if (rows := urgency == FAR).any():
            reason[rows] = reasons.for_distance(state.scorer.distance_by_feature(scored.features[rows]), space)
        if (rows := flags.suspect & (urgency == 0)).any():
            of_rows = Flags(*(column[rows] for column in flags))
            reason[rows] = reasons.for_error_score(of_rows, state.ranges.strengths(observed.features[rows]), space)
        return reason
