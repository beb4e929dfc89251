"""The cross-entropy method, which needs no gradient."""

import functools
import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray

from pacjax._base.checks import ArrayInput, as_count, as_real
from pacjax._search.form import Form, Parameters
from pacjax._search.protocol import AbstractMethod, Budget, Task

FEW_PARAMETERS = 32
"""Up to this many, a population does as well as a gradient."""
_MOST_STEPS = 160
_FARTHEST = 2.0**16
"""How many times a parameter's own size its spread may grow to on a plateau."""


class CrossEntropy(AbstractMethod):
    """Refit a Gaussian to the best of a population. It needs no gradient, and rounds integer parameters.

    Where the whole population ties, it looks twice as far in the next step.

    Args:
        population: the policies tried in each step, all on the same scenarios.
        elite: how many of the best are kept; by default a sixth.
        scale: the first standard deviation of every parameter. By default it is half its size, and at least 1.

    Raises:
        ValueError: if one of these is out of range.

    Example:
        >>> model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, -abs(action - 40.0)), 0.0)
        >>> start = pj.policies.Function(lambda level, state: level, 0)
        >>> found = pj.search(model, start, key, method=pj.methods.CrossEntropy(32, scale=10))
        >>> print(found.policy.parameters)
        40
    """

    name: ClassVar[str] = "cross-entropy"
    steps: ClassVar[int] = 40
    n: ClassVar[int] = 128
    population: int = eqx.field(static=True)
    elite: int = eqx.field(static=True)
    scale: Float[Array, ""] | None

    def __init__(
        self, population: ArrayInput = 64, elite: ArrayInput | None = None, *, scale: ArrayInput | None = None
    ) -> None:
        self.population = as_count("population", population, least=2)
        if elite is None:
            elite = max(1, self.population // 6)
        self.elite = as_count("elite", elite, most=self.population)
        if scale is not None:
            scale = as_real("scale", scale, lambda x: (x > 0) & (x < math.inf), "positive and finite")
            if scale.ndim:
                raise ValueError(f"scale must be one number, not an array of shape {scale.shape}.")
        self.scale = scale

    @property
    def trials(self) -> int:
        return self.population

    def budget(self, task: Task) -> Budget:
        # Many parameters need more steps. Fewer scenarios in each keep the cost down.
        steps = min(max(self.steps, 4 * task.form.size), _MOST_STEPS)
        n = self.n if task.form.size <= FEW_PARAMETERS else self.n // 2
        return Budget(self.restarts, steps, n)

    def init(self, form: Form, parameters: Parameters, steps: int) -> Parameters:
        # The state is each parameter's standard deviation.
        if self.scale is None:
            return [jnp.maximum(jnp.abs(array) / 2, 1) for array in parameters]
        return [jnp.full_like(array, self.scale) for array in parameters]

    def update(
        self, task: Task, parameters: Parameters, state: Parameters, keys: Key[Array, " restarts"], steps: int, /
    ) -> tuple[Parameters, Parameters, Float[Array, " restarts"]]:
        trials = jax.vmap(self._propose)(keys, parameters, state)
        gains = task.gain(self.value, trials, (len(keys), self.population))
        # A longer search adapts its spreads more slowly, or luck would close some of them too soon.
        rate = min(max(28 / steps, 0.15), 0.7)
        means, spreads = jax.vmap(functools.partial(self._refit, rate=rate))(trials, gains, state)
        return means, spreads, gains[:, 0]

    def _propose(self, key: PRNGKeyArray, means: Parameters, spreads: Parameters) -> Parameters:
        """One restart's population, whose first member is the mean itself."""
        trials = []
        for own_key, mean, spread in zip(jax.random.split(key, len(means)), means, spreads, strict=True):
            noise = jax.random.normal(own_key, (self.population, *mean.shape), mean.dtype)
            trials.append(mean + spread * noise.at[0].set(0))
        return trials

    def _refit(
        self, trials: Parameters, gains: Float[Array, " population"], spreads: Parameters, *, rate: float
    ) -> tuple[Parameters, Parameters]:
        gains = jnp.where(jnp.isnan(gains), -jnp.inf, gains)
        is_flat = gains.max() == gains.min()
        places, counts = self._best(gains)
        new_means = []
        new_spreads = []
        for tried, spread in zip(trials, spreads, strict=True):
            mean = tried[0]
            moves = tried[places] - mean
            counted = counts.reshape(-1, *(1,) * mean.ndim)
            # Measured from the old mean, the spread stays wide for as long as the mean is moving.
            fitted = (1 - rate) * spread + rate * jnp.sqrt((moves**2).mean(0, where=counted))
            widened = jnp.minimum(2 * spread, _FARTHEST * jnp.maximum(jnp.abs(mean), 1))
            new_means.append(jnp.where(is_flat, mean, mean + moves.mean(0, where=counted)))
            new_spreads.append(jnp.where(is_flat, widened, fitted))
        return new_means, new_spreads

    def _best(self, gains: Float[Array, " population"]) -> tuple[Array, Bool[Array, " elite"]]:
        """The elite's places, and which of them count: a few that have left a plateau outweigh those still on it."""
        best, places = jax.lax.top_k(gains, self.elite)
        stands_out = best > jnp.median(gains)
        return places, stands_out | ~stands_out.any()
