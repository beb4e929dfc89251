"""What a model's tables or declarations say about its rewards, and about how faithfully they are drawn."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Bool, Float, UInt32

from pacjax._base.checks import Numbers, module_of, real_dtype, to_host
from pacjax._base.functions import Pure, replaced
from pacjax._guarantees import paths
from pacjax._models.capabilities import bounds_of
from pacjax._models.interface import AbstractModel, RewardBounds
from pacjax._models.tables import per_outcome
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.ranges import Range, RewardRanges
from pacjax._stats.confidence import AbstractBound
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy
from pacjax.rewards import Random

_OUTCOME_ERROR = 2.0**-31
"""What each further outcome of a discrete draw adds to its distance from the true law, in total variation."""
_CELL_OF_BITS = 2.0**-32
_CELL_OF_FLOATS = 2.0**-23
"""The most probability that one value of the noise stands for."""
OFFER_OF_NORMAL = "For an approximate answer that needs none, pass method=pj.bounds.Normal()."
NEEDS_NO_RANGE = (
    "Two answers need no range: method=pj.bounds.Normal() gives an approximate one, and "
    "measure=pj.measures.Quantile(0.5) a proved one for the median, or for another quantile. "
    "To select by a quantile, pass it as minimize= or maximize=."
)
_UNDECLARED = (
    "A certificate needs to know how large rewards can be. Give the Simulator a reward_range or a return_range; "
    "for unbounded rewards, give it a reward_range for their mean and a reward_std. A model of your own declares "
    f"these in reward_bounds(). {NEEDS_NO_RANGE}"
)
_MEANS = "each random reward has its stated mean, which was simulated in its place"


class Uncertifiable(ValueError):
    """The model does not say enough for any certificate."""


class Resolution(NamedTuple):
    """How far the law of the simulation, with its 32 bits a draw, can be from the model's."""

    start: float | Float[Numbers, ""] = 0.0
    """In total variation, for the first state."""
    step: float = 0.0
    """The same for each step."""
    reward: float | Float[Numbers, "..."] = 0.0
    """In the mean of each reward."""


class Rewards(NamedTuple):
    """All that a certificate uses of a model's rewards."""

    ranges: RewardRanges
    """On the paths that the policies can take."""
    ranges_anywhere: RewardRanges
    """On those of any policy."""
    returns: Range
    """Of a simulated return. For unbounded rewards, of the sum of their means along the path."""
    noise: Float[Numbers, "..."] | None
    """For unbounded rewards, a bound on one's standard deviation."""
    noise_moves_nothing: bool
    """Whether the path is independent of that noise."""
    resolution: Resolution
    assumptions: tuple[str, ...]
    declarations: tuple[str, ...] = ()
    """The names of the user's declarations that these come from."""


def declared_bounds(model: AbstractModel) -> RewardBounds:
    """What a model without tables must declare."""
    declared = bounds_of(model)
    if declared is None:
        raise Uncertifiable(_UNDECLARED)
    return declared


def from_declarations(
    declared: RewardBounds, paid: tuple[str, ...], objective: AbstractObjective, horizon: int, *, can_end: bool
) -> Rewards:
    """For a model without tables, which may be `paid` some metrics. It is certified as it runs, so draws are exact."""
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
        declarations=_declarations(paid, each=each is not None, sums=sums is not None, is_bounded=is_bounded),
    )


def _declarations(paid: tuple[str, ...], *, each: bool, sums: bool, is_bounded: bool) -> tuple[str, ...]:
    of_metrics = [f"metric_ranges[{name!r}]" for name in paid]
    is_used = {"reward_range": each, "return_range": sums, "reward_std": not is_bounded}
    return tuple(of_metrics or (name for name, used in is_used.items() if used))


def nodes_in(batches: tuple[AbstractPolicy, ...]) -> int:
    """Those of all the controllers that these policies are made of."""
    parts = jax.tree.leaves(batches, is_leaf=lambda node: isinstance(node, Controller))
    return sum(part.num_nodes for part in parts if isinstance(part, Controller))


def from_tables(
    tables: AbstractTabular, objective: AbstractObjective, nodes: int, horizon: int
) -> Callable[[Bool[Numbers, "S A P"], int], Rewards]:
    """From sets of actions for each state, and the entries that a pass over one may read, to the rewards of each."""
    # What all policies share is found once.
    mdp = tables.dynamics
    xp = module_of(tables)
    paid = to_host(tables.outcome_ranges())
    by_row = paths.row_ranges(mdp, paid)
    moves = paths.Moves.of(mdp, paid)
    ranges_anywhere = by_row.among(to_host(mdp.available)[..., None])
    resolution = _resolution_of_choices(tables, nodes)
    random = mdp.rewards if isinstance(mdp.rewards, Random) else None
    stds = None
    if random is not None and random.std is not None:
        stds = xp.where(mdp.probability > 0, per_outcome(random.std), 0).max(-1, keepdims=True)

    def on_paths(taken: Bool[Numbers, "S A P"], entries: int) -> Rewards:
        ranges = by_row.among(taken)
        rewards = Rewards(
            ranges=ranges,
            ranges_anywhere=ranges_anywhere,
            returns=paths.return_range(moves, objective, taken, ranges, horizon, entries),
            noise=None,
            noise_moves_nothing=True,
            resolution=resolution,
            assumptions=(),
        )
        if random is None:
            return rewards
        return _with_randomness(rewards, random, None if stds is None else xp.where(taken, stds, 0).max((0, 1)))

    return on_paths


def _resolution_of_choices(tables: AbstractTabular, nodes: int) -> Resolution:
    """A draw among k outcomes has k - 1 thresholds, each rounded to 32 bits."""
    mdp = tables.dynamics
    signals = 0 if tables.shows_state else tables.sensor.signal.shape[-1] - 1
    first_states = (to_host(mdp.initial_probability) > 0).sum().astype(real_dtype()) - 1
    actions = mdp.num_actions - 1
    outcomes = mdp.max_width - 1
    return Resolution(
        start=_OUTCOME_ERROR * (first_states + signals + nodes),
        step=_OUTCOME_ERROR * (actions + outcomes + signals + nodes),
    )


def _with_randomness(rewards: Rewards, random: Random, noise: Float[Numbers, "..."] | None) -> Rewards:
    if random.quantile.value is _mean:
        return rewards._replace(assumptions=(_MEANS,))
    if random.bounds is not None:
        # A monotone function's mean over the cells' midpoints is within one cell's share of its range.
        each = rewards.ranges.going
        assert each is not None
        size = each.hull(rewards.ranges.ending or each).size
        return rewards._replace(
            resolution=rewards.resolution._replace(reward=2 * _CELL_OF_FLOATS * size),
            assumptions=("each random reward keeps to its stated bounds",),
        )
    if noise is None:
        raise Uncertifiable(
            "A certificate needs to know how large rewards can be: give Random its bounds or variance. "
            + NEEDS_NO_RANGE
        )
    cell = _CELL_OF_BITS if random.bits else _CELL_OF_FLOATS
    return rewards._replace(
        noise=noise,
        resolution=rewards.resolution._replace(reward=5 * math.sqrt(cell) * noise),
        assumptions=("each random reward has its stated mean and variance (the samples did not refute them)",),
    )


def with_mean_rewards(model: AbstractModel, policies: AbstractPolicy, method: AbstractBound | None) -> AbstractModel:
    """A model of the same values and paths, which pays the mean in place of each unbounded random reward.

    Only the mean return is kept, so no other measure may be taken from it. The model is left as it is for a `method`
    that has no use for a range, or whose margins are laid around other runs of the model.
    """
    if method is not None and (not method.needs_range or method.whole_class):
        return model
    tables = model.tables()
    random = None if tables is None else tables.dynamics.rewards
    if not isinstance(random, Random) or random.bounds is not None:
        return model
    # Steps of the user's own may show the reward to the policy, or keep it in the state.
    if not model._specialise(policies).draws_from_tables:
        return model
    # It is still a `Random`, so that the other draws of a step keep their words of noise.
    sure = replaced(random, quantile=Pure("quantile", _mean), parameters=(random.mean,), std=None, bits=True)
    return jax.tree.map(lambda node: sure if node is random else node, model, is_leaf=lambda node: node is random)


def _mean(bits: UInt32[Array, ""], mean: Float[Array, ""]) -> Float[Array, ""]:
    return mean
