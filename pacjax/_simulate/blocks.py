"""A block: some consecutive steps of a tile. It draws its noise at once, and ends by adding to the totals."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from pacjax._base.backend import ceil_div
from pacjax._models.interface import AbstractModel
from pacjax._objectives.totals import Totals
from pacjax._sampling.hashing import Noise
from pacjax._sampling.sources import AbstractSource
from pacjax._simulate.lanes import Keep, Lane, Tick
from pacjax._simulate.tile import Tile
from pacjax._stats.moments import lost_in_adding


def block_length(horizon: int) -> int:
    """About 16 steps. A divisor of the horizon is best, since it needs no padding."""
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
        horizon: the number of steps.
        keep: what to record of every step.
    """

    model: AbstractModel
    source: AbstractSource
    horizon: int
    keep: Keep

    @property
    def count(self) -> int:
        return ceil_div(self._steps, self.length)

    @property
    def length(self) -> int:
        return block_length(self._steps)

    @property
    def _counted_steps(self) -> int:
        return min(self.horizon, self.model.time_limit or self.horizon)

    @property
    def _steps(self) -> int:
        """Records are as long as the horizon, even past the time limit."""
        return self.horizon if self.keep else self._counted_steps

    def draw(self, tile: Tile, number: UInt32[Array, ""]) -> Drawn:
        t = number * self.length + jnp.arange(self.length, dtype=jnp.uint32)
        noise = jax.tree.map(lambda x: jnp.moveaxis(x, 1, 0), tile.noise(self.source.noise, t, self.model.draws))
        overruns = self.count * self.length > self._counted_steps
        ticks = Tick(self.model.weights(t, self.horizon), due=t < self._counted_steps if overruns else None)
        return Drawn(noise, ticks)
