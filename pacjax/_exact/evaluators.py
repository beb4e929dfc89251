"""One way to evaluate chains for each objective. `evaluator_for` chooses."""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp

from pacjax._base.checks import Fault
from pacjax._exact import discounted, finite
from pacjax._exact.chain import DENSE_UP_TO, GAINS_DENSE_UP_TO, Flags, Values
from pacjax._exact.finite import ChainAt, Span
from pacjax._exact.gains import gains
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.mean import AbstractMean


class AbstractEvaluator(eqx.Module):
    """Turns the rewards of chains into values."""

    objective: eqx.AbstractVar[AbstractObjective]
    max_iterations: eqx.AbstractVar[int]
    dense_up_to: ClassVar[int] = 0
    """The most states for which it builds a dense matrix."""

    @property
    def sweeps(self) -> int | None:
        """How many sweeps it takes, if that is known beforehand."""
        return None

    def discount(self) -> tuple[Discount, list[Fault]]:
        """The discount to build the chains with, and what is wrong with the objective's."""
        return self.objective.discount, []

    @abc.abstractmethod
    def values(self, chain_at: ChainAt, settled: int) -> tuple[Values, Flags]:
        """The values at step 0, and whether each policy's converged. From step `settled` on, the chain is the same."""


class Endless(AbstractEvaluator):
    """The discounted sum of all rewards."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    dense_up_to: ClassVar[int] = DENSE_UP_TO

    def discount(self) -> tuple[Discount, list[Fault]]:
        discount, undiscounted = discounted.below_one(self.objective.discount)
        return discount, [undiscounted]

    def values(self, chain_at: ChainAt, settled: int) -> tuple[Values, Flags]:
        later, converged = discounted.values(chain_at(settled), self.max_iterations)
        return finite.step_back(chain_at, later, steps=settled, first_paid=0), converged


class Gain(AbstractEvaluator):
    """The long-run reward a step."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    dense_up_to: ClassVar[int] = GAINS_DENSE_UP_TO

    def values(self, chain_at: ChainAt, settled: int) -> tuple[Values, Flags]:
        later, converged = gains(chain_at(settled), self.max_iterations)
        return finite.step_back(chain_at, later, steps=settled, first_paid=settled), converged


class Finite(AbstractEvaluator):
    """The rewards of a span of steps."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    span: Span = eqx.field(static=True)

    @property
    def sweeps(self) -> int:
        return self.span.steps

    def values(self, chain_at: ChainAt, settled: int) -> tuple[Values, Flags]:
        steps, first_paid, divisor = self.span
        # From this step on, the same chain is paid at every step.
        regular = min(max(settled, first_paid), steps)
        later = finite.total(chain_at(settled), steps - regular)
        values = finite.step_back(chain_at, later, steps=regular, first_paid=first_paid)
        return values / divisor, jnp.ones(values.shape[1], bool)


def evaluator_for(objective: AbstractObjective, horizon: int | None, max_iterations: int) -> AbstractEvaluator:
    """The evaluator of an objective, over a horizon or over all the steps that the objective has."""
    return evaluator_over(objective, span_of(objective, horizon), max_iterations)


def evaluator_over(objective: AbstractObjective, span: Span | None, max_iterations: int) -> AbstractEvaluator:
    """The same over a span, or with `None` over steps without end."""
    if span is None and isinstance(objective, AbstractMean):
        return Gain(objective, max_iterations)
    if span is None or finite.outlasts_discount(span.steps, objective.discount):
        return Endless(objective, max_iterations)
    return Finite(objective, max_iterations, span)


def span_of(objective: AbstractObjective, horizon: int | None) -> Span | None:
    """The steps that an objective counts within a horizon; `None` if they have no end."""
    steps = counted_steps(objective, horizon)
    if steps is None:
        return None
    if isinstance(objective, AbstractMean):
        counted = objective.counted(steps)
        return Span(counted.stop, first_paid=counted.start, divisor=len(counted))
    return Span(steps)


def counted_steps(objective: AbstractObjective, horizon: int | None) -> int | None:
    """The shorter of the horizon and the time limit; `None` if there is neither."""
    return min((steps for steps in (horizon, objective.time_limit) if steps is not None), default=None)
