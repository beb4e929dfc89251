"""The paths that a model's tables allow, and the least and the most that they can pay."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.backend import fold_rows, rows
from pacjax._models.mdp import MDP
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.ranges import Range, RewardRanges
from pacjax.policies._interface import AbstractPolicy, behaves_as
from pacjax.policies._tables import Deterministic, Tabular


def allowance(work: int) -> Int[np.ndarray, ""]:
    """How many entries a pass over the tables may read, beside a simulation of `work` steps."""
    return np.asarray(min(max(2**21, work // 32), 2**31 - 1), np.int32)


def _sweeps(mdp: MDP, entries: Int[Array, ""]) -> Int[Array, ""]:
    return entries // min(mdp.successor.size, 2**31 - 1)


def used_actions(tables: AbstractTabular, batches: tuple[AbstractPolicy, ...]) -> Bool[Array, "S A"]:
    """The actions that some policy takes. If their tables do not tell, all that exist."""
    mdp = tables.dynamics
    used = jnp.zeros_like(mdp.available)
    for batch in batches:
        if not (tables.shows_state and behaves_as(batch, Tabular, Deterministic)):
            return mdp.available
        uses = batch.uses(mdp.num_actions)  # pyright: ignore[reportAttributeAccessIssue]
        if uses.shape[-2:] != used.shape:
            return mdp.available  # The simulation names the mismatch.
        used |= uses.reshape(-1, *used.shape).any(0)
    used &= mdp.available
    # So does it name a masked action, which would leave its state with none.
    return jnp.where(used.any(-1, keepdims=True), used, mdp.available)


class _Search(NamedTuple):
    reached: Bool[Array, " S"]
    growing: Bool[Array, ""]
    sweeps_left: Int[Array, ""]


def reachable_states(mdp: MDP, actions: Bool[Array, "S A"], entries: Int[Array, ""]) -> Bool[Array, " S"]:
    """The states that these actions can reach from the start; all of them, if so many `entries` do not tell."""
    if mdp.wide is not None:
        return jnp.ones(mdp.num_states, bool)
    goes_on = (mdp.probability > 0) & ~mdp.terminal & actions[..., None]

    def sweep(search: _Search) -> _Search:
        reached = search.reached.at[mdp.next_state].max(goes_on & search.reached[:, None, None])
        growing = (reached != search.reached).any() & ~reached.all()
        return _Search(reached, growing, search.sweeps_left - 1)

    first = _Search(mdp.initial_probability > 0, jnp.asarray(True), _sweeps(mdp, entries))
    last = jax.lax.while_loop(lambda search: search.growing & (search.sweeps_left > 0), sweep, first)
    return last.reached | last.growing


def reward_ranges(tables: AbstractTabular, actions: Bool[Array, "S A"]) -> RewardRanges:
    """The extreme rewards of these states and actions."""
    mdp = tables.dynamics
    possible = (mdp.probability > 0) & actions[..., None]
    goes_on = ~mdp.terminal
    ends = mdp.terminal
    if mdp.wide is not None:
        # One outcome stands for each wide row, with the range of them all. It does whatever any of them does.
        goes_on = mdp.map_rows(lambda row: ((row.probability > 0) & ~row.terminal).any(-1, keepdims=True))
        ends = mdp.map_rows(lambda row: ((row.probability > 0) & row.terminal).any(-1, keepdims=True))
    low, high = tables.outcome_ranges()

    def among(outcomes: Bool[Array, "S A B"]) -> Range:
        least = jnp.where(outcomes[..., None], low, jnp.inf).min((0, 1, 2))
        most = jnp.where(outcomes[..., None], high, -jnp.inf).max((0, 1, 2))
        return Range(jnp.where(outcomes.any(), least, 0), jnp.where(outcomes.any(), most, 0))

    ending = among(possible & ends) if mdp.terminates else None
    return RewardRanges(going=among(possible & goes_on), ending=ending, sums=None, can_end=mdp.terminates)


def return_range(
    tables: AbstractTabular,
    objective: AbstractObjective,
    actions: Bool[Array, "S A"],
    rewards: RewardRanges,
    horizon: int,
    entries: Int[Array, ""],
) -> Range:
    """The least and the largest return of any path from the start that keeps to `actions`.

    Dynamic programming optimises as many first steps as `entries` allows. The extreme `rewards` bound the rest.
    """
    mdp = tables.dynamics
    by_extremes = objective.remainder(rewards, 0, horizon)
    if mdp.wide is not None:
        return by_extremes
    sweeps = jnp.minimum(_sweeps(mdp, entries), min(horizon, objective.time_limit or horizon))

    def by_choice(x: Array) -> Array:
        """With a first axis for a state's pairs of an action and an outcome."""
        return jnp.moveaxis(x.reshape(mdp.num_states, -1, *x.shape[3:]), 1, 0)

    # The least return is minus the largest sum of negated rewards, so one loop finds both.
    low, high = tables.outcome_ranges()
    paid = by_choice(jnp.stack([-low, high], -2))
    possible = by_choice((mdp.probability > 0) & actions[..., None])[..., None, None]
    # An outcome that ends the episode leads to one more state, which is worth nothing.
    next_state = by_choice(jnp.where(mdp.terminal, mdp.num_states, mdp.next_state))

    def step_back(done: Array, best: Float[Array, "S 2 kinds"]) -> Float[Array, "S 2 kinds"]:
        t = (sweeps - 1 - done).astype(jnp.uint32)
        weight = objective.weights(t[None], horizon)[0]
        later = rows(jnp.concatenate([best, jnp.zeros_like(best[:1])]), next_state)
        return fold_rows(jnp.maximum, jnp.where(possible, weight * paid + later, -jnp.inf))

    rest = objective.remainder(rewards, sweeps, horizon)
    best = jnp.broadcast_to(jnp.stack([-rest.low, rest.high]), paid.shape[1:])
    best = jax.lax.fori_loop(0, sweeps, step_back, best)
    minus_least, most = jnp.where(mdp.initial_probability[:, None, None] > 0, best, -jnp.inf).max(0)

    # Each sweep has rounded a partial sum once.
    rounding = sweeps * (jnp.finfo(best.dtype).eps / 2) * objective.scales(rewards, horizon).absolute_sum
    return Range(-minus_least, most).widened(rounding).meet(by_extremes)
