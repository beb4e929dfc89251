"""Scenarios: all the randomness of a simulation, as a function of a key and counters."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped, UInt32

from pacjax._base.checks import ArrayInput, as_count, as_key, as_switch, within
from pacjax._base.functions import assemble, replaced
from pacjax._sampling.hashing import seed_of
from pacjax._sampling.records import Bootstrap, Recorded
from pacjax._sampling.sobol import Sobol
from pacjax._sampling.sources import AbstractSource, Threefry

_THREEFRY = Threefry()
_SOBOL = Sobol()


class Scenarios(eqx.Module):
    """`n` scenarios of `horizon` steps, t = 0 .. horizon - 1.

    Nothing is stored. The noise of scenario i at step t is a hash of (key, i, t, channel), so
    more scenarios, a longer horizon or other policies never change a trajectory.
    `Scenarios.recorded` and `Scenarios.bootstrap` replay real data in its place.

    Args:
        key: a JAX random key.
        n: the number of scenarios.
        horizon: the number of rewards in a return. By default the model decides: its time limit, or the steps that
            hold all but 1e-4 of its discount's weight, and no fewer than 100. A result tells what it used.
        common: whether all policies meet the same noise. If false, each position in the batch of
            policies gets independent noise.
        sobol: take the noise from scrambled Sobol' points, which cover the unit cube more evenly and so often give
            much smaller errors. The scenarios then form independent sets, across which standard errors are taken.
            Proved bounds refuse them.

    Attributes:
        key: the key.
        n: the number of scenarios.
        horizon: their steps, or `None` if the model is to decide.
        common: whether the policies share their noise.

    Raises:
        TypeError: if `key` is not one JAX key, or a size is not a whole number.
        ValueError: if a size is below 1, or 2^31 or more.

    Examples:
        >>> patient = pj.domains.lottery(discount=0.99)
        >>> pj.evaluate(patient, lambda state: 0, pj.Scenarios(key, 10)).horizon
        917
    """

    key: PRNGKeyArray
    n: int = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True)
    common: bool = eqx.field(static=True)
    source: AbstractSource

    def __init__(
        self, key: PRNGKeyArray, n: int, horizon: int | None = None, *, common: bool = True, sobol: bool = False
    ) -> None:
        self.key = as_key(key)
        self.n = as_count("n", n)
        self.horizon = None if horizon is None else as_count("horizon", horizon)
        self.common = as_switch("common", common)
        self.source = _SOBOL if as_switch("sobol", sobol) else _THREEFRY

    @classmethod
    def recorded(cls, array: ArrayInput, *, key: PRNGKeyArray | None = None) -> "Scenarios":
        """Replay history: at step t of scenario i, a simulator's `step` receives `array[i, t]` in place of `u`.

        Args:
            array: of shape (n, horizon, *noise), where `noise` is the simulator's. Integers stay integers.
            key: for what the records leave to chance: the `u` of `init`, and the policies' noise. By default
                `jax.random.key(0)`.

        Returns:
            One scenario for each row.

        Raises:
            ValueError: if an entry is NaN or infinite, or the array has fewer than two axes.
            TypeError: if it does not hold numbers.

        Examples:
            >>> shop = pj.Simulator(lambda u: 0, lambda state, stock, demand: (state, jnp.minimum(stock, demand)), 1.0)
            >>> pj.returns(shop, lambda state: 4, pj.Scenarios.recorded([[3, 9, 1], [0, 5, 4]])).tolist()
            [8.0, 8.0]
        """
        source = Recorded.of(array)
        key = jax.random.key(0) if key is None else as_key(key)
        return assemble(cls, key=key, n=source.available, horizon=source.longest, common=True, source=source)

    @classmethod
    def bootstrap(
        cls, series: ArrayInput, key: PRNGKeyArray, n: int, horizon: int | None = None, *, block: int, period: int = 1
    ) -> "Scenarios":
        """Make scenarios from one long series, by joining blocks of it that start at random places.

        A block that passes the end goes on from the start. More scenarios tell more about this series, and nothing
        about how far the series is from the future.

        Args:
            series: of shape (length, *noise). A simulator's `step` receives its entries in place of `u`.
            key: a JAX random key.
            n: the number of scenarios.
            horizon: their steps; by default the model decides.
            block: the steps in a block. Make it longer than the series' memory, and than the model's.
            period: the length of a season, such as 7 for days of the week. Step t then always gets an entry from the
                same point of the season as entry t.

        Returns:
            The scenarios.

        Raises:
            ValueError: if an entry is NaN or infinite, or the series is shorter than two blocks, or is no whole
                number of periods.

        Examples:
            >>> echo = pj.Simulator(lambda u: 0, lambda state, action, entry: (state, entry))
            >>> weeks = pj.Scenarios.bootstrap(np.arange(70), key, 1, horizon=9, block=3, period=7)
            >>> (pj.rollout(echo, lambda state: 0, weeks).rewards % 7).tolist()
            [[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 0.0, 1.0]]
        """
        source = Bootstrap.of(series, as_count("block", block), as_count("period", period))
        return replaced(cls(key, n, horizon), source=source)

    def like(self, *, key: PRNGKeyArray | None = None, n: int | None = None, horizon: int | None = None) -> "Scenarios":
        """Make scenarios of the same kind, with whichever of these are given changed.

        Args:
            key: a JAX random key. Records stay the same under any key.
            n: the number of scenarios. Fewer are the first of them.
            horizon: their steps.

        Returns:
            The scenarios.

        Raises:
            ValueError: if there are not that many records, or they are too short.
        """
        changed = replaced(
            self,
            key=self.key if key is None else as_key(key),
            n=self.n if n is None else as_count("n", n),
            horizon=self.horizon if horizon is None else as_count("horizon", horizon),
        )
        changed._require(changed.n, changed.horizon or 1)
        return changed

    def split(self, share: float = 0.5) -> tuple["Scenarios", "Scenarios"]:
        """Cut the scenarios into two sets that share neither data nor noise: one to train on, and one to judge by.

        Records are cut between rows, and a series at a point in time. The first set gets the earlier part.

        Args:
            share: how much of the data the first set gets.

        Returns:
            The two sets. Those that are not records each keep the size `n`.

        Raises:
            ValueError: if the share is not in (0, 1), or leaves a set too little data.
        """
        share = float(within("share", share, lambda x: (x > 0) & (x < 1), "between 0 and 1"))
        parts = zip(self.source.split(share), jax.random.split(self.key), strict=True)
        first, second = (replaced(self, key=key, n=source.available or self.n, source=source) for source, key in parts)
        return first, second

    def _resampled(self, key: PRNGKeyArray, n: int) -> "Scenarios":
        """`n` scenarios that are new for each key, which may be traced. Records are drawn with replacement."""
        return replaced(self, key=key, n=n, source=self.source.resampled(jax.random.fold_in(key, 0), n))

    def _require(self, n: int, steps: int) -> None:
        """Refuse a simulation that needs more data than there is."""
        available = self.source.available
        if available is not None and n > available:
            raise ValueError(f"This needs {n:,} scenarios, but there are only {available:,} records.")
        longest = self.source.longest
        if longest is not None and steps > longest:
            raise ValueError(f"The records are too short: they have {longest:,} steps, and this needs {steps:,}.")

    @property
    def steps(self) -> int:
        """The horizon, which must have been given."""
        if self.horizon is None:
            raise ValueError("These scenarios leave their horizon to a model. Pass one: Scenarios(key, n, horizon).")
        return self.horizon

    @property
    def replicates(self) -> int | None:
        """`None` if scenarios are independent. Otherwise scenario i belongs to the independent set `i % replicates`."""
        return self.source.replicates

    @property
    def available(self) -> int | None:
        """How many records there are; `None` if any number of scenarios can be drawn."""
        return self.source.available

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What a guarantee from these scenarios takes on trust."""
        return self.source.assumptions

    def noise(
        self, *, policy_draws: int = 1, model_draws: int = 1
    ) -> tuple[UInt32[Array, "n horizon policy_draws"], Shaped[Array, "n horizon model_draws"]]:
        """The raw bits that the policy and the model receive at each step, under common noise.

        Args:
            policy_draws: how many words the policy takes a step.
            model_draws: how many the model takes. With data, it is the size of an entry.

        Returns:
            The policy's words and the model's, or its data, with axes (n, horizon, draws).

        Raises:
            ValueError: if no horizon was given.
        """
        i = jnp.arange(self.n, dtype=jnp.uint32)
        t = jnp.arange(self.steps, dtype=jnp.uint32)
        policy, model = self.source.noise(seed_of(self.key), i[:, None], t[None], policy_draws, model_draws)
        return jnp.moveaxis(policy, 0, -1), jnp.moveaxis(model, 0, -1)
