"""Writing a validator's parts into its folder, as data alone."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nirvana_core.validator import encoding
from nirvana_core.validator import folder as files
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.predictors import is_keras


def _model_kind(model: Any) -> str | None:
    if model is None:
        return None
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
    state = {name: encoding.encode(part, arrays, name.rstrip("_")) for name, part in parts.state.items()}
    header = {
        "settings": {name: encoding.encode(setting, arrays, name) for name, setting in parts.settings.items()},
        "model": _model_kind(parts.model),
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
