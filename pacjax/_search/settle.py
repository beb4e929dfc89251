"""Choosing the best policy by any measure, just inside its constraints, on scenarios that none was trained on.

A step of training has too few scenarios to tell where a limit lies, or what a tail holds, so the restarts end scattered
about the optimum. Here a short list of them is bred and judged twice over: many candidates on some scenarios, and then
a few on many. The first stage cannot place a limit finely, so its list spans all the places where the limit may be.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray

from pacjax._base.checks import Fault, find, raise_faults, real_dtype
from pacjax._base.compiling import compiled
from pacjax._measures.aim import Aim
from pacjax._measures.interface import Constraint
from pacjax._objectives.totals import Totals
from pacjax._search.choice import NOT_FINITE, Contest, Winner, candidates
from pacjax._search.estimates import linearised, totals_of
from pacjax._search.form import Form, Parameters
from pacjax._search.supply import Stream

T = TypeVar("T")

_RUNGS = np.array([0, 3, 0.3, -0.3, 0.7, -0.7, 1.1, -1.1, 1.6, -1.6, 2.2, -2.2, -3, 4, 7, 12])
"""Each place on the short list asks for the search's margin and this many of its own stage's standard errors."""
_FEWEST_TRIALS = 48


class _Rounds(NamedTuple):
    """How long a stage goes on. It takes more than the fewest only if training ended far outside a limit."""

    fewest: int
    most: int
    safe_places: int
    """It may end once this many places at the head of the list have the safety that they ask for."""


_ROUGH = _Rounds(fewest=4, most=16, safe_places=2)
_FINE = _Rounds(fewest=2, most=5, safe_places=1)


class _Pool(NamedTuple):
    parameters: Parameters
    is_start: Bool[Array, " candidates"]


class _Scores(NamedTuple):
    gain: Float[Array, " candidates"]
    """`-inf` for a candidate with an estimate that is not finite."""
    safety: Float[Array, " candidates"]
    """How far it is inside its tightest limit, in standard deviations of one scenario."""
    nearness: Float[Array, " candidates"]
    """The same in tolerances, which ranks those that are far outside too."""


class _Judged(NamedTuple):
    pool: _Pool
    scores: _Scores


class _Sizes(NamedTuple):
    """The scenarios of each stage."""

    rough: int
    fine: int


def settled(contest: Contest, aim: Aim, trained: Parameters, visited: Parameters) -> Winner:
    """The best policy near those that the restarts ended at or `visited`. If none is safe, the nearest."""
    assert contest.horizon is not None
    fine = contest.parts.validation_n(contest.n)
    sizes = _Sizes(rough=min(fine, max(fine // 12, 4 * contest.n)), fine=fine)
    margin = contest.parts.margin(contest.n, contest.horizon)
    return raise_faults(*_settled(contest, aim, trained, visited, sizes, margin))


@compiled
def _settled(
    contest: Contest, aim: Aim, trained: Parameters, visited: Parameters, sizes: _Sizes, margin: float
) -> tuple[Winner, list[Fault]]:
    form = contest.form
    known = _joined(candidates(form, trained), visited)
    count = len(known[0])
    pool = _Pool(known, jnp.arange(count) < len(form.given[0]))
    # One split for all, since each takes long to compile.
    keys = jax.random.split(Stream.SETTLING.key(contest.seed), 3 + _ROUGH.most + _FINE.most)
    first_key, rough_keys, fine_keys = keys[0], keys[1 : 2 + _ROUGH.most], keys[2 + _ROUGH.most :]
    if count < _FEWEST_TRIALS:
        pool = _joined(pool, _bred(form, first_key, trained, known, _FEWEST_TRIALS - count))

    def stage(pool: _Pool, keys: Key[Array, " keys"], n: int, rounds: _Rounds) -> _Judged:
        """The first key is for the scenarios, and each other for a round."""
        assert contest.horizon is not None
        scenarios = contest.parts.validation.first(keys[0], n, contest.horizon)
        wanted = jnp.asarray(margin + _RUNGS / math.sqrt(n), real_dtype())

        def judge(trials: _Pool) -> _Judged:
            policies = form.build(trials.parameters, trials.is_start.shape, form.must_harden)
            return _Judged(trials, _scores(aim, totals_of(contest.model, policies, scenarios)))

        def breed(number: Int[Array, ""], parents: _Pool) -> _Pool:
            return _bred(form, keys[1 + number], parents.parameters, known, len(pool.is_start))

        return _evolved(pool, judge, breed, wanted, rounds)

    pool, _ = stage(pool, rough_keys, sizes.rough, _ROUGH)
    pool, scores = stage(pool, fine_keys, sizes.fine, _FINE)
    policy = form.build([array[0] for array in pool.parameters], (), form.must_harden)
    return Winner(policy, improved=~pool.is_start[0]), [find(~jnp.isfinite(scores.gain[0]), NOT_FINITE)]


class _Progress(NamedTuple):
    rounds: Int[Array, ""]
    kept: _Judged
    trials: _Pool


def _evolved(
    first: _Pool,
    judge: Callable[[_Pool], _Judged],
    breed: Callable[[Int[Array, ""], _Pool], _Pool],
    wanted: Float[Array, " places"],
    rounds: _Rounds,
) -> _Judged:
    """The short list after some rounds: judge the trials, keep the best so far, and breed from those."""

    def goes_on(progress: _Progress) -> Bool[Array, ""]:
        is_safe = (progress.kept.scores.safety >= wanted)[: rounds.safe_places].all()
        return progress.rounds < jnp.where(is_safe, rounds.fewest, rounds.most)

    def one_round(progress: _Progress) -> _Progress:
        judged = _joined(progress.kept, judge(progress.trials))
        places = _short_list(judged.scores, wanted)
        kept = jax.tree.map(lambda x: x[places], judged)
        return _Progress(progress.rounds + 1, kept, breed(progress.rounds, kept.pool))

    worst = jnp.full_like(wanted, -jnp.inf)
    nobody = _Judged(jax.tree.map(lambda x: x[: len(wanted)], first), _Scores(worst, worst, worst))
    return jax.lax.while_loop(goes_on, one_round, _Progress(jnp.zeros((), jnp.int32), nobody, first)).kept


def _scores(aim: Aim, totals: Totals) -> _Scores:
    gain = aim.sign * linearised(aim.measure, totals).mean(-1)
    safety = nearness = jnp.full_like(gain, jnp.inf)
    for constraint in aim.constraints:
        margins = jnp.asarray(constraint.margin(linearised(constraint.measure, totals)))
        safety = jnp.minimum(safety, _safety(constraint, totals, margins))
        nearness = jnp.minimum(nearness, margins.mean(-1) / constraint.tolerance)
    is_sound = jnp.isfinite(gain) & ~jnp.isnan(safety) & ~jnp.isnan(nearness)
    return _Scores(*(jnp.where(is_sound, score, -jnp.inf).astype(gain.dtype) for score in (gain, safety, nearness)))


def _safety(constraint: Constraint, totals: Totals, margins: Float[Array, "P n"]) -> Float[Array, " P"]:
    # The exact slack, where there is one, also tells how safely a whole number equals its limit.
    slack = constraint.slack(totals)
    slack = margins if slack is None else jnp.asarray(slack)
    mean = slack.mean(-1)
    spread = slack.std(-1)
    return jnp.where((mean == 0) & (spread == 0), jnp.inf, mean / spread)


def _short_list(scores: _Scores, wanted: Float[Array, " places"]) -> Int[Array, " places"]:
    """For each safety in turn, the best candidate that has it and is not yet listed; or else the nearest."""

    def pick(is_free: Bool[Array, " candidates"], safety: Float[Array, ""]) -> tuple[Array, Array]:
        is_safe = is_free & (scores.safety >= safety)
        is_nearest = is_free & (scores.nearness == scores.nearness.max(where=is_free, initial=-jnp.inf))
        place = jnp.where(jnp.where(is_safe.any(), is_safe, is_nearest), scores.gain, -jnp.inf).argmax()
        return is_free.at[place].set(False), place

    _, places = jax.lax.scan(pick, jnp.ones(len(scores.gain), bool), wanted)
    return places


def _bred(form: Form, key: PRNGKeyArray, parents: Parameters, known: Parameters, count: int) -> _Pool:
    """New candidates near the parents, and most often near the first of them.

    Most take a step along the difference of two others, as in differential evolution. Such steps follow a limit or
    cross it, whatever the number of parameters. The rest take a random step, which can reach a new whole number.
    """
    widths = [array[0].size for array in parents]
    uniforms = jax.random.uniform(key, (5 + sum(widths), count), real_dtype())
    choices, *noises = jnp.split(uniforms, np.cumsum([5, *widths[:-1]]))
    of_parent, of_first, of_second, of_size, of_kind = choices
    parent = (of_parent**2 * len(parents[0])).astype(jnp.int32)
    # A third of the steps are between parents, a third between what training found, and a third at random.
    is_random = of_kind < 1 / 3
    offset = jnp.where(of_kind < 2 / 3, 0, len(parents[0]))
    among = jnp.where(of_kind < 2 / 3, len(parents[0]), len(known[0]))
    first = offset + (of_first * among).astype(jnp.int32)
    second = offset + (of_second * among).astype(jnp.int32)

    children = []
    for noise, own, others, is_whole in zip(noises, parents, known, form.are_integers, strict=True):
        axes = tuple(range(1, own.ndim))
        size = jnp.expand_dims(of_size, axes)
        both = jnp.concatenate([own, others])
        along = (both[first] - both[second]) * 2 * 32.0 ** (size - 1)
        reach = jnp.abs(own[parent]) * 0.3 * 50.0 ** (size - 1)
        if is_whole:
            reach = jnp.maximum(reach, 1.4)
        at_random = reach * (2 * noise.T.reshape(reach.shape) - 1)
        step = jnp.where(jnp.expand_dims(is_random, axes), at_random, along)
        # The logits of a greedy table are infinite.
        children.append(own[parent] + jnp.where(jnp.isfinite(step), step, 0))
    return _Pool(children, jnp.zeros(count, bool))


def _joined(first: T, second: T) -> T:
    return jax.tree.map(lambda x, y: jnp.concatenate([x, y]), first, second)
