"""Rivals for the cases of `verbs.py`. Each gets its tables ready-made and returns the call to time."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from scipy import sparse
from scipy.sparse import linalg

import pacjax as pj

Call = Callable[[], Any]


def rows_of(model: pj.MDP) -> tuple[Any, np.ndarray]:
    """A matrix with a row for each state and action, whose last column ends the episode, and the mean rewards."""
    states, chances = model.num_states, np.asarray(model.probability, float)
    later = np.where(model.terminal, states, model.next_state).ravel()
    row = np.arange(states * model.num_actions).repeat(chances.shape[-1])
    chances /= chances.sum(-1, keepdims=True)
    matrix = sparse.csr_array((chances.ravel(), (row, later)), (row[-1] + 1, states + 1))
    matrix.eliminate_zeros()
    return matrix, np.asarray(model.expected_reward, float)


def episode_loop(moves: Any, rewards: np.ndarray, discount: float, table: np.ndarray, n: int, horizon: int) -> Call:
    """Threaded Numba that runs one episode at a time on compressed rows, and stops when it ends."""
    states, actions = rewards.shape
    running = moves.data.cumsum()
    cdf = running - np.r_[0, running][moves.indptr[:-1]].repeat(np.diff(moves.indptr))
    cdf[moves.indptr[1:] - 1] = 2

    @numba.njit(parallel=True, fastmath=True)
    def values(policies: Any, starts: Any, cdf: Any, later: Any, rewards: Any) -> np.ndarray:
        means = np.zeros(len(policies))
        for m in numba.prange(len(policies)):
            for i in range(n):
                bits, s, weight, total = np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15), 0, 1.0, 0.0
                for _ in range(horizon):
                    bits ^= bits << np.uint64(13)
                    bits ^= bits >> np.uint64(7)
                    bits ^= bits << np.uint64(17)
                    u, v = np.float32(bits >> np.uint64(40)) / 2**24, np.float32(bits & np.uint64(2**24 - 1)) / 2**24
                    a = 0
                    for q in range(actions - 1):
                        a += u >= policies[m, s, q]
                    j, width = starts[s * actions + a], starts[s * actions + a + 1] - starts[s * actions + a]
                    while width > 1:
                        j, width = j + (v >= cdf[j + width // 2 - 1]) * (width // 2), width - width // 2
                    total, weight, s = total + weight * rewards[s, a], weight * discount, later[j]
                    if s == states:
                        break
                means[m] += total / n
        return means

    tables = table.cumsum(-1), moves.indptr, cdf.astype(np.float32), moves.indices, rewards.astype(np.float32)
    return lambda: values(*tables)


def quantecon_problem(model: pj.MDP) -> Any:
    from quantecon.markov import DiscreteDP

    (moves, rewards), (states, actions) = rows_of(model), model.available.shape
    moves = sparse.csr_matrix(sparse.vstack([moves, sparse.eye_array(1, states + 1, k=states)]))
    s, a = np.divmod(np.arange(states * actions + 1), actions)
    return DiscreteDP(np.append(rewards, 0), moves, float(model.discount), s, a)


def solvers(model: pj.MDP) -> dict[str, Call]:
    """The iterative ones stop at an error of 1e-4, where pacjax goes on to rounding error."""
    problem = quantecon_problem(model)
    calls = {"QuantEcon MPI": lambda: problem.solve("mpi", epsilon=1e-4, max_iter=10**5)}
    if model.num_states <= 1000:  # Beyond that, its sparse factorisation fills in and takes minutes.
        calls["QuantEcon PI"] = lambda: problem.solve("pi")
    if model.num_states <= 100_000 and not model.terminates:
        import mdpsolver

        solver = mdpsolver.model()
        chances = np.asarray(model.probability, float)
        tables = {"tranMatProbs": (chances / chances.sum(-1, keepdims=True)).tolist()}
        tables |= {"tranMatColumns": np.asarray(model.next_state).tolist(), "rewards": rows_of(model)[1].tolist()}
        solver.mdp(discount=float(model.discount), **tables)
        start: Any = {"initPolicy": [0] * model.num_states, "initValueVector": [0.0] * model.num_states}
        calls["mdpsolver"] = lambda: solver.solve(tolerance=1e-4, **start)
    return calls


def evaluators(model: pj.MDP, table: np.ndarray) -> dict[str, Call]:
    """Each builds the policy's chain, as pacjax must."""
    (moves, rewards), (states, actions) = rows_of(model), model.available.shape
    moves, discount = moves[:, :states], float(model.discount)

    def systems() -> Any:
        for policy in table:
            mix = sparse.csr_array((policy.ravel(), np.arange(policy.size), np.arange(states + 1) * actions))
            yield sparse.eye_array(states) - discount * (mix @ moves), (policy * rewards).sum(-1)

    calls = {"SciPy BiCGSTAB": lambda: [linalg.bicgstab(*system, rtol=1e-6)[0] for system in systems()]}
    if states <= 1000:
        calls["SciPy spsolve"] = lambda: [linalg.spsolve(matrix.tocsc(), paid) for matrix, paid in systems()]
    if states <= 100:
        dense = moves.toarray().reshape(states, actions, states)
        calls["NumPy solve"] = lambda: np.linalg.solve(
            np.eye(states) - discount * np.einsum("psa,sat->pst", table, dense, optimize=True),
            (table * rewards).sum(-1)[..., None],
        )
    return calls
