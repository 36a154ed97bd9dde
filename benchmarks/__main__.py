import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

import pandas as pd

from nirvana_core.storage import write_text
from nirvana_core.text import to_csv

PARTS = ("sampling", "files", "lidar", "scale", "commands", "detection", "trees", "logs", "coverage")

parser = argparse.ArgumentParser(description="Run the benchmarks, one at a time. Each writes a CSV file.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {', '.join(PARTS)}")
parser.add_argument("--out", type=Path, required=True)
args = parser.parse_args()
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for part in args.parts or PARTS:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NIRVANA_CACHE"] = f"{scratch}/cache"
        table = pd.DataFrame(importlib.import_module(f"benchmarks.{part}").run(Path(scratch))).round(4)
    write_text(args.out / f"{part}.csv", to_csv(table))
    print(f"\n{table.to_markdown(index=False)}", flush=True)
