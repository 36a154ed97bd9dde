"""Where files are kept, and how they are written so that nothing of the user's is lost."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import platformdirs
from filelock import FileLock

from nirvana_core.errors import InputError

PATIENCE = 5  # seconds of silence from a server, so that being offline costs little
SIMULATED = "SIMULATED.txt"  # marks a folder of simulated sweeps
SIMULATED_SCENE = "simulated-"  # starts the name of each of their scenes
BOOKKEEPING = ".nirvana"  # inside a destination: the lists of files that were written there, and unfinished drafts

# On a worker of a cluster, the cache folder of the run that sent the job.
cache_of_job: ContextVar[Path | None] = ContextVar("cache_of_job", default=None)


def data_folder() -> Path:
    return Path(os.environ.get("NIRVANA_DATA") or "data").expanduser()


def cache_folder() -> Path:
    folder = cache_of_job.get() or os.environ.get("NIRVANA_CACHE") or platformdirs.user_cache_dir("nirvana")
    return Path(folder).expanduser()


@contextmanager
def naming_the_place(place: Path | str) -> Iterator[None]:
    """An error in writing to an open file, as on a full disk, names no file. This makes it name `place`."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        raise OSError(error.errno, error.strerror, str(place)) from error


def checksum(file: Path) -> str | None:
    """The SHA-256 of a file, or None if there is no ordinary file at that path."""
    if file.is_symlink() or not file.is_file():
        return None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file below `folder`, by its path from there."""
    found = {file.relative_to(folder).as_posix(): checksum(file) for file in sorted(folder.rglob("*"))}
    return {name: digest for name, digest in found.items() if digest}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path at which to build a file or folder, which takes the place of `path` if the block succeeds.

    Whatever was at `path` is lost, so this is for caches and work folders. For a user's folder there is `Destination`.
    """
    path = path.expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming_the_place(path), tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        if path.is_dir():  # a rename cannot replace a folder that has content
            path.rename(Path(scratch, f"{path.name}.previous"))
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


class Destination:
    """A folder that a command shares with its user. The command replaces or removes only files that it wrote.

    Those are known by a list of checksums, one for each `writer` (a word such as "validator"), so a file that the
    user has edited counts as theirs. `also_ours` names files that the caller knows to be its own by other means, such
    as those of a release that kept no list. All names are paths from the folder, with forward slashes.
    """

    def __init__(self, folder: str | os.PathLike[str], writer: str, also_ours: Iterable[str] = ()) -> None:
        self.folder = Path(folder).expanduser()
        self.writer = writer
        self.also_ours = list(also_ours)

    def check(self, names: Iterable[str] = ()) -> None:
        """Raise an InputError if files of these names could not be written. Call it before any long work."""
        try:
            nearest = next(path for path in (self.folder, *self.folder.absolute().parents) if os.path.lexists(path))
            if not nearest.is_dir():
                raise InputError(f"{nearest} is a file, so {self.folder} cannot be a folder. Name another one.")
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=nearest) as trial:
                Path(trial, self.folder.absolute().relative_to(nearest.absolute())).mkdir(parents=True, exist_ok=True)
            finish_writing(self.folder)
            self._refuse_to_overwrite(names, self._our_files())
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Name another folder.") from error

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder. If the block succeeds, its files take the place of those that this writer wrote last.

        A failure or a kill inside the block changes nothing. After the block the files are moved one at a time, and
        if that is cut short, `finish_writing` or the next writer moves the rest.
        """
        self.check()
        bookkeeping = self.folder / BOOKKEEPING
        bookkeeping.mkdir(parents=True, exist_ok=True)
        with naming_the_place(self.folder), FileLock(bookkeeping / "lock"):
            draft = bookkeeping / "draft"
            shutil.rmtree(draft, ignore_errors=True)  # left by a command that was killed
            (draft / "files").mkdir(parents=True)
            try:
                yield draft / "files"
                new, old = checksums(draft / "files"), self._our_files()
                changed = [name for name, digest in new.items() if checksum(self.folder / name) != digest]
                self._refuse_to_overwrite(changed, old)
                (draft / "plan.json").write_text(json.dumps({"writer": self.writer, "new": new, "old": old}), "utf-8")
                draft.rename(bookkeeping / "ready")
                _move_into_place(self.folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
                _move_into_place(self.folder)  # does something only if an interrupt came between two moves

    def _our_files(self) -> dict[str, str]:
        """The checksum of each file that this writer may replace."""
        try:
            listed = json.loads((self.folder / BOOKKEEPING / f"{self.writer}.json").read_text("utf-8"))
        except FileNotFoundError, ValueError:
            listed = {}
        inside = [
            name for name in {*listed, *self.also_ours} if not name.startswith("/") and ".." not in Path(name).parts
        ]
        found = {name: checksum(self.folder / name) for name in inside}
        return {
            name: digest
            for name, digest in found.items()
            if digest and (name in self.also_ours or digest == listed[name])
        }

    def _refuse_to_overwrite(self, names: Iterable[str], ours: dict[str, str]) -> None:
        for name in names:
            folders = [self.folder / parent for parent in Path(name).parents]
            in_the_way = [path for path in folders if os.path.lexists(path) and not path.is_dir()]
            if name not in ours and os.path.lexists(self.folder / name):
                in_the_way.append(self.folder / name)
            if in_the_way:
                raise InputError(
                    f"{in_the_way[0]} was not written by this command, or was changed since, so it is left as it is. "
                    "Move it away, or name another output folder."
                )


def finish_writing(folder: Path) -> None:
    """Complete a write that was killed while its files were being moved. Call it before reading a destination."""
    if (folder / BOOKKEEPING / "ready").is_dir():
        with FileLock(folder / BOOKKEEPING / "lock"):
            _move_into_place(folder)


def _move_into_place(folder: Path) -> None:
    """Carry out the plan of a finished draft, if there is one. It can be stopped at any step and run again."""
    ready = folder / BOOKKEEPING / "ready"
    if (ready / "plan.json").exists():
        plan = json.loads((ready / "plan.json").read_text("utf-8"))
        for name, digest in plan["new"].items():
            source, target = ready / "files" / name, folder / name
            replaceable = name in plan["old"] and checksum(target) == plan["old"][name] != digest
            if source.exists() and (replaceable or not os.path.lexists(target)):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, target)
        for name, digest in plan["old"].items():
            if name not in plan["new"] and checksum(folder / name) == digest:
                (folder / name).unlink()
                with suppress(OSError):  # a folder that still holds something stays
                    for parent in Path(name).parents[:-1]:
                        (folder / parent).rmdir()
        write_text(folder / BOOKKEEPING / f"{plan['writer']}.json", json.dumps(plan["new"], indent=1))
        (ready / "plan.json").unlink()
    shutil.rmtree(ready, ignore_errors=True)
