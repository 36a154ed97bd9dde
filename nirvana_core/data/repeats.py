"""Rows that are copies or near copies of one another, more often than chance gives for such columns."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

NEGLIGIBLE_SHARE = 0.02  # so few repeats cannot move a miss rate by more than its rounding
STANDARD_ERRORS = 4  # by which a count must exceed what chance gives
CELLS_AT_ONCE = 2_000_000
NEIGHBOURS = 50  # the largest cluster of near copies that is looked for
NEAR_COPY_COLUMNS = 10
NEAR_COPY_JUMP = 3  # a row's near copies are this many times closer to it than the next row is


def combined(hashes: np.ndarray) -> np.ndarray:
    """(rows, columns) of hashes -> (rows,), in which the order of the columns counts."""
    return hashes @ (np.random.default_rng(0).integers(2**63, size=hashes.shape[1], dtype=np.uint64) * 2 + 1)


def row_hashes(X: np.ndarray) -> np.ndarray:
    """(rows, columns) -> (rows,) of uint64, equal for rows that are equal as float32."""
    hashes = np.empty(len(X), np.uint64)
    step = max(1, CELLS_AT_ONCE // max(1, X.shape[1]))
    for start in range(0, len(X), step):
        with np.errstate(over="ignore"):
            block = X[start : start + step].astype(np.float32) + 0  # adding 0 turns -0.0 into 0.0
        block[np.isnan(block)] = np.nan  # NaN has many bit patterns
        cells = pd.util.hash_array(block.view(np.uint32).ravel()).reshape(block.shape)
        hashes[start : start + step] = combined(cells)
    return hashes


def at_times(hashes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Hashes that are equal for rows whose `hashes` are equal and whose times are, to the millisecond."""
    return hashes + np.uint64(3) * pd.util.hash_array(np.round(seconds.astype(float), 3))


def _copy_counts(hashes: np.ndarray) -> np.ndarray:
    """How often each distinct row occurs."""
    return np.bincount(pd.factorize(hashes)[0])


def has_copied_rows(hashes: np.ndarray) -> bool:
    """Whether too many rows occur exactly k times, for some k, to have been drawn independently.

    For independent draws from any distribution, k! times the expected number of distinct rows that occur k times is
    log-convex in k. Copying a table puts a peak at k = 2, however few values its columns have.
    """
    counts = _copy_counts(hashes)
    occurring = np.bincount(counts, minlength=counts.max() + 2)
    k = np.arange(2, len(occurring) - 1)
    possible = np.sqrt((k + 1) / k * (occurring[k - 1] + 1) * (occurring[k + 1] + 1))
    excess = occurring[k] - possible
    # The square root of a count has a standard error of about a half, and so has that of its bound, at most.
    significant = np.sqrt(occurring[k]) - np.sqrt(possible) > STANDARD_ERRORS * 0.6
    return bool((significant & (excess > NEGLIGIBLE_SHARE * len(counts))).any())


def has_repeats(X: np.ndarray, hashes: np.ndarray, measured: np.ndarray) -> bool:
    """Whether rows repeat beyond chance. `measured` holds the indices of the columns that have many values."""
    repeated = np.count_nonzero(_copy_counts(hashes) > 1)
    if repeated <= max(STANDARD_ERRORS, NEGLIGIBLE_SHARE * len(pd.unique(hashes))):
        return False
    if has_copied_rows(hashes):
        return True
    # Resampled rows leave no peak. They show as measurements that coincide far more often than when each is shuffled.
    rng = np.random.default_rng(0)
    shuffled = X.copy()
    for column in measured:
        shuffled[:, column] = rng.permutation(X[:, column])
    by_chance = np.count_nonzero(_copy_counts(row_hashes(shuffled)) > 1)
    return bool(repeated > 20 * (by_chance + 0.5))


def is_overlap_beyond_chance(train_hashes: np.ndarray, hashes: np.ndarray) -> bool:
    """Whether more of the rows are training rows than independent draws would be.

    A new row equals some training row about as often as a training row equals another (Good and Turing's estimate).
    """
    share = np.isin(hashes, train_hashes).mean()
    chance = pd.Series(train_hashes).duplicated(keep=False).mean()
    error = np.sqrt(chance * (1 - chance) * (1 / len(hashes) + 2 / len(train_hashes)))
    return bool(share - chance > max(NEGLIGIBLE_SHARE, STANDARD_ERRORS * error))


def near_copy_clusters(measurements: np.ndarray) -> np.ndarray | None:
    """Each row's cluster, if most of these distinct rows lie in small, tight clusters. Otherwise None."""
    table = pd.DataFrame(measurements)
    # Rows cluster by chance where many share a value, as with counts, and where there are few dimensions.
    continuous = [name for name in table if table[name][:2_000].value_counts(True, dropna=False).max() < 0.1]
    if len(continuous) < 3 or len(table) < 60:
        return None
    points = table[continuous[:NEAR_COPY_COLUMNS]].rank(pct=True).fillna(0.5).to_numpy()
    tree = KDTree(points, balanced_tree=False)
    probes = points[:: max(1, len(points) // 200)]
    neighbours = min(NEIGHBOURS, len(points) // 10)
    # The floor keeps rows that tie in these columns, or nearly, from counting as an endless jump.
    distances = np.maximum(tree.query(probes, k=neighbours + 1)[0][:, 1:], 2 / len(points))
    jumps = distances[:, 1:] / distances[:, :-1]
    clustered = jumps.max(axis=1) > NEAR_COPY_JUMP
    if clustered.mean() < 0.6:
        return None
    last_inside = jumps.argmax(axis=1)[clustered]
    radius = np.median(distances[clustered, last_inside + 1]) / 2
    found = tree.query(points, k=min(8, neighbours), distance_upper_bound=radius)[1]
    rows, ranks = np.nonzero(found < len(points))
    links = coo_array((np.ones(len(rows), bool), (rows, found[rows, ranks])), shape=(len(points), len(points)))
    return connected_components(links, directed=False)[1]
