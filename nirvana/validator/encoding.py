"""A validator's state as JSON and plain arrays, and back.

Only the dataclasses listed here are ever built from a file, so opening one runs none of its content as code. Their
names and fields are part of the stored format.
"""

from dataclasses import fields
from typing import Any

import numpy as np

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
    *(Calibration, Log, Averages, Reference, RecentExamples, Examples, Probe),
    *(Scorer, Tolerance, ReferenceModels, Forest, Boosting, SmallNetwork, Neighbours),
    *(Policy, Record, Grounds, Target, Rule, Promise),
)
STORED_TYPES: dict[str, Any] = {kind.__name__: kind for kind in _STORED_TYPES}


def encode(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """`value` as JSON can hold it. Its arrays are put into `arrays`, under names that start with `path`."""
    if type(value) in _STORED_TYPES:
        parts = {part.name: encode(getattr(value, part.name), arrays, f"{path}.{part.name}") for part in fields(value)}
        return {"type": type(value).__name__, "fields": parts}
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path}
    if isinstance(value, dict):  # whose keys need not be text
        return {"pairs": encode([list(pair) for pair in value.items()], arrays, path)}
    if isinstance(value, list):
        return [encode(item, arrays, f"{path}.{index}") for index, item in enumerate(value)]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"number": str(value)}
    return value


def decode(stored: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(stored, list):
        return [decode(item, arrays) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "array" in stored:
        return arrays[stored["array"]]
    if "pairs" in stored:
        return dict(decode(stored["pairs"], arrays))
    if "number" in stored:
        return float(stored["number"])
    return STORED_TYPES[stored["type"]](**{name: decode(part, arrays) for name, part in stored["fields"].items()})
