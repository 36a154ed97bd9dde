"""Running an experiment on many trials, showing how far it is, remembering each result, and stacking them."""

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from IPython import get_ipython
from IPython.display import display
from tqdm import tqdm

from nirvana.study.protocols import deal_of
from nirvana.study.trials import Setup, Trial
from nirvana_core.cache import remember
from nirvana_core.errors import InputError
from nirvana_core.fingerprints import fingerprint
from nirvana_core.parallel import each

Experiment = Callable[[Trial], Any]


class TrialJob(NamedTuple):
    """One trial to run an experiment on."""

    setup: Setup
    protocol: str
    repeat: int
    labels: Mapping[str, str]  # more columns that tell its rows from those of other jobs
    shared: dict[Any, tuple[Trial, list[np.ndarray]]] | None = None  # trials that earlier experiments have made

    def trial(self) -> Trial:
        """A shared trial comes as a copy, with its network's weights as they were after training."""
        if self.shared is None:
            return Trial(self.setup, self.protocol, self.repeat)
        key = self.setup.case.name, self.setup.recipe, self.protocol, self.repeat
        if key not in self.shared:
            trial = Trial(self.setup, self.protocol, self.repeat)
            self.shared[key] = trial, trial.network.get_weights()
        trial, weights = self.shared[key]
        trial.network.set_weights(weights)
        return copy.copy(trial)

    @property
    def columns(self) -> dict[str, Any]:
        deal = deal_of(self.protocol, self.repeat)
        return {"protocol": self.protocol, "repeat": self.repeat, "deal": deal, **self.labels}


def _is_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(row, Mapping) for row in value)


def _holds_tables(result: Any) -> bool:
    """Whether an experiment returned several tables by name, and not the columns or values of one."""
    if not isinstance(result, Mapping):
        return False
    return any(isinstance(value, pd.DataFrame | Mapping) or _is_rows(value) for value in result.values())


def as_table(result: Any) -> pd.DataFrame:
    """What an experiment returned, as a table: rows, a dict or Series of values, a dict of columns, or one value.

    >>> as_table({"accuracy": 0.9, "errors": 12})
       accuracy  errors
    0       0.9      12
    """
    if result is None:
        return pd.DataFrame()
    if isinstance(result, pd.Series):
        if pd.api.types.is_string_dtype(result.index) and result.index.name is None:
            return pd.DataFrame([result.to_dict()])
        result = result.to_frame("value" if result.name is None else result.name)
    if isinstance(result, pd.DataFrame):
        is_labelled = any(result.index.names) or not pd.api.types.is_integer_dtype(result.index)
        return result.reset_index(drop=not is_labelled or set(result.index.names) <= set(result.columns))
    if isinstance(result, Mapping):
        has_columns = any(np.ndim(value) for value in result.values())
        return as_table(pd.DataFrame(result if has_columns else [result]))
    if _is_rows(result) or np.ndim(result) == 2:
        return pd.DataFrame(list(result))
    return pd.DataFrame({"value": np.atleast_1d(result)})


def _stacked(results: Sequence[Any], jobs: Sequence[TrialJob]) -> pd.DataFrame:
    tables = []
    for result, job in zip(results, jobs, strict=True):
        table = as_table(result)
        for name, value in job.columns.items():
            if name in table and (table[name] != value).any():
                raise InputError(f'The experiment returns a column "{name}", which the study adds. Rename yours.')
        tables.append(table.assign(**job.columns))
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def _result(experiment: Experiment, job_and_key: tuple[TrialJob, tuple[Any, ...]]) -> Any:
    job, key = job_and_key

    def compute() -> Any:
        return experiment(job.trial())

    return compute() if None in key else remember("experiments", key, compute)


def run(experiment: Experiment, jobs: Sequence[TrialJob]) -> Any:
    """One table of what the experiment returns on each job, or a dict of tables if it returns several.

    A result is remembered by the experiment's code, all that this code reads, and the job's data and settings.
    """
    code = fingerprint(experiment)
    setups = {id(job.setup): job.setup for job in jobs}
    checksums = {identity: fingerprint(setup) for identity, setup in setups.items()}
    keys = [(code, checksums[id(job.setup)], job.protocol, job.repeat) for job in jobs]

    name = getattr(getattr(experiment, "func", experiment), "__name__", "experiment")
    arriving = each(functools.partial(_result, experiment), list(zip(jobs, keys, strict=True)))
    results = list(with_progress(arriving, name, len(jobs)))

    names = dict.fromkeys(name for result in results if _holds_tables(result) for name in result)
    if not names:
        return _stacked(results, jobs)
    return {name: _stacked([(result or {}).get(name) for result in results], jobs) for name in names}


def _in_file[T](results: Iterable[T], name: str, total: int, file: Path) -> Iterator[T]:
    """The command that runs the notebook watches this file, and passes its lines on."""

    def write(done: int) -> None:
        with file.open("a", encoding="utf-8") as lines:
            lines.write(f"{name}: {done} of {total}\n")

    write(0)
    for done, result in enumerate(results, start=1):
        write(done)
        yield result


def _in_notebook[T](results: Iterable[T], name: str, total: int) -> Iterator[T]:
    line = display({"text/plain": f"{name}: 0 of {total} splits done"}, raw=True, display_id=True)
    try:
        for done, result in enumerate(results, start=1):
            line.update({"text/plain": f"{name}: {done} of {total} splits done"}, raw=True)
            yield result
    finally:
        line.update({}, raw=True)


def with_progress[T](results: Iterable[T], name: str, total: int) -> Iterator[T]:
    """The results as they come. The count shows from the start, and is gone at the end."""
    if file := os.environ.get("NIRVANA_PROGRESS"):
        return _in_file(results, name, total, Path(file))
    if hasattr(get_ipython(), "kernel"):
        return _in_notebook(results, name, total)
    return iter(tqdm(results, name, total, leave=False, disable=None))
