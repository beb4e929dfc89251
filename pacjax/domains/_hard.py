"""Problems that random exploration does not solve."""

import numpy as np

from pacjax._base.checks import ArrayInput, as_count, within
from pacjax._models.mdp import MDP


def deep_sea(
    size: ArrayInput = 10,
    *,
    seed: ArrayInput = 0,
    slip: ArrayInput = 0.0,
    move_cost: ArrayInput = 0.01,
    discount: ArrayInput = 1.0,
) -> MDP:
    """DeepSea, after Osband and others: a treasure that a random walk finds once in `2^size` episodes.

    A diver starts at the top left of a square grid, and sinks one row at each of `size` steps, while moving left or
    right. Moving right costs `move_cost / size`, and doing so in the bottom right corner pays 1. Only cells on or below
    the diagonal can be reached, so they are the states: `row * (row + 1) / 2 + column`.

    Args:
        size: the rows of the grid, from 1 to 4,096. It is the model's time limit too.
        seed: an integer that draws which of the two actions moves right in each state. With `None` it is action 1,
            which flatters an agent that breaks ties by order.
        slip: the probability that a move to the right stays in its column.
        move_cost: the cost of moving right at every step of an episode.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if a number is out of range.

    Examples:
        >>> sea = pj.domains.deep_sea(10)
        >>> print(sea.num_states, sea.time_limit, f"{pj.solve(sea).value:.2f}")
        55 10 0.99
    """
    size = as_count("size", size, most=4096)
    slip = within("slip", slip, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
    row, column = (index[:, None] for index in np.tril_indices(size))
    states = len(row)
    right = np.ones((states, 1), int) if seed is None else np.random.default_rng(seed).integers(2, size=(states, 1))
    goes_right = np.arange(2) == right

    # The two outcomes of a row are the move and the slip.
    moved = np.where(goes_right, column + 1, np.maximum(column - 1, 0))
    slipped = np.where(goes_right, column, moved)
    first_below = (row + 1) * (row + 2) // 2
    at_bottom = np.broadcast_to(row == size - 1, goes_right.shape)
    next_state = np.where(at_bottom[..., None], 0, np.stack([first_below + moved, first_below + slipped], -1))
    probability = np.broadcast_to([1 - slip, slip], next_state.shape)
    outcomes = 2 if slip else 1
    rewards = goes_right * ((column == size - 1) - move_cost / size)
    return MDP.from_successors(
        next_state[..., :outcomes], probability[..., :outcomes], rewards, discount, terminal=at_bottom, time_limit=size
    )


def six_arms(*, discount: ArrayInput = 0.95) -> MDP:
    """SixArms, after Strehl and Littman: the better a room pays, the harder it is to enter.

    Episodes start in the hall, state 0. There action i leads to room i + 1 with probability 1, 0.15, 0.1, 0.05, 0.03 or
    0.01, and otherwise stays. In room i + 1, action i stays and pays 50, 133, 300, 800, 1,660 or 6,000, and the others
    lead back to the hall. In room 1 only action 4 leads back, and the others all pay.

    Args:
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if `discount` is out of range.

    Examples:
        >>> print(pj.solve(pj.domains.six_arms()).policy.actions)
        [5 4 0 0 0 4 5]
    """
    entry = np.array([1, 0.15, 0.1, 0.05, 0.03, 0.01])
    pay = np.array([50, 133, 300, 800, 1660, 6000])
    hall = 0
    arms = np.arange(6)
    rooms = arms + 1
    stays = np.eye(6, dtype=bool)
    stays[0] = arms != 4

    # The two outcomes of a row are a room and the hall.
    room = np.vstack([rooms, np.broadcast_to(rooms[:, None], stays.shape)])
    to_room = np.vstack([entry, stays])
    next_state = np.stack([room, np.full_like(room, hall)], -1)
    probability = np.stack([to_room, 1 - to_room], -1)
    rewards = np.vstack([np.zeros(6), stays * pay[:, None]])
    return MDP.from_successors(next_state, probability, rewards, discount, initial=hall)
