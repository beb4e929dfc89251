"""The states that policies can reach, and the actions that they can take there.

A search sweeps the tables as often as a budget allows. One that has not settled by then gives every state, and outside
`jit` a breadth-first search on the host finishes it. So each answer includes all that can happen.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from pacjax._base.backend import ceil_div, even_size, rows
from pacjax._base.checks import Numbers, is_traced
from pacjax._base.compiling import compiled
from pacjax._guarantees.habits import Habit, habit_of, sweep_cost
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.sensor import Sensor
from pacjax._models.tables import STATE_BITS
from pacjax._models.tabular import AbstractTabular
from pacjax.policies._interface import AbstractPolicy, behaves_as, members_at, over_policies
from pacjax.policies._tables import Deterministic, Tabular

_CHUNK = 2**20
"""The entries that are read at once, over several policies."""
_FLAGS_APART = (2**22, 2**27)
"""Policies are kept apart if their flags are as few as the first, or a pass's allowance, and never beyond the second."""
_EDGES_ON_HOST = 2**23
_EDGES_OF_A_CALL = 2**14
"""What a call to SciPy costs, however small the graph."""


class Found(NamedTuple):
    """The result of a search."""

    taken: Bool[Numbers, "*policies S A"]
    is_settled: Bool[Numbers, "*policies"]


class Reach(NamedTuple):
    """Flags for the actions that can be taken in each state. A state that cannot be reached has none."""

    by_any: Bool[Numbers, "S A"]
    by_each: Bool[Numbers, "P S A"] | None
    """For the policies of all the batches in turn, if they are kept apart."""


def allowance(work: int) -> Int[np.ndarray, ""]:
    """How many entries a pass over the tables may read, beside a simulation of `work` steps."""
    return np.asarray(min(max(2**21, work // 32), 2**31 - 1), np.int32)


def sweeps_within(entries: Int[Array, ""], cost: int) -> Int[Array, ""]:
    return entries // min(cost, 2**31 - 1)


def chunks(count: int, cost: int) -> Int[np.ndarray, "chunks size"]:
    """The numbers below `count`, in rows of about a chunk's cost. The last row is filled up with the first numbers."""
    size = even_size(count, _CHUNK // cost)
    return np.resize(np.arange(count, dtype=np.int32), (ceil_div(count, size), size))


def reach_of(model: AbstractModel, batches: tuple[AbstractPolicy, ...], work: int) -> Reach:
    """What these batches can reach, or with none, any policy. It costs a small share of `work` simulated steps."""
    mdp = tables_of(model, "A certificate").dynamics
    if not all(_shows_actions(model, batch) for batch in batches):
        batches = ()
    entries = allowance(work)
    count = sum(batch.size for batch in batches)
    # The samples of a model with steps of its own are checked against one range, so they are given only that.
    is_built_in = all(model._specialise(batch).draws_from_tables for batch in batches)
    apart = is_built_in and count > 1 and count * mdp.num_states * mdp.num_actions <= np.clip(entries, *_FLAGS_APART)

    together, each = _search_all(model, batches, entries, bool(apart))
    if is_traced((together, each)):
        return Reach(together.taken, None if each is None else each.taken)
    by_any = together.taken if together.is_settled else _Graph(mdp).narrowed(np.asarray(together.taken))
    return Reach(by_any, None if each is None else _finished(mdp, each, max(int(entries), _EDGES_ON_HOST)))


def _shows_actions(model: AbstractModel, batch: AbstractPolicy) -> bool:
    """Whether the policies' tables say what they do. A user's model may show other observations than its tables do."""
    if model._specialise(batch).draws_from_tables:
        return batch.is_discrete
    tables = tables_of(model, "A certificate")
    if not (tables.shows_state and behaves_as(batch, Tabular, Deterministic)):
        return False
    mdp = tables.dynamics
    return jax.eval_shape(lambda: batch.uses(mdp.num_actions)).shape[-2:] == mdp.successor.shape[:2]  # pyright: ignore[reportAttributeAccessIssue]


@compiled
def _search_all(
    model: AbstractModel, batches: tuple[AbstractPolicy, ...], entries: Int[Numbers, ""], apart: bool
) -> tuple[Found, Found | None]:
    """Search for each policy with a share of the `entries`, and then for all of them together with as many again."""
    tables = tables_of(model, "A certificate")
    mdp = tables.dynamics
    budget = jnp.asarray(entries)
    count = sum(batch.size for batch in batches)
    limit = model.objective.time_limit

    parts = [_search_batch(tables, batch, budget // count, limit, apart=apart) for batch in batches]
    actions = jnp.stack([together.taken for together, _ in parts]).any(0) if parts else mdp.available
    if count == 1:
        return parts[0][0], None
    together = _search(mdp, Habit.memoryless(actions), limit, sweeps_within(budget, sweep_cost(mdp, 1)))
    if not apart:
        return together, None
    return together, jax.tree.map(lambda *x: jnp.concatenate(x), *(each for _, each in parts))


def _search_batch(
    tables: AbstractTabular, batch: AbstractPolicy, entries: Int[Array, ""], limit: int | None, *, apart: bool
) -> tuple[Found, Found | None]:
    """The union of the policies' searches, each within `entries`, and if they are kept `apart` the searches too."""
    flat = batch.reshape(batch.size)
    memories = len(jax.eval_shape(lambda: habit_of(tables, members_at(flat, 0), batch.size)).start)
    cost = sweep_cost(tables, memories)

    def of_policy(policy: AbstractPolicy) -> Found:
        return _search(tables, habit_of(tables, policy, batch.size), limit, sweeps_within(entries, cost))

    def add(union: Found, places: Int[Array, " size"]) -> tuple[Found, Found | None]:
        found = over_policies(of_policy, members_at(flat, places))()
        union = Found(union.taken | found.taken.any(0), union.is_settled & found.is_settled.all())
        return union, found if apart else None

    nothing = Found(jnp.zeros_like(tables.dynamics.available), jnp.asarray(True))
    union, each = jax.lax.scan(add, nothing, chunks(batch.size, cost))
    return union, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: batch.size], each)


class _Search(NamedTuple):
    taken: Bool[Array, "S A M"]
    """With the memory that follows."""
    is_growing: Bool[Array, ""]
    sweeps: Int[Array, ""]


def _search(tables: AbstractTabular, habit: Habit, limit: int | None, most_sweeps: Int[Array, ""]) -> Found:
    """After k sweeps, the flags are those of the first k + 1 steps."""
    mdp = tables.dynamics
    sensor = tables.sensor
    anywhere = habit.plays if tables.shows_state else _after_any_signal(sensor, habit.plays)
    if mdp.wide is not None:
        return Found(anywhere, jnp.asarray(False))
    last_step = min(limit or 2**31, 2**31) - 1
    sensed_actions = len(sensor.signal)
    sensed = np.arange(mdp.num_actions)[None, :, None] % sensed_actions
    goes_on = (mdp.probability > 0) & ~mdp.terminal

    def sweep(search: _Search) -> _Search:
        arrived = jnp.zeros((sensed_actions, mdp.num_states, len(habit.start)), bool)
        arrived = arrived.at[sensed, mdp.next_state].max(goes_on[..., None] & search.taken[:, :, None])
        taken = search.taken | _choices(habit, arrived, sensor.signal, sensor.chances.probability)
        is_growing = (taken != search.taken).any() & (taken.any(-1) != anywhere).any()
        return _Search(taken, is_growing, search.sweeps + 1)

    def goes_further(search: _Search) -> Bool[Array, ""]:
        return search.is_growing & (search.sweeps < jnp.minimum(most_sweeps, last_step))

    at_start = (mdp.initial_probability > 0)[None, :, None] & habit.start[None, None]
    first = _Search(_choices(habit, at_start, *sensor.first()), jnp.asarray(True), jnp.zeros((), jnp.int32))
    last = jax.lax.while_loop(goes_further, sweep, first)
    is_settled = ~last.is_growing | (last.sweeps == last_step)
    return Found(jnp.where(is_settled, last.taken.any(-1), anywhere), is_settled)


def _choices(
    habit: Habit,
    arrived: Bool[Array, "#sensed S M"],
    signal: Int[Array, "sensed S C"],
    chance: Float[Array, "sensed S C"],
) -> Bool[Array, "S A M"]:
    """The actions and next memories of a policy that has arrived in these states, with these memories."""
    heard = arrived[:, :, None, :] & (chance > 0)[..., None]
    return (heard[..., None, None] & rows(habit.moves, signal)).any((0, 2, 3))


def _after_any_signal(sensor: Sensor, plays: Bool[Array, "O A"]) -> Bool[Array, "S A"]:
    """The actions that can follow some observation of each state."""
    habit = Habit.memoryless(plays)
    everywhere = jnp.ones((1, sensor.signal.shape[1], 1), bool)
    at_start = _choices(habit, everywhere, *sensor.first())
    return (at_start | _choices(habit, everywhere, sensor.signal, sensor.chances.probability))[..., 0]


# On the host.


class _Graph:
    """The moves of a concrete model. After the states comes a node for each wide row, and last one before the start."""

    def __init__(self, mdp: MDP) -> None:
        self.successor = np.asarray(mdp.successor)
        self.goes_on = (np.asarray(mdp.probability) > 0) & (self.successor >= 0)
        self.later_nodes = []
        if mdp.wide is not None:
            for successor, chances in zip(np.asarray(mdp.wide.successor), np.asarray(mdp.wide.moves.probability)):
                self.later_nodes.append(successor[(chances > 0) & (successor >= 0)] & STATE_BITS)
        self.later_nodes.append(np.flatnonzero(np.asarray(mdp.initial_probability) > 0).astype(np.int32))

    def narrowed(self, actions: Bool[np.ndarray, "S A"]) -> Bool[np.ndarray, "S A"]:
        """These actions, in the states that they can reach."""
        edges = self.goes_on & actions[..., None]
        degrees = np.concatenate([[0], edges.sum((1, 2)), [len(targets) for targets in self.later_nodes]])
        targets = np.concatenate([self.successor[edges], *self.later_nodes])
        nodes = len(degrees) - 1
        graph = sparse.csr_array((np.ones(len(targets)), targets, degrees.cumsum()), (nodes, nodes))
        reached = np.zeros(nodes, bool)
        reached[csgraph.breadth_first_order(graph, nodes - 1, return_predecessors=False)] = True
        return actions & reached[: len(actions), None]


def _finished(mdp: MDP, each: Found, edges: int) -> Bool[Numbers, "P S A"]:
    """Finish as many of the policies' searches as so many `edges` allow. Policies with the same actions share one."""
    unsettled = np.flatnonzero(~np.asarray(each.is_settled))
    searches = edges // (mdp.successor.size + _EDGES_OF_A_CALL)
    if not len(unsettled) or not searches:
        return each.taken
    graph = _Graph(mdp)
    taken = np.array(each.taken)
    done: dict[bytes, np.ndarray] = {}
    for place in unsettled:
        actions = taken[place].tobytes()
        if actions not in done and len(done) < searches:
            done[actions] = graph.narrowed(taken[place])
        taken[place] = done.get(actions, taken[place])
    return taken
