"""Modified policy iteration on relative values, for episodes that never end and chains that mix fast.

The optimal gain lies between the least and the largest of the states' best advantages, whatever the values are
(Odoni; with a discount, MacQueen). Where chains mix fast, a few sweeps bring those together. This is one short
program, so it is tried before the general solvers, and it gives up as soon as it stops making way.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base import backend
from pacjax._base.backend import stage
from pacjax._base.checks import Numbers, is_inside_jit, to_host
from pacjax._base.compiling import compiled
from pacjax._exact.chain import short_sum
from pacjax._exact.columns import Columns, chosen
from pacjax._exact.host.tables import in_full
from pacjax._exact.optimum import StateValues, of_actions
from pacjax._models.mdp import MDP, Rows
from pacjax._objectives.discount import Discount

_SWEEPS = 10
_MOST_ROUNDS = 64
_MOST_SWEEPS = _SWEEPS * _MOST_ROUNDS
_GRACE = 4
"""After this many rounds, each must narrow the range by a third."""
_FLOOR = 8
"""In units of the floats' epsilon."""
_ACCURACY = 256
"""The widest range that is accepted, relative to the gain, in the same units."""


class Settled(NamedTuple):
    """Values up to a constant, in which more is better."""

    actions: Int[Numbers, " S"]
    relative: Float[Numbers, " S"]
    """With a discount of 1, their long-run mean is zero."""
    levels: Float[Numbers, "S A"]
    """Each action's reward and discounted change of `relative`. Masked actions have `-inf`."""
    lower: Float[Numbers, ""]
    """A bound on the gain of the policy, or with a discount on `(1 - discount) * (values - relative)`."""
    upper: Float[Numbers, ""]
    """One on the optimum's."""


def may_run(max_iterations: int) -> bool:
    """Whether a method may be tried that decides on the host if it has succeeded. Under a caller's `jit` none can."""
    return max_iterations >= _MOST_SWEEPS and not is_inside_jit()


def settle(mdp: MDP, sign: int, discount: Discount | None) -> Settled | None:
    """The optimum, for the gain if there is no discount; `None` if the sweeps do not suffice."""
    eps = float(np.finfo(mdp.probability.dtype).eps)
    with jax.enable_x64(True):  # For the last step, which makes the bounds proofs.
        found = to_host(_settle(mdp, np.asarray(sign, mdp.probability.dtype), discount))
    size = np.abs(found.lower)
    if discount is not None:
        size = np.abs(found.lower + in_full(discount)[1] * found.relative).min()
    is_accurate = found.upper - found.lower <= _ACCURACY * eps * size
    # Nearer to the least float than this, the sweeps have lost digits.
    return found if is_accurate and size > np.finfo(mdp.probability.dtype).tiny / eps**2 else None


class _Round(NamedTuple):
    number: Int[Array, ""]
    actions: Int[Array, " S"]
    relative: StateValues
    width: Float[Array, ""]
    goes_on: Array


@compiled
def _settle(mdp: MDP, sign: Float[Numbers, ""], discount: Discount | None) -> Settled:
    expected = stage(short_sum(mdp.probability * mdp.outcome_reward))
    reward = stage(jnp.where(mdp.available, sign * expected, -jnp.inf).T)
    columns = Columns.of(mdp, jnp.asarray(1 if discount is None else discount.value, reward.dtype))
    eps = jnp.finfo(reward.dtype).eps

    def advance(state: _Round) -> _Round:
        best, actions = columns.greedy(reward, state.relative)
        levels = best - state.relative
        width = levels.max() - levels.min()
        # Less their mean, the values stay near zero, where they have the most digits.
        paid = stage(chosen(reward, actions) - levels.mean())
        is_settled = width <= _FLOOR * eps * jnp.abs(best).max()
        makes_way = (state.number < _GRACE) | (3 * width < 2 * state.width)
        goes_on = ~is_settled & makes_way & (state.number < _MOST_ROUNDS)
        relative = columns.under(actions).swept(paid, best - best.mean(), _SWEEPS // 2 * goes_on)
        return _Round(state.number + 1, actions, relative, width, goes_on)

    zero = jnp.zeros_like(reward[0])
    start = _Round(jnp.int32(0), zero.astype(jnp.int32), zero, jnp.asarray(jnp.inf, zero.dtype), jnp.asarray(True))
    end = jax.lax.while_loop(lambda state: state.goes_on, advance, start)
    relative = end.relative.astype(jnp.float64)

    levels, room = mdp.map_rows(lambda rows: proved_levels(rows, relative, sign, discount))
    levels = jnp.where(mdp.available, levels, -jnp.inf)
    if discount is None:
        relative -= _long_run_mean(columns.under(end.actions), end.relative)
    lower = of_actions(levels - room, end.actions).min() + 0 * relative[0]  # With no mean, nothing is accepted.
    return Settled(end.actions, relative, levels, lower, (levels + room).max())


def proved_levels(
    rows: Rows, values: Float[Numbers, " S"] | None, sign: Float[Numbers, ""] | None, discount: Discount | None = None
) -> tuple[Float[Array, "R A"], Float[Array, "R A"]]:
    """Each action's reward times `sign`, plus the change of `values`. Either may be left out.

    It is in float64, and comes with the most by which rounding, of the tables or here, has moved it.
    """
    chances = rows.probability.astype(jnp.float64)
    reward = jnp.zeros_like(chances) if sign is None else sign * rows.reward
    change = jnp.zeros_like(chances)
    if values is not None:
        later = jnp.where(rows.terminal, 0, backend.rows(jnp.asarray(values), rows.next_state))
        change = later - backend.rows(jnp.asarray(values), rows.state)[:, None, None]
        if discount is not None:
            change -= discount.complement * later
    levels = short_sum(chances * (reward + change)) / short_sum(chances)
    rounding = 3 * jnp.finfo(rows.probability.dtype).eps + (chances.shape[-1] + 4) * jnp.finfo(jnp.float64).eps
    return levels, rounding * short_sum(chances * (jnp.abs(reward) + jnp.abs(change)))


def _long_run_mean(policy: Columns, values: StateValues) -> Float[Array, ""]:
    """The limit of the expected values; NaN unless that is soon the same from every state."""
    allowed = 4 * _FLOOR * jnp.finfo(values.dtype).eps * jnp.abs(values).max()

    def is_level(later: StateValues) -> Array:
        return later.max() - later.min() <= allowed

    def advance(state: tuple[Array, StateValues]) -> tuple[Array, StateValues]:
        count, later = state
        return count + _SWEEPS, policy.swept(jnp.zeros_like(later), later, _SWEEPS // 2)

    def goes_on(state: tuple[Array, StateValues]) -> Array:
        count, later = state
        return (count < _MOST_SWEEPS) & ~is_level(later)

    _, later = jax.lax.while_loop(goes_on, advance, (jnp.int32(0), values))
    return jnp.where(is_level(later), later.mean(), jnp.nan)
