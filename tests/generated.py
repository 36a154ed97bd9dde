"""Generated data for the tests."""

import numpy as np
import pandas as pd


def plant(rows, seed=0):
    """A made-up pump log of independent rows, whose state is a noisy function of its readings."""
    rng = np.random.default_rng(seed)
    flow, level, heat = rng.normal(size=(3, rows))
    mode = rng.choice(["auto", "manual"], rows)
    strain = np.sin(2 * flow) + level * heat + 0.5 * (mode == "manual") + 0.25 * rng.normal(size=rows)
    columns = {"flow": 30 + 4 * flow, "level": 2 + level / 3, "heat": 70 + 5 * heat, "mode": mode}
    return pd.DataFrame(columns | {"state": np.where(strain > 0.6, "fault", "ok"), "strain": strain}).round(4)


MARKUP = "<script>$x_1$ & 100%"


def plant_with_markup(rows, seed=0):
    """Its classes look like HTML, LaTeX and a spreadsheet's formula."""
    return plant(rows, seed).drop(columns="strain").replace({"fault": MARKUP, "ok": "=ok"})
