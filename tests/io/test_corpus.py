"""Public model files and their published values. The tests are skipped without the collection."""

import csv
import os
from pathlib import Path

import jax
import pytest
from reference import assert_agrees

import pacjax as pj

CORPUS = Path(os.environ.get("PACJAX_CORPUS", Path(__file__).resolve().parents[3] / "shared" / "corpus"))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CORPUS.is_dir(), reason="set PACJAX_CORPUS to the collection of model files"),
]

FAULTS = {
    "ejs7.POMDP": "no 'discount:'",
    "pomdp-ex.pomdp": "observation probabilities .* sum to",
    "hallway.terminal.pomdp": "'e:' is not a statement",
    "example.dpomdp": "line .*out of range",
}


def table(name):
    return (
        list(csv.DictReader((CORPUS / name).read_text("utf-8").splitlines(), delimiter="\t")) if CORPUS.is_dir() else []
    )


def named(rows, column):
    return [pytest.param(row, id=row[column].split("/")[-1]) for row in rows]


MODELS = [row for row in table("SOURCES.tsv") if row["file"].lower().endswith(("mdp", "dpomdp"))]
SOLVED = [row for row in table("VALUES.tsv") if row["kind"] == "derived from solver file"]
ENUMERATED = {
    row["model"] + row["discount"][:3]: row for row in table("VALUES.tsv") if "by enumeration" in row["notes"]
}


@pytest.mark.parametrize("row", named(MODELS, "file"))
def test_each_model_loads_or_names_its_fault(row):
    path = CORPUS / row["file"]
    if path.name in FAULTS:
        with pytest.raises(pj.FormatError, match=FAULTS[path.name]):
            pj.load(path)
        return
    model = pj.load(path)
    sizes = model.num_states, model.num_actions, getattr(model, "num_observations", "-")
    assert ["x".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in sizes] == [row[name] for name in "SAO"]
    assert model.discount == pytest.approx(float(row["discount"])) and model.cost == ("values: cost" in row["quirks"])


@pytest.mark.parametrize("row", named(SOLVED, "source"))
def test_solutions_reproduce_their_values(row, key):
    path, value = CORPUS / row["model"], float(row["value"])
    vectors = path.parent / row["source"].split("/")[-1]
    with jax.enable_x64(True):
        model, graph = pj.load(path), vectors.with_suffix(".pg")
        policy = pj.load_policy(vectors, model)
        assert policy.claimed_value == pytest.approx(value, rel=1e-5)
        if row["horizon"] == "unconverged":
            with pytest.raises(pj.FormatError, match="not converged"):
                pj.load_policy(graph, model)
            return
        if graph.exists():
            policy = pj.load_policy(graph, model)
            assert pj.exact_value(model, policy) == pytest.approx(value, rel=1e-6, abs=1e-9)
        if "approximate" not in row["notes"]:
            assert_agrees(pj.evaluate(model, policy, pj.Scenarios(key, 3000, pj.horizon_for(model, 1e-5))), value)


@pytest.mark.parametrize("row", named(ENUMERATED.values(), "model"))
def test_enumeration_finds_the_published_optimum(row):
    game = pj.load(CORPUS / row["model"]).with_discount(float(row["discount"]))
    profiles = pj.policies.Profile(*(pj.enumerate_trees(game.player(i), 2) for i in range(game.num_players)))
    assert pj.exact_value(game, profiles, 2).max() == pytest.approx(float(row["value"]), rel=1e-5)


def test_an_mdp_has_its_published_value():
    assert pj.solve(pj.load(CORPUS / "pomdp" / "test12.mdp")).value == pytest.approx(15.789474, rel=1e-6)


def test_a_search_finds_the_published_optimum_of_the_cheese_maze(key):
    maze = pj.load(next(CORPUS.rglob("cheese.95.POMDP")))
    found = pj.search(maze, pj.policies.sample(maze, key, 1, nodes=5)[0], key, restarts=4, steps=80, held_out=100)
    assert pj.exact_value(maze, found.policy) == pytest.approx(3.486, rel=0.01)
