"""Outside `jit`, the sizes of a simulation are data: sweeps compile little, and agree with a program of fixed sizes."""

import jax
import numpy as np
import pytest
from reference import problem, random_policies

import pacjax as pj
from pacjax._simulate import shapes
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import PrefixMeans

SIZES = [100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000]
BATCHES = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]
HORIZONS = [10, 17, 30, 50, 100, 144, 200, 365, 500, 917]
STUDIES = {
    "table": lambda: (pj.domains.garnet(), lambda model, count: pj.policies.sample(model, jax.random.key(0), count)),
    "simulator": lambda: (
        pj.Simulator(lambda u: 0.0, lambda stock, order, u: (stock + order - u, -stock), 0.9),
        lambda model, count: pj.policies.Function(lambda level, x: level - x, np.arange(1.0 * count), batch_ndim=1),
    ),
}


@pytest.mark.parametrize("study", STUDIES)
def test_a_sweep_of_one_size_needs_two_tiles_at_most(key, study):
    model, batch_of = STUDIES[study]()
    load = Simulation(model, batch_of(model, 2), pj.Scenarios(key, 1, 1), PrefixMeans(np.uint32(1))).load
    sweeps = [[(policies, n, 100) for n in SIZES] for policies in (1, 8, 64, 100, 300, 1000)]
    sweeps += [[(policies, n, 100) for policies in BATCHES] for n in (200, 1000, 2000)]
    sweeps += [[(policies, 1000, steps) for steps in HORIZONS] for policies in (1, 20, 300)]
    for sweep in sweeps:
        tiles = {shapes.reusable(load._replace(policies=policies, n=n, steps=steps)) for policies, n, steps in sweep}
        assert len(tiles) <= 2, (sweep, tiles)


def test_new_sizes_compile_nothing_and_change_no_return(key, compilations):
    model = problem(ends=0.05).model()
    chances = random_policies(70)
    whole = np.asarray(jax.jit(lambda: pj.returns(model, pj.policies.Tabular(chances), pj.Scenarios(key, 700, 37)))())
    pj.evaluate(model, pj.policies.Tabular(chances[:3]), pj.Scenarios(key, 100, 5))
    batches = {count: pj.policies.Tabular(chances[:count]) for count in (1, 9, 70)}
    compilations.clear()
    for (count, policies), n in zip(batches.items(), (1, 257, 700), strict=True):
        scenarios = pj.Scenarios(key, n, 37)
        np.testing.assert_allclose(pj.returns(model, policies, scenarios), whole[:count, :n], atol=1e-5)
        np.testing.assert_allclose(pj.evaluate(model, policies, scenarios).value, whole[:count, :n].mean(1), atol=1e-5)
    assert not compilations


def test_new_time_limits_of_a_table_compile_nothing(key, compilations):
    pays_one = pj.MDP(np.ones((1, 1, 1)), np.ones((1, 1)), discount=1.0, time_limit=3)
    policy = pj.policies.Deterministic([0])
    pj.evaluate(pays_one, policy, pj.Scenarios(key, 10))
    models = {limit: pays_one.with_time_limit(limit) for limit in (7, 20, 33)}
    compilations.clear()
    for limit, model in models.items():
        assert float(pj.evaluate(model, policy, pj.Scenarios(key, 10, 50)).value) == limit
    assert not compilations


def test_a_subclass_that_reads_its_time_limit_still_finds_it(key):
    class PaysItsLimit(pj.Simulator):
        def step(self, state, action, noise):
            return pj.Step(state, 1.0 * self.time_limit)

    model = PaysItsLimit(lambda u: 0, lambda state, action, u: (state, 0.0), discount=1.0, time_limit=3)
    assert pj.evaluate(model, lambda state: 0, pj.Scenarios(key, 2)).value == 9


@pytest.mark.parametrize("horizon", [1, 15, 16, 17, 33, 20_000])
def test_every_horizon_takes_exactly_its_steps(key, horizon):
    counter = pj.Simulator(lambda u: 0, lambda count, action, u: (count + 1, 1.0, {"odd": count % 2}), 1.0)
    totals = pj.returns(counter, lambda count: 0, pj.Scenarios(key, 2, horizon), metrics=True)
    assert totals.returns.tolist() == [horizon] * 2
    assert totals.metrics["odd"].tolist() == [horizon // 2] * 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_a_key_gives_one_result_whether_it_is_traced_or_closed_over(kind):
    key = jax.random.key(3, impl=kind)
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, u), 1.0)

    def returns(key):
        return pj.returns(model, lambda state: 0, pj.Scenarios(key, 5, 1))

    np.testing.assert_array_equal(jax.jit(returns)(key), returns(key))
    np.testing.assert_array_equal(jax.jit(lambda: returns(key))(), returns(key))
