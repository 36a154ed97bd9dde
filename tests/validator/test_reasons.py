"""Reasons on data whose errors have a known cause."""

import numpy as np
import pandas as pd
import pytest

import nirvana

NAMES = ["flow", "load", *(f"noise{number}" for number in range(6))]


def named_inputs(model, is_log, errors_follow_load):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(7000, 8)), columns=NAMES)
    X = 3.4 * X.ewm(halflife=4).mean() if is_log else X
    is_at_risk = X.load > 0.8 if errors_follow_load else rng.random(7000) < 0.2
    y = ((X.flow > 0) ^ (is_at_risk & (rng.random(7000) < 0.4))).astype(int)
    validator = nirvana.Validator(model).fit(X[:3000], y[:3000]).calibrate(X[3000:6000], y[3000:6000])
    return validator.explain(X[6000:]).reason.str.extract("going by (.*)")[0].dropna()


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("model", ["trees", lambda X: (X.flow > 0).astype(int)], ids=["trees", "function"])
def test_only_the_input_that_the_errors_depend_on_is_named(model, is_log):
    named = named_inputs(model, is_log, errors_follow_load=True)
    assert len(named) > 150
    assert set(named) == {"load"}


@pytest.mark.parametrize("is_log", [False, True])
def test_no_input_is_named_for_errors_at_random(is_log):
    assert named_inputs(lambda X: (X.flow > 0).astype(int), is_log, errors_follow_load=False).empty
