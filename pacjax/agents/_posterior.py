"""Draws from a model's posterior. Its transitions take time that grows with S, and not with its square."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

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
    weights = gamma(weight_key, jnp.concatenate([seen.counts, jnp.ones((1, states, actions), jnp.int32)]))

    shares, spots = jax.random.uniform(stick_key, (2, _ATOMS, states, actions))
    pieces = []
    left = weights[-1]
    for share in shares[1:]:
        pieces.append(left * share)
        left = left * (1 - share)
    places = (spots * (states + 1)).astype(jnp.int32)

    all_weights = jnp.concatenate([weights[:-1], jnp.stack([*pieces, left])])
    return jnp.concatenate([seen.successors, places]), all_weights / weights.sum(0, keepdims=True)


def gamma(key: PRNGKeyArray, shapes: Int[Array, "*cells"]) -> Float[Array, "*cells"]:
    """Exact draws for whole shapes, by Marsaglia and Tsang's method. `jax.random.gamma` would take each in turn."""
    d = jnp.maximum(shapes, 1) - 1 / 3

    def again(carry: tuple[Array, Array, Bool[Array, "*cells"]]) -> tuple[Array, Array, Array]:
        key, draws, is_missing = carry
        key, own_key = jax.random.split(key)
        for_normal, for_test = jax.random.uniform(own_key, (2, *shapes.shape))
        z = 2**0.5 * jax.lax.erf_inv(2 * for_normal - 1)
        x = z / jnp.sqrt(9 * d)
        # The test of the method, in a form that keeps its digits when the shape is large. It fails if x <= -1.
        threshold = z**2 / 2 + d * (3 * (jnp.log1p(x) - x) - x**2 * (3 + x))
        is_accepted = jnp.log(for_test) < threshold
        return key, jnp.where(is_missing & is_accepted, d * (1 + x) ** 3, draws), is_missing & ~is_accepted

    _, draws, _ = jax.lax.while_loop(lambda carry: carry[-1].any(), again, (key, jnp.zeros(shapes.shape), shapes > 0))
    return draws


def student_t(key: PRNGKeyArray, degrees: Int[Array, "*cells"]) -> Float[Array, "*cells"]:
    """Exact draws by Bailey's polar method, which rejects none. `jax.random.t` would draw a gamma for each in turn."""
    for_radius, for_angle = jax.random.uniform(key, (2, *degrees.shape))
    radius = jnp.sqrt(degrees * jnp.expm1(-2 * jnp.log1p(-for_radius) / degrees))
    return radius * jnp.cos(2 * jnp.pi * for_angle)
