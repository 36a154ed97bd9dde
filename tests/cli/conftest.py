import pytest

from nirvana.command import main
from nirvana_core.validator import report_figures


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """run("check", "v", "new.csv", new=table) saves the table as new.csv, and gives the status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def command(*words, **tables):
        for name, rows in tables.items():
            rows.to_csv(f"{name}.csv", index=False)
        return main([str(word) for word in words]), *capfd.readouterr()

    return command


@pytest.fixture
def no_figures(monkeypatch):
    """For tests that save many validators and read none of their pages, whose figures take most of the time."""
    for name in ("tradeoff", "over_time"):
        monkeypatch.setattr(report_figures, name, lambda *_: b"")
