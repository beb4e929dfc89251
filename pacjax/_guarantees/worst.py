"""Search all the mixtures of some base policies for the one that a sample misjudges most."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pacjax._base import schedule
from pacjax._exact.value import exact_value
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import PrefixMoments
from pacjax.policies._combined import Mixture

_TRIALS = 16


def pushed(
    model: AbstractModel,
    mixtures: Mixture,
    scenarios: Scenarios,
    output: PrefixMoments,
    errors: Float[Array, "repetitions sizes"],
    places: Array,
    rounds: int,
    progress: bool,
) -> Float[Array, "repetitions sizes"]:
    """Raise each error by a local search from the mixture at its place, in steps that shrink."""
    weights, found = mixtures.weights.reshape(-1, mixtures.weights.shape[-1]), []
    with schedule.bar(progress) as bar:
        for repetition in range(len(errors)):
            error, worst = errors[repetition], weights[places[repetition]]
            for step in range(rounds):
                key = jax.random.fold_in(scenarios.key, repetition * rounds + step)
                trials = _propose(mixtures, worst, key, np.float32(0.02 ** (step / rounds)))
                job = Simulation(model, trials, scenarios, output, repetitions=np.array([repetition], np.int32))
                estimates = schedule.run(job, progress=False)[0][0]
                error, worst = _keep(error, worst, trials, estimates, exact_value(model, trials, scenarios.horizon))
            found.append(error)
            bar.update(1 / len(errors))
    return jnp.stack(found)


@eqx.filter_jit
def _propose(mixtures: Mixture, worst: Float[Array, "sizes K"], key: PRNGKeyArray, reach: Any) -> Mixture:
    """Steps toward random points, most of them near a corner, with some weights pushed past zero."""
    keys, shape = jax.random.split(key), (len(worst), _TRIALS, worst.shape[-1])
    toward = jax.nn.softmax(3 * jax.random.normal(keys[0], shape, worst.dtype))
    stride = reach * jax.random.uniform(keys[1], (*shape[:2], 1), worst.dtype, -0.5, 1)
    weights = jnp.maximum(worst[:, None] + stride * (toward - worst[:, None]), 0)
    return eqx.tree_at(lambda m: m.weights, mixtures, jax.lax.collapse(weights / weights.sum(-1, keepdims=True), 0, 2))


@eqx.filter_jit
def _keep(error: Array, worst: Array, trials: Mixture, estimates: Array, values: Array) -> tuple[Array, Array]:
    errors = jnp.abs(estimates - values[:, None])
    better = errors.max(0) > error
    return jnp.maximum(error, errors.max(0)), jnp.where(better[:, None], trials.weights[errors.argmax(0)], worst)
