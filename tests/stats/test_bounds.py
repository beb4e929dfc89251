"""The confidence bounds alone, on samples whose mean is known."""

import itertools

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import pacjax as pj
from pacjax._base.compiling import compiled
from pacjax._stats.summary import merge, singletons
from pacjax.bounds import Goal, History

TRIALS, DELTA = 4000, 0.2
LEVEL = np.float32(np.log(2 / DELTA))
BOUNDED = [pj.bounds.Betting(), pj.bounds.EmpiricalBernstein(), pj.bounds.Hoeffding()]
ROBUST = [pj.bounds.Catoni(), pj.bounds.MedianOfMeans()]
# Each is a way to draw, the mean, and the standard deviation. All but the last two lie in [-1, 1].
LAWS = {
    "coin": (lambda rng, shape: rng.choice([-1.0, 1.0], shape), 0.0, 1.0),
    "jackpot": (lambda rng, shape: 2.0 * (rng.random(shape) < 0.004) - 1, -0.992, 2 * np.sqrt(0.004 * 0.996)),
    "disaster": (lambda rng, shape: 0.3 - 1.3 * (rng.random(shape) < 0.002), 0.2974, 1.3 * np.sqrt(0.002 * 0.998)),
    "narrow": (lambda rng, shape: rng.uniform(-0.6, -0.5, shape), -0.55, 0.1 / np.sqrt(12)),
    "constant": (lambda rng, shape: np.full(shape, 0.25), 0.25, 0.0),
    "normal": (lambda rng, shape: rng.normal(0.5, 3, shape), 0.5, 3.0),
    "pareto": (lambda rng, shape: rng.pareto(2.2, shape), 1 / 1.2, np.sqrt(2.2 / 0.2) / 1.2),
}


def goal(std, *, n=None, radius=None):
    ones = np.ones(TRIALS, np.float32)
    size = None if n is None else np.float32(n)
    return Goal(LEVEL, low=-ones, high=ones, std=np.float32(std) * ones, n=size, radius=radius and radius * ones)


@compiled
def intervals(bound, samples, aim, rounds):
    """The interval after each round. Trials run along the last axis."""
    history, after = None, []
    for edges in rounds:
        tilt = bound.tilt(history, aim)
        counted = (np.array(edges[:-1])[:, None] <= np.arange(len(samples))) & (
            np.arange(len(samples)) < np.array(edges[1:])[:, None]
        )
        segments = jax.lax.map(lambda mask, tilt=tilt: merge(singletons(samples, mask[:, None], tilt), 0), counted)
        more = History(segments, jax.tree.map(lambda x, like=segments.mean: x + 0 * like, tilt))
        history = more if history is None else jax.tree.map(lambda *xs: jax.numpy.concatenate(xs), history, more)
        after.append(bound.interval(history, aim))
    return after


def fixed(bound, samples, std):
    rounds = tuple(tuple(edges.tolist()) for edges in bound.rounds(len(samples), LEVEL))
    return intervals(bound, samples.astype(np.float32), goal(std, n=len(samples)), rounds)[-1]


def covers(misses):
    """Whether this many misses are plausible at a rate of DELTA."""
    return stats.binom.sf(misses.sum() - 1, TRIALS, DELTA) > 1e-3


def misses(interval, mean, shrink=1.0):
    value, lower, upper = map(np.asarray, interval)
    return (mean < value - shrink * (value - lower) - 1e-6) | (mean > value + shrink * (upper - value) + 1e-6)


@pytest.mark.parametrize("bound", BOUNDED + ROBUST, ids=lambda bound: bound.name)
def test_coverage_and_that_a_narrowed_interval_loses_it(bound):
    for name, (draw, mean, std) in LAWS.items():
        if bound.needs_range and name in ("normal", "pareto"):
            continue
        interval = fixed(bound, draw(np.random.default_rng(0), (500, TRIALS)), std)
        assert misses(interval, mean).mean() <= DELTA, name
        if name == "coin":
            assert not covers(misses(interval, mean, shrink=0.3))


@pytest.mark.parametrize(
    "bound",
    [BOUNDED[0], *(pytest.param(bound, marks=pytest.mark.slow) for bound in (*BOUNDED[1:], ROBUST[0]))],
    ids=lambda bound: bound.name,
)
def test_anytime_bounds_hold_at_every_look(bound):
    edges = 0, 10, 25, 60, 150, 400
    for name in "coin", "jackpot", "disaster":
        draw, mean, std = LAWS[name]
        samples = draw(np.random.default_rng(1), (400, TRIALS)).astype(np.float32)
        looks = intervals(bound, samples, goal(std, radius=0.2), tuple(itertools.pairwise(edges)))
        assert np.any([misses(look, mean) for look in looks], 0).mean() <= DELTA, name


def test_closed_forms():
    samples = LAWS["narrow"][0](np.random.default_rng(2), (500, TRIALS))
    value, lower, upper = fixed(pj.bounds.Hoeffding(), samples, 0.03)
    np.testing.assert_allclose(value, samples.mean(0), rtol=1e-5)
    np.testing.assert_allclose(upper - lower, 4 * np.sqrt(LEVEL / 1000), rtol=1e-5)

    bound = pj.bounds.MedianOfMeans()
    edges = bound.rounds(500, LEVEL)[0]
    blocks = len(edges) - 1
    miss = optimize.brentq(lambda p: stats.binom.sf(blocks // 2, blocks, p) - DELTA / 2, 1e-9, 1)
    value, lower, upper = fixed(bound, samples, 0.03)
    np.testing.assert_allclose(value, np.median([x.mean(0) for x in np.split(samples, edges[1:-1])], 0), rtol=1e-5)
    np.testing.assert_allclose(upper - value, 0.03 * np.sqrt((1 - miss) / miss / (500 // blocks)), rtol=1e-3)


@pytest.mark.parametrize(("law", "slack"), [("coin", 1.001), ("jackpot", 1.001), ("narrow", 1.02)])
def test_betting_from_a_summary_never_beats_the_capital_of_the_samples(law, slack):
    """In a first segment the bet is known: that for a variance of 1/4 on [0, 1]."""
    samples = LAWS[law][0](np.random.default_rng(3), (500, TRIALS))
    lower = intervals(pj.bounds.Betting(), samples.astype(np.float32), goal(1, n=500), ((0, 500),))[0].lower
    for trial in range(20):
        x = (samples[:, trial] + 1) / 2

        def excess(m, x=x):
            return np.log1p(min(np.sqrt(8 * LEVEL / 500), 0.9 / m) * (x - m)).sum() - LEVEL

        limit = optimize.brentq(excess, 1e-12, 1) if excess(1e-12) > 0 else 0
        reach = x.mean() - (float(lower[trial]) + 1) / 2
        assert x.mean() - limit - 1e-6 <= reach <= slack * (x.mean() - limit) + 1e-6


@pytest.mark.slow
def test_betting_is_tightest_and_near_the_normal_interval():
    samples = np.random.default_rng(4).uniform(-0.6, 0.2, (3000, TRIALS))
    widths = [np.mean(upper - lower) for _, lower, upper in (fixed(bound, samples, 1) for bound in BOUNDED)]
    assert widths == sorted(widths)
    assert widths[0] < 1.15 * 2 * np.sqrt(2 * LEVEL / 3000) * 0.8 / np.sqrt(12)


def test_catonis_limits_are_where_the_capital_reaches_the_level():
    """In a first round the centre is 0, and the rate is that for a variance of std^2 + 1."""
    samples = LAWS["normal"][0](np.random.default_rng(5), (500, TRIALS))
    _, lower, upper = intervals(pj.bounds.Catoni(), samples.astype(np.float32), goal(3, n=500), ((0, 500),))[0]
    rate = np.sqrt(2 * LEVEL / (500 * 10))
    for trial in range(10):
        z = rate * samples[:, trial]
        influence = (np.sign(z) * np.log1p(abs(z) + z**2 / 2)).sum()
        for sign, limit in (1, lower[trial]), (-1, upper[trial]):

            def excess(m, sign=sign, influence=influence):
                return sign * (influence - 500 * rate * m) - 500 * rate**2 * (9 + m**2) / 2 - LEVEL

            assert 0 <= sign * (optimize.brentq(excess, -2, 3) - limit) < 1e-4
