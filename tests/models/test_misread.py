"""Slips that once gave a number. Each now gives the right one, or an error that names its cause."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj

HALVES = np.full((2, 1, 2), 0.5)


def value(step, init=lambda u: 0, policy=lambda state: 0, **options):
    model = pj.Simulator(init, step, 1.0, **options)
    return pj.evaluate(model, policy, pj.Scenarios(jax.random.key(0), 8, 5)).value


@pytest.mark.parametrize(
    ("step", "error", "cause"),
    [
        (lambda s, a, u: (s, 1.0, "no"), TypeError, "done must be .* not str"),
        (lambda s, a, u: (s, 1.0, (False, False)), TypeError, "done must be .* not tuple"),
        (lambda s, a, u: (s, {"profit": u}), TypeError, "reward must be .* not dict"),
        (lambda s, a, u: (s, None), TypeError, "reward must be .* not NoneType"),
        (lambda s, a, u: (s, u + 1j), TypeError, "reward must be .* not complex"),
        (lambda s, a, u: (s, False, 2.5), TypeError, "seem swapped"),
        (lambda s, a, u: (s, u > 2, s + 1), TypeError, "seem swapped"),
        (lambda s, a, u: (s, 0.0, 2.5), ValueError, "1 or 0"),
        (lambda s, a, u: (s, 0.0, u), ValueError, "1 or 0"),
        (lambda s, a, u: (s, 0.0, s + 3), ValueError, "1 or 0"),
        (lambda s, a, u: (s, 1.0, False, False, {}), TypeError, r"must return \(state, reward\)"),
    ],
)
def test_what_a_step_returns_is_not_misread(step, error, cause):
    with pytest.raises(error, match=cause):
        value(step)


@pytest.mark.parametrize("dtype", [bool, np.int32, np.float32])
def test_done_may_be_a_number_that_is_one_or_zero(dtype):
    assert value(lambda s, a, u: (s + 1, 1.0, (s >= 2).astype(dtype))) == 3


def test_an_own_models_done_and_reward_are_read_in_the_same_way(key):
    class Countdown(pj.AbstractModel):
        discount: float = 1.0
        draws = 0

        def init(self, noise):
            return 2

        def step(self, state, action, noise):
            return pj.Step(state - 1, 1, jnp.where(state == 0, 1, 0))

    assert pj.evaluate(Countdown(), lambda state: 0, pj.Scenarios(key, 8, 5)).value == 3


@pytest.mark.parametrize(
    "slip",
    [
        lambda big: pj.Simulator(lambda p, u: 0, lambda p, s, a, u: (s, p), parameters={"cash": big}),
        lambda big: pj.Simulator(lambda p, u: 0, lambda p, s, a, u: (s, p), parameters=np.array([1, big])),
        lambda big: pj.policies.Function(lambda cash, s: 0, big),
        lambda big: value(lambda s, a, u: (s, 1.0), init=lambda u: big),
        lambda big: value(lambda s, a, u: (big, 1.0)),
        lambda big: value(lambda s, a, u: (s, a), policy=lambda state: big),
    ],
    ids=["parameter", "array", "policy's parameter", "first state", "next state", "action"],
)
@pytest.mark.parametrize("big", [3_000_000_000, -(2**31) - 1, 1e39])
def test_a_number_that_does_not_fit_32_bits_is_refused(slip, big):
    with pytest.raises(ValueError, match="does not fit"):
        slip(big)


def test_large_integers_are_right_where_they_fit():
    assert value(lambda s, a, u: (s, 3_000_000_000)) == pytest.approx(15e9)
    assert value(lambda s, a, u: (jnp.uint32(3_000_000_000), s)) == pytest.approx(12e9)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="does not fit uint32"):
        value(lambda s, a, u: (jnp.uint32(1), s), init=lambda u: -1)
    with pytest.raises(ValueError, match="out of range"):
        value(lambda s, a, u: (s, 1.0), policy=lambda state: jnp.uint32(2**31), num_actions=2)
    with jax.enable_x64():
        assert value(lambda s, a, u: (s, s), init=lambda u: 3_000_000_000) == 15e9


@pytest.mark.parametrize(
    ("slip", "error", "cause"),
    [
        (lambda: pj.MDP(HALVES, 1.0, terminal=1), TypeError, "no list of states"),
        (lambda: pj.MDP(HALVES, 1.0, terminal=0), TypeError, "no list of states"),
        (lambda: pj.MDP(HALVES, 1.0, terminal=[1]), ValueError, "terminal must have shape"),
        (lambda: pj.POMDP(HALVES, np.eye(2), 1.0, terminal=1), TypeError, "no list of states"),
        (lambda: pj.MarkovGame(HALVES, np.ones((2, 1, 1)), terminal=1), TypeError, "no list of states"),
        (lambda: pj.MDP(HALVES, 1.0, cost=np.ones(2)), TypeError, "cost must be True or False"),
        (lambda: pj.MDP(HALVES, 1.0, cost=2.5), TypeError, "cost must be True or False"),
        (lambda: pj.MDP(HALVES, 1e-50), ValueError, "too small for float32"),
        (lambda: pj.MDP(HALVES, np.ma.array([1, 2], mask=[0, 1])), TypeError, "masked entries"),
        (lambda: pj.POMDP(pj.MDP(HALVES, 1.0), np.eye(2), None, discount=0.5), TypeError, "from_mdp"),
        (lambda: pj.POMDP(HALVES, np.eye(2), 1.0, bogus=1), TypeError, "bogus"),
        (lambda: pj.MarkovGame(pj.domains.tiger(), None, discount=0.5), TypeError, "transitions must hold numbers"),
        (lambda: pj.MarkovGame(HALVES, np.ones((2, 1, 1)), bogus=1), TypeError, "bogus"),
    ],
)
def test_a_models_arguments_are_not_misread(slip, error, cause):
    with pytest.raises(error, match=cause):
        slip()


def test_a_state_may_define_its_own_equality():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Place:
        x: jax.Array

        def __eq__(self, other):
            return jnp.array_equal(jnp.asarray(self.x), jnp.asarray(other.x))

    for _ in range(2):
        assert value(lambda s, a, u: (s, 1.0), init=lambda u: Place(jnp.zeros(2))) == 5


def aligned(values, dtype):
    """A copy at an address that lets JAX share its memory."""
    values = np.asarray(values, dtype)
    space = np.zeros(values.nbytes + 64, np.uint8)
    start = -space.ctypes.data % 64
    copy = space[start : start + values.nbytes].view(dtype).reshape(values.shape)
    copy[...] = values
    return copy


KEEPERS = {
    "dense": (lambda x: pj.MDP(x, x[..., 0], initial=x[0, 0]), HALVES, np.float32),
    "sparse": (lambda x: pj.MDP.from_successors(x, HALVES, 1.0), [[[0, 1]], [[0, 1]]], np.int32),
    "mask": (lambda x: pj.MDP(HALVES, 1.0, mask=x, terminal=x), [[True], [True]], bool),
    "random": (lambda x: pj.MDP(HALVES, pj.rewards.normal(x, x)), [1, 2], np.float32),
    "sensor": (lambda x: pj.POMDP(HALVES, x, 1.0), np.eye(2), np.float32),
    "simulator": (lambda x: pj.Simulator(abs, abs, parameters=x, reward_range=x), [1, 2], np.float32),
    "actions": (pj.policies.Deterministic, [1, 2], np.int32),
    "logits": (pj.policies.Softmax, [[1, 2]], np.float32),
    "table": (pj.policies.Tabular, [[0.5, 0.5]], np.float32),
    "controller": (lambda x: pj.policies.Controller(x[0], x), [[1, 0], [1, 1]], np.int32),
    "window": (lambda x: pj.policies.history_window(x, 1), [1, 2], np.int32),
    "vectors": (lambda x: pj.policies.AlphaVectors(pj.domains.tiger(), x, [0]), [[1, 2]], np.float32),
    "their actions": (lambda x: pj.policies.AlphaVectors(pj.domains.tiger(), [[1, 2]], x), [1], np.int32),
    "agent": (lambda x: pj.MedianPAC(4, 1, x, x, x), [1, 2], np.float32),
}


@pytest.mark.parametrize("kind", KEEPERS)
def test_changing_an_array_afterwards_changes_nothing_built_from_it(kind):
    build, values, dtype = KEEPERS[kind]
    given = aligned(values, dtype)
    built = build(given)
    given[...] = 0
    chex.assert_trees_all_equal(jax.tree.leaves(built), jax.tree.leaves(build(np.array(values, dtype))))
