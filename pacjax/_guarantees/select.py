"""`select`: a nearly best policy, by racing the others against a leader."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base import report
from pacjax._base.checks import as_count, as_key, is_traced, real_dtype
from pacjax._base.compiling import one_call
from pacjax._guarantees import claims, keys
from pacjax._guarantees.arguments import as_delta, as_epsilon, as_method
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.problem import Problem
from pacjax._guarantees.race import Race
from pacjax._guarantees.sampler import round_capacity
from pacjax._models.capabilities import require_one_reward
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.results import policy_axes
from pacjax._simulate.verbs import Policies
from pacjax._stats.confidence import AbstractBound
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

_USUAL_SAMPLES = 1000


class Selection(report.AbstractReport):
    """A policy whose value is within `epsilon` of the best in the batch, with probability at least `1 - delta`.

    Attributes:
        policy: that policy.
        index: its place, so that it is `policies[index]`: an integer, or a tuple for several batch axes.
        value: an estimate of each policy's value, from as many scenarios as it ran. It carries no guarantee.
        samples: the number of scenarios that each policy ran.
        n: the number of scenarios drawn.
        horizon: the number of steps simulated in each.

    Example:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> print(pj.select(coins, pj.policies.Deterministic([[0], [1]]), key, 0.1).summary())
        With probability at least 0.95, policy 1 is within 0.1 of the best of these 2 ...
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
        """The sum of `samples` times the horizon: the transitions simulated, if no episode ends early."""
        return int(np.sum(np.asarray(self.samples), dtype=np.int64)) * self.horizon

    def summary(self) -> str:
        """The claim, how it was reached, and what it assumes."""
        return (
            f"{claims.confidence(self.delta)}, policy {self.index} is within {claims.at_most(self.epsilon)} of the "
            f"best of these {self.value.size:,} in {self.subject}. The race took {self.steps:,} steps.\n"
            f"{claims.basis(self.premises, self.method, self.n, self.horizon)}"
        )

    def table(self) -> report.Table:
        """The winner, and then the other policies from the one that ran longest."""
        table = report.long_table(policy_axes(self.value.shape, False), value=self.value, samples=self.samples)
        lost = np.ones(self.value.shape, bool)
        lost[self.index] = False
        order = np.lexsort((-table["samples"], lost.ravel()))
        return {name: column[order] for name, column in table.items()}

    def plot(self, ax: report.Axes | None = None, *, label: str | None = None) -> report.Axes:
        """Draw how long each policy stayed in the race, against its estimated value.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.

        Returns:
            The axes.
        """
        ax = report.axes(ax)
        value = np.asarray(self.value)
        samples = np.asarray(self.samples)
        ax.scatter(value.ravel(), samples.ravel(), s=10, alpha=0.5, label=label and report.literal(label))
        winner = f"selected: policy {self.index}"
        ax.scatter(value[self.index], samples[self.index], marker="*", s=150, color="black", label=winner)
        ax.set(xlabel="estimated value", ylabel="scenarios run", yscale="log")
        ax.legend()
        return ax


@one_call
def select(
    model: AbstractModel,
    policies: Policies,
    key: Array,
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
    the best policy is the cheapest.

    Args:
        model: as for `certify`.
        policies: the batch.
        key: a JAX random key. As for `certify`, the scenarios come from it and from the policies.
        epsilon: how much worse than the best the winner may be.
        delta: the probability that it is worse still.
        method: as for `certify`. The bound must be `anytime`.
        horizon: as for `certify`.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The winner, and how the race went.

    Raises:
        ValueError: as `certify` does, or if there is no batch, or the bound needs a sample of fixed size.
        TypeError: under `jit` or `vmap`, or for players with different rewards.

    Example:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> pj.select(coins, pj.policies.Deterministic([[0], [1]]), key, epsilon=0.1).index
        1
    """
    model = as_model(model)
    policies = as_policy(policies)
    key = as_key(key)
    if is_traced((model, policies, key, delta)):
        raise TypeError("A race has no fixed size, so select cannot run under jit or vmap.")
    if not policies.batch_shape:
        raise ValueError("select needs a batch of policies to choose from, not one policy.")
    require_one_reward(model)
    epsilon = as_epsilon(epsilon)
    delta = float(as_delta(delta))

    problem = Problem.of(model, (policies,))
    # A difference has two tails.
    horizon = problem.horizon_for_radius(epsilon / 2) if horizon is None else as_count("horizon", horizon)
    setup = problem.setup(horizon, as_method(method), _USUAL_SAMPLES, key, keys.Purpose.RACE)
    if setup.known.low.ndim and not model.is_tabular:
        raise TypeError("Only tables show that players share a reward. Pay a team one number, or use certify_nash.")
    if not setup.bound.anytime:
        raise ValueError(
            f"A race stops as soon as it can, and the {setup.bound.name} bound needs a sample size that is fixed "
            "beforehand. Use one whose `anytime` is true."
        )

    scenarios = Scenarios(setup.key, round_capacity(policies.size, horizon), horizon)
    race = Race(setup.sampler(scenarios, progress=False), setup.bound, setup.known.of_differences(), epsilon)
    winner = race.run(delta, progress)

    place = tuple(map(int, np.unravel_index(winner, policies.batch_shape)))
    return Selection(
        policy=policies[place],
        value=jnp.asarray(race.value.reshape(policies.batch_shape), real_dtype()),
        samples=jnp.asarray(race.samples.reshape(policies.batch_shape), jnp.int32),
        premises=race.differences,
        index=place[0] if len(place) == 1 else place,
        epsilon=epsilon,
        delta=delta,
        n=race.n,
        horizon=horizon,
        method=setup.bound.name,
        subject=problem.objective.subject(horizon),
    )
