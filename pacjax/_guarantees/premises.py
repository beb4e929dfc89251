"""What is known before sampling: the range of a return, and how far its mean can be from the value."""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import is_traced, real_dtype, require
from pacjax._exact.product import dynamics
from pacjax._exact.value import as_tabular
from pacjax._guarantees import rewards
from pacjax._guarantees.horizon import horizon_with_tail
from pacjax._guarantees.mixing import with_mixing
from pacjax._guarantees.rewards import Extremes, Pair, Uncertifiable, as_pair, weight_sum
from pacjax._models import tables
from pacjax._models.average import AverageReward, undecorated
from pacjax._models.game import MarkovGame
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP
from pacjax._models.simulator import Simulator
from pacjax._sampling.distribution import Distribution
from pacjax._simulate.job import first_lane
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import Deterministic, Tabular

_OUTCOME_ERROR = 2.0**-31
"""What each possible outcome of a discrete draw adds to its distance from the true law, in total variation."""
_COARSEST_NOISE = 2.0**-23
_UNDECLARED = (
    "A certificate needs to know how large rewards can be. Give the Simulator a reward_range or a return_range; "
    "for unbounded rewards, give it a reward_range for their mean and a reward_std."
)


class Premises(eqx.Module):
    """Each array has one entry for each player, or none for a single one."""

    low: Float[Array, "*players"]
    high: Float[Array, "*players"]
    """Bounds on every simulated return if `bounded`, and else on their mean."""
    std: Float[Array, "*players"]
    """A bound on the standard deviation of a return."""
    below: Float[Array, "*players"]
    above: Float[Array, "*players"]
    """The value is between `below` and `above` more than the mean simulated return."""
    sensitivity: Float[Array, "*players"]
    """The most that a value changes for each unit of total variation between two policies' actions."""
    bounded: bool = eqx.field(static=True)
    assumptions: tuple[str, ...] = eqx.field(static=True)

    def of_differences(self) -> "Premises":
        """The same for the difference between two policies."""
        span, bias = self.high - self.low, self.above - self.below
        return dataclasses.replace(self, low=-span, high=span, std=2 * self.std, below=-bias, above=bias)

    @property
    def shift(self) -> Float[Array, "*players"]:
        """The least that the value is known to differ from the mean simulated return by."""
        return jnp.clip(0, self.below, self.above)

    @property
    def bias(self) -> Float[Array, "*players"]:
        """The most that it may differ by, after that shift."""
        return jnp.maximum(self.above - self.shift, self.shift - self.below)


class _Steps(NamedTuple):
    """What is known of single steps."""

    extremes: Extremes | None
    declared: Pair | None
    """Bounds on any discounted sum."""
    noise: Array | None
    """A bound on the standard deviation of an unbounded reward."""
    start_error: Any = 0.0
    step_error: Any = 0.0
    """The total variation between the draws as simulated and as specified."""
    reward_error: Any = 0.0

    def total(self, discount: Array, steps: Any) -> Pair:
        known = [] if self.extremes is None else [self.extremes.total(discount, steps)]
        return jnp.stack(known + ([] if self.declared is None else [self.declared])).min(0)


def premises(
    model: AbstractModel, batches: tuple[AbstractPolicy, ...], horizon: int, work: float, *, only_these: bool = True
) -> Premises:
    """For these policies, or unless `only_these`, for all of their kind. It costs a small share of `work`."""
    if isinstance(model, AverageReward):
        model = with_mixing(model, batches)
    inner = undecorated(model)
    sweeps = max(2**21, work / 32) // dynamics(as_tabular(inner)).successor.size if inner.is_tabular else 0
    known, variance_is_finite = _premises(model, batches, horizon, np.int32(min(sweeps, horizon)), only_these)
    message = "These rewards have infinite variance, so no interval of this kind holds for their mean."
    if not is_traced(variance_is_finite) and not variance_is_finite:
        raise Uncertifiable(message)
    return require(known, variance_is_finite, message)


@eqx.filter_jit
def _premises(
    model: AbstractModel, batches: tuple[AbstractPolicy, ...], horizon: int, sweeps: Any, only_these: bool
) -> tuple[Premises, Array]:
    inner, eps = undecorated(model), float(np.finfo(real_dtype()).eps)
    lane = eqx.filter_eval_shape(first_lane, model, batches[0])[1]
    steps = _of_tables(as_tabular(inner), batches) if inner.is_tabular else _declared(inner, lane.alive is not None)
    noise = 0 if steps.noise is None else steps.noise
    if isinstance(model, AverageReward):
        if steps.extremes is None or model.mixing is None:
            raise Uncertifiable("A certificate of the average reward needs the Simulator's reward_range.")
        (constant, rate), burn_in, returns = model.mixing, model.burn_in(horizon), steps.extremes.going
        span, size, weight = returns.sum(0), jnp.abs(returns).max(0), 1.0
        tail = jnp.stack([span, span]) * jnp.minimum(constant * rate**burn_in / (1 - rate) / (horizon - burn_in), 1)
        noise, drift, rounding = noise / math.sqrt(horizon - burn_in), span * horizon, 32
        sensitivity = span * (1 + 2 * constant / (1 - rate))
    else:
        discount, limit = model.discount, model.time_limit
        # With a discount of 1 and no time limit, the value is that of the horizon.
        end = jnp.where(discount < 1, jnp.inf, horizon) if limit is None else limit
        horizon, weight = min(horizon, limit or horizon), weight_sum(discount, end)
        rest = steps.total(discount, end - horizon)
        tail = jnp.where(end > horizon, discount**horizon * (rest if lane.alive is None else jnp.maximum(rest, 0)), 0)
        returns = steps.total(discount, horizon)
        size = jnp.abs(returns).max(0) if steps.extremes is None else steps.extremes.size(discount, horizon)
        span = jnp.maximum(steps.total(discount, end), jnp.maximum(steps.total(discount, 1), 0)).sum(0)
        if inner.is_tabular:
            tabular = as_tabular(inner)
            returns = rewards.return_bounds(tabular, _used(tabular, batches) if only_these else None, horizon, sweeps)
        noise, sensitivity = noise * jnp.sqrt(weight_sum(discount**2, horizon)), span * weight
        # The second term is for the rounding of the discount itself.
        drift, rounding = sensitivity, 32 + jnp.where(discount < 1, weight / 4, 0)
    rounded = eps * rounding * (size + noise)
    slack = rounded + steps.start_error * span + steps.step_error * drift + steps.reward_error * weight
    low, high = -returns[0] - rounded, returns[1] + rounded
    # The noise of a table's reward moves nothing else, so it is uncorrelated with the rest of the return.
    std = jnp.hypot((high - low) / 2, noise) if inner.is_tabular else (high - low) / 2 + noise
    numbers = low, high, std, -tail[0] - slack, tail[1] + slack, sensitivity
    players = lane.reward.shape
    low, high, std, below, above, sensitivity = (jnp.broadcast_to(x, players) if players else x[0] for x in numbers)
    return Premises(
        low, high, std, below, above, sensitivity, steps.noise is None, _assumptions(model, steps)
    ), jnp.isfinite(std).all()


def _of_tables(model: MDP | POMDP | MarkovGame, batches: tuple[AbstractPolicy, ...]) -> _Steps:
    mdp, random, extremes = dynamics(model), rewards.randomness(model), rewards.table_extremes(model)
    hidden = model.joint if isinstance(model, MarkovGame) else model
    signals = hidden.sensor.signal.shape[-1] - 1 if isinstance(hidden, POMDP) else 0
    parts = jax.tree.leaves(batches, is_leaf=lambda node: isinstance(node, Controller))
    nodes = sum(part.num_nodes for part in parts if isinstance(part, Controller))
    first = (mdp.initial.probability > 0).sum() - 1 if isinstance(mdp.initial, Distribution) else 0
    start_error = _OUTCOME_ERROR * jnp.asarray(first + signals + nodes, real_dtype())
    step_error = _OUTCOME_ERROR * (mdp.num_actions + (mdp.wide or mdp).successor.shape[-1] - 2 + signals + nodes)
    if random is None:
        return _Steps(extremes, None, None, start_error, step_error)
    cell = 2.0**-32 if random.bits else _COARSEST_NOISE
    if random.bounds is not None:
        return _Steps(
            extremes, None, None, start_error, step_error, 2 * _COARSEST_NOISE * extremes.size(mdp.discount, 1)
        )
    if random.variance is None:
        raise Uncertifiable("A certificate needs to know how large rewards can be: give Random its bounds or variance.")
    noise = jnp.sqrt(jnp.where(rewards.possible_outcomes(mdp), tables.per_outcome(random.variance), 0).max())
    return _Steps(extremes, None, noise, start_error, step_error, 5 * math.sqrt(cell) * noise)


def _declared(model: AbstractModel, ends: bool) -> _Steps:
    if not isinstance(model, Simulator) or (model.reward_range is None and model.return_range is None):
        raise Uncertifiable(_UNDECLARED)
    step, whole = (None if x is None else as_pair(*x)[:, None] for x in (model.reward_range, model.return_range))
    extremes = None if step is None else Extremes(step, step if ends else None)
    if model.reward_std is not None and extremes is None:
        raise Uncertifiable(_UNDECLARED)
    return _Steps(extremes, whole if model.reward_std is None else None, model.reward_std)


def _used(model: AbstractModel, batches: tuple[AbstractPolicy, ...]) -> Array | None:
    """The actions that some policy takes, if their tables tell."""
    if not (isinstance(model, MDP) and all(isinstance(batch, Tabular | Deterministic) for batch in batches)):
        return None
    each = [batch.uses(model.num_actions) for batch in batches if isinstance(batch, Tabular | Deterministic)]
    if any(uses.shape[-2:] != model.available.shape for uses in each):
        return None  # The simulation names the mismatch.
    used = jnp.stack([uses.reshape(-1, *uses.shape[-2:]).any(0) for uses in each]).any(0) & model.available
    return jnp.where(used.any(-1, keepdims=True), used, model.available)


def _assumptions(model: AbstractModel, steps: _Steps) -> tuple[str, ...]:
    said = ["the policies were chosen without these scenarios"]
    if not model.is_tabular:
        checked = " (the returns were checked against them)" if steps.noise is None else ""
        said += [f"the declared bounds on rewards hold{checked}", "the simulator as it runs on its noise is the model"]
    elif steps.noise is not None:
        said.append("each random reward has its stated mean and variance")
    return (*said, "the mixing bound holds") if isinstance(model, AverageReward) else tuple(said)


def horizon_within(model: AbstractModel, batches: tuple[AbstractPolicy, ...], share: float) -> int:
    """Steps that leave at most this share of the range of values unseen. Similar shares get the same number."""
    if not isinstance(model, AverageReward):
        return min(16 * math.ceil(horizon_with_tail(model, share) / 16), model.time_limit or 2**31 - 1)
    mixing = with_mixing(model, batches).mixing
    if mixing is None or is_traced(mixing):
        raise TypeError("A horizon fixes array shapes, so it cannot come from a traced mixing bound: pass horizon=.")
    constant, rate = np.asarray(mixing).tolist()
    horizon = 16 * ((model.fixed_burn_in or 0) // 16 + 1)
    while constant * rate ** (burn := model.burn_in(horizon)) > share * (1 - rate) * (horizon - burn):
        horizon = 16 * math.ceil(horizon * 1.2 / 16)
    return horizon


def horizon_for_radius(model: AbstractModel, batches: tuple[AbstractPolicy, ...], radius: float) -> int:
    """Steps whose tail takes about a thirtieth of `radius`."""
    rough = horizon_within(model, batches, 0.5)
    known = premises(model, batches, rough, 0)
    span = float(np.max(np.maximum(np.abs(known.low), np.abs(known.high)) + known.high - known.low + known.bias))
    return horizon_within(model, batches, min(0.5, radius / (32 * max(span, 1e-30))))
