"""How long a simulation runs, and what each of its steps counts for."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from pacjax._base.checks import Numbers, real_dtype
from pacjax._models.interface import AbstractModel

_SPARE_STEPS = 64
"""More than a block has, since the last one reads past the horizon."""
_LEAST_CAPACITY = 2**14
_GROWTH = 2**5
_STEPS_AT_ONCE = 2**18


class Clock(NamedTuple):
    """The horizon, in a form that can be data to a program."""

    steps: int | Int[Numbers, ""]
    """How many count: the horizon, or the model's time limit if that is less. As a Python integer it is part of the
    program, which reverse derivatives and records of every step need."""
    weights: Float[Numbers, " capacity"]

    @classmethod
    def on_host(cls, model: AbstractModel, horizon: int) -> "Clock":
        """With a table of weights whose length is the same for most horizons."""
        steps = _counted(model, horizon)
        capacity = _LEAST_CAPACITY
        while capacity < steps + _SPARE_STEPS:
            capacity *= _GROWTH
        weights = np.zeros(capacity, real_dtype())
        for first in range(0, steps, _STEPS_AT_ONCE):
            stop = min(first + _STEPS_AT_ONCE, steps)
            weights[first:stop] = model.weights(np.arange(first, stop, dtype=np.uint32), horizon)  # pyright: ignore[reportArgumentType]
        return cls(steps, weights)

    @classmethod
    def in_program(cls, model: AbstractModel, horizon: int) -> "Clock":
        steps = _counted(model, horizon)
        weights = model.weights(jnp.arange(steps, dtype=jnp.uint32), horizon)
        return cls(steps, jnp.pad(weights, (0, _SPARE_STEPS)))

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.steps, int)

    def as_data(self) -> "Clock":
        return self._replace(steps=np.asarray(self.steps, np.int32))


def _counted(model: AbstractModel, horizon: int) -> int:
    return min(horizon, model.time_limit or horizon)
