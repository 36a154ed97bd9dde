"""The LIDAR paper's generator: NSGA-II on the three terms of its Eq 5, and picking from the front by alpha and beta."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.population import Population
from pymoo.core.problem import Problem

from nirvana_core.generating import gradients
from nirvana_core.generating.limits import norms
from nirvana_core.generating.target import Target

LONGEST_MUTATION = 0.5  # as a share of the length of the noise that it changes


class Search(NamedTuple):
    """The settings of one kind of search."""

    population: int
    generations: int
    seeded: bool  # The first population lies along a gradient attack. Otherwise it is random, as in the paper.


SEEDED = Search(population=16, generations=10, seeded=True)
PLAIN = Search(population=40, generations=30, seeded=False)


class Front(NamedTuple):
    """One row's Pareto front: the solutions that no other beats in uncertainty, noise and class at once."""

    noise: np.ndarray  # (solutions, values)
    uncertainty: np.ndarray
    budget_spent: np.ndarray  # the noise's norm, as a share of the budget
    still_right: np.ndarray

    @classmethod
    def from_objectives(cls, noise: np.ndarray, costs: np.ndarray) -> "Front":
        """From the solutions' noise, and what `objectives` gave for it."""
        return cls(noise, np.exp(-costs[:, 0]), costs[:, 1], costs[:, 2] == 1)

    def choice(self, alpha: float, beta: float) -> int:
        """The index of the solution that minimises Eq 5, with its terms brought to one scale.

        Raw 1/U spans many orders of magnitude, so its logarithm is scaled to [0, 1] over the front. That falls about
        linearly with the noise, so a linear price on noise would pick all or nothing. The price is therefore half the
        squared share of the budget.
        """
        certainty = -np.log(self.uncertainty)
        certainty = (certainty - certainty.min()) / (np.ptp(certainty) or 1)
        return int(np.argmin(alpha * certainty + self.budget_spent**2 / 2 + beta * self.still_right))

    def pick(self, alpha: float, beta: float) -> np.ndarray:
        """That solution's noise, as a copy, so that the rest of the front can be freed."""
        return self.noise[self.choice(alpha, beta)].copy()


def objectives(target: Target, noise: np.ndarray) -> np.ndarray:
    """The three terms of Eq 5, all to be minimised: log(1/U), the share of the budget, and 1 if still right. (rows, 3).

    The best solutions lie close to the decision boundary. So a class counts as wrong only if it is wrong both in the
    mean over the dropout passes and without dropout.
    """
    uncertainty, lead = target.uncertainty_and_lead(noise)
    wrong = lead < 0
    if target.classifier.masks and wrong.any():
        wrong[wrong] = target.take(wrong).is_wrong(noise[wrong])
    return np.column_stack([-np.log(uncertainty + 1e-30), norms(noise) / target.epsilon, ~wrong]).astype(float)


def _random_noise(rng: np.random.Generator, longest: np.ndarray, values: int) -> np.ndarray:
    """Noise in random directions, each row of a random length up to about `longest`, (rows, 1)."""
    lengths = longest * rng.random(longest.shape, np.float32)
    uniform = rng.random((len(longest), values), np.float32) - np.float32(0.5)  # Its variance is 1/12.
    return uniform * (lengths * np.float32((12 / values) ** 0.5))


class Mating:
    """Tournaments, blend crossover and mutation, on a whole population at once.

    With a thousand variables, pymoo's own operators take longer than the network does.
    """

    def do(
        self, problem: Problem, pop: Population, n_offsprings: int, random_state: np.random.Generator, **_: Any
    ) -> Population:
        noise, rank, crowding = pop.get("X", "rank", "crowding")
        standing = np.argsort(np.lexsort((-crowding.astype(float), rank)))
        first, second = random_state.integers(len(pop), size=(2, 2, n_offsprings))
        mothers, fathers = noise[np.where(standing[first] < standing[second], first, second)]
        blend = random_state.uniform(-0.25, 1.25, (n_offsprings, 1)).astype(np.float32)
        children = blend * mothers + (1 - blend) * fathers
        children += _random_noise(random_state, LONGEST_MUTATION * norms(children), problem.n_var)
        return Population.new(X=children)


def _first_populations(target: Target, search: Search, seed: int) -> np.ndarray:
    """(rows, population, values)."""
    unit_budget = np.ones((search.population, 1), np.float32)
    at_random = target.epsilon[:, None] * _random_noise(np.random.default_rng(seed), unit_budget, target.values)
    if not search.seeded:
        return at_random
    # Attacking the predicted class leads to the boundary from either side of it.
    along_attack = np.stack(list(gradients.widening_attack(target.as_predicted(), search.population)), axis=1)
    has_gradient = along_attack.any(axis=(1, 2), keepdims=True)
    return np.where(has_gradient, along_attack, at_random)


def _search_together(target: Target, search: Search, seed: int) -> Iterator[Front]:
    """One NSGA-II for each row. They advance in step, so that the network sees a generation of all rows in one call."""
    problem = Problem(n_var=target.values, n_obj=3)
    algorithms = [
        NSGA2(search.population, sampling=first, mating=Mating(), eliminate_duplicates=False).setup(
            problem, termination=("n_gen", search.generations), seed=seed
        )
        for first in _first_populations(target, search, seed)
    ]
    candidates = target.take(np.repeat(np.arange(len(target)), search.population))
    no_violation = np.zeros((search.population, 1))  # Told to pymoo, which would work it out for each individual.
    for _ in range(search.generations):
        offspring = [algorithm.ask() for algorithm in algorithms]
        noise = candidates.limits.project(np.concatenate([population.get("X") for population in offspring]))
        costs = objectives(candidates, noise)
        for row, (algorithm, population) in enumerate(zip(algorithms, offspring, strict=True)):
            own = slice(row * search.population, (row + 1) * search.population)
            algorithm.tell(population.set(X=noise[own].copy(), F=costs[own], CV=no_violation))
    for algorithm in algorithms:
        yield Front.from_objectives(*algorithm.opt.get("X", "F"))


def fronts(target: Target, search: Search = SEEDED, seed: int = 0) -> Iterator[Front]:
    """The front of each row, in order."""
    for chunk in target.chunks(search.population):
        yield from _search_together(chunk, search, seed)
