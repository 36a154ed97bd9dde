"""A validator's state as JSON and plain arrays, and back.

Only the dataclasses listed here are ever built from a file, so opening one runs none of its content as code. Their
names and fields are part of the stored format.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nirvana.data.scaling import Scaling
from nirvana.validator.calibration import Calibration, Log
from nirvana.validator.drift import Reference
from nirvana.validator.features import FeatureSpace
from nirvana.validator.forest import Forest
from nirvana.validator.grounds import Grounds
from nirvana.validator.history import Averages, Sensors
from nirvana.validator.labels import Labels
from nirvana.validator.layout import Layout
from nirvana.validator.learners import Boosting, Neighbours, SmallNetwork
from nirvana.validator.ledger import Identities, Ledger
from nirvana.validator.policy import Policy
from nirvana.validator.probe import Probe
from nirvana.validator.promise import Promise
from nirvana.validator.reference_models import ReferenceModels, Tolerance
from nirvana.validator.rules import Record, Rule
from nirvana.validator.signals import Examples, RecentExamples, Scorer
from nirvana.validator.targets import Target
from nirvana.validator.training_rows import TrainingRows

_STORED_TYPES = (
    *(TrainingRows, Layout, Labels, FeatureSpace, Scaling, Sensors),
    *(Calibration, Log, Averages, Reference, RecentExamples, Examples, Probe, Ledger, Identities),
    *(Scorer, Tolerance, ReferenceModels, Forest, Boosting, SmallNetwork, Neighbours),
    *(Policy, Record, Grounds, Target, Rule, Promise),
)
STORED_TYPES: dict[str, Any] = {kind.__name__: kind for kind in _STORED_TYPES}


def _encode_table(table: pd.DataFrame, arrays: dict[str, np.ndarray], path: str) -> dict[str, Any]:
    """Arrow's format keeps pandas' types, and is data alone. It cannot read back all categories, so they go apart."""
    table, categories = table.copy(deep=False), []
    for index, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            values = _encode_table(pd.DataFrame({"value": dtype.categories}), arrays, f"{path}.{index}")
            categories.append([index, values, dtype.ordered])
            table.isetitem(index, table.iloc[:, index].cat.codes)
    arrays[path] = np.frombuffer(pa.ipc.serialize_pandas(table), np.uint8)
    return {"table": path, "categories": categories}


def _decode_table(stored: dict[str, Any], arrays: dict[str, np.ndarray]) -> pd.DataFrame:
    table = pa.ipc.deserialize_pandas(pa.py_buffer(arrays[stored["table"]]))
    for index, values, ordered in stored["categories"]:
        table.isetitem(
            index, pd.Categorical.from_codes(table.iloc[:, index], _decode_table(values, arrays).value, ordered)
        )
    return table


def encode(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """`value` as JSON can hold it. Its arrays are put into `arrays`, under names that start with `path`."""
    if type(value) in _STORED_TYPES:
        parts = {part.name: encode(getattr(value, part.name), arrays, f"{path}.{part.name}") for part in fields(value)}
        return {"type": type(value).__name__, "fields": parts}
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path}
    if isinstance(value, pd.DataFrame):
        return _encode_table(value, arrays, path)
    if isinstance(value, dict):  # whose keys need not be text
        return {"pairs": encode([list(pair) for pair in value.items()], arrays, path)}
    if isinstance(value, list):
        return [encode(item, arrays, f"{path}.{index}") for index, item in enumerate(value)]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"number": str(value)}
    return value


Upgrade = Callable[[str, dict[str, Any]], dict[str, Any]]  # a class's name and its stored fields -> today's fields


def decode(stored: Any, arrays: dict[str, np.ndarray], upgrade: Upgrade | None = None) -> Any:
    if isinstance(stored, list):
        return [decode(item, arrays, upgrade) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "array" in stored:
        return arrays[stored["array"]]
    if "table" in stored:
        return _decode_table(stored, arrays)
    if "pairs" in stored:
        return dict(decode(stored["pairs"], arrays, upgrade))
    if "number" in stored:
        return float(stored["number"])
    parts = {name: decode(part, arrays, upgrade) for name, part in stored["fields"].items()}
    return STORED_TYPES[stored["type"]](**(upgrade(stored["type"], parts) if upgrade else parts))
