"""What a simulation keeps: running moments, the table of returns, or whole trajectories."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.backend import on_cpu
from pacjax._base.checks import Numbers
from pacjax._base.jobs import map_range
from pacjax._simulate.job import AbstractOutput
from pacjax._simulate.lanes import Keep, Record
from pacjax._stats.moments import Moments, pool
from pacjax._stats.refutation import Declaration, Evidence, evidence_of
from pacjax._stats.summary import Summary, Tilt, merge, singletons


class PrefixMoments(AbstractOutput):
    """The mean return and its standard error on the first `sizes` scenarios: (P, *sizes, *players)."""

    records: ClassVar[int] = Keep.NOTHING
    reduces: ClassVar[bool] = True
    sizes: UInt32[Numbers, "*sizes"]

    def of_tile(self, returns: Float[Array, "P N ..."], records: None, indices: Array, positions: Array) -> Moments:
        size_axes = tuple(range(2, 2 + self.sizes.ndim))
        returns = jnp.expand_dims(returns, size_axes)
        in_prefix = indices.reshape(-1, *(1,) * self.sizes.ndim) < self.sizes
        count = _aligned(in_prefix, returns).astype(returns.dtype)
        moments = pool(Moments(count, returns, jnp.zeros((), returns.dtype)), 1)
        return moments._replace(count=jnp.broadcast_to(moments.count, moments.mean.shape))

    def join(self, parts: Moments) -> Moments:
        return pool(parts, 1)

    def final(self, whole: Moments) -> tuple[Array, Array]:
        return whole.mean, whole.stderr


class Drawn(NamedTuple):
    """What `Segments` keeps."""

    segments: Summary
    """Of shape (P, segments, *players)."""
    evidence: Evidence
    """Of shape (P, *players)."""


class Segments(AbstractOutput):
    """A summary of the scenarios between each two `edges`, and what their returns say against a declaration.

    What is summarised is the return, less that of the same scenario in `reference` if there is one.
    """

    records: ClassVar[int] = Keep.NOTHING
    reduces: ClassVar[bool] = True
    edges: UInt32[Numbers, " edges"]
    reference: Float[Numbers, "n *players"] | None
    tilt: Tilt | None
    """Of shape (policies, *players)."""
    declared: Declaration

    def of_tile(self, returns: Float[Array, "P N ..."], records: None, indices: Array, positions: Array) -> Drawn:
        count = self.edges[-1]
        evidence = evidence_of(
            returns, _aligned(indices < count, returns), self.declared, jnp.asarray(count, returns.dtype)
        )
        samples = returns
        if self.reference is not None:
            samples = returns - self.reference[jnp.minimum(indices, len(self.reference) - 1)]
        return Drawn(self._summaries(samples, indices, positions), evidence.merged(1))

    def _summaries(self, samples: Float[Array, "P N ..."], indices: Array, positions: Array) -> Summary:
        tilt = jax.tree.map(lambda x: x[positions, None], self.tilt)
        starts = self.edges[:-1]
        stops = self.edges[1:]

        def segment(number: Array) -> Summary:
            inside = (starts[number] <= indices) & (indices < stops[number])
            return merge(singletons(samples, _aligned(inside, samples), tilt), 1)

        segments = len(starts)
        if segments == 1 or not on_cpu():
            return jax.vmap(segment, out_axes=1)(jnp.arange(segments))
        # Most tiles lie within one segment, so only those that a tile touches are visited.
        first = (stops <= indices[0]).sum(dtype=jnp.int32)
        last = jnp.minimum((stops <= indices[-1]).sum(dtype=jnp.int32), segments - 1)
        touched = map_range(lambda step: segment(first + step), segments, last + 1 - first)
        return jax.tree.map(lambda x: jnp.roll(x, first, 0).swapaxes(0, 1), touched)

    def join(self, parts: Drawn) -> Drawn:
        return Drawn(merge(parts.segments, 1), parts.evidence.merged(1))

    def final(self, whole: Drawn) -> Drawn:
        return whole


def _aligned(flags: Bool[Array, "N ..."], returns: Float[Array, "P N ..."]) -> Bool[Array, "1 N ..."]:
    """Flags for the scenarios of a tile, with an axis before them for the policies and any after for the players."""
    return flags.reshape(1, *flags.shape, *(1,) * (returns.ndim - 1 - flags.ndim))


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
