"""The generators against stock pymoo NSGA-II, on simulated objects, and cropping full sweeps on one core."""

import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.optimize import minimize

import nirvana
from benchmarks.timing import command, fastest, seconds
from nirvana.study import lidar
from nirvana.study.study import Study
from nirvana.study.trials import Part, Trial
from nirvana_core.generating import nsga2
from nirvana_core.generating.request import Request
from nirvana_core.generating.target import Target

EPSILON = 1.83
PER_POINT = 0.3
OBJECTS = 32
STOCK = "stock NSGA-II"


class _OneObject(Problem):
    """Eq 5 for one object, as pymoo's own operators need it. A whole generation is evaluated in one call."""

    def __init__(self, target: Target) -> None:
        reach = 3 * EPSILON / target.values**0.5
        super().__init__(n_var=target.values, n_obj=3, xl=-reach, xu=reach)
        self.target = target

    def allowed(self, noise: np.ndarray) -> np.ndarray:
        return self.target.limits.take(np.zeros(len(noise), int)).project(noise.astype(np.float32))

    def measured(self, noise: np.ndarray) -> nsga2.Candidates:
        return nsga2.measured(self.target.take(np.zeros(len(noise), int)), self.allowed(noise))

    def _evaluate(self, noise: np.ndarray, out: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        out["F"] = nsga2.PLAIN.objectives(self.measured(noise)).astype(float)


def _stock_search(trial: Trial, objects: Part) -> np.ndarray:
    """pymoo's NSGA-II as it comes, one object at a time, with the population and generations of our plain search."""
    target = Request(trial.network, *objects.xy, EPSILON, per_point=PER_POINT).target
    fronts = []
    for row in range(len(target)):
        problem = _OneObject(target.take(np.array([row])))
        result = minimize(problem, NSGA2(nsga2.PLAIN.population), ("n_gen", nsga2.PLAIN.generations), seed=0)
        fronts.append(nsga2.Front(problem.allowed(result.X), result.F, problem.measured(result.X)))
    return lidar.picked(objects, fronts, nsga2.PLAIN, alpha=0.6, beta=0.6)


def _generators(network: str) -> Iterator[dict[str, Any]]:
    """On test objects that the network classes rightly. All are scored with dropout masks that none has seen.

    `nsga2-plain` evaluates as many candidates as the stock search, and `nsga2` far fewer.
    """
    trial = Study("lidar-sim").trial(network=network)
    right = trial.test.take(~trial.judge_plain(trial.test).wrong.to_numpy())
    objects = lidar.evenly_by_class(right, OBJECTS, seed=0)
    calls: dict[str, Callable[[], Any]] = {
        method: functools.partial(nirvana.generate, trial.network, *objects.xy, EPSILON, method, per_point=PER_POINT)
        for method in ("nsga2-plain", "nsga2", "gradient", "kde", "attack", "random")
    }
    made = {method: call() for method, call in calls.items()}  # This also traces the graphs, before any is timed.
    stock_seconds = seconds(lambda: made.update({STOCK: _stock_search(trial, objects)}))
    for method, time in ({STOCK: stock_seconds} | fastest(calls, rounds=2)).items():
        changed = objects._replace(X=made[method])
        yield {
            "work": f"{method}, {network} network, simulated objects",
            "ms each": 1000 * time / len(objects.y),
            "ratio": stock_seconds / time,
            "wrong class": trial.judge_plain(changed).wrong.mean(),
            "mean variance": trial.judge(changed).variance.mean(),
            "cm rms": lidar.centimetres(np.linalg.norm(changed.X - objects.X, axis=(1, 2)).mean()),
        }


def _cropping(folder: Path, sweeps: int) -> dict[str, Any]:
    """Generated sweeps of 120,000 points with 25 boxes each, in KITTI's tracking layout, through the script."""
    rng = np.random.default_rng(0)
    for name in ("calib", "label_02"):
        (folder / name).mkdir(parents=True)
    points, intensity = rng.normal([0, 0, -1], [15, 15, 0.7], (120_000, 3)), rng.random(120_000)
    np.column_stack([points, intensity]).astype(np.float32).tofile(folder / "sweep")
    for name in (f"{sequence:04}" for sequence in range(2, 2 + sweeps // 100)):
        (folder / "velodyne" / name).mkdir(parents=True)
        for frame in range(100):
            (folder / "velodyne" / name / f"{frame:06}.bin").symlink_to(folder / "sweep")
        (folder / f"calib/{name}.txt").write_text("R_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 0\n")
        centres = enumerate(rng.uniform(-25, 25, (2500, 2)))
        boxes = (f"{i // 25} {i % 25} Car 0 0 0 0 0 0 0 1.5 1.8 4.5 {x} 1.7 {z} {x}\n" for i, (x, z) in centres)
        (folder / f"label_02/{name}.txt").write_text("".join(boxes))
    one_core = "env", "LOKY_MAX_CPU_COUNT=1", "OMP_NUM_THREADS=1"
    cost = command(*one_core, sys.executable, "data_scripts/crop_objects.py", folder, folder / "objects.parquet")
    work = f"cropping {sweeps:,} sweeps on one core, start-up included"
    return {"work": work, "ms each": 1000 * cost["seconds"] / sweeps, "GB": cost["GB"]}


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    yield from _generators("dense")
    yield from _generators("PointNet")
    for sweeps in (300, 3000):
        yield _cropping(scratch / str(sweeps), sweeps)
