"""Listing the deterministic policies of a partially observable problem over a short horizon."""

import functools
import math
from typing import Any

import numpy as np

from pacjax._base.checks import as_count
from pacjax._models.game import Player, digits
from pacjax._models.pomdp import POMDP
from pacjax.policies._controller import Controller, history_tree

_MOST_ENTRIES = 2**26


def enumerate_trees(model: POMDP | Player, horizon: int) -> Controller:
    """Every deterministic policy for `horizon` steps, as a batch of history trees.

    `model` is a POMDP, or `game.player(i)`. Trees that differ only after histories that cannot
    occur, whatever other players do, are listed once.
    """
    if not isinstance(model, POMDP | Player):
        raise TypeError(f"Expected a POMDP or game.player(i), not {type(model).__name__}.")
    horizon = as_count("horizon", horizon, most=64)
    joint = model.game.joint if isinstance(model, Player) else model
    actions, observations, sensor, mdp = model.num_actions, model.num_observations, joint.sensor, joint.mdp
    own, signal = np.arange(joint.num_actions), np.asarray(sensor.signal)
    if isinstance(model, Player):
        own, signal = digits(own, model.game.num_actions)[model.seat], model.game.split_observation(signal)[model.seat]
    visible, next_state = np.asarray(sensor.chances.probability) > 0, np.asarray(mdp.next_state)
    possible = (np.asarray(mdp.probability) > 0) & ~np.asarray(mdp.terminal)
    depth = horizon + (not sensor.blind_start)
    nodes = sum(observations**level for level in range(depth))

    def split(action: np.ndarray, state: np.ndarray) -> list[tuple[int, ...]]:
        """The states that each observation leaves possible."""
        place = action % len(signal), state
        return [tuple(np.unique(state[((signal[place] == o) & visible[place]).any(-1)])) for o in range(observations)]

    @functools.cache
    def branches(states: tuple[int, ...], root: bool) -> list[list[tuple[int, ...]]]:
        """For each choice at a node, its children's possible states. A root that never acts has one choice."""
        where = np.array(states, int)
        if root and not sensor.blind_start:
            return [split(0 * where, where)]
        if not states:
            return [[()] * observations]
        chosen = [np.nonzero(possible[where] & (own == action)[:, None]) for action in range(actions)]
        return [split(a, next_state[where[s], a, j]) for s, a, j in chosen]

    @functools.cache
    def count(states: tuple[int, ...], left: int) -> int:
        choices = branches(states, left == depth)
        total = sum(math.prod(count(child, left - 1) for child in row) if left > 1 else 1 for row in choices)
        if total * nodes > _MOST_ENTRIES:
            raise ValueError(f"Trees for a horizon of {horizon} are too many or too large to list.")
        return total

    @functools.cache
    def levels(states: tuple[int, ...], left: int) -> list[Any]:
        """For each level below a node, the actions of every subtree: (subtrees, nodes of the level)."""
        options = []
        for action, row in enumerate(branches(states, left == depth)):
            children = [levels(child, left - 1) for child in row] if left > 1 else []
            sizes = tuple(len(child[0]) for child in children)
            picks = digits(np.arange(math.prod(sizes)), sizes)
            below = [
                np.hstack([c[level][p] for c, p in zip(children, picks, strict=True)]) for level in range(left - 1)
            ]
            options.append([np.full((math.prod(sizes), 1), action, np.int32), *below])
        return [np.vstack(level) for level in zip(*options, strict=True)]

    start = tuple(np.flatnonzero(np.asarray(mdp.initial_probability)))
    count(start, depth)
    return history_tree(np.hstack(levels(start, depth)), observations)
