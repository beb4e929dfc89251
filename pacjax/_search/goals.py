"""What a search is after. A goal turns estimates into the one number that every method maximises."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base.checks import is_traced, real_dtype, require
from pacjax._base.compiling import compiled
from pacjax._measures.aim import Aim, is_mean_return
from pacjax._measures.interface import Constraint
from pacjax._measures.means import Mean
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.choice import Contest, Winner, best_value
from pacjax._search.estimates import Estimator, Measures, Valuer, linearised, measured, shared_value, totals_of
from pacjax._search.form import Form, Parameters
from pacjax._search.penalty import Excess, Penalty, Sighting
from pacjax._search.settle import settled
from pacjax._search.supply import Steps
from pacjax.policies._interface import AbstractPolicy

_IN_A_TAIL = 16
"""A step should have this many scenarios beyond a quantile, or its estimate leans toward the middle."""
_MOST_FOR_A_TAIL = 4096
_HELD_OUT = 100_000
"""A tail or a limit needs more scenarios than a mean. One policy on these costs a tenth of the training."""
_TRAIL = 12
"""How many of a restart's earlier policies are kept."""


class Position(NamedTuple):
    """Where the restarts are, as a step begins."""

    model: AbstractModel
    form: Form
    scenarios: Scenarios | None
    parameters: Parameters
    step: Int[Array, ""]
    steps: Steps
    margin: float
    """How far inside a limit to aim, in standard deviations of one scenario."""


class AbstractGoal(eqx.Module):
    """Scores policies in training, and chooses among them at the end. It may keep a state for each restart."""

    @property
    @abc.abstractmethod
    def measures(self) -> Measures:
        """The objective, and then the measure of each constraint."""

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return ()

    @abc.abstractmethod
    def sign(self, model: AbstractModel) -> int:
        """The factor that makes a larger objective better."""

    @abc.abstractmethod
    def gain(
        self, estimator: Estimator, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None
    ) -> Float[Array, "*batch"]:
        """Score a batch, so that larger is better."""

    @abc.abstractmethod
    def value(self, value: Valuer, model: AbstractModel, policy: AbstractPolicy, scenarios: Scenarios | None) -> Array:
        """Estimate the objective of one policy."""

    @abc.abstractmethod
    def choose(self, contest: Contest, value: Valuer, trained: Parameters, state: PyTree) -> Winner:
        """The policy to return."""

    needs_only_values: ClassVar[bool] = False
    """Whether a method's own `value` says all that it needs."""

    def held_out(self, horizon: int) -> int:
        """The default number of scenarios that the winner is judged on."""
        return 10_000

    def scenarios_in_a_step(self, usual: int) -> int:
        """The default, given the method's."""
        return usual

    def values(self, model: AbstractModel, gains: Float[Array, " restarts"]) -> Float[Array, " restarts"]:
        """The objective of the restarts that have these gains."""
        return self.sign(model) * gains

    def init(self, parameters: Parameters) -> PyTree:
        return None

    def for_step(self, position: Position, state: PyTree) -> tuple["AbstractGoal", PyTree]:
        """The goal as it stands in this step, and the next state."""
        return self, state

    def of_restart(self, restart: Int[Array, ""]) -> "AbstractGoal":
        """The same for one restart alone, by its place in the batch."""
        return self


class MeanReturn(AbstractGoal):
    """The best mean return, as the method values it."""

    direction: int = eqx.field(static=True, default=1)
    """-1 to look for the worst."""
    needs_only_values: ClassVar[bool] = True

    @property
    def measures(self) -> Measures:
        return (Mean(),)

    def sign(self, model: AbstractModel) -> int:
        return self.direction * model.sign

    def gain(
        self, estimator: Estimator, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None
    ) -> Float[Array, "*batch"]:
        return self.sign(model) * team_value(model, estimator.value(model, policies, scenarios), policies.batch_shape)

    def value(self, value: Valuer, model: AbstractModel, policy: AbstractPolicy, scenarios: Scenarios | None) -> Array:
        return jnp.asarray(shared_value(value(model, policy, scenarios), ()))

    def choose(self, contest: Contest, value: Valuer, trained: Parameters, state: PyTree) -> Winner:
        return best_value(contest, trained, value, self.sign(contest.model))


def team_value(model: AbstractModel, values: Float[Array, "..."], batch: tuple[int, ...]) -> Float[Array, "*batch"]:
    """`shared_value`, once it is known that the players do share it."""
    if values.ndim > len(batch) and model.tables() is None:  # Tables were checked before the search began.
        values = require(values, ~(jnp.ptp(values, -1) > 0), "Players with different rewards have no best profile.")
    return jnp.asarray(shared_value(values, batch))


class AbstractMeasured(AbstractGoal):
    """A goal that needs each scenario's totals."""

    aim: eqx.AbstractVar[Aim]

    @property
    def measures(self) -> Measures:
        return self.aim.measures

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return self.aim.constraints

    def sign(self, model: AbstractModel) -> int:
        return self.aim.sign

    def value(self, value: Valuer, model: AbstractModel, policy: AbstractPolicy, scenarios: Scenarios | None) -> Array:
        return _estimate(model, policy, _given(scenarios), (self.aim.measure,))

    def held_out(self, horizon: int) -> int:
        return _HELD_OUT

    def scenarios_in_a_step(self, usual: int) -> int:
        levels = [getattr(measure, "level", None) for measure in self.measures]
        tails = [min(float(level), 1 - float(level)) for level in levels if level is not None and not is_traced(level)]
        return max(usual, min(round(_IN_A_TAIL / min(tails, default=1)), _MOST_FOR_A_TAIL))


@compiled
def _estimate(model: AbstractModel, policy: AbstractPolicy, scenarios: Scenarios, measure: Measures) -> Array:
    return measured(model, policy, scenarios, measure)[0]


class Unconstrained(AbstractMeasured):
    """The best value of one measure."""

    aim: Aim

    def gain(
        self, estimator: Estimator, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None
    ) -> Float[Array, "*batch"]:
        return self.aim.sign * estimator.measure(model, policies, _given(scenarios), self.measures)[0]

    def choose(self, contest: Contest, value: Valuer, trained: Parameters, state: PyTree) -> Winner:
        return settled(contest, self.aim, trained, visited=trained)


class _Pursuit(NamedTuple):
    penalty: Penalty
    trail: Parameters
    """Earlier parameters, with the axes (restarts, trail). They lie on both sides of the limits."""


class Constrained(AbstractMeasured):
    """The best value of one measure, within limits on others."""

    aim: Aim
    penalty: Penalty | None = None
    """That of the current step."""

    def held_out(self, horizon: int) -> int:
        # More of them mean a smaller margin at a limit, and short ones are both cheap and noisy.
        return _HELD_OUT * min(max(16 // horizon, 1), 10)

    def init(self, parameters: Parameters) -> _Pursuit:
        penalty = Penalty.blank(len(parameters[0]), len(self.aim.constraints))
        return _Pursuit(penalty, [jnp.repeat(array[:, None], _TRAIL, 1) for array in parameters])

    def for_step(self, position: Position, state: _Pursuit) -> tuple["Constrained", _Pursuit]:
        policies = position.form.build(position.parameters, state.penalty.gain.shape)
        totals = totals_of(position.model, policies, _given(position.scenarios))
        samples = jnp.stack([linearised(measure, totals) for measure in self._penalised])
        estimates = samples.mean(-1)
        spreads = samples.std(-1)
        seen = Sighting(
            gain=self.aim.sign * estimates[0],
            gain_std=spreads[0],
            excess=estimates[1:].T,
            excess_std=spreads[1:].T,
            n=samples.shape[-1],
            margin=position.margin,
        )
        tolerances = jnp.asarray([constraint.tolerance for constraint in self.aim.constraints], real_dtype())
        penalty = state.penalty.adapted(seen, tolerances, position.steps)

        # Each place keeps the last policy of its turn, and the turns grow shorter toward the end.
        place = jnp.minimum(_TRAIL * (position.step / position.steps) ** 3, _TRAIL - 1).astype(jnp.int32)
        trail = [old.at[:, place].set(new) for old, new in zip(state.trail, position.parameters, strict=True)]
        return Constrained(self.aim, penalty), _Pursuit(penalty, trail)

    def of_restart(self, restart: Int[Array, ""]) -> "Constrained":
        return Constrained(self.aim, jax.tree.map(lambda x: x[restart], self.penalty))

    def gain(
        self, estimator: Estimator, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None
    ) -> Float[Array, "*batch"]:
        estimates = estimator.measure(model, policies, _given(scenarios), self._penalised)
        assert self.penalty is not None
        restarts = self.penalty.gain.shape
        if policies.batch_shape[: len(restarts)] != restarts:
            raise TypeError(
                "Under constraints each restart has its own penalty, so the batch of task.gain must start with the "
                f"{restarts[0]} restarts. It has the shape {policies.batch_shape}."
            )
        return self.penalty.merit(self.aim.sign * estimates[0], jnp.moveaxis(estimates[1:], 0, -1))

    @property
    def _penalised(self) -> Measures:
        return (self.aim.measure, *map(Excess, self.aim.constraints))

    def values(self, model: AbstractModel, gains: Float[Array, " restarts"]) -> Float[Array, " restarts"]:
        assert self.penalty is not None
        return self.aim.sign * self.penalty.gain

    def choose(self, contest: Contest, value: Valuer, trained: Parameters, state: _Pursuit) -> Winner:
        return settled(contest, self.aim, trained, [array.reshape(-1, *array.shape[2:]) for array in state.trail])


def goal_of(aim: Aim, model: AbstractModel) -> AbstractGoal:
    if aim.constraints:
        return Constrained(aim)
    if is_mean_return(aim.measure):
        return MeanReturn(direction=aim.sign * model.sign)
    return Unconstrained(aim)


def _given(scenarios: Scenarios | None) -> Scenarios:
    if scenarios is None:
        raise TypeError("A measure is estimated on scenarios, and this task has none.")
    return scenarios
