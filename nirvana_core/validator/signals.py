"""Everything that speaks for or against a prediction: the model's own doubt, the reference models, and past errors.

A signal is one source's probability that a prediction is wrong. The error score is the log-odds of their weighted mean.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from nirvana_core import scores
from nirvana_core.parallel import in_chunks, joined
from nirvana_core.validator.answers import Output
from nirvana_core.validator.learners import Boosting, Neighbours
from nirvana_core.validator.reference_models import ReferenceModels, Tolerance, quick_learners
from nirvana_core.validator.trees import Vote

INDEPENDENT_WEIGHTS = {
    "model": 0.5,
    "neighbours": 0.25,
    "small network": 1,
    "extra trees": 1,
    "boosting": 1,
    "past errors": 0.25,
    "recent neighbours": 0.1,
    "recent extra trees": 0.5,
    "recent boosting": 0.5,
}
# On a log, what was learnt last says most.
LOG_WEIGHTS = {
    "model": 0.1,
    "neighbours": 0.05,
    "small network": 0.2,
    "extra trees": 0.2,
    "boosting": 0.2,
    "extra trees with history": 0.4,
    "boosting with history": 0.4,
    "past errors": 1,
    "recent neighbours": 0.25,
    "recent extra trees": 1,
    "recent boosting": 1,
}
# Where the trees make the prediction, "model" is their own doubt, which already pools the others.
TREES_LOG_WEIGHTS = {name: weight / 10 for name, weight in LOG_WEIGHTS.items()} | {"model": 1}
WEIGHT_PRIOR_ROWS = 5  # the default weights count as this many rows
PLATT_PRIOR_ROWS = 10
CHUNK_ROWS = 1_000
RECENT_ROWS = 3_000  # that the recent models learn from
RECENCY = 300  # a row of this age is half as likely to be kept as the newest
MOST_PAST_PREDICTIONS = 10_000
FEWEST_PAST_PREDICTIONS = 20


def pooled(signals: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    """Each row's error score."""
    mean = sum(weights[name] * signal for name, signal in signals.items()) / sum(weights[name] for name in signals)
    return logit(np.clip(mean, 1e-9, 1 - 1e-9))


def fit_weights(
    signals: Mapping[str, np.ndarray], wrong: np.ndarray, defaults: Mapping[str, float]
) -> dict[str, float]:
    """The weights under which the errors that happened are most likely, by expectation maximisation.

    With few errors they stay near the defaults. Signals that are not given keep their default.
    """
    probabilities = np.column_stack(list(signals.values()))
    likelihoods = np.where(wrong[:, None], probabilities, 1 - probabilities) + 1e-4
    total = sum(defaults[name] for name in signals)
    weights = prior = np.array([defaults[name] for name in signals]) / total
    for _ in range(50):
        credit = weights * (likelihoods / (likelihoods @ weights)[:, None]).sum(axis=0)
        weights = (credit + WEIGHT_PRIOR_ROWS * prior) / (len(wrong) + WEIGHT_PRIOR_ROWS)
    return {**defaults, **dict(zip(signals, (total * weights).tolist(), strict=True))}


def platt(error_score: np.ndarray, wrong: np.ndarray, prior_share: float = 0) -> np.ndarray:
    """The slope and intercept that turn an error score into the log-odds of an error (Platt's scaling).

    The slope is positive, so the order of rows stays. With few errors the result stays near the error score itself,
    which counts as at least `prior_share` of the rows.
    """
    prior = max(PLATT_PRIOR_ROWS / len(wrong), prior_share)
    target = (wrong + prior * expit(error_score)) / (1 + prior)

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = coefficients[0] * error_score + coefficients[1]
        loss, excess = -np.mean(log_expit(log_odds) - (1 - target) * log_odds), expit(log_odds) - target
        return loss, np.array([np.mean(excess * error_score), np.mean(excess)])

    return minimize(loss_and_gradient, [1, 0], jac=True, bounds=[(0.05, None), (None, None)], tol=1e-12).x


class ColumnsOfRows:
    """For dataclasses whose fields are arrays with one entry for each row."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))  # type: ignore[arg-type]

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def __add__(self, later: Self) -> Self:
        return type(self)(**joined([vars(self), vars(later)]))


@dataclass(frozen=True)
class Examples(ColumnsOfRows):
    """Labelled rows to learn from. Training rows have NaN for a prediction, since the model has seen their labels."""

    features: np.ndarray  # on a log, with each row's history
    truth: np.ndarray
    prediction: np.ndarray
    model_doubt: np.ndarray  # the model's own probability of being wrong, or NaN if it gives none

    @classmethod
    def without_predictions(cls, features: np.ndarray, truth: np.ndarray) -> Self:
        unknown = np.full(len(truth), np.nan)
        return cls(features, truth, unknown, unknown)

    def wrong(self, tolerance: Tolerance | None) -> np.ndarray:
        return scores.is_wrong(self.prediction, self.truth, tolerance.limit if tolerance else None)


@dataclass(frozen=True)
class RecentExamples:
    """A sample of bounded size from all labelled rows so far, in which a row's chance falls with its age."""

    examples: Examples
    age: np.ndarray  # in rows
    lot: np.ndarray  # each row's random number, drawn once
    rows_seen: int

    @classmethod
    def none(cls, like: Examples) -> Self:
        return cls(like[:0], np.zeros(0), np.zeros(0), 0)

    def extended(self, new: Examples, ordered: bool, seed: int) -> Self:
        """With `new` rows added. Unless they are `ordered` in time, they are all equally recent."""
        new_ages = np.arange(len(new))[::-1] if ordered else np.full(len(new), len(new) / 2)
        age = np.concatenate([self.age + len(new), new_ages])
        lot = np.concatenate([self.lot, np.random.default_rng([seed, self.rows_seen]).exponential(size=len(new))])
        kept = np.sort(np.argsort(lot * (age + RECENCY))[:RECENT_ROWS])
        is_old = kept < len(self.age)
        examples = self.examples[kept[is_old]] + new[kept[~is_old] - len(self.age)]
        return type(self)(examples, age[kept], lot[kept], self.rows_seen + len(new))


def model_doubt(output: Output, tolerance: Tolerance | None) -> np.ndarray:
    """The model's own probability of being wrong, from Monte Carlo dropout where it has dropout. Otherwise NaN."""
    if output.support is None:
        return np.full(len(output.prediction), np.nan)
    if tolerance is None:
        return 1 - output.support.astype(float)
    return tolerance.chance_beyond(output.support, output.prediction, output.measures["variance"])


def _error_features(features: np.ndarray, prediction: np.ndarray, doubt: np.ndarray, scale: float) -> np.ndarray:
    return np.column_stack([features, prediction / scale, np.nan_to_num(doubt)]).astype(np.float32)


class Evidence(NamedTuple):
    signals: dict[str, np.ndarray]  # each source's probability that the prediction is wrong
    answers: dict[str, np.ndarray]  # what each reference model would itself predict
    distance: np.ndarray  # to the nearest labelled row
    voted: dict[str, np.ndarray]  # `Vote.answer`, if the trees make the prediction


@dataclass(frozen=True)
class Scorer:
    """Gathers the signals for rows, and pools them into an error score."""

    inputs: int  # the leading columns of the features that are the row itself; the others are its history
    tolerance: Tolerance | None
    weights: dict[str, float]
    lasting: ReferenceModels
    recent: ReferenceModels | None = None
    past_errors: Boosting | None = None  # predicts where the model errs, from where it has erred
    vote: Vote | None = None  # if the reference models' trees are themselves the model

    def with_past_errors(self, examples: Examples, seed: int) -> Self:
        rows = np.flatnonzero(~np.isnan(examples.prediction))
        if len(rows) < FEWEST_PAST_PREDICTIONS:
            return self
        past = examples[np.random.default_rng(seed).permutation(rows)[:MOST_PAST_PREDICTIONS]]
        features = _error_features(past.features, past.prediction, past.model_doubt, self.lasting.scale)
        trees = Boosting.fit(features, past.wrong(self.tolerance), 2, seed, rounds=30, leaves=12)
        return replace(self, past_errors=trees)

    def refreshed(self, examples: Examples, seed: int) -> Self:
        """With the recent models and the model of past errors fitted to these rows."""
        recent = ReferenceModels.fit(quick_learners, examples.features, self.inputs, examples.truth, seed)
        return replace(self, recent=recent).with_past_errors(examples, seed)

    def with_vote_weighed(self, new: Examples, has_history: np.ndarray) -> Self:
        """Call it before `refreshed`, which learns the `new` rows."""
        if self.vote is None or self.recent is None:
            return self
        new, has_history = new[-RECENT_ROWS:], has_history[-RECENT_ROWS:]
        opinions = [(references, references.opinions(new.features)[0]) for references in self.references]
        return replace(self, vote=self.vote.having_seen(opinions, has_history, new.truth))

    @property
    def references(self) -> list[ReferenceModels]:
        return [self.lasting] if self.recent is None else [self.lasting, self.recent]

    def gather(
        self, features: np.ndarray, prediction: np.ndarray, doubt: np.ndarray, in_sequence: np.ndarray | None = None
    ) -> Evidence:
        """With a vote, the trees fill in each prediction that is NaN. `in_sequence` is None except on a log."""
        has_history = np.full(len(features), True) if in_sequence is None else in_sequence
        arrays = [features, prediction, doubt, has_history]
        chunks = in_chunks(lambda chunk: self._gather(*chunk), arrays, CHUNK_ROWS)
        if len(chunks) == 1:
            return chunks[0]
        signals, answers, distances, voted = zip(*chunks, strict=True)
        return Evidence(joined(signals), joined(answers), np.concatenate(distances), joined(voted))

    def _gather(
        self, features: np.ndarray, prediction: np.ndarray, doubt: np.ndarray, has_history: np.ndarray
    ) -> Evidence:
        outputs, distances = zip(*(references.opinions(features) for references in self.references), strict=True)
        opinions, voted = list(zip(self.references, outputs, strict=True)), {}
        if self.vote is not None:
            voted = self.vote.answer(opinions, has_history, prediction)
            prediction, doubt = voted["prediction"], 1 - voted["support"] if "support" in voted else doubt
        signals, answers = {} if np.isnan(doubt).all() else {"model": doubt}, {}
        for references, by_name in opinions:
            for name, opinion in by_name.items():
                signals[name] = references.chance_wrong(opinion, prediction, self.tolerance)
                answers[name] = references.own_prediction(opinion)
        if self.past_errors is not None:
            error_features = _error_features(features, prediction, doubt, self.lasting.scale)
            signals["past errors"] = self.past_errors.predict(error_features)[:, 1]
        return Evidence(signals, answers, np.min(distances, axis=0), voted)

    def error_score(self, signals: dict[str, np.ndarray], in_sequence: np.ndarray | None) -> np.ndarray:
        """(rows, 1). On a log (rows, 2): each row judged alone, and with its history if it is `in_sequence`."""
        everything = pooled(signals, self.weights)
        if in_sequence is None:
            return everything[:, None]
        models = {name: model for references in self.references for name, model in references.models.items()}
        without_history = ["model", *(name for name, model in models.items() if model.inputs == self.inputs)]
        alone = pooled({name: signals[name] for name in without_history if name in signals}, self.weights)
        as_judged = np.where(in_sequence, everything, alone)
        # Without history the trees would predict otherwise, so these rows' errors say nothing about that case.
        return np.column_stack([alone if self.vote is None else as_judged, as_judged])

    def distance_by_feature(self, features: np.ndarray) -> np.ndarray:
        """Each feature's part of the squared distance to the nearest labelled row: (rows, inputs)."""
        models = [model for references in self.references for model in references.models.values()]
        parts = np.array([model.attribute(features) for model in models if isinstance(model, Neighbours)])
        return parts[parts.sum(axis=2).argmin(axis=0), np.arange(len(features))]
