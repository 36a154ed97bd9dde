"""`nirvana check`: a file's rows, each with its verdict, streamed as CSV."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from nirvana.data.images import images
from nirvana.data.lidar import objects
from nirvana.data.tables.columns import find_column
from nirvana.data.tables.files import read_chunks
from nirvana.data.tables.labelled import match_labels
from nirvana.errors import InputError
from nirvana.publish.text import csv_header, csv_lines
from nirvana.scores import is_wrong
from nirvana.validator.validator import Validator

Chunk = tuple[pd.DataFrame, np.ndarray, np.ndarray]  # what to print, the model's inputs, and each row's problems


def _chunks(validator: Validator, path: Path) -> Iterator[Chunk]:
    inputs = validator.inputs_
    if inputs is None:
        raise InputError(
            "This validator was made in Python and holds no preprocessing. Use nirvana.load(...).check(X)."
        )
    if inputs.kind == "images":
        found = images.list_images(path)
        for start in range(0, len(found), 512):
            part = found[start : start + 512]
            yield part.assign(file=[file.relative_to(path).as_posix() for file in part.file]), *inputs(part.file)
    elif inputs.kind == "points":
        found = objects.read_objects(path)
        yield found[["scene", "frame", "track", "label"]], *inputs(found)
    elif inputs.schema:
        for text in read_chunks(path, inputs.schema.columns):
            yield text, *inputs.from_text(text, str(path))


def _mistakes(validator: Validator, shown: pd.DataFrame, verdicts: pd.DataFrame) -> np.ndarray:
    """Of the rows that have a known label: how many there are, how many are wrong, and how many of those unflagged."""
    inputs = validator.inputs_
    assert inputs
    spare = set(shown) - set(inputs.schema.locate(list(shown), "") if inputs.schema else [])
    try:
        truth = match_labels(
            shown[find_column(inputs.label or "label", sorted(spare), "")].astype("str"), inputs.classes
        )
    except InputError:  # the label is optional
        return np.zeros(3, int)
    known = truth >= 0 if inputs.classes else np.isfinite(truth)
    prediction = (
        pd.Index(inputs.classes).get_indexer(verdicts.prediction) if inputs.classes else verdicts.prediction.to_numpy()
    )
    wrong = known & is_wrong(prediction, truth, validator.tolerance_)
    return np.array([known.sum(), wrong.sum(), (wrong & ~verdicts.flagged.to_numpy()).sum()])


def check_file(validator: Validator, path: Path, out: BinaryIO, sort: bool, say: Callable[[str], None]) -> float:
    """Write the CSV to `out` and the findings to `say`, and return the share of rows flagged.

    Lines wait in a temporary file, so that a mistake late in the input leaves no partial output.
    """
    for_drift: list[np.ndarray] = []
    urgency, lengths, mistakes, flagged = [], [], np.zeros(3, int), 0
    with tempfile.TemporaryFile() as spool:
        for shown, X, problems in _chunks(validator, path):
            verdicts, columns = validator.judge(X, problems)
            mistakes += _mistakes(validator, shown, verdicts)
            flagged += int(verdicts.flagged.sum())
            for_drift.append(columns if not for_drift else columns[::10])
            urgency.append(verdicts.p_wrong.to_numpy() + verdicts.flagged + ~verdicts.reason.isin(["", "likely wrong"]))
            shown = shown.reset_index(drop=True).rename(columns={name: f"input {name}" for name in verdicts})
            table = pd.concat(
                [shown, verdicts.round(6).assign(flagged=np.where(verdicts.flagged, "True", "False"))], axis=1
            )
            lines = [line + b"\n" for line in csv_lines(table).cast(pa.large_binary()).to_pylist()]
            spool.writelines(lines)
            lengths.append(np.array([len(line) for line in lines]))
        ends = np.cumsum([0, *np.concatenate(lengths)])
        out.write(csv_header(table).encode() + b"\n")
        for row in np.argsort(-np.concatenate(urgency), kind="stable") if sort else range(len(ends) - 1):
            spool.seek(ends[row])
            out.write(spool.read(ends[row + 1] - ends[row]))
        out.flush()

    rows = len(ends) - 1
    say(f"Flagged {flagged:,} of {rows:,} rows ({flagged / rows:.1%}).")
    if mistakes[0]:
        say(
            f"Of {mistakes[0]:,} labelled rows the model gets {mistakes[1]:,} wrong, and {mistakes[2]:,} of those are "
            "not flagged."
        )
    if len(for_drift) > 1:  # every chunk weighs by its rows
        for_drift[0] = for_drift[0][::10]
    if warning := validator.describe_drift(np.concatenate(for_drift)):
        say(warning)
    return flagged / rows
