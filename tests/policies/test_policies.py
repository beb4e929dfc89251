import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, assert_refused, problem, random_policies
from scipy import special, stats

import pacjax as pj
from pacjax.policies import Categorical, Deterministic, Function, Mixture, NonStationary, Softmax, Tabular

CASE = problem()
TABLES = random_policies(4)
ACTIONS = TABLES.argmax(-1)
WEIGHTS = np.random.default_rng(0).dirichlet(np.ones(4), 3)


def as_simulator(model):
    """The same dynamics with the tables hidden, so that policies are stepped and not tabulated."""
    return pj.Simulator(model.init, lambda s, a, u: model.step(s, a, u)[:2], model.discount, noise=1, bits=True)


KINDS = {
    "tabular": lambda: (Tabular(TABLES), TABLES),
    "deterministic": lambda: (Deterministic(ACTIONS), np.eye(3)[ACTIONS]),
    "softmax": lambda: (Softmax(3 * TABLES), special.softmax(3 * TABLES, -1)),
    "function": lambda: (Function(lambda table, s: table[s], ACTIONS, batch_ndim=1), np.eye(3)[ACTIONS]),
    "categorical": lambda: (Categorical(lambda table, s: jnp.log(table[s]), TABLES, batch_ndim=1), TABLES),
    "mixture": lambda: (Mixture(Tabular(TABLES), WEIGHTS), np.tensordot(WEIGHTS, TABLES, 1)),
    "mixture of deterministic": lambda: (
        Mixture(Deterministic(ACTIONS), WEIGHTS, num_actions=3),
        np.tensordot(WEIGHTS, np.eye(3)[ACTIONS], 1),
    ),
    "different kinds": lambda: (
        pj.policies.stack([Tabular(TABLES[0]), Deterministic(ACTIONS[1]), lambda s: s % 3]),
        np.array([TABLES[0], np.eye(3)[ACTIONS[1]], np.eye(3)[np.arange(7) % 3]]),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_behaves_as_its_table(key, kind):
    (policies, tables), model, scenarios = KINDS[kind](), CASE.model(), pj.Scenarios(key, 30, 10)
    np.testing.assert_allclose(pj.exact_value(model, policies), CASE.values(tables), atol=1e-5)
    wanted = pj.returns(model, Tabular(tables), scenarios)
    np.testing.assert_allclose(pj.returns(model, policies, scenarios), wanted, atol=1e-5)
    np.testing.assert_allclose(pj.returns(as_simulator(model), policies, scenarios), wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["tabular", "deterministic", "categorical"])
def test_non_stationary(key, kind):
    stages, tables = KINDS[kind]()
    moves, rewards = CASE.kernel()
    where, value, values = CASE.initial, 0, []
    for t in range(300):
        joint = where[:, None] * tables[min(t, 3)]
        value, where = value + 0.9**t * (joint * rewards).sum(), np.einsum("sa,sat->t", joint, moves)
        values.append(value)
    model, policy = CASE.model(), NonStationary(stages)
    for horizon in 2, 9, None:
        assert pj.exact_value(model, policy, horizon) == pytest.approx(values[(horizon or 0) - 1], abs=1e-5)
    for either in model, as_simulator(model):
        assert_agrees(pj.evaluate(either, policy, pj.Scenarios(key, 20_000, 9)), values[8])


def test_a_users_own_policy_with_memory(key):
    class Cycle(pj.policies.AbstractPolicy):
        period: jax.Array

        @property
        def batch_shape(self):
            return self.period.shape

        def init(self, noise):
            return 0

        def step(self, memory, observation, noise):
            return memory % self.period, memory + 1

    actions = pj.rollout(CASE.model(), Cycle(jnp.array([2, 3])), pj.Scenarios(key, 1, 5)).actions
    np.testing.assert_array_equal(actions[:, 0], [[0, 1, 0, 1, 0], [0, 1, 2, 0, 1]])


def test_sampled_modules_act_as_each_does_alone(key):
    make = lambda key: eqx.nn.MLP("scalar", "scalar", 8, 1, key=key)  # noqa: E731
    model = pj.Simulator(lambda u: u, lambda x, a, u: (0.5 * x + a + u, -(x**2)))
    scenarios, singles = pj.Scenarios(key, 8, 6), [make(k) for k in jax.random.split(key, 3)]
    wanted = [pj.evaluate(model, one, scenarios).value for one in singles]
    for batch in pj.policies.sample(make, key, 3), pj.policies.stack(singles):
        assert isinstance(batch, Function)
        np.testing.assert_allclose(jax.jit(pj.evaluate)(model, batch, scenarios).value, wanted, rtol=1e-3)


def test_a_function_with_its_own_noise_is_independent_of_the_model(key):
    model = pj.Simulator(lambda u: 0.0, lambda x, a, u: (x, a[0] * a[1] * u))
    assert_agrees(pj.evaluate(model, Function(lambda x, u: u, noise=2), pj.Scenarios(key, 20_000, 1)), 1 / 8)


def test_grid(key):
    model = pj.Simulator(lambda u: 2.0, lambda x, a, u: (x, a))
    policies = pj.policies.grid(lambda a, b: Function(lambda p, x: p[0] * x + p[1], (a, b)), [1, 2], [0.0, 0.5, 1.0])
    np.testing.assert_allclose(pj.evaluate(model, policies, pj.Scenarios(key, 1, 1)).value, [[2, 2.5, 3], [4, 4.5, 5]])
    with pytest.raises(TypeError, match="closure"):
        pj.policies.grid(lambda a: lambda x: a * x, [1, 2])


def test_indexing_keeps_what_is_shared():
    mixtures = Mixture(Tabular(TABLES), WEIGHTS)
    assert len(mixtures) == len(list(mixtures)) == 3
    np.testing.assert_allclose(mixtures[-1].weights, WEIGHTS[2], rtol=1e-6)
    both = pj.policies.stack([mixtures[2], mixtures[0]])
    assert isinstance(both, Mixture) and both.base.value.batch_shape == (4,)
    np.testing.assert_array_equal(Deterministic(ACTIONS).reshape(2, -1)[:, 1].actions, ACTIONS[[1, 3]])
    with pytest.raises(IndexError):
        mixtures[3]


def test_enumeration_respects_the_mask_and_contains_the_optimum():
    case, mask = problem(4), np.array([[1, 1, 1], [0, 1, 0], [1, 0, 1], [1, 1, 1]], bool)
    model = pj.MDP.from_successors(case.next_state, case.probability, case.rewards, mask=mask)
    policies = pj.policies.enumerate_deterministic(model)
    np.testing.assert_array_equal(policies.actions, list(itertools.product(*map(np.flatnonzero, mask))))
    assert pj.exact_value(model, policies).max() == pytest.approx(float(pj.solve(model).value), abs=1e-5)
    with pytest.raises(ValueError, match=r"10\^15.1 deterministic policies"):
        pj.policies.enumerate_deterministic(pj.domains.jackpot_gridworld())


@pytest.mark.parametrize("concentration", [1.0, 0.3])
def test_sampled_rows_are_dirichlet(key, concentration):
    rows = pj.policies.sample(CASE.model(), key, 500, concentration=concentration).probabilities
    assert stats.kstest(rows[..., 1].ravel(), stats.beta(concentration, 2 * concentration).cdf).pvalue > 1e-3


def test_sampled_actions_are_uniform(key):
    actions = pj.policies.sample(CASE.model(), key, 500, deterministic=True).actions
    assert stats.chisquare(np.bincount(actions.ravel(), minlength=3)).pvalue > 1e-3


@pytest.mark.parametrize(("parts", "steps"), [(1, 3), (3, 4), (5, 2)])
def test_simplex_grid(parts, steps):
    counts = np.round(pj.policies.simplex_grid(parts, steps) * steps)
    assert len(np.unique(counts, axis=0)) == len(counts) == math.comb(steps + parts - 1, steps)
    assert (counts >= 0).all() and (counts.sum(1) == steps).all()


def test_bad_policies():
    assert_refused("of policy 0 in state 0 sum to 2", Tabular, 2 * TABLES)
    assert_refused("logit in state 0 is nan", Softmax, np.full((7, 3), np.nan))
    assert_refused("mixture weights 0 sum to 2", lambda w: Mixture(Tabular(TABLES), w), 2 * WEIGHTS)
    bad_base = lambda a: pj.exact_value(CASE.model(), Mixture(Deterministic(a), WEIGHTS))  # noqa: E731
    assert_refused(
        "Base policy 2: The action in state 0 is 9", bad_base, np.where(np.arange(4)[:, None] == 2, 9, ACTIONS)
    )
    with pytest.raises(TypeError, match="actions must hold integers"):
        Deterministic([0.5])
    with pytest.raises(ValueError, match="share their leading axes"):
        Function(lambda p, s: 0, (np.zeros(2), np.zeros(3)), batch_ndim=1)
    with pytest.raises(ValueError, match="too many"):
        pj.policies.simplex_grid(30, 100)
