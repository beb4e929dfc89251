"""An MDP's moves, laid out for thousands of sweeps: each outcome of each action is a column over the states.

XLA:CPU vectorises across such columns. It cannot along the model's own rows, unless they are long.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Shaped, UInt32

from pacjax._base.backend import rows, stage, take
from pacjax._exact.chain import short_sum
from pacjax._exact.optimum import StateValues, best_of
from pacjax._models.mdp import MDP
from pacjax._models.tables import STATE_BITS

ByAction = Float[Array, "A S"]

_MOST_UNROLLED = 8
"""More outcomes or actions than these are not written out one by one."""


class _Short(NamedTuple):
    """Rows of a few outcomes, each of which is a column."""

    targets: UInt32[Array, "B *A S"]
    chances: Float[Array, "B *A S"]

    def expect(self, values: Float[Array, " _"]) -> Float[Array, "*A S"]:
        terms = [chances * rows(values, targets) for targets, chances in zip(self.targets, self.chances, strict=True)]
        return functools.reduce(jnp.add, terms)

    def under(self, actions: Int[Array, " S"]) -> "_Short":
        return _Short(chosen(self.targets, actions), chosen(self.chances, actions))


class _Long(NamedTuple):
    """Rows that fill vectors as they lie."""

    targets: UInt32[Array, "S *A B"]
    chances: Float[Array, "S *A B"]

    def expect(self, values: Float[Array, " _"]) -> Float[Array, "*A S"]:
        return (self.chances * rows(values, self.targets)).sum(-1).T

    def under(self, actions: Int[Array, " S"]) -> "_Long":
        states, count, _ = self.targets.shape
        places = jnp.arange(states) * count + actions
        return _Long(*(rows(jax.lax.collapse(table, 0, 2), places) for table in self))


def _outcomes(
    successor: Int[Array, "*rows B"], chances: Float[Array, "*rows B"], discount: Float[Array, ""]
) -> _Short | _Long:
    """An outcome that ends the episode gets no chance."""
    chances = chances.astype(discount.dtype)
    # Over a long episode it would count that rounded chances do not quite sum to 1.
    chances = jnp.where(successor < 0, 0, chances * (discount / short_sum(chances))[..., None])
    targets = (successor & STATE_BITS).astype(jnp.uint32)
    if successor.shape[-1] > _MOST_UNROLLED:
        return _Long(targets, chances)
    return _Short(targets.T, stage(chances).T)


class Greedy(NamedTuple):
    """The first best action in each state, and its value."""

    values: StateValues
    actions: Int[Array, " S"]


class Columns(NamedTuple):
    """The moves of every action, with axes (A, S), or of one policy, with the axis (S,)."""

    main: _Short | _Long
    wide: _Short | _Long | None
    """The rows that the model keeps apart. An outcome leads to one as if it were a state after the last."""

    @classmethod
    def of(cls, mdp: MDP, discount: Float[Array, ""]) -> "Columns":
        """With chances that are discounted, and of the discount's type."""
        main = _outcomes(mdp.successor, mdp.probability, discount)
        if mdp.wide is None:
            return stage(cls(main, None))
        return stage(cls(main, _outcomes(mdp.wide.successor, mdp.wide.moves.probability, jnp.ones_like(discount))))

    def expect(self, values: StateValues) -> Float[Array, "*A S"]:
        """The discounted expectation of `values` one step on."""
        if self.wide is not None:
            values = stage(jnp.concatenate([values, self.wide.expect(values)]))
        return self.main.expect(values)

    def greedy(self, reward: ByAction, later: StateValues) -> Greedy:
        q = stage(reward + self.expect(later))
        return stage(Greedy(*best_of(q.T)))

    def under(self, actions: Int[Array, " S"]) -> "Columns":
        """The moves of one policy."""
        return self._replace(main=stage(self.main.under(actions)))

    def swept(self, paid: StateValues, values: StateValues, pairs: ArrayLike) -> StateValues:
        """A policy's values after so many pairs of sweeps. A pair ends in the array that it began in: no copy."""

        def sweep(values: StateValues) -> StateValues:
            return stage(paid + self.expect(values))

        return jax.lax.fori_loop(0, pairs, lambda _, values: sweep(sweep(values)), values)


def chosen(table: Shaped[Array, "*B A S"], actions: Int[Array, " S"]) -> Shaped[Array, "*B S"]:
    """The entries of one action in each state."""
    *_, count, states = table.shape
    if count > _MOST_UNROLLED:
        places = actions * states + jnp.arange(states)
        return jnp.vectorize(lambda part: take(part, places), signature="(a,s)->(s)")(table)
    entries = table[..., 0, :]
    for action in range(1, count):
        entries = jnp.where(actions == action, table[..., action, :], entries)
    return entries
