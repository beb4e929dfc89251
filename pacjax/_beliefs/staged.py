"""The lower bound of a problem with a time limit: a set of plans for each step, which link to those of the next."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pacjax._beliefs.plans import Envelope, Graph, Plans, backup, reachable, spare_links, valuation, without_repeats
from pacjax._beliefs.problem import Beliefs, Problem, distinct
from pacjax._beliefs.sweeps import Deadline
from pacjax._beliefs.visits import Greedy, Visits

_STAGES_OF_PLANS = 8
"""All stages together may hold this many times the plans of a problem with no limit."""
_FEWEST_PLANS = 8


class _Stage(NamedTuple):
    plans: Plans
    envelope: Envelope
    witnesses: Float[np.ndarray, "K S"]


class StagedLower:
    """A controller that is planned anew in each round, from the last step to the first.

    Attributes:
        graph: the best so far.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        uniform = np.full((1, problem.num_states), 1 / problem.num_states)
        self.stages = self._planned([uniform] * problem.num_stages, 1, Deadline())
        self.graph = self._joined()

    def greedy_at(self, stage: int) -> Greedy:
        return Greedy(self.stages[stage].envelope, self.stages[stage].plans.actions)

    def improve(self, visits: Visits, most_plans: int, tolerance: float, deadline: Deadline) -> None:
        """Plan for these beliefs and for those that the present plans were made for."""
        beliefs = [
            np.concatenate([visits.beliefs[visits.step == step], stage.witnesses])
            for step, stage in enumerate(self.stages)
        ]
        share = min(most_plans, _STAGES_OF_PLANS * most_plans // len(self.stages))
        stages = self._planned(beliefs, max(_FEWEST_PLANS, share), deadline)
        if len(stages) < len(self.stages):
            return
        self.stages = stages
        graph = self._joined()
        if graph.value > self.graph.value:
            self.graph = graph

    def _planned(self, beliefs: list[Beliefs], most_plans: int, deadline: Deadline) -> list[_Stage]:
        """A stage for each step's beliefs, or only the last few if time runs out."""
        problem = self.problem
        later = Envelope(np.zeros((1, problem.num_states)))
        stages = []
        for held in reversed(beliefs):
            if deadline.has_passed:
                break
            held = held[np.sort(distinct(held))]
            plans, _ = backup(problem, held, later, spare_links(problem, later))
            kept = np.sort(without_repeats(plans))[:most_plans]
            plans = plans.only(kept)
            later = Envelope(valuation(problem, plans, len(later.vectors))(later.vectors))
            stages.append(_Stage(plans, later, held[kept]))
        return stages[::-1]

    def _joined(self) -> Graph:
        """The plans of all stages that can be reached, as one controller. After the last step it plays on anyhow."""
        firsts = np.cumsum([len(stage.witnesses) for stage in self.stages])
        firsts[-1] -= 1
        plans = Plans(
            np.concatenate([stage.plans.actions for stage in self.stages]),
            np.concatenate([stage.plans.links + first for stage, first in zip(self.stages, firsts, strict=True)]),
        )
        values = self.stages[0].envelope.vectors @ self.problem.start
        _, reached = reachable(plans, int(values.argmax()))
        return Graph(reached, start=0, value=float(values.max()), vectors=None)
