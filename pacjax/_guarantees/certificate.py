"""What `certify` returns."""

import dataclasses
import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pacjax._base import report
from pacjax._base.checks import ArrayInput, Numbers, as_real
from pacjax._guarantees import claims
from pacjax._guarantees.premises import Premises
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.results import policy_axes


class Certificate(report.AbstractReport):
    """Intervals that all hold at once, with probability at least `1 - delta`.

    Attributes:
        value: the estimates, with the batch shape of the policies, and for a game an axis of players.
        lower: the lower limits.
        upper: the upper limits.
        delta: the probability that any interval misses.
        n: the number of scenarios used.
        horizon: the number of steps simulated in each.
        method: the name of the bound.
        subject: what the intervals are for.
        scope: which policies they are for.

    Example:
        >>> coin = pj.MDP(np.ones((1, 1, 1)), pj.rewards.bernoulli(0.5), discount=0.0)
        >>> result = pj.certify(coin, pj.policies.Deterministic([0]), key, 1000)
        >>> bool(result.lower < 0.5 < result.upper), result.n, result.method
        (True, 1000, 'betting')
    """

    value: Float[Array, "*batch"]
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]
    delta: Float[Numbers, "..."]
    premises: Premises
    key: PRNGKeyArray
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    subject: str = eqx.field(static=True)
    scope: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def epsilon(self) -> Float[Array, ""]:
        """The most that any estimate can be off by."""
        # Methods, and not `jnp`, keep the precision of float64 limits that were loaded with x64 off.
        return (self.upper - self.value).clip(min=self.value - self.lower).max()

    @property
    def steps(self) -> int:
        """Policies times scenarios times horizon: the transitions simulated, if no episode ends early."""
        return self.batch_size * self.n * self.horizon

    @property
    def scenarios(self) -> Scenarios:
        """The scenarios behind the estimates. They are independent of `Scenarios(key, ...)`."""
        return Scenarios(self.key, self.n, self.horizon)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the intervals take on trust."""
        return self.premises.assumptions

    def covering(self, radius: ArrayInput, lipschitz: ArrayInput = 1.0) -> "Certificate":
        """Widen each interval to hold for every policy within `radius` of the one that it is for.

        If the batch is a net of a class at this radius, the result certifies the whole class.

        Args:
            radius: a distance between policies.
            lipschitz: two policies at distance d must differ by at most `lipschitz * d` in total variation, at every
                state or history. For mixtures and the L1 distance between weights, it is 1/2.

        Returns:
            The wider certificate.

        Raises:
            ValueError: if either number is negative or infinite.
        """
        shape = self.value.shape
        # The policies' axes come after any that `vmap` has added, and before the players.
        first = self.delta.ndim
        policies = range(first, first + self.value.ndim - self.premises.sensitivity.ndim)
        margin = jnp.expand_dims(self.premises.sensitivity, tuple(policies))
        for name, number in ("radius", radius), ("lipschitz", lipschitz):
            factor = as_real(name, number, lambda x: (x >= 0) & (x < math.inf), "at least 0 and finite")
            margin = margin * jnp.broadcast_to(factor.astype(margin.dtype), shape)
        margin = margin * (1 + 16 * jnp.finfo(margin.dtype).eps)  # so that rounding moves no limit inward
        return dataclasses.replace(
            self,
            lower=self.lower - margin,
            upper=self.upper + margin,
            premises=dataclasses.replace(
                self.premises, assumptions=(*self.assumptions, "the Lipschitz constant holds")
            ),
            scope="Each also holds for every policy within the covering radius of its own.",
        )

    def summary(self) -> str:
        """The claim, how it was reached, and what it assumes."""
        count = self.value.size
        which = "the interval holds" if count == 1 else f"all {count:,} intervals hold"
        return (
            f"{claims.confidence(self.delta)}, {which} {self.subject}. {self.scope}\n"
            f"{claims.basis(self.premises, self.method, self.n, self.horizon)}"
        )

    def table(self) -> report.Table:
        """Each estimate with its limits."""
        is_game = self.premises.low.ndim > self.delta.ndim
        axes = policy_axes(self.value.shape, is_game)
        return report.long_table(axes, value=self.value, lower=self.lower, upper=self.upper)

    def plot(self, ax: report.Axes | None = None, *, label: str | None = None) -> report.Axes:
        """Draw the estimates from highest to lowest, each inside its interval.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.

        Returns:
            The axes.
        """
        ylabel = f"value and interval, δ = {claims.at_most(self.delta)}"
        return report.draw_ranked(ax, self.value, self.lower, self.upper, ylabel, label)

    def _stack_shape(self) -> tuple[int, ...]:
        return self.delta.shape
