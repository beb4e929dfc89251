"""Seeded models whose values span many orders of magnitude, and float64 answers that never subtract."""

import dataclasses

import numpy as np
from reference import Problem

SMALL, LARGE = 24, 160
"""Numbers of states for the dense and the sparse solvers. Models share shapes, so that programs compile once."""
ACTIONS, WIDTH = 2, 3


def walk(rng, states):
    """A walk that drifts away from its only reward."""
    steps = np.broadcast_to([-1, 0, 1], (states, ACTIONS, WIDTH))
    next_state = np.clip(np.arange(states)[:, None, None] + steps, 0, states - 1)
    odds = 1e-15 ** (1 / states) * rng.uniform(0.9, 1.1, (states, ACTIONS))
    weights = np.stack([np.ones_like(odds), rng.random(odds.shape), odds], -1)
    return next_state, weights, (np.arange(states) == states - 1)[:, None, None] * 1.0


def cascade(rng, states):
    """Each state leads on to ones that are worth far less."""
    next_state = np.minimum(np.arange(states)[:, None, None] + rng.integers(0, 6, (states, ACTIONS, WIDTH)), states - 1)
    levels = 10.0 ** (5 * np.floor(np.linspace(3.99, 0, states)))
    return next_state, rng.random(next_state.shape), levels[:, None, None] * rng.random(next_state.shape)


def islands(rng, states):
    """Four closed sets of very different worth, and states that feed them, the richer the more rarely."""
    size = states // 5
    island = np.minimum(np.arange(states) // size, 4)[:, None, None]
    shape = (states, ACTIONS, WIDTH)
    target = np.where(island < 4, island, rng.integers(0, 4, shape))
    weights = rng.random(shape) * np.where(island < 4, 1, 1e-5**target)
    return target * size + rng.integers(0, size, shape), weights, rng.random(shape) * 1e5 ** (island % 4)


def spikes(rng, states):
    """One set that mixes fast, and rich states that lead into it but are never entered."""
    shape = (states, ACTIONS, WIDTH)
    levels = np.where(np.arange(states) < states // 2, 1, 10 ** rng.uniform(0, 15, states))
    return rng.integers(0, states // 2, shape), rng.random(shape), rng.random(shape) * levels[:, None, None]


def shuttles(rng, states):
    """Certain moves, so that there are short cycles, each with its own level of reward."""
    group = np.arange(states)[:, None, None] // 8
    next_state = np.broadcast_to(group * 8 + rng.integers(0, 8, (states, ACTIONS, 1)), (states, ACTIONS, WIDTH))
    levels = 1e15 ** (group / group.max())
    return next_state, np.ones(next_state.shape), levels * rng.random((states, ACTIONS, 1))


FAMILIES = [walk, cascade, islands, spikes, shuttles]


def badly_scaled(family, states, discount, *, unit=1.0, both_signs=False, ends=0.0, seed=0):
    rng = np.random.default_rng(seed)
    next_state, weights, rewards = family(rng, states)
    rewards = unit * np.broadcast_to(rewards, next_state.shape)
    if both_signs:
        rewards = rewards * rng.choice([-1, 1], rewards.shape)
    terminal = rng.random(next_state.shape) < ends if ends else None
    probability = weights / weights.sum(-1, keepdims=True)
    return Problem(next_state, probability, rewards, terminal, np.eye(states)[0], discount)


def gross(problem):
    return dataclasses.replace(problem, rewards=np.abs(problem.rewards))


def chain_of(problem, policy):
    moves, rewards = problem.kernel()
    return np.einsum("sa,sat->st", policy, moves), (policy * rewards).sum(-1)


def series(matrix, reward):
    """`reward + matrix @ reward + ...`, doubling the number of terms each time."""
    while matrix.max() > 1e-60:
        reward = reward + matrix @ reward
        matrix = matrix @ matrix
        matrix[matrix < 1e-150] = 0  # subnormal products are slow
    return reward


def values_of(problem, policy):
    moves, reward = chain_of(problem, policy)
    return series(problem.discount * moves, reward)


def optimal_q(problem):
    """By Howard's policy iteration, from a policy that has heard of every reward."""
    moves, rewards = problem.kernel()
    actions = problem.optimal_q(len(rewards)).argmax(-1)
    for _ in range(200):
        q = rewards + problem.discount * moves @ values_of(problem, np.eye(rewards.shape[1])[actions])
        current = np.take_along_axis(q, actions[:, None], -1)[:, 0]
        improves = q.max(-1) > current + 1e-13 * np.abs(current)
        if not improves.any():
            break
        actions = np.where(improves, q.argmax(-1), actions)
    return q


def assert_accurate(values, wanted, size=None, tolerance=1e-4):
    """Each entry is accurate relative to its own size, or to `size`. Below 1e-33, float32 is losing digits."""
    size = np.abs(wanted) if size is None else size
    errors = np.abs(np.asarray(values, float) - wanted) / np.maximum(size, 1e-33)
    assert errors.max() <= tolerance, f"relative error {errors.max():.2g} at {np.argmax(errors)}"


def ring(states, discount, *, prize=1.0):
    """A cycle that pays on leaving state 0. It is periodic, so that only the discount shrinks its series."""
    shape = (states, ACTIONS, WIDTH)
    next_state = np.broadcast_to((np.arange(states)[:, None, None] + 1) % states, shape)
    rewards = prize * (next_state == 1)
    return Problem(next_state, np.broadcast_to([1.0, 0, 0], shape), rewards, None, np.eye(states)[0], discount).model()
