import csv
import dataclasses
import json

import jax
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from reference import problem, random_policies
from scipy import integrate, stats

import pacjax as pj
from pacjax.policies import Deterministic, Function, Tabular

NOISE = pj.MDP([[[1]]], pj.rewards.normal(1, 2))


@pytest.fixture(scope="module")
def curve():
    return pj.error_curve(problem().model(), Tabular(random_policies(30)), jax.random.key(0), [1000, 10, 100], 100)


def test_error_falls_as_one_over_root_n(curve):
    assert curve.sup_error.shape == (100, 3) and curve.truth == "exact values"
    assert curve.slope == pytest.approx(-0.5, abs=0.03)
    np.testing.assert_allclose(curve.value, problem().values(random_policies(30), curve.horizon), atol=1e-5)


@pytest.mark.parametrize(("common", "independent"), [(True, 1), pytest.param(False, 20, marks=pytest.mark.slow)])
def test_gaussian_errors_have_their_closed_form(key, common, independent):
    sizes = np.array([1, 7, 50])
    result = pj.error_curve(NOISE, Deterministic(np.zeros((20, 1), int)), key, sizes, 3000, horizon=1, common=common)
    largest = integrate.quad(lambda x: 1 - stats.halfnorm.cdf(x) ** independent, 0, 10)[0]
    np.testing.assert_allclose(result.sup_error.mean(0), 2 * largest / np.sqrt(sizes), rtol=0.06)


@pytest.mark.slow
def test_sizes_are_prefixes_of_one_pass(key, tiny_tiles):
    job = problem().model(), Tabular(random_policies(5)), key
    short = pj.error_curve(*job, [10, 33], 2, horizon=8).sup_error
    with tiny_tiles():
        long = jax.jit(lambda *job: pj.error_curve(*job, [10, 33, 200], 4, horizon=8))(*job).sup_error
    np.testing.assert_allclose(long[:2, :2], short, atol=1e-5)
    assert len(np.unique(long)) == long.size


def test_a_simulator_is_compared_with_a_labelled_larger_sample(key):
    model = pj.Simulator(lambda u: 0, lambda x, a, u: (x, a * u), 0.0)
    result = pj.error_curve(model, Function(lambda a, x: a, np.array([1.0, 3.0]), batch_ndim=1), key, [25, 400], 400)
    assert "independent sample of 12,800" in repr(result) and "independent sample" in result.plot().get_title()
    np.testing.assert_allclose(result.sup_error.mean(0), 3 * np.sqrt(2 / np.pi / 12 / np.array([25, 400])), rtol=0.15)


def test_the_default_horizon_of_a_model_that_jit_closes_over(key):
    assert jax.jit(lambda key: pj.error_curve(NOISE, Deterministic([0]), key, [2], 1))(key).horizon == 135


def test_no_error_at_all(key):
    result = pj.error_curve(pj.MDP([[[1]]], [0]), Deterministic([0]), key, [1, 2], 1)
    assert not result.sup_error.any() and np.isnan(result.slope)
    assert result.plot().get_yscale() == "linear"


def test_tables_and_files(curve, tmp_path):
    frame = pandas.DataFrame(curve.table())
    np.testing.assert_allclose(frame["median"], np.median(curve.sup_error, 0), rtol=1e-6)
    curve.save_table(tmp_path / "a.CSV"), curve.save_table(tmp_path / "a.json")
    rows = list(csv.DictReader((tmp_path / "a.CSV").read_text().splitlines()))
    assert [row["n"] for row in rows] == ["1000", "10", "100"]
    np.testing.assert_array_equal(
        np.float32(json.loads((tmp_path / "a.json").read_text())["table"]["q90"]), frame["q90"]
    )
    assert "<table>" in curve._repr_html_() and "slope" in str(curve)
    with pytest.raises(ValueError, match=r"\.csv or \.json"):
        curve.save_table(tmp_path / "a.txt")


def test_plots_show_the_numbers_and_labels_as_typed(curve, key):
    ax = curve.plot(Figure().add_subplot(), label=r"_cost $\oops$")
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[[10, 100, 1000], curve.quantile(0.5)[[1, 2, 0]]])
    assert "_cost" in ax.get_legend().get_texts()[0].get_text()
    result = pj.evaluate(problem().model(), Tabular(random_policies(40)).reshape(2, 20), pj.Scenarios(key, 5))
    np.testing.assert_array_equal(result.plot().lines[0].get_ydata(), np.sort(result.value, axis=None)[::-1])
    assert list(result.table()) == ["policy_0", "policy_1", "value", "stderr"] and "..." in repr(result)
    solution = pj.solve(problem().model())
    np.testing.assert_array_equal(solution.plot().lines[0].get_ydata(), solution.table()["value"])


@pytest.mark.parametrize(("discount", "epsilon"), [(0.9, 0.1), (0.99, 1e-3), (0.5, 100), (0, 0.1)])
def test_horizon_is_the_least_whose_tail_is_half_of_epsilon(discount, epsilon):
    horizon = pj.horizon_for(pj.MDP([[[1]]], [-3], discount), epsilon)
    tail = lambda steps: 3 * discount**steps / (1 - discount)  # noqa: E731
    assert tail(horizon) <= epsilon / 2 and (horizon == 1 or tail(horizon - 1) > epsilon / 2)


def test_bad_requests(key):
    with pytest.raises(ValueError, match="reward_range"):
        pj.horizon_for(pj.Simulator(lambda u: 0, lambda s, a, u: (s, 0)), 0.1)
    with pytest.raises(ValueError, match="discount of 1"):
        pj.error_curve(NOISE.with_discount(1), Deterministic([0]), key)
    for sizes in [], [0, 4], 5:
        with pytest.raises(ValueError, match="sizes"):
            pj.error_curve(NOISE, Deterministic([0]), key, sizes)


def test_stacked_curves_print_plot_and_have_a_slope_each(key):
    stack = jax.vmap(lambda key: pj.error_curve(NOISE, Deterministic([0]), key, [4, 400], 50, horizon=1))
    curves = stack(jax.random.split(key, 3))
    errors = np.asarray(curves.sup_error)
    np.testing.assert_allclose(curves.slope, np.diff(np.log(errors.mean(1))).ravel() / np.log(100), rtol=1e-4)
    assert repr(curves).count("slope") == curves.summary().count("slope") == 3
    assert curves.table()["curve"].tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_allclose(curves.table()["median"], np.median(errors, 1).ravel(), rtol=1e-6)
    assert len(curves.plot(Figure().add_subplot()).lines) == 3


def test_a_curve_stops_at_the_time_limit(key):
    limited = pj.MDP([[[1]]], pj.rewards.normal(1, 2), 1.0, time_limit=4)
    for horizon in None, 9:
        result = pj.error_curve(limited, Deterministic([0]), key, [1], 2000, horizon=horizon)
        assert result.horizon == 4 and result.value == 4
        assert result.sup_error.mean() == pytest.approx(4 * np.sqrt(2 / np.pi), rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [2.0**-90, 2.0**90])
def test_the_unit_of_reward_does_not_matter(curve, unit):
    scaled = dataclasses.replace(problem(), rewards=unit * problem().rewards).model()
    result = pj.error_curve(scaled, Tabular(random_policies(30)), jax.random.key(0), [1000, 10, 100], 100)
    np.testing.assert_allclose(result.sup_error / unit, curve.sup_error, atol=1e-5)
    assert result.slope == pytest.approx(curve.slope, abs=1e-3)


def test_a_trap_that_is_never_entered_changes_no_error(key):
    def errors(penalty):
        after = np.full((200, 2, 2), 199)
        after[:199, 0] = (np.arange(199)[:, None] + [1, 2]) % 199
        rewards = np.where(after == 199, -penalty, after % 2)
        model = pj.MDP.from_successors(after, np.full(after.shape, 0.5), rewards, 0.9)
        return pj.error_curve(model, Deterministic(np.zeros(200, int)), key, [10, 1000], 4).sup_error

    np.testing.assert_allclose(errors(1e12), errors(0), atol=1e-5)
