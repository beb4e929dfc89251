"""A POMDP and a game."""

import numpy as np

from pacjax._models.game import MarkovGame
from pacjax._models.pomdp import POMDP


def tiger(*, accuracy: float = 0.85, discount: float = 0.95) -> POMDP:
    """The tiger problem of Kaelbling, Littman and Cassandra. By default the optimal value is 19.3714.

    Listening costs 1, and names the tiger's side with probability `accuracy`. Opening its door costs
    100, and the other door pays 10. Either way the tiger is then placed anew.
    """
    anew, heard = np.full((2, 2), 0.5), np.where(np.eye(2), accuracy, 1 - accuracy)
    return POMDP(
        np.stack([np.eye(2), anew, anew], 1),
        np.stack([heard, anew, anew]),
        [[-1, -100, 10], [-1, 10, -100]],
        discount,
        [0.5, 0.5],
        state_names=["tiger-left", "tiger-right"],
        action_names=["listen", "open-left", "open-right"],
        observation_names=["hear-left", "hear-right"],
    )


def fishery(*, discount: float = 0.9) -> MarkovGame:
    """Two boats share a stock that is low, fair or rich, and starts rich. Both see it.

    Action 0 fishes lightly and earns 1, 2 or 4 by the stock; action 1 fishes hard and earns 1.5 times
    that. The stock rises a level with probability 0.5 if neither fishes hard. It falls with probability
    0.3 if one does, and 0.8 if both do.
    """
    stock, first, second = np.indices((3, 2, 2))
    hard = first + second
    chance = np.array([0.5, 0.3, 0.8])[hard][..., None]
    moved = np.clip(stock + np.where(hard, -1, 1), 0, 2)
    transitions = chance * np.eye(3)[moved] + (1 - chance) * np.eye(3)[stock]
    rewards = 2.0 ** stock[..., None] * (1 + 0.5 * np.stack([first, second], -1))
    return MarkovGame(transitions, rewards, discount, 2, state_names=["low", "fair", "rich"])
