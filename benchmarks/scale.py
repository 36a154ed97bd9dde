"""A user's large inputs, through the command line and Python."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import nirvana
from benchmarks.timing import command, seconds

NIRVANA = sys.executable, "-m", "nirvana"
MILLION = """
import numpy as np, nirvana
from nirvana_core.models.networks import build
from nirvana_core.models.recipes import RECIPES
nirvana.uncertainty(build(RECIPES["table"], (50,), 4, 0), np.random.default_rng(0).random((1_000_000, 50), np.float32))
"""
LOAD = """
import sys, time, nirvana
started = time.perf_counter()
nirvana.load(sys.argv[1])
print(time.perf_counter() - started)
"""


def _table(file: Path, rows: int, timed: bool = False) -> pd.DataFrame:
    """Generated readings of 50 sensors, and one of four states that depends on them noisily. Gives the first rows."""
    X = np.random.default_rng(rows).normal(size=(rows, 51)).round(4)
    state = (X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * X[:, 50] > 0) + 2 * (X[:, 3:9].sum(axis=1) > 0)
    table = pd.DataFrame(X[:, :50]).add_prefix("sensor").assign(state=state)
    if timed:
        table["time"] = pd.date_range("2024-01-01", periods=rows, freq="s", unit="s")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table), file)
    return table[:200].copy()


def _load_seconds(folder: Path) -> float:
    """In a new process, so that all imports count."""
    return float(subprocess.run([sys.executable, "-c", LOAD, folder], capture_output=True, check=True).stdout)


def _row_seconds(folder: Path, rows: pd.DataFrame) -> float:
    monitor = nirvana.load(folder).monitor()
    return float(np.median([seconds(partial(monitor.check, row)) for row in rows.to_dict("records")]))


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    def timed(work: str, target: str, *words: str) -> dict[str, Any]:
        return {"work": work, **command(*NIRVANA, *words, cwd=scratch), "target": target}

    _table(scratch / "million.csv", 1_000_000)
    for name, count in (("small", 5_000), ("table", 50_000), ("log", 50_000)):
        rows = _table(scratch / f"{name}.csv", count, timed=name == "log")
        work = f"fit, {'a log' if name == 'log' else 'a table'} of {count:,} rows and 50 columns"
        yield timed(work, "", "fit", f"{name}.csv", "--label", "state", "--out", name)
    yield timed(
        "fit --network, that table", "", "fit", "table.csv", "--label", "state", "--network", "--out", "network"
    )
    yield timed("check, 5,000 rows", "", "check", "table", "small.csv")
    yield timed("check, 1,000,000 rows", "2 GB", "check", "table", "million.csv")
    yield timed("check with the network, 1,000,000 rows", "2 GB", "check", "network", "million.csv")
    for name in ("table", "log"):
        yield {"work": f"nirvana.load of the {name}'s validator", "seconds": _load_seconds(scratch / name)}
        work = f"one row through the {name}'s monitor, median of {len(rows)}"
        yield {"work": work, "seconds": _row_seconds(scratch / name, rows), "target": "0.002 s"}
    yield timed("update of the log's validator, 5,000 rows", "", "update", "log", "small.csv")
    yield {"work": "nirvana.uncertainty, 1,000,000 rows", **command(sys.executable, "-c", MILLION), "target": "2 GB"}
