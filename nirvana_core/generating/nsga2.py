"""A genetic search for noise that is small, and makes a classifier uncertain and wrong. Its parts can be replaced."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.algorithm import Algorithm
from pymoo.core.individual import Individual
from pymoo.core.population import Population
from pymoo.core.problem import Problem

from nirvana_core.generating import gradients
from nirvana_core.generating.target import Target, norms

NO_VIOLATION = np.zeros(1)
LONGEST_MUTATION = 0.5  # as a share of the length of the noise that it changes


class Candidates(NamedTuple):
    """What is known of some perturbed versions of a row, with one value for each."""

    uncertainty: np.ndarray  # the mean variance over the dropout passes
    budget_spent: np.ndarray  # the noise's norm, as a share of the budget
    still_right: np.ndarray


def _objectives(candidates: Candidates) -> np.ndarray:
    certainty = -np.log(candidates.uncertainty + 1e-30)
    return np.column_stack([certainty, candidates.budget_spent, candidates.still_right])


def _algorithm(first_population: np.ndarray) -> Algorithm:
    return NSGA2(len(first_population), sampling=first_population, mating=Mating(), eliminate_duplicates=False)


def _pick(costs: np.ndarray, alpha: float, beta: float) -> int:
    """Certainty falls about linearly with the noise, so a linear price on noise would pick all or nothing."""
    certainty, noise, still_right = costs.T
    certainty = (certainty - certainty.min()) / (np.ptp(certainty) or 1)
    return int(np.argmin(alpha * certainty + noise**2 / 2 + beta * still_right))


class Search(NamedTuple):
    """A search by pymoo, to give to `generate` or `retrain` as their method. The defaults are those of "nsga2".

    `objectives(candidates)` gives the costs to minimise, with a column for each objective. It can use the candidates'
    `uncertainty`, `budget_spent` and `still_right`. `algorithm(first_population)` builds the search for one row.
    `pick(costs, alpha, beta)` gives the index of one solution on the final front. The first population of a `seeded`
    search lies along a gradient attack, and that of any other is random.
    """

    objectives: Callable[[Candidates], np.ndarray] = _objectives
    algorithm: Callable[[np.ndarray], Algorithm] = _algorithm
    pick: Callable[[np.ndarray, float, float], int] = _pick
    population: int = 16
    generations: int = 10
    seeded: bool = True


SEEDED = Search()
PLAIN = Search(population=40, generations=30, seeded=False)


class Front(NamedTuple):
    """One row's Pareto front: the solutions that no other beats in all objectives at once."""

    noise: np.ndarray  # (solutions, values)
    costs: np.ndarray  # (solutions, objectives)
    solutions: Candidates

    def picked(self, search: Search, alpha: float, beta: float) -> np.ndarray:
        """One solution's noise, as a copy, so that the rest of the front can be freed."""
        return self.noise[search.pick(self.costs, alpha, beta)].copy()


def measured(target: Target, noise: np.ndarray) -> Candidates:
    """The best solutions lie close to the decision boundary.

    So a class counts as wrong only if it is wrong both in the mean over the dropout passes and without dropout.
    """
    uncertainty, lead = target.uncertainty_and_lead(noise)
    wrong = lead < 0
    if target.classifier.masks and wrong.any():
        wrong[wrong] = target.take(wrong).is_wrong(noise[wrong])
    return Candidates(uncertainty, (norms(noise) / target.epsilon)[:, 0], ~wrong)


def _random_noise(rng: np.random.Generator, longest: np.ndarray, values: int) -> np.ndarray:
    """Noise in random directions, each row of a random length up to about `longest`, (rows, 1)."""
    lengths = longest * rng.random(longest.shape, np.float32)
    uniform = rng.random((len(longest), values), np.float32) - np.float32(0.5)  # Its variance is 1/12.
    return uniform * (lengths * np.float32((12 / values) ** 0.5))


def _stacked_noise(individuals: Iterable[Individual]) -> np.ndarray:
    """pymoo's `get` and `set` would do, but they take as long as the network."""
    return np.array([each.X for each in individuals])


class Mating:
    """Tournaments, blend crossover and mutation, on a whole population at once.

    With a thousand variables, pymoo's own operators take longer than the network does.
    """

    def do(
        self, problem: Problem, pop: Population, n_offsprings: int, random_state: np.random.Generator, **_: Any
    ) -> Population:
        noise = _stacked_noise(pop)
        rank, crowding = np.array([(each.data["rank"], each.data["crowding"]) for each in pop]).T
        standing = np.argsort(np.lexsort((-crowding, rank)))
        first, second = random_state.integers(len(pop), size=(2, 2, n_offsprings))
        mothers, fathers = noise[np.where(standing[first] < standing[second], first, second)]
        blend = random_state.uniform(-0.25, 1.25, (n_offsprings, 1)).astype(np.float32)
        children = blend * mothers + (1 - blend) * fathers
        children += _random_noise(random_state, LONGEST_MUTATION * norms(children), problem.n_var)
        return Population([Individual(pop[0].config, X=child) for child in children])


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
    """One algorithm for each row. They advance in step, so that the network sees a generation of all rows at once."""
    example = Candidates(np.ones(1), np.ones(1), np.ones(1, bool))
    problem = Problem(n_var=target.values, n_obj=search.objectives(example).shape[1])
    algorithms = [
        search.algorithm(first).setup(problem, termination=("n_gen", search.generations), seed=seed)
        for first in _first_populations(target, search, seed)
    ]
    for _ in range(search.generations):
        offspring = [algorithm.ask() for algorithm in algorithms]
        row_of = np.repeat(np.arange(len(target)), [len(population) for population in offspring])
        copies = target.take(row_of)
        individuals = [each for population in offspring for each in population]
        noise = copies.limits.project(_stacked_noise(individuals))
        candidates = measured(copies, noise)
        costs, measures = search.objectives(candidates).astype(float), np.column_stack(candidates)
        for number, each in enumerate(individuals):
            each.X, each.F, each.data["measures"] = noise[number].copy(), costs[number], measures[number]
            each.CV = NO_VIOLATION  # which pymoo would work out for each
        for algorithm, population in zip(algorithms, offspring, strict=True):
            algorithm.tell(population)
    for algorithm in algorithms:
        noise, costs, measures = algorithm.opt.get("X", "F", "measures")
        uncertainty, budget_spent, still_right = measures.T
        yield Front(noise, costs, Candidates(uncertainty, budget_spent, still_right == 1))


def fronts(target: Target, search: Search = SEEDED, seed: int = 0) -> Iterator[Front]:
    """The front of each row, in order."""
    for chunk in target.chunks(search.population):
        yield from _search_together(chunk, search, seed)
