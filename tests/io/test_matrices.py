"""Models from arrays and sparse matrices, against their own libraries' answers."""

import jax
import numpy as np
import pytest
from reference import problem, random_policies
from scipy import sparse
from scipy.sparse import linalg

import pacjax as pj

MOVES, REWARDS = problem().kernel()


@pytest.mark.parametrize("form", ["product", "pairs", "sparse pairs"])
def test_quantecon(form):
    markov = pytest.importorskip("quantecon.markov")
    exists = np.random.default_rng(0).random((7, 3)) < [1, 0.5, 0.5]
    if form == "product":
        peer = markov.DiscreteDP(np.where(exists, REWARDS, -np.inf), MOVES, 0.9)
    else:
        s, a = np.random.default_rng(1).permutation(np.argwhere(exists)).T
        peer = markov.DiscreteDP(
            REWARDS[s, a], (sparse.csr_matrix if "sparse" in form else np.array)(MOVES[s, a]), 0.9, s, a
        )
    ours, theirs = pj.solve(pj.from_quantecon(peer, 2)), peer.solve()
    np.testing.assert_allclose(ours.state_values, theirs.v, atol=1e-4)
    assert (ours.policy.actions == theirs.sigma).all() and ours.value == ours.state_values[2]
    assert (np.isfinite(ours.q) == exists).all()


@pytest.mark.parametrize("shape", [(7,), (7, 3), (3, 7, 7)])
def test_mdptoolbox(shape):
    toolbox = pytest.importorskip("mdptoolbox.mdp")
    moves, rewards = MOVES.transpose(1, 0, 2), np.random.default_rng(0).normal(size=shape)
    peer = toolbox.PolicyIteration(moves, rewards, 0.9)
    peer.run()
    listed = [sparse.csr_matrix(x) for x in rewards] if len(shape) == 3 else rewards
    for given in (moves, rewards), ([sparse.csr_matrix(x) for x in moves], listed):
        np.testing.assert_allclose(pj.solve(pj.from_mdptoolbox(*given, 0.9)).state_values, peer.V, atol=1e-4)


def test_sparse_matrices_keep_each_transitions_reward_and_are_left_unchanged(key):
    moves = sparse.coo_array(([0.25, 0.5, 0.25, 0.0, 1.0], ([0, 0, 0, 1, 1], [1, 0, 1, 0, 1])))
    model = pj.from_sparse(moves, sparse.csr_array([[0, 4], [0, 0]]), 0.0)
    returns = pj.returns(model, pj.policies.Deterministic([0, 0]), pj.Scenarios(key, 2000, 1))
    assert set(returns.tolist()) == {0, 4} and abs(returns.mean() - 2) < 0.2 and moves.nnz == 5
    with pytest.raises(ValueError, match=r"\(S \* A, S\)"):
        pj.from_sparse(sparse.eye_array(3, 2), 0.0)
    with pytest.raises(ValueError, match="State 1 has no available action"):
        pj.from_sparse([sparse.csr_array([[1, 0], [0, 0]])], 0.0)
    with pytest.raises(ValueError, match=r"state 1, action 0 sum to 0\.5"):
        pj.from_sparse([sparse.csr_array([[1, 0], [0, 0.5]])], 0.0)


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize(
    "form",
    [
        lambda vectors: vectors.tolist(),
        list,
        tuple,
        lambda vectors: list(vectors[:, None]),
        lambda vectors: list(vectors[:, :, None]),
        lambda vectors: [sparse.csr_matrix(vector) for vector in vectors],
        lambda vectors: np.fromiter(vectors, object),
        np.transpose,
    ],
    ids=["lists", "arrays", "tuple", "rows", "columns", "sparse", "objects", "one array"],
)
def test_a_list_of_reward_vectors_has_one_for_each_action(form, states):
    vectors = np.arange(2.0 * states).reshape(2, states)
    model = pj.from_mdptoolbox(np.full((2, states, states), 1 / states), form(vectors))
    np.testing.assert_allclose(model.expected_reward, vectors.T, rtol=1e-6)


def test_a_solvers_own_arrays_are_read_back():
    toolbox = pytest.importorskip("mdptoolbox.mdp")
    moves, rewards = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3)), np.arange(9.0).reshape(3, 3)
    peer = toolbox.PolicyIteration(moves, rewards, 0.9)
    np.testing.assert_allclose(pj.from_mdptoolbox(peer.P, peer.R).expected_reward, rewards, rtol=1e-6)
    np.testing.assert_allclose(pj.from_mdptoolbox(moves, [5, 6, 7]).expected_reward.T, [[5, 6, 7]] * 3, rtol=1e-6)


STAY, SWAP = np.eye(2), np.eye(2)[::-1]
STAY_IN_1 = np.diag([0.0, 1])
PAID = np.array([[0.0, 0], [1, 0]])
BARRED = np.array([[-np.inf, 0], [1, 0]])


def quantecon(rewards, moves, *pairs):
    return pj.from_quantecon(pytest.importorskip("quantecon.markov").DiscreteDP(rewards, moves, 0.9, *pairs))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pj.from_mdptoolbox(np.array([STAY, SWAP]), BARRED, 0.9),
        lambda: pj.from_mdptoolbox([STAY, SWAP], list(BARRED.T), 0.9),
        lambda: pj.from_mdptoolbox([STAY, SWAP], np.array([[[-np.inf, 0], [-np.inf, 1]], 0 * SWAP]), 0.9),
        lambda: pj.from_mdptoolbox([STAY_IN_1, SWAP], PAID, 0.9),
        lambda: pj.from_sparse([STAY, SWAP], BARRED, 0.9),
        lambda: pj.from_sparse([STAY, SWAP], -BARRED, 0.9, cost=True),
        lambda: pj.from_sparse([STAY, SWAP], [sparse.csr_array(np.diag([-np.inf, 1])), 0 * SWAP], 0.9),
        lambda: pj.from_sparse([STAY_IN_1, SWAP], PAID, 0.9),
        lambda: pj.from_sparse([STAY_IN_1, SWAP], PAID, 0.9, mask=np.ones((2, 2), bool)),
        lambda: pj.from_sparse([STAY, SWAP], PAID, 0.9, mask=np.isfinite(BARRED)),
        lambda: quantecon(PAID, np.stack([STAY_IN_1, SWAP], 1)),
        lambda: quantecon(PAID.ravel(), np.stack([STAY_IN_1, SWAP], 1).reshape(4, 2), [0, 0, 1, 1], [0, 1, 0, 1]),
    ],
)
def test_every_way_to_say_that_an_action_is_missing(make):
    model = make()
    assert model.available.tolist() == [[False, True], [True, True]]
    assert model.sign * pj.solve(model).value == pytest.approx(9, rel=1e-4)


def test_what_only_looks_like_a_missing_action():
    ended = pj.from_sparse([np.array([[0, 1], [0, 0]])] * 2, PAID, terminal=np.array([False, True]))
    assert ended.mask is None
    with pytest.raises(ValueError, match="state 0, action 0 sum to 0"):
        pj.from_sparse([STAY_IN_1, SWAP], PAID, terminal=np.array([[True, False], [False, False]]))
    for rewards, cost in (-BARRED, False), (BARRED, True), (BARRED * np.nan, False):
        with pytest.raises(ValueError, match="must be finite"):
            pj.from_sparse([STAY, SWAP], rewards, cost=cost)


def test_sparse_arguments_are_not_ignored_or_misread():
    assert pj.from_sparse([STAY, SWAP], PAID, time_limit=7).time_limit == 7
    noisy = pj.from_sparse([STAY_IN_1, SWAP], pj.rewards.normal(PAID, 1.0))
    assert noisy.expected_reward.tolist() == PAID.tolist() and not noisy.available[0, 0]
    with pytest.raises(TypeError, match="bogus"):
        pj.from_sparse([STAY, SWAP], PAID, bogus=1)
    with pytest.raises(ValueError, match=r"rewards must have shape \(S,\) or \(S, A\)"):
        pj.from_sparse([np.full((2, 2), 0.5)] * 2, np.arange(8).reshape(2, 2, 2))


def test_traced_rewards_beside_an_empty_row():
    def total(rewards):
        return pj.from_sparse([STAY_IN_1, SWAP], rewards).expected_reward.sum()

    assert jax.grad(total)(PAID).tolist() == [[0, 1], [1, 1]]


def uneven(states, wide):
    """Two actions on a ring. In the first few states, action 1 leads anywhere."""
    rng, ring = np.random.default_rng(0), sparse.eye_array(states, k=1) + sparse.eye_array(states, k=1 - states)
    anywhere = sparse.csr_array(rng.dirichlet(np.ones(states), wide))
    moves = [(ring + sparse.eye_array(states)) / 2, sparse.vstack([anywhere, ring.tocsr()[wide:]]).tocsr()]
    return moves, [
        sparse.csr_array((rng.normal(size=m.nnz), m.indices, m.indptr), m.shape) for m in map(sparse.csr_array, moves)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("wide", "ends"), [(1, False), (6, True)])
def test_a_few_wide_rows_are_kept_apart_and_change_no_trajectory(key, wide, ends):
    (moves, rewards), terminal = uneven(1500, wide), np.arange(1500) % 7 == 3
    model = pj.from_sparse(moves, rewards, 0.8, terminal=terminal if ends else None)
    assert sum(x.nbytes for x in jax.tree.leaves(model)) < 500_000
    table = random_policies(1, 1500, 2)[0]
    policy, scenarios, goes_on = pj.policies.Tabular(table), pj.Scenarios(key, 3000, 50), ~terminal | (not ends)
    chain = sum(sparse.diags_array(table[:, a] * goes_on) @ moves[a] for a in range(2))
    paid = sum(table[:, a] * goes_on * (moves[a] * rewards[a]).sum(1) for a in range(2))
    exact = linalg.spsolve((sparse.eye_array(1500) - 0.8 * chain).tocsc(), paid)
    np.testing.assert_allclose(pj.exact_value(model, policy, per_state=True), exact, atol=2e-5)
    np.testing.assert_allclose(
        pj.returns(model, policy, scenarios), pj.returns(model.padded(), policy, scenarios), atol=1e-5
    )
    np.testing.assert_allclose(pj.solve(model).q, pj.solve(model.padded()).q, atol=2e-5)
    certificate = pj.certify(model, policy, key, 3000)
    assert certificate.lower <= exact[0] <= certificate.upper
    with pytest.raises(ValueError, match="padded"):
        pj.InducedChain(model)


def test_a_fault_in_a_wide_row_names_it():
    moves, rewards = uneven(1500, 2)
    moves[1].data[1600] += 0.5
    with pytest.raises(ValueError, match=r"state 1, action 1 sum to 1\.5"):
        pj.from_sparse(moves, rewards)


def test_a_wide_row_can_be_missing():
    moves, rewards = uneven(1500, 3)
    rewards[1].data[1600] = -np.inf
    model = pj.from_sparse(moves, rewards)
    assert np.argwhere(~model.available).tolist() == [[1, 1]] and model.wide.row.tolist() == [1, 5]
    np.testing.assert_allclose(model.wide.moves.probability, moves[1][[0, 2]].toarray(), rtol=1e-6)
    np.testing.assert_allclose(model.wide.rewards, rewards[1][[0, 2]].toarray(), rtol=1e-6)
