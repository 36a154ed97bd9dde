"""Which predictions of a neural network not to trust. Each name loads on first use, so importing is instant."""

import importlib
from typing import TYPE_CHECKING, Any

from nirvana.environment import choose_quiet_tensorflow, without_startup_messages
from nirvana.source import record_imports

if TYPE_CHECKING:
    from nirvana import generating as generating
    from nirvana import scores as scores
    from nirvana.data.lidar.objects import read_objects as read_objects
    from nirvana.generating.generators import generate as generate
    from nirvana.mc_dropout.measures import quantify as quantify
    from nirvana.mc_dropout.sampling import sample as sample
    from nirvana.mc_dropout.sampling import uncertainty as uncertainty
    from nirvana.validator.saving import load as load
    from nirvana.validator.validator import Validator as Validator

choose_quiet_tensorflow()
record_imports()

# Each public name, and the module that defines it or that it stands for.
PUBLIC_NAMES = {
    # For any program.
    "Validator": "validator.validator",
    "load": "validator.saving",
    "open_model": "mc_dropout.loading",
    "sample": "mc_dropout.sampling",
    "uncertainty": "mc_dropout.sampling",
    "quantify": "mc_dropout.measures",
    "generate": "generating.generators",
    "generating": "generating",
    "retrain": "generating.hardening",
    "distance_to_flip": "generating.robustness",
    "read_objects": "data.lidar.objects",
    # For notebooks, which import nothing else from this package.
    "Study": "study.study",
    "Panel": "study.panel",
    "Report": "publish.report",
    "scorecard": "publish.scorecard",
    "Claim": "study.claims",
    "summarise": "study.intervals",
    "protocols": "study.protocols",
    "scores": "scores",
    "plots": "study.plots",
    "chapter": "study.chapters",
    "PaperValidator": "study.svm",
    "authors_run": "study.authors",
    "lidar": "study.lidar",
}
_MODULES = ("generating", "protocols", "scores", "plots", "lidar")
__all__ = list(PUBLIC_NAMES)


def __getattr__(name: str) -> Any:
    if name not in PUBLIC_NAMES:
        raise AttributeError(f"module 'nirvana' has no attribute {name!r}")
    with without_startup_messages():
        module = importlib.import_module(f"nirvana.{PUBLIC_NAMES[name]}")
    return module if name in _MODULES else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
