"""Algorithm 1 of Pazis, Parr and How, for many independent learners at once.

The algorithm is split into three parts that a lane can wait between: `record` a sample, `commit` a
finished batch, and `sweep` the optimistic backup until it has settled.

Two things go beyond the paper. With a discount of 1 there are values for each step of an episode, which one backward
induction over the same samples gives. And an action may be held for several steps, which then make one sample.
"""

import abc
import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from pacjax._base.backend import fold_rows, on_cpu, stage
from pacjax._base.checks import Fault, find, real_dtype
from pacjax._explore.cells import Cells
from pacjax._explore.episodes import NOT_FINITE
from pacjax._explore.holding import Held
from pacjax._explore.rule import PLAIN_SUM_UP_TO, Rule, Slot
from pacjax._stats.median import median
from pacjax._stats.moments import compensated_add
from pacjax.policies._combined import NonStationary
from pacjax.policies._interface import AbstractPolicy, is_shared

T = TypeVar("T")

_FEW_ACTIONS = 12
_UNSETTLED = "Value iteration did not reach epsilon_a within max_iterations sweeps."

Failures = dict[str, Bool[Array, " L"]]
"""For each error message, the lanes that it applies to."""


class Sample(NamedTuple):
    """One transition in each lane. Lanes are the first axis of every array."""

    observation: PyTree
    action: Int[Array, " L"]
    reward: Float[Array, " L"]
    next_observation: PyTree
    done: Bool[Array, " L"]
    step: Int[Array, " L"] | None = None
    """Its number within the episode, for a learner that `counts_steps`."""


class AbstractSpace(eqx.Module):
    """How N cells stand for states and actions, and where the samples in each cell led."""

    calls_users_code: eqx.AbstractClassVar[bool]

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

    @property
    @abc.abstractmethod
    def messages(self) -> tuple[str, ...]:
        """The failures that `place` may report."""

    @abc.abstractmethod
    def action_values(
        self, learner: "Learner", observation: PyTree, stage: Int[Array, " L"] | None = None
    ) -> Float[Array, "A L"]:
        """Each lane's values at its own observation: those of `learner.q`, or of one of `learner.stages`."""

    @abc.abstractmethod
    def in_states(self, learner: "Learner", states: int) -> Float[Array, "L S A"]:
        """The values at each observation, where those are the integers below `states`."""

    @abc.abstractmethod
    def check_layout(self, observations: PyTree) -> None:
        """Raise if a batch of a user's observations has the wrong type or shape."""

    @abc.abstractmethod
    def faults_at(self, learner: "Learner", observation: PyTree) -> list[Fault]:
        """What keeps any lane from acting at its observation."""

    @abc.abstractmethod
    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "M L"], Failures]:
        """The space with room for the sample, the cells that it falls in (padded with N), and what is wrong with it."""

    @abc.abstractmethod
    def remember(self, learner: "Learner", sample: Sample, cell: Int[Array, "M L"], slot: Slot) -> Self:
        """Add the sample's successor to the batch being collected."""

    @abc.abstractmethod
    def activate(self, learner: "Learner", cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        """Put a cell's batch to use, with this weight on each sample. `learner.used` is already updated."""

    @abc.abstractmethod
    def look_ahead(self, learner: "Learner") -> Float[Array, "k_m N L"]:
        """Each block's mean of the discounted value of its successors."""

    @abc.abstractmethod
    def table(self, by_cell: Array) -> Array:
        """An array of shape (N, L) as users see it, with lanes first."""

    @abc.abstractmethod
    def greedy(self, learner: "Learner") -> AbstractPolicy:
        """Each lane's greedy policy for `learner.q`, which splits ties evenly."""


class Learner(eqx.Module):
    """L learners over N cells.

    Attributes:
        q: the optimistic values; with `stages`, the first of them.
        stages: with a discount of 1, the values at each of an episode's H choices of an action.
        held: the action under way, if actions are held.
        used: |u|, the number of samples behind each value.
        collected: the number in the batch being collected.
        sums: the reward sums of that batch's blocks.
        lost: what rounding has taken from `sums`, where blocks are long enough for it to matter.
        base: each block's mean reward plus the bonus; `q_max` before the first batch.
        due: cells whose batch is complete, padded with N.
        stale: whether `q` may be unsettled.
        sweeps: sweeps since it last was settled.
        failures: what has gone wrong so far.
    """

    rule: Rule
    space: AbstractSpace
    q: Float[Array, "N L"]
    stages: Float[Array, "H N L"] | None
    held: Held | None
    used: Int[Array, "N L"]
    collected: Int[Array, "N L"]
    sums: Float[Array, "k_m N L"]
    lost: Float[Array, "k_m N L"] | None
    base: Float[Array, "k_m N L"]
    due: Int[Array, "M L"]
    stale: Bool[Array, " L"]
    sweeps: Int[Array, " L"]
    failures: Failures

    @classmethod
    def start(cls, rule: Rule, space: AbstractSpace, lanes: int, *, stages: int | None, held: Held | None) -> "Learner":
        """Learners that have seen no sample."""
        cells = len(space.exists)
        q = jnp.where(space.exists[:, None], jnp.broadcast_to(rule.q_max, (cells, lanes)), -jnp.inf)
        sums = jnp.zeros((rule.k_m, cells, lanes), real_dtype())
        return cls(
            rule=rule,
            space=space,
            q=q,
            stages=None if stages is None else jnp.broadcast_to(q, (stages, cells, lanes)),
            held=held,
            used=jnp.zeros((cells, lanes), jnp.int32),
            collected=jnp.zeros((cells, lanes), jnp.int32),
            sums=sums,
            lost=sums if rule.depth > PLAIN_SUM_UP_TO else None,
            base=sums + q,
            due=jnp.full((space.overlap, lanes), cells, jnp.int32),
            stale=jnp.zeros(lanes, bool),
            sweeps=jnp.zeros(lanes, jnp.int32),
            failures=dict.fromkeys((NOT_FINITE, _UNSETTLED, *space.messages), jnp.zeros(lanes, bool)),
        )

    @property
    def no_cell(self) -> int:
        """N, the index that stands for no cell."""
        return len(self.q)

    @property
    def waiting(self) -> Bool[Array, " L"]:
        """Whether a lane must `commit` before it records again."""
        return self.due.min(0) < self.no_cell

    @property
    def hold(self) -> int:
        """The steps for which an action is held."""
        return 1 if self.held is None else self.held.steps

    @property
    def counts_steps(self) -> bool:
        """Whether what it does depends on the step within the episode."""
        return self.stages is not None or self.held is not None

    @property
    def sweep_work(self) -> int:
        """The rough cost of `sweep` for one lane, in vectorised multiplications."""
        return self.space.sweep_work * (1 if self.stages is None else len(self.stages))

    def faults(self) -> list[Fault]:
        """What has gone wrong in any lane."""
        return faults_of(self.failures)

    def policy(self) -> AbstractPolicy:
        """Each lane's greedy policy, which splits ties evenly. It chooses at every step, and holds no action."""
        greedy = self.by_step(self.space.greedy)
        return greedy if self.stages is None else NonStationary(greedy)

    def by_step(self, view: Callable[["Learner"], T]) -> T:
        """A view of `q` with lanes first. With `stages`, that of each step's values, along a second axis."""
        first = view(self)
        if self.stages is None:
            return first
        axes = jax.tree.map(lambda node: None if is_shared(node) else 1, first, is_leaf=is_shared)
        return jax.vmap(lambda q: view(replace(self, q=q)), out_axes=axes)(jnp.repeat(self.stages, self.hold, 0))

    def choose(self, observation: PyTree, step: Int[Array, " L"] | None, bits: UInt32[Array, " L"]) -> Int[Array, " L"]:
        """A greedy action, drawn uniformly from the ties. It is A, which is no action, if a value is NaN."""

        def greedy() -> Int[Array, " L"]:
            stage = None if self.stages is None or step is None else step // self.hold
            return _one_of_the_best(self.space.action_values(self, observation, stage), bits)

        held = self.held
        if held is None or step is None:
            return greedy()
        begins = held.begins(step)
        return jnp.where(begins, jax.lax.cond(begins.any(), greedy, lambda: held.action), held.action)

    def record(self, sample: Sample, valid: Bool[Array, " L"]) -> "Learner":
        """Take in one step in the `valid` lanes, none of which may be `waiting`."""
        if self.held is None or sample.step is None:
            return self._collect(sample, valid)
        held = self.held.after(sample.observation, sample.action, sample.reward, sample.step, valid)
        whole = Sample(held.observation, held.action, held.reward, sample.next_observation, sample.done)
        is_whole = valid & (sample.done | held.ends(sample.step))
        return if_any(is_whole, lambda learner: learner._collect(whole, is_whole), replace(self, held=held))

    def _collect(self, sample: Sample, valid: Bool[Array, " L"]) -> "Learner":
        """Lines 7 and 8."""
        space, cell, failures = self.space.place(sample, valid)
        is_finite = jnp.isfinite(sample.reward)
        used = Cells(self.used, cell).get()
        cell = stage(jnp.where((used < self.rule.k) & is_finite, cell, self.no_cell))
        placed = replace(self, space=space, failures=noting(self.failures, failures | {NOT_FINITE: ~is_finite}, valid))
        # Once an agent has learnt, it keeps to cells that are full.
        return if_any(cell < self.no_cell, lambda learner: learner._add(sample, cell, used), placed)

    def _add(self, sample: Sample, cell: Int[Array, "M L"], used: Int[Array, "M L"]) -> "Learner":
        """Add the sample to the batches of these cells."""
        collected = Cells(self.collected, cell).get()
        slot = self.rule.slot(used, collected)
        sums, lost = self._with_reward(sample.reward, cell, slot.block)
        completes_batch = (cell < self.no_cell) & (collected + 1 == self.rule.next_batch(used))
        return replace(
            self,
            space=self.space.remember(self, sample, cell, slot),
            collected=Cells(self.collected, cell).add(1),
            sums=sums,
            lost=lost,
            due=jnp.where(completes_batch, cell, self.due),
        )

    def _with_reward(
        self, reward: Float[Array, " L"], cell: Int[Array, "M L"], block: Int[Array, "M L"]
    ) -> tuple[Float[Array, "k_m N L"], Float[Array, "k_m N L"] | None]:
        """`sums` and `lost`, with the reward added to one block of these cells."""
        sums = Cells(self.sums, cell, block)
        if self.lost is None:
            return sums.add(reward), None
        lost = Cells(self.lost, cell, block)
        new_sum, new_lost = stage(compensated_add(sums.get(), lost.get(), reward))
        return sums.set(new_sum), lost.set(new_lost)

    def commit(self) -> "Learner":
        """Lines 9 to 12, for every batch that is complete."""
        return jax.lax.while_loop(lambda learner: learner.waiting.any(), Learner._commit_one, self)

    def _commit_one(self) -> "Learner":
        """Put the first due cell of each lane to use."""
        rule = self.rule
        cell = self.due.min(0)
        size = Cells(self.collected, cell).get()
        share_of_block = rule.k_m / size.astype(real_dtype())
        base = Cells(self.sums, cell).get() * share_of_block + rule.bonus(size)
        after = replace(
            self,
            used=Cells(self.used, cell).set(size),
            base=Cells(self.base, cell).set(base),
            due=jnp.where(self.due == cell, self.no_cell, self.due),
            stale=self.stale | self.waiting,
        )
        if rule.fresh:
            after = replace(
                after,
                collected=Cells(self.collected, cell).set(0),
                sums=Cells(self.sums, cell).set(0),
                lost=None if self.lost is None else Cells(self.lost, cell).set(0),
            )
        return replace(after, space=self.space.activate(after, cell, rule.discount * share_of_block))

    def backup(self) -> Float[Array, "N L"]:
        """Lines 18 to 28: `min(q_max, bonus + median over blocks of mean(r + discount * max_a q(s', a)))`."""
        return self._value_of(self.space.look_ahead(self))

    def _value_of(self, later: Float[Array, "k_m N L"]) -> Float[Array, "N L"]:
        values = median(self.base + later)
        if not self.rule.capped:
            return values
        # `minimum` is slower, because it passes NaN on.
        return jnp.where(values < self.rule.q_max, values, self.rule.q_max)

    def sweep(self, wanted: Bool[Array, " L"] | bool = True) -> "Learner":
        """One turn of lines 13 to 15, in the stale lanes that are `wanted`."""
        working = self.stale & wanted
        if self.stages is not None:
            return self._induced(self.stages, working)
        backed_up = stage(self.backup())
        # A masked cell's difference is NaN, which counts as settled.
        cell_moves = jnp.abs(backed_up - self.q) > self.rule.epsilon_a
        # A sum of floats vectorises, where `any` does not.
        lane_moves = working & (fold_rows(jnp.add, cell_moves.astype(real_dtype())) > 0)
        failed = lane_moves & (self.sweeps >= self.rule.max_iterations)
        goes_on = stage(lane_moves & ~failed)
        return replace(
            self,
            q=jnp.where(goes_on, backed_up, self.q),
            stale=jnp.where(working, goes_on, self.stale),
            sweeps=jnp.where(goes_on, self.sweeps + 1, 0),
            failures=noting(self.failures, {_UNSETTLED: failed}),
        )

    def _induced(self, stages: Float[Array, "H N L"], working: Bool[Array, " L"]) -> "Learner":
        """One backup for each stage, from the last to the first, which settles them all."""
        last = len(stages) - 1

        def back(done: Int[Array, ""], learner: Learner) -> Learner:
            assert learner.stages is not None
            later = jnp.where(done > 0, learner.space.look_ahead(learner), 0)
            q = stage(jnp.where(working, learner._value_of(later), learner.stages[last - done]))
            return replace(learner, q=q, stages=learner.stages.at[last - done].set(q))

        return jax.lax.fori_loop(0, len(stages), back, replace(self, stale=self.stale & ~working))

    def settle(self) -> "Learner":
        """Lines 13 to 15."""
        return jax.lax.while_loop(lambda learner: learner.stale.any(), Learner.sweep, self)


def _one_of_the_best(values: Float[Array, "A L"], bits: UInt32[Array, " L"]) -> Int[Array, " L"]:
    is_best = (values == fold_rows(jnp.maximum, values)).astype(jnp.uint32)
    # There are at most 2^16 actions, so the product with 16 random bits cannot overflow.
    rank = ((bits >> 16) * fold_rows(jnp.add, is_best)) >> 16
    if len(values) > _FEW_ACTIONS:
        return stage(fold_rows(jnp.add, (jnp.cumsum(is_best, 0, jnp.uint32) <= rank).astype(jnp.int32)))
    # The same in one loop, where `cumsum` would take three.
    comes_before = [(best_so_far <= rank).astype(jnp.int32) for best_so_far in itertools.accumulate(is_best)]
    return stage(functools.reduce(jnp.add, comes_before))


def if_any(flags: Bool[Array, "..."], change: Callable[[T], T], value: T) -> T:
    """`change(value)`, which must change nothing where no flag is set. A CPU then skips it."""
    if not on_cpu():
        return change(value)

    def is_due(carry: tuple[T, Array]) -> Bool[Array, ""]:
        _, due = carry
        return due

    def once(carry: tuple[T, Array]) -> tuple[T, Array]:
        value, _ = carry
        return change(value), jnp.asarray(False)

    # A loop updates its tables in place, which XLA does not promise of a `cond`.
    value, _ = jax.lax.while_loop(is_due, once, (value, flags.any()))
    return value


def noting(known: Failures, new: Failures, counts: Bool[Array, " L"] | bool = True) -> Failures:
    """The `known` failures, and the `new` ones in the lanes where they count."""
    return known | {message: known[message] | (lanes & counts) for message, lanes in new.items()}


def faults_of(failures: Failures) -> list[Fault]:
    """One fault for each message, found if any lane has failed so."""
    return [find(lanes.any(), message) for message, lanes in failures.items()]
