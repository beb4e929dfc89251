import numpy as np
import pytest
from reference import assert_agrees, problem, random_policies

import pacjax as pj
from pacjax.policies import Deterministic, Tabular


def gains(task, tables):
    moves, rewards = task.kernel()
    chains = np.einsum("psa,sat->pst", tables, moves)
    return (np.linalg.matrix_power(chains, 4096)[:, 0] * (tables * rewards).sum(-1)).sum(-1)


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


def test_certificates_count_the_mixing_in(key):
    task, tables = problem(3, width=6), random_policies(3, 3)
    rows = task.kernel()[0].reshape(-1, 3)
    assert pj.theory.mixing_rate(task.model()) == pytest.approx(
        np.abs(rows[:, None] - rows).sum(-1).max() / 2, abs=1e-5
    )
    for horizon in None, 2:
        result = pj.certify(pj.AverageReward(task.model()), Tabular(tables), key, 3000, horizon=horizon)
        assert ((result.lower <= gains(task, tables)) & (gains(task, tables) <= result.upper)).all()
        assert "mixing" in str(result) and (horizon or result.epsilon < 0.03)


def test_what_cannot_be_certified_is_refused(key):
    slow, policy = pj.MDP(np.array([[0.999, 0.001], [0, 1]])[:, None], [0, 1]), Deterministic([0, 0])
    with pytest.raises(ValueError, match="mixing bound is false"):
        pj.certify(pj.AverageReward(slow, mixing=(1, 0.5)), policy, key)
    with pytest.raises(ValueError, match="needs a mixing bound"):
        pj.certify(pj.AverageReward(pj.MDP(np.eye(2)[:, None], [0, 1])), policy, key)
    with pytest.raises(ValueError, match="never end"):
        pj.evaluate(pj.AverageReward(problem(2, ends=0.5).model()), policy, pj.Scenarios(key, 5, 100))
    with pytest.raises(ValueError, match="rho in"):
        pj.AverageReward(slow, mixing=(1, 1))
