"""A second table for the few rows of an MDP that are much wider than the rest."""

import math
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import Numbers, module_of, real_dtype
from pacjax._base.functions import replaced
from pacjax._models.tables import with_flags
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution

if TYPE_CHECKING:
    from pacjax._models.mdp import MDP

_FEW = 4


class WideRows(eqx.Module):
    """Rows too wide for the main table. There, the w-th has one outcome: to state S + w, with its mean reward.

    Attributes:
        row: each one's place in the main table, as `state * A + action`.
    """

    row: Int[Array, " W"]
    successor: Int[Array, "W C"]
    moves: Distribution
    rewards: Float[Array, "W C"]

    def resolve(
        self, place: Int[Array, ""], bits: UInt32[Array, ""], successor: Int[Array, ""], reward: Float[Array, ""]
    ) -> tuple[Int[Array, ""], Float[Array, ""]]:
        """The outcome drawn from the row at `place`, or where that is negative, the one given."""
        if len(self.row) > _FEW:
            index = self.moves.draw(jnp.maximum(place, 0), bits)
            successor = jnp.where(place >= 0, take(self.successor, index), successor)
            return successor, jnp.where(place >= 0, take(self.rewards, index), reward)
        # Draw from every row, which all the policies on a scenario share.
        drawn = self.moves.draw(jnp.arange(len(self.row)), bits)
        outcomes = stage([(take(self.successor, index), take(self.rewards, index)) for index in drawn])
        for number, (own_successor, own_reward) in enumerate(outcomes):
            successor = jnp.where(place == number, own_successor, successor)
            reward = jnp.where(place == number, own_reward, reward)
        return successor, reward

    def padded(self, main: Shaped[Array, "S A B"], own: Shaped[Array, "W C"], mode: str) -> Shaped[Array, "S A C"]:
        """One of the main tables, widened by `jnp.pad` in this mode, with the wide rows in their places."""
        states, actions, width = main.shape
        shape = (states, actions, own.shape[-1])
        if math.prod(shape) > 2**28:
            raise ValueError(f"Padded rows would have the shape {shape}, which is more than 2^28 outcomes.")
        rows = jnp.pad(jax.lax.collapse(main, 0, 2), [(0, 0), (0, own.shape[-1] - width)], mode)
        return rows.at[self.row].set(own).reshape(shape)

    def spread_over(
        self, low: Float[Array, "S A B"], high: Float[Array, "S A B"]
    ) -> tuple[Float[Array, "S A B"], Float[Array, "S A B"]]:
        """Bounds on the main table's rewards, with those of each wide row on the outcome that stands for it."""
        possible = self.moves.probability > 0
        xp = module_of(self, low, high)
        place = xp.divmod(self.row, low.shape[1])
        least = self.rewards.min(-1, keepdims=True, where=possible, initial=jnp.inf)
        most = self.rewards.max(-1, keepdims=True, where=possible, initial=-jnp.inf)
        if xp is jnp:
            return low.at[place].set(least), high.at[place].set(most)
        low = low.copy()
        high = high.copy()
        low[place] = least
        high[place] = most
        return low, high


def with_wide_rows(
    mdp: "MDP",
    row: np.ndarray,
    next_state: Numbers,
    chances: np.ndarray,
    paid: np.ndarray | None,
    ends: Numbers | None,
) -> "MDP":
    """Put rows in place of the single outcomes that stand for them, unless they are never used.

    Args:
        mdp: the model with those outcomes.
        row: the rows' places, as `state * A + action`.
        next_state: of shape (W, C).
        chances: their probabilities.
        paid: their rewards, unless the model's do not depend on the outcome.
        ends: the model's terminal flags, with at most two axes.
    """
    state, action = np.divmod(row, mdp.num_actions)
    used = np.asarray(mdp.available)[state, action]
    if ends is not None and ends.ndim == 1:
        used = used & ~np.asarray(ends)[state]
        next_state = with_flags(next_state, np.asarray(ends)[next_state])
    elif ends is not None:
        by_row = np.broadcast_to(ends, mdp.available.shape)
        next_state = with_flags(next_state, by_row[state, action, None])
    if not used.any():
        return mdp
    if paid is None:
        paid = np.broadcast_to(np.asarray(mdp.outcome_reward)[state, action, :1], chances.shape)
    wide = WideRows(
        row=jnp.asarray(row[used], jnp.int32),
        successor=jnp.asarray(next_state[used]),
        moves=distribution.checked(chances[used], "The probabilities of wide row {}"),
        rewards=jnp.asarray(paid[used], real_dtype()),
    )
    stand_ins = mdp.num_states + jnp.arange(used.sum(), dtype=jnp.int32)
    successor = mdp.successor.at[state[used], action[used]].set(stand_ins[:, None])
    return replaced(mdp, successor=successor, wide=wide)
