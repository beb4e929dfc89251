"""The faster forms of tables must draw exactly what the plain ones do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._base.backend import on_cpu, take_across
from pacjax._sampling import crowd, distribution
from pacjax._simulate import shapes
from pacjax._simulate.lanes import Keep
from pacjax._simulate.load import Load, traits_of

pytestmark = pytest.mark.skipif(not on_cpu(), reason="these forms are for CPUs")

MANY = 10**6
TOP = 2**32 - 1
slow = pytest.mark.slow


def chances(rng, *shape):
    """With zeros anywhere in a row, and some entries of about 1e-9."""
    weights = rng.random(shape) * rng.choice([0, 1e-9, 1], shape, p=[0.3, 0.1, 0.6])
    weights[..., rng.integers(shape[-1])] += 0.01
    return weights / weights.sum(-1, keepdims=True)


def telling_bits(rng, thresholds):
    """Both extremes of the noise, and both sides of some thresholds."""
    some = rng.choice(np.ravel(thresholds), 100)
    return np.concatenate([[0, TOP], some, some - np.uint32(1)]).astype(np.uint32)


def columns_drawn(thresholds, bits):
    rows = np.reshape(thresholds, (-1, thresholds.shape[-1]))
    return np.stack([np.searchsorted(row, np.minimum(bits, TOP - 1), "right") for row in rows])


def in_each_lane(function, rows, bits):
    """As a tile maps it: over the scenarios within each policy, with a row for each lane."""
    lanes = np.broadcast_to(np.arange(rows, dtype=np.int32)[:, None], (rows, len(bits)))
    return jax.jit(jax.vmap(jax.vmap(function), (0, None)))(lanes, bits)


@pytest.mark.parametrize("width", [17, *(pytest.param(width, marks=slow) for width in (3, 5, 16, 33, 64, 88, 300))])
def test_guided_draws_are_the_inverse_cdf(width):
    rng = np.random.default_rng(width)
    law = distribution.checked(chances(rng, 3, 4, width), "row")
    guided = crowd.guided(law, MANY)
    assert guided is not law
    assert crowd.guided(law, 1) is law
    bits = telling_bits(rng, law.thresholds)
    expected = np.arange(12)[:, None] * width + columns_drawn(law.thresholds, bits)
    np.testing.assert_array_equal(in_each_lane(guided.draw, 12, bits), expected)


@pytest.mark.parametrize(
    ("states", "width", "reward_axes", "ends"),
    [
        (9, 3, 3, True),
        pytest.param(256, 2, 1, False, marks=slow),  # the most that fit a byte
        pytest.param(257, 2, 2, False, marks=slow),
        pytest.param(129, 4, 2, True, marks=slow),
        pytest.param(20, 16, 3, False, marks=slow),
        pytest.param(5, 40, 3, True, marks=slow),
    ],
)
def test_a_crowd_steps_by_the_tables(states, width, reward_axes, ends):
    rng = np.random.default_rng(states)
    shape = (states, 2, width)
    next_state = rng.integers(states, size=shape)
    next_state[0] = states - 1
    terminal = rng.random(shape) < 0.3 if ends else None
    mdp = pj.MDP.from_successors(next_state, chances(rng, *shape), rng.random(shape[:reward_axes]), terminal=terminal)
    form = mdp._for_crowd(MANY)
    bits = telling_bits(rng, mdp.moves.thresholds)
    step = in_each_lane(lambda row, word: form.step(row // 2, row % 2, word[None]), 2 * states, bits)

    def drawn(table):
        return np.take_along_axis(np.reshape(table, (-1, width)), columns_drawn(mdp.moves.thresholds, bits), 1)

    np.testing.assert_array_equal(step.state, drawn(mdp.next_state))
    np.testing.assert_array_equal(step.reward, drawn(mdp.outcome_reward))
    np.testing.assert_array_equal(step.done, drawn(mdp.terminal) if ends else None)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_take_across_under_each_kind_of_vmap(axes):
    tables = np.arange(15.0, dtype=np.float32).reshape(3, 5)
    indices = np.array([[4, 0], [1, 1], [2, 3]], np.int32)
    arguments = [array if axis == 0 else array[:1] for array, axis in zip((tables, indices), axes, strict=True)]
    given = [array if axis == 0 else array[0] for array, axis in zip(arguments, axes, strict=True)]
    np.testing.assert_array_equal(jax.jit(jax.vmap(take_across, axes))(*given), np.take_along_axis(*arguments, 1))


@pytest.mark.parametrize(
    ("states", "actions"),
    [
        (75, 3),
        *(pytest.param(*shape, marks=slow) for shape in [(1, 1), (512, 2), (16, 4), (128, 16), (41, 17), (7, 999)]),
    ],
)
def test_actions_in_words_are_the_table(states, actions):
    table = np.random.default_rng(states).integers(actions, size=states)
    table[-1] = actions - 1
    packed = pj.policies.Deterministic(table).packed(actions)
    assert not isinstance(packed, pj.policies.Deterministic)
    played, _ = jax.jit(jax.vmap(lambda state: packed.step(None, state, jnp.zeros(1, jnp.uint32))))(np.arange(states))
    np.testing.assert_array_equal(played, table)


def small_model(kind):
    rng = np.random.default_rng(0)
    moves = chances(rng, 7, 3, 7)
    if kind == "random rewards":
        return pj.MDP(moves, pj.rewards.normal(rng.random((7, 3, 7)), 1.0))
    if kind == "endings":
        return pj.MDP(moves, rng.random((7, 3, 7)), terminal=rng.random((7, 3, 7)) < 0.05)
    if kind == "hidden":
        return pj.POMDP(moves, chances(rng, 3, 7, 20), rng.random((7, 3)))
    return pj.MDP(moves, rng.random(7))


@slow
@pytest.mark.parametrize("kind", ["plain", "random rewards", "endings", "hidden"])
def test_a_long_job_of_many_policies_gives_the_returns_of_a_few(key, kind):
    model = small_model(kind)
    policies = pj.policies.sample(model, key, 300)
    if kind == "endings":
        policies = pj.policies.Deterministic(np.argmax(policies.probabilities, -1))
    scenarios = pj.Scenarios(key, 700, 50)
    load = Load(traits_of(model, policies, Keep.NOTHING), repetitions=1, policies=300, n=700, steps=50, common=True)
    assert shapes.reusable(load).crowd
    few = pj.returns(model, policies[-3:], scenarios)
    np.testing.assert_allclose(pj.returns(model, policies, scenarios)[-3:], few, rtol=2e-6, atol=2e-6)
    if kind == "plain":
        keys = jax.random.wrap_key_data(jax.random.key_data(key)[None])
        mapped = jax.jit(jax.vmap(lambda key: pj.returns(model, policies, pj.Scenarios(key, 700, 50))))(keys)
        np.testing.assert_allclose(mapped[0, -3:], few, rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("width", [5, pytest.param(70, marks=slow)])
def test_thresholds_on_the_host_are_those_in_a_program(width):
    table = chances(np.random.default_rng(width), 200, width).astype(np.float32)
    on_host = distribution.checked(table, "row {}")
    in_program = jax.jit(lambda rows: distribution.checked(rows, "row {}"))(table)
    # Without its optimisations, XLA rounds one product that it would else fuse.
    assert np.abs(np.asarray(on_host.thresholds, np.int64) - np.asarray(in_program.thresholds, np.int64)).max() <= 1
    np.testing.assert_array_equal(on_host.probability, in_program.probability)
