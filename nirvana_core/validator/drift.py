"""Whether new rows as a whole are unlike the labelled rows that the validator knows."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.stats import ks_2samp, norm

from nirvana_core.validator.history import by_machine
from nirvana_core.validator.training_rows import FeatureSpace

MOST_ROWS = 5_000
FEWEST_ROWS = 20
SMALLEST_SHIFT = 0.1  # in Kolmogorov-Smirnov distance
NO_OVERLAP = 0.99  # A greater distance is drift, however slowly the column moves.
FALSE_ALARMS = 0.001
MOST_STRETCHES = 20
MOST_WARNINGS = 5  # of each kind


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS])]


class Sample:
    """A random sample of bounded size from rows that come in any number of batches."""

    def __init__(self) -> None:
        self.count = 0
        self._batches: list[np.ndarray] = []
        self._held = 0
        self._share = 1.0
        self._rng = np.random.default_rng(0)

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        if len(kept := rows[self._rng.random(len(rows)) < self._share]):
            self._batches.append(kept)
            self._held += len(kept)
        while self._held > 2 * MOST_ROWS:
            self._batches = [self.rows()[self._rng.random(self._held) < 0.5]]
            self._held, self._share = len(self._batches[0]), self._share / 2

    def rows(self) -> np.ndarray:
        return np.concatenate(self._batches)


def compared_columns(features: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The rows' features, and last their distance to the rows that were labelled before them."""
    return np.column_stack([features, distance]).astype(np.float32)


def _shifts(rows: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's Kolmogorov-Smirnov distance and its p-value. Being nearer than usual is no drift."""
    features = ks_2samp(rows[:, :-1], known[:, :-1], axis=0, method="asymp")
    distance = ks_2samp(rows[:, -1], known[:, -1], alternative="less", method="asymp")
    return np.append(features.statistic, distance.statistic), np.append(features.pvalue, distance.pvalue)


@dataclass(frozen=True)
class Reference:
    """The `compared_columns` of labelled rows."""

    rows: np.ndarray  # in order of time or of group
    count: int  # of the rows that these were drawn from
    are_dependent: bool
    machines: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, distance: np.ndarray, machines: np.ndarray, are_dependent: bool) -> Self:
        return cls(_thinned(compared_columns(features, distance)), len(features), are_dependent, _thinned(machines))

    def extended(self, features: np.ndarray, distance: np.ndarray, machines: np.ndarray) -> Self:
        """With newly labelled rows, which push out the oldest."""
        new = np.arange(len(features))[-max(self.count, MOST_ROWS) :]
        new = new[np.random.default_rng(0).random(len(new)) < MOST_ROWS / self.count]
        rows = np.concatenate([self.rows, compared_columns(features[new], distance[new])])[-MOST_ROWS:]
        machines = np.concatenate([self.machines, machines[new]])[-MOST_ROWS:]
        return replace(self, rows=rows, count=max(self.count, len(rows)), machines=machines)

    def of_machine(self, name: str) -> Self:
        """That machine's own rows. One that has too few is compared with all."""
        own = self.machines == name
        if own.sum() < FEWEST_ROWS:
            return self
        return replace(self, rows=self.rows[own], count=round(self.count * own.mean()), machines=self.machines[own])

    def _usual_shifts(self, count: int) -> np.ndarray:
        """For each column, how far this many new rows may differ from these without any drift.

        Dependent rows are worth fewer independent ones. How many fewer shows in how far stretches of these rows differ
        from the whole. A slow column differs mainly in its mean, so its distance is taken as the size of a normal draw.
        """
        columns = self.rows.shape[1]
        if not self.are_dependent or len(self.rows) < FEWEST_ROWS:
            return np.full(columns, SMALLEST_SHIFT)
        stretches = np.array_split(self.rows, int(np.clip(self.count / count, 5, MOST_STRETCHES)))
        seen = np.array([ks_2samp(stretch, self.rows, axis=0, method="asymp").statistic for stretch in stretches])
        # A stretch is part of the whole, while the new rows are a sample of their own and of another length.
        variance_ratio = (self.count / count + 1) / (len(stretches) - 1)
        spread = np.sqrt(np.square(seen).mean(axis=0) * variance_ratio)
        by_chance = np.clip(spread * norm.isf(FALSE_ALARMS / columns / 2), SMALLEST_SHIFT, NO_OVERLAP)
        return np.maximum(by_chance, seen.max(axis=0))

    def shifts(self, sample: Sample) -> np.ndarray:
        """For each column, by how much more than usual its distribution has moved. 0 where it has not clearly."""
        if sample.count >= FEWEST_ROWS:
            shifts, p_values = _shifts(_thinned(sample.rows()), self.rows)
            is_clear = (shifts > SMALLEST_SHIFT) & (p_values < FALSE_ALARMS / len(shifts))
            if is_clear.any():
                return is_clear * np.maximum(shifts - self._usual_shifts(sample.count), 0)
        return np.zeros(self.rows.shape[1])


def _first_few(warnings: list[str]) -> list[str]:
    left_out = len(warnings) - MOST_WARNINGS
    return warnings if left_out <= 0 else [*warnings[:MOST_WARNINGS], f"There are {left_out:,} more such cases."]


def _where(shifts: np.ndarray, space: FeatureSpace) -> str:
    if not (space.names and shifts[:-1].any()):
        return ""
    by_input, names = space.by_input(shifts[None, :-1])
    most = [names[index] for index in np.argsort(-by_input[0])[:3] if by_input[0, index] > 0]
    return f", most in {', '.join(most)}"


class Watch:
    """Looks for drift and stuck sensors in rows that come in any number of batches, machine by machine."""

    def __init__(self) -> None:
        self._samples: defaultdict[str, Sample] = defaultdict(Sample)
        self._stuck_rows: Counter[tuple[str, int]] = Counter()  # by machine and column

    def add(self, features: np.ndarray, distance: np.ndarray, stuck: np.ndarray, machines: np.ndarray) -> None:
        compared = compared_columns(features, distance)
        for machine, rows in by_machine(machines).items():
            self._samples[machine].add(compared[rows])
            counts = stuck[rows].sum(axis=0)
            for column in np.flatnonzero(counts):
                self._stuck_rows[machine, int(column)] += int(counts[column])

    @property
    def machines(self) -> list[str]:
        return list(self._samples)

    def findings(self, reference: Reference, space: FeatureSpace) -> tuple[list[str], list[str]]:
        """Sentences on stuck sensors, and on drift."""
        stuck, drifted = [], []
        for (machine, column), rows in self._stuck_rows.items():
            of_machine = f' of machine "{machine}"' if machine else ""
            stuck.append(f'The sensor "{space.names[column]}"{of_machine} is stuck in {rows:,} of its rows.')
        for machine, sample in self._samples.items():
            if (shifts := reference.of_machine(machine).shifts(sample)).any():
                which = f'The rows of machine "{machine}"' if machine else "These rows"
                drifted.append(f"{which} have drifted from the calibration rows{_where(shifts, space)}.")
        return _first_few(stuck), _first_few(drifted)
