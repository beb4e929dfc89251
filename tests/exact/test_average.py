"""The optimal gain and bias."""

import jax
import numpy as np
import pytest
from exact.badly_scaled import assert_accurate, ring
from exact.undiscounted import Case, assert_bounded, gain_and_bias, gain_by_program, grid_moves, random_case
from reference import problem

import pacjax as pj
from pacjax._exact import sweeps
from pacjax.policies import Deterministic

slow = pytest.mark.slow


def check(case, best):
    """The gain is the best, the bias is the policy's, and together they solve the optimality equations."""
    solution = pj.solve(pj.AverageReward(case.model()))
    gain, bias = gain_and_bias(*case.chain(np.asarray(solution.policy.actions)))
    size = 1 + np.abs(bias).max()
    np.testing.assert_allclose(gain, best, atol=1e-6)
    np.testing.assert_allclose(case.sign * np.asarray(solution.gain), best, atol=1e-5)
    np.testing.assert_allclose(case.sign * np.asarray(solution.bias), bias, atol=1e-5 * size)
    assert_bounded(solution, case.sign * best, case.problem.initial)

    moves, rewards = case.problem.kernel()
    q = np.where(case.mask, rewards + moves @ bias - gain[:, None], -np.inf)
    np.testing.assert_allclose(case.sign * np.asarray(solution.q), q, atol=1e-5 * size)
    keeps_gain = moves @ gain >= gain[:, None] - 1e-12
    np.testing.assert_allclose(np.where(keeps_gain, q, -np.inf).max(-1), bias, atol=1e-5 * size)
    return np.ptp(best) > 1e-6


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 40), marks=slow)])
def test_random_models_match_enumeration(seeds, x64):
    gains_differ = []
    for seed in seeds:
        case = random_case(seed, noise=seed // 2 % 2)
        best = np.max([gain_and_bias(*case.chain(actions))[0] for actions in case.policies()], 0)
        gains_differ.append(check(case, best))
    assert any(gains_differ)


@pytest.mark.parametrize("states", [40, pytest.param(300, marks=slow)])
def test_random_models_match_a_linear_program(states):
    for seed in range(4):
        case = random_case(seed, states, noise=1)
        check(case, gain_by_program(case))


@slow
@pytest.mark.parametrize("cost", [False, True])
def test_a_large_model_that_mixes_fast(cost, x64):
    mask = np.random.default_rng(0).random((700, 3)) < [2, 0.8, 0.8]
    case = Case(problem(700, 3, 4, discount=1.0), mask, cost)
    assert sweeps.settle(case.model(), case.sign, None) is not None
    on_host = jax.jit(pj.solve)(pj.AverageReward(case.model()))
    check(case, gain_and_bias(*case.chain(np.asarray(on_host.policy.actions)))[0])


@pytest.mark.parametrize("states", [2, pytest.param(5000, marks=slow)])
def test_a_cycle(states):
    solution = pj.solve(pj.AverageReward(ring(states, 1.0)))
    assert_accurate(solution.gain, np.full(states, 1 / states))
    steps_to_prize = -np.arange(states) % states
    np.testing.assert_allclose(solution.bias, ((states - 1) / 2 - steps_to_prize) / states, atol=1e-6)


def test_the_best_class_is_worth_a_loss_on_the_way():
    """State 0 can stay for 1, or pay 100 for an even chance between classes that pay 0 and 4."""
    moves = [[[1, 0, 0], [0, 0.5, 0.5]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2]
    solution = pj.solve(pj.AverageReward(pj.MDP(moves, [[1, -100], [0, 0], [4, 4]])))
    assert solution.gain.tolist() == [2, 0, 4]
    assert solution.bias.tolist() == [-102, 0, 0]
    assert solution.policy.actions[0] == 1


def queue(size):
    """One arrival in 0.3 of the steps, three speeds of service, and a cost for each customer who waits."""
    length = np.arange(size)[:, None]
    after = np.clip(np.broadcast_to(length[..., None] + np.array([[[-1, 0, 1]]]), (size, 3, 3)), 0, size - 1)
    chances = np.broadcast_to([[0.2, 0.5, 0.3], [0.4, 0.3, 0.3], [0.6, 0.1, 0.3]], after.shape)
    return pj.AverageReward(pj.MDP.from_successors(after, chances, length + np.array([[0, 5, 20]]), cost=True))


@slow
def test_a_long_queue_has_the_gain_of_a_short_one():
    model = queue(50_000)
    short, long = pj.solve(queue(60)), pj.solve(model)
    assert long.lower <= short.value <= long.upper < long.lower + 1e-3
    assert pj.exact_value(model, long.policy) == pytest.approx(float(short.value), rel=1e-5)


@slow
def test_a_grid_that_restarts_has_one_prize_a_trip():
    side = 30
    after, chances = grid_moves(side, 0.1)
    goal = np.arange(side**2) == side**2 - 1
    trip = pj.solve(pj.MDP.from_successors(after, chances, np.ones(side**2), 1.0, terminal=goal, cost=True))
    after[-1] = 0
    solution = pj.solve(pj.AverageReward(pj.MDP.from_successors(after, chances, 1.0 * goal)))
    assert solution.value == pytest.approx(1 / (1 + float(trip.value)), rel=1e-5)


@slow
def test_gains_of_a_large_chain_with_many_classes():
    case = random_case(1, 600, noise=1)
    actions = case.mask.argmax(-1)
    gains = pj.exact_value(pj.AverageReward(case.model()), Deterministic(actions), per_state=True)
    np.testing.assert_allclose(gains, gain_and_bias(*case.chain(actions))[0], atol=1e-6)


def test_what_has_no_average_is_refused():
    with pytest.raises(ValueError, match="episodes that never end"):
        pj.solve(pj.AverageReward(problem(ends=0.1).model()))
    with pytest.raises(TypeError, match="no derivative"):
        jax.grad(lambda reward: pj.solve(pj.AverageReward(pj.MDP(np.ones((1, 1, 1)), reward))).value)(1.0)


def test_a_solution_prints_saves_and_loads(tmp_path):
    solution = pj.solve(queue(5))
    assert "Optimal long-run cost a step" in repr(solution)
    assert "bias" in solution.table()
    pj.save(solution, tmp_path / "best.npz")
    assert repr(pj.load(tmp_path / "best.npz")) == repr(solution)
