"""Many runs of an optimistic agent on a model, as a job: its fast path.

Runs advance at their own pace. Each round, the lanes that can act take some turns, and then the
lanes whose values are stale take some sweeps. No lane waits for another's value iteration to end,
and the order of events within a lane is that of Algorithm 1.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.backend import ceil_div, nbytes, on_cpu, stage
from pacjax._base.checks import Fault
from pacjax._explore.learner import Learner, faults_of
from pacjax._explore.tabular import even_ties
from pacjax._explore.trial import AbstractRuns, Greedy, Outcome, Trial
from pacjax._explore.walk import Walk, Walker

if TYPE_CHECKING:
    from pacjax._explore.agent import AbstractOptimist

T = TypeVar("T")

_SWEEPS = 8
"""Sweeps in a round. The round's turns are chosen to cost about a quarter as much."""
_TURN_WORK = 1000
"""The cost of a turn, in the units of `sweep_work`."""
_SHARED_WORK = 2**15
"""In the same units, the work of a sweep over units that makes a group large enough."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """The runs are cut into `items` groups of `lanes`, which take up to `turns` turns in a round."""

    items: int
    lanes: int
    turns: int


class Lanes(NamedTuple):
    """What a group's runs have learnt, and where they are."""

    learner: Learner
    walk: Walk


class Stage(NamedTuple):
    """A group's state, when its work pauses."""

    lanes: Lanes
    reached: Int[Array, ""]
    """How many checkpoints all lanes have passed."""
    greedy: Greedy | None
    """For an MDP, with a row for each checkpoint."""
    past_q: Float[Array, "checkpoints N L"] | None
    """In its place, the action values at each."""


class Runs(AbstractRuns):
    """A trial's runs.

    Attributes:
        has_table: whether the agent has a value for each state and action, from which its policy follows.
        keeps_past: whether greedy policies are evaluated after the runs, and not at each checkpoint.
    """

    trial: Trial
    agent: "AbstractOptimist"
    has_table: bool = eqx.field(static=True)
    keeps_past: bool = eqx.field(static=True)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.agent.batch_shape

    def plan(self, streams: int) -> Plan:
        learner = eqx.filter_eval_shape(lambda: self.agent._learners(self.trial.problem, jnp.zeros(1, jnp.int32)))
        lanes = self.lanes_for(nbytes(learner), streams)
        if on_cpu() and not self.has_table:
            # One lane's units fill the vectors, and in a group all would repeat the work of each.
            lanes = min(lanes, max(1, _SHARED_WORK // learner.sweep_work))
        turns = _SWEEPS * learner.sweep_work // (4 * _TURN_WORK)
        return Plan(items=ceil_div(self.total_runs, lanes), lanes=lanes, turns=min(max(2, turns), 256))

    def begin(self, plan: Plan, index: Int[Array, ""]) -> Stage:
        trial = self.trial
        setting, run = self.numbers(plan, index)
        learner = self.agent._learners(trial.problem, setting)
        walk = Walker(trial.episodes, run.astype(jnp.uint32)).start()
        checkpoints = len(trial.checkpoints)
        return Stage(
            lanes=Lanes(learner, walk),
            reached=jnp.zeros((), jnp.int32),
            greedy=None if trial.mdp is None or self.keeps_past else Greedy.blank(checkpoints, plan.lanes),
            past_q=jnp.zeros((checkpoints, *learner.q.shape), learner.q.dtype) if self.keeps_past else None,
        )

    def advance(self, plan: Plan, index: Int[Array, ""], state: Stage, rounds: Int[Array, ""]) -> Stage:
        _, run = self.numbers(plan, index)
        walker = Walker(self.trial.episodes, run.astype(jnp.uint32))

        def unfinished(carry: tuple[Stage, Array]) -> Bool[Array, ""]:
            state, rounds_left = carry
            return (rounds_left > 0) & (state.reached < len(self.trial.checkpoints))

        def go_on(carry: tuple[Stage, Array]) -> tuple[Stage, Array]:
            return self._toward_checkpoint(plan, walker, *carry)

        state, _ = jax.lax.while_loop(unfinished, go_on, (state, rounds))
        return state

    def _toward_checkpoint(
        self, plan: Plan, walker: Walker, state: Stage, rounds: Int[Array, ""]
    ) -> tuple[Stage, Int[Array, ""]]:
        """Run until every lane is at the next checkpoint, or the rounds are spent. Also gives the rounds left."""
        leg = _Leg(
            walker=walker,
            last_episode=jnp.array(self.trial.checkpoints, jnp.int32)[state.reached],
            turns_between_plans=self.trial.episodes.agents * (self.trial.delay + 1),
            turns_in_a_round=plan.turns,
        )
        lanes, spent = _repeat(leg.one_round, leg.is_busy, state.lanes, most=rounds)
        arrived = ~leg.is_busy(lanes).any()
        state = self._noted(state._replace(lanes=lanes), arrived)
        # The exact values count as a round, so that many checkpoints in a row cannot hold off a pause.
        return state._replace(reached=state.reached + arrived.astype(jnp.int32)), rounds - spent - 1

    def _noted(self, state: Stage, arrived: Bool[Array, ""]) -> Stage:
        """Fill the row of the next checkpoint. If the lanes have not arrived, a later call replaces it."""
        learner = state.lanes.learner
        if state.past_q is not None:
            return state._replace(past_q=state.past_q.at[state.reached].set(learner.q))
        if state.greedy is None:
            return state
        row = jax.lax.cond(arrived, lambda: self._greedy(learner), lambda: Greedy.blank(len(learner.stale)))
        return state._replace(greedy=state.greedy.with_row(state.reached, row))

    def _greedy(self, learner: Learner) -> Greedy:
        assert self.trial.mdp is not None
        states = self.trial.mdp.num_states
        return self.trial.greedy(even_ties(learner.by_step(lambda learner: learner.space.in_states(learner, states))))

    def share_done(self, state: Stage) -> Float[Array, ""]:
        episodes = state.lanes.walk.episode.min() / self.trial.episodes.count
        # The last episode may be over while sweeps and exact values remain.
        return jnp.where(state.reached < len(self.trial.checkpoints), 0.999 * episodes, 1)

    def end(self, plan: Plan, state: Stage) -> tuple[Outcome, list[Fault]]:
        learner, walk = state.lanes
        faults = faults_of(walk.failures) + learner.faults()
        greedy_value = None
        if state.greedy is not None:
            greedy_value = state.greedy.value.T
            faults.append(state.greedy.fault())
        outcome = Outcome(
            scores=self.trial.scores(walk.scores),
            greedy_value=greedy_value,
            q=learner.space.table(learner.q),
            policy=None if self.has_table and learner.stages is None else learner.policy(),
            past_q=None if state.past_q is None else jax.vmap(learner.space.table, out_axes=1)(state.past_q),
        )
        return outcome, faults


@dataclasses.dataclass(frozen=True)
class _Leg:
    """The rounds that bring all lanes to the end of `last_episode`, with their values settled."""

    walker: Walker
    last_episode: Int[Array, ""]
    turns_between_plans: int
    turns_in_a_round: int

    def may_plan(self, walk: Walk) -> Bool[Array, " L"]:
        """Whether values are updated at this turn."""
        if self.turns_between_plans == 1:
            return jnp.ones(walk.clock.shape, bool)
        return walk.clock % self.turns_between_plans == 0

    def must_plan(self, lanes: Lanes) -> Bool[Array, " L"]:
        return lanes.learner.stale & self.may_plan(lanes.walk)

    def can_act(self, lanes: Lanes) -> Bool[Array, " L"]:
        return (lanes.walk.episode < self.last_episode) & ~lanes.learner.waiting & ~self.must_plan(lanes)

    def is_busy(self, lanes: Lanes) -> Bool[Array, " L"]:
        return (lanes.walk.episode < self.last_episode) | self.must_plan(lanes)

    def one_turn(self, lanes: Lanes) -> Lanes:
        return Lanes(*self.walker.turn(lanes.learner, lanes.walk, ready=stage(self.can_act(lanes))))

    def one_round(self, lanes: Lanes) -> Lanes:
        # On an accelerator each test of a loop is a round trip to the host, so it tests less often.
        stride = 1 if on_cpu() else _SWEEPS
        lanes, _ = _repeat(self.one_turn, self.can_act, lanes, most=self.turns_in_a_round, stride=stride)
        may_plan = self.may_plan(lanes.walk)

        def sweep(learner: Learner) -> Learner:
            return learner.sweep(may_plan)

        def needs_sweep(learner: Learner) -> Bool[Array, " L"]:
            return learner.stale & may_plan

        learner, _ = _repeat(sweep, needs_sweep, lanes.learner.commit(), most=_SWEEPS, stride=stride)
        return Lanes(learner, lanes.walk)


def _repeat(
    body: Callable[[T], T], wanted: Callable[[T], Array], first: T, *, most: Array | int, stride: int = 1
) -> tuple[T, Int[Array, ""]]:
    """Apply `body` until no lane wants it, or about `most` times, and count them. It must leave other lanes alone."""

    def goes_on(carry: tuple[T, Array]) -> Bool[Array, ""]:
        value, count = carry
        return (count < most) & wanted(value).any()

    def apply(carry: tuple[T, Array]) -> tuple[T, Array]:
        value, count = carry
        if stride == 1:
            return body(value), count + 1
        return jax.lax.fori_loop(0, stride, lambda _, value: body(value), value), count + stride

    return jax.lax.while_loop(goes_on, apply, (first, jnp.int32(0)))
