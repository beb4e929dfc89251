"""The states that policies can reach, and the actions that they can take there.

A search sweeps the tables as often as a budget allows. One that has not settled by then gives every state, and outside
`jit` a breadth-first search on the host finishes it. So each answer includes all that can happen.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.backend import ceil_div, even_size, rows
from pacjax._base.checks import Numbers, is_traced
from pacjax._base.compiling import compiled
from pacjax._guarantees import graph
from pacjax._guarantees.habits import Habit, habit_of, is_too_blurred, sweep_cost
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.sensor import Sensor
from pacjax._models.tabular import AbstractTabular
from pacjax.policies._interface import AbstractPolicy, behaves_as, members_at, over_policies
from pacjax.policies._tables import Deterministic, Tabular

_CHUNK = 2**20
"""The entries that are read at once, over several policies."""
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

    is_concrete = not is_traced((model, batches))
    if is_concrete and _suits_host(model, batches, int(entries)):
        together, each = _unsearched(mdp, batches, apart=bool(apart))
    else:
        together, each = _search_all(model, batches, entries, bool(apart))
    if is_traced((together, each)):
        return Reach(together.taken, None if each is None else each.taken)
    return _finished(mdp, together, each, max(int(entries), _EDGES_ON_HOST))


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


# On the host.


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


# On the device.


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
        habit = habit_of(tables, policy, batch.size)
        if is_too_blurred(tables, batch.size):
            return Found(jnp.broadcast_to(habit.plays.any(0), tables.dynamics.available.shape), jnp.asarray(False))
        return _search(tables, habit, limit, sweeps_within(entries, cost))

    def add(union: Found, places: Int[Array, " size"]) -> tuple[Found, Found | None]:
        found = over_policies(of_policy, members_at(flat, places))()
        union = Found(union.taken | found.taken.any(0), union.is_settled & found.is_settled.all())
        return union, found if apart else None

    nothing = Found(jnp.zeros_like(tables.dynamics.available), jnp.asarray(True))
    union, each = jax.lax.scan(add, nothing, jnp.asarray(chunks(batch.size, cost)))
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
