"""Identification."""

import re

import numpy as np
import pytest
from guarantees.shared import (
    MODEL,
    POLICIES,
    PROBLEM,
    TWO_ARMS,
    VALUES,
    coins,
)
from reference import random_policies

import pacjax as pj
from pacjax.policies import Tabular


@pytest.mark.slow
def test_identify(key):
    scenarios, outsider = pj.Scenarios(key, 4000, 60), random_policies(1, seed=9)
    member = pj.identify(MODEL, POLICIES, scenarios, pj.returns(MODEL, POLICIES[2], scenarios))
    assert member.index == 2 and member.mismatch[2] < 1e-5 and member.epsilon < 0.03 and "policy 2" in str(member)
    assert float(re.search(r"within (\S+) of", str(member))[1]) >= float(member.epsilon)
    other = pj.identify(MODEL, POLICIES, scenarios, pj.returns(MODEL, Tabular(outsider[0]), scenarios))
    assert abs(VALUES[other.index] - PROBLEM.values(outsider)[0]) <= other.epsilon
    with pytest.raises(ValueError, match="The unknown policy had a return"):
        pj.identify(MODEL, POLICIES, scenarios, np.full(4000, 1e3))
    with pytest.raises(ValueError, match="one a scenario"):
        pj.identify(MODEL, POLICIES, scenarios, np.zeros(5))


def test_scenarios_without_a_horizon_get_that_of_the_model(key):
    model, scenarios = coins().with_time_limit(5), pj.Scenarios(key, 500)
    found = pj.identify(model, TWO_ARMS, scenarios, pj.returns(model, TWO_ARMS[1], scenarios))
    assert found.index == 1 and found.mismatch[1] == 0 and found.differences.horizon == 5


@pytest.mark.slow
def test_an_approximate_identification_needs_no_range_and_names_its_policy(key):
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, action * u), 0.0)
    rules = pj.policies.grid(lambda dose: pj.policies.Function(lambda dose, state: dose, dose), [1.0, 2.0, 4.0])
    scenarios = pj.Scenarios(key, 1000, 1)
    observed = pj.returns(model, lambda state: 2.5, scenarios)
    found = pj.identify(model, rules, scenarios, observed, method=pj.bounds.Normal())
    assert int(found.index) == 1 and 0.25 <= found.epsilon < 0.28
    assert str(found).startswith("Approximate") and "dose=2" in found.summary() and "approximate" in found.table()
    assert "unknown policy" in found.plot().get_ylabel()
