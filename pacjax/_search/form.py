"""A policy as unconstrained real parameters, and back."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base.checks import real_dtype
from pacjax._models.average import undecorated
from pacjax._models.game import MarkovGame
from pacjax._models.interface import AbstractModel
from pacjax._sampling import distribution
from pacjax.policies._belief import AlphaVectors
from pacjax.policies._combined import Mixture, NonStationary, OneOf
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy, Shared
from pacjax.policies._profile import Profile
from pacjax.policies._tables import Deterministic, Softmax, Tabular, one_hot

Parameters = list[Float[Array, "..."]]
_LEAD = 2.0
"""How far the logit of a deterministic choice starts above the others."""


class _Choice(eqx.Module):
    """Stands for rows of probabilities, whose parameters are logits."""

    allowed: Bool[Array, "*rows columns"]
    was: Any
    """The class that held them; for a mixture, the mixture without its weights."""

    def sharpened(self, logits: Array) -> Array:
        best = jnp.where(self.allowed, logits, -jnp.inf).argmax(-1)
        return jnp.log(one_hot(best, logits.shape[-1]))

    def build(self, logits: Array, hard: bool) -> Any:
        logits = jnp.where(self.allowed, logits, -jnp.inf)
        if hard and self.was is Deterministic:
            return Deterministic(logits.argmax(-1))
        logits = self.sharpened(logits) if hard else logits
        if self.was is Softmax:
            return Softmax(logits)
        chances = jax.nn.softmax(logits)
        if isinstance(self.was, Mixture):
            return eqx.tree_at(lambda m: m.weights, self.was, chances, is_leaf=lambda x: x is None)
        return Tabular(distribution.trusted(chances))


class _Number(eqx.Module):
    """Stands for an array of the user's. Integers are rounded."""

    dtype: Any = eqx.field(static=True)

    def build(self, value: Array, hard: bool) -> Array:
        if jnp.issubdtype(self.dtype, jnp.integer):
            limits = jnp.iinfo(self.dtype)
            value = jnp.clip(jnp.round(value), float(limits.min), float(limits.max))
        return value.astype(self.dtype)


def _is_slot(node: Any) -> bool:
    return isinstance(node, _Choice | _Number | Shared)


class Form(eqx.Module):
    """One policy for each player, with slots in place of what a search may change."""

    members: tuple[PyTree, ...]
    is_profile: bool = eqx.field(static=True)

    @property
    def _slots(self) -> list[_Choice | _Number]:
        return [x for x in jax.tree.leaves(self.members, _is_slot) if isinstance(x, _Choice | _Number)]

    @property
    def are_logits(self) -> list[bool]:
        return [isinstance(slot, _Choice) for slot in self._slots]

    @property
    def has_integers(self) -> bool:
        return any(isinstance(x, _Number) and jnp.issubdtype(x.dtype, jnp.integer) for x in self._slots)

    @property
    def must_harden(self) -> bool:
        """Whether all its choices were deterministic, so that the result should be too."""
        choices = [slot for slot in self._slots if isinstance(slot, _Choice)]
        return bool(choices) and all(slot.was is Deterministic for slot in choices)

    def sharpened(self, parameters: Parameters) -> Parameters:
        """Parameters with which every choice is its likeliest."""
        return [
            slot.sharpened(x) if isinstance(slot, _Choice) else x
            for slot, x in zip(self._slots, parameters, strict=True)
        ]

    def build(self, parameters: Parameters, batch: tuple[int, ...], hard: bool = False) -> AbstractPolicy:
        """The policies for parameters with these leading axes. With `hard`, each takes its likeliest choices."""
        values = iter(parameters)

        def fill(node: Any) -> Any:
            if isinstance(node, _Choice | _Number):
                return node.build(next(values), hard)
            return jnp.broadcast_to(node, (*batch, *node.shape)) if eqx.is_array(node) else node

        members = jax.tree.map(fill, self.members, is_leaf=_is_slot)
        if not self.is_profile:
            return members[0]
        index = jnp.arange(members[0].size, dtype=jnp.int32).reshape(*batch, 1).repeat(len(members), -1)
        classes = tuple(member.reshape(-1) for member in members)
        return eqx.tree_at(lambda p: (p.classes.value, p.index), Profile(*(x[0] for x in classes)), (classes, index))


@eqx.filter_jit
def form_of(model: AbstractModel, policies: AbstractPolicy) -> tuple[Form, Parameters]:
    """The form that a batch of shape (R,) shares, and each member's parameters."""
    inner, parameters = undecorated(model), []
    model.binds(policies)
    if isinstance(inner, MarkovGame) and isinstance(policies, Profile):
        if inner.payoffs is not None:
            raise TypeError("Players with different rewards have no best profile. Use certify_nash.")
        seats = [(member, inner.player(seat).available) for seat, member in enumerate(policies.members)]
    else:
        count = getattr(inner, "num_actions", None)
        seats = [(policies, getattr(inner, "available", count and np.ones((1, count), bool)))]

    def choice(table: Any, available: Any) -> _Choice:
        """`available` has the table's last two axes, or broadcasts to them; `None` if it is unknown."""
        if isinstance(table, Deterministic):
            if available is None:
                raise TypeError("Give the Simulator its num_actions, or start from a Softmax or a Tabular policy.")
            logits = _LEAD * one_hot(table.actions, available.shape[-1])
        else:
            logits = table.logits if isinstance(table, Softmax) else jnp.log(table.probabilities)
        allowed = jnp.isfinite(logits).any(0)
        if available is not None and all(a in (1, b) for a, b in zip(available.shape, logits.shape[-2:], strict=True)):
            allowed &= available
        parameters.append(jnp.where(jnp.isfinite(logits), logits, -30).astype(real_dtype()))
        return _Choice(allowed, type(table))

    def opened(node: Any, available: Any) -> Any:
        if isinstance(node, Tabular | Deterministic | Softmax):
            return choice(node, available)
        if isinstance(node, Controller):
            own, links = np.eye(node.num_nodes, dtype=bool), node.links
            output = choice(node.output, None if available is None else np.ones((1, available.shape[-1]), bool))
            if not isinstance(links, Shared):  # The link for "nothing yet" stays in its node.
                free = np.arange(node.num_observations + 1)[:, None] < node.num_observations
                links = choice(links, (own[:, None] | free).repeat(node.remembered_actions, 0).reshape(-1, len(own)))
            start = node.start[0] if isinstance(links, Shared) else choice(node.start, np.ones((1, len(own)), bool))
            return eqx.tree_at(lambda c: (c.output, c.links, c.start), node, (output, links, start))
        if isinstance(node, Mixture):
            parameters.append(jnp.log(jnp.maximum(node.weights, 1e-3)))
            return _Choice(jnp.ones(node.weights.shape[1:], bool), eqx.tree_at(lambda m: m.weights, node, None))
        if isinstance(node, OneOf | AlphaVectors):
            raise TypeError("A search needs a policy with parameters to vary, of one kind.")
        if isinstance(node, NonStationary):
            return eqx.tree_at(lambda policy: policy.stages, node, opened(node.stages, available))
        return jax.tree.map(number, node, is_leaf=_is_slot)

    def number(leaf: Any) -> Any:
        if not eqx.is_array(leaf):
            return leaf
        if not jnp.issubdtype(leaf.dtype, jnp.number):
            return leaf[0]
        parameters.append(leaf.astype(real_dtype()))
        return _Number(leaf.dtype)

    form = Form(tuple(opened(*seat) for seat in seats), isinstance(policies, Profile))
    if not sum(x.size for x in parameters):
        raise TypeError("This policy has no parameters to search over. Pass them: Function(rule, parameters).")
    return form, parameters
