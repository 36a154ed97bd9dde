"""Opening and saving model files. No code from a file is ever run."""

import importlib
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import keras
import numpy as np

from nirvana_core.errors import InputError
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.inputs import check_backend
from nirvana_core.models import keras2

OWN_LAYERS = "nirvana_core.models.networks"  # importing it registers the layer that our PointNets hold
REGISTER = (
    "Decorate it with @keras.saving.register_keras_serializable() before saving the model, and import it before "
    "opening the file."
)


class _Description(NamedTuple):
    """What a file says about its model, apart from the weights."""

    keras_version: str
    config: Any
    loss: Any


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _describe(path: Path) -> _Description:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if "model_config" not in file.attrs:
                raise InputError("It holds weights without a model. Save the whole model, with model.save.")
            training = json.loads(file.attrs.get("training_config", "{}"))
            version = _text(file.attrs.get("keras_version", "2"))
            return _Description(version, json.loads(file.attrs["model_config"]), training.get("loss"))
    if not zipfile.is_zipfile(path):
        raise InputError("It is neither a .keras nor an .h5 file.")
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
        version = json.loads(archive.read("metadata.json"))["keras_version"]
    return _Description(version, config, (config.get("compile_config") or {}).get("loss"))


def _entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every layer, initialiser and function that a config names. The loss and the optimiser are not needed."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = [value for key, value in config.items() if key != "compile_config"]
    if isinstance(config, list):
        for value in config:
            yield from _entries(value)


def _explain(error: Exception, description: _Description) -> str:
    """Why Keras could not rebuild a model, in terms of what the file holds."""
    for entry in _entries(description.config):
        name = str(entry["class_name"])
        if name == "Lambda":
            return (
                "It has a Lambda layer, and code from a file is never run. Use a built-in or registered layer instead."
            )
        if name in keras2.OPERATION_LAYERS and not keras2.is_built_in(entry):
            return f"It calls tf.{entry['config'].get('function')} outside a layer, which Keras 3 cannot rebuild."
        if name == "function":
            name = str(entry["config"])
        if re.search(rf"(Could not locate|Unknown)[\w :]* '{re.escape(name)}'", str(error)):
            return f"It uses {name}, which is not part of Keras. {REGISTER}"
    return f"Keras says: {str(error).strip().splitlines()[-1][:300]}"


def _restore_loss(model: keras.Model, saved: Any) -> None:
    """The loss tells a logit from a regression's value. One that is not Keras' own tells nothing, and is left out."""
    if isinstance(saved, list | dict) and len(saved) == 1:  # the loss of the only output
        (saved,) = saved.values() if isinstance(saved, dict) else saved
    settings = {}
    if isinstance(saved, dict) and isinstance(saved.get("config"), dict):
        settings = {"from_logits": True} if saved["config"].get("from_logits") else {}
        saved = saved.get("class_name")
    elif isinstance(saved, dict):
        saved = saved.get("config")  # the name of a function
    if not isinstance(saved, str):
        return
    try:
        loss = keras.losses.get(saved)
    except ValueError:
        return
    # Only the loss matters to us, but Keras cannot copy a model that was compiled without an optimiser.
    model.compile(optimizer="adam", loss=type(loss)(**settings) if settings else loss)


def _rebuilt(path: Path, description: _Description) -> keras.Model:
    if not description.keras_version.startswith("3"):
        entries = list(_entries(description.config))
        if all(map(keras2.is_built_in, entries)):
            return keras2.open_keras2(path)
        if any(map(keras2.may_differ, entries)):
            raise InputError(
                "Keras 2 saved it with a mask or a hard_sigmoid, which Keras 3 may compute differently. That cannot be "
                "checked, since it also has code of your own. Open it with tf_keras, and give a Validator its predict "
                "function."
            )
    return keras.models.load_model(path, compile=False, safe_mode=True)


def open_model(path: str | Path) -> keras.Model:
    """The model in a .keras or .h5 file of Keras 2 or 3. Its layers must be built in, or registered with Keras."""
    check_backend()
    importlib.import_module(OWN_LAYERS)
    path = Path(path).expanduser()
    if (path / "saved_model.pb").is_file() or path.name == "saved_model.pb":
        raise InputError(
            f"{path} is a TensorFlow SavedModel, which holds a fixed graph in place of layers with dropout. Save the "
            'Keras model with model.save("model.keras"). If Keras 2 wrote it, convert it with '
            'tf_keras.models.load_model(folder).save("model.h5").'
        )
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    description = _Description("", None, None)
    try:
        description = _describe(path)
        with tracing.LOCK:  # new layers draw seeds, which would disturb a network that another thread is building
            model = _rebuilt(path, description)
    except InputError as error:
        raise InputError(f"Cannot open {path.name} as a Keras model. {error}") from error
    except Exception as error:  # Keras raises a dozen kinds for one cause: a file that it cannot rebuild a model from
        raise InputError(f"Cannot open {path.name} as a Keras model. {_explain(error, description)}") from error
    _restore_loss(model, description.loss)
    return model


def have_equal_weights(model: keras.Model, other: keras.Model) -> bool:
    weights, others = model.get_weights(), other.get_weights()
    return len(weights) == len(others) and all(map(np.array_equal, weights, others, strict=True))


def save_model(model: keras.Model, path: Path) -> None:
    """Write a .keras file, and find out now, not on the day that it is needed, whether it opens again."""
    try:
        model.save(path)
        reopened = open_model(path)
    except (InputError, NotImplementedError, TypeError) as error:
        path.unlink(missing_ok=True)
        raise InputError(f"The model cannot be saved so that it opens again. {error}") from error
    if not have_equal_weights(model, reopened):
        path.unlink()
        raise InputError("The model cannot be saved so that it opens again: its weights come back different.")
