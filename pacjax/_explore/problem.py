"""What an agent is told about its task."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.checks import ArrayInput, as_count, is_traced, module_of, owned, require, to_device
from pacjax._base.functions import as_parameters, replaced
from pacjax._base.host import hosted
from pacjax._models.built_in import AbstractWrapper
from pacjax._models.capabilities import bounds_of, tables_of
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.mdp import MDP
from pacjax._models.tables import as_flags
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.discount import Discount
from pacjax._objectives.discounted import AbstractSum
from pacjax._objectives.windowed import WindowMean

_MOST_ACTIONS = 2**16
"""Ties are broken with 16 random bits."""


class Problem(eqx.Module):
    """The sizes and the discount.

    Attributes:
        example: one observation, to show their shapes and types.
        mask: the actions that exist in each state, if observations are the integers from 0 up.
        successors: where each row can lead, with S for the end of an episode, if that is known.
        num_actions: `None` unless actions are known to be the integers from 0 up.
        horizon: with a discount of 1, the steps that a return counts.
    """

    discount: Float[Array, ""]
    example: PyTree
    mask: Bool[Array, "S A"] | None
    successors: Int[Array, "S A B"] | None
    num_actions: int | None = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True, default=None)

    @property
    def num_states(self) -> int | None:
        return None if self.mask is None else len(self.mask)

    @classmethod
    def of_sizes(
        cls, example: PyTree, num_states: object, num_actions: object, discount: Discount, mask: ArrayInput = None
    ) -> "Problem":
        """From a user's sizes. Either is `None` if observations, or actions, are not numbered."""
        if num_actions is None and num_states is not None:
            raise TypeError("explore needs num_actions beside num_states, for a model that does not tell it.")
        actions = None if num_actions is None else as_count("num_actions", num_actions, most=_MOST_ACTIONS)
        flags = None
        if num_states is not None and actions is not None:
            flags = _as_mask(mask, as_count("num_states", num_states), actions)
        return cls(
            discount=discount.value,
            example=as_parameters(example, "The observation"),
            mask=flags,
            successors=None,
            num_actions=actions,
        )

    @classmethod
    def of_model(cls, model: object) -> "Problem":
        """From a user's model, which must have tables."""
        tables = tables_of(model, "init(model)")
        discount = discount_of(as_model(model))
        is_undiscounted = not is_traced(discount.value) and float(discount) == 1
        horizon = as_model(model).objective.time_limit if is_undiscounted else None
        return replaced(cls.of_tables(tables, discount), horizon=horizon)

    @classmethod
    def of_tables(cls, tables: AbstractTabular, discount: Discount) -> "Problem":
        """From a model's tables. If they hide the state, the agent takes observations for states."""
        if tables.is_game:
            raise TypeError("An agent learns alone, so it cannot play a game.")
        mdp = tables.dynamics
        if not tables.shows_state:
            observations = tables.sensor.num_observations + tables.sensor.blind_start
            return cls.of_sizes(np.int32(0), observations, mdp.num_actions, discount)
        return cls(
            discount=discount.value,
            example=to_device(np.int32(0)),
            mask=owned(np.ones(mdp.successor.shape[:2], bool)) if mdp.mask is None else mdp.mask,
            successors=to_device(_successors(mdp)),
            num_actions=as_count("The number of actions", mdp.num_actions, most=_MOST_ACTIONS),
        )


def discount_of(model: AbstractModel) -> Discount:
    """The discount of the values that an agent would learn. In a window it is that of the wrapped model."""
    objective = model.objective
    if isinstance(objective, AbstractSum):
        return objective.discount
    if isinstance(objective, WindowMean) and isinstance(model, AbstractWrapper):
        return discount_of(model.model)
    raise TypeError(
        "The agents learn discounted values, so they do not take AverageReward. Pass the model that it wraps, or "
        "Windowed(model, steps, warm_up) to score each episode by its mean reward."
    )


def reward_range_of(model: AbstractModel) -> tuple[Float[Array, ""], Float[Array, ""]] | None:
    """Bounds on what an agent is paid in a step, or on its mean if that is unbounded."""
    declared = bounds_of(model)
    tables = model.tables()
    if declared is not None and declared.reward_range is not None:
        ends = declared.reward_range
    elif tables is not None:
        mdp = tables.dynamics
        low, high = tables.outcome_ranges()
        possible = ((mdp.probability > 0) & mdp.available[..., None])[..., None]
        ends = jnp.stack([jnp.where(possible, low, jnp.inf).min(), jnp.where(possible, high, -jnp.inf).max()])
    else:
        return None
    paid = model.sign * ends
    return paid.min(), paid.max()


def _as_mask(mask: ArrayInput, states: int, actions: int) -> Bool[Array, "S A"]:
    flags = np.ones((states, actions), bool) if mask is None else as_flags("mask", mask)
    if flags.shape != (states, actions):
        raise ValueError(f"mask must have shape (S, A) = {(states, actions)}, not {flags.shape}.")
    return owned(require(flags, flags.any(-1), "State {} has no available action."))


@hosted
def _successors(mdp: MDP) -> Int[Array, "S A B"] | None:
    # Lists as long as a few very wide rows would take more memory than the samples that they replace.
    if mdp.max_width > mdp.probability.shape[-1]:
        return None
    return module_of(mdp).where(mdp.terminal, np.int32(mdp.num_states), mdp.next_state)
