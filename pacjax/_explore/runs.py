"""Many runs of an agent on a model, as a job.

Runs advance at their own pace. Each round, the lanes that can act take some steps, and then the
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
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacjax._base.backend import ceil_div, even_size, nbytes, on_cpu, stage, take
from pacjax._base.checks import Fault, find, real_dtype
from pacjax._base.jobs import AbstractStagedJob
from pacjax._exact import chain
from pacjax._exact.value import from_start, unconverged
from pacjax._explore.agent import AbstractAgent, AbstractTabularAgent, Problem
from pacjax._explore.cells import Cells
from pacjax._explore.learner import Learner, Sample
from pacjax._explore.tabular import even_ties
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._sampling import scenarios
from pacjax._simulate import loop
from pacjax.policies._functions import Function

T = TypeVar("T")
_MAX_ITERATIONS = 100_000
_SWEEPS = 8
"""Sweeps in a round. The round's steps are chosen to cost about a quarter as much."""


class Walk(NamedTuple):
    """Where each lane is. Its C agents take turns, and a tick is one turn of each."""

    state: PyTree
    """Arrays of shape (C, L, ...)."""
    alive: Bool[Array, "C L"]
    clock: UInt32[Array, " L"]
    """Turns so far, which number the noise."""
    tick: Int[Array, " L"]
    """Ticks so far in this episode."""
    episode: Int[Array, " L"]
    weight: Float[Array, " L"]
    """The discount to the power of `tick`."""
    span: Float[Array, " L"]
    """The sum of the weights so far, this one included."""
    running: Float[Array, "3 L"]
    """This episode's discounted return, steps and cost, summed over the agents."""
    totals: Float[Array, "3 episodes L"]


@dataclasses.dataclass(frozen=True)
class Plan:
    items: int
    lanes: int
    steps: int


class Stage(NamedTuple):
    learner: Learner
    walk: Walk
    reached: Int[Array, ""]
    """How many checkpoints all lanes have passed."""
    greedy: tuple[Float[Array, "checkpoints L"], Bool[Array, "checkpoints L"]] | None
    """For an MDP, the greedy policy's value at each, and whether it converged."""


class Runs(AbstractStagedJob):
    model: AbstractModel
    agent: AbstractAgent
    problem: Problem
    key: PRNGKeyArray
    shortfall: Float[Array, "S A"] | None
    """V*(s) - Q*(s, a), for a tabular model."""
    runs: int = eqx.field(static=True)
    episode_length: int = eqx.field(static=True)
    checkpoints: tuple[int, ...] = eqx.field(static=True)
    agents: int = eqx.field(static=True)
    delay: int = eqx.field(static=True)

    @property
    def _count(self) -> int:
        return self.runs * math.prod(self.agent.batch_shape)

    @property
    def work(self) -> int:
        return 256 * self._count * self.checkpoints[-1] * self.episode_length * self.agents

    def plan(self, streams: int) -> Plan:
        learner = eqx.filter_eval_shape(lambda: self._learner(jnp.zeros(1, jnp.int32)))
        size = nbytes(learner)
        if on_cpu():
            most = min(max(32, min(256, 2**20 // size)), 2**28 // size)
            items = ceil_div(self._count, max(1, most))
            items = min(self._count, max(1, streams) * ceil_div(items, max(1, streams)))
            lanes = ceil_div(self._count, items)
            lanes = lanes if lanes < 8 else 8 * ceil_div(lanes, 8)
        else:
            lanes = even_size(self._count, 2**31 // size)
        steps = max(2, min(256, _SWEEPS * learner.space.sweep_work // 4000))
        return Plan(ceil_div(self._count, lanes), lanes, steps)

    def _learner(self, setting: Int[Array, " L"]) -> Learner:
        shape = self.agent.batch_shape
        agent = jax.tree.map(lambda x: jnp.broadcast_to(x, shape).ravel()[setting] if x.ndim else x, self.agent)
        return agent.learner(self.problem, len(setting))

    def _lanes(self, plan: Plan, index: Int[Array, ""]) -> tuple[Int[Array, " L"], "_Stepper"]:
        """Each lane's setting, and what moves the lanes."""
        setting, run = jnp.divmod(jnp.minimum(index * plan.lanes + jnp.arange(plan.lanes), self._count - 1), self.runs)
        seeds = scenarios.derive(scenarios.seed_of(self.key), scenarios.EXPLORATION, jnp.arange(2)).T
        return setting, _Stepper(self, seeds, run.astype(jnp.uint32))

    def begin(self, plan: Plan, index: Int[Array, ""]) -> Stage:
        (setting, stepper), shape = self._lanes(plan, index), (len(self.checkpoints), plan.lanes)
        greedy = (jnp.zeros(shape, real_dtype()), jnp.ones(shape, bool)) if isinstance(self.model, MDP) else None
        return Stage(self._learner(setting), stepper.start(), jnp.zeros((), jnp.int32), greedy)

    def advance(self, plan: Plan, index: Int[Array, ""], state: Stage, rounds: Int[Array, ""]) -> Stage:
        stepper, period = self._lanes(plan, index)[1], self.agents * (self.delay + 1)

        def planning(learner: Learner, walk: Walk) -> Array:
            return walk.clock % period == 0 if period > 1 else jnp.ones_like(learner.stale)

        def toward_checkpoint(outer: tuple[Array, Stage]) -> tuple[Array, Stage]:
            left, (learner, walk, reached, greedy) = outer
            last = jnp.array(self.checkpoints, jnp.int32)[reached]

            def ready(carry: tuple[Learner, Walk]) -> Array:
                learner, walk = carry
                return (walk.episode < last) & ~learner.waiting & ~(learner.stale & planning(learner, walk))

            def busy(carry: tuple[Learner, Walk]) -> Array:
                return ((carry[1].episode < last) | carry[0].stale & planning(*carry)).any()

            def one_round(inner: tuple[Array, tuple[Learner, Walk]]) -> tuple[Array, tuple[Learner, Walk]]:
                learner, walk = _repeat(lambda c: stepper.step(*c, stage(ready(c))), ready, plan.steps, inner[1])
                learner = learner.commit()
                wanted = planning(learner, walk)
                learner = _repeat(lambda x: x.sweep(wanted), lambda x: x.stale & wanted, _SWEEPS, learner)
                return inner[0] - 1, (learner, walk)

            left, carry = jax.lax.while_loop(lambda c: (c[0] > 0) & busy(c[1]), one_round, (left, (learner, walk)))
            there = ~busy(carry)
            if (kept := greedy) is not None:
                now = jax.lax.cond(there, lambda: self._greedy_value(carry[0]), lambda: (kept[0][0], kept[1][0]))
                greedy = jax.tree.map(lambda all_, one: all_.at[reached].set(one), kept, now)
            return left - 1, Stage(*carry, reached + there.astype(jnp.int32), greedy)

        def unfinished(outer: tuple[Array, Stage]) -> Array:
            return (outer[0] > 0) & (outer[1].reached < len(self.checkpoints))

        return jax.lax.while_loop(unfinished, toward_checkpoint, (rounds, state))[1]

    def share_done(self, state: Stage) -> Float[Array, ""]:
        episodes = state.walk.episode.min() / self.checkpoints[-1]
        return jnp.where(state.reached < len(self.checkpoints), 0.999 * episodes, 1)

    def end(self, plan: Plan, state: Stage) -> PyTree:
        learner, walk, _, greedy = state
        faults = learner.faults()
        if greedy is not None:
            faults.append(find(~greedy[1].all(), unconverged(_MAX_ITERATIONS)))
        policy = None if isinstance(self.agent, AbstractTabularAgent) else learner.space.greedy(learner)
        results = jnp.moveaxis(walk.totals, -1, 0), greedy and greedy[0].T, learner.space.table(learner.q), policy
        return results, faults

    def _greedy_value(self, learner: Learner) -> tuple[Float[Array, " L"], Bool[Array, " L"]]:
        assert isinstance(self.model, MDP)
        states = jnp.arange(self.model.num_states, dtype=jnp.int32)[:, None] + 0 * learner.sweeps
        q = jax.vmap(lambda state: learner.space.action_values(learner, state))(states).transpose(2, 0, 1)
        values, converged = chain.values(chain.PolicyChain(self.model, even_ties(q)), _MAX_ITERATIONS)
        return from_start(self.model, values), converged

    def finish(self, plan: Plan, items: PyTree) -> tuple[PyTree, list[Fault]]:
        def by_run(x: Array) -> Array:
            return jax.lax.collapse(x, 0, 2)[: self._count].reshape(*self.agent.batch_shape, self.runs, *x.shape[2:])

        (totals, greedy, q, policy), faults = jax.tree.map(by_run, items[0]), items[1]
        returns, steps, cost = jnp.unstack(totals / self.agents, axis=-2)
        cost = None if self.shortfall is None else cost
        return (returns, steps, cost, greedy, q, policy), [fault.first(0) for fault in faults]


def _repeat(body: Callable[[T], T], wanted: Callable[[T], Array], most: int, carry: T) -> T:
    """Apply `body` about `most` times, or until no lane wants it. It must leave the other lanes alone."""
    stride = 1 if on_cpu() else _SWEEPS  # on an accelerator each test is a round trip to the host

    def go(state: tuple[Array, T]) -> tuple[Array, T]:
        return state[0] + stride, jax.lax.fori_loop(0, stride, lambda _, x: body(x), state[1])

    return jax.lax.while_loop(lambda s: (s[0] < most) & wanted(s[1]).any(), go, (jnp.int32(0), carry))[1]


class _Stepper(NamedTuple):
    job: Runs
    seeds: UInt32[Array, "2 2"]
    """For steps, and for first states."""
    run: UInt32[Array, " L"]

    def first_states(self, clock: UInt32[Array, " L"]) -> PyTree:
        model, turns = self.job.model, jnp.arange(self.job.agents, dtype=jnp.uint32)[:, None]
        noise = scenarios.noise(self.seeds[1], self.run[None], clock + turns, 0, model.init_draws)[1]
        return jax.tree.map(
            lambda x, like: x.astype(like.dtype), jax.vmap(jax.vmap(model.init, 1), 1)(noise), self.like
        )

    @property
    def like(self) -> PyTree:
        return example_state(self.job.model)

    def start(self) -> Walk:
        count, one = jnp.zeros(len(self.run), jnp.int32), jnp.ones(len(self.run), real_dtype())
        clock, alive = count.astype(jnp.uint32), jnp.ones((self.job.agents, len(one)), bool)
        totals = jnp.zeros((3, self.job.checkpoints[-1], len(one)), real_dtype())
        return Walk(self.first_states(clock), alive, clock, count, count, one, one, totals[:, 0], totals)

    def step(self, learner: Learner, walk: Walk, ready: Bool[Array, " L"]) -> tuple[Learner, Walk]:
        """One turn in each `ready` lane."""
        job, model, lanes = self.job, self.job.model, jnp.arange(len(ready))
        turn = (walk.clock % job.agents).astype(jnp.int32)
        state, alive = jax.tree.map(lambda x: x[0] if job.agents == 1 else x[turn, lanes], (walk.state, walk.alive))
        acts = ready & alive
        tie_noise, noise = scenarios.noise(self.seeds[0], self.run, walk.clock, 1, model.draws)
        observation = jax.vmap(model.observe)(state)
        action = learner.choose(observation, tie_noise[0])
        step = stage(jax.vmap(model.step, (0, 0, 1))(state, action, noise))
        done = jnp.zeros_like(acts) if step.done is None else step.done
        sample = Sample(observation, action, model.sign * step.reward, jax.vmap(model.observe)(step.state), done)

        shortfall = 0 if job.shortfall is None else take(job.shortfall, state * job.shortfall.shape[1] + action)
        gains = jnp.stack([walk.weight * step.reward, jnp.ones_like(walk.weight), walk.span * shortfall])
        running = walk.running + jnp.where(acts, gains, 0)
        mine = acts & (jnp.arange(job.agents)[:, None] == turn)
        states, alive = (
            _where(mine, jax.tree.map(lambda x: x[None], step.state), walk.state),
            walk.alive & ~(mine & done),
        )

        clock, ticked = walk.clock + ready.astype(jnp.uint32), ready & (turn == job.agents - 1)
        tick, weight = (
            walk.tick + ticked.astype(jnp.int32),
            jnp.where(ticked, walk.weight * model.discount, walk.weight),
        )
        ended = stage(ticked & ((tick == job.episode_length) | ~alive.any(0)))
        walk = Walk(
            state=_where(ended[None], self.first_states(clock), states),
            alive=alive | ended,
            clock=clock,
            tick=jnp.where(ended, 0, tick),
            episode=walk.episode + ended.astype(jnp.int32),
            weight=jnp.where(ended, 1, weight),
            span=jnp.where(ended, 1, jnp.where(ticked, walk.span + weight, walk.span)),
            running=jnp.where(ended, 0, running),
            totals=Cells(walk.totals, jnp.where(ended, walk.episode, job.checkpoints[-1])).set(running),
        )
        return learner.record(sample, acts), walk


def _where(flags: Bool[Array, "C L"], new: PyTree, old: PyTree) -> PyTree:
    def pick(x: Array, y: Array) -> Array:
        return jnp.where(flags.reshape(*flags.shape, *(1,) * (y.ndim - 2)), x.astype(y.dtype), y)

    return jax.tree.map(pick, new, old)


def example_state(model: AbstractModel) -> PyTree:
    """A first state, with types wide enough for later ones."""
    blank = jnp.zeros(0, jnp.uint32), jnp.zeros(model.init_draws, jnp.uint32)
    return loop.start(model, True, Function(lambda observation: jnp.int32(0)), blank).state
