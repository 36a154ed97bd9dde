"""Importing a notebook's experiments without running it, so that the panel uses the very code that a reader sees."""

import ast
import builtins
import json
import linecache
import sys
from pathlib import Path
from types import ModuleType

from IPython.core.inputtransformer2 import TransformerManager

from nirvana_core.errors import InputError

DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
NEEDING_A_CASE = {"Study", "Panel", "Report"}


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def read_from_outside(statement: ast.AST) -> set[str]:
    """The names that a piece of code reads, and does not set itself."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):  # which reads its value before it sets a name
        return set().union(*map(read_from_outside, ast.iter_child_nodes(statement)))
    arguments = {each.arg for each in ast.walk(statement) if isinstance(each, ast.arg)}
    return _names(statement, ast.Load) - _names(statement, ast.Store) - arguments


def _needed(statements: list[ast.stmt]) -> list[ast.stmt]:
    """The definitions, the UPPER_CASE constants, and every assignment that these read, directly or through others."""
    definitions = [statement for statement in statements if isinstance(statement, DEFINITIONS)]
    wanted = set().union(*map(read_from_outside, definitions))
    needed = []
    for statement in reversed(statements):
        is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
        assigned = _names(statement, ast.Store) if is_assignment else set()
        if statement in definitions or any(name in wanted or name.isupper() for name in assigned):
            needed.append(statement)
            wanted |= read_from_outside(statement)
    return needed[::-1]


def chapter(name: str) -> ModuleType:
    """A saved notebook's imports, functions, classes and UPPER_CASE constants, with the parameters that they read.

    Its other code is not run, nor is anything that depends on its study. `name` is the notebook's file name without
    .ipynb. It is looked for wherever Python looks for a module, which in a notebook includes that notebook's folder.
    """
    candidates = [Path(folder, f"{name}.ipynb") for folder in ["", *sys.path]]
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None:
        raise InputError(f"There is no notebook {name}.ipynb beside this one.")
    cells = json.loads(file.read_text("utf-8"))["cells"]  # nbformat would take most of a second to import
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    source = "\n".join(map(TransformerManager().transform_cell, code))
    module = ModuleType(f"{file.stem} (a notebook)")
    linecache.cache[module.__name__] = (len(source), None, source.splitlines(True), module.__name__)  # for tracebacks
    for statement in _needed(ast.parse(source).body):
        available = (vars(module).keys() | vars(builtins).keys()) - NEEDING_A_CASE
        if isinstance(statement, DEFINITIONS) or read_from_outside(statement) <= available:
            exec(compile(ast.Module([statement], []), module.__name__, "exec"), vars(module))
    return module
