"""Policies that track a belief."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from pacjax._base.checks import ArrayInput, as_real, owned, within
from pacjax.policies._filters import Filter, PlainFilter, fastest_filter
from pacjax.policies._interface import AbstractPolicy, Shared, behaves_as

if TYPE_CHECKING:
    from pacjax._models.pomdp import POMDP
else:
    POMDP = Any  # Models import policies, so policies cannot import models.

_NO_ACTION = -1
"""What is played where no vector applies. No model has this action, so the simulation raises."""


class Belief(NamedTuple):
    """The memory of `AlphaVectors`: the chance of each state before the coming observation, and the last action."""

    prior: Float[Array, " S"]
    last_action: Int[Array, ""]


class AlphaVectors(AbstractPolicy):
    """Track the belief by Bayes' rule, and play the action of the vector with the largest product with it.

    Args:
        model: the POMDP that the belief is tracked in.
        vectors: of shape `(..., K, S)`. Leading axes are a batch. Larger is better, for a cost model too. A vector
            with `-inf` for a state applies only to beliefs that rule that state out. Where none applies, the policy
            plays the action -1, and a simulation raises.
        actions: integers of shape `(..., K)`.

    Attributes:
        vectors: as given.
        actions: as given.

    Raises:
        TypeError: if the model is not a POMDP.
        ValueError: if a shape or an action does not fit the model, or an entry is NaN or `inf`.

    Examples:
        >>> tiger = pj.domains.tiger()
        >>> always_listen = pj.policies.AlphaVectors(tiger, [[-20.0, -20.0]], [0])
        >>> round(float(pj.evaluate(tiger, always_listen, pj.Scenarios(key, 4)).value))
        -20
    """

    model: Shared
    vectors: Float[Array, "*batch K S"]
    actions: Int[Array, "*batch K"]

    def __init__(self, model: POMDP, vectors: ArrayInput, actions: ArrayInput) -> None:
        model = pomdp_of(model, "A policy of alpha vectors")
        vectors = as_real("vectors", vectors, lambda x: x < jnp.inf, "finite or -inf")
        actions = within("actions", actions, lambda a: (a >= 0) & (a < model.num_actions) & (a % 1 == 0), "the model's")
        if vectors.shape != (*actions.shape, model.num_states) or actions.ndim == 0 or actions.size == 0:
            wanted = f"(..., K, {model.num_states}) and (..., K)"
            raise ValueError(f"vectors and actions must have shapes {wanted}; got {vectors.shape, actions.shape}.")
        self.model = Shared(model)
        self.vectors = vectors
        self.actions = owned(actions, jnp.int32)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.actions.shape[:-1]

    @property
    def draws(self) -> int:
        return 0

    @property
    def claimed_value(self) -> Float[Array, "*batch"]:
        """What the vectors say of the initial belief, as a cost for a cost model. It need not be the policy's value."""
        model = self.model.value
        belief = jnp.broadcast_to(model.mdp.initial_probability, self.vectors.shape)
        products = (jnp.where(belief > 0, self.vectors, 0) * belief).sum(axis=-1)
        return model.sign * products.max(axis=-1)

    def init(self, noise: UInt32[Array, " draws"]) -> Belief:
        return self._tracking(PlainFilter(self.model.value)).init(noise)

    def step(
        self, memory: Belief, observation: Int[Array, ""], noise: UInt32[Array, " draws"]
    ) -> tuple[Int[Array, ""], Belief]:
        return self._tracking(PlainFilter(self.model.value)).step(memory, observation, noise)

    def prepared(self) -> AbstractPolicy:
        return self._tracking(fastest_filter(self.model.value)) if behaves_as(self, AlphaVectors) else self

    def _tracking(self, rule: Filter) -> "_Tracking":
        model = self.model.value
        initial = Shared(model.mdp.initial_probability)
        return _Tracking(Shared(rule), initial, _comparable(self.vectors), self.actions, model.num_observations)


class _Tracking(AbstractPolicy):
    """`AlphaVectors`, with the work done that is the same at every step."""

    rule: Shared[Filter]
    initial: Shared[Array]
    vectors: Float[Array, "*batch K S"]
    actions: Int[Array, "*batch K"]
    num_observations: int = eqx.field(static=True)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.actions.shape[:-1]

    @property
    def draws(self) -> int:
        return 0

    def init(self, noise: UInt32[Array, " draws"]) -> Belief:
        return Belief(prior=self.initial.value, last_action=jnp.int32(0))

    def step(
        self, memory: Belief, observation: Int[Array, ""], noise: UInt32[Array, " draws"]
    ) -> tuple[Int[Array, ""], Belief]:
        rule = self.rule.value
        weights = memory.prior * rule.likelihood(memory.last_action, observation)
        total = weights.sum()
        # No state explains "nothing yet", so that leaves the belief as it is.
        belief = jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), memory.prior)
        seen = jnp.where(total > 0, observation, self.num_observations)

        scores = jnp.matmul(belief, self.vectors.T, precision="highest")
        # XLA vectorises these two reductions, and not `argmax`.
        top = scores.max()
        best = jnp.where(scores == top, jnp.arange(len(scores), dtype=jnp.float32), len(scores)).min()
        action = jnp.where(top < -1, _NO_ACTION, self.actions[best.astype(jnp.int32)])
        return action, Belief(rule.predicted(belief, action, seen), action)


def _comparable(vectors: Float[Array, "*batch K S"]) -> Float[Array, "*batch K S"]:
    """Finite vectors whose products with a belief rank as the given ones do, and are below -1 where one does not apply.

    A product with `-inf` is NaN where the belief is 0, and a second product to find such vectors would double the cost
    of a step. So the finite entries are scaled, exactly, into [-1/2, 1/2], and `-inf` becomes a number that outweighs
    them even at the least positive belief.
    """
    applies = vectors > -jnp.inf
    finite = jnp.where(applies, vectors, 0)
    floats = jnp.finfo(vectors.dtype)
    largest = jnp.maximum(jnp.abs(finite).max((-2, -1), keepdims=True), floats.tiny)
    nearest_power_of_two = jax.lax.reduce_precision(largest, exponent_bits=floats.nexp, mantissa_bits=0)
    return jnp.where(applies, finite / nearest_power_of_two / 4, -2 / floats.tiny)


def pomdp_of(model: object, purpose: str) -> POMDP:
    """The tables of a model of one player who cannot see the state. `purpose` says in an error what needs them."""
    tables = model.tables() if hasattr(model, "tables") else None  # pyright: ignore[reportAttributeAccessIssue]
    if tables is None or tables.shows_state or tables.is_game:
        raise TypeError(f"{purpose} needs a POMDP, not {type(model).__name__}.")
    return tables
