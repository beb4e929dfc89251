"""The values of Markov reward processes, for several policies at once."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pacjax._base.backend import fold_rows, rows, stage
from pacjax._models.mdp import MDP
from pacjax._stats.moments import compensated_add

Values = Float[Array, "N P"]
"""One number for each state and policy. With policies last, a lookup by state reads a whole vector."""

Linear = Callable[[Values], Values]
Tail = Callable[[Values], tuple[Array, Array]]

_QUICK_TERMS = 48
DENSE_UP_TO = 128
GAINS_DENSE_UP_TO = 512


class AbstractChain(eqx.Module):
    """The processes that P policies induce on N states."""

    reward: eqx.AbstractVar[Values]
    discount: eqx.AbstractVar[Float[Array, ""]]

    @property
    @abc.abstractmethod
    def terminates(self) -> bool: ...

    @abc.abstractmethod
    def drift(self, values: Values) -> Values:
        """The expected change of `values` over one step; they are 0 once an episode has ended.

        Working with changes keeps the rounding of row sums from being multiplied by 1 / (1 - discount).
        """

    def ahead(self, values: Values) -> Values:
        """The discounted expectation of `values` after one step."""
        return self.discount * (values + self.drift(values))

    def system(self, values: Values) -> Values:
        """`values - ahead(values)`, without cancellation."""
        return (1 - self.discount) * values - self.discount * self.drift(values)

    def matrix(self) -> Float[Array, "P N N"]:
        """`system` as a dense matrix."""
        size, count = self.reward.shape
        basis = jnp.broadcast_to(jnp.eye(size, dtype=self.reward.dtype)[..., None], (size, size, count))
        return jax.lax.map(self.system, basis).transpose(2, 1, 0)


def action_drift(model: MDP, values: Float[Array, "S P"]) -> Float[Array, "S A P"]:
    def of_outcomes(next_state: Array, terminal: Array, probability: Array) -> Array:
        later = rows(reached, next_state)
        later = jnp.where(terminal[..., None], 0, later) if model.terminates else later
        return probability[..., None] * (later - values[:, None])

    reached, wide = values, model.wide
    if wide is not None:
        ends = jnp.where((wide.successor < 0)[..., None], 0, rows(values, wide.successor & (2**31 - 1)))
        own = rows(values, wide.row // model.num_actions)
        reached = jnp.concatenate([values, own + (wide.moves.probability[..., None] * (ends - own[:, None])).sum(1)])
    tables = model.next_state if wide is None else model.successor & (2**31 - 1), model.terminal, model.probability
    width = model.successor.shape[-1]
    if width > 8:
        return jax.vmap(of_outcomes, -1, -2)(*tables).sum(-2)
    return sum((of_outcomes(*(table[..., j] for table in tables)) for j in range(width)), jnp.zeros((), values.dtype))


class PolicyChain(AbstractChain):
    """An MDP under memoryless policies."""

    model: MDP
    probabilities: Float[Array, "S A P"]
    reward: Values

    def __init__(self, model: MDP, probabilities: Float[Array, "P S A"]) -> None:
        self.model = model
        self.probabilities = probabilities.transpose(1, 2, 0)
        self.reward = (self.probabilities * model.expected_reward[..., None]).sum(1)

    @property
    def discount(self) -> Float[Array, ""]:
        return self.model.discount

    @property
    def terminates(self) -> bool:
        return self.model.terminates

    def drift(self, values: Values) -> Values:
        return (self.probabilities * action_drift(self.model, values)).sum(1)

    def matrix(self) -> Float[Array, "P N N"]:
        identity = jnp.eye(self.model.num_states, dtype=self.reward.dtype)
        drift = jnp.einsum("sap,sat->pst", self.probabilities, action_drift(self.model, identity), precision="highest")
        return (1 - self.discount) * identity - self.discount * drift


def truncated_values(chain: AbstractChain, horizon: int) -> Values:
    """The expected sum of the first `horizon` discounted rewards."""

    def add(_: int, carry: tuple[Values, Values, Values]) -> tuple[Values, Values, Values]:
        total, lost, term = carry
        return *compensated_add(total, lost, term), chain.ahead(term)

    zero = jnp.zeros_like(chain.reward)
    return jax.lax.fori_loop(0, horizon, add, (zero, zero, chain.reward))[0]


def values(chain: AbstractChain, max_iterations: int) -> tuple[Values, Bool[Array, " P"]]:
    """The expected discounted sum of all rewards, and whether it converged. It can be differentiated."""
    fixed = jax.lax.stop_gradient(chain)
    if len(chain.reward) <= DENSE_UP_TO:
        inverse = _invert(fixed.matrix())

        def direct(product: str) -> Callable[..., tuple[Values, Array]]:
            def solve(system: Callable[[Values], Values], right: Values) -> tuple[Values, Array]:
                def refine(_: int, x: Values) -> Values:
                    return x + jnp.einsum(product, inverse, right - system(x), precision="highest")

                return jax.lax.fori_loop(0, 4, refine, 0 * right), jnp.ones(right.shape[1], bool)

            return solve

        forward, backward = direct("pij,jp->ip"), direct("pji,jp->ip")
    else:

        def forward(system: Callable[[Values], Values], right: Values) -> tuple[Values, Array]:
            return _iterate(fixed.system, fixed.ahead, right, lambda term: _tail(fixed, term), max_iterations)

        def backward(system: Callable[[Values], Values], right: Values) -> tuple[Values, Array]:
            def tail(term: Values) -> tuple[Array, Array]:
                return 0 * term[0], jnp.abs(term).sum(0) * fixed.discount / (1 - fixed.discount)

            total, converged = _iterate(system, lambda x: x - system(x), right, tail, max_iterations)
            return jnp.where(converged, total, jnp.nan), converged

    return jax.lax.custom_linear_solve(chain.system, chain.reward, forward, backward, has_aux=True)


def gains(chain: AbstractChain, max_iterations: int) -> tuple[Values, Bool[Array, " P"]]:
    """The long-run reward a step of undiscounted chains, and whether it converged.

    A chain that stays put half of the time has the same gain and no period, so its powers converge.
    """
    size, count = chain.reward.shape
    if size <= GAINS_DENSE_UP_TO:
        lazy = jnp.maximum(jnp.eye(size, dtype=chain.reward.dtype) - chain.matrix() / 2, 0)

        def square(_: int, power: Array) -> Array:
            power = jnp.matmul(power, power, precision="highest")
            return power / power.sum(-1, keepdims=True)

        limit = jax.lax.fori_loop(0, 64, square, lazy)
        return jnp.einsum("pij,jp->ip", limit, chain.reward, precision="highest"), jnp.ones(count, bool)
    # Every state's gain lies between the least and the largest entry, of this iterate and all later ones.
    tolerance = 16 * jnp.finfo(chain.reward.dtype).eps * jnp.abs(chain.reward).max(0)

    def smooth(carry: tuple[Array, Values, Values]) -> tuple[Array, Values, Values]:
        steps, centre, rest = carry
        rest = rest + chain.drift(rest) / 2
        shifted = centre + rest[0]
        return steps + 1, shifted, rest - (shifted - centre)

    def settled(rest: Values) -> Array:
        return rest.max(0) - rest.min(0) <= tolerance

    start = jnp.int32(0), 0 * chain.reward[0], chain.reward
    _, centre, rest = jax.lax.while_loop(lambda c: (c[0] < max_iterations) & ~settled(c[2]).all(), smooth, start)
    return centre + rest, settled(rest)


def _invert(matrices: Float[Array, "P N N"]) -> Float[Array, "P N N"]:
    """Gauss-Jordan elimination, which needs no pivoting because the diagonal dominates each row.

    JAX's own solvers call LAPACK on CPU, which would confine the job to one thread: see `schedule.run`.
    """
    index = jnp.arange(matrices.shape[-1])

    def eliminate(k: Array, table: Array) -> Array:
        row, column = (jax.lax.dynamic_index_in_dim(table, k, axis) for axis in (1, 2))
        row, column = stage((jnp.where(index == k, 1, row) / jax.lax.dynamic_index_in_dim(row, k, 2), column))
        return jnp.where(index[:, None] == k, row, jnp.where(index == k, 0, table) - column * row)

    return jax.lax.fori_loop(0, len(index), eliminate, matrices)


def _tail(chain: AbstractChain, term: Values) -> tuple[Array, Array]:
    """The centre and radius of MacQueen's bounds on the sum of all later terms."""
    low, high = term.min(0), term.max(0)
    if chain.terminates:
        low, high = jnp.minimum(low, 0), jnp.maximum(high, 0)
    factor = chain.discount / (1 - chain.discount) / 2
    return factor * (high + low), factor * (high - low)


def _iterate(system: Linear, ahead: Linear, right: Values, tail: Tail, most: int) -> tuple[Values, Bool[Array, " P"]]:
    """Solve `system(x) = right`. Only the series decides convergence; between its spells, Krylov steps save it work.

    A chain that mixes fast is done within the first spell. The last has all the terms that are allowed.
    """

    def spell(carry: tuple[Array, Values, Array]) -> tuple[Array, Values, Array]:
        number, x, _ = carry
        x = x + jax.lax.cond(number > 0, lambda: _krylov(system, right - system(x), min(most, 200)), lambda: 0 * x)
        terms = jnp.minimum(jnp.array([_QUICK_TERMS, 8, 8, most])[number], most)
        return number + 1, *_series(ahead, x, right - system(x), tail, terms)

    start = jnp.int32(0), 0 * right, jnp.zeros(right.shape[1], bool)
    return jax.lax.while_loop(lambda carry: (carry[0] < 4) & ~carry[2].all(), spell, start)[1:]


def _krylov(system: Linear, right: Values, most: int) -> Values:
    """BiCGSTAB for each policy, until the residual has fallen 10,000 times. Where it breaks down, the result is 0."""

    def dot(x: Values, y: Values) -> Array:
        return fold_rows(jnp.add, x * y)

    def ratio(top: Array, bottom: Array) -> Array:
        return jnp.where(bottom != 0, top / jnp.where(bottom != 0, bottom, 1), 0)

    scale = jnp.abs(right).max(0)
    right = ratio(right, scale)
    # Rewards are often sparse, and as the shadow residual they would soon be orthogonal to everything.
    shadow, first = right + jnp.cos(jnp.arange(len(right), dtype=right.dtype))[:, None], dot(right, right)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, x, residual, direction, product, live = carry
        image = system(direction)
        alpha = jnp.where(live, ratio(product, dot(shadow, image)), 0)
        half = residual - alpha * image
        turned = system(half)
        omega = jnp.where(live, ratio(dot(turned, half), dot(turned, turned)), 0)
        x, residual = x + alpha * direction + omega * half, half - omega * turned
        after = dot(shadow, residual)
        direction = residual + ratio(after * alpha, product * omega) * (direction - omega * image)
        return count + 1, x, residual, direction, after, (dot(residual, residual) > 1e-8 * first) & (omega != 0)

    start = jnp.int32(0), 0 * right, right, right, dot(shadow, right), first > 0
    x = jax.lax.while_loop(lambda carry: (carry[0] < most) & carry[-1].any(), step, start)[1]
    left = right - system(x)
    return jnp.where(dot(left, left) < first, scale * x, 0)


def _series(ahead: Linear, known: Values, first: Values, tail: Tail, most: Array) -> tuple[Values, Bool[Array, " P"]]:
    """`known + first + ahead(first) + ...`, until the tail is known to within rounding error.

    Unlike the residual of value iteration, the terms fall to zero and never stall in float32.
    """
    tolerance = 4 * jnp.finfo(first.dtype).eps

    def estimate(total: Values, term: Values) -> tuple[Values, Array]:
        centre, radius = tail(term)
        return total + centre, radius <= tolerance * jnp.abs(total + centre).max(0)

    def add(_: int, carry: tuple[Values, Values, Values]) -> tuple[Values, Values, Values]:
        term = ahead(carry[2])
        return *compensated_add(carry[0], carry[1], term), term

    def unfinished(carry: tuple[Array, tuple[Values, Values, Values]]) -> Array:
        count, (total, _, term) = carry
        return (count < most) & ~estimate(total, term)[1].all()

    def add_some(carry: tuple[Array, tuple[Values, Values, Values]]) -> tuple[Array, tuple[Values, Values, Values]]:
        return carry[0] + 4, jax.lax.fori_loop(0, 4, add, carry[1])

    _, (total, _, term) = jax.lax.while_loop(unfinished, add_some, (jnp.int32(0), (known + first, 0 * first, first)))
    return estimate(total, term)
