"""Reading tables: a long file in chunks, single rows, and a column of many categories. Each stands beside pandas."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from nirvana.cases import case_named
from nirvana_core.data.datasets import load
from nirvana_core.data.scaling import Scaling
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.data.tables.schema import Column, Schema

SENSORS = [f"sensor {number}" for number in range(50)]
SCHEMA = Schema(tuple(Column(name, "number") for name in SENSORS))


def _cpu_seconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    return time.process_time() - started


def _peak_gigabytes(call: Callable[[], object]) -> float:
    """Of Python and NumPy. Arrow's buffers, which hold a table's text, are not counted."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e9


def _result(task: str, unit: str, ours: float, rival: str, theirs: float) -> dict[str, Any]:
    return {"task": task, "unit": unit, "nirvana": ours, "beside": rival, "its value": theirs, "ratio": ours / theirs}


def _long_file(scratch: Path, rows: int) -> dict[str, Any]:
    path = scratch / "long.csv"
    rng = np.random.default_rng(0)
    table = pa.table({name: rng.normal(50, 10, rows // 10).round(4) for name in SENSORS})
    pyarrow.csv.write_csv(pa.concat_tables([table] * 10), path)

    def stream() -> None:
        for chunk in read_chunks(path, SENSORS):
            SCHEMA.read_text(chunk, path.name)

    task = f"read {rows:,} rows of {len(SENSORS)} columns in chunks"
    return _result(task, "CPU s", _cpu_seconds(stream), "pandas.read_csv", _cpu_seconds(lambda: pd.read_csv(path)))


def _single_row() -> dict[str, Any]:
    row = dict.fromkeys(SENSORS, 1.5)
    ours = _cpu_seconds(lambda: [SCHEMA.read_row(row) for _ in range(1_000)])
    theirs = _cpu_seconds(lambda: [pd.DataFrame([row]).to_numpy() for _ in range(1_000)])
    return _result(f"read a dict of {len(SENSORS)} numbers", "ms", ours, "pandas.DataFrame([row])", theirs)


def _many_categories(scratch: Path, rows: int) -> dict[str, Any]:
    path = scratch / "categories.csv"
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 5)).round(4), columns=SENSORS[:5])
    table["part"] = [f"part {number}" for number in rng.integers(1_000, size=rows)]
    table.assign(state=rng.integers(2, size=rows)).to_csv(path, index=False)

    def load_and_scale() -> None:
        data = load(case_named(path, label="state"))
        Scaling.fit(data.X, "standard", data.indicators)(data.X)

    ours = _peak_gigabytes(load_and_scale)
    theirs = _peak_gigabytes(lambda: pd.get_dummies(pd.read_csv(path)).to_numpy(np.float32))
    return _result(f"load and scale {rows:,} rows with 1,000 categories", "GB", ours, "pandas.get_dummies", theirs)


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    yield _long_file(scratch, 1_000_000)
    yield _single_row()
    yield _many_categories(scratch, 100_000)
