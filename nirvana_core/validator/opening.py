"""Opening a saved validator. Older formats are migrated as they are opened."""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.errors import InputError
from nirvana_core.validator import folder as files
from nirvana_core.validator import saving
from nirvana_core.validator.inputs import Inputs, Preprocessed
from nirvana_core.validator.migrations import todays_fields, todays_state
from nirvana_core.validator.predictors import is_keras
from nirvana_core.validator.training_rows import ANOTHER_MODEL
from nirvana_core.validator.trees import TREES
from nirvana_core.validator.validator import STATE, Validator


def _model_for(folder: Path, kind: str | None, given: Any) -> Any:
    if kind is None and given is not None:
        raise InputError(f"The validator in {folder} judges a column of predictions, and takes no model.")
    if kind == saving.STORED_TREES:
        if given is not None:
            raise InputError(f"The validator in {folder} holds its own trees, and takes no model.")
        return TREES
    if kind is None or (kind != "keras" and given is not None):
        return given
    if kind != "keras":
        raise InputError(
            f"The validator in {folder} is for a model that is not stored with it ({kind}). Open it in Python with "
            "nirvana.load(path, model=your_model)."
        )
    from nirvana_core.models.files import have_equal_weights, open_model

    stored = open_model(folder / files.MODEL)
    if given is not None and not (is_keras(given) and have_equal_weights(given, stored)):
        raise InputError(ANOTHER_MODEL)
    return stored if given is None else given


def _read_arrays(file: Path) -> dict[str, np.ndarray]:
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def _migrated(folder: Path, header: dict[str, Any], model: Any) -> Validator:
    """Format 1 holds the model, its training and calibration rows and the settings, so the rest is fitted anew."""
    with files.refusing_damage(folder):
        rows = _read_arrays(folder / files.FORMAT_1_ROWS)
        validator = Validator(_model_for(folder, "keras", model), **header["settings"])
        validator.inputs_ = header["inputs"] and Inputs.from_dict(header["inputs"])
        parts: list[tuple[Any, np.ndarray]] = []
        for part in ("train", "calibration"):
            X, y = rows[f"{part}_X"], rows[f"{part}_y"]
            if validator.inputs_:
                parts.append((Preprocessed.sound(X), validator.inputs_.labels.decode(y)))
            else:
                parts.append((pd.DataFrame(X, columns=header["columns"]) if header["columns"] else X, y))
        unseen = header["unseen"]
    return validator.fit(*parts[0]).calibrate(*parts[1], rows.get("groups"), unseen=unseen)


def _read(folder: Path, model: Any) -> Validator:
    header = files.read_header(folder)
    if header["format"] == 1:
        return _migrated(folder, header, model)
    with files.refusing_damage(folder):
        arrays = _read_arrays(folder / files.ARRAYS)
        settings = {name: saving.decode(stored, arrays) for name, stored in header["settings"].items()}
        validator = Validator(_model_for(folder, header["model"], model), **settings)
        validator.inputs_ = inputs = header["inputs"] and Inputs.from_dict(header["inputs"])
        upgrade = partial(todays_fields, header["format"])
        stored = json.loads((folder / files.STATE).read_text("utf-8"))
        state = {name: saving.decode(part, arrays, upgrade) for name, part in stored.items()}
        state = todays_state(header["format"], state, bool(inputs and inputs.time_columns))
        for name in state.keys() & STATE:
            setattr(validator, name, state[name])
    return validator


def load(path: str | Path, model: Any = None) -> Validator:
    """Open a saved validator. Nothing is refitted, and no code from the folder is run.

    A model that is not Keras is not stored, so bring it as `model`.
    """
    folder = files.locate(path)
    validator, version = files.reading(folder, lambda: _read(folder, model))
    validator.versions_ = {folder.resolve(): version}
    if model is not None and validator.probe_ is not None:
        validator.probe_.verify(validator.training_, validator.predictor, validator.calibration_.probabilistic)
    elif model is not None and not is_keras(model):
        warnings.warn(f"{folder} holds no rows on which to check that this is the validator's own model.", stacklevel=2)
    return validator
