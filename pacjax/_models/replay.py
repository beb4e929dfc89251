"""A model that steps on recorded data."""

import equinox as eqx
import numpy as np
from jaxtyping import PyTree

from pacjax._models.built_in import AbstractWrapper
from pacjax._models.capabilities import require_usual_weights
from pacjax._models.interface import AbstractModel, Draws, Step
from pacjax._sampling.sources import AbstractSource


class Replaying(AbstractWrapper):
    """Gives every step data of one type, also where only the shapes of its result are wanted."""

    model: AbstractModel
    dtype: np.dtype = eqx.field(static=True)

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        return self.model.step(state, action, noise.astype(self.dtype))

    def tables(self) -> None:
        """Tables describe random steps, not these."""
        return None


def fed_by(model: AbstractModel, source: AbstractSource) -> AbstractModel:
    """The model, ready for whatever this source hands to its steps."""
    if source.entry is None:
        return model
    shape, dtype = source.entry
    if model.record_shape is None:
        raise TypeError(
            f"This {type(model).__name__} cannot replay data. Use a Simulator whose `noise` is the shape of one "
            "step's entry, or give your own class a `record_shape`."
        )
    if shape != tuple(model.record_shape):
        raise ValueError(
            f"Each step's entry in the data has the shape {shape}, but the model's noise has {model.record_shape}. "
            "Records have the axes (n, horizon, *noise), and a series has (length, *noise). All of u comes from the "
            "data: for chance beside it, add a column of uniform numbers with np.stack([data, uniform], axis=-1)."
        )
    if isinstance(model, Replaying):
        model = model.model
    require_usual_weights(model, "Replaying data")
    return Replaying(model, np.dtype(dtype))  # pyright: ignore[reportCallIssue]
