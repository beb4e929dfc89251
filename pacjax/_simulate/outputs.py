"""What a simulation keeps: running moments, the table of returns, or whole trajectories."""

import abc
from itertools import pairwise
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from pacjax._base.backend import on_cpu, scattered
from pacjax._base.checks import Numbers, module_of
from pacjax._base.jobs import map_range
from pacjax._objectives.totals import Totals
from pacjax._simulate.lanes import Keep, Record
from pacjax._stats.moments import Moments, pool
from pacjax._stats.refutation import Declaration, Evidence, evidence_of
from pacjax._stats.summary import Summary, Tilt, merge, singletons, with_skew


class AbstractOutput(eqx.Module):
    """What to keep of each tile. It computes in NumPy or in JAX, as its arguments are.

    Every array that it makes has the policies as its first axis.

    Attributes:
        records: what it needs of every step, as a `Keep`.
    """

    records: eqx.AbstractVar[int]

    @property
    def summary_size(self) -> int | None:
        """That of one policy's summary, counting a few numbers as 1; `None` if it keeps every scenario."""
        return 1

    def reads(self, metrics: tuple[str, ...]) -> tuple[str, ...]:
        """Which of the model's metrics it needs."""
        return ()

    @abc.abstractmethod
    def of_tile(
        self,
        totals: Totals,
        records: Record | None,
        indices: UInt32[Numbers, " N"],
        positions: Int[Numbers, " P"],
    ) -> PyTree:
        """Summarise a tile, given its scenarios' and its policies' places.

        The totals have the axes (P, N). Indices of n and above are padding.
        """

    @abc.abstractmethod
    def join(self, parts: PyTree) -> PyTree:
        """Merge the summaries of consecutive scenarios, which lie along the second axis."""

    @abc.abstractmethod
    def final(self, whole: PyTree) -> PyTree:
        """The result, from the summary of all scenarios."""


class PrefixMeans(AbstractOutput):
    """The mean return on the first `sizes` scenarios: (P, *sizes, *players)."""

    records: ClassVar[int] = Keep.NOTHING
    sizes: UInt32[Numbers, "*sizes"]

    def of_tile(self, totals: Totals, records: None, indices: Array, positions: Array) -> Moments:
        if module_of(totals) is np:
            return self._by_running_sums(np.asarray(totals.returns), int(indices[0]))
        size_axes = tuple(range(2, 2 + self.sizes.ndim))
        in_prefix = indices.reshape(-1, *(1,) * self.sizes.ndim) < self.sizes
        return moments_of_tile(jnp.expand_dims(totals.returns, size_axes), in_prefix, indices, None)

    @np.errstate(invalid="ignore")
    def _by_running_sums(self, returns: Float[np.ndarray, "P N ..."], first: int) -> Moments:
        """One pass serves every size, and in float64 it is accurate enough."""
        counts = np.clip(np.asarray(self.sizes, int) - first, 0, returns.shape[1])
        sums = returns.cumsum(1, dtype=float)[:, counts - 1]
        counts = np.broadcast_to(counts.reshape(counts.shape + (1,) * (returns.ndim - 2)), sums.shape)
        return Moments(counts.astype(float), sums / np.maximum(counts, 1), np.zeros_like(sums))

    def join(self, parts: Moments) -> Moments:
        return pool(parts, 1)

    def final(self, whole: Moments) -> Float[Numbers, "..."]:
        return whole.mean


def moments_of_tile(
    samples: Float[Array, "P N ..."],
    counted: Bool[Array, "N ..."],
    indices: UInt32[Array, " N"],
    replicates: int | None,
) -> Moments:
    """The moments of the counted samples: (P, ...), or with replicates (P, replicates, ...). `pool` joins them."""
    xp = module_of(samples)
    count = _aligned(counted, samples).astype(samples.dtype)
    if replicates is not None:
        samples = _by_replicate(samples, indices, replicates)
        count = _by_replicate(count, indices, replicates)
    moments = pool(Moments(count, samples, xp.zeros((), samples.dtype)), 1)
    moments = moments._replace(count=xp.broadcast_to(moments.count, moments.mean.shape))
    if replicates is None:
        return moments
    return jax.tree.map(lambda x: xp.roll(x, (indices[0] % replicates).astype(np.int32), 1), moments)


def _by_replicate(x: Float[Array, "..."], indices: Array, replicates: int) -> Float[Array, "..."]:
    """Consecutive scenarios in rows, filled with zeros. A column is one replicate, from that of the first scenario."""
    padding = [(0, 0), (0, -len(indices) % replicates)] + [(0, 0)] * (x.ndim - 2)
    return module_of(x).pad(x, padding).reshape(len(x), -1, replicates, *x.shape[2:])


class Drawn(NamedTuple):
    """What `Segments` keeps."""

    segments: Summary
    """Of shape (P, segments, *players)."""
    evidence: Evidence
    """Of shape (P, *players)."""
    groups: Moments | None = None
    """Of shape (P, groups, *players)."""

    def merged(self, axis: int) -> "Drawn":
        """What was drawn along an axis, together."""
        groups = None if self.groups is None else pool(self.groups, axis)
        return Drawn(merge(self.segments, axis), self.evidence.merged(axis), groups)


class Segments(AbstractOutput):
    """A summary of the scenarios between each two `edges`, and what their returns say against a declaration.

    What is summarised is the return, less that of the same scenario in `reference` if there is one.
    """

    records: ClassVar[int] = Keep.NOTHING
    edges: UInt32[Numbers, " edges"]
    reference: Float[Numbers, "n *players"] | None
    tilt: Tilt | None
    """Of shape (policies, *players)."""
    declared: Declaration
    approximate: bool = eqx.field(static=True, default=False)
    """Whether the summaries are for an approximate bound, which needs more of them."""
    groups: int | None = eqx.field(static=True, default=None)
    """If given, all the scenarios are also dealt in turn into this many groups."""
    first_group: UInt32[Numbers, ""] | None = None
    """The one that gets the first scenario."""

    @property
    def summary_size(self) -> int:
        return 1 + (self.groups or 0) // 2

    @np.errstate(invalid="ignore", over="ignore")
    def of_tile(self, totals: Totals, records: None, indices: Array, positions: Array) -> Drawn:
        xp = module_of(totals)
        returns = xp.asarray(totals.returns)
        count = self.edges[-1]
        evidence = evidence_of(
            returns, _aligned(indices < count, returns), self.declared, xp.asarray(count, returns.dtype)
        )
        samples = returns
        if self.reference is not None:
            samples = returns - self.reference[xp.minimum(indices, len(self.reference) - 1)]
        groups = None
        if self.first_group is not None:
            groups = moments_of_tile(samples, indices < count, indices + self.first_group, self.groups)
        return Drawn(self._summaries(samples, returns, indices, positions), evidence.merged(1), groups)

    def _summaries(
        self, samples: Float[Array, "P N ..."], returns: Float[Array, "P N ..."], indices: Array, positions: Array
    ) -> Summary:
        tilt = jax.tree.map(lambda x: x[positions, None], self.tilt)
        starts = self.edges[:-1]
        stops = self.edges[1:]

        def segment(number: int | Array, among: slice = slice(None)) -> Summary:
            inside = (starts[number] <= indices[among]) & (indices[among] < stops[number])
            each = singletons(samples[:, among], _aligned(inside, samples[:, among]), tilt)
            if self.approximate:
                each = with_skew(each)
            if self.approximate and self.reference is not None:
                each = each._replace(floor=returns[:, among], ceiling=returns[:, among])
            return merge(each, 1)

        segments = len(starts)
        if module_of(samples) is np:
            cuts = np.searchsorted(indices, self.edges).tolist()
            touched = {number: slice(*cut) for number, cut in enumerate(pairwise(cuts)) if cut[0] < cut[1]}
            found = [segment(number, among) for number, among in touched.items()]
            places = np.array(list(touched))
            return jax.tree.map(lambda *parts: scattered(np.stack(parts), places, segments).swapaxes(0, 1), *found)
        if segments == 1 or not on_cpu():
            return jax.vmap(segment, out_axes=1)(jnp.arange(segments))
        # Most tiles lie within one segment, so only those that a tile touches are visited.
        first = (stops <= indices[0]).sum(dtype=jnp.int32)
        last = jnp.minimum((stops <= indices[-1]).sum(dtype=jnp.int32), segments - 1)
        touched = map_range(lambda step: segment(first + step), segments, last + 1 - first)
        return jax.tree.map(lambda x: jnp.roll(x, first, 0).swapaxes(0, 1), touched)

    def join(self, parts: Drawn) -> Drawn:
        return parts.merged(1)

    def final(self, whole: Drawn) -> Drawn:
        return whole


def _aligned(flags: Bool[Array, "N ..."], returns: Float[Array, "P N ..."]) -> Bool[Array, "1 N ..."]:
    """Flags for the scenarios of a tile, with an axis before them for the policies and any after for the players."""
    return flags.reshape(1, *flags.shape, *(1,) * (returns.ndim - 1 - flags.ndim))


class AbstractUnreduced(AbstractOutput):
    """Keeps each of `n` scenarios, with the totals of some `metrics`, or with `None` of all."""

    n: eqx.AbstractVar[int]
    metrics: eqx.AbstractVar[tuple[str, ...] | None]

    @property
    def summary_size(self) -> None:
        return None

    def reads(self, metrics: tuple[str, ...]) -> tuple[str, ...]:
        return metrics if self.metrics is None else self.metrics

    def _wanted(self, totals: Totals) -> Totals:
        return totals._replace(metrics={name: totals.metrics[name] for name in self.reads(tuple(totals.metrics))})

    def join(self, parts: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:]), parts)


class Table(AbstractUnreduced):
    """The totals, with the scenarios as their last axis."""

    records: ClassVar[int] = Keep.NOTHING
    n: int = eqx.field(static=True)
    metrics: tuple[str, ...] | None = eqx.field(static=True, default=None)

    def of_tile(self, totals: Totals, records: None, indices: Array, positions: Array) -> Totals:
        return self._wanted(totals)

    def final(self, whole: Totals) -> Totals:
        return jax.tree.map(lambda x: module_of(x).moveaxis(x[:, : self.n], 1, -1), whole)


class Everything(AbstractUnreduced):
    """The totals, and their records if wanted, with the last state and memory appended."""

    n: int = eqx.field(static=True)
    records: int = eqx.field(static=True)
    metrics: tuple[str, ...] | None = eqx.field(static=True, default=None)

    def of_tile(self, totals: Totals, records: Record | None, indices: Array, positions: Array) -> PyTree:
        if records is not None:
            first = records.state, records.memory
            state, memory = jax.tree.map(
                lambda x, y: module_of(x, y).concatenate([x[:, :, :1], y], 2), first, records.after
            )
            records = records._replace(state=state, memory=memory, after=None)
        return self._wanted(totals), records

    def final(self, whole: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[:, : self.n], whole)
