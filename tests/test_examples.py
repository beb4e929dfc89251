"""The three studies in examples/, each against an answer that was found without pacjax."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

pytestmark = pytest.mark.slow


def run(name):
    with jax.numpy_rank_promotion("allow"):
        return runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / f"{name}.py"))


def test_lost_sales_agrees_with_numpy():
    choice = run("lost_sales")["choice"]

    level = np.arange(24, 40)[:, None, None]
    cap = np.arange(5, 10)[None, :, None]
    pipeline = [np.zeros((16, 5, 1000), np.int32)] * 4
    cost = sold_in_all = demand_in_all = 0
    for t, demand in enumerate(np.random.default_rng(0).poisson(5, (1200, 1000))):
        order = np.clip(level - sum(pipeline), 0, cap)
        sold = np.minimum(pipeline[0], demand)
        left = pipeline[0] - sold
        pipeline = [left + pipeline[1], *pipeline[2:], order]
        if t >= 200:
            cost += (left + 9 * (demand - sold)).mean(-1) / 1000
            sold_in_all += sold.sum(-1)
            demand_in_all += demand.sum()
    fill = sold_in_all / demand_in_all

    assert fill.flat[cost.argmin()] < 0.96  # so the constraint decides
    assert fill[choice.index] > 0.97 - 0.0015
    assert cost[choice.index] < cost[fill > 0.97 + 0.0015].min() + 0.03
    assert choice.value[choice.index] == pytest.approx(cost[choice.index], abs=0.1)


def test_perishable_stock_agrees_with_value_iteration():
    study = run("perishable")

    chance = np.diff(stats.gamma.cdf(np.arange(40) + 0.5, 4), prepend=0)
    fresh, old, order, demand = np.ogrid[:11, :11, :11, :40]
    from_old = np.minimum(old, demand)
    from_fresh = np.minimum(fresh, demand - from_old)
    kept = fresh - from_fresh
    cost = 3 * order + 5 * (demand - from_old - from_fresh) + 7 * (old - from_old) + kept

    def value_of(choose):
        value = np.zeros((11, 11))
        for _ in range(1500):
            value = choose((cost + 0.99 * value[order, kept]) @ chance)
        return value[0, 0]

    stock = fresh[..., 0], old[..., 0]
    orders = np.asarray(study["reorder"](study["choice"].policy.parameters, stock)).astype(int)
    optimum = value_of(lambda q: q.min(-1))
    chosen = value_of(lambda q: np.take_along_axis(q, orders, -1)[..., 0])
    assert optimum == pytest.approx(1510.5, abs=1)
    assert optimum <= chosen + 1e-6 < optimum + 1
    assert study["cost"].lower < chosen < study["cost"].upper


def test_staffing_agrees_with_erlangs_formula():
    study = run("staffing")

    servers = np.arange(18, 25)
    load = 16
    blocked = stats.poisson.pmf(servers, load) / stats.poisson.cdf(servers, load)
    delayed = blocked / (1 - load / servers * (1 - blocked))
    long_wait = np.maximum(np.log(delayed / 0.05) / (servers / 2 - 8), 0)

    assert study["choice"].index == np.argmax(long_wait <= 1)
    assert study["waits"].lower < long_wait[study["choice"].index] < study["waits"].upper
    assert study["waits"].epsilon < 0.1
