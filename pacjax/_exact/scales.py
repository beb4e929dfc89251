"""What the sizes of rewards do to values: tiny ones underflow, huge ones overflow, and opposite ones cancel.

Rounding moves a value by about eps times its *gross* value, which is that of the rewards' absolute values. The
tables' own rounding does as much, so no solver could do better. Among rewards of like size that is the best that a
value near 0 can mean. But when large gains and losses cancel, and leave only what far smaller rewards add, the result
would be noise that passes for an answer. That is an error.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import Fault, Numbers, find, is_traced, module_of, namespace, real_dtype
from pacjax._models.tabular import AbstractTabular
from pacjax.rewards import Random

_NOISE = 1e-3
"""The share of a value, and of the small rewards, above which rounding is an error."""
_FEW_REWARDS = 1000
"""A value below this many small rewards may consist of them."""
_ALL_NOISE = 0.03
"""The share of a value above which rounding leaves it next to no digits."""


def magnification(largest: Float[Array, "*shape"], to: float = 1.0) -> Float[Array, "*shape"]:
    """The power of two that raises numbers of this size to about `to`, so that far smaller ones do not underflow."""
    largest = jax.lax.stop_gradient(jnp.where((largest > 0) & jnp.isfinite(largest), largest, to))
    mantissa, _ = jnp.frexp(largest)
    return jnp.clip(mantissa / largest * to, 1, 2.0**120)


def overflow(values: Float[Numbers, "..."]) -> Fault:
    """The fault if any of these values is not finite."""
    message = f"Some state's value overflows {values.dtype}. Scale the rewards down, or mask forbidden actions."
    return find(~module_of(values).isfinite(values).all(), message)


def gross_rewards(tables: AbstractTabular) -> Float[Array, "S A kinds"]:
    """The expectation of each reward's absolute value. It is laid out like `player_rewards`."""
    mdp = tables.dynamics
    if tables.shares_reward:
        return mdp.map_rows(lambda rows: (rows.probability * jnp.abs(rows.reward)).sum(-1))[..., None]
    return (mdp.probability[..., None] * jnp.abs(_payoffs(tables))).sum(2)


def _payoffs(tables: AbstractTabular) -> Float[Array, "S A B players"]:
    """Players' own rewards are never random, so their bounds meet."""
    return tables.outcome_ranges().low


class Spread(NamedTuple):
    """How a model's rewards differ in size."""

    small: Numbers | float
    """The typical size of the smaller rewards."""
    may_cancel: Numbers | bool
    """Whether rewards have both signs, and some are so large that their rounding hides the small ones."""

    @property
    def is_safe(self) -> bool:
        """Whether it is known already that no value needs checking."""
        return not is_traced(self.may_cancel) and not self.may_cancel

    def cancellation(self, values: Array, gross: Array, subject: str) -> Fault:
        """The fault if rounding decides one of these values. `subject` names it, with a `{}` for each axis."""
        xp = namespace(values, gross, self.small)
        gross = xp.asarray(gross)
        size = xp.abs(xp.asarray(values))
        # Among many values, some come near 0 by chance. Those are still told apart from 0, and from the small rewards.
        is_by_design = (size / _FEW_REWARDS < self.small) | (_rounding(gross) > _ALL_NOISE * size)
        is_lost = is_by_design & (_rounding(gross) > _NOISE * xp.maximum(size, self.small))
        message = (
            f"Gains and losses of about {{value:.2g}} cancel in {subject}, and rounding to {real_dtype()} decides "
            "what is left. Remove the rewards that offset each other, or build the model with jax_enable_x64."
        )
        return find(is_lost, message, gross / 2)


def spread_of(tables: AbstractTabular) -> Spread:
    """Measure the rewards. With concrete tables the result is concrete, even inside a caller's `jit`."""
    rewards = tables.dynamics.rewards if tables.shares_reward else _payoffs(tables)
    means = rewards.mean if isinstance(rewards, Random) else rewards
    xp = namespace(means)
    means = np.asarray(means) if xp is np else jax.lax.stop_gradient(means)
    has_both_signs = (means.min() < 0) & (means.max() > 0)
    if xp is np and not has_both_signs:
        return Spread(small=0.0, may_cancel=False)
    # The power mean of order -1/2 follows a few small rewards, but not the least of many drawn around 0.
    sizes = xp.abs(means)
    is_paid = sizes > 0
    inverse_roots = 1 / xp.sqrt(xp.where(is_paid, sizes, xp.inf))
    small = (is_paid.sum() / inverse_roots.sum()) ** 2
    hides_small = _rounding(xp.asarray(sizes.max())) > _NOISE * small
    return Spread(small=xp.asarray(small), may_cancel=xp.asarray(has_both_signs & hides_small))


def _rounding(gross: Numbers) -> Numbers:
    return namespace(gross).asarray(float(np.finfo(real_dtype()).eps) * gross)
