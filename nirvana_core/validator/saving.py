"""Writing a validator's state as JSON and plain arrays, and building it from those again.

Only the dataclasses listed here are ever built from a file, so opening one runs none of its content as code. Their
stored names and their fields are the format.
"""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nirvana_core.data.scaling import Scaling
from nirvana_core.validator import folder as files
from nirvana_core.validator.about import About
from nirvana_core.validator.assumptions import Assumptions
from nirvana_core.validator.calibration import Calibration, Log
from nirvana_core.validator.drift import Reference
from nirvana_core.validator.history import Averages, Sensors
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.labels import Labels
from nirvana_core.validator.layout import Layout
from nirvana_core.validator.learners import Boosting, Forest, Neighbours, SmallNetwork
from nirvana_core.validator.ledger import Identities, Ledger
from nirvana_core.validator.policy import Policy, Promise
from nirvana_core.validator.predictors import is_keras
from nirvana_core.validator.reasons import ErrorRanges
from nirvana_core.validator.reference_models import ReferenceModels, Tolerance
from nirvana_core.validator.signals import Examples, RecentExamples, Scorer
from nirvana_core.validator.thresholds import MissTarget, Record, Rule
from nirvana_core.validator.training_rows import FeatureSpace, Probe, TrainingRows
from nirvana_core.validator.trees import Vote, is_trees

STORED_TREES = "boosted trees"  # the header's name for that model. No function or class can have it.
_STORED_TYPES = (
    *(TrainingRows, Layout, Labels, FeatureSpace, Scaling, Sensors),
    *(Calibration, Log, Averages, Reference, RecentExamples, Examples, Probe, Ledger, Identities),
    *(Scorer, Tolerance, ReferenceModels, Forest, Boosting, SmallNetwork, Neighbours, Vote),
    *(Policy, Record, Assumptions, MissTarget, Rule, Promise, ErrorRanges, About),
)
# A class or field is stored under its own name, unless it has another here.
STORED_NAMES = {"Assumptions": "Grounds", "MissTarget": "Target", "assumptions": "grounds", "error_score": "suspicion"}
_OWN_NAMES = {stored: own for own, stored in STORED_NAMES.items()}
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
        kind, parts = type(value).__name__, {}
        for part in fields(value):
            name = STORED_NAMES.get(part.name, part.name)
            parts[name] = encode(getattr(value, part.name), arrays, f"{path}.{name}")
        return {"type": STORED_NAMES.get(kind, kind), "fields": parts}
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
    kind = _OWN_NAMES.get(stored["type"]) or stored["type"]
    parts = {_OWN_NAMES.get(name, name): decode(part, arrays, upgrade) for name, part in stored["fields"].items()}
    return STORED_TYPES[kind](**(upgrade(kind, parts) if upgrade else parts))


def model_kind(model: Any) -> str | None:
    if model is None:
        return None
    if is_trees(model):
        return STORED_TREES
    return "keras" if is_keras(model) else getattr(model, "__name__", type(model).__name__)


class Parts(NamedTuple):
    model: Any
    inputs: Inputs | None
    settings: dict[str, Any]
    state: dict[str, Any]
    report: dict[str, bytes]  # by the name of the file


def save(parts: Parts, path: str | Path, known: dict[Path, str] | None) -> dict[Path, str]:
    """Return the folder with its new version. Updates there are kept from loss unless their version is `known`.

    With `known=None`, whatever validator the folder holds is replaced.
    """
    arrays: dict[str, np.ndarray] = {}
    state = {name: encode(part, arrays, name.rstrip("_")) for name, part in parts.state.items()}
    header = {
        "settings": {name: encode(setting, arrays, name) for name, setting in parts.settings.items()},
        "model": model_kind(parts.model),
        "inputs": parts.inputs and parts.inputs.to_dict(),
    }
    destination = files.check_destination(path)
    with destination.writing() as draft:  # during which no other program can write there
        if known is not None:
            files.refuse_to_discard(destination.folder, known)
        if is_keras(parts.model):
            from nirvana_core.models.files import save_model

            save_model(parts.model, draft / files.MODEL)
        (draft / files.STATE).write_text(json.dumps(state), "utf-8")
        np.savez(draft / files.ARRAYS, allow_pickle=False, **arrays)
        for name, content in parts.report.items():
            (draft / name).write_bytes(content)
        files.write_header(draft, header)
        version = files.version(draft)
    return {destination.folder.resolve(): str(version)}
