"""The key behind a guarantee's scenarios.

A guarantee needs policies that were chosen without its scenarios. So its key is the user's, with a digest of the
policies folded in. A policy picked from an earlier result is another batch and meets new scenarios, while the same
call still gives the same answer.
"""

import enum
import zlib

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array, PRNGKeyArray, PyTree, UInt32

from pacjax._base import jaxprs
from pacjax._base.checks import is_key
from pacjax._base.compiling import compiled
from pacjax._base.functions import Pure, as_parameters
from pacjax._base.splitting import is_ours, split
from pacjax._models.interface import AbstractModel
from pacjax.policies._interface import AbstractPolicy, map_batched


class Purpose(enum.IntEnum):
    """Keeps a race's scenarios apart from those of a certificate for the same batch."""

    CERTIFICATE = 0x63657274
    RACE = 0x72616365


@compiled
def key_for(
    purpose: Purpose, key: PRNGKeyArray, model: AbstractModel, batches: tuple[AbstractPolicy, ...]
) -> PRNGKeyArray:
    """A key that is independent of `key`, and of the one for any other batches. The model only tells shapes."""
    digest = jnp.uint32(len(batches))
    for batch in batches:
        digest = _with_text(digest, str(batch.batch_shape))
        digest = _with_arrays(digest, batch)
        if _holds_users_code(batch):
            program = _program_of(model, batch)
            digest = _with_text(digest, _spelling(program))
            digest = _with_arrays(digest, [getattr(part, "consts", ()) for part in jaxprs.programs_in(program)])
    return jax.random.fold_in(jax.random.fold_in(key, int(purpose)), digest)


def _holds_users_code(batch: AbstractPolicy) -> bool:
    """If it does not, its arrays tell it from other batches."""
    nodes = jax.tree.leaves(batch, is_leaf=lambda node: isinstance(node, Pure))
    return split(batch).is_opaque or any(isinstance(node, Pure) and not is_ours(node.value) for node in nodes)


def _program_of(model: AbstractModel, batch: AbstractPolicy) -> jaxprs.AnyJaxpr:
    """What a policy of the batch computes. The arrays that its functions close over are the program's constants."""
    policy = map_batched(lambda x: x[(0,) * len(batch.batch_shape)], batch)
    tables = model.tables()
    if tables is not None and policy.is_discrete:
        return jax.make_jaxpr(lambda: jax.tree.leaves(tables.fit(policy)[0]))()

    def first_step(observation: PyTree) -> list[Array]:
        noise = jnp.zeros(policy.draws, jnp.uint32)
        memory = as_parameters(policy.init(noise))
        return jax.tree.leaves(policy.step(memory, observation, noise))

    def first_observation() -> PyTree:
        return model.observe(as_parameters(model.init(jnp.zeros(model.init_draws, jnp.uint32))))

    return jax.make_jaxpr(first_step)(jax.eval_shape(first_observation))


def _spelling(program: jaxprs.AnyJaxpr) -> str:
    """A program's operations, wiring and literal numbers. Unlike its printed form, this is alike in every process."""
    numbers: dict[object, int] = {}

    def name(operand: object) -> int | bytes:
        if isinstance(operand, Literal):
            return jaxprs.array_bytes(operand.val)
        return numbers.setdefault(operand, len(numbers))

    lines = []
    for part in jaxprs.programs_in(program):
        for equation in part.eqns:
            settings = [leaf for leaf in jax.tree.leaves(equation.params) if isinstance(leaf, int | float)]
            operands = [name(operand) for operand in (*equation.invars, *equation.outvars)]
            lines.append([equation.primitive.name, *settings, *operands])
        lines.append([name(result) for result in getattr(part, "jaxpr", part).outvars])
    return repr(lines)


def _with_text(digest: UInt32[Array, ""], text: str) -> UInt32[Array, ""]:
    return _mixed(digest + np.uint32(zlib.crc32(text.encode())))


def _with_arrays(digest: UInt32[Array, ""], tree: PyTree) -> UInt32[Array, ""]:
    for array in jax.tree.leaves(eqx.filter(tree, eqx.is_array)):
        if array.size:
            words = _words(jnp.asarray(array))
            # Each word is mixed with its place, so that the sum depends on their order.
            places = _mixed(digest + jnp.arange(words.size, dtype=jnp.uint32))
            digest = _mixed(digest + _mixed(words ^ places).sum(dtype=jnp.uint32))
    return digest


def _words(array: Array) -> UInt32[Array, " _"]:
    """The bits of an array."""
    array = jax.random.key_data(array) if is_key(array) else jax.lax.stop_gradient(array)
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag])
    if array.dtype.itemsize < 4:
        array = array.astype(jnp.float32)  # which holds every narrower number exactly
    return jax.lax.bitcast_convert_type(array, jnp.uint32).ravel()


def _mixed(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """A bijection in which each bit sways all the others: MurmurHash3's finaliser. It is far cheaper than Threefry."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
