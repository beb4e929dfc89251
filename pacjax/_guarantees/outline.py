"""What tracing one policy's first step tells of a simulation. It compiles nothing, for a batch of any size."""

from typing import TypeVar

from pacjax._base.checks import indexed
from pacjax._models.interface import AbstractModel
from pacjax._simulate.lanes import Keep
from pacjax._simulate.load import Traits, traits_of
from pacjax.policies._interface import AbstractPolicy, map_batched

P = TypeVar("P", bound=AbstractPolicy)


def first_of(batch: P) -> P:
    """One policy, to stand for its batch in a trace."""
    origin = (0,) * len(batch.batch_shape)
    return map_batched(lambda array: indexed(array, origin), batch) if origin else batch


def outline_of(model: AbstractModel, policies: AbstractPolicy) -> Traits:
    return traits_of(model, policies, Keep.NOTHING)
