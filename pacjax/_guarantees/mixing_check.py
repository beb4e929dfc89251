"""Check a stated mixing bound against a model's tables."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pacjax._base import schedule
from pacjax._base.checks import Fault, Numbers, find, module_of, raise_faults, to_host
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._base.host import hosted
from pacjax._exact.chain import GAINS_DENSE_UP_TO
from pacjax._exact.evaluation import Evaluation, chains_of, dimensions
from pacjax._exact.evaluators import evaluator_for
from pacjax._exact.value import MAX_ITERATIONS
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.reach import reach_of
from pacjax._models.interface import AbstractModel
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.average import Average
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies

_LEAST_BUDGET = 2**30
"""In simulated steps: about a second."""
_LAW_TOLERANCE = 1e-4
"""In total variation. It is more than rounding can add."""
_VALUE_TOLERANCE = 2e-5
"""The same for exact values, as a share of the rewards' size."""
_FALSE = "The mixing bound is false: "


def checked(
    known: Premises, model: AbstractModel, batches: tuple[AbstractPolicy, ...], horizon: int, work: int
) -> Premises:
    """The premises, unless the tables refute a mixing bound that they rest on. It costs at most about `work` steps."""
    objective = model.objective
    if not isinstance(objective, Average) or objective.mixing is None:
        return known
    tables = model.tables()
    if tables is None:
        return known
    # The bound need not hold from a state that no policy reaches.
    first_states = to_host(reach_of(model, batches, work).by_any).any(-1)
    for batch in batches:
        if not batch.is_discrete:
            continue
        unknowns, entries = _dimensions(tables, batch)
        is_dense = unknowns <= GAINS_DENSE_UP_TO
        cost = horizon * entries + is_dense * 8 * unknowns**3
        count = min(batch.size, max(work, _LEAST_BUDGET) // cost)
        if not count:
            continue
        policies = batch.reshape(-1)[:count]
        # This also refuses policies that do not fit the model, so it comes first.
        faults = [_fault_in_values(known, tables, objective, policies, first_states, horizon, is_dense=is_dense)]
        if is_dense:
            faults = _faults_in_laws(tables, objective, policies, first_states) + faults
        known = raise_faults(known, faults)
    return known


_dimensions = compiled(dimensions)


# What the certificate needs of the bound.


def _fault_in_values(
    known: Premises,
    tables: AbstractTabular,
    objective: Average,
    policies: AbstractPolicy,
    first_states: Bool[Array, " S"],
    horizon: int,
    *,
    is_dense: bool,
) -> Fault:
    """Whether the mean over the horizon is farther than is allowed from the gain, from any first state."""

    def exact(objective: Average, steps: int | None, *, per_state: bool) -> Array:
        job = Evaluation(tables, policies, evaluator_for(objective, steps, MAX_ITERATIONS), per_state=per_state)
        return schedule.run(job, progress=False)

    means = exact(objective, horizon, per_state=False)
    if is_dense:
        gains = exact(objective, None, per_state=True)
        return _fault_in_gaps(known, means, gains, first_states, 0.0)
    # A large chain's gain converges only if the chain mixes. The reward of a late step stands in for it.
    late = 4 * horizon
    late_rewards = exact(replaced(objective, fixed_burn_in=late), late + 1, per_state=True)
    return _fault_in_gaps(known, means, late_rewards, first_states, objective.distance_at(late))


@hosted
def _fault_in_gaps(
    known: Premises,
    means: Float[Array, "P *players"],
    gains: Float[Array, "P S *players"],
    first_states: Bool[Array, " S"],
    doubt: float | Float[Numbers, ""],
) -> Fault:
    """`doubt` is how far the gains may be off, as a share of a reward's range."""
    xp = module_of(known, means, gains)
    gaps = xp.moveaxis(abs(gains - means[:, None]), 1, -1)
    gaps = xp.where(first_states, gaps, 0).max(-1)
    size = xp.maximum(-known.low, known.high)
    # The sensitivity is at least the range of a reward.
    allowed = known.bias + doubt * known.sensitivity + _VALUE_TOLERANCE * size
    return find(gaps > allowed, _FALSE + "the mean over the horizon is {value:g} from a policy's gain.", gaps)


# The bound itself.


class _Doubling(NamedTuple):
    t: Float[Array, ""]
    power: Float[Array, "N N"]
    """The chain's matrix to the power t."""

    def next(self) -> "_Doubling":
        square = jnp.matmul(self.power, self.power, precision="highest")
        return _Doubling(2 * self.t, square / square.sum(-1, keepdims=True))


@compiled
def _faults_in_laws(
    tables: AbstractTabular, objective: Average, policies: AbstractPolicy, first_states: Bool[Array, " S"]
) -> list[Fault]:
    """Whether the law of the state is farther from its limit than is stated, at t = 0, 1, 2, 4, 8, ..."""
    states = tables.dynamics.num_states
    fitted, _ = over_policies(tables.fit, policies)()
    if chains_of(tables, fitted).settled:  # A policy that changes with time has no one matrix.
        return []

    def excess(place: Int[Array, ""]) -> Float[Array, ""]:
        one = map_batched(lambda x: x[place][None], fitted)
        chain = chains_of(tables, one).at(0, tables.dynamics.expected_reward, objective.discount)
        moves = chain.transitions()[0]
        # The law of the first pair of a state and a node, for each first state.
        indicators = jnp.eye(len(moves), dtype=moves.dtype)[..., None]
        entry = jax.lax.map(chain.from_each_state, indicators)[..., 0].T

        def laws(power: Float[Array, "N N"]) -> Float[Array, "S S"]:
            return jnp.matmul(entry, power, precision="highest").reshape(states, states, -1).sum(-1)

        def is_early(doubling: _Doubling) -> Numbers:
            return objective.distance_at(doubling.t) > _LAW_TOLERANCE / 16

        # If the bound is true, this is the stationary law. If it is false, no law passes.
        first = _Doubling(jnp.ones((), moves.dtype), moves)
        last = jax.lax.while_loop(is_early, _Doubling.next, first)
        limit = laws(last.power)[first_states.argmax()]

        def excess_at(t: Array | int, power: Float[Array, "N N"]) -> Float[Array, ""]:
            distances = jnp.abs(laws(power) - limit).sum(-1) / 2
            return jnp.where(first_states, distances, 0).max() - objective.distance_at(t)

        def look(carry: tuple[_Doubling, Array]) -> tuple[_Doubling, Array]:
            doubling, worst = carry
            return doubling.next(), jnp.maximum(worst, excess_at(*doubling))

        at_start = excess_at(0, jnp.eye(len(moves), dtype=moves.dtype))
        _, worst = jax.lax.while_loop(lambda carry: carry[0].t <= last.t, look, (first, at_start))
        return worst

    worst = jax.lax.map(excess, np.arange(len(policies), dtype=np.int32))
    message = _FALSE + "a policy's state is farther from its stationary law than C * rho^t, by up to {value:.3g}."
    return [find(worst > _LAW_TOLERANCE, message, worst)]
