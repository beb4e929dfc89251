"""Draw scenarios round by round, and keep what a confidence bound needs of them."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from pacjax._base import schedule
from pacjax._base.checks import Numbers, namespace, raise_faults, to_host
from pacjax._guarantees import audit
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.lanes import Keep
from pacjax._simulate.outputs import Drawn, Everything, Segments
from pacjax._simulate.series import Series
from pacjax._stats.confidence import History
from pacjax._stats.correlation import GROUPS
from pacjax._stats.moments import Moments, pool
from pacjax._stats.refutation import Declaration
from pacjax._stats.summary import Tilt
from pacjax.policies._interface import AbstractPolicy

T = TypeVar("T")

MOST_SCENARIOS = 2**31 - 1
LONGEST_REFERENCE = 2**22
"""How many of a baseline's returns are held at once."""

Reference = Callable[[int, int], Float[Numbers, "..."]]
"""Gives the returns to subtract from every policy's, from a first scenario and their number."""


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Summarises any stretch of scenarios, whatever `scenarios.n` is.

    Attributes:
        declared: every return is checked against this.
        reference: if given, the samples are the policies' returns less these.
        progress: whether each simulation may show a bar.
        approximate: whether to summarise the samples for an approximate bound.
        correlates: whether to keep groups of them, which show how the policies' errors go together.
        series: if given, it runs the simulations, which are then many and of different sizes.
    """

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    declared: Declaration
    reference: Reference | None = None
    progress: bool = False
    approximate: bool = False
    correlates: bool = False
    series: Series | None = None

    def less(self, baseline: AbstractPolicy) -> "Sampler":
        """A sampler of the differences from a baseline, whose returns are checked like the rest."""
        # Its simulation is small, and may well do with a tile that the batch needs anyway.
        series = Series()

        def returns(first: int, count: int) -> Float[Numbers, "count *players"]:
            output = Everything(n=count, records=Keep.NOTHING, metrics=())
            totals, _ = series.run(Simulation(self.model, baseline, self.scenarios.like(n=count), output, first=first))
            return audit.checked_returns(to_host(totals.returns), self.declared, "The baseline")

        return dataclasses.replace(self, reference=returns)

    def draw(self, edges: Int[np.ndarray, " edges"], tilt: Tilt | None = None) -> History:
        """The scenarios between each two `edges`. It raises if they refute the declaration."""
        batch = self.policies.batch_shape
        players = self.declared.low.shape
        tilt = jax.tree.map(lambda x: namespace(x).broadcast_to(x, batch + players), tilt)
        flat_tilt = jax.tree.map(lambda x: x.reshape(-1, *players), tilt)

        stop = int(edges[-1])
        longest = MOST_SCENARIOS if self.reference is None else LONGEST_REFERENCE
        whole = None
        for first in range(int(edges[0]), stop, longest):
            part = self._drawn(np.clip(edges - first, 0, longest), first, flat_tilt)
            whole = part if whole is None else _stacked(whole, part).merged(0)
        assert whole is not None

        xp = namespace(whole, tilt)
        segments, by_group = jax.tree.map(lambda x: xp.moveaxis(x, len(batch), 0), (whole.segments, whole.groups))
        tilts = jax.tree.map(lambda x: xp.broadcast_to(x, segments.mean.shape), tilt)
        if self.scenarios.replicates is None:
            history = History(segments, tilts, groups=by_group)
        else:
            history = History(segments, tilts, replicates=by_group)
        return raise_faults(history, audit.faults_in(whole.evidence, batch))

    def _drawn(self, edges: Int[np.ndarray, " edges"], first: int, tilt: Tilt | None) -> Drawn:
        """From one simulation. The `edges` count from its `first` scenario."""
        count = int(edges[-1])
        groups = self.scenarios.replicates or (GROUPS if self.correlates else None)
        output = Segments(
            edges=edges.astype(np.uint32),
            reference=None if self.reference is None else self.reference(first, count),
            tilt=tilt,
            declared=self.declared,
            approximate=self.approximate,
            groups=groups,
            first_group=None if groups is None else np.asarray(first % groups, np.uint32),
        )
        job = Simulation(self.model, self.policies, self.scenarios.like(n=count), output, first=first)
        return to_host(schedule.run(job, progress=self.progress) if self.series is None else self.series.run(job))


def _stacked(*trees: T) -> T:
    return jax.tree.map(lambda *parts: namespace(parts).stack(parts), *trees)


def extended(history: History | None, more: History) -> History:
    if history is None:
        return more

    def joined(*parts: Numbers) -> Numbers:
        return namespace(parts).concatenate(parts)

    return History(
        segments=jax.tree.map(joined, history.segments, more.segments),
        tilts=jax.tree.map(joined, history.tilts, more.tilts),
        groups=_pooled(history.groups, more.groups),
        replicates=_pooled(history.replicates, more.replicates),
    )


def _pooled(one: Moments | None, two: Moments | None) -> Moments | None:
    return None if one is None or two is None else pool(_stacked(one, two), 0)


def padded(history: History | None) -> History | None:
    """With empty segments added, so that a growing history seldom has a new shape to compile for."""
    if history is None:
        return None

    def pad(x: Numbers) -> np.ndarray:
        return np.pad(x, [(0, -len(x) % 16)] + [(0, 0)] * (x.ndim - 1))

    return history._replace(segments=jax.tree.map(pad, history.segments), tilts=jax.tree.map(pad, history.tilts))
