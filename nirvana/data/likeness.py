"""What the tests of order and of groups share: which columns to look at, and when rows count as alike."""

import numpy as np
import pandas as pd
from scipy import stats

from nirvana.data.tables.gaps import FEW_VALUES

MOST_ROWS = 20_000  # that a test looks at
MOST_COLUMNS = 64
FALSE_ALARMS = 1e-4  # the chance that a test finds a sign in independent rows
# Correlations between rows. The more ways there are to come by one innocently, the higher it must be to count.
FAINTLY_ALIKE = 0.14
ALIKE = 0.2
CLEARLY_ALIKE = 0.4
NEARLY_EQUAL = 0.7


def _evenly_spaced(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).astype(int)]


def varied_columns(X: np.ndarray, fewest_values: int = FEW_VALUES + 1) -> np.ndarray:
    """The indices of the columns with this many distinct values, by default those that are measurements.

    Of very many such columns, as in an image, an even selection is enough.
    """
    rows = _evenly_spaced(np.arange(len(X)), 2_000)
    columns = _evenly_spaced(np.arange(X.shape[1]), 2_000)
    value_counts = pd.DataFrame(X[np.ix_(rows, columns)].astype(float)).nunique().to_numpy()
    return _evenly_spaced(columns[value_counts >= fewest_values], MOST_COLUMNS)


def standardised(values: pd.DataFrame) -> np.ndarray:
    """Columns of mean 0 and variance 1. Gaps and constant columns become 0."""
    return ((values - values.mean()) / values.std(ddof=0)).fillna(0).to_numpy()


def exceeds(correlations: np.ndarray, least: float, pairs: int) -> bool:
    """Whether the largest of these correlations, each over so many pairs of rows, is above `least` and chance."""
    if not np.size(correlations):
        return False
    chance = stats.norm.isf(FALSE_ALARMS / np.size(correlations)) / np.sqrt(pairs)
    return bool(np.max(correlations) > max(least, chance))
