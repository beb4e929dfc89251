"""Listing the deterministic policies of a partially observable problem over a short horizon."""

import functools
import math
from typing import NamedTuple

import numpy as np

from pacjax._base.checks import as_count
from pacjax._exact.evaluators import counted_steps
from pacjax._models.capabilities import tables_of
from pacjax._models.game import Player, digits
from pacjax._models.interface import AbstractModel
from pacjax._models.tabular import AbstractTabular
from pacjax.policies._controller import Controller
from pacjax.policies._histories import history_tree

_MOST_ENTRIES = 2**26

_States = tuple[int, ...]
"""The states that a history leaves possible."""


def enumerate_trees(model: AbstractModel | Player, horizon: int) -> Controller:
    """List every deterministic policy for a few steps, as history trees.

    Trees that differ only after histories that cannot occur, whatever other players do, are listed once.

    Args:
        model: a model whose tables are a POMDP, or `game.player(i)`.
        horizon: the number of steps, at most 64. It is capped at the model's time limit.

    Returns:
        A batch of controllers, with one axis.

    Raises:
        TypeError: if the model has no tables, shows its state, or is a whole game.
        ValueError: if the trees would have more than 2^26 nodes in all.

    Examples:
        >>> tiger = pj.domains.tiger(discount=1.0)
        >>> trees = pj.enumerate_trees(tiger, 2)
        >>> len(trees), round(float(pj.exact_value(tiger, trees, 2).max()), 3)
        (27, -2.0)
    """
    owner, seat = model if isinstance(model, Player) else (model, None)
    tables = tables_of(owner, "enumerate_trees")
    if tables.shows_state or (tables.is_game and seat is None):
        raise TypeError(f"Expected a POMDP or game.player(i), not {type(model).__name__}.")
    steps = as_count("horizon", horizon, most=64)
    return _Trees(_View.of(tables, seat or 0), counted_steps(owner.objective, steps) or steps).listed()


class _View(NamedTuple):
    """What can happen, as one player sees it."""

    num_actions: int
    num_observations: int
    blind_start: bool
    first_states: _States
    own_action: np.ndarray
    """The player's part of each joint action."""
    next_state: np.ndarray
    goes_on: np.ndarray
    """Whether each outcome is possible, and does not end the episode."""
    own_signal: np.ndarray
    """The player's part of each of the sensor's observations, or -1 for one that is impossible."""

    @classmethod
    def of(cls, tables: AbstractTabular, seat: int) -> "_View":
        mdp = tables.dynamics
        sensor = tables.sensor
        own_signal = tables.split_observation(np.asarray(sensor.signal))[seat]
        return cls(
            num_actions=tables.seats.actions[seat],
            num_observations=tables.seats.observations[seat],
            blind_start=sensor.blind_start,
            first_states=tuple(np.flatnonzero(np.asarray(mdp.initial_probability)).tolist()),
            own_action=np.asarray(digits(np.arange(mdp.num_actions), tables.seats.actions)[seat]),
            next_state=np.asarray(mdp.next_state),
            goes_on=(np.asarray(mdp.probability) > 0) & ~np.asarray(mdp.terminal),
            own_signal=np.where(np.asarray(sensor.chances.probability) > 0, own_signal, -1),
        )

    def observed(self, joint_actions: np.ndarray, states: np.ndarray) -> list[_States]:
        """For each observation, which of these states, each reached by its joint action, can show it."""
        signals = self.own_signal[joint_actions % len(self.own_signal), states]
        showing = [states[(signals == observation).any(-1)] for observation in range(self.num_observations)]
        return [tuple(np.unique(some).tolist()) for some in showing]

    def after(self, states: _States, action: int) -> list[_States]:
        """For each observation, the states that are possible after the player takes this action."""
        origins = np.array(states, int)
        possible = self.goes_on[origins] & (self.own_action == action)[:, None]
        origin, joint_action, outcome = np.nonzero(possible)
        return self.observed(joint_action, self.next_state[origins[origin], joint_action, outcome])


class _Trees:
    """A node is known by its possible states, and its height: the number of levels from it to the leaves."""

    def __init__(self, view: _View, horizon: int) -> None:
        self.view = view
        self.horizon = horizon
        # If the first state is observed, the root only waits for that observation.
        self.height = horizon if view.blind_start else horizon + 1
        self.num_nodes = sum(view.num_observations**level for level in range(self.height))
        # Many histories leave the same states possible.
        self.choices = functools.cache(self._choices)
        self.count = functools.cache(self._count)
        self.levels = functools.cache(self._levels)

    def listed(self) -> Controller:
        self.count(self.view.first_states, self.height)
        actions = np.hstack(self.levels(self.view.first_states, self.height))
        return history_tree(actions, self.view.num_observations)

    def _choices(self, states: _States, is_root: bool) -> list[list[_States]]:
        """For each action that matters at a node, its children's possible states."""
        view = self.view
        if is_root and not view.blind_start:
            first = np.array(states, int)
            return [view.observed(np.zeros_like(first), first)]
        if not states:
            return [[()] * view.num_observations]
        return [view.after(states, action) for action in range(view.num_actions)]

    def _children(self, states: _States, height: int) -> list[list[_States]]:
        """The same, but a leaf has none."""
        choices = self.choices(states, height == self.height)
        return choices if height > 1 else [[] for _ in choices]

    def _count(self, states: _States, height: int) -> int:
        """The number of subtrees at a node. It raises as soon as they are too many."""
        total = 0
        for children in self._children(states, height):
            total += math.prod(self.count(child, height - 1) for child in children)
        if total * self.num_nodes > _MOST_ENTRIES:
            raise ValueError(f"Trees for a horizon of {self.horizon} are too many or too large to list.")
        return total

    def _levels(self, states: _States, height: int) -> list[np.ndarray]:
        """For each level from a node down, the actions of all its subtrees: (subtrees, nodes of the level)."""
        by_action = []
        for action, children in enumerate(self._children(states, height)):
            below = [self.levels(child, height - 1) for child in children]
            counts = tuple(self.count(child, height - 1) for child in children)
            # A subtree picks one subtree of each child.
            picks = digits(np.arange(math.prod(counts)), counts)
            levels = [np.full((math.prod(counts), 1), action, np.int32)]
            for level in range(height - 1):
                levels.append(np.hstack([child[level][pick] for child, pick in zip(below, picks, strict=True)]))
            by_action.append(levels)
        return [np.vstack(level) for level in zip(*by_action, strict=True)]
