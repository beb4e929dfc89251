"""`error_curve`: the largest estimation error over a class of policies, against the sample size."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from pacjax._base import report, schedule
from pacjax._base.backend import even_size
from pacjax._base.checks import as_count
from pacjax._exact.value import exact_value, has_exact_value
from pacjax._guarantees import worst
from pacjax._guarantees.horizon import default_horizon
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import REFERENCE, Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import PrefixMoments
from pacjax._simulate.verbs import Policies
from pacjax.policies._combined import Mixture
from pacjax.policies._functions import as_policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BAND = 0.1, 0.5, 0.9


class ErrorCurve(report.AbstractReport):
    """`max over policies of |estimate - value|`, for each repetition and sample size.

    Attributes:
        sup_error: of shape (repetitions, sizes).
        value: what the estimates were compared with: each policy's value over `horizon` steps.
        sizes: the sample sizes.
        reference_size: `None` if `value` is exact, else the size of the independent sample behind it.
        common: whether the policies shared their noise.
        searched: whether other mixtures were searched for a larger error.
    """

    sup_error: Float[Array, "repetitions sizes"]
    value: Float[Array, "*batch"]
    sizes: tuple[int, ...] = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    reference_size: int | None = eqx.field(static=True)
    common: bool = eqx.field(static=True)
    searched: bool = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def truth(self) -> str:
        """Where `value` came from."""
        if self.reference_size is None:
            return "exact values"
        return f"estimates from an independent sample of {self.reference_size:,}"

    def quantile(self, q: ArrayLike | Sequence[float]) -> np.ndarray:
        """Quantiles of the error over the repetitions, for each size."""
        return np.quantile(np.asarray(self.sup_error), np.asarray(q), axis=0).astype(self.sup_error.dtype)

    @property
    def slope(self) -> float:
        """The least-squares slope of log mean error on log size; NaN without two sizes that have an error."""
        mean, sizes = np.asarray(self.sup_error).mean(0), np.array(self.sizes)
        if len(np.unique(sizes[mean > 0])) < 2:
            return np.nan
        return float(np.polyfit(np.log(sizes[mean > 0]), np.log(mean[mean > 0]), 1)[0])

    def summary(self) -> str:
        among = "found by a search of all mixtures" if self.searched else f"among {self.value.size:,} values"
        return (
            f"Largest error {among} over {self.horizon:,} steps, against {self.truth}.\n"
            f"{len(self.sup_error)} repetitions with {self._noise}; log-log slope {self.slope:.3f}."
        )

    @property
    def _noise(self) -> str:
        return "common noise" if self.common else "independent noise"

    def table(self) -> dict[str, np.ndarray]:
        low, median, high = self.quantile(_BAND)
        mean = np.asarray(self.sup_error).mean(0)
        return report.long_table({"n": self.sizes}, mean=mean, q10=low, median=median, q90=high)

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """The median error, inside the band from its 10% to its 90% quantile. Reuse `ax` to compare curves."""
        order = np.argsort(self.sizes)
        low, median, high = self.quantile(_BAND)[:, order]
        label = f"{self._noise}, slope {self.slope:.2f}" if label is None else label
        ax = report.draw_band(ax, np.array(self.sizes)[order], median, low, high, label=label, marker="o")
        ax.set(xscale="log", xlabel="scenarios n", ylabel="sup over policies of |estimate − value|")
        if len(self.sizes) <= 8:
            ax.set_xticks(self.sizes, [f"{size:,}" for size in self.sizes])
            ax.set_xticks([], minor=True)
        ax.set_yscale("log" if (median > 0).any() else "linear")
        ax.set_title(f"Median and 10–90% band, against {self.truth}", fontsize="medium")
        return ax


def error_curve(
    model: AbstractModel,
    policies: Policies,
    key: PRNGKeyArray,
    sizes: Sequence[int] | Any = (16, 32, 64, 128, 256, 512, 1024),
    repetitions: int = 32,
    *,
    horizon: int | None = None,
    common: bool = True,
    reference_size: int | None = None,
    search_rounds: int = 0,
    progress: bool = True,
) -> ErrorCurve:
    """Measure how fast the estimates of all the policies converge together.

    Each repetition simulates the largest size once, and the smaller sizes are its first scenarios.
    Estimates and values count the same `horizon` rewards, so the curve shows sampling error alone.

    Args:
        model: any model.
        policies: the class of policies, as a batch.
        key: a JAX random key.
        sizes: the sample sizes.
        repetitions: how many independent sets of scenarios to draw.
        horizon: by default, the steps that hold 99.9% of the discount's weight.
        common: whether the policies share their noise.
        reference_size: where no exact values exist, the size of the independent sample that stands in
            for them. The default, 32 times the largest size, inflates the last error by about 2%.
        search_rounds: for a `Mixture` on a tabular model, rounds of a search over all weights for the mixture
            with the largest error, in each repetition and at each size. That comes nearer to the class's error.
        progress: show a bar in calls that take more than two seconds.
    """
    model, policies = as_model(model), as_policy(policies)
    if np.ndim(sizes) != 1 or len(sizes) == 0:
        raise ValueError(f"sizes must be a non-empty sequence of sample sizes, not {sizes!r}.")
    sizes = tuple(as_count("Each of sizes", size) for size in sizes)
    repetitions = as_count("repetitions", repetitions)
    horizon = default_horizon(model) if horizon is None else horizon
    scenarios = Scenarios(key, max(sizes), horizon, common=common)

    rounds = as_count("search_rounds", search_rounds, least=0)
    if rounds and not (isinstance(policies, Mixture) and has_exact_value(model, policies) and common):
        raise ValueError("Searching for the worst policy needs a Mixture, a tabular model and common noise.")

    if has_exact_value(model, policies):
        value, reference_size = exact_value(model, policies, scenarios.horizon, progress=progress), None
    else:
        reference_size = 32 * scenarios.n if reference_size is None else reference_size
        reference_size = as_count("reference_size", reference_size, least=scenarios.n + 1)
        larger, output = Scenarios(key, reference_size, horizon), PrefixMoments(np.array(reference_size, np.uint32))
        job = Simulation(model, policies, larger, output, REFERENCE, np.zeros(1, np.int32))
        value = schedule.run(job, progress=progress)[0][0]

    output = PrefixMoments(np.array(sizes, np.uint32))
    together = even_size(repetitions, 2**22 // (value.size * len(sizes)))
    errors = []
    for first in range(0, repetitions, together):
        job = Simulation(model, policies, scenarios, output, repetitions=np.arange(together, dtype=np.int32) + first)
        errors.append(_sup_error(schedule.run(job, progress=progress)[0], value, len(policies.batch_shape)))
    sup_error, places = (
        errors[0] if len(errors) == 1 else (jnp.concatenate(x)[:repetitions] for x in zip(*errors, strict=True))
    )
    if rounds and isinstance(policies, Mixture):
        sup_error = worst.pushed(model, policies, scenarios, output, sup_error, places, rounds, progress)
    return ErrorCurve(sup_error, value, sizes, scenarios.horizon, reference_size, scenarios.common, rounds > 0)


@eqx.filter_jit
def _sup_error(estimates: Array, value: Array, batch_ndim: int) -> tuple[Array, Array]:
    """For each repetition and size, the largest error and its place."""
    errors = jax.lax.collapse(jnp.abs(jnp.moveaxis(estimates, 1 + batch_ndim, 1) - value)[..., None], 2)
    return errors.max(-1), errors.argmax(-1)
