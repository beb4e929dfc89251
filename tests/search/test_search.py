import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import problem
from scipy import sparse, stats

import pacjax as pj
from pacjax import methods
from pacjax.policies import Categorical, Controller, Deterministic, Function, Recurrent, Softmax

TASK = problem(4, 2, 3, ends=0.1, discount=0.7)
MODEL, TIGER = TASK.model(), pj.domains.tiger(discount=0.7)
RNG = np.random.default_rng(0)
LOGITS, soft = RNG.normal(size=(4, 2)), jax.nn.softmax


def test_the_exact_gradient_is_that_of_finite_differences():
    def value(logits):
        return TASK.values([np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)])[0]

    steps = 1e-5 * np.eye(8).reshape(8, 4, 2)
    wanted = [(value(LOGITS + step) - value(LOGITS - step)) / 2e-5 for step in steps]
    gradient = jax.grad(lambda x: methods.Exact.value(MODEL, Softmax(x), None))(LOGITS)
    np.testing.assert_allclose(gradient.ravel(), wanted, atol=1e-5)


def last_observation(x):
    """A recurrent policy, and the controller that does the same on the tiger problem."""
    return Recurrent(lambda x, memory, seen: (memory + x[seen], 0 * memory), jnp.zeros(3), x, logits=True)


SCORED = {
    "softmax": (MODEL, (4, 2), Softmax, None),
    "network": (MODEL, (4, 2), lambda x: Categorical(lambda x, s: jnp.tanh(x[s]), x), None),
    "stages": (MODEL, (2, 4, 2), lambda x: pj.policies.NonStationary(Softmax(x)), None),
    "controller": (
        TIGER,
        (16,),
        lambda x: Controller(soft(x[:6].reshape(2, 3)), soft(x[6:14].reshape(2, 2, 2)), soft(x[14:])),
        None,
    ),
    "recurrent": (TIGER, (3, 3), last_observation, Softmax),
    "profile": (pj.domains.fishery(discount=0.7), (2, 3, 2), lambda x: pj.policies.Profile(*map(Softmax, x)), None),
}


@pytest.mark.parametrize("kind", SCORED)
def test_the_score_function_gradient_is_the_exact_one(key, kind):
    model, shape, make, twin = SCORED[kind]
    x = jnp.asarray(np.random.default_rng(1).normal(size=shape))
    exact = jax.jit(jax.grad(lambda x: pj.exact_value(model, (twin or make)(x), 10).ravel()[0]))(x)

    def estimate(key):
        return jax.grad(lambda x: pj.score_function_value(model, make(x), pj.Scenarios(key, 500, 10)).ravel()[0])(x)

    samples = np.asarray(jax.lax.map(estimate, jax.random.split(key, 100)))
    np.testing.assert_array_less(np.abs(samples.mean(0) - exact), 4.5 * samples.std(0) / 10 + 1e-5)
    assert samples.std(0).max() / 10 < 0.05 * np.abs(exact).max()


def regulator():
    def step(x, push, u):
        return x + push + 0.1 * pj.inverse_cdf.normal(u), x**2 + push**2

    return pj.Simulator(lambda u: 1.0, step, 0.5, cost=True)


def regulator_cost(gain):
    return (1 + gain**2) * 1.01 / (1 - 0.5 * (1 - gain) ** 2)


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


def test_frozen_lake(key):
    lake = pj.from_gymnasium("FrozenLake8x8-v1")
    result = pj.search(lake, Softmax(np.zeros((64, 4))), key)
    assert_near(result, lake, pj.solve(lake).value)
    assert isinstance(result.policy, Softmax) and result.plot().lines and len(result.table()["best"]) == 300


def test_tiger_with_the_fewest_nodes_that_suffice(key):
    tiger = pj.domains.tiger()
    assert_near(pj.search(tiger, pj.policies.sample(tiger, key, 1, nodes=5)[0], key), tiger, 19.371)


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


def test_inventory_against_dynamic_programming(key):
    shop = pj.domains.inventory()
    result = pj.search(shop, Function(pj.domains.reorder_rule, (5, 15)), key, held_out=100_000)
    assert str(result.policy).startswith("Function(reorder_rule, (1")
    assert result.method == "cross-entropy" and result.policy.parameters[0].dtype == np.int32
    assert 0.99 * inventory_optimum() <= result.held_out_value and result.certificate.lower <= inventory_optimum()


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


def test_a_network_balances_the_pole(key):
    pytest.importorskip("gymnax")
    result = pj.search(pj.from_gymnax("CartPole-v1"), Categorical(eqx.nn.MLP(4, 2, 16, 1, key=key)), key, held_out=500)
    assert result.certificate.lower > 475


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


def test_mixtures_with_a_line_search_under_jit(key):
    base = pj.policies.stack([pj.solve(MODEL).policy, Deterministic([0] * 4), Deterministic([1] * 4)])
    start = pj.policies.Mixture(base, [0.2, 0.4, 0.4])
    found = jax.jit(
        lambda key: pj.search(MODEL, start, key, method=methods.Exact(optax.lbfgs()), steps=10, held_out=9)
    )(key)
    np.testing.assert_allclose(found.training_value, pj.solve(MODEL).value, atol=1e-3)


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
        ("draws its actions", regulator(), Function(lambda a, x: a, 1.0), {"method": methods.ScoreFunction()}),
    ]:
        with pytest.raises(TypeError, match=match):
            pj.search(model, policy, key, **options)
