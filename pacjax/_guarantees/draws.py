"""Reduce whole rows of totals, for a sample of fixed size or for one that grows."""

import jax
import numpy as np
from jaxtyping import Integer, PyTree

from pacjax._base.checks import to_host
from pacjax._models.interface import AbstractModel
from pacjax._objectives.totals import Totals
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import Table
from pacjax._simulate.rows import Reduce, entries_held, over_rows, reduced
from pacjax._simulate.series import Series
from pacjax.policies._interface import AbstractPolicy

LONGEST_ROW = 2**26
"""One policy's totals of one kind then take 256 MB."""


class Stretches:
    """One batch's returns and some of its metrics, on any consecutive scenarios."""

    def __init__(
        self, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios, metrics: tuple[str, ...]
    ) -> None:
        self.model = model
        self.policies = policies
        self.scenarios = scenarios
        self.metrics = metrics
        self._series = Series()

    def simulation(self, first: int, size: int, rows: Integer[np.ndarray, " rows"] | None = None) -> Simulation:
        """Of `size` scenarios from `first` on, for these rows of the flattened batch or for the whole."""
        output = Table(size, self.metrics)
        return Simulation(self.model, self.policies, self.scenarios.like(n=size), output, first=first, members=rows)

    def totals(self, first: int, size: int, rows: Integer[np.ndarray, " rows"] | None = None) -> Totals:
        """What that simulation gives, on the host."""
        return to_host(self._series.run(self.simulation(first, size, rows)))


class Draws:
    """The totals of the first scenarios, reduced.

    Attributes:
        owner: what an error calls a policy of the batch, as a template for its indices.
    """

    def __init__(self, stretches: Stretches, *, is_baseline: bool) -> None:
        self.stretches = stretches
        places = ", ".join(["{}"] * len(stretches.policies.batch_shape))
        alone = "The baseline" if is_baseline else "The policy"
        self.owner = f"Policy {places}" if places else alone
        self._kept: Totals | None = None

    def fixed(self, reduce: Reduce, n: int, progress: bool) -> PyTree:
        return to_host(over_rows(reduce, self.stretches.simulation(0, n), progress=progress))

    def grown(self, reduce: Reduce, n: int) -> PyTree:
        """While the table is small it is kept and extended. A large one is drawn anew."""
        policies = self.stretches.policies
        if policies.size > 1 and policies.size * n > entries_held():
            self._kept = None
            return self.fixed(reduce, n, progress=False)
        drawn = 0 if self._kept is None else self._kept.returns.shape[-1]
        totals = self.stretches.totals(drawn, n - drawn)
        if self._kept is not None:
            totals = jax.tree.map(lambda *parts: np.concatenate(parts, -1), self._kept, totals)
        self._kept = totals
        return to_host(reduced(reduce, totals, policies.batch_shape))
