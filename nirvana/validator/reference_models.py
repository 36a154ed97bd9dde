"""Second opinions: other models of the training rows, each of which says how likely the network's answer is wrong."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from sklearn import config_context, ensemble
from sklearn.decomposition import PCA
from threadpoolctl import ThreadpoolController

from nirvana.data.scaling import Scaling

MOST_ROWS = 100_000  # that the trees learn from
MOST_NEIGHBOURS = 20_000
MOST_FEATURES = 256  # more are reduced to principal components
HISTORY = " with history"
GLITCH = 10  # standard deviations; a wilder value would linger in the moving averages for hundreds of rows

# Chunks and learners already run side by side, and the libraries' own threads would only fight them.
# OpenMP's limit holds for one thread, so each of ours sets it again.
one_thread = functools.partial(ThreadpoolController().limit, limits=1)


def in_sequence(Z: np.ndarray) -> bool:
    """Whether rows lie clearly nearer to their predecessors than shuffled rows would (von Neumann's ratio)."""
    if len(Z) < 30:
        return False
    Z = np.clip(Z, *np.quantile(Z, [0.05, 0.95], axis=0))  # or one glitch would decide for the whole file
    return np.square(np.diff(Z, axis=0)).mean() < 2 * Z.var(axis=0).mean() * (0.95 - 1.5 / len(Z) ** 0.5)


def with_history(Z: np.ndarray) -> np.ndarray:
    """Each row beside the recent level of its inputs, and its distance from their longer-term level."""
    past = pd.DataFrame(np.clip(Z, -GLITCH, GLITCH))
    recent, longer = (past.ewm(halflife=rows).mean().to_numpy(np.float32) for rows in (3, 20))
    return np.hstack([Z, recent, Z - longer])


def _learners(classes: int, seed: int) -> dict[str, Any]:
    boosting = {"max_features": 0.3, "l2_regularization": 1, "early_stopping": False, "random_state": seed}
    if not classes:
        trees = ensemble.ExtraTreesRegressor(60, min_samples_leaf=2, max_features=0.6, random_state=seed)
        return {"extra trees": trees, "boosting": ensemble.HistGradientBoostingRegressor(max_iter=200, **boosting)}
    rounds = int(np.clip(400 // classes, 20, 100))  # each round grows one tree a class
    return {
        "extra trees": ensemble.ExtraTreesClassifier(80, max_leaf_nodes=100_000 // max(classes, 10), random_state=seed),
        "boosting": ensemble.HistGradientBoostingClassifier(
            max_iter=rounds, learning_rate=max(0.1, 4 / rounds), **boosting
        ),
    }


class Opinions:
    """Each opinion is (rows, classes) probabilities, or for regression (rows, 1) values."""

    def __init__(self, features: np.ndarray, y: np.ndarray, classes: int, ordered: bool, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.classes = classes
        self.scaling = Scaling.fit(features, "standard", indicators=np.isin(features, (0, 1)).min(axis=0))
        self.pca = None
        if features.shape[1] > MOST_FEATURES:
            self.pca = PCA(min(64, len(y)), random_state=seed).fit(self.scaling(features))
        Z = self.place(features)

        rows = rng.permutation(len(y))[:MOST_ROWS]
        views = {"": Z[rows]} | ({HISTORY: with_history(Z)[rows]} if ordered else {})
        jobs = [
            (name + view, learner, views[view]) for view in views for name, learner in _learners(classes, seed).items()
        ]
        with ThreadPoolExecutor(initializer=lambda: one_thread(user_api="openmp")) as pool:
            self.learners = dict(pool.map(lambda job: (job[0], job[1].fit(job[2], y[rows])), jobs))

        rows = rows[:MOST_NEIGHBOURS]
        rows = rows[np.argsort(y[rows], kind="stable")]
        self.neighbour_y = y[rows]
        self.neighbours = np.vstack(
            [-2 * Z[rows].T, np.square(Z[rows]).sum(axis=1)]
        )  # so that [z, 1] @ this = d² - |z|²
        self.present, self.starts = np.unique(y[rows], return_index=True)

    def place(self, features: np.ndarray) -> np.ndarray:
        """Rows in the space where the opinions compare them, in which a unit is about one standard deviation."""
        Z = np.clip(self.scaling(features), -1e6, 1e6)
        return Z if self.pca is None else self.pca.transform(Z).astype(np.float32)

    def _widened(self, probabilities: np.ndarray, known: np.ndarray) -> np.ndarray:
        wide = np.zeros((len(probabilities), self.classes))
        wide[:, known] = probabilities[:, : len(known)]
        return wide

    def _nearest(self, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours' opinion, and the distance to the nearest training row."""
        lowest, values = [], []
        for block in np.array_split(np.column_stack([Z, np.ones(len(Z), np.float32)]), -(-len(Z) // 128)):
            partial = block @ self.neighbours
            lowest.append(np.minimum.reduceat(partial, self.starts if self.classes else [0], axis=1))
            if not self.classes:
                values.append(self.neighbour_y[partial.argmin(axis=1)])
        distances = np.sqrt(
            np.maximum(np.concatenate(lowest) + np.square(Z, dtype=float).sum(axis=1, keepdims=True), 0)
        )
        if not self.classes:
            return np.concatenate(values)[:, None], distances[:, 0]
        pull = (distances + 0.05) ** -4
        return self._widened(pull / pull.sum(axis=1, keepdims=True), self.present), distances.min(axis=1)

    def ask(self, Z: np.ndarray, history: np.ndarray | None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Every opinion by name, and each row's distance to the training rows."""
        neighbours, distance = self._nearest(Z)
        opinions = {"neighbours": neighbours}
        with config_context(assume_finite=True, skip_parameter_validation=True), one_thread(user_api="openmp"):
            for name, learner in self.learners.items():
                if (view := history if name.endswith(HISTORY) else Z) is None:
                    continue
                opinions[name] = (
                    self._widened(learner.predict_proba(view), learner.classes_)
                    if self.classes
                    else learner.predict(view)[:, None]
                )
        return opinions, distance


def doubt(opinion: np.ndarray, answer: np.ndarray, tolerance: float | None, spread: np.ndarray | float) -> np.ndarray:
    """The probability that `answer` is wrong. For regression, the truth is taken as normal around the opinion."""
    if tolerance is None:
        return 1 - opinion[np.arange(len(answer)), answer]
    off = opinion[:, 0] - answer
    return ndtr((off - tolerance) / spread) + ndtr((-off - tolerance) / spread)
