"""Which column of a log, if any, names the machine that each row comes from."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from nirvana_core.data.dependence import standardised
from nirvana_core.data.tables.columns import words_in
from nirvana_core.data.tables.kinds import IDENTIFIER_WORDS
from nirvana_core.data.tables.labelled import Labelled

MACHINE_WORDS = {"machine", "unit", "engine", "device", "asset", "vehicle"}
FEWEST_ROWS = 20  # of the average machine
MOST_ROWS = 20_000  # that are looked at


def _is_named_so(name: str) -> bool:
    words = set(words_in(name))
    return bool(words & MACHINE_WORDS) and words <= MACHINE_WORDS | IDENTIFIER_WORDS | {"name"}


def _separates_series(codes: np.ndarray, times: np.ndarray, sensors: pd.DataFrame) -> bool:
    """Whether times repeat except within one value, and readings follow on far better there than in the whole log."""
    rows = np.argsort(times, kind="stable")[:MOST_ROWS]
    pairs = pd.DataFrame({"code": codes[rows], "time": times[rows]})
    if pairs.time.duplicated().mean() < 0.25 or pairs.duplicated().mean() > 0.02 or sensors.shape[1] < 2:
        return False
    values = pd.DataFrame(standardised(sensors.iloc[rows]))
    return bool(values.groupby(codes[rows]).diff().abs().mean().mean() < 0.7 * values.diff().abs().mean().mean())


def machine_column(table: Labelled, excluded: Collection[str]) -> str | None:
    """The first column that is named like a machine's, or that tells apart several series over the same times."""
    assert table.time is not None
    candidates = dict(table.identifiers)
    for name, column in table.features.items():
        if column.dtype == "category" or not (column.dropna() % 1).any():
            candidates.setdefault(str(name), pd.factorize(column)[0])
    sensors = table.features.select_dtypes("number")
    for name, codes in candidates.items():
        if name in excluded or not 2 <= len(pd.unique(codes)) <= len(codes) / FEWEST_ROWS:
            continue
        if _is_named_so(name) or _separates_series(codes, table.time, sensors.drop(columns=name, errors="ignore")):
            return name
    return None
