"""The race: run the policies that may still be the best, and dismiss each one against a feasible leader.

A dismissed policy is at most its `excess` better than the one that dismissed it. If that one is dismissed in turn,
the two excesses add. So the leader is always within `gap` of every policy that was not found infeasible.
docs/proofs.md has the proof.
"""

import enum
import math

import numpy as np

from pacjax._base.progress import bar
from pacjax._guarantees.selection.blocks import LONGEST_ROUND, Blocks, Source
from pacjax._guarantees.selection.estimates import Estimates
from pacjax._guarantees.selection.guarded import LONGEST_DOUBT
from pacjax._guarantees.selection.judges import AbstractCheck, AbstractContest, Each, Look
from pacjax._guarantees.selection.pace import Pace
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.aim import Aim

_NOBODY = -1
_SCOUTED = 5
"""Each round of the search for a first leader keeps one policy in this many."""
_NEVER_HALVED = 4
_SPENT_EARLY = 0.7
"""Of epsilon, where no policy can be recalled. The rest is kept for the comparisons of later leaders."""


class Standing(enum.IntEnum):
    """What is known of whether a policy meets the constraints."""

    MISSES = -1
    UNKNOWN = 0
    MEETS = 1


class Race:
    """A race in progress. Policies are numbered as in the flattened batch.

    Attributes:
        leader: a feasible policy, once one is known.
        gap: no policy that clearly meets the constraints is more than this better than the leader.
        estimates: of the aim's measure, and then of each constraint's.
        samples: how many scenarios each policy has run.
        n: how many scenarios have been drawn.
        undefined: which policies were left out because a measure of theirs has no value.
    """

    def __init__(
        self, source: Source, count: int, aim: Aim, contest: AbstractContest, checks: list[AbstractCheck], pace: Pace
    ) -> None:
        self.blocks = Blocks(source, remembers=not all(measure.is_mean for measure in aim.measures))
        self.aim = aim
        self.contest = contest
        self.checks = checks
        self.pace = pace
        self.estimates = [Estimates(measure, count) for measure in aim.measures]
        self.samples = np.zeros(count, np.int64)
        self.n = 0
        self.leader: int | None = None
        self.gap = math.inf
        self.undefined = np.zeros(count, bool)
        self._rounds = 0
        self._reign_first = 0
        self._discarded = 0
        self._running = np.ones(count, bool)
        self._standings = np.zeros((len(checks), count), np.int8)
        self._excess = np.zeros(count)
        self._dismissed_by = np.full(count, _NOBODY)
        self._most_better = np.full(count, np.inf)
        self._earlier: tuple[float, int | None] = math.inf, None

    @property
    def standing(self) -> np.ndarray:
        """Each policy's `Standing`, over all the constraints."""
        return np.where(self.undefined, Standing.MISSES, self._standings.min(0, initial=Standing.MEETS))

    @property
    def spent(self) -> int:
        return int(self.samples.sum())

    @property
    def is_decided(self) -> bool:
        """Whether the gap is as small as was asked, or no policy is left."""
        if self.leader is None:
            return bool((self.standing == Standing.MISSES).all())
        return self.pace.epsilon is not None and self.gap <= self.pace.epsilon

    def run(self, progress: bool) -> None:
        """Race until it is decided, or the budget or the scenarios run out."""
        with bar(progress) as meter:
            if self.contest.has_reigns and not self.checks:
                self._scout()
            while not self.is_decided and self._next_round():
                look = self.pace.look(self._rounds, self.n, self.spent)
                self._check(look)
                self._compare(look)
                done = self.spent / self.pace.budget if self.pace.epsilon is None else 1 - self._running.mean()
                meter.update(max(0, done - meter.n))
        if self._earlier[0] < self.gap:  # The last reign was cut short.
            self.gap, self.leader = self._earlier

    # Sampling

    def _scout(self) -> None:
        """Find a good first leader, by successive rounds among the most promising. They dismiss nobody."""
        rows = np.flatnonzero(self._running)
        room = min(self.pace.affordable(len(rows), self.spent), self.pace.most)
        size = min(self.pace.unit, math.ceil(room / 8))
        while True:
            self._run(rows, size)
            merit = self._merit(rows)
            is_early = len(rows) == len(self.samples) > _SCOUTED and self.contest.is_early(merit, self.n)
            if not is_early:
                rows = rows[np.argsort(-merit, stable=True)[: math.ceil(len(rows) / _SCOUTED)]]
            size = min(self.n if is_early else 2 * self.n, LONGEST_ROUND)
            has_room = size <= min(self.pace.affordable(len(rows), self.spent), self.pace.most) / 8
            if len(rows) == 1 or not has_room:
                break
        self._crown(int(rows[self._merit(rows).argmax()]))

    def _next_round(self) -> bool:
        """Run one, if the limits allow."""
        size = self.pace.wanted(self.n, self.n - self._reign_first, self._discarded)
        runners = self._running.sum()
        if size == 0 or runners == 0:
            return False
        if self.n > 0 and runners > _NEVER_HALVED and 2 * size > self.pace.affordable(runners, self.spent):
            self._halve()
        rows = self._rivals() if self.leader is None else np.append(self.leader, self._rivals())
        size = int(min(size, self.pace.affordable(len(rows), self.spent)))
        if size > 0:
            self._run(rows, size)
        return size > 0

    def _run(self, rows: Rows, size: int) -> None:
        objective = self.estimates[0]
        before = float(objective.value[rows[0]])
        for block in self.blocks.of_round(rows, self.n, self.n + size):
            for reader in *self.estimates, self.contest, *self.checks:
                reader.add(block)
        objective.follow(np.setdiff1d(np.arange(len(self.samples)), rows), int(rows[0]), before)
        self.samples[rows] += size
        self.n += size
        self._rounds += 1

    # Feasibility

    def _check(self, look: Look) -> None:
        """Verdicts are final, so that a leader stays feasible."""
        constraints = zip(self.aim.constraints, self.checks, self.estimates[1:], self._standings, strict=True)
        for constraint, check, estimates, standings in constraints:
            rows = np.flatnonzero(self._running & (standings == Standing.UNKNOWN))
            if len(rows):
                met, missed = check.verdicts(rows, look)
                looks_met = constraint.margin(estimates.value[rows]) >= 0
                standings[rows[missed]] = Standing.MISSES
                standings[rows[met & (looks_met | ~missed)]] = Standing.MEETS

        # No sample would ever decide a ratio of zero to zero.
        for estimates, standings in zip(self.estimates, [Standing.UNKNOWN, *self._standings], strict=True):
            has_no_value = ~np.isfinite(estimates.value) & (estimates.sizes >= LONGEST_DOUBT)
            self.undefined |= self._running & has_no_value & (standings == Standing.UNKNOWN)
        if self.leader is not None:
            self.undefined[self.leader] = False
        self._running &= self.standing != Standing.MISSES

    # Comparisons

    def _compare(self, look: Look) -> None:
        if self.contest.has_reigns and self.leader is not None:
            self._dismiss(look)
            if self.is_decided:
                return
        feasible = np.flatnonzero(self._running & (self.standing == Standing.MEETS))
        feasible = feasible[np.isfinite(self._merit(feasible))]
        if len(feasible):
            successor = self.contest.successor(feasible, self.leader, self._merit(feasible))
            if successor != self.leader:
                self._crown(successor)
        if not self.contest.has_reigns and self.leader is not None:
            self._dismiss(look)

    def _crown(self, leader: int) -> None:
        if self.contest.has_reigns:
            if self.gap <= self._earlier[0]:
                self._earlier = self.gap, self.leader
            self._reign_first = self.n
            if self.pace.epsilon is not None:
                self._recall(np.flatnonzero((self._dismissed_by != _NOBODY) & (self._excess > 0)))
            self._discarded = int(np.median(self.samples[self._running]))
            # Most rivals will leave early, and leave their share to the rest.
            scenarios = self.pace.affordable(max(2, self._running.sum() // 8), self.spent)
            self.contest.begin_reign(leader, min(scenarios, self.pace.most - self.n))
        self.leader = leader
        self._most_better[:] = np.inf
        self._update_gap()

    def _dismiss(self, look: Look) -> None:
        assert self.leader is not None
        rivals = self._rivals()
        if len(rivals):
            self._most_better[rivals] = self.contest.most_better(rivals, self.leader, look)
        allowed = (self.pace.epsilon or 0) * (1 if self.contest.has_reigns else _SPENT_EARLY)
        self._retire(rivals[self._most_better[rivals] + self._debts()[rivals] <= allowed])

    def _halve(self) -> None:
        """The budget cannot carry all. Keep those that look best, and those that would leave the widest gap."""
        rivals = self._rivals()
        if self.leader is None:
            priority = _ranks(self.shortfall(rivals))
        else:
            threat = self._most_better[rivals] + self._debts()[rivals]
            merit = self._merit(rivals)
            priority = np.minimum(_ranks(-merit), np.lexsort((-merit, -threat)).argsort())
        self._retire(rivals[np.argsort(priority, stable=True)[len(rivals) // 2 :]])

    def _retire(self, rows: Rows) -> None:
        """The leader takes over these policies, and those that they had dismissed."""
        heirs = np.isin(self._dismissed_by, rows)
        self._excess[heirs] += self._most_better[self._dismissed_by[heirs]]
        self._excess[rows] = self._most_better[rows]
        heirs[rows] = True
        self._dismissed_by[heirs] = _NOBODY if self.leader is None else self.leader
        self._running[rows] = False
        self._update_gap()

    def _recall(self, rows: Rows) -> None:
        self._running[rows] = True
        self._dismissed_by[rows] = _NOBODY
        self._excess[rows] = 0

    def _debts(self) -> np.ndarray:
        """For each policy, the most by which one that it dismissed may be better."""
        debts = np.zeros(len(self._excess))
        dismissed = self._dismissed_by != _NOBODY
        np.maximum.at(debts, self._dismissed_by[dismissed], self._excess[dismissed])
        return debts

    def _update_gap(self) -> None:
        if self.leader is None:
            return
        rivals = self._rivals()
        debts = self._debts()
        # A policy that the budget forced out before there was a leader was compared with nobody.
        unanswered = self._excess[self._dismissed_by == _NOBODY].max()
        self.gap = float((self._most_better[rivals] + debts[rivals]).max(initial=max(debts[self.leader], unanswered)))

    def _rivals(self) -> Rows:
        rows = np.flatnonzero(self._running)
        return rows[rows != self.leader]

    def _merit(self, rows: Rows) -> Each:
        value = self.estimates[0].value[rows]
        return np.where(np.isfinite(value), self.aim.sign * value, -np.inf)

    # When none is feasible

    def shortfall(self, rows: Rows) -> Each:
        """By how much each policy seems to miss its worst constraint, as a share of the limit. Negative if by none."""
        worst = np.full(len(rows), -np.inf)
        for constraint, estimates in zip(self.aim.constraints, self.estimates[1:], strict=True):
            missing = -constraint.margin(estimates.value[rows]) / (abs(constraint.limit) or 1)
            worst = np.maximum(worst, np.where(np.isnan(missing), np.inf, missing))
        return worst

    def nearest(self) -> int:
        """The best of the policies that seem to meet the constraints, or else the one that comes closest."""
        rows = np.arange(len(self.samples))
        return int(np.lexsort((-self._merit(rows), np.maximum(self.shortfall(rows), 0)))[0])


def _ranks(values: Each) -> np.ndarray:
    return np.argsort(values, stable=True).argsort()
