"""Methods that follow a gradient with an optimiser."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key, PyTree

from pacjax._base.functions import Opaque
from pacjax._exact.value import unguarded_value
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.doubling import suits_doubling, value_by_doubling
from pacjax._search.estimates import Estimator
from pacjax._search.flow import Flow
from pacjax._search.form import Form, Parameters
from pacjax._search.horizons import is_self_limiting
from pacjax._search.optimizers import adam, fading
from pacjax._search.protocol import AbstractMethod, Budget, Task
from pacjax._search.score import NO_SCORE, score_function_measures, score_function_value
from pacjax._search.supply import Steps
from pacjax._search.survey import flow_to_chances, flow_to_measures, survey
from pacjax.policies._interface import AbstractPolicy

_INSTEAD = "Use methods.CrossEntropy(), or leave the method to search."
_LONG_EPISODE = 512


class Ascent(NamedTuple):
    """One step of every restart."""

    parameters: Parameters
    state: PyTree
    gains: Float[Array, " restarts"]
    """Before the step."""
    slope: Parameters
    """The gradient of the loss, or zero if that is not finite."""


class AbstractGradient(AbstractMethod):
    held: eqx.AbstractVar[Opaque[optax.GradientTransformation] | None]
    momentum: ClassVar[float] = 0.9

    @property
    def optimizer(self) -> optax.GradientTransformation | None:
        """The optimiser that was given."""
        return None if self.held is None else self.held.value

    @abc.abstractmethod
    def _flow(self, task: Task) -> Flow:
        """How the parameters act on what this method differentiates."""

    @property
    def _estimator(self) -> Estimator:
        """The estimates that are differentiated."""
        return Estimator(self.value)

    def check(self, task: Task) -> None:
        flow = self._flow(task)
        if task.form.has_integers:
            raise TypeError("Integer parameters have no gradient. Make them floats, or use methods.CrossEntropy().")
        if not flow.smooth:
            raise TypeError(
                f"A search by {self.name} cannot move. To them the {flow.into} is piecewise constant, since "
                f"{flow.cause}. {_INSTEAD}"
            )

    def why_stuck(self, task: Task) -> str | None:
        return (
            f"The search did not move: its {self.name} were zero or not finite at every step. Look for a saturated "
            f"clip or softmax, a square root or norm at zero, or rewards that the start never reaches. {_INSTEAD}"
        )

    def init(self, form: Form, parameters: Parameters, steps: Steps) -> PyTree:
        return jax.vmap(self._optimizer(form, steps).init)(parameters)

    def update(
        self, task: Task, parameters: Parameters, state: PyTree, keys: Key[Array, " restarts"], steps: Steps, /
    ) -> tuple[Parameters, PyTree, Float[Array, " restarts"]]:
        ascent = self._ascend(task, parameters, state, steps)
        return ascent.parameters, ascent.state, ascent.gains

    def _ascend(self, task: Task, parameters: Parameters, state: PyTree, steps: Steps) -> Ascent:
        optimizer = optax.with_extra_args_support(self._optimizer(task.form, steps))
        batch = parameters[0].shape[:1]
        gains, pull_back = jax.vjp(lambda point: task._gain(self._estimator, point, batch), parameters)
        (slope,) = pull_back(-jnp.ones_like(gains))

        def one(restart: Array, point: Parameters, state: PyTree, gain: Array, slope: Parameters) -> Ascent:
            def loss(point: Parameters) -> Float[Array, ""]:
                return -task._replace(goal=task.goal.of_restart(restart))._gain(self._estimator, point, ())

            slope = _finite_or(slope, optax.tree.zeros_like(slope))
            # The extra arguments are for optimisers with a line search.
            change, state = optimizer.update(slope, state, point, value=-gain, grad=slope, value_fn=loss)
            return Ascent(_finite_or(optax.apply_updates(point, change), point), state, gain, slope)

        return jax.vmap(one)(jnp.arange(len(gains)), parameters, state, gains, slope)

    def _optimizer(self, form: Form, steps: Steps) -> optax.GradientTransformation:
        if self.held is not None:
            return self.held.value
        return self._usual_optimizer(form, steps)

    def _usual_optimizer(self, form: Form, steps: Steps) -> optax.GradientTransformation:
        return adam(0.3 if all(form.are_logits) else 0.02, self.momentum, steps)


def _finite_or(arrays: PyTree, otherwise: PyTree) -> PyTree:
    is_finite = jnp.stack([jnp.isfinite(array).all() for array in arrays]).all()
    return optax.tree.where(is_finite, arrays, otherwise)


def _hold(optimizer: object) -> Opaque[optax.GradientTransformation] | None:
    if optimizer is None:
        return None
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be one of optax's, such as optax.adam(0.1), not {optimizer!r}.")
    return Opaque(optimizer)


class Exact(AbstractGradient):
    """Follow the gradient of `exact_value`, on a tabular model.

    Args:
        optimizer: any of optax's; by default Adam.

    Raises:
        TypeError: if that is not an optimiser.

    Examples:
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], 0.0)
        >>> found = pj.search(bandit, pj.policies.Deterministic([0]), key, method=pj.methods.Exact())
        >>> print(found.policy.actions)
        [1]
    """

    name: ClassVar[str] = "exact gradients"
    restarts: ClassVar[int] = 256
    steps: ClassVar[int] = 300
    n: ClassVar[int] = 1
    spread: ClassVar[float] = 4.0
    needs_scenarios: ClassVar[bool] = False
    momentum: ClassVar[float] = 0.5
    held: Opaque[optax.GradientTransformation] | None

    def __init__(self, optimizer: object = None) -> None:
        self.held = _hold(optimizer)

    @staticmethod
    def value(model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None) -> Float[Array, "*batch"]:
        horizon = None if scenarios is None else scenarios.horizon
        return unguarded_value(model, policies, horizon)

    @property
    def _estimator(self) -> Estimator:
        return Estimator(self._surrogate)

    def _surrogate(self, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None) -> Array:
        if scenarios is None and suits_doubling(model, policies):
            return value_by_doubling(model, policies, model.time_limit)  # pyright: ignore[reportArgumentType]
        return self.value(model, policies, scenarios)

    def _flow(self, task: Task) -> Flow:
        facts = survey(task.model, task.form)
        if not facts.is_drawn or facts.exact_work is None:
            raise TypeError("Exact gradients need a tabular model, and a policy that draws from probabilities.")
        return flow_to_chances(task.model, task.form)

    def budget(self, task: Task) -> Budget:
        facts = survey(task.model, task.form)
        if facts.sees_all:  # Without a time limit, every local optimum of such a table is global.
            return Budget(1, self.steps, self.n)
        affordable = max(4, 2**26 // (facts.exact_work or 1))
        return Budget(min(self.restarts, affordable), self.steps, self.n)

    def why_stuck(self, task: Task) -> str | None:
        # Logits begin unsaturated, so their exact gradient is zero only where no choice matters.
        return None if all(task.form.are_logits) else super().why_stuck(task)


class ScoreFunction(AbstractGradient):
    """Follow the gradient of `score_function_value`, for a policy that draws discrete actions.

    Args:
        optimizer: any of optax's; by default Adam, which for a controller has the fading pull of `Annealed`.

    Raises:
        TypeError: if that is not an optimiser.

    Examples:
        >>> bandit = pj.Simulator(lambda u: 0, lambda state, arm, u: (state, 1.0 * arm), 0.0, num_actions=2)
        >>> found = pj.search(bandit, pj.policies.Deterministic([0]), key, method=pj.methods.ScoreFunction())
        >>> print(found.policy.actions)
        [1]
    """

    name: ClassVar[str] = "score-function gradients"
    steps: ClassVar[int] = 200
    held: Opaque[optax.GradientTransformation] | None

    def __init__(self, optimizer: object = None) -> None:
        self.held = _hold(optimizer)

    @property
    def _estimator(self) -> Estimator:
        return Estimator(score_function_value, score_function_measures)  # pyright: ignore[reportArgumentType]

    def _flow(self, task: Task) -> Flow:
        if not survey(task.model, task.form).is_drawn:
            raise TypeError(NO_SCORE)
        return flow_to_chances(task.model, task.form)

    def _usual_optimizer(self, form: Form, steps: Steps) -> optax.GradientTransformation:
        if not form._is_controller:
            return super()._usual_optimizer(form, steps)
        return adam(0.6, self.momentum, steps, fading(0.1, steps, hardens=form.must_harden))

    def budget(self, task: Task) -> Budget:
        if not task.form._is_controller:
            return super().budget(task)
        # A link pays only through what later nodes do, so its gradient is far noisier than an action's.
        is_long = is_self_limiting(task.model) and task.model.objective.horizon(1e-3) > _LONG_EPISODE
        return Budget(self.restarts, 3 * self.steps, self.n if is_long else 4 * self.n)


class Pathwise(AbstractGradient):
    """Follow the gradient of `evaluate`, for a simulator and a policy that are continuous in the parameters.

    Args:
        optimizer: any of optax's; by default Adam.

    Raises:
        TypeError: if that is not an optimiser.

    Examples:
        >>> model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, -((action - 1) ** 2)), 0.0)
        >>> start = pj.policies.Function(lambda action, state: action, 0.0)
        >>> found = pj.search(model, start, key, method=pj.methods.Pathwise())
        >>> print(f"{found.policy.parameters:.2f}")
        1.00
    """

    name: ClassVar[str] = "pathwise gradients"
    steps: ClassVar[int] = 300
    held: Opaque[optax.GradientTransformation] | None

    def __init__(self, optimizer: object = None) -> None:
        self.held = _hold(optimizer)

    def _flow(self, task: Task) -> Flow:
        return flow_to_measures(task.model, task.form, task.goal.measures)
