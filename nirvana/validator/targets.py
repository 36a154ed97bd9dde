"""The shares of errors that may go unflagged, and the account that keeps them as labels arrive.

This is rolling risk control (Feldman and colleagues, 2023). Each error earns `miss_rate` of a miss, and each error
that went unflagged spends a whole one. The threshold tightens as the debt grows, and at the debt's limit every row is
flagged. From then on only rows that were checked earlier can add to the debt. So for any sequence of rows whatever,

    errors unflagged <= miss_rate * errors + limit + the most errors that ever waited for their labels at one time.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from nirvana.errors import InputError, suggest
from nirvana.validator.labels import Labels

MissRate = float | Mapping[Any, float]  # by true class; the key None stands for all errors together
DEFAULT_MISS_RATE = 0.1
LEAST_DEBT_LIMIT = 10
MOST_ERRORS_FOR_LIMIT = 1_500  # the limit is what this many errors earn, or as many as have been seen


@dataclass(frozen=True)
class Target:
    true_class: int | None  # None for all errors together
    miss_rate: float
    calibration_errors: int = 0
    errors: int = 0  # among the rows of all updates
    missed: int = 0
    debt: float = 0.0

    def concerns(self, truth: np.ndarray, wrong: np.ndarray) -> np.ndarray:
        """Which rows are errors of the kind that this target is about."""
        return wrong if self.true_class is None else wrong & (truth == self.true_class)

    @property
    def debt_limit(self) -> float:
        return max(LEAST_DEBT_LIMIT, self.miss_rate * min(self.calibration_errors + self.errors, MOST_ERRORS_FOR_LIMIT))

    @property
    def affordable(self) -> float:
        """The miss rate to aim at for now: none at the debt's limit, and twice the target with as much in credit."""
        return self.miss_rate * (1 - self.debt / self.debt_limit)

    def charged(self, errors: int, missed: int) -> Self:
        """After more labels. Credit is capped, so that a good year cannot pay for a bad month."""
        debt = max(self.debt + missed - self.miss_rate * errors, -self.debt_limit)
        return replace(self, errors=self.errors + errors, missed=self.missed + missed, debt=debt)


def check_share(name: str, share: Any) -> None:
    if not (isinstance(share, Real) and 0 < float(share) < 1):
        raise InputError(f"The {name} is a share between 0 and 1, such as 0.1 or 0.9, not {share}.")


def by_class(miss_rate: MissRate) -> dict[Any, float]:
    """The checked miss rate for each class that has one, and under None for all errors together."""
    rates = {None: DEFAULT_MISS_RATE, **miss_rate} if isinstance(miss_rate, Mapping) else {None: miss_rate}
    for rate in rates.values():
        check_share("miss rate", rate)
    return {label: float(rate) for label, rate in rates.items()}


def targets_for(miss_rate: MissRate, labels: Labels) -> list[Target]:
    """The target for all errors together, and then one for each class that is named."""
    rates = by_class(miss_rate)
    targets = [Target(None, rates.pop(None))]
    for label, rate in rates.items():
        if not labels.classes:
            raise InputError(f'A regression has no class "{label}". Give one miss rate for all errors.')
        index = int(labels.encode(np.array([label], object))[0])
        if not 0 <= index < labels.unknown:
            hint = suggest(str(label), labels.names[:-1], "The classes")
            raise InputError(f'The miss rate names a class "{label}" that does not exist. {hint}')
        targets.append(Target(index, rate))
    return targets
