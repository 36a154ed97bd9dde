"""The study at the default profile, through Make, from an empty cache. Each step adds cases to the same report."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.timing import command
from nirvana.cases import BUILT_IN
from nirvana.study.members import has_data

NIRVANA = Path(sys.executable).with_name("nirvana")


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    def make(cases: list[str]) -> dict[str, float]:
        return command("make", "reproduce", f"CASES={' '.join(cases)}", f"OUT={scratch}/reports")

    yield {"work": "nirvana --help", **command(NIRVANA, "--help")}
    chapters = [name for name, case in BUILT_IN.items() if has_data(case) and case.kind != "points"]
    lidar = [name for name, case in BUILT_IN.items() if has_data(case) and case.kind == "points"]
    for cases in (["panel"], chapters, lidar):
        yield {"work": f"make reproduce: {', '.join(cases)}", **make(cases)}
    everything = ["panel", *chapters, *lidar]
    yield {"work": "make reproduce, with only the pages to write", **make(everything)}
    yield {"work": "make reproduce, with nothing to do", **make(everything)}
    site = command(NIRVANA, "site", "--reports", scratch / "reports", "--out", scratch / "site")
    yield {"work": "nirvana site", **site}
