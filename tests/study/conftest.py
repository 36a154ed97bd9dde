from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nirvana import Study, chapter

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.fixture(scope="session")
def chapters():
    """The experiments of the notebooks RQ0 to RQ4."""
    return [chapter(str(file.with_suffix(""))) for file in sorted(NOTEBOOKS.glob("rq[0-4]_*.ipynb"))]


@pytest.fixture
def small_study():
    def make(seed=0, **options):
        study = Study("satellite", "smoke", seed, **{"network": {"widths": [16]}} | options)
        study.data = study.data.take(np.arange(0, len(study.data.y), 5))
        study.sizes = replace(study.sizes, epochs=25)
        return study

    return make
