import threading

import pytest

from nirvana_core import cache, fingerprints
from nirvana_core.storage import replacing


def test_an_entry_is_reused_unless_its_key_differs_or_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("NIRVANA_CACHE", str(tmp_path))
    numbers = iter(range(9))
    assert [cache.remember("test", key, lambda: next(numbers)) for key in "aab"] == [0, 0, 1]
    for entry in tmp_path.glob("test/*"):
        entry.write_bytes(entry.read_bytes()[:-2])
    assert cache.remember("test", "a", lambda: next(numbers)) == 2


def test_a_key_without_a_fingerprint_is_computed_each_time():
    numbers, key = iter(range(9)), threading.Lock()
    assert [cache.remember("test", key, lambda: next(numbers)) for _ in range(2)] == [0, 1]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "file") as draft:
        draft.write_text("new")
        draft.write_text(str(1 / 0))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_upgrading_the_sites_theme_keeps_results_and_upgrading_tensorflow_does_not(monkeypatch):
    numbers, found = iter(range(9)), []
    for library in ("furo", "sphinx", "tensorflow"):
        monkeypatch.setitem(fingerprints.versions(), library, "99")
        found.append(cache.remember("test", "versions", lambda: next(numbers)))
    assert found == [0, 0, 1]
