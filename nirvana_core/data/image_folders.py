"""A folder of images as a data set, with the groups that its index.csv names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nirvana_core.data.arrays import Data, class_indices
from nirvana_core.data.dependence import Dependence, find_dependence, find_repeats
from nirvana_core.data.images import list_images
from nirvana_core.data.sources import Source
from nirvana_core.data.tables.categories import respell
from nirvana_core.data.tables.columns import find_column, fold
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.errors import InputError

COLUMNS = ("drive", "group")


def _path_endings(file: str) -> list[str]:
    """The path, and what is left of it without one, two or more of its first folders."""
    parts = fold(file).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _images_meant(entries: Sequence[str], names: Sequence[str], index: Path) -> list[str | None]:
    """The image that each entry of the index names, or None.

    An entry may be a whole path, with either kind of slash, or just enough of its end to tell the images apart.
    """
    by_ending: dict[str, list[str]] = {}
    for name in names:
        for ending in _path_endings(name):
            by_ending.setdefault(ending, []).append(name)
    whole_paths = {_path_endings(name)[0] for name in names}
    exact = set(names)

    def meant(entry: str) -> str | None:
        if entry in exact:
            return entry
        own, *shorter = _path_endings(entry.removeprefix("./").removeprefix(".\\"))
        found = by_ending.get(own) or next((by_ending[ending] for ending in shorter if ending in whole_paths), [])
        if len(found) > 1:
            raise InputError(f'{index}: "{entry}" may be {found[0]} or {found[1]}. Write it as one of these.')
        return found[0] if found else None

    return list(map(meant, entries))


def read_groups(
    index: Path, names: pd.Series, column: str | None, merge: Mapping[str, str]
) -> tuple[np.ndarray | None, list[str]]:
    """The group's name for each image in `names`, and notes. An image with no group gets one of its own.

    `column` is the index's column of groups, if it has an unusual name. `merge` renames groups, to join them.
    """
    table = pd.concat(read_chunks(index, ["file", *([column] if column else COLUMNS)]))
    column = column or next((name for name in COLUMNS if name in map(fold, table.columns)), None)
    if column is None:
        return None, [f'{index.name} has no column "group" or "drive", so each image is split on its own.']
    entries, groups = (table[find_column(name, list(table.columns), str(index))] for name in ("file", column))
    listed = pd.DataFrame(
        {
            "image": _images_meant(entries.tolist(), names.tolist(), index),
            "group": respell(groups.replace(dict(merge))).map(fold).tolist(),
            "entry": entries.tolist(),
        }
    )
    strays = listed.entry[listed.image.isna() & (listed.entry != "")]
    unlisted = names[~names.isin(listed.image)]
    if len(strays) and len(unlisted):
        raise InputError(
            f'{index} lists "{strays.iloc[0]}", which is no image here, and lacks "{unlisted.iloc[0]}". '
            "Write each file in the second way."
        )
    listed = listed[listed.group != ""].dropna().drop_duplicates(["image", "group"])
    if len(twice := listed.image[listed.image.duplicated()]):
        raise InputError(f'{index} puts "{twice.iloc[0]}" in two groups. Keep one of its lines.')
    found = names.map(listed.set_index("image").group)
    alone = names[found.isna()]
    notes = [f"{len(alone)} image(s) have no group in {index.name}, such as {alone.iloc[0]}."] if len(alone) else []
    own_groups = " " + names  # no listed group has a space in it
    return found.astype(object).fillna(own_groups).to_numpy(object), notes


def load_images(source: Source, classes: list[str], to_inputs: Callable[[list[Path]], np.ndarray]) -> Data:
    """`to_inputs` makes the model's inputs from image files, with NaN for a file that cannot be read."""
    folder = source.paths[0]
    found = list_images(folder)
    names = pd.Series([file.relative_to(folder).as_posix() for file in found.file], name="file")
    X = to_inputs(list(found.file))
    usable = np.isfinite(X).reshape(len(X), -1).all(axis=1) & (found.label != "").to_numpy()
    y, classes = class_indices(found.label[usable], classes)
    data = Data(X[usable], y, classes, names[usable].to_frame(), file_rows=np.flatnonzero(usable) + 1)
    if not usable.all():
        example = names[~usable].iloc[0]
        data = data.noting(f"Left out {(~usable).sum()} unreadable or unlabelled image(s), such as {example}.")
    if source.group or (folder / "index.csv").exists():
        groups, notes = read_groups(folder / "index.csv", names, source.group, source.merge_groups)
        data = replace(data, notes=data.notes + notes)
        if groups is not None:
            return replace(data, groups=pd.factorize(groups)[0][usable], group_names=groups[usable])
    if source.split == "time":
        return data.split_for(Dependence(ordered=True))
    return data.split_for(find_repeats(data.X) if source.split == "random" else find_dependence(data.X, data.y))
