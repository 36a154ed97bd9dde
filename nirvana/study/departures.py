"""How a run differs from the papers: in its network, its dropout rate, or the code of a method."""

import ast
import hashlib
import inspect
import textwrap
import tomllib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

from nirvana.study.chapters import read_from_outside
from nirvana_core.models.recipes import RECIPES, Recipe

# For each method, what `parts_of` gives for the notebooks as they are shipped.
SHIPPED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
PLAIN_VALUES = (bool, int, float, str, type(None))


def _is_defined_in(scope: dict[str, Any], value: Any) -> bool:
    return isinstance(value, FunctionType) and value.__globals__ is scope and value.__name__ != "<lambda>"


def _text(value: Any, found: dict[str, str], scope: dict[str, Any]) -> str:
    """A value as text. A notebook's function in it stands there by its name, and is added to `found`."""
    if isinstance(value, dict):
        return _text(list(value.items()), found, scope)
    if isinstance(value, list | tuple):
        return ", ".join(_text(item, found, scope) for item in value)
    if _is_defined_in(scope, value):
        _add(value.__name__, value, found, scope)
    return repr(value) if isinstance(value, PLAIN_VALUES) else getattr(value, "__name__", type(value).__name__)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _add(name: str, value: Any, found: dict[str, str], scope: dict[str, Any]) -> None:
    """Add one of a notebook's names, and those that it reads. Comments and layout do not count."""
    if name in found:
        return
    if isinstance(value, PLAIN_VALUES):
        found[name] = f"= {value!r}"
    elif isinstance(value, dict | list | tuple):
        found[name] = _checksum(_text(value, found, scope))
    elif _is_defined_in(scope, value):
        tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
        found[name] = _checksum(ast.unparse(tree))
        for other in sorted(read_from_outside(tree) & scope.keys()):
            _add(other, scope[other], found, scope)


def parts_of(function: Callable[..., Any]) -> dict[str, str]:
    """A notebook's function and all that it reads there, by name: each setting's value, and a checksum of the rest."""
    found: dict[str, str] = {}
    _add(function.__name__, function, found, function.__globals__)
    return found


class Departures:
    """What `Study` and `Panel` share: they know how their results depart from the papers' methods."""

    def __init__(self, recipes: dict[str, Recipe], rate: float | None) -> None:
        """`recipes` are the networks that will run, by the names of the built-in ones that they stand for."""
        self._of_network = []
        if any(recipe != RECIPES[name] for name, recipe in recipes.items()):
            self._of_network.append("another network")
        if rate is not None and any(rate != RECIPES[name].rate for name in recipes):
            self._of_network.append(f"dropout rate {rate:g}")
        self._of_method: list[str] = []

    @property
    def departures(self) -> list[str]:
        """Each way in which the network, the rate or the current method is not the paper's."""
        return [*self._of_network, *self._of_method]

    def use_method(self, *functions: Callable[..., Any]) -> None:
        """Name the functions that the next results rest on. If they were edited, each of these results says so."""
        edits = []
        for function in functions:
            shipped = SHIPPED.get(function.__name__, {})
            for name, part in parts_of(function).items():
                if part != shipped.get(name):
                    edits.append(f"{name} {part}" if part.startswith("=") else f"{name} edited")
        self._of_method = list(dict.fromkeys(edits))
