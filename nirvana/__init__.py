"""Which predictions of a neural network not to trust. Each name loads on first use, so importing is instant."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nirvana_core.environment import without_startup_messages
from nirvana_core.errors import how_to_install
from nirvana_core.own_code import track

if TYPE_CHECKING:
    from nirvana_core import generating as generating
    from nirvana_core import scores as scores
    from nirvana_core.data.lidar.objects import read_objects as read_objects
    from nirvana_core.generating.generators import generate as generate
    from nirvana_core.mc_dropout.measures import quantify as quantify
    from nirvana_core.mc_dropout.sampling import sample as sample
    from nirvana_core.mc_dropout.sampling import uncertainty as uncertainty
    from nirvana_core.validator.opening import load as load
    from nirvana_core.validator.validator import Validator as Validator

track(__name__, presentation=("command.py", "docs/", "notebooks/", "publish/", "study/plots/"))

PACKAGE = Path(__file__).parent
# Each public name, and the module that defines it or that it stands for.
PUBLIC_NAMES = {
    # For any program.
    "Validator": "nirvana_core.validator.validator",
    "load": "nirvana_core.validator.opening",
    "open_model": "nirvana_core.models.files",
    "sample": "nirvana_core.mc_dropout.sampling",
    "uncertainty": "nirvana_core.mc_dropout.sampling",
    "quantify": "nirvana_core.mc_dropout.measures",
    "generate": "nirvana_core.generating.generators",
    "generating": "nirvana_core.generating",
    "retrain": "nirvana_core.generating.hardening",
    "distance_to_flip": "nirvana_core.generating.gradients",
    "read_objects": "nirvana_core.data.lidar.objects",
    # For notebooks, which import nothing else from this package.
    "Study": "nirvana.study.study",
    "Panel": "nirvana.study.panel",
    "Report": "nirvana.publish.report",
    "scorecard": "nirvana.publish.results",
    "Claim": "nirvana.study.claims",
    "summarise": "nirvana.study.intervals",
    "protocols": "nirvana.study.protocols",
    "scores": "nirvana_core.scores",
    "plots": "nirvana.study.plots",
    "chapter": "nirvana.study.chapters",
    "authors_run": "nirvana.study.authors",
    "lidar": "nirvana.study.lidar",
}
_MODULES = ("generating", "protocols", "scores", "plots", "lidar")
__all__ = list(PUBLIC_NAMES)


def __getattr__(name: str) -> Any:
    if name not in PUBLIC_NAMES:
        raise AttributeError(f"module 'nirvana' has no attribute {name!r}")
    try:
        with without_startup_messages():
            module = importlib.import_module(PUBLIC_NAMES[name])
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(how_to_install(error), name=error.name) from error
    return module if name in _MODULES else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
