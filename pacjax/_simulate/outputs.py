"""What a simulation keeps: running moments, the table of returns, or whole trajectories."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, UInt32

from pacjax._simulate.job import AbstractOutput
from pacjax._simulate.loop import Record
from pacjax._stats.moments import Moments, pool


class PrefixMoments(AbstractOutput):
    """The mean return and its standard error on the first `sizes` scenarios: (P, *sizes, *players)."""

    records: ClassVar[bool] = False
    reduces: ClassVar[bool] = True
    sizes: UInt32[Array | np.ndarray, "*sizes"]

    def of_tile(self, returns: Float[Array, "P N ..."], records: None, indices: Array) -> Moments:
        axes = tuple(range(2, 2 + self.sizes.ndim))
        counted = (indices.reshape(-1, *(1,) * self.sizes.ndim) < self.sizes).astype(returns.dtype)
        counted = counted.reshape(1, *counted.shape, *(1,) * (returns.ndim - 2))
        moments = pool(Moments(counted, jnp.expand_dims(returns, axes), jnp.zeros((), returns.dtype)), 1)
        return moments._replace(count=jnp.broadcast_to(moments.count, moments.mean.shape))

    def join(self, parts: Moments) -> Moments:
        return pool(parts, 1)

    def final(self, whole: Moments) -> tuple[Array, Array]:
        return whole.mean, whole.stderr


class Everything(AbstractOutput):
    """The returns on `n` scenarios, and their records if wanted, with the last state appended."""

    reduces: ClassVar[bool] = False
    n: int = eqx.field(static=True)
    records: bool = eqx.field(static=True)

    def of_tile(self, returns: Float[Array, "P N ..."], records: Record | None, indices: Array) -> PyTree:
        if records is not None:
            states = jax.tree.map(lambda x, y: jnp.concatenate([x[:, :, :1], y], 2), records.state, records.next_state)
            records = records._replace(state=states, next_state=None)
        return returns, records

    def join(self, parts: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:]), parts)

    def final(self, whole: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[:, : self.n], whole)
