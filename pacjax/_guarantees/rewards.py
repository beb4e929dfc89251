"""What a model's tables or declarations say about its rewards, and about how faithfully they are drawn."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.checks import real_dtype
from pacjax._guarantees import paths
from pacjax._models.capabilities import bounds_of
from pacjax._models.interface import AbstractModel
from pacjax._models.tables import per_outcome
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.ranges import Range, RewardRanges
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy
from pacjax.rewards import Random

_OUTCOME_ERROR = 2.0**-31
"""What each further outcome of a discrete draw adds to its distance from the true law, in total variation."""
_CELL_OF_BITS = 2.0**-32
_CELL_OF_FLOATS = 2.0**-23
"""The most probability that one value of the noise stands for."""
_UNDECLARED = (
    "A certificate needs to know how large rewards can be. Give the Simulator a reward_range or a return_range; "
    "for unbounded rewards, give it a reward_range for their mean and a reward_std. A model of your own declares "
    "these in reward_bounds()."
)


class Uncertifiable(ValueError):
    """The model does not say enough for any certificate."""


class Resolution(NamedTuple):
    """How far the law of the simulation, with its 32 bits a draw, can be from the model's."""

    start: float | Float[Array, ""] = 0.0
    """In total variation, for the first state."""
    step: float = 0.0
    """The same for each step."""
    reward: float | Float[Array, "..."] = 0.0
    """In the mean of each reward."""


class Rewards(NamedTuple):
    """All that a certificate uses of a model's rewards."""

    ranges: RewardRanges
    """On the paths that the policies can take."""
    ranges_anywhere: RewardRanges
    """On those of any policy."""
    returns: Range
    """Of a simulated return. For unbounded rewards, of the sum of their means along the path."""
    noise: Float[Array, ""] | None
    """For unbounded rewards, a bound on one's standard deviation."""
    noise_moves_nothing: bool
    """Whether the path is independent of that noise."""
    resolution: Resolution
    assumptions: tuple[str, ...]


def from_declarations(model: AbstractModel, objective: AbstractObjective, horizon: int, *, can_end: bool) -> Rewards:
    """For a model without tables. It is certified as it runs, so its draws have no error."""
    declared = bounds_of(model)
    if declared is None:
        raise Uncertifiable(_UNDECLARED)
    is_bounded = declared.reward_std is None
    each = None if declared.reward_range is None else Range(*declared.reward_range)
    sums = Range(*declared.return_range) if declared.return_range is not None and is_bounded else None
    if each is None and sums is None:
        raise Uncertifiable(_UNDECLARED)
    ranges = RewardRanges(going=each, ending=each if can_end else None, sums=sums, can_end=can_end)
    return Rewards(
        ranges=ranges,
        ranges_anywhere=ranges,
        returns=objective.remainder(ranges, 0, horizon),
        noise=declared.reward_std,
        noise_moves_nothing=False,
        resolution=Resolution(),
        assumptions=("the declared bounds on rewards hold (the samples did not refute them)",),
    )


def from_tables(
    tables: AbstractTabular,
    objective: AbstractObjective,
    batches: tuple[AbstractPolicy, ...],
    horizon: int,
    *,
    entries: Int[Array, ""],
    any_policy: bool,
) -> Rewards:
    """Each of two passes over the tables reads at most this many `entries`."""
    mdp = tables.dynamics
    actions = mdp.available if any_policy else paths.used_actions(tables, batches)
    taken = actions & paths.reachable_states(mdp, actions, entries)[:, None]
    ranges = paths.reward_ranges(tables, taken)
    rewards = Rewards(
        ranges=ranges,
        ranges_anywhere=paths.reward_ranges(tables, mdp.available),
        returns=paths.return_range(tables, objective, actions, ranges, horizon, entries),
        noise=None,
        noise_moves_nothing=True,
        resolution=_resolution_of_choices(tables, batches),
        assumptions=(),
    )
    if isinstance(mdp.rewards, Random):
        return _with_randomness(rewards, mdp.rewards, (mdp.probability > 0) & taken[..., None])
    return rewards


def _resolution_of_choices(tables: AbstractTabular, batches: tuple[AbstractPolicy, ...]) -> Resolution:
    """A draw among k outcomes has k - 1 thresholds, each rounded to 32 bits."""
    mdp = tables.dynamics
    parts = jax.tree.leaves(batches, is_leaf=lambda node: isinstance(node, Controller))
    nodes = sum(part.num_nodes for part in parts if isinstance(part, Controller))
    signals = tables.sensor.signal.shape[-1] - 1
    first_states = (mdp.initial_probability > 0).sum().astype(real_dtype()) - 1
    actions = mdp.num_actions - 1
    outcomes = mdp.max_width - 1
    return Resolution(
        start=_OUTCOME_ERROR * (first_states + signals + nodes),
        step=_OUTCOME_ERROR * (actions + outcomes + signals + nodes),
    )


def _with_randomness(rewards: Rewards, random: Random, possible: Bool[Array, "S A B"]) -> Rewards:
    if random.bounds is not None:
        # A monotone function's mean over the cells' midpoints is within one cell's share of its range.
        each = rewards.ranges.going
        assert each is not None
        size = each.hull(rewards.ranges.ending or each).size
        return rewards._replace(
            resolution=rewards.resolution._replace(reward=2 * _CELL_OF_FLOATS * size),
            assumptions=("each random reward keeps to its stated bounds",),
        )
    if random.std is None:
        raise Uncertifiable("A certificate needs to know how large rewards can be: give Random its bounds or variance.")
    noise = jnp.where(possible, per_outcome(random.std), 0).max()
    cell = _CELL_OF_BITS if random.bits else _CELL_OF_FLOATS
    return rewards._replace(
        noise=noise,
        resolution=rewards.resolution._replace(reward=5 * math.sqrt(cell) * noise),
        assumptions=("each random reward has its stated mean and variance (the samples did not refute them)",),
    )
