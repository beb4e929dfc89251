"""The solver's bounds against plain recursion over beliefs, linear programs and published values."""

import csv
import os
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import linprog

import pacjax as pj
from pacjax._beliefs import informed
from pacjax._beliefs.mixtures import mixtures
from pacjax._beliefs.solve import optimistic_value, qmdp

TIGER = 19.37136837
CORPUS = Path(os.environ.get("PACJAX_CORPUS", Path(__file__).resolve().parents[3] / "shared" / "corpus"))


class Case(NamedTuple):
    """A model, and its arrays with costs negated and the outcomes that end an episode removed."""

    model: pj.POMDP
    T: np.ndarray
    Z: np.ndarray
    R: np.ndarray
    starts: np.ndarray
    discount: float

    def after(self, beliefs):
        """Unnormalised beliefs, by belief, action and observation."""
        return np.einsum("ns,sat,ato->naot", beliefs, self.T, self.Z)

    def optimum(self, steps):
        def values(beliefs, steps):
            q = beliefs @ self.R
            if steps > 1:
                after = self.after(beliefs)
                later = values(after.reshape(-1, len(self.T)), steps - 1)
                q += self.discount * later.reshape(after.shape[:3]).sum(2)
            return q.max(1)

        return self.model.sign * values(self.starts, steps).sum()

    def greedy_value(self, policy, steps):
        beliefs = self.starts
        total = 0
        for step in range(steps):
            actions = np.asarray(policy.actions)[(beliefs @ np.asarray(policy.vectors, float).T).argmax(1)]
            rows = np.arange(len(beliefs))
            total += self.discount**step * (beliefs @ self.R)[rows, actions].sum()
            beliefs = self.after(beliefs)[rows, actions].reshape(-1, len(self.T))
        return self.model.sign * total


def random_case(seed, discount, states=4, **settings):
    """The seed's bits choose a first observation, costs, endings, and rewards that depend on the observation."""
    rng = np.random.default_rng(seed)
    sees_first, cost, ends, by_observation = (bool(seed >> bit & 1) for bit in range(4))
    T = rng.dirichlet(np.full(states, 0.3), (states, 2))
    Z = rng.dirichlet([0.6, 0.6], (states,) if sees_first else (2, states))
    paid = rng.normal(size=(states, 2, states, 2 if by_observation else 1))
    terminal = rng.random(T.shape) < 0.3 * ends
    initial = rng.dirichlet(np.ones(states))
    rewards = paid if by_observation else paid[..., 0]
    model = pj.POMDP(T, Z, rewards, discount, initial, terminal=terminal, cost=cost, **settings)
    starts = Z.T * initial if sees_first else initial[None]
    Z = np.broadcast_to(Z, (2, states, 2))
    R = np.einsum("sat,ato,sato->sa", T, Z, np.broadcast_to(paid, (states, 2, states, 2)))
    return Case(model, T * ~terminal, Z, model.sign * R, starts, discount)


def seeds(quick, count=16):
    return [seed if seed in quick else pytest.param(seed, marks=pytest.mark.slow) for seed in range(count)]


@pytest.mark.parametrize("seed", seeds([0, 15]))
def test_bounds_meet_at_the_optimum_of_finitely_many_steps(seed):
    case = random_case(seed, discount=[1.0, 0.9, 0.5][seed % 3], time_limit=7)
    for horizon in None, 1, 3:
        optimum = case.optimum(horizon or 7)
        solution = pj.solve(case.model, horizon, gap=1e-5, rounds=40)
        assert solution.lower <= optimum <= solution.upper <= solution.lower + 1e-5
        assert solution.horizon == (horizon or 7)


@pytest.mark.parametrize("seed", seeds([5], 12))
def test_every_round_brackets_the_endless_optimum(seed):
    case = random_case(seed, discount=0.25)
    optimum = case.optimum(9)
    tail = 0.25**9 * np.abs(case.R).max() / 0.75
    solution = pj.solve(case.model, gap=1e-5, rounds=40)
    _, lower, upper = solution.history
    assert (lower <= optimum + tail).all() and (optimum - tail <= upper).all() and solution.gap <= 1e-5
    assert (np.diff(lower) >= 0).all() and (np.diff(upper) <= 0).all()


@pytest.mark.parametrize("seed", seeds([3], 8))
def test_an_unfinished_policy_earns_its_bound(seed):
    case = random_case(seed, discount=0.5, states=7)
    tail = 0.5**15 * np.abs(case.R).max() * 2
    for rounds in 0, 1, 2:
        solution = pj.solve(case.model, gap=0, rounds=rounds)
        assert case.model.sign * (case.greedy_value(solution.policy, 15) - solution.value) >= -tail


@pytest.mark.slow
@pytest.mark.parametrize("seed, limit", [(0, None), (7, None), (1, 12), (14, 12)])
def test_the_controller_earns_the_bound(seed, limit):
    model = random_case(seed, discount=0.95, states=7, time_limit=limit).model
    solution = pj.solve(model, rounds=2)
    earned = float(pj.exact_value(model, solution.controller))
    assert solution.lower - 1e-5 <= earned <= solution.upper + 1e-5
    assert earned == pytest.approx(solution.value, abs=0.05 * (solution.history.upper[0] - solution.history.lower[0]))


@pytest.mark.parametrize("dense", [False, True])
def test_the_first_upper_bound_is_the_fast_informed_one(dense, monkeypatch):
    rng = np.random.default_rng(0)
    T = rng.dirichlet(np.ones(6), (6, 3))
    Z = np.eye(20)[rng.integers(3, size=(3, 6))]
    R = rng.normal(size=(6, 3))
    q = seeing = np.zeros((6, 3))
    for _ in range(200):
        q = R + 0.8 * np.einsum("sat,ato,tb->saob", T, Z, q).max(3).sum(2)
        seeing = R + 0.8 * T @ seeing.max(1)
    if dense:
        monkeypatch.setattr(informed, "_MOST_ENTRIES", 1)
    model = pj.POMDP(T, Z, R, 0.8, np.full(6, 1 / 6))
    assert optimistic_value(model) == pytest.approx(q.mean(0).max(), abs=1e-6)
    assert pj.solve(model, seconds=0).upper == pytest.approx(q.mean(0).max(), abs=1e-6)
    np.testing.assert_allclose(qmdp(model).vectors, seeing.T, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_mixtures_are_those_of_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.full(6, 0.5), 70) * (rng.random((70, 6)) < 0.8) + np.eye(6)[0] * 1e-3
    beliefs, points = np.split(rows / rows.sum(1, keepdims=True), [8])
    savings = rng.random(len(points))
    weights, rest = mixtures(beliefs, points, savings)
    assert (weights.data >= 0).all() and (rest >= 0).all()
    np.testing.assert_allclose(weights @ points + rest, beliefs, atol=1e-15)
    np.testing.assert_allclose(weights @ savings, [-linprog(-savings, points.T, b).fun for b in beliefs], atol=1e-6)


def tiger(unit=1.0, discount=0.95, penalty=None, **settings):
    T = np.stack([np.eye(2), *[np.full((2, 2), 0.5)] * 3], axis=1)
    Z = np.stack([[[0.85, 0.15], [0.15, 0.85]], *[np.full((2, 2), 0.5)] * 3])
    R = np.array([[-1, -100, 10, -(penalty or 100)], [-1, 10, -100, -(penalty or 100)]])
    return pj.POMDP(T, Z, unit * R, discount, [0.5, 0.5], **settings)


@pytest.mark.slow
def test_the_gap_closes_along_one_long_path_of_close_beliefs():
    """Nothing is ever observed. The optimum is from value iteration on a grid of 200,001 beliefs."""
    T = [[[1, 0], [0, 1]], [[0.13438621, 0.86561379], [1, 0]]]
    R = [[36.4704895, 60.75354767], [-173.76864624, 88.84933472]]
    solution = pj.solve(pj.POMDP(T, np.ones((2, 1)), R, 0.95, [0.9563026, 0.0436974], cost=True), rounds=40)
    assert solution.stopped == "gap" and solution.lower - 1e-4 <= -1174.4028 <= solution.upper + 1e-4


@pytest.mark.parametrize("unit", [1e-20, 0.1, 1e20])
def test_units_do_not_matter(unit):
    solution = pj.solve(tiger(unit), rounds=30)
    assert solution.lower <= TIGER * unit <= solution.upper <= solution.lower + 0.02 * unit
    assert solution.stopped == "gap"


def test_rounding_never_crosses_the_bounds(x64):
    solution = pj.solve(tiger(0.1), gap=0, rounds=14)
    assert solution.lower <= 0.1 * TIGER + 1e-9 and solution.upper >= 0.1 * TIGER - 1e-9
    assert solution.gap < 1e-5


@pytest.mark.parametrize("penalty", [1e6, 1e9, 1e30])
def test_a_penalty_that_is_never_paid_costs_only_rounding(penalty):
    solution = pj.solve(tiger(penalty=penalty), rounds=15)
    assert solution.lower <= TIGER <= solution.upper <= solution.lower + max(1e-3, 1e-12 * penalty)


def test_a_distant_time_limit_keeps_the_endless_policy():
    solution = pj.solve(tiger(time_limit=10**6), rounds=30)
    assert solution.lower <= TIGER <= solution.upper and isinstance(solution.policy, pj.policies.AlphaVectors)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, -1])
def test_a_limit_that_is_ignored_at_first_still_counts(unit):
    """Every reward is the same, so the value of 25 steps is known, and is 7% short of the endless one."""
    model = pj.POMDP([[[1.0]]], [[[1.0]]], [[unit]], 0.9, time_limit=25)
    solution = pj.solve(model, rounds=5)
    _, lower, upper = solution.history
    value = unit * (1 - 0.9**25) / 0.1
    assert (lower <= value).all() and (value <= upper).all() and solution.gap < 1e-3 < upper[0] - lower[0]


@pytest.mark.parametrize(
    "model, value",
    [
        (lambda: tiger(0.0), 0),
        (lambda: tiger(discount=0.0), -1),
        (lambda: pj.POMDP([[[1.0]]], [[1.0]], [[2.0]], 0.5), 4),
        (lambda: pj.POMDP([[[1.0]]], [[1.0]], [[2.0]], 0.0), 2),
        (lambda: pj.POMDP([[[1.0]]], [[[1.0]]], [[1.0]], 0.99999), 100_000),
        (lambda: pj.POMDP([[[1.0], [1.0]]], [[1.0, 0.0]], [[2.0, 3.0]], 0.9, terminal=[[True, True]]), 3),
        (lambda: pj.POMDP([[[1.0]]], [[1.0]], [[2.0]], 0.9, terminal=[True]), 0),
        (lambda: pj.POMDP([[[1.0]]], [[1.0]], pj.rewards.normal(2.0, 5.0), 0.5), 4),
    ],
)
def test_degenerate_models(model, value):
    solution = pj.solve(model(), rounds=3)
    assert solution.lower <= value <= solution.upper and solution.stopped == "gap"
    assert "optimal value" in repr(solution)


@pytest.mark.slow
def test_a_sparse_model_stays_sparse():
    """On a ring, one action pays in even places and the other in odd ones. Only the first step must be guessed."""
    size = 100_000
    place = np.arange(size)
    next_state = np.broadcast_to(((place[:, None] + [1, 3]) % size)[:, None], (size, 2, 2))
    rewards = np.eye(2)[place % 2]
    ring = pj.MDP.from_successors(next_state, np.full((size, 2, 2), 0.5), rewards, 0.9, np.full(size, 1 / size))
    model = pj.POMDP.from_mdp(ring, np.broadcast_to(np.eye(4)[place % 4], (2, size, 4)))
    tracemalloc.start()
    solution = pj.solve(model, rounds=10)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert solution.lower <= 9.5 <= solution.upper <= solution.lower + 1e-3
    assert peak < 2**29


def published():
    if not CORPUS.is_dir():
        return []
    rows = csv.DictReader((CORPUS / "VALUES.tsv").read_text("utf-8").splitlines(), delimiter="\t")
    return [
        pytest.param(row, id=row["model"].split("/", 1)[1])
        for row in rows
        if row["model"].lower().endswith(".pomdp") and row["horizon"] == "inf"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("row", published())
def test_bounds_bracket_published_values(row):
    solution = pj.solve(pj.load(CORPUS / row["model"]), rounds=60)
    assert solution.gap <= 1e-3

    def rounding(text):
        """Half a printed digit would do, but one file writes a third as 0.333333."""
        return max(10.0 ** -len(text.partition(".")[2]) if "." in text else 0, 2e-6)

    if at_least := row["value"] or row["lower"]:
        assert float(at_least) - rounding(at_least) <= solution.upper
    # The vectors of a solver that stopped early are only a lower bound.
    is_converged = "approximate" not in row["notes"] and "policy" not in row["notes"]
    if (at_most := row["value"] or row["upper"]) and is_converged:
        assert solution.lower <= float(at_most) + rounding(at_most)
