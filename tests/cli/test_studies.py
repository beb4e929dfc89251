"""The manual's shop from the command line, against the same shop in NumPy."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas
import pytest

import pacjax as pj
from pacjax._cli.main import main

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "command-line.md").read_text("utf-8")
HISTORY = np.random.default_rng(0).poisson(5, 400)


def pacjax(line):
    return main(shlex.split(line))


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)[0]
    more = 'enough = [pj.measures.Ratio("sold", "demand").at_least(0.97)]\nfew = rules[::4, ::4]\n'
    Path("shop.py").write_text(source + more, "utf-8")
    pandas.DataFrame({"date": pandas.date_range("2020", periods=400), "demand": HISTORY}).to_csv("history.csv")


def by_numpy(table, demand, warm_up=0):
    """Each row's total cost in each scenario, and its fill rate."""
    s, S = (table[name].to_numpy()[:, None] for name in "sS")
    stock = cost = sold = np.zeros((len(table), len(demand)))
    for t, wanted in enumerate(demand.T):
        order = np.where(stock <= s, S - stock, 0)
        served = np.minimum(stock + order, wanted[None])
        stock = stock + order - served
        if t >= warm_up:
            cost = cost + stock + 20 * (order > 0)
            sold = sold + served
    return cost, sold.sum(1) / demand[:, warm_up:].sum()


def simulated(table, steps, warm_up=0):
    return by_numpy(table, np.random.default_rng(1).poisson(5, (4000, steps)), warm_up)


@pytest.mark.slow
def test_records_are_replayed_from_a_series_or_an_array():
    records = HISTORY[:390].reshape(13, 30)
    np.save("records.npy", records)
    for data in "history.csv:demand --horizon 30", "records.npy":
        assert pacjax(f"evaluate shop.py:replay --rules few --recorded {data} --measure sold/demand --out a.csv") == 0
        table = pandas.read_csv("a.csv")
        cost, fill = by_numpy(table, records)
        np.testing.assert_allclose(table["value"], cost.mean(1), rtol=1e-5)
        np.testing.assert_allclose(table["sold / demand"], fill, rtol=1e-5)
        np.testing.assert_allclose(table["demand"], records.sum(1).mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate shop.py --horizon 3 --measure sld", "no metric 'sld'"),
        ("evaluate shop.py --horizon 3 --measure quantile(1.5)", "level"),
        ("select shop.py --horizon 3 --subject-to sold/demand", "Keep the quotes"),
        ("select shop.py --horizon 3", "--bound normal"),
        ("evaluate shop.py:replay --recorded history.csv --horizon 401", "too short"),
        ("evaluate shop.py:replay --recorded history.csv:sales", "no column 'sales'"),
        ("evaluate shop.py:replay --bootstrap history.csv --horizon 3", "needs a --block"),
        ("evaluate shop.py --horizon 3 --block 5", "for --bootstrap"),
    ],
)
def test_mistakes_are_named(line, cause, capsys):
    assert pacjax(line) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_the_manuals_commands_run_and_find_the_cheapest_feasible_rule(capsys):
    for line in re.findall(r"^pacjax (\w+ shop\.py.*)", PAGE, re.MULTILINE):
        assert pacjax(line) == 0, line
    table = pandas.read_csv("select.csv")
    cost, fill = simulated(table, 120, warm_up=20)
    cost = cost.mean(1) / 100
    assert fill[0] > 0.969 and cost[0] < cost[fill > 0.971].min() + 0.1
    assert table["approximate"].all() and f"s={table['s'][0]}, S={table['S'][0]}" in capsys.readouterr().out


@pytest.mark.slow
def test_an_infeasible_selection_is_plain(capsys):
    line = "select shop.py --rules few --horizon 30 --method normal --subject-to shop.py:enough sold>=200"
    assert pacjax(f"{line} --out a.json a.npz a.png") == 3
    assert "No policy is feasible" in capsys.readouterr().out
    assert json.loads(Path("a.json").read_text())["approximate"] and Path("a.png").exists()
    assert pacjax("evaluate shop.py --horizon 30 --policy a.npz") == 2


@pytest.mark.slow
def test_a_budget_and_another_objective():
    assert (
        pacjax("select shop.py --rules few --horizon 30 --bound normal --maximize sold --budget 900 --out a.csv") == 0
    )
    table = pandas.read_csv("a.csv")
    assert table["samples"].sum() <= 900 and simulated(table, 30)[1].argmax() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "measure"),
    [
        ("--measure quantile(0.9)", lambda cost: np.quantile(cost, 0.9, axis=1)),
        ("--bound normal --sobol", lambda cost: cost.mean(1)),
    ],
)
def test_certificates_hold_what_numpy_finds(more, measure):
    assert pacjax(f"certify shop.py --rules few --horizon 30 -n 512 {more} --out a.csv a.npz") == 0
    table = pandas.read_csv("a.csv")
    truth = measure(simulated(table, 30)[0])
    # NumPy's own standard error is below 0.4.
    assert ((table["lower"] - 1.2 <= truth) & (truth <= table["upper"] + 1.2)).all()
    assert (table["upper"] - table["lower"]).max() < 25
    assert pj.load("a.npz").approximate == ("approximate" in table) == ("normal" in more)


@pytest.mark.slow
def test_a_search_starts_from_the_rules_and_meets_its_constraint():
    line = (
        "search shop.py --rules few --horizon 30 --steps 20 --held-out 2000 --bound normal --subject-to shop.py:enough"
    )
    assert pacjax(f"{line} --out a.npz") == 0
    assert pacjax("evaluate shop.py --policy a.npz --horizon 30 -n 2 --out a.csv") == 0
    assert simulated(pandas.read_csv("a.csv"), 30)[1][0] > 0.968
