import json
import subprocess
import sys

import numpy as np
import pandas
import pytest
from matplotlib import image

from pacjax._cli.main import main


def pacjax(line):
    return main(line.split())


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_curve_writes_a_picture_and_a_table_and_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "curve.csv").write_text("mine")
    assert pacjax("curve river-swim --policies 9 --sizes 100 1e4 --horizon 9 --noise both") == 0
    assert "against exact values" in capsys.readouterr().out
    assert (tmp_path / "curve.csv").read_text() == "mine"
    table = pandas.read_csv("curve-2.csv")
    assert list(table["n"]) == [100, 10_000]
    assert all(5 < table[column][0] / table[column][1] < 20 for column in ("common_mean", "independent_mean"))
    assert image.imread("curve-2.png").std() > 0.05


@pytest.mark.parametrize("more", ["--policy optimal", "--policy uniform", "--deterministic --sampler chain"])
def test_evaluate_agrees_with_its_exact_column(tmp_path, more):
    assert pacjax(f"evaluate FrozenLake-v1 --discount 0.9 --policies 5 -n 50000 --out a.json {more}") == 0
    table = json.loads((tmp_path / "a.json").read_text())["table"]
    np.testing.assert_array_less(
        np.abs(np.subtract(table["value"], table["exact"])), 4.5 * np.array(table["stderr"]) + 1e-4
    )
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("curve nowhere", "jackpot_gridworld"),
        ("curve river_swim --discount 1", "--horizon"),
        ("curve river_swim --discount 2", "discount must be in"),
        ("evaluate river_swim --policy best", "'optimal' or 'uniform'"),
        ("evaluate missing.POMDP", "No such file"),
        ("evaluate river_swim -n 0", "positive whole number"),
        ("evaluate river_swim --out missing/a.csv", "does not exist"),
        ("evaluate river_swim --out a.xls", "must end in"),
    ],
)
def test_mistakes_are_named(line, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(pacjax(line))
    assert cause in capsys.readouterr().err


def test_help_does_not_import_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pacjax", "--help"], capture_output=True, text=True
    )
    assert "curve" in done.stdout and " jax\n" not in done.stderr


def test_explore_compares_agents(capsys):
    assert pacjax("explore jackpot_gridworld --agent median random --k 21 --k-m 7 --episodes 6 --runs 8") == 0
    assert "q_max=5000" in capsys.readouterr().out
    last = pandas.read_csv("explore.csv").iloc[-1]
    assert last["median_greedy_value"] > 68 and last["random_greedy_value"] == pytest.approx(51.8046, abs=1e-3)


def test_a_searched_policy_is_saved_and_certified(capsys):
    assert pacjax("search river_swim --steps 60 --held-out 100") == 0
    assert "certified interval" in capsys.readouterr().out
    assert pacjax("certify river_swim --policy search.npz --baseline optimal -n 1000 --out gap.csv") == 0
    row = pandas.read_csv("gap.csv").iloc[0]
    assert row["lower"] < 0 < row["upper"] and row["value"] == 0 and "baseline" in capsys.readouterr().out


def test_select_saves_its_choice_among_a_simulators_rules(capsys):
    assert pacjax("select queue_admission --policies 7 --epsilon 1 --discount 0.9") == 0
    assert "within 1 of the best" in capsys.readouterr().out
    assert pacjax("certify queue_admission --policy select.npz --epsilon 1 --discount 0.9 --out best.csv") == 0
    assert abs(pandas.read_csv("best.csv")["value"][0] - pandas.read_csv("select.csv")["value"].max()) < 3


def test_a_closed_pipe_loses_no_file(tmp_path, monkeypatch):
    def closed(*arguments, **options):
        raise BrokenPipeError

    monkeypatch.setattr("pacjax._cli.commands.print", closed, raising=False)
    assert pacjax("evaluate lottery -n 5 --out kept.csv") == 141 and len(pandas.read_csv("kept.csv")) == 100
