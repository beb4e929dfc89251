"""A search's own random numbers. They are JAX's, bit for bit, in a form that compiles faster."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key, UInt32

from pacjax._base.backend import stage
from pacjax._base.checks import namespace, real_dtype
from pacjax._base.compiling import compiled
from pacjax._sampling.hashing import hash_pair


def folded(seed: UInt32[Array, "2"], *counters: ArrayLike) -> UInt32[Array, "... 2"]:
    """`jax.random.fold_in` of each counter in turn, on a key's words. The last counter may be an array."""
    for counter in counters:
        seed = _folded(seed, namespace(counter).asarray(counter).astype(np.uint32))
    return seed


@compiled
def _folded(seed: UInt32[Array, "2"], counter: UInt32[Array, "*counters"]) -> UInt32[Array, "*counters 2"]:
    return jnp.stack(hash_pair(seed, jnp.zeros_like(counter), counter), -1)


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
