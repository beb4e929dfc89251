"""Policies from the files that POMDP solvers write."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from pacjax._exact.value import exact_value
from pacjax._io import read_vectors
from pacjax._io.read_vectors import PolicyFile, Vector
from pacjax._io.text import FormatError, format_of, is_gzipped, unpacked_name
from pacjax._models.interface import AbstractModel
from pacjax._models.pomdp import POMDP
from pacjax.policies._belief import AlphaVectors, pomdp_of
from pacjax.policies._controller import Controller

_NO_LINK = "-", "X", "x", "-2"
_UNLISTED = -1
_AGREEMENT = 1e-4
"""How far a converged graph's value may be from its vector's claim, as a share of that vector's largest entry."""


class _Graph(NamedTuple):
    actions: Int[np.ndarray, " nodes"]
    links: Int[np.ndarray, "nodes O"]


def read(path: Path, model: AbstractModel | None, start: int | None) -> Controller | AlphaVectors:
    if format_of(path) not in (".pg", ".alpha", ".policy", ".xml"):
        raise ValueError(f"Cannot tell the format of {path}: expected .npz, .pg, .alpha, .policy or .xml.")
    pomdp = pomdp_of(model, "A solver's policy file")
    file = PolicyFile(path, pomdp.num_states, pomdp.num_actions)
    if format_of(path) == ".pg":
        graph = _read_graph(file, pomdp.num_observations)
        if start is None:
            return _started_by_its_vectors(file, graph, pomdp)
        return Controller(graph.actions, graph.links, start)

    if format_of(path) == ".alpha":
        vectors = read_vectors.read_alpha(file)
    elif pomdp.cost:
        raise ValueError(f"SARSOP ignores 'values: cost', so {path} maximises the cost. Solve the model with rewards.")
    else:
        vectors = read_vectors.read_policy(file)
    if not vectors:
        raise file.error(1, "the file holds no vectors.")
    policy = AlphaVectors(pomdp, [vector.values for vector in vectors], [vector.action for vector in vectors])
    if pomdp.sensor.blind_start and np.isinf(policy.claimed_value):
        raise FormatError(f"No plane of {path} covers all the states that the model may start in.")
    return policy


def _read_graph(file: PolicyFile, observations: int) -> _Graph:
    """Each line is a node, its action, and the next node for each observation."""
    rows = file.rows()
    nodes = len(rows)
    if not nodes:
        raise file.error(1, "the file holds no nodes.")
    graph = _Graph(actions=np.full(nodes, _UNLISTED), links=np.zeros((nodes, observations), int))
    for line, tokens in rows:
        if len(tokens) != observations + 2:
            wanted = f"a node, an action and {observations} successors"
            raise file.error(line, f"expected {wanted}, but found {len(tokens)} entries.")
        name, action, *links = tokens
        node = file.index(line, name, nodes, "a node")
        if graph.actions[node] != _UNLISTED:
            raise file.error(line, f"node {node} is listed twice.")
        graph.actions[node] = file.action(line, action)
        graph.links[node] = [node if link in _NO_LINK else file.index(line, link, nodes, "a node") for link in links]
    return graph


def _started_by_its_vectors(file: PolicyFile, graph: _Graph, pomdp: POMDP) -> Controller:
    """The graph, from the node whose vector is best at the start, if it earns what that vector claims."""
    path = file.path
    beside = _alpha_beside(path)
    vectors: list[Vector] = read_vectors.read_alpha(dataclasses.replace(file, path=beside))
    if [vector.action for vector in vectors] != graph.actions.tolist():
        raise FormatError(f"{path} and {beside} do not list the same nodes and actions.")
    remedy = f"Load {beside.name} to act on its vectors, or pass start= to run the graph as it stands."
    endless = pomdp.with_time_limit(None)  # The solver knew of no time limit.
    if endless.objective.needs_horizon:
        raise FormatError(f"With a discount of 1, {path} is one stage of a solution and not a controller. {remedy}")

    values = np.array([vector.values for vector in vectors])
    claims = values @ np.asarray(pomdp.dynamics.initial_probability, float)
    best = claims.argmax()
    controller = Controller(graph.actions, graph.links, best)
    claimed = pomdp.sign * claims[best]
    earned = float(exact_value(endless, controller, progress=False))
    if abs(earned - claimed) > _AGREEMENT * np.abs(values[best]).max() + 1e-9:
        raise FormatError(
            f"{path} has not converged, or belongs to another model: the graph's value is {earned:.7g}, but its "
            f"vectors claim {claimed:.7g}. {remedy}"
        )
    return controller


def _alpha_beside(path: Path) -> Path:
    """The `.alpha` file of the same name, in any letter case. One packed as the graph is comes first."""
    stem = unpacked_name(path).stem
    neighbours = sorted(path.parent.iterdir())
    found = [other for other in neighbours if format_of(other) == ".alpha" and unpacked_name(other).stem == stem]
    if not found:
        raise FormatError(f"{path} stores no start node, and {stem}.alpha is not beside it. Pass start=.")
    return min(found, key=lambda other: is_gzipped(other) != is_gzipped(path))
