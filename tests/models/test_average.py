import numpy as np
import pytest
from guarantees.shared import gains
from reference import assert_agrees, problem, random_policies

import pacjax as pj
from pacjax.policies import Deterministic, Tabular


@pytest.mark.parametrize("states", [7, 600])
def test_exact_gains(states):
    task, tables = problem(states), random_policies(2, states)
    np.testing.assert_allclose(
        pj.exact_value(pj.AverageReward(task.model()), Tabular(tables)), gains(task, tables), atol=1e-5
    )


def test_periodic_chains_and_rare_traps():
    cycle = pj.MDP(np.roll(np.eye(3), 1, 1)[:, None], [0, 0, 6])
    np.testing.assert_allclose(pj.exact_value(pj.AverageReward(cycle), Deterministic([0] * 3)), 2, rtol=1e-6)
    traps = pj.MDP(np.array([[1 - 4e-9, 1e-9, 3e-9], [0, 1, 0], [0, 0, 1]])[:, None], [5, 4, 0])
    each = pj.exact_value(pj.AverageReward(traps), Deterministic([0] * 3), per_state=True)
    np.testing.assert_allclose(each, [1, 4, 0], atol=1e-5)


def test_estimates_leave_out_the_burn_in(key):
    task, tables = problem(discount=1.0), random_policies(3)
    model, wanted = pj.AverageReward(task.model(), burn_in=3), (task.values(tables, 10) - task.values(tables, 3)) / 7
    np.testing.assert_allclose(pj.exact_value(model, Tabular(tables), 10), wanted, atol=1e-5)
    assert_agrees(pj.evaluate(model, Tabular(tables), pj.Scenarios(key, 5000, 10)), wanted)


def test_what_has_no_average_is_refused(key):
    policy = Deterministic([0, 0])
    with pytest.raises(ValueError, match="never end"):
        pj.evaluate(pj.AverageReward(problem(2, ends=0.5).model()), policy, pj.Scenarios(key, 5, 100))
    with pytest.raises(ValueError, match="rho in"):
        pj.AverageReward(problem(2).model(), mixing=(1, 1))
