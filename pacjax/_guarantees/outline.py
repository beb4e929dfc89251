"""What tracing one policy's first step tells of a simulation. It compiles nothing, for a batch of any size."""

from typing import NamedTuple

import equinox as eqx

from pacjax._base.checks import indexed
from pacjax._base.compiling import compiled
from pacjax._models.interface import AbstractModel
from pacjax._simulate.load import first_lane
from pacjax.policies._interface import AbstractPolicy, map_batched


class Outline(NamedTuple):
    players: tuple[int, ...]
    """The shape of a reward."""
    can_end: bool


def first_of(batch: AbstractPolicy) -> AbstractPolicy:
    """One policy, to stand for its batch in a trace."""
    origin = (0,) * len(batch.batch_shape)
    return map_batched(lambda array: indexed(array, origin), batch) if origin else batch


def outline_of(model: AbstractModel, policies: AbstractPolicy) -> Outline:
    return _outline(model, first_of(policies))


@compiled
def _outline(model: AbstractModel, policy: AbstractPolicy) -> Outline:
    _, lane = eqx.filter_eval_shape(first_lane, model, policy)
    return Outline(lane.reward.shape, can_end=lane.alive is not None)
