"""Median-PAC's parameters and bounds, from Pazis, Parr and How with the repairs listed in the manual."""

import dataclasses
import math
from typing import NamedTuple

from pacjax._base.checks import ArrayInput, as_count, within
from pacjax._explore.agents import MedianPAC

_BLOCKS_A_NAT = 50 / 9
"""Each block divides the probability that the median of means fails by `exp(9 / 50)`."""
_MOST_DOUBLINGS = 256


class SampleSizes(NamedTuple):
    """Samples that put an estimate of a mean within ε of it. An entry is `None` if its input was not given.

    Attributes:
        cantelli: for the plain mean, knowing the variance.
        hoeffding: for the plain mean, knowing the range.
        median_of_means: for the median of `k_m` means, knowing the variance.
        k_m: the number of blocks.

    Examples:
        >>> pj.sample_sizes(0.1, 0.05, span=1).hoeffding
        185
    """

    cantelli: int | None
    hoeffding: int | None
    median_of_means: int | None
    k_m: int


def sample_sizes(
    epsilon: ArrayInput, delta: ArrayInput, *, sigma: ArrayInput = None, span: ArrayInput = None, two_sided: bool = True
) -> SampleSizes:
    """The three sample sizes of section 3 of Pazis, Parr and How, for independent samples.

    For an error on one side they are `(1 - δ) σ² / (δ ε²)`, `span² ln(1/δ) / (2 ε²)`, and `(50/9) ln(1/δ)` blocks of
    `4 σ² / ε²`, each factor rounded up.

    Args:
        epsilon: the largest error allowed.
        delta: the probability of a larger one.
        sigma: a bound on a sample's standard deviation.
        span: the width of a sample's range.
        two_sided: halve δ, so that the bounds hold on both sides together. The paper's formulas do not.

    Returns:
        The sizes that follow from `sigma`, `span` or both.

    Raises:
        TypeError: if neither `sigma` nor `span` is given.
        ValueError: if a number is out of range.

    Examples:
        >>> pj.sample_sizes(0.1, 0.001, sigma=1, span=100)
        SampleSizes(cantelli=199900, hoeffding=3800452, median_of_means=17200, k_m=43)
    """
    error = _positive("epsilon", epsilon)
    risk = _probability(delta)
    if two_sided:
        risk /= 2
    if sigma is None and span is None:
        raise TypeError("Give sigma, the standard deviation, or span, the width of the range, or both.")
    nats = math.log(1 / risk)
    sizes = SampleSizes(cantelli=None, hoeffding=None, median_of_means=None, k_m=math.ceil(_BLOCKS_A_NAT * nats))
    if sigma is not None:
        variance = (_size("sigma", sigma) / error) ** 2
        sizes = sizes._replace(
            cantelli=_whole((1 - risk) / risk * variance), median_of_means=sizes.k_m * _whole(4 * variance)
        )
    if span is not None:
        sizes = sizes._replace(hoeffding=_whole((_size("span", span) / error) ** 2 * nats / 2))
    return sizes


@dataclasses.dataclass(frozen=True)
class MedianPACParameters:
    """Settings for `MedianPAC`, and what Theorem 5.4 claims of them.

    The claim: with probability at least `1 - delta`, at every step t the agent's value is within
    `loss + e(t)` of optimal, and the e(t) sum to less than `tce_bound`. It is the paper's claim and not
    a certificate, because the proof applies a lemma about a fixed Q to one fitted to the same samples.

    Attributes:
        k: the most samples in use for one state and action.
        k_m: the number of blocks.
        q_max: the upper bound on values.
        epsilon_a: the tolerance of value iteration.
        epsilon_b: the size of the bonus.
        epsilon_u: the error from too small a k; `None`, like `loss`, if sigma is unknown.
        delta: the probability of failure.
        horizon: T_H, the steps that the analysis looks ahead.
        eta: the quantity that must be below 1 for `c0` to exist.
        c0: the leading factor of `tce_bound`.
        loss: how far from optimal the agent's value may stay.
        tce_bound: the bound on the total cost of exploration.

    Examples:
        >>> chosen = pj.median_pac_parameters(25, 4, 0.98, q_max=99.5, epsilon_a=0.1, sigma=10)
        >>> print(chosen.agent().k_m, round(chosen.loss))
        92 25
    """

    k: int
    k_m: int
    q_max: float
    epsilon_a: float
    epsilon_b: float
    epsilon_u: float | None
    delta: float
    horizon: int
    eta: float
    c0: float
    loss: float | None
    tce_bound: float

    def agent(self) -> MedianPAC:
        """Build the agent.

        Returns:
            A `MedianPAC` with these settings.
        """
        return MedianPAC(self.k, self.k_m, self.q_max, self.epsilon_a, self.epsilon_b)


def median_pac_parameters(
    num_states: ArrayInput,
    num_actions: ArrayInput,
    discount: ArrayInput,
    q_max: ArrayInput,
    *,
    delta: ArrayInput = 0.05,
    epsilon: ArrayInput = None,
    epsilon_a: ArrayInput = None,
    sigma: ArrayInput = None,
    budget: ArrayInput = None,
    q_min: ArrayInput = 0.0,
) -> MedianPACParameters:
    """Choose k and k_m by Theorem 5.4 of Pazis, Parr and How, or under a budget by their section 5.1.

    Args:
        num_states: |S|.
        num_actions: |A|.
        discount: below 1.
        q_max: an upper bound on every policy's action values.
        delta: the probability of failure.
        epsilon: the wanted loss, which sets `epsilon_a = (1 - discount) * epsilon / 5`.
        epsilon_a: the tolerance itself, in place of `epsilon`.
        sigma: a bound on the Bellman operator's standard deviation (`bellman_sigma`). k is then the
            least that makes `epsilon_u` zero.
        budget: the most total cost of exploration. k is then at most the largest whose bound fits.
        q_min: a lower bound on every policy's action values. The bounds use `q_max - q_min`.

    Returns:
        The settings, and what the theorem claims of them.

    Raises:
        TypeError: unless exactly one of `epsilon` and `epsilon_a` is given, and at least one of `sigma` and `budget`.
        ValueError: if a condition of the theorem fails, or no k fits the budget.

    Examples:
        >>> chosen = pj.median_pac_parameters(25, 4, 0.98, q_max=99.5, epsilon_a=0.1, sigma=10)
        >>> print(chosen.k_m, chosen.k, chosen.horizon)
        92 6029312 150
    """
    if (epsilon is None) == (epsilon_a is None):
        raise TypeError("Give exactly one of epsilon and epsilon_a.")
    if sigma is None and budget is None:
        raise TypeError("Give sigma, or a budget, or both.")
    complement = 1 - float(within("discount", discount, lambda x: (x >= 0) & (x < 1), "in [0, 1)"))
    if epsilon is not None:
        epsilon_a = complement * _positive("epsilon", epsilon) / 5
    theorem = _Theorem(
        pairs=as_count("num_states", num_states) * as_count("num_actions", num_actions),
        complement=complement,
        q_max=float(q_max),
        q_span=_positive("q_max - q_min", float(q_max) - float(q_min)),
        epsilon_a=_positive("epsilon_a", epsilon_a),
        delta=_probability(delta),
        sigma=None if sigma is None else _size("sigma", sigma),
    )
    if budget is None:
        return theorem.if_it_applies(theorem.claim(theorem.enough_doublings))

    most_cost = _positive("budget", budget)
    claims = [theorem.claim(doublings) for doublings in range(theorem.enough_doublings + 1)]
    cheapest = theorem.if_it_applies(min(claims, key=lambda claim: claim.tce_bound))
    if cheapest.tce_bound > most_cost:
        raise ValueError(f"The budget {most_cost:g} is too small: no k has a bound below {cheapest.tce_bound:.4g}.")
    return [claim for claim in claims if claim.tce_bound <= most_cost][-1]


@dataclasses.dataclass(frozen=True)
class _Theorem:
    """Theorem 5.4 for one problem, with `pairs` states and actions and `complement = 1 - discount`."""

    pairs: int
    complement: float
    q_max: float
    q_span: float
    epsilon_a: float
    delta: float
    sigma: float | None

    def __post_init__(self) -> None:
        most = self.complement * self.q_span
        if self.epsilon_a >= most:
            raise ValueError(
                f"The theorem needs epsilon_a = {self.epsilon_a:g} below (1 - discount) * Q range = {most:g}."
            )

    @property
    def horizon(self) -> int:
        """T_H."""
        return math.ceil(math.log(self.complement * self.q_span / self.epsilon_a) / self.complement)

    @property
    def enough_doublings(self) -> int:
        """The least i with `2^i >= 4 sigma^2 / epsilon_a^2`, which makes `epsilon_u` zero."""
        if self.sigma is None:
            return _MOST_DOUBLINGS
        block_size = _whole(4 * (self.sigma / self.epsilon_a) ** 2)
        return (block_size - 1).bit_length()

    def claim(self, doublings: int) -> MedianPACParameters:
        """For `k = 2^doublings * k_m`."""
        batches = doublings + 1
        k_m = math.ceil(_BLOCKS_A_NAT * math.log(4 * self.pairs**2 * (batches + 1) / self.delta))  # Lemma 9.6
        k = 2**doublings * k_m
        epsilon_b = self.epsilon_a * math.sqrt(k)

        # Lemma 9.8, in a union over the batches, the T_H offsets and the 1 + floor(log2 T_H) levels.
        horizon = self.horizon
        events = 2 * batches * horizon * horizon.bit_length()
        eta = 2 * horizon * math.log(events / self.delta) / (k_m * self.pairs + 1)
        c0 = math.inf
        if eta < 1:
            c0 = (self.pairs + 1) * (1 + math.log2(horizon)) * horizon / (1 - math.sqrt(eta))

        epsilon_u = loss = None
        if self.sigma is not None:
            epsilon_u = max(0.0, 2 * self.sigma * math.sqrt(k_m) - epsilon_b)
            loss = (2 * epsilon_u + 5 * self.epsilon_a) / self.complement
        return MedianPACParameters(
            k=k,
            k_m=k_m,
            q_max=self.q_max,
            epsilon_a=self.epsilon_a,
            epsilon_b=epsilon_b,
            epsilon_u=epsilon_u,
            delta=self.delta,
            horizon=horizon,
            eta=eta,
            c0=c0,
            loss=loss,
            tce_bound=c0 * ((2 * k_m + batches) * self.q_span + self.epsilon_a * k * (8 + 8 / math.sqrt(2))),
        )

    def if_it_applies(self, claim: MedianPACParameters) -> MedianPACParameters:
        """Return `claim`, or raise if its `c0` does not exist."""
        if claim.eta >= 1:
            raise ValueError(
                f"Theorem 5.4 needs eta below 1, but it is {claim.eta:.3g}: {self.pairs} state-actions are too few for "
                f"a horizon of {self.horizon} steps. Lower the discount, or raise epsilon_a."
            )
        return claim


def _whole(size: float) -> int:
    """Round up to at least 1, forgiving the last bits of floating-point error."""
    return max(1, math.ceil(size * (1 - 1e-14)))


def _positive(name: str, value: ArrayInput) -> float:
    return float(within(name, value, lambda x: (x > 0) & (x < math.inf), "positive and finite"))


def _size(name: str, value: ArrayInput) -> float:
    return float(within(name, value, lambda x: (x >= 0) & (x < math.inf), "finite and at least 0"))


def _probability(delta: ArrayInput) -> float:
    return float(within("delta", delta, lambda x: (x > 0) & (x < 1), "between 0 and 1"))
