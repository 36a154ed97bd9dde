"""A validator's folder: settings as JSON, the Keras model, and rows as plain arrays. Nothing in it is code."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

import nirvana.models.pointnet  # noqa: F401 (registers the layer that our PointNets hold)
from nirvana.errors import InputError
from nirvana.storage import replacing

FORMAT = 1
SETTINGS, MODEL, ROWS, REPORT = "validator.json", "model.keras", "rows.npz", "report.md"


def open_model(file: Path) -> keras.Model:
    if not file.is_file():
        raise InputError(f"There is no model file {file}.")
    try:
        return keras.models.load_model(file, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises a dozen kinds for one cause: a file that it cannot rebuild a model from
        raise InputError(
            f"Cannot open {file.name} as a Keras model ({str(error).splitlines()[0][:160]}). It must be a .keras or "
            ".h5 file "
            "of built-in or registered layers, with no Lambda layer."
        ) from error


def check_destination(folder: Path) -> None:
    if folder.exists() and not (folder / SETTINGS).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a validator, so it is left as it is. Name a new or empty folder.")


def write(folder: Path, settings: dict[str, Any], model: keras.Model, rows: dict[str, Any], report: str) -> None:
    check_destination(folder)
    with replacing(folder) as draft:
        if folder.exists():  # whatever else the user keeps there stays
            shutil.copytree(
                folder,
                draft,
                symlinks=True,
                ignore=lambda at, _: [SETTINGS, MODEL, ROWS, REPORT] * (Path(at) == folder),
            )
        draft.mkdir(exist_ok=True)
        (draft / SETTINGS).write_text(
            json.dumps({"format": FORMAT, **settings}, indent=1, default=np.generic.item), "utf-8"
        )
        (draft / REPORT).write_text(report, "utf-8")
        np.savez_compressed(draft / ROWS, allow_pickle=False, **rows)
        model.save(draft / MODEL)
        open_model(draft / MODEL)  # find out now, not on the day that it is needed


def read(folder: Path) -> tuple[dict[str, Any], keras.Model, dict[str, np.ndarray]]:
    if (folder / "validator" / SETTINGS).is_file():  # the folder of a study
        folder = folder / "validator"
    if not (folder / SETTINGS).is_file():
        raise InputError(f"{folder} is not a validator: it has no {SETTINGS}. Make one with `nirvana fit`.")
    try:
        settings = json.loads((folder / SETTINGS).read_text("utf-8"))
        newer = settings["format"] > FORMAT
        rows = {} if newer else dict(np.load(folder / ROWS, allow_pickle=False))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"The validator in {folder} is damaged ({error}). Restore it, or fit it again.") from error
    if newer:
        raise InputError(
            f"{folder} was saved in format {settings['format']} by a later release. Upgrade nirvana-workbook."
        )
    return settings, open_model(folder / MODEL), rows
