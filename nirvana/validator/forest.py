"""Extremely randomised trees, grown by scikit-learn and then kept as plain arrays, so that they are stored as data."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

MOST_ROWS_A_TREE = 8_000
MOST_VALUES_A_TREE = 50_000  # leaves times classes
TREES_TO_EXPLAIN = 12
STEPS_AT_ONCE = 6  # down the trees, before the rows that have reached a leaf are set aside


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, in one array for each property. Both children of a leaf are the leaf itself."""

    inputs: int  # it reads this many leading columns
    roots: np.ndarray
    children: np.ndarray  # node n's are at 2n and 2n + 1
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray  # (nodes, classes) of shares, or (nodes, 1) of means
    depth: int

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
            max(tree.max_depth for tree in trees),
        )

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """`feature` and `children` in the type that NumPy indexes with, which saves a conversion at every step."""
        return self.feature.astype(np.intp), self.children.astype(np.intp)

    def _walk(self, X: np.ndarray, trees: int | None = None) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Take all rows down all trees at once, a few steps at a time.

        Yields which walks are still going, and the nodes that they passed. Walk w is row w % rows in tree w // rows,
        an order that keeps each tree's nodes in the processor's cache.
        """
        feature, children = self._tables
        cells = np.ascontiguousarray(X).ravel()
        nodes = np.repeat(self.roots[:trees].astype(np.intp), len(X))
        walks = np.arange(len(nodes))
        row_starts = walks % len(X) * X.shape[1]
        for _ in range(0, self.depth + 1, STEPS_AT_ONCE):
            path = [nodes]
            for _ in range(STEPS_AT_ONCE):
                goes_right = cells[row_starts + feature[nodes]] > self.threshold[nodes]
                nodes = children[nodes + nodes + goes_right]
                path.append(nodes)
            yield walks, path
            goes_on = (children[nodes + nodes] != nodes).nonzero()[0]
            if not len(goes_on):
                return
            nodes, row_starts, walks = nodes[goes_on], row_starts[goes_on], walks[goes_on]

    def predict(self, X: np.ndarray) -> np.ndarray:
        leaves = np.empty(len(self.roots) * len(X), np.intp)
        for walks, path in self._walk(X):
            leaves[walks] = path[-1]
        values = self.value.take(leaves, axis=0).reshape(len(self.roots), len(X), -1)
        return values.sum(axis=0, dtype=float) / len(self.roots)

    def attribute(self, X: np.ndarray, disagreement: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """How much the splits on each input raise `disagreement(nodes, rows)` along each row's paths.

        This is Saabas' attribution. Gives (rows, inputs).
        """
        totals = np.zeros(len(X) * self.inputs)
        for walks, path in self._walk(X, TREES_TO_EXPLAIN):
            nodes, rows = np.array(path), walks % len(X)
            levels = disagreement(nodes, rows)
            cells = rows * self.inputs + self.feature[nodes[:-1]]
            totals += np.bincount(cells.ravel(), (levels[1:] - levels[:-1]).ravel(), len(totals))
        return totals.reshape(len(X), self.inputs) / len(self.roots[:TREES_TO_EXPLAIN])
