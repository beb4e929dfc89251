"""The exact figures that runs on an MDP are measured against."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from pacjax._base.backend import take
from pacjax._base.checks import is_traced, real_dtype, to_device
from pacjax._base.functions import replaced
from pacjax._base.host import hosted
from pacjax._exact.evaluators import span_of
from pacjax._exact.solve import optimal_value, solve_with_shortfalls
from pacjax._explore.induction import Solved, expected_reward, last_steps, signed
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import NEGLIGIBLE_SHARE, Discount
from pacjax._objectives.discounted import AbstractSum, Discounted
from pacjax._objectives.interface import AbstractObjective

_MOST_STAGES = 4096
_MOST_ENTRIES = 2**24
"""These two bound the memory of the gaps, however long an episode is."""


class Gaps(eqx.Module):
    """V*(s) - Q*(s, a), as tables whose entries are negated where the action is no mistake. One lookup gives both.

    Attributes:
        endless: with no time limit, if the discount is below 1.
        timed: with 1, 2, ... steps of the episode left. The last table also serves for any more steps.
        regret: which of the two gives the regret; `None` if neither does.
        mistakes: the same for mistakes.
    """

    endless: Float[Array, "S A"] | None
    timed: Float[Array, "stages S A"] | None
    regret: str | None = eqx.field(static=True)
    mistakes: str | None = eqx.field(static=True)

    @property
    def scored(self) -> tuple[str, ...]:
        """The names of the losses."""
        sources = {"cost": self.endless, "regret": self.regret, "mistakes": self.mistakes}
        return tuple(name for name, source in sources.items() if source is not None)

    def losses(
        self,
        state: Array,
        action: PyTree,
        steps_left: Int[Array, " L"],
        *,
        weight: ArrayLike,
        span: Float[Array, " L"],
    ) -> list[Float[Array, " L"]]:
        """What these actions add to each loss. `weight` is the step's in the return, and `span` the sum so far."""
        entries = {}
        losses = []
        if self.timed is not None:
            stages, states, actions = self.timed.shape
            stage = jnp.clip(steps_left, 1, stages) - 1
            entries["timed"] = take(self.timed, (stage * states + state.astype(jnp.int32)) * actions + action)
        if self.endless is not None:
            entries["endless"] = take(self.endless, state.astype(jnp.int32) * self.endless.shape[1] + action)
            # A gap counts once in the loss of every tick so far, discounted from there.
            losses.append(span * jnp.abs(entries["endless"]))
        if self.regret is not None:
            losses.append(weight * jnp.abs(entries[self.regret]))
        if self.mistakes is not None:
            losses.append((entries[self.mistakes] > 0).astype(real_dtype()))
        return losses


class Optimum(NamedTuple):
    """The best that any policy could do."""

    value: Float[Array, ""]
    """Up to the time limit, if there is one."""
    episode_return: Float[Array, ""]
    """Over the steps of an episode."""
    gaps: Gaps


def optimum_of(
    mdp: MDP, objective: AbstractObjective, discount: Discount | None, length: int, epsilon: ArrayLike
) -> Optimum:
    """For episodes of `length` steps. `discount` is that of the endless problem which agents learn, if it has one."""
    scored = replaced(mdp, own_objective=objective)
    is_window = not isinstance(objective, AbstractSum)
    lasting = None if discount is None else _solve_endless(endless(mdp, discount, objective.cost), epsilon)

    def ends_too_late_to_matter(steps: int | None) -> bool:
        if lasting is None or is_window:
            return False
        return steps is None or _rest_is_negligible(scored, steps, lasting.value)

    if lasting is not None and ends_too_late_to_matter(length):
        gaps = Gaps(lasting.gaps, timed=None, regret="endless", mistakes="endless")
        return to_device(Optimum(value=lasting.value, episode_return=lasting.value, gaps=gaps))

    episode = _solve_episode(scored, length, epsilon)
    if length == objective.time_limit:
        value = episode.value
    elif lasting is not None and ends_too_late_to_matter(objective.time_limit):
        value = lasting.value
    else:
        value = optimal_value(scored)
    by_time = None if episode.gaps is None else "timed"
    # A mistake is one in the model's own problem, which a cut-off that is no time limit does not change.
    is_timeless = lasting is not None and (is_window or objective.time_limit is None)
    gaps = Gaps(
        endless=None if lasting is None else lasting.gaps,
        timed=episode.gaps,
        regret=by_time,
        mistakes="endless" if is_timeless else by_time,
    )
    return to_device(Optimum(value=value, episode_return=episode.value, gaps=gaps))


def endless(mdp: MDP, discount: Discount, cost: bool) -> MDP:
    """The problem that an agent learns: these tables, with no time limit."""
    return replaced(mdp, own_objective=Discounted(discount, cost))


def _solve_endless(model: MDP, epsilon: ArrayLike) -> Solved:
    # This raises if rewards cancel so far that any figure from them would be rounding error.
    solution, shortfall = solve_with_shortfalls(model)
    return Solved(solution.value, _signed(shortfall, solution.state_values, epsilon))


_signed = hosted(signed)
_expected_reward = hosted(expected_reward)


def _solve_episode(model: MDP, length: int, epsilon: ArrayLike) -> Solved:
    """The gaps are `None` if they still change with the time at the most stages that are kept."""
    span = span_of(model.objective, length)
    assert span is not None
    stages = min(length, _MOST_STAGES, max(1, _MOST_ENTRIES // (model.num_states * model.num_actions)))
    if stages == length:
        return last_steps(model, span, stages, epsilon)
    value = optimal_value(model, length)
    if span.first_paid or stages < 4 or is_traced((model, epsilon)):
        return Solved(value, None)
    gaps = last_steps(model, span, stages, epsilon).gaps
    half, before_last, last = np.abs(np.asarray(gaps)[[stages // 2, -2, -1]])
    has_settled = np.allclose([half, before_last], last, rtol=NEGLIGIBLE_SHARE, atol=1e-9 * last.max())
    return Solved(value, gaps if has_settled else None)


def _rest_is_negligible(model: MDP, steps: int, endless_value: Float[Array, ""]) -> bool:
    """Whether the later steps surely leave the value as it is."""
    if is_traced((model, endless_value)):
        return False
    discount = float(model.objective.discount)
    rest = discount**steps * float(np.abs(_expected_reward(model)).max()) / (1 - discount)
    return rest <= NEGLIGIBLE_SHARE / 10 * abs(float(endless_value))
