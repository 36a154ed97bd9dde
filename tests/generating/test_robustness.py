import numpy as np
from scipy.optimize import minimize

import nirvana


def test_the_distance_to_a_linear_boundary_is_found(linear):
    y = linear.y.copy()
    y[0] = 1 - y[0]
    expected = np.where(np.abs(linear.side) < 1, np.abs(linear.side), np.inf)
    expected[0] = 0
    assert np.isinf(expected).any()
    found = nirvana.distance_to_flip(linear.with_dropout, linear.X, y, 1.0)
    np.testing.assert_allclose(found, expected, atol=0.035)
    assert (found >= expected - 1e-6).all()


def test_under_a_cap_for_each_point_it_agrees_with_a_constrained_solver(linear):
    cap = 0.6
    found = nirvana.distance_to_flip(linear.plain, linear.X, linear.y, 1.0, per_point=cap)
    reach = cap * np.linalg.norm(linear.normal.reshape(2, 3), axis=1).sum()
    assert np.isinf(found[np.abs(linear.side) > reach]).all()
    within_reach = np.flatnonzero(np.abs(linear.side) < 0.97 * reach)
    assert len(within_reach) >= 3
    for row in within_reach:
        constraints = [
            {"type": "eq", "fun": lambda noise, row=row: linear.side[row] + noise @ linear.normal},
            {"type": "ineq", "fun": lambda noise: cap**2 - np.square(noise.reshape(2, 3)).sum(axis=1)},
        ]
        least = minimize(lambda noise: noise @ noise, np.zeros(6), constraints=constraints).fun ** 0.5
        assert least - 1e-3 <= found[row] <= least + 1.5 / 24  # The budget grows in 24 steps.
