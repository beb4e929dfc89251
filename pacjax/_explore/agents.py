"""Median-PAC, and the baselines that it is compared with."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from pacjax._base.checks import (
    ArrayInput,
    as_array,
    as_count,
    as_real,
    as_switch,
    is_traced,
    namespace,
    owned,
    real_dtype,
    require,
)
from pacjax._base.functions import Pure, replaced
from pacjax._explore.agent import METHODS, AbstractOptimist, AbstractTabularAgent, refuse_overrides
from pacjax._explore.problem import Problem
from pacjax._explore.rule import DEEPEST, Rule, room_for
from pacjax._explore.state import AgentState
from pacjax._explore.units import Centres, Units
from pacjax._objectives.discount import Discount
from pacjax.policies._interface import Shared

_MAX_ITERATIONS = 100_000


class MedianPAC(AbstractTabularAgent):
    """Algorithm 1 of Pazis, Parr and How. With `k_m = 1` it is Average-PAC.

    The value of a state and action with n samples in use is `min(q_max, epsilon_b / sqrt(n) + m)`,
    where m is the median over `k_m` blocks of the mean of `r + discount * max_a Q(s', a)`. Rewards
    may be unbounded, and values negative. The first five settings, but for `k_m`, may be arrays: a sweep for `explore`.

    With a discount of 1, which the paper does not treat, it keeps values for each step of an episode. They come from
    the same backup and the same samples, applied once for each step from the last to the first.

    Args:
        k: the most samples in use for one state and action.
        k_m: the number of blocks.
        q_max: an upper bound on the value of any state and action, at any step.
        epsilon_a: value iteration stops once no value moves by more than this.
        epsilon_b: the size of the bonus; by default `epsilon_a * sqrt(k)`.
        accumulate: if false, samples are used in fresh batches of `k_m`, `2 k_m`, ... `k`. If true, as in
            the paper's experiment, all are kept and every `k_m`-th triggers an update. They are
            then dealt to the blocks in turn.
        max_iterations: the most sweeps in one value iteration. Reaching it unconverged raises.

    Attributes:
        depth: the most samples in one block, over the whole sweep. Each argument is an attribute too.

    Raises:
        ValueError: if the batches cannot reach `k`, or `epsilon_a` is finer than floats resolve at `q_max`.

    Examples:
        >>> agent = pj.MedianPAC(k=3, k_m=3, q_max=100.0, epsilon_a=0.01, epsilon_b=0.0)
        >>> state = agent.init(num_states=1, num_actions=1, discount=0.0)
        >>> for reward in 1.0, 50.0, 2.0:
        ...     state = agent.update(state, 0, agent.act(state, 0, key), reward, 0)
        >>> print(state.q)
        [[2.]]
    """

    k: Int[Array, "..."]
    q_max: Float[Array, "..."]
    epsilon_a: Float[Array, "..."]
    epsilon_b: Float[Array, "..."]
    k_m: int = eqx.field(static=True)
    depth: int = eqx.field(static=True, repr=False)
    accumulate: bool = eqx.field(static=True)
    max_iterations: int = eqx.field(static=True)

    def __init__(
        self,
        k: ArrayInput,
        k_m: ArrayInput,
        q_max: ArrayInput,
        epsilon_a: ArrayInput,
        epsilon_b: ArrayInput = None,
        *,
        accumulate: bool = False,
        max_iterations: ArrayInput = _MAX_ITERATIONS,
    ) -> None:
        self.k_m = as_count("k_m", k_m)
        self.accumulate = as_switch("accumulate", accumulate)
        self.max_iterations = as_count("max_iterations", max_iterations)
        sizes = _as_sizes("k", k)
        _check_batches(sizes, self.k_m, self.accumulate)
        self.k = owned(sizes, np.int32)
        self.depth = int(sizes.max()) // self.k_m
        self.q_max = _as_q_max(q_max)
        self.epsilon_a = _as_tolerance(epsilon_a, self.q_max)
        if epsilon_b is None:
            xp = namespace(self.epsilon_a)
            epsilon_b = xp.multiply(*xp.broadcast_arrays(self.epsilon_a, np.sqrt(sizes).astype(real_dtype())))
        self.epsilon_b = _as_size("epsilon_b", epsilon_b)

    def _rule(self, discount: Float[Array, ""]) -> Rule:
        return Rule(
            k=self.k,
            period=jnp.int32(self.k_m),
            q_max=self.q_max,
            epsilon_a=self.epsilon_a,
            epsilon_b=self.epsilon_b,
            discount=discount,
            k_m=self.k_m,
            depth=self.depth,
            fresh=not self.accumulate,
            capped=True,
            max_iterations=self.max_iterations,
        )


class RMax(AbstractTabularAgent):
    """R-max, after Brafman and Tennenholtz: a value is `q_max` until it has `m` samples, then their mean.

    Args:
        m: the samples that make a state and action known.
        q_max: an upper bound on the value of any state and action.
        epsilon_a: value iteration stops once no value moves by more than this.

    Attributes:
        depth: the largest `m` of the sweep. Each argument is an attribute too.

    Raises:
        ValueError: if `epsilon_a` is finer than floats resolve at `q_max`.

    Examples:
        >>> agent = pj.RMax(m=2, q_max=10.0)
        >>> state = agent.fit(agent.init(1, 2, 0.0), [0, 0, 0], [0, 0, 1], [1.0, 2.0, 3.0], [0, 0, 0])
        >>> print(state.q)
        [[ 1.5 10. ]]
    """

    m: Int[Array, "..."]
    q_max: Float[Array, "..."]
    epsilon_a: Float[Array, "..."]
    depth: int = eqx.field(static=True, repr=False)

    def __init__(self, m: ArrayInput, q_max: ArrayInput, epsilon_a: ArrayInput = 0.01) -> None:
        sizes = _as_sizes("m", m)
        self.m = owned(sizes, np.int32)
        self.depth = int(sizes.max())
        self.q_max = _as_q_max(q_max)
        self.epsilon_a = _as_tolerance(epsilon_a, self.q_max)

    def _rule(self, discount: Float[Array, ""]) -> Rule:
        return _mean_rule(
            k=self.m,
            period=self.m,
            q_max=self.q_max,
            epsilon_a=self.epsilon_a,
            epsilon_b=jnp.zeros_like(discount),
            discount=discount,
            depth=self.depth,
        )


class MBIEEB(AbstractTabularAgent):
    """MBIE-EB, after Strehl and Littman: the mean of the first n <= m samples, plus `beta / sqrt(n)`.

    Args:
        m: the most samples in use for one state and action.
        beta: the size of the bonus.
        q_max: the value of an untried action. Other values are not capped.
        epsilon_a: value iteration stops once no value moves by more than this.

    Attributes:
        depth: the largest `m` of the sweep. Each argument is an attribute too.

    Raises:
        ValueError: if `beta` is negative, or `epsilon_a` is finer than floats resolve at `q_max`.

    Examples:
        >>> agent = pj.MBIEEB(m=100, beta=2.0, q_max=10.0)
        >>> print(agent.update(agent.init(1, 2, 0.0), 0, 0, 1.0, 0).q)
        [[ 3. 10.]]
    """

    m: Int[Array, "..."]
    beta: Float[Array, "..."]
    q_max: Float[Array, "..."]
    epsilon_a: Float[Array, "..."]
    depth: int = eqx.field(static=True, repr=False)

    def __init__(self, m: ArrayInput, beta: ArrayInput, q_max: ArrayInput, epsilon_a: ArrayInput = 0.01) -> None:
        sizes = _as_sizes("m", m)
        self.m = owned(sizes, np.int32)
        self.depth = int(sizes.max())
        self.beta = _as_size("beta", beta)
        self.q_max = _as_q_max(q_max)
        self.epsilon_a = _as_tolerance(epsilon_a, self.q_max)

    def _rule(self, discount: Float[Array, ""]) -> Rule:
        return _mean_rule(
            k=self.m,
            period=jnp.int32(1),
            q_max=self.q_max,
            epsilon_a=self.epsilon_a,
            epsilon_b=self.beta,
            discount=discount,
            depth=self.depth,
        )


class RandomWalk(AbstractTabularAgent):
    """Takes any available action with equal probability, and learns nothing.

    Examples:
        >>> print(pj.RandomWalk().init(1, 3, 0.9, mask=[[True, False, True]]).policy.probabilities)
        [[0.5 0.  0.5]]
    """

    depth: int = eqx.field(static=True, repr=False, default=1, init=False)

    def _rule(self, discount: Float[Array, ""]) -> Rule:
        # It takes up no samples, so all its values stay tied at zero.
        zero = jnp.zeros_like(discount)
        return _mean_rule(
            k=jnp.int32(0), period=jnp.int32(1), q_max=zero, epsilon_a=zero, epsilon_b=zero, discount=discount, depth=1
        )


class ContinuousMedianPAC(AbstractOptimist):
    """Median-PAC over approximation units, for any states and a finite set of actions.

    A sample founds a unit if none is within `radius`, and joins every unit that is. A unit's value
    is Median-PAC's backup of its samples. With `gap = max(0, distance - radius)`, a state and action
    take the unit with the least bonus plus gap, and are worth its value plus the gap, at most `q_max`.
    No guarantee is claimed for this variant.

    A sample must lead out of its unit, or values cannot tell one action from another. Where a step is short beside the
    radius, as in most control problems, set `hold` so that the state moves a radius or more in that many steps.

    Args:
        agent: the `MedianPAC` whose settings each unit follows.
        distance: `distance(state, action, other_state, other_action)`, a pure JAX function or a callable module. It is
            in units of value: it should bound how much their backups differ. It may be infinite.
        radius: the distance within which samples are pooled.
        max_units: the capacity. Exhausting it raises.
        hold: the steps for which each action is held. They make one sample, with their discounted sum for its reward.
            Above 1, `act` and `update` need `step`. The greedy policy still chooses at every step.

    Attributes:
        distance: the function. Each other argument is an attribute too.

    Raises:
        TypeError: if `agent` is not a `MedianPAC`, or is of a subclass that overrides its methods.
        ValueError: if `radius` is negative.

    Examples:
        >>> def distance(x, action, y, other_action):
        ...     return jnp.where(action == other_action, abs(x - y), jnp.inf)
        >>> agent = pj.ContinuousMedianPAC(pj.MedianPAC(1, 1, 10.0, 0.01, 0.0), distance, radius=0.5, max_units=4)
        >>> state = agent.update(agent.init(0.0, num_actions=2, discount=0.0), 0.0, 0, 1.0, 0.0)
        >>> print(state.policy.action_values(2.0))
        [ 2.5 10. ]
    """

    agent: MedianPAC
    radius: Float[Array, "..."]
    distance: Pure
    max_units: int = eqx.field(static=True)
    hold: int = eqx.field(static=True)

    def __init__(
        self,
        agent: MedianPAC,
        distance: Callable[..., ArrayLike],
        radius: ArrayInput,
        max_units: ArrayInput = 256,
        *,
        hold: ArrayInput = 1,
    ) -> None:
        if not isinstance(agent, MedianPAC):
            raise TypeError(f"agent must be a MedianPAC, not {type(agent).__name__}.")
        refuse_overrides(agent, "ContinuousMedianPAC", *METHODS)
        self.agent = agent
        self.radius = _as_size("radius", radius)
        self.distance = Pure("distance", distance)
        self.max_units = as_count("max_units", max_units)
        self.hold = as_count("hold", hold)

    def init(
        self,
        num_states: PyTree = None,
        num_actions: ArrayInput = None,
        discount: ArrayInput = None,
        *,
        observation: PyTree = None,
        horizon: ArrayInput = None,
        **facts: Any,
    ) -> AgentState:
        """Start learning: `init(observation, num_actions, discount)`.

        Args:
            num_states: the observation, unless that is given by name. Units need no number of states.
            num_actions: the number of actions.
            discount: in [0, 1].
            observation: any one, to show their shapes and types.
            horizon: the steps of an episode, for an agent that is to keep values for each. A discount of 1 needs it.
            facts: the others that `explore` offers to any agent, so that a subclass can pass them on.

        Returns:
            The state before any sample.

        Raises:
            TypeError: if the observation, `num_actions` or `discount` is missing.
            ValueError: if the discount is 1 and there is no horizon, or the agent is a sweep.
        """
        example = num_states if observation is None else observation
        if example is None or num_actions is None or discount is None:
            raise TypeError("Call init(observation, num_actions, discount), with None for none of them.")
        return self._start(Problem.of_sizes(example, None, num_actions, Discount.of(discount)), horizon, **facts)

    @property
    def _hold(self) -> int:
        return self.hold

    def _for_any_k(self, problem: Problem) -> Self:
        return replaced(self, agent=replaced(self.agent, depth=room_for(self.agent.depth)))

    def _rule(self, discount: Float[Array, ""]) -> Rule:
        return self.agent._rule(discount)

    def _space(self, rule: Rule, problem: Problem, lanes: int) -> Units:
        assert problem.num_actions is not None
        shape = lanes, self.max_units
        centres = Centres(
            states=jax.tree.map(lambda x: jnp.zeros((*shape, *x.shape), x.dtype), problem.example),
            actions=jnp.zeros(shape, jnp.int32),
            count=jnp.zeros(lanes, jnp.int32),
            radius=jnp.full(lanes, self.radius),
            distance=Shared(self.distance),
            num_actions=problem.num_actions,
        )
        return Units.empty(rule, centres)


def _mean_rule(
    *, k: Array, period: Array, q_max: Array, epsilon_a: Array, epsilon_b: Array, discount: Array, depth: int
) -> Rule:
    """The rule of a baseline: the plain mean of all samples so far, with no cap."""
    return Rule(
        k=k,
        period=period,
        q_max=q_max,
        epsilon_a=epsilon_a,
        epsilon_b=epsilon_b,
        discount=discount,
        k_m=1,
        depth=depth,
        fresh=False,
        capped=False,
        max_iterations=_MAX_ITERATIONS,
    )


def _as_sizes(name: str, value: ArrayInput) -> Int[np.ndarray, "..."]:
    if is_traced(value):
        raise TypeError(f"{name} fixes array shapes, so it cannot be traced. To sweep it, pass a list.")
    sizes = np.asarray(as_array(name, value))
    return np.reshape([as_count(name, size, most=DEEPEST) for size in sizes.flat], sizes.shape)


def _check_batches(sizes: Int[np.ndarray, "..."], k_m: int, accumulate: bool) -> None:
    """Raise unless the last batch has exactly k samples."""
    require(None, sizes % k_m == 0, f"k must be a multiple of k_m={k_m}, not {{value:.0f}}.", sizes)
    if not accumulate:
        depths = sizes // k_m
        is_power_of_two = depths & (depths - 1) == 0
        message = f"Batches double, so k must be k_m={k_m} times a power of two, not {{value:.0f}}."
        require(None, is_power_of_two, f"{message} Or pass accumulate=True.", sizes)


def _as_size(name: str, value: ArrayInput) -> Float[Array, "..."]:
    return as_real(name, value, lambda x: (x >= 0) & (x < np.inf), "finite and at least 0")


def _as_q_max(q_max: ArrayInput) -> Float[Array, "..."]:
    return as_real("q_max", q_max, lambda x: abs(x) < np.inf, "finite")


def _as_tolerance(epsilon_a: ArrayInput, q_max: Float[Array, "..."]) -> Float[Array, "..."]:
    """Value iteration could not reach a tolerance finer than the rounding of its values."""
    tolerance = as_real("epsilon_a", epsilon_a, lambda x: x > 0, "positive")
    xp = namespace(tolerance, q_max)
    resolution = np.finfo(real_dtype()).eps * abs(xp.asarray(q_max))
    message = f"epsilon_a is finer than {real_dtype()} can resolve at q_max. Raise it, or enable jax_enable_x64."
    return require(tolerance, xp.greater_equal(*xp.broadcast_arrays(tolerance, resolution)), message)
