"""Perishable stock, against a queue of single units."""

import numpy as np
import pytest

import pacjax as pj


@pytest.mark.slow
@pytest.mark.parametrize(("life", "lead_time", "oldest_first"), [(2, 1, True), (3, 2, False)])
def test_each_period_agrees_with_a_queue_of_units(key, life, lead_time, oldest_first):
    model = pj.domains.perishable(life=life, lead_time=lead_time, oldest_first=oldest_first)
    rule = pj.policies.Function(pj.domains.perishable_rule, (12, 14, 0.5, 7))
    run = pj.rollout(model, rule, pj.Scenarios(key, 1, horizon=2000))
    demands = np.asarray(run.metrics["demand"][0], int)
    orders = np.round(np.asarray(run.actions[0])).astype(int)
    assert demands.mean() == pytest.approx(4, abs=0.15) and demands.std() == pytest.approx(2, abs=0.15)

    ages, costs = [], []
    for period, demand in enumerate(demands):
        if period >= lead_time:
            ages += [1] * orders[period - lead_time]
        short = max(demand - len(ages), 0)
        left = sorted(ages, reverse=oldest_first)[demand:]
        ages = [age + 1 for age in left if age < life]
        costs.append(3 * orders[period] + 5 * short + 7 * (len(left) - len(ages)) + len(ages))
    np.testing.assert_array_equal(run.rewards[0], costs)


@pytest.mark.parametrize("name", ["life", "lead_time", "demand", "variation"])
def test_a_setting_of_zero_is_named(name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        pj.domains.perishable(**{name: 0})
