"""The points of each labelled object in a LIDAR data set, and those points as a network's input."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from nirvana_core.cache import cached
from nirvana_core.data.lidar import kitti, nuscenes
from nirvana_core.data.lidar.sweeps import Scenes, Sweep
from nirvana_core.errors import InputError, MissingData
from nirvana_core.parallel import each
from nirvana_core.storage import Destination

POINTS = 333
FEWEST_POINTS = 20
SCENES_AT_ONCE = 16  # `each` runs ahead of a slow consumer without limit, so it is given this many at a time
SCHEMA = pa.schema(
    {
        "label": pa.string(),
        "points": pa.large_list(pa.list_(pa.float32(), 3)),
        "scene": pa.string(),
        "frame": pa.string(),
        "track": pa.string(),
        "box": pa.list_(pa.float64(), 7),
    }
)


def is_cropped(path: Path) -> bool:
    """Whether this is a file that `write_objects` wrote."""
    try:
        return path.is_file() and set(SCHEMA.names) <= set(pq.read_schema(path).names)
    except pa.ArrowInvalid, OSError:
        return False


def scenes_in(cropped: Path) -> list[str]:
    return pq.read_table(cropped, columns=["scene"])["scene"].unique().to_pylist()


def is_lidar(path: Path | str) -> bool:
    """Whether `read_objects` knows the layout."""
    path = Path(path)
    return is_cropped(path) or bool(kitti.find(path) or nuscenes.find(path))


def read_scenes(path: Path) -> Scenes:
    """The labelled sweeps of a folder in any known layout."""
    if not path.exists():
        raise MissingData(f"{path} does not exist. Give the folder of a Lyft, nuScenes or KITTI data set.")
    found = [(layout, folder) for layout in (kitti, nuscenes) for folder in layout.find(path.resolve())]
    if not found:
        raise InputError(
            f"{path} has no known LIDAR layout. Give a Lyft or nuScenes folder (JSON tables such as scene.json, at "
            "most two levels down), or a KITTI folder (velodyne/, calib/, and label_2/ or label_02/, in it or in "
            "training/)."
        )
    if len(found) > 1:
        names = ", ".join(str(folder) for _, folder in found)
        raise InputError(f"{path} holds several sets of labels: {names}. Give a folder that holds only one.")
    layout, folder = found[0]
    if not (scenes := layout.read_scenes(folder)):
        raise InputError(f"{folder} has no labelled boxes. Give the data set's training part.")
    return scenes


def choose_scenes(scenes: Sequence[str], share: float) -> list[str]:
    """A fixed share of the scenes, at least one. A smaller share is part of a larger one, so its crops are reused."""
    if not 0 < share <= 1:
        raise InputError(f"The share of scenes is {share}. Give a number above 0 and at most 1, such as 0.1.")
    shuffled = np.random.default_rng(0).permutation(sorted(scenes)).tolist()
    return sorted(shuffled[: max(1, round(share * len(scenes)))])


def file_stamp(sweep: Sweep) -> tuple[int, ...]:
    """Report a missing or cut file, and return a stamp that changes whenever the file does."""
    if not sweep.file.is_file():
        raise InputError(f"The sweep {sweep.file} is missing. Unpack the data set's LIDAR files there.")
    status = sweep.file.stat()
    if spare := status.st_size % (4 * sweep.columns):
        warnings.warn(f"{sweep.file} ends in a partial point. Its last {spare} bytes are left out.", stacklevel=2)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cached
def crop_scene(scene: str, sweeps: list[Sweep], stamps: list[tuple[int, ...]]) -> pd.DataFrame:
    """One scene's objects. `stamps` only serves the cache's key."""
    rows = [
        (label, points, scene, sweep.file.stem, track, box)
        for sweep in sweeps
        for label, points, track, box in zip(sweep.labels, sweep.crops(), sweep.tracks, sweep.boxes(), strict=True)
    ]
    return pd.DataFrame(rows, columns=SCHEMA.names)


def stream_objects(path: Path, share: float, progress: bool | None) -> Iterator[pd.DataFrame]:
    """The objects of one scene after another."""
    scenes = read_scenes(path)
    # Looking at all files first finds a missing one before the long work, and warns on a cache hit too.
    jobs = [
        (name, scenes[name], [file_stamp(sweep) for sweep in scenes[name]])
        for name in choose_scenes(list(scenes), share)
    ]
    hidden = None if progress is None else not progress  # with None, tqdm shows only on a terminal
    with tqdm(desc="Cropping", total=len(jobs), unit="scene", disable=hidden, leave=False) as bar:
        for start in range(0, len(jobs), SCENES_AT_ONCE):
            for objects in each(lambda job: crop_scene(*job), jobs[start : start + SCENES_AT_ONCE]):
                bar.update()
                yield objects


def read_objects(path: Path | str, share: float = 1.0, progress: bool | None = None) -> pd.DataFrame:
    """One row per labelled box, empty ones too, from a Lyft, nuScenes or KITTI folder or a `write_objects` file.

    Columns: label; points, (n, 3) float32 in the sensor's frame with z up, in scan order; scene; frame, the sweep's
    name; track, shared by the boxes of one physical object where the layout tells; and box (centre, length, width,
    height, yaw). `share` takes a fixed share of the scenes. By default, progress shows only on a terminal.
    """
    path = Path(path)
    if not is_cropped(path):
        return pd.concat(stream_objects(path, share, progress), ignore_index=True)
    table = pq.read_table(path, filters=[("scene", "in", choose_scenes(scenes_in(path), share))])
    points = [np.array(cell.values.flatten()).reshape(-1, 3) for cell in table["points"]]
    return table.drop_columns("points").to_pandas().assign(points=pd.Series(points, dtype=object))[SCHEMA.names]


def write_objects(path: Path, out: Path, share: float = 1.0, progress: bool | None = None) -> Path:
    """Stream a folder's objects into one Parquet file, a scene at a time. It replaces only an earlier such file."""
    out = out.expanduser()
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give the name of the file to write, such as objects.parquet.")
    is_ours = is_cropped(out) and pq.read_schema(out).names == SCHEMA.names and not pq.read_schema(out).metadata
    destination = Destination(out.parent, f"objects-{out.name}", also_ours=[out.name] if is_ours else [])
    destination.check([out.name])
    with destination.writing() as draft, pq.ParquetWriter(draft / out.name, SCHEMA, use_dictionary=False) as writer:
        for objects in stream_objects(path, share, progress):
            # Built from one flat array: Arrow would otherwise convert point by point.
            xyz = pa.FixedSizeListArray.from_arrays(np.concatenate(list(objects["points"])).ravel(), 3)
            points = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, objects["points"])]), xyz)
            writer.write_table(pa.table({**objects.to_dict("list"), "points": points}, schema=SCHEMA))
    return out


def first_sweep(path: Path | str) -> tuple[np.ndarray, pd.DataFrame]:
    """The points (n, 3) of the first labelled sweep, and the label and box of each of its objects.

    A `write_objects` file has only the points inside boxes, so those are what it gives.
    """
    path = Path(path)
    if is_cropped(path):
        objects = read_objects(path, share=1e-9)
        objects = objects[objects["frame"] == objects["frame"].iloc[0]]
        return np.concatenate(list(objects["points"])), objects[["label", "box"]]
    scenes = read_scenes(path)
    sweep = scenes[min(scenes)][0]
    file_stamp(sweep)
    return sweep.points(), pd.DataFrame({"label": sweep.labels, "box": list(sweep.boxes())})


def clouds(objects: pd.DataFrame, seed: int = 0) -> tuple[np.ndarray, pd.DataFrame]:
    """The objects of at least 20 points as (m, 333, 3) float32, and their rows of `objects`.

    Each is centred on the mean of its points, since its box would give away part of the label. A larger object gives
    333 distinct points at random; a smaller one gives every point, and repeats drawn with replacement. Scan order is
    kept, and an object's result depends only on its own points and the seed.
    """
    kept = objects.loc[np.array([len(points) >= FEWEST_POINTS for points in objects["points"]], dtype=bool)]
    inputs = np.empty((len(kept), POINTS, 3), np.float32)
    for row, points in enumerate(kept["points"]):
        count = len(points)
        random = np.random.default_rng([seed, count])
        picks = np.append(random.permutation(count)[:POINTS], random.integers(count, size=max(0, POINTS - count)))
        inputs[row] = points[np.sort(picks)] - points.mean(axis=0, dtype=float)
    return inputs, kept
