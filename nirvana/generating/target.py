"""What every generator works on: some rows, their classes, the classifier, and the limits on their noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nirvana.generating import classifier
from nirvana.generating.classifier import Classifier
from nirvana.generating.limits import Limits

CHUNK_VALUES = 2**21  # of noise held at once by a search, which keeps its memory the same for any number of rows


def is_movable(array: np.ndarray) -> bool:
    """Whether an input of the model can take noise. Integers stand for categories or tokens, so they cannot."""
    return array.dtype.kind == "f"


def side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    """Arrays of the same rows as one table, which is the layout of the noise. (rows, values)."""
    return np.concatenate([array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays], axis=1)


def in_shapes_of(flat: np.ndarray, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """The reverse of `side_by_side`."""
    ends = np.cumsum([math.prod(array.shape[1:]) for array in arrays])
    return [piece.reshape(array.shape) for piece, array in zip(np.split(flat, ends[:-1], axis=1), arrays, strict=True)]


@dataclass(frozen=True)
class Target:
    """Rows to perturb. Their noise is float32 of shape (rows, values), with the movable inputs side by side."""

    classifier: Classifier
    inputs: list[np.ndarray]  # one array for each input of the model
    y: np.ndarray  # class indices
    limits: Limits

    def __len__(self) -> int:
        return len(self.y)

    @property
    def values(self) -> int:
        """How many values of a row can take noise."""
        return sum(math.prod(array.shape[1:]) for array in self.inputs if is_movable(array))

    @property
    def epsilon(self) -> np.ndarray:
        return self.limits.epsilon

    def take(self, rows: np.ndarray) -> "Target":
        return Target(self.classifier, [array[rows] for array in self.inputs], self.y[rows], self.limits.take(rows))

    def chunks(self, candidates: int = 1) -> Iterator["Target"]:
        """The rows in runs that are small enough to hold `candidates` versions of each."""
        most = max(1, CHUNK_VALUES // (candidates * self.values))
        for start in range(0, len(self), most):
            yield self.take(np.arange(start, min(start + most, len(self))))

    def with_budget(self, epsilon: np.ndarray) -> "Target":
        return replace(self, limits=replace(self.limits, epsilon=epsilon))

    def as_predicted(self) -> "Target":
        """The same rows, with the model's predictions as their classes."""
        _, predicted = self.classifier.run(classifier.margin, self.inputs, self.no_noise(), self.y)
        return replace(self, y=predicted)

    def no_noise(self) -> np.ndarray:
        return np.zeros((len(self), self.values), np.float32)

    def with_noise(self, noise: np.ndarray) -> list[np.ndarray]:
        """The model's inputs with the noise added."""
        pieces = iter(in_shapes_of(noise, [array for array in self.inputs if is_movable(array)]))
        return [array + next(pieces).astype(array.dtype) if is_movable(array) else array for array in self.inputs]

    def is_wrong(self, noise: np.ndarray) -> np.ndarray:
        """Whether the model, without dropout, predicts another class than `y`."""
        _, predicted = self.classifier.run(classifier.margin, self.inputs, noise, self.y)
        return predicted != self.y

    def margin_and_gradient(self, noise: np.ndarray) -> list[np.ndarray]:
        """The logit of class `y` minus the best other one, without dropout, and its gradient."""
        return self.classifier.run(classifier.margin, self.inputs, noise, self.y, with_gradient=True)

    def uncertainty_and_lead(self, noise: np.ndarray) -> list[np.ndarray]:
        """The uncertainty, and by how much class `y` leads the others in the mean softmax."""
        return self.classifier.run(classifier.uncertainty, self.inputs, noise, self.y)

    def uncertainty_and_gradient(self, noise: np.ndarray) -> list[np.ndarray]:
        return self.classifier.run(classifier.uncertainty, self.inputs, noise, self.y, with_gradient=True)
