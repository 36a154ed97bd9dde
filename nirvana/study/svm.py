"""The validator paper's own method: a classifier of right and wrong predictions on entropy and variance."""

from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

MEASURES = ["entropy", "variance"]
MOST_ROWS = 3000  # At C = gamma = 1000, libsvm's time grows faster than the square of the rows.
FEWEST_ERRORS = 3
ERRORS_PER_RIGHT_ROW = 0.5  # after oversampling


def _classifier(kind: str, seed: int) -> Any:
    grid = {"C": [1, 100], "gamma": [1, 10, 100]}
    return {
        "rbf": SVC(C=1000, gamma=1000, max_iter=1_000_000),
        "linear": SVC(kernel="linear"),
        "poly": SVC(kernel="poly", max_iter=1_000_000),
        "tuned rbf": GridSearchCV(SVC(class_weight="balanced"), grid, scoring="f1_macro", cv=FEWEST_ERRORS),
        "mlp": MLPClassifier((32,), learning_rate_init=0.01, max_iter=60, random_state=seed),
        "random forest": RandomForestClassifier(50, min_samples_leaf=5, random_state=seed),
    }[kind]


def _at_most(table: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    """A random sample with the same share of errors, and at least a few of them."""
    if len(table) <= rows:
        return table
    shuffled = table.sample(frac=1, random_state=seed)
    by_outcome = shuffled.groupby("wrong").wrong
    quota = np.maximum(by_outcome.transform("size") * rows / len(table), FEWEST_ERRORS)
    return shuffled[by_outcome.cumcount() < quota]


class PaperValidator:
    """Entropy and variance are min-max scaled, and errors oversampled by SMOTE to one for every two right rows.

    `kind` is "rbf", the paper's, or "linear", "poly", "tuned rbf", "mlp" or "random forest".
    """

    def __init__(self, kind: str = "rbf", seed: int = 0) -> None:
        self.kind, self.seed = kind, seed

    @staticmethod
    def can_fit(table: pd.DataFrame) -> bool:
        """Whether the table has enough right and enough wrong predictions to learn from."""
        return FEWEST_ERRORS <= table.wrong.sum() <= len(table) - FEWEST_ERRORS

    def fit(self, table: pd.DataFrame) -> "PaperValidator":
        """`table` has the columns entropy, variance and wrong. `rows_` keeps the rows fitted, SMOTE's among them."""
        table = _at_most(table, MOST_ROWS, self.seed)
        self.scaler_ = MinMaxScaler().fit(table[MEASURES].to_numpy())
        X, wrong = self._scaled(table), table.wrong.to_numpy()
        errors_are_rare = wrong.sum() < int(ERRORS_PER_RIGHT_ROW * (~wrong).sum())
        if errors_are_rare and self.kind != "tuned rbf":  # The tuned one has class weights instead.
            neighbours = min(5, wrong.sum() - 1)
            smote = SMOTE(sampling_strategy=ERRORS_PER_RIGHT_ROW, k_neighbors=neighbours, random_state=self.seed)
            X, wrong = smote.fit_resample(X, wrong)
        self.classifier_ = _classifier(self.kind, self.seed).fit(X, wrong)
        self.rows_ = pd.DataFrame(self.scaler_.inverse_transform(X), columns=MEASURES).assign(wrong=wrong)
        return self

    def _scaled(self, table: pd.DataFrame) -> np.ndarray:
        return self.scaler_.transform(table[MEASURES].to_numpy())

    def suspicion(self, table: pd.DataFrame) -> np.ndarray:
        """A score for each row, which is above 0 where it calls the prediction wrong."""
        if hasattr(self.classifier_, "decision_function"):
            return self.classifier_.decision_function(self._scaled(table))
        return self.classifier_.predict_proba(self._scaled(table))[:, 1] - 0.5
