import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, assert_refused, problem, random_policies
from scipy import stats

import pacjax as pj
from pacjax.policies import Deterministic, Function, Tabular

EVEN = np.full((3, 2, 3), 1 / 3)
STAY = np.zeros((1, 1, 1), int), np.ones((1, 1, 1))
ONLY = Deterministic([0])


def changed(array, index, value):
    array = np.array(array)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([0.9, 0.9, 0], "sum to 1.8"),
        ([1.2, -0.2, 0], "include the negative number -0.2"),
        ([np.nan, 0, 1], "include NaN"),
    ],
)
def test_bad_row_names_state_and_action(row, cause):
    assert_refused(f"state 2, action 1 {cause}", lambda p: pj.MDP(p, np.zeros(3)), changed(EVEN, (2, 1), row))


def test_bad_row_is_found_under_vmap_and_among_many_states():
    build = jax.jit(jax.vmap(lambda p: pj.MDP(p, np.zeros(3))))
    assert build(np.stack([EVEN, EVEN])).probability.shape == (2, 3, 2, 3)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="state 1, action 0 sum to"):
        jax.block_until_ready(build(np.stack([EVEN, changed(EVEN, (1, 0, 0), 1)])))
    with pytest.raises(ValueError, match="state 31, action 0 include the negative"):
        pj.MDP(changed(np.eye(40)[:, None], (31, 0, 5), -1e-3), np.zeros(40))


def test_other_bad_values():
    assert_refused(
        "reward of state 1, action 0 is nan", lambda r: pj.MDP(EVEN, r), changed(EVEN[..., 0], (1, 0), np.nan)
    )
    assert_refused("discount must be in", lambda discount: pj.MDP(EVEN, 0, discount), 1.5)
    assert_refused("initial state is 3", lambda state: pj.MDP(EVEN, 0, initial=state), 3)
    assert_refused("initial probabilities sum to 3", lambda p: pj.MDP(EVEN, 0, initial=p), np.ones(3))
    assert_refused("leads to state 4", lambda s: pj.MDP.from_successors(s, STAY[1], 0), STAY[0] + 4)
    assert_refused("State 1 has no available", lambda m: pj.MDP(EVEN, 0, mask=m), changed(EVEN[..., 0] > 0, 1, False))


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: pj.MDP(EVEN.transpose(1, 0, 2), 0), r"looks like \(A, S, S\)"),
        (lambda: pj.MDP(EVEN, np.zeros((2, 3))), "axes seem swapped"),
        (lambda: pj.MDP(EVEN, np.zeros(4)), "rewards must have shape"),
        (lambda: pj.MDP(EVEN, 0, terminal=[0, 2, 1]), "True or False"),
        (lambda: pj.MDP([[[1]], [[0.5, 0.5]]], 0), "rectangular"),
        (lambda: pj.MDP(np.zeros((0, 1, 0)), 0), "outcomes"),
        (lambda: pj.MDP.from_successors(EVEN, EVEN, 0), "next_state must hold integers"),
        (lambda: pj.MDP(EVEN, "high"), "rewards must hold numbers"),
    ],
)
def test_bad_shapes_and_types(make, match):
    with pytest.raises((ValueError, TypeError), match=match):
        make()


def test_float32_rows_a_little_short_are_renormalised():
    model = pj.MDP(np.float32([[[0.5, 0.49999, 0]]] * 3), np.zeros(3))
    np.testing.assert_allclose(model.probability.sum(-1), 1, atol=1e-7)
    assert model.step(jnp.int32(2), jnp.int32(0), np.uint32([2**32 - 1])).state == 1


def test_dense_sparse_and_traced_models_give_the_same_trajectories(key):
    rng = np.random.default_rng(0)
    successors = np.array([rng.permutation(40)[:3] for _ in range(80)]).reshape(40, 2, 3)
    chances, rewards = rng.dirichlet(np.ones(3), (40, 2)).astype(np.float32), rng.normal(size=(40, 2, 40))
    dense = np.zeros((40, 2, 40), np.float32)
    np.put_along_axis(dense, successors, chances, -1)
    models = (
        pj.MDP(dense, rewards),
        jax.jit(pj.MDP)(dense, rewards),
        pj.MDP.from_successors(successors, chances, np.take_along_axis(rewards, successors, -1)),
    )
    assert [model.next_state.shape[-1] for model in models] == [4, 40, 3]
    tables = [pj.returns(model, Tabular(random_policies(3, 40, 2)), pj.Scenarios(key, 50, 20)) for model in models]
    np.testing.assert_allclose(tables[0], tables[1], atol=1e-5)
    np.testing.assert_allclose(tables[0], tables[2], atol=1e-5)


@pytest.mark.parametrize("axes", [1, 2])
def test_rewards_by_state_or_action(key, axes):
    case, policies = problem(), random_policies(4)
    table = case.rewards[(slice(None),) * axes + (0,) * (3 - axes)]
    case.rewards = np.broadcast_to(table.reshape(*table.shape, *(1,) * (3 - axes)), case.rewards.shape)
    model = pj.MDP.from_successors(case.next_state, case.probability, table, case.discount, case.initial)
    assert_agrees(pj.evaluate(model, Tabular(policies), pj.Scenarios(key, 4000, 20)), case.values(policies, 20))


def test_outcomes_keep_their_own_rewards(key):
    model = pj.MDP.from_successors([[[0, 0]]], [[[0.5, 0.5]]], [[[-1, 1]]])
    assert set(np.asarray(pj.returns(model, ONLY, pj.Scenarios(key, 50, 1)))) == {-1, 1}


def test_terminal_states_end_on_entry_and_their_rows_are_ignored(key):
    model = pj.MDP([[[0, 1]], [[0, 0]]], [1, np.nan], 0.5, [0.5, 0.5], terminal=[False, True])
    assert set(np.asarray(pj.returns(model, Deterministic([0, 0]), pj.Scenarios(key, 50)))) == {0, 1}
    assert pj.solve(model).value == pytest.approx(0.5)


def test_masked_actions(key):
    mask = changed(np.ones((3, 2), bool), (2, 0), False)
    model = pj.MDP(changed(EVEN, (2, 0), np.nan), np.where(mask, [5.0, 1.0], -np.inf), 0.0, 2, mask=mask)
    scenarios, solution = pj.Scenarios(key, 10), pj.solve(model)
    assert solution.value == 1 and solution.q[2, 0] == -np.inf
    np.testing.assert_allclose(pj.evaluate(model, pj.policies.sample(model, key, 5), scenarios).value, 1)
    cause, actions = "Policy 1: Action 0 is used in state 2", np.array([[0, 0, 1], [1, 1, 0]])
    assert_refused(cause, lambda a: pj.evaluate(model, Deterministic(a), scenarios).value, actions)
    assert_refused(cause, lambda p: pj.exact_value(model, Tabular(p)), np.eye(2)[actions])
    noisy = Function(lambda state, u: (u < 0.5).astype(int), noise=())
    assert_refused("out of range or masked", lambda: pj.evaluate(model, noisy, scenarios).value)


@pytest.mark.slow
def test_a_million_sparse_states_are_never_dense(key):
    size = 10**6
    successors = (np.arange(size, dtype=np.int32)[:, None, None] + np.int32([1, 2])) % size
    tracemalloc.start()
    model = pj.MDP.from_successors(successors, np.full(successors.shape, 0.5), np.ones(size), 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * size
    policy = Deterministic(np.zeros(size, int))
    assert pj.evaluate(model, policy, pj.Scenarios(key, 10, 40)).value == pytest.approx(2)
    assert pj.exact_value(model, policy) == pytest.approx(2)


@pytest.mark.parametrize(
    ("reward", "law"),
    [
        (pj.rewards.normal(2, 3), stats.norm(2, 3)),
        (pj.rewards.uniform(1, 4), stats.uniform(-1, 4)),
        (pj.rewards.pareto(5, 3, 2), stats.pareto(3, loc=2, scale=2)),
        (pj.rewards.Random(lambda u, s: s * jnp.log(u / (1 - u)), [[2.0]], mean=0), stats.logistic(0, 2)),
    ],
)
def test_random_rewards_follow_their_law(key, reward, law):
    model = pj.MDP.from_successors(*STAY, reward)
    assert stats.kstest(pj.returns(model, ONLY, pj.Scenarios(key, 5000, 1)), law.cdf).pvalue > 1e-3
    assert pj.exact_value(model, ONLY, 1) == pytest.approx(law.mean(), abs=1e-6)
    assert reward.variance is None or reward.variance == pytest.approx(law.var())


def test_random_rewards_follow_their_outcomes_through_sorting(key):
    case, policies = problem(), random_policies(3)
    case.rewards = np.random.default_rng(2).random(case.rewards.shape)
    rewards = pj.rewards.bernoulli(case.rewards)
    model = pj.MDP.from_successors(case.next_state, case.probability, rewards, case.discount, case.initial)
    assert_agrees(pj.evaluate(model, Tabular(policies), pj.Scenarios(key, 20_000, 10)), case.values(policies, 10))


def test_simulator_with_pytree_state_parameters_and_countable_states(key, x64, compilations):
    def step(rate, state, action, u):
        kept = pj.inverse_cdf.binomial(u[0], state["queue"], action)
        return {"queue": kept + pj.inverse_cdf.poisson(u[1], rate), "clock": state["clock"] + 0.5}, state["queue"]

    init, policy = (lambda rate, u: {"queue": 0, "clock": 0}), (lambda state: 0.5)
    for rate in 3.0, 7.0:
        compilations.clear()
        model = pj.Simulator(init, step, 0.8, noise=2, parameters=rate)
        t = np.arange(12)
        assert_agrees(pj.evaluate(model, policy, pj.Scenarios(key, 3000, 12)), 0.8**t @ (2 * rate * (1 - 0.5**t)))
    assert not compilations
    np.testing.assert_allclose(pj.rollout(model, policy, pj.Scenarios(key, 1, 3)).states["clock"], [[0, 0.5, 1, 1.5]])


def test_simulator_stops_at_done_and_ignores_what_follows(key):
    model = pj.Simulator(lambda u: 3.0, lambda x, a, u: (x - 1, jnp.sqrt(x - 0.5), x <= 1), 1.0, observe=lambda x: -x)
    steps = pj.rollout(model, lambda seen: seen, pj.Scenarios(key, 1, 5))
    np.testing.assert_array_equal(steps.actions[0, :3], [-3, -2, -1])
    np.testing.assert_array_equal(steps.alive[0], [1, 1, 1, 0, 0])
    value = pj.evaluate(model, lambda seen: seen, pj.Scenarios(key, 2, 97)).value
    assert value == pytest.approx(np.sqrt([2.5, 1.5, 0.5]).sum())


@pytest.mark.parametrize(
    ("step", "match"),
    [
        (lambda x, a, u: x, "must return"),
        (lambda x, a, u: (x, jnp.ones(2)), "reward must be a scalar"),
        (lambda x, a, u: ((x, x), 0.0), "one structure and shape"),
    ],
)
def test_bad_simulators(key, step, match):
    with pytest.raises((TypeError, ValueError), match=match):
        pj.evaluate(pj.Simulator(lambda u: 0, step), lambda x: 0, pj.Scenarios(key, 2))


def test_domains_have_their_known_values():
    grid = pj.domains.jackpot_gridworld()
    assert pj.solve(grid).value == pytest.approx(73.5179, abs=2e-4)
    assert pj.exact_value(grid, Tabular(np.full((25, 4), 0.25))) == pytest.approx(51.8046, abs=2e-4)
    river = pj.domains.river_swim()
    assert (pj.solve(river).policy.actions == 1).all()
    assert pj.exact_value(river, Deterministic([0] * 6)) == pytest.approx(5 * (0.95 + 0.95**2) / 2 / 0.05, rel=1e-5)
