"""Small tabular problems."""

import numpy as np

from pacjax._base.checks import as_count
from pacjax._models.mdp import MDP
from pacjax.rewards import normal, pareto


def jackpot_gridworld(size: int = 5, *, jackpot: float = 100.0, chance: float = 0.01, discount: float = 0.98) -> MDP:
    """The gridworld of Pazis, Parr and How: a torus, with the start in the centre.

    Any action pays the jackpot and stays put with probability `chance`. Otherwise it moves, and
    pays 1 on entering the top right corner. States run row by row from the top left, and actions
    are up, down, left, right. By default the optimal value is 73.5179 and a random walk's 51.8046.
    """
    size = as_count("size", size, least=2, most=4096)
    states = np.arange(size * size)[:, None]
    moved = (states // size + [-1, 1, 0, 0]) % size * size + (states + [0, 0, -1, 1]) % size
    next_state = np.stack([moved, np.broadcast_to(states, moved.shape)], -1)
    rewards = np.stack([moved == size - 1, np.full(moved.shape, float(jackpot))], -1)
    probability = np.broadcast_to([1 - chance, chance], next_state.shape)
    return MDP.from_successors(next_state, probability, rewards, discount, size // 2 * (size + 1))


def river_swim(length: int = 6, *, discount: float = 0.95) -> MDP:
    """RiverSwim, after Strehl and Littman: a small sure reward downstream, and a large one far upstream.

    Action 0 drifts down one state, and pays 5 for staying in the first. Action 1 swims up with
    probability 0.3, slips back with 0.1 and otherwise stays. In the last state it stays and pays
    10,000 with probability 0.3, and otherwise slips back. Episodes start in state 1 or 2.
    """
    length = as_count("length", length, least=3)
    states = np.arange(length)[:, None]
    next_state = np.clip(np.stack([states + [-1, 0, 0], states + [-1, 0, 1]], 1), 0, length - 1)
    probability = np.tile([[1, 0, 0], [0.1, 0.6, 0.3]], (length, 1, 1))
    probability[-1, 1] = 0.7, 0, 0.3
    rewards = np.zeros(next_state.shape)
    rewards[0, 0, 0], rewards[-1, 1, 2] = 5, 10_000
    return MDP.from_successors(next_state, probability, rewards, discount, np.isin(states[:, 0], (1, 2)) / 2)


def noisy_chain(length: int = 6, *, scale: float = 3.0, tail: float | None = 2.1, discount: float = 0.9) -> MDP:
    """A chain whose rewards are buried in unbounded noise of mean zero.

    Actions 0 and 1 move left and right, from the left end. Staying at the left end pays 0.2 on
    average, and staying at the right end 1. The noise is Pareto with shape `tail`, or Gaussian if
    that is `None`, and is multiplied by `scale`.
    """
    length = as_count("length", length, least=2)
    next_state = np.clip(np.arange(length)[:, None, None] + [[-1], [1]], 0, length - 1)
    mean = np.zeros((length, 2))
    mean[0, 0], mean[-1, 1] = 0.2, 1
    rewards = normal(mean, scale) if tail is None else pareto(mean, tail, scale)
    return MDP.from_successors(next_state, np.ones(next_state.shape), rewards, discount)


def lottery(*, jackpot: float = 100.0, chance: float = 0.02, discount: float = 0.9) -> MDP:
    """One state, where a rare jackpot makes the best action: action 0 pays 1, and action 1 is a ticket.

    A median of blocks much shorter than `1 / chance` never sees the jackpot, and prefers action 0.
    """
    probability = [[[1, 0], [1 - chance, chance]]]
    return MDP.from_successors(np.zeros((1, 2, 2), int), probability, [[[1, 0], [0, jackpot]]], discount)


def garnet(states: int = 100, actions: int = 4, branching: int = 4, *, seed: int = 0, discount: float = 0.95) -> MDP:
    """A random MDP. Each row has `branching` different successors, and probabilities uniform on the simplex.

    Rewards are uniform on [0, 1], one for each state and action, and the first state is uniform.
    """
    shape = as_count("states", states), as_count("actions", actions), as_count("branching", branching, most=states)
    if np.prod(shape, dtype=float) > 2**28:
        raise ValueError(f"A Garnet model may have at most 2^28 outcomes; its shape is {shape}.")
    rng, next_state = np.random.default_rng(seed), np.zeros(shape, np.int32)
    for column, top in enumerate(range(shape[0] - shape[2], shape[0])):  # Floyd's sampling without replacement
        pick = rng.integers(top + 1, size=shape[:2])
        next_state[..., column] = np.where((next_state[..., :column] == pick[..., None]).any(-1), top, pick)
    probability, start = rng.dirichlet(np.ones(shape[2]), shape[:2]), np.full(shape[0], 1 / shape[0])
    return MDP.from_successors(next_state, probability, rng.random(shape[:2]), discount, start)
