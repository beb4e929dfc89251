"""How other libraries say that an action is missing in a state: by no outcomes, or by a reward of minus infinity."""

import numpy as np
from jaxtyping import Bool, Float


def missing_actions(
    probability: Float[np.ndarray, "S A B"], reward: Float[np.ndarray, "S A #B"]
) -> Bool[np.ndarray, "S A"]:
    """The actions that have no possible outcome, or one that pays minus infinity."""
    possible = probability != 0
    return ~possible.any(axis=-1) | (possible & np.isneginf(reward)).any(axis=-1)


def as_mask(missing: Bool[np.ndarray, "S A"]) -> Bool[np.ndarray, "S A"] | None:
    """The mask of an MDP. It is `None` if nothing is missing, since a model without one is faster and can be hidden."""
    return ~missing if missing.any() else None
