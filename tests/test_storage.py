import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from nirvana_core.errors import InputError
from nirvana_core.storage import BOOKKEEPING, Destination, finish_writing

OLD = {"a.txt": "old a", "deep/b.txt": "old b", "gone/c.txt": "old c"}
NEW = {"a.txt": "new a", "deep/b.txt": "new b", "d.txt": "new d"}


def write(folder, files, writer="test", also_ours=()):
    with Destination(folder, writer, also_ours).writing() as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


def content(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and BOOKKEEPING not in file.parts]
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_a_write_replaces_its_own_files_and_keeps_all_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(".", OLD)
    write(".", {"other.txt": "another writer's"}, writer="other")
    Path("CNAME").write_text("mine")
    write(".", NEW)
    assert content(Path()) == NEW | {"CNAME": "mine", "other.txt": "another writer's"}
    assert not Path("gone").exists()


@pytest.mark.parametrize("name", ["d.txt", "a.txt"], ids=["never written", "edited since"])
def test_a_users_file_in_the_way_stops_the_check_and_the_write(tmp_path, name):
    write(tmp_path, OLD)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        Destination(tmp_path, "test").check(NEW)
    with pytest.raises(InputError, match=name):
        write(tmp_path, NEW)
    assert content(tmp_path) == OLD | {name: "mine"}


def test_an_edited_file_that_is_no_longer_written_stays(tmp_path):
    write(tmp_path, OLD)
    (tmp_path / "gone/c.txt").write_text("mine")
    write(tmp_path, NEW)
    assert content(tmp_path) == NEW | {"gone/c.txt": "mine"}


def test_files_that_the_caller_vouches_for_are_replaced_but_only_inside_the_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.txt").write_text("from a release without lists")
    (tmp_path / "outside.txt").write_text("mine")
    write(tmp_path / "out", NEW, also_ours=["a.txt", "../outside.txt", str(tmp_path / "outside.txt")])
    assert content(tmp_path / "out") == NEW
    assert (tmp_path / "outside.txt").exists()


@pytest.mark.parametrize("name", ["file", "file/below", "x" * 300])
def test_a_folder_that_cannot_be_made_is_found_by_the_check(tmp_path, name):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="another"):
        Destination(tmp_path / name, "test").check()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("~/v", NEW)
    assert content(tmp_path / "v") == NEW


def write_and_stop(folder, renames, stop):
    """Write NEW, and send this process the signal `stop` just before one of the renames."""
    countdown = iter(range(renames, -99, -1))

    def stopping(rename):
        def renaming(*args, **kwargs):
            if next(countdown) == 0:
                signal.raise_signal(stop)
            return rename(*args, **kwargs)

        return renaming

    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.rename, os.replace = stopping(os.rename), stopping(os.replace)
    write(folder, NEW)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("renames", range(5))
def test_a_write_stopped_at_any_step_leaves_all_old_files_or_all_new_ones(tmp_path, renames, stop):
    write(tmp_path, OLD)
    (tmp_path / "notes.txt").write_text("mine")
    process = multiprocessing.get_context("fork").Process(target=write_and_stop, args=(tmp_path, renames, stop))
    process.start()
    process.join()
    assert process.exitcode != 0
    if stop == signal.SIGKILL:
        finish_writing(tmp_path)
    assert content(tmp_path) == (NEW if renames else OLD) | {"notes.txt": "mine"}
    write(tmp_path, OLD)
    assert not list((tmp_path / BOOKKEEPING).rglob("*.txt"))
