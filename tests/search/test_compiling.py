"""A search compiles little, and is the same however it runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._search.noise import folded, normals
from pacjax.policies import Function, Softmax


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_noise_is_that_of_jax(x64):
    with jax.enable_x64(x64):
        key = jax.random.key(3)
        keys = jax.random.wrap_key_data(folded(jax.random.key_data(key), 7, np.arange(2)))
        assert keys[1] == jax.random.fold_in(jax.random.fold_in(key, 7), 1)
        shapes = [(5, 3), (), (0,), (200,)]
        drawn = jax.jit(lambda keys: normals(keys, shapes))(keys)
        for ours, own_key, shape in zip(drawn, jax.random.split(keys[1], 4), shapes, strict=True):
            np.testing.assert_allclose(ours[1], jax.random.normal(own_key, shape), rtol=1e-6)


def stall():
    def step(state, order, u):
        return state, -((order - u) ** 2)

    return pj.Simulator(lambda u: 0, step, 0.5, reward_range=(-100, 0)), Function(lambda w, s: jnp.tanh(w), 1.0)


@pytest.mark.slow
def test_scenarios_in_batches_give_the_steps_of_a_callers_loop(key):
    model, start = stall()
    plan = pj.Search(model, start, steps=8, n=100)
    _, history = jax.lax.scan(lambda state, _: plan.step(state), plan.init(key), length=8)
    found = pj.search(model, start, key, steps=8, n=100)
    np.testing.assert_allclose(found.history, history.T, rtol=1e-4)


@pytest.mark.slow
def test_other_sizes_and_delta_compile_nothing(key, compilations):
    river = pj.domains.river_swim(discount=0.5)
    for model, start in stall(), (river, Softmax(np.zeros((6, 2)))):
        pj.search(model, start, key, steps=10).summary()
        compilations.clear()
        found = pj.search(model, start, key, steps=33, n=200, delta=0.01)
        assert found.history.shape[1] == 33 and found.summary()
        assert not compilations
