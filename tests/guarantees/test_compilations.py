"""Outside `jit`, only simulations are compiled, and no program knows a size."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pacjax as pj
from pacjax import bounds, measures, policies
from pacjax._base.checks import indexed, reshaped, to_device
from pacjax._guarantees import intervals, paths, truth
from pacjax._guarantees.keys import Purpose, fold_in, key_for
from pacjax._guarantees.premises import derive
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import Table
from pacjax._simulate.series import Series
from pacjax._stats import bounded
from pacjax._stats.summary import of_segment

KEY = jax.random.key(0)
MODEL = pj.domains.garnet(7, 3, 2, discount=0.5)
USUAL = {"n": 100, "horizon": 12, "count": 9, "delta": 0.05, "epsilon": 0.5}
OTHERS = [{"n": 257}, {"horizon": 19}, {"count": 14}, {"delta": 1e-4}, {"epsilon": 0.3}]


def tables(count):
    return policies.Deterministic(np.random.default_rng(count).integers(3, size=(count, 7)))


def thresholds(count):
    return policies.Function(lambda level, state: jnp.int32(state > level), np.arange(count), batch_ndim=1)


def certify(batch, n, horizon, delta, epsilon, **options):
    return pj.certify(MODEL, batch, KEY, n, delta, horizon=horizon, **options)


VERBS = {
    "betting": certify,
    "baseline": lambda batch, **at: certify(batch, **at, baseline=batch[1]),
    "normal": lambda batch, **at: certify(batch, **at, method=bounds.Normal()),
    "Catoni": lambda batch, **at: certify(batch, **at, method=bounds.Catoni()),
    "median": lambda batch, **at: certify(batch, **at, method=bounds.MedianOfMeans()),
    "quantile": lambda batch, **at: certify(batch, **at, measure=measures.Quantile(0.5)),
    "CVaR": lambda batch, **at: certify(batch, **at, measure=measures.CVaR(0.2), method=bounds.Normal()),
    "until": lambda batch, delta, epsilon, **at: pj.certify(MODEL, batch, KEY, delta=delta, epsilon=epsilon),
    "select": lambda batch, delta, epsilon, **at: pj.select(MODEL, batch, KEY, epsilon, delta),
    "plan": lambda batch, delta, epsilon, **at: pj.plan(MODEL, batch, epsilon, delta),
    "identify": lambda batch, n, horizon, **at: pj.identify(MODEL, batch, pj.Scenarios(KEY, n, horizon), np.ones(n)),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_compiles_no_more_than_evaluate_has_at_any_setting(verb, compilations):
    pj.evaluate(MODEL, tables(9), pj.Scenarios(KEY, 100, 12))
    compilations.clear()
    for change in OTHERS:
        settings = USUAL | change
        result = VERBS[verb](tables(settings.pop("count")), **settings)
        assert str(result)
    assert not compilations


@pytest.mark.slow
def test_nor_do_sweeps_on_simulators_controllers_games_and_curves(compilations):
    inventory, tiger, game = pj.domains.inventory(), pj.domains.tiger(), pj.domains.fishery()
    controllers = {count: policies.sample(tiger, KEY, count, nodes=2) for count in (4, 7)}

    def calls(count, n, horizon):
        rules = policies.Function(pj.domains.reorder_rule, (np.arange(count), np.arange(count) + 9), batch_ndim=1)
        always = policies.Deterministic([[0, 0, 0], [1, 1, 1]])
        results = [
            pj.certify(inventory, rules, KEY, n, horizon=horizon),
            pj.certify(tiger, controllers[count], KEY, n, horizon=horizon),
            pj.certify_nash(game, policies.Profile(always, always), KEY, n, horizon=horizon),
            pj.error_curve(inventory, rules, KEY, [n // 9, n], count // 2, horizon=horizon, reference_size=2 * n),
            pj.error_curve(MODEL, thresholds(count), KEY, [n], 2, horizon=horizon),
        ]
        assert all(map(str, results))

    calls(4, 50, 10)
    compilations.clear()
    calls(7, 90, 21)
    assert not compilations


@pytest.mark.parametrize("make", [tables, pytest.param(thresholds, marks=pytest.mark.slow)])
def test_exact_values_in_groups_are_those_of_the_whole_batch(make, monkeypatch):
    monkeypatch.setattr(truth, "_GROUP", 4)
    monkeypatch.setattr(truth, "_GROUPS_ON_HOST", [3])
    batch = make(10).reshape(2, 5)
    chex.assert_trees_all_close(
        truth.exact_values(MODEL, batch, 12, False), pj.exact_value(MODEL, batch, 12), rtol=1e-5
    )


@pytest.mark.slow
def test_a_policy_at_fault_is_named_by_its_place_in_the_whole_batch(monkeypatch):
    monkeypatch.setattr(truth, "_GROUP", 4)
    batch = policies.Function(lambda action, state: action, np.int32([[0, 1, 2], [0, 1, 5]]), batch_ndim=2)
    with pytest.raises(ValueError, match="Policy 1, 2"):
        truth.exact_values(MODEL, batch, 12, False)


def test_batches_and_results_are_handled_without_compiling(compilations, tmp_path):
    result = certify(tables(9), 100, 12, 0.05, None)
    policies.sample(MODEL, KEY, 2, deterministic=True)
    compilations.clear()
    batch = policies.sample(MODEL, KEY, 22, deterministic=True)
    assert policies.stack([batch[3], batch[:5][-1], batch.reshape(2, 11)[1, 0]]).batch_shape == (3,)
    assert np.asarray(result.covering(0.1).epsilon) > np.asarray(result.epsilon)
    pj.save(result, tmp_path / "result.npz")
    assert str(pj.load(tmp_path / "result.npz")) == str(result)
    assert not compilations


def test_a_subclass_with_an_interval_of_its_own_gets_jax_arrays():
    class Renamed(bounds.Betting):
        name = "renamed"

    class Floored(bounds.Hoeffding):
        def interval(self, history, goal):
            found = super().interval(history, goal)
            return found._replace(lower=found.lower.at[0].set(goal.low[0]))

    assert Renamed.takes_numpy and not Floored.takes_numpy
    plain, floored = (certify(tables(9), 100, 12, 0.05, None, method=kind()) for kind in (bounds.Hoeffding, Floored))
    assert np.asarray(floored.lower)[0] < np.asarray(plain.lower)[0]
    np.testing.assert_allclose(floored.upper, plain.upper, rtol=1e-6)


def test_a_series_compiles_another_tile_once_that_is_repaid():
    series = Series()
    job = Simulation(MODEL, tables(1), pj.Scenarios(KEY, 2**15, 100), Table(2**15))
    chosen = [series._shape_for(job.load) for _ in range(100)]
    assert len(set(chosen)) == 2 and chosen[0] == chosen[3] != chosen[-1]


# What the host computes is what a program would.


@pytest.mark.parametrize("options", [{"deterministic": True}, pytest.param({}, marks=pytest.mark.slow)])
def test_sampled_policies_are_those_that_jit_draws(options):
    def draw(key):
        return policies.sample(MODEL, key, 5, **options)

    chex.assert_trees_all_close(*(jax.tree.leaves(each)[0] for each in (draw(KEY), jax.jit(draw)(KEY))), rtol=1e-6)


@given(st.integers(0, 2**31 - 1), st.integers(0, 2**32 - 1))
def test_a_key_is_folded_as_jax_folds_it(seed, number):
    key = jax.random.key(seed)
    assert fold_in(key, number) == jax.random.fold_in(key, np.uint32(number))


def test_a_long_batch_has_the_digest_that_jit_gives_it(x64):
    batch = tables(5000)
    traced = jax.jit(lambda batch: key_for(Purpose.RACE, KEY, MODEL, (batch,)))(batch)
    assert key_for(Purpose.RACE, KEY, MODEL, (batch,)) == traced


@pytest.mark.slow
def test_premises_are_alike_in_numpy_in_compiled_sweeps_and_under_jit(monkeypatch):
    rng = np.random.default_rng(0)
    moves = np.eye(7)[rng.integers(7, size=(7, 3, 2))].mean(2)
    model = pj.MDP(moves, rng.normal(size=(7, 3, 7)), 0.95, terminal=rng.random((7, 3, 7)) < 0.1)
    batch = tables(12).reshape(3, 4)

    def premises(model, batch):
        return derive(model, model.objective, (batch, batch[0, 0]), 30, work=10**6, any_policy=False).known

    on_host = premises(model, batch)
    assert len(np.unique(on_host.each.high)) > 3
    chex.assert_trees_all_close(on_host, eqx.filter_jit(premises)(model, batch), rtol=1e-5)
    monkeypatch.setattr(paths, "_MOST_ON_HOST", 0)
    chex.assert_trees_all_close(on_host, premises(model, batch), rtol=1e-5)


@pytest.mark.parametrize("bound", [bounds.Betting(), bounds.EmpiricalBernstein(), bounds.MedianOfMeans()])
def test_bounds_are_alike_in_numpy_in_blocks_and_under_jit(bound, monkeypatch):
    monkeypatch.setattr(bounded, "_AT_ONCE", 20)
    samples = np.random.default_rng(0).random((7, 15, 40)) ** np.arange(1, 16)[None, :, None]
    segments = jax.tree.map(lambda *each: np.stack(each), *(of_segment(part, None) for part in samples))
    goal = bounds.Goal(*np.float32([5, 0, 1, 0.5, 280]))

    def interval(history):
        return intervals._applied(type(bound).interval, bound, history, goal)

    on_host = interval(bounds.History(segments))
    assert isinstance(on_host.lower, np.ndarray)
    # The search for a limit ends on a grid, whose steps are 0.017% of its distance.
    chex.assert_trees_all_close(on_host, jax.jit(interval)(bounds.History(segments)), atol=1e-4)


@pytest.mark.parametrize("index", [2, -1, slice(1, None, 2), (0, 1), np.array([3, 0, 0]), (..., None)], ids=str)
def test_an_array_is_indexed_and_reshaped_as_numpy_does(index, compilations):
    values = np.arange(12, dtype=np.int32).reshape(4, 3)
    found = indexed(reshaped(to_device(values.ravel()), (4, 3)), index)
    assert isinstance(found, jax.Array) and not compilations
    np.testing.assert_array_equal(found, values[index], strict=True)


def test_a_weak_type_survives_indexing():
    assert indexed(jnp.broadcast_to(1.0, (3,)), 0).weak_type
