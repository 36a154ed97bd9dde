"""`nirvana update`: labelled rows from files, each learnt once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nirvana_core.commands.new_rows import (
    CHECK_ID,
    Batch,
    ids_in,
    inputs_of,
    read_batches,
    time_columns,
    times_of,
    without_apostrophes,
)
from nirvana_core.data import repeats
from nirvana_core.data.tables.categories import to_codes
from nirvana_core.data.tables.times import as_written, time_order
from nirvana_core.errors import InputError, say
from nirvana_core.validator.inputs import Preprocessed
from nirvana_core.validator.ledger import Identities, Ledger, same_rows
from nirvana_core.validator.migrations import hashes_of_format_2
from nirvana_core.validator.trees import is_trees
from nirvana_core.validator.validator import Validator


@dataclass(frozen=True)
class LabelledFile:
    """A file's rows, in the file's own order."""

    path: Path
    numbers: np.ndarray  # of its data rows, from 1
    identities: Identities
    times: np.ndarray | None
    start: float | None  # its earliest time, if that can be compared with another file's

    @property
    def order(self) -> np.ndarray:
        return np.arange(len(self.numbers)) if self.times is None else time_order(self.times)

    def first(self, rows: np.ndarray) -> str:
        return f"starting at data row {self.numbers[rows].min():,}"


def _hashes(texts: Iterable[str]) -> np.ndarray:
    """0 for an empty text."""
    cells = np.array(list(texts), object)
    return np.where(cells == "", np.uint64(0), pd.util.hash_array(cells))


def _identify(validator: Validator, batches: Iterable[Batch], path: Path) -> LabelledFile:
    inputs, labels = inputs_of(validator), validator.training_.labels
    parts = [
        (
            batch.text.index + 1,
            validator.readings(batch.rows),
            labels.as_floats(labels.encode(batch.labels)),
            ids_in(batch.text),
            time_columns(inputs, batch.text),
        )
        for batch in batches
    ]
    *columns, clock = zip(*parts, strict=True)
    numbers, readings, truth, ids = map(np.concatenate, columns)
    series = _hashes(cell.partition("-")[0] for cell in ids)
    rows = replace(Identities.without_keys(readings, truth), key=_hashes(ids), series=series)
    if inputs.schema is None or (times := times_of(inputs, list(clock), path)) is None:
        return LabelledFile(path, numbers, rows, None, None)

    # A key must not depend on the neighbouring rows, as the corrected times do.
    cells = inputs.schema.time_cells(pd.concat(clock, ignore_index=True))
    stated = as_written(cells, str(path), inputs.schema.date_order)
    has_time = np.isfinite(stated.seconds)
    if validator.ledger_.by_time and stated.has_dates:
        spelling = re.sub("[A-Za-z]", "a", re.sub("[0-9]", "0", cells[0].iloc[has_time.argmax()]))
        rows = replace(
            rows,
            key=np.where(has_time, repeats.at_times(readings, stated.seconds), np.uint64(0)),
            series=np.where(has_time, _hashes([spelling]), np.uint64(0)),
            time=stated.seconds if stated.has_years else rows.time,
        )
    start = float(np.nanmin(times)) if stated.has_dates and stated.has_years else None
    return LabelledFile(path, numbers, rows, times, start)


def ledger_of(validator: Validator, paths: list[Path]) -> Ledger:
    """For a new validator: the rows of the files that it was fitted on."""
    files = [_identify(validator, read_batches(validator, path, note=lambda text: None), path) for path in paths]
    keys = [file.identities.key[file.identities.key != 0] for file in files if file.times is not None]
    # Where times are coarse and readings few, different events share both. Overlapping exports are another matter.
    is_told_apart = [
        len(pd.unique(each)) > (1 - repeats.NEGLIGIBLE_SHARE) * len(each)
        or (len(each) > 0 and repeats.has_copied_rows(each))
        for each in keys
    ]
    ledger = Ledger(by_time=bool(is_told_apart) and all(is_told_apart))
    for file in files:
        rows = file.identities[file.order]
        is_keyed_by_time = validator.ledger_.by_time and file.times is not None
        if is_keyed_by_time and not ledger.by_time:
            rows = Identities.without_keys(rows.readings, rows.label)
        ledger = ledger.extended(rows)
    return ledger


def _repeats_in_file(file: LabelledFile) -> np.ndarray:
    """Which rows the file itself holds for a second time. Of a row's copies, the first with a label counts."""
    rows = file.identities
    keyed = pd.DataFrame({"key": rows.key, "label": rows.label})[rows.key != 0]
    keyed = keyed.iloc[np.argsort(keyed.label.isna().to_numpy(), kind="stable")]
    is_repeat, contradicts = np.zeros((2, len(rows)), bool)
    is_repeat[keyed.index] = keyed.duplicated("key")
    contradicts[keyed.index] = keyed.duplicated("key") & ~keyed.duplicated() & keyed.label.notna()
    if contradicts.any():
        raise InputError(f"{file.path} holds rows twice with different labels, {file.first(contradicts)}. Keep one.")
    return is_repeat


def _learnt_before(ledger: Ledger, file: LabelledFile, candidates: np.ndarray, are_same: bool | None) -> np.ndarray:
    """Which of the candidates have been learnt. `are_same` is the user's answer about rows that only look so."""
    rows, earlier_labels = file.identities, ledger.labels_by_key(file.identities)
    known = candidates & ~np.isnan(earlier_labels)
    corrected = known & ~np.isclose(rows.label, earlier_labels, rtol=1e-6, atol=0)
    if corrected.any():
        problem = f"{file.path}: {corrected.sum():,} row(s) were learnt with another label, {file.first(corrected)}."
        if not are_same:
            raise InputError(
                f"{problem} A label that has been learnt cannot be changed. Give --same-rows to pass over these rows, "
                "or fit again on the corrected files."
            )
        say(f"{problem} They keep that label.")
    if are_same is False:
        return known
    known |= candidates & ledger.is_forgotten(rows)

    doubtful = file.order[(candidates & ~known)[file.order]]
    if len(doubtful) and len(alike := ledger.alike(rows[doubtful])):
        matched = doubtful[same_rows(alike, rows[doubtful])]
        if len(matched) and not are_same:
            raise InputError(
                f"{file.path}: {len(matched):,} row(s) have the readings of rows that were learnt before, "
                f'{file.first(matched)}. The two share no time or "{CHECK_ID}" that shows whether they are the same. '
                "Give --same-rows to pass over them, or --new-rows if they are new events."
            )
        known[matched] = True
    return known


def _flags(batches: list[Batch], file: LabelledFile, needed: np.ndarray) -> np.ndarray | None:
    if batches[0].checked is None:
        say(f'{file.path} has no column "flagged", so its rows count as flagged if they would be now.')
        return None
    cells = pd.concat([batch.checked for batch in batches]).flagged
    codes = to_codes(cells, ["0", "1"])
    if (unreadable := needed & (codes < 0)).any():
        raise InputError(
            f'{file.path}: "{cells[unreadable].iloc[0]}" in "flagged" is neither True nor False, '
            f"{file.first(unreadable)}. Correct it."
        )
    return codes == 1


def _predicted(batches: list[Batch], file: LabelledFile) -> np.ndarray | None:
    """What the trees predicted at the time, if the file is what `check` printed."""
    if batches[0].checked is None:
        return None
    checked = pd.concat([batch.checked for batch in batches])
    if "prediction" not in checked:
        raise InputError(
            f'{file.path} has flags but no column "prediction". Keep that column, since an error counts against what '
            "was predicted at the time."
        )
    return without_apostrophes(checked.prediction).to_numpy(object)


def _update_from(validator: Validator, batches: list[Batch], file: LabelledFile, are_same: bool | None) -> bool:
    """Whether the file had anything new."""
    ledger, identities = validator.ledger_, file.identities
    if not (labelled := ~np.isnan(identities.label)).any():
        raise InputError(f'{file.path} has no labels. Put them in a column "{inputs_of(validator).label or "label"}".')
    if ledger.by_time and file.times is not None and (timeless := labelled & np.isnan(file.times)).any():
        say(f"{file.path}: left out {timeless.sum():,} row(s) with no readable time, {file.first(timeless)}.")
        labelled &= ~timeless

    rows = Preprocessed.joined([batch.rows for batch in batches])._replace(times=file.times)
    is_repeat = _repeats_in_file(file)
    is_new = labelled & ~is_repeat
    if len(ledger.format_2_hashes):
        times = None if file.times is None else file.times[labelled]
        hashes = hashes_of_format_2(rows.X[labelled], identities.label[labelled], times)
        is_new[labelled] &= ~np.isin(hashes, ledger.format_2_hashes)
    is_new &= ~_learnt_before(ledger, file, is_new, are_same)
    if repeated := np.count_nonzero(labelled & ~is_new):
        say(f"{file.path}: passed over {repeated:,} rows that the validator has learnt from before.")
    if not is_new.any():
        return False

    order = file.order[~is_repeat[file.order]]
    new = np.flatnonzero(is_new[order])
    order = order[new[0] : new[-1] + 1]  # the rows in between stay, as history
    labels = np.concatenate([batch.labels for batch in batches])
    labels = np.where(is_new, labels, "" if validator.training_.labels.classes else np.nan)
    given = _flags(batches, file, is_new), _predicted(batches, file) if is_trees(validator.model) else None
    flagged, predicted = (None if column is None else column[order] for column in given)
    before = validator.calibration_.policy.targets[0]
    validator.update(rows.take(order), labels[order], flagged, predictions=predicted)
    validator.ledger_ = ledger.extended(identities[order[is_new[order]]])
    after = validator.calibration_.policy.targets[0]
    say(
        f"{file.path}: learnt from {len(new):,} labelled rows. The model got {after.errors - before.errors:,} wrong, "
        f"and {after.missed - before.missed:,} of those were not flagged."
    )
    return True


def update_from_files(validator: Validator, paths: list[Path], are_same: bool | None) -> bool:
    """Each file is one update: in order of time if all tell it, and otherwise as given. True if anything was new."""
    files = []
    for path in paths:
        batches = list(read_batches(validator, path))
        files.append((batches, _identify(validator, batches, path)))
    if all(file.start is not None for _, file in files):
        files.sort(key=lambda pair: pair[1].start or 0)
    had_new_rows = [_update_from(validator, batches, file, are_same) for batches, file in files]
    return any(had_new_rows)
