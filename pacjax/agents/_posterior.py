"""Draws from a model's posterior. Its transitions take time that grows with S, and not with its square.

Under `vmap`, XLA:CPU vectorises only along an array's last axis, so the draws are made in flat arrays.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from pacjax._base.backend import stage
from pacjax._sampling import hashing
from pacjax.agents._experience import Experience

_ATOMS = 6
"""Stopping there leaves every mean exact, and adds at most 3^-5 = 0.4% to a variance."""


def draw_transitions(seen: Experience, key: PRNGKeyArray) -> tuple[Int[Array, "K S A"], Float[Array, "K S A"]]:
    """Successors and their probabilities. The prior has weight 1, spread evenly over the states and the end.

    The posterior is a mixture of the successors that were seen and of a draw from the prior, with gamma weights. That
    draw is a stick broken at uniform points, with each piece given to a random place.
    """
    weight_key, stick_key = jax.random.split(key)
    _, states, actions = seen.counts.shape
    weights = gamma(weight_key, seen.counts)

    draws = _uniforms(hashing.seed_of(stick_key), 0, _ATOMS * states * actions)
    shares, spots = (draw.reshape(_ATOMS, states, actions) for draw in draws)
    prior_weight = stage(-jnp.log(shares[0]))  # A gamma of shape 1.
    pieces = []
    left = prior_weight
    for share in shares[1:]:
        pieces.append(left * share)
        left = left * (1 - share)
    places = (spots * (states + 1)).astype(jnp.int32)

    all_weights = jnp.concatenate([weights, jnp.stack([*pieces, left])])
    return jnp.concatenate([seen.successors, places]), all_weights / (weights.sum(0) + prior_weight)[None]


class _Attempts(NamedTuple):
    count: Int[Array, ""]
    draws: Float[Array, " cells"]
    is_missing: Bool[Array, " cells"]


def gamma(key: PRNGKeyArray, shapes: Int[Array, "*cells"]) -> Float[Array, "*cells"]:
    """Exact draws for whole shapes, by Marsaglia and Tsang's method. `jax.random.gamma` would take each in turn."""
    seed = hashing.seed_of(key)
    flat = shapes.ravel()
    d = jnp.maximum(flat, 1) - 1 / 3

    def again(before: _Attempts) -> _Attempts:
        for_normal, for_test = _uniforms(seed, before.count, flat.size)
        z = stage(2**0.5 * jax.lax.erf_inv(2 * for_normal - 1))
        x = z / jnp.sqrt(9 * d)
        # The test of the method, in a form that keeps its digits when the shape is large. It fails if x <= -1.
        threshold = z**2 / 2 + d * (3 * (jnp.log1p(x) - x) - x**2 * (3 + x))
        is_accepted = stage(jnp.log(for_test) < threshold)
        draws = jnp.where(before.is_missing & is_accepted, d * (1 + x) ** 3, before.draws)
        return _Attempts(before.count + 1, draws, before.is_missing & ~is_accepted)

    none_yet = _Attempts(jnp.int32(0), jnp.zeros(flat.size), flat > 0)
    done = jax.lax.while_loop(lambda attempts: attempts.is_missing.any(), again, none_yet)
    return done.draws.reshape(shapes.shape)


def student_t(key: PRNGKeyArray, degrees: Int[Array, "*cells"]) -> Float[Array, "*cells"]:
    """Exact draws by Bailey's polar method, which rejects none. `jax.random.t` would draw a gamma for each in turn."""
    flat = degrees.ravel()
    for_radius, for_angle = _uniforms(hashing.seed_of(key), 0, flat.size)
    radius = jnp.sqrt(flat * jnp.expm1(-2 * jnp.log(for_radius) / flat))
    return stage(radius * jnp.cos(2 * jnp.pi * for_angle)).reshape(degrees.shape)


def _uniforms(seed: UInt32[Array, "2"], attempt: ArrayLike, size: int) -> list[Float[Array, " size"]]:
    """Two arrays of numbers in (0, 1). On CPU, `jax.random.uniform` would take most of the agent's time."""
    words = hashing.hash_pair(seed, jnp.asarray(attempt), jnp.arange(size))
    return list(map(hashing.uniform, words))
