"""The page of Python names, read from the source text so that TensorFlow need not be imported."""

import ast
from pathlib import Path

import nirvana
from nirvana.publish.notebooks import PACKAGE
from nirvana.publish.pages.blocks import code

Definition = ast.FunctionDef | ast.ClassDef


def _public(body: list[ast.stmt]) -> list[Definition]:
    return [node for node in body if isinstance(node, Definition) and not node.name.startswith("_")]


def _signature(name: str, node: Definition) -> str:
    if isinstance(node, ast.ClassDef):
        constructors = [each for each in node.body if isinstance(each, ast.FunctionDef) and each.name == "__init__"]
        if constructors:
            return _signature(name, constructors[0])
        fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        parts = [ast.unparse(each.target) + (f"={ast.unparse(each.value)}" if each.value else "") for each in fields]
        return f"{name}({', '.join(parts)})"
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return name
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"{name}({ast.unparse(node.args).removeprefix('self').removeprefix(', ')})"


def _docstring(node: Definition | ast.Module) -> list[str]:
    paragraphs = (ast.get_docstring(node) or "").split("\n\n")
    return [code(text) if text.lstrip().startswith(">>>") else text for text in paragraphs]


def _entry(name: str, node: Definition) -> list[str]:
    return [code(_signature(name, node)), *_docstring(node)]


def _source(module: str) -> Path:
    path = PACKAGE.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def python_reference() -> str:
    blocks = ["# Python reference", "Every name that `nirvana` offers, with its own documentation."]
    for name, module in nirvana.PUBLIC_NAMES.items():
        if not _source(module).exists():
            continue
        tree = ast.parse(_source(module).read_text("utf-8"))
        blocks.append(f"## `{name}`")
        definition = next((node for node in _public(tree.body) if node.name == name), None)
        blocks += _entry(f"nirvana.{name}", definition) if definition else _docstring(tree)
        if not isinstance(definition, ast.FunctionDef):  # a class has methods, and a module has functions
            for member in _public((definition or tree).body):
                blocks += [f"### `{name}.{member.name}`", *_entry(f"{name}.{member.name}", member)]
    return "\n\n".join(blocks) + "\n"
