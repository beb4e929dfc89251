"""`identify`: the learning problem of Jain and Varaiya."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base import drawing, report
from pacjax._base.checks import ArrayInput, Numbers, as_array, module_of, real_dtype, to_device, to_host
from pacjax._base.compiling import one_call
from pacjax._base.host import hosted
from pacjax._guarantees import audit, claims, intervals
from pacjax._guarantees.arguments import as_delta, as_method
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.certify import certificate_of
from pacjax._guarantees.problem import Problem
from pacjax._guarantees.request import Answer, Request
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import Policies, matched
from pacjax._stats.confidence import AbstractBound, History, Interval
from pacjax._stats.moments import unit_of
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._names import Names


class Identification(report.AbstractReport):
    """The policy that best explains a sample. Its value is within `epsilon` of the unknown policy's.

    Attributes:
        policy: that policy.
        index: its place in the flattened batch.
        epsilon: the bound, which holds with probability at least `1 - delta`.
        mismatch: for each policy, the root mean square difference between its returns and the sample's.
        differences: a certificate for each policy's value less the unknown one's.

    Examples:
        >>> arms = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], discount=0.0)
        >>> found = pj.identify(arms, pj.policies.Deterministic([[0], [1]]), pj.Scenarios(key, 100, 1), np.ones(100))
        >>> int(found.index), found.mismatch.tolist()
        (1, [1.0, 0.0])
    """

    policy: AbstractPolicy
    index: Int[Array, "..."]
    epsilon: Float[Array, "..."]
    mismatch: Float[Array, "*batch"]
    differences: Certificate

    __repr__ = report.AbstractReport.__repr__

    @property
    def names(self) -> Names:
        """The policies' parameters, by which tables and plots name them."""
        return self.differences.names

    def summary(self) -> str:
        """The claim, how it was reached, and what it assumes."""
        each = self.differences
        return (
            f"{claims.confidence(each.delta, each.approximate)}, the value of {each.names.phrase(int(self.index))} is "
            f"within {report.rounded_up(self.epsilon, 4)} of the unknown policy's.\n"
            f"{claims.basis(each.premises, each.method, each.n, each.horizon)}{each._doubted()}"
        )

    def table(self) -> report.Table:
        """The policies, from the one that fits best."""
        if self._stack_shape():
            return self._stack_table()
        each = self.differences
        table = report.marked(each.names.table({"mismatch": self.mismatch}), each.approximate)
        order = np.argsort(table["mismatch"], stable=True)
        return {name: column[order] for name, column in table.items()}

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw each policy's difference from the unknown one, with its interval.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        if self._stack_shape():
            return self._plot_stack(ax, label, **style)
        each = self.differences
        return self.names.plot(
            ax,
            each.value,
            each.lower,
            each.upper,
            quantity="value less the unknown policy's",
            band=each._band,
            label=label,
            is_game=each._is_game,
            winner=int(self.index),
            approximate=each.approximate,
            style=style,
        )

    def _stack_shape(self) -> tuple[int, ...]:
        return self.index.shape


@one_call
def identify(
    model: AbstractModel,
    policies: Policies,
    scenarios: Scenarios,
    returns: ArrayInput,
    delta: ArrayInput = 0.05,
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
        scenarios: those on which the unknown policy ran. If they have no horizon, it is the model's default.
        returns: its discounted return on each, over that horizon: of shape `(n,)`, or `(n, players)` in a game.
        delta: the probability that the bound is false.
        method: as for `certify`.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The policy, and how near its value is.

    Raises:
        ValueError: as `certify` does, or if the scenarios are not common, or the model cannot have given `returns`.

    Examples:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> arms, scenarios = pj.policies.Deterministic([[0], [1]]), pj.Scenarios(key, 1000, 1)
        >>> found = pj.identify(coins, arms, scenarios, pj.returns(coins, arms[1], scenarios))
        >>> int(found.index), bool(found.epsilon < 0.02)
        (1, True)
    """
    policies = as_policy(policies)
    model, scenarios = matched(model, scenarios)
    if not scenarios.common:
        raise ValueError("identify compares policies on the same noise, so the scenarios must have common=True.")
    delta = as_delta(delta)
    method = as_method(method)
    n = scenarios.n
    horizon = scenarios.steps

    problem = Problem.of(model, (policies,), method)
    setup = problem.setup(horizon, method, n, scenarios.key, purpose=None)
    observed = to_host(as_array("returns", returns)).astype(real_dtype())
    shape = (n, *setup.known.low.shape)
    if observed.shape != shape:
        raise ValueError(f"returns must have shape {shape}, one a scenario, not {observed.shape}.")
    observed = audit.checked_returns(observed, setup.declared, "The unknown policy")

    source = setup.sampler(scenarios, progress=progress)
    source = dataclasses.replace(source, reference=lambda first, count: observed[first : first + count])
    known = setup.known.of_differences()
    sampled = intervals.sample_fixed(source, setup.bound, known, setup.level(delta), n)

    assert sampled.history is not None
    mismatch, index, epsilon = to_device(_nearest(sampled.history, sampled.interval, policies.batch_shape))
    subject = f"{setup.subject}, less the unknown policy's"
    found = Answer(sampled, known, scenarios, setup.bound.name, subject, setup.bound.scope)
    differences = certificate_of(Request(model, (policies,), scenarios, delta, None, method, progress), found)
    return Identification(
        policy=policies.reshape(-1)[index], index=index, epsilon=epsilon, mismatch=mismatch, differences=differences
    )


@hosted
def _nearest(
    differences: History, interval: Interval, batch_shape: tuple[int, ...]
) -> tuple[Float[Numbers, "*batch"], Int[Numbers, ""], Float[Numbers, ""]]:
    """Each policy's mismatch, the place of the least, and the most by which that policy's value can differ."""
    xp = module_of(differences, interval)
    whole = differences.whole
    by_player = xp.hypot(whole.mean, whole.std).reshape(*batch_shape, -1)
    unit = unit_of(by_player, -1)
    mismatch = (unit[..., 0] * xp.sqrt(((by_player / unit) ** 2).mean(-1))).astype(real_dtype())
    index = mismatch.argmin()
    farthest = xp.maximum(-interval.lower, interval.upper).reshape(mismatch.size, -1)
    return mismatch, index, farthest[index].max()
