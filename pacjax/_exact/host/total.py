"""The total reward until the end, of a chain or of the best policy.

An episode may also go on for ever and collect nothing more. That is worth 0, and is treated as one more way to end.
"""

import math
from typing import NamedTuple

import numpy as np

from pacjax._exact.host import bounds, graphs
from pacjax._exact.host.bounds import Bounds
from pacjax._exact.host.failures import EndlessError, UnconvergedError
from pacjax._exact.host.graphs import Route
from pacjax._exact.host.improvement import RISE, Improved, Settings, first_policy, improve
from pacjax._exact.host.linear import Equations
from pacjax._exact.host.process import NO_ROW, Policy, Process, RowFlags, StateFlags, StateFloats
from pacjax._exact.host.reduction import Reduction

_MOST_JUMPS = 2**31
"""Over more moves than this, the small residuals that an iteration leaves could add up."""
_TIE = 64
"""In units of an advantage's rounding, which adds up along a path."""


class Totals:
    """The totals of one chain, from which an episode need not end."""

    def __init__(self, chain: Process, max_iterations: int) -> None:
        is_cycling = np.zeros(chain.num_states, bool)
        if not graphs.reaching(chain, chain.ending > 0).all():
            is_cycling = graphs.closed_classes(chain) != graphs.TRANSIENT
        self.is_endless: StateFlags = graphs.reaching(chain, is_cycling & (chain.reward != 0))
        """Whether rewards may keep coming for ever."""
        self.is_idle = is_cycling | self.is_endless
        self.equations = Equations(chain.stopped_at(self.is_idle), max_iterations)

    def values(self, reward: StateFloats) -> StateFloats:
        """The totals of these rewards. They are 0 in closed classes, and where the chain's own are endless."""
        reward = np.where(self.is_idle, 0, reward)
        equations = self.equations
        values = equations.solve(reward)
        if equations.is_direct or equations.solve(equations.chain.leaving).max() <= _MOST_JUMPS:
            return values
        return Reduction(equations.chain).solve(reward)

    def visits(self, start: StateFloats) -> StateFloats:
        """The transpose of `values`."""
        return np.where(self.is_idle, 0, self.equations.visits(np.where(self.is_idle, 0, start)))


class Optimum(NamedTuple):
    """The best policy. Its values, and those of the optimum, lie within the bounds."""

    policy: Policy
    values: StateFloats
    bounds: Bounds


def discounted_optimum(process: Process, settings: Settings) -> Improved:
    """The optimum where every step may be the last."""
    return improve(process, Route(process.greedy(process.reward)), settings, np.zeros_like(process.reward))


def optimum(process: Process, settings: Settings) -> Optimum:
    """The optimum from every state. It raises if any is infinite or undefined."""
    rest = _resting_rows(process)
    may_rest = rest != NO_ROW
    stoppable = process.with_stops(np.flatnonzero(may_rest))
    start = _start(stoppable)
    found = improve(stoppable, start, settings)
    has_choices = len(process.state) > process.num_states
    try:
        values, limits = found.values, _proved(stoppable, start, found, settings)
    except UnconvergedError:
        if has_choices:
            raise
        values, limits = _without_residuals(found.equations.chain, settings.eps)
    # Where resting is as good as anything, all rest. Otherwise some might lead back to those that do.
    rests = may_rest & ((values <= 0) | (found.policy >= len(process.state)))
    return Optimum(np.where(rests, rest, found.policy), values, limits)


def _resting_rows(process: Process) -> Policy:
    """Wherever it can be best to collect nothing more, a row that does so. Elsewhere `NO_ROW`."""
    if process.reward.min() >= 0:
        return process.first(~graphs.reaching(process, process.reward > 0)[process.state])
    return process.first(graphs.sustainable(process, process.reward == 0))


def _start(process: Process) -> Route:
    """A policy that surely ends."""
    if process.ending.all():
        return Route(process.greedy(process.reward))
    # Only news of rare rewards has far to travel.
    is_paid = process.best(process.reward) > 0
    prizes = (process.reward == process.reward.max()) & is_paid.any() & (is_paid.mean() <= 0.5)
    start = first_policy(process, prizes)
    is_trapped = start.policy == NO_ROW
    if not is_trapped.any():
        return start
    # No row leads out of the trap, so any policy has a closed class in it.
    is_cycling = graphs.closed_classes(process.at(process.greedy(process.reward))) != graphs.TRANSIENT
    rewards = process.reward[is_trapped[process.state]]
    kind = "infinite or undefined" if rewards.min() < 0 < rewards.max() else "infinite"
    reason = f"{kind}: from there no policy ends the episode, or comes to rest where nothing is paid"
    raise EndlessError(int((is_trapped & is_cycling).argmax()), reason)


def _proved(process: Process, start: Route, found: Improved, settings: Settings) -> Bounds:
    offsetting = _offsetting_rows(process, found.values, settings.eps)
    final = start._replace(policy=found.policy)

    def bounds_for(eps: float) -> Bounds:
        return bounds.total_bounds(process, final, found.values, offsetting, settings._replace(eps=eps))

    def size() -> StateFloats:
        return found.equations.solve(np.abs(process.reward[found.policy])) + bounds.least_size(process)

    return bounds.proved(bounds_for, size, settings.eps)


def _offsetting_rows(process: Process, values: StateFloats, eps: float) -> RowFlags:
    """The rows of cycles whose gains and losses offset each other, as under reward shaping.

    A policy that stays in one has a sum with no limit. That does no harm if the sum never passes what leaving earns.
    """
    going_on = process.reward[process.ending == 0]
    if not going_on.min(initial=0) < 0 < going_on.max(initial=0):
        return np.zeros(len(process.state), bool)
    rounding = _TIE * bounds.room(process, values, eps) + RISE * np.abs(values)[process.state]
    tied = graphs.repeatable(process, process.advantages(values) >= -rounding)
    component = graphs.components(process, tied[process.move_rows])[process.state]
    offsetting = tied & np.isin(component, component[tied & (process.reward > 0)])
    # Up to any step, the policy has collected the value of its first state less that of its last.
    outdoes_leaving = offsetting & (values[process.state] < -rounding)
    if outdoes_leaving.any():
        reason = "undefined: a policy can cycle there for ever through gains and losses that offset each other"
        raise EndlessError(int(process.state[outdoes_leaving.argmax()]), reason)
    return offsetting


def _without_residuals(chain: Process, eps: float) -> tuple[StateFloats, Bounds]:
    """Values and bounds that hold however long a chain takes to end.

    By the matrix-tree theorem, an expected number of visits is a ratio of sums of products of as many chances as there
    are states. So it is moved by no more than twice that many of their relative errors. Each round of elimination
    adds to these only its own rounding.
    """
    reduction = Reduction(chain)
    states = chain.num_states
    values = reduction.solve(chain.reward)
    each = 3 * eps + reduction.rounding
    error = math.expm1((2 * states + 2) * each) * reduction.solve(np.maximum(chain.gross, np.abs(chain.reward)))
    return values, Bounds(values - error, values + error)
