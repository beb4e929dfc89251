"""Finite-state controllers."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from pacjax._base.backend import stage, take
from pacjax._base.checks import ArrayInput, Fault, Numbers, as_array, namespace, require, reshaped
from pacjax._base.functions import assemble
from pacjax._sampling import distribution
from pacjax.policies._combined import NonStationary
from pacjax.policies._indices import as_int32, as_row, in_table
from pacjax.policies._interface import AbstractPolicy, Noise, Shared, behaves_as, map_batched, members_at, no_tables
from pacjax.policies._tables import Deterministic, Table, Tabular, num_rows


class Controller(AbstractPolicy):
    """A graph of N nodes. Each step it follows the link for the observation, then plays the node's action.

    Where a model shows nothing before the first action, that action is the start node's.

    Args:
        actions: integers of shape `(..., N)`, or probabilities `(..., N, A)`. Leading axes are a batch.
        successors: integers of shape `(..., N, O)`, or probabilities `(..., N, O, N)`. For links that
            also depend on the last action, put an axis of A before O; at first that action counts as 0.
        start: a node, one for each policy, or probabilities `(..., N)`.

    Attributes:
        output: a table from nodes to actions.
        links: a table from (node, last action, observation) to nodes, in a `Shared` if the batch has one for all.
            Observation O is "nothing yet".
        start: a table of one row, for the first node.
        num_observations: O.
        remembered_actions: A if the links depend on the last action, and else 1.

    Raises:
        ValueError: if the shapes disagree, a node does not exist, or a row is no distribution.

    Examples:
        Listen once, open the door opposite the sound, and start again.

        >>> listen_once = pj.policies.Controller(actions=[0, 2, 1], successors=[[1, 2], [0, 0], [0, 0]])
        >>> print(f"{pj.exact_value(pj.domains.tiger(), listen_once):.1f}")
        -73.6
    """

    output: Table
    links: Table | Shared[Table]
    start: Table
    num_observations: int = eqx.field(static=True)
    remembered_actions: int = eqx.field(static=True)

    def __init__(self, actions: ArrayInput, successors: ArrayInput, start: ArrayInput = 0) -> None:
        self.output = as_table("actions", actions)
        batch_shape = self.output.batch_shape
        nodes = num_rows(self.output)
        links = as_array("successors", successors)
        self.remembered_actions, self.num_observations = _link_sizes(links, batch_shape, nodes)
        self.links = _link_table(links, batch_shape, nodes)
        self.start = _start_table(as_array("start", start), batch_shape, nodes)

    @classmethod
    def from_tables(
        cls,
        output: Table,
        links: Table | Shared[Table],
        start: Table,
        *,
        num_observations: int,
        remembered_actions: int = 1,
    ) -> "Controller":
        """A controller from its attributes, which are taken as they are.

        Args:
            output: a table with a row for each node.
            links: a table with a row for each node, remembered action and observation, "nothing yet" included.
            start: a table of one row.
            num_observations: O.
            remembered_actions: A if the links depend on the last action.

        Returns:
            The controller.
        """
        return assemble(
            Controller,
            output=output,
            links=links,
            start=start,
            num_observations=num_observations,
            remembered_actions=remembered_actions,
        )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.output.batch_shape

    @property
    def num_nodes(self) -> int:
        """N."""
        return num_rows(self.output)

    @property
    def _links(self) -> Table:
        return self.links.value if isinstance(self.links, Shared) else self.links

    @property
    def draws(self) -> int:
        return 2 if isinstance(self._links, Tabular) else 1

    @property
    def is_lookup(self) -> bool:
        return behaves_as(self, Controller)

    @property
    def is_discrete(self) -> bool:
        return behaves_as(self, Controller)

    # The memory is `node * remembered_actions + last action`.

    def init(self, noise: Noise) -> Int[Array, ""]:
        return self.start.act(jnp.int32(0), noise) * self.remembered_actions

    def step(self, memory: Int[Array, ""], observation: PyTree, noise: Noise) -> tuple[Int[Array, ""], Int[Array, ""]]:
        row = memory * (self.num_observations + 1) + as_row(observation)
        node = self._links.act(row, noise[-1:])
        action = self.output.act(node, noise)
        if self.remembered_actions == 1:
            return action, node
        return action, node * self.remembered_actions + action

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.num_observations + 1)

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Controller", list[Fault]]:
        if not behaves_as(self, Controller):
            raise no_tables(self)
        if self.remembered_actions not in (1, num_actions):
            raise ValueError(f"The links are for {self.remembered_actions} actions, but the model has {num_actions}.")
        output, faults = self.output.tabulate(self.num_nodes, num_actions)
        controller = Controller.from_tables(
            output,
            self._links,
            self.start,
            num_observations=self.num_observations,
            remembered_actions=self.remembered_actions,
        )
        return controller, [fault.reworded(fault.message.replace("state", "node")) for fault in faults]

    def packed(self, most_actions: int) -> AbstractPolicy:
        if not (isinstance(self.output, Deterministic) and isinstance(self.links, Deterministic)):
            return self
        fits = self.remembered_actions == 1 and max(self.num_nodes, most_actions) <= 2 ** (_ACTION_BITS - 1)
        if not (fits and behaves_as(self, Controller)):
            return self
        nodes = self.links.actions
        actions = jnp.take_along_axis(self.output.actions, nodes, -1)
        links = (nodes << _ACTION_BITS) | (actions & _ACTION_MASK)
        return _Packed(links, self.start, self.num_observations)

    def uses(self, num_actions: int) -> Bool[Numbers, "O A"]:
        """Flag what one controller may play.

        Args:
            num_actions: their number.

        Returns:
            For each observation, the actions of every node that a link for it enters.
        """
        links = self._links.uses(self.num_nodes).reshape(-1, self.num_observations + 1, self.num_nodes)
        entered = jnp.any(links, 0)[:-1]
        played = self.output.uses(num_actions)
        return jnp.any(entered[:, :, None] & played[None], 1)


_ACTION_BITS = 16
_ACTION_MASK = 2**_ACTION_BITS - 1


class _Packed(AbstractPolicy):
    """A deterministic controller whose links hold their node's action in the low bits, which saves a lookup a step."""

    links: Int[Array, "*batch links"]
    start: Table
    num_observations: int = eqx.field(static=True)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.links.shape[:-1]

    @property
    def is_lookup(self) -> bool:
        return True

    def init(self, noise: Noise) -> Int[Array, ""]:
        return self.start.act(jnp.int32(0), noise) << _ACTION_BITS

    def step(self, memory: Int[Array, ""], observation: PyTree, noise: Noise) -> tuple[Int[Array, ""], Int[Array, ""]]:
        node = memory >> _ACTION_BITS
        link = stage(take(self.links, node * (self.num_observations + 1) + as_row(observation)))
        return link & _ACTION_MASK, link


def holds_probabilities(table: Numbers) -> bool:
    """Floats are probabilities, with a last axis over the choices. Integers are the choices themselves."""
    return bool(jnp.issubdtype(table.dtype, jnp.floating))


def as_table(name: str, table: ArrayInput) -> Table:
    table = as_array(name, table)
    return Tabular(table) if holds_probabilities(table) else Deterministic(table)


def _link_sizes(links: Numbers, batch_shape: tuple[int, ...], nodes: int) -> tuple[int, int]:
    """The number of remembered actions and of observations, from the shape of `successors`."""
    first_axes = (*batch_shape, nodes)
    last_axes = (nodes,) if holds_probabilities(links) else ()
    middle = links.shape[len(first_axes) : links.ndim - len(last_axes)]
    if links.shape != (*first_axes, *middle, *last_axes) or len(middle) not in (1, 2) or not links.size:
        wanted = ", ".join(map(str, (*first_axes, "O", *last_axes)))
        raise ValueError(f"To go with these actions, successors must have shape ({wanted}), not {links.shape}.")
    remembered_actions = middle[0] if len(middle) == 2 else 1
    return remembered_actions, middle[-1]


def _link_table(links: Numbers, batch_shape: tuple[int, ...], nodes: int) -> Table:
    """Check the links, and add those that stay put while nothing has been observed."""
    xp = namespace(links)
    is_random = holds_probabilities(links)
    observation_axis = links.ndim - 2 if is_random else links.ndim - 1
    place = "successors[" + ", ".join(["{}"] * (observation_axis + 1)) + "]"

    def with_loops(links: Numbers, loops: np.ndarray) -> Numbers:
        """`loops[n]` is node n's link to itself."""
        between = tuple(range(1, observation_axis - len(batch_shape) + 1))
        shape = (*links.shape[:observation_axis], 1, *links.shape[observation_axis + 1 :])
        loops = np.broadcast_to(np.expand_dims(loops, between), shape)
        return xp.concatenate([xp.asarray(links), loops], observation_axis)

    if is_random:
        links = with_loops(links, np.eye(nodes, dtype=links.dtype))
        rows = distribution.checked(links, f"The probabilities {place}")
        return assemble(Tabular, rows=jax.tree.map(lambda array: reshaped(array, (*batch_shape, -1, nodes)), rows))
    links = with_loops(_as_nodes("successors", links, nodes, place), np.arange(nodes, dtype=np.int32))
    return Deterministic(links.reshape(*batch_shape, -1))


def _start_table(start: Numbers, batch_shape: tuple[int, ...], nodes: int) -> Table:
    xp = namespace(start)
    own_shape = (nodes,) if holds_probabilities(start) else ()
    if start.shape not in (own_shape, (*batch_shape, *own_shape)):
        raise ValueError(f"start must be a node or {nodes} probabilities, for all policies or each; got {start.shape}.")
    if holds_probabilities(start):
        probabilities = xp.broadcast_to(start, (*batch_shape, nodes))[..., None, :]
        return assemble(Tabular, rows=distribution.checked(probabilities, "The start's chances"))
    node = _as_nodes("start", start, nodes, "The start node")
    return Deterministic(xp.broadcast_to(node, batch_shape)[..., None])


def _as_nodes(name: str, integers: Numbers, nodes: int, subject: str) -> Numbers:
    integers = as_int32(name, integers)
    message = f"{subject} is {{value:.0f}}, but nodes run from 0 to {nodes - 1}."
    return require(integers, (integers >= 0) & (integers < nodes), message, integers)


def with_shared_links(output: Table, links: Int[np.ndarray, "N remembered signals"], start: int) -> Controller:
    """A batch of controllers that differ only in their actions. The last of the signals is "nothing yet"."""
    _, remembered_actions, signals = links.shape
    return Controller.from_tables(
        output,
        Shared(Deterministic(links.ravel())),
        Deterministic(np.full((*output.batch_shape, 1), start)),
        num_observations=signals - 1,
        remembered_actions=remembered_actions,
    )


def as_controller(table: Table | NonStationary | Controller, num_observations: int, num_actions: int) -> Controller:
    """One tabulated policy as a controller."""
    if isinstance(table, Controller):
        return table
    if isinstance(table, NonStationary):
        assert isinstance(table.stages, Table)
        return _node_for_each_stage_and_row(table.stages, num_observations)
    return _node_for_each_action(table, num_observations, num_actions)


def _rows_by_observation(table: Table, num_observations: int) -> Int[np.ndarray, " signals"]:
    """A table has no row for "nothing yet" if its model never shows that, and then any row will do."""
    return np.minimum(np.arange(num_observations + 1), num_rows(table) - 1)


def _node_for_each_action(table: Table, num_observations: int, num_actions: int) -> Controller:
    """Every node has the table as its links, so to draw a link is to draw the action."""
    rows = np.tile(_rows_by_observation(table, num_observations), num_actions)
    return Controller.from_tables(
        output=Deterministic(np.arange(num_actions)),
        links=members_at(table, rows),
        start=Deterministic([0]),
        num_observations=num_observations,
    )


def _node_for_each_stage_and_row(stages: Table, num_observations: int) -> Controller:
    """Node `1 + stage * rows + row` plays that row of that stage. Node 0 stands for the time before the first."""
    rows = num_rows(stages)
    output = map_batched(lambda array: jnp.concatenate([array[0, :1], jax.lax.collapse(array, 0, 2)]), stages)
    stage_of_node = np.concatenate([[-1], np.arange(len(stages)).repeat(rows)])
    next_stage = np.minimum(stage_of_node + 1, len(stages) - 1)
    links = 1 + next_stage[:, None, None] * rows + _rows_by_observation(stages, num_observations)
    return with_shared_links(output, links, start=0)


def link_arrays(controller: Controller) -> Numbers:
    """Nodes of shape (N, remembered actions, O + 1), or probabilities with a further axis of N."""
    links = controller._links
    shape = (controller.num_nodes, controller.remembered_actions, controller.num_observations + 1)
    if isinstance(links, Deterministic):
        return links.actions.reshape(shape)
    return links.probabilities.reshape(*shape, -1)


def check_reads(policy: AbstractPolicy, observations: int) -> None:
    if isinstance(policy, Controller) and policy.is_discrete and policy.num_observations != observations:
        raise ValueError(
            f"The controller reads {policy.num_observations} observations, but the model has {observations}."
        )


def fit_to(policy: AbstractPolicy, observations: int, blind_start: bool, actions: int) -> tuple[Any, list[Fault]]:
    """`tabulate` for a model with this many observations, and one more if it shows nothing at first."""
    check_reads(policy, observations)
    try:
        return policy.tabulate(observations + blind_start, actions)
    except ValueError as error:
        if not blind_start or isinstance(policy, Controller):
            raise
        raise ValueError(f"{error} It needs a row for each observation, and a last one for the first step.") from None
