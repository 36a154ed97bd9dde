"""What the earlier rows of a log say about each row: recent levels, and sensors that have stopped moving.

Everything here looks only backwards and carries its state from call to call, so a log gives the same result whether
it comes whole, in chunks or one row at a time. Where a log holds several machines, each has a history of its own.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.signal import lfilter

ANY_MACHINE = ""  # the name of the machine where none is given
RECENT_HALF_LIFE = 3  # rows
LONGER_HALF_LIFE = 20
SLOW_HALF_LIFE = 200
GLITCH = 10  # standard deviations; a wilder value would linger in the moving averages for hundreds of rows
LARGEST_STEP = 2  # standard deviations; so that one jump does not make a log look shuffled
FEWEST_EARLIER_ROWS = 5  # before that, a row is judged alone
SHUFFLED_RATIO = 1.7  # of squared steps to variance (von Neumann's ratio), which is 2 for shuffled rows
FEWEST_CHANGES = 20  # a column that changed less often is a setting, not a sensor
SHORTEST_STUCK_RUN = 6


def machine_names(values: Any) -> np.ndarray:
    """One spelling for each machine, whether it comes from a file or from Python.

    >>> machine_names(["Pump  A ", 3.0, "3", None]).tolist()
    ['pump a', '3', '3', '']
    """
    codes, different = pd.factorize(np.asarray(values, object))
    names = [re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(str(name).casefold().split())) for name in different]
    return np.array([*names, ANY_MACHINE])[codes]


def as_known(machines: np.ndarray, known: Collection[str]) -> np.ndarray:
    """The names, with any leading zeros restored that a spreadsheet or pandas dropped from a known machine's number.

    >>> as_known(np.array(["1", "01", "2", "7"]), ["01", "02", "002"]).tolist()
    ['01', '01', '2', '7']
    """
    codes, names = pd.factorize(machines)
    restored = []
    for name in names:
        fitting = [] if name in known else [other for other in known if other.isdecimal() and str(int(other)) == name]
        restored.append(fitting[0] if len(fitting) == 1 else name)
    return np.array(restored)[codes]


def by_machine(machines: np.ndarray) -> dict[str, np.ndarray | slice]:
    """The rows of each machine."""
    if (machines == machines[0]).all():
        return {str(machines[0]): slice(None)}
    return {str(name): rows for name, rows in pd.Series(machines).groupby(machines).indices.items()}


@dataclass(frozen=True)
class Averages:
    """The state of the moving averages after some rows."""

    rows: int
    last: np.ndarray
    recent: np.ndarray
    longer: np.ndarray
    slow: np.ndarray
    movement: np.ndarray  # of squared steps, and of squared distances from the longer average

    @classmethod
    def before(cls, features: np.ndarray) -> Self:
        zeros = np.zeros(features.shape[1])
        return cls(0, np.clip(features[0], -GLITCH, GLITCH), zeros, zeros, zeros, np.zeros(2))


def _moving_average(
    values: np.ndarray, half_life: float, state: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The exponentially weighted mean at each row, and the new state. `rows` came before these."""
    decay = 0.5 ** (1 / half_life)
    sums, new_state = lfilter([1 - decay], [1, -decay], values, axis=0, zi=state[None])
    total_weight = 1 - decay ** np.arange(rows + 1, rows + 1 + len(values))
    return sums / total_weight[:, None], new_state[0]


def _squared(differences: np.ndarray) -> np.ndarray:
    return np.minimum(np.square(differences), LARGEST_STEP**2).mean(axis=1)


def step_limit(features: np.ndarray, machines: np.ndarray) -> float:
    """A mean squared step that lies halfway between this log's and that of its rows in random order."""
    order = np.random.default_rng(0).permutation(len(features))
    shuffled = features[order[np.argsort(machines[order], kind="stable")]]
    features = features[np.argsort(machines, kind="stable")]
    return float(_squared(np.diff(features, axis=0)).mean() + _squared(np.diff(shuffled, axis=0)).mean()) / 2


def with_history(
    features: np.ndarray, state: Averages | None = None, limit: float = np.inf, with_slow: bool = False
) -> tuple[np.ndarray, np.ndarray, Averages]:
    """Each row beside its inputs' recent level and their distance from the longer-term level, and `with_slow`
    also from the level over hundreds of rows.

    Also gives whether each row continues a sequence, and the new state. Rows do not if they jump about as shuffled
    rows would, by more than `limit`.
    """
    state = state or Averages.before(features)
    clipped = np.clip(features, -GLITCH, GLITCH).astype(float)
    recent, recent_state = _moving_average(clipped, RECENT_HALF_LIFE, state.recent, state.rows)
    longer, longer_state = _moving_average(clipped, LONGER_HALF_LIFE, state.longer, state.rows)

    steps = np.diff(clipped, axis=0, prepend=state.last[None])
    squares = np.column_stack([_squared(steps), _squared(2**0.5 * (clipped - longer)) / 2])
    movement, movement_state = _moving_average(squares, LONGER_HALF_LIFE, state.movement, state.rows)
    looks_shuffled = (movement[:, 0] > limit) & (movement[:, 0] > SHUFFLED_RATIO * movement[:, 1])
    has_predecessors = state.rows + np.arange(len(features)) >= FEWEST_EARLIER_ROWS

    blocks, slow_state = [features, recent, features - longer], state.slow
    if with_slow:
        slow, slow_state = _moving_average(clipped, SLOW_HALF_LIFE, state.slow, state.rows)
        blocks.append(features - slow)
    rows = state.rows + len(features)
    new_state = Averages(rows, clipped[-1], recent_state, longer_state, slow_state, movement_state)
    return np.hstack(blocks, dtype=np.float32), has_predecessors & ~looks_shuffled, new_state


def with_each_machines_history(
    features: np.ndarray, machines: np.ndarray, states: dict[str, Averages], limit: float, with_slow: bool
) -> tuple[np.ndarray, np.ndarray, dict[str, Averages]]:
    """`with_history`, for rows of any number of machines."""
    widened = np.empty((len(features), features.shape[1] * (3 + with_slow)), np.float32)
    in_sequence, states = np.empty(len(features), bool), dict(states)
    for name, rows in by_machine(machines).items():
        widened[rows], in_sequence[rows], states[name] = with_history(
            features[rows], states.get(name), limit, with_slow
        )
    return widened, in_sequence, states


@dataclass(frozen=True)
class Runs:
    """Each sensor's last reading, and for how many rows it has had that reading."""

    last: np.ndarray
    lengths: np.ndarray


def _run_lengths(readings: np.ndarray, state: Runs | None = None) -> np.ndarray:
    """For each cell, the number of rows up to it that have held its value."""
    state = state or Runs(readings[0], np.zeros(readings.shape[1], int))
    changed = readings != np.vstack([state.last, readings[:-1]])
    row = np.arange(len(readings))[:, None]
    starts = np.maximum.accumulate(np.where(changed, row, -state.lengths), axis=0)
    return row - starts + 1


@dataclass(frozen=True)
class Sensors:
    """How long each sensor has been seen to hold one reading. It is stuck once it holds one for twice as long.

    A sensor may rest at one value, as a light meter does at night, so that value has a limit of its own.
    """

    columns: np.ndarray
    resting_value: np.ndarray
    longest_at_rest: np.ndarray
    longest_otherwise: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        columns, resting_values = [], []
        for index, column in enumerate(values.T):
            is_switch = ((column == column.min()) | (column == column.max())).all()
            if not is_switch and np.count_nonzero(np.diff(column)) >= FEWEST_CHANGES:
                columns.append(index)
                resting_values.append(column[_run_lengths(column[:, None]).argmax()])
        zeros = np.zeros(len(columns), int)
        return cls(np.array(columns, int), np.array(resting_values, values.dtype), zeros, zeros).having_seen(values)

    def having_seen(self, values: np.ndarray) -> Self:
        """These sensors, with the runs in more rows taken as normal too."""
        at_rest, otherwise = self.longest_at_rest.copy(), self.longest_otherwise.copy()
        for sensor, column in enumerate(self.columns):
            lengths = _run_lengths(values[:, [column]])[:, 0]
            rests = values[:, column] == self.resting_value[sensor]
            at_rest[sensor] = lengths[rests].max(initial=at_rest[sensor])
            otherwise[sensor] = lengths[~rests].max(initial=otherwise[sensor])
        return type(self)(self.columns, self.resting_value, at_rest, otherwise)

    def stuck(self, values: np.ndarray, state: Runs | None) -> tuple[np.ndarray, Runs]:
        """Which sensors are stuck in each row, as (rows, sensors), and the new state."""
        readings = values[:, self.columns]
        lengths = _run_lengths(readings, state)
        longest = np.where(readings == self.resting_value, self.longest_at_rest, self.longest_otherwise)
        is_stuck = (lengths > 2 * np.maximum(longest, self.longest_otherwise)) & (lengths >= SHORTEST_STUCK_RUN)
        return is_stuck, Runs(readings[-1], lengths[-1])


def sensors_by_machine(values: np.ndarray, machines: np.ndarray, known: dict[str, Sensors]) -> dict[str, Sensors]:
    """The `known` sensors, having seen these rows. Those of ANY_MACHINE see all rows, and serve for a new machine."""
    parts = by_machine(machines)
    if list(parts) != [ANY_MACHINE]:
        parts[ANY_MACHINE] = np.argsort(machines, kind="stable")
    sensors = dict(known)
    for name, rows in parts.items():
        sensors[name] = known[name].having_seen(values[rows]) if name in known else Sensors.fit(values[rows])
    return sensors


def stuck_by_machine(
    values: np.ndarray, machines: np.ndarray, sensors: dict[str, Sensors], runs: dict[str, Runs]
) -> tuple[np.ndarray, dict[str, Runs]]:
    """Which cells of `values` come from a stuck sensor, and the new state."""
    stuck, runs = np.zeros(values.shape, bool), dict(runs)
    for name, rows in by_machine(machines).items():
        own = sensors.get(name, sensors[ANY_MACHINE])
        cells = np.ix_(np.arange(len(values))[rows], own.columns)
        stuck[cells], runs[name] = own.stuck(values[rows], runs.get(name))
    return stuck, runs


@dataclass(frozen=True)
class History:
    """All that is remembered of a log's earlier rows, by machine."""

    averages: dict[str, Averages]
    runs: dict[str, Runs]

    def to_dict(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return {
            name: {key: np.asarray(value).tolist() for key, value in vars(averages).items()}
            | {"readings": self.runs[name].last.tolist(), "held for": self.runs[name].lengths.tolist()}
            for name, averages in self.averages.items()
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        averages, runs = {}, {}
        for name, state in stored.items():
            arrays = [np.array(state[key]) for key in ("last", "recent", "longer", "slow", "movement")]
            averages[name] = Averages(state["rows"], *arrays)
            runs[name] = Runs(np.array(state["readings"], np.float32), np.array(state["held for"], int))
        return cls(averages, runs)
