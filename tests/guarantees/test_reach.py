"""A penalty widens only the intervals of the policies that can meet it."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from guarantees.shared import holds
from scipy import sparse

import pacjax as pj
from pacjax._guarantees.premises import derive
from pacjax._guarantees.reach import reach_of
from pacjax.policies import Controller, Deterministic, Function, Mixture, NonStationary, Profile, Softmax, Tabular

HUGE = 1e9
CAREFUL = np.array([[0, 0, 0], [1, 1, 1]])


def ledge_tables(penalty):
    """Actions 0 and 1 wander between two states. Action 2 may lead to a pit, in which every action is penalised."""
    moves = np.array([[[0.7, 0.3, 0], [0.4, 0.6, 0], [0.25, 0.25, 0.5]]] * 2 + [[[0.5, 0, 0.5]] * 3])
    return moves, np.array([[0, 0.2, 1], [1, 0.7, 1], [-penalty] * 3])


def ledge(penalty, **options):
    return pj.MDP(*ledge_tables(penalty), 0.8, **options)


def premises(model, *batches, work=2**20):
    return derive(model, model.objective, batches, 32, work=work, any_policy=False).checked()


def spans(known):
    return np.asarray(known.high - known.low + known.above - known.below)


def test_a_reckless_policy_widens_no_other(key):
    batch = Deterministic([*CAREFUL, [2, 2, 2]])
    model = ledge(HUGE)
    result = pj.certify(model, batch, key, 2000)
    width = np.asarray(result.upper - result.lower)
    assert holds(result, np.asarray(pj.exact_value(model, batch))).all()
    assert (width[:2] < 0.15).all() and width[2] > 1e7


@pytest.mark.slow
def test_nor_a_difference_from_a_careful_baseline(key):
    batch = Deterministic([*CAREFUL, [2, 2, 2]])
    model = ledge(HUGE)
    values = np.asarray(pj.exact_value(model, batch), float)
    result = pj.certify(model, batch, key, 2000, baseline=batch[1])
    assert holds(result, values - values[1]).all() and (np.asarray(result.upper - result.lower)[:2] < 0.2).all()
    against = premises(model, batch).against(1)
    assert (spans(against)[:2] < 11).all() and against.low[2] < -HUGE


@pytest.mark.slow
def test_nor_does_it_hold_up_a_race(key):
    assert pj.select(ledge(HUGE), Deterministic([*CAREFUL, [2, 2, 2]]), key, 0.05).index == 1


@pytest.mark.slow
def test_many_policies_with_many_observations_keep_to_their_actions():
    model = pj.POMDP(np.full((64, 3, 64), 1 / 64), np.full((64, 400), 1 / 400), np.tile([0, 1, -HUGE], (64, 1)), 0.8)
    tables = np.random.default_rng(0).integers(2, size=(1000, 400))
    tables[7, 399] = 2
    assert np.flatnonzero(spans(premises(model, Deterministic(tables)).each) > 5.1).tolist() == [7]


def parity(shift, state):
    return (state + shift) % 2


KINDS = {
    "tabular": lambda: Tabular([[[0.5, 0.5, 0]] * 3, [[0.1, 0.9, 0]] * 3]),
    "softmax": lambda: Softmax([[0, 1, -np.inf]] * 3),
    "function": lambda: Function(parity, np.arange(2), batch_ndim=1),
    "mixture": lambda: Mixture(Deterministic([*CAREFUL, [2, 2, 2]]), [0.3, 0.7, 0]),
    "stages": lambda: NonStationary(Deterministic(CAREFUL)),
    "controller with a node that is never entered": lambda: Controller([0, 1, 2], [[1] * 3, [0] * 3, [2] * 3]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_penalty_that_no_policy_meets_changes_nothing(kind):
    small, huge = (premises(ledge(penalty), KINDS[kind]()) for penalty in (1.0, HUGE))
    np.testing.assert_array_equal(spans(small), spans(huge))
    np.testing.assert_array_equal(spans(small.each), spans(huge.each))
    assert spans(huge) < 5.1


@pytest.mark.slow
def test_nor_the_horizon_or_the_sample_size(key):
    small, huge = (pj.certify(ledge(penalty), KINDS["function"](), key, epsilon=0.1) for penalty in (1.0, HUGE))
    assert small.horizon == huge.horizon and huge.n < 2 * small.n


@pytest.mark.slow
def test_a_penalty_beyond_the_time_limit_is_not_met():
    assert spans(premises(ledge(HUGE, time_limit=1), Deterministic([2, 2, 2]))) < 1
    assert spans(premises(ledge(HUGE, time_limit=2), Deterministic([2, 2, 2]))) > HUGE / 2


@pytest.mark.slow
def test_a_controller_that_listens_first_never_meets_the_tiger():
    listen, reset = np.eye(2), np.full((2, 2), 0.5)
    model = pj.POMDP(
        np.stack([listen, reset, reset], 1), [listen, reset, reset], [[-1, -HUGE, 10], [-1, 10, -HUGE]], 0.8, [0.5, 0.5]
    )
    links = [[1, 2], [0, 0], [0, 0]]
    careful, confused = spans(premises(model, Controller([[0, 2, 1], [0, 1, 2]], [links, links])).each)
    assert careful < 11 / (1 - 0.8) + 0.1 and confused > HUGE


@pytest.mark.slow
def test_nor_is_a_penalty_on_an_impossible_observation():
    rewards = np.broadcast_to([[1, -HUGE], [-HUGE, 0]], (2, 1, 2, 2))
    model = pj.POMDP(np.full((2, 1, 2), 0.5), np.eye(2), rewards, 0.8)
    assert 4.99 < spans(premises(model, Deterministic([0, 0]))) < 5.01


@pytest.mark.slow
def test_the_host_and_the_device_find_the_same():
    rng = np.random.default_rng(1)
    shape = (30, 3, 2)
    chances = np.where(rng.random((30, 3, 1)) < 0.7, [1.0, 0.0], 0.5)
    model = pj.MDP.from_successors(rng.integers(30, size=shape), chances, 1.0, terminal=rng.random(shape) < 0.1)
    tables = rng.integers(3, size=(10, 30))[rng.integers(10, size=20)]
    on_host = reach_of(model, (Deterministic(tables),), 1)
    on_device = jax.jit(lambda tables: reach_of(model, (Deterministic(tables),), 1))(tables)
    assert 1 < on_host.by_each.sum((1, 2)).mean() < 25
    jax.tree.map(np.testing.assert_array_equal, on_host, on_device)


@pytest.mark.slow
def test_in_a_game_a_penalty_needs_both_players(key):
    rewards = np.random.default_rng(0).random((1, 2, 3, 2))
    rewards[0, 1, 2] = [-HUGE, 0]
    game = pj.MarkovGame(np.ones((1, 2, 3, 1)), rewards, 0.5)
    profiles = Profile(Deterministic([[0], [1]]), Tabular([[[0.5, 0.5, 0]], [[0.5, 0, 0.5]]]))
    result = pj.certify(game, profiles, key, 1000)
    assert holds(result, np.asarray(pj.exact_value(game, profiles))).all()
    assert np.argwhere(np.asarray(result.upper - result.lower) > 1).tolist() == [[1, 1, 0]]


@pytest.mark.slow
def test_a_long_corridor_is_searched_to_its_end():
    cells = 30_000
    onward = np.minimum(np.arange(cells + 1) + 1, cells - 1)
    onward[cells] = cells
    after = np.stack([onward, np.full(cells + 1, cells)], 1)[..., None]
    reward = np.r_[np.zeros(cells - 1), 1, -HUGE]
    model = pj.MDP.from_successors(after, np.ones(after.shape), reward, 0.9)
    tables = np.zeros((2, cells + 1), int)
    tables[1, cells - 1] = 1
    assert spans(premises(model, Deterministic(tables[0]))) < 11
    careful, reckless = spans(premises(model, Deterministic(tables)).each)
    assert careful < 11 and reckless > 1e7
    # Under jit the search stops early, and must then count the pit in.
    assert jax.jit(lambda x: premises(model, Deterministic(x)).each.below)(jnp.asarray(tables))[1] < -1e7


@pytest.mark.slow
def test_wide_rows_are_searched_too():
    states = 3000
    moves = sparse.lil_array(sparse.eye(states))
    moves[0, : states - 1] = 1 / (states - 1)
    model = pj.from_sparse([sparse.csr_array(moves)], np.r_[np.zeros(states - 2), 1, -HUGE], 0.5)
    known = premises(model, Deterministic(np.zeros(states, int)))
    assert model.wide is not None and known.low > -1e-3 and known.high > 1.99


@pytest.mark.slow
def test_the_search_agrees_with_one_over_states_and_nodes():
    rng = np.random.default_rng(0)

    def sparse_rows(*shape):
        flags = np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])] + (rng.random(shape) < 0.05)
        return flags / flags.sum(-1, keepdims=True)

    for _ in range(5):
        moves, signals = sparse_rows(12, 3, 12), sparse_rows(3, 12, 4)
        plays, links = sparse_rows(6, 3, 3), sparse_rows(6, 3, 4, 3)
        model = pj.POMDP(moves, signals, rng.random(12))
        found = reach_of(model, (Controller(plays, links),), 2**20)
        for policy in range(6):
            pairs = {(0, 0)}
            taken = np.zeros((12, 3), bool)
            for _ in range(16):
                for (state, node), action, after, signal, later in itertools.product(
                    list(pairs), range(3), range(12), range(4), range(3)
                ):
                    if plays[policy, node, action] and moves[state, action, after]:
                        taken[state, action] = True
                        if signals[action, after, signal] and links[policy, node, signal, later]:
                            pairs.add((after, later))
            np.testing.assert_array_equal(found.by_each[policy], taken)


@pytest.mark.slow
def test_own_ranges_keep_their_coverage(key):
    """One policy rarely meets a penalty that decides its value, and the others never do."""
    batch = Tabular([[[1, 0, 0]] * 3, [[0.5, 0.5, 0]] * 3, [[0.5, 0.499, 0.001]] * 3])
    model = ledge(1000.0)
    certify = jax.jit(jax.vmap(lambda key: pj.certify(model, batch, key, 100, 0.2, horizon=32)))
    results = certify(jax.random.split(key, 500))
    assert holds(results, np.asarray(pj.exact_value(model, batch))).all(-1).mean() >= 0.8
    assert (np.asarray(results.upper - results.lower)[:, :2] < 1).all()
