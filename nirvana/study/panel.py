"""Many data sets at once, each of which is one observation of a claim."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nirvana.study import intervals, loading, members, running
from nirvana.study.claims import Claim, claim_named
from nirvana.study.departures import Departures, HiddenLayers, recipe_from
from nirvana.study.intervals import Estimate, Statistic
from nirvana.study.profiles import profile_named
from nirvana.study.protocols import FOLDS, HELD_OUT
from nirvana.study.study import checksum_of
from nirvana.study.trials import Setup
from nirvana_core.data.arrays import Data
from nirvana_core.errors import InputError
from nirvana_core.fingerprints import versions

MOST_ROWS = {"smoke": 600, "default": 5000, "paper": 50_000}
SMALLER_SIZES: dict[str, dict[str, Any]] = {"default": {"passes": 50, "rates": 7, "rq4_rounds": 5, "round_epochs": 3}}
TABLES, LOGS = "tables", "sensor logs"


def _capped(data: Data, most: int, seed: int) -> Data:
    """At most `most` rows: evenly spaced over a log, so that it keeps its whole span, and otherwise at random."""
    rows = len(data.y)
    if rows <= most:
        return data
    if data.ordered:
        return data.take(np.linspace(0, rows - 1, most).round().astype(int))
    return data.take(np.sort(np.random.default_rng(seed).permutation(rows)[:most]))


class Panel(Departures):
    """The members that have data on this machine, ready for experiments. The arguments are those of `Study`."""

    def __init__(
        self,
        case: Any = "panel",
        profile: str = "default",
        seed: int = 0,
        label: str | None = None,
        network: Any = None,
        rate: float | None = None,
        layers: Mapping[str, HiddenLayers] | None = None,
    ) -> None:
        if (case["name"] if isinstance(case, dict) else case) != "panel" or label:
            raise InputError('The panel has its own data sets, so its case is "panel". Open a chapter for one case.')
        self.case, self.seed, self.rate = members.CASE, seed, rate
        self.sizes = replace(profile_named(profile), **SMALLER_SIZES.get(profile, {}))
        self.recipe, self.most_rows = recipe_from("table", network, layers), MOST_ROWS[profile]
        super().__init__({"table": self.recipe}, rate)
        everyone = members.members(profile)
        self.absent = {member.name: member.source for member in everyone if not members.has_data(member)}
        self._setups = []
        self._trials: dict[Any, Any] = {}  # which all experiments share
        for member in filter(members.has_data, everyone):
            data = _capped(loading.load(member), self.most_rows, seed)
            self._setups.append(Setup(member, data, self.sizes, self.recipe, seed, rate))
        self._checksums = {setup.case.name: checksum_of(setup.data) for setup in self._setups}

    @functools.cached_property
    def members(self) -> pd.DataFrame:
        """One row for each data set that runs."""
        return pd.DataFrame(
            {
                "name": setup.case.name,
                "group": LOGS if setup.data.ordered else TABLES,
                "rows": len(setup.data.y),
                "inputs": setup.data.X.shape[1],
                "classes": len(np.unique(setup.data.y)),
            }
            for setup in self._setups
        )

    def over(self, experiment: running.Experiment, folds: int = FOLDS, **changes: Any) -> Any:
        """Run `experiment(trial)` held out on the folds of every member, with any `changes` to the network's recipe.

        As `Study.over` does, with the columns "data set" and group added.
        """
        jobs = []
        for setup, group in zip(self._setups, self.members.group, strict=True):
            changed = replace(setup, recipe=replace(self.recipe, **changes))
            labels = {"data set": setup.case.name, "group": group}
            jobs += [running.TrialJob(changed, HELD_OUT, fold, labels, self._trials) for fold in range(folds)]
        return running.run(experiment, jobs)

    def effects(self, rows: pd.DataFrame, statistic: Statistic) -> pd.DataFrame:
        """A statistic of the test rows of each split: "data set", group, repeat, value."""
        keys = ["data set", "group", "repeat"]
        return pd.DataFrame([(*key, statistic(split)) for key, split in rows.groupby(keys)], columns=[*keys, "value"])

    def estimate(self, effects: pd.DataFrame, claim: str | Claim | None = None) -> Estimate:
        """The mean over data sets, each the mean of its splits, with a t interval.

        Given the claim, the evidence also counts the data sets on each side of its line.
        """
        means = effects.groupby("data set").value.mean().dropna()
        rows = self.members.set_index("name").rows[means.index].sum()
        evidence = f"{len(means)} data sets, {rows:,} rows"
        if claim is not None:
            claim = claim_named(claim)
            agreeing = means.between(claim.above, claim.below, inclusive="neither").sum()
            evidence += f"; {agreeing} on the claim's side of the line, {len(means) - agreeing} on the other"
        return Estimate(means.mean(), *intervals.over_data_sets(means), math.nan, evidence)

    def verdicts(self, claim: str | Claim, parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """The claim's estimate and verdict on each of several tables of `effects`, by name."""
        claim, found = claim_named(claim), []
        for name, effects in parts.items():
            estimate = claim.bounded(self.estimate(effects))
            numbers = {"mean": estimate.mean, "low": estimate.low, "high": estimate.high}
            count = effects.dropna()["data set"].nunique()
            found.append({"part": name, "data sets": count, **numbers, "verdict": claim.verdict(estimate)})
        return pd.DataFrame(found)

    def record(self) -> dict[str, Any]:
        """What ran, for run.json."""
        return {
            "profile": vars(self.sizes),
            "seed": self.seed,
            "rate": self.rate,
            "network": self.recipe.settings(),
            "rows": int(self.members.rows.sum()),
            "members": self.members.to_dict("records"),
            "absent": self.absent,
            "sha256": self._checksums,
            "versions": versions(),
        }
