"""Searches on recorded data, on Sobol' points, over a window, and with keys for noise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._search.supply import Stream

KEY = jax.random.key(0)
START = pj.policies.Function(lambda order, state: order, 0.3)


def sell(state, order, demand):
    cost = jnp.maximum(order - demand, 0) + 4 * jnp.maximum(demand - order, 0)
    return state, cost, {"sold": jnp.minimum(order, demand), "demand": demand}


SHOP = pj.Simulator(lambda u: 0, sell, 1.0, cost=True)
FILL = pj.measures.Ratio("sold", "demand")


def entries(supply):
    return set(np.asarray(supply.source.data).ravel().tolist())


@pytest.mark.parametrize(
    "data",
    [
        lambda: pj.Scenarios.recorded(np.arange(1000).reshape(500, 2)),
        lambda: pj.Scenarios.bootstrap(np.arange(1000), KEY, 64, 2, block=5),
    ],
)
def test_data_is_cut_into_three_parts_in_order(data):
    parts = pj.Search(SHOP, START, scenarios=data()).parts
    assert entries(parts.training) == set(range(400))
    assert entries(parts.validation) == set(range(400, 700))
    assert entries(parts.held_out) == set(range(700, 1000))


def test_steps_draw_from_all_the_training_records():
    plan = pj.Search(SHOP, START, scenarios=pj.Scenarios.recorded(np.arange(1000)[:, None]), n=128)
    seed = jnp.zeros(2, jnp.uint32)
    drawn = jax.vmap(lambda step: plan.parts.training.fresh(Stream.TRAINING.key(seed, step), 128, 1).source.data)
    assert set(np.asarray(drawn(jnp.arange(40))).ravel().tolist()) == set(range(400))


RECORDS = np.random.default_rng(0).uniform(size=(600, 8))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda: {"scenarios": RECORDS}, TypeError, "Scenarios.recorded"),
        (lambda: {"scenarios": pj.Scenarios.recorded(RECORDS[:2])}, ValueError, "too little data"),
        (lambda: {"scenarios": pj.Scenarios.recorded(RECORDS), "horizon": 9}, ValueError, "too short"),
        (
            lambda: {"scenarios": pj.Scenarios.recorded(RECORDS), "held_out": pj.Scenarios.recorded(RECORDS[400:])},
            ValueError,
            "would train on",
        ),
        (lambda: {"horizon": 9, "held_out": pj.Scenarios.recorded(RECORDS)}, ValueError, "too short"),
        (lambda: {"horizon": 8, "held_out": pj.Scenarios(KEY, 256, sobol=True)}, ValueError, "independent"),
    ],
)
def test_bad_data_is_refused_before_training(arguments, error, message):
    with pytest.raises(error, match=message):
        pj.search(SHOP, START, KEY, **arguments())


@pytest.mark.slow
def test_a_search_on_records_is_judged_on_the_last_of_them():
    records = pj.Scenarios.recorded(RECORDS)
    found = pj.search(SHOP, START, records, subject_to=FILL.at_least(0.99), method=pj.bounds.Normal(), steps=20)
    order = float(found.policy.parameters)
    last = RECORDS[420:]
    assert 0.9 <= order < 0.94
    assert found.constraints[0].value == pytest.approx(np.minimum(order, last).sum() / last.sum(), rel=1e-5)
    assert found.held_out_value == pytest.approx(np.maximum(order - last, 4 * (last - order)).sum(1).mean(), rel=1e-5)
    assert found.certificate.n == 180
    assert "records are independent" in found.summary()


@pytest.mark.slow
def test_a_limit_that_later_data_miss_is_not_a_success():
    earlier = pj.Scenarios.bootstrap(RECORDS.ravel(), KEY, 64, 8, block=4)
    later = pj.Scenarios.recorded(2 * RECORDS[:100])
    found = pj.search(SHOP, START, KEY, scenarios=earlier, held_out=later, subject_to=FILL.at_least(0.99), steps=20)
    assert 0.9 <= found.nearest.parameters < 0.95
    assert not found.feasible
    assert "no feasible" in found.plot().get_title("left")


@pytest.mark.slow
def test_sobol_points_train_and_independent_ones_prove():
    def step(state, order, u):
        return sell(state, jnp.clip(order, 0, 1), u)[:2]

    model = pj.Simulator(lambda u: 0, step, 1.0, time_limit=2, cost=True, reward_range=(0, 4))
    points = pj.Scenarios(KEY, 256, sobol=True)
    plan = pj.Search(model, START, scenarios=points)
    assert plan.scenarios(plan.init(KEY)).replicates == points.replicates
    assert plan.n == 256

    found = pj.search(model, START, points, steps=20)
    order = float(found.policy.parameters)
    assert abs(order - 0.8) < 0.02
    assert found.certificate.scenarios.replicates is None
    assert found.certificate.lower < order**2 + 4 * (1 - order) ** 2 < found.certificate.upper


@pytest.mark.slow
def test_a_window_counts_only_its_own_steps():
    def step(time, action, key):
        target = jnp.where(time < 5, 10.0, 1.0) + 0.1 * jax.random.normal(key)
        return time + 1, (action - target) ** 2

    model = pj.Windowed(pj.Simulator(lambda key: 0, step, noise="key", cost=True), steps=3, warm_up=5)
    found = pj.search(model, START, KEY, method=pj.methods.Pathwise())
    assert abs(found.policy.parameters - 1) < 0.02
    assert found.held_out_value == pytest.approx(0.01, rel=0.1)


def test_a_policy_that_samples_with_a_key_gets_a_gradient_only_if_it_has_one():
    model = pj.Simulator(lambda key: 0, lambda state, action, key: (state, -((action - 2.0) ** 2)), 0.0, noise="key")

    def default(draw):
        return pj.Search(model, pj.policies.Function(draw, jnp.zeros(40), noise="key")).method.name

    assert default(lambda w, state, key: w.sum() + jax.random.normal(key)) == "pathwise gradients"
    assert default(lambda w, state, key: jax.random.categorical(key, w)) == "cross-entropy"
    assert default(lambda w, state, key: 1.0 * jax.random.categorical(key, w)) == "cross-entropy"
    assert default(lambda w, state, key: 2.0 * jax.random.bernoulli(key, jax.nn.sigmoid(w.sum()))) == "cross-entropy"
    assert default(lambda w, state, key: 1.0 * jax.random.poisson(key, jnp.exp(w.sum()))) == "cross-entropy"
    assert default(lambda w, state, key: jax.random.choice(key, w, p=jax.nn.softmax(w))).endswith("and cross-entropy")
