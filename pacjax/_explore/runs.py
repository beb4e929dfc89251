"""Many runs of an agent on a model, as a job.

Runs advance at their own pace. Each round, the lanes that can act take some turns, and then the
lanes whose values are stale take some sweeps. No lane waits for another's value iteration to end,
and the order of events within a lane is that of Algorithm 1.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.backend import ceil_div, even_size, nbytes, on_cpu, stage
from pacjax._base.checks import Fault, find, real_dtype
from pacjax._base.jobs import AbstractStagedJob
from pacjax._exact.value import MAX_ITERATIONS, start_values, unconverged
from pacjax._explore.agent import AbstractAgent, AbstractTabularAgent, learners
from pacjax._explore.learner import Learner, faults_of
from pacjax._explore.problem import Problem
from pacjax._explore.tabular import even_ties
from pacjax._explore.walk import Episodes, Scores, Walk, Walker
from pacjax._models.mdp import MDP
from pacjax.policies._interface import AbstractPolicy, is_shared

T = TypeVar("T")

_SWEEPS = 8
"""Sweeps in a round. The round's turns are chosen to cost about a quarter as much."""
_TURN_WORK = 1000
"""The cost of a turn, in the units of `sweep_work`."""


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


class Greedy(NamedTuple):
    """The exact values of greedy policies, and whether each converged."""

    value: Float[Array, "... L"]
    converged: Bool[Array, "... L"]


class Stage(NamedTuple):
    """A group's state, when its work pauses."""

    lanes: Lanes
    reached: Int[Array, ""]
    """How many checkpoints all lanes have passed."""
    greedy: Greedy | None
    """For an MDP, with a row for each checkpoint."""


class Outcome(NamedTuple):
    """What runs leave behind. The first axes run over them."""

    scores: Scores
    """Of each episode, for one agent."""
    greedy_value: Float[Array, "... checkpoints"] | None
    q: Float[Array, "..."]
    unit_policy: AbstractPolicy | None


class Runs(AbstractStagedJob):
    """`runs` runs for each member of the agent's sweep.

    Attributes:
        mdp: the model's tables, if it is an MDP.
        checkpoints: the episodes after which to compute the greedy policy's value.
        delay: how many further ticks pass between updates of the values.
    """

    episodes: Episodes
    agent: AbstractAgent
    problem: Problem
    mdp: MDP | None
    runs: int = eqx.field(static=True)
    checkpoints: tuple[int, ...] = eqx.field(static=True)
    delay: int = eqx.field(static=True)

    @property
    def _total_runs(self) -> int:
        return self.runs * math.prod(self.agent.batch_shape)

    @property
    def work(self) -> int:
        transitions_in_a_turn = 256
        turns = self.episodes.count * self.episodes.length * self.episodes.agents
        return transitions_in_a_turn * turns * self._total_runs

    def plan(self, streams: int) -> Plan:
        learner = eqx.filter_eval_shape(lambda: learners(self.agent, self.problem, jnp.zeros(1, jnp.int32)))
        if on_cpu():
            lanes = _lanes_on_cpu(self._total_runs, nbytes(learner), max(1, streams))
        else:
            lanes = even_size(self._total_runs, 2**31 // nbytes(learner))
        turns = _SWEEPS * learner.space.sweep_work // (4 * _TURN_WORK)
        return Plan(items=ceil_div(self._total_runs, lanes), lanes=lanes, turns=min(max(2, turns), 256))

    def _numbers(self, plan: Plan, index: Int[Array, ""]) -> Int[Array, " L"]:
        """Each lane's number, `setting * runs + run`. Lanes to spare repeat the last."""
        return jnp.minimum(index * plan.lanes + jnp.arange(plan.lanes), self._total_runs - 1)

    def begin(self, plan: Plan, index: Int[Array, ""]) -> Stage:
        setting, run = jnp.divmod(self._numbers(plan, index), self.runs)
        lanes = Lanes(learners(self.agent, self.problem, setting), Walker.of_runs(self.episodes, run).start())
        greedy = None if self.mdp is None else _blank_greedy(len(self.checkpoints), plan.lanes)
        return Stage(lanes, reached=jnp.zeros((), jnp.int32), greedy=greedy)

    def advance(self, plan: Plan, index: Int[Array, ""], state: Stage, rounds: Int[Array, ""]) -> Stage:
        walker = Walker.of_runs(self.episodes, self._numbers(plan, index) % self.runs)

        def unfinished(carry: tuple[Stage, Array]) -> Bool[Array, ""]:
            state, rounds_left = carry
            return (rounds_left > 0) & (state.reached < len(self.checkpoints))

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
            last_episode=jnp.array(self.checkpoints, jnp.int32)[state.reached],
            turns_between_plans=self.episodes.agents * (self.delay + 1),
            turns_in_a_round=plan.turns,
        )
        lanes, spent = _repeat(leg.one_round, leg.is_busy, state.lanes, most=rounds)
        arrived = ~leg.is_busy(lanes).any()
        greedy = state.greedy
        if greedy is not None:
            # Short of the checkpoint its row gets a blank, which a later call replaces.
            row = jax.lax.cond(arrived, lambda: self._greedy(lanes.learner), lambda: _blank_greedy(plan.lanes))
            greedy = jax.tree.map(lambda table, new: table.at[state.reached].set(new), greedy, row)
        # The exact values count as a round, so that many checkpoints in a row cannot hold off a pause.
        return Stage(lanes, state.reached + arrived.astype(jnp.int32), greedy), rounds - spent - 1

    def _greedy(self, learner: Learner) -> Greedy:
        assert self.mdp is not None

        def values_in(state: Int[Array, ""]) -> Float[Array, "L A"]:
            return learner.space.action_values(learner, jnp.full(learner.stale.shape, state)).T

        q = jax.vmap(values_in, out_axes=1)(jnp.arange(self.mdp.num_states, dtype=jnp.int32))
        value, converged = start_values(self.mdp, self.episodes.objective, even_ties(q), MAX_ITERATIONS)
        return Greedy(value, jnp.asarray(converged))

    def share_done(self, state: Stage) -> Float[Array, ""]:
        episodes = state.lanes.walk.episode.min() / self.episodes.count
        # The last episode may be over while sweeps and exact values remain.
        return jnp.where(state.reached < len(self.checkpoints), 0.999 * episodes, 1)

    def end(self, plan: Plan, state: Stage) -> tuple[Outcome, list[Fault]]:
        learner, walk = state.lanes
        faults = faults_of(walk.failures) + learner.faults()
        greedy_value = None
        if state.greedy is not None:
            greedy_value = state.greedy.value.T
            faults.append(find(~state.greedy.converged.all(), unconverged(MAX_ITERATIONS)))
        outcome = Outcome(
            scores=Scores(*(table.T / self.episodes.agents for table in walk.scores)),
            greedy_value=greedy_value,
            q=learner.space.table(learner.q),
            # A table's policy follows from its values.
            unit_policy=None if isinstance(self.agent, AbstractTabularAgent) else learner.space.greedy(learner),
        )
        return outcome, faults

    def finish(self, plan: Plan, items: PyTree) -> tuple[Outcome, list[Fault]]:
        outcomes, faults = items

        def by_run(node: PyTree) -> PyTree:
            """From the axes (item, lane) to (*sweep, run). What lanes share is the same in every item."""
            if is_shared(node):
                return jax.tree.map(lambda x: x[0], node)
            in_order = jax.lax.collapse(node, 0, 2)[: self._total_runs]
            return in_order.reshape(*self.agent.batch_shape, self.runs, *node.shape[2:])

        return jax.tree.map(by_run, outcomes, is_leaf=is_shared), [fault.first(0) for fault in faults]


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
        return jax.lax.fori_loop(0, stride, lambda _, value: body(value), value), count + stride

    return jax.lax.while_loop(goes_on, apply, (first, jnp.int32(0)))


def _blank_greedy(*shape: int) -> Greedy:
    return Greedy(value=jnp.zeros(shape, real_dtype()), converged=jnp.ones(shape, bool))


def _lanes_on_cpu(runs: int, bytes_a_lane: int, streams: int) -> int:
    """Enough lanes to fill vectors, few enough to stay in the cache, and as many groups for every stream."""
    in_cache = min(max(32, 2**20 // bytes_a_lane), 256)
    in_memory = max(1, 2**28 // bytes_a_lane)
    groups = ceil_div(runs, min(in_cache, in_memory))
    groups = min(runs, streams * ceil_div(groups, streams))
    lanes = ceil_div(runs, groups)
    vector = 8
    return lanes if lanes < vector else vector * ceil_div(lanes, vector)
