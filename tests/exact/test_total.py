"""The total reward at a discount of 1."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact.badly_scaled import ACTIONS, FAMILIES, LARGE, assert_accurate, badly_scaled, optimal_q
from exact.undiscounted import Case, assert_bounded, grid_moves, random_case, ruin, total, total_by_program
from reference import Problem, assert_refused, problem, random_policies
from scipy import optimize, sparse, special
from scipy.sparse import csgraph

import pacjax as pj
from pacjax._exact import descent
from pacjax.policies import Controller, Deterministic, NonStationary, Profile, Softmax, Tabular

slow = pytest.mark.slow


def check_by_enumeration(case):
    """Whether there was an optimum. If there was none, the error must name a state that has none."""
    totals = np.array([total(*case.chain(actions)) for actions in case.policies()])
    best = np.where(np.isnan(totals), -np.inf, totals).max(0)
    try:
        solution = pj.solve(case.model())
    except ValueError as error:
        state = int(str(error).split("from state ")[1].split()[0])
        assert np.isinf(best[state]) or ("undefined" in str(error) and np.isnan(totals[:, state]).any())
        return False
    np.testing.assert_allclose(case.sign * np.asarray(solution.state_values), best, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(total(*case.chain(np.asarray(solution.policy.actions))), best, rtol=1e-5, atol=1e-5)
    moves, rewards = case.problem.kernel()
    q = np.where(case.mask, rewards + moves @ best, -np.inf)
    np.testing.assert_allclose(case.sign * np.asarray(solution.q), q, rtol=1e-5, atol=1e-5)
    assert_bounded(solution, case.sign * best, case.problem.initial)
    return True


KINDS = [(0, 0, -1), (0, 0, 0, 0, 1), (-1, -1, 0, 1), (-1, -2, 0, 0, 0, 1)]


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 20), marks=slow)])
def test_random_models_match_enumeration(seeds, x64):
    cases = [random_case(seed, ends=0.25, rewards=kind, noise=seed // 2 % 2) for seed in seeds for kind in KINDS]
    solved = list(map(check_by_enumeration, cases))
    assert any(solved)
    assert not all(solved)


@pytest.mark.parametrize("states", [60, pytest.param(400, marks=slow)])
def test_random_models_match_a_linear_program(states):
    costly = random_case(0, states, ends=0.1, rewards=(-1,), noise=3)
    assert_bounded(pj.solve(costly.model()), -total_by_program(costly), costly.problem.initial)

    free = random_case(2, states, ends=0.03)
    wins = free.problem.terminal & (np.random.default_rng(0).random(free.problem.rewards.shape) < 0.3)
    reach = Case(dataclasses.replace(free.problem, rewards=1.0 * wins), free.mask)
    solution = pj.solve(reach.model())
    wanted = total_by_program(reach, least=0)
    assert_bounded(solution, wanted, reach.problem.initial)
    np.testing.assert_allclose(total(*reach.chain(np.asarray(solution.policy.actions))), wanted, atol=1e-6)


def test_the_gamblers_ruin():
    """A stake of 0 ties with the best one everywhere, and never reaches the goal."""
    bold = pj.solve(ruin(100, 0.4, range(51)))
    np.testing.assert_allclose(np.asarray(bold.state_values)[[25, 50, 75]], [0.16, 0.4, 0.64], rtol=1e-6)
    assert np.asarray(bold.policy.actions)[1:-1].all()

    capital = np.arange(1, 200)
    for chance in 0.45, 0.6:
        odds = (1 - chance) / chance
        timid = pj.solve(ruin(200, chance, (0, 1)))
        wanted = (1 - odds**capital) / (1 - odds**200)
        assert_accurate(np.asarray(timid.state_values)[1:-1], wanted)
        assert (np.asarray(timid.state_lower)[1:-1] <= wanted).all()
        assert (wanted <= np.asarray(timid.state_upper)[1:-1]).all()


@pytest.mark.parametrize("goal", [300, pytest.param(10_000, marks=slow)])
def test_long_games_among_ties(goal):
    for chance, wanted in (0.5, 0.5), (0.6, 1.0):
        solution = pj.solve(ruin(goal, chance, (0, 1, 2)))
        assert solution.value == pytest.approx(wanted, rel=1e-6)
        assert wanted - 0.02 < solution.lower <= wanted <= solution.upper < wanted + 0.02


@pytest.mark.parametrize(("name", "wanted"), [("CliffWalking-v1", -13), ("Taxi-v4", 7.93), ("FrozenLake-v1", 14 / 17)])
def test_gymnasium(name, wanted):
    gymnasium = pytest.importorskip("gymnasium")
    model = pj.from_gymnasium(gymnasium.make(name).unwrapped, 1.0)
    solution = pj.solve(model)
    assert solution.lower <= wanted <= solution.upper < solution.lower + 1e-3
    assert solution.value == pytest.approx(wanted, rel=1e-6)


def test_shortest_paths():
    side = 40
    after, chances = grid_moves(side, 0.0)
    lengths = np.random.default_rng(0).uniform(0.1, 3, after.shape[:2])
    goal = np.arange(side**2) == side**2 - 1
    solution = pj.solve(pj.MDP.from_successors(after, chances, lengths, 1.0, terminal=goal, cost=True))
    graph = sparse.csr_array((lengths.ravel(), np.int32([after[..., 0].ravel(), np.arange(side**2).repeat(4)])))
    assert_bounded(solution, csgraph.dijkstra(graph, indices=side**2 - 1), np.eye(side**2)[0], width=1e-5)
    assert "Optimal total cost" in solution.summary()


@slow
@pytest.mark.parametrize(("slip", "holes"), [(0.1, 0.05), (1 / 3, 0.1), (1 / 3, 0.2), (0.2, 0.15)])
def test_large_lakes(slip, holes):
    side = 40
    after, chances = grid_moves(side, slip)
    ends = np.random.default_rng(1).random(side**2) < holes
    ends[0], ends[-1] = False, True
    model = pj.MDP.from_successors(after, chances, after == side**2 - 1, 1.0, terminal=ends)
    solution = pj.solve(model)
    assert_accurate(pj.exact_value(model, solution.policy, per_state=True), np.asarray(solution.state_values))
    assert_accurate(solution.state_upper, np.asarray(solution.state_lower), tolerance=1e-3)
    assert pj.solve(model.with_discount(0.999)).value <= solution.upper


@pytest.mark.parametrize("depth", [20, 100])
def test_the_chain_of_haddad_and_monmege(depth):
    """An episode takes about 2^depth steps, and value iteration seems to have converged long before it has."""
    size = 2 * depth + 1
    moves = np.zeros((size, size))
    moves[depth, [depth - 1, depth + 1]] = 0.7, 0.3
    for state in range(1, depth):
        moves[state, [state - 1, depth]] = moves[-1 - state, [-state, depth]] = 0.5
    moves[0, 0] = moves[-1, -1] = 1
    solution = pj.solve(pj.MDP(moves[:, None], np.eye(size)[1] / 2, 1.0, depth))
    assert solution.value == pytest.approx(0.7, rel=1e-6)
    assert 0.699 < solution.lower <= 0.7 <= solution.upper < 0.701


def test_values_that_span_fifteen_orders():
    for family in FAMILIES:
        case = badly_scaled(family, LARGE, 1.0, ends=0.2, unit=-1.0 if family.__name__ != "walk" else 1.0)
        # A further outcome makes sure that every policy ends.
        case = Problem(
            np.pad(case.next_state, [(0, 0), (0, 0), (0, 1)]),
            np.pad(0.99 * case.probability, [(0, 0), (0, 0), (0, 1)], constant_values=0.01),
            np.pad(case.rewards, [(0, 0), (0, 0), (0, 1)]),
            np.broadcast_to(np.arange(4) == 3, (LARGE, ACTIONS, 4)),
            case.initial,
            1.0,
        )
        assert_accurate(pj.solve(case.model()).q, optimal_q(case))


def test_a_rare_ending_keeps_its_digits():
    moves = [[[1 - 1e-12, 1e-12], [1 - 1e-12, 1e-12]], [[0, 1], [0, 1]]]
    solution = pj.solve(pj.MDP(moves, [[1.0, 1.001], [0, 0]], 1.0))
    assert solution.value == pytest.approx(1.001e12, rel=1e-6)


def cycle(there, back, leaving):
    """Two states that lead to each other, of which the first can also end the episode."""
    moves = np.eye(2)[[[1, 0], [0, 0]]]
    return pj.MDP(moves, [[there, leaving], [back, 0]], 1.0, terminal=[[0, 1], [0, 0]], mask=[[1, 1], [1, 0]])


def test_cycles():
    assert pj.solve(cycle(0, 0, 5)).policy.actions[0] == 1
    assert pj.solve(cycle(0, 0, -5)).value == 0
    assert pj.solve(cycle(1, -1.001, -5)).value == -5
    assert pj.solve(cycle(1, -1, 5)).value == 5
    with pytest.raises(ValueError, match="from state 0 is infinite"):
        pj.solve(cycle(1, -0.999, 5))
    with pytest.raises(ValueError, match=r"from state \d is undefined"):
        pj.solve(cycle(1, -1, -5))


def test_a_trap_is_named():
    moves = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    with pytest.raises(ValueError, match="from state 2 is infinite: from there no policy ends"):
        pj.solve(pj.MDP(moves, [1, 0, 1], 1.0, cost=True))


def test_shaping_changes_no_optimum():
    side = 12
    after, chances = grid_moves(side, 0.1)
    potential = np.random.default_rng(0).random(side**2)
    goal = np.arange(side**2) == side**2 - 1
    potential[goal] = 0
    rewards = 2 * goal[after] + potential[after] - potential[:, None, None]
    solution = pj.solve(pj.MDP.from_successors(after, chances, rewards, 1.0, terminal=goal))
    assert_bounded(solution, np.where(goal, 0, 2 - potential), np.eye(side**2)[0])


def test_a_fair_bet_is_no_gain():
    model = pj.MDP.from_successors([[[0, 0]]], [[[0.3, 0.7]]], [[[0.7, -0.3]]], 1.0)
    assert pj.solve(model).value == 0
    assert pj.exact_value(model, Deterministic([0])) == 0


def test_the_value_of_a_policy_counts_only_what_it_reaches():
    model = pj.MDP(np.eye(3)[[[1, 2], [1, 1], [2, 2]]], [[3, 1], [0, 0], [-1, -1]], 1.0)
    assert pj.exact_value(model, Deterministic([0, 0, 0])) == 3
    with pytest.raises(ValueError, match="from state 0 is infinite or undefined"):
        pj.exact_value(model, Deterministic([1, 0, 0]))
    with pytest.raises(ValueError, match="from state 2 is infinite or undefined"):
        pj.exact_value(model, Deterministic([0, 0, 0]), per_state=True)


@pytest.mark.parametrize("states", [7, pytest.param(1500, marks=slow)])
def test_values_of_tables(states, x64):
    case = problem(states, ends=0.1, discount=1.0)
    policies = random_policies(3, states)
    values = pj.exact_value(case.model(), Tabular(policies), per_state=True)
    np.testing.assert_allclose(values, [case.state_values(policy) for policy in policies], atol=1e-11 if x64 else 1e-5)


@slow
def test_every_kind_of_policy():
    """Episodes are so short that 256 steps leave nothing out."""
    rng = np.random.default_rng(0)
    mdp = problem(ends=0.3, discount=1.0).model()
    by_action = pj.POMDP.from_mdp(mdp, rng.dirichlet(np.ones(2), (3, 7)))
    by_state = pj.POMDP.from_mdp(mdp, rng.dirichlet(np.ones(2), 7))
    outputs = rng.dirichlet(np.ones(3), (2, 4))
    game = pj.MarkovGame(
        rng.dirichlet(np.ones(4), (4, 2, 2)), rng.normal(size=(4, 2, 2, 2)), 1.0, terminal=np.arange(4) == 3
    )
    cases = [
        (mdp, lambda state: state % 3),
        (mdp, NonStationary(Tabular(random_policies(6)).reshape(2, 3))),
        (mdp, Controller([0, 2], rng.integers(2, size=(2, 7)))),
        (by_state, Controller(outputs, rng.dirichlet(np.ones(4), (2, 4, 2)))),
        (by_action, Controller(outputs, rng.integers(4, size=(2, 4, 2)))),
        (by_action, Controller(outputs, rng.dirichlet(np.ones(4), (2, 4, 3, 2)))),
        (game, Profile(Tabular(random_policies(2, 4, 2)), Deterministic([0, 1, 1, 0]))),
    ]
    for model, policies in cases:
        wanted = pj.exact_value(model, policies, 256, per_state=True)
        np.testing.assert_allclose(pj.exact_value(model, policies, per_state=True), wanted, atol=2e-5)


@slow
def test_wide_rows():
    size = 2000
    moves = sparse.eye(size, k=1, format="lil")
    moves[0] = np.r_[0, np.full(size - 1, 1 / (size - 1))]
    moves[-1, -1] = 1
    model = pj.from_sparse([moves.tocsr()], (np.arange(size) < size - 1) * 1.0, 1.0)
    assert model.wide is not None
    assert pj.solve(model).value == pytest.approx(size / 2)
    assert pj.exact_value(model, lambda state: 0) == pytest.approx(size / 2)


@slow
def test_under_jit_vmap_and_grad():
    case = problem(ends=0.3, discount=1.0)
    model = case.model()

    def best(discount):
        return case.initial @ dataclasses.replace(case, discount=discount).optimal_q(500).max(-1)

    both = jax.vmap(jax.value_and_grad(lambda discount: pj.solve(model.with_discount(discount)).value))
    values, slopes = jax.jit(both)(jnp.array([0.9, 1.0]))
    np.testing.assert_allclose(values, [best(0.9), best(1.0)], rtol=1e-5)
    np.testing.assert_allclose(slopes, [(best(d + 1e-6) - best(d - 1e-6)) / 2e-6 for d in (0.9, 1.0)], rtol=1e-4)

    logits, direction = np.random.default_rng(0).normal(size=(2, 7, 3))
    gradient = jax.grad(lambda x: pj.exact_value(model, Softmax(x)))(jnp.asarray(logits))
    low, high = case.values([special.softmax(logits + h * direction, -1) for h in (-1e-5, 1e-5)])
    assert (gradient * direction).sum() == pytest.approx((high - low) / 2e-5, abs=2e-5)
    assert_refused("from state 0 is infinite", pj.solve, cycle(1, -0.5, 5))


def test_a_solution_prints_saves_and_loads(tmp_path):
    solution = pj.solve(cycle(0, 0, 5))
    assert "Optimal total reward, from the start: 5" in repr(solution)
    assert list(solution.table()) == ["state", "action", "value", "lower", "upper"]
    pj.save(solution, tmp_path / "best.npz")
    assert repr(pj.load(tmp_path / "best.npz")) == repr(solution)


@slow
@pytest.mark.parametrize("ends", [0.0, 0.02])
def test_sweeps_agree_with_the_general_solver(ends, x64):
    """With no endings the model is a grid, whose goal absorbs and is not flagged."""
    side = 20
    after, chances = grid_moves(side, 0.1)
    after[-1] = side**2 - 1
    rng = np.random.default_rng(0)
    costs = (rng.random(after.shape[:2]) ** 3 if ends else 1.0) * (np.arange(side**2) < side**2 - 1)[:, None]
    terminal = rng.random(after.shape) < ends if ends else None
    mask = rng.random(after.shape[:2]) < [2, 2, 0.8, 0.8]
    rewards = -np.broadcast_to(costs[..., None], after.shape)
    case = Case(Problem(after, chances, rewards, terminal, np.eye(side**2)[0], 1.0), mask, cost=True)
    found = descent.descend(case.model(), -1)
    wanted = total(*case.chain(found.actions))
    np.testing.assert_allclose(wanted, -np.asarray(pj.solve(case.model()).state_values), rtol=1e-6, atol=1e-9)
    assert (np.abs(found.values - wanted) <= found.excess + 1e-10).all()


@slow
@pytest.mark.parametrize(("actions", "width", "hub"), [(2, 3, False), (10, 3, False), (2, 12, False), (2, 2, True)])
def test_sweeps_match_a_linear_program_in_every_layout(actions, width, hub, monkeypatch):
    """Episodes are long beside the mixing, so the sweeps leap. A hub's row is kept apart from the others."""
    monkeypatch.setattr("pacjax._io.sparse._PADDING_ALLOWED", 0)
    size = 400
    rng = np.random.default_rng(0)
    moves = np.zeros((actions, size, size))
    for row in moves.reshape(-1, size):
        row[rng.choice(size, width, replace=False)] = rng.dirichlet(np.ones(width))
    moves[0, 0] = 1 / size if hub else moves[0, 0]
    costs = 1 + rng.random((size, actions))
    goal = np.arange(size) >= size - 8
    model = pj.from_sparse(list(map(sparse.csr_array, moves)), costs, 1.0, terminal=goal, cost=True)
    assert (model.wide is not None) == hub

    going_on = (np.eye(size) - moves)[:, ~goal][:, :, ~goal].reshape(-1, size - 8)
    wanted = optimize.linprog(-np.ones(size - 8), going_on, costs[~goal].T.ravel()).x
    found = descent.descend(model, -1)
    assert (np.abs(-found.values[~goal] - wanted) <= found.excess[~goal] + 1e-7).all()
    np.testing.assert_allclose(-found.values[~goal], wanted, rtol=1e-5)


@slow
def test_sweeps_give_no_answer_that_they_cannot_prove():
    """State 0 may idle for nothing, which ties with its way to the prize."""
    side = 20
    after, chances = grid_moves(side, 0.1)
    after[0, 0] = 0
    goal = np.arange(side**2) == side**2 - 1
    rewards = np.where(goal[after], 100.0, -1.0)
    rewards[0, 0] = 0
    assert descent.descend(pj.MDP.from_successors(after, chances, rewards, 1.0, terminal=goal), 1) is None
    assert descent.descend(pj.MDP.from_successors(after, chances, rewards, 1.0), 1) is None


@slow
def test_a_large_model_under_a_callers_jit():
    side = 100
    after, chances = grid_moves(side, 0.1)
    model = pj.MDP.from_successors(after, chances, -1.0, 1.0, terminal=np.arange(side**2) == side**2 - 1)
    best = pj.solve(model)
    assert pj.exact_value(model, best.policy) == pytest.approx(float(best.value), rel=1e-5)
    assert best.lower <= jax.jit(pj.solve)(model).value <= best.upper
    assert jax.jit(lambda: pj.solve(model).value)() == pytest.approx(float(best.value), rel=1e-5)
    assert jax.jit(lambda: pj.solve(model, 100).value)() == pytest.approx(-100)
