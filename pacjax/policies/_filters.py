"""Bayes' rule in a POMDP, in three forms that differ only in speed."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

if TYPE_CHECKING:
    from pacjax._models.pomdp import POMDP
else:
    POMDP = Any  # Models import policies, so policies cannot import models.

_MOST_ENTRIES = 2**22
_DENSE_SPEED = 200
"""About how many terms of a matrix product take as long as one entry of a scatter."""
_MOST_CHUNKS = 32
_LEAST_CHUNK = 32


class PlainFilter(eqx.Module):
    """Works on the model's own tables, so it needs no preparation and no more memory."""

    model: POMDP

    def likelihood(self, action: Int[Array, ""], observation: Int[Array, ""]) -> Float[Array, " S"]:
        """The chance of the observation in each end state."""
        return self.model.sensor.likelihood(action, observation)

    def predicted(self, belief: Float[Array, " S"], action: Int[Array, ""], seen: Int[Array, ""]) -> Float[Array, " S"]:
        """The chance of each next state. The belief is within the states that can give `seen`, unless that is O."""
        flow = belief[:, None] * _going_on(self.model)[:, action]
        return jnp.zeros_like(belief).at[self.model.mdp.next_state[:, action]].add(flow)


class DenseFilter(eqx.Module):
    """One matrix product gives the next state's law under every action."""

    likelihoods: Float[Array, "sensors signals S"]
    transitions: Float[Array, "S A S"]

    def likelihood(self, action: Int[Array, ""], observation: Int[Array, ""]) -> Float[Array, " S"]:
        return _looked_up(self.likelihoods, action, observation)

    def predicted(self, belief: Float[Array, " S"], action: Int[Array, ""], seen: Int[Array, ""]) -> Float[Array, " S"]:
        by_action = jnp.matmul(belief, self.transitions.reshape(len(belief), -1), precision="highest")
        return by_action.reshape(-1, len(belief))[action]


class SupportFilter(eqx.Module):
    """Visits only the states that can give the last observation. `states` lists those first, and `counts` them."""

    likelihoods: Float[Array, "sensors signals S"]
    next_state: Int[Array, "S A B"]
    going_on: Float[Array, "S A B"]
    states: Int[Array, "signals S"]
    counts: Int[Array, " signals"]

    def likelihood(self, action: Int[Array, ""], observation: Int[Array, ""]) -> Float[Array, " S"]:
        return _looked_up(self.likelihoods, action, observation)

    def predicted(self, belief: Float[Array, " S"], action: Int[Array, ""], seen: Int[Array, ""]) -> Float[Array, " S"]:
        count = self.counts[seen]
        chunk = max(_LEAST_CHUNK, len(belief) // _MOST_CHUNKS)

        def add_chunk(index: Int[Array, ""], prior: Float[Array, " S"]) -> Float[Array, " S"]:
            places = index * chunk + jnp.arange(chunk, dtype=jnp.int32)
            states = self.states[seen, jnp.minimum(places, count - 1)]
            flow = jnp.where(places < count, belief[states], 0)[:, None] * self.going_on[states, action]
            return prior.at[self.next_state[states, action]].add(flow)

        return jax.lax.fori_loop(jnp.int32(0), -(-count // chunk), add_chunk, jnp.zeros_like(belief))


Filter = PlainFilter | DenseFilter | SupportFilter


def fastest_filter(model: POMDP) -> Filter:
    # An action has no derivative, and a loop of varying length would refuse to give one.
    model = jax.lax.stop_gradient(model)
    mdp = model.mdp
    sensor = model.sensor
    num_states, num_actions, width = mdp.successor.shape
    shape = (len(sensor.signal), sensor.num_observations + 1, num_states)
    if shape[0] * shape[1] * shape[2] > _MOST_ENTRIES:
        return PlainFilter(model)

    going_on = _going_on(model)
    sensor_index, end_state, _ = jnp.indices(sensor.signal.shape, sparse=True)
    likelihoods = jnp.zeros(shape, going_on.dtype).at[sensor_index, sensor.signal, end_state]
    likelihoods = likelihoods.add(sensor.chances.probability)
    if num_states * num_actions <= _DENSE_SPEED * width and num_states**2 * num_actions <= _MOST_ENTRIES:
        state, action, _ = jnp.indices(going_on.shape, sparse=True)
        transitions = jnp.zeros((num_states, num_actions, num_states), going_on.dtype)
        return DenseFilter(likelihoods, transitions.at[state, action, mdp.next_state].add(going_on))

    possible = (likelihoods > 0).any(0).at[-1].set(True)
    states = jnp.argsort(~possible, axis=1, stable=True).astype(jnp.int32)
    return SupportFilter(likelihoods, mdp.next_state, going_on, states, possible.sum(1, dtype=jnp.int32))


def _going_on(model: POMDP) -> Float[Array, "S A B"]:
    """A policy acts only while the episode lasts, so outcomes that would have ended it did not happen."""
    return jnp.where(model.mdp.terminal, 0, model.mdp.probability)


def _looked_up(
    likelihoods: Float[Array, "sensors signals S"], action: Int[Array, ""], observation: Int[Array, ""]
) -> Float[Array, " S"]:
    return likelihoods[action % len(likelihoods), observation]
