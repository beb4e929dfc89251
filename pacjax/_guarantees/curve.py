"""`error_curve`: the largest estimation error over a class of policies, against the sample size."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pacjax._base import drawing, report, schedule
from pacjax._base.backend import even_size
from pacjax._base.checks import ArrayInput, Numbers, as_count, indexed, module_of, to_device
from pacjax._base.compiling import one_call
from pacjax._base.functions import replaced
from pacjax._base.host import hosted
from pacjax._exact.value import has_exact_value
from pacjax._guarantees.truth import exact_values
from pacjax._guarantees.worst import Worst, search_mixtures
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.hashing import REFERENCE
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import PrefixMeans
from pacjax._simulate.verbs import Policies
from pacjax.policies._combined import Mixture
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

_BAND = 0.1, 0.5, 0.9
_UNSEEN = 1e-3
"""The share of the discount's weight that the default horizon leaves out."""
_MOST_ESTIMATES = 2**22
"""How many estimates are held at once."""
_LABELLED_SIZES = 8
_LABELLED_RATIO = 1.4
"""The labels of sizes that are closer than this would overlap."""

ERROR_AXIS = "largest |estimate − value| among the policies"
SIZE_AXIS = "scenarios n"


class ErrorCurve(report.AbstractReport):
    """`max over policies of |estimate - value|`, for each repetition and sample size.

    Curves that `vmap` has stacked keep their leading axes in every array and method.

    Attributes:
        sup_error: of shape (repetitions, sizes).
        value: what the estimates were compared with: each policy's value over `horizon` steps.
        sizes: the sample sizes.
        horizon: the steps that estimates and values both count.
        reference_size: `None` if `value` is exact, else the size of the independent sample behind it.
        common: whether the policies shared their noise.
        searched: whether other mixtures were searched for a larger error.
        sobol: whether the scenarios were Sobol' points.

    Examples:
        >>> noise = pj.MDP(np.ones((1, 1, 1)), pj.rewards.normal(0, 1), 0.0)
        >>> curve = pj.error_curve(noise, pj.policies.Deterministic([0]), key, [10, 100], 8)
        >>> curve.sup_error.shape, curve.truth
        ((8, 2), 'exact values')
    """

    sup_error: Float[Array, "*stack repetitions sizes"]
    value: Float[Array, "..."]
    sizes: tuple[int, ...] = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    reference_size: int | None = eqx.field(static=True)
    common: bool = eqx.field(static=True)
    searched: bool = eqx.field(static=True)
    sobol: bool = eqx.field(static=True, default=False)

    __repr__ = report.AbstractReport.__repr__

    @property
    def truth(self) -> str:
        """Where `value` came from."""
        if self.reference_size is None:
            return "exact values"
        return f"estimates from an independent sample of {self.reference_size:,}"

    def quantile(self, q: ArrayInput) -> Float[np.ndarray, "... sizes"]:
        """Quantiles of the error over the repetitions.

        Args:
            q: one level in [0, 1], or several.

        Returns:
            An array with the axes of `q` first, and one for the sizes last.
        """
        return np.quantile(np.asarray(self.sup_error), np.asarray(q), axis=-2).astype(self.sup_error.dtype)

    @property
    def slope(self) -> float | Float[np.ndarray, "*stack"]:
        """The least-squares slope of log mean error on log size; NaN without two sizes that have an error."""
        slopes = np.apply_along_axis(_log_log_slope, -1, self._mean, np.array(self.sizes))
        return slopes if self._stack_shape() else float(slopes)

    @property
    def _mean(self) -> Float[np.ndarray, "*stack sizes"]:
        return np.asarray(self.sup_error).mean(-2, dtype=float).astype(self.sup_error.dtype)

    @property
    def _noise(self) -> str:
        sharing = "common" if self.common else "independent"
        return f"{sharing} Sobol' noise" if self.sobol else f"{sharing} noise"

    def _stack_shape(self) -> tuple[int, ...]:
        return self.sup_error.shape[:-2]

    def summary(self) -> str:
        """What was compared with what, and the slope."""
        if self._stack_shape():
            return self._whole_summary()
        among = "found by a search of all mixtures" if self.searched else f"among {self.value.size:,} values"
        return (
            f"Largest error {among} over {self.horizon:,} steps, against {self.truth}.\n"
            f"{len(self.sup_error)} repetitions with {self._noise}; log-log slope {self.slope:.3f}."
        )

    def table(self) -> report.Table:
        """The mean error and three of its quantiles, at each size."""
        low, median, high = self.quantile(_BAND)
        axes = report.numbered("curve", self._stack_shape()) | {"n": np.array(self.sizes)}
        return report.long_table(axes, mean=self._mean, q10=low, median=median, q90=high)

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw the median error, inside the band from its 10% to its 90% quantile.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        if self._stack_shape():
            return self._plot_stack(ax, label, **style)
        picture = drawing.Picture(ax, label, style, ERROR_AXIS, "median and 10–90% band")
        ax = picture.ax
        order = np.argsort(self.sizes)
        low, median, high = self.quantile(_BAND)[:, order]
        slope = "" if np.isnan(self.slope) else f", slope {self.slope:.2f}"
        line = picture.line(np.array(self.sizes)[order], median, picture.label or self._noise + slope, marker="o")
        draw_spread = picture.band if len(self.sizes) > 1 else picture.bars
        draw_spread(line, low, high)
        ax.set(xscale="log", yscale="log" if (median > 0).any() else "linear")
        _label_sizes(ax)
        drawing.note(ax, f"against {self.truth}", "center")
        return picture.finish(SIZE_AXIS)


def _label_sizes(ax: drawing.Axes) -> None:
    """Put the ticks at the sizes of all the curves, if there is room."""
    sizes = np.unique(np.concatenate([np.asarray(line.get_xdata(), float) for line in ax.lines]))
    if len(sizes) <= _LABELLED_SIZES and sizes[0] >= 1 and (sizes[1:] >= _LABELLED_RATIO * sizes[:-1]).all():
        ax.set_xticks(sizes, [f"{size:,.0f}" for size in sizes])
        ax.set_xticks([], minor=True)


def _log_log_slope(errors: Float[np.ndarray, " sizes"], sizes: np.ndarray) -> float:
    has_error = errors > 0
    if len(np.unique(sizes[has_error])) < 2:
        return np.nan
    return float(np.polyfit(np.log(sizes[has_error]), np.log(errors[has_error], dtype=float), 1)[0])


@one_call
def error_curve(
    model: AbstractModel,
    policies: Policies,
    key: PRNGKeyArray,
    sizes: Sequence[int] | ArrayInput = (16, 32, 64, 128, 256, 512, 1024),
    repetitions: ArrayInput = 32,
    *,
    horizon: ArrayInput | None = None,
    common: bool = True,
    sobol: bool = False,
    reference_size: ArrayInput | None = None,
    search_rounds: ArrayInput = 0,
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
        horizon: by default, the steps that hold 99.9% of the discount's weight. It stops at the model's time limit.
        common: whether the policies share their noise.
        sobol: use Sobol' points, as `Scenarios` does. Their error falls faster. The reference sample has them too.
        reference_size: where no exact values exist, the size of the independent sample that stands in
            for them. The default, 32 times the largest size, inflates the last error by about 2%.
        search_rounds: for a `Mixture` on a tabular model, rounds of a search over all weights for the mixture
            with the largest error, in each repetition and at each size. That comes nearer to the class's error.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The largest error in each repetition and at each size.

    Raises:
        ValueError: if a size is out of range, the model leaves the horizon open and none is given, or
            `search_rounds` is given without a `Mixture`, a tabular model and common noise.

    Examples:
        >>> noise = pj.MDP(np.ones((1, 1, 1)), pj.rewards.normal(0, 1), 0.0)
        >>> curve = pj.error_curve(noise, pj.policies.Deterministic([0]), key, [4, 1024], 200)
        >>> round(curve.slope, 1)
        -0.5
    """
    model = as_model(model)
    policies = as_policy(policies)
    sizes = _as_sizes(sizes)
    repetitions = as_count("repetitions", repetitions)
    rounds = as_count("search_rounds", search_rounds, least=0)
    steps = model.objective.horizon(_UNSEEN) if horizon is None else as_count("horizon", horizon)
    steps = min(steps, model.time_limit or steps)
    scenarios = Scenarios(key, max(sizes), steps, common=common, sobol=sobol)
    is_exact = has_exact_value(model, policies)
    if rounds and not (isinstance(policies, Mixture) and is_exact and common):
        raise ValueError("Searching for the worst policy needs a Mixture, a tabular model and common noise.")

    if is_exact:
        reference_size = None
        value = exact_values(model, policies, steps, progress)
    else:
        reference_size = 32 * scenarios.n if reference_size is None else reference_size
        reference_size = as_count("reference_size", reference_size, least=scenarios.n + 1)
        value = _reference_value(model, policies, Scenarios(key, reference_size, steps, sobol=sobol), progress)

    # Only the means are read, and these do not depend on how the scenarios depend on each other.
    prefixes = PrefixMeans(np.array(sizes, np.uint32))
    worst = _worst_of_batch(Simulation(model, policies, scenarios, prefixes), value, len(sizes), repetitions, progress)
    sup_error = worst.error
    if rounds and isinstance(policies, Mixture):
        sup_error = search_mixtures(model, policies, scenarios, prefixes, worst, rounds=rounds, progress=progress)
    return ErrorCurve(
        sup_error=to_device(sup_error),
        value=value,
        sizes=sizes,
        horizon=steps,
        reference_size=reference_size,
        common=scenarios.common,
        searched=rounds > 0,
        sobol=scenarios.replicates is not None,
    )


def _as_sizes(sizes: ArrayInput) -> tuple[int, ...]:
    if np.ndim(sizes) != 1 or len(sizes) == 0:
        raise ValueError(f"sizes must be a non-empty sequence of sample sizes, not {sizes!r}.")
    return tuple(as_count("Each of sizes", size) for size in sizes)


def _reference_value(
    model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios, progress: bool
) -> Float[Array, "..."]:
    """Estimates from scenarios that no repetition has."""
    whole = PrefixMeans(np.array(scenarios.n, np.uint32))
    job = Simulation(model, policies, scenarios, whole, purpose=REFERENCE, repetitions=np.zeros(1, np.int32))
    means = schedule.run(job, progress=progress)
    return indexed(means, 0)


def _worst_of_batch(job: Simulation, value: Array, num_sizes: int, repetitions: int, progress: bool) -> Worst:
    """Run the repetitions in groups whose estimates fit in memory."""
    together = even_size(repetitions, _MOST_ESTIMATES // (value.size * num_sizes))
    groups = []
    for first in range(0, repetitions, together):
        numbers = np.arange(first, min(first + together, repetitions), dtype=np.int32)
        estimates = schedule.run(replaced(job, repetitions=numbers), progress=progress)
        groups.append(_largest_error(estimates, value, len(job.policies.batch_shape)))
    return jax.tree.map(lambda *parts: module_of(parts).concatenate(parts), *groups)


@hosted
def _largest_error(estimates: Numbers, value: Numbers, batch_ndim: int) -> Worst:
    """`estimates` has the axes (repetitions, *batch, sizes, *players), and `value` has (*batch, *players)."""
    by_size = module_of(estimates, value).moveaxis(estimates, 1 + batch_ndim, 1)
    errors = abs(by_size - value).reshape(*by_size.shape[:2], -1)
    return Worst(errors.max(-1), errors.argmax(-1))
