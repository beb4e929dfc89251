"""Estimates with standard errors: of means as the tiles go by, and of other measures from whole rows."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.checks import Numbers, is_traced, module_of, namespace
from pacjax._measures.interface import AbstractMeasure
from pacjax._objectives.totals import Totals
from pacjax._simulate.lanes import Keep
from pacjax._simulate.outputs import AbstractOutput, moments_of_tile
from pacjax._stats.moments import Moments, pool
from pacjax._stats.summary import Summary, merge, singletons, with_skew

_JUMPS = 1.5
"""In a least standard error. Two of those then make the rule of three."""


class Estimate(NamedTuple):
    """A metric's mean or a measure, for each policy.

    Attributes:
        value: the estimates, with the batch shape of the policies.
        stderr: their standard errors.

    Examples:
        >>> counter = pj.Simulator(lambda u: 0, lambda state, action, u: (state, 1.0, {"twice": 2.0}), discount=1.0)
        >>> value, stderr = pj.evaluate(counter, lambda state: 0, pj.Scenarios(key, 2, horizon=3)).metrics["twice"]
        >>> float(value), float(stderr)
        (6.0, 0.0)
    """

    value: Float[Numbers, "*batch"]
    stderr: Float[Numbers, "*batch"]


class Found(NamedTuple):
    """What `evaluate` estimates."""

    returns: Estimate
    metrics: dict[str, Estimate]
    measures: tuple[Estimate, ...] = ()


class _Tally(NamedTuple):
    """What a mean and its standard error need of some scenarios."""

    moments: Moments
    """Of each replicate, if there are any."""
    whole: Summary | None
    """With replicates, of all their scenarios together."""

    @classmethod
    def of_tile(
        cls, samples: Float[Array, "P N ..."], counted: Bool[Array, " N"], indices: Array, replicates: int | None
    ) -> "_Tally":
        moments = moments_of_tile(samples, counted, indices, replicates)
        if replicates is None:
            return cls(moments, None)
        counted = counted.reshape(1, -1, *(1,) * (samples.ndim - 2))
        values = jax.lax.stop_gradient(samples) if is_traced(samples) else samples
        return cls(moments, merge(with_skew(singletons(values, counted)), 1))

    def joined(self) -> "_Tally":
        return _Tally(pool(self.moments, 1), None if self.whole is None else merge(self.whole, 1))

    def estimate(self) -> Estimate:
        count, mean, _ = self.moments
        if self.whole is None:
            return Estimate(mean, self.moments.stderr)
        # The scenarios of one replicate depend on each other, so only the replicates' means tell the error.
        xp = module_of(mean)
        means = Moments((count > 0).astype(mean.dtype), mean, xp.zeros((), mean.dtype))
        return Estimate(pool(self.moments, 1).mean, xp.maximum(pool(means, 1).stderr, _least_stderr(self.whole)))


def _least_stderr(whole: Summary) -> Float[Numbers, "..."]:
    """The error that replicates can hide by agreeing.

    Evenly spread points can put the same number of each replicate's scenarios beyond a threshold. Their mean is then
    still off by as much as a few scenarios that jump across it would move it.
    """
    assert whole.skew is not None
    xp = namespace(whole)
    # The jump of the law on two values that has this deviation and skew, in deviations.
    jump = xp.sqrt(4 + whole.skew**2)
    of_independent = 1 / xp.sqrt(whole.size)
    return xp.asarray(whole.std * xp.minimum(_JUMPS * jump / whole.size, of_independent))


class Means(AbstractOutput):
    """The mean return on `n` scenarios, and the mean total of each metric."""

    records: ClassVar[int] = Keep.NOTHING
    n: UInt32[Numbers, ""]
    replicates: int | None = eqx.field(static=True)

    def reads(self, metrics: tuple[str, ...]) -> tuple[str, ...]:
        return metrics

    def of_tile(self, totals: Totals, records: None, indices: Array, positions: Array) -> PyTree:
        return jax.tree.map(lambda x: _Tally.of_tile(x, indices < self.n, indices, self.replicates), tuple(totals))

    def join(self, parts: PyTree) -> PyTree:
        return jax.tree.map(_Tally.joined, parts, is_leaf=_is_tally)

    def final(self, whole: PyTree) -> Found:
        return Found(*jax.tree.map(_Tally.estimate, whole, is_leaf=_is_tally))


def _is_tally(node: object) -> bool:
    return isinstance(node, _Tally)


class Measuring(eqx.Module):
    """Reduces whole rows to the same means, and to estimates of `measures`."""

    measures: tuple[AbstractMeasure, ...]
    replicates: int | None = eqx.field(static=True)

    def __call__(self, totals: Totals) -> Found:
        returns, metrics = jax.tree.map(self._mean, tuple(totals))
        return Found(returns, metrics, tuple(self._estimate(measure, totals) for measure in self.measures))

    def _estimate(self, measure: AbstractMeasure, totals: Totals) -> Estimate:
        anchor = measure.anchor(totals)
        linearised = measure.linearised(totals, anchor)
        if linearised.shape not in (totals.returns.shape, (len(totals.returns), totals.returns.shape[-1])):
            raise ValueError(
                f"{type(measure).__name__}.linearised must give a value for each policy and scenario: from totals of "
                f"shape {totals.returns.shape} it gave shape {linearised.shape}."
            )
        stderr = self._mean(linearised).stderr
        # Rounding must not make one scenario pass for more.
        has_enough = measure.share * linearised.shape[-1] > 1.001
        return Estimate(
            measure.estimate(totals, anchor), namespace(stderr, has_enough).where(has_enough, stderr, np.inf)
        )

    def _mean(self, rows: Float[Numbers, "policies *players n"]) -> Estimate:
        xp = module_of(rows)
        indices = xp.arange(rows.shape[-1], dtype=np.uint32)
        counted = xp.ones(rows.shape[-1], bool)
        estimate = _Tally.of_tile(xp.moveaxis(rows, -1, 1), counted, indices, self.replicates).estimate()
        return jax.tree.map(lambda x: x.astype(jax.dtypes.canonicalize_dtype(rows.dtype)), estimate)
