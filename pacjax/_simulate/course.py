"""A course: all that a tile's run depends on, besides its policies and the numbers of its scenarios."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Int, UInt32

from pacjax._base.checks import Fault, Numbers, refuse_gradient
from pacjax._models.interface import AbstractModel, Specialisation
from pacjax._sampling.hashing import POLICY, derive
from pacjax._sampling.sources import AbstractSource
from pacjax._simulate.blocks import Blocks
from pacjax._simulate.clock import Clock
from pacjax._simulate.lanes import Keep
from pacjax._simulate.loop import NO_GRADIENT, Loop, Outcome
from pacjax._simulate.shapes import Shape
from pacjax._simulate.tile import Tile
from pacjax.policies._interface import AbstractPolicy, over_policies


class Group(NamedTuple):
    """The policies of a tile."""

    policies: AbstractPolicy
    positions: Int[Numbers, "*devices P"]
    """Their places in the flattened batch."""
    wanted: int | Int[Numbers, "*devices"]
    """How many count, from the front. The rest only fill the tile."""


class Ready(NamedTuple):
    """A group that has been bound to a course."""

    run: Callable[[UInt32[Array, " N"]], Outcome]
    """Runs it on the scenarios with these numbers."""
    faults: list[Fault]
    """What was found wrong with its policies beforehand."""


class Course(eqx.Module):
    """It holds no number of policies or scenarios, so that one program can serve any.

    Attributes:
        recorded: how many steps to record; 0 if none.
        purpose: what the seeds of repetitions are derived for; `None` if there are no repetitions.
    """

    model: AbstractModel
    source: AbstractSource
    seed: UInt32[Numbers, "2"]
    clock: Clock
    common: bool = eqx.field(static=True)
    keep: Keep = eqx.field(static=True)
    recorded: int = eqx.field(static=True)
    purpose: int | None = eqx.field(static=True)

    def ready(self, shape: Shape, group: Group, repetition: Int[Array, ""]) -> Ready:
        model = self.model
        policies = group.policies
        if model._specialise(policies).draws_from_tables:
            model, policies = refuse_gradient((model, policies), NO_GRADIENT)
        fast = model._specialise(policies)
        policies, faults = _fastest_form(policies, fast, self.keep)
        stepper = fast.for_crowd(shape.crowd) if shape.crowd else None
        blocks = Blocks(model, self.source, self.clock, self.keep, self.recorded, shape.block)
        loop = Loop(blocks, stepper or model, fast, shape)
        seeds = self._seeds(repetition, group.positions)
        return Ready(lambda indices: loop.run(Tile(policies, seeds, indices, group.wanted)), faults)

    def _seeds(self, repetition: Int[Array, ""], positions: Int[Numbers, " P"]) -> UInt32[Array, "... 2"]:
        """One seed for all the policies, or one each."""
        seed = jnp.asarray(self.seed)
        if self.purpose is not None:
            seed = derive(seed, self.purpose, jnp.asarray(repetition))
        return seed if self.common else derive(seed, POLICY, jnp.asarray(positions)).T


def _fastest_form(group: AbstractPolicy, fast: Specialisation, keep: Keep) -> tuple[AbstractPolicy, list[Fault]]:
    """A batch that is ready to step, and what is wrong with it if that can be known beforehand."""
    if fast.bind is None:
        return group.prepared(), []
    tables, faults = over_policies(fast.bind, group)()
    if keep == Keep.MEMORY:  # A packed policy's memory means something else.
        return tables, faults
    return tables.packed(fast.most_actions), faults
