"""KITTI's object and tracking layouts: text files that hold boxes in the rectified camera frame, beside the sweeps."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nirvana_core.data.lidar.sweeps import Scenes, Sweep
from nirvana_core.errors import InputError

OBJECT, TRACKING = "label_2", "label_02"
# KITTI lost these sweeps while recording, so no copy of the tracking set has them.
LOST = {("0001", f"{frame:06}") for frame in range(177, 181)}


class LabelledBox(NamedTuple):
    frame: str
    track: str
    name: str
    numbers: np.ndarray  # height, width, length, the centre of the bottom face, and the turn about the camera's y


def find(path: Path) -> list[Path]:
    """The folders of labels in `path` or in its training/ folder."""
    return [root / name for root in (path, path / "training") for name in (OBJECT, TRACKING) if (root / name).is_dir()]


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError as error:
        raise InputError(f"{file} is missing. Unpack the KITTI archive that holds {file.parent.name}/.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8, or restore KITTI's own file.") from error


def camera_to_sensor(file: Path) -> np.ndarray:
    """The (4, 4) transform from the rectified camera frame to the LIDAR's, from a calibration file."""
    lines = [line.replace(":", " ").split() for line in read_text(file).lower().splitlines()]
    entries = {words[0]: words[1:] for words in lines if words}
    rectify, mount = np.eye(4), np.eye(4)
    try:
        rectify[:3, :3] = np.array(entries.get("r0_rect") or entries["r_rect"], float).reshape(3, 3)
        mount[:3] = np.array(entries.get("tr_velo_to_cam") or entries["tr_velo_cam"], float).reshape(3, 4)
        return np.linalg.inv(np.asarray_chkfinite(rectify @ mount))
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{file} needs R0_rect (or R_rect) with 9 numbers and Tr_velo_to_cam (or Tr_velo_cam) with 12. "
            "Restore KITTI's own file."
        ) from error


def read_labels(file: Path) -> list[LabelledBox]:
    """The boxes of one frame (object layout) or of one sequence (tracking layout)."""
    tracking = file.parent.name == TRACKING
    labels = []
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if not (words := line.split()):
            continue
        try:
            if not tracking:  # such a line lacks the frame and the track that a tracking line begins with
                words = [file.stem, str(number), *words]
            frame, track, name, *values = words
            if name.casefold() == "dontcare":
                continue
            numbers = np.asarray_chkfinite(values, float)[7:14]
            if len(values) not in (14, 15):  # a detector's output ends in a score
                raise ValueError
            labels.append(LabelledBox(f"{int(frame):06}" if tracking else frame, f"{file.stem}/{track}", name, numbers))
        except ValueError as error:
            expected = "a frame, a track, a class" if tracking else "a class"
            raise InputError(
                f"Line {number} of {file} is not {expected} and 14 numbers, with spaces between. Correct or remove it."
            ) from error
    return labels


def sweep(file: Path, labels: list[LabelledBox], to_sensor: np.ndarray) -> Sweep:
    """One sweep, with its boxes taken from the camera's frame, whose y points down, to the LIDAR's."""
    height, width, length, x, y, z, turn = np.array([label.numbers for label in labels]).T
    centres = np.column_stack([x, y - height / 2, z]) @ to_sensor[:3, :3].T + to_sensor[:3, 3]
    axes = np.array([[[c, s, 0], [0, 0, -1], [-s, c, 0]] for c, s in zip(np.cos(turn), np.sin(turn), strict=True)])
    return Sweep(
        file,
        columns=4,
        labels=[label.name for label in labels],
        tracks=[label.track for label in labels],
        centres=centres,
        sizes=np.column_stack([length, width, height]),
        rotations=to_sensor[:3, :3] @ axes,
    )


def recording_days(root: Path, frames: list[str]) -> list[str]:
    """A name for the day on which each frame was recorded. KITTI calibrated its sensors anew on each day."""
    days: dict[bytes, str] = {}
    calibrations = (camera_to_sensor(root / "calib" / f"{frame}.txt").round(6) + 0 for frame in frames)
    return [days.setdefault(calibration.tobytes(), f"day-{len(days) + 1}") for calibration in calibrations]


def drives(root: Path, frames: list[str]) -> list[str]:
    """The drive of each frame of the object set, by the devkit's mapping. Without that, its recording day."""
    folders = [base / devkit / "mapping" for base in (root, root.parent) for devkit in ("", "devkit", "devkit_object")]
    mapping = next((folder for folder in folders if folder.is_dir()), None)
    if mapping is None:
        days = recording_days(root, frames)
        warnings.warn(
            f"Frames are grouped by their {len(set(days))} recording day(s). With the mapping/ folder of the object "
            f"devkit in {root.parent} they would be grouped by drive, which gives more groups and narrower intervals.",
            stacklevel=2,
        )
        return days
    order = read_text(mapping / "train_rand.txt").replace(",", " ").split()
    recordings = read_text(mapping / "train_mapping.txt").split()[1::3]
    try:
        return [recordings[int(order[int(frame)]) - 1].removesuffix("_sync") for frame in frames]
    except (ValueError, IndexError) as error:
        raise InputError(f"{mapping} does not cover the frames in {root}. Restore it, or move it away.") from error


def read_scenes(folder: Path) -> Scenes:
    """The labelled sweeps, by drive (object layout) or by sequence (tracking layout)."""
    root = folder.parent
    tracking = folder.name == TRACKING
    files = sorted(folder.glob("[!.]*.txt"))
    stems = [file.stem for file in files]
    scenes: Scenes = {}
    for file, scene in zip(files, stems if tracking else drives(root, stems), strict=True):
        to_sensor = camera_to_sensor(root / "calib" / file.name)
        velodyne = root / "velodyne" / (file.stem if tracking else "")
        frames = defaultdict(list)
        for label in read_labels(file):
            frames[label.frame].append(label)
        for frame in sorted(frames):
            points = velodyne / f"{frame}.bin"
            if (scene, frame) in LOST and not points.exists():
                warnings.warn(f"KITTI's tracking set lacks {points}. Its boxes are left out.", stacklevel=2)
            else:
                scenes.setdefault(scene, []).append(sweep(points, frames[frame], to_sensor))
    return scenes
