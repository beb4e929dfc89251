"""Results with metrics, measures, constraints and names come back whole, as do their models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj

m = pj.measures
KEY = jax.random.key(0)
FILL = m.Ratio("sold", "demand")
RECORDS = np.random.default_rng(0).random((200, 2))


def start(u):
    return 0


def step(state, stock, u):
    return state, stock + u, {"sold": jnp.minimum(stock, u), "demand": u}


def keyed_step(state, stock, key):
    return step(state, stock, jax.random.uniform(key))


def hold(levels, state):
    return levels[0] + levels[1]


class Square(m.AbstractMeasure):
    reads = (None,)

    def describe(self, quantity="return"):
        return f"mean square of {quantity}"

    def anchor(self, totals):
        return None

    def linearised(self, totals, anchor):
        return totals.returns**2


def shop(most=1, **options):
    ranges = {"sold": (0, most), "demand": (0, most)}
    return pj.Simulator(start, step, 1.0, cost=True, reward_range=(0, 3), metric_ranges=ranges, **options)


def window():
    return pj.Windowed(shop(), steps=1, warm_up=1)


def rules():
    return pj.policies.grid(lambda a, b: pj.policies.Function(hold, (a, b)), [0.1, 0.8], [0.0, 0.2])


def normal():
    return pj.bounds.Normal()


RESULTS = {
    "evaluation": lambda: pj.evaluate(
        window(), rules(), pj.Scenarios(KEY, 64, sobol=True), measures=[FILL, m.Quantile(0.9, "sold"), m.CVaR(0.9)]
    ),
    "paths": lambda: pj.rollout(window(), rules(), pj.Scenarios(KEY, 2)),
    "proved quantile": lambda: pj.certify(window(), rules(), pj.Scenarios.recorded(RECORDS), measure=m.Quantile(0.5)),
    "approximate": lambda: pj.certify(window(), rules(), pj.Scenarios(KEY, 256, sobol=True), method=normal()),
    "curve": lambda: pj.error_curve(window(), rules(), KEY, [16, 32], 2, sobol=True),
    "infeasible": lambda: pj.select(window(), rules(), KEY, subject_to=FILL.at_least(2), method=normal()),
    "selection": lambda: pj.select(
        window(), rules(), KEY, minimize=Square(), subject_to=FILL.at_least(0.9), method=normal()
    ),
    "search": lambda: pj.search(
        window(), rules()[0, 0], KEY, subject_to=FILL.at_least(0.9), bound=normal(), steps=3, held_out=200
    ),
}


def assert_same(loaded, wanted):
    assert jax.tree.structure(loaded) == jax.tree.structure(wanted)
    for pair in zip(jax.tree.leaves(loaded), jax.tree.leaves(wanted), strict=True):
        is_key = jnp.issubdtype(jnp.result_type(pair[1]), jax.dtypes.prng_key)
        np.testing.assert_array_equal(*map(jax.random.key_data if is_key else np.asarray, pair))


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_whole(name, tmp_path):
    result = RESULTS[name]()
    pj.save(result, tmp_path / "a.npz")
    like = [rules(), Square()] if hasattr(result, "nearest") else None
    loaded = pj.load(tmp_path / "a.npz", like=like)
    assert_same(loaded, result)
    assert str(loaded) == str(result)


@pytest.mark.parametrize(
    ("make", "like"),
    [
        (window, lambda: pj.Windowed(shop(most=5), 7)),
        (lambda: pj.Simulator(start, keyed_step, noise="key"), lambda: pj.Simulator(start, keyed_step)),
        (lambda: pj.policies.Function(hold, 1.0, noise="key"), lambda: pj.policies.Function(hold, 0.0)),
        (lambda: m.CVaR(0.3, "sold", "upper").at_most(2.5, 0.1), lambda: None),
    ],
)
def test_models_policies_and_constraints_come_back_whole(make, like, tmp_path):
    pj.save(make(), tmp_path / "a.npz")
    assert_same(pj.load(tmp_path / "a.npz", like=like()), make())
