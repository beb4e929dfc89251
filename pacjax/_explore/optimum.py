"""The exact figures that runs on an MDP are measured against."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from pacjax._base.checks import is_traced
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._exact.solve import optimal_value, solve_with_shortfalls
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import NEGLIGIBLE_SHARE, Discount
from pacjax._objectives.discounted import Discounted
from pacjax._objectives.interface import AbstractObjective


class Optimum(NamedTuple):
    """The best that any policy could do."""

    value: Float[Array, ""]
    """Up to the time limit, if there is one."""
    episode_return: Float[Array, ""]
    """Over the steps of an episode."""
    shortfall: Float[Array, "S A"]
    """|V*(s) - Q*(s, a)| with no time limit, and 0 for masked actions."""


def optimum_of(mdp: MDP, objective: AbstractObjective, episode_length: int) -> Optimum:
    """For episodes that are cut off at the time limit or before."""
    model = endless(mdp, objective.discount, objective.cost)
    endless_value, shortfall = _solved(model)

    def value_of(steps: int | None) -> Float[Array, ""]:
        if steps is None or _rest_is_negligible(model, steps, endless_value):
            return endless_value
        return optimal_value(model, steps)

    value = value_of(objective.time_limit)
    return Optimum(
        value=value,
        episode_return=value if episode_length == objective.time_limit else value_of(episode_length),
        shortfall=shortfall,
    )


def optimum_in_window(mdp: MDP, window: AbstractObjective, discount: Discount) -> Optimum:
    """The best mean over a window. Shortfalls are those of the problem that an agent learns, with this discount."""
    _, shortfall = _solved(endless(mdp, discount, window.cost))
    value = optimal_value(replaced(mdp, own_objective=window))
    return Optimum(value=value, episode_return=value, shortfall=shortfall)


def _solved(model: MDP) -> tuple[Float[Array, ""], Float[Array, "S A"]]:
    """The optimal value, and the shortfalls."""
    # This raises if rewards cancel so far that any figure from them would be rounding error.
    solution, shortfall = solve_with_shortfalls(model)
    return solution.value, shortfall if model.mask is None else jnp.where(model.mask, shortfall, 0)


def endless(mdp: MDP, discount: Discount, cost: bool) -> MDP:
    """The problem that an agent learns: these tables, with no time limit."""
    return replaced(mdp, own_objective=Discounted(discount, cost))


def _rest_is_negligible(model: MDP, steps: int, endless_value: Float[Array, ""]) -> bool:
    """Whether the later steps surely leave the value as it is, which spares compiling a second solver."""
    if is_traced((model, endless_value)):
        return False
    discount = float(model.objective.discount)
    rest = discount**steps * float(_largest_reward(model)) / (1 - discount)
    return rest <= NEGLIGIBLE_SHARE / 10 * abs(float(endless_value))


@compiled
def _largest_reward(model: MDP) -> Float[Array, ""]:
    return jnp.abs(model.expected_reward).max()
