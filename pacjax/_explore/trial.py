"""What `explore` asks of an agent, and what every job that answers has in common."""

import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.backend import ceil_div, even_size, on_cpu
from pacjax._base.checks import Fault, find, real_dtype
from pacjax._base.jobs import AbstractStagedJob
from pacjax._exact.chain import PolicyChain, from_start
from pacjax._exact.evaluation import Chains
from pacjax._exact.evaluators import evaluator_for
from pacjax._exact.value import MAX_ITERATIONS, unconverged
from pacjax._explore.episodes import Episodes, Scores
from pacjax._explore.problem import Problem
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import Discount
from pacjax.policies._interface import is_shared


class Greedy(NamedTuple):
    """The exact values of greedy policies, and whether each converged."""

    value: Float[Array, "... L"]
    converged: Bool[Array, "... L"]

    @classmethod
    def blank(cls, *shape: int) -> "Greedy":
        return cls(value=jnp.zeros(shape, real_dtype()), converged=jnp.ones(shape, bool))

    def with_row(self, index: Int[Array, ""], row: "Greedy") -> "Greedy":
        return jax.tree.map(lambda table, new: table.at[index].set(new), self, row)

    def fault(self) -> Fault:
        return find(~self.converged.all(), unconverged(MAX_ITERATIONS))


class Outcome(NamedTuple):
    """What runs leave behind. The first axes run over them."""

    scores: Scores
    """Of each episode, for one agent."""
    greedy_value: Float[Array, "... checkpoints"] | None
    q: Float[Array, "..."] | None = None
    policy: PyTree = None
    """The last one, unless it is greedy in `q`."""
    state: PyTree = None
    past_q: Float[Array, "... checkpoints S A"] | None = None
    """In place of `greedy_value`, the action values from which it follows."""


class Trial(eqx.Module):
    """The runs that one agent is to make.

    Attributes:
        mdp: the model's tables, if it is an MDP.
        runs: their number, for each member of the agent's sweep.
        checkpoints: the episodes after which to compute the greedy policy's value.
        delay: how many further ticks pass between updates of the values.
    """

    episodes: Episodes
    problem: Problem
    mdp: MDP | None
    runs: int = eqx.field(static=True)
    checkpoints: tuple[int, ...] = eqx.field(static=True)
    delay: int = eqx.field(static=True)

    def greedy(self, probabilities: Float[Array, "L *steps S A"]) -> Greedy:
        """The exact values of some tables. With a table for each step, the last serves from then on."""
        mdp = self.mdp
        assert mdp is not None
        stages = probabilities.reshape(len(probabilities), -1, mdp.num_states, mdp.num_actions)
        last = stages.shape[1] - 1

        def chain_at(t: Int[Array, ""] | int, reward: Float[Array, "S A"], discount: Discount) -> PolicyChain:
            return PolicyChain(mdp, stages[:, jnp.minimum(t, last) if last else 0], reward, discount)

        evaluator = evaluator_for(self.episodes.objective, None, MAX_ITERATIONS)
        values, converged = Chains(chain_at, settled=last).values(evaluator, mdp.expected_reward)
        return Greedy(from_start(mdp, values), jnp.asarray(converged))

    def scores(self, table: Float[Array, "scores episodes L"]) -> Scores:
        """A loop's stacked scores, as an `Outcome` has them."""
        return self.episodes.unstacked(table.mT / self.episodes.agents)


class AbstractRuns(AbstractStagedJob):
    """A trial's runs for each member of a sweep, in items of `plan.lanes`. `end` gives an `Outcome` and its faults."""

    trial: eqx.AbstractVar[Trial]
    batch_shape: eqx.AbstractVar[tuple[int, ...]]
    finishes_on_host: ClassVar[bool] = True

    @property
    def total_runs(self) -> int:
        return self.trial.runs * math.prod(self.batch_shape)

    @property
    def work(self) -> int:
        transitions_in_a_turn = 256
        episodes = self.trial.episodes
        return transitions_in_a_turn * episodes.count * episodes.length * episodes.agents * self.total_runs

    def lanes_for(self, bytes_a_lane: int, streams: int) -> int:
        """How many runs an item holds."""
        bytes_a_lane = max(1, bytes_a_lane)
        if on_cpu():
            return _lanes_on_cpu(self.total_runs, bytes_a_lane, max(1, streams))
        return even_size(self.total_runs, 2**31 // bytes_a_lane)

    def numbers(self, plan: Any, index: Int[Array, ""]) -> tuple[Int[Array, " L"], Int[Array, " L"]]:
        """Each lane's member of the sweep, and its run. Lanes to spare repeat the last."""
        number = jnp.minimum(index * plan.lanes + jnp.arange(plan.lanes, dtype=jnp.int32), self.total_runs - 1)
        return jnp.divmod(number, self.trial.runs)

    def finish(self, plan: Any, items: PyTree) -> tuple[Outcome, list[Fault]]:
        outcomes, faults = items

        def by_run(node: PyTree) -> PyTree:
            """From the axes (item, lane) to (*sweep, run). What lanes share is the same in every item."""
            if is_shared(node):
                return jax.tree.map(lambda x: x[0], node)
            in_order = node.reshape(plan.items * plan.lanes, *node.shape[2:])[: self.total_runs]
            return in_order.reshape(*self.batch_shape, self.trial.runs, *node.shape[2:])

        def earliest(fault: Fault) -> Fault:
            item = fault.found.argmax() if plan.items > 1 else 0
            return jax.tree.map(lambda x: x[item], fault)

        return jax.tree.map(by_run, outcomes, is_leaf=is_shared), list(map(earliest, faults))


def _lanes_on_cpu(runs: int, bytes_a_lane: int, streams: int) -> int:
    """Enough lanes to fill vectors, few enough to stay in the cache, and as many groups for every stream."""
    in_cache = min(max(32, 2**20 // bytes_a_lane), 256)
    in_memory = max(1, 2**28 // bytes_a_lane)
    groups = ceil_div(runs, min(in_cache, in_memory))
    groups = min(runs, streams * ceil_div(groups, streams))
    lanes = ceil_div(runs, groups)
    vector = 8
    return lanes if lanes < vector else vector * ceil_div(lanes, vector)
