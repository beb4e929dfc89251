"""The least and the most that a model's tables can pay, on the paths that keep to some actions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.backend import fold_rows, rows
from pacjax._guarantees.reach import sweeps_within
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.ranges import Range, RewardRanges


class RowRanges(NamedTuple):
    """The extreme rewards of each state and action, of shape (S, A, kinds). With no such outcome, low exceeds high."""

    going: Range
    ending: Range | None

    def among(self, taken: Bool[Array, "S A"]) -> RewardRanges:
        """The extreme rewards of these states and actions."""

        def hull(each: Range) -> Range:
            least = jnp.where(taken[..., None], each.low, jnp.inf).min((0, 1))
            most = jnp.where(taken[..., None], each.high, -jnp.inf).max((0, 1))
            is_empty = least > most
            return Range(jnp.where(is_empty, 0, least), jnp.where(is_empty, 0, most))

        ending = None if self.ending is None else hull(self.ending)
        return RewardRanges(going=hull(self.going), ending=ending, sums=None, can_end=ending is not None)


def row_ranges(tables: AbstractTabular) -> RowRanges:
    mdp = tables.dynamics
    possible = mdp.probability > 0
    goes_on = ~mdp.terminal
    ends = mdp.terminal
    if mdp.wide is not None:
        # One outcome stands for each wide row, with the range of them all. It does whatever any of them does.
        goes_on = mdp.map_rows(lambda row: ((row.probability > 0) & ~row.terminal).any(-1, keepdims=True))
        ends = mdp.map_rows(lambda row: ((row.probability > 0) & row.terminal).any(-1, keepdims=True))
    low, high = tables.outcome_ranges()

    def among(outcomes: Bool[Array, "S A B"]) -> Range:
        least = jnp.where(outcomes[..., None], low, jnp.inf).min(2)
        most = jnp.where(outcomes[..., None], high, -jnp.inf).max(2)
        return Range(least, most)

    return RowRanges(among(possible & goes_on), among(possible & ends) if mdp.terminates else None)


def return_range(
    tables: AbstractTabular,
    objective: AbstractObjective,
    taken: Bool[Array, "S A"],
    rewards: RewardRanges,
    horizon: int,
    entries: Int[Array, ""],
) -> Range:
    """The least and the largest return of any path from the start that keeps to the `taken` actions.

    Dynamic programming optimises as many first steps as `entries` allows. The extreme `rewards` bound the rest.
    """
    mdp = tables.dynamics
    by_extremes = objective.remainder(rewards, 0, horizon)
    if mdp.wide is not None:
        return by_extremes
    sweeps = jnp.minimum(sweeps_within(entries, mdp.successor.size), min(horizon, objective.time_limit or horizon))

    def by_outcome(x: Array) -> Array:
        """With the axes (B, A, S, ...)."""
        return x.swapaxes(0, 2)

    # The least return is minus the largest sum of negated rewards, so one loop finds both.
    low, high = tables.outcome_ranges()
    paid = by_outcome(jnp.stack([-low, high], -2))
    possible = by_outcome(mdp.probability > 0)[..., None, None]
    # An outcome that ends the episode leads to one more state, which is worth nothing.
    next_state = by_outcome(jnp.where(mdp.terminal, mdp.num_states, mdp.next_state))

    def step_back(done: Array, best: Float[Array, "S 2 kinds"]) -> Float[Array, "S 2 kinds"]:
        t = (sweeps - 1 - done).astype(jnp.uint32)
        weight = objective.weights(t[None], horizon)[0]
        later = rows(jnp.concatenate([best, jnp.zeros_like(best[:1])]), next_state)
        by_action = fold_rows(jnp.maximum, jnp.where(possible, weight * paid + later, -jnp.inf))
        return fold_rows(jnp.maximum, jnp.where(taken.T[..., None, None], by_action, -jnp.inf))

    rest = objective.remainder(rewards, sweeps, horizon)
    best = jnp.broadcast_to(jnp.stack([-rest.low, rest.high]), paid.shape[2:])
    best = jax.lax.fori_loop(0, sweeps, step_back, best)
    minus_least, most = jnp.where(mdp.initial_probability[:, None, None] > 0, best, -jnp.inf).max(0)

    # Each sweep has rounded a partial sum once.
    rounding = sweeps * (jnp.finfo(best.dtype).eps / 2) * objective.scales(rewards, horizon).absolute_sum
    return Range(-minus_least, most).widened(rounding).meet(by_extremes)
