"""A result depends on what the user's functions compute now, and equal functions share one program."""

import gc
import types

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._base import compiling
from pacjax._base.compiling import compiled, one_call
from pacjax._base.functions import Opaque, Pure

PRICE = 1.0
ONE = np.float32(1)


@compiled
def apply(function, x):
    return jax.lax.fori_loop(0, 1, lambda _, x: function(x), x)


def idle(observation):
    return 0


def value(model, policy=idle):
    return float(pj.evaluate(model, policy, pj.Scenarios(jax.random.key(0), 2, 1)).value)


class Callable:
    def __init__(self, read):
        self.read = read

    def __call__(self, x):
        return x * self.read()


HOLDERS = {
    "number": float,
    "NumPy scalar": np.float32,
    "JAX scalar": jnp.float32,
    "small array": lambda price: jnp.full(3, price),
    "large array": lambda price: jnp.full(5000, price),
    "large NumPy array": lambda price: np.full(5000, price),
}
FORMS = {
    "closure": lambda read: lambda x: x * read(),
    "object": Callable,
    "inner jit": lambda read: lambda x: jax.jit(lambda x: x * read())(x),
    "inner loop": lambda read: lambda x: jax.lax.fori_loop(0, 1, lambda _, x: x * read(), x),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_one_function_follows_what_it_reads(holder, form):
    settings = types.SimpleNamespace()
    function = Pure("function", FORMS[form](lambda: jnp.mean(settings.price)))
    for price in 1.0, 2.0, 1.0:
        settings.price = HOLDERS[holder](price)
        assert apply(function, ONE) == pytest.approx(price)


def test_an_array_that_changes_in_place():
    def reader(table):
        return Pure("function", lambda x: x * jnp.asarray(table, jnp.float32)[-1])

    for dtype in np.float32, np.float64:
        table = np.ones(5000, dtype)
        assert apply(reader(table), ONE) == 1
        table[-1] = 3
        assert apply(reader(np.ones(5000, dtype)), ONE) == 1
        assert apply(reader(table), ONE) == 3


def test_a_new_array_of_the_same_shape_compiles_nothing(key, compilations):
    def upper(prices):
        model = pj.Simulator(lambda u: 0, lambda s, a, u: (s + 1, prices[s]), 0.0, reward_range=(0, 3))
        return float(pj.certify(model, idle, key, 100, horizon=2).value)

    tables = [jnp.full(5000, price) for price in (1.0, 2.0)]
    assert upper(tables[0]) == pytest.approx(1)
    compilations.clear()
    assert upper(tables[1]) == pytest.approx(2)
    assert not compilations


class OwnModel(pj.AbstractModel):
    discount: float = 0.5
    draws = 0

    def init(self, noise):
        return 0

    def step(self, state, action, noise):
        return pj.Step(state, PRICE)


class OwnPolicy(pj.policies.AbstractPolicy):
    marker: jax.Array
    batch_shape = property(lambda self: self.marker.shape)

    def step(self, memory, observation, noise):
        return PRICE, None


def pays_action():
    return pj.Simulator(lambda u: 0.0, lambda s, a, u: (s, a))


READERS = {
    "step": lambda: value(pj.Simulator(lambda u: 0, lambda s, a, u: (s, PRICE))),
    "init": lambda: value(pj.Simulator(lambda u: PRICE, lambda s, a, u: (s, s))),
    "observe": lambda: value(pj.Simulator(lambda u: 0, lambda s, a, u: (s, a), observe=lambda s: PRICE), lambda o: o),
    "policy": lambda: value(pays_action(), lambda state: PRICE),
    "memory": lambda: value(pays_action(), pj.policies.Recurrent(lambda memory, state: (PRICE, memory), 0)),
    "function in parameters": lambda: value(pays_action(), pj.policies.Function(lambda f, s: f(), lambda: PRICE)),
    "policy on tables": lambda: value(pj.MDP(np.ones((1, 3, 1)), [[0, 1, 2]]), lambda state: int(PRICE)),
    "exact value": lambda: float(pj.exact_value(pj.MDP(np.ones((1, 3, 1)), [[0, 1, 2]]), lambda s: int(PRICE), 1)),
    "own model": lambda: value(OwnModel()),
    "own policy": lambda: value(pays_action(), OwnPolicy(jnp.zeros(()))),
}


@pytest.mark.parametrize("reader", READERS)
def test_every_part_sees_a_changed_global_and_compiles_an_equal_one_once(reader, monkeypatch, compilations):
    assert READERS[reader]() == 1
    compilations.clear()
    assert READERS[reader]() == 1
    assert not compilations
    monkeypatch.setitem(globals(), "PRICE", 2.0)
    assert READERS[reader]() == 2


def test_a_function_may_change_the_shape_of_the_state():
    for size in 2, 3:
        model = pj.Simulator(lambda u: jnp.ones(size), lambda s, a, u: (s, s @ jnp.ones(size)))  # noqa: B023
        assert value(model) == size


@pytest.mark.parametrize("calls", [20, pytest.param(1000, marks=pytest.mark.slow)])
def test_fresh_equal_lambdas_compile_once_and_keep_nothing(calls, compilations):
    def call():
        model = pj.Simulator(lambda u: 1.0, lambda s, a, u: (s, jax.nn.relu(a) + pj.inverse_cdf.poisson(u, 0 * s)))
        assert value(model, lambda state: 2 * state) == 2

    def kept():
        gc.collect()
        return len(compiling._traces.entries), len(compiling._programs.entries), len(jax.live_arrays())

    call()
    before = kept()
    compilations.clear()
    for _ in range(calls):
        call()
    assert not compilations
    assert all(now <= then for now, then in zip(kept(), before, strict=True))


@pytest.mark.parametrize(
    "effect",
    [
        lambda x: eqx.error_if(x, x < 0, "negative"),
        lambda x: (jax.debug.print("{}", x), x)[1],
        lambda x: jax.pure_callback(lambda x: x, jax.ShapeDtypeStruct((), x.dtype), x),
        lambda x: jax.checkpoint(jnp.abs)(x),
        lambda x: jnp.linalg.solve(x * jnp.eye(2), jnp.ones(2))[0],
        lambda x: x + 0 * jax.random.gamma(jax.random.key(0), x),
        lambda x: jnp.ones(2).at[0].max(x)[0],
    ],
    ids=["error_if", "print", "callback", "checkpoint", "solve", "random", "scatter"],
)
def test_callbacks_and_rules_that_each_trace_makes_anew_do_not_recompile(effect, compilations):
    assert apply(Pure("function", lambda x: effect(x)), ONE) == 1
    compilations.clear()
    assert apply(Pure("function", lambda x: effect(x)), ONE) == 1
    assert not compilations


def test_callbacks_with_other_closures_are_told_apart():
    def scaled(factor):
        shape = jax.ShapeDtypeStruct((), np.float32)
        return Pure("function", lambda x: jax.pure_callback(lambda x: np.float32(factor * x), shape, x))

    assert [apply(scaled(factor), ONE) for factor in (2, 3)] == [2, 3]


def test_a_changed_derivative_rule_is_seen():
    def with_slope(slope):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
        return Pure("function", lambda x: identity(x))

    inside = compiled(lambda function: jax.grad(lambda x: apply(function, x))(ONE))
    for slope in 2.0, 3.0:
        assert jax.grad(lambda x: apply(with_slope(slope), x))(ONE) == slope  # noqa: B023
        assert inside(with_slope(slope)) == slope


class TestTransformations(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_a_function_may_close_over_a_traced_value(self):
        @self.variant
        def slopes(prices):
            return jax.vmap(jax.grad(lambda price: apply(Pure("function", lambda x: x * price**2), ONE)))(prices)

        chex.assert_trees_all_close(slopes(jnp.array([1.0, 4.0])), jnp.array([2.0, 8.0]))


def test_one_function_in_two_places_does_not_hide_a_change_in_either():
    def scaled(factor):
        return Pure("function", lambda x: factor * x)

    both = compiled(lambda first, second: first(ONE) + 10 * second(ONE))
    same = scaled(1.0)
    assert both(same, same) == 11
    assert both(scaled(2.0), same) == 12
    assert both(same, scaled(2.0)) == 21


def test_a_function_in_the_result_is_the_one_that_was_passed():
    same = compiled(lambda tree: tree)
    for function in [lambda x, scale=scale: scale * x for scale in (1, 2)]:
        assert same({"policy": Pure("function", function)})["policy"].value is function


def test_an_unchanged_call_is_traced_once_and_opaque_code_once_a_verb():
    chex.clear_trace_counter()
    watched = compiled(chex.assert_max_traces(lambda function, x: function(x), n=1))
    for _ in range(3):
        assert watched(Pure("function", lambda x: x + 1), ONE) == 2

    traces = []
    opaque = compiled(lambda held, x: (traces.append(1), held.value(x))[1])
    held = Opaque(jnp.negative)
    verb = one_call(lambda: [opaque(held, ONE) for _ in range(3)])
    assert verb() == verb() == [-1] * 3
    assert len(traces) == 2


def test_settings_are_part_of_a_program():
    zero = compiled(lambda: jnp.zeros(()))
    for x64 in False, True:
        with jax.enable_x64(x64):
            assert zero().dtype == (np.float64 if x64 else np.float32)


def test_only_the_users_own_code_is_held_to_their_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        assert value(pj.domains.lottery()) == 1
        with pytest.raises(ValueError, match="rank_promotion"):
            value(pj.Simulator(lambda u: 0, lambda s, a, u: (s, (jnp.ones((2, 2)) + jnp.ones(2)).sum())))
