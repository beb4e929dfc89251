import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._models.metrics import Paying

KEY = jax.random.key(0)
LEVELS = np.array([2, 4, 7])
RULES = pj.policies.Function(lambda level, stock: jnp.maximum(level - stock, 0), LEVELS, batch_ndim=1)


def sell(stock, order, u):
    demand = (8 * u).astype(jnp.int32)
    sold = jnp.minimum(stock + order, demand)
    return stock + order - sold, 2.0 * sold - order, demand == 0, {"sold": sold, "short": demand > sold}


def by_hand(scenarios, discount, steps):
    """The sums of the reward and of the two metrics, up to and with the step that ends the episode."""
    _, words = scenarios.noise()
    demands = np.asarray(words)[..., 0] >> 29
    sums = np.zeros((3, len(LEVELS), scenarios.n))
    for (rule, level), (i, path) in itertools.product(enumerate(LEVELS), enumerate(demands.astype(int))):
        stock = 0
        for t, demand in enumerate(path[:steps]):
            sold = min(level, demand)
            sums[:, rule, i] += discount**t * np.array([2 * sold - (level - stock), sold, demand > sold])
            stock = level - sold
            if demand == 0:
                break
    return sums


@pytest.mark.parametrize("time_limit", [None, pytest.param(5, marks=pytest.mark.slow)])
def test_metrics_are_summed_over_the_steps_and_with_the_weights_of_the_reward(time_limit):
    shop = pj.Simulator(lambda u: 0, sell, 0.9, time_limit=time_limit)
    scenarios = pj.Scenarios(KEY, 50, 37)
    profit, sold, short = by_hand(scenarios, 0.9, time_limit)
    totals = pj.returns(shop, RULES, scenarios, metrics=True)
    np.testing.assert_allclose(totals.returns, profit, atol=1e-4)
    np.testing.assert_allclose(totals.metrics["sold"], sold, atol=1e-4)
    np.testing.assert_allclose(totals.metrics["short"], short, atol=1e-4)


@pytest.mark.slow
def test_every_verb_reports_the_same_metrics():
    shop = pj.Simulator(lambda u: 0, sell, 0.9)
    scenarios = pj.Scenarios(KEY, 50, 37)
    profit, sold, _ = by_hand(scenarios, 0.9, None)
    np.testing.assert_allclose(pj.returns(shop, RULES, scenarios), profit, atol=1e-4)

    paths = pj.rollout(shop, RULES, scenarios)
    np.testing.assert_allclose(paths.metric_totals["sold"], sold, atol=1e-4)
    np.testing.assert_allclose(np.asarray(paths.metrics["sold"]) @ 0.9 ** np.arange(37), sold, atol=1e-4)
    assert not np.asarray(paths.metrics["sold"])[~np.asarray(paths.alive)].any()

    estimate = jax.jit(lambda: pj.evaluate(shop, RULES, scenarios).metrics["sold"])()
    np.testing.assert_allclose(estimate.value, sold.mean(1), rtol=1e-5)
    np.testing.assert_allclose(estimate.stderr, sold.std(1, ddof=1) / 50**0.5, rtol=1e-4)


@pytest.mark.slow
def test_metrics_survive_the_packing_of_long_episodes():
    def step(state, action, u):
        return state, 1.0, u < 0.05, {"thrice": 3.0}

    model = pj.Simulator(lambda u: 0, step, 1.0)
    totals = pj.returns(model, RULES, pj.Scenarios(KEY, 100_000, 256), metrics=True)
    np.testing.assert_array_equal(totals.metrics["thrice"], 3 * totals.returns)
    assert totals.returns.max() > 150


@pytest.mark.slow
def test_metrics_take_the_weights_of_an_average_and_have_gradients():
    def total(scale):
        model = pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, 0.0, {"time": scale * t}))
        average = pj.AverageReward(model, burn_in=4)
        return pj.returns(average, lambda t: 0.0, pj.Scenarios(KEY, 1, 10), metrics=True).metrics["time"][0]

    np.testing.assert_allclose(jax.value_and_grad(total)(2.0), [13, 6.5], rtol=1e-6)


def test_a_class_of_ones_own_may_return_metrics():
    class Counter(pj.AbstractModel):
        discount: float = 0.5
        draws = 0

        def init(self, noise):
            return 0

        def step(self, state, action, noise):
            return pj.Step(state + 1, 0.0, metrics={"count": state})

    totals = pj.returns(Counter(), lambda state: 0, pj.Scenarios(KEY, 1, 3), metrics=True)
    assert totals.metrics["count"].tolist() == [1.0]


@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        (({"sold": jnp.ones(2)},), ValueError, r"metric 'sold' must be a scalar, not of shape \(2,\)"),
        (({"sold": "many"},), TypeError, "metric 'sold' must be a real number"),
        (({"shop": {"sold": 1.0}},), TypeError, "metric 'shop' must be a real number or a flag, not dict"),
        (({"sold": None},), TypeError, "metric 'sold' must be a real number"),
        (({3: 1.0},), TypeError, "name must be a string .* not 3"),
        ((False, [1.0]), TypeError, "metrics must be a dictionary of scalars, not list"),
        (({"sold": 1.0}, False), TypeError, r"order is \(state, reward, done, metrics\)"),
    ],
)
def test_a_bad_metric_is_named(last, error, message):
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, 1.0, *last))
    with pytest.raises(error, match=message):
        pj.evaluate(model, lambda state: 0, pj.Scenarios(KEY, 2, 3))


def test_names_that_change_between_steps_are_refused():
    calls = itertools.count()
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, 1.0, {f"day {next(calls)}": 1.0}))
    with pytest.raises(ValueError, match=r"same metrics, but only some return 'day \d+'"):
        pj.evaluate(model, lambda state: 0, pj.Scenarios(KEY, 2, 3))


def test_a_model_that_pays_a_sum_of_metrics_knows_its_range():
    shop = pj.Simulator(lambda u: 0, sell, reward_range=(-7, 14), metric_ranges={"sold": (0, 7)})
    assert Paying(shop, {"sold": -2.0, None: 0.5}).reward_bounds().reward_range.tolist() == [-17.5, 7]
    assert Paying(shop, {"sold": 1.0, "short": 1.0}).undeclared == ["short"]
    with pytest.raises(ValueError, match=r"no metric 'sould'.*Did you mean 'sold'"):
        pj.evaluate(Paying(shop, {"sould": 1.0}), RULES, pj.Scenarios(KEY, 2, 3))
    with pytest.raises(ValueError, match="range of metric 'sold' must be finite, with low <= high"):
        pj.Simulator(lambda u: 0, sell, metric_ranges={"sold": (7, 0)})


@pytest.mark.slow
def test_numpy_numbers_keep_64_bits_on_the_threads_of_a_long_job():
    with jax.enable_x64(True):
        model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, 0.0, {"one": 1.0}), 1.0)
        result = pj.evaluate(Paying(model, {"one": 1 + 1e-10}), RULES, pj.Scenarios(KEY, 200_000, 16))
        np.testing.assert_allclose(result.value, 16 + 16e-10, rtol=1e-13)
