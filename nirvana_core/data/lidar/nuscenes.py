"""The layout of Lyft Level 5 and nuScenes: JSON tables that hold boxes in the global frame, beside the sweeps."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from nirvana_core.data.lidar.sweeps import Scenes, Sweep
from nirvana_core.errors import InputError

Record = dict[str, Any]
FIELDS = {
    "calibrated_sensor": ["sensor_token", "translation", "rotation"],
    "category": ["name"],
    "ego_pose": ["translation", "rotation"],
    "instance": ["category_token"],
    "sample": ["scene_token", "timestamp"],
    "sample_annotation": ["sample_token", "instance_token", "translation", "rotation", "size"],
    "sample_data": ["sample_token", "calibrated_sensor_token", "ego_pose_token", "filename", "is_key_frame"],
    "scene": ["name"],
    "sensor": ["channel"],
}


def find(path: Path) -> list[Path]:
    """The folders of tables at most two levels down. A test set has no boxes, so it counts only when it is alone."""
    for depth in ("", "*/", "*/*/"):
        tables = [file for name in ("scene", "sample_annotation") for file in path.glob(f"{depth}{name}.json")]
        # Kaggle's users link data to train_data, which is still one set of tables.
        if folders := list({file.parent.resolve(): file.parent for file in sorted(tables)}.values()):
            return [folder for folder in folders if not folder.name.endswith(("-test", "test_data"))] or folders
    return []


def read_table(folder: Path, name: str) -> dict[str, Record]:
    """Records by token. Unused fields are dropped while parsing, as a table may have millions of records."""
    file, fields = folder / f"{name}.json", ["token", *FIELDS[name]]
    try:
        records = json.loads(file.read_bytes(), object_hook=lambda record: {key: record[key] for key in fields})
        return {record["token"]: record for record in records}
    except FileNotFoundError as error:
        raise InputError(f"The table {file} is missing. Unpack the data set's tables again.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is not a JSON list of records with {', '.join(fields)}. Unpack the data set's tables again."
        ) from error


def locate(folder: Path, filename: str) -> Path:
    """Where a sweep belongs. Kaggle keeps lidar/ as train_lidar/, beside the tables in train_data/."""
    names = (folder.name.removesuffix("data") + filename, filename)
    candidates = [root / name for root in (folder.parent, folder.parent.parent, folder) for name in names]
    return next((path for path in candidates if path.parent.is_dir()), folder.parent / filename)


def rotation(quaternions: Any) -> np.ndarray:
    return Rotation.from_quat(quaternions, scalar_first=True).as_matrix()


def sweep(file: Path, ego: Record, mount: Record, boxes: list[Record], labels: list[str]) -> Sweep:
    """One sweep, with its boxes taken from the global frame, through the vehicle's, to the LIDAR's."""
    centres = np.array([box["translation"] for box in boxes], dtype=float)
    rotations = rotation([box["rotation"] for box in boxes])
    for pose in (ego, mount):
        inverse = rotation(pose["rotation"]).T
        centres = (centres - pose["translation"]) @ inverse.T
        rotations = inverse @ rotations
    sizes = np.array([box["size"] for box in boxes], dtype=float)[:, [1, 0, 2]]  # the tables put width first
    return Sweep(file, 5, labels, [box["instance_token"] for box in boxes], centres, sizes, rotations)


def read_scenes(folder: Path) -> Scenes:
    """The annotated sweeps of the roof LIDAR, by scene and in time order."""
    tables = {name: read_table(folder, name) for name in FIELDS}

    def follow(record: Record, name: str) -> Record:
        """The record of the table `name` that this record refers to."""
        token = record[f"{name}_token"]
        if token not in tables[name]:
            raise InputError(f"{folder / name}.json has no record {token}. Use tables that are all of one release.")
        return tables[name][token]

    annotations = defaultdict(list)
    for box in tables["sample_annotation"].values():
        annotations[follow(box, "sample")["token"]].append(box)
    recordings = {
        record["sample_token"]: record
        for record in tables["sample_data"].values()
        if record["is_key_frame"] and follow(follow(record, "calibrated_sensor"), "sensor")["channel"] == "LIDAR_TOP"
    }
    scenes: Scenes = {}
    for token in sorted(annotations, key=lambda token: tables["sample"][token]["timestamp"]):
        if token not in recordings:
            raise InputError(f"{folder / 'sample_data.json'} has no LIDAR_TOP sweep of sample {token}. Restore it.")
        record, boxes = recordings[token], annotations[token]
        labels = [follow(follow(box, "instance"), "category")["name"] for box in boxes]
        ego, mount = follow(record, "ego_pose"), follow(record, "calibrated_sensor")
        scene = scenes.setdefault(follow(tables["sample"][token], "scene")["name"], [])
        try:
            scene.append(sweep(locate(folder, record["filename"]), ego, mount, boxes, labels))
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(f"Sample {token} in {folder} has a malformed box or pose. Restore the tables.") from error
    return scenes
