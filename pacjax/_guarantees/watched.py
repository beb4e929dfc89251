"""Hold every single reward to its declared range, with no more state in the loop."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pacjax._models.built_in import AbstractWrapper
from pacjax._models.capabilities import bounds_of
from pacjax._models.interface import AbstractModel, Draws, Step
from pacjax._models.steps import read_step
from pacjax._objectives.ranges import Range

_ROUNDING = 8 * float(np.finfo(np.float32).eps)
"""Of the rewards' size. A model may compute in float32 whatever JAX's setting is."""
_CANCELLATION = 1e-4
"""Of their span, for a reward that is the difference of larger numbers."""


def watched(model: AbstractModel) -> AbstractModel:
    """The model to sample from. Its returns are the same unless a reward breaks a range that a guarantee rests on."""
    declared = None if model.is_tabular else bounds_of(model)
    if declared is None or declared.reward_range is None or declared.reward_std is not None:
        return model
    return _Watched(model)


class _Watched(AbstractWrapper):
    """Pays infinity in place of a reward outside the range. The return carries that to the check of the samples."""

    model: AbstractModel

    def __init__(self, model: AbstractModel) -> None:
        self.model = model

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        declared = bounds_of(self.model)
        assert declared is not None and declared.reward_range is not None
        allowed = Range(*declared.reward_range)
        allowed = allowed.widened(_ROUNDING * allowed.size + _CANCELLATION * allowed.span)
        step = read_step(self.model.step(state, action, noise))
        inside = (allowed.low <= step.reward) & (step.reward <= allowed.high)
        return step._replace(reward=jnp.where(inside, step.reward, jnp.inf))
