import functools
import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import problem, random_policies
from scipy import stats

import pacjax as pj
from pacjax.policies import Deterministic, Function, Mixture, NonStationary, Recurrent, Tabular

CASE = problem()
TABLES = random_policies(4)
ACTIONS = TABLES.argmax(-1)
WEIGHTS = np.random.default_rng(0).dirichlet(np.ones(4), 3)


@pytest.mark.slow
def test_sampled_modules_act_as_each_does_alone(key):
    make = lambda key: eqx.nn.MLP("scalar", "scalar", 8, 1, key=key)  # noqa: E731
    model = pj.Simulator(lambda u: u, lambda x, a, u: (0.5 * x + a + u, -(x**2)))
    scenarios, singles = pj.Scenarios(key, 8, 6), [make(k) for k in jax.random.split(key, 3)]
    wanted = [pj.evaluate(model, one, scenarios).value for one in singles]
    for batch in pj.policies.sample(make, key, 3), pj.policies.stack(singles):
        assert isinstance(batch, Function)
        np.testing.assert_allclose(jax.jit(pj.evaluate)(model, batch, scenarios).value, wanted, rtol=1e-3)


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


def test_enumeration_skips_masked_actions():
    model = pj.MDP(np.full((2, 2, 2), 0.5), 0.0, mask=[[True, True], [False, True]])
    assert pj.policies.enumerate_deterministic(model).actions.tolist() == [[0, 1], [1, 1]]


@pytest.mark.slow
def test_enumeration_respects_the_mask_and_contains_the_optimum():
    case, mask = problem(4), np.array([[1, 1, 1], [0, 1, 0], [1, 0, 1], [1, 1, 1]], bool)
    model = pj.MDP.from_successors(case.next_state, case.probability, case.rewards, mask=mask)
    policies = pj.policies.enumerate_deterministic(model)
    np.testing.assert_array_equal(policies.actions, list(itertools.product(*map(np.flatnonzero, mask))))
    assert pj.exact_value(model, policies).max() == pytest.approx(float(pj.solve(model).value), abs=1e-5)
    with pytest.raises(ValueError, match=r"10\^15.1 deterministic policies"):
        pj.policies.enumerate_deterministic(pj.domains.jackpot_gridworld())


@pytest.mark.parametrize("concentration", [1.0, pytest.param(0.3, marks=pytest.mark.slow)])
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
    with pytest.raises(ValueError, match="too many"):
        pj.policies.simplex_grid(30, 100)


class Above:
    def __init__(self, level):
        self.level = level

    def __call__(self, x):
        return x > self.level

    def method(self, x):
        return x > self.level


class Static(eqx.Module):
    inner: object = eqx.field(static=True)

    def __call__(self, x):
        return self.inner(x)


def nested(level):
    def inner(x):
        return x > level

    return lambda x: inner(x)


HIDING_PLACES = {
    "nested closure": nested,
    "object": Above,
    "method": lambda level: Above(level).method,
    "object in a closure": lambda level: (lambda rule: lambda x: rule(x))(Above(level)),
    "partial": lambda level: functools.partial(jnp.less, level),
    "jitted closure": lambda level: jax.jit(lambda x: x > level),
    "static field": lambda level: Static(nested(level)),
    "first memory": lambda level: Recurrent(lambda memory, x: (memory, memory), level),
    "base of a mixture": lambda level: Mixture(Deterministic(jnp.stack([level, level])[:, None]), [0.5, 0.5]),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_what_varies_is_never_dropped(place):
    with pytest.raises(TypeError, match="cannot be batched"):
        pj.policies.grid(HIDING_PLACES[place], [0, 1])


def test_a_sampled_closure_is_refused(key):
    with pytest.raises(TypeError, match="cannot be batched"):
        pj.policies.sample(lambda key: nested(jax.random.normal(key)), key, 2)


def test_randomness_that_ignores_the_key_is_refused(key):
    generator = np.random.default_rng(0)
    with pytest.raises(TypeError, match="same arguments"):
        pj.policies.sample(lambda key: Deterministic(generator.integers(9, size=20)), key, 2)
    with pytest.raises(TypeError, match="for a model"):
        pj.policies.sample(lambda key: Deterministic([0]), key, 2, deterministic=True)


def test_a_closure_may_hold_what_does_not_vary():
    def second_action(scale):
        rules = pj.policies.grid(lambda level: Function(lambda level, x: scale * level, level), [1.0, 2.0])
        return rules[1].act(0, None)

    assert second_action(3.0) == 6
    assert jax.jit(jax.vmap(second_action))(jnp.array([3.0, 4.0])).tolist() == [6, 8]


@pytest.mark.parametrize("axis", [[1, 2**31], np.array([2**32], np.uint64), [1e39], [1e9, 1e9 + 1]])
def test_a_grid_axis_keeps_its_values(axis):
    with pytest.raises(ValueError, match="x64"):
        pj.policies.grid(lambda level: Function(jnp.less, level), axis)


def test_equal_fresh_lambdas_stack_array_by_array():
    def make(level, offset):
        return Recurrent(lambda level, memory, x: (level + offset, memory), 0, level)

    batch = pj.policies.stack([make(level, 10) for level in range(3)])
    assert batch.cell.parameters.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="alike"):
        pj.policies.stack([make(0, 10), make(0, 20)])


def test_lambdas_that_have_captured_other_values_stay_apart():
    batch = pj.policies.stack([nested(level) for level in (0, 5)])
    no_noise = jnp.zeros(0, jnp.uint32)
    assert [bool(member.act(jnp.int32(3), no_noise)) for member in batch] == [True, False]


def test_stages_stack_with_other_lengths_and_with_memoryless_policies(key):
    model = pj.MDP(np.ones((1, 3, 1)), [[0, 1, 2]], 1.0, time_limit=4)
    members = [
        NonStationary(Deterministic([[2], [0], [1]])),
        lambda state: 2,
        NonStationary(Tabular([[[0, 1, 0]], [[1, 0, 0]]])),
    ]
    batch = pj.policies.stack(members)
    np.testing.assert_allclose(pj.exact_value(model, batch), [4, 8, 1], rtol=1e-6)
    hidden = pj.Simulator(lambda u: 0, lambda state, action, u: (state, 0.0))
    actions = pj.rollout(hidden, batch, pj.Scenarios(key, 1, 4)).actions
    assert actions[:, 0].tolist() == [[2, 0, 1, 1], [2, 2, 2, 2], [1, 0, 0, 0]]
    with pytest.raises(TypeError, match="with_time_limit"):
        Mixture(batch, [1, 0, 0])


def test_stacking_does_not_wrap_or_round_integers():
    for large, other in (np.uint32(2**31), np.int32(0)), (2**24 + 1, 0.5):
        with pytest.raises(ValueError, match="cannot hold"):
            pj.policies.stack([Function(jnp.less, large), Function(jnp.less, other)])
    assert pj.policies.stack([Function(jnp.less, 1), Function(jnp.less, 2.5)]).parameters.tolist() == [1, 2.5]
