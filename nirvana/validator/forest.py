"""Extremely randomised trees, grown by scikit-learn and then kept as plain arrays, so that they are stored as data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

MOST_ROWS_A_TREE = 8_000
MOST_VALUES_A_TREE = 50_000  # leaves times classes
TREES_TO_EXPLAIN = 12
STEPS_AT_ONCE = 4  # down the trees, before the rows that have reached a leaf are set aside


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

    def _step(self, cells: np.ndarray, row_starts: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """The child that each row goes to from its node. `cells` is the flattened table."""
        goes_right = cells.take(row_starts + self.feature.take(nodes)) > self.threshold.take(nodes)
        return self.children.take(2 * nodes + goes_right)

    def predict(self, X: np.ndarray) -> np.ndarray:
        cells = np.ascontiguousarray(X).ravel()
        # All rows walk all trees at once. Tree by tree order keeps each tree's nodes in the processor's cache.
        nodes = np.repeat(self.roots, len(X))
        row_starts = np.tile(np.arange(len(X)) * X.shape[1], len(self.roots))
        leaves, walking = nodes.copy(), np.arange(len(nodes))
        for _ in range(0, self.depth, STEPS_AT_ONCE):
            for _ in range(STEPS_AT_ONCE):
                nodes = self._step(cells, row_starts, nodes)
            leaves[walking] = nodes
            goes_on = np.flatnonzero(self.children.take(2 * nodes) != nodes)
            if not len(goes_on):
                break
            nodes, row_starts, walking = nodes.take(goes_on), row_starts.take(goes_on), walking.take(goes_on)
        return self.value.take(leaves, axis=0).reshape(len(self.roots), len(X), -1).mean(axis=0, dtype=float)

    def attribute(self, X: np.ndarray, disagreement: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """How much the splits on each input raise `disagreement(node values, rows)` along each row's paths.

        This is Saabas' attribution. Gives (rows, inputs).
        """
        cells, roots = np.ascontiguousarray(X).ravel(), self.roots[:TREES_TO_EXPLAIN]
        nodes, rows = np.repeat(roots, len(X)), np.tile(np.arange(len(X)), len(roots))
        before = disagreement(self.value.take(nodes, axis=0), rows)
        cell_indices, changes = [], []
        for _ in range(max(self.depth, 1)):
            cell_indices.append(rows * self.inputs + self.feature.take(nodes))
            nodes = self._step(cells, rows * X.shape[1], nodes)
            after = disagreement(self.value.take(nodes, axis=0), rows)
            changes.append(after - before)
            goes_on = np.flatnonzero(self.children.take(2 * nodes) != nodes)
            if not len(goes_on):
                break
            nodes, rows, before = nodes.take(goes_on), rows.take(goes_on), after.take(goes_on)
        totals = np.bincount(np.concatenate(cell_indices), np.concatenate(changes), len(X) * self.inputs)
        return totals.reshape(len(X), self.inputs) / len(roots)
