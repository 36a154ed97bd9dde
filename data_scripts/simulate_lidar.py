"""Write simulated LIDAR scenes of nine classes in Lyft's layout."""

import argparse
from pathlib import Path

from nirvana_core.data.lidar.simulate import simulate
from nirvana_core.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder, or an earlier simulation to replace")
    parser.add_argument("--scenes", type=int, default=60, help="each has about 25 usable objects (default: 60)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        print(simulate(args.out, args.scenes, args.seed))
    except (InputError, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
