"""Other libraries' models, against those libraries' own answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, problem, random_policies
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
    with pytest.raises(ValueError, match="state 1, action 0 sum to 0"):
        pj.from_sparse([sparse.csr_array([[1, 0], [0, 0]])], 0.0)


def uneven(states, wide):
    """Two actions on a ring. In the first few states, action 1 leads anywhere."""
    rng, ring = np.random.default_rng(0), sparse.eye_array(states, k=1) + sparse.eye_array(states, k=1 - states)
    anywhere = sparse.csr_array(rng.dirichlet(np.ones(states), wide))
    moves = [(ring + sparse.eye_array(states)) / 2, sparse.vstack([anywhere, ring.tocsr()[wide:]]).tocsr()]
    return moves, [
        sparse.csr_array((rng.normal(size=m.nnz), m.indices, m.indptr), m.shape) for m in map(sparse.csr_array, moves)
    ]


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


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("CartPole-v1", lambda x: (x[2] + 0.1 * x[3] > 0).astype(int)),
        ("Pendulum-v1", lambda x: -x[2:]),
        ("Catch-bsuite", lambda x: jnp.int32(0)),
    ],
)
def test_gymnax(key, name, rule):
    gymnax = pytest.importorskip("gymnax")
    from gymnax.experimental import RolloutWrapper

    env, params = gymnax.make(name)
    params = params.replace(max_steps_in_episode=120)
    peer = RolloutWrapper(lambda _, x, key: rule(x), env=env, env_params=params)
    theirs = peer.batch_rollout(jax.random.split(key, 4000), None)[-1].ravel()
    ours = pj.evaluate(pj.from_gymnax(env, params), rule, pj.Scenarios(key, 500, 200))
    assert_agrees(ours, theirs.mean())
    with pytest.raises(TypeError, match="gymnax environment"):
        pj.from_gymnax(3)
