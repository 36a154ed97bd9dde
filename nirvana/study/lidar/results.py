"""From the rows that the LIDAR experiments return to paired differences, curves and the paper's tables."""

from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd

from nirvana.study import protocols
from nirvana.study.intervals import Statistic
from nirvana.study.published import PRINTED
from nirvana.study.study import Study
from nirvana.study.trials import Trial
from nirvana_core import scores
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models.training import mean_loss

METRICS = ["accuracy", "precision", "recall", "f1"]
SPLIT = ["network", "protocol", "repeat"]
BUDGETS = 41  # points along a curve of accuracy over the budgets


class History:
    """A callback for `nirvana.retrain` that scores the network on the training and test objects after each round."""

    def __init__(self, trial: Trial) -> None:
        self.parts = {"training": trial.train, "test": trial.test}
        self.rows: list[dict[str, object]] = []

    def __call__(self, number: int, network: keras.Model) -> None:
        for name, part in self.parts.items():
            probabilities = predict(network, part.X, "classification")
            found = scores.classification(part.y, probabilities.argmax(axis=1))
            found["loss"] = mean_loss(probabilities, part.y)
            for metric, value in found.items():
                self.rows.append({"round": number, "part": name, "metric": metric, "value": value})

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)


def balanced_mean(rows: pd.DataFrame, column: str = "difference") -> float:
    """The mean of a column in which each true class counts equally. Of a column `right`, it is balanced accuracy."""
    truth = rows.truth.to_numpy()
    sums, counts = np.bincount(truth, rows[column].to_numpy(float)), np.bincount(truth)
    return float(np.mean(sums[counts > 0] / counts[counts > 0])) if len(rows) else np.nan


def paired_with(rival: str, table: pd.DataFrame, column: str, on: Sequence[str] = ("object",)) -> pd.DataFrame:
    """The rows of the other methods, with a column `difference`: their `column` minus the rival's in the same split."""
    keys = [*SPLIT, *on]
    of_rival = table.loc[table.method == rival, [*keys, column]].rename(columns={column: "rival"})
    paired = table[table.method != rival].merge(of_rival, on=keys)
    return paired.assign(difference=paired[column].astype(float) - paired.rival)


def estimates(study: Study, rows: pd.DataFrame, by: list[str], statistic: Statistic = balanced_mean) -> pd.DataFrame:
    """`study.estimate` for each combination of the columns `by`: the `estimate` itself, and its mean, low and high."""
    needed = [
        *by,
        "protocol",
        "repeat",
        "deal",
        "unit",
        "truth",
        "difference",
    ]  # The jackknife copies what it is given.
    table = []
    for key, group in rows[needed].groupby(by, sort=False):
        estimate = study.estimate(group.drop(columns=by), statistic)
        table.append((*key, estimate.mean, estimate.low, estimate.high, estimate))
    return pd.DataFrame(table, columns=[*by, "mean", "low", "high", "estimate"]).set_index(by)


def accuracy_by_budget(objects: pd.DataFrame, distance: str, full_budget: float) -> pd.DataFrame:
    """Held-out balanced accuracy at budgets from 0 to the full one, from a column of distances to a flip."""
    budgets, curves = np.linspace(0, full_budget, BUDGETS), []
    held_out = objects[objects.protocol == protocols.HELD_OUT]
    for (network, method, _), rows in held_out.groupby(["network", "method", "deal"], sort=False):
        withstands = pd.DataFrame(rows[distance].to_numpy()[:, None] > budgets)
        accuracy = withstands.groupby(rows.truth.to_numpy()).mean().mean()
        curves.append(pd.DataFrame({"network": network, "method": method, "budget": budgets, "accuracy": accuracy}))
    return pd.concat(curves).groupby(["network", "method", "budget"], sort=False).accuracy.mean().reset_index()


def _by_protocol_and_metric(results: pd.DataFrame, printed: pd.DataFrame, rows: list[str]) -> pd.DataFrame:
    """A group of columns for each protocol, after one for the paper's `printed` values if there are any."""
    theirs = printed.rename(columns={"published": "value"}).assign(protocol=PRINTED)
    tidy = pd.concat([theirs, results]) if len(printed) else results
    wide = tidy.pivot_table("value", rows, ["protocol", "metric"], sort=False)
    return wide.reindex(columns=pd.MultiIndex.from_product([tidy.protocol.unique(), METRICS]))


def scores_by_class(study: Study, objects: pd.DataFrame) -> pd.DataFrame:
    """Table 3: each class against the rest, with a row for each network and class, beside the paper's values."""
    tables = []
    for (network, protocol, _), rows in objects.groupby(["network", "protocol", "deal"], sort=False):
        tables.append(scores.by_class(rows, study.classes).assign(network=network, protocol=protocol))
    printed = study.published("table3").assign(network="dense")
    return _by_protocol_and_metric(pd.concat(tables), printed, ["network", "variant"]).rename_axis(["network", "class"])


def settings_table(study: Study, answers: pd.DataFrame) -> pd.DataFrame:
    """Table 2: the scores for each setting, and the points of accuracy that it gains over the row "base"."""
    tidy = []
    for (variant, protocol, _), rows in answers.groupby(["variant", "protocol", "deal"], sort=False):
        for metric, value in scores.classification(rows.truth.to_numpy(), rows.prediction.to_numpy()).items():
            tidy.append({"variant": variant, "protocol": protocol, "metric": metric, "value": value})
    table = _by_protocol_and_metric(pd.DataFrame(tidy), study.published("table2"), ["variant"])
    order = list(table.columns.unique(level=0))
    for protocol in order:
        accuracy = table[protocol, "accuracy"]
        table[protocol, "improvement"] = (100 * (accuracy - accuracy["base"])).round(1)
    return table.loc[answers.variant.unique(), order].rename_axis("setting")
