"""A new user's slips: the traceback must end with what to do, eagerly and under jit."""

import functools
import math
import random
import threading
import traceback

import beartype
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import errors

import pacjax as pj

RNG = np.random.default_rng(0)
FIXED = jax.random.key(1)


def shop(step=lambda stock, order, u: (stock + order, u), init=lambda u: 0, **options):
    return pj.Simulator(init, step, **{"discount": 1.0, "time_limit": 4} | options)


def one(stock):
    return 1


def value(key, model=None, policy=one, **options):
    return pj.evaluate(model or shop(), policy, pj.Scenarios(key, 8), **options).value


def stepping(step, **options):
    return lambda key: value(key, shop(step, **options))


def acting(policy, **options):
    return lambda key: value(key, shop(**options), policy)


def below(level, stock):
    return stock < level


def demand():
    return RNG.poisson(6.0)


class Own(pj.AbstractModel):
    reward: object = eqx.field(static=True)
    discount: float = 0.5
    draws = 1

    def init(self, noise):
        return 0

    def step(self, state, action, noise):
        return pj.Step(state, self.reward(state))


class Greedy(eqx.Module):
    def __call__(self, stock):
        return int(RNG.random() < 1e-9)


# Each is raised at a line of the user's: the call, the class of the error, and the advice.
IN_A_LINE = {
    "if": (stepping(lambda s, a, u: (s, 1.0 if s > 0 else 0.0)), errors.TracerBoolConversionError, "jnp.where"),
    "min": (acting(lambda stock: min(stock, 3)), errors.TracerBoolConversionError, "jnp.minimum"),
    "int": (stepping(lambda s, a, u: (int(s), u)), errors.ConcretizationTypeError, "x.astype(int)"),
    "math": (stepping(lambda s, a, u: (s, math.exp(u))), errors.ConcretizationTypeError, "jnp in place of math"),
    "numpy": (stepping(lambda s, a, u: (s, np.exp(u))), errors.TracerArrayConversionError, "jnp in place of np"),
    "numpy table": (acting(lambda stock: np.arange(9)[stock]), errors.TracerArrayConversionError, "jnp.asarray(table)"),
    "list": (acting(lambda stock: [1, 2][stock]), errors.TracerIntegerConversionError, "jnp.asarray(values)[i]"),
    "dictionary": (acting(lambda stock: {0: 1}[stock]), TypeError, "jnp.asarray(values)[i]"),
    "size": (stepping(lambda s, a, u: (s, jnp.ones(s).sum())), TypeError, "use the largest size"),
    "arange": (stepping(lambda s, a, u: (s, jnp.arange(s).sum())), errors.ConcretizationTypeError, "the largest size"),
    "slice": (stepping(lambda s, a, u: (s, u[:s].sum()), noise=3), IndexError, "use the largest size"),
    "mask": (stepping(lambda s, a, u: (s, u[u > 0.5].sum()), noise=3), IndexError, "use the largest size"),
    "scalar u": (stepping(lambda s, a, u: (s, u[0])), IndexError, "noise=2"),
    "short u": (stepping(lambda s, a, u: (s, u[2]), noise=2), IndexError, "Raise noise="),
    "u for a key": (stepping(lambda s, a, u: (s, jax.random.normal(u))), TypeError, 'pass noise="key"'),
    "a key for u": (stepping(lambda s, a, u: (s, u < 0.5), noise="key"), TypeError, "with jax.random"),
    "no action": (acting(lambda stock: None), TypeError, "return its action"),
    "own class": (lambda key: value(key, Own(lambda s: max(s, 1))), errors.TracerBoolConversionError, "jnp.maximum"),
    "key and n": (lambda key: pj.evaluate(shop(), one, key, 8), TypeError, "pj.Scenarios(key, n, horizon)"),
    "n by name": (lambda key: pj.returns(shop(), one, key, n=8), TypeError, "pj.Scenarios(key, n, horizon)"),
}

# These are about a whole function, so the message says where it is.
DRAW = "pj.inverse_cdf.poisson(u, 6.0)"
IN_A_FUNCTION = {
    "np.random": (stepping(lambda s, a, u: (s, np.random.normal())), ValueError, DRAW),
    "random": (acting(lambda stock: random.random() < 1e-9), ValueError, DRAW),
    "a generator": (stepping(lambda s, a, u: (s, demand())), ValueError, DRAW),
    "a new generator": (stepping(lambda s, a, u: (s, np.random.default_rng().poisson(6.0))), ValueError, DRAW),
    "a jitted step": (stepping(jax.jit(lambda s, a, u: (s, demand()))), ValueError, DRAW),
    "a random start": (lambda key: value(key, shop(init=lambda u: demand())), ValueError, DRAW),
    "a fixed key": (stepping(lambda s, a, u: (s, jax.random.normal(FIXED))), ValueError, 'Pass noise="key"'),
    "a new key": (stepping(lambda s, a, u: (s, jax.random.poisson(jax.random.PRNGKey(0), a))), ValueError, "noise="),
    "step without u": (stepping(lambda s, a: (s, 1.0)), TypeError, "must take (state, action, u)"),
    "init without u": (lambda key: value(key, shop(init=lambda: 0)), TypeError, "must take (u)"),
    "unused parameters": (lambda key: value(key, shop(parameters=2.0)), TypeError, "must take (parameters, u)"),
    "no parameters": (acting(below), TypeError, "pj.policies.Function(function, parameters)"),
    "step's order": (stepping(lambda key, state, action: (state, 1.0)), TypeError, "(state, action, u). Put"),
    "policy's order": (acting(pj.policies.Function(lambda s, params: s < params, 2)), TypeError, "in that order"),
}

SOLD = shop(lambda s, a, u: (s, 1.0, {"sold": u}))
ELSEWHERE = {
    "a module's draw": (acting(Greedy()), ValueError, DRAW),
    "own class's draw": (lambda key: value(key, Own(lambda s: demand())), ValueError, DRAW),
    "no reward": (stepping(lambda s, a, u: s), TypeError, "`return state, reward`"),
    "a growing state": (stepping(lambda s, a, u: ({"stock": s}, u)), ValueError, "Start it with every entry"),
    "a seed": (lambda key: pj.Scenarios(0, 8), TypeError, "jax.random.key(seed)"),
    "a key alone": (lambda key: pj.evaluate(shop(), one, key), TypeError, "pj.Scenarios(key, 1000)"),
    "policy first": (lambda key: pj.evaluate(one, shop(), pj.Scenarios(key, 8)), TypeError, "Pass the model before"),
    "a list": (acting([one, one]), TypeError, "pj.policies.stack(policies)"),
    "stacked": (acting(pj.policies.Function(below, np.arange(3))), ValueError, "batch_ndim=1"),
    "stacked indices": (acting(pj.policies.Function(below, np.arange(3)), num_actions=2), TypeError, "batch_ndim=1"),
    "no range": (lambda key: pj.certify(shop(), one, key, n=8), ValueError, "Give the Simulator a reward_range"),
    "no horizon": (acting(one, time_limit=None), ValueError, "pass horizon="),
    "a traced n": (lambda key: jax.jit(lambda n: pj.Scenarios(key, n))(8), TypeError, "static_argnames"),
    "a traced race": (lambda key: jax.jit(lambda k: pj.select(shop(), one, k, epsilon=1))(key), TypeError, "outside"),
    "(A, S, S)": (lambda key: pj.MDP(np.ones((2, 3, 3)) / 3, np.ones((3, 2)), 0.9), ValueError, "transpose(1, 0, 2)"),
    "a metric": (lambda key: value(key, SOLD, measures=pj.measures.Mean("sould")), ValueError, "mean 'sold'?"),
}

SLIPS = IN_A_LINE | IN_A_FUNCTION | ELSEWHERE
eagerly_and_jitted = pytest.mark.parametrize("jitted", [False, True], ids=["eager", "jit"])


def failure(call, key, jitted, kind):
    """The error, and the lines of its traceback. Only the user's own jit may add JAX's footer of two lines."""
    with pytest.raises(kind) as caught:
        jax.block_until_ready(jax.jit(call)(key) if jitted else call(key))
    lines = "".join(traceback.format_exception(caught.value)).splitlines()
    if jitted and "JAX_TRACEBACK_FILTERING" in lines[-1]:
        del lines[-2:]
    return caught.value, lines


@eagerly_and_jitted
@pytest.mark.parametrize("slip", SLIPS)
def test_the_last_line_says_what_to_do(slip, jitted, key):
    call, kind, advice = SLIPS[slip]
    error, lines = failure(call, key, jitted or "traced" in slip, kind)
    assert advice in lines[-1]
    assert advice in str(error)
    if slip in IN_A_FUNCTION:
        assert f"({__file__}, line " in lines[-1]
    if slip in IN_A_LINE and "Scenarios" not in advice:  # The tests' type checks stand between a call and its verb.
        assert any(f'File "{__file__}"' in line for line in lines[-6:])


@pytest.mark.slow
@eagerly_and_jitted
def test_an_action_out_of_range(jitted, key):
    _, lines = failure(acting(one, num_actions=1), key, jitted, (ValueError, errors.JaxRuntimeError))
    assert "Make the policy return" in lines[-1]


def test_a_branch_in_the_function_of_a_grid():
    with pytest.raises(errors.TracerBoolConversionError, match=r"jnp\.maximum"):
        pj.policies.grid(lambda level: pj.policies.Function(below, max(level, 1)), range(3))


def traces(step, **options):
    """Whether a simulation of this step can be traced."""
    return jax.eval_shape(stepping(step, **options), jax.random.key(0)).shape == ()


def test_constants_that_were_once_drawn_are_allowed():
    table = functools.cache(lambda: RNG.random(3))

    def seeded(generator=RNG):
        return (np.random.default_rng(3) if generator else np.random.default_rng()).random()

    assert traces(lambda s, a, u: (s, u * table().sum() * seeded()))
    assert traces(lambda s, a, u: (s, u * jax.random.normal(FIXED)))
    assert traces(lambda s, a, u: (jax.random.split(s)[0], jax.random.normal(s)), init=lambda u: FIXED)


def test_other_arrays_than_u_follow_jaxs_rule_for_indices():
    assert traces(lambda s, a, u: (s, u[-1] + jnp.ones(2)[2]), noise=2)


def test_u_may_name_the_action():
    assert traces(lambda state, u, w: (state + u, w))


def test_another_threads_draws_are_not_blamed_on_the_step():
    stop = threading.Event()

    def draw():
        while not stop.wait(1e-4):
            random.random()

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        assert traces(lambda s, a, u: (s, jnp.sin(u)))
    finally:
        stop.set()
        thread.join()


def test_a_policy_that_is_not_traced_may_draw_as_it_likes():
    policy = pj.policies.Function(lambda stock: RNG.integers(1_000_000))
    assert int(policy.act(0, None)) != int(policy.act(0, None))


def test_a_type_checkers_draws_are_no_slip(key):
    @beartype.beartype
    def step(state: list[jax.Array], action, u):
        return state, 1.0

    assert value(key, shop(step, init=lambda u: [0, 0])) == 4
