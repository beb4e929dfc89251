import jax
import jax.numpy as jnp
import numpy as np
import pytest
from algorithm_one import AlgorithmOne
from reference import problem

import pacjax as pj
from pacjax._sampling import scenarios

GRID = pj.domains.jackpot_gridworld()


def paper(k, k_m):
    return pj.MedianPAC(k=k, k_m=k_m, q_max=5000.0, epsilon_a=0.01, epsilon_b=50.0, accumulate=True)


def replay(case, naive, key, run, episodes, length, agents, delay):
    """One run with plain loops, on the noise that `explore` uses."""
    seeds = scenarios.derive(scenarios.seed_of(key), scenarios.EXPLORATION, jnp.arange(2)).T
    clocks = jnp.arange(episodes * length * agents + agents, dtype=jnp.uint32)
    ties, moves = (np.asarray(x[0]) for x in scenarios.noise(seeds[0], jnp.uint32(run), clocks, 1, 1))
    starts = np.asarray(scenarios.noise(seeds[1], jnp.uint32(run), clocks, 1, 1)[1][0])
    clock, totals = 0, np.zeros((2, episodes))
    for episode in range(episodes):
        where = list(np.searchsorted(case.initial.cumsum(), starts[clock : clock + agents] / 2**32))
        for t in range(length):
            for turn, s in enumerate(where):
                if s is not None:
                    best = np.flatnonzero(naive.q[s] == naive.q[s].max())
                    a = best[int(ties[clock] >> 16) * len(best) >> 16]
                    policy = np.eye(naive.q.shape[1])[np.full(len(naive.q), a)]
                    (_, after), _, (reward,) = case.episode(policy, s, [0], [moves[clock]])
                    done = len(case.episode(policy, s, [0, 0], [moves[clock], 0])[1]) == 1
                    naive.update(s, a, reward, after, done, plan=False)
                    totals[:, episode] += case.discount**t * reward, 1
                    where[turn] = None if done else after
                clock += 1
            if clock % (agents * (delay + 1)) == 0:
                naive.plan()
            if where == [None] * agents:
                break
    return totals / agents


@pytest.mark.parametrize(
    ("width", "settings", "agents", "delay"),
    [
        (3, {"k": 12, "k_m": 3}, 1, 0),
        (9, {"k": 4, "k_m": 2}, 1, 4),
        (3, {"k": 9, "k_m": 1, "accumulate": True}, 3, 1),
    ],
)
def test_runs_match_algorithm_one_step_for_step(key, width, settings, agents, delay):
    case, settings = problem(5, 3, width, ends=0.05, discount=0.8), settings | {"q_max": 9.0, "epsilon_a": 0.05}
    with jax.enable_x64(True):
        result = pj.explore(
            case.model(), pj.MedianPAC(**settings), key, 12, 25, 70, agents=agents, delay=delay, checkpoints=5
        )
        for run in 0, 69:
            naive = AlgorithmOne(5, 3, 0.8, **settings)
            returns, steps = replay(case, naive, key, run, 12, 25, agents, delay)
            np.testing.assert_allclose(result.returns[run], returns, atol=1e-10)
            np.testing.assert_allclose(result.steps[run], steps)
            np.testing.assert_allclose(result.q[run], naive.q, atol=1e-10)
            ties = naive.q == naive.q.max(-1, keepdims=True)
            assert result.greedy_value[run, -1] == pytest.approx(case.values([ties / ties.sum(-1, keepdims=True)])[0])


@pytest.mark.parametrize(
    ("k", "k_m", "low", "high"), [(9, 1, 51, 60), (105, 1, 51, 61), (9, 3, 64, 72), (105, 21, 73.4, 73.52)]
)
def test_figure_one(key, k, k_m, low, high):
    result = pj.explore(GRID, paper(k, k_m), key, episodes=40, episode_length=1000, runs=32)
    assert result.returns.shape == (32, 40) and result.q.shape == (32, 25, 4)
    assert low < result.greedy_value[:, -1].mean() < high
    np.testing.assert_allclose(pj.exact_value(GRID, result.policy), result.greedy_value[:, -1], rtol=1e-5)


def test_the_median_misses_a_jackpot_that_matters_until_k_is_large(key):
    model = pj.domains.lottery()
    median = pj.explore(model, pj.MedianPAC([40, 5120], 5, 100.0, 0.5), key, 8, 3000, 100)
    average = pj.explore(model, pj.MedianPAC(40, 1, 100.0, 0.5, accumulate=True), key, 8, 3000, 100)
    small, large = (median.greedy_value[..., -1] > 19).mean(-1)
    assert small < (average.greedy_value[:, -1] > 19).mean() and small < 0.15 and large > 0.95


def test_a_random_walks_returns_and_cost_have_their_closed_forms(key):
    case, length = problem(discount=0.8), 30
    result = pj.explore(case.model(), pj.RandomWalk(), key, 50, length, 200)
    uniform, (moves, _), q = np.full((7, 3), 1 / 3), case.kernel(), case.optimal_q(200)
    # The walker's value with `left` steps to go, if play is optimal afterwards.
    visits, values, cost = [case.initial], q.max(-1), 0
    for _ in range(length - 1):
        visits.append(visits[-1] @ moves.mean(1))
    for where in reversed(visits):
        values = case.kernel()[1].mean(-1) + 0.8 * moves.mean(1) @ values
        cost += where @ (q.max(-1) - values)
    for measured, wanted in (result.returns, case.values([uniform], length)[0]), (result.cost, cost):
        assert abs(measured.mean() - wanted) < 4.5 * measured.std() / 100
    np.testing.assert_allclose(result.greedy_value, case.values([uniform])[0], atol=1e-5)


def test_a_sweep_is_its_settings_run_alone_and_jit_changes_nothing(key, compilations):
    def run(k, bonus):
        return pj.explore(pj.domains.noisy_chain(), pj.MedianPAC(k, 3, 10.0, 0.01, bonus), key, 4, 50, 5)

    sweep = run([6, 12], np.array([[0.0], [1.0], [4.0]]))
    assert sweep.returns.shape == (3, 2, 5, 4) and len(sweep.plot().lines) == 7
    np.testing.assert_allclose(run(12, 1.0).q, sweep.q[1, 1], atol=0.02)
    compilations.clear()
    alone = run(12, 4.0)
    assert not compilations
    np.testing.assert_allclose(jax.jit(lambda bonus: run(12, bonus))(4.0).returns, alone.returns, atol=1e-4)
    assert list(sweep.table())[:3] == ["setting_0", "setting_1", "episode"] and "optimal value" in repr(sweep)


@pytest.mark.parametrize("agent", [pj.RMax(30, 2e5, 1.0), pj.MBIEEB(300, 2e4, 2e5, 1.0)], ids=["rmax", "mbie"])
def test_baselines_learn_river_swim(key, agent):
    result = pj.explore(pj.domains.river_swim(), agent, key, 6, 1000, 20)
    assert result.greedy_value[:, -1].mean() > 0.9 * result.optimal_value


def test_masks_and_negative_values(key):
    case, mask = problem(ends=0.1, discount=0.7), np.arange(21).reshape(7, 3) % 4 > 0
    model = pj.MDP.from_successors(
        case.next_state, case.probability, case.rewards - 5, 0.7, terminal=case.terminal, mask=mask
    )
    result = pj.explore(model, pj.MedianPAC(768, 3, 0.0, 1e-3, 3.0, accumulate=True), key, 500, 30, 8)
    assert (result.q[:, ~mask] == -np.inf).all() and result.optimal_value < -5
    assert result.greedy_value[:, -1].mean() > result.optimal_value - 0.1


def test_more_agents_need_fewer_steps_each_and_a_delay_does_not_stop_learning(key):
    def episodes_needed(agents, delay):
        result = pj.explore(GRID, paper(21, 7), key, 80, 100, 16, agents=agents, delay=delay, checkpoints=80)
        learnt = np.asarray(result.greedy_value.mean(0) > 68)
        assert learnt[-1]
        return 81 - learnt[::-1].argmin() if not learnt.all() else 1

    one, four, sixteen = (episodes_needed(agents, 0) for agents in (1, 4, 16))
    assert one > 2 * four > 4 * sixteen
    assert episodes_needed(4, 20) < one


def test_units_solve_a_continuous_task_with_heavy_tails(key):
    model = pj.domains.noisy_corridor()
    distance = lambda x, a, y, b: jnp.where(a == b, 10 * abs(x - y), jnp.inf)  # noqa: E731
    agent = pj.ContinuousMedianPAC(pj.MedianPAC(320, 5, 10.0, 0.01, 2.0), distance, 0.8, max_units=28)
    result, fresh = pj.explore(model, agent, key, 150, 40, 8, num_actions=2), pj.Scenarios(key, 4000, 60)
    best = pj.evaluate(model, lambda x: 1, fresh).value
    assert result.cost is None and pj.evaluate(model, result.policy, fresh).value.mean() > 0.9 * best


def test_a_zero_or_infinite_distance_and_a_simulator_give_the_tabular_runs(key):
    with jax.enable_x64(True):
        model, agent = problem(ends=0.05).model(), pj.MedianPAC(12, 3, 9.0, 0.01, 1.0)
        same = lambda s, a, t, b: jnp.where((s == t) & (a == b), 0, jnp.inf)  # noqa: E731
        hidden = pj.Simulator(model.init, lambda s, a, u: model.step(s, a, u)[:3], 0.9, noise=1, bits=True)
        tabular = pj.explore(model, agent, key, 20, 30, 3)
        units = pj.explore(model, pj.ContinuousMedianPAC(agent, same, 0, 21), key, 20, 30, 3)
        np.testing.assert_allclose(units.returns, tabular.returns, atol=1e-10)
        np.testing.assert_allclose(units.greedy_value, tabular.greedy_value, atol=1e-10)
        np.testing.assert_allclose(pj.explore(hidden, agent, key, 20, 30, 3, num_states=7, num_actions=3).q, tabular.q)
        with pytest.raises(ValueError, match="state is out of range"):
            pj.explore(hidden, agent, key, 20, 30, 3, num_states=5, num_actions=3)
