"""The study through Make and the command line, on the cases that need no outside data."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.timing import command


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    nirvana = Path(sys.executable).with_name("nirvana")
    make = "make", "reproduce", "CASES=satellite lidar-sim", f"OUT={scratch}/both"
    yield {"work": "nirvana --help", **command(nirvana, "--help"), "target": "0.3 s"}
    yield {"work": "make reproduce, satellite and lidar-sim", **command(*make), "target": "300 s"}
    yield {"work": "the same again", **command(*make), "target": "1 s"}
    for case, target in (("satellite", "120 s"), ("lidar-sim", "240 s")):
        os.environ["NIRVANA_CACHE"] = f"{scratch}/{case}-cache"
        yield {
            "work": f"nirvana reproduce, {case}",
            **command(nirvana, "reproduce", "--cases", case, "--out", scratch / case),
            "target": target,
        }
