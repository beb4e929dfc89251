"""The states that policies can reach, and the actions that they can take there.

A search sweeps the tables as often as a budget allows. One that has not settled by then gives every state, and outside
`jit` a breadth-first search on the host finishes it. So each answer includes all that can happen.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from pacjax._base.backend import ceil_div, even_size, nbytes
from pacjax._base.checks import Numbers, indexed, is_traced, module_of, to_host
from pacjax._base.host import hosted, rows_of, scan, while_loop
from pacjax._guarantees import graph
from pacjax._guarantees.habits import Habit, habits_of, is_too_blurred, memories_of, sweep_cost
from pacjax._guarantees.outline import first_of
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.sensor import Sensor
from pacjax._models.tabular import AbstractTabular
from pacjax.policies._interface import AbstractPolicy, behaves_as, map_batched, split_batched
from pacjax.policies._tables import Deterministic, Tabular

_CHUNK = 2**20
"""The entries that are read at once, over several policies."""
_WIDTH = 2**8
"""Outside `jit`, one program reads the tables of this many policies at a time, or fewer if they are large."""
_FLAGS_APART = (2**22, 2**27)
"""Policies are kept apart if their flags fit a pass's allowance, clipped to these."""
_FEW = 4
"""So many plain tables are searched on the host, however large the model is."""
_EDGES_ON_HOST = 2**24
"""The policies' own searches may read this many entries there, or a pass's allowance."""


class Found(NamedTuple):
    """The result of a search."""

    taken: Bool[Numbers, "*policies S A"]
    is_settled: Bool[Numbers, "*policies"]


class Reach(NamedTuple):
    """Flags for the actions that can be taken in each state. A state that cannot be reached has none."""

    by_any: Bool[Numbers, "S A"]
    by_each: Bool[Numbers, "P S A"] | None
    """For the policies of all the batches in turn, if they are kept apart."""


def allowance(work: int) -> int:
    """How many entries a pass over the tables may read, beside a simulation of `work` steps."""
    return min(max(2**21, work // 32), 2**31 - 1)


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

    is_concrete = not is_traced((model, batches))
    if is_concrete and _suits_host(model, batches, entries):
        together, each = _unsearched(mdp, batches, apart=bool(apart))
    else:
        together, each = _search_all(model, batches, entries, bool(apart))
    if not is_concrete or is_traced((together, each)):
        return Reach(together.taken, None if each is None else each.taken)
    return _finished(mdp, together, each, max(entries, _EDGES_ON_HOST))


def _shows_actions(model: AbstractModel, batch: AbstractPolicy) -> bool:
    """Whether the policies' tables say what they do. A user's model may show other observations than its tables do."""
    if model._specialise(batch).draws_from_tables:
        return batch.is_discrete
    return _is_table_of(tables_of(model, "A certificate"), batch)


def _is_table_of(tables: AbstractTabular, batch: AbstractPolicy) -> bool:
    """Whether these are plain tables over the states of an MDP. If they do not fit it, the simulation says so."""
    shape = tables.dynamics.successor.shape[:2]
    if not (tables.shows_state and behaves_as(batch, Tabular, Deterministic)):
        return False
    if isinstance(batch, Deterministic):
        return batch.actions.shape[-1:] == shape[:1]
    return cast(Tabular, batch).probabilities.shape[-2:] == shape


# By a breadth-first search.


def _suits_host(model: AbstractModel, batches: tuple[AbstractPolicy, ...], entries: int) -> bool:
    """Whether the host's search, which knows only states, finds all there is to find, and is cheap."""
    tables = tables_of(model, "A certificate")
    mdp = tables.dynamics
    count = sum(batch.size for batch in batches)
    may_stop_short = (model.objective.time_limit or mdp.num_states) < mdp.num_states
    is_cheap = count * mdp.successor.size <= entries or count <= _FEW
    return is_cheap and not may_stop_short and all(_is_table_of(tables, batch) for batch in batches)


def _unsearched(mdp: MDP, batches: tuple[AbstractPolicy, ...], *, apart: bool) -> tuple[Found, Found | None]:
    """The actions of plain tables in every state, read with NumPy."""

    def uses(batch: AbstractPolicy) -> Bool[np.ndarray, "P S A"]:
        if isinstance(batch, Deterministic):
            flags = np.asarray(batch.actions)[..., None] == np.arange(mdp.num_actions)
            flags |= ~flags.any(-1, keepdims=True)  # The simulation names an action that is out of range.
        else:
            flags = np.asarray(cast(Tabular, batch).probabilities) > 0
        return flags.reshape(-1, *flags.shape[-2:])

    if not batches:
        available = np.ones(mdp.successor.shape[:2], bool) if mdp.mask is None else np.asarray(mdp.mask)
        return Found(available, np.asarray(False)), None
    each = np.concatenate([uses(batch) for batch in batches])
    return Found(np.asarray(each.any(0)), np.asarray(False)), Found(each, np.zeros(len(each), bool)) if apart else None


def _finished(mdp: MDP, together: Found, each: Found | None, entries: int) -> Reach:
    """Finish the search of the whole, and as many of the policies' own as `entries` allows."""
    by_any = together.taken
    by_each = None if each is None else each.taken
    if each is not None and not np.all(each.is_settled):
        unsettled = ~np.asarray(each.is_settled)
        searches = entries // mdp.successor.size
        by_each = np.array(each.taken)
        by_each[unsettled] = graph.narrowed(mdp, by_each[unsettled], searches)
        by_any = by_each.any(0) & np.asarray(by_any)
        if unsettled.sum() <= searches:
            return Reach(by_any, by_each)
    if not together.is_settled:
        by_any = graph.narrowed(mdp, np.asarray(by_any)[None], 1)[0]
    return Reach(by_any, by_each)


# By sweeps.


def _search_all(
    model: AbstractModel, batches: tuple[AbstractPolicy, ...], entries: int, apart: bool
) -> tuple[Found, Found | None]:
    """Search for each policy with a share of the `entries`, and then for all of them together with as many again."""
    tables = tables_of(model, "A certificate")
    count = sum(batch.size for batch in batches)
    limit = model.objective.time_limit

    parts = [_search_batch(tables, batch, entries // count, limit, apart) for batch in batches]
    if count == 1:
        return parts[0][0], None
    together = _search_union(tables.dynamics, [union.taken for union, _ in parts], limit, entries)
    if not apart:
        return together, None
    return together, jax.tree.map(lambda *x: module_of(x).concatenate(x), *(each for _, each in parts))


@hosted
def _search_union(mdp: MDP, parts: list[Bool[Numbers, "S A"]], limit: int | None, entries: int) -> Found:
    """For any policy that keeps to the actions of these parts, or with none, for any policy at all."""
    actions = module_of(parts).stack(parts).any(0) if parts else to_host(mdp.available)
    found = _search(mdp, Habit.memoryless(actions[..., None]), limit, entries // sweep_cost(mdp, 1))
    return jax.tree.map(lambda x: x[0, ...], found)


def _search_batch(
    tables: AbstractTabular, batch: AbstractPolicy, entries: int, limit: int | None, apart: bool
) -> tuple[Found, Found | None]:
    """The union of the policies' searches, each within `entries`, and if they are kept `apart` the searches too."""
    flat = batch.reshape(batch.size)
    first = first_of(batch)
    memories = memories_of(tables, first, batch.size)
    cost = sweep_cost(tables, memories)
    is_blurred = is_too_blurred(tables, batch.size)

    def habits_at(places: Int[Numbers, " size"]) -> Habit:
        return habits_of(tables, map_batched(lambda x: indexed(x, places), flat), remembers=memories > 1)

    def add(union: Found, places: Int[Numbers, " size"]) -> tuple[Found, Found | None]:
        found = _search_distinct(tables, habits_at(places), limit, entries // cost, is_blurred)
        union = Found(union.taken | found.taken.any(0), union.is_settled & found.is_settled.all())
        return union, found if apart else None

    own_arrays, _ = split_batched(first)
    width = max(1, min(_WIDTH, _CHUNK // max(cost, nbytes(own_arrays))))
    places = np.resize(np.arange(batch.size, dtype=np.int32), (ceil_div(batch.size, width), width))
    # A policy's function may close over a tracer, which only its result shows.
    xp = jnp if is_traced(habits_at(places[0])) else np
    if xp is jnp:
        places = chunks(batch.size, cost)
    nothing = Found(np.zeros(tables.dynamics.successor.shape[:2], bool), np.asarray(True))
    union, each = scan(xp, add, nothing, places)
    return union, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: batch.size], each)


@hosted
def _search_distinct(tables: AbstractTabular, habits: Habit, limit: int | None, sweeps: int, is_blurred: bool) -> Found:
    xp = module_of(habits)
    count = habits.start.shape[-1]
    if is_blurred:
        plays = xp.any(habits.plays, 0).T[:, None]
        return Found(xp.broadcast_to(plays, (count, *tables.dynamics.successor.shape[:2])), xp.zeros(count, bool))
    if xp is jnp:
        return _search(tables, habits, limit, sweeps)
    firsts, kind = graph.distinct(np.concatenate([habits.start, habits.moves.reshape(-1, count)]).T)
    found = _search(tables, jax.tree.map(lambda x: x.take(firsts, -1), habits), limit, sweeps)
    return jax.tree.map(lambda x: x[kind], found)


class _Search(NamedTuple):
    taken: Bool[Numbers, "S A M P"]
    """With the memory that follows."""
    is_growing: Bool[Numbers, " P"]
    sweeps: Int[Numbers, ""]


def _search(tables: AbstractTabular, habits: Habit, limit: int | None, most_sweeps: int) -> Found:
    """After k sweeps, the flags are those of the first k + 1 steps."""
    xp = module_of(tables, habits)
    mdp = tables.dynamics
    sensor = to_host(tables.sensor)
    count = habits.start.shape[-1]
    anywhere = habits.plays if tables.shows_state else _after_any_signal(sensor, habits.plays)
    if mdp.wide is not None:
        return Found(anywhere.transpose(2, 0, 1), xp.zeros(count, bool))
    last_step = min(limit or 2**31, 2**31) - 1
    sensed_actions = len(sensor.signal)
    sensed = np.arange(mdp.num_actions, dtype=np.int32)[None, :, None] % sensed_actions
    target = sensed * mdp.num_states + mdp.next_state
    goes_on = (mdp.probability > 0) & ~mdp.terminal

    def sweep(search: _Search) -> _Search:
        leaving = goes_on[..., None, None] & search.taken[:, :, None]
        arrived = _arrivals(leaving, target, sensed_actions * mdp.num_states)
        arrived = arrived.reshape(sensed_actions, mdp.num_states, *habits.start.shape)
        taken = search.taken | _choices(habits, arrived, sensor.signal, sensor.chances.probability)
        is_growing = (taken != search.taken).any((0, 1, 2)) & (taken.any(2) != anywhere).any((0, 1))
        return _Search(taken, is_growing, search.sweeps + 1)

    def goes_further(search: _Search) -> Bool[Numbers, ""]:
        return search.is_growing.any() & (search.sweeps < min(most_sweeps, last_step))

    at_start = (to_host(mdp.initial_probability) > 0)[None, :, None, None] & habits.start[None, None]
    first = _Search(_choices(habits, at_start, *to_host(sensor.first())), xp.ones(count, bool), xp.zeros((), np.int32))
    last = while_loop(xp, goes_further, sweep, first)
    is_settled = ~last.is_growing | (last.sweeps == last_step)
    return Found(xp.where(is_settled[None, None], last.taken.any(2), anywhere).transpose(2, 0, 1), is_settled)


def _arrivals(
    leaving: Bool[Numbers, "S A B M P"], target: Int[Numbers, "S A B"], targets: int
) -> Bool[Numbers, "targets M P"]:
    """Whether any outcome that is flagged leads to each target."""
    shape = (targets, *leaving.shape[3:])
    if module_of(leaving, target) is jnp:
        return jnp.zeros(shape, bool).at[target].max(leaving)
    arrived = np.zeros(shape, bool)
    outcome, within = np.divmod(np.flatnonzero(leaving), arrived[0].size)
    arrived.reshape(targets, -1)[target.ravel()[outcome], within] = True
    return arrived


def _choices(
    habits: Habit,
    arrived: Bool[Numbers, "#sensed S M #P"],
    signal: Int[Numbers, "sensed S C"],
    chance: Float[Numbers, "sensed S C"],
) -> Bool[Numbers, "S A M P"]:
    """The actions and next memories of policies that have arrived in these states, with these memories."""
    heard = arrived[:, :, None] & (chance > 0)[..., None, None]
    return module_of(habits, heard).any(heard[..., None, None, :] & rows_of(habits.moves, signal), (0, 2, 3))


def _after_any_signal(sensor: Sensor, plays: Bool[Numbers, "O A P"]) -> Bool[Numbers, "S A P"]:
    """The actions that can follow some observation of each state."""
    habits = Habit.memoryless(plays)
    everywhere = np.ones((1, sensor.signal.shape[1], 1, 1), bool)
    at_start = _choices(habits, everywhere, *to_host(sensor.first()))
    return (at_start | _choices(habits, everywhere, sensor.signal, sensor.chances.probability))[:, :, 0]
