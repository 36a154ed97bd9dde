"""Sampling against uncertainty-wizard at its best batch size, and training against `model.fit`."""

import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
import uncertainty_wizard
from keras import layers

import nirvana
from benchmarks.timing import fastest, seconds
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models import training
from nirvana_core.models.networks import build
from nirvana_core.models.recipes import RECIPES

THREAD_SETTINGS = {"TensorFlow's default": "0", "one per operation": "1"}  # values of TF_NUM_INTRAOP_THREADS
Row = dict[str, Any]


def _peer(model: keras.Model, X: np.ndarray, batch: int) -> Callable[[], object]:
    stack = [type(layer).from_config(layer.get_config()) for layer in model.layers]
    same_network = uncertainty_wizard.models.StochasticSequential([keras.Input(X.shape[1:]), *stack])
    same_network.inner.set_weights(model.get_weights())
    measures = ["pred_entropy", "var_ratio", "mutu_info"]
    return functools.partial(same_network.predict_quantified, X, measures, sample_size=100, batch_size=batch, verbose=0)


def _against_peer(
    work: str, target: int, model: keras.Model, rows: int, batches: list[int], rates: Sequence[float | None] = (None,)
) -> Row:
    """The peer's time does not depend on the rate, so for a sweep it is timed once and multiplied."""
    X = np.random.default_rng(0).normal(size=(rows, *model.input_shape[1:])).astype(np.float32)
    first = seconds(lambda: nirvana.uncertainty(model, X))
    peers = {str(batch): _peer(model, X, batch) for batch in batches}
    peer_times = fastest(peers, rounds=2)
    best_peer = peers[min(peer_times, key=peer_times.__getitem__)]
    times = fastest(
        {"peer": best_peer, "ours": lambda: [nirvana.uncertainty(model, X, rate=rate) for rate in rates]}, 7
    )
    peer = times["peer"] * len(rates)
    return {
        "work": work,
        "first call": first,
        "ours": times["ours"],
        "other": peer,
        "ratio": peer / times["ours"],
        "target": target,
    }


def _training() -> Row:
    study = nirvana.Study("satellite", "smoke")
    trial, recipe = study.trial(), RECIPES["table"]
    times, accuracy = np.zeros((3, 2)), np.zeros((3, 2))
    for seed in range(3):
        ours, theirs = (build(recipe, trial.train.X.shape[1:], len(study.classes), seed) for _ in range(2))
        for layer in theirs.layers:
            layer.rate = 0  # the paper trains without dropout
        theirs.compile(keras.optimizers.RMSprop(recipe.learning_rate), "sparse_categorical_crossentropy")
        times[seed] = [
            seconds(functools.partial(training.Trainer(ours, recipe, seed).fit, trial.train.xy, 100)),
            seconds(functools.partial(theirs.fit, *trial.train.xy, recipe.batch, 100, verbose=0)),
        ]
        accuracy[seed] = [
            np.mean(predict(model, trial.test.X).argmax(axis=1) == trial.test.y) for model in (ours, theirs)
        ]
    mine, other = times.mean(axis=0)
    work = "training 100 epochs, against model.fit (accuracy {:.3f} and {:.3f})".format(*accuracy.mean(axis=0))
    return {"work": work, "first call": times[0, 0], "ours": mine, "other": other, "ratio": other / mine, "target": 3}


def _dense(inputs: int, classes: int) -> keras.Model:
    return build(RECIPES["table"], (inputs,), classes, seed=0)


def _cnn() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(64, "relu"),
            layers.Dropout(0.2),
            layers.Dense(10, "softmax"),
        ]
    )


def _all_rows() -> list[Row]:
    pointnet = build(RECIPES["PointNet"], (333, 3), 9, seed=0)
    sweep = np.linspace(0.01, 0.9, 50).tolist()
    return [
        _against_peer("dense, 2,700 rows", 10, _dense(24, 4), 2700, [1024, 4096, 16384]),
        _against_peer("dense, 12,000 rows of 51 inputs", 10, _dense(51, 2), 12_000, [2048, 8192]),
        _against_peer("dense, one row", 20, _dense(36, 6), 1, [32, 100]),
        _against_peer("sweep over 50 rates, 2,700 rows", 10, _dense(24, 4), 2700, [2048, 8192], sweep),
        _against_peer("PointNet, 300 objects", 50, pointnet, 300, [32, 128, 512]),
        _against_peer("CNN, 300 images of 32 x 32", 50, _cnn(), 300, [64, 256, 1024]),
        _training(),
    ]


def run(scratch: Path) -> Iterator[Row]:
    """TensorFlow fixes its threads when it starts, so each setting gets a process of its own."""
    for name, threads in THREAD_SETTINGS.items():
        with (
            mock.patch.dict(os.environ, TF_NUM_INTRAOP_THREADS=threads),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            rows = process.submit(_all_rows).result()
        yield from ({"threads": name} | row for row in rows)
