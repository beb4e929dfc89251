"""Reduce whole rows of totals, for a sample of fixed size or for one that grows."""

import jax
import numpy as np
from jaxtyping import PyTree

from pacjax._base import schedule
from pacjax._base.backend import ceil_div
from pacjax._guarantees.sampler import round_capacity
from pacjax._models.interface import AbstractModel
from pacjax._objectives.totals import Totals
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation, Window
from pacjax._simulate.rows import Reduce, Table, entries_held, over_rows, reduced
from pacjax.policies._interface import AbstractPolicy

LONGEST_ROW = 2**26
"""One policy's totals of one kind then take 256 MB."""
_STRETCH = 2**20
"""The most totals of one kind that one simulation adds to a growing sample."""


class Draws:
    """One batch's returns and some of its metrics, on the first scenarios.

    Attributes:
        owner: what an error calls a policy of the batch, as a template for its indices.
    """

    def __init__(
        self,
        model: AbstractModel,
        policies: AbstractPolicy,
        scenarios: Scenarios,
        metrics: tuple[str, ...],
        *,
        is_baseline: bool,
    ) -> None:
        self.model = model
        self.policies = policies
        self.scenarios = scenarios
        self.metrics = metrics
        places = ", ".join(["{}"] * len(policies.batch_shape))
        alone = "The baseline" if is_baseline else "The policy"
        self.owner = f"Policy {places}" if places else alone
        self.parts: list[Totals] = []
        self.drawn = 0

    def fixed(self, reduce: Reduce, n: int, progress: bool) -> PyTree:
        return over_rows(reduce, self._simulation(n), progress=progress)

    def grown(self, reduce: Reduce, n: int) -> PyTree:
        """While the table is small it is kept, and one compiled simulation extends it. A large one is drawn anew."""
        count = self.policies.size
        if count > 1 and count * n > entries_held():
            self.parts = []
            return self.fixed(reduce, n, progress=False)
        capacity = min(round_capacity(count, self.scenarios.steps), ceil_div(_STRETCH, count), self.scenarios.n)
        for first in range(self.drawn, n, capacity):
            self.parts.append(self._stretch(first, min(capacity, n - first), capacity))
        self.drawn = n
        self.parts = [jax.tree.map(lambda *parts: np.concatenate(parts, -1), *self.parts)]
        return reduced(reduce, self.parts[0], self.policies.batch_shape)

    def _stretch(self, first: int, size: int, capacity: int) -> Totals:
        window = Window(*(np.asarray(number, np.int32) for number in (first, size, self.policies.size)))
        totals = schedule.run(self._simulation(capacity, window), progress=False)
        return jax.tree.map(lambda x: np.asarray(x)[..., :size], totals)

    def _simulation(self, n: int, window: Window | None = None) -> Simulation:
        return Simulation(self.model, self.policies, self.scenarios.like(n=n), Table(n, self.metrics), window=window)
