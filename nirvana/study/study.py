"""What a notebook starts from: one case at one profile, and experiments over its trials."""

import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from nirvana.cases import BUILT_IN, Case, case_named
from nirvana.study import intervals, loading, members, published, running
from nirvana.study.departures import Departures, HiddenLayers, recipe_from
from nirvana.study.intervals import Estimate, Statistic
from nirvana.study.profiles import profile_named
from nirvana.study.protocols import (
    FOLDS,
    FORWARD,
    FORWARD_STARTS,
    HELD_OUT,
    NO_LEAKS,
    PROTOCOLS,
    PUBLISHED,
    STEPS,
    draw_split,
)
from nirvana.study.trials import Setup, Trial
from nirvana_core.data.arrays import Data
from nirvana_core.data.splits import Split
from nirvana_core.errors import InputError, check_known
from nirvana_core.fingerprints import versions
from nirvana_core.models import training
from nirvana_core.models.recipes import recipe_for
from nirvana_core.storage import checksum

MOST_LONG_DEALS = 3
MOST_LONG_REPEATS = 2
SIMULATED_DEALS = 2
EPOCHS_FOR_POINTS = 300
THINGS = {"table": "rows", "images": "images", "points": "objects"}


def _located(case: str) -> str:
    """A notebook works in its own folder, so a file that is not there is looked for in the project's, one level up."""
    is_only_above = case not in BUILT_IN and not Path(case).exists() and Path("..", case).exists()
    return str(Path("..", case)) if is_only_above else case


def checksum_of(data: Data) -> str:
    checksum = hashlib.sha256(np.ascontiguousarray(data.X))
    checksum.update(np.ascontiguousarray(data.y))
    return checksum.hexdigest()


class Study(Departures):
    """One case, ready for experiments.

    `case` is a built-in case's name, the path of a case file, or the path of a table with its `label` beside it.
    `network` changes the paper's network: a dict of settings, or a function that builds a Keras model. `rate` is that
    of dropout at prediction, by default the network's own. `layers` has the hidden layers of each network that the
    notebook can use, as networks.ipynb gives them.
    """

    def __init__(
        self,
        case: Any,
        profile: str = "default",
        seed: int = 0,
        label: str | None = None,
        network: Any = None,
        rate: float | None = None,
        layers: Mapping[str, HiddenLayers] | None = None,
    ) -> None:
        self.sizes, self.seed, self.rate = profile_named(profile), seed, rate
        self.case = (Case(**case) if isinstance(case, dict) else case_named(_located(str(case)), label)).as_found()
        if self.case.kind == "points" and profile != "smoke":  # On a few hundred objects, an epoch is a few steps.
            self.sizes = replace(self.sizes, epochs=max(self.sizes.epochs, EPOCHS_FOR_POINTS))
        self.network = self.case.network if network is None else network
        names = ["dense", "PointNet"] if self.case.kind == "points" else [self.case.kind]
        if layers is not None and not set(names) <= set(layers):
            chapters = "the LIDAR chapters" if self.case.kind == "points" else "the chapters RQ0 to RQ4"
            holds = THINGS[self.case.kind]
            raise InputError(f"This notebook has no network for the {holds} of {self.case.name}. Open {chapters}.")
        self._recipes = {name: recipe_from(name, self.network, layers) for name in names}
        self.recipe = self._recipes[names[0]]
        super().__init__(self._recipes, rate)
        self.data = loading.load(self.case, self.sizes.scenes)
        self.classes, self.regression = self.data.classes, not self.data.classes
        if self.regression:
            self.case = replace(self.case, task="regression")
        self.score = "share within tolerance" if self.regression else "macro F1"
        self._recipes_run = {"": self.recipe} if self.case.kind != "points" else {}

    @staticmethod
    def cases() -> pd.DataFrame:
        """The built-in cases, and whether each has its data on this machine."""
        return pd.DataFrame(
            {"case": name, "what": case.title, "note": case.mark, "kind": case.kind, "has data": members.has_data(case)}
            for name, case in BUILT_IN.items()
        ).set_index("case")

    def split(self) -> Split:
        """The row indices of one held-out split: train, stop, calibration and test."""
        return draw_split(self.data, self.case.kind, HELD_OUT, 0, self.seed)

    def train(self, X: np.ndarray, y: np.ndarray, split: Split) -> keras.Model:
        """The study's network, trained on the split's training rows of inputs that are already scaled."""
        rows, stop = (X[split.train], y[split.train]), (X[split.stop], y[split.stop])
        return training.fit_once(self.recipe, rows, stop, len(self.classes), self.sizes.epochs, self.seed)

    def _setup(self, network: str | None) -> Setup:
        recipe = self.recipe if network is None else self._recipes.get(network) or recipe_for(network, self.network)
        self._recipes_run[network or ""] = recipe
        return Setup(self.case, self.data, self.sizes, recipe, self.seed, self.rate)

    def _repeats(self, protocol: str, long: bool) -> int:
        check_known("protocol", protocol, (*STEPS, FORWARD))
        if protocol == FORWARD:
            return len(FORWARD_STARTS)
        if protocol in (PUBLISHED, NO_LEAKS):
            splits = min(self.sizes.repeats, MOST_LONG_REPEATS) if long else self.sizes.repeats
            return splits if protocol == PUBLISHED else FOLDS * splits
        if protocol != HELD_OUT or self.regression:  # These decide no claim of the papers.
            return FOLDS
        deals = self.sizes.deals(len(self.data.y))
        if self.case.simulated and self.sizes.name == "default":
            deals = SIMULATED_DEALS
        return FOLDS * (min(deals, MOST_LONG_DEALS) if long else deals)

    def trial(self, protocol: str = HELD_OUT, repeat: int = 0, network: str | None = None) -> Trial:
        """One split with its trained network. For LIDAR objects, `network` is "dense" or "PointNet"."""
        return Trial(self._setup(network), protocol, repeat)

    def over(
        self,
        experiment: running.Experiment,
        protocols: Sequence[str] | str = PROTOCOLS,
        long: bool = False,
        networks: Sequence[str | None] = (None,),
        repeats: int | None = None,
    ) -> Any:
        """Run `experiment(trial)` on every repeat of every protocol, and stack what it returns into one table.

        It may return a dict, a Series, rows or a table. The columns protocol, repeat and deal are added. If it returns
        a dict of tables, so does this. A `long` experiment gets fewer repeats, and `repeats` caps their number.
        """
        jobs = []
        for network in networks:
            setup, labels = self._setup(network), {"network": network} if network else {}
            for protocol in [protocols] if isinstance(protocols, str) else protocols:
                numbers = range(self._repeats(protocol, long))[:repeats]
                jobs += [running.TrialJob(setup, protocol, repeat, labels) for repeat in numbers]
        return running.run(experiment, jobs)

    def estimate(self, rows: pd.DataFrame, statistic: Statistic) -> Estimate:
        """A statistic of test rows, with a 95% interval from resampling the held-out units and deals.

        `rows` comes from `over`, with a row for each test row and the column `unit` that `trial.judge` gives.
        `statistic` takes some of these rows, and returns one number.
        """
        if len(rows) and "unit" not in rows:
            raise InputError('An estimate needs the column "unit". Return it from trial.judge(trial.test) with yours.')
        held_out, as_published = rows[rows.protocol == HELD_OUT], rows[rows.protocol == PUBLISHED]
        theirs = intervals.mean_of_known([statistic(deal) for _, deal in as_published.groupby("deal")])
        if held_out.empty or ("wrong" in held_out and not held_out.wrong.any()):  # Without errors, no method can gain.
            return Estimate(math.nan, math.nan, math.nan, theirs)
        ours = intervals.over_units_and_deals(held_out, statistic)
        return ours._replace(as_published=theirs, evidence=self._evidence(held_out))

    def _evidence(self, held_out: pd.DataFrame) -> str:
        amount = f"{len(self.data.y):,} {THINGS[self.case.kind]}"
        if self.data.ordered or self.data.groups is not None:
            amount += f" in {held_out.unit.nunique():,} {'blocks of time' if self.data.ordered else 'groups'}"
        return f"{amount}, {held_out.repeat.nunique()} splits"

    def named(self, values: pd.Series | np.ndarray) -> np.ndarray:
        """Class names for class indices. A regression's values stay as they are."""
        return np.asarray(values) if self.regression else np.array(self.classes)[values]

    def excerpt(self, trial: Trial, inputs: int = 0) -> pd.DataFrame:
        """Three right and three wrong test predictions, with each row's number in its file and its first `inputs`."""
        table = trial.judge(trial.test).sample(frac=1, random_state=0).groupby("wrong").head(3)
        rows = trial.test.rows[table.index]
        shown = self.data.rows.iloc[rows, :inputs].add_prefix("input ").reset_index(drop=True)
        shown.insert(0, "row", self.data.file_rows[rows])
        return shown.assign(
            entropy=table.entropy.to_numpy(),
            variance=table.variance.to_numpy(),
            prediction=self.named(table.prediction),
            truth=self.named(table.truth),
            wrong=table.wrong.to_numpy(),
        )

    @property
    def reproduces(self) -> bool:
        """Whether this is a paper's own data and method, so that its numbers can be compared with ours."""
        return bool(self.case.published) and not self.departures

    def published(self, item: str) -> pd.DataFrame:
        """The paper's values for an item: variant, metric, published. Empty unless the study `reproduces` it."""
        return published.values(self.case.published if self.reproduces else "", item)

    def printed(self, item: str, variant: str, metric: str) -> float:
        """One of those values, or NaN."""
        return self.published(item).set_index(["variant", "metric"]).published.get((variant, metric), math.nan)

    def as_in_paper(self, item: str, results: pd.DataFrame, rows: list[str], columns: list[str]) -> pd.DataFrame:
        """Means of results (protocol, variant, metric, value) under the paper's headings, below the paper's own."""
        return published.laid_out(self.published(item), results, rows, columns)

    @functools.cached_property
    def _checksums(self) -> dict[str, str | None]:
        files = {path.name: checksum(path) for path in self.case.paths if path.is_file()}
        return files | {"inputs and labels": checksum_of(self.data)}

    def record(self) -> dict[str, Any]:
        """What ran, for run.json."""
        networks = {name: recipe.settings() for name, recipe in self._recipes_run.items()}
        return {
            "profile": vars(self.sizes),
            "seed": self.seed,
            "rate": self.rate,
            "network": networks.get("", networks),
            "rows": len(self.data.y),
            "sha256": self._checksums,
            "versions": versions(),
        }
