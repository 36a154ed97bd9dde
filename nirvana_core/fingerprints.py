"""Checksums of values and of a user's functions, which tell whether a stored result is still valid."""

import dis
import functools
import hashlib
import importlib
import io
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import requires, version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from packaging.requirements import Requirement

from nirvana_core.own_code import FOLDERS, file_stamp, is_presentation, source_digest

DISTRIBUTION = "nirvana-workbook"
LIBRARY_FOLDERS = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
REACHING_ANY_NAME = {"eval", "exec", "globals", "get_ipython"}  # what code that calls these reads cannot be told


@functools.cache
def versions() -> dict[str, str]:
    """The installed version of each library that the package depends on."""
    found = {}
    for requirement in map(Requirement, requires(DISTRIBUTION) or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            found[requirement.name] = version(requirement.name)
    return dict(sorted(found.items()))


def _is_installed(module: str) -> bool:
    """Whether a module belongs to this package or a library, and is not a notebook or a file beside one."""
    if module.partition(".")[0] in (*FOLDERS, *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and file.startswith(LIBRARY_FOLDERS)


def _version_of(module: str) -> str:
    """The cache's key holds the rest of this package already."""
    package = module.partition(".")[0]
    if package in FOLDERS:
        return source_digest() if is_presentation(sys.modules[module]) else ""
    return str(getattr(sys.modules.get(package), "__version__", ""))


def _nested(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _used_part(value: Any, attributes: list[str]) -> Any:
    """Of a module, only those of its names that a function mentions. Any other value counts whole."""
    if not isinstance(value, ModuleType):
        return value
    if value.__name__ == "nirvana":  # whose names load on first use
        return {name: getattr(value, name) for name in attributes if name in value.__all__}
    mentioned = {name: vars(value)[name] for name in attributes if name in vars(value)}
    if not _is_installed(value.__name__):
        return mentioned
    return [value, {name: part for name, part in mentioned.items() if _is_notebook_function(part)}]


def _is_notebook_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not _is_installed(value.__globals__.get("__name__", "builtins"))


def _describe_function(function: FunctionType) -> list[Any]:
    """Its instructions, and every value that they reach. Comments, layout and the docstring are left out."""
    codes = list(_nested(function.__code__))
    attributes = sorted({name for code in codes for name in code.co_names})
    steps, reached = [], {}
    for code in codes:
        for step in dis.get_instructions(code):
            argument = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if argument in function.__globals__:
                    reached[argument] = function.__globals__[argument]
                if argument in REACHING_ANY_NAME:
                    raise pickle.PicklingError
            elif step.opname == "IMPORT_NAME":
                reached[argument] = importlib.import_module(argument)
            steps.append((step.opname, None if isinstance(argument, CodeType) else argument))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        reached[name] = cell.cell_contents
    reached = {name: _used_part(value, attributes) for name, value in reached.items()}
    signatures = [code.co_varnames for code in codes]
    return [steps, signatures, reached, function.__defaults__, function.__kwdefaults__, vars(function)]


def _own_members(value: type | ModuleType) -> dict[str, Any]:
    """Without the entries that Python keeps for itself, such as the docstring."""
    members = vars(value).items()
    return {name: member for name, member in members if callable(member) or not name.startswith(("__", "_abc_"))}


class _Fingerprinter(pickle.Pickler):
    """Pickles a value for its checksum alone. Pickle names a function or class, so this writes their contents."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5, buffer_callback=self._add_buffer)
        self.fast = True  # equal values then give equal bytes, whether or not they share parts
        self.checksum = hashlib.sha256()
        self.described: list[Any] = []  # the notebook's functions and classes that have been met
        self.texts: set[str] = set()

    def _add_buffer(self, buffer: pickle.PickleBuffer) -> None:
        """Arrays go straight into the checksum, without a copy."""
        self.checksum.update(buffer.raw())

    def persistent_id(self, value: Any) -> Any:
        """What to write in place of a value, or None to pickle it as usual."""
        if isinstance(value, str | Path) and self.described:
            self.texts.add(str(value))
        if isinstance(value, set | frozenset):
            return [sorted(value, key=repr)]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, ModuleType):
            return self._definition(value, value.__name__, value.__name__)
        if isinstance(value, FunctionType | type):
            return self._definition(value, value.__module__ or "", value.__qualname__)
        if callable(value) and hasattr(value, "__wrapped__"):  # such as a function under functools.cache
            return [value.__wrapped__]
        return None

    def _definition(self, value: Any, module: str, name: str) -> list[Any]:
        if _is_installed(module) and "<locals>" not in name and not _is_notebook_function(value):
            return [module, name, _version_of(module)]
        if any(value is earlier for earlier in self.described):  # it may refer to itself
            return [name, [value is earlier for earlier in self.described].index(True)]
        self.described.append(value)
        if isinstance(value, FunctionType):
            return _describe_function(value)
        return [name, getattr(value, "__bases__", ()), _own_members(value)]

    def named_in_texts(self) -> list[Any]:
        """What the code's strings stand for: files, and the globals of a pandas query such as "entropy > @CUT"."""
        texts, self.texts = sorted(self.texts), set()
        names = {name for text in texts for name in re.findall(r"@(\w+)", text)}
        scopes = [each.__globals__ for each in self.described if isinstance(each, FunctionType)]
        named = [scope[name] for name in sorted(names) for scope in scopes if name in scope]
        return [*named, *filter(None, (file_stamp(text) for text in texts if "." in text))]


def fingerprint(value: Any) -> str | None:
    """A checksum that changes with a value, and with each notebook function in it and all that this function reads.

    It is None if that cannot be told, as for an open file or for code that calls `eval`.
    """
    pickler = _Fingerprinter(file := io.BytesIO())
    try:
        pickler.dump(value)
        pickler.dump(pickler.named_in_texts())
    except pickle.PicklingError, TypeError, ValueError, AttributeError, ImportError, RecursionError:
        return None
    pickler.checksum.update(file.getbuffer())
    return pickler.checksum.hexdigest()
