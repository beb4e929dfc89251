"""Search all the mixtures of some base policies for the one that a sample misjudges most."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from pacjax._base import schedule
from pacjax._base.checks import Numbers, module_of, to_host
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._base.host import hosted
from pacjax._base.progress import bar
from pacjax._exact.value import exact_value
from pacjax._guarantees.keys import fold_in
from pacjax._guarantees.outline import first_of
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import PrefixMeans
from pacjax.policies._combined import Mixture

_TRIALS = 16
"""Mixtures tried for each sample size in a round."""
_LAST_REACH = 0.02
"""The longest step shrinks from 1 toward this."""


class Worst(NamedTuple):
    """The largest error in a batch of policies, and its place in the flattened batch."""

    error: Float[Numbers, "repetitions sizes"]
    place: Int[Numbers, "repetitions sizes"]


class _Leader(NamedTuple):
    """The mixture with the largest error so far, at each sample size."""

    error: Float[Numbers, " sizes"]
    weights: Float[Numbers, "sizes K"]


def search_mixtures(
    model: AbstractModel,
    mixtures: Mixture,
    scenarios: Scenarios,
    prefixes: PrefixMeans,
    worst: Worst,
    *,
    rounds: int,
    progress: bool,
) -> Float[Numbers, "repetitions sizes"]:
    """Raise each error by a local search from the mixture that has it, in steps that shrink."""
    weights = to_host(mixtures.weights).reshape(-1, mixtures.weights.shape[-1])
    weights = module_of(weights, worst).asarray(weights)
    one = first_of(mixtures)

    def search_one(repetition: int) -> Float[Numbers, " sizes"]:
        leader = _Leader(worst.error[repetition], weights[worst.place[repetition]])
        for step in range(rounds):
            key = fold_in(scenarios.key, repetition * rounds + step)
            trials = _propose(one, leader.weights, key, np.float32(_LAST_REACH ** (step / rounds)))
            job = Simulation(model, trials, scenarios, prefixes, repetitions=np.array([repetition], np.int32))
            estimates = schedule.run(job, progress=False)
            values = exact_value(model, trials, scenarios.horizon, progress=False)
            leader = _challenge(leader, trials.weights, to_host(estimates)[0], values)
        return leader.error

    errors = []
    with bar(progress) as meter:
        for repetition in range(len(worst.error)):
            errors.append(search_one(repetition))
            meter.update(1 / len(worst.error))
    return module_of(errors).stack(errors)


@compiled
def _propose(mixtures: Mixture, leaders: Float[Numbers, "sizes K"], key: PRNGKeyArray, reach: ArrayLike) -> Mixture:
    """Steps toward random points, most of them near a corner, with some weights pushed past zero."""
    target_key, stride_key = jax.random.split(key)
    sizes, bases = leaders.shape
    targets = jax.nn.softmax(3 * jax.random.normal(target_key, (sizes, _TRIALS, bases), leaders.dtype))
    strides = reach * jax.random.uniform(stride_key, (sizes, _TRIALS, 1), leaders.dtype, -0.5, 1)
    weights = jnp.maximum(leaders[:, None] + strides * (targets - leaders[:, None]), 0)
    weights /= weights.sum(-1, keepdims=True)
    return replaced(mixtures, weights=weights.reshape(-1, bases))


@hosted
def _challenge(
    leader: _Leader,
    weights: Float[Numbers, "trials K"],
    estimates: Float[Numbers, "trials sizes"],
    values: Float[Numbers, " trials"],
) -> _Leader:
    """Every trial competes at every size, whichever it was proposed for."""
    xp = module_of(leader, weights, estimates, values)
    errors = abs(estimates - values[:, None])
    is_beaten = errors.max(0) > leader.error
    return _Leader(
        error=xp.maximum(leader.error, errors.max(0)),
        weights=xp.where(is_beaten[:, None], weights[errors.argmax(0)], leader.weights),
    )
