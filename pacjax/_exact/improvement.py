"""Policy iteration: the optimum of the discounted sum of all rewards.

A policy loses the discounted sum, along an optimal path, of the advantages that it passes up. So it is optimal for
each state's own scale once no advantage exceeds `tolerance * (1 - discount) * |value|`, or the rounding of its terms.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from pacjax._exact import discounted
from pacjax._exact.chain import PolicyChain
from pacjax._exact.optimum import ActionValues, Optimum, Problem, StateValues, greedy, of_actions
from pacjax._exact.precise import Precise

_SWEEPS = 16
_TOLERANCE = 256
"""In units of the floats' epsilon, as are the next two."""
_VALUE_NOISE = 32
_ADVANTAGE_NOISE = 2
_IDLE_TO_STOP = 2
_IDLE_TO_FAIL = 8


class Improved(NamedTuple):
    """The result of policy iteration."""

    optimum: Optimum
    advantages: ActionValues
    converged: Bool[Array, ""]


class _Round(NamedTuple):
    number: Int[Array, ""]
    actions: Int[Array, " S"]
    values: StateValues
    advantages: ActionValues
    best: StateValues
    """Each state's highest value in any round."""
    idle: Int[Array, ""]
    """How many rounds in a row have raised no value."""
    is_optimal: Bool[Array, ""]
    was_evaluated: Bool[Array, ""]


def policy_iteration(problem: Problem, max_iterations: int, *, differentiable: bool) -> Improved:
    """The optimum. `max_iterations` caps the rounds, and each evaluation."""
    end = _improve(jax.lax.stop_gradient(problem), max_iterations)
    values = end.values
    if differentiable:
        # The optimal policy is locally constant, so the optimum has the derivative of that policy's value.
        chain = chain_of(problem, end.actions)
        solver = discounted.solver_for(chain, max_iterations)
        values = discounted.differentiable(chain, solver, Precise.of(values[:, None]))[:, 0]
    optimum = Optimum(actions=end.actions, values=values, q=problem.q(values))
    return Improved(optimum, end.advantages, converged=end.is_optimal & end.was_evaluated)


def _improve(problem: Problem, max_iterations: int) -> _Round:
    eps = jnp.finfo(problem.reward.dtype).eps

    def advance(state: _Round) -> _Round:
        # News of a distant reward needs more sweeps than an ordinary model does in all.
        sweeps = _SWEEPS * 2 ** jnp.clip(state.number - 3, 0, 6)
        actions = _look_ahead(problem, state.advantages, sweeps)
        chain = chain_of(problem, actions)
        solved, converged = discounted.solver_for(chain, max_iterations).solve(chain.reward)
        precise = Precise(solved.rounded[:, 0], solved.rest[:, 0])
        values = precise.rounded

        advantages = problem.advantages(precise)
        turnover = problem.turnover(values)
        own_turnover = of_actions(turnover, actions)
        passed_up = advantages - of_actions(advantages, actions)[:, None]
        rounding = _ADVANTAGE_NOISE * eps * (turnover + own_turnover[:, None])
        negligible = _TOLERANCE * eps * problem.discount.complement * jnp.abs(values)
        can_improve = (passed_up > rounding + negligible[:, None]).any()

        # Among tied actions, errors in the values can pass for advantages. But a real one raises some value.
        noise = _VALUE_NOISE * eps * (jnp.abs(values) + own_turnover)
        idle = jnp.where((values > state.best + noise).any(), 0, state.idle + 1)
        is_stalled = (idle >= _IDLE_TO_STOP) & (values >= state.best - 8 * noise).all()
        return _Round(
            number=state.number + 1,
            actions=actions,
            values=values,
            advantages=advantages,
            best=jnp.maximum(values, state.best),
            idle=idle,
            # Values that have overflowed end the search, for the caller to report.
            is_optimal=~can_improve | is_stalled | ~jnp.isfinite(values).all(),
            was_evaluated=jnp.all(converged),
        )

    def unfinished(state: _Round) -> Array:
        may_go_on = (state.number < max_iterations) & (state.idle < _IDLE_TO_FAIL)
        return may_go_on & state.was_evaluated & ~state.is_optimal

    zero = jnp.zeros_like(problem.reward[:, 0])
    start = _Round(
        number=jnp.int32(0),
        actions=zero.astype(jnp.int32),
        values=zero,
        advantages=problem.reward,
        best=zero - jnp.inf,
        idle=jnp.int32(0),
        is_optimal=jnp.asarray(False),
        was_evaluated=jnp.asarray(True),
    )
    return jax.lax.while_loop(unfinished, advance, start)


def _look_ahead(problem: Problem, advantages: ActionValues, sweeps: Int[Array, ""]) -> Int[Array, " S"]:
    """A better policy, from sweeps of value iteration. They carry news further than one greedy step does.

    With the advantages for rewards, the best actions are the same and the values are what is left to gain. That is
    small near the optimum, and so is its rounding.
    """
    # Waiting must cost more than rounding does, or an endless loop could tie with progress.
    discount = jnp.minimum(problem.discount.value, 1 - 64 * jnp.finfo(advantages.dtype).eps)

    def scores(to_gain: StateValues) -> ActionValues:
        return advantages + discount * problem.expect(to_gain)

    to_gain = jax.lax.fori_loop(1, sweeps, lambda _, to_gain: scores(to_gain).max(-1), advantages.max(-1))
    return greedy(scores(to_gain))


def chain_of(problem: Problem, actions: Int[Array, " S"]) -> PolicyChain:
    """The chain of one deterministic policy."""
    reward = of_actions(problem.reward, actions)[:, None]
    always = jnp.ones_like(reward)[None]
    return PolicyChain(problem.mdp.restricted_to(actions), always, reward, problem.discount)
