"""What a simulation keeps: running moments, the table of returns, or whole trajectories."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, UInt32

from pacjax._base.backend import on_cpu
from pacjax._base.jobs import map_range
from pacjax._simulate.job import AbstractOutput
from pacjax._simulate.loop import Record
from pacjax._stats.moments import Moments, pool
from pacjax._stats.summary import Summary, Tilt, merge, singletons


class PrefixMoments(AbstractOutput):
    """The mean return and its standard error on the first `sizes` scenarios: (P, *sizes, *players)."""

    records: ClassVar[int] = 0
    reduces: ClassVar[bool] = True
    sizes: UInt32[Array | np.ndarray, "*sizes"]

    def of_tile(self, returns: Float[Array, "P N ..."], records: None, indices: Array, positions: Array) -> Moments:
        axes = tuple(range(2, 2 + self.sizes.ndim))
        counted = (indices.reshape(-1, *(1,) * self.sizes.ndim) < self.sizes).astype(returns.dtype)
        counted = counted.reshape(1, *counted.shape, *(1,) * (returns.ndim - 2))
        moments = pool(Moments(counted, jnp.expand_dims(returns, axes), jnp.zeros((), returns.dtype)), 1)
        return moments._replace(count=jnp.broadcast_to(moments.count, moments.mean.shape))

    def join(self, parts: Moments) -> Moments:
        return pool(parts, 1)

    def final(self, whole: Moments) -> tuple[Array, Array]:
        return whole.mean, whole.stderr


class Segments(AbstractOutput):
    """A summary of the scenarios between each two `edges`: (P, segments, *players).

    What is summarised is the return, less that of the same scenario in `reference` if there is one.
    """

    records: ClassVar[int] = 0
    reduces: ClassVar[bool] = True
    edges: UInt32[Array | np.ndarray, " edges"]
    reference: Float[Array, "n *players"] | None
    tilt: Tilt | None
    """Of shape (policies, *players)."""
    limits: tuple[Array, Array] | None
    """The range that returns should lie in."""

    def of_tile(self, returns: Float[Array, "P N ..."], records: None, indices: Array, positions: Array) -> Summary:
        stray = 0 * returns if self.limits is None else jnp.maximum(self.limits[0] - returns, returns - self.limits[1])
        if self.reference is not None:
            returns = returns - self.reference[jnp.minimum(indices, len(self.reference) - 1)]
        tilt = jax.tree.map(lambda x: x[positions, None], self.tilt)
        counted = (self.edges[:-1, None] <= indices) & (indices < self.edges[1:, None])
        counted = counted.reshape(len(counted), 1, -1, *(1,) * (returns.ndim - 2))

        def segment(number: Array) -> Summary:
            return merge(singletons(returns, counted[number], tilt)._replace(stray=stray), 1)

        if len(counted) == 1 or not on_cpu():
            return jax.vmap(segment, out_axes=1)(jnp.arange(len(counted)))
        # Most tiles lie within one segment, so only those that a tile touches are visited.
        first, last = ((self.edges[1:] <= index).sum(dtype=jnp.int32) for index in (indices[0], indices[-1]))
        touched = map_range(
            lambda step: segment(first + step), len(counted), jnp.minimum(last + 1, len(counted)) - first
        )
        return jax.tree.map(lambda x: jnp.roll(x, first, 0).swapaxes(0, 1), touched)

    def join(self, parts: Summary) -> Summary:
        return merge(parts, 1)

    def final(self, whole: Summary) -> Summary:
        return whole


class Everything(AbstractOutput):
    """The returns on `n` scenarios, and their records if wanted, with the last state and memory appended."""

    reduces: ClassVar[bool] = False
    n: int = eqx.field(static=True)
    records: int = eqx.field(static=True)

    def of_tile(
        self, returns: Float[Array, "P N ..."], records: Record | None, indices: Array, positions: Array
    ) -> PyTree:
        if records is not None:
            first = records.state, records.memory
            state, memory = jax.tree.map(lambda x, y: jnp.concatenate([x[:, :, :1], y], 2), first, records.after)
            records = records._replace(state=state, memory=memory, after=None)
        return returns, records

    def join(self, parts: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:]), parts)

    def final(self, whole: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[:, : self.n], whole)
