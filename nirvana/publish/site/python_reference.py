"""The page of Python names, read from the source text so that TensorFlow need not be imported."""

import ast
import re
import textwrap

import nirvana
from nirvana import PACKAGE
from nirvana.publish.pages.blocks import code

Definition = ast.FunctionDef | ast.ClassDef


def _is_public(node: Definition) -> bool:
    """As in Sphinx, ":meta private:" in a docstring hides a name that only our own modules use."""
    is_setter = any(ast.unparse(decorator).endswith(".setter") for decorator in node.decorator_list)
    return not (node.name.startswith("_") or is_setter or ":meta private:" in (ast.get_docstring(node) or ""))


def _public(body: list[ast.stmt]) -> list[Definition]:
    return [node for node in body if isinstance(node, Definition) and _is_public(node)]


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
    return f"{name}({re.sub(r'^(self|cls)(, |$)', '', ast.unparse(node.args))})"


def _docstring(node: Definition | ast.Module) -> list[str]:
    paragraphs = (ast.get_docstring(node) or "").split("\n\n")
    return [code(text) if text.lstrip().startswith(">>>") else text for text in paragraphs]


def _entry(name: str, node: Definition) -> list[str]:
    return [code(textwrap.fill(_signature(name, node), 80, subsequent_indent="    ")), *_docstring(node)]


def _parsed(module: str) -> ast.Module:
    path = PACKAGE.parent.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8"))


def _offered_by(module: str) -> list[Definition]:
    """What a module defines. A folder of modules offers what its `__init__.py` imports from them."""
    found = _public(_parsed(module).body)
    for node in ast.walk(_parsed(module)):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(f"{module}."):
            imported = {alias.name for alias in node.names}
            found += [each for each in _public(_parsed(node.module).body) if each.name in imported]
    return found


def python_reference() -> str:
    blocks = ["# Python reference", "Every name that `nirvana` offers, and the `Trial` that an experiment is given."]
    for name, module in (nirvana.PUBLIC_NAMES | {"Trial": "nirvana.study.trials"}).items():
        offered = _offered_by(module)
        definition = next((node for node in offered if node.name == name), None)
        blocks.append(f"## `{name}`")
        blocks += _entry(name, definition) if definition else _docstring(_parsed(module))
        if not isinstance(definition, ast.FunctionDef):  # a class has methods, and a module has functions
            for member in _public(definition.body) if definition else offered:
                blocks += [f"### `{name}.{member.name}`", *_entry(f"{name}.{member.name}", member)]
    return "\n\n".join(blocks) + "\n"
