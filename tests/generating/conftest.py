from typing import NamedTuple

import keras
import numpy as np
import pytest
from keras import layers


class Linear(NamedTuple):
    """A linear classifier of two 3D points, for which every distance is known exactly."""

    plain: keras.Model
    with_dropout: keras.Model
    X: np.ndarray
    y: np.ndarray
    normal: np.ndarray  # of the boundary, with length 1
    side: np.ndarray  # each row's signed distance to the boundary


@pytest.fixture(scope="session")
def linear():
    normal = np.array([2.0, 4, 0, 0, 1, 2]) / 5
    models = []
    for dropout in ([], [layers.Dropout(0.2)]):
        models.append(keras.Sequential([keras.Input((2, 3)), layers.Flatten(), *dropout, layers.Dense(2, "softmax")]))
        models[-1].set_weights([np.outer(normal, [-3, 3]), np.zeros(2)])
    X = np.random.default_rng(0).normal(size=(12, 2, 3)).astype(np.float32)
    side = X.reshape(12, 6) @ normal
    return Linear(*models, X, (side > 0).astype(int), normal, side)
