"""Sampling against uncertainty-wizard at its best batch size, and training against `model.fit`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import uncertainty_wizard
from keras import layers

import nirvana
from benchmarks.timing import fastest, seconds
from nirvana.mc_dropout.sampling import predict
from nirvana.models import training
from nirvana.models.networks import RECIPES, build
from nirvana.study.study import Study

RNG = np.random.default_rng(0)


def _peer(model: keras.Model, X: np.ndarray, batch: int) -> Any:
    stack = [type(layer).from_config(layer.get_config()) for layer in model.layers]
    twin = uncertainty_wizard.models.StochasticSequential([keras.Input(X.shape[1:]), *stack])
    twin.inner.set_weights(model.get_weights())
    measures = ["pred_entropy", "var_ratio", "mutu_info"]
    return functools.partial(twin.predict_quantified, X, measures, sample_size=100, batch_size=batch, verbose=0)


def _race(
    work: str, target: int, model: keras.Model, rows: int, batches: list[int], rates: Any = (None,)
) -> dict[str, Any]:
    """The peer's time does not depend on the rate, so for a sweep it is timed once and multiplied."""
    X = RNG.normal(size=(rows, *model.input_shape[1:])).astype(np.float32)
    first = seconds(lambda: nirvana.uncertainty(model, X))
    peers = {str(batch): _peer(model, X, batch) for batch in batches}
    best = min(times := fastest(peers, rounds=2), key=times.__getitem__)
    times = fastest(
        {"peer": peers[best], "ours": lambda: [nirvana.uncertainty(model, X, rate=rate) for rate in rates]}, 7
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


def _products(model: keras.Model) -> dict[str, Any]:
    X = RNG.normal(size=(2700, 24)).astype(np.float32)
    first, *rest = model.get_weights()[::2]

    @tf.function(autograph=False)
    def products(x: tf.Tensor, passes: tf.Tensor) -> tf.Tensor:
        hidden = x @ first
        return tf.map_fn(lambda i: functools.reduce(tf.matmul, rest[1:], hidden @ (rest[0] + i)), passes)

    times = fastest(
        {"products": lambda: products(X, tf.range(100.0)), "ours": lambda: nirvana.uncertainty(model, X)}, 7
    )
    return {
        "work": "dense, 2,700 rows, against the matrix products alone",
        "ours": times["ours"],
        "other": times["products"],
        "ratio": times["products"] / times["ours"],
    }


def _training() -> dict[str, Any]:
    trial, recipe = Study("satellite", "smoke").trial(), RECIPES["table"]
    times, accuracy = np.zeros((3, 2)), np.zeros((3, 2))
    for seed in range(3):
        ours, theirs = (build(recipe, trial.train.X.shape[1:], 6, seed) for _ in range(2))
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


def run(scratch: Path) -> Iterator[dict[str, Any]]:
    def dense(inputs: int, classes: int) -> keras.Model:
        return build(RECIPES["table"], (inputs,), classes, seed=0)

    convolutions = [
        layers.Conv2D(16, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(32, 3, activation="relu"),
    ]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(64, "relu"), layers.Dropout(0.2), layers.Dense(10, "softmax")]
    yield _race("dense, 2,700 rows", 10, dense(24, 4), 2700, [1024, 4096, 16384])
    yield _race("dense, 12,000 rows of 51 inputs", 10, dense(51, 2), 12_000, [2048, 8192])
    yield _race("dense, one row", 20, dense(36, 6), 1, [32, 100])
    yield _race("sweep over 50 rates, 2,700 rows", 20, dense(24, 4), 2700, [2048, 8192], np.linspace(0.01, 0.9, 50))
    yield _race("PointNet, 300 objects", 50, build(RECIPES["PointNet"], (333, 3), 9, seed=0), 300, [32, 128, 512])
    yield _race(
        "CNN, 300 images of 32 x 32",
        50,
        keras.Sequential([keras.Input((32, 32, 3)), *convolutions, *head]),
        300,
        [64, 256, 1024],
    )
    yield _products(dense(24, 4))
    yield _training()
