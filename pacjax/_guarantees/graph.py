"""The states that some actions can reach, by a breadth-first search on the host. It compiles nothing."""

import numpy as np
import scipy
from jaxtyping import Bool, Integer

from pacjax._models.mdp import MDP
from pacjax._sampling.distribution import Distribution

_MOST_LEVELS = 64
_MOST_READ = 2**20
"""Edges, over all the levels that NumPy searches."""


def distinct(flags: Bool[np.ndarray, "P ..."]) -> tuple[Integer[np.ndarray, " kinds"], Integer[np.ndarray, " P"]]:
    """The first row of each kind, and the kind of each row. Policies that may do the same need one search."""
    packed = np.ascontiguousarray(np.packbits(flags.reshape(len(flags), -1), axis=1))
    as_bytes = packed.view(f"V{packed.shape[1]}").ravel()
    _, firsts, kind = np.unique(as_bytes, return_index=True, return_inverse=True)
    return firsts, kind


def narrowed(mdp: MDP, actions: Bool[np.ndarray, "P S A"], most: int) -> Bool[np.ndarray, "P S A"]:
    """Each set of actions, in the states that it can reach. Only the first `most` distinct sets are searched."""
    firsts, kind = distinct(actions)
    searched = np.argsort(firsts)[:most]
    reached = np.ones((len(firsts), mdp.num_states), bool)
    if len(searched):
        reached[searched] = _reached(mdp, actions[firsts[searched]])
    return actions & reached[kind][..., None]


def _reached(mdp: MDP, actions: Bool[np.ndarray, "P S A"]) -> Bool[np.ndarray, "P S"]:
    """One graph has a copy of the states for each set of actions, then of the wide rows, and last a root."""
    count, states, _ = actions.shape
    wide = 0 if mdp.wide is None else len(mdp.wide.row)
    root = count * (states + wide)

    def targets(copy: np.ndarray, successor: np.ndarray, chance: np.ndarray) -> Integer[np.ndarray, " edges"]:
        """An outcome that cannot happen, or that ends the episode, leads back to the root."""
        node = copy[:, None] * states + successor
        if wide:
            node = np.where(successor < states, node, count * states + copy[:, None] * wide + (successor - states))
        return np.where((chance > 0) & (successor >= 0), node, root).ravel()

    copy, state, action = np.nonzero(actions)
    edges = [targets(copy, np.asarray(mdp.successor)[state, action], np.asarray(mdp.probability)[state, action])]
    degrees = [np.bincount(copy * states + state, minlength=count * states) * mdp.successor.shape[-1]]
    if mdp.wide is not None:
        copy, row = np.divmod(np.arange(count * wide), wide)
        edges.append(targets(copy, np.asarray(mdp.wide.successor)[row], np.asarray(mdp.wide.moves.probability)[row]))
        degrees.append(np.full(count * wide, mdp.max_width))
    edges.append((np.arange(count)[:, None] * states + _first_states(mdp)).ravel())
    degrees.append(np.array([len(edges[-1])]))

    columns = np.concatenate(edges).astype(np.int32)
    reached = _from_last_node(np.concatenate(degrees), columns)
    return reached[: count * states].reshape(count, states)


def _from_last_node(
    degrees: Integer[np.ndarray, " nodes"], ends: Integer[np.ndarray, " edges"]
) -> Bool[np.ndarray, " nodes"]:
    """The nodes that it leads to, given each node's number of edges and where they end."""
    nodes = len(degrees)
    reached = np.arange(nodes) == nodes - 1
    # A small and shallow graph is searched in less time than SciPy takes to load.
    for _ in range(min(_MOST_LEVELS, _MOST_READ // len(ends))):
        found = ends[np.repeat(reached, degrees)]
        if reached[found].all():
            return reached
        reached[found] = True
    starts = np.append(0, degrees).cumsum().astype(np.int32)
    graph = scipy.sparse.csr_array((np.ones(len(ends)), ends, starts), (nodes, nodes))
    reached[scipy.sparse.csgraph.breadth_first_order(graph, nodes - 1, return_predecessors=False)] = True
    return reached


def _first_states(mdp: MDP) -> Integer[np.ndarray, " _"]:
    if isinstance(mdp.initial, Distribution):
        return np.flatnonzero(np.asarray(mdp.initial.probability) > 0)
    return np.asarray(mdp.initial).reshape(1)
