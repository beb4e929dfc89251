"""A lane is one policy on one scenario. This is how it starts, and how it takes a step."""

import enum
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base.checks import real_dtype, require
from pacjax._base.functions import as_parameters
from pacjax._models.interface import AbstractModel, Step
from pacjax._models.steps import NOT_A_FLAG, checked_step
from pacjax._objectives.totals import Totals
from pacjax._sampling.hashing import Noise
from pacjax.policies._indices import STACKED
from pacjax.policies._interface import AbstractPolicy

T = TypeVar("T")

_UNDEFINED = (
    "It met an observation at which it is not defined: one outside its table, or with logits that are not finite."
)
_NO_CHOICE = "Its logits were not finite, so its action is out of range."
_NOT_ALLOWED = (
    "It chose an action that is out of range or masked. Make the policy return one that the model has in that state: "
    "actions run from 0 to num_actions - 1."
)


class Keep(enum.IntEnum):
    """What to record of every step."""

    NOTHING = 0
    STEPS = 1
    MEMORY = 2
    """The policy's memory as well."""


class Place(NamedTuple):
    """All that a lane's future depends on."""

    state: PyTree
    memory: PyTree


class Lane(NamedTuple):
    """What a simulation does not use is `None` or empty, and costs nothing."""

    state: PyTree
    memory: PyTree
    alive: Bool[Array, "..."] | None
    """`None` in a model whose episodes never end."""
    misuse: dict[str, Bool[Array, "..."]]
    """For each error message, whether it applies."""
    reward: Float[Array, "..."]
    """The weighted rewards of the current block of steps."""
    metrics: dict[str, Float[Array, "..."]]
    """The same for each metric."""

    @property
    def sums(self) -> Totals:
        return Totals(self.reward, dict(self.metrics))


class Record(NamedTuple):
    """One step, as `rollout` reports it."""

    state: PyTree
    observation: PyTree
    action: PyTree
    reward: Float[Array, "..."]
    metrics: dict[str, Float[Array, "..."]]
    alive: Bool[Array, "..."]
    memory: PyTree
    after: tuple[PyTree, PyTree] | None
    """The next state and memory."""


class Tick(NamedTuple):
    """What a step's number decides, the same in all lanes."""

    weight: Float[Array, "..."]
    due: Bool[Array, "..."] | None
    """False for the steps that pad the last block, or lie past the time limit; `None` if there are none."""


class _Transition(NamedTuple):
    observation: PyTree
    step: Step
    memory: PyTree
    passed: dict[str, Bool[Array, ""]]
    """For each error message, whether its check passed."""


def _transition(model: AbstractModel, policy: AbstractPolicy, place: Place, noise: Noise) -> _Transition:
    observation = model.observe(place.state)
    is_defined = policy.accepts(observation)
    action, memory = as_parameters(policy.step(place.memory, observation, noise.policy), "The policy's result")
    is_allowed = model.allows(place.state, action)
    step, is_flag = checked_step(model, place.state, action, noise.model)
    if step.action is None:
        step = step._replace(action=action)
    has_chosen = policy._has_chosen(action)
    checks = {_UNDEFINED: is_defined, _NO_CHOICE: has_chosen, _NOT_ALLOWED: is_allowed, NOT_A_FLAG: is_flag}
    passed = {message: jnp.asarray(good) for message, good in checks.items() if good is not None}
    return _Transition(observation, step, memory, passed)


def blank_noise(policy_draws: int, model_draws: int) -> Noise:
    """Noise for a step whose result matters only for its shapes and types."""
    return Noise(jnp.zeros(policy_draws, jnp.uint32), jnp.zeros(model_draws, jnp.uint32))


def start(model: AbstractModel, checked: bool, policy: AbstractPolicy, noise: tuple[Array, Array]) -> Lane:
    """The first lane, with types wide enough for what a step returns. A `checked` policy is known to fit the model."""
    policy_noise, model_noise = noise
    place = as_parameters(Place(model.init(model_noise), policy.init(policy_noise)), "The first state")
    blank = blank_noise(policy.draws, model.draws)
    # A wider type can make the next step's wider still, so this goes on until none changes.
    while True:
        first = jax.eval_shape(lambda place: _transition(model, policy, place, blank), place)
        widened = Place(_widen("state", place.state, first.step.state), _widen("memory", place.memory, first.memory))
        is_settled = _dtypes(widened) == _dtypes(place)
        place = widened
        if is_settled:
            break
    return Lane(
        state=place.state,
        memory=place.memory,
        alive=None if first.step.done is None else jnp.ones((), bool),
        misuse={} if checked else dict.fromkeys(first.passed, jnp.zeros((), bool)),
        reward=jnp.zeros(first.step.reward.shape, real_dtype()),
        metrics=dict.fromkeys(first.step.metrics, jnp.zeros((), real_dtype())),
    )


def _dtypes(tree: PyTree) -> list[object]:
    return [leaf.dtype for leaf in jax.tree.leaves(tree)]


def _outline(tree: PyTree) -> str:
    """With each array's type and shape in its place."""
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)
    return eqx.tree_pformat(shapes, struct_as_array=True, width=1000)


def _widen(name: str, first: PyTree, later: PyTree) -> PyTree:
    """`first`, in types that hold `later` too."""
    first_leaves, structure = jax.tree.flatten(first)
    later_leaves, later_structure = jax.tree.flatten(later)
    # Shapes are compared as lists, since a user's state may have an equality of its own.
    first_shapes = [leaf.shape for leaf in first_leaves]
    later_shapes = [leaf.shape for leaf in later_leaves]
    if structure != later_structure or first_shapes != later_shapes:
        raise ValueError(
            f"init and step must give the {name} one structure and shape, but it starts as {_outline(first)} "
            f"and becomes {_outline(later)}. Start it with every entry that it will have, at its full size, "
            f"and return those at each step. {STACKED if structure == later_structure else ''}".rstrip()
        )

    def widen(leaf: Array, later: jax.ShapeDtypeStruct) -> Array:
        common = jnp.result_type(leaf, later)
        if common != jnp.int32 or jnp.uint32 not in (leaf.dtype, later.dtype):
            return jnp.asarray(leaf, common)
        # No 32-bit type holds both signed and unsigned integers, so the step's is taken.
        fits = leaf.astype(jnp.int32) >= 0
        message = f"The first {name} does not fit {later.dtype}, which step returns. Use one type in both."
        return require(leaf.astype(later.dtype), fits, message)

    return structure.unflatten(map(widen, first_leaves, later_leaves))


def advance(
    model: AbstractModel, policy: AbstractPolicy, lane: Lane, noise: Noise, tick: Tick, *, keep: Keep, freeze: bool
) -> tuple[Lane, Record | None]:
    """One step of one lane. With `freeze`, a lane whose episode is over stays where it is."""
    before = Place(lane.state, lane.memory)
    observation, step, memory, passed = _transition(model, policy, before, noise)
    after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), Place(step.state, memory), before)

    counts = _both(lane.alive, tick.due)
    reward = _where(counts, step.reward, 0)
    _require_same_metrics(lane, step)
    metrics = {name: _where(counts, value, 0) for name, value in step.metrics.items()}
    if freeze:
        after = _where(counts, after, before)
    failed = {message: _both(~passed[message], counts) for message in lane.misuse}
    next_lane = Lane(
        state=after.state,
        memory=after.memory,
        alive=None if lane.alive is None else lane.alive & ~step.done,
        misuse=jax.tree.map(jnp.logical_or, lane.misuse, failed),
        reward=lane.reward + tick.weight * reward,
        metrics={name: total + tick.weight * metrics[name] for name, total in lane.metrics.items()},
    )
    if keep == Keep.NOTHING:
        return next_lane, None
    if keep == Keep.STEPS:
        before = before._replace(memory=None)
        after = after._replace(memory=None)
    alive = jnp.asarray(True) if counts is None else counts
    record = Record(
        state=before.state,
        observation=observation,
        action=step.action,
        reward=reward,
        metrics=metrics,
        alive=alive,
        memory=before.memory,
        after=tuple(after),
    )
    return next_lane, record


def _require_same_metrics(lane: Lane, step: Step) -> None:
    changed = sorted(lane.metrics.keys() ^ step.metrics.keys())
    if changed:
        raise ValueError(
            f"Every step must return the same metrics, but only some return {', '.join(map(repr, changed))}. "
            "Give a metric the value 0 where it does not apply."
        )


def _both(first: Bool[Array, ""] | None, second: Bool[Array, ""] | None) -> Bool[Array, ""] | None:
    """`first & second`, where `None` is a flag that is always true."""
    if first is None:
        return second
    if second is None:
        return first
    return first & second


def _where(flag: Bool[Array, ""] | None, chosen: T, otherwise: PyTree) -> T:
    if flag is None:
        return chosen
    return jax.tree.map(lambda new, old: jnp.where(flag, new, old), chosen, otherwise)


def acts_discretely(model: AbstractModel, policy: AbstractPolicy, lane: Lane) -> bool:
    """Whether some part of the action is an integer."""

    def act(lane: Lane) -> PyTree:
        action, _ = policy.step(lane.memory, model.observe(lane.state), jnp.zeros(policy.draws, jnp.uint32))
        return as_parameters(action)

    parts = jax.tree.leaves(jax.eval_shape(act, lane))
    return not all(jnp.issubdtype(part.dtype, jnp.inexact) for part in parts)
