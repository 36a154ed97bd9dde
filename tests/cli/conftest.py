import pytest

from nirvana.command import main


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """run("check", "v", "new.csv", new=table) saves the table as new.csv, and gives the status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def command(*words, **tables):
        for name, rows in tables.items():
            rows.to_csv(f"{name}.csv", index=False)
        return main([str(word) for word in words]), *capfd.readouterr()

    return command
