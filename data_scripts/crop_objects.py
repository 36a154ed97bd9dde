"""Crop every labelled object of a Lyft, nuScenes or KITTI folder into one Parquet file.

An interrupted run resumes: each scene's crops are kept in the cache (NIRVANA_CACHE).
"""

import argparse
from pathlib import Path

from nirvana_core.data.lidar.objects import write_objects
from nirvana_core.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path, help="the Parquet file to write; nirvana.read_objects opens it")
    parser.add_argument("--share", type=float, default=1.0, help="of the scenes; the paper takes 0.1 (default: all)")
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    try:
        print(write_objects(args.folder, args.out, args.share, args.progress))
    except (InputError, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
