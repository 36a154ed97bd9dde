"""Extra trees, boosted trees, a small network and nearest neighbours. Each keeps what it learnt as plain data.

Each reads the leading `inputs` columns of a table and predicts (rows, classes) of probabilities, or for a regression
(rows, 1) of values. `y` holds class indices without gaps, or standardised values if `classes` is 0.
"""

import functools
from dataclasses import dataclass
from typing import Self

import lightgbm
import numpy as np
from scipy.special import expit, softmax

MOST_ROWS_A_TREE = 8_000
MOST_VALUES_A_TREE = 50_000  # leaves times classes
STEPS_AT_ONCE = 6  # down the trees, before the rows that have reached a leaf are set aside
MOST_NEIGHBOURS = 8_000
NETWORK_ROWS = 60_000  # that the small network is shown, repeats included
NEIGHBOUR_BLOCK = 64  # rows; their distances then stay in the processor's cache


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, in one array for each property. Both children of a leaf are the leaf itself."""

    inputs: int  # it reads this many leading columns
    roots: np.ndarray
    children: np.ndarray  # node n's are at 2n and 2n + 1
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray  # (nodes, classes) of shares, or (nodes, 1) of means

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, classes: int, seed: int, trees: int, features_a_split: float) -> Self:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        is_large = len(y) > MOST_ROWS_A_TREE
        forest = (ExtraTreesClassifier if classes else ExtraTreesRegressor)(
            trees,
            min_samples_split=6,
            max_features=int(np.clip(round(features_a_split), 1, X.shape[1])),
            max_leaf_nodes=MOST_VALUES_A_TREE // classes if classes > 20 else None,
            bootstrap=is_large,
            max_samples=MOST_ROWS_A_TREE if is_large else None,
            random_state=seed,
        )
        return cls.from_trees([tree.tree_ for tree in forest.fit(X, y).estimators_], X.shape[1])

    @classmethod
    def from_trees(cls, trees: list, inputs: int) -> Self:
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(pairs < 0, np.arange(tree.node_count)[:, None], pairs))
        exact = np.concatenate([tree.threshold for tree in trees])
        threshold = exact.astype(np.float32)
        # Rounding down keeps every float32 input on the side of the threshold that it was on.
        threshold = np.where(threshold > exact, np.nextafter(threshold, np.float32(-np.inf)), threshold)
        return cls(
            inputs,
            roots.astype(np.int32),
            np.concatenate(children).ravel().astype(np.int32),
            np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
            threshold,
            np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32),
        )

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """`feature` and `children` in the type that NumPy indexes with, which saves a conversion at every step."""
        return self.feature.astype(np.intp), self.children.astype(np.intp)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Take all rows down all trees at once, a few steps at a time.

        Walk w is row w % rows in tree w // rows, an order that keeps each tree's nodes in the processor's cache.
        """
        feature, children = self._tables
        cells = np.ascontiguousarray(X).ravel()
        nodes = np.repeat(self.roots.astype(np.intp), len(X))
        walks, leaves = np.arange(len(nodes)), np.empty_like(nodes)
        row_starts = walks % len(X) * X.shape[1]
        while len(walks):
            for _ in range(STEPS_AT_ONCE):
                goes_right = cells[row_starts + feature[nodes]] > self.threshold[nodes]
                nodes = children[nodes + nodes + goes_right]
            leaves[walks] = nodes
            goes_on = (children[nodes + nodes] != nodes).nonzero()[0]
            nodes, row_starts, walks = nodes[goes_on], row_starts[goes_on], walks[goes_on]
        values = self.value.take(leaves, axis=0).reshape(len(self.roots), len(X), -1)
        return values.sum(axis=0, dtype=float) / len(self.roots)


@dataclass(frozen=True)
class Boosting:
    inputs: int
    classes: int
    trees: str  # in LightGBM's text format

    def __post_init__(self) -> None:
        object.__setattr__(self, "booster", lightgbm.Booster(model_str=self.trees))

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, classes: int, seed: int, rounds: int, leaves: int = 16) -> Self:
        if classes > 2:
            objective = {"objective": "multiclass", "num_class": classes}
        else:
            objective = {"objective": "binary" if classes else "regression"}
        settings = {
            "learning_rate": max(0.1, 5 / rounds),
            "num_leaves": leaves,
            "min_data_in_leaf": 10,
            "feature_fraction_bynode": 0.3,
            "lambda_l2": 1,
            "max_bin": 63,
            "seed": seed,
            "num_threads": 1,  # several models and chunks already run side by side
            "force_col_wise": True,  # or LightGBM chooses by timing both ways
            "verbose": -1,
        }
        booster = lightgbm.train(objective | settings, lightgbm.Dataset(X, y), rounds)
        return cls(X.shape[1], classes, booster.model_to_string())

    def gains(self) -> np.ndarray:
        """How much the splits on each input lowered the loss."""
        return vars(self)["booster"].feature_importance("gain")

    def predict(self, X: np.ndarray) -> np.ndarray:
        output = vars(self)["booster"].predict(X[:, : self.inputs], num_threads=1)
        if self.classes in (1, 2):
            return np.column_stack([1 - output, output])
        return output.reshape(len(X), -1)


@dataclass(frozen=True)
class SmallNetwork:
    """One hidden layer of 64 units. Its smooth boundaries complement the trees' steps."""

    inputs: int
    classes: int
    weights: list[np.ndarray]
    biases: list[np.ndarray]

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, classes: int, seed: int) -> Self:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        kind = MLPClassifier if classes else MLPRegressor
        network = kind(hidden_layer_sizes=64, alpha=0.2, learning_rate_init=0.01, batch_size=min(128, len(y)))
        network.set_params(random_state=seed, shuffle=False)
        # One pass over several shuffled copies: `fit` would warn that it stopped before converging.
        rng = np.random.default_rng(seed)
        epochs = int(np.clip(NETWORK_ROWS // len(y), 3, 60))
        rows = np.concatenate([rng.permutation(len(y)) for _ in range(epochs)])
        options = {"classes": np.arange(max(classes, 2))} if classes else {}
        network.partial_fit(_tamed(X)[rows], y[rows], **options)
        return cls(X.shape[1], classes, network.coefs_, network.intercepts_)

    def predict(self, X: np.ndarray) -> np.ndarray:
        hidden = np.maximum(_tamed(X[:, : self.inputs]).astype(float) @ self.weights[0] + self.biases[0], 0)
        output = hidden @ self.weights[1] + self.biases[1]
        if self.classes in (1, 2):
            return expit(np.hstack([-output, output]))
        return softmax(output, axis=1) if self.classes else output


def _tamed(X: np.ndarray) -> np.ndarray:
    """One wild reading would otherwise throw the network's weights or its answer far off."""
    return np.clip(X, -10, 10)


@dataclass(frozen=True)
class Neighbours:
    """A class is the more probable, the nearer its nearest row. A regression takes the nearest row's value."""

    inputs: int
    classes: int
    terms: np.ndarray  # [x, 1] @ terms is the squared distance from x to each row, less the squared length of x
    y: np.ndarray  # sorted
    starts: np.ndarray  # where each class begins

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, classes: int, seed: int, most: int = MOST_NEIGHBOURS) -> Self:
        rows = np.random.default_rng(seed).permutation(len(y))
        one_of_each_class = rows[np.unique(y[rows], return_index=True)[1]]
        rows = np.union1d(rows[:most], one_of_each_class) if classes else rows[:most]
        rows = rows[np.argsort(y[rows], kind="stable")]
        terms = np.vstack([-2 * X[rows].T, np.square(X[rows]).sum(axis=1)])
        starts = np.searchsorted(y[rows], np.arange(classes)) if classes else np.zeros(1, int)
        return cls(X.shape[1], classes, np.ascontiguousarray(terms), y[rows], starts)

    def _nearest_rows(self, X: np.ndarray) -> np.ndarray:
        """For each row of X, the index of the nearest row of each class: (rows, classes), or (rows, 1)."""
        extended = np.column_stack([X, np.ones(len(X), np.float32)])
        ends = [*self.starts[1:], len(self.y)]
        nearest = np.empty((len(X), len(self.starts)), int)
        for first in range(0, len(X), NEIGHBOUR_BLOCK):
            block = slice(first, first + NEIGHBOUR_BLOCK)
            for index, (start, end) in enumerate(zip(self.starts, ends, strict=True)):
                nearest[block, index] = start + (extended[block] @ self.terms[:, start:end]).argmin(axis=1)
        return nearest

    def _offsets(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return X + self.terms[:-1, rows].T / 2

    def search(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prediction, and the distance to the nearest row."""
        X = X[:, : self.inputs]
        nearest = self._nearest_rows(X)
        # The products above round differently from batch to batch, so the distances themselves are computed exactly.
        distances = np.column_stack([np.linalg.norm(self._offsets(X, rows), axis=1) for rows in nearest.T])
        distances = distances.astype(float)
        if not self.classes:
            return self.y[nearest], distances[:, 0]
        pull = (distances + 0.05) ** -4
        return pull / pull.sum(axis=1, keepdims=True), distances.min(axis=1)

    def attribute(self, X: np.ndarray) -> np.ndarray:
        """Each input's part of the squared distance to the nearest row: (rows, inputs)."""
        X = X[:, : self.inputs]
        parts = np.array([np.square(self._offsets(X, rows)) for rows in self._nearest_rows(X).T])
        return parts[parts.sum(axis=2).argmin(axis=0), np.arange(len(X))]


Learner = Forest | Boosting | SmallNetwork | Neighbours
