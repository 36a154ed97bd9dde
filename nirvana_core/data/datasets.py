"""From a source to its data as arrays, set to be split by time, by group or by row."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nirvana_core.data import images, repeats
from nirvana_core.data.arrays import Data, class_indices
from nirvana_core.data.dependence import Dependence, find_dependence, find_repeats, replayed_rows, sort_keys
from nirvana_core.data.images import load_images
from nirvana_core.data.lidar import objects
from nirvana_core.data.machines import machine_column
from nirvana_core.data.scaling import encode
from nirvana_core.data.sources import Source, is_simulation
from nirvana_core.data.tables.columns import fold
from nirvana_core.data.tables.labelled import Labelled, read_labelled
from nirvana_core.data.tables.times import time_order
from nirvana_core.errors import InputError

MAX_INPUT_CELLS = 100_000_000  # rows times inputs, where each category is one input
SCENES_A_CLASS = 3  # at least; one for each part of a split
OBJECTS_A_CLASS = 2000  # at most
FEWEST_SCENES = 12  # if a source's share of the scenes is fewer, the user's copy is a sample already, and all are used


def load(
    source: Source,
    classes: list[str] | None = None,
    image_inputs: Callable[[list[Path]], np.ndarray] | None = None,
    **table_options: Any,
) -> Data:
    """`classes` fixes the order of the classes, and `table_options` go to `read_labelled`."""
    classes = classes or []
    if source.kind == "images":
        return load_images(source, classes, image_inputs or partial(images.embed, name=source.backbone))
    if source.kind == "points":
        return load_points(source, classes)
    return load_table(source, classes, **table_options)


def load_table(source: Source, classes: list[str], **options: Any) -> Data:
    """`options` go to `read_labelled`."""
    if not source.label:
        raise InputError("Name the column to predict with --label, or with label = in a case file.")
    table = read_labelled(
        source.paths,
        source.label,
        time=source.time,
        group=source.group,
        drop=source.drop,
        keep=source.keep,
        task=source.task,
        classes=classes,
        look_for_time=source.split != "random",
        are_machines=source.names_machines,
        **options,
    )
    inputs_are_fixed = bool(options.get("schema") or options.get("keep_all"))
    if source.names_machines:
        return _log_of_machines(table)
    if table.groups is not None:
        return _as_data(table)
    if table.time is not None and source.split != "random":
        name = None if options.get("schema") else machine_column(table, excluded=source.keep)
        if name is None:
            return _in_time_order(_as_data(_noting_tags(table)), table.time)
        note = f'Column "{name}" names several machines, each with its own history. If it is an input, --keep it.'
        table = replace(table, notes=[*table.notes, note])
        return _log_of_machines(_with_group_column(table, name, stays_an_input=inputs_are_fixed))

    names, values = _compact(table)
    if source.split == "time":
        return _as_data(table).split_for(Dependence(ordered=True, replayed=replayed_rows(values, table.y)))
    if source.split == "random":  # the user vouches for the order and the groups, but a copy is still a copy
        return _as_data(table).split_for(find_repeats(values))
    for key in sort_keys(_as_sortable(table.predictions), table.y):
        names, values = [*names, options["predictions"]], np.column_stack([values, key])
    found = find_dependence(values, table.y, names, identifiers=[names.index(name) for name in table.identifiers])
    if found.column is not None:
        name = names[found.column]
        is_measured = name not in table.identifiers and table.features[name].dtype != "category"
        table = _with_group_column(table, name, stays_an_input=inputs_are_fixed or name in source.keep or is_measured)
        found = replace(found, reason=f"{found.reason[:-1]}; --split random overrides this.")
    return _as_data(table).split_for(found)


def _as_sortable(predictions: np.ndarray | None) -> list[np.ndarray]:
    """Another system's predictions as numbers, or if they are none as the codes of their sorted texts."""
    if predictions is None:
        return []
    numbers = pd.to_numeric(pd.Series(predictions), errors="coerce")
    return [numbers.to_numpy() if numbers.notna().mean() > 0.5 else pd.factorize(predictions, sort=True)[0]]


def _noting_tags(table: Labelled) -> Labelled:
    """A historian may export one row for each reading, with the sensor's tag in one column and its value in another."""
    values = list(table.features.select_dtypes("number"))
    for name, column in table.features.select_dtypes("category").items():
        if len(values) == 1 and (column.cat.codes.diff() != 0).mean() > 0.9:
            note = (
                f'The rows take turns in "{name}". If it names the sensor whose reading is in "{values[0]}", pivot the '
                "table to one row for each time and one column for each sensor, or the model sees one sensor at a time."
            )
            return replace(table, notes=[*table.notes, note])
    return table


def _compact(table: Labelled) -> tuple[list[str], np.ndarray]:
    """The inputs and identifiers with their names, as one number for each cell: a category becomes its code."""
    columns = {
        str(name): column.cat.codes if column.dtype == "category" else column for name, column in table.features.items()
    }
    columns = {**table.identifiers, **columns}
    return list(columns), np.column_stack(list(columns.values())).astype(float, copy=False)


def _with_group_column(table: Labelled, name: str, stays_an_input: bool) -> Labelled:
    """The name of a group says nothing about a new group, so it stops being an input."""
    table = replace(table, group_column=name)
    others = tuple(column for column in table.schema.fields if column.name != name)
    if name in table.features and (stays_an_input or not others):
        kind = table.taken_for[name][0]
        return replace(table, taken_for=table.taken_for | {name: (kind, "also names the groups")})
    return replace(
        table,
        features=table.features[[column.name for column in others]],
        schema=replace(table.schema, fields=others),
        taken_for=table.taken_for | {name: ("group", "its values repeat")},
    )


def _as_data(table: Labelled) -> Data:
    width = len(table.schema.input_names)
    if len(table.y) * width > MAX_INPUT_CELLS:
        widest = max(table.schema.fields, key=lambda column: column.width)
        raise InputError(
            f"{len(table.y):,} rows of {width:,} inputs are over the limit of {MAX_INPUT_CELLS:,} cells. Each category "
            f'is one input, and "{widest.name}" has {widest.width:,}. Drop that column, merge its categories, or use '
            "fewer rows."
        )
    X, indicators = encode(table.features)
    uses = [(name, use, detail) for name, (use, detail) in table.taken_for.items()]
    return Data(
        X,
        table.y,
        table.classes,
        table.features,
        groups=table.groups,
        group_names=table.text(table.group_column).map(fold).to_numpy(object) if table.group_column else None,
        group_column=table.group_column,
        indicators=indicators,
        schema=table.schema,
        notes=table.notes,
        columns=pd.DataFrame(uses, columns=["column", "taken for", "detail"]),
        file_rows=table.file_rows,
        times=table.time,
        predictions=table.predictions,
    )


def _log_of_machines(table: Labelled) -> Data:
    """It is split by time like any log. Without a time, each machine's rows are taken to span the same period."""
    assert table.group_column
    machines = table.text(table.group_column)
    uses = table.taken_for
    if table.group_column not in table.features:
        uses = uses | {table.group_column: ("machine", f"{machines.map(fold).nunique():,} machines")}
    data = replace(_as_data(replace(table, taken_for=uses)), groups=None, group_names=machines.to_numpy(object))
    if table.time is not None:
        return _in_time_order(data, table.time)
    progress = machines.groupby(machines).cumcount() / machines.groupby(machines).transform("size")
    return replace(data, ordered=True).take(np.argsort(progress.to_numpy(), kind="stable"))


def _in_time_order(data: Data, times: np.ndarray) -> Data:
    data = replace(data, ordered=True)
    machines = 0 if data.group_names is None else pd.util.hash_array(data.group_names)
    hashes = repeats.at_times(repeats.row_hashes(data.X) + pd.util.hash_array(data.y) + machines, times)
    if repeats.has_copied_rows(hashes):  # exports that overlap
        is_copy = pd.Series(hashes).duplicated().to_numpy()
        data, times = data.without_copies(is_copy), times[~is_copy]
    order = time_order(times)
    return data if (np.diff(order) > 0).all() else data.take(order)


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
