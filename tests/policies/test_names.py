"""Policies go by their parameters, in words, tables and pictures."""

import csv
import json
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

import pacjax as pj
from pacjax import policies
from pacjax._base import report
from pacjax.policies._names import Names

PAIRS = np.array([(s, S) for s in range(10, 14) for S in range(12, 30, 2) if s < S])
AT = PAIRS.tolist().index([12, 26])


def reorder(levels, stock):
    s, S = levels
    return jnp.where(stock <= s, S - stock, 0)


def indexed(levels, stock):
    return levels[0]


class Levels(NamedTuple):
    s: jax.Array
    S: jax.Array


class Rule(eqx.Module):
    s: jax.Array
    S: jax.Array

    def __call__(self, stock):
        return reorder((self.s, self.S), stock)


class Own(policies.AbstractPolicy):
    s: jax.Array
    S: jax.Array
    table: policies.Shared

    batch_shape = property(lambda self: self.s.shape)

    def step(self, memory, observation, noise):
        return self.S, None


def batch(parameters, rule=reorder):
    return policies.Function(rule, parameters, batch_ndim=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda s, S: batch(np.stack([s, S], 1)),
        lambda s, S: batch((s, S)),
        lambda s, S: batch({"s": s, "S": S}),
        lambda s, S: batch([s * 1.0, S], jax.jit(reorder)),
        lambda s, S: batch(Levels(s, S), indexed),
        lambda s, S: policies.Function(Rule(s, S), batch_ndim=1),
        lambda s, S: Own(s, S, policies.Shared(jnp.zeros(3))),
        lambda s, S: policies.Categorical(reorder, (s, S), batch_ndim=1),
        lambda s, S: policies.Recurrent(reorder, 0, (s, S), batch_ndim=1),
    ],
)
def test_every_kind_of_batch_has_the_users_names(make):
    rules = make(*PAIRS.T)
    assert Names.of(rules).name(AT) == Names.of(rules[AT]).name() == "s=12, S=26"
    assert Names.of(rules).phrase(AT) == "the policy with s=12, S=26"


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: batch({"params": {"low": PAIRS[:, 0], "top": PAIRS[:, 1]}}), "low=10, top=14"),
        (lambda: batch(PAIRS, indexed), "levels[0]=10, levels[1]=14"),
        (lambda: batch(np.float32([0.1, 0.1000001, 3]), lambda slope, x: x), "slope=0.1000001"),
        (lambda: batch(np.float32([1e5, 123456]), lambda cash, x: x), "cash=123456"),
        (lambda: batch(np.array([3, 3]), indexed), "policy 1 (levels=3)"),
        (lambda: batch({"w": np.ones((2, 50)), "heat": np.array([1, 2])}), "heat=2"),
        (lambda: batch({"w": np.ones((2, 50)), "bias": np.eye(2)}), "policy 1"),
        (lambda: policies.Deterministic([[0], [1]]), "policy 1"),
        (lambda: policies.stack([lambda x: 0, lambda x: 1]), "policy 1"),
        (lambda: policies.stack([batch(PAIRS)[0], policies.Function(indexed, 4)]), "rule=indexed, levels=4"),
        (lambda: policies.Mixture(policies.Deterministic([[0], [1]]), np.eye(2)), "weights[0]=0, weights[1]=1"),
        (
            lambda: policies.Profile(batch(PAIRS[:2]), batch(np.arange(2), indexed)),
            "player0.s=10, player0.S=12, player1.levels=1",
        ),
    ],
)
def test_the_second_policy_is_called(make, name):
    names = Names.of(make())
    assert names.name(1) == name
    assert all(leaf.size <= PAIRS.size for leaf in jax.tree.leaves(names))


def test_names_pass_through_jit_vmap_and_a_file(tmp_path):
    stacked = jax.jit(jax.vmap(lambda shift: Names.of(batch(PAIRS + shift))))(jnp.array([0, 100]))
    assert stacked.name((1, AT)) == "s=112, S=126"
    table = stacked.table({"value": np.zeros((2, len(PAIRS)))})
    assert list(table) == ["policy_0", "policy_1", "s", "S", "value"]
    assert table["s"].tolist() == [*PAIRS[:, 0], *PAIRS[:, 0] + 100]
    pj.save(stacked, tmp_path / "a.npz")
    assert pj.load(tmp_path / "a.npz").name((1, AT)) == "s=112, S=126"


def test_a_parameter_gives_way_to_the_other_columns():
    names = Names.of(batch({"value": np.array([5, 6]), "policy": np.array([7, 8])}))
    table = names.table({"value": [0.5, 0.25]})
    assert {name: column.tolist() for name, column in table.items()} == {
        "policy": [0, 1],
        "parameter_policy": [7, 8],
        "parameter_value": [5, 6],
        "value": [0.5, 0.25],
    }
    lines = report.as_text("", names.printed(table)).splitlines()
    assert lines[1].split() == ["parameter_value", "parameter_policy", "value"]
    assert lines[-1].split() == ["6", "8", "0.25"]


def drawn(rules, value, **options):
    figure = Figure()
    ax = Names.of(rules).plot(figure.add_subplot(), value, value - 1, value + 1, quantity="cost", **options)
    figure.draw_without_rendering()
    return ax


def test_a_filtered_grid_is_a_heat_map_with_holes():
    value = PAIRS @ [100.0, 1.0]
    ax = drawn(batch(PAIRS), value, winner=AT, feasible=PAIRS[:, 1] > 14)
    (mesh,) = (each for each in ax.collections if isinstance(each, QuadMesh))
    corners = mesh.get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    np.testing.assert_array_equal(mesh.get_array().mask, centres[..., 0] >= centres[..., 1])
    assert np.ma.allequal(mesh.get_array(), centres.dot([100, 1]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("s", "S")
    assert ax.collections[-1].get_offsets().tolist() == [[12, 26]]
    assert {text.get_text() for text in ax.get_legend().texts} == {"infeasible", "selected: s=12, S=26"}


def test_one_parameter_that_varies_gives_a_curve():
    ax = drawn(batch(np.array([[5, 30], [5, 10], [5, 20]])), np.array([3.0, 1.0, 2.0]))
    assert ax.get_xlabel() == "S" and ax.lines[0].get_xydata().tolist() == [[10, 1], [20, 2], [30, 3]]


def test_a_parameter_that_follows_from_others_gets_no_axis():
    s, gap = np.indices((4, 3)).reshape(2, -1)
    ax = drawn(batch({"s": s, "gap": gap, "S": s + gap}), s * 1.0)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("s", "gap")
    mixtures = policies.Mixture(policies.Deterministic([[0], [1]]), policies.simplex_grid(2, 10))
    assert drawn(mixtures, np.arange(11.0)).get_xlabel() == "weights[0]"


def test_a_few_policies_are_ranked_by_name_and_results_share_rows():
    rules = batch(np.array([[1, 9], [2, 7], [3, 8]]))
    ax = drawn(rules, np.array([1.0, 3.0, 2.0]), label="before")
    Names.of(rules).plot(ax, np.array([9.0, 8.0, 7.0]), quantity="cost", label="after")
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["s=2, S=7", "s=3, S=8", "s=1, S=9"]
    assert ax.lines[1].get_xydata().tolist() == [[9, 2], [8, 0], [7, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 10, 1000])
@pytest.mark.parametrize("width", [1, 2, 3, 20])
def test_any_batch_is_drawn_even_with_values_that_are_not_finite(count, width):
    parameters = np.random.default_rng(0).random((count, width))
    value = np.r_[np.nan, np.inf, parameters[:, 0]][-count:] if count < 10 else np.r_[np.nan, np.inf, parameters[2:, 0]]
    ax = drawn(batch(parameters, indexed), value, winner=count - 1, feasible=value > 0.5, approximate=True)
    assert "approximate" in ax.get_title("right")
    assert any(text.get_text().startswith("selected") for text in ax.get_legend().texts)


def test_users_text_stays_text(tmp_path):
    labels = sorted(["=1+1", 'a,\r\n"b', "<b>$_{$"])
    rules = batch({label: np.array([-1, place]) for place, label in enumerate(labels)})
    table = Names.of(rules).table({"value": [0.0, 1.0]})
    report.save(table, "", tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        header, first, _ = csv.reader(file)
    assert header == ["policy", "<b>$_{$", "'=1+1", 'a,\n"b', "value"] and first[1:4] == ["-1"] * 3
    assert "<b>" not in report.render(table, "html")
    drawn(rules, table["value"], winner=0)  # As mathematics, the label would not parse.


def test_one_mark_reaches_text_and_files(tmp_path):
    table = report.marked({"value": np.ones(2)}, True)
    assert report.as_text("Two.", table).startswith("Approximate")
    assert "pproximate" not in report.as_text("Two.", report.marked({"value": np.ones(2)}, False))
    report.save(table, "Two.", tmp_path / "a.csv")
    report.save(table, "Two.", tmp_path / "a.json")
    assert (tmp_path / "a.csv").read_text() == "value,approximate\n1.0,True\n1.0,True\n"
    assert json.loads((tmp_path / "a.json").read_text())["approximate"] is True


@pytest.mark.parametrize("pack", [tuple, jnp.array])
def test_a_grid_names_its_axes_and_its_parts_keep_the_names(pack, tmp_path):
    rules = policies.grid(lambda s, S: policies.Function(pj.domains.reorder_rule, pack([s, S])), [10, 12], [11, 26])
    other = policies.Function(pj.domains.reorder_rule, pack([1, 2]))
    joined = policies.stack([rules[1, 1], other])
    pj.save(rules, tmp_path / "a.npz")
    assert isinstance(joined, policies.Function) and Names.of(joined).name(1) == "s=1, S=2"
    assert Names.of(rules).name((1, 1)) == Names.of(pj.load(tmp_path / "a.npz")).name(3) == "s=12, S=26"
    assert Names.of(rules[np.array([[True, True], [False, True]])]).name(2) == "s=12, S=26"


def test_a_grid_names_only_what_is_its_own_and_has_no_name():
    def names(make):
        return jax.jit(lambda: Names.of(policies.grid(make, [12], [14])))().name(0)

    assert names(lambda low, gap: policies.Function(reorder, (low, low + gap))) == "low=12, S=26"
    assert names(lambda a, b: policies.Function(reorder, Levels(a, b))) == "s=12, S=14"


def test_a_dictionary_keeps_its_order_and_that_changes_no_structure(tmp_path):
    def make(s, weight, cap):
        return policies.Function(pj.domains.reorder_rule, {"s": s, "weight": weight, "cap": cap})

    rule = policies.grid(make, [4], [0.25], [3])[0, 0, 0]
    pj.save(rule, tmp_path / "a.npz")
    assert Names.of(rule).name() == Names.of(pj.load(tmp_path / "a.npz")).name() == "s=4, weight=0.25, cap=3"
    assert eqx.tree_equal(rule, policies.Function(rule.function, rule.parameters))
