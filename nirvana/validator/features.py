"""The space in which rows are compared, where a unit is about one standard deviation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from nirvana.data.scaling import Scaling

MOST_FEATURES = 256  # more are reduced to principal components
COMPONENTS = 64
ROWS_TO_FIT = 20_000
ROWS_FOR_COMPONENTS = 5_000
CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class FeatureSpace:
    scaling: Scaling
    components: np.ndarray | None  # (columns, features)
    names: list[str]  # the input behind each column; empty if the columns have no meaning to a user

    @classmethod
    def fit(cls, values: np.ndarray, names: list[str], seed: int) -> Self:
        from sklearn.decomposition import PCA

        sample = values[np.random.default_rng(seed).permutation(len(values))[:ROWS_TO_FIT]]
        is_indicator = ((sample == 0) | (sample == 1)).all(axis=0)
        scaling = Scaling.fit(sample.astype(float), "standard", indicators=is_indicator, tame_wild=True)
        if values.shape[1] <= MOST_FEATURES:
            return cls(scaling, None, names)
        pca = PCA(min(COMPONENTS, len(sample)), random_state=seed).fit(scaling(sample[:ROWS_FOR_COMPONENTS]))
        return cls(scaling, pca.components_.T.astype(np.float32), names)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        chunks = []
        for start in range(0, len(values), CHUNK_ROWS):
            scaled = np.clip(self.scaling(values[start : start + CHUNK_ROWS]), -1e6, 1e6)
            chunks.append(scaled if self.components is None else scaled @ self.components)
        return np.concatenate(chunks)

    def by_input(self, shares: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """From a share of something for each feature, (rows, features), to a share for each named input."""
        if self.components is not None:
            shares = shares @ np.square(self.components.T)
        names = list(dict.fromkeys(self.names))
        if len(names) == len(self.names):
            return shares, names
        belongs_to = pd.Index(names).get_indexer(self.names)
        return shares @ (belongs_to[:, None] == np.arange(len(names))), names
