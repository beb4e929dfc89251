"""Real data as a source of scenarios: whole records, or blocks of one long series."""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike, PRNGKeyArray, Shaped, UInt32

from pacjax._base.backend import rows
from pacjax._base.checks import ArrayInput, as_array, as_jax, namespace, real_dtype, require
from pacjax._base.functions import replaced
from pacjax._sampling import hashing
from pacjax._sampling.hashing import RESAMPLING, Noise
from pacjax._sampling.sources import AbstractSource


class AbstractData(AbstractSource):
    """Hands the model's steps entries of some data. Policies and first states still get random words."""

    @abc.abstractmethod
    def _entries(self, seed: UInt32[Array, "2"], i: Array, t: Array) -> Shaped[Array, "..."]:
        """The entries of scenarios `i` at steps `t`, with the entry's own axes last."""

    def noise(self, seed: UInt32[Array, "2"], i: Array, t: Array, policy_draws: int, model_draws: int) -> Noise:
        lanes = jnp.broadcast_shapes(i.shape, t.shape)
        entries = self._entries(seed, i, t).reshape(*lanes, model_draws)
        words = hashing.noise(seed, i, t, policy_draws, model_draws=0)
        return words._replace(model=jnp.moveaxis(entries, -1, 0))

    def first_noise(self, seed: UInt32[Array, "2"], i: Array, t: Array, policy_draws: int, model_draws: int) -> Noise:
        return hashing.noise(seed, i, t, policy_draws, model_draws)


class Recorded(AbstractData):
    """Each row of the data is one scenario."""

    data: Shaped[Array, "n horizon *entry"]

    @classmethod
    def of(cls, array: ArrayInput) -> "Recorded":
        array = as_array("A record", array)
        if array.ndim < 2 or not array.size:
            raise ValueError(
                f"Records must have the shape (n, horizon, *noise) with no empty axis, not {array.shape}. "
                "For one long series pass series[None], or use Scenarios.bootstrap."
            )
        return cls(_as_data(array, "Record {0} is {value} at step {1}"))

    def _entries(self, seed: UInt32[Array, "2"], i: Array, t: Array) -> Shaped[Array, "..."]:
        n, horizon = self.data.shape[:2]
        # Lanes and steps that only pad a tile repeat the last entry, and count for nothing.
        place = jnp.minimum(i, n - 1) * horizon + jnp.minimum(t, horizon - 1)
        return rows(jax.lax.collapse(self.data, 0, 2), place)

    @property
    def available(self) -> int:
        return self.data.shape[0]

    @property
    def longest(self) -> int:
        return self.data.shape[1]

    @property
    def entry(self) -> tuple[tuple[int, ...], DTypeLike]:
        return self.data.shape[2:], self.data.dtype

    @property
    def assumptions(self) -> tuple[str, ...]:
        return ("the records are independent draws from the law that the future will follow",)

    def worth(self, horizon: int) -> float:
        return float(self.available)

    def resampled(self, key: PRNGKeyArray, n: int) -> "Recorded":
        return Recorded(rows(self.data, jax.random.randint(key, (n,), 0, self.available)))

    def split(self, share: float) -> tuple["Recorded", "Recorded"]:
        cut = round(share * self.available)
        if not 0 < cut < self.available:
            raise ValueError(f"A share of {share:g} of {self.available:,} records leaves one part with none.")
        return Recorded(self.data[:cut]), Recorded(self.data[cut:])


class Bootstrap(AbstractData):
    """Scenarios made of blocks of a series, which is read as a circle so that every entry is equally likely.

    This is the circular block bootstrap of Politis and Romano.

    Attributes:
        block: the number of consecutive entries in a block.
        period: step t gets an entry whose place is t plus a multiple of this.
    """

    data: Shaped[Array, "length *entry"]
    block: int = eqx.field(static=True)
    period: int = eqx.field(static=True)

    @classmethod
    def of(cls, series: ArrayInput, block: int, period: int) -> "Bootstrap":
        series = as_array("A series", series)
        if not series.ndim or not series.size:
            raise ValueError(f"A series must have the shape (length, *noise) with no empty axis, not {series.shape}.")
        if len(series) % period:
            raise ValueError(
                f"A series of {len(series):,} entries is no whole number of periods of {period}. "
                f"Leave out its last {len(series) % period}."
            )
        _require_two_blocks(len(series), block, period, "The series")
        return cls(_as_data(series, "Entry {0} of the series is {value}"), block, period)

    def _entries(self, seed: UInt32[Array, "2"], i: Array, t: Array) -> Shaped[Array, "..."]:
        length = len(self.data)
        word, _ = hashing.hash_pair(hashing.derive(seed, RESAMPLING, jnp.uint32(0)), i, t // self.block)
        shift = word % (length // self.period) * self.period
        return rows(self.data, (shift + t % length) % length)

    @property
    def entry(self) -> tuple[tuple[int, ...], DTypeLike]:
        return self.data.shape[1:], self.data.dtype

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (
            f"the future is made of independent blocks of {self.block:,} steps from these {len(self.data):,} "
            "entries, so that the chance in the series itself is not counted",
        )

    def worth(self, horizon: int) -> float:
        return len(self.data) / horizon

    def split(self, share: float) -> tuple["Bootstrap", "Bootstrap"]:
        cut = round(share * len(self.data) / self.period) * self.period
        _require_two_blocks(min(cut, len(self.data) - cut), self.block, self.period, "The smaller part of the series")
        return replaced(self, data=self.data[:cut]), replaced(self, data=self.data[cut:])


def _require_two_blocks(length: int, block: int, period: int, subject: str) -> None:
    """With fewer, all scenarios would be the same or nearly so."""
    least = 2 * max(block, period)
    if length < least:
        raise ValueError(f"{subject} is too short: it has {length:,} entries, and two blocks need {least:,}.")


def _as_data(array: Array | np.ndarray, where: str) -> Array:
    """Finite numbers, in a type that `step` can compute with: never narrow, and never that of random words."""
    if math.prod(array.shape) >= 2**31:
        raise ValueError(f"Data of shape {array.shape} has 2^31 numbers or more. Replay it in parts.")
    if array.dtype == bool:
        return as_jax("The data", array)
    if jnp.issubdtype(array.dtype, jnp.floating):
        array = require(array, namespace(array).isfinite(array), f"{where}. Fill it in, or leave it out.", array)
        return as_jax("The data", array).astype(real_dtype())
    integers = jax.dtypes.canonicalize_dtype(np.int64)
    if jnp.iinfo(array.dtype).max > jnp.iinfo(integers).max:
        limit = np.asarray(jnp.iinfo(integers).max, array.dtype)
        array = require(array, array <= limit, f"{where}, which does not fit {integers}. Pass floats.", array)
    return as_jax("The data", array).astype(integers)
