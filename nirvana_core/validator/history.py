"""What the earlier rows of a log say about each row: recent levels, and sensors that have stopped moving.

Everything here looks only backwards and carries its state from call to call, so a log gives the same result whether
it comes whole, in chunks or one row at a time.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.signal import lfilter

RECENT_HALF_LIFE = 3  # rows
LONGER_HALF_LIFE = 20
GLITCH = 10  # standard deviations; a wilder value would linger in the moving averages for hundreds of rows
LARGEST_STEP = 2  # standard deviations; so that one jump does not make a log look shuffled
FEWEST_EARLIER_ROWS = 5  # before that, a row is judged alone
SHUFFLED_RATIO = 1.7  # of squared steps to variance (von Neumann's ratio), which is 2 for shuffled rows
FEWEST_CHANGES = 20  # a column that changed less often is a setting, not a sensor
SHORTEST_STUCK_RUN = 6


@dataclass(frozen=True)
class Averages:
    """The state of the moving averages after some rows."""

    rows: int
    last: np.ndarray
    recent: np.ndarray
    longer: np.ndarray
    movement: np.ndarray  # of squared steps, and of squared distances from the longer average

    @classmethod
    def before(cls, features: np.ndarray) -> Self:
        zeros = np.zeros(features.shape[1])
        return cls(0, np.clip(features[0], -GLITCH, GLITCH), zeros, zeros, np.zeros(2))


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


def step_limit(features: np.ndarray) -> float:
    """A mean squared step that lies halfway between this log's and that of its rows in random order."""
    shuffled = features[np.random.default_rng(0).permutation(len(features))]
    return float(_squared(np.diff(features, axis=0)).mean() + _squared(np.diff(shuffled, axis=0)).mean()) / 2


def with_history(
    features: np.ndarray, state: Averages | None = None, limit: float = np.inf
) -> tuple[np.ndarray, np.ndarray, Averages]:
    """Each row beside its inputs' recent level and their distance from the longer-term level.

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

    new_state = Averages(state.rows + len(features), clipped[-1], recent_state, longer_state, movement_state)
    widened = np.hstack([features, recent, features - longer], dtype=np.float32)
    return widened, has_predecessors & ~looks_shuffled, new_state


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
