import pytest

import nirvana
from nirvana import cache
from nirvana.storage import replacing


def test_an_entry_is_reused_unless_its_key_differs_or_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("NIRVANA_CACHE", str(tmp_path))
    numbers = iter(range(9))
    assert [cache.remember("test", key, lambda: next(numbers)) for key in "aab"] == [0, 0, 1]
    for entry in tmp_path.glob("test/*"):
        entry.write_bytes(entry.read_bytes()[:-2])
    assert cache.remember("test", "a", lambda: next(numbers)) == 2


@pytest.mark.parametrize(
    ("statement", "reached"),
    [
        ("from nirvana import used", "used.py"),
        ("from nirvana.used import a", "used.py"),
        ("import nirvana.used", "used.py"),
        ("import nirvana.used as other", "used.py"),
        ("from nirvana.folder import a", "folder/__init__.py"),
        ("from nirvana.folder.inner import a", "folder/__init__.py"),
        ("import nirvana; nirvana.lazy()", "used.py"),
        ("from nirvana import lazy", "used.py"),
    ],
)
def test_the_code_digest_follows_imports_and_only_those(tmp_path, monkeypatch, statement, reached):
    monkeypatch.setitem(nirvana.PUBLIC_NAMES, "lazy", "used")

    def digest(used, unused):
        package = tmp_path / f"{used}{unused}"
        (package / "folder").mkdir(parents=True)
        for name, code in (("top.py", statement), (reached, f"a = {used}"), ("unused.py", f"b = {unused}")):
            (package / name).write_text(code)
        monkeypatch.setattr(cache, "PACKAGE", package)
        return cache.code_digest.__wrapped__("nirvana.top")

    assert digest(1, 1) == digest(1, 2) != digest(2, 1)


def test_every_library_that_computes_is_part_of_the_key():
    names = set(cache.versions())
    assert {"imbalanced-learn", "keras-hub", "tensorflow", "numpy"} <= names
    assert names & {"open3d", "open3d-cpu"}
    assert "pytest" not in names


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "file") as draft:
        draft.write_text("new")
        draft.write_text(str(1 / 0))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
