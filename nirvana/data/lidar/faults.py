"""What can happen to an object's points, (objects, points, 3), without any adversary."""

import numpy as np


def _refilled(clouds: np.ndarray, kept: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The kept points, repeated at random up to the full count, in scan order and centred again."""
    picks = np.sort(np.take_along_axis(kept, rng.integers(kept.shape[1], size=clouds.shape[:2]), axis=1), axis=1)
    points = np.take_along_axis(clouds, picks[..., None], axis=1)
    return points - points.mean(axis=1, keepdims=True)


def jitter(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Normal noise of 10 cm on each coordinate."""
    return clouds + 0.1 * rng.standard_normal(clouds.shape, np.float32)


def dropped_points(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Nine in ten points are lost."""
    return _refilled(clouds, rng.random(clouds.shape[:2]).argsort(axis=1)[:, : clouds.shape[1] // 10], rng)


def occlusion(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The 40% of points on one side are hidden."""
    return _refilled(clouds, turned(clouds, rng)[..., 0].argsort(axis=1)[:, : round(0.6 * clouds.shape[1])], rng)


def turned(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same objects at other bearings from the sensor: no fault, but free training data."""
    flat = (clouds[..., 0] + 1j * clouds[..., 1]) * np.exp(2j * np.pi * rng.random((len(clouds), 1)))
    return np.stack([flat.real, flat.imag, clouds[..., 2]], axis=-1, dtype=np.float32)


FAULTS = {"jitter": jitter, "dropped points": dropped_points, "occlusion": occlusion}
