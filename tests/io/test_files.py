import gzip
import re
import tracemalloc

import equinox as eqx
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pacjax as pj
from pacjax._cli.main import main
from pacjax._io import text as text_module

reusing_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

MACHINE = """# A machine that wears out.
discount: 0.9
values: cost
states: good worn broken
actions: run fix
observations: quiet loud
start exclude: broken

T: run
0.5 0.5 0
0 0.75 0.25
0 0 1
T: fix : * reset
O: * uniform
O: run : good
1 0
O: run : broken : quiet 0.1
O: run : 2 : loud 0.9
R: * : * : * : * 1
R: run : good : * : * 0
R: run : * : broken : loud 8
"""
PAIR = """agents: 2
discount: 1
values: reward
states: a b
start: b
actions:
stay go
3
observations:
1
dim bright
T: * :
identity
T: go * : a :
0.25 0.75
T: 5 : * : * : 0.5
O: * :
uniform
O: stay 1 : b : * bright : 1
O: stay 1 : b : 0 : 0
R: * 2 : * : * : * : -3
R: go 2 : b : a : * : 7
"""


def dense(model):
    """Transitions (S, A, S), observations (A, S, O), and rewards (S, A, S, O) where they can occur."""
    mdp, sensor = model.mdp, model.sensor
    onto = np.eye(mdp.num_states)[np.asarray(mdp.next_state)] * np.asarray(mdp.probability)[..., None]
    seen = (
        np.eye(model.num_observations)[np.asarray(sensor.signal)] * np.asarray(sensor.chances.probability)[..., None]
    ).sum(2)
    observed = model.observed_rewards
    paid = np.asarray(observed.table[observed.row] if observed else mdp.outcome_reward[..., None]) + 0 * seen[0, 0]
    return onto.sum(2), seen + np.zeros((mdp.num_actions, 1, 1)), np.einsum("sabt,sabo->sato", onto > 0, paid)


@pytest.fixture
def load(tmp_path):
    def load(text, name="model.POMDP", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return pj.load(tmp_path / name)

    return load


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text, "utf-8"),
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace("\n", "\r"), "utf-8"),
        (lambda text: text.replace(" ", "\t").replace("\n", " # usée\n\n"), "latin-1"),
        (lambda text: text.replace("0.5", ".5").replace("0.25", "25E-2").replace(" 8", " +8."), "utf-8"),
        (
            lambda text: (
                text.replace("T:", "t :").replace("uniform", "UNIFORM").replace("values: cost", "Values: COST")
            ),
            "utf-8",
        ),
        (lambda text: text.split("\n", 1)[1].replace("\n", " ").replace("loud 0.9", "loud : 0.9"), "utf-8"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, change, encoding):
    model = load(change(MACHINE), "MODEL.pomdp", encoding)
    moves, seen, paid = dense(model)
    np.testing.assert_allclose(moves, np.stack([[[0.5, 0.5, 0], [0, 0.75, 0.25], [0, 0, 1]], [[0.5, 0.5, 0]] * 3], 1))
    np.testing.assert_allclose(seen, [[[1, 0], [0.5, 0.5], [0.1, 0.9]], [[0.5, 0.5]] * 3], rtol=1e-6)
    wanted = np.ones((3, 2, 3, 2))
    wanted[0, 0], wanted[:, 0, 2, 1] = 0, 8
    np.testing.assert_array_equal(paid, wanted * (moves > 0)[..., None])
    assert (
        model.cost and model.state_names == ("good", "worn", "broken") and model.observation_names == ("quiet", "loud")
    )
    assert model.mdp.expected_reward[2, 0] == pytest.approx(7.3)


def test_dpomdp(load):
    game = load(PAIR.replace("\n", "\r\n"), "pair.DPOMDP", "utf-8-sig")
    moves, seen, paid = dense(game.joint)
    assert game.num_actions == (2, 3) and game.action_names == (("stay", "go"), None)
    np.testing.assert_allclose(moves[..., 1], [[0, 0, 0, 0.75, 0.75, 0.5], [1, 1, 1, 1, 1, 0.5]])
    np.testing.assert_allclose(seen[:2, :, 1], [[0.5, 0.5], [0.5, 1]])
    np.testing.assert_array_equal(paid[1, :, :, 0], [[0, 0], [0, 0], [0, -3], [0, 0], [0, 0], [7, -3]])
    trees = pj.policies.Profile(*(pj.enumerate_trees(game.player(i), 1) for i in (0, 1)))
    np.testing.assert_allclose(pj.exact_value(game, trees, 1)[..., 1], [[0, 0, -3], [0, 0, 2]])


def test_an_mdp_of_costs_is_minimised(load):
    model = load(
        "discount: 0.5 values: cost states: 2 actions: 2 start: 1 T: * identity R: 0 3 3 5 5 R: 1 : * : * 4", "a.mdp"
    )
    np.testing.assert_allclose(pj.solve(model).state_values, [6, 8])
    assert pj.solve(model).value == 8


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 0.75 0.25", "0 0.75 0.35", "line 11: the transition probabilities of action run, state worn sum to 1.1"),
        ("0 0.75 0.25", "0 1.25 -0.25", "line 11: .* negative"),
        ("0 0.75 0.25", "0 0,75 0,25", "line 11: expected a finite number, but found '0,75'"),
        ("0 0 1\n", "", "line 9: this 'T:' needs 9 numbers, but has 6"),
        ("T: fix : * reset\n", "", "action fix, state good sum to 0"),
        (": 2 : loud", ": 3 : loud", "line 18: state '3' is out of range"),
        ("run : good\n", "run : god\n", "line 15: there is no state 'god'"),
        ("discount: 0.9", "", "no 'discount:'"),
        ("discount: 0.9", "discount: 9", "line 2: the discount"),
        ("good worn broken", "good worn good", "line 4: two states"),
        ("good worn broken", "9" * 5000, "line 4: the number of states"),
        ("good worn broken", "10000000", "line 4: states times actions"),
        ("loud 8", "loud 1e999", "line 21: expected a finite number"),
        ("loud 8", "loud 8\nE: 1", "line 22: 'e:' is not a statement"),
        ("loud 8", "loud 8\nstart: good", "line 22: 'start:' may come only once"),
        ("O: * uniform", "O: * identity", "line 14: 'identity' does not fit"),
    ],
)
def test_faults_give_file_line_and_cause(load, old, new, message):
    with pytest.raises(pj.FormatError, match=rf"model\.POMDP.*{message}"):
        load(MACHINE.replace(old, new))


@pytest.mark.parametrize(("text", "name"), [(MACHINE, "a.POMDP"), (PAIR, "a.dpomdp")], ids=["pomdp", "dpomdp"])
def test_a_gzipped_model(load, tmp_path, text, name):
    (tmp_path / f"{name}.GZ").write_bytes(gzip.compress(text.replace("\n", "\r").encode("utf-8-sig")))
    assert eqx.tree_equal(pj.load(tmp_path / f"{name}.GZ"), load(text, name))


PACKED = gzip.compress(MACHINE.encode())
POMDPX = '<?xml version="1.0" encoding="ISO-8859-1"?>\n<!-- Tiger -->\n<pomdpx version="0.1">\n</pomdpx>'


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        *(("a.pomdp", MACHINE.encode(code), "UTF-16") for code in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        ("a.pomdp.gz", gzip.compress(MACHINE.encode("utf-16")), "UTF-16"),
        ("a.pomdpx", POMDPX.encode(), "is POMDPX"),
        ("a.pomdp", POMDPX.encode("utf-8-sig"), "is POMDPX"),
        ("a.pomdpx.gz", gzip.compress(b"<pomdpx>"), "is POMDPX"),
        ("a.pomdp", PACKED, "is gzipped"),
        ("a.pomdp", b"PK\x03\x04", "zip archive"),
        ("a.pomdp.gz", MACHINE.encode(), "not a gzip file"),
        ("a.pomdp.gz", PACKED[:-20], "damaged"),
        ("a.pomdp.gz", PACKED[:-8] + bytes(8), "damaged"),
        ("a.pomdp.gz", PACKED[:12] + bytes(40) + PACKED[52:], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_called_what_it_is(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(pj.FormatError, match=f"{name}.*{message}"):
        pj.load(tmp_path / name)


def test_a_huge_gzip_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "MOST_UNPACKED", 2**20)
    (tmp_path / "a.mdp.gz").write_bytes(gzip.compress(b" " * 2**20) * 4096)
    with pytest.raises(pj.FormatError, match="unpacks to more than 1,048,576 bytes"):
        pj.load(tmp_path / "a.mdp.gz")


def test_wildcards_stay_small_and_a_dense_giant_is_refused(load):
    header = "discount: 0.9 states: {} actions: 2 observations: 200 "
    tracemalloc.start()
    model = load(header.format(400) + "T: * uniform O: * uniform R: * : * : * : * 1 R: * : * : * : 7 201")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 2 * 400 * 200 and model.observed_rewards.table.shape == (1, 200)
    np.testing.assert_allclose(model.mdp.expected_reward, 2, rtol=1e-4)
    with pytest.raises(pj.FormatError, match="the limit is"):
        load(header.format(100_000) + "T: * uniform")


def assert_pomdp_solve_accepts(path):
    """Its parser's rules for probabilities and for the start, on the forms of statement that are written."""
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    is_pomdp = any(line.startswith("observations:") for line in lines)
    rows = {}
    for line in lines:
        words = line.split()
        if words[0] in ("T:", "O:"):
            rows.setdefault(tuple(words[:4]), []).append(words[-1])
        elif words[0] == "R:":
            assert re.fullmatch(r"-?\d+\.\d+", words[-1]) and line.count(":") == 3 + is_pomdp
        elif words[0] == "start:" and is_pomdp:
            rows["start"] = words[1:]
        elif words[0].startswith("start"):
            assert re.fullmatch(r"start: \d+", line)
    for row in rows.values():
        assert all(re.fullmatch(r"\d+\.\d*", word) and float(word) <= 1 for word in row)
        assert sum(map(float, row)) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("width", [7, 12, 30_000])
def test_outcomes_that_merge_do_not_exceed_one(tmp_path, width):
    model = pj.MDP.from_successors(np.zeros((1, 1, width), int), np.full((1, 1, width), 1 / width), 3e9)
    pj.save(model, tmp_path / "one.mdp")
    assert_pomdp_solve_accepts(tmp_path / "one.mdp")


def test_a_written_discount_keeps_its_digits_and_a_start_its_meaning(tmp_path, load):
    pj.save(pj.MDP(np.full((3, 1, 3), 1 / 3), 1.0, 1 - 1e-9, [0.25, 0.75, -0.0]), tmp_path / "a.mdp.gz")
    text = gzip.decompress((tmp_path / "a.mdp.gz").read_bytes()).decode()
    assert "discount: 0.999999999\n" in text and "start" not in text
    assert pj.load(tmp_path / "a.mdp.gz").initial_probability.tolist() == [0.25, 0.75, 0]
    assert load(text.replace("T:", "start: 2 T:", 1), "b.mdp").initial_probability.tolist() == [0, 0, 1]


@reusing_folder
@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 2, 3, 4]))
def test_write_then_read(tmp_path, seed, axes):
    rng = np.random.default_rng(seed)

    def rows(*shape):
        weights = rng.random(shape) ** 9 * (rng.random(shape) < 0.6)
        weights[..., rng.integers(shape[-1])] += 0.1
        return weights / weights.sum(-1, keepdims=True)

    rewards = rng.normal(size=(3, 2, 3, 2)[:axes]) * 10.0 ** rng.integers(-9, 9)
    model = pj.POMDP(
        rows(3, 2, 3), rows(2, 3, 2), rewards, rng.random(), rows(3), cost=seed % 2, action_names=["t", "r-1"]
    )
    pj.save(model, tmp_path / "a.POMDP"), pj.save(model.mdp, tmp_path / "a.mdp")
    assert_pomdp_solve_accepts(tmp_path / "a.POMDP")
    assert_pomdp_solve_accepts(tmp_path / "a.mdp")
    back, plain = pj.load(tmp_path / "a.POMDP"), pj.load(tmp_path / "a.mdp")
    for wanted, got in zip(dense(model), dense(back), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)
    for mdp in back.mdp, plain:
        np.testing.assert_allclose(mdp.initial_probability, model.mdp.initial_probability, rtol=1e-6)
    np.testing.assert_allclose(plain.expected_reward, model.mdp.expected_reward, atol=1e-6 * np.abs(rewards).max())
    assert (back.discount, back.cost, back.action_names) == (model.discount, model.cost, ("t", "r-1"))


def test_what_cannot_be_written_is_refused_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "a.mdp").write_text("mine")
    for model, cause in [
        (pj.domains.lottery(), "two rewards"),
        (pj.domains.noisy_chain(), "random rewards"),
        (pj.MDP([[[1]]], 0, state_names=["a b"]), "plain name"),
        (pj.POMDP([[[1]]], [[1]], 0), "before the first action"),
        (pj.MDP([[[1]]], 0, time_limit=5), "time limit"),
        (pj.domains.tiger().with_time_limit(5), "time limit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pj.save(model, path)
    assert path.read_text() == "mine" and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("text", "name"), [(MACHINE, "a.pomdp"), (PAIR, "a.dpomdp")], ids=["pomdp", "dpomdp"])
@pytest.mark.parametrize("examples", [60, pytest.param(400, marks=pytest.mark.slow)])
def test_mutated_text_loads_as_a_sound_model_or_names_a_line(load, text, name, examples):
    @settings(max_examples=examples)
    @given(st.data())
    def check(data):
        check_mutated(load, text, name, data)

    check()


def check_mutated(load, text, name, data):
    pieces = ["", ":", "*", "\n", " ", "0", "7", "-", "e", "#", "T", "start:", "uniform", "reset", "\0", "²", "1e39"]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + data.draw(st.sampled_from(pieces)) + text[at + data.draw(st.integers(0, 12)) :]
    try:
        model = load(text, name)
    except pj.FormatError as error:
        assert f"{name}, line " in str(error)
    else:
        assert np.abs(np.asarray(model.dynamics.probability).sum(-1) - 1).max() < 1e-6


GRAPH = "0 0  1 2\n1 0  3 0\n2 0  0 4\n3 2  0 0\n4 1  0 0\n"


@pytest.fixture
def solved(tmp_path):
    """The tiger problem's optimal graph and its vectors, as pomdp-solve lays them out."""
    model, table = pj.domains.tiger(), np.array(GRAPH.split(), int).reshape(5, 4)
    nodes = pj.policies.Controller(np.tile(table[:, 1], (5, 1)), np.tile(table[:, 2:], (5, 1, 1)), np.arange(5))
    vectors = np.asarray(pj.exact_value(model, nodes, per_state=True))
    pj.save(model, tmp_path / "tiger.POMDP")
    (tmp_path / "x.PG").write_text(GRAPH)
    (tmp_path / "x.Alpha").write_text(
        "".join(f"{a}\n{v[0]} {v[1]}\n\n" for a, v in zip(table[:, 1], vectors, strict=True))
    )
    return model, table[:, 1], vectors


def test_graph_vectors_and_xml_are_one_policy(solved, tmp_path, key):
    model, actions, vectors = solved
    items = [f'<Vector action="{a}" obsValue="0">{v[0]} {v[1]}</Vector>' for a, v in zip(actions, vectors, strict=True)]
    items[3] = (
        f'<SparseVector action="2"><Entry>1 {vectors[3, 1]}</Entry><Entry>0 {vectors[3, 0]}</Entry></SparseVector>'
    )
    xml = '<?xml version="1.0"?>\n<Policy><AlphaVector vectorLength="2" numVectors="5">'
    xml += "".join(items) + "</AlphaVector></Policy>"
    (tmp_path / "x.policy").write_text(xml, "utf-8-sig")
    graph, *others = (pj.load_policy(tmp_path / name, model) for name in ("x.PG", "x.Alpha", "x.policy"))
    for policy in others:
        assert policy.claimed_value == pytest.approx(19.37137, abs=1e-4)
        np.testing.assert_allclose(
            *(pj.returns(model, p, pj.Scenarios(key, 99, 100)) for p in (graph, policy)), atol=1e-4
        )
    (tmp_path / "x.policy").write_text(xml[:-30])
    with pytest.raises(pj.FormatError, match="line 2"):
        pj.load_policy(tmp_path / "x.policy", model)


def test_gzipped_solutions(solved, tmp_path):
    model = solved[0].with_time_limit(3)
    plain = [pj.load_policy(tmp_path / name, model) for name in ("x.PG", "x.Alpha")]
    for name in "x.PG", "x.Alpha":
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
        (tmp_path / name).unlink()
    assert eqx.tree_equal([pj.load_policy(tmp_path / name, model) for name in ("x.PG.gz", "x.Alpha.gz")], plain)


def known_from(start):
    """Two states that never change and are seen after a step. Each has a cheap action of its own."""
    return pj.POMDP(
        np.tile(np.eye(2)[:, None], (1, 2, 1)), np.tile(np.eye(2), (2, 1, 1)), [[-1, -3], [-3, -2]], 0.5, start
    )


PLANES = """# A plane applies to the beliefs within its entries.
{ policyType => "MaxPlanesLowerBound", numPlanes => 2, planes => [
{ action => 0, numEntries => 1, entries => [ 0, -2 ] },
{ action => 1, numEntries => 2, entries => [ 1, -4, 0, -6 ] } ] }
"""


@pytest.mark.parametrize(
    ("start", "claimed", "actions"),
    [([0, 1], -4, [1, 1]), ([1, 0], -2, [0, 0]), ([1, 1e-30], -6, [1, 0])],
)
def test_a_plane_applies_only_to_beliefs_within_its_states(tmp_path, key, start, claimed, actions):
    model = known_from(start)
    (tmp_path / "out.policy.gz").write_bytes(gzip.compress(PLANES.encode()))
    policy = pj.load_policy(tmp_path / "out.policy.gz", model)
    assert policy.claimed_value == claimed
    assert pj.rollout(model, policy, pj.Scenarios(key, 1, 2)).actions.tolist() == [actions]


@pytest.mark.parametrize("unit", [0, 1e-30, 1e30])
def test_which_vector_applies_does_not_depend_on_the_unit(key, unit):
    model = known_from([1, 1e-30])
    policy = pj.policies.AlphaVectors(model, [[9 * unit, -np.inf], [-6 * unit, -4 * unit]], [0, 1])
    assert pj.rollout(model, policy, pj.Scenarios(key, 1, 2)).actions.tolist() == [[1, 0]]


def test_a_belief_that_no_vector_covers_raises(tmp_path, key):
    model = known_from([0.5, 0.5])
    with pytest.raises(ValueError, match="action"):
        pj.rollout(
            model, pj.policies.AlphaVectors(model, [[0, -np.inf], [-np.inf, 0]], [0, 1]), pj.Scenarios(key, 1, 2)
        )
    for old, new, message in [
        ("2, entries => [ 1, -4, 0, -6", "1, entries => [ 1, -4", "No plane"),
        ("1, -4, 0", "0, -4, 0", "line 4: a plane lists state 0 twice"),
        ("1, -4, 0", "2, -4, 0", "line 4: expected a state from 0 to 1"),
        ("1, -4, 0", "0", "line 4: numEntries is '2'"),
        ("-6 ] } ] }", "", "line 2: numPlanes is '2'"),
    ]:
        (tmp_path / "out.policy").write_text(PLANES.replace(old, new))
        with pytest.raises(pj.FormatError, match=message):
            pj.load_policy(tmp_path / "out.policy", model)


def test_vectors_may_wrap_but_must_fit_the_model(tmp_path):
    (path := tmp_path / "x.alpha").write_bytes("2 1.5\r\n-.5e1\r\n\r\n0\r\n3 4\r\n".encode("utf-8-sig"))
    policy = pj.load_policy(path, pj.domains.tiger())
    assert (policy.vectors.tolist(), policy.actions.tolist()) == ([[1.5, -5], [3, 4]], [2, 0])
    with pytest.raises(pj.FormatError, match="line 1: a vector has 2 numbers, but the model has 3"):
        pj.load_policy(path, pj.POMDP(np.full((3, 3, 3), 1 / 3), np.ones((3, 1)), 0))


def test_a_graph_of_a_cost_model_has_negated_vectors(solved, tmp_path, load):
    text = (tmp_path / "tiger.POMDP").read_text().replace("reward", "cost").replace("* ", "* -").replace("--", "")
    model = load(text)
    assert pj.exact_value(model, pj.load_policy(tmp_path / "x.PG", model)) == pytest.approx(-19.37137, abs=1e-4)


def test_a_graph_that_disagrees_with_its_vectors_is_not_passed_off(solved, tmp_path):
    model, path = solved[0], tmp_path / "x.PG"
    path.write_text(GRAPH.replace("3 0\n", "X 0\n"))
    with pytest.raises(pj.FormatError, match=r"not converged.*claim 19\.37"):
        pj.load_policy(path, model)
    assert pj.exact_value(model, pj.load_policy(path, model, start=0)) < 19
    path.write_text(GRAPH.replace("0 4", "0 5"))
    with pytest.raises(pj.FormatError, match="line 3: expected a node from 0 to 4"):
        pj.load_policy(path, model)
    path.write_text(GRAPH), (tmp_path / "x.Alpha").unlink()
    with pytest.raises(pj.FormatError, match="no start node"):
        pj.load_policy(path, model)


SLOW_COMMANDS = [
    ("curve tiger.POMDP --nodes 2 --policies 3 --sizes 4 8 --horizon 5", "against exact values"),
    ("evaluate fishery --policies 4 -n 10 --horizon 5", "player"),
    ("evaluate fishery --policy uniform -n 10 --horizon 5", "player"),
]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("evaluate tiger.POMDP --policy x.PG -n 100", "19.371"),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW_COMMANDS),
    ],
)
def test_command_line(solved, tmp_path, monkeypatch, capsys, line, shown):
    monkeypatch.chdir(tmp_path)
    assert main([*line.split(), "--out", "a.csv"]) == 0
    assert shown in capsys.readouterr().out
