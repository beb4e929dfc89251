"""`identify`: the learning problem of Jain and Varaiya."""

import math
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from pacjax._base import report
from pacjax._base.checks import as_array, namespace, real_dtype
from pacjax._guarantees import sampler as sampling
from pacjax._guarantees.certificate import FINITE, Certificate, basis, confidence
from pacjax._guarantees.certify import subject_of
from pacjax._guarantees.premises import premises
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import Policies, as_scenarios, policy_axes
from pacjax._stats.confidence import AbstractBound
from pacjax._stats.summary import merge
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Identification(report.AbstractReport):
    """The policy that best explains a sample. Its value is within `epsilon` of the unknown policy's.

    Attributes:
        policy: that policy.
        index: its place in the flattened batch.
        epsilon: the bound, which holds with probability at least `1 - delta`.
        mismatch: for each policy, the root mean square difference between its returns and the sample's.
        differences: a certificate for each policy's value less the unknown one's.
    """

    policy: AbstractPolicy
    index: Int[Array, ""]
    epsilon: Float[Array, ""]
    mismatch: Float[Array, "*batch"]
    differences: Certificate

    __repr__ = report.AbstractReport.__repr__

    def summary(self) -> str:
        each = self.differences
        return (
            f"{confidence(each.delta)}, the value of policy {self.index} is within {float(self.epsilon):.4g} of the "
            f"unknown policy's.\n{basis(each.premises, each.method, each.n, each.horizon)}"
        )

    def table(self) -> report.Table:
        """The policies, from the one that fits best."""
        table = report.long_table(policy_axes(self.mismatch.shape, False), mismatch=self.mismatch)
        order = np.argsort(table["mismatch"], stable=True)
        return {name: column[order] for name, column in table.items()}

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Each policy's certified difference from the unknown one."""
        return self.differences.plot(ax, label=label)


def identify(
    model: AbstractModel,
    policies: Policies,
    scenarios: Scenarios,
    returns: Float[ArrayLike, "n *players"] | Any,
    delta: ArrayLike = 0.05,
    *,
    method: AbstractBound | None = None,
    progress: bool = True,
) -> Identification:
    """From the returns of an unknown policy on known scenarios, find a policy of nearly the same value.

    A scenario is a first state and a noise sequence, (x0, ω). The policy whose own returns on them are nearest in
    mean square is chosen. The bound holds whether or not the unknown policy is in the batch. If it is, and
    ran on the same noise, the bound falls as 1 / n.

    Args:
        model: as for `certify`.
        policies: the class, which must not depend on the scenarios.
        scenarios: those on which the unknown policy ran.
        returns: its discounted return on each, over `scenarios.horizon` steps.
        delta: the probability that the bound is false.
        method: as for `certify`.
        progress: show a bar in calls that take more than two seconds.
    """
    model, policies, scenarios = as_model(model), as_policy(policies), as_scenarios(scenarios)
    if not scenarios.common:
        raise ValueError("identify compares policies on the same noise, so the scenarios must have common=True.")
    delta, n, horizon = sampling.as_delta(delta), scenarios.n, scenarios.horizon
    known = premises(model, (policies,), horizon, policies.size * n * horizon, only_these=False)
    observed = jnp.asarray(as_array("returns", returns), real_dtype())
    if observed.shape != (n, *known.low.shape):
        raise ValueError(f"returns must have shape {(n, *known.low.shape)}, one a scenario, not {observed.shape}.")
    sampler = sampling.Sampler(model, policies, scenarios, known, progress)
    observed = sampler.checked(observed, np.asarray(n), "The unknown policy")
    bound, paired = sampling.as_bound(method, known), known.of_differences()
    goal = sampling.goal_of(paired, math.log(2 * policies.size * known.low.size) - namespace(delta).log(delta), n=n)
    history = sampling.fixed_sample(sampler, bound, goal, n, lambda window: observed[int(window.first) :])
    interval = sampling.interval_of(bound, history, goal, paired)

    whole = merge(history.segments, 0)
    mismatch = jnp.sqrt((whole.mean**2 + whole.squares / n).reshape(policies.size, -1).mean(-1))
    index = mismatch.argmin()
    epsilon = jnp.maximum(-interval.lower, interval.upper).reshape(policies.size, -1)[index].max()
    words = bound.name, subject_of(model, horizon) + ", less the unknown policy's", FINITE
    each = Certificate(*interval, jnp.asarray(delta), paired, scenarios.key, n, horizon, policies.size, *words)
    return Identification(policies.reshape(-1)[index], index, epsilon, mismatch.reshape(policies.batch_shape), each)
