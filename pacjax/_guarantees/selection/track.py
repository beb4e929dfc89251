"""Run any policies of a batch on any stretch of scenarios, and check what they give."""

import jax
import numpy as np
from jaxtyping import Int

from pacjax._base.backend import scattered
from pacjax._base.checks import raise_faults
from pacjax._guarantees import audit
from pacjax._guarantees.draws import Stretches
from pacjax._objectives.totals import Totals
from pacjax._stats.refutation import Declaration

Rows = Int[np.ndarray, " _"]
"""Places in the flattened batch."""


class Track:
    """Gives a race its tables of totals. The returns must bear out what is `declared`, if anything is."""

    def __init__(self, stretches: Stretches, declared: Declaration | None) -> None:
        self.stretches = stretches
        self.declared = declared
        self.policies = stretches.policies

    def totals(self, rows: Rows, first: int, size: int) -> Totals:
        """Run these policies on `size` scenarios from `first` on."""
        totals = self.stretches.totals(first, size, rows)
        if self.declared is not None:
            self._require_declared(rows, totals, self.declared)
        # In a team, every player's return is the same.
        totals = totals._replace(returns=totals.returns.reshape(len(rows), -1, size)[:, 0])
        self._require_finite(rows, totals)
        return totals

    def _require_declared(self, rows: Rows, totals: Totals, declared: Declaration) -> None:
        """A fault names a policy by its place in the user's batch."""
        batch_shape = self.policies.batch_shape

        def in_batch(x: np.ndarray) -> np.ndarray:
            return scattered(x, rows, self.policies.size).reshape(batch_shape + x.shape[1:])

        evidence = audit.evidence_in(np.moveaxis(np.asarray(totals.returns), -1, 0), declared)
        raise_faults(None, audit.faults_in(jax.tree.map(in_batch, evidence), batch_shape))

    def _require_finite(self, rows: Rows, totals: Totals) -> None:
        for name, column in {None: totals.returns, **totals.metrics}.items():
            is_finite = np.isfinite(column).all(1)
            if not is_finite.all():
                place = np.unravel_index(rows[is_finite.argmin()], self.policies.batch_shape)
                what = "a return" if name is None else f"a total of the metric {name!r}"
                raise ValueError(
                    f"Policy {', '.join(map(str, place))} had {what} that is not a finite number, or in some step "
                    "was outside its declared range."
                )
