"""Which predictions of a neural network not to trust. Each name loads on first use, so importing is instant."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nirvana.data.lidar.objects import read_objects
    from nirvana.generating.generators import generate
    from nirvana.mc_dropout.measures import quantify
    from nirvana.mc_dropout.sampling import sample, uncertainty
    from nirvana.validator.validator import Validator, load

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

__all__ = ["Validator", "generate", "load", "quantify", "read_objects", "sample", "uncertainty"]
PUBLIC_NAMES = {
    "Validator": "validator.validator",
    "generate": "generating.generators",
    "load": "validator.validator",
    "quantify": "mc_dropout.measures",
    "read_objects": "data.lidar.objects",
    "sample": "mc_dropout.sampling",
    "uncertainty": "mc_dropout.sampling",
}


def __getattr__(name: str) -> Any:
    if name not in PUBLIC_NAMES:
        raise AttributeError(f"module 'nirvana' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nirvana.{PUBLIC_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
