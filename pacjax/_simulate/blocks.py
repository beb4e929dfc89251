"""A block: some consecutive steps of a tile. It draws its noise at once, and ends by adding to the totals."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax._base.backend import ceil_div
from pacjax._models.interface import AbstractModel
from pacjax._objectives.totals import Totals
from pacjax._sampling.hashing import Noise
from pacjax._sampling.sources import AbstractSource
from pacjax._simulate.clock import Clock
from pacjax._simulate.lanes import Keep, Lane, Tick
from pacjax._simulate.tile import Tile
from pacjax._stats.moments import lost_in_adding


def even_length(horizon: int) -> int:
    """A block's length under a fixed clock: about 16 steps. A divisor of the horizon needs no padding."""
    divisors = [length for length in range(10, 26) if horizon % length == 0]
    if divisors:
        return min(divisors, key=lambda length: abs(length - 16))
    return ceil_div(horizon, ceil_div(horizon, 16))


class Sums(NamedTuple):
    """A lane's own sums are short, which keeps them accurate. After each block they are moved to the total."""

    lanes: Lane
    total: Totals

    def after(self, lanes: Lane) -> "Sums":
        """With the block that these lanes have just run. What rounding drops stays in them, as in Kahan's sum."""
        total = jax.tree.map(jnp.add, self.total, lanes.sums)
        left = jax.tree.map(lost_in_adding, self.total, lanes.sums, total)
        return Sums(lanes._replace(reward=left.returns, metrics=left.metrics), total)


class Drawn(NamedTuple):
    """All that a block needs besides its lanes. Arrays have a first axis for its steps."""

    noise: Noise
    ticks: Tick
    derived: tuple[Array, ...] = ()
    """What the steps would compute from the noise alone, if that has been taken out of them."""


@dataclasses.dataclass(frozen=True)
class Blocks:
    """The steps of a simulation, cut into blocks of one length.

    Attributes:
        model: whose returns are wanted.
        source: where the noise comes from.
        clock: how many steps count, and for how much.
        keep: what to record of every step.
        recorded: how many steps to record, even past the time limit; 0 if none.
        length: the steps in a block.
    """

    model: AbstractModel
    source: AbstractSource
    clock: Clock
    keep: Keep
    recorded: int
    length: int

    @property
    def count(self) -> int | Int[Array, ""]:
        steps = self.recorded or self.clock.steps
        return (steps - 1) // self.length + 1  # pyright: ignore[reportReturnType]

    def steps_in(self, number: Int[Array, ""]) -> Int[Array, ""] | None:
        """How many of a block's steps to take. Under a fixed clock it is `None`: all, with the last few masked."""
        if self.clock.is_fixed:
            return None
        return jnp.minimum(self.clock.steps - number * self.length, self.length)

    @property
    def _overruns(self) -> bool:
        return self.clock.is_fixed and self.count * self.length > self.clock.steps  # pyright: ignore[reportReturnType]

    def one_step(self, policy_draws: int) -> tuple[Noise, Tick]:
        """Blanks for what one lane receives in one step."""
        entry = self.source.entry
        noise = Noise(
            policy=jnp.zeros((policy_draws,), jnp.uint32),
            model=jnp.zeros((self.model.draws,), jnp.uint32 if entry is None else entry[1]),
        )
        due = jnp.zeros((), bool) if self._overruns else None
        return noise, Tick(jnp.zeros((), self.clock.weights.dtype), due)

    def draw(self, tile: Tile, number: Int[Array, ""]) -> Drawn:
        first = number * self.length
        t = first.astype(jnp.uint32) + jnp.arange(self.length, dtype=jnp.uint32)
        noise = jax.tree.map(lambda x: jnp.moveaxis(x, 1, 0), tile.noise(self.source.noise, t, self.model.draws))
        weights = jax.lax.dynamic_slice_in_dim(self.clock.weights, first, self.length)
        return Drawn(noise, Tick(weights, due=t < self.clock.steps if self._overruns else None))
