"""Everything that the validator knows about a prediction: the network's own uncertainty, and the second opinions."""

from typing import NamedTuple

import keras
import numpy as np
import pandas as pd

from nirvana.errors import InputError
from nirvana.mc_dropout.forward import prepare
from nirvana.mc_dropout.measures import measure
from nirvana.mc_dropout.sampling import THINNED_CHUNK, in_chunks, joined, last_hidden, predict, sample
from nirvana.models.training import mean_loss
from nirvana.validator.reference_models import Opinions, doubt, in_sequence, one_thread, with_history


class Evidence(NamedTuple):
    table: pd.DataFrame  # the model's prediction, and the measures of `nirvana.quantify`
    signals: pd.DataFrame  # each opinion's probability that the prediction is wrong; variance; distance
    answers: pd.DataFrame  # what each second opinion would itself predict
    places: np.ndarray  # the rows as the opinions see them
    has_history: bool


def _answer(opinion: np.ndarray) -> np.ndarray:
    return opinion[:, 0].astype(float) if opinion.shape[1] == 1 else opinion.argmax(axis=1)


class Signals:
    def __init__(
        self,
        model: keras.Model,
        X: np.ndarray,
        y: np.ndarray,
        rate: float | None,
        passes: int,
        seed: int,
        ordered: bool,
        task: str | None,
        tolerance: float | None,
    ) -> None:
        fractional = y.ndim == 1 and bool(np.any(y % 1))
        forward, _ = prepare(model, X, task)
        if task is None and forward.regression and not fractional and np.isin(y, (0, 1)).all():
            forward, _ = prepare(model, X, "classification")  # one logit
        self.model, self.passes, self.seed, self.ordered = model, passes, seed, ordered
        self.task = "regression" if forward.regression else "classification"
        self.classes = 0 if forward.regression else max(2, forward.width)
        self.rate = 0.1 if rate is None and not forward.rates(model, None).any() else rate
        self.has_dropout = bool(forward.rates(model, self.rate).any())
        y = self.targets(y, len(X))
        self.spread = 1.0 if self.classes else max(mean_loss(predict(model, X, self.task), y) ** 0.5, 1e-12)
        self.tolerance = None if self.classes else tolerance or self.spread
        with one_thread():
            self.opinions = Opinions(self._features(X), y, self.classes, ordered, seed)

    def targets(self, y: np.ndarray, rows: int) -> np.ndarray:
        """Class places, also from one-hot rows, or a regression's values."""
        y = _answer(y) if y.ndim == 2 else y
        if y.shape != (rows,) or rows < 2:
            raise InputError(
                f"X has {rows} rows and y has shape {y.shape}. Give at least two rows, with one label each."
            )
        if not (np.isin(y, range(self.classes)) if self.classes else np.isfinite(y)).all():
            wanted = (
                f"one of the model's {self.classes} classes, numbered from 0" if self.classes else "a finite number"
            )
            raise InputError(f"Every label must be {wanted}.")
        return y.astype(int if self.classes else float)

    def _features(self, X: np.ndarray) -> np.ndarray:
        """A table's own inputs. For images and points, the last hidden layer and quantiles of each channel."""
        if X.ndim <= 2:
            return X.reshape(len(X), -1)
        quantiles = np.quantile(X.reshape(len(X), -1, X.shape[-1]), [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1], axis=1)
        return np.hstack([last_hidden(self.model, X, self.task), *quantiles])

    def __call__(self, X: np.ndarray, history: bool | None = None) -> Evidence:
        """By default, the preceding rows count if the validator is for a time series and these rows look like one."""
        if not len(X):
            raise InputError("X has no rows.")
        answer = _answer(plain := predict(self.model, X, self.task))
        Z = self.opinions.place(self._features(X))
        history = bool(self.ordered and in_sequence(Z)) if history is None else history

        def chunk(arrays: list[np.ndarray]) -> tuple[dict[str, np.ndarray], ...]:
            x, plain, answer, z, *past = arrays
            samples = (
                sample(self.model, x, self.passes, self.rate, self.seed, self.task) if self.has_dropout else plain[None]
            )
            table = measure(samples) | {"prediction": answer}
            opinions, distance = self.opinions.ask(z, past[0] if past else None)
            own = doubt(
                samples.mean(axis=0, dtype=float), answer, self.tolerance, np.sqrt(self.spread**2 + table["variance"])
            )
            signals = {"network": own} | {
                name: doubt(opinion, answer, self.tolerance, self.spread) for name, opinion in opinions.items()
            }
            if self.has_dropout:
                signals["variance"] = np.sqrt(table["variance"]) / self.spread
            else:  # unknown, not zero
                table |= dict.fromkeys(
                    ["variance"] if self.classes else ["variance", "entropy"], np.full(len(x), np.nan)
                )
            return (
                table,
                signals | {"distance": distance},
                {name: _answer(opinion) for name, opinion in opinions.items()},
            )

        with one_thread():
            chunks = in_chunks(chunk, [X, plain, answer, Z, *([with_history(Z)] if history else [])], THINNED_CHUNK)
        table, signals, answers = (pd.DataFrame(joined(parts)) for parts in zip(*chunks, strict=True))
        return Evidence(table, signals, answers, Z, history)
