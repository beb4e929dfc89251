"""What can be reached in a process, whatever the chances are."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pacjax._exact.host.process import (
    Indices,
    MoveFlags,
    Policy,
    Process,
    RowFlags,
    RowFloats,
    StateFlags,
    StateIntegers,
)

TRANSIENT = -1
_MOST_SPLITS = 64


def _backward(process: Process, lengths: np.ndarray, targets: Indices) -> sparse.csr_array:
    """The graph with each move reversed, and one more node, which leads to the target states."""
    size = process.num_states + 1
    moves = process.moves
    into = sparse.csr_array((lengths, moves.indices, moves.indptr), moves.shape).tocsc()
    nodes = np.concatenate([process.state[into.indices], targets], dtype=np.int32)
    starts = np.append(into.indptr, len(nodes)).astype(np.int32)
    return sparse.csr_array((np.append(into.data, np.ones(len(targets))), nodes, starts), (size, size))


def reaching(process: Process, targets: RowFlags) -> StateFlags:
    """The states from which some policy may come to one of these rows."""
    reached = np.zeros(process.num_states + 1, bool)
    reached[process.state[targets]] = True
    if reached[:-1].any() and not reached[:-1].all():
        graph = _backward(process, process.moves.data, np.flatnonzero(reached))
        reached[csgraph.breadth_first_order(graph, process.num_states, return_predecessors=False)] = True
    return reached[:-1]


class Route(NamedTuple):
    """A way to some rows."""

    policy: Policy
    """Wherever it is not `NO_ROW`, it has a chance of coming to one of them."""
    depth: StateIntegers | None = None
    """The number of steps on the way."""


def route(process: Process, targets: RowFlags) -> Route:
    """A short and likely way to these rows, by Dijkstra's search. A move is as long as its cost over its chance."""
    root = process.num_states
    cost = np.maximum(-process.reward, 0)
    least_cost = cost.min(initial=np.inf, where=cost > 0)
    cost = np.where(cost > 0, cost / least_cost, 1)
    rows = process.move_rows
    lengths = np.minimum(cost[rows], 1e100) / np.maximum(process.moves.data, 1e-100)
    graph = _backward(process, lengths, np.unique(process.state[targets]))
    distance, parent = csgraph.dijkstra(graph, indices=root, return_predecessors=True)

    is_found = np.isfinite(distance[:-1])
    far = 2 * distance[np.isfinite(distance)].max() + 1
    distance = np.where(is_found, distance[:-1], far)
    # Rounding can leave a state no further away than its parent.
    is_nearer = (process.changes(distance) < 0) | (process.moves.indices == parent[process.move_sources])
    makes_way = (process.total(is_nearer) > 0) & is_found[process.state]
    expected = cost + process.rough_drift(distance) + far * process.ending
    scores = np.where(targets, far + _rank(process.reward), np.where(makes_way, -expected, -np.inf))
    return Route(process.greedy(scores), _depth(np.where(parent < 0, root, parent))[:-1])


def _rank(reward: RowFloats) -> RowFloats:
    """Numbers in [0, 2] that are in the same order."""
    return 1 + reward / max(np.abs(reward).max(), np.finfo(float).tiny)


def _depth(parent: Indices) -> Indices:
    """The distance of each node from the root of a tree, which is the last node and its own parent."""
    root = len(parent) - 1
    depth = (np.arange(len(parent)) != root).astype(np.int32)
    while (parent != root).any():
        depth = depth + depth[parent]
        parent = parent[parent]
    return depth


def _graph(process: Process, moves: MoveFlags | slice) -> sparse.csr_array:
    sources = process.move_sources[moves]
    edges = (sources.astype(np.int32), process.moves.indices[moves].astype(np.int32))
    return sparse.csr_array((np.ones(len(sources)), edges), (process.num_states,) * 2)


def components(process: Process, moves: MoveFlags | slice = slice(None)) -> StateIntegers:
    """Number the sets of states that lead to each other by these moves; by default, by any."""
    return csgraph.connected_components(_graph(process, moves), connection="strong")[1]


def groups(process: Process, moves: MoveFlags) -> StateIntegers:
    """Number the sets of states that these moves join, in either direction. With no moves, each keeps its number."""
    if not moves.any():
        return np.arange(process.num_states)
    return csgraph.connected_components(_graph(process, moves), connection="weak")[1]


def closed_classes(chain: Process) -> StateIntegers:
    """Number the sets of states that a chain, once in them, goes round for ever. Other states are `TRANSIENT`."""
    component = components(chain)
    is_closed = np.ones(component.max() + 1, bool)
    is_closed[component[_leaves(chain, component)]] = False
    return np.where(is_closed, is_closed.cumsum() - 1, TRANSIENT)[component]


def _leaves(process: Process, component: StateIntegers) -> RowFlags:
    """Whether each row may end the episode, or go to another component."""
    crosses = component[process.moves.indices] != component[process.move_sources]
    return (process.total(crosses) > 0) | (process.ending > 0)


def sustainable(process: Process, allowed: RowFlags) -> RowFlags:
    """The allowed rows after which a policy can keep to allowed rows for ever."""
    kept = allowed & (process.ending == 0)
    while kept.any():
        counts = np.bincount(process.state[kept], minlength=process.num_states)
        doomed = kept & (process.moves @ (counts == 0) > 0)
        # A pass over all rows pays only while it drops many. On a long path it would drop one.
        if 64 * doomed.sum() < len(kept):
            return _drop_in_turn(process, kept, doomed, counts)
        kept = kept & ~doomed
    return kept


def _drop_in_turn(process: Process, kept: RowFlags, doomed: RowFlags, counts: StateIntegers) -> RowFlags:
    """Drop these rows, and every row that may lead to a state with none left."""
    if not doomed.any():
        return kept
    kept = kept.copy()
    into = process.moves.tocsc()
    arrays: list[np.ndarray] = [kept, counts, process.state, into.indptr, into.indices]
    # Python reads a view's entries several times faster than an array's.
    is_kept, left, state, starts, rows = (array.data for array in arrays)
    waiting = np.flatnonzero(doomed).tolist()
    while waiting:
        row = waiting.pop()
        if is_kept[row]:
            is_kept[row] = False
            here = state[row]
            left[here] -= 1
            if left[here] == 0:
                waiting.extend(rows[starts[here] : starts[here + 1]])
    return kept


def repeatable(process: Process, allowed: RowFlags) -> RowFlags:
    """The allowed rows that some policy of allowed rows takes again and again: those of the end components.

    On graphs that come apart only piece by piece, the answer may hold further rows.
    """
    # Rows that only stay are repeatable in any case, and would keep a state that nothing returns to.
    stays = allowed & (process.leaving == 0)
    kept = allowed & ~stays
    for _ in range(_MOST_SPLITS):
        kept = sustainable(process, kept)
        leaves = kept & _leaves(process, components(process, kept[process.move_rows]))
        if not leaves.any():
            break
        kept = kept & ~leaves
    return kept | stays
