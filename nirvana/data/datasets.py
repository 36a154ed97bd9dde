"""From a case to its data as arrays."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nirvana.data import bundled
from nirvana.data.arrays import Data, class_indices
from nirvana.data.cases import Case
from nirvana.data.images import images
from nirvana.data.images.loading import load_images
from nirvana.data.lidar.loading import load_points
from nirvana.data.scaling import encode
from nirvana.data.tables.loading import load_table


def load(
    case: Case,
    scenes: int = 0,
    classes: list[str] | None = None,
    image_inputs: Callable[[list[Path]], np.ndarray] = images.embed,
    **table_options: Any,
) -> Data:
    """`scenes` sizes a simulated case, `classes` fixes their order, and `table_options` go to `read_labelled`."""
    case.fetch()
    classes = classes or []
    if case.bundled:
        return _load_bundled(case, classes)
    if case.kind == "images":
        return load_images(case, classes, image_inputs)
    if case.kind == "points":
        return load_points(case, classes, scenes)
    return load_table(case, classes, **table_options)


def _load_bundled(case: Case, classes: list[str]) -> Data:
    """These benchmark tables are split by row, as is customary for them."""
    features, target = bundled.read(case.bundled)
    X, indicators = encode(features)
    if target.dtype.kind == "f":
        return Data(X, target.to_numpy(), [], features, indicators=indicators)
    y, classes = class_indices(target, classes)
    return Data(X, y, classes, features, indicators=indicators)
