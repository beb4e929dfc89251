"""Modified policy iteration for a discounted sum, or for the total where episodes are short and idling is not free.

Sweeps in a program are faster than the host's general solver, but their settling proves nothing. So the answer is a
guess, which `host.bounds` explains how to check. If the sweeps are slow or the check fails, there is no answer.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.backend import stage
from pacjax._base.checks import Numbers, owned
from pacjax._base.compiling import compiled
from pacjax._exact.chain import action_expectation
from pacjax._exact.columns import ByAction, Columns, chosen
from pacjax._exact.host.tables import in_full
from pacjax._exact.optimum import ActionValues, StateValues, of_actions
from pacjax._exact.sweeps import proved_levels
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import Discount

_SWEEPS = 20
_LOOKUPS_IN_A_CALL = 2**28
"""Ctrl-C is heard between calls."""
_USUAL_ROUNDS = 96
_GRACE = 8
_LEAST_STEPS = 64
_FIRST_EXCESS = 64
"""The share of a value that is first tried as its error, in units of the tables' epsilon, as is the next."""
_MOST_EXCESS = 512
_MOST_FREE = 0.1
"""With a larger share of actions that pay nothing, idle cycles are likely, and those never pass the check."""


class Proved(NamedTuple):
    """An optimum in which more is better. It and the policy's values are within `excess` of `values`."""

    actions: Int[np.ndarray, " S"]
    values: Float[np.ndarray, " S"]
    q: Float[np.ndarray, "S A"]
    excess: Float[np.ndarray, " S"]


def descend(mdp: MDP, sign: int, discount: Discount | None = None) -> Proved | None:
    """The optimum, for the total if there is no discount; `None` if the sweeps do not suffice."""
    dtype = mdp.probability.dtype
    eps = float(np.finfo(dtype).eps)
    factor = np.asarray(sign, dtype)
    with jax.enable_x64(True):
        columns, reward, free = _prepared(mdp, factor, discount)
        if discount is None and free > _MOST_FREE:
            return None
        # An error is a sum of the changes that are left, over the steps of an episode.
        steps = _LEAST_STEPS if discount is None else max(_LEAST_STEPS, 1 / in_full(discount)[1])
        found = _settle(columns, reward, _Tolerance(np.zeros(mdp.num_states), np.array(eps), np.array(eps / steps)))
        if found is None:
            return None
        actions = owned(found.actions)
        guess = owned(found.values)
        values = np.asarray(guess)
        excess = _FIRST_EXCESS * eps * np.abs(values)
        check = _check(mdp, factor, discount, actions, guess, excess)
        if not check.passes:
            # The least excess that passes is the optimum of the gains. With a margin on those, it may be rough.
            least = _settle(columns, check.gains, _Tolerance(check.margin / 2, np.zeros(()), np.zeros(())))
            if least is None:
                return None
            excess = np.asarray(least.values)
            check = _check(mdp, factor, discount, actions, guess, excess)
        is_accurate = check.passes and (excess <= _MOST_EXCESS * eps * np.abs(values)).all()
        return Proved(np.asarray(found.actions), values, np.asarray(check.q), excess) if is_accurate else None


class _Prepared(NamedTuple):
    columns: Columns
    reward: ByAction
    free: Float[Array, ""]
    """The share of the available actions that pay nothing."""


@compiled
def _prepared(mdp: MDP, sign: Float[Numbers, ""], discount: Discount | None) -> _Prepared:
    """In float64."""
    reward = stage(mdp.map_rows(lambda rows: proved_levels(rows, None, sign)[0]))
    free = (reward == 0).mean(where=mdp.available)
    return _Prepared(Columns.of(mdp, _weight(discount)), jnp.where(mdp.available, reward, -jnp.inf).T, free)


def _weight(discount: Discount | None) -> Float[Array, ""]:
    """The discount in float64. Its complement has the digits that matter."""
    return 1 - jnp.asarray(0 if discount is None else discount.complement, jnp.float64)


class _Tolerance(NamedTuple):
    """By how much a settled value may still move: this much, plus these shares of its reward and of itself."""

    fixed: Float[Numbers, " S"]
    of_reward: Float[Numbers, ""]
    of_value: Float[Numbers, ""]


class _Round(NamedTuple):
    number: Int[Numbers, ""]
    actions: Int[Numbers, " S"]
    values: Float[Numbers, " S"]
    peak: Float[Numbers, ""]
    """The largest mean change of any round."""
    is_settled: Bool[Numbers, ""]
    is_slow: Bool[Numbers, ""]


def _settle(columns: Columns, reward: ByAction, tolerance: _Tolerance) -> _Round | None:
    """Sweep until the values settle; `None` if they are slow to."""
    actions, states = reward.shape
    outcomes = columns.main.targets.size
    rounds = max(1, _LOOKUPS_IN_A_CALL // (outcomes + _SWEEPS * outcomes // actions))
    zero = np.zeros(states)
    no = np.zeros((), bool)
    state = _Round(np.zeros((), np.int32), zero.astype(np.int32), zero, np.zeros(()), no, no)
    while not (state.is_settled or state.is_slow):
        state = _advance(columns, reward, tolerance, state, rounds)
    return state if state.is_settled else None


@compiled
def _advance(columns: Columns, reward: ByAction, tolerance: _Tolerance, start: _Round, rounds: int) -> _Round:
    most_rounds = _USUAL_ROUNDS + 5 * math.sqrt(len(start.values)) / _SWEEPS

    def advance(state: _Round) -> _Round:
        best, actions = columns.greedy(reward, jnp.asarray(state.values))
        paid = stage(chosen(reward, actions))
        change = jnp.abs(best - state.values)
        rounding = 8 * jnp.finfo(best.dtype).eps * jnp.abs(best)
        allowed = tolerance.fixed + tolerance.of_reward * jnp.abs(paid) + tolerance.of_value * jnp.abs(best)
        is_settled = (change <= allowed + rounding).all()
        # Either all changes shrink together, or the settled region spreads from the end, as it does on a grid.
        peak = jnp.maximum(state.peak, change.mean())
        shrinks = change.mean() <= peak * 1e-5 ** (state.number / _USUAL_ROUNDS)
        spreads = (change <= 1e-3 * jnp.abs(paid)).mean() >= (state.number / most_rounds) ** 2
        is_on_time = (shrinks | spreads) & (state.number < most_rounds)

        policy = columns.under(actions)
        swept = policy.swept(paid, best, pairs=_SWEEPS // 2 * ~is_settled)
        values = jnp.where(is_settled, state.values, _extrapolated(policy, paid, swept))
        return _Round(state.number + 1, actions, values, peak, is_settled, (state.number >= _GRACE) & ~is_on_time)

    def goes_on(state: _Round) -> Numbers:
        return (state.number < start.number + rounds) & ~state.is_settled & ~state.is_slow

    return jax.lax.while_loop(goes_on, advance, start)


def _extrapolated(policy: Columns, paid: StateValues, values: StateValues) -> StateValues:
    """One more sweep of a policy's values; or all the rest at once, if each is a fixed share of the one before.

    That is so where states mix faster than episodes end. This is Aitken's method.
    """
    step = stage(paid + policy.expect(values) - values)
    next_step = stage(policy.expect(step))
    ratio = (step @ next_step) / (step @ step)
    # After the leap, what is left of a step is the misfit over `1 - ratio`.
    misfit = jnp.abs(next_step - ratio * step).max()
    is_geometric = misfit < (1 - ratio) * jnp.abs(next_step).max()
    return values + step + next_step / jnp.where(is_geometric, 1 - ratio, 1)


class _Check(NamedTuple):
    passes: Bool[Array, ""]
    q: ActionValues
    gains: ByAction
    """What the excess must fall by after each action, and a margin."""
    margin: StateValues
    """The least of those margins in each state."""


@compiled
def _check(
    mdp: MDP,
    sign: Float[Numbers, ""],
    discount: Discount | None,
    actions: Int[Array, " S"],
    values: StateValues,
    excess: Float[Numbers, " S"],
) -> _Check:
    """Whether `values + excess` is above the optimum, and `values - excess` below the policy's values."""
    advantages, room = mdp.map_rows(lambda rows: proved_levels(rows, values, sign, discount))
    drift, own_room = mdp.map_rows(lambda rows: proved_levels(rows, excess, None, discount))
    is_own = jnp.arange(mdp.num_actions) == actions[:, None]
    gains = jnp.where(is_own, jnp.abs(advantages), advantages) + room
    left = gains + drift + own_room
    # A cycle can last only where nothing is left over. That is harmless if staying there, for nothing, is the value.
    may_rest = (values == 0) & (excess == 0)
    passes = (left < 0) | ((left == 0) & may_rest[:, None]) | ~mdp.available

    margin = 4 * of_actions(room, actions)
    reward, _ = mdp.map_rows(lambda rows: proved_levels(rows, None, sign))
    q = reward + _weight(discount) * action_expectation(mdp, values[:, None])[..., 0]
    return _Check(
        passes=passes.all(),
        q=jnp.where(mdp.available, q, -jnp.inf),
        gains=jnp.where(mdp.available, gains + margin[:, None], -jnp.inf).T,
        margin=margin,
    )
