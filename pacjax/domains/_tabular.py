"""Small tabular problems."""

import math

import numpy as np

from pacjax._base.checks import ArrayInput, as_count
from pacjax._models.mdp import MDP
from pacjax.rewards import normal, pareto


def jackpot_gridworld(
    size: ArrayInput = 5, *, jackpot: ArrayInput = 100.0, chance: ArrayInput = 0.01, discount: ArrayInput = 0.98
) -> MDP:
    """The gridworld of Pazis, Parr and How: a torus, with the start in the centre.

    Any action may pay the jackpot and stay put. Otherwise it moves, and
    pays 1 on entering the top right corner. States run row by row from the top left, and actions
    are up, down, left, right. By default the optimal value is 73.5179 and a random walk's 51.8046.

    Args:
        size: the cells along a side, from 2 to 4,096.
        jackpot: the rare reward.
        chance: its probability at each step.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if a number is out of range.

    Examples:
        >>> print(f"{pj.solve(pj.domains.jackpot_gridworld()).value:.2f}")
        73.52
    """
    size = as_count("size", size, least=2, most=4096)
    states = np.arange(size * size)[:, None]
    row, column = np.divmod(states, size)
    moved = (row + [-1, 1, 0, 0]) % size * size + (column + [0, 0, -1, 1]) % size
    top_right = size - 1
    centre = size // 2 * size + size // 2
    # The two outcomes of a row are the move and the jackpot.
    next_state = np.stack([moved, np.broadcast_to(states, moved.shape)], -1)
    rewards = np.stack([moved == top_right, np.full(moved.shape, float(jackpot))], -1)
    probability = np.broadcast_to([1 - chance, chance], next_state.shape)
    return MDP.from_successors(next_state, probability, rewards, discount, initial=centre)


def river_swim(length: ArrayInput = 6, *, discount: ArrayInput = 0.95) -> MDP:
    """RiverSwim, after Strehl and Littman: a small sure reward downstream, and a large one far upstream.

    Action 0 drifts down one state, and pays 5 for staying in the first. Action 1 swims up with
    probability 0.3, slips back with 0.1 and otherwise stays. In the last state it stays and pays
    10,000 with probability 0.3, and otherwise slips back. Episodes start in state 1 or 2.

    Args:
        length: the number of states, at least 3.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if a number is out of range.

    Examples:
        >>> print(pj.solve(pj.domains.river_swim()).policy.actions)
        [1 1 1 1 1 1]
    """
    length = as_count("length", length, least=3)
    drift, swim = range(2)
    down, stay, up = range(3)
    next_state = np.clip(np.arange(length)[:, None, None] + [[-1, 0, 0], [-1, 0, 1]], 0, length - 1)
    probability = np.zeros(next_state.shape)
    probability[:, drift, down] = 1
    probability[:-1, swim, [down, stay, up]] = 0.1, 0.6, 0.3
    probability[-1, swim, [down, up]] = 0.7, 0.3
    rewards = np.zeros(next_state.shape)
    rewards[0, drift, down] = 5
    rewards[-1, swim, up] = 10_000
    initial = np.isin(np.arange(length), (1, 2)) / 2
    return MDP.from_successors(next_state, probability, rewards, discount, initial)


def noisy_chain(
    length: ArrayInput = 6, *, scale: ArrayInput = 3.0, tail: ArrayInput = 2.1, discount: ArrayInput = 0.9
) -> MDP:
    """A chain whose rewards are buried in unbounded noise of mean zero.

    Actions 0 and 1 move left and right, from the left end. Staying at the left end pays 0.2 on
    average, and staying at the right end 1.

    Args:
        length: the number of states, at least 2.
        scale: what the noise is multiplied by.
        tail: the shape of Pareto noise, or `None` for Gaussian noise.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if a number is out of range.

    Examples:
        >>> print(f"{pj.solve(pj.domains.noisy_chain()).value:.3f}")
        5.905
    """
    length = as_count("length", length, least=2)
    left, right = range(2)
    next_state = np.clip(np.arange(length)[:, None, None] + [[-1], [1]], 0, length - 1)
    mean = np.zeros((length, 2))
    mean[0, left] = 0.2
    mean[-1, right] = 1
    rewards = normal(mean, scale) if tail is None else pareto(mean, tail, scale)
    return MDP.from_successors(next_state, np.ones(next_state.shape), rewards, discount)


def lottery(*, jackpot: ArrayInput = 100.0, chance: ArrayInput = 0.02, discount: ArrayInput = 0.9) -> MDP:
    """One state, where a rare jackpot makes the best action: action 0 pays 1, and action 1 is a ticket.

    A median of blocks much shorter than `1 / chance` never sees the jackpot, and prefers action 0.

    Args:
        jackpot: what a winning ticket pays.
        chance: the probability that a ticket wins.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if a number is out of range.

    Examples:
        >>> print(pj.domains.lottery().expected_reward.round(3))
        [[1. 2.]]
    """
    probability = [[[1, 0], [1 - chance, chance]]]
    rewards = [[[1, 0], [0, jackpot]]]
    return MDP.from_successors(np.zeros((1, 2, 2), int), probability, rewards, discount)


def garnet(
    states: ArrayInput = 100,
    actions: ArrayInput = 4,
    branching: ArrayInput = 4,
    *,
    seed: ArrayInput = 0,
    discount: ArrayInput = 0.95,
) -> MDP:
    """A random MDP, whose probabilities are uniform on the simplex.

    Rewards are uniform on [0, 1], one for each state and action, and the first state is uniform.

    Args:
        states: the number of states.
        actions: the number of actions.
        branching: how many different successors each state and action has.
        seed: an integer for NumPy's generator.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if `branching` exceeds `states`, or there would be more than 2^28 outcomes.

    Examples:
        >>> pj.domains.garnet(50, 3, branching=2).next_state.shape
        (50, 3, 2)
    """
    states = as_count("states", states)
    actions = as_count("actions", actions)
    branching = as_count("branching", branching, most=states)
    shape = states, actions, branching
    if math.prod(shape) > 2**28:
        raise ValueError(f"A Garnet model may have at most 2^28 outcomes; its shape is {shape}.")
    rng = np.random.default_rng(seed)
    next_state = np.zeros(shape, np.int32)
    # Floyd's sampling without replacement: a pick that is taken gives way to `top`, which no earlier pick could be.
    for column, top in enumerate(range(states - branching, states)):
        pick = rng.integers(top + 1, size=(states, actions))
        is_taken = (next_state[..., :column] == pick[..., None]).any(-1)
        next_state[..., column] = np.where(is_taken, top, pick)
    probability = rng.dirichlet(np.ones(branching), (states, actions))
    rewards = rng.random((states, actions))
    return MDP.from_successors(next_state, probability, rewards, discount, initial=np.full(states, 1 / states))
