"""What the validator's own trees are measured against: plain LightGBM, and the network of `fit --network`."""

import lightgbm
import numpy as np
import pandas as pd

from nirvana.study.profiles import PROFILES
from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.validator import default_network

RARE = 0.05  # of the rows, at most


def lightgbm_answers(X: np.ndarray, y: np.ndarray, later: np.ndarray) -> pd.DataFrame:
    """LightGBM with its default settings. One minus its top probability stands for `p_wrong`."""
    model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(X, y)
    probabilities = np.asarray(model.predict_proba(later))
    prediction = model.classes_[probabilities.argmax(axis=1)]
    return pd.DataFrame({"prediction": prediction, "p_wrong": 1 - probabilities.max(axis=1)})


def network_prediction(X: np.ndarray, data: Data, split: splits.Split, later: np.ndarray) -> np.ndarray:
    network = default_network.train("table", X, data, split, PROFILES["default"].epochs, seed=0)
    return predict(network, later).argmax(axis=1)


def rare_classes(y: np.ndarray) -> np.ndarray:
    """Those that stand for a rare fault: a small class beside one that is at least ten times as large."""
    shares = np.bincount(y) / len(y)
    return np.flatnonzero((shares < RARE) & (10 * shares < shares.max()))


def rare_recall(prediction: np.ndarray, y: np.ndarray, rare: np.ndarray) -> float:
    is_rare = np.isin(y, rare)
    return float(np.mean(np.asarray(prediction)[is_rare] == y[is_rare])) if is_rare.any() else np.nan
