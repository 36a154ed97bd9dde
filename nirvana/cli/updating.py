"""`nirvana update`: labelled rows from files, each learnt once."""

from pathlib import Path

import numpy as np
import pandas as pd

from nirvana.cli.new_rows import Batch, inputs_of, read_batches, time_columns, times_of
from nirvana.data import repeats
from nirvana.data.tables.categories import to_codes
from nirvana.data.tables.times import time_order
from nirvana.errors import InputError
from nirvana.publish.terminal import say
from nirvana.validator.inputs import Preprocessed
from nirvana.validator.validator import Validator


def row_hashes(X: np.ndarray, truth: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """A number by which each labelled row is known again. Without a time, equal rows may be different events, so a row
    is known only after the same rows as before, as when a file is given twice or has grown."""
    hashes = repeats.row_hashes(X.reshape(len(X), -1)) + pd.util.hash_array(truth.astype(float))
    return np.cumsum(hashes) if times is None else hashes + np.uint64(3) * pd.util.hash_array(times.astype(float))


def _flags(batches: list[Batch], path: Path) -> np.ndarray | None:
    if batches[0].flagged is None:
        return None
    cells = pd.concat([batch.flagged for batch in batches])
    codes = to_codes(cells, ["0", "1"])
    if (codes < 0).any():
        raise InputError(
            f'{path}: "{cells.iloc[np.argmin(codes)]}" in "flagged" is neither True nor False. Correct it.'
        )
    return codes == 1


def _update_from(validator: Validator, batches: list[Batch], times: np.ndarray | None, path: Path) -> bool:
    """Whether the file had anything new."""
    inputs, classes = inputs_of(validator), validator.training_.labels
    rows = Preprocessed.joined([batch.rows for batch in batches])
    labels = np.concatenate([batch.labels for batch in batches])
    truth = classes.encode(labels)
    if not (labelled := classes.is_given(truth)).any():
        raise InputError(f'{path} has no labels. Put them in a column "{inputs.label or "label"}".')

    hashes = np.zeros(len(truth), np.uint64)
    hashes[labelled] = row_hashes(rows.X[labelled], truth[labelled], None if times is None else times[labelled])
    is_new = labelled & ~np.isin(hashes, validator.learnt_rows_)
    if repeated := np.count_nonzero(labelled & ~is_new):
        say(f"{path}: passed over {repeated:,} rows that the validator has learnt from before.")
    if not is_new.any():
        return False

    order = np.arange(len(truth)) if times is None else time_order(times)
    new = np.flatnonzero(is_new[order])
    order = order[new[0] : new[-1] + 1]  # the rows in between stay, as history
    flagged = _flags(batches, path)
    if flagged is None:
        say(f'{path} has no column "flagged", so its rows count as flagged if they would be now.')
    before = validator.calibration_.policy.targets[0]
    new_labels = np.where(is_new, labels, "" if classes.classes else np.nan)
    validator.update(rows.take(order), new_labels[order], None if flagged is None else flagged[order])
    validator.remember_rows(hashes[order][is_new[order]])
    after = validator.calibration_.policy.targets[0]
    say(
        f"{path}: learnt from {len(new):,} labelled rows. The model got {after.errors - before.errors:,} wrong, and "
        f"{after.missed - before.missed:,} of those were not flagged."
    )
    return True


def update_from_files(validator: Validator, paths: list[Path]) -> bool:
    """Each file is one update: in order of time if all tell it, and otherwise as given. True if anything was new."""
    inputs, files, starts = inputs_of(validator), [], {}
    for path in paths:
        batches = list(read_batches(inputs, path))
        times = times_of(inputs, [time_columns(inputs, batch.text) for batch in batches], path)
        files.append((path, batches, times))
        if times is not None:
            starts[path] = np.nanmin(times)
    if set(starts) == set(paths):
        files.sort(key=lambda file: starts[file[0]])
    had_new_rows = [_update_from(validator, batches, times, path) for path, batches, times in files]
    return any(had_new_rows)
