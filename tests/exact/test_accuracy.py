"""Every value is accurate for its own state, on every path, or the call raises."""

import dataclasses
import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact.badly_scaled import (
    ACTIONS,
    FAMILIES,
    LARGE,
    SMALL,
    WIDTH,
    assert_accurate,
    badly_scaled,
    cascade,
    chain_of,
    gross,
    islands,
    optimal_q,
    series,
    spikes,
    values_of,
    walk,
)
from reference import Problem, assert_refused, random_policies
from scipy import sparse, special

import pacjax as pj
from pacjax._exact.host import small
from pacjax._exact.solvers import endless
from pacjax.policies import Controller, Deterministic, NonStationary, Profile, Softmax, Tabular

slow = pytest.mark.slow
DISCOUNTS = [1e-3, 0.9, 0.999, 0.99999]
NEAREST = 0.9999999


def policy_for(case):
    return random_policies(1, len(case.initial), ACTIONS)[0]


def check_endless(case):
    """`exact_value`, and the values, action values and policy of `solve`."""
    model = case.model()
    policy = policy_for(case)
    values = pj.exact_value(model, Tabular(policy), per_state=True)
    assert_accurate(values, values_of(case, policy), values_of(gross(case), policy))

    solution = pj.solve(model)
    q = optimal_q(case)
    found = np.eye(ACTIONS)[np.asarray(solution.policy.actions)]
    size = values_of(gross(case), found)
    moves, rewards = gross(case).kernel()
    assert_accurate(solution.state_values, q.max(-1), size)
    assert_accurate(solution.q, q, rewards + case.discount * moves @ size)
    assert_accurate(values_of(case, found), q.max(-1), size)


@pytest.mark.parametrize("states", [SMALL, LARGE])
@pytest.mark.parametrize("family", FAMILIES)
def test_values_that_span_fifteen_orders(family, states):
    for seed, discount in enumerate(DISCOUNTS):
        unit = [1.0, -1e-20, 1e15, -1.0][seed]
        check_endless(badly_scaled(family, states, discount, unit=unit, seed=seed))
    check_endless(badly_scaled(family, states, 0.99, both_signs=True))


@slow
@pytest.mark.parametrize("states", [SMALL, LARGE])
@pytest.mark.parametrize("ends", [0, 0.05])
def test_more_seeds_and_endings(states, ends):
    for seed, (family, discount, both_signs) in enumerate(itertools.product(FAMILIES, DISCOUNTS, [False, True])):
        check_endless(badly_scaled(family, states, discount, both_signs=both_signs, ends=ends, seed=10 + seed))


@pytest.mark.parametrize("states", [SMALL, LARGE])
def test_a_discount_within_rounding_of_one(states):
    for family in walk, cascade, islands, spikes:
        check_endless(badly_scaled(family, states, NEAREST))


@slow
@pytest.mark.parametrize(("states", "sweeps_first"), [(SMALL, False), (LARGE, False), (LARGE, True)])
def test_the_programs_for_jit_and_for_large_models(states, sweeps_first, monkeypatch):
    """Outside jit, models of these sizes are solved on the host."""
    monkeypatch.setattr(endless, "_if_far_sighted", lambda task: None)
    if not sweeps_first:
        monkeypatch.setattr(endless, "_if_settling", lambda task: None)
    monkeypatch.setattr(small, "suits", lambda *arguments: False)
    monkeypatch.setattr(endless, "MOST_ON_HOST", 0)
    for seed, (family, discount) in enumerate(itertools.product(FAMILIES, DISCOUNTS)):
        check_endless(badly_scaled(family, states, discount, unit=[1.0, -1e-20, 1e15, -1.0][seed % 4], seed=seed % 4))
    for family in walk, cascade, islands, spikes:
        check_endless(badly_scaled(family, states, NEAREST))


@slow
@pytest.mark.parametrize("discount", [0.9, 0.999, 0.99999])
def test_a_large_corridor_has_its_closed_form(discount):
    size = 40_000
    cell = np.arange(size)
    after = np.stack([np.maximum(cell - 1, 0), np.minimum(cell + 1, size - 1)], 1)[..., None]
    corridor = pj.MDP.from_successors(
        after, np.ones(after.shape), np.ones(size), discount, terminal=cell == 0, cost=True
    )
    assert corridor.successor.size > endless.MOST_ON_HOST
    np.testing.assert_allclose(pj.solve(corridor).state_values, (1 - discount**cell) / (1 - discount), rtol=1e-5)


def test_a_discount_near_one_keeps_its_digits():
    for discount in 0.99999, NEAREST, 1 - 1e-9:
        value = pj.exact_value(pj.MDP(np.ones((1, 1, 1)), 1.0, discount), Deterministic([0]))
        assert value == pytest.approx(1 / (1 - discount), rel=1e-5)


@pytest.mark.parametrize("cells", [pytest.param(30, marks=slow), 150])
def test_a_trap_that_is_never_entered_changes_nothing(cells):
    cell = np.arange(cells)
    after = np.full((cells + 1, 3, 1), cells)
    after[:cells, 0, 0] = np.maximum(cell - 1, 0)
    after[:cells, 1, 0] = np.minimum(cell + 1, cells - 1)
    for penalty, discount in itertools.product([1e5, 1e6, 1e9, 1e30], [0.99, 0.99999]):
        reward = np.zeros((cells + 1, 3))
        reward[0, 0] = 0.1
        reward[cells - 1, 1] = 1
        reward[:, 2] = reward[cells] = -penalty
        model = pj.MDP.from_successors(after, np.ones(after.shape), reward, discount)
        truth = pytest.approx(discount ** (cells - 1) / (1 - discount), rel=1e-5)
        assert pj.solve(model).value == truth
        assert pj.exact_value(model, Deterministic(np.ones(cells + 1, int))) == truth


def test_a_small_value_beside_large_ones():
    size = 129
    moves = np.zeros((size, size))
    moves[-1, -1] = 1
    for state in range(size - 1):
        moves[state, state + 1] += 0.45
        moves[state, max(state - 1, 0)] += 0.55
    reward = np.eye(size)[-1]
    values = pj.exact_value(pj.MDP(moves[:, None], reward, 0.999), lambda state: 0, per_state=True)
    assert_accurate(values, series(0.999 * moves, reward))


@slow
def test_growth_with_power_utility():
    capital = np.linspace(1e-3, 2, 200)
    consumption = capital[:, None] ** 0.3 - capital
    reward = np.maximum(consumption, 1e-3) ** -4 / -4
    next_state = np.broadcast_to(np.arange(200)[:, None], (200, 200, 1))
    case = Problem(next_state, np.ones(next_state.shape), reward[..., None], None, np.eye(200)[0], 0.95)
    assert_accurate(pj.solve(case.model()).state_values, optimal_q(case).max(-1))


@pytest.mark.parametrize("horizon", [40, 3000])
def test_finite_horizons(horizon):
    for family, discount in zip(FAMILIES, [0.9, 1.0, 0.99999, NEAREST, 1e-3], strict=True):
        case = badly_scaled(family, SMALL, discount, unit=-1e-20 if family is cascade else 1.0)
        policy = policy_for(case)
        values = pj.exact_value(case.model(), Tabular(policy), horizon, per_state=True)
        assert_accurate(values, case.state_values(policy, horizon))

        solution = pj.solve(case.model(), horizon)
        q = case.optimal_q(horizon)
        assert_accurate(solution.q, q)
        assert_accurate(pj.exact_value(case.model(), solution.policy, horizon, per_state=True), q.max(-1))


@slow
def test_a_million_steps_do_not_drift():
    case = badly_scaled(islands, SMALL, NEAREST)
    policy = policy_for(case)
    moves, _ = chain_of(case, policy)
    whole = values_of(case, policy)
    wanted = whole - np.linalg.matrix_power(case.discount * moves, 10**6) @ whole
    assert_accurate(pj.exact_value(case.model(), Tabular(policy), 10**6, per_state=True), wanted)


@pytest.mark.parametrize("stages", [2, 300])
def test_a_state_that_is_worth_far_more_a_step_later(stages):
    """Action 0 leads to a state that pays 1, and action 1 stays and pays 1e15. The first stage takes action 0."""
    model = pj.MDP([[[0, 1], [1, 0]], [[0, 1], [0, 1]]], [[1, 1e15], [1, 1]], 0.9)
    policy = NonStationary(Deterministic([[0, 0]] + [[1, 1]] * (stages - 1)))
    assert pj.exact_value(model, policy) == pytest.approx(10, rel=1e-5)


def with_memory(case, nodes, seed=0):
    """A POMDP, a controller with random links, and their chain on (state, node)."""
    rng = np.random.default_rng(seed)
    sensor = rng.dirichlet(np.ones(2), len(case.initial))
    output = rng.dirichlet(np.ones(ACTIONS), nodes)
    links = rng.dirichlet(np.ones(nodes), (nodes, 2))
    moves, rewards = case.kernel()
    chain = np.einsum("na,sat,to,nom->sntm", output, moves, sensor, links, optimize=True)
    first_node = sensor @ links[0]
    model = pj.POMDP.from_mdp(case.model(), sensor)
    controller = Controller(output, links)
    return model, controller, chain.reshape(len(sensor) * nodes, -1), (rewards @ output.T).ravel(), first_node


@pytest.mark.parametrize("nodes", [2, pytest.param(6, marks=slow)])
def test_controllers(nodes):
    for family, discount in zip(FAMILIES, [0.9, 0.99999, 0.999, NEAREST, 0.99], strict=True):
        model, controller, chain, reward, first_node = with_memory(badly_scaled(family, SMALL, discount), nodes)
        wanted = (series(discount * chain, reward).reshape(SMALL, nodes) * first_node).sum(-1)
        assert_accurate(pj.exact_value(model, controller, per_state=True), wanted)


def test_a_node_that_is_worth_far_more_than_the_next():
    """The start node would pay 1e15 for ever, but the first observation leaves it."""
    model = pj.POMDP(np.ones((1, 2, 1)), [[0.3, 0.7]], [[1e15, 1]], 0.9)
    assert pj.exact_value(model, Controller([0, 1], [[1, 1], [1, 1]])) == pytest.approx(10, rel=1e-5)


def test_players_whose_rewards_differ_in_size():
    case = badly_scaled(islands, SMALL, 0.99999)
    moves, rewards = case.kernel()
    units = np.array([1e-20, -1e10])
    game = pj.MarkovGame(moves[:, :, None], rewards[:, :, None, None] * units, case.discount)
    policy = policy_for(case)
    values = pj.exact_value(game, Profile(Tabular(policy), Deterministic([0] * SMALL)), per_state=True)
    assert_accurate(values, values_of(case, policy)[:, None] * units)


@pytest.mark.parametrize("states", [SMALL, 520])
def test_gains(states):
    for family in [spikes] if states > 512 else FAMILIES:
        case = badly_scaled(family, states, 1.0, unit=1e-20)
        policy = policy_for(case)
        moves, reward = chain_of(case, policy)
        wanted = np.linalg.matrix_power((moves + np.eye(states)) / 2, 2**26) @ reward
        assert_accurate(pj.exact_value(pj.AverageReward(case.model()), Tabular(policy), per_state=True), wanted)


@pytest.mark.parametrize("horizon", [40, pytest.param(2000, marks=slow)])
def test_a_mean_after_a_rich_burn_in(horizon):
    case = badly_scaled(spikes, SMALL, 1.0)
    policy = policy_for(case)
    moves, _ = chain_of(case, policy)
    counted = horizon - horizon // 4
    wanted = np.linalg.matrix_power(moves, horizon // 4) @ case.state_values(policy, counted) / counted
    assert_accurate(pj.exact_value(pj.AverageReward(case.model()), Tabular(policy), horizon, per_state=True), wanted)


@slow
def test_wide_rows():
    """A rich state, never entered, leads to all the poor ones."""
    size = 2000
    moves = sparse.eye(size, format="lil")
    moves[0] = np.r_[0, np.full(size - 1, 1 / (size - 1))]
    rewards = np.r_[1e15, np.ones(size - 1)]
    model = pj.from_sparse([moves.tocsr(), moves.tocsr()], np.stack([rewards, np.ones(size)], 1), 0.99999)
    assert model.wide is not None
    assert_accurate(pj.solve(model).q[0], np.array([1e15, 1e5]))


@pytest.mark.parametrize("states", [SMALL, pytest.param(LARGE, marks=slow)])
def test_the_gradient_in_each_state(states):
    for family in walk, cascade, islands:
        case = badly_scaled(family, states, 0.99, unit=1e-10)
        case = dataclasses.replace(case, initial=np.eye(states)[-1 if family is islands else 0])
        logits = np.log(policy_for(case))
        gradient = jax.grad(lambda x, case=case: pj.exact_value(case.model(), Softmax(x)))(jnp.asarray(logits))

        policy = special.softmax(logits, -1)
        moves, rewards = case.kernel()
        values = values_of(case, policy)
        visits = series(case.discount * chain_of(case, policy)[0].T, case.initial)
        advantages = rewards + case.discount * moves @ values - values[:, None]
        # An advantage is a difference of values, so it is accurate relative to them.
        size = np.maximum(visits * values, 1e-15 * (visits * values).max())[:, None]
        assert_accurate(gradient, visits[:, None] * policy * advantages, size, tolerance=1e-5)


def offsetting(states, loan, discount=0.9):
    """State 0 borrows, state 1 repays with interest, and the rest pay 1 for ever."""
    shape = (states, ACTIONS, WIDTH)
    next_state = np.broadcast_to(np.minimum(np.arange(states) + 1, states - 1)[:, None, None], shape)
    rewards = np.broadcast_to(np.r_[loan, -loan / discount, np.ones(states - 2)][:, None, None], shape)
    return Problem(next_state, np.broadcast_to([1.0, 0, 0], shape), rewards, None, np.eye(states)[0], discount)


@pytest.mark.parametrize("states", [SMALL, pytest.param(LARGE, marks=slow)])
def test_large_rewards_that_cancel_are_refused(states):
    case = offsetting(states, 1e9)
    policy = Tabular(policy_for(case))
    with pytest.raises(ValueError, match=r"1e\+09 cancel in the value at index \(0\)"):
        pj.exact_value(case.model(), policy, per_state=True)
    with pytest.raises(ValueError, match="cancel in the value of state 0"):
        pj.solve(case.model())
    modest = offsetting(states, 100.0)
    assert_accurate(pj.exact_value(modest.model(), policy, per_state=True), values_of(modest, policy_for(case)))


@slow
def test_cancelling_rewards_on_the_other_paths():
    case = offsetting(SMALL, 1e9)
    policy = Deterministic([0] * SMALL)
    assert_refused("cancel", lambda model: pj.exact_value(model, policy, 40), case.model())
    assert_refused("cancel", lambda model: pj.solve(model, 40), case.model())
    past_the_loan = dataclasses.replace(case, initial=np.eye(SMALL)[2])
    assert pj.exact_value(past_the_loan.model(), policy) == pytest.approx(10, rel=1e-5)
    with jax.enable_x64():
        exact = Fraction(10**9) + Fraction(0.9) * Fraction(-1e9 / 0.9) + Fraction(81, 10)
        assert pj.solve(case.model()).value == pytest.approx(float(exact), rel=1e-6)


@pytest.mark.parametrize("states", [SMALL, LARGE])
def test_a_value_that_is_truly_zero(states):
    """A corridor leads to a fair choice between two mirrored sets, one of which pays what the other takes."""
    rng = np.random.default_rng(0)
    third = states // 3
    shape = (states, ACTIONS, WIDTH)
    next_state = np.broadcast_to(np.arange(states)[:, None, None] + 1, shape).copy()
    probability = rng.dirichlet(np.ones(WIDTH), shape[:2])
    rewards = np.zeros(shape)
    next_state[-third:] = states - third + rng.integers(0, third, (third, ACTIONS, WIDTH))
    rewards[-third:] = rng.random((third, ACTIONS, WIDTH))
    mirror = slice(-2 * third, -third)
    next_state[mirror] = next_state[-third:] - third
    probability[mirror] = probability[-third:]
    rewards[mirror] = -rewards[-third:]
    next_state[-2 * third - 1] = [states - third, states - 2 * third, 0]
    probability[-2 * third - 1] = [0.5, 0.5, 0]
    case = Problem(next_state, probability, rewards, None, np.eye(states)[0], 0.999)
    policy = np.full((states, ACTIONS), 0.5)
    values = pj.exact_value(case.model(), Tabular(policy), per_state=True)
    assert_accurate(values, values_of(case, policy), values_of(gross(case), policy), tolerance=1e-6)


@pytest.mark.parametrize("states", [SMALL, LARGE])
def test_values_that_overflow_are_refused(states):
    case = badly_scaled(islands, states, 0.9, unit=2e23)
    with pytest.raises(ValueError, match="overflows float32"):
        pj.exact_value(case.model(), Tabular(policy_for(case)), per_state=True)
    with pytest.raises(ValueError, match="overflows float32"):
        pj.solve(case.model())
