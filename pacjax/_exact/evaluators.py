"""One way to evaluate chains for each objective. `evaluator_for` chooses."""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp

from pacjax._base.checks import Fault
from pacjax._exact import discounted, finite
from pacjax._exact.chain import DENSE_UP_TO, GAINS_DENSE_UP_TO, Flags, Values
from pacjax._exact.finite import ChainAt
from pacjax._exact.gains import gains
from pacjax._objectives.average import Average
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective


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


class Window(AbstractEvaluator):
    """The discounted sum of the rewards from step `first_paid` until step `steps`, over `divisor`."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    first_paid: int = eqx.field(static=True, default=0)
    divisor: int = eqx.field(static=True, default=1)

    @property
    def sweeps(self) -> int:
        return self.steps

    def values(self, chain_at: ChainAt, settled: int) -> tuple[Values, Flags]:
        # From this step on, the same chain is paid at every step.
        regular = min(max(settled, self.first_paid), self.steps)
        later = finite.total(chain_at(settled), self.steps - regular)
        values = finite.step_back(chain_at, later, steps=regular, first_paid=self.first_paid)
        return values / self.divisor, jnp.ones(values.shape[1], bool)


def evaluator_for(objective: AbstractObjective, horizon: int | None, max_iterations: int) -> AbstractEvaluator:
    """The evaluator of an objective, over a horizon or over all the steps that the objective has."""
    if isinstance(objective, Average):
        if horizon is None:
            return Gain(objective, max_iterations)
        burn_in = objective.burn_in(horizon)
        return Window(objective, max_iterations, horizon, first_paid=burn_in, divisor=horizon - burn_in)
    steps = counted_steps(objective, horizon)
    if steps is None or finite.outlasts_discount(steps, objective.discount):
        return Endless(objective, max_iterations)
    return Window(objective, max_iterations, steps)


def counted_steps(objective: AbstractObjective, horizon: int | None) -> int | None:
    """The shorter of the horizon and the time limit; `None` if there is neither."""
    return min((steps for steps in (horizon, objective.time_limit) if steps is not None), default=None)
