"""The key behind a guarantee's scenarios.

A guarantee needs policies that were chosen without its scenarios. So its key is the user's, with a digest of the
policies folded in. A policy picked from an earlier result is another batch and meets new scenarios, while the same
call still gives the same answer.
"""

import enum
import zlib
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree, UInt32

from pacjax._base import jaxprs
from pacjax._base.checks import Numbers, is_key, is_traced, module_of, namespace, to_device, to_host
from pacjax._base.compiling import compiled
from pacjax._base.functions import Pure, as_parameters
from pacjax._base.host import hosted
from pacjax._base.splitting import is_ours, split
from pacjax._guarantees.outline import first_of
from pacjax._models.interface import AbstractModel
from pacjax._sampling.hashing import threefry
from pacjax.policies._interface import AbstractPolicy

_AT_ONCE = 2**15
"""NumPy mixes this many words at a time, which stay in the cache."""


class Purpose(enum.IntEnum):
    """Keeps a race's scenarios apart from those of a certificate for the same batch."""

    CERTIFICATE = 0x63657274
    RACE = 0x72616365


class _Description(NamedTuple):
    """Part of what tells a batch from others."""

    text: str
    arrays: list[Numbers]


def key_for(
    purpose: Purpose, key: PRNGKeyArray, model: AbstractModel, batches: tuple[AbstractPolicy, ...]
) -> PRNGKeyArray:
    """A key that is independent of `key`, and of the one for any other batches. The model only tells shapes."""
    parts = []
    for batch in batches:
        parts.append(_Description(str(batch.batch_shape), _arrays_in(batch)))
        if _holds_users_code(batch):
            parts.append(_of_code(model, first_of(batch)))
    return _with_digest(key, int(purpose), len(batches), parts)


@hosted
def _with_digest(key: PRNGKeyArray, purpose: int, batches: int, parts: list[_Description]) -> PRNGKeyArray:
    digest = namespace(key, parts).asarray(batches, np.uint32)
    for text, arrays in parts:
        digest = _mixed(digest + np.uint32(zlib.crc32(text.encode())))
        for array in arrays:
            digest = _with_words(digest, _words(array))
    return fold_in(fold_in(key, purpose), digest)


def fold_in(key: PRNGKeyArray, number: ArrayLike) -> PRNGKeyArray:
    """As JAX's. For the usual kind of key, it compiles nothing."""
    if is_traced((key, number)) or jax.random.key_impl(key) != "threefry2x32":
        return jax.random.fold_in(key, number)
    words = threefry(np.asarray(jax.random.key_data(key)), np.zeros(1, np.uint32), np.full(1, number, np.uint32))
    return jax.random.wrap_key_data(to_device(np.concatenate(words)), impl="threefry2x32")


def _arrays_in(tree: PyTree) -> list[Numbers]:
    return [leaf for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf) and leaf.size]


def _holds_users_code(batch: AbstractPolicy) -> bool:
    """If it does not, its arrays tell it from other batches."""
    nodes = jax.tree.leaves(batch, is_leaf=lambda node: isinstance(node, Pure))
    return split(batch).is_opaque or any(isinstance(node, Pure) and not is_ours(node.value) for node in nodes)


@compiled
def _of_code(model: AbstractModel, policy: AbstractPolicy) -> _Description:
    program = _program_of(model, policy)
    constants = [getattr(part, "consts", ()) for part in jaxprs.programs_in(program)]
    return _Description(_spelling(program), _arrays_in(constants))


def _program_of(model: AbstractModel, policy: AbstractPolicy) -> jaxprs.AnyJaxpr:
    """What a policy computes. The arrays that its functions close over are the program's constants."""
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


def _with_words(digest: UInt32[Numbers, ""], words: UInt32[Numbers, " _"]) -> UInt32[Numbers, ""]:
    xp = module_of(digest, words)
    step = _AT_ONCE if xp is np else words.size
    total = digest
    for first in range(0, words.size, step):
        part = words[first : first + step]
        # Each word is mixed with its place, so that the sum depends on their order.
        places = _mixed(digest + xp.arange(first, first + part.size, dtype=np.uint32))
        total = total + _mixed(part ^ places).sum(dtype=np.uint32)
    return _mixed(total)


def _words(array: Numbers) -> UInt32[Numbers, " _"]:
    """The bits of an array, at JAX's precision."""
    if is_key(array):
        array = to_host(jax.random.key_data(array))
    xp = module_of(array)
    if xp is jnp:
        array = jax.lax.stop_gradient(array)
    array = xp.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
    if xp.iscomplexobj(array):
        array = xp.stack([xp.real(array), xp.imag(array)])
    if array.dtype.itemsize < 4:
        array = array.astype(np.float32)  # which holds every narrower number exactly
    return array.ravel().view(np.uint32)


def _mixed(x: UInt32[Numbers, "*shape"]) -> UInt32[Numbers, "*shape"]:
    """A bijection in which each bit sways all the others: MurmurHash3's finaliser. It is far cheaper than Threefry."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
