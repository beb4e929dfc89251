"""The value of one table up to a time limit, in far fewer operations than the limit has steps.

A search differentiates this hundreds of times. On a small model each sweep of the usual recursion is so short that
starting it is most of its cost, and a few products of dense matrices are faster.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from pacjax._exact.chain import DENSE_UP_TO, PolicyChain, from_start
from pacjax._exact.evaluators import span_of
from pacjax._models.capabilities import mdp_of
from pacjax._models.interface import AbstractModel
from pacjax.policies._interface import AbstractPolicy, behaves_as
from pacjax.policies._tables import Softmax, Tabular

_FEW_POLICIES = 4
_SHORTEST = 32
_LONGEST = 4096
"""The rounding of the matrix compounds with every step, and beyond this limit it would show."""
_FEW_BLOCKS = 12


def suits_doubling(model: AbstractModel, policies: AbstractPolicy) -> bool:
    tables = model.tables()
    if tables is None or not tables.shows_state or not _SHORTEST <= (model.time_limit or 0) <= _LONGEST:
        return False
    mdp = tables.dynamics
    if not behaves_as(policies, Softmax, Tabular):
        return False
    fits = policies.probabilities.shape[-2:] == (mdp.num_states, mdp.num_actions)  # pyright: ignore[reportAttributeAccessIssue]
    return fits and mdp.num_states <= DENSE_UP_TO and policies.size <= _FEW_POLICIES


def value_by_doubling(model: AbstractModel, policies: Softmax | Tabular, steps: int) -> Float[Array, "*batch"]:
    """The expected return of `steps` steps."""
    mdp = mdp_of(model, "An exact gradient")
    discount = model.objective.discount
    probabilities = jnp.asarray(policies.reshape(-1).probabilities)
    chain = PolicyChain(mdp, probabilities, mdp.expected_reward, discount)
    moves = discount.value * chain.transitions()
    reward = chain.reward.T
    zero = jnp.zeros_like(reward)
    span = span_of(model.objective, steps)
    assert span is not None
    paid = _earlier(zero, reward, moves, span.steps - span.first_paid)
    values = _earlier(paid, zero, moves, span.first_paid) / span.divisor
    return from_start(mdp, values.T).reshape(policies.batch_shape)


def _earlier(
    values: Float[Array, "P S"], reward: Float[Array, "P S"], moves: Float[Array, "P S S"], blocks: int
) -> Float[Array, "P S"]:
    """The values this many blocks of steps earlier.

    A block pays `reward`, and `moves` is the discounted law of the state after it.
    """

    def before(later: Float[Array, "P S"]) -> Float[Array, "P S"]:
        return reward + (moves * later[:, None]).sum(-1)

    while blocks > _FEW_BLOCKS:
        blocks, odd = divmod(blocks, 2)
        if odd:
            values = before(values)
        reward = before(reward)
        moves = jnp.matmul(moves, moves, precision="highest")
    for _ in range(blocks):
        values = before(values)
    return values
