import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from nirvana_core.environment import make_repeatable

make_repeatable()
gc.set_threshold(100_000)  # With TensorFlow loaded, each full collection takes half a second.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
REAL_DATA = Path(os.environ.get("NIRVANA_DATA") or "data").resolve()


@pytest.fixture(autouse=True, scope="session")
def _isolated(tmp_path_factory):
    """No test reads or writes a user's cache, or sees real data without asking for it."""
    os.environ["NIRVANA_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["NIRVANA_DATA"] = str(tmp_path_factory.mktemp("data"))
    os.environ.pop("NIRVANA_SCHEDULER", None)


@pytest.fixture(scope="session")
def real():
    """real("skab") is that folder under NIRVANA_DATA. The test is skipped without it."""

    def folder(name):
        if all(path.suffix == ".md" for path in (REAL_DATA / name).glob("*")):  # absent, or only a note on its source
            pytest.skip(f"needs {name} under NIRVANA_DATA")
        return REAL_DATA / name

    return folder
