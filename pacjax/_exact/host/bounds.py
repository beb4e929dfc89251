"""Proved bounds on a total reward.

If `reward + drift(upper) <= 0` in every row, then no policy that ends earns more than `upper`. So a bound is guessed,
and then checked row by row, with room for the rounding of the tables and of the check. How the guess was made does not
matter. A lower bound is the same thing for one policy's chain, with the rewards negated.

The guess is `values + excess`. The least excess that passes is the optimum of the process whose rewards are the
advantages, plus that room. On a cycle of tied rows this would be infinite, so such states are first merged. Moving
freely among them can only raise the optimum.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pacjax._exact.host import graphs
from pacjax._exact.host.failures import TOO_RARE, EndlessError, UnconvergedError
from pacjax._exact.host.graphs import Route
from pacjax._exact.host.improvement import RISE, Settings, improve
from pacjax._exact.host.process import MoveFlags, Policy, Process, RowFlags, RowFloats, StateFloats, StateIntegers

_EPS = float(np.finfo(float).eps)
_ACCURACY = 1e-4
"""The share of a value within which it must be proved."""
_CLOSE_ENOUGH = 1e-5
"""A bound within this share of the value is not worth improving."""
_OF_SOME_USE = 1e-3
_UNDERFLOW = 2.0**-900
_ATTEMPTS = 3
_PLATEAUS = (2.0**-47, 2.0**-38, 2.0**-28)
"""Shares of a value within which its neighbours count as level with it. They are tried in turn."""


class Bounds(NamedTuple):
    """Limits on each state's value."""

    lower: StateFloats
    upper: StateFloats


def proved(bounds_for: Callable[[float], Bounds], size: Callable[[], StateFloats], eps: float) -> Bounds:
    """Bounds that allow for tables rounded to `eps`. It raises unless the values are accurate for the tables as held.

    `size` gives what the values would be if no rewards offset each other.
    """

    def is_tight(bounds: Bounds) -> bool:
        width = bounds.upper - bounds.lower
        if not np.isfinite(width).all():
            return False
        if (width <= _ACCURACY * np.abs(bounds.lower)).all():
            return True
        sizes = size()
        return bool((width <= _ACCURACY * (sizes + _CLOSE_ENOUGH * sizes.max())).all())

    bounds = bounds_for(eps)
    # In a long, fair game the rounding of the odds does move the value, and the bounds are rightly wide.
    if is_tight(bounds) or (eps > _EPS and is_tight(bounds_for(0.0))):
        return bounds
    raise UnconvergedError(TOO_RARE)


def least_size(process: Process) -> float:
    """A size below which a value is as good as zero. Ties can keep a bound from closing on zero itself."""
    return RISE * float(np.abs(process.reward).max())


def is_close(bound: StateFloats, values: StateFloats, share: float = _CLOSE_ENOUGH) -> bool:
    """Whether the bound is within this share of each value."""
    return bool((np.abs(bound - values) <= share * np.abs(values) + math.sqrt(_UNDERFLOW)).all())


def room(process: Process, values: StateFloats, eps: float) -> RowFloats:
    """The most by which rounding has moved each advantage: that of the tables to `eps`, and that of its own sum."""
    terms = np.diff(process.moves.indptr) + 4
    size = np.maximum(process.gross, np.abs(process.reward)) + process.turnover(values)
    return (3 * eps + terms * _EPS) * size


def total_bounds(
    process: Process, start: Route, values: StateFloats, offsetting: RowFlags, settings: Settings
) -> Bounds:
    """Bounds on the optimum. The lower ones are also bounds on the value of the policy of `start`."""
    own = start._replace(policy=np.arange(process.num_states))
    lower = -ceiling(process.at(start.policy).negated(), own, -values, settings)
    return Bounds(lower, ceiling(process, start, values, settings, offsetting))


def ceiling(
    process: Process, start: Route, values: StateFloats, settings: Settings, offsetting: RowFlags | None = None
) -> StateFloats:
    """Upper bounds on the optimum, near `values` if those are near it; `inf` if none could be proved.

    The policy of `start` must surely end. Cycles of `offsetting` rows are taken to pay exactly nothing.
    """
    upper = _in_proportion(process, values, settings.eps)
    if is_close(upper, values):
        return upper
    if offsetting is None:
        offsetting = np.zeros(len(process.state), bool)
    for links in _level_moves(process, values):
        plateau = graphs.groups(process, links)
        highest = np.full(plateau.max() + 1, -np.inf)
        np.maximum.at(highest, plateau, values)
        flat = highest[plateau]

        group = graphs.groups(process, links | offsetting[process.move_rows]) if offsetting.any() else plateau
        margin = room(process, flat, settings.eps)
        gains = np.where(offsetting, 0, process.advantages(flat) + margin)
        with contextlib.suppress(EndlessError, UnconvergedError):
            excess = _excess(process.paying(gains), start, group, margin, settings)
            upper = np.minimum(upper, flat + excess + _EPS * np.abs(flat))
        if is_close(upper, values, _OF_SOME_USE):
            break
    return upper


def _in_proportion(process: Process, values: StateFloats, eps: float) -> StateFloats:
    """Try an excess in proportion to the values. That passes if every step costs something, or every step pays."""
    sizes = np.abs(values)
    margin = room(process, values, eps)
    gains = process.advantages(values) + margin
    fall = -process.drift(sizes) - margin
    needs_fall = gains > 0
    if (fall[needs_fall] > 0).all():
        share = (1 + 8 * _EPS) * (gains[needs_fall] / fall[needs_fall]).max(initial=0)
        if (gains <= share * fall).all():
            return values + (share + _EPS) * sizes
    return np.full_like(values, np.inf)


def _level_moves(process: Process, values: StateFloats) -> Iterator[MoveFlags]:
    """Ever more moves along which to merge states, beginning with those of the idle cycles.

    Tied rows that are no cycle may still hold a policy for so long that the room adds up. Merging their states cures
    that, but lets a policy try a remote chance again and again. So it comes second.
    """
    is_free = process.reward == 0
    links = graphs.repeatable(process, is_free)[process.move_rows]
    yield links
    for level in _PLATEAUS:
        is_level = np.abs(process.changes(values)) < level * np.abs(values)[process.move_sources]
        further = is_level & is_free[process.move_rows] & ~links
        if further.any():
            links = links | further
            yield links


def _excess(process: Process, start: Route, group: StateIntegers, margin: RowFloats, settings: Settings) -> StateFloats:
    """Values, the same within each group, that no row of this process can raise."""
    if group.max() + 1 < process.num_states:
        process = process.merged(group)
        start = _way_out(process, start.policy)
    is_moving = process.leaving > 0
    for _ in range(_ATTEMPTS):
        # Paid a margin more than is asked, policy iteration may pass up half of it.
        found = improve(process.paying(process.reward + is_moving * margin), start, settings, margin / 2)
        own_room = room(process, found.values, settings.eps)
        if (process.advantages(found.values) + own_room <= 0).all():
            return found.values[group]
        start = start._replace(policy=found.policy)
        margin = margin + 4 * (own_room + RISE * process.magnitude(found.values)) + _UNDERFLOW
    raise UnconvergedError(TOO_RARE)


def _way_out(merged: Process, policy: Policy) -> Route:
    """A policy for the groups that surely ends, from the rows of one for the states that does."""
    own = merged.at(policy).paying(np.zeros(len(policy)))
    route = graphs.route(own, own.ending > 0)
    return route._replace(policy=policy[route.policy])
