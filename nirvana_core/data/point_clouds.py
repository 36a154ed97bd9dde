"""A source's LIDAR objects as a data set, grouped by the drive or scene that they come from."""

import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

from nirvana_core.data.arrays import Data, class_indices
from nirvana_core.data.lidar import objects
from nirvana_core.data.sources import Source, is_simulation
from nirvana_core.errors import InputError

SCENES_A_CLASS = 3  # at least; one for each part of a split
OBJECTS_A_CLASS = 2000  # at most
FEWEST_SCENES = 12  # if a source's share of the scenes is fewer, the user's copy is a sample already, and all are used


def load_points(source: Source, classes: list[str]) -> Data:
    """What the readers warn about becomes the data's notes."""
    with warnings.catch_warnings(record=True) as reported:
        warnings.simplefilter("always", UserWarning)
        data = _load(source, classes, source.paths[0])
    warned = dict.fromkeys(str(entry.message) for entry in reported if entry.category is UserWarning)
    return replace(data, notes=[*data.notes, *warned])


def _load(source: Source, classes: list[str], folder: Path) -> Data:
    found = objects.read_objects(folder, source.share)
    if source.share < 1 and found.scene.nunique() < FEWEST_SCENES:
        found = objects.read_objects(folder)
    found["label"] = found.label.replace(source.merge_classes)
    found = found[(found.label != "") & (found.points.map(len) >= objects.FEWEST_POINTS)]
    scene_counts = found.groupby("label").scene.nunique()
    notes = [
        f'Left out the class "{label}": its objects are in {count} drive(s) or scene(s), too few to split.'
        for label, count in scene_counts[scene_counts < SCENES_A_CLASS].items()
    ]
    if is_simulation(folder):
        notes.append("These sweeps are simulated, so the results say nothing about real ones.")
    found = found[found.label.map(scene_counts) >= SCENES_A_CLASS]
    if found.label.nunique() < 2:
        raise InputError(
            f"{folder} has too few objects to split: two classes must each have objects of {objects.FEWEST_POINTS} "
            f"points in {SCENES_A_CLASS} drives or scenes. Scenes per class: {scene_counts.to_dict()}."
        )
    sampled = found.sample(frac=1, random_state=0).groupby("label").head(OBJECTS_A_CLASS).sort_index()
    X, found = objects.clouds(sampled)
    y, classes = class_indices(found.label, classes)
    return Data(
        X,
        y,
        classes,
        found[["scene", "frame", "track"]],
        groups=pd.factorize(found.scene)[0],
        group_names=found.scene.to_numpy(object),
        notes=notes,
        file_rows=found.index.to_numpy() + 1,
    )
