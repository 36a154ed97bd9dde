"""Turn KITTI raw drives into the road-type set: Class/<drive>_<frame>.jpg at 414 x 125, and index.csv.

KITTI's site lists each drive under City, Residential or Road. Either unpack the drives under folders of those names,
or give --categories. Drives of other categories are left out.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from nirvana_core.data.tables.columns import find_column
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.errors import InputError
from nirvana_core.storage import Destination

CLASSES = ("City", "Residential", "Road")
SIZE = (414, 125)


def read_categories(file: Path) -> dict[str, str]:
    """Each drive's category."""
    names = ["drive", "category"]
    table = pd.concat(read_chunks(file, names))
    drives, categories = (table[find_column(name, list(table.columns), str(file))] for name in names)
    return dict(zip(drives.str.removesuffix("_sync"), categories, strict=True))


def choose_frames(raw: Path, categories: dict[str, str] | None, most: int) -> pd.DataFrame:
    """At most `most` frames of each drive's left colour camera, evenly spread, as neighbours are near copies."""
    rows = []
    for folder in sorted(raw.rglob("*_drive_*_sync")):
        drive = folder.name.removesuffix("_sync")
        if categories is not None and drive not in categories:
            raise InputError(f"The categories do not list {drive}, which is in {raw}. Add a line for it.")
        names = folder.parts[::-1] if categories is None else [categories[drive]]
        if label := next((name.title() for name in names if name.title() in CLASSES), None):
            frames = sorted(folder.glob("image_02/data/[0-9]*[0-9].png"))
            for pick in np.linspace(0, len(frames) - 1, min(most, len(frames))).round().astype(int):
                source = frames[pick]
                rows.append((f"{label}/{drive}_{source.stem}.jpg", label, drive, int(source.stem), source))
    if not rows:
        raise InputError(
            f"{raw} has no <date>_drive_<number>_sync/image_02/data/*.png of the categories {', '.join(CLASSES)}. "
            "Unpack KITTI's synced drives under folders of those names, or give --categories."
        )
    return pd.DataFrame(rows, columns=["file", "label", "drive", "frame", "source"]).sort_values("file")


def convert(frames: pd.DataFrame, out: Path) -> None:
    """Write the frames and their index. Only the files of an earlier run of this script are replaced."""
    destination = Destination(out, "kitti-road")
    destination.check(["index.csv", *frames["file"]])
    with destination.writing() as draft:
        for frame in tqdm(frames.itertuples(), total=len(frames), unit="frame", disable=None):
            try:
                image = Image.open(frame.source).convert("RGB")
            except OSError as error:
                raise InputError(f"{frame.source} is not a readable image. Unpack its drive again.") from error
            (draft / frame.label).mkdir(parents=True, exist_ok=True)
            image.resize(SIZE, Image.Resampling.LANCZOS).save(draft / frame.file, quality=88)
        frames.drop(columns="source").to_csv(draft / "index.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="the folder with the unpacked drives, at any depth")
    parser.add_argument("out", type=Path, help="the folder to write, such as data/kitti_road")
    parser.add_argument("--categories", type=Path, metavar="CSV", help="with the columns drive and category")
    parser.add_argument("--frames", type=int, default=40, help="at most this many of each drive (default: 40)")
    args = parser.parse_args()
    if args.frames < 1:
        parser.error("--frames must be at least 1")
    try:
        frames = choose_frames(args.raw, read_categories(args.categories) if args.categories else None, args.frames)
        convert(frames, args.out)
    except (InputError, OSError) as error:
        parser.exit(2, f"{error}\n")
    print(f"{args.out}: {len(frames)} frames of {frames['drive'].nunique()} drives")


if __name__ == "__main__":
    main()
