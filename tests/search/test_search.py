import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure
from reference import problem
from scipy import sparse, special, stats

import pacjax as pj
from pacjax import methods
from pacjax.policies import Categorical, Deterministic, Function, Softmax, Tabular

TASK = problem(4, 2, 3, ends=0.1, discount=0.7)
MODEL = TASK.model()
LOGITS = np.random.default_rng(0).normal(size=(4, 2))


def regulator():
    def step(x, push, u):
        return x + push + 0.1 * pj.inverse_cdf.normal(u), x**2 + push**2

    return pj.Simulator(lambda u: 1.0, step, 0.5, cost=True)


def regulator_cost(gain):
    return (1 + gain**2) * 1.01 / (1 - 0.5 * (1 - gain) ** 2)


@pytest.mark.slow
def test_the_pathwise_gradient_is_the_exact_one_and_finds_the_riccati_gain(key):
    def feedback(gain):
        return Function(lambda gain, x: -gain * x, gain)

    scenarios = pj.Scenarios(key, 20_000, 20)
    gradient = jax.grad(lambda gain: methods.Pathwise.value(regulator(), feedback(gain), scenarios))(0.1)
    np.testing.assert_allclose(gradient, jax.grad(regulator_cost)(0.1), rtol=0.01)
    result = pj.search(regulator(), feedback(0.1), key, method=methods.Pathwise(optax.sgd(0.02)), restarts=2)
    assert abs(result.policy.parameters - (2**0.5 - 1)) < 0.02
    assert result.certificate is None and "reward_range" in str(result) and abs(result.gap) < 0.1


def assert_near(result, model, optimum):
    value = pj.exact_value(model, result.policy)
    assert value >= 0.99 * optimum and result.certificate.lower <= value <= result.certificate.upper


@pytest.mark.slow
def test_frozen_lake(key):
    lake = pj.from_gymnasium("FrozenLake8x8-v1")
    result = pj.search(lake, Softmax(np.zeros((64, 4))), key)
    # A stationary policy cannot hurry as time runs out, so the mark is the endless lake's best.
    assert_near(result, lake, pj.exact_value(lake, pj.solve(lake.with_time_limit(None)).policy))
    assert isinstance(result.policy, Softmax) and result.plot().lines and len(result.table()["best"]) == 300
    assert result.horizon == lake.time_limit and f"over {lake.time_limit} steps" in result.summary()


@pytest.mark.slow
def test_tiger_with_the_fewest_nodes_that_suffice(key):
    tiger = pj.domains.tiger()
    assert_near(pj.search(tiger, pj.policies.sample(tiger, key, 1, nodes=5)[0], key, delta=1e-4), tiger, 19.371)


def inventory_optimum():
    """Value iteration over the stock and both orders under way, for the default shop."""
    after = np.arange(41)[:, None] - np.arange(41)
    left = np.where(after >= 0, stats.poisson.pmf(after, 5), 0)
    left[:, 0] = 1 - left[:, 1:].sum(1)
    profit = (left * (6 * after - 0.2 * np.arange(41))).sum(1)
    shelf, coming, order = np.indices((41,) * 3)
    values = np.zeros((41, 41))  # by what is on the shelf after the delivery, and the order still under way
    for _ in range(250):
        later = np.einsum("sl,lco->sco", left, values[np.minimum(shelf + coming, 40), order])
        q = profit[:, None, None] - 10 * (order > 0) - 2 * order + 0.95 * later
        values = np.where((shelf + coming + order <= 40) | (order == 0), q, -np.inf).max(-1)
    return values[0, 0]


@pytest.mark.slow
def test_inventory_against_dynamic_programming(key):
    shop = pj.domains.inventory()
    result = pj.search(shop, Function(pj.domains.reorder_rule, (5, 15)), key, held_out=400_000)
    assert str(result.policy).startswith("Function(reorder_rule, (1")
    assert result.method == "cross-entropy" and result.policy.parameters[0].dtype == np.int32
    assert 0.99 * inventory_optimum() <= result.held_out_value and result.certificate.lower <= inventory_optimum()


@pytest.mark.slow
def test_queue_admission_against_its_truncated_tables(key):
    length, up = np.arange(30), 1.2 / 2.2
    down = (1 - up) * sparse.csr_array((np.ones(30), (length, np.maximum(length - 1, 0))), (30, 30))
    joined = sparse.csr_array((np.ones(30), (length, np.minimum(length + 1, 29))))
    rewards = np.stack([0 * length, up * np.maximum(9.0 - length, -10)], 1)
    tables = pj.from_sparse([down + up * sparse.eye_array(30), down + up * joined], rewards, 0.99)
    exact = pj.exact_value(tables, Deterministic(length < np.arange(8)[:, None]))
    limits = pj.policies.grid(lambda limit: Function(pj.domains.admission_rule, limit), np.arange(8))
    certificate = pj.certify(pj.domains.queue_admission(), limits, key, 4000)
    assert ((certificate.lower <= exact) & (exact <= certificate.upper)).all()


def test_garnet():
    model = pj.domains.garnet(6, 500, 3)
    assert (np.diff(model.next_state) > 0).all()
    assert stats.chisquare(np.unique(np.reshape(model.next_state, (-1, 3)), axis=0, return_counts=True)[1])[1] > 1e-3


@pytest.mark.slow
def test_a_network_balances_the_pole(key):
    pytest.importorskip("gymnax")
    result = pj.search(pj.from_gymnax("CartPole-v1"), Categorical(eqx.nn.MLP(4, 2, 16, 1, key=key)), key, held_out=500)
    assert result.certificate.lower > 475


@pytest.mark.slow
def test_fixed_scenarios_are_overfitted_and_the_gap_shows_it(key):
    moves = np.random.default_rng(0).dirichlet(np.ones(30), (30, 4))
    model = pj.MDP(moves, np.random.default_rng(1).integers(2, size=(30, 4, 30)), 0.9)
    start = Deterministic(np.zeros(30, int))
    result = pj.search(model, start, key, method=methods.CrossEntropy(), n=2, fresh=False, restarts=1, held_out=2000)
    assert isinstance(result.policy, Deterministic) and result.gap > 1
    assert result.certificate.lower <= pj.exact_value(model, result.policy) <= result.certificate.upper


def test_init_and_step_in_a_callers_loop_with_masks_and_costs(key):
    mask = np.array([[1, 1], [0, 1], [1, 0], [1, 1]], bool)
    model = pj.MDP(problem(4, 2).kernel()[0], LOGITS, 0.7, mask=mask, cost=True)
    search = pj.Search(model, Softmax(np.zeros((4, 2))), method=methods.ScoreFunction(), restarts=2, steps=100)
    state, values = jax.lax.scan(lambda state, _: search.step(state), search.init(key), length=100)
    assert values.shape == (100, 2) and values[-10:].mean() < values[:3].mean()
    np.testing.assert_allclose(
        pj.exact_value(model, search.policies(state, greedy=True)), pj.solve(model).value, rtol=0.02
    )


@pytest.mark.slow
def test_mixtures_with_a_line_search_under_jit(key):
    base = pj.policies.stack([pj.solve(MODEL).policy, Deterministic([0] * 4), Deterministic([1] * 4)])
    start = pj.policies.Mixture(base, [0.2, 0.4, 0.4])
    found = jax.jit(
        lambda key: pj.search(MODEL, start, key, method=methods.Exact(optax.lbfgs()), steps=10, held_out=9)
    )(key)
    np.testing.assert_allclose(found.training_value, pj.solve(MODEL).value, atol=1e-3)


@pytest.mark.slow
def test_evaluate_is_a_fitness_function_for_evosax(key):
    algorithms = pytest.importorskip("evosax.algorithms")
    strategy = algorithms.SNES(population_size=16, solution=jnp.zeros(1))
    settings = strategy.default_params

    def generation(state, key):
        ask, run, tell = jax.random.split(key, 3)
        gains, state = strategy.ask(ask, state, settings)
        policies = Function(lambda gain, x: -jnp.tanh(gain[0]) * x, gains, batch_ndim=1)
        return strategy.tell(
            tell, gains, pj.evaluate(regulator(), policies, pj.Scenarios(run, 64, 16)).value, state, settings
        )

    with jax.numpy_rank_promotion("allow"):  # as evosax needs
        state = jax.lax.scan(generation, strategy.init(key, jnp.zeros(1), settings), jax.random.split(key, 60))[0]
    assert abs(jnp.tanh(state.mean[0]) - (2**0.5 - 1)) < 0.05


def test_what_cannot_be_searched_is_refused(key):
    rule, shop = Function(pj.domains.reorder_rule, (5, 15)), pj.domains.inventory()
    for match, model, policy, options in [
        ("no parameters", shop, lambda shelf: 1, {}),
        ("Integer parameters", shop, rule, {"method": methods.Pathwise()}),
        ("need a tabular model", shop, rule, {"method": methods.Exact()}),
        ("pacjax.methods", MODEL, Softmax(LOGITS), {"method": optax.adam(0.1)}),
        ("piecewise constant", MODEL, Softmax(LOGITS), {"method": methods.Pathwise()}),
        ("no best", pj.domains.fishery(), pj.policies.Profile(*[Softmax(np.zeros((3, 2)))] * 2), {}),
        ("complex", regulator(), Function(lambda a, x: a.real, jnp.array(1j)), {}),
        ("draws its actions", regulator(), Function(lambda a, x: a, 1.0), {"method": methods.ScoreFunction()}),
    ]:
        with pytest.raises(TypeError, match=match):
            pj.search(model, policy, key, **options)


def fork(prize=1.0, **options):
    """Action 0 pays the prize and ends. Action 1 pays three times as much, but two steps later."""
    after = np.array([[3, 1], [2, 2], [3, 3], [3, 3]])[..., None]
    rewards = prize * np.array([[1, 0], [0, 0], [3, 3], [0, 0]])
    return pj.MDP.from_successors(after, np.ones(after.shape), rewards, 0.9, **options)


EVEN = Softmax(np.zeros((4, 2)))


@pytest.fixture(scope="module")
def found():
    return pj.search(fork(), EVEN, jax.random.key(0))


@pytest.mark.parametrize("prize", [1e-25, 1e25])
def test_the_unit_of_reward_does_not_matter(key, found, prize):
    scaled = pj.search(fork(prize), EVEN, key)
    np.testing.assert_allclose(scaled.history[0, -1] / prize, 3 * 0.9**2, rtol=1e-3)
    np.testing.assert_allclose(scaled.history[0, :10] / prize, found.history[0, :10], rtol=0.05)


def test_a_saturated_softmax_still_moves(key):
    result = pj.search(fork(), Softmax(np.tile([300.0, 0.0], (4, 1))), key)
    assert result.improved and result.training_value == pytest.approx(3 * 0.9**2)


def test_a_deterministic_table_of_probabilities_rules_nothing_out(key):
    def last_chances(start):
        search = pj.Search(fork(), Tabular(start), steps=40)
        state, _ = jax.lax.scan(lambda state, _: search.step(state), search.init(key), length=40)
        return search.policies(state).probabilities[0, 0]

    assert last_chances([[1, 0]] * 4)[1] > 0.9
    assert last_chances([[1, 0]] * 3 + [[0.5, 0.5]])[1] == 0


def test_a_model_without_rewards_returns_the_start_and_says_so(key):
    result = pj.search(fork(0.0), EVEN, key)
    assert not result.improved and "nothing better than its start" in result.summary()
    np.testing.assert_array_equal(result.policy.logits, EVEN.logits)


@pytest.mark.slow
def test_a_table_for_each_stage_reaches_the_optimum_under_a_time_limit(key):
    model = MODEL.with_time_limit(3)
    result = pj.search(model, pj.policies.NonStationary(Deterministic(np.zeros((3, 4), int))), key)
    assert result.history.shape == (1, 300)
    assert result.training_value == pytest.approx(TASK.initial @ TASK.optimal_q(3).max(-1), rel=1e-5)


def test_a_time_limit_changes_the_best_policy(key):
    result = pj.search(fork(time_limit=2), EVEN, key)
    assert result.horizon == 2 and result.training_value == pytest.approx(1) == result.held_out_value
    for horizon in None, 50:
        assert pj.Search(fork(time_limit=2), EVEN, method=methods.ScoreFunction(), horizon=horizon).horizon == 2


@pytest.mark.slow
def test_training_on_a_short_horizon_does_not_spoil_a_good_start(key):
    patient = Deterministic([1, 0, 0, 0])
    result = pj.search(fork(), patient, key, horizon=2)
    assert result.history[0, -1] == pytest.approx(1, abs=0.01) and not result.improved
    assert result.policy.actions[0] == 1 and result.held_out_value == pytest.approx(3 * 0.9**2)


def test_no_other_verb_gets_a_search_s_scenarios_from_its_key(key, found):
    search = pj.Search(fork(), EVEN, method=methods.ScoreFunction())
    everyone = [
        found.certificate.scenarios,
        search.scenarios(search.init(key)),
        pj.certify(fork(), found.policy, key).scenarios,
        pj.Scenarios(key, 1, 1),
    ]
    assert len({tuple(jax.random.key_data(scenarios.key).tolist()) for scenarios in everyone}) == len(everyone)


def test_the_printed_interval_holds_the_certified_one(key):
    result = pj.search(fork(10000.4 / 2.43), EVEN, key)
    lower, upper = map(float, re.search(r"interval is \[(\S+), (\S+)\]", result.summary()).groups())
    assert lower <= float(result.certificate.lower) <= 10000.4 <= float(result.certificate.upper) <= upper


@pytest.mark.slow
def test_a_vmapped_search_prints_and_plots(key, found):
    stack = jax.vmap(lambda key: pj.search(fork(), EVEN, key, steps=30))(jax.random.split(key, 2))
    np.testing.assert_allclose(stack.training_value, [found.training_value] * 2, rtol=1e-5)
    assert repr(stack).count("certified interval") == stack.summary().count("certified interval") == 2
    assert list(stack.table()) == ["search", "step", "best", "median"] and len(stack.table()["best"]) == 60
    assert len(stack.plot(Figure().add_subplot()).containers) == 2


def test_equal_optimisers_and_lambdas_compile_once_and_are_never_stale(key, compilations):
    settings = {}

    def step_once(rate, target):
        settings["target"] = target
        model = pj.Simulator(lambda u: 0, lambda s, a, u: (s, -((a - settings["target"]) ** 2)), 0.0)
        search = pj.Search(model, Function(lambda w, s: w, 0.0), method=methods.Pathwise(optax.sgd(rate)), restarts=1)
        return search.step(search.init(key))[0].parameters[0].item()

    assert step_once(0.25, 1.0) == 0.5
    compilations.clear()
    assert step_once(0.25, 1.0) == 0.5 and not compilations
    assert step_once(0.5, 1.0) == 1 and step_once(0.5, 3.0) == 3


@pytest.mark.parametrize("limit", [37, pytest.param(200, marks=pytest.mark.slow)])
def test_an_exact_step_under_a_time_limit_follows_the_true_gradient(key, limit):
    task = problem(4, 2, 3, ends=0.02, discount=0.99)

    def value(logits):
        return task.values([special.softmax(logits, -1)], limit)[0]

    search = pj.Search(task.model().with_time_limit(limit), Softmax(LOGITS), method=methods.Exact(optax.sgd(1.0)))
    state, values = search.step(search.init(key))
    slope = [(value(LOGITS + step) - value(LOGITS - step)) / 2e-5 for step in 1e-5 * np.eye(8).reshape(8, 4, 2)]
    np.testing.assert_allclose(values, value(LOGITS), rtol=1e-4)
    np.testing.assert_allclose(np.ravel(state.parameters[0] - LOGITS[None]), slope, atol=1e-3)
