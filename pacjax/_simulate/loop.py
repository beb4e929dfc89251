"""The one rollout loop: a tile of policies on a tile of scenarios."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.backend import ceil_div, on_cpu
from pacjax._base.checks import Fault, find, is_traced, real_dtype, refuse_gradient
from pacjax._base.functions import as_parameters
from pacjax._models.interface import AbstractModel
from pacjax._sampling import scenarios
from pacjax._simulate import stragglers
from pacjax._stats.moments import compensated_add
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies

NO_GRADIENT = (
    "Simulated returns are piecewise constant in whatever decides a discrete draw, so their pathwise "
    "gradient is zero and is not the gradient of the value. Differentiate exact_value or "
    "score_function_value, or use search."
)
STEPS, MEMORY = 1, 2
"""What to record: each step, or the policy's memory as well."""
_UNROLL = 4  # on an accelerator: fewer launches, and fewer trips of the lanes through memory
_MISUSE = {
    "observation": "It met an observation at which it is not defined: one outside its table, or with logits "
    "that are not finite.",
    "action": "It chose an action that is out of range or masked.",
}


class Lane(NamedTuple):
    """One policy on one scenario. What a simulation does not use is `None` or empty and costs nothing."""

    state: PyTree
    memory: PyTree
    alive: Bool[Array, ""] | None
    misuse: dict[str, Bool[Array, ""]]
    reward: Float[Array, "*players"]
    """The discounted rewards of the current block of steps."""


class Record(NamedTuple):
    state: PyTree
    observation: PyTree
    action: PyTree
    reward: Float[Array, "*players"]
    alive: Bool[Array, ""]
    memory: PyTree
    after: PyTree
    """The next state and memory."""


def _transition(model: AbstractModel, policy: AbstractPolicy, state: PyTree, memory: PyTree, noise: Any) -> Any:
    """One step, with the next memory, the observation, and which checks passed."""
    observation = model.observe(state)
    accepted = policy.accepts(observation)
    action, memory = as_parameters(policy.step(memory, observation, noise[0]))
    checks = {"observation": accepted, "action": model.allows(state, action)}
    step = model.step(state, action, noise[1])
    step = step if step.action is not None else step._replace(action=action)
    return step, memory, observation, {name: good for name, good in checks.items() if good is not None}


def start(model: AbstractModel, checked: bool, policy: AbstractPolicy, noise: Any) -> Lane:
    """The first lane, with types wide enough for what a step returns."""
    carried = as_parameters((model.init(noise[1]), policy.init(noise[0])))
    blank = jnp.zeros(policy.draws, jnp.uint32), jnp.zeros(model.draws, jnp.uint32)
    while True:
        step, memory, _, checks = _shape_of_step(model, policy, carried, blank)
        widened = _widen("state", carried[0], step.state), _widen("memory", carried[1], memory)
        if all(a.dtype == b.dtype for a, b in zip(*map(jax.tree.leaves, (carried, widened)), strict=True)):
            break
        carried = widened
    alive = None if step.done is None else jnp.ones((), bool)
    misuse = {} if checked else dict.fromkeys(checks, jnp.zeros((), bool))
    return Lane(widened[0], widened[1], alive, misuse, jnp.zeros(step.reward.shape, real_dtype()))


def _shape_of_step(model: AbstractModel, policy: AbstractPolicy, carried: Any, noise: Any) -> Any:
    return jax.eval_shape(lambda carried: _transition(model, policy, carried[0], carried[1], noise), carried)


def _widen(name: str, first: PyTree, later: PyTree) -> PyTree:
    shapes = jax.tree.map(jnp.shape, first), jax.tree.map(lambda x: x.shape, later)
    if jax.tree.structure(first) != jax.tree.structure(later) or shapes[0] != shapes[1]:
        raise ValueError(
            f"init and step must give the {name} one structure and shape; got {shapes[0]} and {shapes[1]}."
        )
    return jax.tree.map(lambda x, y: jnp.asarray(x, jnp.result_type(x, y)), first, later)


def _advance(
    model: AbstractModel, record: int, policy: AbstractPolicy, lane: Lane, noise: Any, weight: Array, due: Any
) -> tuple[Lane, Record | None]:
    """One step of one lane. `due` is false for the steps that pad the last block, or `None`."""
    step, memory, observation, checks = _transition(model, policy, lane.state, lane.memory, noise)
    counts = lane.alive if due is None else due if lane.alive is None else lane.alive & due
    state, memory = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), (step.state, memory), lane[:2])
    reward = step.reward if counts is None else jnp.where(counts, step.reward, 0)
    # A table can be walked past the end of an episode harmlessly, but a user's function might not.
    if counts is not None and (record or not model.is_lookup):
        state, memory = jax.tree.map(partial(jnp.where, counts), (state, memory), lane[:2])
    misuse = {name: seen | ~checks[name] & (True if counts is None else counts) for name, seen in lane.misuse.items()}
    alive = None if lane.alive is None else lane.alive & ~step.done
    after = Lane(state, memory, alive, misuse, lane.reward + weight * reward)
    if not record:
        return after, None
    memories = (lane.memory, memory) if record == MEMORY else (None, None)
    counted = jnp.asarray(True if counts is None else counts)
    return after, Record(lane.state, observation, step.action, reward, counted, memories[0], (state, memories[1]))


def block_length(horizon: int) -> int:
    """Steps between draws of noise and tests for the end of all episodes. A divisor needs no padding."""
    divisors = [length for length in range(10, 26) if horizon % length == 0]
    return min(divisors, key=lambda length: abs(length - 16)) if divisors else ceil_div(horizon, ceil_div(horizon, 16))


class _Sums(NamedTuple):
    lanes: Lane
    total: Float[Array, "P N *players"]
    lost: Float[Array, "P N *players"]


class _Tile(NamedTuple):
    """Policies and their scenarios. `seeds` and `indices` have a first axis for the policies unless all share them."""

    policies: AbstractPolicy
    seeds: UInt32[Array, "*P 2"]
    indices: UInt32[Array, "*P N"]

    @property
    def _axes(self) -> tuple[int | None, ...]:
        return tuple(0 if x.ndim == 2 else None for x in (self.seeds, self.indices))

    def noise(self, t: Array, model_draws: int) -> Any:
        """With axes (draws, *t, N), and one for the policies before N if they do not share it."""
        one = partial(scenarios.noise, t=t[..., None], policy_draws=self.policies.draws, model_draws=model_draws)
        return (jax.vmap(one, self._axes, t.ndim + 1) if 0 in self._axes else one)(self.seeds, self.indices)

    def over(self, function: Callable[..., Any], *axes: Any) -> Callable[..., Any]:
        """Map over policies, then scenarios. Each of `axes` is "lane", "noise" or `None`."""
        inner = tuple({"lane": 0, "noise": 1, None: None}[kind] for kind in axes)
        outer = tuple({"lane": 0, "noise": 1 if 0 in self._axes else None, None: None}[kind] for kind in axes)
        return over_policies(lambda policy, *xs: jax.vmap(partial(function, policy), inner)(*xs), self.policies, outer)

    def at(self, places: stragglers.Places, how: int) -> "_Tile":
        tile = self._replace(indices=self.indices[places.scenario])
        if how == stragglers.BY_POLICY:
            return tile
        own = jnp.minimum(places.policy[:, 0], len(self.policies) - 1)
        seeds = self.seeds[own] if self.seeds.ndim == 2 else self.seeds
        return tile._replace(policies=map_batched(lambda x: x[own], self.policies), seeds=seeds)


def simulate(
    model: AbstractModel,
    policies: AbstractPolicy,
    seeds: UInt32[Array, "*P 2"],
    indices: UInt32[Array, " N"],
    horizon: int,
    *,
    checked: bool,
    record: int = 0,
    pack: int = stragglers.NEVER,
) -> tuple[Float[Array, "P N *players"], Record | None, list[Fault]]:
    """Returns, records with axes (P, N, horizon) if wanted, and faults with one entry a policy.

    Args:
        model: the model.
        policies: a batch of shape (P,).
        seeds: one seed for all policies, or one each.
        indices: which scenarios to run.
        horizon: the number of steps.
        checked: whether the policies are known to fit the model.
        record: what to keep of every step.
        pack: how to pack the last running episodes into a smaller tile.
    """
    tile = _Tile(policies, seeds, indices)
    lanes = tile.over(partial(start, model, checked), "noise")(
        tile.noise(jnp.asarray(scenarios.RESET), model.init_draws)
    )
    if is_traced(policies) and not model.is_tabular:
        first = map_batched(lambda x: x[0], policies), jax.tree.map(lambda x: x[0, 0], lanes)
        tile = (
            tile._replace(policies=refuse_gradient(policies, NO_GRADIENT)) if acts_discretely(model, *first) else tile
        )
    limit = min(horizon, model.time_limit or horizon)
    run = horizon if record else limit
    length = block_length(run)
    blocks = ceil_div(run, length)

    def block(tile: _Tile, sums: _Sums, number: Array) -> tuple[_Sums, Record | None]:
        t = number * length + jnp.arange(length, dtype=jnp.uint32)
        noise = jax.tree.map(lambda x: jnp.moveaxis(x, 1, 0), tile.noise(t, model.draws))
        inputs = noise, model.weights(t, horizon), t < limit if run % length or limit < run else None
        advance = tile.over(partial(_advance, model, record), "lane", "noise", None, None)
        lanes, records = jax.lax.scan(
            lambda lanes, x: advance(lanes, *x), sums.lanes, inputs, unroll=1 if on_cpu() else _UNROLL
        )
        total, lost = compensated_add(sums.total, sums.lost, lanes.reward)
        return _Sums(lanes._replace(reward=jnp.zeros_like(total)), total, lost), records

    def blocks_until(enough: Callable[[Any], Array], tile: _Tile, sums: _Sums, number: Array) -> tuple[_Sums, Array]:
        def wanted(carry: tuple[_Sums, Array]) -> Array:
            return (carry[1] < blocks) & ~enough(carry[0].lanes.alive)

        def go(carry: tuple[_Sums, Array]) -> tuple[_Sums, Array]:
            return block(tile, *carry)[0], carry[1] + 1

        if model.is_tabular:
            return jax.lax.while_loop(wanted, go, (sums, number))
        # Unlike a while loop, this can be differentiated.
        return jax.lax.fori_loop(0, blocks, lambda _, c: jax.lax.cond(wanted(c), go, lambda c: c, c), (sums, number))

    sums, records, zero = _Sums(lanes, lanes.reward, lanes.reward), None, jnp.zeros((), jnp.uint32)
    if record or lanes.alive is None:
        sums, records = jax.lax.scan(partial(block, tile), sums, jnp.arange(blocks, dtype=jnp.uint32))
        records = jax.tree.map(lambda x: jnp.moveaxis(x.reshape(-1, *x.shape[2:])[:horizon], 0, 2), records)
    elif pack == stragglers.NEVER:
        sums = blocks_until(lambda alive: ~alive.any(), tile, sums, zero)[0]
    else:
        sums, number = blocks_until(partial(stragglers.fit, how=pack), tile, sums, zero)
        places = stragglers.Places.of(jnp.asarray(sums.lanes.alive), pack)
        few = places.take(sums)
        few = few._replace(lanes=few.lanes._replace(alive=few.lanes.alive & (places.policy < len(policies))))
        sums = places.put(sums, blocks_until(lambda alive: ~alive.any(), tile.at(places, pack), few, number)[0])
    faults = [jax.vmap(partial(find, message=_MISUSE[name]))(seen) for name, seen in sums.lanes.misuse.items()]
    return sums.total, records, faults


def acts_discretely(model: AbstractModel, policy: AbstractPolicy, lane: Lane) -> bool:
    """Whether some part of the action is an integer."""
    blank = jnp.zeros(policy.draws, jnp.uint32)
    actions = jax.eval_shape(
        lambda lane: as_parameters(policy.step(lane.memory, model.observe(lane.state), blank)[0]), lane
    )
    return not all(jnp.issubdtype(action.dtype, jnp.inexact) for action in jax.tree.leaves(actions))
