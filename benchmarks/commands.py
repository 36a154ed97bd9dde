"""The study at the default profile, through Make and the command line. Each step adds cases, which share no work."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.timing import command
from nirvana.data.cases import BUILT_IN

NIRVANA = Path(sys.executable).with_name("nirvana")


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    def make(*cases: str) -> dict[str, float]:
        return command("make", "reproduce", f"CASES={' '.join(cases)}", f"OUT={scratch}/reports")

    yield {"work": "nirvana --help", **command(NIRVANA, "--help")}
    yield {
        "work": "nirvana reproduce: satellite",
        **command(NIRVANA, "reproduce", "--cases", "satellite", "--out", scratch / "reports"),
    }
    for step in (["lidar-sim"], ["robot", "swat", "jhipster", "kitti-road"], ["power-plant", "lidar-kitti"]):
        if cases := [name for name in step if all(path.exists() for path in BUILT_IN[name].paths)]:
            yield {"work": f"make reproduce: {', '.join(cases)}", **make(*cases)}
    make("satellite", "lidar-sim")
    yield {"work": "make reproduce again: satellite, lidar-sim", **make("satellite", "lidar-sim")}
