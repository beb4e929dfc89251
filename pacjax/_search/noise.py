"""A search's own random numbers. They are JAX's, bit for bit, in a form that compiles faster."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key, PRNGKeyArray, UInt32

from pacjax._base.backend import stage
from pacjax._base.checks import Numbers, is_traced, module_of, real_dtype, to_device
from pacjax._base.host import hosted
from pacjax._sampling.hashing import hash_pair, seed_of, threefry


def seed_from(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """`seed_of`, which for the usual kind of key compiles nothing."""
    is_usual = jax.random.key_impl(key) == "threefry2x32" and jax.threefry_partitionable.value
    if is_traced(key) or not is_usual:
        return seed_of(key)
    first, second = folded(jax.random.key_data(key), np.arange(2)).T
    return to_device(first ^ second)


@hosted
def folded(seed: UInt32[Numbers, "2"], *counters: ArrayLike) -> UInt32[Numbers, "... 2"]:
    """`jax.random.fold_in` of each counter in turn, on a key's words. The last counter may be an array."""
    xp = module_of(seed, counters)
    hashed = threefry if xp is np else hash_pair
    for counter in counters:
        words = xp.asarray(counter).astype(np.uint32)
        seed = xp.stack(hashed(seed, xp.zeros_like(words), words), -1)
    return seed


def normals(keys: Key[Array, " restarts"], shapes: list[tuple[int, ...]]) -> list[Float[Array, "restarts ..."]]:
    """For each key, `jax.random.normal` of each shape from its own part of the key.

    All come from one flat pass, which compiles seven times as fast as three small draws.
    """
    sizes = list(map(math.prod, shapes))
    parts = jax.vmap(lambda seed: folded(seed, np.arange(len(shapes))))(jax.random.key_data(keys))
    seeds = jnp.concatenate(
        [jnp.broadcast_to(parts[:, i, None], (len(keys), size, 2)) for i, size in enumerate(sizes)], 1
    )
    places = jnp.tile(jnp.concatenate([jnp.arange(size, dtype=jnp.uint32) for size in sizes]), len(keys))
    words = jax.vmap(hash_pair, (1, None, 0))(stage(seeds.reshape(-1, 2).T), jnp.uint32(0), stage(places))
    drawn = stage(_normal(*words)).reshape(len(keys), -1)
    columns = jnp.split(drawn, np.cumsum(sizes[:-1], dtype=int), 1)
    return [own.reshape(len(keys), *shape) for own, shape in zip(columns, shapes, strict=True)]


def _normal(first: UInt32[Array, " draws"], second: UInt32[Array, " draws"]) -> Float[Array, " draws"]:
    floats = np.finfo(real_dtype())
    bits = first ^ second
    if floats.bits == 64:
        bits = first.astype(jnp.uint64) << 32 | second.astype(jnp.uint64)
    uniform = (bits >> (floats.bits - floats.nmant)).astype(floats.dtype) * floats.eps
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - (1 - floats.epsneg))
