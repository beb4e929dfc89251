"""The size of a simulation, and of its parts. Work is counted in transitions of a tabular model."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pacjax._base import jaxprs
from pacjax._base.backend import nbytes, on_cpu
from pacjax._base.checks import Numbers, is_key
from pacjax._base.compiling import compiled
from pacjax._models.interface import AbstractModel
from pacjax._simulate import stepping
from pacjax._simulate.lanes import Keep, Lane, Tick, advance, blank_noise, start
from pacjax.policies._interface import AbstractPolicy, map_batched, split_batched

_OPERATIONS_IN_A_TRANSITION = 64
KERNEL_OPERATIONS = 160
"""The same, for a step that is one kernel across the lanes."""


class Traits(NamedTuple):
    """What one policy on one scenario is like, however many there are of each."""

    step_work: int
    operations: int | None
    """If a loop of steps compiles to one kernel across the lanes, how many a step does besides those on the noise."""
    bind_work: int
    """For turning one policy into tables."""
    policy_bytes: int
    lane_bytes: int
    record_bytes: int
    """For one step, if steps are recorded."""
    draws: int
    """The words of noise for one step."""
    metrics: tuple[str, ...]
    players: tuple[int, ...]
    """The shape of a reward."""
    can_end: bool
    has_effects: bool
    """Whether a step does something besides returning, as `jax.debug.print` does."""
    calls_python: bool
    """Whether it has effects, or a callback such as that of `eqx.error_if`."""
    draws_from_tables: bool
    looks_up: bool
    """Whether the policies act by table lookups."""
    least_crowd: int | None
    """From about how many policies on one scenario the model's form for crowds is faster, if ever."""


class Load(NamedTuple):
    """A whole simulation."""

    lane: Traits
    repetitions: int
    policies: int
    n: int
    steps: int
    common: bool
    """Whether the policies share their noise."""

    @property
    def lane_work(self) -> int:
        """For one policy on one scenario."""
        return self.steps * self.lane.step_work

    @property
    def work(self) -> int:
        return self.repetitions * self.policies * (self.n * self.lane_work + self.lane.bind_work)


def traits_of(model: AbstractModel, policies: AbstractPolicy, keep: Keep) -> Traits:
    """They are found by tracing, once for batches of any size."""
    origin = (0,) * len(policies.batch_shape)

    def stand_in(array: Numbers) -> Numbers:
        """Only its shape and type are read, and it takes no memory."""
        if is_key(array):
            return array[origin]
        return np.broadcast_to(np.zeros((), array.dtype), array.shape[len(origin) :])

    return _traits(model, map_batched(stand_in, policies), keep)


@compiled
def _traits(model: AbstractModel, given: AbstractPolicy, keep: Keep) -> Traits:
    fast = model._specialise(given)
    policy, lane = first_lane(model, given)
    arrays, _ = split_batched(policy)
    if policy.is_lookup:  # It reads thresholds, and not probabilities.
        arrays = eqx.filter(arrays, eqx.is_inexact_array, inverse=True)
    looks_up = fast.bind is not None or policy.is_lookup
    # A policy that computes holds values in between, and more of them if it is large.
    scratch_bytes = 0 if looks_up else nbytes(arrays) // 16

    step = _Step()
    if keep or not (looks_up and fast.is_lookup):
        step = _measured(model, policy, lane, keep, may_rewrite=on_cpu() and not fast.draws_from_tables)
    crowds = [2**power for power in range(11) if fast.for_crowd(2**power) is not None]
    return Traits(
        step_work=step.work,
        operations=step.operations,
        bind_work=fast.bind_work,
        policy_bytes=max(1, nbytes(arrays)),
        lane_bytes=nbytes(lane) + scratch_bytes,
        record_bytes=step.record_bytes,
        draws=max(1, model.draws + policy.draws),
        metrics=tuple(sorted(lane.metrics)),
        players=lane.reward.shape,
        can_end=lane.alive is not None,
        has_effects=step.has_effects,
        calls_python=step.calls_python,
        draws_from_tables=fast.draws_from_tables,
        looks_up=looks_up,
        least_crowd=min(crowds, default=None),
    )


class _Step(NamedTuple):
    work: int = 1
    record_bytes: int = 0
    operations: int | None = None
    has_effects: bool = False
    calls_python: bool = False


def _measured(model: AbstractModel, policy: AbstractPolicy, lane: Lane, keep: Keep, *, may_rewrite: bool) -> _Step:
    step = partial(advance, model, keep=keep, freeze=True)
    tick = Tick(jnp.ones((), lane.reward.dtype), due=None)
    way = stepping.of_simulator(step, policy, lane, blank_noise(policy.draws, model.draws), tick)
    _, record = way.result
    early, late = map(jaxprs.operations, way.cut)
    has_effects = any(equation.effects for equation in way.cut.late.eqns)
    measured = _Step(has_effects=has_effects, calls_python=has_effects or any(map(jaxprs.users_callbacks, way.cut)))
    if may_rewrite and not keep and isinstance(way, stepping.Lanewise) and way.is_one_kernel:
        # Some eight policies are taken to share the noise.
        work = 1 + (way.operations + early // 8) // KERNEL_OPERATIONS
        return measured._replace(work=work, operations=way.operations)
    return measured._replace(work=1 + (early + late) // _OPERATIONS_IN_A_TRANSITION, record_bytes=nbytes(record))


def first_lane(model: AbstractModel, policies: AbstractPolicy) -> tuple[AbstractPolicy, Lane]:
    """One policy in the form that steps, and its lane."""
    policy = map_batched(lambda x: x[(0,) * len(policies.batch_shape)], policies)
    bind = model._specialise(policy).bind
    if bind is None:
        policy = policy.prepared()
    else:
        policy, _ = bind(policy)
    return policy, start(model, bind is not None, policy, blank_noise(policy.draws, model.init_draws))


def metric_names(model: AbstractModel, policies: AbstractPolicy) -> tuple[str, ...]:
    """The names of the metrics that the model's steps return, in order."""
    return traits_of(model, policies, Keep.NOTHING).metrics
