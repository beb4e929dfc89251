"""Hold every single reward and metric to its declared range, with no more state in the loop."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base.checks import ArrayInput, Numbers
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
    """The model to sample from. Its totals are the same unless a step breaks a range that a guarantee rests on."""
    if _reward_range(model) is None and not model.metric_ranges():
        return model
    return _Watched(model)


def paid_metrics(model: AbstractModel) -> tuple[str, ...]:
    """The metrics that the model's reward is made of, if it is `Paying` them."""
    return tuple(getattr(model, "of_metrics", ()))


def _reward_range(model: AbstractModel) -> Float[Array, "2"] | None:
    """The range of every reward, if a guarantee would rest on one."""
    declared = None if model.is_tabular else bounds_of(model)
    if declared is None or declared.reward_std is not None:
        return None
    return declared.reward_range


class _Watched(AbstractWrapper):
    """Gives infinity in place of a number outside its range. The total carries that to the check of the samples."""

    model: AbstractModel

    def __init__(self, model: AbstractModel) -> None:
        self.model = model

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        step = read_step(self.model.step(state, action, noise))
        ranges = self.model.metric_ranges()
        inside = {name: _is_inside(value, ranges[name]) for name, value in step.metrics.items() if name in ranges}
        metrics = {name: jnp.where(inside[name], step.metrics[name], jnp.inf) for name in inside}

        checks = [inside[name] for name in paid_metrics(self.model) if name in inside]
        reward_range = _reward_range(self.model)
        if reward_range is not None:
            checks.append(_is_inside(step.reward, reward_range))
        reward = step.reward
        for passed in checks:
            reward = jnp.where(passed, reward, jnp.inf)
        return step._replace(reward=reward, metrics=step.metrics | metrics)


def _is_inside(value: Array, declared: ArrayInput) -> Bool[Numbers, "..."]:
    allowed = Range(*jnp.asarray(declared, float))
    allowed = allowed.widened(_ROUNDING * allowed.size + _CANCELLATION * allowed.span)
    return (allowed.low <= value) & (value <= allowed.high)
