"""Searches by other measures than the mean return, and under constraints, against closed forms and grids."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats

import pacjax as pj
from pacjax._search.score import score_function_measures

m = pj.measures
KEY = jax.random.key(0)
FILL = m.Ratio("sold", "demand")
SMALL = {"steps": 20, "restarts": 2, "held_out": 8000}


def order_rule(order, state):
    return order


def ordering(start):
    return pj.policies.Function(order_rule, start)


def buy(state, order, u):
    """Demand is uniform on (0, 1), so the fill rate is 2q - q^2 and a shortage has the chance 1 - q."""
    order = jnp.clip(order, 0, 2)
    return state, order, {"sold": jnp.minimum(order, u), "demand": u, "short": u > order}


def shop(**declared):
    return pj.Simulator(lambda u: 0, buy, 1.0, time_limit=1, cost=True, **declared)


RANGES = {"reward_range": (0, 2), "metric_ranges": dict.fromkeys(["sold", "demand", "short"], (0, 1))}


def newsvendor():
    def step(state, order, u):
        return state, jnp.maximum(order - u, 0) + 4 * jnp.maximum(u - order, 0)

    return pj.Simulator(lambda u: 0, step, 1.0, time_limit=1, cost=True)


def arms():
    """Three equally likely states for 10 steps. The risky arm pays 1, 2 or 3."""

    def step(state, arm, u):
        return pj.inverse_cdf.integer(u, 3), (state + 1.0) * arm, {"risk": arm, "top": arm * (state == 2)}

    return pj.Simulator(lambda u: pj.inverse_cdf.integer(u, 3), step, 1.0, time_limit=10, num_actions=2)


@pytest.mark.slow
def test_the_cheapest_order_with_a_fill_rate_is_just_inside_the_limit(tmp_path):
    found = pj.search(shop(), ordering(0.0), KEY, subject_to=FILL.at_least(0.96), **SMALL)
    order = float(found.policy.parameters)
    (held,) = found.constraints
    assert 0.8 <= order < 0.83
    assert found.feasible
    assert found.improved
    assert abs(held.value - (2 * order - order**2)) < 4 * held.stderr
    assert abs(found.metrics["short"].value - (1 - order)) < 4 * found.metrics["short"].stderr
    assert abs(found.history[:, -1] - 0.8).max() < 0.1  # It holds the cost, with no penalty.
    assert (held.lower, held.upper, held.shown) == (-np.inf, np.inf, False)
    assert "sold / demand ≥ 0.96 is met by the estimate" in found.summary()
    assert "bound=pj.bounds.Normal()" in found.summary()

    pj.save(found, tmp_path / "found.npz")
    assert pj.load(tmp_path / "found.npz", like=found.policy).summary() == found.summary()

    impossible = pj.search(shop(), ordering(0.0), KEY, subject_to=FILL.at_least(1.1), **SMALL)
    assert not impossible.feasible
    assert impossible.summary().startswith("No feasible policy was found.")
    assert "is NOT met" in impossible.summary()
    assert impossible.nearest.parameters > 0.99
    with pytest.raises(ValueError, match="no policy that meets its constraints"):
        _ = impossible.policy


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"minimize": m.Mean("sld")}, ValueError, "no metric 'sld'"),
        ({"subject_to": FILL}, TypeError, "at_least"),
        ({"minimize": FILL, "maximize": FILL}, ValueError, "not both"),
        ({"bound": "normal"}, TypeError, "bound must be"),
        (
            {"subject_to": m.Mean("short").at_most(0.1), "method": pj.methods.Pathwise()},
            TypeError,
            "mean short is piec",
        ),
        ({"maximize": FILL, "method": pj.methods.Exact()}, TypeError, "knows only mean returns"),
    ],
)
def test_bad_goals_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        pj.search(shop(), ordering(0.5), KEY, **arguments)


def test_the_default_method_can_follow_the_goal():
    river, table = pj.domains.river_swim(), pj.policies.Softmax(np.zeros((6, 2)))
    assert pj.Search(river, table, minimize=m.Mean()).method.name == "exact gradients"
    assert pj.Search(river, table, maximize=m.CVaR(0.1)).method.name == "score-function gradients"

    many = pj.policies.Function(lambda weights, state: weights.mean(), jnp.zeros(40))
    assert pj.Search(shop(), many, subject_to=FILL.at_least(0.9)).method.name == "pathwise gradients"
    assert pj.Search(shop(), many, subject_to=m.Mean("short").at_most(0.1)).method.name == "cross-entropy"


def test_constraints_train_on_all_the_steps_that_they_are_about():
    model = shop().with_time_limit(30)
    assert pj.Search(model, ordering(0.5), horizon=5).horizon == 5
    assert pj.Search(model, ordering(0.5), horizon=5, subject_to=m.Mean("short").at_most(3)).horizon == 30


@pytest.mark.slow
def test_several_constraints_get_intervals_that_share_delta():
    limits = [FILL.at_least(0.9), m.Mean("short").at_most(0.15)]  # The second binds, at 0.85.
    found = pj.search(shop(**RANGES), ordering(0.3), KEY, subject_to=limits, delta=0.06, held_out=50_000)
    order = float(found.policy.parameters)
    assert 0.85 <= order < 0.87
    for held, truth in zip(found.constraints, (2 * order - order**2, 1 - order), strict=True):
        assert held.lower <= truth <= held.upper
        assert held.certificate.delta == pytest.approx(0.02)
    assert found.certificate.delta == pytest.approx(0.02)
    assert found.constraints[0].shown
    assert "at least 0.94, all the intervals above hold at once" in found.summary()
    assert not found.approximate


@pytest.mark.slow
def test_a_loop_under_jit_meets_the_limit_from_every_key():
    plan = pj.Search(shop(), ordering(2.0), subject_to=FILL.at_least(0.96), **SMALL)

    @jax.jit
    def run(key):
        state, _ = jax.lax.scan(lambda state, _: plan.step(state), plan.init(key), length=plan.steps)
        return plan.best(state).parameters

    orders = np.array([run(key) for key in jax.random.split(KEY, 20)])
    assert (orders >= 0.8).sum() >= 19  # The margin is 2.8 standard errors of the choice.
    assert orders.max() < 0.84


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, pj.methods.Pathwise()])
def test_the_newsvendor_with_the_least_cvar(method):
    # The worst tenth of costs lie at the two ends of demand. They are least at the order 0.8, and average 0.76.
    options = SMALL | {"steps": 80, "method": method, "bound": pj.bounds.Normal(), "delta": 0.001}
    found = pj.search(newsvendor(), ordering(0.3), KEY, minimize=m.CVaR(0.9), **options)
    assert abs(found.policy.parameters - 0.8) < 0.01
    assert found.certificate.lower - 0.01 < 0.76 < found.certificate.upper
    assert found.approximate
    assert "approximate interval" in found.summary()
    assert "CVaR" in found.certificate.subject
    assert found.table()["approximate"].all()
    assert "approximate" in found.plot().get_title("right")


@pytest.mark.slow
def test_a_quantile_is_certified_with_no_range_and_under_vmap():
    # With an order of 0.8 costs are uniform on (0, 0.8), so their 90% quantile is 0.72. No order does better.
    def run(key):
        return pj.search(newsvendor(), ordering(0.3), key, minimize=m.Quantile(0.9), **SMALL)

    found = eqx.filter_jit(jax.vmap(run))(jax.random.split(KEY, 2))
    for order, lower, upper in zip(
        found.policy.parameters, found.certificate.lower, found.certificate.upper, strict=True
    ):
        demand = np.linspace(0, 1, 100_001)
        truth = np.quantile(np.maximum(float(order) - demand, 4 * (demand - float(order))), 0.9)
        assert lower <= truth <= upper
        assert truth < 0.735
    assert "90% quantile" in repr(found)


@pytest.mark.slow
def test_whole_numbers_against_a_grid():
    def step(stock, order, u):
        demand = pj.inverse_cdf.poisson(u, 5.0)
        sold = jnp.minimum(stock + order, demand)
        left = stock + order - sold
        return left, 30.0 * (order > 0) + left, {"sold": sold, "demand": demand}

    stock = np.arange(60)
    moves = np.zeros((60, 60))
    for level in stock:
        np.add.at(moves[level], np.maximum(level - stock, 0), stats.poisson.pmf(stock, 5))
    left = moves @ stock

    def exact(low, high):
        level = np.where(stock <= low, high, stock)
        visits = sum(np.linalg.matrix_power(moves[level], t)[10] for t in range(16))
        return visits @ (30 * (level > stock) + left[level]), visits @ (level - left[level]) / 80

    grid = [exact(low, high) for low in range(10) for high in range(10, 32)]
    least = min(cost for cost, fill in grid if fill >= 0.96)
    model = pj.Simulator(lambda u: 10, step, 1.0, time_limit=16, cost=True)
    rule = pj.policies.Function(lambda p, stock: jnp.where(stock <= p[0], jnp.maximum(p[1] - stock, 0), 0), (0, 5))
    found = pj.search(model, rule, KEY, subject_to=FILL.at_least(0.96), steps=20, held_out=20_000)
    cost, fill = exact(*map(int, found.policy.parameters))
    assert fill >= 0.96
    assert cost < 1.02 * least


@pytest.mark.slow
def test_forty_orders_by_pathwise_gradients_in_any_unit():
    means, prices = np.linspace(0.3, 0.9, 40), 1e6 * np.linspace(2, 1, 40)

    def step(state, orders, u):
        demand = -means * jnp.log(u)
        return state, prices @ orders, {"sold": jnp.minimum(orders, demand).sum(), "demand": demand.sum()}

    def fill(orders):
        return means @ (1 - np.exp(-orders / means)) / means.sum()

    multiplier = optimize.brentq(lambda x: fill(means * np.log(x / prices)) - 0.95, 2e6, 1e9)
    model = pj.Simulator(lambda u: 0, step, 1.0, time_limit=1, noise=40, cost=True)
    found = pj.search(model, ordering(jnp.ones(40)), KEY, subject_to=FILL.at_least(0.95), held_out=20_000)
    orders = np.asarray(found.policy.parameters, float)
    assert found.method == "pathwise gradients"
    assert fill(orders) >= 0.95
    assert prices @ orders < 1.04 * prices @ (means * np.log(multiplier / prices))


@pytest.mark.slow
def test_score_functions_find_the_randomised_optimum_of_two_constraints():
    limits = [m.Mean("risk").at_most(5), m.Mean("top").at_most(2)]
    found = pj.search(arms(), pj.policies.Softmax(np.zeros((3, 2))), KEY, subject_to=limits, held_out=20_000)
    pulls = np.asarray(found.policy.probabilities[:, 1]) * 10 / 3
    assert found.method == "score-function gradients"
    assert pulls.sum() <= 5
    assert pulls[2] <= 2
    assert pulls @ [1, 2, 3] > 11.5  # The linear program gives 12.


@pytest.mark.slow
def test_score_function_gradients_of_measures():
    def step(state, arm, u):
        return state, arm + 0.0, {"tries": 1.0 + arm}

    coins = pj.Simulator(lambda u: 0, step, 1.0, time_limit=4, num_actions=2)
    measures = (m.Mean(), m.Ratio(None, "tries"), m.CVaR(0.75, tail="upper"))

    def estimated(logit):
        policy = pj.policies.Softmax(jnp.stack([0 * logit, logit])[None])
        return score_function_measures(coins, policy, pj.Scenarios(KEY, 40_000, 4), measures)

    def exact(logit):
        p = 1 / (1 + np.exp(-logit))
        return np.array([4 * p, p / (1 + p), 3 + p**4 / 0.25])  # Near p = 1/2, the 75% quantile of heads is 3.

    assert np.allclose(jax.jacfwd(estimated)(0.0), (exact(1e-5) - exact(-1e-5)) / 2e-5, rtol=0.06)


class Neighbours(pj.methods.AbstractMethod):
    flat: bool = eqx.field(static=True, default=False)

    def init(self, form, parameters, steps):
        return None

    def update(self, task, parameters, state, keys, steps):
        trials = parameters[0][:, None] + jnp.array([[0, -0.1, -0.02, 0.02, 0.1]])
        tried = trials.ravel() if self.flat else trials
        gains = task.gain(self.value, [tried], tried.shape).reshape(trials.shape)
        return [trials[jnp.arange(len(keys)), gains.argmax(1)]], state, gains[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("method", [Neighbours(), pj.methods.Pathwise(optax.lbfgs())])
def test_a_users_method_and_a_line_search_take_constraints(method):
    plan = pj.Search(shop(), ordering(0.5), subject_to=FILL.at_least(0.96), method=method, **SMALL)
    state, _ = jax.lax.scan(lambda state, _: plan.step(state), plan.init(KEY), length=plan.steps)
    assert abs(state.parameters[0] - 0.8).max() < 0.12


def test_a_method_that_mixes_its_restarts_is_told():
    plan = pj.Search(shop(), ordering(0.5), subject_to=FILL.at_least(0.96), method=Neighbours(flat=True), **SMALL)
    with pytest.raises(TypeError, match="must start with the 2 restarts"):
        jax.eval_shape(lambda: plan.step(plan.init(KEY)))


@pytest.mark.slow
def test_a_limit_on_a_quantile_of_whole_numbers():
    # Six pulls. The 90% quantile of risky ones is at most 2 while their chance is at most 0.2009.
    model = pj.Simulator(lambda u: 0, lambda s, arm, u: (s, 1.0 * arm, {"risk": arm}), 1.0, time_limit=6, num_actions=2)
    limit = m.Quantile(0.9, "risk").at_most(2)
    plan = pj.Search(model, pj.policies.Softmax([[0.0, 1.0]]), subject_to=limit, held_out=40_000)
    state, _ = jax.lax.scan(lambda state, _: plan.step(state), plan.init(KEY), length=plan.steps)
    assert 0.19 < plan.best(state).probabilities[0, 1] <= 0.2009


@pytest.mark.slow
def test_a_limit_on_an_event_too_rare_for_a_step_of_training():
    model = pj.Simulator(lambda u: 0, lambda s, q, u: (s, q, {"short": -jnp.log(u) > q}), 1.0, time_limit=1, cost=True)
    plan = pj.Search(model, ordering(0.5), subject_to=m.Mean("short").at_most(0.001), steps=20, held_out=200_000)
    state, _ = jax.lax.scan(lambda state, _: plan.step(state), plan.init(KEY), length=plan.steps)
    assert np.log(1000) <= plan.best(state).parameters < 8
