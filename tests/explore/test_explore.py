import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from algorithm_one import AlgorithmOne
from reference import problem

import pacjax as pj
from pacjax._sampling import hashing

GRID = pj.domains.jackpot_gridworld()


def paper(k, k_m):
    return pj.MedianPAC(k=k, k_m=k_m, q_max=5000.0, epsilon_a=0.01, epsilon_b=50.0, accumulate=True)


def replay(case, naive, key, run, episodes, length, agents, delay):
    """One run with plain loops, on the noise that `explore` uses."""
    seeds = hashing.derive(hashing.seed_of(key), hashing.EXPLORATION, jnp.arange(2)).T
    clocks = jnp.arange(episodes * length * agents + agents, dtype=jnp.uint32)
    ties, moves = (np.asarray(x[0]) for x in hashing.noise(seeds[0], jnp.uint32(run), clocks, 1, 1))
    starts = np.asarray(hashing.noise(seeds[1], jnp.uint32(run), clocks, 1, 1)[1][0])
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
        pytest.param(3, {"k": 12, "k_m": 3}, 1, 0, marks=pytest.mark.slow),
        pytest.param(9, {"k": 4, "k_m": 2}, 1, 4, marks=pytest.mark.slow),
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
    ("k", "k_m", "low", "high"),
    [
        (9, 3, 64, 72),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [(9, 1, 51, 60), (105, 1, 51, 61), (105, 21, 73.4, 73.52)]),
    ],
)
def test_figure_one(key, k, k_m, low, high):
    result = pj.explore(GRID, paper(k, k_m), key, episodes=40, episode_length=1000, runs=32)
    assert result.returns.shape == (32, 40) and result.q.shape == (32, 25, 4)
    assert low < result.greedy_value[:, -1].mean() < high
    np.testing.assert_allclose(pj.exact_value(GRID, result.policy), result.greedy_value[:, -1], rtol=1e-5)


@pytest.mark.slow
def test_the_median_misses_a_jackpot_that_matters_until_k_is_large(key):
    model = pj.domains.lottery()
    median = pj.explore(model, pj.MedianPAC([40, 5120], 5, 100.0, 0.5), key, 8, 3000, 100)
    average = pj.explore(model, pj.MedianPAC(40, 1, 100.0, 0.5, accumulate=True), key, 8, 3000, 100)
    small, large = (median.greedy_value[..., -1] > 19).mean(-1)
    assert small < (average.greedy_value[:, -1] > 19).mean() and small < 0.15 and large > 0.95


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("agent", [pj.RMax(30, 2e5, 1.0), pj.MBIEEB(300, 2e4, 2e5, 1.0)], ids=["rmax", "mbie"])
def test_baselines_learn_river_swim(key, agent):
    result = pj.explore(pj.domains.river_swim(), agent, key, 6, 1000, 20)
    assert result.greedy_value[:, -1].mean() > 0.9 * result.optimal_value


@pytest.mark.slow
def test_masks_and_negative_values(key):
    case, mask = problem(ends=0.1, discount=0.7), np.arange(21).reshape(7, 3) % 4 > 0
    model = pj.MDP.from_successors(
        case.next_state, case.probability, case.rewards - 5, 0.7, terminal=case.terminal, mask=mask
    )
    result = pj.explore(model, pj.MedianPAC(768, 3, 0.0, 1e-3, 3.0, accumulate=True), key, 500, 30, 8)
    assert (result.q[:, ~mask] == -np.inf).all() and result.optimal_value < -5
    assert result.greedy_value[:, -1].mean() > result.optimal_value - 0.1


@pytest.mark.slow
def test_more_agents_need_fewer_steps_each_and_a_delay_does_not_stop_learning(key):
    def episodes_needed(agents, delay):
        result = pj.explore(GRID, paper(21, 7), key, 80, 100, 16, agents=agents, delay=delay, checkpoints=80)
        learnt = np.asarray(result.greedy_value.mean(0) > 68)
        assert learnt[-1]
        return 81 - learnt[::-1].argmin() if not learnt.all() else 1

    one, four, sixteen = (episodes_needed(agents, 0) for agents in (1, 4, 16))
    assert one > 2 * four > 4 * sixteen
    assert episodes_needed(4, 20) < one


@pytest.mark.slow
def test_units_solve_a_continuous_task_with_heavy_tails(key):
    model = pj.domains.noisy_corridor()
    distance = lambda x, a, y, b: jnp.where(a == b, 10 * abs(x - y), jnp.inf)  # noqa: E731
    agent = pj.ContinuousMedianPAC(pj.MedianPAC(320, 5, 10.0, 0.01, 2.0), distance, 0.8, max_units=28)
    result, fresh = pj.explore(model, agent, key, 150, 40, 8, num_actions=2), pj.Scenarios(key, 4000, 60)
    best = pj.evaluate(model, lambda x: 1, fresh).value
    assert result.cost is None and pj.evaluate(model, result.policy, fresh).value.mean() > 0.9 * best


@pytest.mark.slow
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


def corridor(**options):
    """Action 0 stays and pays 0.1. Action 1 moves on, and in the last of four states pays 1."""
    next_state = np.minimum(np.arange(4)[:, None, None] + [[0], [1]], 3)
    rewards = np.array([[0.1, 0], [0.1, 0], [0.1, 0], [0.1, 1]])
    return pj.MDP.from_successors(next_state, np.ones((4, 2, 1)), rewards, 0.9, **options)


class Corridor(pj.AbstractModel):
    """The same as a user's model, whose state is not what the agent sees."""

    discount: float = 0.9
    draws = 0
    time_limit = 4

    def init(self, noise):
        return {"place": 0}

    def observe(self, state):
        return state["place"]

    def step(self, state, action, noise):
        reward = jnp.where(action == 0, 0.1, state["place"] == 3)
        return pj.Step({"place": jnp.minimum(state["place"] + action, 3)}, reward)

    def tables(self):
        return corridor().with_discount(0.123)


@pytest.mark.parametrize(
    "model", [Corridor(), pytest.param(corridor(time_limit=4), marks=pytest.mark.slow)], ids=["own", "tables"]
)
def test_a_time_limit_cuts_episodes_and_values_but_is_no_termination(key, model):
    result = pj.explore(model, pj.RMax(1, 10.0, 1e-4), key, episodes=30, runs=4)
    assert (result.steps == 4).all()
    np.testing.assert_allclose(result.q[:, 3, 1], 10, atol=1e-2)
    for figure in result.optimal_value, result.optimal_return, result.greedy_value[:, -1], result.returns[:, -1]:
        np.testing.assert_allclose(figure, 0.9**3, rtol=1e-5)
    assert (result.cost[:, -1] == 0).all() and (result.cost.sum(-1) > 0).all()
    assert "up to the time limit of 4 steps is 0.729" in result.summary() and "no limit" in result.summary()


def short_episodes(key, penalty=0.0):
    """A sweep on the corridor, beside a fifth state that is never entered."""
    next_state = np.array([[0, 1], [1, 2], [2, 3], [3, 3], [4, 4]])[..., None]
    rewards = np.array([[0.1, 0], [0.1, 0], [0.1, 0], [0.1, 1], [-penalty, -2 * penalty]])
    model = pj.MDP.from_successors(next_state, np.ones((5, 2, 1)), rewards, 0.9)
    return pj.explore(model, pj.RMax([1, 2], 10.0, 1e-4), key, episodes=3, episode_length=3, runs=4)


def test_short_episodes_are_compared_with_their_own_optimum(key):
    result = short_episodes(key)
    assert result.optimal_value == pytest.approx(7.29, rel=1e-5)
    assert result.optimal_return == pytest.approx(0.271, rel=1e-5)
    assert result.returns.shape == (2, 4, 3) and result.returns.max() <= 0.271 + 1e-6
    assert "at most 3 steps" in repr(result) and "best expected return is 0.271" in repr(result)
    assert result.plot().lines[-1].get_ydata()[0] == result.optimal_return
    assert result.plot(quantity="greedy_value").lines[-1].get_ydata()[0] == result.optimal_value
    np.testing.assert_allclose(result.table()["total_cost"], result.cost.cumsum(-1).mean(-2).ravel(), rtol=1e-5)


def test_a_discount_near_one_sets_the_length_and_keeps_its_digits(key):
    """Values of 1e5 have a resolution of 0.008 in float32, and the two actions differ by 2^-10."""
    discount, gap = 0.99999, 2.0**-10
    model = pj.MDP(np.ones((1, 2, 1)), [[1, 1 - gap]], discount)
    result = pj.explore(model, pj.RandomWalk(), key, episodes=1, runs=1)
    length = result.episode_length
    assert discount**length <= 1e-4 < discount ** (length - 1) and result.steps == length
    value = (1 - gap / 2) / (1 - discount)
    assert result.greedy_value == pytest.approx(value, rel=1e-5)
    assert result.returns == pytest.approx(value * (1 - discount**length), rel=1e-5)
    spans = (1 - discount ** np.arange(1, length + 1)) / (1 - discount)
    assert result.cost == pytest.approx(gap / 2 * spans.sum(), rel=5e-3)  # 4.5 standard errors


def test_a_trap_that_is_never_entered_changes_no_figure(key):
    harmless, deadly = short_episodes(key), short_episodes(key, penalty=1e12)
    for name in "cost", "greedy_value", "optimal_value", "optimal_return":
        np.testing.assert_allclose(getattr(deadly, name), getattr(harmless, name), rtol=1e-5, err_msg=name)
    assert deadly.optimal_value == pytest.approx(7.29, rel=1e-5) and (deadly.cost.sum(-1) > 0).all()


class Sloped(eqx.Module):
    slopes: jax.Array

    def __call__(self, x, action, y, other_action):
        return jnp.where(action == other_action, self.slopes.sum() * abs(x - y), jnp.inf)


def test_the_arrays_of_a_distance_are_no_sweep(key, compilations):
    def run(slope):
        distance = Sloped(jnp.full(3, slope / 3))
        agent = pj.ContinuousMedianPAC(pj.MedianPAC(2, 1, 10.0, 0.01), distance, [1.0, 1e3], max_units=16)
        return pj.explore(pj.domains.noisy_corridor(), agent, key, episodes=2, episode_length=20, runs=5)

    flat = run(0.0)
    compilations.clear()
    steep = run(6.0)
    assert not compilations
    assert steep.q.shape == (2, 5, 16) and steep.policy.batch_shape == (2, 5)
    # With a radius of 1,000 the slope cannot matter, and with none the radius cannot.
    np.testing.assert_array_equal(steep.q[1], flat.q[0])
    assert (steep.q[0] != flat.q[0]).any()
    assert steep.policy[0, 0].action_values(0.5).shape == (2,)


@pytest.mark.slow
def test_a_changed_distance_is_seen_and_an_equal_one_compiles_nothing(key, compilations):
    slope = {"now": 0.0}

    def units_founded():
        distance = lambda x, a, y, b: slope["now"] * abs(x - y)  # noqa: E731
        agent = pj.ContinuousMedianPAC(pj.MedianPAC(1, 1, 10.0, 0.01), distance, 1.0, max_units=16)
        result = pj.explore(pj.domains.noisy_corridor(), agent, key, episodes=1, episode_length=10, runs=1)
        return int(result.policy.centres.count[0])

    assert units_founded() == 1
    compilations.clear()
    assert units_founded() == 1 and not compilations
    slope["now"] = 100.0
    assert units_founded() > 1


@pytest.mark.parametrize("method", ["fit", "plan", "backup"])
def test_an_override_is_refused_by_name(key, method):
    mine = type("Mine", (pj.RMax,), {method: lambda self, *arguments: 0})
    with pytest.raises(TypeError, match=f"Mine overrides {method}, which explore would ignore"):
        pj.explore(GRID, mine(1, 1.0), key)


def test_a_simulators_slips_are_named(key):
    def run(done, num_actions):
        model = pj.Simulator(lambda *_: 0, lambda done, *_: (0, 1.0, done), parameters=done, num_actions=2)
        return pj.explore(model, pj.RandomWalk(), key, 2, 20, 4, num_states=1, num_actions=num_actions)

    with pytest.raises(ValueError, match="done must be true or false"):
        run(np.float32(2.5), 2)
    with pytest.raises(ValueError, match="does not allow"):
        run(np.float32(0), 3)


@pytest.mark.parametrize(
    ("model", "options", "error", "match"),
    [
        (lambda: GRID, {"num_actions": 3}, ValueError, "tables make it 4"),
        (lambda: pj.AverageReward(GRID), {}, TypeError, "AverageReward"),
        (pj.domains.fishery, {}, TypeError, "cannot play a game"),
        (pj.domains.inventory, {}, TypeError, "needs num_actions"),
        (pj.domains.noisy_corridor, {}, TypeError, "ContinuousMedianPAC"),
    ],
)
def test_what_cannot_be_explored_is_refused(key, model, options, error, match):
    with pytest.raises(error, match=match):
        pj.explore(model(), pj.RandomWalk(), key, **options)


@pytest.mark.slow
def test_a_short_task_with_a_discount_near_one(key):
    """The default episode is nearly a million steps long, but the optimum of so many is found in a few sweeps."""
    taxi = pj.from_gymnasium("Taxi-v4", 0.99999).with_time_limit(None)
    result = pj.explore(taxi, pj.RandomWalk(), key, episodes=1, runs=1)
    assert result.optimal_value == pytest.approx(7.93, abs=0.02)
    assert result.optimal_return == pytest.approx(float(result.optimal_value), rel=1e-4)


@pytest.mark.slow
def test_costs_are_minimised_and_a_pomdp_has_no_exact_figures(key):
    costs = pj.MDP(np.ones((1, 2, 1)), [[3.0, 1.0]], 0.5, cost=True, time_limit=2)
    result = pj.explore(costs, pj.RMax(1, 0.0, 1e-4), key, episodes=4, runs=2)
    for figure in result.optimal_value, result.greedy_value[:, -1], result.returns[:, -1]:
        np.testing.assert_allclose(figure, 1.5)
    assert (result.cost >= 0).all() and (result.cost.sum(-1) >= 2).all()
    hidden = pj.explore(pj.domains.tiger(), pj.RandomWalk(), key, episodes=1, episode_length=5, runs=2)
    assert hidden.q.shape == (2, 3, 3) and hidden.cost is None and hidden.optimal_return is None
