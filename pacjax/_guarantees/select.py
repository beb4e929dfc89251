"""`select`: a nearly best policy, by racing the others against a leader."""

import dataclasses
import math
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacjax._base import report, schedule
from pacjax._base.checks import is_traced
from pacjax._guarantees import sampler as sampling
from pacjax._guarantees.certificate import basis, confidence
from pacjax._guarantees.certify import subject_of
from pacjax._guarantees.premises import Premises, horizon_for_radius, premises
from pacjax._guarantees.sampler import Sampler
from pacjax._models.average import undecorated
from pacjax._models.game import MarkovGame
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import Policies, policy_axes
from pacjax._stats.confidence import AbstractBound, History
from pacjax._stats.summary import Tilt
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy, map_batched

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIRST_ROUND = 32


class Selection(report.AbstractReport):
    """A policy whose value is within `epsilon` of the best in the batch, with probability at least `1 - delta`.

    Attributes:
        policy: that policy.
        index: its place, so that it is `policies[index]`: an integer, or a tuple for several batch axes.
        value: an estimate of each policy's value, from as many scenarios as it ran. It carries no guarantee.
        samples: the number of scenarios that each policy ran.
        n: the number of scenarios drawn.
        steps: the sum of `samples` times the horizon: the transitions simulated, if no episode ends early.
    """

    policy: AbstractPolicy
    value: Float[Array, "*batch"]
    samples: Int[Array, "*batch"]
    premises: Premises
    index: int | tuple[int, ...] = eqx.field(static=True)
    epsilon: float = eqx.field(static=True)
    delta: float = eqx.field(static=True)
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    subject: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def steps(self) -> int:
        return int(np.sum(np.asarray(self.samples), dtype=np.int64)) * self.horizon

    def summary(self) -> str:
        return (
            f"{confidence(self.delta)}, policy {self.index} is within {self.epsilon:g} of the best of these "
            f"{self.value.size:,} in {self.subject}. The race took {self.steps:,} steps.\n"
            f"{basis(self.premises, self.method, self.n, self.horizon)}"
        )

    def table(self) -> report.Table:
        """The policies, from the one that ran longest."""
        table = report.long_table(policy_axes(self.value.shape, False), value=self.value, samples=self.samples)
        others = np.arange(self.value.size) != np.ravel_multi_index(
            np.atleast_1d(self.index).tolist(), self.value.shape
        )
        order = np.lexsort((-table["samples"], others))
        return {name: column[order] for name, column in table.items()}

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """How long each policy stayed in the race, against its estimated value."""
        ax = report.axes(ax)
        ax.scatter(np.ravel(self.value), np.ravel(self.samples), s=10, alpha=0.5, label=label and report.literal(label))
        chosen = self.value[self.index], self.samples[self.index]
        ax.scatter(*chosen, marker="*", s=150, color="black", label=f"selected: policy {self.index}")
        ax.set(xlabel="estimated value", ylabel="scenarios run", yscale="log")
        ax.legend()
        return ax


def select(
    model: AbstractModel,
    policies: Policies,
    key: PRNGKeyArray,
    epsilon: float = 0.1,
    delta: float = 0.05,
    *,
    method: AbstractBound | None = None,
    horizon: int | None = None,
    progress: bool = True,
) -> Selection:
    """Find a policy within `epsilon` of the best in the batch, with probability at least `1 - delta`.

    Policies race a leader on common scenarios, and stop as soon as they are known to be no more than `epsilon`
    better. Memory is linear in their number, and the confidence bound does not depend on it. In a cost model
    the best policy is the cheapest. The arguments are those of `certify`. It does not run under `jit`.
    """
    model, policies, key = as_model(model), as_policy(policies), sampling.fresh_key(key, racing=True)
    if is_traced((model, policies, key, delta)):
        raise TypeError("A race has no fixed size, so select cannot run under jit or vmap.")
    if not policies.batch_shape:
        raise ValueError("select needs a batch of policies to choose from, not one policy.")
    game = undecorated(model)
    if isinstance(game, MarkovGame) and game.payoffs is not None:
        raise TypeError("Players with different rewards have no best profile. Use certify_nash.")
    epsilon, delta = sampling.as_epsilon(epsilon), float(sampling.as_delta(delta))
    horizon = horizon_for_radius(model, (policies,), epsilon / 2) if horizon is None else horizon
    scenarios = Scenarios(key, sampling.round_capacity(policies.size, horizon), horizon)
    known = premises(model, (policies,), scenarios.horizon, 1000 * policies.size * scenarios.horizon)
    bound = sampling.as_bound(method, known)
    if not bound.anytime:
        raise ValueError(f"A race needs a bound that holds at all times, which the {bound.name} does not.")

    race = _Race(Sampler(model, policies, scenarios, known), bound, epsilon, delta)
    winner = race.run(progress)
    place = tuple(map(int, np.unravel_index(winner, policies.batch_shape)))
    value, samples = (x.reshape(policies.batch_shape) for x in (race.value, race.samples))
    return Selection(
        policies[place],
        jnp.asarray(value, known.low.dtype),
        jnp.asarray(samples, jnp.int32),
        race.differences,
        place[0] if len(place) == 1 else place,
        epsilon,
        delta,
        race.n,
        scenarios.horizon,
        bound.name,
        subject_of(model, scenarios.horizon),
    )


class _Race:
    """Only a wrong verdict between a leader and the best policy does harm.

    The k-th leader is chosen before the scenarios that it is judged on, and may cause one with probability
    `delta / (k (k + 1))`. These sum to less than `delta`.
    """

    def __init__(self, sampler: Sampler, bound: AbstractBound, epsilon: float, delta: float) -> None:
        self.sampler, self.bound, self.epsilon, self.delta = sampler, bound, epsilon, delta
        self.differences = sampler.known.of_differences()
        self.radius = sampling.radius_within(self.differences, epsilon)
        self.policies, self.sign = sampler.policies.reshape(-1), sampler.model.sign
        self.samples, self.value = np.zeros(len(self.policies), np.int64), np.zeros(len(self.policies))
        self.beaten, self.width, self.n = np.zeros(len(self.policies), bool), len(self.policies), 0

    def run(self, progress: bool) -> int:
        # This round only picks the first leader. It also names a faulty policy by its own place in the batch.
        pilot = self.sampler.draw(np.array([0, _FIRST_ROUND]), None, None, None).segments
        self.value, self.n = self._own(pilot.mean[0]).astype(float), _FIRST_ROUND
        self.samples += _FIRST_ROUND
        leader, reign = int(np.argmax(self.sign * self.value)), 1
        with schedule.bar(progress) as bar:
            while (challenger := self._reign(leader, math.log(reign * (reign + 1) / self.delta), bar)) is not None:
                leader, reign = challenger, reign + 1
        return leader

    def _reign(self, leader: int, level: float, bar: schedule.tqdm) -> int | None:
        """Race until no policy can be `epsilon` better than the leader, or until one looks better."""
        goal = sampling.goal_of(self.differences, level, radius=self.radius, racing=-self.sign)
        running = ~self.beaten & (np.arange(len(self.beaten)) != leader)
        history, first, anchor = None, self.n, self.value[leader]
        while running.any():
            size = max(_FIRST_ROUND, first // 16, (self.n - first) // 2)
            if self.n + size > sampling.MOST_SCENARIOS:
                raise ValueError(f"epsilon={self.epsilon:g} needs more than {sampling.MOST_SCENARIOS:,} scenarios.")
            tilt = sampling.tilt_for(self.bound, sampling.padded(history), goal)
            more, own = self._round(leader, np.flatnonzero(running), size, tilt)
            history = sampling.extended(history, more)
            self.samples[running] += size
            self.samples[leader] += size
            anchor += (own - anchor) * size / (self.n - first)
            interval = sampling.interval_of(self.bound, sampling.padded(history), goal, self.differences)
            gain, lower, upper = map(self._own, interval)
            self.value[running], self.value[leader] = anchor + gain[running], anchor
            most = upper if self.sign > 0 else -lower
            self.beaten |= running & (most < 0)
            running &= most > self.epsilon
            bar.update(max(0, 1 - running.mean() - bar.n))
            stderr = np.sqrt(self._own(history.segments.squares.sum(0))) / (self.n - first)
            promise = np.where(running, self.sign * gain - 2.5 * stderr, -np.inf)
            if promise.max() > self.radius.min() / 4:
                return int(promise.argmax())
        return None

    def _round(self, leader: int, running: np.ndarray, size: int, tilt: Tilt | None) -> tuple[History, float]:
        """The running policies' differences from the leader, with empty segments for the rest, and its own mean."""
        horizon, total = self.sampler.scenarios.horizon, []
        # Idle policies are skipped tile by tile. A narrower batch saves more, but has to be compiled.
        if 16 * len(running) <= self.width and size * horizon * self.width > 64 * schedule.call_work():
            self.width = 4 * len(running)
        self.width = len(self.policies) if len(running) > self.width else self.width
        order = np.resize(running, self.width)
        players = self.differences.low.shape
        tilt = jax.tree.map(lambda x: np.broadcast_to(x, (len(self.policies), *players))[order], tilt)
        sampler = dataclasses.replace(self.sampler, policies=_pick(self.policies, order))
        baseline = sampler.baseline(_pick(self.policies, np.asarray(leader)))

        def reference(window: sampling.Window) -> Array:
            returns = baseline(window)
            total.append(np.asarray(returns)[: window.scenarios].mean(dtype=float) * window.scenarios)
            return returns

        drawn = sampler.draw(np.array([self.n, self.n + size]), tilt, reference, len(running))
        self.n += size

        def in_place(x: np.ndarray) -> np.ndarray:
            whole = np.zeros((1, len(self.policies), *players), x.dtype)
            whole[:, running] = x[:, : len(running)]
            return whole

        return jax.tree.map(in_place, drawn), sum(total) / size

    def _own(self, x: Array | np.ndarray) -> np.ndarray:
        """One number for each policy. In a team, every player's is the same."""
        return np.asarray(x).reshape(len(self.policies), -1)[:, 0]


@eqx.filter_jit
def _pick(policies: AbstractPolicy, places: np.ndarray) -> AbstractPolicy:
    return map_batched(lambda x: x[places], policies)
