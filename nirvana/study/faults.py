"""What can happen to objects' points without any adversary. Each function takes and gives (objects, points, 3)."""

import numpy as np


def _resampled(clouds: np.ndarray, kept: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The points whose indices are in `kept`, repeated at random up to the full count, in scan order and centred."""
    draws = rng.integers(kept.shape[1], size=clouds.shape[:2])
    indices = np.sort(np.take_along_axis(kept, draws, axis=1), axis=1)
    points = np.take_along_axis(clouds, indices[..., None], axis=1)
    return points - points.mean(axis=1, keepdims=True)


def jitter(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Normal noise of 10 cm is added to each coordinate."""
    return clouds + 0.1 * rng.standard_normal(clouds.shape, np.float32)


def dropped_points(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Nine in ten points are lost."""
    shuffled = rng.random(clouds.shape[:2]).argsort(axis=1)
    return _resampled(clouds, shuffled[:, : clouds.shape[1] // 10], rng)


def occlusion(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The 40% of points on one side are hidden."""
    from_one_side = turned(clouds, rng)[..., 0].argsort(axis=1)
    return _resampled(clouds, from_one_side[:, : round(0.6 * clouds.shape[1])], rng)


def turned(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each object is rotated about the vertical by a random angle, as if it stood at another bearing from the sensor.

    This is no fault. It keeps the class, so it serves to augment training data.
    """
    angles = 2 * np.pi * rng.random((len(clouds), 1))
    cos, sin = np.cos(angles), np.sin(angles)
    x, y, z = np.moveaxis(clouds, -1, 0)
    return np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1, dtype=np.float32)


FAULTS = {"jitter": jitter, "dropped points": dropped_points, "occlusion": occlusion}
