"""Where a search gets its scenarios: one set to train on, one to choose by and one to be judged on."""

import enum
import math
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Key, PRNGKeyArray, UInt32

from pacjax._base.checks import Numbers, as_count, is_traced, to_device
from pacjax._base.functions import assemble
from pacjax._sampling.scenarios import Scenarios
from pacjax._sampling.sources import AbstractSource, Threefry
from pacjax._search.noise import folded

Seed = UInt32[Array, "2"]
Steps = int | Int[Numbers, ""]
"""How many steps are planned. The built-in methods get an array, so that a new number compiles nothing."""

_HELD_OUT_SHARE = 0.3
_TRAINING_SHARE = 4 / 7
"""Of the rest. So 40% of the data train, and 30% choose."""
_MARGIN = 2.5
"""In standard errors of the gap between a constraint's estimate at the choice and its held-out one."""
_MOST_VALIDATION = 2**18
_TOO_MANY_FOR_CHANCE = 32
"""Two sets of data that agree in this many varied entries are the same."""


class Stream(enum.IntEnum):
    """The uses of a search's key. Each is hashed again, so none has scenarios that another verb gets from that key."""

    START = 0
    TRIALS = 1
    TRAINING = 2
    VALIDATION = 3
    HELD_OUT = 4
    SETTLING = 5

    def key(self, seed: Seed, *counters: ArrayLike) -> Key[Array, "..."]:
        """A key for these counters, or an array of keys if the last is an array."""
        words = folded(seed, self.value, *counters)
        return jax.random.wrap_key_data(to_device(words), impl="threefry2x32")


class Supply(NamedTuple):
    """Makes scenarios of one kind from any key."""

    source: AbstractSource = Threefry()

    @property
    def is_plain(self) -> bool:
        """Whether its scenarios are independent, and without end."""
        return self.source.entry is None and self.source.replicates is None

    def first(self, key: PRNGKeyArray, n: int, horizon: int) -> Scenarios:
        """`n` scenarios, or all the records if there are fewer."""
        return assemble(Scenarios, key=key, n=self.at_most(n), horizon=horizon, common=True, source=self.source)

    def fresh(self, key: PRNGKeyArray, n: int, horizon: int) -> Scenarios:
        """The same, but the key decides which records."""
        if self.source.available is None or self.source.available <= n:
            return self.first(key, n, horizon)
        return self.first(key, self.source.available, horizon)._resampled(key, n)

    def at_most(self, n: int) -> int:
        return min(n, self.source.available or n)

    def variance(self, n: int, horizon: int) -> float:
        """That of a mean over `n` scenarios, as a share of one scenario's. It counts the chance in the data too."""
        return 1 / min(n, self.source.worth(horizon))

    def split(self, share: float) -> tuple["Supply", "Supply"]:
        """An earlier and a later part that share no data. The later one's scenarios are independent, even of Sobol'."""
        earlier, later = self.source.split(share)
        return Supply(earlier), Supply(later) if later.replicates is None else Supply()


class Parts(eqx.Module):
    """The three supplies of a search, which share no data, and how many scenarios the last is to give."""

    training: Supply
    validation: Supply
    held_out: Supply
    held_out_n: int = eqx.field(static=True)

    @classmethod
    def of(cls, scenarios: Scenarios | None, held_out: object) -> "Parts":
        """From a search's arguments. `held_out` is a number, or scenarios."""
        whole = Supply() if scenarios is None else Supply(scenarios.source)
        if isinstance(held_out, Scenarios):
            _require_apart(whole.source, held_out.source)
            return cls(*_cut(whole, _TRAINING_SHARE), Supply(held_out.source), held_out.n)
        rest, last = _cut(whole, 1 - _HELD_OUT_SHARE)
        return cls(*_cut(rest, _TRAINING_SHARE), last, last.at_most(as_count("held_out", held_out)))

    def validation_n(self, n: int) -> int:
        """The most scenarios that candidates are compared on, in a search with `n` in each step."""
        return self.validation.at_most(min(max(self.held_out_n // 4, 4 * n), _MOST_VALIDATION))

    def margin(self, n: int, horizon: int) -> float:
        """How far inside a limit to stay, in standard deviations of one scenario, to meet it when held out too."""
        variance = self.validation.variance(self.validation_n(n), horizon)
        return _MARGIN * math.sqrt(variance + self.held_out.variance(self.held_out_n, horizon))


def _cut(supply: Supply, share: float) -> tuple[Supply, Supply]:
    try:
        return supply.split(share)
    except ValueError as error:
        raise ValueError(f"There is too little data to train, choose and judge on separate parts. {error}") from None


def _require_apart(training: AbstractSource, held_out: AbstractSource) -> None:
    """Catch the usual ways of passing data twice: whole, or with one set the start or the end of the other."""
    if training.entry is None or training.entry != held_out.entry or is_traced((training, held_out)):
        return
    shorter, longer = sorted((np.asarray(jax.tree.leaves(source)[0]) for source in (training, held_out)), key=len)
    is_varied = (shorter != shorter[0]).sum() >= _TOO_MANY_FOR_CHANCE
    ends = longer[: len(shorter)], longer[-len(shorter) :]
    if (is_varied or training is held_out) and any(np.array_equal(shorter, end) for end in ends):
        raise ValueError(
            "held_out has data that the search would train on. Pass the data once, for the search to split, "
            "or pass the two parts of scenarios.split()."
        )
