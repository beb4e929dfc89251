"""Median-PAC beyond the paper: on the public protocol, with a horizon, and with held actions."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from algorithm_one import AlgorithmOne
from reference import problem

import pacjax as pj
from pacjax import domains

CASE = problem(6, 2, 3, ends=0.1, discount=1.0)


def same(state, action, other_state, other_action):
    return jnp.where((state == other_state) & (action == other_action), 0, jnp.inf)


def on_the_hill(state, action, other_state, other_action):
    apart = jnp.linalg.norm((state - other_state) / jnp.array([1.8, 0.14]))
    return jnp.where(action == other_action, 100 * apart, jnp.inf)


def car_agent(hold):
    each_unit = pj.MedianPAC(k=12, k_m=3, q_max=0.0, epsilon_a=0.1, epsilon_b=0.0, accumulate=True)
    return pj.ContinuousMedianPAC(each_unit, on_the_hill, radius=5.0, max_units=512, hold=hold)


def logged(count):
    rng = np.random.default_rng(0)
    s, a = (rng.integers(size, size=count) for size in (6, 2))
    j = (CASE.probability[s, a].cumsum(-1) < rng.random((count, 1))).sum(-1)
    return s, a, CASE.rewards[s, a, j] + rng.standard_t(2.5, count), CASE.next_state[s, a, j], CASE.ends[s, a, j]


@pytest.mark.parametrize("told", ["sizes", *(pytest.param(x, marks=pytest.mark.slow) for x in ("model", "units"))])
def test_a_horizon_gives_backward_induction_over_the_papers_backup(key, told):
    settings = {"k": 12, "k_m": 3, "q_max": 4.0, "epsilon_a": 0.01, "epsilon_b": 0.5}
    naive = AlgorithmOne(6, 2, 1.0, **settings)
    for sample in zip(*logged(150), strict=True):
        naive.update(*sample, plan=False)
    naive.q = np.zeros((6, 2))
    stages = []
    for _ in range(4):
        naive.q = naive.backup()
        stages.insert(0, naive.q)
    is_best = np.array(stages) == np.max(stages, -1, keepdims=True)
    assert (is_best[0] != is_best[-1]).any()

    agent = pj.MedianPAC(**settings)
    if told == "units":
        agent = pj.ContinuousMedianPAC(agent, same, 0.0, max_units=12)
    starts = {"sizes": lambda: agent.init(6, 2, 1.0, horizon=4), "units": lambda: agent.init(0, 2, 1.0, horizon=4)}
    state = starts.get(told, lambda: agent.init(CASE.model().with_time_limit(4)))()
    state = agent.fit(state, *logged(150))
    if told != "units":
        np.testing.assert_allclose(state.q, stages[0], atol=1e-5)
        np.testing.assert_array_equal(state.policy.stages.probabilities > 0, is_best)
    steps, states = np.indices((4, 6)).reshape(2, -1)
    actions = jax.jit(jax.vmap(lambda s, step: agent.act(state, s, key, step)))(states, steps)
    assert is_best[steps, states, actions].all()
    with pytest.raises(TypeError, match="step="):
        agent.act(state, 0, key)


@pytest.mark.slow
def test_a_held_action_makes_one_sample_and_survives_saving(key, tmp_path):
    agent = pj.ContinuousMedianPAC(pj.MedianPAC(1, 1, 100.0, 1e-4, 0.0), same, 0.0, max_units=4, hold=3)
    empty = agent.init(0, 1, 0.5)
    state = empty
    # States 0 to 5 in a row. The second hold is cut short by the end of the episode.
    for step, reward in enumerate([1.0, 2.0, 4.0, 8.0, 16.0]):
        state = agent.update(state, step, 0, reward, step + 1, step == 4, step=step)
        state.save(tmp_path / "held.npz")
        state = empty.load(tmp_path / "held.npz")
    np.testing.assert_allclose(state.q, [3 + 16 / 8, 16, 100, 100])
    with pytest.raises(TypeError, match="holds its actions"):
        agent.fit(empty, [0], [0], [0.0], [0])
    with pytest.raises(ValueError, match="another agent"):
        pj.ContinuousMedianPAC(agent.agent, same, 0.0, max_units=4).init(0, 1, 0.125).load(tmp_path / "held.npz")
    with pytest.raises(ValueError, match="Concurrent agents cannot hold"):
        pj.explore(domains.mountain_car(), car_agent(5), key, agents=2)


class Forwarding(pj.MedianPAC):
    """Changes nothing, but has no fast path."""

    def init(self, num_states, num_actions, discount, **facts):
        return super().init(num_states, num_actions, discount, **facts)


@pytest.mark.slow
@pytest.mark.parametrize("model", [domains.jackpot_gridworld(3, chance=0.2), CASE.model().with_time_limit(7)])
def test_the_general_path_gives_the_same_runs(key, model):
    settings = {"k": [6, 15], "k_m": 3, "q_max": 500.0, "epsilon_a": 0.1, "epsilon_b": 3.0, "accumulate": True}
    fast, general = (pj.explore(model, kind(**settings), key, 12, 30, 3) for kind in (pj.MedianPAC, Forwarding))
    assert fast.regret.any()
    for name in "returns", "steps", "regret", "greedy_value":
        np.testing.assert_allclose(getattr(general, name), getattr(fast, name), rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_units_that_hold_give_the_same_runs_on_the_general_path(key):
    model = domains.mountain_car(discount=1.0, time_limit=32)
    agent = pj.ContinuousMedianPAC(pj.MedianPAC(2, 1, 0.0, 0.1, 0.0), on_the_hill, 5.0, max_units=32, hold=5)
    fast, general = (pj.explore(model, agent, key, 6, runs=2, keep_state=keep) for keep in (False, True))
    assert fast.q.min() < -5
    chex.assert_trees_all_close(general.state.q, fast.q, atol=1e-4)
    assert pj.evaluate(model, fast.policy, pj.Scenarios(key, 2)).value.tolist() == [-32, -32]


@pytest.mark.slow
def test_deep_sea_is_solved_with_a_discount_of_one(key):
    sea = domains.deep_sea(8)
    result = pj.explore(sea, pj.MedianPAC(3, 3, 1.0, 0.001, 0.0), key, episodes=300, runs=8, checkpoints=2)
    np.testing.assert_allclose(result.greedy_value[:, -1], 0.99, rtol=1e-5)
    np.testing.assert_allclose(pj.exact_value(sea, result.policy), 0.99, rtol=1e-5)
    assert result.regret[:, -20:].max() < 1e-6 < result.regret.sum(-1).min()


@pytest.mark.slow
def test_other_settings_compile_nothing(key, compilations):
    def run(k, q_max, bonus):
        agent = pj.MedianPAC(k, 3, q_max, q_max / 1000, bonus, accumulate=True)
        return pj.explore(domains.river_swim(), agent, key, episodes=2, episode_length=50, runs=4)

    first = run([3, 6], 1e5, None)
    compilations.clear()
    second = run([30, 600], 2e5, None)
    assert not compilations and (first.q != second.q).any()


@pytest.mark.slow
def test_held_actions_take_the_car_up_the_mountain(key):
    model = domains.mountain_car()
    result = pj.explore(model, car_agent(hold=20), key, episodes=100, runs=4, delay=99)
    assert (result.steps[:, -20:] < 200).mean() > 0.75


@pytest.mark.slow
def test_the_mountain_car_is_gymnasiums(key):
    env = pytest.importorskip("gymnasium").make("MountainCar-v0").unwrapped
    swing = pj.policies.Function(lambda state: jnp.where(state[1] > 0, 2, 0))
    path = pj.rollout(domains.mountain_car(), swing, pj.Scenarios(key, 1))
    states = np.asarray(path.states[0])
    assert -0.6 <= states[0, 0] <= -0.4 and states[0, 1] == 0
    for step, action in enumerate(np.asarray(path.actions[0])):
        env.state = states[step]
        after, reward, done, _, _ = env.step(int(action))
        assert path.rewards[0, step] == reward
        if done:
            break
        np.testing.assert_allclose(states[step + 1], after, atol=1e-6)
    assert done and path.rewards[0].sum() == -(step + 1)


def test_init_names_a_keyword_that_it_does_not_know():
    with pytest.raises(TypeError, match="'horizont'"):
        pj.RMax(1, 1.0).init(2, 2, 0.5, horizont=3)


@pytest.mark.slow
def test_greedy_values_are_the_same_on_the_host_and_under_jit(key):
    model = domains.river_swim()

    def values(bonus):
        return pj.explore(model, pj.MedianPAC(6, 3, 2e5, 1.0, bonus), key, 6, 40, 3).greedy_value

    on_host = values(100.0)
    assert len(np.unique(on_host)) > 1
    np.testing.assert_allclose(jax.jit(values)(100.0), on_host, rtol=1e-4)
