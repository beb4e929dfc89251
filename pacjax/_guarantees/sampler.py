"""Draw scenarios round by round, and keep what a confidence bound needs of them."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base import schedule
from pacjax._base.backend import call_work
from pacjax._base.checks import Numbers, is_traced, namespace, raise_faults
from pacjax._guarantees import audit
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation, Window
from pacjax._simulate.lanes import Keep
from pacjax._simulate.outputs import Drawn, Everything, Segments
from pacjax._stats.confidence import History
from pacjax._stats.correlation import GROUPS
from pacjax._stats.moments import Moments, pool, pool_on_host
from pacjax._stats.refutation import Declaration, Evidence
from pacjax._stats.summary import Tilt
from pacjax.policies._interface import AbstractPolicy

MOST_SCENARIOS = 2**31 - 1
LONGEST_REFERENCE = 2**22
"""How many of a baseline's returns are held at once."""

Reference = Callable[[Window], Float[Numbers, "..."]]
"""Gives the returns to subtract from every policy's, from the window's first scenario on."""


def round_capacity(policies: int, horizon: int) -> int:
    """Scenarios in one compiled simulation, when the sample size is not known in advance."""
    return min(max(256, 8 * call_work() // (policies * horizon)), LONGEST_REFERENCE)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Summarises any stretch of scenarios with one compiled simulation of `scenarios.n` of them.

    Attributes:
        declared: every return is checked against this.
        reference: if given, the samples are the policies' returns less these.
        progress: whether each simulation may show a bar.
        approximate: whether to summarise the samples for an approximate bound.
        correlates: whether to keep groups of them, which show how the policies' errors go together.
    """

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    declared: Declaration
    reference: Reference | None = None
    progress: bool = False
    approximate: bool = False
    correlates: bool = False

    def returns_of(self, policy: AbstractPolicy, window: Window, owner: str) -> Float[Array, "n *players"]:
        """One other policy's returns in a window, checked like the rest."""
        output = Everything(n=self.scenarios.n, records=Keep.NOTHING, metrics=False)
        job = Simulation(self.model, policy, self.scenarios, output, window=window._replace(policies=_index(1)))
        totals, _ = schedule.run(job, progress=False)
        return audit.checked_returns(totals.returns, int(window.scenarios), self.declared, owner)

    def less(self, baseline: AbstractPolicy) -> "Sampler":
        """A sampler of the differences from a baseline."""
        return dataclasses.replace(self, reference=lambda window: self.returns_of(baseline, window, "The baseline"))

    def draw(self, edges: Int[np.ndarray, " edges"], tilt: Tilt | None = None) -> History:
        """The scenarios between each two `edges`. It raises if they refute the declaration."""
        history, evidence = self.draw_unchecked(edges, tilt, active=self.policies.size)
        return raise_faults(history, audit.faults_in(evidence, self.policies.batch_shape))

    def draw_unchecked(
        self, edges: Int[np.ndarray, " edges"], tilt: Tilt | None, active: int
    ) -> tuple[History, Evidence]:
        """The same for the first `active` policies, with the evidence for the caller to judge."""
        batch = self.policies.batch_shape
        players = self.declared.low.shape
        tilt = jax.tree.map(lambda x: namespace(x).broadcast_to(x, batch + players), tilt)
        flat_tilt = jax.tree.map(lambda x: x.reshape(-1, *players), tilt)

        groups = self.scenarios.replicates or (GROUPS if self.correlates else None)
        stop = int(edges[-1])
        whole = None
        for first in range(int(edges[0]), stop, self.scenarios.n):
            count = min(self.scenarios.n, stop - first)
            window = Window(first=_index(first), scenarios=_index(count), policies=_index(active))
            output = Segments(
                edges=np.minimum(np.maximum(edges - first, 0), count).astype(np.uint32),
                reference=None if self.reference is None else self.reference(window),
                tilt=flat_tilt,
                declared=self.declared,
                approximate=self.approximate,
                groups=groups,
                first_group=None if groups is None else np.asarray(first % groups, np.uint32),
            )
            job = Simulation(self.model, self.policies, self.scenarios, output, window=window)
            part = schedule.run(job, progress=self.progress)
            whole = part if whole is None else _together(whole, part)
        assert whole is not None

        xp = namespace(whole, tilt)
        segments_first = (len(batch), *range(len(batch)), *range(len(batch) + 1, len(batch) + 1 + len(players)))
        segments = jax.tree.map(lambda x: xp.asarray(x).transpose(segments_first), whole.segments)
        tilts = jax.tree.map(lambda x: xp.broadcast_to(x, segments.mean.shape), tilt)
        by_group = jax.tree.map(lambda x: xp.asarray(x).transpose(segments_first), whole.groups)
        if self.scenarios.replicates is None:
            return History(segments, tilts, groups=by_group), whole.evidence
        return History(segments, tilts, replicates=by_group), whole.evidence


def _index(number: int) -> Int[np.ndarray, ""]:
    """As an array, so that a new value does not recompile."""
    return np.asarray(number, np.int32)


@jax.jit
def _together(one: Drawn, two: Drawn) -> Drawn:
    both = jax.tree.map(lambda *parts: jnp.stack(parts), one, two)
    return both.merged(0)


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
    if one is None:
        return None
    both = jax.tree.map(lambda *parts: namespace(parts).stack(parts), one, two)
    return pool(both, 0) if is_traced(both) else pool_on_host(both, 0)


def padded(history: History | None) -> History | None:
    """With empty segments added, so that a growing history seldom has a new shape to compile for."""
    if history is None:
        return None

    def pad(x: Numbers) -> np.ndarray:
        return np.pad(x, [(0, -len(x) % 16)] + [(0, 0)] * (x.ndim - 1))

    return history._replace(segments=jax.tree.map(pad, history.segments), tilts=jax.tree.map(pad, history.tilts))
