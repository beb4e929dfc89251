"""What is known before sampling: the range of a return, and how far its mean can be from the value.

`_derive` follows "From returns to values" in docs/guarantees.md, step by step and under the same numbers.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from pacjax._base.checks import Numbers, is_traced, real_dtype, require
from pacjax._base.compiling import compiled
from pacjax._guarantees.paths import allowance
from pacjax._guarantees.rewards import Rewards, Uncertifiable, from_declarations, from_tables
from pacjax._models.capabilities import require_usual_weights, tables_of
from pacjax._models.interface import AbstractModel
from pacjax._objectives.interface import AbstractObjective
from pacjax._simulate.job import first_lane
from pacjax._stats.refutation import Declaration
from pacjax.policies._interface import AbstractPolicy

_ROUNDINGS = 32
"""Machine epsilons of the largest absolute sum, for all rounding between the rewards and the limits."""
_INFINITE = (
    "These rewards have infinite variance, or sums too large for JAX's floats, so no interval of this kind holds for "
    "their mean."
)


class Premises(eqx.Module):
    """What a guarantee rests on. Each array has one entry for each player, or none for a single one.

    Attributes:
        low: a lower bound on every simulated return if they are `bounded`, and else on their mean.
        high: an upper bound, likewise.
        std: a bound on the standard deviation of a return.
        below: the value exceeds the mean simulated return by at least this.
        above: and by at most this.
        sensitivity: the most that a value changes for each unit of total variation between two policies' actions.
        assumptions: what is taken on trust, as clauses to print.
    """

    low: Float[Array, "*players"]
    high: Float[Array, "*players"]
    std: Float[Array, "*players"]
    below: Float[Array, "*players"]
    above: Float[Array, "*players"]
    sensitivity: Float[Array, "*players"]
    bounded: bool = eqx.field(static=True)
    assumptions: tuple[str, ...] = eqx.field(static=True)

    def of_differences(self) -> "Premises":
        """The same for the difference between two policies."""
        span = self.high - self.low
        gap = self.above - self.below
        return dataclasses.replace(self, low=-span, high=span, std=2 * self.std, below=-gap, above=gap)

    def without_shift(self) -> "Premises":
        """Looser premises, under which the mean simulated return is itself the estimate."""
        return dataclasses.replace(self, below=jnp.minimum(self.below, 0), above=jnp.maximum(self.above, 0))

    @property
    def shift(self) -> Float[Array, "*players"]:
        """The least that the value is known to differ from the mean simulated return by."""
        return jnp.clip(0, self.below, self.above)

    @property
    def bias(self) -> Float[Array, "*players"]:
        """The most that it may differ by, after that shift."""
        return jnp.maximum(self.above - self.shift, self.shift - self.below)


class Derived(NamedTuple):
    known: Premises
    declared: Declaration
    """What the samples must bear out."""
    is_finite: Bool[Array, ""]
    is_consistent: Bool[Array, ""]

    def checked(self) -> Premises:
        """The premises, if they can bear a certificate. This waits for the device."""
        if not is_traced(self.is_finite):
            if not self.is_finite:
                raise Uncertifiable(_INFINITE)
            if self.is_consistent:
                return self.known
        known = require(self.known, self.is_finite, _INFINITE)
        return require(known, self.is_consistent, "The declared reward_range and return_range contradict each other.")


def derive(
    model: AbstractModel,
    objective: AbstractObjective,
    batches: tuple[AbstractPolicy, ...],
    horizon: int,
    *,
    work: int,
    any_policy: bool,
) -> Derived:
    """The premises for these batches, or for `any_policy`. It costs a small share of `work` simulated steps."""
    return _derive(model, objective, batches, horizon, allowance(work), any_policy)


@compiled
def _derive(
    model: AbstractModel,
    objective: AbstractObjective,
    batches: tuple[AbstractPolicy, ...],
    horizon: int,
    entries: Int[Numbers, ""],
    any_policy: bool,
) -> Derived:
    require_usual_weights(model, "A certificate")
    _, lane = eqx.filter_eval_shape(first_lane, model, batches[0])

    # 1. Rewards, and the range of their weighted sum.
    if model.is_tabular:
        tables = tables_of(model, "A certificate")
        rewards = from_tables(tables, objective, batches, horizon, entries=jnp.asarray(entries), any_policy=any_policy)
    else:
        rewards = from_declarations(model, objective, horizon, can_end=lane.alive is not None)
    scales = objective.scales(rewards.ranges, horizon)

    # 2. Noise.
    noise = scales.noise_gain * (0 if rewards.noise is None else rewards.noise)

    # 3. Rounding. Each step can also lose a number that is too small for a float.
    floats = jnp.finfo(real_dtype())
    rounding = _ROUNDINGS * floats.eps * (scales.absolute_sum + noise) + floats.tiny * (
        4 * scales.weight + 4.0 * horizon
    )

    # 4. The sampler's resolution.
    resolution = rewards.resolution
    of_paths = scales.span * jnp.minimum(resolution.start + resolution.step * scales.drift, 1)
    of_rewards = resolution.reward * scales.weight

    # 5. The range of a simulated return, and its standard deviation.
    returns = rewards.returns.widened(rounding + of_rewards)
    std = _std_of_return(returns.span / 2, noise, rewards)

    # 6. The value less the mean simulated return.
    gap = objective.tail(rewards.ranges, horizon).widened(rounding + of_paths + of_rewards)

    # 7. Nearby policies, which may take any action.
    sensitivity = objective.scales(rewards.ranges_anywhere, horizon).sensitivity

    def per_player(x: ArrayLike) -> Float[Array, "*players"]:
        players = lane.reward.shape
        return jnp.broadcast_to(jnp.asarray(x, real_dtype()), players or (1,)).reshape(players)

    known = Premises(
        low=per_player(returns.low),
        high=per_player(returns.high),
        std=per_player(std),
        below=per_player(gap.low),
        above=per_player(gap.high),
        sensitivity=per_player(sensitivity),
        bounded=rewards.noise is None,
        assumptions=(*rewards.assumptions, *model.assumptions(), *objective.assumptions),
    )
    declared = Declaration(known.low, known.high, None if known.bounded else per_player(noise))
    is_finite = jnp.isfinite(std + gap.span).all()
    is_consistent = ((returns.span >= 0) & (gap.span >= 0)).all()
    return Derived(known, declared, is_finite, is_consistent)


def _std_of_return(of_means: Array, noise: Array, rewards: Rewards) -> Array:
    """Variances add if the two parts are uncorrelated. In any case standard deviations do."""
    return jnp.hypot(of_means, noise) if rewards.noise_moves_nothing else of_means + noise
