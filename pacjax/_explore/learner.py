"""Algorithm 1 of Pazis, Parr and How, for many independent learners at once.

The algorithm is split into three parts that a lane can wait between: `record` a sample, `commit` a
finished batch, and `sweep` the optimistic backup until it has settled.
"""

import abc
from dataclasses import replace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from pacjax._base.backend import fold_rows, stage
from pacjax._base.checks import Fault, find, real_dtype
from pacjax._explore.cells import Cells
from pacjax._explore.rule import Rule
from pacjax._stats.median import median
from pacjax._stats.moments import compensated_add
from pacjax.policies._interface import AbstractPolicy

_PLAIN_SUM_UP_TO = 256


class Sample(NamedTuple):
    """One transition in each lane. Lanes are the first axis of every array."""

    observation: PyTree
    action: Int[Array, " L"]
    reward: Float[Array, " L"]
    next_observation: PyTree
    done: Bool[Array, " L"]


class AbstractSpace(eqx.Module):
    """How N cells stand for states and actions, and where the samples in each cell led."""

    @property
    @abc.abstractmethod
    def exists(self) -> Bool[Array, " N"]:
        """False for the cells of masked actions."""

    @property
    @abc.abstractmethod
    def overlap(self) -> int:
        """M, the most cells that one sample falls in."""

    @property
    @abc.abstractmethod
    def sweep_work(self) -> int:
        """The rough cost of `look_ahead` for one lane, in vectorised multiplications."""

    @abc.abstractmethod
    def action_values(self, learner: "Learner", observation: PyTree) -> Float[Array, "A L"]: ...

    @abc.abstractmethod
    def check_observation(self, observation: PyTree) -> list[Fault]:
        """Raise if a user's observations have the wrong type or shape; return what else is wrong."""

    @abc.abstractmethod
    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "M L"], dict[str, Array]]:
        """The cells that the sample falls in, padded with N, and for each possible problem where it arose."""

    @abc.abstractmethod
    def remember(self, learner: "Learner", sample: Sample, cell: Array, block: Array, position: Array) -> Self:
        """Add the sample's successor to the batch being collected."""

    @abc.abstractmethod
    def activate(self, learner: "Learner", cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        """Put a cell's batch to use, with this weight on each sample. `learner.used` is already updated."""

    @abc.abstractmethod
    def look_ahead(self, learner: "Learner") -> Float[Array, "k_m N L"]:
        """Each block's mean of the discounted value of its successors."""

    @abc.abstractmethod
    def table(self, q: Float[Array, "N L"]) -> Float[Array, "L ..."]:
        """Values as users see them."""

    @abc.abstractmethod
    def greedy(self, learner: "Learner") -> AbstractPolicy:
        """Each lane's greedy policy, which splits ties evenly."""

    @property
    @abc.abstractmethod
    def problems(self) -> tuple[str, ...]:
        """The messages that `place` may report."""


_NOT_FINITE = "A reward is NaN or infinite."
_UNSETTLED = "Value iteration did not reach epsilon_a within max_iterations sweeps."


class Learner(eqx.Module):
    """L learners over N cells.

    Attributes:
        q: the optimistic values.
        used: |u|, the number of samples behind each value.
        collected: the number in the batch being collected.
        sums: the reward sums of that batch's blocks.
        lost: what rounding has taken from `sums`, where blocks are long enough for it to matter.
        base: each block's mean reward plus the bonus; `q_max` before the first batch.
        due: cells whose batch is complete, padded with N.
        stale: whether `q` may be unsettled.
        sweeps: sweeps since it last was settled.
        problems: for each error message, the lanes that it applies to.
    """

    rule: Rule
    space: AbstractSpace
    q: Float[Array, "N L"]
    used: Int[Array, "N L"]
    collected: Int[Array, "N L"]
    sums: Float[Array, "k_m N L"]
    lost: Float[Array, "k_m N L"] | None
    base: Float[Array, "k_m N L"]
    due: Int[Array, "M L"]
    stale: Bool[Array, " L"]
    sweeps: Int[Array, " L"]
    problems: dict[str, Bool[Array, " L"]]

    @classmethod
    def start(cls, rule: Rule, space: AbstractSpace, lanes: int) -> "Learner":
        cells = len(space.exists)
        q = jnp.where(space.exists[:, None], jnp.broadcast_to(rule.q_max, (cells, lanes)), -jnp.inf)
        none, sums = jnp.zeros(q.shape, jnp.int32), jnp.zeros((rule.k_m, *q.shape), real_dtype())
        lost, no = sums if rule.depth > _PLAIN_SUM_UP_TO else None, jnp.zeros(lanes, bool)
        due = jnp.full((space.overlap, lanes), cells, jnp.int32)
        problems = dict.fromkeys((_NOT_FINITE, _UNSETTLED, *space.problems), no)
        return cls(rule, space, q, none, none, sums, lost, sums + q, due, no, none[0], problems)

    @property
    def waiting(self) -> Bool[Array, " L"]:
        """Whether a lane must `commit` before it records again."""
        return self.due.min(0) < len(self.q)

    def faults(self) -> list[Fault]:
        return [find(lanes.any(), message) for message, lanes in self.problems.items()]

    def choose(self, observation: PyTree, bits: UInt32[Array, " L"]) -> Int[Array, " L"]:
        """A greedy action, drawn uniformly from the ties."""
        values = self.space.action_values(self, observation)
        ties = (values == fold_rows(jnp.maximum, values)).astype(jnp.uint32)
        rank = (bits >> 16) * fold_rows(jnp.add, ties) >> 16
        return stage(fold_rows(jnp.add, (jnp.cumsum(ties, 0, jnp.uint32) <= rank).astype(jnp.int32)))

    def record(self, sample: Sample, valid: Bool[Array, " L"]) -> "Learner":
        """Lines 7 and 8, in the `valid` lanes, none of which may be `waiting`."""
        space, cell, problems = self.space.place(sample, valid)
        problems[_NOT_FINITE] = ~jnp.isfinite(sample.reward)
        none = len(self.q)
        used, collected = Cells(self.used, cell).get(), Cells(self.collected, cell).get()
        cell = stage(jnp.where((used < self.rule.k) & ~problems[_NOT_FINITE], cell, none))
        block, position = self.rule.slot(used, collected)
        if self.lost is None:
            sums, lost = Cells(self.sums, cell, block).add(sample.reward), None
        else:
            targets = Cells(self.sums, cell, block), Cells(self.lost, cell, block)
            added = stage(compensated_add(targets[0].get(), targets[1].get(), sample.reward))
            sums, lost = (target.set(value) for target, value in zip(targets, added, strict=True))
        return replace(
            self,
            space=space.remember(self, sample, cell, block, position),
            collected=Cells(self.collected, cell).add(1),
            sums=sums,
            lost=lost,
            due=jnp.where(valid, jnp.where(collected + 1 == self.rule.next_batch(used), cell, none), self.due),
            problems=self._noting({message: lanes & valid for message, lanes in problems.items()}),
        )

    def commit(self) -> "Learner":
        """Lines 9 to 12, for every batch that is complete."""
        return jax.lax.while_loop(lambda learner: learner.waiting.any(), Learner._commit_one, self)

    def _commit_one(self) -> "Learner":
        rule, cell = self.rule, self.due.min(0)
        size = Cells(self.collected, cell).get()
        share = rule.k_m / size.astype(real_dtype())
        base = Cells(self.base, cell).set(Cells(self.sums, cell).get() * share + rule.bonus(size))
        due = jnp.where(self.due == cell, len(self.q), self.due)
        after = replace(
            self, used=Cells(self.used, cell).set(size), base=base, due=due, stale=self.stale | self.waiting
        )
        if rule.fresh:
            tables = self.collected, self.sums, self.lost
            collected, sums, lost = jax.tree.map(lambda table: Cells(table, cell).set(0), tables)
            after = replace(after, collected=collected, sums=sums, lost=lost)
        return replace(after, space=self.space.activate(after, cell, rule.discount * share))

    def backup(self) -> Float[Array, "N L"]:
        """Lines 18 to 28: `min(q_max, bonus + median over blocks of mean(r + discount * max_a q(s', a)))`."""
        values = median(self.base + self.space.look_ahead(self))
        return jnp.where(values < self.rule.q_max, values, self.rule.q_max) if self.rule.capped else values

    def sweep(self, wanted: Bool[Array, " L"] | Any = True) -> "Learner":
        """One turn of lines 13 to 15, in the stale lanes that are `wanted`."""
        backed_up, working = stage(self.backup()), self.stale & wanted
        # A masked cell's difference is NaN, which counts as settled.
        moved = fold_rows(jnp.add, (jnp.abs(backed_up - self.q) > self.rule.epsilon_a).astype(real_dtype())) > 0
        failed = working & moved & (self.sweeps >= self.rule.max_iterations)
        moved = stage(working & moved & ~failed)
        return replace(
            self,
            q=jnp.where(moved, backed_up, self.q),
            stale=jnp.where(working, moved, self.stale),
            sweeps=jnp.where(moved, self.sweeps + 1, 0),
            problems=self._noting({_UNSETTLED: failed}),
        )

    def settle(self) -> "Learner":
        """Lines 13 to 15."""
        return jax.lax.while_loop(lambda learner: learner.stale.any(), Learner.sweep, self)

    def _noting(self, new: dict[str, Array]) -> dict[str, Array]:
        return self.problems | {message: self.problems[message] | lanes for message, lanes in new.items()}
