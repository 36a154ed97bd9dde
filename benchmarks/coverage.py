"""How often a single case's 95% interval holds the true effect, on generated data where that effect is known.

The true effect is the mean over all generated data sets of each statistic on many fresh rows from the same process.
The experiments and statistics are the chapters' own, on a small network.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import nirvana
from nirvana.cases import Case
from nirvana.study import running
from nirvana.study.chapters import chapter
from nirvana.study.intervals import Statistic, over_units_and_deals
from nirvana.study.profiles import PROFILES
from nirvana.study.protocols import FOLDS, HELD_OUT
from nirvana.study.trials import Part, Setup, Trial
from nirvana_core.data.arrays import Data
from nirvana_core.models.recipes import recipe_for

DATA_SETS = 60
ROWS = 2400
FRESH_ROWS = 4000
LOG_MEMORY = 0.95  # the correlation of each sensor with its previous reading
GROUPED_ROWS, GROUPS, POINTS = 400, 40, 8
SIZES = replace(PROFILES["default"], rates=4, passes=20, epochs=30, rq4_rounds=3, round_epochs=2)
CLASSES = ["low", "middle", "high"]
CASE = Case("generated", data=["generated"], scale="none", correlation=1)
with contextlib.chdir("notebooks"):  # where one chapter finds another
    RQ0, RQ1, RQ2, RQ3, RQ4 = (chapter(file.stem) for file in sorted(Path().glob("rq[0-4]_*.ipynb")))
    LIDAR = chapter("lidar3_retraining")
TABLE_STATISTICS: dict[str, tuple[str, Statistic]] = {
    "RQ0a": ("answers", RQ0.f1_change),
    "RQ0b": ("discarded", functools.partial(RQ0.accuracy_gain, measure="entropy")),
    "RQ1 by variance": ("marked", functools.partial(RQ1.extra_errors, measure="variance")),
    "RQ2a": ("flags", functools.partial(RQ2.kernel_f1, kernel="rbf")),
    "RQ2b": ("flags", RQ2.lead_over_threshold),
    "RQ3b the code's form": ("swept", functools.partial(RQ3.auroc_gain, form="code")),
    "RQ4b": ("retrained", functools.partial(RQ4.gain_over, control="random picks")),
}
LIDAR_STATISTICS: dict[str, tuple[str, Statistic]] = {
    "L1": ("right", LIDAR.balanced_mean),
    "L2": ("area", LIDAR.balanced_mean),
    "L3": ("variance", LIDAR.mean_difference),
}


def _generate(rows: int, memory: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Five sensors, and one of three states that depends on them and on a sixth that is hidden."""
    warm_up = 200
    noise = np.random.default_rng(seed).normal(size=(warm_up + rows, 6))
    sensors = lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[warm_up:]
    strain = np.sin(2 * sensors[:, 0]) + sensors[:, 1] * sensors[:, 2] + sensors[:, 3] + 0.4 * sensors[:, 5]
    return sensors[:, :5].astype(np.float32), np.digitize(strain, [-0.7, 0.7])


def _generate_objects(rows: int, groups: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Small clouds of three uneven classes. Groups differ in size, in their mix of classes and in their shapes."""
    rng = np.random.default_rng(seed)
    group = rng.choice(groups, rows, p=rng.dirichlet(np.full(groups, 2)))
    mixes = rng.dirichlet([6, 2.5, 1.5], groups)
    y = (rng.random((rows, 1)) > mixes[group].cumsum(axis=1)).sum(axis=1)
    shapes = np.random.default_rng(0).normal(0, 0.25, (3, POINTS, 3))
    X = shapes[y] + rng.normal(0, 0.35, (groups, POINTS, 3))[group] + rng.normal(0, 0.5, (rows, POINTS, 3))
    return X.astype(np.float32), y, group


def _table_experiments(trial: Trial) -> dict[str, pd.DataFrame]:
    return {
        "answers": RQ0.both_answers(trial),
        "discarded": RQ0.discard_a_fifth(trial),
        "marked": RQ1.top_five_percent(trial),
        "flags": RQ2.svm_flags(trial),
        "swept": RQ3.sweep(trial)["rows"],
        "retrained": RQ4.retrain_each_way(trial, ["random picks"])["rows"],
    }


def _lidar_experiments(trial: Trial) -> dict[str, pd.DataFrame]:
    """Each object's difference from the control. The quick generator `gradient` stands in for NSGA-II."""
    found = []
    for method in ("gradient", "none"):
        options: dict[str, Any] = {"rounds": 3, "epochs": 3, "training": trial.recipe, "seed": trial.seed}
        network = nirvana.retrain(trial.network, *trial.train.xy, 1.0, method, **options)
        distance = nirvana.distance_to_flip(network, *trial.test.xy, 1.0, restarts=0, steps=6)
        table = trial.judge(trial.test, network=network)
        found.append(table.assign(right=1.0 * (distance > 0), area=np.minimum(distance, 1)))
    rows = found[0][["unit", "truth"]]
    return {name: rows.assign(difference=found[0][name] - found[1][name]) for name, _ in LIDAR_STATISTICS.values()}


def _on_fresh_rows(trial: Trial) -> dict[str, pd.DataFrame]:
    """Each fresh row is independent of the others, which measures the truth most precisely."""
    seed, rows = DATA_SETS + trial.seed, np.zeros(FRESH_ROWS, int)
    if trial.case.kind == "points":
        trial.test = Part(*_generate_objects(FRESH_ROWS, 10 * FRESH_ROWS, seed)[:2], rows)
        return _lidar_experiments(trial)
    trial.test = Part(*_generate(FRESH_ROWS, 0, seed), rows)
    return _table_experiments(trial)


def _table(memory: float, seed: int) -> Setup:
    X, y = _generate(ROWS, memory, seed)
    data = Data(X=X, y=y, classes=CLASSES, rows=pd.DataFrame(X), ordered=memory > 0)
    return Setup(CASE, data, SIZES, recipe_for("table", {"widths": [32, 32]}), seed, None)


def _objects(seed: int) -> Setup:
    X, y, groups = _generate_objects(GROUPED_ROWS, GROUPS, seed)
    data = Data(X=X, y=y, classes=CLASSES, rows=pd.DataFrame(y), groups=groups)
    return Setup(replace(CASE, kind="points"), data, SIZES, recipe_for("dense", {"widths": [32, 32]}), seed, None)


def _run(experiment: Callable[[Trial], Any], setups: list[Setup], repeats: int) -> dict[str, pd.DataFrame]:
    jobs = [
        running.TrialJob(setup, HELD_OUT, repeat, {"set": str(setup.seed)})
        for setup in setups
        for repeat in range(repeats)
    ]
    return running.run(experiment, jobs)


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    kinds: dict[str, tuple[Callable[[int], Setup], Callable[[Trial], Any], dict[str, tuple[str, Statistic]]]] = {
        "objects in groups": (_objects, _lidar_experiments, LIDAR_STATISTICS),
        "independent rows": (functools.partial(_table, 0), _table_experiments, TABLE_STATISTICS),
        "log": (functools.partial(_table, LOG_MEMORY), _table_experiments, TABLE_STATISTICS),
    }
    for kind, (setup_for, experiments, statistics) in kinds.items():
        setups = list(map(setup_for, range(DATA_SETS)))
        tested, fresh = _run(experiments, setups, FOLDS * SIZES.fewest_deals), _run(_on_fresh_rows, setups, 1)
        for claim, (name, statistic) in statistics.items():
            truth = np.mean([statistic(rows) for _, rows in fresh[name].groupby("set")])
            estimates = pd.DataFrame(over_units_and_deals(rows, statistic) for _, rows in tested[name].groupby("set"))
            yield {
                "data": f"generated {kind}",
                "claim": claim,
                "true effect": truth,
                "coverage": ((estimates.low <= truth) & (truth <= estimates.high)).mean(),
                "half-width": (estimates.high - estimates.low).mean() / 2,
                "spread of estimates": estimates["mean"].std(),
            }
