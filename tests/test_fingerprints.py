import subprocess
import sys
import threading
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

from nirvana_core import fingerprints
from nirvana_core.fingerprints import fingerprint

NOTEBOOK = """
import functools
import numpy as np
CUT = 0.2
FLOOR = 0.5
caption = "A caption."
class Rule:
    weight = 2
    _offset = 1
    def apply(self, x):
        return x * self.weight + self._offset
@functools.cache
def helper(x):
    return helper(x - 1) if x else sorted({"a", "b", "c"})
def draw(table):
    return "blue"
def experiment(trial, top=5):
    'What it does.'
    trial = trial.query('entropy > @FLOOR').sum(axis=1)
    return [np.mean(row.caption) * CUT + Rule().apply(helper(1)) for row in trial if row in {"x", "y", "z"}]  # why
"""


def experiment_of(code, **names):
    exec(code, namespace := {"__name__": "__main__", **names})
    return namespace["experiment"]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("A caption.", "Another.", False),
        ('"blue"', '"red"', False),
        ("# why", "# because", False),
        ("What it does.", "Better words.", False),
        ("CUT = 0.2", "\n\nCUT = 0.2", False),
        ("CUT = 0.2", "CUT = 0.3", True),
        ("np.mean", "np.median", True),
        ("top=5", "top=6", True),
        ("x - 1", "x - 2", True),
        ("weight = 2", "weight = 3", True),
        ("x * self", "x + self", True),
        ('"z"', '"w"', True),
        ("FLOOR = 0.5", "FLOOR = 0.6", True),
        ("_offset = 1", "_offset = 2", True),
        ("axis=1", "skipna=1", True),
    ],
)
def test_only_an_edit_that_an_experiment_reaches_changes_its_fingerprint(old, new, changes):
    before, after = (fingerprint(experiment_of(code)) for code in (NOTEBOOK, NOTEBOOK.replace(old, new)))
    assert before and after
    assert (before != after) == changes


def test_a_fingerprint_is_the_same_in_another_process():
    code = f"{NOTEBOOK}\nfrom nirvana_core.fingerprints import fingerprint\nprint(fingerprint(experiment))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == fingerprint(experiment_of(NOTEBOOK))


def test_of_a_users_module_only_the_part_that_is_used_counts():
    def with_module(score, colour):
        module = ModuleType("mine")
        exec(f"def score(): return {score}\ndef draw(): return {colour}", vars(module))
        return fingerprint(experiment_of("def experiment(trial): return mine.score()", mine=module))

    assert with_module(1, 1) == with_module(1, 2) != with_module(2, 1)


def test_a_file_that_an_experiment_names_counts(tmp_path):
    experiment = experiment_of("def experiment(trial): return open(file).read()", file=tmp_path / "costs.csv")
    (tmp_path / "costs.csv").write_text("1")
    before = fingerprint(experiment)
    (tmp_path / "costs.csv").write_text("12")
    assert fingerprint(experiment) != before


def test_arrays_and_tables_count_by_their_contents():
    X = np.arange(12.0).reshape(3, 4)
    assert fingerprint([X, X]) == fingerprint([X, X.copy()])
    others = [X, X + 1, X.reshape(4, 3), X.T, X[:, ::2], X.astype("f4"), pd.DataFrame(X), pd.DataFrame(X + 1)]
    assert len(set(map(fingerprint, others))) == len(others)


def test_what_cannot_be_pickled_has_no_fingerprint():
    assert fingerprint(experiment_of("def experiment(trial): return lock", lock=threading.Lock())) is None
    assert fingerprint(experiment_of("def experiment(trial): return globals()['CUT']", CUT=1)) is None


def test_every_library_that_computes_is_part_of_the_key():
    names = set(fingerprints.versions())
    assert {"imbalanced-learn", "keras-hub", "tensorflow", "numpy"} <= names
    assert names & {"open3d", "open3d-cpu"}
    assert "pytest" not in names
