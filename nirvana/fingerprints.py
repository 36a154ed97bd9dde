"""Checksums of code and values, which tell whether a stored result is still valid."""

import ast
import dis
import functools
import hashlib
import importlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import requires, version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from packaging.requirements import Requirement

import nirvana

PACKAGE = Path(__file__).parent
DISTRIBUTION = "nirvana-workbook"
LIBRARY_FOLDERS = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))


@functools.cache
def versions() -> dict[str, str]:
    """The installed version of each library that the package depends on."""
    found = {}
    for requirement in map(Requirement, requires(DISTRIBUTION) or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            found[requirement.name] = version(requirement.name)
    return dict(sorted(found.items()))


def imports(code: str) -> list[str]:
    """The dotted names in this package that `code` may reach. Some are modules, and some are names inside them."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "nirvana":
            names.append(f"nirvana.{node.attr}")
    return [name for name in names if name.startswith("nirvana.")]


def _files_run_by(name: str) -> list[Path]:
    """The source files that importing a dotted name runs: its module, and the `__init__.py` of each folder above.

    The package's own `__init__.py` is left out. It imports nothing until a public name is used, and such a name is
    followed to its module here.
    """
    parts = name.split(".")[1:]
    if parts and parts[0] in nirvana.PUBLIC_NAMES:
        parts = nirvana.PUBLIC_NAMES[parts[0]].split(".")
    paths = [PACKAGE.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
    return [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]


@functools.cache
def _source_and_imports(file: Path) -> tuple[str, list[str]]:
    code = file.read_text("utf-8")
    return code, imports(code)


@functools.cache
def code_digest(*modules: str) -> str:
    """A checksum of these modules, and of all that they import from the package."""
    sources: dict[str, str] = {}
    waiting = [file for module in modules for file in _files_run_by(module)]
    while waiting:
        file = waiting.pop()
        place = file.relative_to(PACKAGE).as_posix()
        if place not in sources:
            sources[place], imported = _source_and_imports(file)
            waiting += [other for name in set(imported) for other in _files_run_by(name)]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "nirvana"


def _is_library(module: str) -> bool:
    """Whether a module was installed, and is not a notebook or a file that its user may edit."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and file.startswith(LIBRARY_FOLDERS)


def _nested(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _file_stamp(path: str | Path) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns) if Path(path).is_file() else None


def _used_part(value: Any, attributes: list[str]) -> Any:
    """Of a module, only those of its names that a function mentions. Any other value counts whole."""
    if not isinstance(value, ModuleType) or _is_library(value.__name__):
        return value
    if value is nirvana:
        return code_digest(*(f"nirvana.{name}" for name in attributes))
    if _is_ours(value.__name__):
        return value
    return {name: vars(value)[name] for name in attributes if name in vars(value)}


def _describe_function(function: FunctionType) -> list[Any]:
    """Its instructions, and every value that they reach. Comments, layout and the docstring are left out."""
    codes = list(_nested(function.__code__))
    attributes = sorted({name for code in codes for name in code.co_names})
    steps, reached = [], {}
    for instruction in (instruction for code in codes for instruction in dis.get_instructions(code)):
        argument = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and argument in function.__globals__:
            reached[argument] = function.__globals__[argument]
        elif instruction.opname == "IMPORT_NAME":
            reached[argument] = importlib.import_module(argument)
        steps.append((instruction.opname, None if isinstance(argument, CodeType) else argument))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        reached[name] = cell.cell_contents
    reached = {name: _used_part(value, attributes) for name, value in reached.items()}
    constants = [argument for _, argument in steps]
    files = [_file_stamp(value) for value in [*constants, *reached.values()] if isinstance(value, str | Path)]
    signatures = [code.co_varnames for code in codes]
    return [steps, signatures, reached, files, function.__defaults__, function.__kwdefaults__]


class _Fingerprinter(pickle.Pickler):
    """Pickles a value for its checksum alone. Pickle names a function or class, so this writes their contents."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5, buffer_callback=self._add_buffer)
        self.fast = True  # equal values then give equal bytes, whether or not they share parts
        self.checksum = hashlib.sha256()
        self.described: list[Any] = []

    def _add_buffer(self, buffer: pickle.PickleBuffer) -> None:
        """Arrays go straight into the checksum, without a copy."""
        self.checksum.update(buffer.raw())

    def persistent_id(self, value: Any) -> Any:
        """What to write in place of a value, or None to pickle it as usual."""
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, property):
            return [value.fget]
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
        if _is_ours(module) and "<locals>" not in name:
            return [module, name, code_digest(module)]
        if _is_library(module) and "<locals>" not in name:
            return [module, name, str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))]
        if any(value is earlier for earlier in self.described):  # it may refer to itself
            return [name, [value is earlier for earlier in self.described].index(True)]
        self.described.append(value)
        if isinstance(value, FunctionType):
            return _describe_function(value)
        members = {key: member for key, member in vars(value).items() if callable(member) or not key.startswith("_")}
        return [name, getattr(value, "__bases__", ()), members]


def fingerprint(value: Any) -> str | None:
    """A checksum that changes with a value, and with the code of each function in it and all that this code reads.

    It is None for a value that cannot be pickled, such as an open file: nothing can be said about its contents.
    """
    pickler = _Fingerprinter(file := io.BytesIO())
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, ImportError, RecursionError):
        return None
    pickler.checksum.update(file.getbuffer())
    return pickler.checksum.hexdigest()
