"""What can be told about a notebook without running it: its parameters, its cases and the files that it uses."""

import ast
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nirvana import PACKAGE
from nirvana.cases import Case
from nirvana.study import members
from nirvana_core.errors import InputError, suggest

KINDS = ("table", "images", "points", "panel")
ADVICE_ON_SHARED_NAMES = "Each figure and table needs a name of its own, and a second verdict on a claim a variant."


def shipped(name: str) -> Path:
    """The project's folder of notebooks or docs. A wheel has it inside the package, and a clone beside it."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name


def _value(expression: ast.expr) -> Any:
    """A literal's value. Of anything else, only the source text can be known."""
    try:
        return json.loads(json.dumps(ast.literal_eval(expression)))
    except ValueError, TypeError:
        return ast.unparse(expression)


@dataclass(frozen=True)
class Notebook:
    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Notebook:
        try:
            content = json.loads(path.read_text("utf-8"))
            for cell in content["cells"]:
                cell["source"] = "".join(cell["source"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a readable notebook ({error}). Repair it, or move it away.") from error
        return cls(path, content)

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def code(self) -> str:
        return "\n".join(cell["source"] for cell in self.content["cells"] if cell["cell_type"] == "code")

    @property
    def parameters(self) -> dict[str, Any]:
        """The names in the cell tagged "parameters", with the values that the notebook was saved with."""
        tagged = [cell for cell in self.content["cells"] if "parameters" in cell["metadata"].get("tags", [])]
        source = re.sub(r"(?m)^[%!].*", "", tagged[0]["source"]) if tagged else ""
        try:
            statements = ast.parse(source).body
        except SyntaxError as error:
            raise InputError(f"The parameters cell of {self.path.name} is not valid Python: {error}.") from error
        found: dict[str, Any] = {}
        for statement in statements:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                for target in targets:
                    found |= _assigned(target, statement.value)
        return found

    @property
    def items(self) -> set[str]:
        """The files of those figures and tables whose names are written out in the code."""
        calls = re.findall(r"""(?m)^report\.(figure|table)\(\s*["']([\w.-]+)["']\s*,""", self.code)
        return {f"figures/{name}.png" if kind == "figure" else f"tables/{name}.csv" for kind, name in calls}

    def runs_on(self, case: Case) -> bool:
        default = ["points"] if self.name.startswith("lidar") else ["table", "images"]
        kinds = self.content["metadata"].get("nirvana", {}).get("cases", default)
        for kind in kinds:
            if kind not in KINDS:
                raise InputError(
                    f'The metadata of {self.path.name} names "{kind}". {suggest(kind, KINDS, "The kinds")}'
                )
        return ("panel" if case == members.CASE else case.kind) in kinds

    def files_used(self, settings: str = "") -> dict[Path, str]:
        """The files beside the notebook that its code or `settings` name, directly or through each other.

        Each comes with what an edit would change: the code of a notebook or module, or another file's size and date.
        """
        neighbours = [path for path in files_beside(self.path.parent) if path != self.path]
        used: dict[Path, str] = {}
        texts = [self.code, settings]
        while texts:
            text = texts.pop()
            for path in neighbours:
                if path not in used and _is_named(path.relative_to(self.path.parent), text):
                    used[path] = _state(path)
                    texts.append(used[path])
        return dict(sorted(used.items()))


def _assigned(target: ast.expr, value: ast.expr) -> dict[str, Any]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return {ast.unparse(name): _value(part) for name, part in zip(target.elts, value.elts, strict=False)}
    return {target.id: _value(value)} if isinstance(target, ast.Name) else {}


def _is_named(file: Path, code: str) -> bool:
    """A module is named by any word of the code. Another file is named only inside a string or by `%run`."""
    stem = re.escape(Path(file.parts[0]).stem)
    before = r"\b" if file.suffix == ".py" else r"""(["'/]|%run +)"""
    return bool(re.search(rf"{before}{stem}\b", code))


def _state(file: Path) -> str:
    if file.suffix == ".ipynb":
        return Notebook.read(file).code
    if file.suffix == ".py":
        return file.read_text("utf-8", errors="replace")
    return f"{file.stat().st_size} {file.stat().st_mtime_ns}"


def files_beside(folder: Path) -> Iterator[Path]:
    """The files in a folder of notebooks and in its folders of modules, apart from hidden ones and bytecode."""
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            yield path
        elif any(path.glob("*.py")):
            yield from sorted(path.rglob("*.py"))


def read_notebooks(folder: Path) -> list[Notebook]:
    """All but those that JupyterLab has made and nobody has named yet."""
    files = [file for file in sorted(folder.glob("[!.]*.ipynb")) if not re.fullmatch(r"Untitled\d*", file.stem)]
    if not files:
        raise InputError(f"There are no notebooks in {folder}. `nirvana notebooks {folder}` puts copies there.")
    return [Notebook.read(file.resolve()) for file in files]


def refuse_shared_items(notebooks: list[Notebook]) -> None:
    """Two of a case's notebooks, such as a chapter and its copy, must not write the same file."""
    for first, second in itertools.combinations(notebooks, 2):
        if shared := sorted(first.items & second.items):
            both = f"Both {first.path.name} and {second.path.name} write {shared[0]}"
            raise InputError(f"{both}. {ADVICE_ON_SHARED_NAMES}")
