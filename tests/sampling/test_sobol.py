import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, problem, random_policies
from scipy import stats

import pacjax as pj
from pacjax._sampling.directions import directions
from pacjax._sampling.hashing import RESET
from pacjax._sampling.sobol import Sobol
from pacjax.policies import Function, Tabular

SEED = np.array([1, 2], np.uint32)
STEPS = np.array([RESET, *range(24), 254, 255, 256, 511, 512, 2**31 - 2], np.uint32)


def words(i, t=STEPS, policy_draws=2, model_draws=5, seed=SEED):
    """With axes (draws, scenarios, steps), the model's first."""
    policy, model = Sobol().noise(jnp.asarray(seed), jnp.asarray(i)[:, None], jnp.asarray(t), policy_draws, model_draws)
    return jnp.concatenate([model, policy])


@pytest.fixture(scope="module")
def table():
    return np.asarray(words(np.arange(4096, dtype=np.uint32)))


def quality(x, y):
    """The least t for which 2^m pairs of words are a (t, m, 2)-net: each box of volume 2^(t - m) has its share."""
    m = len(x).bit_length() - 1
    x, y = x.astype(np.uint64), y.astype(np.uint64)
    for t in range(m + 1):
        boxes = [(x >> (32 - k) << (m - t - k) | y >> (32 - m + t + k)).astype(int) for k in range(m - t + 1)]
        if all((np.bincount(box, minlength=2 ** (m - t)) == 2**t).all() for box in boxes):
            return t


def test_every_word_is_stratified_in_every_aligned_run_of_a_replicate(table):
    for m in range(1, 9):
        runs = table[:, 5::16].reshape(7, -1, 2**m, len(STEPS))
        assert (np.sort(runs >> (32 - m), 2) == np.arange(2**m)[:, None]).all()


def test_nearby_steps_make_nets_as_good_as_those_of_scipy(table):
    theirs = (stats.qmc.Sobol(24, scramble=False, bits=32).random_base2(8) * 2**32).astype(np.uint32)
    ours = table[0, 3::16]
    pairs = [(t, t + lag) for t in range(20) for lag in (1, 2, 3)]
    our_t, their_t = (np.array([quality(x[:, a], x[:, b]) for a, b in pairs]) for x in (ours, theirs))
    assert our_t.mean() <= their_t.mean()
    assert our_t.max() <= their_t.max()


def test_the_direction_numbers_never_change():
    """Users' trajectories depend on them."""
    assert [int(directions(slot).sum(dtype=np.uint64)) for slot in range(4)] == [
        1646380522489,
        1636207293794,
        1642217627863,
        1664848079374,
    ]


@pytest.mark.slow
def test_a_word_depends_only_on_its_own_place_whatever_the_precision(table):
    some = np.array([4095, 17, 0], np.uint32)
    with jax.enable_x64():
        np.testing.assert_array_equal(words(some, STEPS[3:6], 1, 2), table[[0, 1, 5]][:, some, 3:6])


@pytest.mark.slow
def test_late_points_are_stratified_too():
    late = np.asarray(words(np.arange(2**31 - 4096, 2**31, dtype=np.uint32)))
    assert (np.sort(late[:, ::16] >> 24, 1) == np.arange(256)[:, None]).all()
    many = np.asarray(words(16 * np.arange(2**16, dtype=np.uint32), STEPS[:3], 0, 1))
    assert (np.sort(many >> 16, 1) == np.arange(2**16)[:, None]).all()


@pytest.mark.slow
def test_a_scenarios_words_are_uniform_and_independent_and_so_are_replicates():
    seeds = np.random.default_rng(0).integers(2**32, size=(8000, 2), dtype=np.uint32)
    steps = np.array([RESET, 0, 1, 256, 257], np.uint32)
    drawn = np.asarray(jax.vmap(lambda seed: words(np.array([0, 1, 34], np.uint32), steps, seed=seed))(seeds))
    drawn = drawn.reshape(len(seeds), -1)
    for digits in drawn >> 28, drawn & 15:
        assert min(stats.chisquare(np.bincount(column.astype(int))).pvalue for column in digits.T) > 1e-5
        correlations = np.corrcoef(digits.T) - np.eye(digits.shape[1])
        assert np.abs(correlations).max() < 5 / np.sqrt(len(seeds))


def waiting_room(steps):
    """Lindley's recursion, which takes two words a step."""

    def step(wait, speed, u):
        wait = jnp.maximum(wait - jnp.log(u[0]) / speed + jnp.log(u[1]), 0)
        return wait, wait

    return pj.Simulator(lambda u: u[0], step, 0.9, noise=2, time_limit=steps)


def over_keys(model, policy, key, keys, n):
    results = jax.jit(jax.vmap(lambda key: pj.evaluate(model, policy, pj.Scenarios(key, n, sobol=True))))
    result = results(jax.random.split(key, keys))
    return np.asarray(result.value, float), np.asarray(result.stderr, float)


@pytest.mark.slow
@pytest.mark.parametrize("n", [5, 200, 1024])
def test_means_are_unbiased_and_standard_errors_honest(key, n):
    """A sum of squares is smooth and additive, where a poor scramble shows most. So the floor is left out."""
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, u * u), 1.0, time_limit=5)
    value, stated = over_keys(model, lambda state: 0, key, 600, n)
    returns = jax.vmap(lambda key: pj.returns(model, lambda state: 0, pj.Scenarios(key, n, sobol=True)))
    rows = np.asarray(returns(jax.random.split(key, 600)), float)
    stderr = stats.sem([rows[:, first::16].mean(1) for first in range(min(n, 16))])
    floor = rows.std(1) * np.minimum(1.5 * np.sqrt(4 + stats.skew(rows, 1) ** 2) / n, n**-0.5)
    np.testing.assert_allclose(stated, np.maximum(stderr, floor), rtol=1e-3)
    error = value - 5 / 3
    assert abs(error.mean()) < 4 * error.std() / np.sqrt(600)
    # The ratio of variances has a standard error of 6%. Unequal replicates make the stated error too large.
    assert 0.8 < (stderr**2).mean() / (error**2).mean() < (1.2 if n in (5, 1024) else 1.7)
    assert (np.abs(error) <= stats.t.ppf(0.975, min(n, 16) - 1) * stderr).mean() > 0.92


@pytest.mark.slow
@pytest.mark.parametrize(("blur", "coverage"), [(0, 0.9), (1e-3, 0.9), (1, 0.85)])
def test_replicates_that_agree_on_a_yes_or_no_draw_still_have_an_error(key, blur, coverage):
    """Each replicate has 64 points, so that most have the same count below these chances.

    A wide blur hides some of a rare jump from the skew.
    """
    chances = (np.array([1, 19, 32])[:, None] + np.array([0.02, 0.1, 0.15, 0.2, 0.3, 0.9])[None]).ravel() / 64
    model = pj.Simulator(lambda u: 0, lambda s, p, u: (s, 7 + (u[0] < p) + blur * u[1]), noise=2, time_limit=1)
    policies = Function(lambda chance, state: chance, chances, batch_ndim=1)
    value, stderr = over_keys(model, policies, key, 400, 1024)
    error = value - (7 + chances + blur / 2)[None]
    assert (np.abs(error) <= 2.13 * stderr).mean(0).min() > coverage
    assert stderr.max() < 3 / 1024


@pytest.mark.slow
def test_the_floor_is_the_same_on_every_path_and_spares_constants(key):
    model = pj.Simulator(lambda u: 0, lambda s, a, u: (s, 3.0 * (u < 0.25), {"sure": 0.1}), time_limit=1)
    scenarios = pj.Scenarios(key, 4096, sobol=True)

    def with_rows(scenarios):
        return pj.evaluate(model, lambda s: 0, scenarios, measures=[pj.measures.CVaR(0.1)])

    for result in pj.evaluate(model, lambda s: 0, scenarios), with_rows(scenarios), jax.jit(with_rows)(scenarios):
        assert result.stderr == pytest.approx(1.5 * 3 / 4096, rel=1e-4)
        assert result.metrics["sure"].stderr < 1e-12


@pytest.mark.slow
def test_a_stochastic_policy_on_tables_has_its_exact_value(key):
    task, tables = problem(ends=0.02), random_policies(3)
    scenarios = pj.Scenarios(key, 3000, 100, sobol=True, common=False)
    assert_agrees(pj.evaluate(task.model(), Tabular(tables), scenarios), task.values(tables, 100))


def wandering(steps, words):
    """The squared distance of a slow process from 0. It is even in the noise, so stratifying alone would do harm."""

    def step(x, action, u):
        x = 0.8 * x + (u - 0.5).sum()
        return x, x * x

    return pj.Simulator(lambda u: 0.0, step, 1.0, noise=(words,), time_limit=steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "policy", "least"),
    [
        (lambda: pj.domains.inventory().with_time_limit(60), Function(pj.domains.reorder_rule, (17, 18)), 20),
        (lambda: waiting_room(40), lambda wait: 1.5, 3),
        (lambda: wandering(800, 1), lambda x: 0, 8),
        (lambda: wandering(10, 40), lambda x: 0, 0.7),
    ],
    ids=["inventory", "queue", "long", "wide"],
)
def test_the_variance_falls(key, model, policy, least):
    model = model()
    # Each return has the law that it has among independent scenarios.
    tables = np.array(
        [pj.returns(model, policy, pj.Scenarios(own, 4096, sobol=True)) for own in jax.random.split(key, 3)]
    )
    replicate_means = tables.reshape(3, 256, 16).mean(1, dtype=float)
    assert tables.var() / 256 / replicate_means.var(ddof=1) > least


@pytest.mark.slow
def test_the_error_curve_is_steeper(key, tmp_path):
    noise = pj.MDP(np.ones((1, 2, 1)), pj.rewards.normal([[0.0, 1.0]], 1), 0.5)
    curve = pj.error_curve(noise, pj.policies.Deterministic([[0], [1]]), key, [64, 256, 1024], sobol=True)
    assert curve.slope < -0.8
    pj.save(curve, tmp_path / "curve.npz")
    assert "Sobol'" in pj.load(tmp_path / "curve.npz").summary()
