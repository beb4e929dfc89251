"""A batch often holds its own baseline. That policy's differences are all zero, and by no accident."""

import equinox as eqx
import jax
from jaxtyping import Bool

from pacjax._base.checks import Numbers, is_key, namespace
from pacjax._base.functions import replaced
from pacjax._guarantees.premises import Premises
from pacjax.policies._interface import AbstractPolicy


def with_copies_exact(known: Premises, policies: AbstractPolicy, baseline: AbstractPolicy) -> Premises:
    """Premises for differences, in which a policy that is the baseline itself differs from it in nothing."""
    is_copy = _is_copy(policies, baseline)
    xp = namespace(is_copy, known)
    players = known.low.shape
    each = jax.tree.map(lambda x: xp.broadcast_to(xp.asarray(x), policies.batch_shape + players), known.each)
    std = xp.where(is_copy.reshape(policies.batch_shape + (1,) * len(players)), 0, each.std)
    return replaced(known, own=(replaced(each, std=std),))


def _is_copy(policies: AbstractPolicy, baseline: AbstractPolicy) -> Bool[Numbers, "*batch"]:
    """Which policies have the baseline's code and its arrays."""
    xp = namespace(policies, baseline)
    shape = policies.batch_shape
    leaves, structure = jax.tree.flatten(policies)
    others, other_structure = jax.tree.flatten(baseline)
    if structure != other_structure or any(is_key(leaf) or not eqx.is_array(leaf) for leaf in leaves):
        return xp.zeros(shape, bool)
    same = xp.ones(shape, bool)
    for leaf, other in zip(leaves, others, strict=True):
        # An array that the batch shares has no batch axes.
        if leaf.shape not in (other.shape, shape + other.shape):
            return xp.zeros(shape, bool)
        equal = xp.asarray(leaf) == xp.broadcast_to(xp.asarray(other), leaf.shape)
        same = same & equal.all(tuple(range(leaf.ndim - other.ndim, leaf.ndim)))
    return xp.asarray(same)
