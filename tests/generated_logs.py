"""Generated data for the validator's tests."""

import numpy as np
import pandas as pd

SENSORS = ["flow", "level", "heat"]


def readings(rows, seed=0, slow=False):
    """Made-up readings with a noisy state. They are independent rows, or with `slow` a log of slowly moving sensors."""
    rng = np.random.default_rng(seed)
    values = pd.DataFrame(rng.normal(size=(rows + 50, 3)), columns=SENSORS)
    values = (3.4 * values.ewm(halflife=4).mean() if slow else values)[50:].reset_index(drop=True)
    strain = values.flow + values.level * values.heat + 0.3 * rng.normal(size=rows)
    return values.assign(state=np.where(strain > 0.6, "fault", "ok"), strain=strain).round(4)


def by_flow(X):
    """A model that knows only the flow: the probabilities of "fault" and "ok"."""
    fault = 1 / (1 + np.exp(-2 * (np.asarray(X, float)[:, 0] - 0.6)))
    return np.column_stack([fault, 1 - fault])


def xy(rows, seed=0, slow=False, label="state"):
    table = readings(rows, seed, slow)
    return table[SENSORS], table[label]
