"""The cross-entropy method, which needs no gradient."""

import functools
import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from pacjax._base.checks import ArrayInput, as_count, as_real
from pacjax._search.form import Form, Parameters
from pacjax._search.noise import normals
from pacjax._search.protocol import AbstractMethod, Budget, Task
from pacjax._search.supply import Steps

FEW_PARAMETERS = 32
"""Up to this many, a population does as well as a gradient."""
_MOST_STEPS = 160
_FARTHEST = 2.0**16
"""How many times a parameter's own size its spread may grow to on a plateau."""
_EARLY = 0.5
"""The share of the steps in which ties count as a plateau."""


class _State(NamedTuple):
    spreads: Parameters
    """Each parameter's standard deviation."""
    taken: Int[Array, "..."]
    """The steps so far."""


class CrossEntropy(AbstractMethod):
    """Refit a Gaussian to the best of a population. It needs no gradient, and rounds integer parameters.

    In the first half of a search, whenever the whole population ties, it looks twice as far in the next step.

    Args:
        population: the policies tried in each step, all on the same scenarios.
        elite: how many of the best are kept; by default a sixth.
        scale: the first standard deviation of every parameter. By default it is half its size, and at least 1.

    Raises:
        ValueError: if one of these is out of range.

    Examples:
        >>> model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, -abs(action - 40.0)), 0.0)
        >>> start = pj.policies.Function(lambda level, state: level, 0)
        >>> found = pj.search(model, start, key, method=pj.methods.CrossEntropy(32, scale=10))
        >>> print(found.policy.parameters)
        40
    """

    name: ClassVar[str] = "cross-entropy"
    steps: ClassVar[int] = 40
    n: ClassVar[int] = 128
    _only_evaluates: ClassVar[bool] = True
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

    def init(self, form: Form, parameters: Parameters, steps: Steps) -> _State:
        if self.scale is None:
            spreads = [jnp.maximum(jnp.abs(array) / 2, 1) for array in parameters]
        else:
            spreads = [jnp.full_like(array, self.scale) for array in parameters]
        return _State(spreads, taken=jnp.zeros(len(parameters[0]), jnp.int32))

    def update(
        self, task: Task, parameters: Parameters, state: _State, keys: Key[Array, " restarts"], steps: Steps, /
    ) -> tuple[Parameters, _State, Float[Array, " restarts"]]:
        trials = self._populations(keys, parameters, state.spreads)
        gains = task.gain(self.value, trials, (len(keys), self.population))
        means, state = jax.vmap(functools.partial(self._refit, steps=steps))(trials, gains, state)
        return means, state, gains[:, 0]

    def _populations(self, keys: Key[Array, " restarts"], means: Parameters, spreads: Parameters) -> Parameters:
        """Each restart's trials, of which the first is its mean itself."""
        noises = normals(keys, [(self.population, *mean.shape[1:]) for mean in means])
        parts = zip(means, spreads, noises, strict=True)
        return [mean[:, None] + spread[:, None] * noise.at[:, 0].set(0) for mean, spread, noise in parts]

    def _refit(
        self, trials: Parameters, gains: Float[Array, " population"], state: _State, *, steps: Steps
    ) -> tuple[Parameters, _State]:
        """One restart's next mean and state."""
        gains = jnp.where(jnp.isnan(gains), -jnp.inf, gains)
        best, elite = jax.lax.top_k(gains, self.elite)
        # Early on, ties mean a plateau to get off: look further, and follow the few that have left it. Later they
        # mean that the search has arrived, and the few that differ are just lucky.
        is_early = state.taken < _EARLY * steps
        is_flat = gains.max() == gains.min()
        has_left = is_early & (best > jnp.median(gains))
        counts = has_left | ~has_left.any()
        # A longer search adapts its spreads more slowly, or luck would close some of them too soon.
        rate = jnp.clip(28 / steps, 0.15, 0.7)

        means = []
        spreads = []
        for tried, spread in zip(trials, state.spreads, strict=True):
            mean = tried[0]
            moves = tried[elite] - mean
            counted = counts.reshape(-1, *(1,) * mean.ndim)
            # Measured from the old mean, the spread stays wide for as long as the mean is moving.
            fitted = (1 - rate) * spread + rate * jnp.sqrt((moves**2).mean(0, where=counted))
            widened = jnp.minimum(2 * spread, _FARTHEST * jnp.maximum(jnp.abs(mean), 1))
            means.append(jnp.where(is_flat, mean, mean + moves.mean(0, where=counted)))
            spreads.append(jnp.where(is_flat & is_early, widened, fitted))
        return means, _State(spreads, state.taken + 1)
