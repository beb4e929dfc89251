"""The chain on pairs of a state and a controller's node. It is applied factor by factor, never built."""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base.backend import fold_rows, rows
from pacjax._base.checks import Numbers
from pacjax._exact.chain import AbstractChain, Values
from pacjax._models.game import digits
from pacjax._models.mdp import MDP
from pacjax._models.sensor import Sensor
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.discount import Discount
from pacjax.policies._combined import NonStationary
from pacjax.policies._controller import Controller, as_controller, link_arrays
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._profile import Joint
from pacjax.policies._tables import Table, one_hot


class Machine(NamedTuple):
    """A controller as arrays. Under `ProductChain` each has a further, last axis for the policies."""

    output: Float[Array, "nodes A *policies"]
    links: Array
    """The next node, by node, action and observation: (nodes, 1 or A, O + 1). Or its law, on one more axis."""
    start: Float[Array, "nodes *policies"]

    @property
    def num_nodes(self) -> int:
        return self.start.shape[0]

    @property
    def remembered_actions(self) -> int:
        """1 if the links ignore the action."""
        return self.links.shape[1]

    @property
    def draws_links(self) -> bool:
        return self.links.ndim - self.start.ndim == 3


def machine(tables: AbstractTabular, fitted: AbstractPolicy) -> Machine:
    """One policy that `tables.fit` gave. A profile's nodes are tuples of its members'."""
    seats = tables.seats
    members = cast(Joint, fitted).members if tables.is_game else (fitted,)
    parts = [_single(*seat) for seat in zip(members, seats.observations, seats.actions, strict=True)]
    if len(parts) == 1:
        return parts[0]

    own_actions = digits(np.arange(tables.dynamics.num_actions), seats.actions)
    own_observations = tables.split_observation(np.arange(tables.sensor.num_observations + 1))
    any_remembers = any(part.remembered_actions > 1 for part in parts)
    any_draws = any(part.draws_links for part in parts)

    def over_joint(part: Machine, action: Numbers, observation: Numbers) -> Machine:
        """With links of the one form that all share, by joint action and joint observation."""
        links = part.links[:, :, observation]
        if any_remembers:
            links = links[:, action % part.remembered_actions]
        if any_draws and not part.draws_links:
            links = one_hot(links, part.num_nodes)
        return part._replace(links=links)

    return functools.reduce(_pair, map(over_joint, parts, own_actions, own_observations))


def _single(fitted: AbstractPolicy, observations: int, actions: int) -> Machine:
    controller = as_controller(cast(Table | NonStationary | Controller, fitted), observations, actions)
    return Machine(
        output=jnp.asarray(controller.output.as_tabular(actions).probabilities),
        links=jnp.asarray(link_arrays(controller)),
        start=controller.start.as_tabular(controller.num_nodes).probabilities[0],
    )


def _pair(one: Machine, two: Machine) -> Machine:
    """Two machines side by side. The second one's node and action vary fastest."""
    nodes = one.num_nodes * two.num_nodes
    inputs = one.links.shape[1:3]
    if one.draws_links:
        links = (one.links[:, None, ..., None] * two.links[None, ..., None, :]).reshape(nodes, *inputs, nodes)
    else:
        links = (one.links[:, None] * two.num_nodes + two.links[None]).reshape(nodes, *inputs)
    return Machine(output=jnp.kron(one.output, two.output), links=links, start=jnp.kron(one.start, two.start))


def largest_array(tables: AbstractTabular, one: Machine) -> int:
    """The size of the largest array in one policy's sweep."""
    mdp = tables.dynamics
    sensed_actions, _, signals = tables.sensor.signal.shape
    on_arrival = max(sensed_actions, one.remembered_actions) * signals
    if one.draws_links:
        on_arrival *= one.num_nodes
    return max(mdp.num_states * one.num_nodes * max(mdp.num_actions, on_arrival), one.links.size)


class ProductChain(AbstractChain):
    """Values are those of being in a state, and in a node that is about to act. The node varies fastest.

    A step has two halves: the state moves, and then its observation moves the node.
    """

    mdp: MDP
    sensor: Sensor
    machines: Machine
    reward: Values
    discount: Discount

    def __init__(
        self, tables: AbstractTabular, machines: Machine, reward: Float[Array, "S A"], discount: Discount
    ) -> None:
        self.mdp = tables.dynamics
        self.sensor = tables.sensor
        self.machines = machines
        self.reward = jax.lax.collapse(jnp.einsum("sa,nap->snp", reward, machines.output, precision="highest"), 0, 2)
        self.discount = discount

    @property
    def terminates(self) -> bool:
        return self.mdp.terminates

    def expect(self, values: Values) -> Values:
        arrived = self._on_arrival(self._by_state(values), self.sensor.signal, self.sensor.chances.probability)
        return self._over_moves(lambda later: later(arrived))

    def drift(self, values: Values) -> Values:
        table = self._by_state(values)
        observations = (self.sensor.signal, self.sensor.chances.probability)
        arrived = self._on_arrival(table, *observations)
        own = table[:, None]
        if self.sensor.signal.shape[-1] == 1 and not self.machines.draws_links:
            return self._over_moves(lambda later: later(arrived) - own)
        # A mean is rounded to the size of the values, and their changes may be smaller than that rounding.
        rest = self._on_arrival(table, *observations, origin=arrived)
        return self._over_moves(lambda later: (later(arrived) - own) + later(rest))

    def transitions(self) -> Float[Array, "P N N"]:
        size, count = self.reward.shape
        basis = jnp.broadcast_to(jnp.eye(size, dtype=self.reward.dtype)[..., None], (size, size, count))
        return jax.lax.map(self.expect, basis).transpose(2, 1, 0)

    def from_each_state(self, values: Values) -> Float[Array, "S P"]:
        # Before the first action, links that remember one read action 0.
        arrived = self._on_arrival(self._by_state(values), *self.sensor.first())[0]
        return (arrived * self.machines.start).sum(1)

    def _by_state(self, values: Values) -> Float[Array, "S nodes P"]:
        return values.reshape(self.mdp.num_states, self.machines.num_nodes, -1)

    def _on_arrival(
        self,
        values: Float[Array, "S nodes P"],
        signal: Int[Array, "sensed S C"],
        chance: Float[Array, "sensed S C"],
        origin: Float[Array, "actions S nodes P"] | None = None,
    ) -> Float[Array, "actions S nodes P"]:
        """The expected value on entering each state, before its observation has moved the node, less `origin`.

        The first axis is the action taken, or has length 1 if that is irrelevant.
        """
        machines = self.machines
        states, nodes, count = values.shape
        actions = jnp.arange(max(len(signal), machines.remembered_actions))[:, None, None]
        heard = actions % machines.remembered_actions * machines.links.shape[2] + signal
        by_input = jax.lax.collapse(jnp.moveaxis(machines.links, 0, 2), 0, 2)
        links = rows(by_input, heard)  # (actions, S, C, nodes, P), with the next node before P if it is drawn

        if machines.draws_links:
            later = values[:, None, None]
            if origin is not None:
                later = later - origin[:, :, None, :, None]
            later = fold_rows(jnp.add, jnp.moveaxis(links * later, -2, 0))
        else:
            state = jnp.arange(states)[:, None, None, None]
            later = rows(values.ravel(), (state * nodes + links) * count + jnp.arange(count))
            if origin is not None:
                later = later - origin[:, :, None]
        return (chance[..., None, None] * later).sum(2)

    def _over_moves(self, function: Callable[[Callable[[Array], Array]], Array]) -> Values:
        """The expectation of `function(later)` over the action and the move.

        `later` reads an array from `_on_arrival` at the next state, and gives 0 where the episode ends.
        """
        mdp = self.mdp
        output = self.machines.output.swapaxes(0, 1)

        def add(column: Int[Array, ""], total: Float[Array, "S A nodes P"]) -> Float[Array, "S A nodes P"]:
            def later(arrived: Array) -> Array:
                offset = jnp.arange(mdp.num_actions) % len(arrived) * mdp.num_states
                read = rows(jax.lax.collapse(arrived, 0, 2), offset + mdp.next_state[..., column])
                return jnp.where(mdp.terminal[..., column, None, None], 0, read) if mdp.terminates else read

            return total + mdp.probability[..., column, None, None] * function(later)

        zero = jnp.zeros((mdp.num_states, *output.shape), self.reward.dtype)
        by_action = jax.lax.fori_loop(0, mdp.successor.shape[-1], add, zero)
        return (by_action * output).sum(1).reshape(self.reward.shape)
