import gzip
import json
import subprocess
import sys
import tempfile

import gymnasium
import jax
import numpy as np
import pandas
import pytest
from matplotlib import image

import pacjax as pj
from pacjax._cli.inputs import key_for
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


@pytest.mark.parametrize(
    "more",
    [
        "--policy optimal --sampler chain",
        *(
            pytest.param(more, marks=pytest.mark.slow)
            for more in ("--policy optimal", "--policy uniform", "--deterministic --sampler chain")
        ),
    ],
)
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
        ("evaluate missing.POMDP.gz", "No such file"),
        ("evaluate river_swim --time-limit 0", "positive whole number"),
        ("evaluate FrozenLake-v1 --discount 1 --time-limit none", "--horizon"),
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


@pytest.mark.slow
def test_explore_compares_agents(capsys):
    assert pacjax("explore jackpot_gridworld --agent median random --k 21 --k-m 7 --episodes 6 --runs 8") == 0
    assert "q_max=5000" in capsys.readouterr().out
    last = pandas.read_csv("explore.csv").iloc[-1]
    assert last["median_greedy_value"] > 68 and last["random_greedy_value"] == pytest.approx(51.8046, abs=1e-3)


@pytest.mark.slow
def test_a_searched_policy_is_saved_and_certified(capsys):
    assert pacjax("search river_swim --steps 60 --held-out 100") == 0
    assert "certified interval" in capsys.readouterr().out
    assert pacjax("certify river_swim --policy search.npz --baseline optimal -n 1000 --out gap.csv") == 0
    row = pandas.read_csv("gap.csv").iloc[0]
    assert row["lower"] < 0 < row["upper"] and row["value"] == 0 and "baseline" in capsys.readouterr().out


@pytest.mark.slow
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


def best_chance(steps):
    """Of reaching the goal of the frozen lake in time, by backward induction on Gymnasium's own table."""
    table, chance = gymnasium.make("FrozenLake-v1").unwrapped.P, [0.0] * 16
    for _ in range(steps):
        chance = [
            max(sum(p * (reward + chance[after]) for p, after, reward, _ in row) for row in table[state].values())
            for state in range(16)
        ]
    return chance[0]


@pytest.mark.parametrize(
    ("more", "steps"),
    [
        ("", 100),
        *(pytest.param(f"{flag} 30", 30, marks=pytest.mark.slow) for flag in ("--time-limit", "--horizon")),
        pytest.param("--time-limit none --horizon 130", 130, marks=pytest.mark.slow),
    ],
)
def test_the_optimal_policy_is_for_the_time_limit(more, steps):
    assert pacjax(f"evaluate FrozenLake-v1 --discount 1 --policy optimal --out a.csv {more}") == 0
    row = pandas.read_csv("a.csv").iloc[0]
    assert row["exact"] == pytest.approx(best_chance(steps), rel=1e-4)
    assert abs(row["value"] - row["exact"]) < 4 * row["stderr"]


@pytest.mark.parametrize(
    "line",
    [
        "certify --policies 3 -n 200",
        "curve --policies 3 --sizes 8 16 --sampler chain",
        pytest.param("select --policies 3 --epsilon 0.5", marks=pytest.mark.slow),
        pytest.param("search --steps 3 --restarts 1 --held-out 100", marks=pytest.mark.slow),
    ],
)
def test_every_command_keeps_the_time_limit(line, capsys):
    command, more = line.split(" ", 1)
    assert pacjax(f"{command} FrozenLake-v1 --discount 1 {more} --out a.npz") == 0
    result = pj.load("a.npz")
    assert getattr(result, "certificate", result).horizon == 100


def test_exploring_ends_episodes_at_the_time_limit():
    # The goal is six steps from the start.
    assert pacjax("explore FrozenLake-v1 --time-limit 5 --agent random --episodes 40 --out a.csv") == 0
    assert (pandas.read_csv("a.csv")["return"] == 0).all()


def test_every_seed_has_its_own_key():
    seeds = [0, 1, -1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, -(2**32), 2**64, 2**64 - 1, 10**30]
    assert len({tuple(jax.random.key_data(key_for(seed)).tolist()) for seed in seeds}) == len(seeds)
    assert key_for(2**32 - 1) == jax.random.key(2**32 - 1)
    for seed in 0, 2**32:
        assert pacjax(f"evaluate lottery -n 5 --seed {seed} --out {seed}.csv") == 0
    assert (pandas.read_csv("0.csv")["exact"] != pandas.read_csv(f"{2**32}.csv")["exact"]).all()


def test_a_gzipped_model_and_policy(tmp_path):
    pj.save(pj.domains.tiger(), "tiger.POMDP.gz")
    (tmp_path / "listen.alpha.gz").write_bytes(gzip.compress(b"0 -20 -20"))
    assert pacjax("evaluate tiger.POMDP.gz --policy listen.alpha.gz -n 5 --out a.csv") == 0
    assert pandas.read_csv("a.csv")["value"][0] == pytest.approx(-20, rel=1e-3)


@pytest.mark.parametrize("broken", ["a.png", "a.csv", "a.npz"])
def test_a_file_that_cannot_be_written_costs_nothing_else(tmp_path, monkeypatch, capsys, broken):
    (tmp_path / broken).mkdir()
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    assert pacjax("evaluate lottery -n 5 --out a.png a.csv a.npz") == 2
    printed = capsys.readouterr()
    assert "stderr" in printed.out and f"could not write {broken}" in printed.err
    for name in "a.png", "a.csv", "a.npz":
        assert (tmp_path / name).is_file() == (f"Wrote {name}" in printed.out) == (name != broken)
    if broken == "a.npz":
        (rescued,) = (tmp_path / "temporary").rglob("*.npz")
        assert str(rescued) in printed.err and pj.load(rescued).n == 5


def test_a_picture_that_fails_halfway_leaves_the_old_one(tmp_path, monkeypatch, capsys):
    def fail(figure, file, **options):
        file.write(b"half")
        raise RuntimeError("no such font")

    (tmp_path / "a.png").write_text("old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    assert pacjax("evaluate lottery -n 5 --out a.png a.csv") == 2
    assert "a.png: no such font" in capsys.readouterr().err
    assert (tmp_path / "a.png").read_text() == "old" and len(pandas.read_csv("a.csv")) == 100


def test_estimates_are_kept_when_exact_values_fail(monkeypatch, capsys):
    def fail(*arguments):
        raise ValueError("It did not converge.")

    monkeypatch.setattr(pj, "exact_value", fail)
    assert pacjax("evaluate lottery -n 5 --out a.csv") == 0
    assert list(pandas.read_csv("a.csv")) == ["policy", "value", "stderr"]
    assert "did not converge" in capsys.readouterr().out
