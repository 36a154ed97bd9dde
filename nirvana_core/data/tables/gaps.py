"""Numbers such as -999 that a logger writes where it has no reading."""

import re

import numpy as np

FEW_VALUES = 20  # a column with up to this many distinct numbers may hold codes; more are measurements
FEWEST_REPEATS = 3
# Distances from a column's usual values, in multiples of their spread.
FAR = 3
FAR_IF_SUSPECT = 0.5  # for a customary marker, or a negative number among positive ones
FAR_AMONG_CODES = 10
INTEGER_LIMITS = {32_767, 32_768, 65_535, 2**31 - 1, 2**31, 2**32 - 1}


def is_customary(value: float) -> bool:
    """Whether loggers are known to mark gaps so: with nines, as in 7999, an integer's limit, or a huge number."""
    digits = f"{abs(value):.10g}".replace(".", "")
    return (
        bool(re.fullmatch("[67]?9{3,}", digits) and abs(value) > 99)
        or abs(value) in INTEGER_LIMITS
        or abs(value) > 1e29
    )


def find_gap_markers(values: np.ndarray) -> tuple[float, ...]:
    """The values that stand alone, far outside the rest of the column, and either repeat or are customary markers.

    0 is never one, however far it is from the others: it is what a sensor reads while its machine is off.

    >>> find_gap_markers(np.r_[np.linspace(20, 30, 100), -1, -1, -1, 400])
    (-1.0,)
    """
    numbers, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    find = _markers_among_codes if len(numbers) <= FEW_VALUES else _markers_among_measurements
    return tuple(marker for marker in find(numbers, counts) if marker != 0)


def _markers_among_measurements(numbers: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    # Each distinct number counts once, so that it does not matter how common a marker is.
    low, high = np.quantile(numbers, [0.1, 0.9])
    distance = np.maximum(low - numbers, numbers - high) / (high - low)
    outside = np.flatnonzero(distance > FAR_IF_SUSPECT)
    candidates = []
    for index in outside[np.argsort(-counts[outside], kind="stable")][:200]:
        repeats = counts[index] >= FEWEST_REPEATS
        is_only_negative = index == 0 and numbers[0] < 0 <= numbers[1]
        if is_customary(numbers[index]) or (repeats and (distance[index] > FAR or is_only_negative)):
            candidates.append(index)
    if len(candidates) > 4:
        candidates = [index for index in candidates if is_customary(numbers[index])]  # the others are a long tail
    markers = _negative_nines(numbers, counts)
    for index in candidates:
        # A real reading has others around it. A few wild readings do not vouch for a marker.
        around = (distance > distance[index] / 2) & ((numbers < low) == (numbers[index] < low))
        around[candidates] = False
        if 5 * counts[around].sum() <= counts[index]:
            markers.add(float(numbers[index]))
    return tuple(sorted(markers))


def _negative_nines(numbers: np.ndarray, counts: np.ndarray) -> set[float]:
    """In a column of wide range, -999 need not be far. It shows as the only negative, or as by far the commonest."""
    negative = np.flatnonzero(numbers < 0)
    if not len(negative):
        return set()
    commonest = negative[counts[negative].argmax()]
    runner_up = np.delete(counts[negative], counts[negative].argmax()).max(initial=0)
    stands_out = counts[commonest] >= 4 * runner_up
    return {float(numbers[commonest])} if stands_out and is_customary(numbers[commonest]) else set()


def _markers_among_codes(numbers: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """A few numbers have no usual spread, so a marker must be customary, or of quite another size than the rest."""
    suspect = np.array([is_customary(number) for number in numbers], bool)
    if len(numbers) > 2:
        suspect[0] |= counts[0] >= FEWEST_REPEATS and numbers[0] < 0 <= numbers[1]
        for end, neighbour in ((0, 1), (-1, -2)):
            suspect[end] |= counts[end] >= FEWEST_REPEATS and abs(numbers[end]) > 100 * max(1, abs(numbers[neighbour]))
    rest = numbers[~suspect]
    if len(rest) < 2:
        return ()
    far = np.maximum(rest.min() - numbers, numbers - rest.max()) > FAR_AMONG_CODES * np.ptp(rest)
    return tuple(numbers[suspect & far].tolist())


def is_marker(values: np.ndarray, markers: tuple[float, ...]) -> np.ndarray:
    """Which values are markers, also after they were stored as float32."""
    found = np.zeros(len(values), bool)
    for marker in markers:
        found |= (values == marker) | (values == float(np.float32(marker)))
    return found
