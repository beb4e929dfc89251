"""An MDP's tables in float64."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pacjax._base.checks import Numbers
from pacjax._models.mdp import MDP
from pacjax._models.tables import STATE_BITS
from pacjax._objectives.discount import Discount


class Tables(NamedTuple):
    """Rows of one width."""

    targets: Int[np.ndarray, "R B"]
    chances: Float[np.ndarray, "R B"]
    """Of going on to each target."""
    ending: Float[np.ndarray, " R"]
    reward: Float[np.ndarray, " R"]
    gross: Float[np.ndarray, " R"]
    """The expectation of the reward's absolute value."""

    @classmethod
    def of_mdp(cls, mdp: MDP) -> "Tables":
        """The main table of a model whose arrays are NumPy's: a row for each state and action."""
        return cls.read(mdp.successor, mdp.probability, mdp.outcome_reward, mdp.num_states)

    @classmethod
    def read(cls, successor: Numbers, probability: Numbers, reward: Numbers, states: int) -> "Tables":
        """From arrays of one shape, whose last axis runs over a row's outcomes."""
        width = successor.shape[-1]
        packed = np.asarray(successor).reshape(-1, width)
        chances = np.array(probability, np.float64).reshape(-1, width)
        ones = np.ones(width)  # A product sums short rows far faster than `sum` does.
        chances /= (chances @ ones)[:, None]

        paid = np.asarray(reward).reshape(-1, width)
        mean = np.einsum("rb,rb->r", chances, paid)
        gross = np.einsum("rb,rb->r", chances, np.abs(paid))
        is_fair = is_fair_bet(mean, gross, float(np.finfo(paid.dtype).eps))
        mean[is_fair] = 0
        gross[is_fair] = 0

        ends = packed < 0
        ending = (chances * ends) @ ones
        chances[ends] = 0
        # The outcome that stands for a wide row leads past the last state.
        return cls(np.minimum(packed & STATE_BITS, states - 1), chances, ending, mean, gross)


def is_fair_bet(mean: Numbers, gross: Numbers, eps: float) -> Numbers:
    """Whether an expected reward is only the rounding of its odds. Endless play would make that infinite."""
    return abs(mean) <= 2 * eps * gross


def in_full(discount: Discount) -> tuple[float, float]:
    """A concrete discount and its distance from 1, each to its full precision."""
    value = float(discount.value)
    residue = float(discount.residue)
    return value + residue, (1 - value) - residue
