"""A gradient method with a population beside it, for the parts of the return that a gradient cannot see."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from pacjax._base.checks import as_switch
from pacjax._search.cross_entropy import CrossEntropy
from pacjax._search.form import Form, Parameters
from pacjax._search.gradients import AbstractGradient, Pathwise
from pacjax._search.protocol import AbstractMethod, Budget, Task
from pacjax._search.supply import Steps

_PERIOD = 6
"""Gradient steps for each trial of a population. The two then take about the same time."""


class _State(NamedTuple):
    ahead: Parameters
    """Where the gradient has led since the last trial."""
    blind: list[Bool[Array, "..."]]
    """The parameters that have had no gradient in that time."""
    optimizer: PyTree
    population: PyTree
    gains: Float[Array, " restarts"]
    steps_left: Int[Array, " restarts"]


class Hybrid(AbstractMethod):
    """Follow a gradient, but after every sixth step try a step of cross-entropy, and keep whichever did better.

    It is for a return that is smooth only in part, such as one with a rounded order and a smooth penalty.

    Args:
        gradient: `Pathwise`, which is the default, or `ScoreFunction`.
        trust: whether the return has no jumps, so that a gradient is right wherever there is one. Cross-entropy then
            tries only those parameters whose gradient has been zero or not finite, as in a saturated clip.

    Raises:
        TypeError: if `gradient` is not such a method.

    Examples:
        >>> def step(state, action, u):
        ...     return state, -abs(jnp.round(action) - 4) - 0.1 * (action - 3.8) ** 2
        >>> start = pj.policies.Function(lambda action, state: action, 0.0)
        >>> found = pj.search(pj.Simulator(lambda u: 0, step, 0.0), start, key, method=pj.methods.Hybrid())
        >>> print(f"{found.policy.parameters:.2f}")
        3.80
    """

    gradient: AbstractGradient
    population: CrossEntropy
    trust: bool = eqx.field(static=True)

    def __init__(self, gradient: AbstractMethod | None = None, *, trust: bool = False) -> None:
        gradient = Pathwise() if gradient is None else gradient
        if not (isinstance(gradient, AbstractGradient) and gradient.needs_scenarios):
            raise TypeError(f"gradient must be methods.Pathwise() or methods.ScoreFunction(), not {gradient!r}.")
        self.gradient = gradient
        self.population = CrossEntropy()
        self.trust = as_switch("trust", trust)

    @property
    def name(self) -> str:
        """What a result calls the method."""
        return self.gradient.name if self.trust else f"{self.gradient.name} and {self.population.name}"

    @property
    def trials(self) -> int:
        return 1 + self.population.trials // _PERIOD

    def check(self, task: Task) -> None:
        self.gradient.check(task)

    def budget(self, task: Task) -> Budget:
        return self.gradient.budget(task)

    def init(self, form: Form, parameters: Parameters, steps: Steps) -> _State:
        restarts = len(parameters[0])
        return _State(
            ahead=parameters,
            blind=[jnp.ones(array.shape, bool) for array in parameters],
            optimizer=self.gradient.init(form, parameters, steps),
            population=self.population.init(form, parameters, steps),
            gains=jnp.zeros(restarts, parameters[0].dtype),
            steps_left=jnp.full(restarts, steps, jnp.int32),
        )

    def update(
        self, task: Task, parameters: Parameters, state: _State, keys: Key[Array, " restarts"], steps: Steps, /
    ) -> tuple[Parameters, _State, Float[Array, " restarts"]]:
        ascent = self.gradient._ascend(task, state.ahead, state.optimizer, steps)
        # While the gradient runs ahead of the parameters, their last estimate stands.
        is_level = _everywhere([ours == ahead for ours, ahead in zip(parameters, state.ahead, strict=True)])
        state = state._replace(
            ahead=ascent.parameters,
            blind=[blind & (slope == 0) for blind, slope in zip(state.blind, ascent.slope, strict=True)],
            optimizer=ascent.state,
            gains=jnp.where(is_level, ascent.gains, state.gains),
            steps_left=state.steps_left - 1,
        )
        if self.trust:
            parameters = state.ahead
        # Trials are counted back from the end, so that the last planned step has one.
        is_due = state.steps_left[0] % _PERIOD == 0
        varied = self._varied(state)
        is_needed = ~_everywhere([~flags for flags in varied]).all()
        parameters, state = jax.lax.cond(
            is_due & is_needed,
            lambda: self._try(task, parameters, state, varied, keys, rounds=(steps + _PERIOD - 1) // _PERIOD),
            lambda: (parameters, state),
        )
        state = state._replace(blind=[blind | is_due for blind in state.blind])
        return parameters, state, state.gains

    def _varied(self, state: _State) -> list[Bool[Array, "..."]]:
        """The parameters that the population varies."""
        if self.trust:
            return state.blind
        # A jump may hide in any parameter. But the blind ones get every other trial to themselves, because noise in
        # those that the gradient has tuned would drown their effect.
        sees_all = _everywhere([~blind for blind in state.blind])
        vary_all = sees_all | (state.steps_left // _PERIOD % 2 == 1)
        return jax.vmap(lambda blind, vary_all: [flags | vary_all for flags in blind])(state.blind, vary_all)

    def _try(
        self,
        task: Task,
        parameters: Parameters,
        state: _State,
        varied: list[Array],
        keys: Key[Array, " restarts"],
        *,
        rounds: Steps,
    ) -> tuple[Parameters, _State]:
        """Go on from the best of where the gradient led, where the search was, and where a population leads."""
        spreads = state.population.spreads
        narrowed = state.population._replace(spreads=jax.tree.map(jnp.multiply, spreads, varied))
        refitted, population, _ = self.population.update(task, parameters, narrowed, keys, rounds)
        population = population._replace(spreads=jax.tree.map(jnp.where, varied, population.spreads, spreads))

        options = jax.tree.map(lambda *arrays: jnp.stack(arrays, 1), state.ahead, parameters, refitted)
        gains = task.gain(self.value, options, (len(keys), 3))
        choice = jnp.where(jnp.isnan(gains), -jnp.inf, gains).argmax(1)
        best = [array[jnp.arange(len(keys)), choice] for array in options]
        return best, state._replace(ahead=best, population=population)


def _everywhere(flags: list[Bool[Array, "..."]]) -> Bool[Array, " restarts"]:
    """For each restart, whether all its flags are set."""
    return jnp.concatenate([array.reshape(len(array), -1) for array in flags], 1).all(1)
