"""Where a data set's files are, which column is its label, and how to split it."""

import glob
import os
import re
import typing
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, Self

from nirvana_core.errors import TASKS, InputError
from nirvana_core.storage import SIMULATED, SIMULATED_SCENE, data_folder

BACKBONE = "timm/resnet18.a1_in1k"
CHOICES: dict[str, tuple[Any, ...]] = {
    "backbone": (BACKBONE, "timm/vgg16.tv_in1k"),
    "kind": ("table", "images", "points"),
    "split": ("auto", "time", "random"),
    "scale": ("none", "minmax", "standard"),
    "task": TASKS,
}
EXAMPLES = {str: '"text"', list: '["a", "b"]', dict: "{ key = value }", float: "0.5", bool: "true"}


@dataclass(frozen=True, kw_only=True)
class Source:
    """The options of `nirvana fit` that say how to read the data."""

    kind: str = "table"
    data: list[str] = field(default_factory=list)  # paths, which are under NIRVANA_DATA unless they are absolute
    label: str | None = None
    time: str | None = None
    group: str | None = None
    drop: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)  # columns that are inputs as written, whatever they look like
    split: str = "auto"
    scale: str = "standard"
    task: str | None = None
    tolerance: float | None = None
    merge_classes: dict[str, str] = field(default_factory=dict)  # old name to new name; "" leaves a class out
    merge_groups: dict[str, str] = field(default_factory=dict)
    share: float = 1.0  # of a LIDAR set's scenes
    backbone: str = BACKBONE  # the pretrained network on huggingface.co whose features stand for an image

    def __post_init__(self) -> None:
        for key in fields(self):
            _check_type(key.name, getattr(self, key.name), key.type)
        for name, options in CHOICES.items():
            if getattr(self, name) not in options:
                listed = ", ".join(filter(None, options))
                raise InputError(f'{name} cannot be "{getattr(self, name)}". Choose from: {listed}.')
        if self.tolerance is not None and not self.tolerance > 0:
            raise InputError(f"The tolerance must be above 0, not {self.tolerance}.")

    @property
    def names_machines(self) -> bool:
        """Whether the groups are the machines of one log."""
        return bool(self.group and (self.time or self.split == "time") and self.split != "random")

    @property
    def paths(self) -> list[Path]:
        return [data_folder() / entry for entry in self.data]

    def found_in(self, folder: Path) -> Self:
        """With the files that its names and patterns stand for in `folder`, and the kind of data that these hold."""
        paths = [path for entry in self.data for path in _matching(entry, folder)]
        kind = self.kind
        if any(path.is_dir() for path in paths):
            from nirvana_core.data.lidar.objects import is_lidar

            if len(set(paths)) > 1:
                raise InputError("Give one folder of images or LIDAR sweeps, or else table files.")
            kind = "points" if is_lidar(paths[0]) else "images"
        return replace(self, data=[str(path) for path in paths], kind=kind)


def _check_type(key: str, value: object, annotation: Any) -> None:
    """Settings may come from a file that was written by hand, so they may be of any type."""
    allowed = typing.get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    kinds = tuple(typing.get_origin(kind) or kind for kind in allowed)
    fits = isinstance(value, kinds) or (float in kinds and isinstance(value, int))
    if not fits or (isinstance(value, list) and not all(isinstance(entry, str) for entry in value)):
        raise InputError(f"{key} cannot be {value!r}. Write it like this: {key} = {EXAMPLES[kinds[0]]}")


def is_simulation(path: Path) -> bool:
    if path.is_file():
        from nirvana_core.data.lidar.objects import is_cropped, scenes_in

        return is_cropped(path) and any(scene.startswith(SIMULATED_SCENE) for scene in scenes_in(path))
    # The path may be that of the simulation's tables, of the simulation, or of the folder above it.
    root = path.resolve().parent if (path / "scene.json").exists() else path
    return any((folder / SIMULATED).exists() for folder in (root, *path.glob("*/")))


def _matching(entry: str, folder: Path) -> list[Path]:
    """The paths that a name or pattern stands for. Numbers in names sort by value, so log2 comes before log10."""
    entry = os.path.expanduser(entry)  # noqa: PTH111 (a pattern is no Path)
    matches = [entry] if (folder / entry).exists() else glob.glob(entry, root_dir=folder)  # noqa: PTH207
    if not matches:
        raise InputError(f"There is no file or folder {folder / entry}.")
    matches.sort(key=lambda match: re.sub(r"\d+", lambda digits: digits[0].zfill(20), match))
    return [(folder / match).resolve() for match in matches]
