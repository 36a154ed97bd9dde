"""Saving a validator as data, and opening it again. Format 1 is migrated as it is opened."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nirvana.errors import InputError
from nirvana.validator import encoding
from nirvana.validator import folder as files
from nirvana.validator.inputs import Inputs, Preprocessed
from nirvana.validator.predictors import is_keras
from nirvana.validator.validator import Validator

SETTINGS = ("miss_rate", "confidence", "rate", "passes", "seed", "ordered", "task", "tolerance")
STATE = ("training_", "calibration_", "probe_", "learnt_rows_")


def _model_kind(model: Any) -> str | None:
    if model is None:
        return None
    return "keras" if is_keras(model) else getattr(model, "__name__", type(model).__name__)


def save(validator: Validator, path: str | Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    state = {name: encoding.encode(getattr(validator, name), arrays, name.rstrip("_")) for name in STATE}
    header = {
        "settings": {name: encoding.encode(getattr(validator, name), arrays, name) for name in SETTINGS},
        "model": _model_kind(validator.model),
        "inputs": validator.inputs_ and validator.inputs_.to_dict(),
    }
    with files.writing(path, header) as draft:
        if is_keras(validator.model):
            from nirvana.mc_dropout.loading import save_model

            save_model(validator.model, draft / files.MODEL)
        (draft / files.STATE).write_text(json.dumps(state), "utf-8")
        np.savez(draft / files.ARRAYS, allow_pickle=False, **arrays)
        for name, content in validator.report_files().items():
            (draft / name).write_bytes(content)


def _model_for(folder: Path, kind: str | None, given: Any) -> Any:
    if kind is None and given is not None:
        raise InputError(f"The validator in {folder} judges a column of predictions, and takes no model.")
    if kind is None or given is not None:
        return given
    if kind != "keras":
        raise InputError(
            f"The validator in {folder} is for a model that is not stored with it ({kind}). Open it in Python with "
            "nirvana.load(path, model=your_model)."
        )
    from nirvana.mc_dropout.loading import open_model

    return open_model(folder / files.MODEL)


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


def load(path: str | Path, model: Any = None) -> Validator:
    """Open a saved validator. Nothing is refitted, and no code from the folder is run.

    A model that is not Keras is not stored, so bring it as `model`.
    """
    folder = files.locate(path)
    header = files.read_header(folder)
    if header["format"] == 1:
        return _migrated(folder, header, model)
    with files.refusing_damage(folder):
        arrays = _read_arrays(folder / files.ARRAYS)
        settings = {name: encoding.decode(stored, arrays) for name, stored in header["settings"].items()}
        validator = Validator(_model_for(folder, header["model"], model), **settings)
        validator.inputs_ = header["inputs"] and Inputs.from_dict(header["inputs"])
        state = json.loads((folder / files.STATE).read_text("utf-8"))
        for name in STATE:
            setattr(validator, name, encoding.decode(state[name], arrays))
    if model is not None and validator.probe_ is not None:
        validator.probe_.verify(validator.training_, validator.predictor, validator.calibration_.probabilistic)
    return validator
