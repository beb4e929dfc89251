"""Policy iteration for the total reward, among the policies that surely end.

It starts with such a policy, and changes a choice only for one that is strictly better. So it never enters an idle
cycle that ties with progress. If it closes a cycle at all, that cycle gains without limit.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from pacjax._exact.host import graphs
from pacjax._exact.host.failures import EndlessError, UnconvergedError, unconverged
from pacjax._exact.host.graphs import Route
from pacjax._exact.host.linear import Equations
from pacjax._exact.host.lookahead import Lookahead
from pacjax._exact.host.process import NO_ROW, Policy, Process, RowFlags, RowFloats, StateFloats
from pacjax._exact.host.recurrence import LongRun
from pacjax._models.mdp import MDP

NOISE = 2.0**-46
"""The share of a value by which its evaluation may be off."""
RISE = 2.0**-42
"""The share of a value by which a real improvement raises it, somewhere."""
_ROUGH_ROUNDS = 12


class Settings(NamedTuple):
    """What all the solvers on the host need to know."""

    max_iterations: int
    eps: float
    """That of the floats in which the model's tables are held."""

    @classmethod
    def of(cls, mdp: MDP, max_iterations: int) -> "Settings":
        return cls(max_iterations, float(np.finfo(mdp.probability.dtype).eps))


class Improved(NamedTuple):
    """A policy that surely ends, and cannot be improved."""

    policy: Policy
    values: StateFloats
    equations: Equations


def first_policy(process: Process, prizes: RowFlags) -> Route:
    """A policy that heads for the prizes where it can, and surely ends. With `NO_ROW` anywhere, there is none."""
    ends = process.ending > 0
    if not prizes.any():
        return graphs.route(process, ends)
    toward_prizes = graphs.route(process, prizes)
    policy = toward_prizes.policy
    chosen = process.at(policy[policy != NO_ROW])
    may_end = graphs.reaching(chosen, chosen.ending > 0)
    if may_end.all():
        return toward_prizes
    return toward_prizes._replace(policy=np.where(may_end, policy, graphs.route(process, ends).policy))


def improve(process: Process, start: Route, settings: Settings, tolerance: RowFloats | None = None) -> Improved:
    """Go on until no row has an advantage above its tolerance: by default, the rounding of its reward."""
    if tolerance is None:
        tolerance = settings.eps * process.gross
    always_ends = process.ending.all()
    lookahead = None
    policy = start.policy
    chain = process.at(policy)
    equations = Equations(chain, settings.max_iterations)
    values = None
    reached = np.full(process.num_states, -np.inf)
    is_near = len(process.state) == process.num_states

    for number in range(settings.max_iterations):
        values = equations.solve(chain.reward, values, rough=not is_near and number < _ROUGH_ROUNDS)
        is_accurate = equations.is_direct or is_near or number >= _ROUGH_ROUNDS
        # Among tied rows, errors in the values can pass for advantages. But a real one raises some value.
        if is_accurate and not (values - RISE * np.abs(values) > reached).any():
            return Improved(policy, values, equations)
        if is_accurate:
            reached = np.maximum(reached, values)

        drift = process.drift(values) if is_accurate else process.rough_drift(values)
        advantages = passed_up(process, policy, process.reward + drift, values, tolerance)
        better = policy
        if advantages.max() > 0:
            lookahead = lookahead or Lookahead(process, start.depth)
            better = lookahead.improved(policy, values, advantages, sweeps_in(number, process, equations))
        if not always_ends and (better != policy).any():
            better = _without_cycles(process, better, policy, settings)

        changes = np.count_nonzero(better != policy)
        if is_accurate and not changes:
            return Improved(policy, values, equations)
        is_near = is_near or not changes
        if changes:
            policy = better
            chain = process.at(policy)
            equations = Equations(chain, settings.max_iterations)
    raise UnconvergedError(unconverged(settings.max_iterations))


def passed_up(
    process: Process, policy: Policy, scores: RowFloats, values: StateFloats, tolerance: RowFloats
) -> RowFloats:
    """By how much each row is surely better than the policy's, for `scores` that were computed from `values`."""
    noise = NOISE * process.magnitude(values) + np.finfo(float).tiny / NOISE
    advantages = (scores - noise - tolerance) - (scores + noise)[policy][process.state]
    advantages[policy] = 0
    return advantages


def sweeps_in(number: int, process: Process, equations: Equations) -> int:
    """About as many sweeps as an evaluation costs, and more once several rounds have not sufficed."""
    if equations.factors is not None:
        return max(8, 64 * equations.factors.entries // (process.moves.nnz + 4 * len(process.state))) << min(number, 5)
    return 4 << min(max(number - 4, 0), 8)


def _without_cycles(process: Process, better: Policy, policy: Policy, settings: Settings) -> Policy:
    """The better policy, less any cycles that only rounding has closed. A cycle that really gains is an error."""
    while True:
        chain = process.at(better)
        if graphs.reaching(chain, chain.ending > 0).all():
            return better
        is_cycling = graphs.closed_classes(chain) != graphs.TRANSIENT
        if (chain.reward[is_cycling] > 0).any():
            cycles = dataclasses.replace(chain.stopped_at(~is_cycling), ending=np.zeros(len(policy)))
            long_run = LongRun(cycles, settings.max_iterations)
            rounding = 4 * settings.eps * chain.gross + RISE * np.abs(chain.reward)
            gains = is_cycling & (long_run.mean(chain.reward - rounding) > 0)
            if gains.any():
                raise EndlessError(int(gains.argmax()), "infinite: a policy can cycle there for ever, and keep gaining")
        better = np.where(is_cycling, policy, better)
