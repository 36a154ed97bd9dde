"""A user's large inputs, through the command line and Python."""

import sys
from collections.abc import Iterator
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
from nirvana.models.networks import RECIPES, build
nirvana.uncertainty(build(RECIPES["table"], (50,), 4, 0), np.random.default_rng(0).random((1_000_000, 50), np.float32))
"""


def _table(file: Path, rows: int) -> pd.DataFrame:
    """Generated readings of 50 sensors, and one of four states that depends on them noisily."""
    X = np.random.default_rng(rows).normal(size=(rows, 51)).round(4)
    state = (X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * X[:, 50] > 0) + 2 * (X[:, 3:9].sum(axis=1) > 0)
    table = pd.DataFrame(X[:, :50]).add_prefix("sensor").assign(state=state)
    pyarrow.csv.write_csv(pa.Table.from_pandas(table), file)
    return table


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    for rows in (1_000_000, 5000, 50_000):
        row = _table(scratch / f"{rows}.csv", rows)[:1].copy()
    for rows, target in ((5000, ""), (50_000, "60 s")):
        fit = command(*NIRVANA, "fit", f"{rows}.csv", "--label", "state", "--out", "validator", cwd=scratch)
        yield {"work": f"fit, {rows:,} rows of 50 columns", **fit, "target": target}
    for rows, target in ((5000, ""), (1_000_000, "180 s, 2 GB")):
        yield {
            "work": f"check, {rows:,} rows",
            **command(*NIRVANA, "check", "validator", f"{rows}.csv", cwd=scratch),
            "target": target,
        }
    validator = nirvana.load(scratch / "validator")
    yield {"work": "nirvana.load of that validator", "seconds": seconds(lambda: nirvana.load(scratch / "validator"))}
    median = np.median([seconds(lambda: validator.check(row)) for _ in range(50)])
    yield {"work": "one row through it, median of 50", "seconds": median, "target": "0.02 s"}
    yield {"work": "nirvana.uncertainty, 1,000,000 rows", **command(sys.executable, "-c", MILLION), "target": "2 GB"}
