"""Controllers in a model that hides its state, arranged for thousands of fast sweeps.

`exact_value` spends its time on accuracy at every scale. A search needs only a direction, so here a sweep is a few
plain products, with the policies along the last axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base.backend import fold_rows, rows, stage
from pacjax._base.checks import Fault
from pacjax._base.compiling import compiled
from pacjax._exact import product
from pacjax._models.tabular import AbstractTabular
from pacjax._simulate.tiling import tile_policies
from pacjax.policies._interface import AbstractPolicy, over_policies
from pacjax.policies._tables import one_hot

Pairs = Float[Array, "S nodes P"]
"""A number for each state, and each node that is about to act there."""

_DENSE_SPEED = 16
"""How many entries of a dense product take as long as one entry that is looked up."""
_UNROLLED_WIDTH = 8


class _Sparse(NamedTuple):
    """A stack of matrices, each row as its few entries."""

    column: Int[Array, "stack rows width"]
    entry: Float[Array, "stack rows width"]

    def times(self, table: Float[Array, "stack columns K"]) -> Float[Array, "stack rows K"]:
        stack, columns, _ = table.shape
        places = self.column + columns * jnp.arange(stack)[:, None, None]
        flat = jax.lax.collapse(table, 0, 2)

        def add(k: Int[Array, ""], total: Float[Array, "stack rows K"]) -> Float[Array, "stack rows K"]:
            return total + self.entry[:, :, k, None] * rows(flat, places[:, :, k])

        zero = jnp.zeros((*places.shape[:2], flat.shape[1]), table.dtype)
        return jax.lax.fori_loop(0, places.shape[-1], add, zero, unroll=_UNROLLED_WIDTH)


class _Dense(NamedTuple):
    entry: Float[Array, "stack rows columns"]

    def times(self, table: Float[Array, "stack columns K"]) -> Float[Array, "stack rows K"]:
        return jnp.matmul(self.entry, table, precision="highest")


def _matrix(column: Array, entry: Array, columns: int) -> _Sparse | _Dense:
    """In the form that multiplies faster."""
    stack, count, width = column.shape
    if columns > _DENSE_SPEED * width:
        return _Sparse(column, entry)
    zero = jnp.zeros((stack, count, columns), entry.dtype)
    return _Dense(zero.at[np.arange(stack)[:, None, None], np.arange(count)[:, None], column].add(entry))


class Wiring(NamedTuple):
    """What the policies decide. A slope with respect to them has the same form."""

    first: Pairs
    """The law of the first state and node."""
    output: Float[Array, "A nodes P"]
    arrival: Float[Array, "heard S later nodes P"]
    """The law of the next node on reaching a state. `heard` runs over the actions, or is 1 if they are irrelevant."""


def wiring_of(tables: AbstractTabular, policies: AbstractPolicy) -> tuple[Wiring, list[Fault]]:
    """That of a batch of shape (P,)."""
    fitted, faults = over_policies(tables.fit, policies)()
    machines = over_policies(lambda one: _with_drawn_links(product.machine(tables, one)), fitted)()
    count, nodes, remembered, signals, _ = machines.links.shape
    links = machines.links.transpose(2, 3, 4, 1, 0)
    sensor = tables.sensor
    states = tables.dynamics.num_states

    # Before the first action, links that remember one read action 0.
    opening = (links[0] * machines.start.T).sum(2)
    first_nodes = _matrix(*sensor.first(), signals).times(opening.reshape(1, signals, -1))
    first = tables.dynamics.initial_probability[:, None, None] * first_nodes.reshape(states, nodes, count)

    heard = max(len(sensor.signal), remembered)
    inputs = np.arange(heard)[:, None, None] % remembered * signals + sensor.signal
    chances = jnp.broadcast_to(sensor.chances.probability, inputs.shape)
    hearing = _matrix(
        inputs.reshape(1, heard * states, -1), chances.reshape(1, heard * states, -1), remembered * signals
    )
    arrival = hearing.times(links.reshape(1, remembered * signals, -1)).reshape(heard, states, nodes, nodes, count)
    return Wiring(first, machines.output.transpose(2, 1, 0), arrival), faults


def _with_drawn_links(machine: product.Machine) -> product.Machine:
    if machine.draws_links:
        return machine
    return machine._replace(links=one_hot(machine.links, machine.num_nodes))


class Chain(NamedTuple):
    """The process of the states and the nodes. A step moves the state, and then its observation moves the node."""

    wiring: Wiring
    moves: _Sparse | _Dense
    """Discounted, and without the outcomes that end an episode."""
    reward: Float[Array, "A S #P"]

    @classmethod
    def of(
        cls, tables: AbstractTabular, wiring: Wiring, reward: Float[Array, "S A #P"], discount: Float[Array, ""]
    ) -> "Chain":
        mdp = tables.dynamics

        def by_heard(table: Array) -> Array:
            return table.swapaxes(0, 1).reshape(len(wiring.arrival), -1, table.shape[-1])

        chances = discount * jnp.where(mdp.terminal, 0, mdp.probability)
        return cls(wiring, _matrix(by_heard(mdp.next_state), by_heard(chances), mdp.num_states), reward.swapaxes(0, 1))

    def earlier(self, values: Pairs) -> Pairs:
        """The values one step before these."""
        return fold_rows(jnp.add, self._action_values(values) * self.wiring.output[:, None])

    def later(self, visits: Pairs) -> Pairs:
        """Where these visits are one step on, discounted."""
        onward = self.wiring.arrival * self._arriving(visits)[:, :, None]
        return fold_rows(jnp.add, fold_rows(jnp.add, jnp.moveaxis(onward, 3, 0)))

    def slope(self, values: Pairs, visits: Pairs) -> Wiring:
        """The policy gradient theorem: how often each choice comes up, times what each option is worth."""
        return Wiring(
            first=values,
            output=(visits * self._action_values(values)).sum(1),
            arrival=self._arriving(visits)[:, :, None] * values[:, :, None],
        )

    def from_start(self, values: Pairs) -> Float[Array, " P"]:
        return (self.wiring.first * values).sum((0, 1))

    def earned(self, visits: Pairs, reward: Float[Array, "S A 1"]) -> Float[Array, " P"]:
        """What these visits get of any reward."""
        return (visits * self.wiring.output[:, None] * reward.swapaxes(0, 1)[:, :, None]).sum((0, 1, 2))

    def _action_values(self, values: Pairs) -> Float[Array, "A S nodes P"]:
        arrived = fold_rows(jnp.add, jnp.moveaxis(self.wiring.arrival * values[:, :, None], 2, 0))
        return self.reward[:, :, None] + self._expect(stage(arrived))

    def _expect(self, arrived: Float[Array, "heard S nodes P"]) -> Float[Array, "A S nodes P"]:
        return self.moves.times(jax.lax.collapse(arrived, 2)).reshape(-1, *arrived.shape[1:])

    def _arriving(self, visits: Pairs) -> Float[Array, "heard S nodes P"]:
        """The transpose of `_expect`: how often each state is reached, by the node that acted."""
        _, transposed = jax.vjp(self._expect, jnp.zeros_like(self.wiring.arrival[:, :, 0]))
        (arriving,) = transposed(stage(visits * self.wiring.output[:, None]))
        return arriving


class Size(NamedTuple):
    """The size of one policy's chain."""

    nodes: int
    draws_links: bool
    work: int
    """About how many operations a sweep takes."""


@compiled
def size_of(tables: AbstractTabular, policies: AbstractPolicy) -> Size:
    """From shapes alone."""
    first, _ = tile_policies(policies, jnp.int32(0), 1)
    machine = product.machine(tables, tables.fit(first.reshape())[0])
    nodes = machine.num_nodes
    states, actions, width = tables.dynamics.successor.shape
    heard = max(len(tables.sensor.signal), machine.remembered_actions)
    moves = states * actions * nodes * min(width, 1 + states // _DENSE_SPEED)
    links = nodes**2 * (heard * states + 8 * machine.remembered_actions * machine.links.shape[2])
    return Size(nodes, machine.draws_links, moves + links)
