"""A case's data as arrays, whether it is in files, inside a library, or simulated."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from nirvana import bundled
from nirvana.cases import Case
from nirvana_core.data import datasets
from nirvana_core.data.arrays import Data, class_indices
from nirvana_core.data.lidar.simulate import simulate
from nirvana_core.data.scaling import encode
from nirvana_core.own_code import computing_digest
from nirvana_core.storage import SIMULATED, cache_folder, finish_writing


def load(case: Case, scenes: int = 0, **options: Any) -> Data:
    """`scenes` sizes a simulated case, and `options` go to the library's `load`."""
    os.environ.setdefault("OPEN3D_DISABLE_WEB_VISUALIZER", "true")  # In Jupyter it would start, and say so.
    case.fetch()
    if case.bundled:
        return _load_bundled(case.bundled)
    return datasets.load(case if case.data else replace(case, data=[str(lidar_folder(case, scenes))]), **options)


def lidar_folder(case: Case, scenes: int) -> Path:
    """Where a LIDAR case's sweeps are. A simulated case's `scenes` are made on first use."""
    if case.data:
        return case.paths[0]
    folder = cache_folder().absolute() / "simulated" / f"{scenes}-{computing_digest('nirvana_core')[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        finish_writing(folder)
        return folder if (folder / SIMULATED).exists() else simulate(folder, scenes)


def _load_bundled(name: str) -> Data:
    """These benchmark tables are split by row, as is customary for them."""
    features, target = bundled.read(name)
    X, indicators = encode(features)
    if target.dtype.kind == "f":
        return Data(X, target.to_numpy(), [], features, indicators=indicators)
    y, classes = class_indices(target, [])
    return Data(X, y, classes, features, indicators=indicators)
