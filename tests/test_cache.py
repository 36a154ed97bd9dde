import pytest

from nirvana import cache
from nirvana.storage import replacing


def test_an_entry_is_reused_unless_its_key_differs_or_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("NIRVANA_CACHE", str(tmp_path))
    numbers = iter(range(9))
    assert [cache.remember("test", key, lambda: next(numbers)) for key in "aab"] == [0, 0, 1]
    for entry in tmp_path.glob("test/*"):
        entry.write_bytes(entry.read_bytes()[:-2])
    assert cache.remember("test", "a", lambda: next(numbers)) == 2


def test_the_code_digest_follows_imports_and_only_those(tmp_path, monkeypatch):
    package = tmp_path / "nirvana"
    package.mkdir()
    monkeypatch.setattr(cache, "__file__", str(package / "cache.py"))

    def digest(used, unused):
        for name, code in (("top", "from nirvana import used"), ("used", used), ("unused", unused)):
            (package / f"{name}.py").write_text(code)
        return cache.code_digest.__wrapped__("nirvana.top")

    assert digest("a = 1", "b = 1") == digest("a = 1", "b = 2") != digest("a = 2", "b = 1")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "file") as draft:
        draft.write_text("new")
        draft.write_text(str(1 / 0))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
