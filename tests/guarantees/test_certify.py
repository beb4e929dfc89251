import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_refused, problem, random_policies

import pacjax as pj
from pacjax.policies import Deterministic, Tabular

PROBLEM = problem(ends=0.05, discount=0.8)
MODEL, TABLES = PROBLEM.model(), random_policies(4)
POLICIES, VALUES = Tabular(TABLES), PROBLEM.values(TABLES)


def holds(certificate, values):
    return np.asarray((certificate.lower <= values) & (values <= certificate.upper))


def bandit(rewards, chances, discount=0.5):
    return pj.MDP.from_successors(np.zeros((1, *np.shape(rewards)), int), [chances], [rewards], discount)


def walk(**declared):
    return pj.Simulator(lambda u: 0.0, lambda x, a, u: (x, a * u), 0.5, **declared)


@pytest.mark.parametrize("method", ["Betting", "Hoeffding", "EmpiricalBernstein", "Catoni", "MedianOfMeans"])
def test_coverage_on_a_jackpot_a_constant_and_a_near_tie_of_losses(key, method):
    model = bandit([[0, 50], [-2, -2], [-3, -1], [-3, -0.999]], [[0.998, 0.002], *[[0.5, 0.5]] * 3])
    policies, values = Deterministic(np.arange(4)[:, None]), 2 * np.array([0.1, -2, -2, -1.9995])
    many = jax.vmap(lambda key: pj.certify(model, policies, key, 200, 0.3, method=getattr(pj.bounds, method)()))
    result = jax.jit(many)(jax.random.split(key, 400))
    assert (~holds(result, values).all(1)).mean() <= 0.3
    narrowed = np.abs(result.value - values) <= (result.upper - result.lower) / 200
    assert (~narrowed.all(1)).mean() > 0.3


@pytest.mark.parametrize("method", [None, pj.bounds.MedianOfMeans()], ids=["default", "median"])
def test_sampling_stops_at_epsilon_and_still_covers(key, method):
    results = [pj.certify(MODEL, POLICIES, k, epsilon=1.0, delta=0.3, method=method) for k in jax.random.split(key, 25)]
    assert all(result.epsilon <= 1 for result in results)
    assert min(result.epsilon for result in results) > 0.7
    assert np.mean([not holds(result, VALUES).all() for result in results]) <= 0.3


def test_the_value_is_untruncated_even_at_a_horizon_of_two(key, x64):
    result = pj.certify(PROBLEM.model(), Tabular(TABLES), key, 3000, horizon=2)
    assert holds(result, VALUES).all() and result.lower.dtype == (np.float64 if x64 else np.float32)
    sure = pj.certify(bandit([[1.0]], [[1.0]], 0.9), Deterministic([0]), key, 1, horizon=2)
    np.testing.assert_allclose([sure.lower, sure.value, sure.upper], 10, rtol=1e-4)


def test_the_range_is_that_of_the_possible_paths(key):
    known = pj.certify(MODEL, POLICIES, key, 10, horizon=3).premises
    totals = []
    for start, *choices in itertools.product(range(7), *[list(np.ndindex(3, 4))] * 3):
        state, total = start, 0
        for t, (a, j) in enumerate(choices):
            total += 0.8**t * PROBLEM.rewards[state, a, j]
            if PROBLEM.ends[state, a, j]:
                break
            state = PROBLEM.next_state[state, a, j]
        totals.append(total)
    np.testing.assert_allclose([known.low, known.high], [min(totals), max(totals)], rtol=1e-4)


def test_a_goal_paid_once_spans_one(key):
    lake = pj.from_gymnasium("FrozenLake-v1")
    result = pj.certify(lake, Tabular(np.full((16, 4), 0.25)), key, 100)
    np.testing.assert_allclose([result.premises.low, result.premises.high], [0, 0.99**5], atol=1e-4)
    assert "all steps" in str(result) and "assumes" in str(result) and "outside the batch" in str(result)


def test_tiles_and_threads_change_nothing(key, tiny_tiles):
    def run():
        return pj.certify(MODEL, POLICIES.reshape(2, 2), key, 700, baseline=POLICIES[1], horizon=20)

    whole = run()
    with tiny_tiles():
        np.testing.assert_allclose(run().upper, whole.upper, atol=2e-4)
    returns = pj.returns(MODEL, POLICIES, whole.scenarios)
    np.testing.assert_allclose(whole.value.ravel(), (returns - returns[1]).mean(1), atol=1e-5)
    assert not np.allclose(returns, pj.returns(MODEL, POLICIES, pj.Scenarios(key, 700, 20)))


def test_paired_differences_are_narrow_for_similar_policies(key, monkeypatch):
    monkeypatch.setattr("pacjax._guarantees.sampler.LONGEST_REFERENCE", 7000)
    near = 0.99 * TABLES[0] + 0.01 * TABLES
    paired = pj.certify(MODEL, Tabular(near), key, 20_000, baseline=POLICIES[0])
    alone = pj.certify(MODEL, Tabular(near), key, 20_000)
    assert holds(paired, PROBLEM.values(near) - VALUES[0]).all()
    assert paired.epsilon < alone.epsilon / 2


def test_random_rewards(key):
    def model(rewards):
        return pj.MDP(np.ones((1, 2, 1)), rewards, 0.5)

    policies, means = Deterministic([[0], [1]]), np.array([[0.2, 0.7]])
    kinds = pj.rewards.uniform(means, [3.0]), pj.rewards.bernoulli(means), pj.rewards.pareto(means, 2.5)
    for rewards, name in zip(kinds, ["betting", "betting", "Catoni"], strict=True):
        result = pj.certify(model(rewards), policies, key, 5000)
        assert result.method == name and holds(result, 2 * means[0]).all() and result.epsilon < 0.15
    with pytest.raises(ValueError, match="needs bounded rewards"):
        pj.certify(model(kinds[2]), policies, key, method=pj.bounds.Betting())
    with pytest.raises(ValueError, match="infinite variance"):
        pj.certify(model(pj.rewards.pareto(means, 1.5)), policies, key)


def test_simulators_declare_their_rewards(key):
    for declared in {"reward_range": (0, 1)}, {"return_range": (0, 2)}, {"reward_range": (0.5, 0.5), "reward_std": 0.3}:
        result = pj.certify(walk(**declared), lambda x: 1.0, key, 2000)
        assert holds(result, 1.0) and result.epsilon < 0.04
    limited = pj.certify(walk(reward_range=(0, 1), time_limit=2), lambda x: 1.0, key, 2000)
    assert holds(limited, 0.75) and limited.horizon == 2 and limited.epsilon < 0.04
    with pytest.raises(ValueError, match="Give the Simulator a reward_range"):
        pj.certify(walk(), lambda x: 1.0, key)


@pytest.mark.parametrize("scale", [1.5, np.nan])
def test_a_return_outside_the_declared_range_raises(key, scale):
    model = walk(reward_range=(0, 1))

    def scaled(scales):
        return pj.policies.Function(lambda a, x: a, scales, batch_ndim=scales.ndim)

    scales = jnp.array([1, scale])
    assert_refused("Policy 1 had a return that is outside", lambda s: pj.certify(model, scaled(s), key, 100), scales)
    with pytest.raises(ValueError, match="The baseline had a return"):
        pj.certify(model, scaled(scales[0]), key, 100, baseline=scaled(scales[1]))


def test_rewards_of_zero_and_a_discount_of_zero_or_one(key):
    result = pj.certify(bandit([[0.0]], [[1.0]], 0.0), Deterministic([0]), key, epsilon=0.1)
    np.testing.assert_allclose([result.lower, result.value, result.upper], 0, atol=1e-20)
    undiscounted = bandit([[0, 1]], [[0.5, 0.5]], 1.0)
    assert holds(pj.certify(undiscounted, Deterministic([0]), key, 500, horizon=10), 5)
    with pytest.raises(ValueError, match="pass horizon"):
        pj.certify(undiscounted, Deterministic([0]), key)


def test_bad_arguments(key):
    for error, match, options in [
        (TypeError, "not both", {"n": 10, "epsilon": 0.1}),
        (ValueError, "delta must be", {"delta": 1}),
        (ValueError, "epsilon must be", {"epsilon": 0}),
        (ValueError, "out of reach", {"epsilon": 1e-9, "horizon": 16}),
        (ValueError, "the limit is", {"epsilon": 2e-4, "method": pj.bounds.MedianOfMeans()}),
        (ValueError, "one policy", {"baseline": POLICIES}),
        (TypeError, "pacjax.bounds", {"method": "hoeffding"}),
    ]:
        with pytest.raises(error, match=match):
            pj.certify(MODEL, POLICIES, key, **options)
    with pytest.raises(TypeError, match="give n"):
        jax.jit(lambda key: pj.certify(MODEL, POLICIES, key, epsilon=0.1))(key)


def test_new_values_do_not_recompile(key, compilations):
    pj.certify(MODEL, POLICIES, key, 100)
    other, policies = problem(ends=0.05, discount=0.8, seed=5).model(), POLICIES[::-1]
    count = len(compilations)
    pj.certify(other, policies, key, 100, 0.01)
    assert len(compilations) == count


def test_pomdps_and_games(key):
    tiger, game = pj.domains.tiger(discount=0.7), pj.domains.fishery()
    profiles = pj.policies.Profile(*(pj.policies.sample(game.player(i), key, 2 + i) for i in range(2)))
    for model, policies in (tiger, pj.policies.sample(tiger, key, 3, nodes=2)), (game, profiles):
        result = pj.certify(model, policies, key, 2000)
        assert holds(result, pj.exact_value(model, policies)).all()
        assert len(result.table()["lower"]) == result.value.size and result.plot().lines


def test_the_nash_gap_brackets_the_exact_one(key):
    game = pj.domains.fishery(discount=0.7)
    profiles = pj.policies.Profile(*(pj.policies.sample(game.player(i), jax.random.key(i), 3 + i) for i in range(2)))
    gains = np.asarray(pj.deviation_gains(game, pj.exact_value(game, profiles)))
    found = pj.certify_nash(game, profiles, key, 5000)
    assert gains[found.index].max() == gains.max(-1).min()
    for result in found, pj.certify_nash(game, profiles, key, 5000, index=(2, 0)):
        assert holds(result, gains[result.index]).all() and result.gap < gains[result.index].max() + 0.2
    assert "no player gains" in str(found) and found.plot().lines
    with pytest.raises(TypeError, match="certify_nash"):
        pj.select(game, profiles, key)


def test_counting_holds_for_mixtures_picked_after_the_fact(key):
    coarse, fine = (pj.policies.Mixture(POLICIES[:3], pj.policies.simplex_grid(3, steps)) for steps in (1, 12))
    result = pj.certify(MODEL, coarse, key, 4000, method=pj.bounds.Counting(), horizon=40)
    span = float(result.premises.high - result.premises.low)
    radius = span * (np.sqrt(4 * np.log(np.e * 4000 * 40 * 21 / 2) / 4000) + np.sqrt(np.log(40) / 8000))
    np.testing.assert_allclose(result.epsilon, radius, rtol=5e-3)
    assert np.abs(pj.evaluate(MODEL, fine, result.scenarios).value - pj.exact_value(MODEL, fine)).max() < result.epsilon
    assert "every policy of the class" in str(result)
    with pytest.raises(ValueError, match="Only a Mixture"):
        pj.certify(MODEL, POLICIES, key, method=pj.bounds.Counting())


def test_covering_reaches_the_policies_near_a_net(key):
    model = bandit([[0.0], [1.0]], [[1.0], [1.0]])
    net = pj.certify(model, Tabular([[0.5, 0.5]]), key, 5000)
    wide = net.covering(0.2, 0.5)
    assert not holds(net, 1.2) and holds(wide, np.array([0.8, 1.2])).all()
    assert "Lipschitz" in str(wide)


@pytest.mark.parametrize("cost", [False, True])
def test_select_is_within_epsilon_among_near_ties(key, cost):
    chances = np.r_[0.6, 0.549, 0.548, 0.59, np.linspace(0, 0.5, 36)]
    model = pj.MDP(np.ones((1, 40, 1)), pj.rewards.bernoulli((1 - chances if cost else chances)[None]), 0.0, cost=cost)
    policies = Deterministic(np.arange(40)[:, None])
    results = [pj.select(model, policies, k, 0.05, 0.2) for k in jax.random.split(key, 20)]
    assert np.mean([result.index not in (0, 3) for result in results]) <= 0.2
    result = results[0]
    assert result.policy.actions[0] == result.index == result.table()["policy"][0]
    assert 5 * result.steps < pj.certify(model, policies, key, epsilon=0.025, delta=0.2).steps
    assert abs(result.value[result.index] - (0.4 if cost else 0.6)) < 0.1 and result.plot().collections


def test_select_with_batch_axes_heavy_tails_and_narrowing_batches(key, monkeypatch):
    monkeypatch.setattr("pacjax._base.schedule.call_work", lambda: 2**10)
    means = np.r_[np.zeros(37), 0.93, 1, 0.5][None]
    model = pj.MDP(np.ones((1, 40, 1)), pj.rewards.pareto(means, 3.0, 0.2), 0.0)
    result = pj.select(model, Deterministic(np.arange(40).reshape(4, 10, 1)), key, 0.05)
    assert result.index == (3, 8) and result.method == "Catoni" and result.samples[0, 0] < result.samples[3, 7]
    assert pj.select(MODEL, POLICIES[:1], key).index == 0


def test_identify(key):
    scenarios, outsider = pj.Scenarios(key, 4000, 60), random_policies(1, seed=9)
    member = pj.identify(MODEL, POLICIES, scenarios, pj.returns(MODEL, POLICIES[2], scenarios))
    assert member.index == 2 and member.mismatch[2] < 1e-5 and member.epsilon < 0.03 and "policy 2" in str(member)
    other = pj.identify(MODEL, POLICIES, scenarios, pj.returns(MODEL, Tabular(outsider[0]), scenarios))
    assert abs(VALUES[other.index] - PROBLEM.values(outsider)[0]) <= other.epsilon
    with pytest.raises(ValueError, match="The unknown policy had a return"):
        pj.identify(MODEL, POLICIES, scenarios, np.full(4000, 1e3))
    with pytest.raises(ValueError, match="one a scenario"):
        pj.identify(MODEL, POLICIES, scenarios, np.zeros(5))
