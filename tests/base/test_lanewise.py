"""A program that is rewritten to run across the lanes computes what `vmap` does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from pacjax._base.hoisting import halves
from pacjax._base.lanewise import program as lanewise
from pacjax._base.programs import traced
from pacjax._base.sharing import computed_once

TABLE = np.arange(40.0, dtype=np.float32).reshape(10, 4)


@jax.custom_jvp
def rounded(x):
    return jnp.round(x)


rounded.defjvp(lambda primals, tangents: (rounded(*primals), *tangents))


def moves(x, i, w):
    square = x.reshape(2, 2)
    return (
        jnp.roll(x, 1),
        x[::-1],
        x[::2],
        square.T,
        lax.reshape(square, (4,), (1, 0)),
        jnp.stack([x[0], x[-1], 2.0]),
        jnp.concatenate([x[:0], x, w[0, :2]]),
        jnp.split(x, [1]),
        list(square),
        square[:, None] + square[None],
        jnp.tile(x, 2),
        jnp.pad(x, 1),
        w[1:, 3],
    )


def indexing(x, i, w):
    square = x.reshape(2, 2)
    return (
        x[i],
        x.at[i].add(1),
        x.at[i].set(7, mode="clip"),
        x.at[i].subtract(x[0]),
        x.at[i].max(0),
        x.at[1:].set(x[:-1]),
        square[i],
        square.at[i].set(x[:2]),
        square.at[1, i].add(3),
        square.at[:, i].set(0),
        lax.dynamic_slice(x, [i], [2]),
        lax.dynamic_update_slice(x, x[2:], [i]),
        jnp.asarray(TABLE)[i],
        w[i, 2],
        jax.nn.one_hot(i, 4),
    )


def sums(x, i, w):
    square = x.reshape(2, 2)
    gaps = jnp.where(x > 1, jnp.nan, jnp.round(x))
    hidden = x @ w
    return (
        (x.sum(), x.prod(), x.max(), square.min(0), square.sum(), (x > 0).any(), (square > 0).all(1)),
        (x.argmax(), gaps.argmax(), gaps.argmin(), (x > 0).argmax(), square.argmin(1), x[:1].argmax(), gaps.max()),
        (hidden.sum(), hidden.argmax(), hidden.reshape(2, 10).max(0), hidden.reshape(10, 2).argmax(1), x.cumsum()),
    )


def products(x, i, w):
    square = x.reshape(2, 2)
    hidden = jax.nn.relu(x @ w + w[0])
    return (
        (x @ x, square @ x[:2], x[:2] @ square, square @ square, square.T @ square, jnp.outer(x, x[:2])),
        (hidden @ w.T, w @ hidden, hidden @ hidden, square @ w[:2], jax.nn.softmax(hidden @ w.T)),
        (jnp.einsum("ij,ji", square, square), jnp.einsum("ij,ij->i", square, square), (x > 0) @ jnp.arange(4)),
    )


def control(x, i, w):
    return (
        lax.cond(i > 0, jnp.sin, jnp.negative, x),
        lax.fori_loop(0, i, lambda _, y: y / 2, x),
        jnp.sort(x),
        jax.random.uniform(jax.random.fold_in(jax.random.key(0), i), (2,)),
        rounded(x) * x,
    )


def across(function, x, i, w):
    """`x` changes from lane to lane, `i` with the scenario and `w` with the policy."""
    program, shapes = traced(function, x[0, 0], i[0], w[0])
    arguments = [lanewise.lanes_last(lanewise.taken_apart(x)), i[None], lanewise.lanes_last(w[:, None])]
    results = computed_once(lambda: lanewise.in_lanes(program.inlined().pruned(), arguments))
    return jax.tree.structure(shapes).unflatten([lanewise.lanes_first(value, x.shape[:2]) for value in results])


def mapped(function, x, i, w):
    return jax.vmap(jax.vmap(function, (0, 0, None)), (0, None, 0))(x, i, w)


def inputs(policies, n):
    rng = np.random.default_rng(0)
    indices = np.resize([1, -5, 0, 2, 3, 4, 9, -1, -3], n)
    return rng.normal(size=(policies, n, 4)).astype(np.float32), indices, rng.normal(size=(policies, 4, 20)).astype("f")


@pytest.mark.parametrize(
    "lanes", [(3, 9), pytest.param((1, 9), marks=pytest.mark.slow), pytest.param((3, 1), marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "function", [moves, *(pytest.param(f, marks=pytest.mark.slow) for f in (indexing, sums, products, control))]
)
def test_results_are_those_of_vmap(function, lanes):
    both = jax.jit(lambda *arguments: (across(function, *arguments), mapped(function, *arguments)))
    ours, theirs = map(jax.tree.leaves, both(*inputs(*lanes)))
    for number, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True, err_msg=f"result {number}")


@pytest.mark.slow
def test_derivatives_are_those_of_vmap_and_keep_a_users_own_rule():
    def function(x, i, w):
        return rounded(jax.nn.relu(x @ w) @ w.T).at[i].add(x[0]).sum() + jnp.sin(x) @ x + lax.stop_gradient(x[1])

    x, i, w = inputs(2, 9)
    ours, theirs = (
        jax.jit(jax.grad(lambda x, w, way=way: way(function, x, jnp.asarray(i), w).sum(), (0, 1)))(x, w)
        for way in (across, mapped)
    )
    assert np.abs(theirs[1]).max() > 1
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "size", "suits"),
    [
        (lambda x: jnp.tanh(x @ np.ones((4, 32))).sum() + jnp.sort(x), 4, True),
        (lambda x: jnp.sort(x @ np.ones((4, 32)))[:4], 4, False),
        (lambda x: x @ np.ones((4, 500)) @ np.ones((500, 4)), 4, False),
        (lambda x: x + 1, 100, False),
    ],
)
def test_large_arrays_are_left_to_vmap(function, size, suits):
    program, _ = traced(function, jnp.ones(size))
    assert lanewise.suits(program.inlined(), program.inputs) == suits


def test_a_sine_that_two_results_need_is_stored_and_a_sum_is_not():
    def barriers(shared):
        def both(x):
            return computed_once(lambda: (lambda y: (y * x, y - x))(shared(x)))

        return str(jax.make_jaxpr(both)(jnp.ones((2, 8)))).count("optimization_barrier")

    if jax.default_backend() == "cpu":
        assert barriers(jnp.sin) > 0
    assert barriers(lambda x: x + 1) == 0


def test_a_program_is_cut_where_its_own_argument_first_matters():
    @jax.jit
    def whole(own, shared):
        return own * jnp.exp(2 * shared), shared + 1, 3.0

    program = traced(whole, 1.0, 1.0)[0].inlined()
    cut = halves(program, own_count=1, most_bytes=16)
    np.testing.assert_allclose(cut.early.run([0.5]), [np.e, 1.5], rtol=1e-6)
    assert cut.late.run([2.0, 0.0, 5.0, 7.0]) == [10, 7, 3]
    uncut = halves(program, own_count=1, most_bytes=4)
    assert uncut.early.run([0.5]) == []
    assert uncut.late.run([2.0, 0.0]) == [2, 1, 3]
