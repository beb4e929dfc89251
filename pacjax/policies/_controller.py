"""Finite-state controllers, and the policies on histories that are special cases of them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import Fault, as_array, as_count, namespace, require
from pacjax._sampling import distribution
from pacjax.policies._combined import NonStationary
from pacjax.policies._interface import AbstractPolicy, Shared, map_batched
from pacjax.policies._tables import Deterministic, Tabular, in_table

Table = Tabular | Deterministic


class Controller(AbstractPolicy):
    """A graph of N nodes. Each step it follows the link for the observation, then plays the node's action.

    Where a model shows nothing before the first action, that action is the start node's.

    Args:
        actions: integers of shape `(..., N)`, or probabilities `(..., N, A)`. Leading axes are a batch.
        successors: integers of shape `(..., N, O)`, or probabilities `(..., N, O, N)`. For links that
            also depend on the last action, put an axis of A before O; at first that action counts as 0.
        start: a node, one for each policy, or probabilities `(..., N)`.
    """

    output: Any
    """A table from nodes to actions."""
    links: Any
    """A table from (node, last action, observation) to nodes. Observation O is "nothing yet"."""
    start: Any
    """A table of one row."""
    num_observations: int = eqx.field(static=True)
    remembered_actions: int = eqx.field(static=True)

    def __init__(self, actions: ArrayLike | Any, successors: ArrayLike | Any, start: ArrayLike | Any = 0) -> None:
        if isinstance(successors, _Wiring):
            self.output, self.links, self.start = actions, successors.links, start
            self.num_observations, self.remembered_actions = successors.observations, successors.remembered
            return
        self.output = as_table("actions", actions)
        batch, nodes = self.output.batch_shape, num_rows(self.output)
        links = as_array("successors", successors)
        random = links.dtype.kind == "f"
        inner = links.shape[len(batch) + 1 : links.ndim - random]
        if links.shape != (*batch, nodes, *inner, *(nodes,) * random) or len(inner) not in (1, 2) or not links.size:
            wanted = ", ".join(map(str, (*batch, nodes, "O", *(nodes,) * random)))
            raise ValueError(f"To go with these actions, successors must have shape ({wanted}), not {links.shape}.")
        self.remembered_actions, self.num_observations = (1, *inner)[-2:]
        self.links = _link_table(links, len(batch), nodes, inner)
        self.start = _start_table(as_array("start", start), batch, nodes)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.output.batch_shape

    @property
    def num_nodes(self) -> int:
        return num_rows(self.output)

    @property
    def _links(self) -> Table:
        return self.links.value if isinstance(self.links, Shared) else self.links

    @property
    def draws(self) -> int:
        return 2 if isinstance(self._links, Tabular) else 1

    @property
    def is_lookup(self) -> bool:
        return True

    @property
    def is_discrete(self) -> bool:
        return True

    def init(self, noise: UInt32[Array, " draws"]) -> Int[Array, ""]:
        return self.start.act(jnp.int32(0), noise) * self.remembered_actions

    def step(self, memory: Int[Array, ""], observation: PyTree, noise: Array) -> tuple[Int[Array, ""], Int[Array, ""]]:
        node = self._links.act(memory * (self.num_observations + 1) + observation.astype(jnp.int32), noise[-1:])
        action = self.output.act(node, noise)
        return action, node if self.remembered_actions == 1 else node * self.remembered_actions + action

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.num_observations + 1)

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Controller", list[Fault]]:
        if self.remembered_actions not in (1, num_actions):
            raise ValueError(f"The links are for {self.remembered_actions} actions, but the model has {num_actions}.")
        output, faults = self.output.tabulate(self.num_nodes, num_actions)
        wiring = _Wiring(self._links, self.num_observations, self.remembered_actions)
        renamed = [fault.reworded(fault.message.replace("state", "node")) for fault in faults]
        return Controller(output, wiring, self.start), renamed

    def packed(self, most_actions: int) -> AbstractPolicy:
        certain = isinstance(self.output, Deterministic) and isinstance(self.links, Deterministic)
        if not certain or self.remembered_actions > 1 or max(self.num_nodes, most_actions) > 2**15:
            return self
        actions = jnp.take_along_axis(self.output.actions, self.links.actions, -1)
        return _Packed(self.links.actions << 16 | actions & (2**16 - 1), self.start, self.num_observations)

    def uses(self, num_actions: int) -> Bool[Array, "O A"]:
        """The actions of every node that a link for each observation enters."""
        entered = self._links.uses(self.num_nodes).reshape(-1, self.num_observations + 1, self.num_nodes).any(0)
        return (entered[:-1, :, None] & self.output.uses(num_actions)).any(1)


class _Packed(AbstractPolicy):
    """A deterministic controller whose links hold their node's action, which saves a lookup each step."""

    links: Int[Array, "*batch links"]
    start: Any
    num_observations: int = eqx.field(static=True)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.links.shape[:-1]

    @property
    def is_lookup(self) -> bool:
        return True

    def init(self, noise: UInt32[Array, "1"]) -> Int[Array, ""]:
        return self.start.act(jnp.int32(0), noise) << 16

    def step(self, memory: Int[Array, ""], observation: PyTree, noise: Array) -> tuple[Int[Array, ""], Int[Array, ""]]:
        link = stage(take(self.links, (memory >> 16) * (self.num_observations + 1) + observation.astype(jnp.int32)))
        return link & (2**16 - 1), link


class _Wiring(eqx.Module):
    """Links that are already a checked table."""

    links: Any
    observations: int = eqx.field(static=True)
    remembered: int = eqx.field(static=True)


def as_table(name: str, table: Any) -> Table:
    table = as_array(name, table)
    return Tabular(table) if table.dtype.kind == "f" else Deterministic(table)


def num_rows(table: Table) -> int:
    return table.actions.shape[-1] if isinstance(table, Deterministic) else table.probabilities.shape[-2]


def _link_table(links: Any, batch_ndim: int, nodes: int, inner: tuple[int, ...]) -> Table:
    """Check the links, and add those that stay put while nothing has been observed."""
    xp, axis, batch = namespace(links), batch_ndim + len(inner), links.shape[:batch_ndim]
    links = xp.asarray(links)
    random = links.ndim > axis + 1
    own = xp.eye(nodes, dtype=links.dtype) if random else xp.arange(nodes, dtype=np.int32)
    own = own.reshape(nodes, *(1,) * len(inner), *own.shape[1:])
    links = xp.concatenate([links, xp.broadcast_to(own, (*links.shape[:axis], 1, *links.shape[axis + 1 :]))], axis)
    place = "successors[" + ", ".join(["{}"] * (axis + 1)) + "]"
    if random:
        rows = distribution.checked(links, f"The probabilities {place}")
        return Tabular(jax.tree.map(lambda x: x.reshape(*batch, -1, nodes), rows))
    message = f"{place} is {{value:.0f}}, but nodes run from 0 to {nodes - 1}."
    return Deterministic(require(links, (links >= 0) & (links < nodes), message, links).reshape(*batch, -1))


def _start_table(start: Any, batch: tuple[int, ...], nodes: int) -> Table:
    xp = namespace(start)
    random = start.dtype.kind == "f"
    if start.shape not in (((nodes,), (*batch, nodes)) if random else ((), batch)):
        raise ValueError(f"start must be a node or {nodes} probabilities, for all policies or each; got {start.shape}.")
    if random:
        return Tabular(
            distribution.checked(xp.broadcast_to(start, (*batch, nodes))[..., None, :], "The start's chances")
        )
    message = f"The start node is {{value:.0f}}, but nodes run from 0 to {nodes - 1}."
    return Deterministic(
        xp.broadcast_to(require(start, (start >= 0) & (start < nodes), message, start), batch)[..., None]
    )


def _wired(output: Table, links: np.ndarray, start: int) -> Controller:
    """A batch of controllers that share the links `(N, remembered actions, O + 1)`."""
    wiring = _Wiring(Shared(Deterministic(links.ravel())), links.shape[2] - 1, links.shape[1])
    return Controller(output, wiring, Deterministic(np.full((*output.batch_shape, 1), start)))


def history_window(table: Any, length: int) -> Controller:
    """Act on the last `length` observations.

    `table` holds actions of shape `(..., O + 1, ..., O + 1)`, with the oldest observation's axis first,
    or probabilities with a further axis of A. Index O stands for the time before the first observation.
    """
    table, length = as_array("table", table), as_count("length", length)
    end = table.ndim - (table.dtype.kind == "f")
    window = table.shape[max(0, end - length) : end]
    if len(window) < length or len(set(window)) != 1 or window[0] < 2:
        raise ValueError(f"A window of {length} needs that many axes of size O + 1; the table has shape {table.shape}.")
    base, nodes = window[0], window[0] ** length
    links = (np.arange(nodes)[:, None, None] * base + np.arange(base)) % nodes
    return _wired(
        as_table("table", table.reshape(*table.shape[: end - length], nodes, *table.shape[end:])), links, nodes - 1
    )


def history_tree(table: ArrayLike | Any, num_observations: int, *, num_actions: int | None = None) -> Controller:
    """Act on the whole history, up to the depth of a tree, and then repeat the last node's choice.

    `table` holds actions `(..., N)` or probabilities `(..., N, A)` for the nodes in breadth-first order:
    the empty history, then those of one observation, and so on. Node n's child for observation o is
    `n * O + o + 1`. With `num_actions` the history includes actions, and the child after action a is
    `n * A * O + a * O + o + 1`.
    """
    output, observations = as_table("table", table), as_count("num_observations", num_observations)
    remembered = 1 if num_actions is None else as_count("num_actions", num_actions)
    nodes, branches, full = num_rows(output), observations * remembered, 1
    while full < nodes:
        full = full * branches + 1
    if full != nodes:
        raise ValueError(
            f"A full tree with {branches} branches has {(full - 1) // branches} or {full} nodes, not {nodes}."
        )
    own = np.arange(nodes)[:, None, None]
    children = own * branches + np.arange(branches).reshape(remembered, observations) + 1
    stay = np.broadcast_to(own, (nodes, remembered, 1))
    return _wired(output, np.concatenate([np.where(children < nodes, children, own), stay], -1), 0)


def as_controller(table: Any, num_observations: int, num_actions: int) -> Controller:
    """One tabulated policy as a controller.

    A memoryless one has a node for each action, and draws its link. A non-stationary one has a node for
    each stage and observation.
    """
    if isinstance(table, Controller):
        return table
    if not isinstance(table, NonStationary):
        rows = np.tile(np.minimum(np.arange(num_observations + 1), num_rows(table) - 1), num_actions)
        wiring = _Wiring(map_batched(lambda x: x[rows], table), num_observations, 1)
        return Controller(Deterministic(np.arange(num_actions)), wiring, Deterministic([0]))
    count, rows = len(table.stages), num_rows(table.stages)
    # Node 0 stands for the time before the first stage.
    output = map_batched(lambda x: jnp.concatenate([x[0, :1], jax.lax.collapse(x, 0, 2)]), table.stages)
    stage = np.minimum(np.r_[0, np.arange(count).repeat(rows) + 1], count - 1)
    links = 1 + stage[:, None, None] * rows + np.minimum(np.arange(num_observations + 1), rows - 1)
    return _wired(output, links, 0)


def link_arrays(controller: Controller) -> Array:
    """Nodes of shape (N, remembered actions, O + 1), or probabilities with a further axis of N."""
    links = controller._links
    shape = controller.num_nodes, controller.remembered_actions, controller.num_observations + 1
    return links.actions.reshape(shape) if isinstance(links, Deterministic) else links.probabilities.reshape(*shape, -1)


def check_reads(policy: AbstractPolicy, observations: int) -> None:
    if isinstance(policy, Controller) and policy.num_observations != observations:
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
