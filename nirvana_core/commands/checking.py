"""`nirvana check`: the rows of a file or a stream, each with its verdict, as CSV."""

import itertools
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nirvana_core.commands.new_rows import (
    CHECK_ID,
    VERDICTS,
    Batch,
    id_prefix,
    ids_in,
    in_judging_order,
    inputs_of,
    making_room,
    read_batches,
    table_batches,
    time_columns,
)
from nirvana_core.data.tables.streams import STANDARD_INPUT, read_stream
from nirvana_core.errors import InputError, say
from nirvana_core.parallel import joined
from nirvana_core.scores import is_wrong
from nirvana_core.storage import naming_the_place
from nirvana_core.text import csv_header, csv_lines
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.monitor import Monitor, final_columns
from nirvana_core.validator.validator import Validator

ROWS_A_PRINT = 50_000


class Findings(NamedTuple):
    flagged: float  # the share of rows
    drift: str


def _as_lines(table: pd.DataFrame) -> list[bytes]:
    return csv_lines(table).cast(pa.large_binary()).to_pylist()


class _Lines:
    """Lines of CSV that wait in a temporary file, so that a mistake late in the input leaves no partial output."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.header = ""
        self.lengths: list[np.ndarray] = []

    def add(self, table: pd.DataFrame) -> None:
        lines = _as_lines(table)
        self.header = csv_header(table)
        self.file.writelines(lines)
        self.lengths.append(np.fromiter(map(len, lines), int))

    def read(self, order: np.ndarray) -> Iterator[bytes]:
        lengths = np.concatenate(self.lengths)
        for start, length in zip((np.cumsum(lengths) - lengths)[order], lengths[order], strict=True):
            self.file.seek(start)
            yield self.file.read(length)


def _printable(verdicts: pd.DataFrame, inputs: Inputs, id_start: str) -> pd.DataFrame:
    """`verdicts` is indexed by row from 0. Numbers whose size depends on the data keep all of float32's digits, so that
    3e-7 is not rounded to 0."""
    if inputs.classes:
        spelling = dict(zip(inputs.labels.classes, inputs.classes, strict=True))
        prediction = verdicts.prediction.map(spelling).astype(object).fillna(verdicts.prediction).astype("str")
    else:
        prediction = verdicts.prediction.astype(float if inputs.predictions else np.float32)
    return verdicts.assign(
        prediction=prediction,
        p_wrong=verdicts.p_wrong.round(6),
        flagged=np.where(verdicts.flagged, "True", "False"),
        entropy=verdicts.entropy.round(6),
        variance=verdicts.variance.round(6) if inputs.classes else verdicts.variance.astype(np.float32),
        **{CHECK_ID: id_start + (verdicts.index + 1).astype("str")} if id_start else {},
    )


def _tally(validator: Validator, labels: np.ndarray, verdicts: pd.DataFrame) -> dict[str, int]:
    known, flagged = validator.training_.labels, verdicts.flagged.to_numpy()
    truth, prediction = known.encode(labels), known.encode(verdicts.prediction.to_numpy())
    labelled = known.is_given(truth)
    wrong = labelled & (is_wrong(prediction, truth, validator.tolerance_) | ~known.is_given(prediction))
    counted = {"flagged": flagged, "labelled": labelled, "wrong": wrong, "missed": wrong & ~flagged}
    return {"rows": len(labels)} | {name: int(rows.sum()) for name, rows in counted.items()}


def _summed_up(counts: Counter[str], monitor: Monitor) -> Findings:
    findings = Findings(counts["flagged"] / counts["rows"], monitor.drift())
    say(f"Flagged {counts['flagged']:,} of {counts['rows']:,} rows ({findings.flagged:.1%}).")
    if counts["labelled"]:
        say(
            f"Of {counts['labelled']:,} labelled rows the model gets {counts['wrong']:,} wrong, and "
            f"{counts['missed']:,} of those are not flagged."
        )
    if new := monitor.new_machines():
        say(f'New machines, which are judged by the limits of all known ones: {len(new):,}, such as "{new[0]}".')
    if findings.drift:
        say(findings.drift)
    return findings


def _write(out: BinaryIO, texts: Iterable[bytes], verdicts: Iterable[bytes]) -> None:
    with naming_the_place("standard output"):
        out.writelines(b"%b,%b\n" % pair for pair in zip(texts, verdicts, strict=True))
        out.flush()


def _needs_ids(validator: Validator, first: Batch) -> bool:
    """Whether `update` could not otherwise tell these rows from others with the same readings."""
    schema = inputs_of(validator).schema
    if schema is None or (ids_in(first.text) != "").any():
        return False
    return not (validator.ledger_.by_time and schema.time_cells(first.text))


def _begin(monitor: Monitor, inputs: Inputs, first: Batch) -> None:
    """Only a row that tells the time can be known for the same one as before."""
    if not time_columns(inputs, first.text).empty:
        monitor.begin_at(",".join(first.text.iloc[0].astype("str")))


def _keeping_text(batches: Iterator[Batch], lines: _Lines, added: tuple[str, ...]) -> Iterator[Batch]:
    """The batches, with their text added to `lines`. The next one is read while the caller works on the last."""

    def read_next() -> Batch | None:
        if batch := next(batches, None):
            lines.add(making_room(batch.text, added))
        return batch

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read_next)
        while batch := coming.result():
            coming = reader.submit(read_next)
            yield batch


def check_file(validator: Validator, path: Path, out: BinaryIO, sort: bool, history: Path | None) -> Findings:
    """Write the CSV to `out`, and print what was found. One monitor sees all batches, as it would a live log."""
    inputs, monitor = inputs_of(validator), Monitor(validator, history)
    batches = read_batches(validator, path)
    first = next(batches)
    _begin(monitor, inputs, first)
    id_start = id_prefix(path) if _needs_ids(validator, first) else ""
    added = (*VERDICTS, CHECK_ID) if id_start else VERDICTS
    with naming_the_place(tempfile.gettempdir()), tempfile.TemporaryFile() as text_file:
        text = _Lines(text_file)
        batches = _keeping_text(itertools.chain([first], batches), text, added)
        parts = [
            monitor.judge(validator.observe(rows)) | {"row": numbers, "label": labels}
            for numbers, rows, labels in in_judging_order(inputs, batches, path)
        ]
        judged = joined(parts)
        verdicts = pd.DataFrame(final_columns(judged, validator.calibration_.policy.flag_share), judged["row"])
        keys = [-judged["p_wrong"], -judged["condition"], ~verdicts.flagged] if sort else []
        in_print = verdicts.iloc[np.lexsort([judged["row"], *keys])]
        printed = (
            line
            for start in range(0, len(in_print), ROWS_A_PRINT)
            for line in _as_lines(_printable(in_print.iloc[start : start + ROWS_A_PRINT], inputs, id_start))
        )
        _write(out, [text.header.encode()], [",".join(added).encode()])
        _write(out, text.read(in_print.index.to_numpy()), printed)
    if history:
        monitor.save(history)
    return _summed_up(Counter(_tally(validator, judged["label"], verdicts)), monitor)


def check_stream(validator: Validator, descriptor: int, out: BinaryIO, history: Path | None) -> Findings:
    """As `check_file`, but each row is answered when it arrives, and rows are taken to come oldest first."""
    inputs, monitor = inputs_of(validator), validator.monitor(history)
    if inputs.schema is None:
        raise InputError(f"This validator is for {inputs.kind}, and a stream holds rows of a table. Give a folder.")
    counts: Counter[str] = Counter()
    for batch in table_batches(validator, read_stream(descriptor, inputs.schema.columns, say), STANDARD_INPUT, say):
        if not counts:
            _begin(monitor, inputs, batch)
            id_start = f"r{secrets.token_hex(6)}-" if _needs_ids(validator, batch) else ""
            added = (*VERDICTS, CHECK_ID) if id_start else VERDICTS
            _write(out, [csv_header(making_room(batch.text, added)).encode()], [",".join(added).encode()])
        judged = monitor.judge(validator.observe(batch.rows))
        verdicts = pd.DataFrame(final_columns(judged, None), batch.text.index)
        if history:  # before the answer, so that every row that was answered is remembered
            monitor.save(history)
        _write(out, _as_lines(batch.text), _as_lines(_printable(verdicts, inputs, id_start)))
        counts.update(_tally(validator, batch.labels, verdicts))
    return _summed_up(counts, monitor)
