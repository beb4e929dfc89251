"""What a policy may do on tables, with the probabilities left out."""

import functools
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from pacjax._base.checks import Numbers, module_of
from pacjax._base.compiling import compiled
from pacjax._models.tabular import AbstractTabular
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy, over_policies
from pacjax.policies._profile import Joint
from pacjax.policies._tables import Table

_LARGEST_SWEEP = 2**22
_LARGEST_BATCH = 2**26
"""In flags. A controller that would take more is treated as if it could be in any node at any time."""
_FEW_SIGNALS = 16


class Habit(NamedTuple):
    """A machine with M values of memory. A policy without memory has one. Several lie along a last axis."""

    start: Bool[Numbers, " M *several"]
    moves: Bool[Numbers, "O M A M *several"]
    """For an observation and a memory, each action and next memory that can follow."""

    @classmethod
    def memoryless(cls, plays: Bool[Numbers, "O A *several"]) -> "Habit":
        return cls(module_of(plays).ones((1, *plays.shape[2:]), bool), plays[:, None, :, None])

    @property
    def plays(self) -> Bool[Numbers, "O A *several"]:
        """The actions that can follow each observation, whatever the memory."""
        return module_of(self).any(self.moves, (1, 3))


def sweep_cost(tables: AbstractTabular, memories: int) -> int:
    """The entries that are read to follow such a machine for one step from every state."""
    mdp = tables.dynamics
    signals = mdp.num_states if tables.shows_state else tables.sensor.signal.size
    return mdp.successor.size * memories + signals * mdp.num_actions * memories**2


def is_too_blurred(tables: AbstractTabular, batch_size: int) -> bool:
    """Whether a state has so many possible observations that to follow them would rival the simulation."""
    if tables.shows_state:
        return False
    signal = tables.sensor.signal
    flags = batch_size * signal.size * tables.dynamics.num_actions
    return signal.size > _FEW_SIGNALS * tables.dynamics.num_states and flags > _LARGEST_BATCH


def memories_of(tables: AbstractTabular, policy: AbstractPolicy, batch_size: int) -> int:
    """How many values of memory can be followed, for each of a batch of policies like this one."""
    memories, inputs = _sizes(tables, policy)
    flags = batch_size * inputs * tables.dynamics.num_actions * memories**2
    return memories if flags <= _LARGEST_BATCH and sweep_cost(tables, memories) <= _LARGEST_SWEEP else 1


@compiled
def _sizes(tables: AbstractTabular, policy: AbstractPolicy) -> tuple[int, int]:
    """The values of a policy's memory, and the inputs to follow it on."""
    sensor = tables.sensor
    memories = math.prod(member.num_nodes for member in _members(tables, policy) if isinstance(member, Controller))
    return memories, max(sensor.num_observations + sensor.blind_start, math.prod(sensor.signal.shape[1:]))


def _members(tables: AbstractTabular, policy: AbstractPolicy) -> tuple[AbstractPolicy, ...]:
    fitted, _ = tables.fit(policy)  # The simulation names its faults.
    return cast(Joint, fitted).members if tables.is_game else (fitted,)


@compiled
def habits_of(tables: AbstractTabular, policies: AbstractPolicy, *, remembers: bool) -> Habit:
    """Those of a flat batch of policies with tables, or of profiles over joint actions and observations."""
    habits = over_policies(lambda policy: _habit_of(tables, policy, remembers), policies)()
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), habits)


def _habit_of(tables: AbstractTabular, policy: AbstractPolicy, remembers: bool) -> Habit:
    members = _members(tables, policy)
    sensor = tables.sensor
    observations = np.arange(sensor.num_observations + sensor.blind_start)
    habits = []
    own_observations = tables.split_observation(observations)
    for member, actions, seen in zip(members, tables.seats.actions, own_observations, strict=True):
        own = _of_member(member, actions, remembers=remembers)
        habits.append(own._replace(moves=own.moves[seen]) if tables.is_game else own)
    whole = functools.reduce(_side_by_side, habits)
    return whole._replace(moves=whole.moves[: len(observations)])


def _of_member(fitted: AbstractPolicy, actions: int, *, remembers: bool) -> Habit:
    if not isinstance(fitted, Controller):
        return Habit.memoryless(_plays(cast(Table, fitted), actions))
    plays = _plays(fitted.output, actions)
    signals = fitted.num_observations + 1
    if not remembers:
        return Habit.memoryless(jnp.broadcast_to(plays.any(0), (signals, actions)))
    nodes = fitted.num_nodes
    # Links that read the last action count whatever it was.
    links = _plays(fitted._links, nodes).reshape(nodes, -1, signals, nodes).any(1)
    moves = links.swapaxes(0, 1)[:, :, None, :] & plays.T[None, None]
    return Habit(_plays(fitted.start, nodes)[0], moves)


def _plays(table: Table, choices: int) -> Bool[Array, "rows choices"]:
    """A row with no choice is a fault, which the simulation names. Until then it may make any."""
    uses = jnp.asarray(table.uses(choices))
    return uses | ~uses.any(-1, keepdims=True)


def _side_by_side(one: Habit, two: Habit) -> Habit:
    """Two players as one. The second one's action and memory vary fastest."""
    start = (one.start[:, None] & two.start[None]).ravel()
    moves = one.moves[:, :, None, :, None, :, None] & two.moves[:, None, :, None, :, None, :]
    return Habit(start, moves.reshape(len(moves), len(start), -1, len(start)))
