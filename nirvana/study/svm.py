"""The validator paper's own method: a classifier of right and wrong on entropy and variance, and its rivals."""

import warnings

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

MEASURES = ["entropy", "variance"]
MOST_ROWS = 3000  # at C = gamma = 1000, libsvm's time grows faster than the square of the rows
FEWEST_ERRORS = 3
warnings.filterwarnings("ignore", category=ConvergenceWarning)  # the iteration limits below are deliberate


def _classifier(kind: str, seed: int) -> object:
    grid = {"C": [1, 100], "gamma": [1, 10, 100]}
    return {
        "rbf": SVC(C=1000, gamma=1000, max_iter=1_000_000),
        "linear": SVC(kernel="linear"),
        "poly": SVC(kernel="poly", max_iter=1_000_000),
        "tuned rbf": GridSearchCV(SVC(class_weight="balanced"), grid, scoring="f1_macro", cv=FEWEST_ERRORS),
        "mlp": MLPClassifier((32,), learning_rate_init=0.01, max_iter=60, random_state=seed),
        "random forest": RandomForestClassifier(50, min_samples_leaf=5, random_state=seed),
    }[kind]


def can_fit(table: pd.DataFrame) -> bool:
    return FEWEST_ERRORS <= table.wrong.sum() <= len(table) - FEWEST_ERRORS


class PaperValidator:
    """Entropy and variance are min-max scaled, and errors oversampled by SMOTE to one for every two right rows.

    `kind` is "rbf", the paper's, or "linear", "poly", "tuned rbf", "mlp" or "random forest".
    """

    def __init__(self, kind: str = "rbf", seed: int = 0) -> None:
        self.kind, self.seed = kind, seed

    def fit(self, table: pd.DataFrame) -> "PaperValidator":
        """`table` has the columns entropy, variance and wrong. `rows_` keeps the rows fitted, SMOTE's among them."""
        if len(table) > MOST_ROWS:
            shuffled = table.sample(frac=1, random_state=self.seed)
            quota = np.maximum(
                shuffled.groupby("wrong").wrong.transform("size") * MOST_ROWS / len(table), FEWEST_ERRORS
            )
            table = shuffled[shuffled.groupby("wrong").cumcount() < quota]
        self.scaler_ = MinMaxScaler().fit(table[MEASURES].to_numpy())
        X, wrong = self._scaled(table), table.wrong.to_numpy()
        if self.kind != "tuned rbf" and wrong.sum() < (~wrong).sum() // 2:  # the tuned one has class weights instead
            smote = SMOTE(sampling_strategy=0.5, k_neighbors=min(5, wrong.sum() - 1), random_state=self.seed)
            X, wrong = smote.fit_resample(X, wrong)
        self.classifier_ = _classifier(self.kind, self.seed).fit(X, wrong)  # type: ignore[attr-defined]
        self.rows_ = pd.DataFrame(self.scaler_.inverse_transform(X), columns=MEASURES).assign(wrong=wrong)
        return self

    def _scaled(self, table: pd.DataFrame) -> np.ndarray:
        return self.scaler_.transform(table[MEASURES].to_numpy())

    def suspicion(self, table: pd.DataFrame) -> np.ndarray:
        """Above 0 where it calls the prediction wrong."""
        if hasattr(self.classifier_, "decision_function"):
            return self.classifier_.decision_function(self._scaled(table))
        return self.classifier_.predict_proba(self._scaled(table))[:, 1] - 0.5


def against_threshold(table: pd.DataFrame, flagged: np.ndarray) -> dict[tuple[str, str], float]:
    """Table 7: the SVM's rates, and those of the one of 500 entropy thresholds whose false-positive rate is nearest."""
    wrong, entropy = table.wrong.to_numpy(), table.entropy.to_numpy()
    thresholds = np.linspace(entropy.min(), entropy.max(), 500)
    fpr, tpr = ((entropy[rows] > thresholds[:, None]).mean(axis=1) for rows in (~wrong, wrong))
    nearest = np.abs(fpr - flagged[~wrong].mean()).argmin()
    return {
        ("svm", "fpr"): flagged[~wrong].mean(),
        ("svm", "tpr"): flagged[wrong].mean(),
        ("entropy_threshold", "threshold"): thresholds[nearest],
        ("entropy_threshold", "fpr"): fpr[nearest],
        ("entropy_threshold", "tpr"): tpr[nearest],
    }
