"""The best long-run reward a step, by Howard's policy iteration for several closed classes (Puterman, chapter 9).

A round first looks for ways into classes with a higher gain. Failing those, it raises the bias by the rows that keep
the gain.
"""

from typing import NamedTuple

import numpy as np

from pacjax._exact.host import bounds, graphs
from pacjax._exact.host.bounds import Bounds
from pacjax._exact.host.failures import UnconvergedError, unconverged
from pacjax._exact.host.graphs import Route
from pacjax._exact.host.improvement import NOISE, RISE, Settings, first_policy, improve, passed_up, sweeps_in
from pacjax._exact.host.lookahead import Lookahead
from pacjax._exact.host.process import NO_ROW, Policy, Process, StateFloats
from pacjax._exact.host.recurrence import LongRun


class Evaluated(NamedTuple):
    """A policy with its gain and bias."""

    policy: Policy
    gain: StateFloats
    bias: StateFloats
    long_run: LongRun


def optimum(process: Process, settings: Settings) -> tuple[Evaluated, Bounds]:
    """The best policy, and bounds between which lie its gain and the optimal one."""
    toward_best = graphs.route(process, process.reward == process.reward.max())
    policy = np.where(toward_best.policy == NO_ROW, process.greedy(process.reward), toward_best.policy)
    found = _improve(process, toward_best._replace(policy=policy), settings)
    chain = found.long_run.chain
    negated = Evaluated(np.arange(len(policy)), -found.gain, -found.bias, found.long_run)

    def bounds_for(eps: float) -> Bounds:
        rounded = settings._replace(eps=eps)
        return Bounds(-_ceiling(chain.negated(), negated, rounded), _ceiling(process, found, rounded))

    def size() -> StateFloats:
        return found.long_run.mean(np.abs(chain.reward)) + bounds.least_size(process)

    return found, bounds.proved(bounds_for, size, settings.eps)


def _improve(process: Process, start: Route, settings: Settings) -> Evaluated:
    lookahead = None
    policy = start.policy
    best_gain = np.full(process.num_states, -np.inf)
    best_bias = best_gain
    for number in range(settings.max_iterations):
        long_run = LongRun(process.at(policy), settings.max_iterations)
        gain = long_run.mean(long_run.chain.reward)
        bias = long_run.bias(gain)
        found = Evaluated(policy, gain, bias, long_run)
        # Among tied rows, errors can pass for advantages. But a real one raises some gain, or else some bias.
        if (gain - RISE * np.abs(gain) > best_gain).any():
            best_gain = np.maximum(best_gain, gain)
            best_bias = bias
        elif (bias - RISE * np.abs(bias) > best_bias).any():
            best_bias = np.maximum(best_bias, bias)
        else:
            return found

        advantages = passed_up(process, policy, process.advantages(bias), bias, settings.eps * process.gross)
        if gain.min() < gain.max():
            change = process.drift(gain)
            noise = NOISE * process.magnitude(gain)
            advantages[change < change[policy][process.state] - noise] = -np.inf
            if (change > noise).any():
                policy = _toward_higher_gains(process, found, settings)
        if (policy == found.policy).all() and advantages.max() > 0:
            lookahead = lookahead or Lookahead(process, start.depth)
            policy = lookahead.improved(policy, bias, advantages, sweeps_in(number, process, long_run.equations))
        if (policy == found.policy).all():
            return found
    raise UnconvergedError(unconverged(settings.max_iterations))


def _toward_higher_gains(process: Process, found: Evaluated, settings: Settings) -> Policy:
    """The best way among the policy's classes. It is the optimum of a game that pays a state's gain for stopping."""
    rows = len(process.state)
    stopping = process.paying(np.zeros(rows)).with_stops(np.arange(process.num_states), found.gain)
    prizes = np.concatenate([np.zeros(rows, bool), found.gain == found.gain.max()])
    best = improve(stopping, first_policy(stopping, prizes), settings)
    is_higher = (best.policy < rows) & (best.values > found.gain + 4 * NOISE * np.abs(found.gain))
    return np.where(is_higher, best.policy, found.policy)


def _ceiling(process: Process, found: Evaluated, settings: Settings) -> StateFloats:
    """Upper bounds on the optimal gains.

    Adding the drift of any function to the rewards changes no gain. With that of the bias, the rewards of the best
    rows become level with their gain. No closed class then gains more than the highest of its levels.
    """
    levels = process.advantages(found.bias) + bounds.room(process, found.bias, settings.eps)
    everywhere = np.full_like(found.gain, levels.max())
    if bounds.is_close(everywhere, found.gain):
        return everywhere

    rows = np.flatnonzero(graphs.repeatable(process, np.ones(len(levels), bool)))
    states = process.state[rows]
    if not bounds.is_close(np.maximum(levels[rows], found.gain[states]), found.gain[states]):
        # States with a huge bias have rough levels, but may seldom be visited. A second bias levels them again.
        rough = process.paying(levels)
        try:
            bias = _improve(rough, Route(found.policy), settings).bias
        except UnconvergedError:
            return everywhere
        levels = rough.advantages(bias) + bounds.room(rough, bias, 0.0)
    everywhere = np.full_like(found.gain, levels[rows].max())
    if bounds.is_close(everywhere, found.gain):
        return everywhere

    # Which classes can be reached, and how surely, is a question of total reward.
    stopping = process.paying(np.zeros_like(levels)).with_stops(states, levels[rows])
    stop_rows = len(levels) + np.searchsorted(rows, found.policy)
    policy = np.where(found.long_run.classes == graphs.TRANSIENT, found.policy, stop_rows)
    return np.minimum(everywhere, bounds.ceiling(stopping, Route(policy), found.gain, settings))
