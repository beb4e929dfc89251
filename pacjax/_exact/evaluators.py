"""One way to evaluate chains for each objective. `evaluator_for` chooses."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pacjax._base.checks import Fault, is_traced
from pacjax._exact import discounted, finite, scales
from pacjax._exact.callbacks import if_any
from pacjax._exact.chain import DENSE_UP_TO, GAINS_DENSE_UP_TO, Values
from pacjax._exact.finite import ChainAt, Span
from pacjax._exact.gains import gains
from pacjax._exact.host.tables import is_fair_bet
from pacjax._exact.totals import Valued, totals
from pacjax._models.tabular import AbstractTabular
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

    def rewards(self, tables: AbstractTabular) -> Float[Array, "S A kinds"]:
        """The expected rewards to build them with."""
        return tables.player_rewards

    def magnification(self, reward: Float[Array, "S A"]) -> Float[Array, ""] | int:
        """The factor on those rewards that keeps small values from underflowing."""
        return scales.magnification(jnp.abs(reward).max())

    @abc.abstractmethod
    def values(self, chain_at: ChainAt, settled: int) -> Valued:
        """The values at step 0. From step `settled` on, the chain is the same."""


class Endless(AbstractEvaluator):
    """The discounted sum of all rewards."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    dense_up_to: ClassVar[int] = DENSE_UP_TO

    def discount(self) -> tuple[Discount, list[Fault]]:
        discount, undiscounted = discounted.below_one(self.objective.discount)
        return discount, [undiscounted]

    def values(self, chain_at: ChainAt, settled: int) -> Valued:
        later, converged = discounted.values(chain_at(settled), self.max_iterations)
        return Valued(finite.step_back(chain_at, later, Span(settled)), converged)


class Total(AbstractEvaluator):
    """The sum of all rewards, with a discount that is or may be 1."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    is_undiscounted: bool = eqx.field(static=True)
    """Whether that is known beforehand."""
    dense_up_to: ClassVar[int] = DENSE_UP_TO

    def rewards(self, tables: AbstractTabular) -> Float[Array, "S A kinds"]:
        rewards = tables.player_rewards
        is_fair = is_fair_bet(rewards, scales.gross_rewards(tables), float(jnp.finfo(rewards.dtype).eps))
        return rewards - jax.lax.stop_gradient(jnp.where(is_fair, rewards, 0))

    def values(self, chain_at: ChainAt, settled: int) -> Valued:
        chain = chain_at(settled)

        def if_undiscounted() -> Valued:
            return totals(chain, self.max_iterations)

        def otherwise() -> Valued:
            values, converged = discounted.values(chain, self.max_iterations)
            return Valued(values, jnp.asarray(converged), jnp.zeros_like(values))

        later = (
            if_undiscounted() if self.is_undiscounted else if_any(chain.discount.value == 1, if_undiscounted, otherwise)
        )

        def spread(done: Array, endless: Values) -> Values:
            return (chain_at(settled - 1 - done).expect(endless) > 0).astype(endless.dtype)

        values = finite.step_back(chain_at, later.values, Span(settled))
        endless = jax.lax.fori_loop(0, settled, spread, later.endless) if settled else later.endless
        return Valued(values, later.converged, endless)


class Gain(AbstractEvaluator):
    """The long-run reward a step."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    dense_up_to: ClassVar[int] = GAINS_DENSE_UP_TO

    def values(self, chain_at: ChainAt, settled: int) -> Valued:
        later, converged = gains(chain_at(settled), self.max_iterations)
        return Valued(finite.step_back(chain_at, later, Span(settled, first_paid=settled)), converged)


class Finite(AbstractEvaluator):
    """The rewards of a span of steps, and then any terminal values."""

    objective: AbstractObjective
    max_iterations: int = eqx.field(static=True)
    span: Span
    terminal: Float[Array, " S"] | None = None

    @property
    def sweeps(self) -> int:
        return self.span.planned_steps

    def magnification(self, reward: Float[Array, "S A"]) -> Float[Array, ""] | int:
        return super().magnification(reward) if self.terminal is None else 1

    def values(self, chain_at: ChainAt, settled: int) -> Valued:
        last = None if self.terminal is None else chain_at(settled).in_each_node(self.terminal)
        values = finite.over_span(chain_at, settled, self.span, last)
        return Valued(values, jnp.ones(values.shape[1], bool))


def evaluator_for(objective: AbstractObjective, horizon: int | None, max_iterations: int) -> AbstractEvaluator:
    """The evaluator of an objective, over a horizon or over all the steps that the objective has."""
    return evaluator_over(objective, span_of(objective, horizon), max_iterations)


def evaluator_over(
    objective: AbstractObjective, span: Span | None, max_iterations: int, *, any_discount: bool = False
) -> AbstractEvaluator:
    """The same over a span, or with `None` over steps without end.

    Only with `any_discount` may a traced discount be 1, since that puts a call to the host in the program.
    """
    if span is not None and not finite.outlasts_discount(span.steps, objective.discount):
        return Finite(objective, max_iterations, span)
    if isinstance(objective, AbstractMean):
        return Gain(objective, max_iterations)
    if objective.needs_horizon or (any_discount and is_traced(objective.discount)):
        return Total(objective, max_iterations, is_undiscounted=objective.needs_horizon)
    return Endless(objective, max_iterations)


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
