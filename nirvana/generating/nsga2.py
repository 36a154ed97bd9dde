"""The LIDAR paper's generator: NSGA-II on the three terms of its Eq 5, and picking from the front by alpha and beta."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.population import Population
from pymoo.core.problem import Problem

from nirvana.generating.boundary import doubt, private_masks
from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.forward import Forward, prepare

POPULATION = 40
GENERATIONS = 30


class Front(NamedTuple):
    """One input's Pareto front."""

    noise: np.ndarray  # (solutions, *the input's shape)
    uncertainty: np.ndarray
    spent: np.ndarray  # the noise's norm, as a share of the budget
    still_right: np.ndarray

    def pick(self, alpha: float, beta: float) -> np.ndarray:
        """The noise that minimises Eq 5, with its terms brought to one scale.

        Raw 1/U spans many orders of magnitude, so its logarithm is scaled to [0, 1] over the front. That falls about
        linearly with the noise, so a linear price on noise would pick all or nothing. With half the squared share of
        the budget as the price, alpha is about the share that is spent.
        """
        certainty = -np.log(self.uncertainty)
        certainty = (certainty - certainty.min()) / (np.ptp(certainty) or 1)
        return self.noise[np.argmin(alpha * certainty + self.spent**2 / 2 + beta * self.still_right)]


def clipped(noise: np.ndarray, epsilon: float) -> np.ndarray:
    """Rows of flat noise, shortened to `epsilon` where they are longer."""
    return noise * np.minimum(1, epsilon / (np.linalg.norm(noise, axis=1, keepdims=True) + 1e-30))


@tracing.once_per_architecture
def _doubt_graph(model: keras.Model, forward: Forward, dropout: bool) -> Any:
    masks = forward.mask_signature if dropout else ()
    return tracing.Graph(lambda weights, x, *masks: doubt(forward, weights, x[0], masks), *forward.signature, *masks)


class Equation5(Problem):
    """For one input: the least certainty, the least noise, and a wrong class. Noise beyond the budget is shortened."""

    def __init__(self, model: keras.Model, x: np.ndarray, y: int, epsilon: float, seed: int) -> None:
        reach = 3 * epsilon / x.size**0.5
        super().__init__(n_var=x.size, n_obj=3, xl=-reach, xu=reach)
        forward = prepare(model, x[None], "classification")[0]
        masks = private_masks(forward, model, seed)
        graph, weights = _doubt_graph(model, forward, bool(masks)), tracing.values(model)
        self.doubt = lambda noise: graph(weights, [tf.constant(x + noise.reshape(-1, *x.shape), tf.float32)], *masks)
        self.y, self.epsilon = y, epsilon

    def _evaluate(self, noise: np.ndarray, out: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        noise = clipped(noise, self.epsilon)
        uncertainty, mean = (value.numpy() for value in self.doubt(noise))
        out["F"] = np.column_stack(
            [-np.log(uncertainty + 1e-30), np.linalg.norm(noise, axis=1) / self.epsilon, mean.argmax(axis=1) == self.y]
        )


class Breeding:
    """Tournaments, crossover and mutation on the whole population at once. With a thousand variables, pymoo's own
    operators cost more than the network does."""

    def __init__(self, rng: np.random.Generator, epsilon: float) -> None:
        self.rng, self.epsilon = rng, epsilon

    def noise(self, rows: int, size: int) -> np.ndarray:
        """In random directions, and of any length within the budget."""
        lengths = self.rng.random((rows, 1), np.float32) * np.float32(self.epsilon * (12 / size) ** 0.5)
        return (self.rng.random((rows, size), np.float32) - 0.5) * lengths

    def do(self, problem: Problem, pop: Population, n_offsprings: int, **kwargs: Any) -> Population:
        genes, rank, crowding = pop.get("X", "rank", "crowding")
        standing = np.argsort(np.lexsort((-crowding.astype(float), rank)))
        a, b = self.rng.integers(len(pop), size=(2, 2, n_offsprings))
        mothers, fathers = genes[np.where(standing[a] < standing[b], a, b)]
        blend = self.rng.uniform(-0.5, 1.5, (n_offsprings, 1)).astype(np.float32)
        children = blend * mothers + (1 - blend) * fathers + 0.4 * self.noise(n_offsprings, problem.n_var)
        return Population.new(X=clipped(children, self.epsilon))


def front(
    model: keras.Model, x: np.ndarray, y: int, epsilon: float, seed: int = 0, generations: int = GENERATIONS
) -> Front:
    problem, breeding = Equation5(model, x, y, epsilon, seed), Breeding(np.random.default_rng(seed), epsilon)
    search = NSGA2(POPULATION, sampling=breeding.noise(POPULATION, x.size), mating=breeding, eliminate_duplicates=False)
    result = search.setup(problem, termination=("n_gen", generations), seed=seed).run()
    certainty, spent, still_right = result.F.T
    return Front(clipped(result.X, epsilon).reshape(-1, *x.shape), np.exp(-certainty), spent, still_right)
