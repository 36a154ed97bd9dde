"""A validator's folder: which files it holds, writing them safely, and refusing them if they are damaged."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from nirvana_core.errors import InputError
from nirvana_core.storage import BOOKKEEPING, Destination, checksum, checksums, finish_writing

FORMAT = 4
HEADER = "validator.json"  # the format, the settings, the preprocessing, and the checksums of the other files
STATE = "state.json"
ARRAYS = "arrays.npz"
MODEL = "model.keras"
FORMAT_1_ROWS = "rows.npz"
MARKDOWN = "report.md"
PAGE = "report.html"
TRADEOFF_FIGURE = "report-tradeoff.png"
TIME_FIGURE = "report-over-time.png"
REPORT_FILES = (MARKDOWN, PAGE, TRADEOFF_FIGURE, TIME_FIGURE)


def _digest(header: dict[str, Any]) -> str:
    content = {key: value for key, value in header.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _our_files(folder: Path) -> list[str]:
    """The files that a validator's header shows to be ours, also if the folder was copied without its hidden list."""
    try:
        header = json.loads((folder / HEADER).read_text("utf-8"))
        if header["format"] == 1 and {"settings", "unseen", "inputs"} <= set(header):
            report = folder / MARKDOWN
            is_our_report = report.is_file() and report.read_bytes().startswith(b"# Validator\n\nThe model is wrong on")
            return [HEADER, MODEL, FORMAT_1_ROWS, *([MARKDOWN] if is_our_report else [])]
        if header["checksum"] == _digest(header):
            return [HEADER, *(name for name, digest in header["files"].items() if checksum(folder / name) == digest)]
    except OSError, ValueError, KeyError, TypeError:
        pass
    return []


def check_destination(path: str | Path) -> Destination:
    """Raise an InputError if a validator cannot be saved here. Call it before any long work."""
    folder = Path(path).expanduser()
    finish_writing(folder)
    destination = Destination(folder, "validator", also_ours=_our_files(folder))
    destination.check()
    holds_other_things = folder.is_dir() and any(entry.name != BOOKKEEPING for entry in folder.iterdir())
    if holds_other_things and not (destination.also_ours or (folder / BOOKKEEPING / "validator.json").exists()):
        raise InputError(f"{folder} exists and is not a validator, so it is left as it is. Name a new or empty folder.")
    destination.check([HEADER, STATE, ARRAYS, MODEL, *REPORT_FILES])
    return destination


def version(folder: Path) -> str | None:
    """What tells one saved state of a validator from any other. None if the folder holds none."""
    return checksum(folder / HEADER)


def _count_updates(folder: Path) -> int:
    try:
        state = json.loads((folder / STATE).read_text("utf-8"))
        return int(state["calibration_"]["fields"]["policy"]["fields"]["updates"])
    except OSError, ValueError, LookupError, TypeError:  # no validator, or one of format 1
        return 0


def refuse_to_discard(folder: Path, known: Mapping[Path, str]) -> None:
    """Raise an InputError if saving here would lose another's work. `known` are the versions that the saver is from."""
    current = version(folder)
    if current is None or current in known.values():
        return
    if folder.resolve() in known:
        raise InputError(
            f"The validator in {folder} has been saved by another program since this one loaded it. Load it again and "
            "repeat the update, or discard the other's work with save(path, replace=True)."
        )
    if updates := _count_updates(folder):
        raise InputError(
            f"The validator in {folder} has learnt from {updates:,} update(s), which a new one would discard. Name "
            "another folder, or give --replace (in Python, replace=True)."
        )


def write_header(draft: Path, header: dict[str, Any]) -> None:
    """Call it when all other files are in the draft, since it holds their checksums."""
    header = json.loads(json.dumps({"format": FORMAT, **header, "files": checksums(draft)}))
    (draft / HEADER).write_text(json.dumps(header | {"checksum": _digest(header)}, indent=1), "utf-8")


def _last_save(folder: Path) -> tuple[int, int]:
    """What tells one save from any other. The version does not, since a later save may restore an earlier state."""
    with refusing_damage(folder):
        status = (folder / HEADER).stat()
    return status.st_ino, status.st_ctime_ns


def reading[R](folder: Path, read: Callable[[], R]) -> tuple[R, str]:
    """What `read` makes of one whole version, and that version. If the folder is saved meanwhile, it is read again.

    This needs no lock, so it works on a folder that may not be written to.
    """
    while True:
        last_save, found = _last_save(folder), version(folder)
        try:
            result, failure = read(), None
        except InputError as error:
            failure = error
        finish_writing(folder)  # The header is the last file to be replaced, so wait for that.
        if _last_save(folder) == last_save:
            if failure:
                raise failure
            return result, str(found)


def updating(folder: Path) -> FileLock:
    """A lock to hold from loading to saving, so that of two updates at once neither is lost."""
    return FileLock(folder / BOOKKEEPING / "update.lock")


def locate(path: str | Path) -> Path:
    """The validator's folder, which may be inside that of a study."""
    folder = Path(path).expanduser()
    for candidate in (folder, folder / "validator"):
        finish_writing(candidate)
        if (candidate / HEADER).is_file():
            return candidate
    raise InputError(f"{folder} is not a validator: it has no {HEADER}. Make one with `nirvana fit`.")


@contextmanager
def refusing_damage(folder: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading the folder's files into one clear error."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"The validator in {folder} is damaged ({error}). Restore it, or fit it again into another folder."
        ) from error


def read_header(folder: Path) -> dict[str, Any]:
    """The header, once the files that the validator needs have been found whole."""
    with refusing_damage(folder):
        header = json.loads((folder / HEADER).read_text("utf-8"))
        if header["format"] > FORMAT:
            raise InputError(
                f"{folder} was saved in format {header['format']} by a later release. Upgrade nirvana-workbook."
            )
        if header["format"] == 1:  # which kept no checksums, but its files are zip archives, which do
            for name in (MODEL, FORMAT_1_ROWS):
                with zipfile.ZipFile(folder / name) as archive:
                    if archive.testzip():
                        raise ValueError(f"{name} has changed")
            return header
        if header["checksum"] != _digest(header):
            raise ValueError(f"{HEADER} has changed")
        for name in (STATE, ARRAYS, MODEL):
            if name in header["files"] and checksum(folder / name) != header["files"][name]:
                raise ValueError(f"{name} is missing or has changed")
    return header
