import numpy as np
import pandas as pd

from nirvana import PaperValidator
from nirvana_core import scores


def test_the_papers_svm_memorises_noise():
    rng = np.random.default_rng(0)
    fitted, fresh = (
        pd.DataFrame({"entropy": rng.random(150), "variance": rng.random(150), "wrong": rng.random(150) < 0.3})
        for _ in "ab"
    )
    svm = PaperValidator().fit(fitted)
    assert np.mean((svm.suspicion(fitted) > 0) == fitted.wrong) > 0.95
    assert abs(scores.auroc(fresh.wrong, svm.suspicion(fresh)) - 0.5) < 0.15
