"""A POMDP and a game."""

import numpy as np

from pacjax._base.checks import ArrayInput
from pacjax._models.game import MarkovGame
from pacjax._models.pomdp import POMDP


def tiger(*, accuracy: ArrayInput = 0.85, discount: ArrayInput = 0.95) -> POMDP:
    """The tiger problem of Kaelbling, Littman and Cassandra. By default the optimal value is 19.3714.

    Listening costs 1. Opening the tiger's door costs 100, and the other door pays 10. Either way the tiger is then
    placed anew.

    Args:
        accuracy: the probability that listening names the tiger's side.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if `accuracy` or `discount` is outside [0, 1].

    Examples:
        >>> pj.domains.tiger().action_names
        ('listen', 'open-left', 'open-right')
    """
    stays = np.eye(2)
    even = np.full((2, 2), 0.5)
    heard = np.where(np.eye(2), accuracy, 1 - accuracy)
    return POMDP(
        transitions=np.stack([stays, even, even], 1),
        observations=np.stack([heard, even, even]),
        rewards=[[-1, -100, 10], [-1, 10, -100]],
        discount=discount,
        initial=[0.5, 0.5],
        state_names=["tiger-left", "tiger-right"],
        action_names=["listen", "open-left", "open-right"],
        observation_names=["hear-left", "hear-right"],
    )


def fishery(*, discount: ArrayInput = 0.9) -> MarkovGame:
    """Two boats share a stock that is low, fair or rich, and starts rich. Both see it.

    Action 0 fishes lightly and earns 1, 2 or 4 by the stock; action 1 fishes hard and earns 1.5 times
    that. The stock rises a level with probability 0.5 if neither fishes hard. It falls with probability
    0.3 if one does, and 0.8 if both do.

    Args:
        discount: in [0, 1].

    Returns:
        The game.

    Raises:
        ValueError: if `discount` is outside [0, 1].

    Examples:
        >>> lightly = pj.policies.Deterministic([0, 0, 0])
        >>> print(pj.exact_value(pj.domains.fishery(), pj.policies.Profile(lightly, lightly)).round(2))
        [40. 40.]
    """
    stock, first, second = np.indices((3, 2, 2))
    fishing_hard = first + second
    chance_of_change = np.array([0.5, 0.3, 0.8])[fishing_hard][..., None]
    changed = np.clip(stock + np.where(fishing_hard, -1, 1), 0, 2)
    transitions = chance_of_change * np.eye(3)[changed] + (1 - chance_of_change) * np.eye(3)[stock]
    rewards = 2.0 ** stock[..., None] * (1 + 0.5 * np.stack([first, second], -1))
    return MarkovGame(transitions, rewards, discount, initial=2, state_names=["low", "fair", "rich"])
