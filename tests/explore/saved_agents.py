"""The agents whose states are in format-1/, and the transitions that they saw.

The release that wrote format 1 saved each state after `before`, with its values unplanned. resumed.npz holds the
values and sample counts that it reached after `after`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import pacjax as pj


class Place(NamedTuple):
    x: float
    extras: dict


class Case(NamedTuple):
    agent: Callable
    init: Callable
    observe: Callable = lambda states: states
    x64: bool = False


def on_a_line(x, action, y, other_action):
    return jnp.where(action == other_action, abs(x - y), jnp.inf)


def between_places(here, action, there, other_action):
    return on_a_line(here.x, action, there.x, other_action) + abs(here.extras["v"] - there.extras["v"]).sum()


def place(states):
    return Place(states / 2, {"v": np.stack([states % 2, 0 * states], -1), "w": (states > 1,)})


def ring():
    successors = (np.arange(3)[:, None, None] + [[0, 1], [1, 2]]) % 3
    return pj.MDP.from_successors(successors, np.full((3, 2, 2), 0.5), 0.0, 0.5)


def median(k=32, **options):
    return pj.MedianPAC(k, 2, 4.0, 0.01, 0.5, **options)


def sizes(states, **options):
    return lambda agent: agent.init(states, 2, 0.5, **options)


def units(example):
    return lambda agent: agent.init(example, 2, 0.5)


CASES = {
    "counted": Case(median, sizes(3)),
    "counted-accumulating": Case(lambda: median(accumulate=True), sizes(3)),
    "counted-long": Case(lambda: median(1024), sizes(3)),
    "counted-model": Case(median, lambda agent: agent.init(ring())),
    "counted-float64": Case(median, sizes(3), x64=True),
    "listed": Case(median, sizes(70)),
    "listed-accumulating": Case(lambda: median(accumulate=True), sizes(70)),
    "listed-long": Case(lambda: pj.MBIEEB(257, 0.5, 4.0), sizes(1030)),
    "masked": Case(median, sizes(4, mask=[[1, 1]] * 3 + [[0, 1]])),
    "rmax": Case(lambda: pj.RMax(7, 4.0), sizes(3)),
    "random-walk": Case(pj.RandomWalk, sizes(3)),
    "units": Case(lambda: pj.ContinuousMedianPAC(median(), on_a_line, 0.6, 6), units(0.0), lambda states: states / 2),
    "units-long": Case(lambda: pj.ContinuousMedianPAC(median(1024), on_a_line, 0.0, 6), units(0)),
    "units-pytree": Case(
        lambda: pj.ContinuousMedianPAC(median(accumulate=True), between_places, 0.1, 6),
        units(place(np.array(0))),
        place,
    ),
}


def transitions(case, steps):
    """Arithmetic, so that no library's random stream has to stay the same."""
    states, actions = steps * steps // 5 % 3, steps // 2 % 2
    successors = (states + actions + steps // 7 % 2) % 3
    rewards = (steps * 37 % 11 - 5) / 10
    return case.observe(states), actions, rewards, case.observe(successors), np.zeros(len(steps), bool)


def before(case):
    return transitions(case, np.arange(50))


def after(case):
    return transitions(case, np.arange(50, 100))
