"""The least and the most that a model's tables can pay, on the paths that keep to some actions.

Several sets of actions are followed at once. They lie along the last axis, P, of every array.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from pacjax._base.backend import fold_rows
from pacjax._base.checks import Numbers, module_of, real_dtype, to_host
from pacjax._base.compiling import compiled
from pacjax._base.host import fori_loop, rows_of
from pacjax._models.mdp import MDP
from pacjax._models.tabular import OutcomeRanges
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.ranges import Range, RewardRanges

_SWEEP_OVERHEAD = 2**13
"""NumPy reads about this many entries in the time that it takes to start a sweep's operations."""
_MOST_ON_HOST = 2**26
"""Entries. More would take longer than to compile the sweeps."""
_WEIGHTS = 2**12
"""Compiled sweeps get a multiple of this many weights, so that one program serves many horizons."""


class RowRanges(NamedTuple):
    """The extreme rewards of each state and action, of shape (S, A, kinds). With no such outcome, low exceeds high."""

    going: Range
    ending: Range | None

    def among(self, taken: Bool[Numbers, "S A P"]) -> RewardRanges:
        """The extreme rewards of these states and actions, of shape (kinds, P)."""
        xp = module_of(self, taken)

        def hull(each: Range) -> Range:
            least = xp.where(taken[:, :, None], each.low[..., None], np.inf).min((0, 1))
            most = xp.where(taken[:, :, None], each.high[..., None], -np.inf).max((0, 1))
            is_empty = least > most
            return Range(xp.where(is_empty, 0, least), xp.where(is_empty, 0, most))

        ending = None if self.ending is None else hull(self.ending)
        return RewardRanges(going=hull(self.going), ending=ending, sums=None, can_end=ending is not None)


def row_ranges(mdp: MDP, paid: OutcomeRanges) -> RowRanges:
    possible = mdp.probability > 0
    goes_on, ends = (~mdp.terminal, mdp.terminal) if mdp.wide is None else to_host(_of_wide_rows(mdp))

    def among(outcomes: Bool[Numbers, "S A B"]) -> Range:
        xp = module_of(paid, outcomes)
        least = xp.where(outcomes[..., None], paid.low, np.inf).min(2)
        most = xp.where(outcomes[..., None], paid.high, -np.inf).max(2)
        return Range(least, most)

    return RowRanges(among(possible & goes_on), among(possible & ends) if mdp.terminates else None)


@compiled
def _of_wide_rows(mdp: MDP) -> tuple[Bool[Numbers, "S A 1"], Bool[Numbers, "S A 1"]]:
    """Whether each row can go on, and whether it can end. One outcome stands for all those of a wide row."""
    goes_on = mdp.map_rows(lambda row: ((row.probability > 0) & ~row.terminal).any(-1, keepdims=True))
    ends = mdp.map_rows(lambda row: ((row.probability > 0) & row.terminal).any(-1, keepdims=True))
    return goes_on, ends


class Moves(NamedTuple):
    """A model's outcomes, laid out for sweeps.

    The least return is minus the largest sum of negated rewards, so one sweep finds both.
    """

    paid: Float[Numbers, "B A S 2 kinds 1"]
    next_state: Int[Numbers, "B A S"]
    """An outcome that ends the episode leads to state S, and an impossible one to S + 1."""
    is_first: Bool[Numbers, " S"]

    @classmethod
    def of(cls, mdp: MDP, paid: OutcomeRanges) -> "Moves | None":
        """`None` for a model that keeps wide rows apart."""
        if mdp.wide is not None:
            return None
        xp = module_of(mdp.successor, paid)
        possible = mdp.probability > 0
        both = xp.where(possible[..., None, None], xp.stack([-paid.low, paid.high], -2), 0)
        next_state = xp.where(mdp.terminal, mdp.num_states, mdp.next_state)
        next_state = xp.where(possible, next_state, mdp.num_states + 1)
        is_first = to_host(mdp.initial_probability) > 0
        return cls(both.swapaxes(0, 2)[..., None].copy(), next_state.swapaxes(0, 2).copy(), is_first)


def return_range(
    moves: Moves | None,
    objective: AbstractObjective,
    taken: Bool[Numbers, "S A P"],
    rewards: RewardRanges,
    horizon: int,
    entries: int,
) -> Range:
    """The least and the largest return of any path from the start that keeps to the `taken` actions.

    Dynamic programming optimises as many first steps as `entries` allows. The extreme `rewards` bound the rest.
    """
    by_extremes = objective.remainder(rewards, 0, horizon)
    if moves is None:
        return by_extremes
    xp = module_of(moves, taken, rewards)
    sweeps = min(entries // moves.next_state.size, horizon, objective.time_limit or horizon)
    weights = objective.weights(xp.arange(_WEIGHTS * (sweeps // _WEIGHTS + 1), dtype=np.uint32), horizon)

    rest = objective.remainder(rewards, sweeps, horizon)
    last = xp.stack([-rest.low, rest.high]).astype(real_dtype())
    is_long = sweeps * (_SWEEP_OVERHEAD + moves.next_state.size * taken.shape[-1]) > _MOST_ON_HOST
    optimise = _compiled_best if xp is np and is_long else _best
    minus_least, most = to_host(optimise(moves, taken, weights, np.asarray(sweeps, np.int32), last))

    # Each sweep has rounded a partial sum once.
    rounding = sweeps * (np.finfo(real_dtype()).eps / 2) * objective.scales(rewards, horizon).absolute_sum
    return Range(-minus_least, most).widened(rounding).meet(by_extremes)


def _best(
    moves: Moves,
    taken: Bool[Numbers, "S A P"],
    weights: Float[Numbers, " steps"],
    sweeps: Int[Numbers, ""],
    last: Float[Numbers, "2 kinds P"],
) -> Float[Numbers, "2 kinds P"]:
    """The most that can be had from the start in this many steps, with `last` paid after them."""
    xp = module_of(moves, taken, weights, last)
    weights = xp.asarray(weights, last.dtype)
    allowed = xp.broadcast_to(taken.swapaxes(0, 1)[:, :, None, None], (taken.shape[1], len(taken), *last.shape)).copy()
    beyond = xp.stack([xp.zeros_like(last), xp.full_like(last, -np.inf)])

    def largest(table: Numbers) -> Numbers:
        return table.max(0) if xp is np else fold_rows(jnp.maximum, jnp.asarray(table))

    def step_back(done: Int[Numbers, ""], best: Float[Numbers, "S 2 kinds P"]) -> Float[Numbers, "S 2 kinds P"]:
        later = rows_of(xp.concatenate([best, beyond]), moves.next_state)
        later += weights[sweeps - 1 - done] * moves.paid
        return largest(xp.where(allowed, largest(later), -np.inf))

    best = fori_loop(xp, sweeps, step_back, xp.broadcast_to(last, (len(taken), *last.shape)))
    return xp.where(moves.is_first[:, None, None, None], best, -np.inf).max(0)


_compiled_best = jax.jit(_best)
