"""Median-PAC, and the baselines that it is compared with."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from pacjax._base.checks import as_array, as_count, as_real, is_traced, real_dtype, require
from pacjax._base.functions import as_callable
from pacjax._explore.agent import AbstractAgent, AbstractTabularAgent, AgentState, Problem
from pacjax._explore.rule import Rule
from pacjax._explore.units import Centres, Distance, Units

_MAX_ITERATIONS = 100_000


class MedianPAC(AbstractTabularAgent):
    """Algorithm 1 of Pazis, Parr and How. With `k_m = 1` it is Average-PAC.

    The value of a state and action with n samples in use is `min(q_max, epsilon_b / sqrt(n) + m)`,
    where m is the median over `k_m` blocks of the mean of `r + discount * max_a Q(s', a)`. Rewards
    may be unbounded, and values negative.

    Args:
        k: the most samples in use for one state and action.
        k_m: the number of blocks.
        q_max: an upper bound on the value of any state and action.
        epsilon_a: value iteration stops once no value moves by more than this.
        epsilon_b: the size of the bonus; by default `epsilon_a * sqrt(k)`.
        accumulate: if false, samples are used in fresh batches of `k_m`, `2 k_m`, ... `k`. If true, as in
            the paper's experiment, all are kept and every `k_m`-th triggers an update. They are
            then dealt to the blocks in turn.
        max_iterations: the most sweeps in one value iteration. Reaching it unconverged raises.
    """

    k: Int[Array, "*sweep"]
    q_max: Float[Array, "*sweep"]
    epsilon_a: Float[Array, "*sweep"]
    epsilon_b: Float[Array, "*sweep"]
    k_m: int = eqx.field(static=True)
    depth: int = eqx.field(static=True, repr=False)
    accumulate: bool = eqx.field(static=True)
    max_iterations: int = eqx.field(static=True)

    def __init__(
        self,
        k: ArrayLike | Any,
        k_m: int,
        q_max: ArrayLike | Any,
        epsilon_a: ArrayLike | Any,
        epsilon_b: ArrayLike | Any = None,
        *,
        accumulate: bool = False,
        max_iterations: int = _MAX_ITERATIONS,
    ) -> None:
        self.k_m, sizes = as_count("k_m", k_m), _sizes("k", k)
        blocks = sizes // self.k_m
        require(None, sizes % self.k_m == 0, f"k must be a multiple of k_m={self.k_m}, not {{value:.0f}}.", sizes)
        if not accumulate:
            message = f"Batches double, so k must be k_m={self.k_m} times a power of two, not {{value:.0f}}."
            require(None, blocks & (blocks - 1) == 0, f"{message} Or pass accumulate=True.", sizes)
        self.k, self.depth = jnp.asarray(sizes, jnp.int32), int(blocks.max())
        self.q_max, self.epsilon_a = _scale(q_max, epsilon_a)
        self.epsilon_b = _bonus("epsilon_b", self.epsilon_a * np.sqrt(sizes) if epsilon_b is None else epsilon_b)
        self.accumulate, self.max_iterations = bool(accumulate), as_count("max_iterations", max_iterations)

    def rule(self, discount: Float[Array, ""]) -> Rule:
        numbers = self.k, jnp.int32(self.k_m), self.q_max, self.epsilon_a, self.epsilon_b, discount
        return Rule(*numbers, self.k_m, self.depth, not self.accumulate, True, self.max_iterations)


class RMax(AbstractTabularAgent):
    """R-max, after Brafman and Tennenholtz: a value is `q_max` until it has `m` samples, then their mean."""

    m: Int[Array, "*sweep"]
    q_max: Float[Array, "*sweep"]
    epsilon_a: Float[Array, "*sweep"]
    depth: int = eqx.field(static=True, repr=False)

    def __init__(self, m: ArrayLike | Any, q_max: ArrayLike | Any, epsilon_a: ArrayLike | Any = 0.01) -> None:
        sizes = _sizes("m", m)
        self.m, self.depth = jnp.asarray(sizes, jnp.int32), int(sizes.max())
        self.q_max, self.epsilon_a = _scale(q_max, epsilon_a)

    def rule(self, discount: Float[Array, ""]) -> Rule:
        numbers = self.m, self.m, self.q_max, self.epsilon_a, 0 * discount, discount
        return Rule(*numbers, 1, self.depth, False, False, _MAX_ITERATIONS)


class MBIEEB(AbstractTabularAgent):
    """MBIE-EB, after Strehl and Littman: the mean of the first n <= m samples, plus `beta / sqrt(n)`.

    An untried action is worth `q_max`. Other values are not capped.
    """

    m: Int[Array, "*sweep"]
    beta: Float[Array, "*sweep"]
    q_max: Float[Array, "*sweep"]
    epsilon_a: Float[Array, "*sweep"]
    depth: int = eqx.field(static=True, repr=False)

    def __init__(
        self, m: ArrayLike | Any, beta: ArrayLike | Any, q_max: ArrayLike | Any, epsilon_a: ArrayLike | Any = 0.01
    ) -> None:
        sizes = _sizes("m", m)
        self.m, self.depth, self.beta = jnp.asarray(sizes, jnp.int32), int(sizes.max()), _bonus("beta", beta)
        self.q_max, self.epsilon_a = _scale(q_max, epsilon_a)

    def rule(self, discount: Float[Array, ""]) -> Rule:
        numbers = self.m, jnp.int32(1), self.q_max, self.epsilon_a, self.beta, discount
        return Rule(*numbers, 1, self.depth, False, False, _MAX_ITERATIONS)


class RandomWalk(AbstractTabularAgent):
    """Takes any available action with equal probability, and learns nothing."""

    def rule(self, discount: Float[Array, ""]) -> Rule:
        zero = 0 * discount
        return Rule(jnp.int32(0), jnp.int32(1), zero, zero, zero, discount, 1, 1, False, False, 1)


class ContinuousMedianPAC(AbstractAgent):
    """Median-PAC over approximation units, for any states and a finite set of actions.

    A sample founds a unit if none is within `radius`, and joins every unit that is. A unit's value
    is Median-PAC's backup of its samples. With `gap = max(0, distance - radius)`, a state and action
    take the unit with the least bonus plus gap, and are worth its value plus the gap, at most `q_max`.
    No guarantee is claimed for this variant.

    Args:
        agent: the `MedianPAC` whose settings each unit follows.
        distance: `distance(state, action, other_state, other_action)`, a pure JAX function in units of
            value: it should bound how much their backups differ. It may be infinite.
        radius: the distance within which samples are pooled.
        max_units: the capacity. Exhausting it raises.
    """

    agent: MedianPAC
    radius: Float[Array, "*sweep"]
    distance: Distance = eqx.field(static=True)
    max_units: int = eqx.field(static=True)

    def __init__(self, agent: MedianPAC, distance: Distance, radius: ArrayLike | Any, max_units: int = 256) -> None:
        if not isinstance(agent, MedianPAC):
            raise TypeError(f"agent must be a MedianPAC, not {type(agent).__name__}.")
        self.agent, self.distance, self.radius = agent, as_callable("distance", distance), _bonus("radius", radius)
        self.max_units = as_count("max_units", max_units)

    def rule(self, discount: Float[Array, ""]) -> Rule:
        return self.agent.rule(discount)

    def space(self, rule: Rule, problem: Problem, lanes: int) -> Units:
        shape = lanes, self.max_units
        states = jax.tree.map(lambda x: jnp.zeros((*shape, *x.shape), x.dtype), problem.example)
        actions, count, radius = jnp.zeros(shape, jnp.int32), jnp.zeros(lanes, jnp.int32), jnp.full(lanes, self.radius)
        return Units.empty(rule, Centres(states, actions, count, radius, self.distance, problem.num_actions))

    def init(self, observation: PyTree, num_actions: int, discount: ArrayLike) -> AgentState:
        """The state before any sample. `observation` is any one, to show their shapes and types."""
        return self._init(Problem.of_sizes(observation, None, num_actions, discount))


def _sizes(name: str, value: Any) -> np.ndarray:
    if is_traced(value):
        raise TypeError(f"{name} fixes array shapes, so it cannot be traced. To sweep it, pass a list.")
    sizes = np.asarray(as_array(name, value))
    return np.reshape([as_count(name, size, most=2**30) for size in sizes.flat], sizes.shape)


def _bonus(name: str, value: Any) -> Array:
    return as_real(name, value, lambda x: (x >= 0) & (x < np.inf), "finite and at least 0")


def _scale(q_max: Any, epsilon_a: Any) -> tuple[Array, Array]:
    q_max = as_real("q_max", q_max, lambda x: abs(x) < np.inf, "finite")
    epsilon_a = as_real("epsilon_a", epsilon_a, lambda x: x > 0, "positive")
    resolved = epsilon_a >= np.finfo(real_dtype()).eps * abs(q_max)
    message = f"epsilon_a is finer than {real_dtype()} can resolve at q_max. Raise it, or enable jax_enable_x64."
    return q_max, require(epsilon_a, resolved, message)
