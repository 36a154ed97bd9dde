"""What a notebook starts from: one case at one profile, and its trials in parallel."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from nirvana.cache import remember
from nirvana.data import datasets
from nirvana.data.cases import Case, case_named
from nirvana.data.splits import HELD_OUT, PROTOCOLS
from nirvana.models.networks import RECIPES
from nirvana.parallel import each
from nirvana.study.profiles import profile_named
from nirvana.study.trials import Trial, draw_split


class Study:
    def __init__(self, case: str | dict, profile: str = "default", seed: int = 0) -> None:
        """`case` is a built-in case's name, the path of a case file, or a case's settings."""
        self.case = (Case(**case) if isinstance(case, dict) else case_named(case)).as_found()
        self.sizes, self.seed = profile_named(profile), seed
        self.data = datasets.load(self.case, self.sizes.scenes)
        self.classes, self.regression = self.data.classes, not self.data.classes
        self.score = "share within tolerance" if self.regression else "macro F1"
        self.rates = np.linspace(0.01, 0.9, self.sizes.rates).round(3)
        self.experiments = 0

    def trial(self, protocol: str = HELD_OUT, repeat: int = 0, network: str | None = None) -> Trial:
        """`network` names a recipe of `nirvana.models.networks`, by default the one for this kind of data."""
        seed = 1000 * self.seed + repeat
        recipe = RECIPES[network or ("dense" if self.case.kind == "points" else self.case.kind)]
        return Trial(
            self.case,
            self.data,
            self.sizes,
            recipe,
            protocol,
            repeat,
            seed,
            draw_split(self.case, self.data, protocol, seed),
        )

    def over(
        self,
        experiment: Callable[[Trial], Any],
        protocols: Sequence[str] = PROTOCOLS,
        long: bool = False,
        networks: Sequence[str | None] = (None,),
        columns: list[str] | None = None,
    ) -> Any:
        """Run `experiment` on every repeat of every protocol, and stack the rows that it returns into one table.

        If it returns a dictionary of tables, so does this. A `long` experiment gets the profile's smaller number of
        repeats. One that may return no rows names its `columns`.
        """
        # Set in an unattended run, where it stands for the notebook, code, data and parameters. Such a run resumes.
        fingerprint = os.environ.get("NIRVANA_FINGERPRINT")
        self.experiments += 1

        def run(job: tuple[str | None, int, str]) -> Any:
            network, repeat, protocol = job

            def compute() -> Any:
                return experiment(self.trial(protocol, repeat, network))

            return remember("experiments", (fingerprint, self.experiments, job), compute) if fingerprint else compute()

        def stacked(tables: list[Any]) -> pd.DataFrame:
            labelled = [
                pd.DataFrame(table, columns=columns).assign(
                    protocol=protocol, repeat=repeat, **({"network": network} if network else {})
                )
                for table, (network, repeat, protocol) in zip(tables, jobs, strict=True)
            ]
            filled = [table for table in labelled if len(table)]
            return pd.concat(filled or labelled, ignore_index=True)

        jobs = list(
            itertools.product(networks, range(self.sizes.long_repeats if long else self.sizes.repeats), protocols)
        )
        results = list(tqdm(each(run, jobs), experiment.__name__, len(jobs), leave=False, delay=5))
        if isinstance(results[0], dict):
            return {name: stacked([result[name] for result in results]) for name in results[0]}
        return stacked(results)

    def excerpt(self, trial: Trial, table: pd.DataFrame) -> pd.DataFrame:
        """A few right and wrong predictions from a table of the trial's test part, as a person reads them."""
        table = table.assign(
            protocol=trial.protocol,
            row=trial.test.rows,
            truth=self.named(table.truth),
            prediction=self.named(table.prediction),
        )
        rows = table.sample(frac=1, random_state=0).groupby("wrong").head(3)
        return rows[["protocol", "row", "entropy", "variance", "prediction", "truth", "wrong"]]

    def named(self, values: pd.Series | np.ndarray) -> np.ndarray:
        """Class names for class codes. A regression's values stay as they are."""
        return np.asarray(values) if self.regression else np.array(self.classes)[values]
