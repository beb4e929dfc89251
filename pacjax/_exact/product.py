"""The chain on pairs of a state and a controller's node. It is applied factor by factor, never built."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base.backend import fold_rows, rows
from pacjax._exact.chain import AbstractChain, Values
from pacjax._models.game import MarkovGame, digits
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP, Sensor
from pacjax.policies._controller import as_controller, link_arrays
from pacjax.policies._tables import one_hot


class Machine(NamedTuple):
    """A controller as arrays. Under `ProductChain` each has a further, last axis for the policies."""

    output: Float[Array, "N A"]
    links: Array
    """Nodes (N, 1 or A, O + 1), or probabilities (N, 1 or A, O + 1, N)."""
    start: Float[Array, " N"]


def dynamics(model: MDP | POMDP | MarkovGame) -> MDP:
    model = model.joint if isinstance(model, MarkovGame) else model
    return model.mdp if isinstance(model, POMDP) else model


def hidden_parts(model: MDP | POMDP | MarkovGame) -> tuple[MDP, Sensor, Float[Array, "S A kinds"]]:
    """The dynamics, the observations, and the expected rewards of any tabular model."""
    if isinstance(model, MarkovGame):
        return model.joint.mdp, model.joint.sensor, model.expected_reward
    mdp, sensor = (
        (model.mdp, model.sensor) if isinstance(model, POMDP) else (model, Sensor.transparent(model.num_states))
    )
    return mdp, sensor, mdp.expected_reward[..., None]


def machine(model: MDP | POMDP | MarkovGame, bound: Any) -> Machine:
    """One policy that the model has bound. A profile's nodes are tuples of its members'."""
    if not isinstance(model, MarkovGame):
        observations = model.num_observations if isinstance(model, POMDP) else model.num_states
        return _single(bound, observations, model.num_actions)
    parts = [_single(*x) for x in zip(bound.members, model.num_observations, model.num_actions, strict=True)]
    joint_actions = np.arange(model.joint.num_actions)
    own_actions = digits(joint_actions, model.num_actions)
    seen = model.split_observation(np.arange(model.joint.num_observations + 1))
    by_action, random = any(p.links.shape[1] > 1 for p in parts), any(p.links.ndim == 4 for p in parts)

    def lifted(part: Machine, action: np.ndarray, observation: np.ndarray) -> Machine:
        """Over joint actions and observations in its links."""
        links = part.links[:, action % part.links.shape[1] if by_action else slice(None)][:, :, observation]
        return part._replace(links=one_hot(links, len(part.start)) if random and links.ndim == 3 else links)

    return functools.reduce(_pair, map(lifted, parts, own_actions, seen))


def _single(table: Any, observations: int, actions: int) -> Machine:
    controller = as_controller(table, observations, actions)
    start = controller.start.as_tabular(controller.num_nodes).probabilities[0]
    return Machine(controller.output.as_tabular(actions).probabilities, link_arrays(controller), start)


def _pair(one: Machine, two: Machine) -> Machine:
    nodes = len(one.start) * len(two.start)
    if one.links.ndim == 3:
        links = (one.links[:, None] * len(two.start) + two.links).reshape(nodes, *one.links.shape[1:])
    else:
        links = (one.links[:, None, ..., None] * two.links[..., None, :]).reshape(nodes, *one.links.shape[1:3], nodes)
    return Machine(jnp.kron(one.output, two.output), links, jnp.kron(one.start, two.start))


class ProductChain(AbstractChain):
    """Values are those of being in a state, and in a node that is about to act."""

    mdp: MDP
    sensor: Sensor
    machines: Machine
    reward: Values

    def __init__(self, mdp: MDP, sensor: Sensor, machines: Machine, reward: Float[Array, "S A"]) -> None:
        self.mdp, self.sensor, self.machines = mdp, sensor, machines
        self.reward = jax.lax.collapse(jnp.einsum("sa,nap->snp", reward, machines.output, precision="highest"), 0, 2)

    @property
    def discount(self) -> Float[Array, ""]:
        return self.mdp.discount

    @property
    def terminates(self) -> bool:
        return self.mdp.terminates

    def _on_arrival(self, values: Array, signal: Int[Array, "A S C"], chance: Array) -> Float[Array, "A S N P"]:
        """The expected value on entering each state, before its observation has moved the controller."""
        links = self.machines.links
        states, nodes, count = values.shape
        actions = jnp.arange(max(len(signal), links.shape[1]))[:, None, None]
        row = actions % links.shape[1] * links.shape[2] + signal
        links = jax.lax.collapse(jnp.moveaxis(links, 0, 2), 0, 2)
        here = jnp.arange(states)[:, None]
        if links.ndim == 3:
            later = rows(values.ravel(), (here[..., None, None] * nodes + rows(links, row)) * count + jnp.arange(count))
        else:
            later = fold_rows(jnp.add, jnp.moveaxis(rows(links, row) * values[:, None, None], -2, 0))
        return values + (chance[..., None, None] * (later - values[:, None])).sum(2)

    def drift(self, values: Values) -> Values:
        mdp = self.mdp
        table = values.reshape(mdp.num_states, -1, values.shape[-1])
        arrived = self._on_arrival(table, self.sensor.signal, self.sensor.chances.probability)
        offset = jnp.arange(mdp.num_actions) % len(arrived) * mdp.num_states
        arrived = jax.lax.collapse(arrived, 0, 2)

        def add(column: Array, total: Array) -> Array:
            later = rows(arrived, offset + mdp.next_state[..., column])
            later = jnp.where(mdp.terminal[..., column, None, None], 0, later) if mdp.terminates else later
            return total + mdp.probability[..., column, None, None] * (later - table[:, None])

        zero = jnp.zeros((mdp.num_states, mdp.num_actions, *table.shape[1:]), values.dtype)
        change = jax.lax.fori_loop(0, mdp.successor.shape[-1], add, zero)
        return (change * self.machines.output.swapaxes(0, 1)).sum(1).reshape(values.shape)

    def from_each_state(self, values: Values) -> Float[Array, "S P"]:
        table = values.reshape(self.mdp.num_states, -1, values.shape[-1])
        return (self._on_arrival(table, *self.sensor.first())[0] * self.machines.start).sum(1)


def entries(model: MDP | POMDP | MarkovGame, one: Machine) -> int:
    """The size of the largest array in one policy's sweep."""
    mdp, sensor, _ = hidden_parts(model)
    nodes, remembered = one.links.shape[:2]
    by_signal = max(len(sensor.signal), remembered) * sensor.signal.shape[-1] * (nodes if one.links.ndim == 4 else 1)
    return max(mdp.num_states * nodes * max(mdp.num_actions, by_signal), int(np.prod(one.links.shape)))
