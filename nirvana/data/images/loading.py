"""A case's folder of images as a data set."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nirvana.data.arrays import Data, class_indices
from nirvana.data.cases import Case
from nirvana.data.dependence import Dependence, find_dependence, find_repeats
from nirvana.data.images.groups import read_groups
from nirvana.data.images.images import list_images


def load_images(case: Case, classes: list[str], to_inputs: Callable[[list[Path]], np.ndarray]) -> Data:
    """`to_inputs` makes the model's inputs from image files, with NaN for a file that cannot be read."""
    folder = case.paths[0]
    found = list_images(folder)
    names = pd.Series([file.relative_to(folder).as_posix() for file in found.file], name="file")
    X = to_inputs(list(found.file))
    usable = np.isfinite(X).reshape(len(X), -1).all(axis=1) & (found.label != "").to_numpy()
    y, classes = class_indices(found.label[usable], classes)
    data = Data(X[usable], y, classes, names[usable].to_frame(), file_rows=np.flatnonzero(usable) + 1)
    if not usable.all():
        example = names[~usable].iloc[0]
        data = data.noting(f"Left out {(~usable).sum()} unreadable or unlabelled image(s), such as {example}.")
    if case.group or (folder / "index.csv").exists():
        groups, notes = read_groups(folder / "index.csv", names, case.group, case.merge_groups)
        data = replace(data, notes=data.notes + notes)
        if groups is not None:
            return replace(data, groups=pd.factorize(groups)[0][usable], group_names=groups[usable])
    if case.split == "time":
        return data.split_for(Dependence(ordered=True))
    return data.split_for(find_repeats(data.X) if case.split == "random" else find_dependence(data.X, data.y))
