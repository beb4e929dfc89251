"""Constraints as a penalty, whose weights are learnt so that each restart comes to rest on the limits.

This is the exponential method of multipliers (Tseng and Bertsekas), with noisy estimates. A constraint that is missed
by `g` costs `multiplier * width * exp(g / width)`. The multiplier grows while the limit is missed and shrinks while it
is met, so it stands still only where `g` is zero on average, or has fallen to nothing because the limit does not bind.

Every scale is read from the samples, so that the units of the objective and of the constraints do not matter.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base.checks import Numbers, real_dtype
from pacjax._measures.columns import column
from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._objectives.totals import Totals
from pacjax._search.supply import Steps

_NOISE_WIDTHS = 2.0
"""A width is at least this many standard errors, so that noise alone moves the penalty by little."""
_DISTANCE_WIDTHS = 4.0
"""It is also wide enough for a restart to be about this many widths from the limit, however far that is."""
_ROUNDING = 1e-4
"""Values whose spread is less than this share of their mean count as equal."""
_MEMORY = 0.7
"""How much of a scale is kept from one step to the next."""
_LOWEST, _HIGHEST = -10.0, 4.0
"""Bounds on the logarithm of the penalty at the limit. A multiplier that ran further would be slow to come back."""
_ON_THE_WAY = 1e-3
"""The weight of the objective until a restart has arrived at the limits."""
_TOTAL_RATE = 16.0
"""The multipliers' learning rate times the number of steps."""
_FASTEST = 0.4
_LARGEST_PULL = 2.0
"""In widths: no step counts as further from the limit than this."""


class Excess(AbstractMeasure):
    """By how much a constraint is missed. It is negative where the constraint is met."""

    constraint: Constraint

    @property
    def reads(self) -> tuple[str | None, ...]:
        return self.constraint.measure.reads

    def describe(self, quantity: str = "return") -> str:
        return f"excess over {self.constraint.describe(quantity)}"

    def anchor(self, totals: Totals) -> PyTree:
        return self.constraint.measure.anchor(totals), column(totals, self.reads[0]).std(-1)

    def linearised(self, totals: Totals, anchor: PyTree) -> Float[Numbers, "*policies scenarios"]:
        measure = self.constraint.measure
        own_anchor, spread = anchor
        excess = -self.constraint.margin(measure.linearised(totals, own_anchor))
        slack = self.constraint.slack(totals) if measure.takes_ties else None
        if slack is not None:
            # A quantile of whole numbers stands still while the chance of passing the limit changes. That chance
            # crosses its own limit at the same place, so adding it moves nothing and gives a slope to follow.
            excess = excess - spread[..., None] * slack
        return excess.astype(real_dtype())


class Sighting(NamedTuple):
    """What one step's scenarios say of each restart's policy."""

    gain: Float[Array, " restarts"]
    """The objective, signed so that more is better."""
    gain_std: Float[Array, " restarts"]
    """Over the scenarios."""
    excess: Float[Array, "restarts constraints"]
    """By how much each limit is missed. It is negative where one is met."""
    excess_std: Float[Array, "restarts constraints"]
    n: int
    """The number of scenarios."""
    margin: float
    """How far inside a limit to aim, in standard deviations."""


class Penalty(NamedTuple):
    """Each restart's own. Arrays start with the axis of restarts, unless it is that of just one."""

    gain: Float[Array, "*restarts"]
    """At the last sighting."""
    unit: Float[Array, "*restarts"]
    """The objective's size. Penalties are multiples of it."""
    width: Float[Array, "*restarts constraints"]
    """Zero until the first sighting."""
    std: Float[Array, "*restarts constraints"]
    """Of the excess, over the scenarios."""
    margin: Float[Array, "*restarts constraints"]
    log_multiplier: Float[Array, "*restarts constraints"]
    has_arrived: Bool[Array, "*restarts"]
    """Whether the limits have ever been met, or nearly."""

    @classmethod
    def blank(cls, restarts: int, constraints: int) -> "Penalty":
        one_each = jnp.zeros(restarts, real_dtype())
        several_each = jnp.zeros((restarts, constraints), real_dtype())
        return cls(
            one_each, one_each, several_each, several_each, several_each, several_each, jnp.zeros(restarts, bool)
        )

    def adapted(self, seen: Sighting, tolerances: Float[Array, " constraints"], steps: Steps) -> "Penalty":
        """The penalty for the next step. Estimates that are not finite change nothing."""
        # A step in which a rare event did not happen says nothing of its spread.
        std = jnp.where(
            seen.excess_std > _ROUNDING * jnp.abs(seen.excess), _blended(self.std, seen.excess_std), self.std
        )
        noise = _NOISE_WIDTHS * std / seen.n**0.5
        is_near = (seen.excess <= noise + tolerances).all(-1)
        arrives = is_near & ~self.has_arrived
        starts_afresh = (self.width == 0) | arrives[:, None]
        margin = seen.margin * std
        excess = seen.excess + margin
        width = jnp.maximum(noise, jnp.abs(excess) / _DISTANCE_WIDTHS)
        width = _blended(self.width, jnp.maximum(width, tolerances / 10))

        pull = jnp.clip(excess / width, -_LARGEST_PULL, _LARGEST_PULL)
        log_height = self.log_multiplier + jnp.log(width) + jnp.minimum(_FASTEST, _TOTAL_RATE / steps) * pull
        log_height = jnp.where(starts_afresh, 0, jnp.clip(log_height, _LOWEST, _HIGHEST))
        log_multiplier = log_height - jnp.log(width)
        return Penalty(
            gain=jnp.where(jnp.isfinite(seen.gain), seen.gain, self.gain),
            unit=_blended(jnp.where(arrives, 0, self.unit), seen.gain_std + jnp.abs(seen.gain) / 10),
            width=width,
            std=std,
            margin=margin,
            log_multiplier=jnp.where(jnp.isfinite(log_multiplier), log_multiplier, self.log_multiplier),
            has_arrived=self.has_arrived | is_near,
        )

    def merit(self, gain: Float[Array, "*batch"], excess: Float[Array, "*batch constraints"]) -> Float[Array, "*batch"]:
        """What a method maximises: the gain less the penalties, on a scale that keeps its gradient moderate."""
        trials = tuple(range(self.gain.ndim, gain.ndim))
        own = jax.tree.map(lambda x: jnp.expand_dims(x, trials), self)
        width = jnp.where(own.width > 0, own.width, 1)
        # Far beyond the limit a power takes over from the exponential, which would overflow.
        distance = (excess + own.margin) / width
        distance = jnp.where(distance > 0, 4 * jnp.arcsinh(distance / 4), distance)
        penalty = jnp.exp(jnp.minimum(own.log_multiplier + jnp.log(width) + distance, 40)).sum(-1)
        # Outside the limits the objective says little of its own size: it may be zero, as when nothing is ordered.
        weight = jnp.where(own.has_arrived, 1, _ON_THE_WAY)
        weight = jnp.where(own.unit > 0, weight / own.unit, own.has_arrived)
        return jnp.arcsinh(weight * (gain - own.gain) - penalty)


def _blended(old: Float[Array, "*shape"], new: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A running scale. Zero stands for none so far."""
    mixed = jnp.where(old > 0, _MEMORY * old + (1 - _MEMORY) * new, new)
    return jnp.where(jnp.isfinite(new), mixed, old)
