"""A round of work on both bounds. What it does depends on no clock, so only the point at which it stops can vary."""

import numpy as np

from pacjax._beliefs.informed import informed_bound
from pacjax._beliefs.lower import EndlessLower
from pacjax._beliefs.staged import StagedLower
from pacjax._beliefs.sweeps import Deadline
from pacjax._beliefs.task import Form
from pacjax._beliefs.upper import Upper
from pacjax._beliefs.visits import Episodes

_FIRST_BELIEFS = 128
_GROWTH = 1.15
_FEWEST_PLANS = 8
_USUAL_PLANS = 1024
_USUAL_ENTRIES = 2**21
"""How many numbers the vectors may take, which limits the plans of a large model."""
_USUAL_ROUNDS = 20
"""After so many rounds the plans may grow further, up to four times."""

_FIRST_ERROR = 1e-4
_ERROR_SHARE = 0.005
"""The share of the present gap that an unfinished evaluation may cost."""
_STALLED_SHARE = 0.001
_MOST_EFFORT = 5


class Solver:
    """The lower and the upper bound of one form of a model."""

    def __init__(self, form: Form, seconds: float) -> None:
        problem = form.problem
        self.problem = problem
        entries = max(problem.num_states, max(sensor.nnz for sensor in problem.sensors) // 4)
        self.usual_plans = int(np.clip(_USUAL_ENTRIES // entries, _FEWEST_PLANS, _USUAL_PLANS))

        # The first bounds get a moment whatever the budget, since everything else starts from them.
        informed = informed_bound(problem, Deadline.after(max(seconds / 2, 1)))
        self.upper = Upper(problem, informed)
        if problem.steps is None:
            self.lower = EndlessLower(problem, _FIRST_ERROR / problem.reach, Deadline.after(max(seconds / 4, 0.5)))
        else:
            self.lower = StagedLower(problem)
        self.episodes = Episodes(problem, informed)
        self.surplus = form.surplus(informed)
        self.deficit = form.deficit
        self.rounds = 0
        self.effort = 1

    @property
    def reached(self) -> float:
        """At most what the policy earns in the steps that count."""
        return self.lower.graph.value - self.surplus

    @property
    def hoped(self) -> float:
        """At least what any policy does."""
        return self.upper.value + self.deficit

    @property
    def is_spent(self) -> bool:
        """Whether most of the gap comes from ignoring a time limit, which no further round can help."""
        return self._own_gap <= (self.surplus + self.deficit) / 2

    @property
    def _own_gap(self) -> float:
        return self.upper.value - self.lower.graph.value

    def advance(self, deadline: Deadline) -> None:
        """One round. They start small, for a quick first answer, and grow."""
        most_plans = int(self.usual_plans * np.clip(self.rounds / _USUAL_ROUNDS, 1, 4))
        count = int(min(_FIRST_BELIEFS * _GROWTH ** min(self.rounds, 100), most_plans))
        tolerance = _ERROR_SHARE * self._own_gap / self.problem.reach
        before = self.reached

        # At first the policy knows of no reward, so most episodes need a guide.
        guided_share = max(0.2, 0.75**self.rounds)
        own = self.episodes.visits(count, self.lower.greedy_at, guided_share)
        optimistic = self.upper.visits(count // 4)
        self.lower.improve(own.joined(optimistic), most_plans, tolerance, deadline)

        # While the policy stands still, the gap is more likely to be the upper bound's.
        has_stalled = self.reached - before < _STALLED_SHARE * self._own_gap
        self.effort = min(self.effort + 1, _MOST_EFFORT) if has_stalled else 1
        # A turn goes one step deeper. Where the optimistic policy has few branches, turns are small, and so are many.
        mixed = 0
        while mixed < self.effort * 2 * count and not deadline.has_passed:
            mixed += max(self.upper.improve(2 * count, self.lower.greedy_at, tolerance, deadline), count // 2, 1)
        self.rounds += 1
