import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax as pj

KEY = jax.random.key(0)
ECHO = pj.Simulator(lambda u: 0, lambda state, action, entry: (state, entry), 1.0)


def idle(state):
    return 0


def replayed(scenarios):
    return np.asarray(scenarios.noise()[1])[..., 0]


def test_a_step_receives_its_record_with_its_shape_and_type():
    data = np.random.default_rng(0).integers(0, 5, (7, 29, 2, 3), np.uint8)
    prices = jnp.array([1.0, 10.0, 100.0, 1e3, 1e4])

    def step(stock, order, entry):
        assert entry.shape == (2, 3)
        return stock + order - entry[0, 2], prices[entry[1, 0]] + stock

    model = pj.Simulator(lambda u: 0, step, 1.0, noise=(2, 3))
    paths = pj.rollout(model, lambda stock: 1, pj.Scenarios.recorded(data))
    stock = np.cumsum(1 - data[..., 0, 2].astype(int), 1)
    np.testing.assert_array_equal(paths.states[:, 1:], stock)
    np.testing.assert_array_equal(paths.returns, (10.0 ** data[..., 1, 0].astype(int)).sum(1) + stock[:, :-1].sum(1))


@pytest.mark.slow
def test_many_records_are_each_replayed_once_in_a_job_of_many_tiles():
    data = np.random.default_rng(0).normal(size=(30_011, 53))
    scales = pj.policies.Function(lambda scale, state: scale, np.arange(5.0), batch_ndim=1)
    model = pj.Simulator(lambda u: 0, lambda state, scale, entry: (state, scale * entry), 0.9)
    expected = np.arange(5)[:, None] * (data @ 0.9 ** np.arange(53))
    history = pj.Scenarios.recorded(data)
    np.testing.assert_allclose(pj.returns(model, scales, history), expected, atol=1e-4)
    np.testing.assert_allclose(pj.evaluate(model, scales, history).value, expected.mean(1), atol=1e-5)


@pytest.mark.slow
def test_records_may_be_traced_and_differentiated():
    def value(data):
        return pj.evaluate(ECHO.with_discount(0.5), idle, pj.Scenarios.recorded(data)).value

    np.testing.assert_allclose(jax.jit(jax.grad(value))(jnp.ones((2, 3))), [[0.5, 0.25, 0.125]] * 2, rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(value)(jnp.arange(2.0).reshape(2, 1, 1)), [0, 1])
    with pytest.raises(Exception, match="Record 1 is nan at step 2"):
        jax.jit(value)(jnp.ones((2, 3)).at[1, 2].set(jnp.nan)).block_until_ready()


def test_records_are_copied():
    data = np.ones((64, 64), np.float32)
    history = pj.Scenarios.recorded(data)
    data[:] = 0
    assert np.asarray(history.source.data).all()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: pj.Scenarios.recorded([[1, 2], [3, np.nan]]), ValueError, "Record 1 is nan at step 1"),
        (lambda: pj.Scenarios.recorded([[np.inf]]), ValueError, "Record 0 is inf at step 0"),
        (lambda: pj.Scenarios.recorded([1, 2]), ValueError, r"\(n, horizon, \*noise\).* not \(2,\)"),
        (lambda: pj.Scenarios.recorded(np.ones((0, 3))), ValueError, "no empty axis"),
        (lambda: pj.Scenarios.recorded([[1, 2], [3]]), ValueError, "rectangular"),
        (lambda: pj.Scenarios.recorded([["3"]]), TypeError, "must hold numbers"),
        (lambda: pj.Scenarios.recorded([[2**31]]), ValueError, "does not fit int32"),
        (
            lambda: pj.Scenarios.recorded(np.ones((2, 3, 2))),
            ValueError,
            r"shape \(2,\), but the model's noise has \(\)",
        ),
        (lambda: pj.Scenarios.recorded(np.ones((2, 3))), ValueError, "too short: they have 3 steps, and this needs 4"),
        (lambda: pj.Scenarios.recorded(np.ones((2, 4))).like(n=3), ValueError, "only 2 records"),
        (lambda: pj.Scenarios.recorded(np.ones((1, 4))).split(), ValueError, "leaves one part with none"),
        (lambda: pj.Scenarios.bootstrap([1, np.nan], KEY, 1, block=1), ValueError, "Entry 1 of the series is nan"),
        (lambda: pj.Scenarios.bootstrap(np.ones(9), KEY, 1, block=5), ValueError, "too short: it has 9 entries"),
        (lambda: pj.Scenarios.bootstrap(np.ones(30), KEY, 1, block=7, period=7), ValueError, "Leave out its last 2"),
    ],
)
def test_bad_data_is_refused_by_name(make, error, message):
    with pytest.raises(error, match=message):
        pj.evaluate(ECHO.with_time_limit(4), idle, make())


@pytest.mark.parametrize("model", [pj.domains.lottery(), pj.Simulator(idle, lambda s, a, key: (s, 0.0), noise="key")])
def test_a_model_that_takes_no_data_says_so(model):
    with pytest.raises(TypeError, match="cannot replay data"):
        pj.evaluate(model, idle, pj.Scenarios.recorded(np.ones((2, 3))))


def test_a_bootstrap_joins_blocks_that_start_anywhere_alike():
    scenarios = pj.Scenarios.bootstrap(np.arange(50), KEY, 5000, 12, block=4)
    blocks = replayed(scenarios).reshape(5000, 3, 4)
    assert (np.diff(blocks) % 50 == 1).all()
    assert stats.chisquare(np.bincount(blocks[..., 0].ravel())).pvalue > 1e-3
    assert stats.chisquare(np.bincount((blocks[:, 1, 0] - blocks[:, 0, 0]) % 50)).pvalue > 1e-3


@pytest.mark.slow
def test_a_bootstrap_keeps_its_seasons_and_its_scenarios_when_it_grows():
    weeks = pj.Scenarios.bootstrap(np.arange(70), KEY, 20, 200, block=5, period=7)
    entries = np.asarray(pj.rollout(ECHO, idle, weeks).rewards)
    assert (entries % 7 == np.arange(200) % 7).all()
    np.testing.assert_array_equal(replayed(weeks.like(n=3, horizon=11)), entries[:3, :11])


def test_the_parts_of_a_split_share_no_data():
    early, late = pj.Scenarios.recorded(np.arange(20).reshape(10, 2)).split(0.7)
    assert (early.n, late.n) == (7, 3)
    assert np.concatenate([early.source.data, late.source.data]).ravel().tolist() == list(range(20))
    early, late = pj.Scenarios.bootstrap(np.arange(70), KEY, 9, block=7, period=7).split(0.62)
    assert (np.asarray(early.source.data).max(), np.asarray(late.source.data).min()) == (41, 42)
