"""Simulators beside their peers: populations of networks on gymnax, and the inventory model written the usual way."""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import HEADLINE, race, show, skipping

import pacjax as pj

KEY = jax.random.key(0)


def working_memory(function: Any) -> int:
    """What the compiled program needs beyond its arguments."""
    sizes = jax.jit(function).lower(KEY).compile().memory_analysis()
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes


def compare(ours: Any, theirs: Any, rounds: int) -> dict[str, str]:
    calls = {"eager": ours, "jit": jax.jit(ours), "peer": jax.jit(theirs)}
    first, best = race({name: partial(call, KEY) for name, call in calls.items()}, rounds)
    return {
        "pacjax, ms": f"{1e3 * best['eager']:,.1f}",
        "peer, ms": f"{1e3 * best['peer']:,.1f}",
        "× peer": f"{best['peer'] / best['eager']:.1f} ({best['peer'] / best['jit']:.1f})",
        "memory, MB": f"{working_memory(ours) / 1e6:,.1f}",
        "peer's": f"{working_memory(theirs) / 1e6:,.1f}",
        "first call, s": f"{first['eager']:.1f}",
    }


def population(name: str, count: int, n: int, hidden: int, rounds: int) -> dict[str, str]:
    """Beside gymnax's `population_rollout`."""
    import gymnax
    from gymnax.experimental import RolloutWrapper

    env, params = gymnax.make(name)
    actions, rng = getattr(env.action_space(params), "n", None), np.random.default_rng(0)
    shapes = (env.observation_space(params).shape[0], hidden), (hidden,), (hidden, actions or 1)
    weights = [jnp.asarray(rng.normal(size=(count, *shape)) / np.sqrt(shape[0]), jnp.float32) for shape in shapes]

    def network(weights: list[jax.Array], observation: jax.Array) -> jax.Array:
        output = jnp.tanh(observation @ weights[0] + weights[1]) @ weights[2]
        return output.argmax() if actions else output

    model, policies = pj.from_gymnax(env), pj.policies.Function(network, weights, batch_ndim=1)
    peer = RolloutWrapper(lambda weights, observation, key: network(weights, observation), env=env)

    def ours(key: jax.Array) -> jax.Array:
        return pj.evaluate(model, policies, pj.Scenarios(key, n, params.max_steps_in_episode), progress=False).value

    def theirs(key: jax.Array) -> Any:
        return peer.population_rollout(jax.random.split(key, n), weights)

    # With only the returns kept, the compiler drops gymnax's trajectories.
    lean = jax.jit(lambda key: theirs(key)[-1])
    first, best = race({"ours": partial(ours, KEY), "lean": partial(lean, KEY)}, rounds)
    np.testing.assert_allclose(ours(KEY).mean(), lean(KEY).mean(), rtol=0.1)
    row = {
        "Environment": name,
        "pacjax, ms": f"{1e3 * best['ours']:,.0f}",
        "gymnax with only returns, ms": f"{1e3 * best['lean']:,.0f}",
        "× gymnax": f"{best['lean'] / best['ours']:.1f}",
        "First call, s": f"{first['ours']:.1f}",
        "gymnax's, s": f"{first['lean']:.1f}",
    }
    if HEADLINE:
        return row
    whole = compare(ours, theirs, rounds)
    return row | {"× its whole rollout": whole["× peer"], "Memory, MB": whole["memory, MB"], "Its": whole["peer's"]}


def usual_inventory(levels: tuple[jax.Array, jax.Array], key: jax.Array) -> jax.Array:
    def step(carry: tuple[jax.Array, jax.Array], key: jax.Array) -> tuple[Any, jax.Array]:
        stock, pipeline = carry
        position = stock + pipeline.sum()
        order = jnp.clip(jnp.where(position <= levels[0], levels[1] - position, 0), 0, 40 - position)
        stock = stock + pipeline[0]
        sold = jnp.minimum(stock, jax.random.poisson(key, 5.0))
        profit = 6.0 * sold - 10.0 * (order > 0) - 2.0 * order - 0.2 * (stock - sold)
        return (stock - sold, jnp.append(pipeline[1:], order)), profit

    profits = jax.lax.scan(step, (0, jnp.zeros(2, int)), jax.random.split(key, 100))[1]
    return profits @ 0.95 ** jnp.arange(100)


def inventory(count: int, n: int, rounds: int) -> dict[str, str]:
    levels = tuple(jnp.sort(jax.random.randint(KEY, (2, count), 5, 41), 0))
    model, policies = pj.domains.inventory(), pj.policies.Function(pj.domains.reorder_rule, levels, batch_ndim=1)

    def ours(key: jax.Array) -> jax.Array:
        return pj.evaluate(model, policies, pj.Scenarios(key, n, 100), progress=False).value

    def theirs(key: jax.Array) -> jax.Array:
        return jax.vmap(jax.vmap(usual_inventory, (None, 0)), (0, None))(levels, jax.random.split(key, n)).mean(1)

    row = {"model": "inventory", "policies": f"{count:,}", "n": f"{n:,}"} | compare(ours, theirs, rounds)
    np.testing.assert_allclose(ours(KEY).mean(), jax.jit(theirs)(KEY).mean(), atol=3)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="*", default=["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "Acrobot-v1"])
    parser.add_argument("--scale", type=int, default=1, help="multiplies the number of scenarios")
    parser.add_argument("--rounds", type=int, default=2 if HEADLINE else 3)
    options = parser.parse_args()
    with skipping("gymnax, which needs jax < 0.12"):
        show("gymnax", [population(name, 256, 64 * options.scale, 32, options.rounds) for name in options.envs])
    if not HEADLINE:
        sizes = (256, 4096), (1, 100_000), (10_000, 128)
        show("inventory", [inventory(count, n * options.scale, options.rounds) for count, n in sizes])
