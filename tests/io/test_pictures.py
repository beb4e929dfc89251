"""What the picture and the data frame of every result promise."""

import dataclasses
import functools
import gc
import sys
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import pacjax as pj
from pacjax._base.report import AbstractReport
from pacjax.policies._names import Names

LABEL = r"_mine $\oops$"
SHOWN = r" _mine \$\oops\$"


def stored(name):
    return pj.load(Path(__file__).parent / "format-1" / f"{name}.npz")


def evaluation(**parameters):
    """Its value is the sum of the parameters."""
    parameters = {name: np.ravel(values).astype(np.float32) for name, values in parameters.items()}
    value = sum(parameters.values())
    rules = pj.policies.Function(lambda p, state: 0, parameters, batch_ndim=1)
    stderr = np.ones_like(value)
    metrics = {"$cost$": pj.Estimate(value**2, stderr)}
    return pj.Evaluation(value, stderr, 10, 5, False, "return", metrics=metrics, names=Names.of(rules))


def grid():
    s, gap = np.indices((6, 5))
    return evaluation(**{r"_s $\oops$": s, "gap": gap})


MAKERS = {
    name: functools.partial(stored, name)
    for name in ("certificate", "selection", "identification", "nash", "curve", "search", "exploration", "solution")
} | {
    "one policy": lambda: evaluation(s=[3]),
    "one parameter": lambda: evaluation(**{r"_s $\oops$": np.arange(10)}),
    "grid": grid,
    "ranking": lambda: evaluation(**dict(zip("abc", np.random.default_rng(0).random((3, 1000)), strict=True))),
    "approximate": lambda: dataclasses.replace(stored("certificate"), approximate=True),
    "comparison": lambda: pj.Comparison(("a", "b"), (stored("exploration"),) * 2),
    "pomdp": lambda: pj.solve(pj.domains.tiger(), rounds=1),
    "plan": lambda: pj.plan(pj.domains.lottery(discount=0.0), pj.policies.Deterministic([0]), epsilon=0.5),
}


@functools.cache
def made(name):
    return MAKERS[name]()


def plot_of(name):
    return functools.partial(made("grid").plot_tradeoff, "$cost$", None) if name == "tradeoff" else made(name).plot


def new_axes():
    return Figure().add_subplot()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def colours(ax):
    """Those of the lines, and those of the bands and bars. Black and grey marks belong to no result."""
    lines = {to_hex(line.get_color()) for line in ax.lines}
    shades = {to_hex(rgba) for each in ax.collections for rgba in (*each.get_facecolor(), *each.get_edgecolor())}
    neutral = {"#000000", "#333333"}
    return lines - neutral, shades - neutral


@pytest.mark.slow
def test_every_kind_of_result_is_tried():
    public = (getattr(pj, name) for name in pj.__all__)
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, AbstractReport)}
    assert {type(made(name)) for name in MAKERS} == kinds - {AbstractReport}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MAKERS, "tradeoff"])
def test_every_picture_takes_a_label_and_a_style_and_can_be_overlaid(name):
    plot = plot_of(name)
    ax = new_axes()
    assert plot(ax, label=LABEL, c="red", lw=3, ls="-.") is ax
    ax.figure.draw_without_rendering()  # As mathematics, the label would not parse.
    assert (ax.lines[0].get_linewidth(), ax.lines[0].get_linestyle()) == (3, "-.")
    lines, shades = colours(ax)
    assert lines == {"#ff0000"} and shades <= lines
    assert legend(ax)[0].startswith(SHOWN) and ax.get_xlabel() and ax.get_ylabel()
    assert ("approximate" in ax.get_title("right")) == (name == "approximate")

    overlaid = plot(plot(None))
    pyplot.close(overlaid.figure)
    both, shades = colours(overlaid)
    count = len(colours(plot(new_axes(), lw=1))[0])
    assert len(both) == 2 * count and shades <= both
    assert len(set(legend(overlaid))) == len(legend(overlaid)) >= 2 * count
    assert overlaid.figure.axes == [overlaid]


@pytest.mark.slow
@pytest.mark.parametrize("name", MAKERS)
def test_every_result_converts_to_pandas(name):
    result = made(name)
    frame = result.to_pandas()
    np.testing.assert_equal({column: frame[column].tolist() for column in frame}, jax.tree.map(list, result.table()))
    assert result.summary() in frame.attrs["summary"]
    assert ("approximate" in frame) == (name == "approximate")


def test_without_pandas_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"pip install .pandas"):
        made("one policy").to_pandas()


def test_a_colour_that_the_user_took_is_not_given_again():
    ax = made("one parameter").plot(new_axes(), color="C0")
    for _ in range(11):
        made("one parameter").plot(ax)
    assert len(colours(ax)[0]) == 12 and legend(ax)[-1] == "result 12"


def test_a_single_policy_is_a_level_across_a_later_curve():
    ax = evaluation(s=[100]).plot(new_axes())
    evaluation(s=np.arange(10)).plot(ax, label="all")
    assert ax.get_xlabel() == "s" and ax.get_xlim()[1] < 10 and ax.get_ylim()[1] > 102
    assert list(ax.lines[0].get_ydata()) == [100, 100] and legend(ax) == ["s=100", "all"]


def test_an_overlay_says_which_result_is_approximate():
    ax = made("approximate").plot(made("certificate").plot(new_axes(), label="a"), label="b")
    assert legend(ax) == ["a", "b (approximate)"] and ax.get_title("right") == "partly approximate"


def test_an_infinite_interval_runs_off_the_picture():
    result = dataclasses.replace(evaluation(s=[0, 1]), stderr=np.array([1, np.inf], np.float32))
    ax = result.plot(new_axes())
    _, (bottom, top) = ax.collections[-1].get_segments()
    assert bottom[1] < ax.get_ylim()[0] < -2 and 2 < ax.get_ylim()[1] < min(top[1], 3)


def test_a_heat_map_takes_a_colour_map_and_is_freed_with_its_figure():
    ax = made("grid").plot(new_axes(), cmap="magma", vmin=-5)
    assert ax.collections[0].get_cmap().name == "magma" and ax.collections[0].get_clim() == (-5, 9)
    figure = weakref.ref(ax.figure)
    del ax
    gc.collect()
    assert figure() is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["certificate", "identification", "nash", "curve", "search", "exploration", "comparison", "solution"]
)
def test_results_stacked_by_vmap_are_overlaid_and_tabled(name):
    stack = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), made(name))
    assert len(colours(stack.plot(new_axes()))[0]) == 2 * len(colours(made(name).plot(new_axes()))[0])
    assert len(stack.to_pandas()) == 2 * len(made(name).to_pandas())


@pytest.mark.parametrize(("count", "values_of"), [(3, "get_xdata"), (30, "get_ydata")])
def test_gains_over_a_baseline_are_drawn_beside_zero(key, count, values_of):
    bandit = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], discount=0.0)
    policies = pj.policies.sample(bandit, key, count)
    ax = pj.certify(bandit, policies, key, 100, baseline=policies[0]).plot(Figure().subplots())
    (zero,) = [line for line in ax.lines if line.get_label() == "the baseline"]
    assert list(getattr(zero, values_of)()) == [0, 0]
