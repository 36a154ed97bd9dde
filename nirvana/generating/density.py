"""Noise that moves rows to where the data is sparse, which the LIDAR paper proposes as future work."""

import numpy as np
from scipy.special import softmax
from sklearn.metrics import euclidean_distances

from nirvana.errors import InputError
from nirvana.generating.target import Target, is_movable, side_by_side

MOST_KERNELS = 2000
STEPS = 5
CHUNK_ROWS = 1024


def away_from_other_rows(target: Target, seed: int) -> np.ndarray:
    """Down the slope of a Gaussian kernel density of the other rows. Its bandwidth is their usual spacing."""
    flat = side_by_side([array for array in target.inputs if is_movable(array)]).astype(float)
    kernels = np.unique(flat[np.random.default_rng(seed).permutation(len(flat))[:MOST_KERNELS]], axis=0)
    if len(kernels) < 2:
        raise InputError("The kde method estimates a density from X, so it needs at least two different rows.")
    squared_spacing = np.median(np.sort(euclidean_distances(kernels, squared=True), axis=1)[:, 1])
    noise = target.no_noise()
    for start in range(0, len(flat), CHUNK_ROWS):
        rows = np.arange(start, min(start + CHUNK_ROWS, len(flat)))
        limits = target.limits.take(rows)
        is_own_kernel = euclidean_distances(flat[rows], kernels, squared=True) < 1e-6 * squared_spacing
        for _ in range(STEPS):
            moved = flat[rows] + noise[rows]
            closeness = -euclidean_distances(moved, kernels, squared=True) / (2 * squared_spacing)
            pull = softmax(np.where(is_own_kernel, -1e300, closeness), axis=1)
            away = (moved - pull @ kernels).astype(np.float32)
            noise[rows] = limits.step(noise[rows], away, limits.epsilon / STEPS)
    return noise
