"""`nirvana check`: a file's rows, each with its verdict, as CSV."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator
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
)
from nirvana_core.errors import say
from nirvana_core.scores import is_wrong
from nirvana_core.storage import naming_the_place
from nirvana_core.text import csv_header, csv_lines
from nirvana_core.validator.inputs import Inputs
from nirvana_core.validator.monitor import LIKELY_WRONG, MAKING_UP, POSSIBLY_WRONG
from nirvana_core.validator.validator import Validator


class Findings(NamedTuple):
    flagged: float  # the share of rows
    drift: str


class _Lines:
    """Lines of CSV that wait in a temporary file, so that a mistake late in the input leaves no partial output."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.header = ""
        self.lengths: list[np.ndarray] = []

    def add(self, table: pd.DataFrame) -> None:
        lines = csv_lines(table).cast(pa.large_binary()).to_pylist()
        self.header = csv_header(table)
        self.file.writelines(lines)
        self.lengths.append(np.fromiter(map(len, lines), int))

    def read(self, order: np.ndarray) -> Iterator[bytes]:
        lengths = np.concatenate(self.lengths)
        for start, length in zip((np.cumsum(lengths) - lengths)[order], lengths[order], strict=True):
            self.file.seek(start)
            yield self.file.read(length)


def _printable(verdicts: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """Numbers whose size depends on the data keep all of float32's digits, so that 3e-7 is not rounded to 0."""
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
    )


def _urgency(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Keys to sort by: unreadable, stuck and far rows come first, then other flagged rows, each by `p_wrong`."""
    is_unusual = verdicts.flagged & ~verdicts.reason.str.startswith((LIKELY_WRONG, POSSIBLY_WRONG, MAKING_UP))
    return pd.DataFrame({"is_unusual": is_unusual, "flagged": verdicts.flagged, "p_wrong": verdicts.p_wrong})


def _tally(validator: Validator, labels: np.ndarray, prediction: np.ndarray, flagged: np.ndarray) -> dict[str, int]:
    truth = validator.training_.labels.encode(labels)
    labelled = validator.training_.labels.is_given(truth)
    wrong = labelled & is_wrong(prediction, truth, validator.tolerance_)
    counted = {"flagged": flagged, "labelled": labelled, "wrong": wrong, "missed": wrong & ~flagged}
    return {"rows": len(labels)} | {name: int(rows.sum()) for name, rows in counted.items()}


def _needs_ids(validator: Validator, first: Batch) -> bool:
    """Whether `update` could not otherwise tell these rows from others with the same readings."""
    schema = inputs_of(validator).schema
    if schema is None or (ids_in(first.text) != "").any():
        return False
    return not (validator.ledger_.by_time and schema.time_cells(first.text))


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


def check_file(validator: Validator, path: Path, out: BinaryIO, sort: bool) -> Findings:
    """Write the CSV to `out`, and print what was found. One monitor sees all batches, as it would a live log."""
    inputs, monitor = inputs_of(validator), validator.monitor()
    counts: Counter[str] = Counter()
    indices, urgencies = [], []
    batches = read_batches(validator, path)
    first = next(batches)
    prefix = id_prefix(path) if _needs_ids(validator, first) else ""
    added = (*VERDICTS, CHECK_ID) if prefix else VERDICTS
    scratch = naming_the_place(tempfile.gettempdir())
    with scratch, tempfile.TemporaryFile() as text_file, tempfile.TemporaryFile() as verdict_file:
        text, judged = _Lines(text_file), _Lines(verdict_file)
        batches = _keeping_text(itertools.chain([first], batches), text, added)
        for numbers, rows, labels in in_judging_order(inputs, batches, path):
            observed = validator.observe(rows)
            verdicts = pd.DataFrame(monitor.judge(observed))
            counts.update(_tally(validator, labels, observed.output.prediction, verdicts.flagged.to_numpy()))
            ids = {CHECK_ID: prefix + pd.Series(numbers + 1).astype("str")} if prefix else {}
            judged.add(_printable(verdicts, inputs).assign(**ids))
            indices.append(numbers)
            urgencies.append(_urgency(verdicts))

        when_judged = np.argsort(np.concatenate(indices))
        order = np.arange(len(when_judged))
        if sort:
            keys = pd.concat(urgencies).iloc[when_judged].reset_index(drop=True)
            order = keys.sort_values(list(keys), ascending=False, kind="stable").index.to_numpy()
        lines = zip(text.read(order), judged.read(when_judged[order]), strict=True)
        with naming_the_place("standard output"):
            out.write(f"{text.header},{judged.header}\n".encode())
            out.writelines(b"%b,%b\n" % pair for pair in lines)
            out.flush()

    findings = Findings(counts["flagged"] / counts["rows"], monitor.drift())
    say(f"Flagged {counts['flagged']:,} of {counts['rows']:,} rows ({findings.flagged:.1%}).")
    if counts["labelled"]:
        say(
            f"Of {counts['labelled']:,} labelled rows the model gets {counts['wrong']:,} wrong, and "
            f"{counts['missed']:,} of those are not flagged."
        )
    if findings.drift:
        say(findings.drift)
    return findings
