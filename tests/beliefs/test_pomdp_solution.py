"""Budgets, refusals, and what can be done with a POMDP's solution."""

import json
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._beliefs.lower import EndlessLower
from pacjax._beliefs.upper import Upper
from pacjax._cli.main import main
from pacjax.policies import AlphaVectors
from pacjax.policies._filters import DenseFilter, SupportFilter


@pytest.fixture(scope="module")
def solution():
    return pj.solve(pj.domains.tiger())


def test_rounds_give_the_same_answer_every_time():
    first, second = (pj.solve(pj.domains.tiger(), rounds=3) for _ in range(2))
    assert first.stopped == "rounds" and len(first.history.seconds) == 4
    assert (first.lower, first.upper) == (second.lower, second.upper)
    np.testing.assert_array_equal(first.policy.vectors, second.policy.vectors)


def test_it_stops_at_the_first_round_within_the_gap():
    _, lower, upper = pj.solve(pj.domains.tiger(), gap=20).history
    assert (upper - lower)[-1] <= 20 < (upper - lower)[-2]


@pytest.mark.slow
def test_it_stops_in_time_and_shows_progress(capsys):
    began = time.perf_counter()
    solution = pj.solve(pj.domains.tiger(), gap=0, seconds=3)
    assert solution.stopped == "seconds" and 3 <= time.perf_counter() - began < 15
    assert "optimum in [" in capsys.readouterr().err


def test_an_interrupt_keeps_the_best_so_far(monkeypatch):
    whole = pj.solve(pj.domains.tiger(), rounds=2)
    solve = Upper._solve
    improve = EndlessLower.improve
    rounds = []

    def interrupted(self, *arguments):
        if len(rounds) == 3:
            raise KeyboardInterrupt
        solve(self, *arguments)

    monkeypatch.setattr(EndlessLower, "improve", lambda *arguments: rounds.append(improve(*arguments)))
    monkeypatch.setattr(Upper, "_solve", interrupted)
    solution = pj.solve(pj.domains.tiger())
    assert solution.stopped == "interrupt" and "Interrupted" in solution.summary()
    assert whole.lower <= solution.lower <= 19.3713684 <= solution.upper <= whole.upper
    assert solution.policy.claimed_value == pytest.approx(solution.lower)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda tiger: pj.solve(tiger.with_discount(1.0)), ValueError, "discount of 1.*horizon="),
        (lambda tiger: pj.solve(tiger.with_discount(1.0), 10**6), ValueError, "at most 10,000 steps"),
        (lambda tiger: pj.solve(pj.AverageReward(tiger)), TypeError, "not for AverageReward"),
        (lambda tiger: pj.solve(pj.Windowed(tiger, 5)), TypeError, "Windowed"),
        (lambda tiger: jax.jit(pj.solve)(tiger), TypeError, "not under jit"),
        (lambda tiger: pj.solve(tiger, gap=-1), ValueError, "gap must be"),
        (lambda tiger: pj.solve(tiger, seconds=np.nan), ValueError, "seconds must be"),
        (lambda tiger: pj.solve(tiger, rounds=1.5), TypeError, "rounds must be"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(pj.domains.tiger())


def test_a_solution_saves_and_loads_with_every_digit(solution, tmp_path):
    pj.save(solution, tmp_path / "tiger.npz")
    loaded = pj.load(tmp_path / "tiger.npz")
    assert (loaded.lower, loaded.upper, repr(loaded)) == (solution.lower, solution.upper, repr(solution))
    np.testing.assert_array_equal(pj.load_policy(tmp_path / "tiger.npz").vectors, solution.policy.vectors)


@pytest.mark.parametrize("name", ["tiger.alpha", "tiger.alpha.gz"])
def test_a_policy_saves_as_alpha_vectors(solution, tmp_path, name):
    for thing in solution, solution.policy:
        pj.save(thing, tmp_path / name)
        loaded = pj.load_policy(tmp_path / name, pj.domains.tiger())
        np.testing.assert_array_equal(loaded.vectors, solution.policy.vectors)
        np.testing.assert_array_equal(loaded.actions, solution.policy.actions)


def test_what_an_alpha_file_cannot_hold(tmp_path):
    tiger = pj.domains.tiger()
    with pytest.raises(TypeError, match="cannot count steps"):
        pj.save(pj.solve(tiger, 2), tmp_path / "a.alpha")
    with pytest.raises(ValueError, match="not a batch"):
        pj.save(AlphaVectors(tiger, np.zeros((2, 1, 2)), [[0], [1]]), tmp_path / "a.alpha")
    with pytest.raises(ValueError, match="only to some states"):
        pj.save(AlphaVectors(tiger, [[0, -np.inf]], [0]), tmp_path / "a.alpha")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_policy_is_certified(solution, key):
    certificate = pj.certify(pj.domains.tiger(), solution.policy, key, 20_000)
    assert certificate.lower <= solution.upper and solution.lower <= certificate.upper < 30


@pytest.mark.slow
def test_the_plot_has_both_bounds(solution):
    solid, dashed = solution.plot(label="$a", color="red").lines
    np.testing.assert_array_equal(solid.get_ydata(), solution.history.lower)
    np.testing.assert_array_equal(dashed.get_ydata(), solution.history.upper)
    assert dashed.get_color() == "red" and solid.get_label().startswith(r"\$a")


def test_arrays_give_back_the_tables():
    rng = np.random.default_rng(0)
    T = rng.dirichlet(np.ones(3), (3, 2))
    Z = rng.dirichlet(np.ones(4), (2, 3))
    paid = rng.normal(size=(3, 2, 3))
    ends = rng.random(T.shape) < 0.3
    model = pj.POMDP(T, Z, paid, terminal=ends, cost=True)
    dense = model.arrays()
    np.testing.assert_allclose(dense.transitions, T * ~ends, atol=1e-9)
    np.testing.assert_allclose(dense.observations, Z, atol=1e-9)
    np.testing.assert_allclose(dense.rewards, (T * paid).sum(-1), atol=1e-6)
    sparse = model.arrays(sparse=True)
    np.testing.assert_array_equal(sparse.transitions[1].toarray(), dense.transitions[:, 1])
    np.testing.assert_array_equal(sparse.observations[1].toarray(), dense.observations[1])


@pytest.mark.slow
@pytest.mark.parametrize("states, kind", [(9, DenseFilter), (450, SupportFilter)])
def test_a_prepared_policy_tracks_the_same_belief(states, kind, x64):
    rng = np.random.default_rng(0)
    shape = (states, 2, 2)
    moves = rng.integers(states, size=shape), rng.dirichlet([1, 1], shape[:2]), rng.normal(size=states)
    mdp = pj.MDP.from_successors(*moves, initial=np.full(states, 1 / states), terminal=rng.random(shape) < 0.1)
    # Observation 5 is impossible, and 6 is "nothing yet".
    model = pj.POMDP.from_mdp(mdp, np.eye(6)[rng.integers(5, size=(2, states))])
    policy = AlphaVectors(model, rng.normal(size=(20, states)), rng.integers(2, size=20))
    assert isinstance(policy.prepared().rule.value, kind)

    def run(policy):
        noise = jnp.zeros(0, jnp.uint32)

        def step(memory, observation):
            _, memory = policy.step(memory, observation, noise)
            return memory, memory

        return jax.lax.scan(step, policy.init(noise), jnp.array([6, 0, 3, 5, 1, 4, 2]))[1]

    plain, fast = run(policy), run(policy.prepared())
    np.testing.assert_array_equal(fast.last_action, plain.last_action)
    np.testing.assert_allclose(fast.prior, plain.prior, atol=1e-6)


@pytest.mark.slow
def test_the_command_solves_pomdps_and_mdps(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pj.save(pj.domains.tiger(), "tiger.POMDP")
    pj.save(pj.domains.river_swim(), "river.mdp")
    assert main(["solve", "tiger.POMDP"]) == 0
    assert "between 19.37" in capsys.readouterr().out
    assert pj.load("solve.npz").gap <= 1e-3 and (tmp_path / "solve.png").exists()

    assert main(["solve", "tiger.POMDP", "--gap", "80", "--out", "best.alpha", "best.json"]) == 0
    table = json.loads((tmp_path / "best.json").read_text())["table"]
    assert 1e-3 < table["upper"][-1] - table["lower"][-1] <= 80
    assert pj.load_policy("best.alpha", pj.domains.tiger()).claimed_value == pytest.approx(table["lower"][-1])

    assert main(["solve", "river.mdp", "--out", "river.npz"]) == 0
    assert pj.load_policy("river.npz").actions.tolist() == [1] * 6
    assert main(["solve", "river.mdp", "--average", "--out", "gain.npz"]) == 0
    assert pj.load("gain.npz").value == pytest.approx(pj.solve(pj.AverageReward(pj.domains.river_swim())).value)
    assert main(["solve", "river.mdp", "--out", "river.alpha"]) == 2
    assert "only a POMDP" in capsys.readouterr().err
