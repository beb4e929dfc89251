"""One key for everything: a chosen policy meets new scenarios, and calls stay repeatable."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from guarantees.shared import (
    MODEL,
    POLICIES,
    TWO_ARMS,
    coins,
    holds,
    scaled,
    walk,
)

import pacjax as pj
from pacjax._guarantees.keys import Purpose, key_for
from pacjax.policies import Deterministic, Function


def scenario_key(result):
    return tuple(jax.random.key_data(result.scenarios.key).tolist())


@pytest.mark.slow
def test_the_winner_of_a_certificate_is_covered_under_the_same_key(key):
    def step(state, mask, bits):  # Every mask is a fair coin.
        return state, jax.lax.population_count(bits & mask.astype(jnp.uint32)) % 2

    model = pj.Simulator(lambda u: 0, step, 0.0, reward_range=(0, 1), bits=True)
    masks = scaled(jnp.arange(1, 513))

    def winner_is_covered(key):
        winner = masks[int(pj.certify(model, masks, key, 500, horizon=1).value.argmax())]
        return holds(pj.certify(model, winner, key, 500, horizon=1), 0.5)

    assert sum(map(winner_is_covered, jax.random.split(key, 40))) >= 35


def test_scenarios_follow_the_batch_its_order_and_the_baseline_but_not_the_model(key):
    def drawn(policies, model=coins(), **options):  # noqa: B008
        return scenario_key(pj.certify(model, policies, key, 1000, **options))

    same = [drawn(TWO_ARMS), drawn(Deterministic(np.array([[0], [1]]))), drawn(TWO_ARMS, coins(3.0), delta=0.01)]
    others = [drawn(TWO_ARMS[::-1]), *(drawn(TWO_ARMS, baseline=arm) for arm in TWO_ARMS)]
    assert len(set(same)) == 1 and len({same[0], *others}) == 4


def test_functions_are_told_apart_by_what_they_compute_and_close_over(key):
    def drawn(policy):
        return tuple(jax.random.key_data(key_for(Purpose.CERTIFICATE, key, walk(), (Function(policy),))).tolist())

    def closure(value):
        return lambda x: (x + value).sum()

    class Own(pj.policies.AbstractPolicy):
        batch_shape = ()

        def step(self, memory, observation, noise):
            return settings["action"], memory

    values = [0.5, 0.25, np.array([0.5, 0.0]), np.array([0.0, 0.5]), jnp.array([0.5, 0.25])]
    functions = [
        *map(closure, values),
        lambda x: x - jnp.sin(x),
        lambda x: jnp.sin(x) - x,
        lambda x: x**2,
        lambda x: x**3,
    ]
    assert len(set(map(drawn, functions))) == len(functions)
    assert [drawn(closure(value)) for value in values] == list(map(drawn, functions[:5]))
    settings = {}
    keys = [key_for(Purpose.CERTIFICATE, key, walk(), (Own(),)) for settings["action"] in (0.5, 0.25, 0.5)]
    assert keys[0] == keys[2] != keys[1]
    on_tables = [key_for(Purpose.CERTIFICATE, key, coins(), (Function(lambda s, a=a: a),)) for a in (0, 1)]
    assert on_tables[0] != on_tables[1]


class TestTransformations(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_the_scenarios_are_those_behind_the_estimates(self):
        model, key = coins(), jax.random.key(0)
        result = self.variant(lambda policies: pj.certify(model, policies, key, 1000, horizon=16))(TWO_ARMS)
        assert scenario_key(result) == scenario_key(pj.certify(model, TWO_ARMS, key, 1000))
        means = pj.evaluate(model, TWO_ARMS, result.scenarios).value
        chex.assert_trees_all_close(result.value, means, rtol=1e-5)


def test_each_policy_under_vmap_has_the_scenarios_that_it_has_alone(key):
    def drawn(policy):
        return jax.random.key_data(key_for(Purpose.CERTIFICATE, key, MODEL, (policy,)))

    chex.assert_trees_all_equal(jax.vmap(drawn)(POLICIES), jnp.stack(list(map(drawn, POLICIES))))
    assert key_for(Purpose.RACE, key, MODEL, (POLICIES[0],)) != key_for(Purpose.CERTIFICATE, key, MODEL, (POLICIES[0],))
