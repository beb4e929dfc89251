"""Terminal values, and horizons that share programs."""

import jax
import numpy as np
import pytest
from reference import problem, random_policies

import pacjax as pj
from pacjax._exact.host import small
from pacjax.policies import Controller, Tabular

slow = pytest.mark.slow
LAST = np.linspace(-30, 50, 7)


@pytest.fixture(params=["in NumPy", pytest.param("compiled", marks=slow)])
def either_way(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(small, "suits", lambda *arguments: False)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("horizon", [1, 5, 300])
def test_terminal_values_match_numpy(horizon):
    case = problem(ends=0.01, discount=0.999)
    moves, rewards = case.kernel()
    policy = random_policies(1)[0]
    best = values = LAST
    for _ in range(horizon):
        q = rewards + case.discount * moves @ best
        best = q.max(-1)
        values = (policy * (rewards + case.discount * moves @ values)).sum(-1)

    model = case.model()
    solution = pj.solve(model, horizon, terminal_values=LAST)
    np.testing.assert_allclose(solution.q, q, rtol=1e-5, atol=1e-4)
    found = pj.exact_value(model, Tabular(policy), horizon, per_state=True, terminal_values=LAST)
    np.testing.assert_allclose(found, values, rtol=1e-5, atol=1e-4)


@slow
def test_costs_memory_and_derivatives():
    case = problem(discount=1.0)
    model = pj.MDP.from_successors(case.next_state, case.probability, case.rewards, 1.0, cost=True, time_limit=4)
    solution = pj.solve(model, terminal_values=LAST)
    assert pj.exact_value(model, solution.policy, terminal_values=LAST) == pytest.approx(
        float(solution.value), rel=1e-5
    )
    forgetful = Controller([1, 1], [[1] * 7, [0] * 7])
    wanted = pj.exact_value(model, pj.policies.Deterministic([1] * 7), terminal_values=LAST)
    assert pj.exact_value(model, forgetful, terminal_values=LAST) == pytest.approx(float(wanted), rel=1e-5)

    value, last_state = jax.value_and_grad(lambda last: pj.solve(model, terminal_values=last).value)(LAST)
    assert value == pytest.approx(float(solution.value), rel=1e-5)
    assert last_state.sum() == pytest.approx(1)


def test_bad_input_is_refused():
    model = problem().model()
    with pytest.raises(ValueError, match="need a horizon"):
        pj.solve(model, terminal_values=LAST)
    with pytest.raises(ValueError, match=r"shape \(S,\) = \(7,\)"):
        pj.solve(model, 3, terminal_values=LAST[:3])
    with pytest.raises(ValueError, match="must be finite"):
        pj.exact_value(model, lambda state: 0, 3, terminal_values=LAST * np.inf)
    with pytest.raises(ValueError, match="a reward a step"):
        pj.solve(pj.AverageReward(model), 8, terminal_values=LAST)
    with pytest.raises(ValueError, match="seconds is for POMDPs"):
        pj.solve(model, seconds=3)


def test_small_problems_compile_nothing(compilations):
    model = problem(ends=0.3).model()
    policies = Tabular(random_policies(4))
    undiscounted = model.with_discount(1.0)
    compilations.clear()
    for horizon in None, 9:
        repr(pj.solve(model, horizon))
        pj.exact_value(model, policies, horizon)
    repr(pj.solve(undiscounted))
    assert not compilations


@slow
def test_sweeps_of_the_discount_and_the_horizon_compile_once(compilations):
    model = pj.domains.garnet(10_000)
    policy = Tabular(random_policies(1, 10_000, model.num_actions)[0])
    for number, (discount, horizon) in enumerate([(0.9, 60), (0.5, 70), (0.99, 250)]):
        changed = model.with_discount(discount)
        compilations.clear()
        for steps in None, horizon:
            best = pj.solve(changed, steps)
            assert pj.exact_value(changed, policy, steps) < best.value
        assert number == 0 or len(compilations) == 0
