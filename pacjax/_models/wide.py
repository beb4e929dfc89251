"""A second table for the few rows of an MDP that are much wider than the rest."""

import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base.backend import stage, take
from pacjax._base.checks import real_dtype
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution


class WideRows(eqx.Module):
    """Rows too wide for the main table. There, the w-th has one outcome: to state S + w, with its mean reward."""

    row: Int[Array, " W"]
    successor: Int[Array, "W C"]
    moves: Distribution
    rewards: Float[Array, "W C"]

    def resolve(self, place: Array, bits: Array, successor: Array, reward: Array) -> tuple[Array, Array]:
        """The outcome drawn from the row at `place`, or where that is negative, the one given."""
        if len(self.row) <= 4:  # Every policy on a scenario shares these draws.
            drawn = self.moves.draw(jnp.arange(len(self.row)), bits)
            outcomes = [(take(self.successor, index), take(self.rewards, index)) for index in drawn]
            for number, outcome in enumerate(stage(outcomes)):
                successor, reward = jax.tree.map(partial(jnp.where, place == number), outcome, (successor, reward))
            return successor, reward
        index = self.moves.draw(jnp.maximum(place, 0), bits)
        outcome = take(self.successor, index), take(self.rewards, index)
        return jax.tree.map(partial(jnp.where, place >= 0), outcome, (successor, reward))


def with_wide_rows(mdp: Any, row: np.ndarray, next_state: np.ndarray, chances: np.ndarray, paid: Any, ends: Any) -> Any:
    """Put checked rows in place of the single outcomes that stand for them, unless they are never used."""
    state, action = np.divmod(row, mdp.num_actions)
    unused = ~np.asarray(mdp.available)[state, action]
    if ends is not None:
        ends = np.asarray(ends)
        unused |= ends[state] if ends.ndim == 1 else False
        next_state = (
            next_state | (ends[next_state] if ends.ndim == 1 else ends[state, action, None]).astype(np.int32) << 31
        )
    if unused.all():
        return mdp
    paid = np.broadcast_to(np.asarray(mdp.outcome_reward)[state, action, :1] if paid is None else paid, chances.shape)
    row, next_state, chances, paid = (x[~unused] for x in (row, next_state, chances, paid))
    moves = distribution.checked(chances, "The probabilities of wide row {}")
    wide = WideRows(jnp.asarray(row, jnp.int32), jnp.asarray(next_state), moves, jnp.asarray(paid, real_dtype()))
    successor = mdp.successor.at[state[~unused], action[~unused]].set(
        mdp.num_states + jnp.arange(len(row), dtype=jnp.int32)[:, None]
    )
    return eqx.tree_at(lambda m: (m.successor, m.wide), mdp, (successor, wide), is_leaf=lambda x: x is None)


def pad_rows(mdp: Any, wide: WideRows) -> Any:
    shape = *mdp.successor.shape[:2], wide.successor.shape[-1]
    if math.prod(shape) > 2**28:
        raise ValueError(f"Padded rows would have the shape {shape}, which is more than 2^28 outcomes.")

    def merged(main: Array, own: Array, mode: str) -> Array:
        main = jnp.pad(jax.lax.collapse(main, 0, 2), [(0, 0), (0, shape[2] - main.shape[2])], mode)
        return main.at[wide.row].set(own).reshape(shape)

    moves = Distribution(
        merged(mdp.probability, wide.moves.probability, "constant"),
        merged(mdp.moves.thresholds, wide.moves.thresholds, "edge"),
    )
    parts = (
        merged(mdp.successor, wide.successor, "edge"),
        moves,
        merged(mdp.outcome_reward, wide.rewards, "edge"),
        None,
    )
    return eqx.tree_at(lambda m: (m.successor, m.moves, m.rewards, m.wide), mdp, parts)
