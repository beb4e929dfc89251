"""`select` with constraints, measures, budgets and given scenarios, on a newsvendor whose answers are exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax.measures import CVaR, Mean, Quantile, Ratio

LEVELS = np.arange(21)
DEMANDS = np.arange(21)
SHORT = np.maximum(DEMANDS - LEVELS[:, None], 0)
COST = LEVELS[:, None] + 3.0 * SHORT
FILL = 1 - SHORT.mean(1) / DEMANDS.mean()


def step(state, level, u):
    demand = jnp.floor(21 * u)
    sold = jnp.minimum(demand, level)
    return state, level + 3 * (demand - sold), {"sold": sold, "demand": demand, "short": demand - sold}


def shop(**declared):
    return pj.Simulator(lambda u: 0, step, 1.0, time_limit=1, cost=True, **declared)


BARE = shop()
SHOP = shop(reward_range=(0, 60), metric_ranges=dict.fromkeys(["sold", "demand", "short"], (0, 20)))
RULES = pj.policies.Function(lambda level, state: level, LEVELS, batch_ndim=1)
NORMAL = pj.bounds.Normal()
FILL_RATE = Ratio("sold", "demand")
BOTH = pytest.mark.parametrize(
    ("model", "method"),
    [pytest.param(BARE, NORMAL, id="approximate"), pytest.param(SHOP, None, id="proved", marks=pytest.mark.slow)],
)


@BOTH
def test_the_cheapest_rule_with_a_fill_rate(key, model, method):
    result = pj.select(model, RULES, key, 0.1, subject_to=FILL_RATE.at_least(0.96), method=method)
    best = np.where(FILL >= 0.96, COST.mean(1), np.inf).argmin()
    assert result.feasible and result.index == best == 17 and result.policy.parameters == 17
    assert result.constraints[0].value == pytest.approx(FILL[17], abs=0.01)
    assert result.value[17] == pytest.approx(COST[17].mean(), abs=0.3)
    assert "level=17 meets sold / demand ≥ 0.96 (tolerance 0.00096)" in str(result)
    assert result.table()["feasible"][0] == "yes" and result.samples[0] < result.samples[16]
    assert result.approximate == ("pproximate" in str(result)) == ("approximate" in result.table()) == bool(method)


@BOTH
def test_with_none_feasible_there_is_no_winner(key, model, method, tmp_path):
    result = pj.select(model, RULES[:12], key, 0.1, subject_to=FILL_RATE.at_least(0.96), method=method)
    pj.save(result, tmp_path / "none.npz")
    loaded = pj.load(tmp_path / "none.npz", like=RULES[0])
    assert str(loaded) == str(result) and str(result).startswith("No policy is feasible")
    assert not loaded.feasible and result.nearest_index == 11 and result.nearest.parameters == 11
    for name in "index", "policy":
        with pytest.raises(ValueError, match="nearest is the policy with level=11"):
            getattr(result, name)
    assert "selected: " not in str(result.plot().get_legend_handles_labels()[1])


@pytest.mark.slow
@BOTH
def test_a_rule_exactly_on_the_limit_ends_the_race(key, model, method):
    limit = FILL_RATE.at_least(FILL[17], tolerance=0.003)
    assert pj.select(model, RULES, key, 0.1, subject_to=limit, method=method).index in (17, 18)


@pytest.mark.slow
@BOTH
def test_several_constraints_of_any_kind(key, model, method):
    """The 90% quantile of demand is 18, and the highest tenth of the shortage at level 18 has a mean of 1.43."""
    ties = Quantile(0.9, "short").at_most(2)
    assert pj.select(model, RULES, key, 0.1, subject_to=ties, method=method).index == 16
    several = [ties, CVaR(0.9, "short").at_most(2, tolerance=0.1), Mean().at_most(30)]
    assert pj.select(model, RULES, key, 0.1, subject_to=several, method=method).index == 18


@pytest.mark.slow
@BOTH
def test_any_measure_can_be_the_objective(key, model, method):
    ordered = np.sort(COST, 1)
    with np.errstate(divide="ignore"):
        exact = [
            (Quantile(0.8), ordered[:, 16]),
            (CVaR(0.5, tail="upper"), (ordered[:, 11:].sum(1) + ordered[:, 10] / 2) / 10.5),
            (Ratio(None, "sold"), COST.mean(1) / (10 * FILL)),
            ("short", SHORT.mean(1)),
        ]
    for measure, values in exact:
        result = pj.select(model, RULES, key, 0.2, minimize=measure, method=method)
        assert values[result.index] <= values.min() + 0.2
        assert result.value[result.index] == pytest.approx(values[result.index], abs=0.5)
    assert pj.select(model, RULES, key, 0.2, maximize=Mean(), method=method).index == 0


@pytest.mark.slow
def test_a_proved_quantile_needs_no_range_and_a_mean_does(key):
    result = pj.select(BARE, RULES, key, 0.5, minimize=Quantile(0.8))
    assert result.index == 16 and not result.approximate
    with pytest.raises(ValueError, match=r"'sold'.*metric_ranges.*Normal"):
        pj.select(shop(reward_range=(0, 60)), RULES, key, subject_to=FILL_RATE.at_least(0.9))


@pytest.mark.slow
@BOTH
def test_a_budget_is_spent_and_tells_its_gap(key, model, method):
    results = [pj.select(model, RULES, key, budget=budget, method=method) for budget in (2000, 100_000)]
    for result, budget in zip(results, (2000, 100_000), strict=True):
        assert budget - 21 < result.replications == result.samples.sum() <= budget and result.ran_out == "budget"
        assert COST[result.index].mean() - COST.mean(1).min() <= result.epsilon
    assert results[1].epsilon < min(0.3, results[0].epsilon)
    early = pj.select(model, RULES, key, 5.0, budget=10**9, method=method)
    assert early.replications < 20_000 and early.epsilon == 5 and not early.ran_out


@pytest.mark.slow
@BOTH
def test_records_that_run_out_give_what_could_be_shown(key, model, method):
    data = np.random.default_rng(0).random((203, 1))
    result = pj.select(model, RULES, pj.Scenarios.recorded(data), 0.001, method=method)
    assert result.ran_out == "scenarios" and result.n == 203 and 0.001 < result.epsilon < 30
    assert str(result).startswith("The scenarios ran out before epsilon=0.001") and "records are" in str(result)
    assert result.value[result.index] == pytest.approx(COST[result.index, (21 * data).astype(int)].mean(), abs=0.5)

    unsure = pj.select(
        model, RULES[17:18], pj.Scenarios.recorded(data), subject_to=FILL_RATE.at_least(0.97), method=method
    )
    assert not unsure.feasible and "though some may be" in str(unsure)


@pytest.mark.slow
def test_sobol_points_serve_only_the_approximate_race(key):
    points = pj.Scenarios(key, 2**20, sobol=True)
    result = pj.select(BARE, RULES, points, 0.01, method=NORMAL)
    assert COST[result.index].mean() == COST.mean(1).min()
    assert 2 * result.replications < pj.select(BARE, RULES, key, 0.01, method=NORMAL).replications
    with pytest.raises(ValueError, match="Sobol"):
        pj.select(SHOP, RULES, points)


@pytest.mark.slow
def test_samples_are_the_scenarios_that_each_policy_ran(key):
    """Policy p pays p and the scenario's record, so the mean of a policy that ran them all is known."""
    echo = pj.Simulator(lambda u: 0, lambda state, action, entry: (state, action * entry), 1.0)
    data = np.random.default_rng(1).normal(0, 1, (2000, 1))
    scales = pj.policies.Function(lambda scale, state: scale, np.array([1.0, 2.0]), batch_ndim=1)
    result = pj.select(echo, scales, pj.Scenarios.recorded(data - data.mean() + 0.001), 1e-4, method=NORMAL)
    assert result.samples.tolist() == [2000, 2000]
    np.testing.assert_allclose(result.value, [0.001, 0.002], atol=1e-6)


@pytest.mark.slow
def test_a_deterministic_model_needs_no_sample(key):
    sure = pj.Simulator(lambda u: 0, lambda state, level, u: (state, -((level - 7.0) ** 2)), 0.5)
    result = pj.select(sure, RULES, key, method=NORMAL)
    assert result.index == 7 and result.n == 2


@pytest.mark.slow
def test_a_metric_that_is_not_a_number_names_its_policy(key):
    model = pj.Simulator(lambda u: 0, lambda state, level, u: (state, u, {"root": jnp.sqrt(19.5 - level)}), 0.5)
    with pytest.raises(ValueError, match="Policy 20 had a total of the metric 'root'"):
        pj.select(model, RULES, key, maximize="root", method=NORMAL)


@pytest.mark.slow
def test_proved_races_of_a_crowd_near_the_top_of_the_range_are_right(key):
    """Each policy is bounded by itself here, as well as against the leader."""
    chances = np.r_[np.full(39, 0.899), 0.95]
    model = pj.MDP(np.ones((1, 40, 1)), pj.rewards.bernoulli(chances[None]), 0.0)
    policies = pj.policies.Deterministic(np.arange(40)[:, None])
    assert np.mean([pj.select(model, policies, k, 0.05, 0.2).index != 39 for k in jax.random.split(key, 10)]) <= 0.2


@pytest.mark.slow
def test_thousands_of_perishable_rules_take_few_replications(key):
    axes = np.arange(3, 13), np.arange(4, 14), np.linspace(0, 1, 5), np.arange(3, 9)
    rules = pj.policies.grid(lambda *settings: pj.policies.Function(pj.domains.perishable_rule, settings), *axes)
    result = pj.select(pj.domains.perishable(), rules, key, 0.3, horizon=600, method=NORMAL)
    assert result.replications <= 130_000 and "over the first 600 steps" in str(result)


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"budget": 41}, ValueError, "too small for 21 policies"),
        ({"budget": 1e4 + 0.5}, TypeError, "budget"),
        ({"minimize": "late"}, ValueError, "no metric 'late'"),
        ({"minimize": Mean(), "maximize": Mean()}, ValueError, "not both"),
        ({"subject_to": FILL_RATE}, TypeError, "at_least"),
        ({"horizon": 0}, ValueError, "horizon"),
    ],
)
def test_bad_arguments_are_named(key, arguments, error, match):
    with pytest.raises(error, match=match):
        pj.select(BARE, RULES, key, method=NORMAL, **arguments)
