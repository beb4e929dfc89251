"""Baseline for the jackpot gridworld: accumulating Median-PAC in threaded Numba.

States run row by row from the top left; actions are up, down, left, right; ties go to the first.
"""

import numba
import numpy as np

DISCOUNT, Q_MAX, EPSILON_A, EPSILON_B = 0.98, 5000.0, 0.01, 50.0
START, GOAL = 12, 4
MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)
NEXT = np.array([[(s // 5 + dr) % 5 * 5 + (s + dc) % 5 for dr, dc in MOVES] for s in range(25)])
SETTINGS = (9, 1), (105, 1), (9, 3), (105, 21)


@numba.njit
def iterate(q, rewards, successors, used, k_m):
    v, means = np.zeros(25), np.zeros(k_m)
    for _ in range(1000):
        for s in range(25):
            v[s] = q[s].max()
        residual = 0.0
        for s in range(25):
            for a in range(4):
                size = used[s, a] // k_m
                if size == 0:
                    continue
                for j in range(k_m):
                    total = 0.0
                    for i in range(j * size, (j + 1) * size):
                        total += rewards[s, a, i] + DISCOUNT * v[successors[s, a, i]]
                    means[j] = total / size
                middle = means[0] if k_m == 1 else np.median(means)
                backup = min(Q_MAX, EPSILON_B / np.sqrt(used[s, a]) + middle)
                residual = max(residual, abs(backup - q[s, a]))
                q[s, a] = backup
        if residual <= EPSILON_A:
            return


@numba.njit
def learn(seed, k, k_m, episodes):
    np.random.seed(seed)
    q = np.full((25, 4), Q_MAX)
    seen, used = np.zeros((25, 4), np.int64), np.zeros((25, 4), np.int64)
    rewards, successors = np.zeros((25, 4, k)), np.zeros((25, 4, k), np.int64)
    for _ in range(episodes):
        s = START
        for _ in range(1000):
            a = np.argmax(q[s])
            jackpot = np.random.random() < 0.01
            after = s if jackpot else NEXT[s, a]
            if seen[s, a] < k:
                rewards[s, a, seen[s, a]] = 100.0 if jackpot else 1.0 * (after == GOAL)
                successors[s, a, seen[s, a]] = after
                seen[s, a] += 1
                if seen[s, a] % k_m == 0:
                    used[s, a] = seen[s, a]
                    iterate(q, rewards, successors, used, k_m)
            s = after
    return q


@numba.njit(parallel=True)
def final_q(k, k_m, runs, episodes):
    out = np.zeros((runs, 25, 4))
    for run in numba.prange(runs):
        out[run] = learn(run, k, k_m, episodes)
    return out


def greedy_value(q):
    """The exact value, from the centre, of the policy that is greedy on q."""
    after = NEXT[np.arange(25), q.argmax(-1)]
    chain = 0.01 * np.eye(25) + 0.99 * np.eye(25)[after]
    return np.linalg.solve(np.eye(25) - DISCOUNT * chain, 1 + 0.99 * (after == GOAL))[START]
