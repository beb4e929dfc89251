"""The noise `u`, which is either uniform floats or raw bits."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from pacjax._base.checks import ArrayInput, Numbers, as_array, is_key, is_traced, real_dtype
from pacjax._sampling import hashing
from pacjax.inverse_cdf._parameters import is_share, or_nan, tested

_WANTED = "u must hold floats in (0, 1) or raw uint32 bits"


def as_noise(u: ArrayInput) -> Numbers:
    if is_key(u):
        raise TypeError(
            f"{_WANTED}, not a JAX key. Pass jax.random.uniform(key) or jax.random.bits(key, (), 'uint32')."
        )
    noise = as_array("u", u)
    if noise.dtype != np.uint32 and not jnp.issubdtype(noise.dtype, jnp.floating):
        raise TypeError(
            f"{_WANTED}, not {noise.dtype}. The noise comes first. "
            "Recorded data are draws already: use them as they are."
        )
    return noise


def continuous_noise(u: ArrayInput) -> Array:
    """Bits, or floats of the working precision."""
    noise = as_noise(u)
    if noise.dtype == np.uint32:
        return jnp.asarray(noise)
    return or_nan("u", noise, is_share, "in [0, 1]")


def discrete_noise(u: ArrayInput, *parameters: ArrayInput) -> Array:
    """Bits, or floats of the working precision, for a law with these parameters."""
    noise = as_noise(u)
    if noise.dtype == np.uint32:
        return jnp.asarray(noise)
    if is_traced(noise) and not is_traced(parameters):
        # This draw needs no other test at run time, and one would split the simulation's fused loop.
        return jnp.asarray(noise, real_dtype())
    return tested("u", noise, is_share, "in [0, 1]")


def share_below(noise: Array) -> Float[Array, "..."]:
    """The share of the noise below this value."""
    return hashing.uniform(noise) if noise.dtype == jnp.uint32 else noise


def share_above(noise: Array) -> Float[Array, "..."]:
    """The share above. From bits it is as fine near 0 as the share below is."""
    return hashing.uniform(~noise) if noise.dtype == jnp.uint32 else 1 - noise


def as_bits(noise: Array) -> UInt32[Array, "..."]:
    return noise if noise.dtype == jnp.uint32 else (noise * 2.0**32).astype(jnp.uint32)


def scaled_bits(bits: UInt32[Array, "..."], count: int) -> UInt32[Array, "..."]:
    """The whole part of `count * bits / 2^32`: the top word of a 64-bit product, from halves of 16 bits."""
    high = bits >> 16
    low = bits & 0xFFFF
    if count <= 2**16:
        return (high * count + (low * count >> 16)) >> 16
    count_high, count_low = divmod(count, 2**16)
    middle = high * count_low + (low * count_low >> 16)
    carry = ((middle & 0xFFFF) + low * count_high) >> 16
    return high * count_high + (middle >> 16) + carry
