"""`Study.over` never gives a result that an edit has outdated."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nirvana
from nirvana import protocols
from nirvana_core import scores

IMPORTS = "import functools, time\nfrom pathlib import Path\nimport pandas as pd\n"
READ = "def experiment(trial{}): return dict(k=pd.read_csv({}).k[0], when=time.time_ns())\n"


@pytest.mark.parametrize(
    "notebook",
    [
        READ.format(", file=DIR / 'k.csv'", "file"),
        READ.format(", file", "file") + "experiment = functools.partial(experiment, file=DIR / 'k.csv')",
        "FILES = {'costs': str(DIR / 'k.csv')}\n" + READ.format("", "FILES['costs']"),
        READ.format("", "DIR / 'k.csv'"),
        READ.format("", "f'{DIR}/{chr(107)}.csv'"),
        READ.format("", "next(DIR.glob('*.csv'))"),
    ],
    ids=["default", "partial", "dict", "folder", "computed name", "pattern"],
)
def test_a_file_that_an_experiment_reads_counts_however_it_is_named(small_study, notebook, tmp_path):
    exec(IMPORTS + notebook, cells := {"__name__": "__main__", "DIR": tmp_path})
    study, results = small_study(), []
    for content in ("k\n1", "k\n22"):
        (tmp_path / "k.csv").write_text(content)
        first, again = (study.over(cells["experiment"], protocols.PUBLISHED) for _ in range(2))
        assert first.when.item() == again.when.item()
        results.append(first.k.item())
    assert results == [1, 22]


def curve(trial):
    return scores.discard_curve(trial.judge(trial.test), ["entropy"], [0.1])


def test_a_function_that_a_notebook_replaces_neither_gets_nor_leaves_a_stored_result(small_study, monkeypatch):
    study = small_study(seed=7)
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(scores, "f1", lambda table: -1)
            with pytest.warns(UserWarning, match="f1 has changed"):
                assert study.over(curve, protocols.PUBLISHED).score.item() == -1
        assert study.over(curve, protocols.PUBLISHED).score.item() > 0


def test_an_edit_anywhere_in_the_package_counts_but_for_its_plots_and_pages(tmp_path):
    for package in ("nirvana", "nirvana_core"):
        shutil.copytree(Path(nirvana.__file__).parents[1] / package, tmp_path / package)
    program = "import time, nirvana; from nirvana_core.cache import remember; print(remember('test', 1, time.time_ns))"

    def result_after_editing(name):
        with (tmp_path / name).open("a") as file:
            file.write("\n")
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=os.environ)

    edits = ["__main__.py", "study/plots/style.py", "publish/site/conf.py", "cases.toml"]
    edits = [*(f"nirvana/{name}" for name in edits), "nirvana_core/generating/nsga2.py"]
    results = list(map(result_after_editing, edits))
    assert results[0] == results[1] == results[2]
    assert len(set(results[2:])) == 3
