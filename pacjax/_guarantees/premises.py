"""What is known before sampling: the range of a return, and how far its mean can be from the value.

`_steps` follows "From returns to values" in docs/proofs.md, step by step and under the same numbers.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from pacjax._base.checks import Numbers, is_traced, module_of, namespace, real_dtype, require
from pacjax._base.host import hosted, scan
from pacjax._guarantees.graph import distinct
from pacjax._guarantees.outline import outline_of
from pacjax._guarantees.reach import Reach, allowance, chunks, reach_of
from pacjax._guarantees.rewards import Rewards, Uncertifiable, declared_bounds, from_declarations, from_tables, nodes_in
from pacjax._guarantees.watched import paid_metrics
from pacjax._models.capabilities import require_usual_weights, tables_of
from pacjax._models.interface import AbstractModel, RewardBounds
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.interface import AbstractObjective
from pacjax._stats.refutation import Declaration
from pacjax.policies._interface import AbstractPolicy

_ROUNDINGS = 32
"""Machine epsilons of the largest absolute sum, for all rounding between the rewards and the limits."""
_INFINITE = (
    "These rewards have infinite variance, or sums too large for JAX's floats, so no interval of this kind holds for "
    "their mean."
)


class Premises(eqx.Module):
    """What a guarantee rests on. Each array has one entry for each player, or none for a single one.

    Attributes:
        low: a lower bound on every simulated return if they are `bounded`, and else on their mean.
        high: an upper bound, likewise.
        std: a bound on the standard deviation of a return.
        below: the value exceeds the mean simulated return by at least this.
        above: and by at most this.
        sensitivity: the most that a value changes for each unit of total variation between two policies' actions.
        assumptions: what is taken on trust, as clauses to print.
        declarations: the names of the user's declarations that the range and `std` come from.
        own: on tables, narrower premises for each policy: one for the batch, and one for its baseline if it has one.
            Their arrays have the batch's axes first. The other attributes hold for all these policies at once.
    """

    low: Float[Numbers, "*players"]
    high: Float[Numbers, "*players"]
    std: Float[Numbers, "*players"]
    below: Float[Numbers, "*players"]
    above: Float[Numbers, "*players"]
    sensitivity: Float[Numbers, "*players"]
    bounded: bool = eqx.field(static=True)
    assumptions: tuple[str, ...] = eqx.field(static=True)
    declarations: tuple[str, ...] = eqx.field(static=True, default=())
    own: tuple["Premises", ...] = ()

    @property
    def each(self) -> "Premises":
        """The narrowest that is known of each policy. Its arrays broadcast to the axes of the batch and the players."""
        return self.own[0] if self.own else self

    def of_differences(self) -> "Premises":
        """The same for the difference between any two policies. `each` is then for each one less the baseline."""
        return _of_differences(self)

    def against(self, leader: int) -> "Premises":
        """For each policy of the flattened batch less one of them, in NumPy. If all are alike, the first axis is 1."""
        each = jax.tree.map(lambda x: np.reshape(np.asarray(x), (-1, *self.low.shape)), self.each)
        return _less(each, jax.tree.map(lambda x: x[leader % len(x)][None], each))

    def without_shift(self) -> "Premises":
        """Looser premises, under which the mean simulated return is itself the estimate."""
        xp = module_of(self.below)
        return dataclasses.replace(self, below=xp.minimum(self.below, 0), above=xp.maximum(self.above, 0))

    @property
    def shift(self) -> Float[Numbers, "*players"]:
        """The least that the value is known to differ from the mean simulated return by."""
        xp = namespace(self.below)
        return xp.asarray(xp.clip(xp.zeros((), self.below.dtype), xp.asarray(self.below), xp.asarray(self.above)))

    @property
    def bias(self) -> Float[Numbers, "*players"]:
        """The most that it may differ by, after that shift."""
        xp = namespace(self.below)
        return xp.asarray(xp.maximum(xp.asarray(self.above) - self.shift, self.shift - xp.asarray(self.below)))


def _less(one: Premises, other: Premises) -> Premises:
    """For a policy of which `one` is known, less a policy of which `other` is."""
    return dataclasses.replace(
        one,
        low=one.low - other.high,
        high=one.high - other.low,
        std=one.std + other.std,
        below=one.below - other.above,
        above=one.above - other.below,
        own=(),
    )


@hosted
def _of_differences(known: Premises) -> Premises:
    shared = _less(known, known)
    if len(known.own) < 2:
        return shared
    policies, baseline = known.own
    baseline = jax.tree.map(lambda x: module_of(x).broadcast_to(x, policies.low.shape), baseline)
    return dataclasses.replace(shared, own=(_less(policies, baseline),))


class Derived(NamedTuple):
    known: Premises
    declared: Declaration
    """What the samples must bear out."""
    is_finite: Bool[Numbers, ""]
    is_consistent: Bool[Numbers, ""]

    def checked(self) -> Premises:
        """The premises, if they can bear a certificate."""
        if not is_traced(self.is_finite):
            if not self.is_finite:
                raise Uncertifiable(_INFINITE)
            if self.is_consistent:
                return self.known
        known = require(self.known, self.is_finite, _INFINITE)
        return require(known, self.is_consistent, "The declared reward_range and return_range contradict each other.")


def derive(
    model: AbstractModel,
    objective: AbstractObjective,
    batches: tuple[AbstractPolicy, ...],
    horizon: int,
    *,
    work: int,
    any_policy: bool,
) -> Derived:
    """The premises for these batches, or for `any_policy`. It costs a small share of `work` simulated steps.

    With no `work`, nothing will be simulated, so no policy gets premises of its own.
    """
    require_usual_weights(model, "A certificate")
    trusted = (*model.assumptions(), *objective.assumptions)
    if not model.is_tabular:
        declared = declared_bounds(model)
        lane = outline_of(model, batches[0])
        return _by_declarations(declared, paid_metrics(model), objective, horizon, lane.players, lane.can_end, trusted)
    reach = reach_of(model, () if any_policy else batches, work)
    if not work:
        reach = reach._replace(by_each=None)
    return _by_tables(
        tables_of(model, "A certificate"),
        objective,
        reach,
        shapes=tuple(batch.batch_shape for batch in batches),
        nodes=nodes_in(batches),
        horizon=horizon,
        entries=allowance(work),
        players=outline_of(model, batches[0]).players,
        trusted=trusted,
    )


@hosted
def _by_declarations(
    declared: RewardBounds,
    paid: tuple[str, ...],
    objective: AbstractObjective,
    horizon: int,
    players: tuple[int, ...],
    can_end: bool,
    trusted: tuple[str, ...],
) -> Derived:
    rewards = from_declarations(declared, paid, objective, horizon, can_end=can_end)
    return _only(_steps(rewards, objective, horizon, (1, *players), trusted))


@hosted
def _by_tables(
    tables: AbstractTabular,
    objective: AbstractObjective,
    reach: Reach,
    *,
    shapes: tuple[tuple[int, ...], ...],
    nodes: int,
    horizon: int,
    entries: int,
    players: tuple[int, ...],
    trusted: tuple[str, ...],
) -> Derived:
    """`shapes` are those of the batches, whose controllers have this many `nodes`."""
    on_paths = from_tables(tables, objective, nodes, horizon)

    def derived(taken: Bool[Numbers, "P S A"], entries: int) -> Derived:
        rewards = on_paths(taken.transpose(1, 2, 0), entries)
        return _steps(rewards, objective, horizon, (len(taken), *players), trusted)

    shared = _only(derived(reach.by_any[None], entries))
    if reach.by_each is None:
        return shared
    share = entries // len(reach.by_each)

    def of_policies(taken: Bool[Numbers, "P S A"]) -> Premises:
        own = taken & reach.by_any
        if module_of(own) is np and (own == reach.by_any).all():  # as for policies that may take any action
            return jax.tree.map(lambda x: np.broadcast_to(x, (len(own), *players)), shared.known)
        return _narrower(derived(own, share).known, shared.known)

    each = _in_chunks(of_policies, reach.by_each, tables.dynamics.successor.size)
    return shared._replace(known=dataclasses.replace(shared.known, own=_by_batch(each, shapes)))


def _only(derived: Derived) -> Derived:
    """For one set of actions, without an axis for it."""
    known, declared = jax.tree.map(lambda x: x[0, ...], (derived.known, derived.declared))
    return derived._replace(known=known, declared=declared)


def _narrower(one: Premises, other: Premises) -> Premises:
    """What follows if both hold."""
    xp = module_of(one, other)
    return dataclasses.replace(
        one,
        low=xp.maximum(one.low, other.low),
        high=xp.minimum(one.high, other.high),
        std=xp.minimum(one.std, other.std),
        below=xp.maximum(one.below, other.below),
        above=xp.minimum(one.above, other.above),
    )


def _in_chunks(of_policies: Callable[[Numbers], Premises], taken: Bool[Numbers, "P S A"], cost: int) -> Premises:
    """The premises of each policy, found a chunk at a time."""
    xp = module_of(taken)
    kind = np.arange(len(taken))
    if isinstance(taken, np.ndarray):
        firsts, kind = distinct(taken)
        taken = taken[firsts]
    _, by_chunk = scan(xp, lambda _, places: (None, of_policies(taken[places])), None, chunks(len(taken), cost))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[kind], by_chunk)


def _by_batch(each: Premises, shapes: tuple[tuple[int, ...], ...]) -> tuple[Premises, ...]:
    """The premises of consecutive policies, laid out as their batches are."""

    def part(first: int, shape: tuple[int, ...]) -> Premises:
        return jax.tree.map(lambda x: x[first : first + math.prod(shape)].reshape(shape + x.shape[1:]), each)

    firsts = itertools.accumulate(map(math.prod, shapes), initial=0)
    return tuple(map(part, firsts, shapes))


def _steps(
    rewards: Rewards, objective: AbstractObjective, horizon: int, shape: tuple[int, ...], trusted: tuple[str, ...]
) -> Derived:
    """For several sets of actions. They are the last axis of the rewards, and the first of the results' `shape`."""
    xp = module_of(rewards, objective)

    # 1. Rewards, and the range of their weighted sum.
    scales = objective.scales(rewards.ranges, horizon)

    # 2. Noise.
    noise = scales.noise_gain * (0 if rewards.noise is None else rewards.noise)

    # 3. Rounding. Each step can also lose a number that is too small for a float.
    floats = np.finfo(real_dtype())
    tail = objective.tail(rewards.ranges, horizon)
    absolute_sum = scales.absolute_sum
    if rewards.ranges.going is not None:
        # Rewards that all have one sign cannot cancel.
        each = rewards.ranges.going.hull(rewards.ranges.ending or rewards.ranges.going)
        has_one_sign = (each.low >= 0) | (each.high <= 0)
        absolute_sum = xp.minimum(absolute_sum, xp.where(has_one_sign, rewards.returns.size + tail.size, np.inf))
    rounding = _ROUNDINGS * floats.eps * (absolute_sum + noise) + floats.tiny * (4 * scales.weight + 4.0 * horizon)

    # 4. The sampler's resolution.
    resolution = rewards.resolution
    of_paths = scales.span * xp.minimum(resolution.start + resolution.step * scales.drift, 1)
    of_rewards = resolution.reward * scales.weight

    # 5. The range of a simulated return, and its standard deviation.
    returns = rewards.returns.widened(rounding + of_rewards)
    std = _std_of_return(returns.span / 2, noise, rewards)

    # 6. The value less the mean simulated return.
    gap = tail.widened(rounding + of_paths + of_rewards)

    # 7. Nearby policies, which may take any action.
    sensitivity = objective.scales(rewards.ranges_anywhere, horizon).sensitivity

    def per_player(x: ArrayLike) -> Float[Numbers, "P *players"]:
        sets, *players = shape
        return xp.broadcast_to(xp.asarray(x, real_dtype()), (math.prod(players), sets)).T.reshape(shape)

    known = Premises(
        low=per_player(returns.low),
        high=per_player(returns.high),
        std=per_player(std),
        below=per_player(gap.low),
        above=per_player(gap.high),
        sensitivity=per_player(sensitivity),
        bounded=rewards.noise is None,
        assumptions=(*rewards.assumptions, *trusted),
        declarations=rewards.declarations,
    )
    declared = Declaration(
        per_player(returns.low), per_player(returns.high), None if known.bounded else per_player(noise)
    )
    is_finite = xp.isfinite(per_player(std + gap.span)).all()
    is_consistent = xp.all((returns.span >= 0) & (gap.span >= 0))
    return Derived(known, declared, is_finite, is_consistent)


def _std_of_return(of_means: Numbers, noise: Numbers, rewards: Rewards) -> Numbers:
    """Variances add if the two parts are uncorrelated. In any case standard deviations do."""
    return module_of(of_means, noise).hypot(of_means, noise) if rewards.noise_moves_nothing else of_means + noise
