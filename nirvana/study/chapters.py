"""Importing a notebook's experiments without running it, so that the panel uses the very code that a reader sees."""

import ast
import sys
from pathlib import Path
from types import ModuleType

import nbformat
from IPython.core.inputtransformer2 import TransformerManager

from nirvana_core.errors import InputError

DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def _is_definition(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, ast.Name) and target.id.isupper() for target in statement.targets)
    return isinstance(statement, DEFINITIONS)


def chapter(name: str) -> ModuleType:
    """The imports, functions, classes and UPPER_CASE constants of a saved notebook. Its other code is not run.

    `name` is the notebook's file name without .ipynb. It is looked for wherever Python looks for a module, which in a
    notebook includes that notebook's own folder.
    """
    candidates = [Path(folder, f"{name}.ipynb") for folder in ["", *sys.path]]
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None:
        raise InputError(f"There is no notebook {name}.ipynb beside this one.")
    module = ModuleType(f"{file.stem} (a notebook)")
    for cell in nbformat.read(file, as_version=4).cells:
        if cell.cell_type == "code":
            statements = ast.parse(TransformerManager().transform_cell(cell.source)).body
            definitions = ast.Module([statement for statement in statements if _is_definition(statement)], [])
            exec(compile(definitions, module.__name__, "exec"), vars(module))
    return module
