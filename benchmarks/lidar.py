"""The generators against stock pymoo NSGA-II, on simulated objects, and cropping full sweeps on one core."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.optimize import minimize

import nirvana
from benchmarks.timing import command, fastest, seconds
from nirvana.generating import nsga2
from nirvana.generating.generators import compare
from nirvana.study.study import Study

EPSILON = 1.83


def _generators(network: str) -> Iterator[dict[str, Any]]:
    """Each NSGA-II gives the most uncertain point of its front. All are scored with masks that none has seen."""
    trial = Study("lidar-sim").trial(network=network)
    model, (X, y) = trial.network, trial.test.take(np.arange(32)).xy

    def stock(x: np.ndarray, label: int) -> np.ndarray:
        result = minimize(nsga2.Equation5(model, x, label, EPSILON, 0), NSGA2(40), ("n_gen", 30), seed=0)
        return nsga2.clipped(result.X, EPSILON)[result.F[:, 0].argmin()].reshape(x.shape)

    def ours(x: np.ndarray, label: int) -> np.ndarray:
        front = nsga2.front(model, x, label, EPSILON)
        return front.noise[front.uncertainty.argmax()]

    made: dict[str, np.ndarray] = {}
    ours(X[0], y[0])  # traces the graph that both searches use
    times = {
        "stock NSGA-II": seconds(lambda: made.update({"stock NSGA-II": X + list(map(stock, X, y))})),
        "nsga2": seconds(lambda: made.update(nsga2=X + list(map(ours, X, y)))),
    }
    calls = {
        method: functools.partial(nirvana.generate, model, X, y, EPSILON, method)
        for method in ("gradient", "kde", "random")
    }
    made |= {method: call() for method, call in calls.items()}
    for method, time in (times | fastest(dict(calls))).items():
        change = compare(model, X, y, made[method])
        yield {
            "work": f"{method}, {network} network, simulated objects",
            "ms each": 1000 * time / len(y),
            "ratio": times["stock NSGA-II"] / time,
            "mean variance": change.variance_after.mean(),
            "cm rms": 100 * change.noise_norm.mean() / 333**0.5,
        }


def _cropping(folder: Path, sweeps: int) -> dict[str, Any]:
    """Generated sweeps of 120,000 points with 25 boxes each, in KITTI's tracking layout, through the script."""
    rng = np.random.default_rng(0)
    for name in ("calib", "label_02"):
        (folder / name).mkdir(parents=True)
    rng.normal([0, 0, -1, 0], [15, 15, 0.7, 1], (120_000, 4)).astype(np.float32).tofile(folder / "sweep")
    for name in (f"{sequence:04}" for sequence in range(2, 2 + sweeps // 100)):
        (folder / "velodyne" / name).mkdir(parents=True)
        for frame in range(100):
            (folder / "velodyne" / name / f"{frame:06}.bin").symlink_to(folder / "sweep")
        (folder / f"calib/{name}.txt").write_text("R_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 0\n")
        places = enumerate(rng.uniform(-25, 25, (2500, 2)))
        boxes = (f"{i // 25} {i % 25} Car 0 0 0 0 0 0 0 1.5 1.8 4.5 {x} 1.7 {z} {x}\n" for i, (x, z) in places)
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
