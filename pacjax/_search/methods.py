"""Rules that improve the parameters of many restarts at once."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from pacjax._base.checks import as_count, as_real
from pacjax._exact.value import exact_value
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.form import Form, Parameters
from pacjax._search.score import score_function_value
from pacjax._simulate.verbs import evaluate
from pacjax.policies._interface import AbstractPolicy


class Objective(NamedTuple):
    model: AbstractModel
    form: Form
    scenarios: Scenarios | None

    def gain(self, value_of: Any, parameters: Parameters, batch: tuple[int, ...]) -> Float[Array, "*batch"]:
        """What is to be maximised. In a team every player has the same value."""
        values = value_of(self.model, self.form.build(parameters, batch), self.scenarios)
        return self.model.sign * values.reshape(*batch, -1)[..., 0]


class AbstractMethod(eqx.Module):
    """Parameters and states have a first axis over the restarts."""

    name: eqx.AbstractClassVar[str]
    restarts: eqx.AbstractClassVar[int]
    steps: eqx.AbstractClassVar[int]
    n: eqx.AbstractClassVar[int]
    """The defaults of a search."""
    spread: ClassVar[float] = 1.0
    """The standard deviation of the noise that a restart adds to logits."""

    @property
    def trials(self) -> int:
        """How many policies each restart tries in a step."""
        return 1

    @abc.abstractmethod
    def init(self, form: Form, parameters: Parameters, steps: int) -> PyTree: ...

    @abc.abstractmethod
    def update(
        self, objective: Objective, parameters: Parameters, state: PyTree, keys: PRNGKeyArray, steps: int
    ) -> tuple[Parameters, PyTree, Float[Array, " restarts"]]:
        """The next parameters and state, and the gain before the step."""


class _AbstractGradient(AbstractMethod):
    optimizer: eqx.AbstractVar[optax.GradientTransformation | None]
    momentum: ClassVar[float] = 0.9

    @staticmethod
    @abc.abstractmethod
    def value(model: AbstractModel, policies: AbstractPolicy, scenarios: Any) -> Float[Array, "*batch"]:
        """An estimate of the value whose gradient this method follows."""

    def _optimizer(self, form: Form, steps: int) -> optax.GradientTransformation:
        if form.has_integers:
            raise TypeError("Integer parameters have no gradient. Make them floats, or use methods.CrossEntropy().")
        return self.optimizer or _adam(0.3 if all(form.are_logits) else 0.02, self.momentum, steps)

    def init(self, form: Form, parameters: Parameters, steps: int) -> PyTree:
        return jax.vmap(self._optimizer(form, steps).init)(parameters)

    def update(
        self, objective: Objective, parameters: Parameters, state: PyTree, keys: PRNGKeyArray, steps: int
    ) -> tuple[Parameters, PyTree, Float[Array, " restarts"]]:
        gains, pull = jax.vjp(lambda parameters: objective.gain(self.value, parameters, keys.shape), parameters)
        optimizer = optax.with_extra_args_support(self._optimizer(objective.form, steps))

        def one(own: Parameters, state: PyTree, slope: Parameters, gain: Array) -> tuple[Any, PyTree]:
            def loss(trial: Parameters) -> Array:
                return -objective.gain(self.value, trial, ())

            # The extra arguments are for optimisers with a line search.
            change, state = optimizer.update(slope, state, own, value=-gain, grad=slope, value_fn=loss)
            return optax.apply_updates(own, change), state

        return *jax.vmap(one)(parameters, state, pull(-jnp.ones_like(gains))[0], gains), gains


@functools.cache
def _adam(rate: float, momentum: float, steps: int) -> optax.GradientTransformation:
    # A softmax's gradient fades as it sharpens, so the scale must forget quickly and have no floor to speak of.
    return optax.adam(optax.cosine_decay_schedule(rate, steps, 0.05), momentum, 0.9, eps=1e-12)


class Exact(_AbstractGradient):
    """The gradient of `exact_value`, for tabular models. `optimizer` is any of optax's; by default Adam."""

    name: ClassVar[str] = "exact gradients"
    restarts: ClassVar[int] = 256
    steps: ClassVar[int] = 300
    n: ClassVar[int] = 1
    spread: ClassVar[float] = 4.0
    momentum: ClassVar[float] = 0.5
    optimizer: optax.GradientTransformation | None = eqx.field(static=True, default=None)

    @staticmethod
    def value(model: AbstractModel, policies: AbstractPolicy, scenarios: Any) -> Float[Array, "*batch"]:
        return exact_value(model, policies, None if scenarios is None else scenarios.horizon, progress=False)


class ScoreFunction(_AbstractGradient):
    """The gradient of `score_function_value`, for policies that draw discrete actions."""

    name: ClassVar[str] = "score-function gradients"
    restarts: ClassVar[int] = 4
    steps: ClassVar[int] = 200
    n: ClassVar[int] = 64
    optimizer: optax.GradientTransformation | None = eqx.field(static=True, default=None)

    @staticmethod
    def value(model: AbstractModel, policies: AbstractPolicy, scenarios: Any) -> Float[Array, "*batch"]:
        return score_function_value(model, policies, scenarios)


class Pathwise(_AbstractGradient):
    """The gradient of `evaluate`, for a simulator and a policy that are continuous in the parameters."""

    name: ClassVar[str] = "pathwise gradients"
    restarts: ClassVar[int] = 4
    steps: ClassVar[int] = 300
    n: ClassVar[int] = 64
    optimizer: optax.GradientTransformation | None = eqx.field(static=True, default=None)

    @staticmethod
    def value(model: AbstractModel, policies: AbstractPolicy, scenarios: Any) -> Float[Array, "*batch"]:
        return evaluate(model, policies, scenarios, progress=False).value


class CrossEntropy(AbstractMethod):
    """Refit a Gaussian to the best of a population. It needs no gradient, and rounds integer parameters.

    Args:
        population: the policies tried in each step, all on the same scenarios.
        elite: how many of the best are kept.
        scale: the first standard deviation of every parameter. By default it is half its size, and at least 1.
    """

    name: ClassVar[str] = "cross-entropy"
    restarts: ClassVar[int] = 4
    steps: ClassVar[int] = 40
    n: ClassVar[int] = 128
    population: int = eqx.field(static=True)
    elite: int = eqx.field(static=True)
    scale: Float[Array, ""] | None

    def __init__(self, population: int = 64, elite: int | None = None, *, scale: ArrayLike | None = None) -> None:
        self.population = as_count("population", population, least=2)
        self.elite = as_count("elite", max(1, self.population // 6) if elite is None else elite, most=self.population)
        self.scale = None if scale is None else as_real("scale", scale, lambda x: x > 0, "positive")

    @property
    def trials(self) -> int:
        return self.population

    def init(self, form: Form, parameters: Parameters, steps: int) -> Parameters:
        return [jnp.maximum(jnp.abs(x) / 2, 1) if self.scale is None else self.scale + 0 * x for x in parameters]

    def update(
        self, objective: Objective, parameters: Parameters, state: Parameters, keys: PRNGKeyArray, steps: int
    ) -> tuple[Parameters, Parameters, Float[Array, " restarts"]]:
        def propose(key: PRNGKeyArray, mean: Parameters, spread: Parameters) -> Parameters:
            def draw(key: PRNGKeyArray, mean: Array, spread: Array) -> Array:
                return mean + spread * jax.random.normal(key, (self.population, *mean.shape), mean.dtype).at[0].set(0)

            return list(map(draw, jax.random.split(key, len(mean)), mean, spread))

        def refit(trials: Array, best: Array, mean: Array, spread: Array) -> tuple[Array, Array]:
            # Measured from the old mean, the spread stays wide for as long as the mean is moving.
            return trials[best].mean(0), 0.3 * spread + 0.7 * jnp.sqrt(((trials[best] - mean) ** 2).mean(0))

        trials = jax.vmap(propose)(keys, parameters, state)
        gains = objective.gain(Pathwise.value, trials, (len(keys), self.population))
        best = jax.lax.top_k(jnp.where(jnp.isnan(gains), -jnp.inf, gains), self.elite)[1]
        fitted = [jax.vmap(refit)(x, best, *rest) for x, *rest in zip(trials, parameters, state, strict=True)]
        return [mean for mean, _ in fitted], [spread for _, spread in fitted], gains[:, 0]
