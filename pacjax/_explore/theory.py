"""Median-PAC's parameters and bounds, from Pazis, Parr and How with the repairs listed in the manual."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from pacjax._base.checks import as_count, within
from pacjax._exact.solve import solve
from pacjax._exact.value import as_mdp
from pacjax._explore.agents import MedianPAC
from pacjax._models.interface import AbstractModel
from pacjax._models.tables import per_outcome
from pacjax.rewards import Random


class SampleSizes(NamedTuple):
    """Samples that put an estimate of a mean within ε of it. An entry is `None` if its input was not given."""

    cantelli: int | None
    """For the plain mean, knowing the variance."""
    hoeffding: int | None
    """For the plain mean, knowing the range."""
    median_of_means: int | None
    """For the median of `k_m` means, knowing the variance."""
    k_m: int


def sample_sizes(
    epsilon: float, delta: float, *, sigma: float | None = None, span: float | None = None, two_sided: bool = True
) -> SampleSizes:
    """The three sample sizes of section 3, for independent samples.

    The paper's formulas bound the error on one side, and `two_sided=False` gives those:
    `(1 - δ) σ² / (δ ε²)`, `span² ln(1/δ) / (2 ε²)`, and `(50/9) ln(1/δ)` blocks of `4 σ² / ε²`, each
    factor rounded up. By default δ is halved, so that they hold on both sides together.
    """
    epsilon, delta = _positive("epsilon", epsilon), _probability(delta) / (2 if two_sided else 1)
    if sigma is None and span is None:
        raise TypeError("Give sigma, the standard deviation, or span, the width of the range, or both.")
    k_m = math.ceil(50 / 9 * math.log(1 / delta))
    cantelli = hoeffding = median = None
    if sigma is not None:
        ratio = (_size("sigma", sigma) / epsilon) ** 2
        cantelli, median = _whole((1 - delta) / delta * ratio), k_m * _whole(4 * ratio)
    if span is not None:
        hoeffding = _whole((_size("span", span) / epsilon) ** 2 * math.log(1 / delta) / 2)
    return SampleSizes(cantelli, hoeffding, median, k_m)


@dataclasses.dataclass(frozen=True)
class MedianPACParameters:
    """Settings for `MedianPAC`, and what Theorem 5.4 claims of them.

    The claim: with probability at least `1 - delta`, at every step t the agent's value is within
    `loss + e(t)` of optimal, and the e(t) sum to less than `tce_bound`. It is the paper's claim and not
    a certificate, because the proof applies a lemma about a fixed Q to one fitted to the same samples.

    Attributes:
        epsilon_u: the error from too small a k; `None`, like `loss`, if sigma is unknown.
        horizon: T_H, the steps that the analysis looks ahead.
        eta: the quantity that must be below 1 for `c0` to exist.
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
        return MedianPAC(self.k, self.k_m, self.q_max, self.epsilon_a, self.epsilon_b)


def median_pac_parameters(
    num_states: int,
    num_actions: int,
    discount: float,
    q_max: float,
    *,
    delta: float = 0.05,
    epsilon: float | None = None,
    epsilon_a: float | None = None,
    sigma: float | None = None,
    budget: float | None = None,
    q_min: float = 0.0,
) -> MedianPACParameters:
    """Choose k and k_m by Theorem 5.4, or under a budget by section 5.1. Unmet conditions raise.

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
    """
    pairs = as_count("num_states", num_states) * as_count("num_actions", num_actions)
    slack = 1 - float(within("discount", discount, lambda x: (x >= 0) & (x < 1), "in [0, 1)"))
    delta, span = _probability(delta), _positive("q_max - q_min", q_max - q_min)
    if (epsilon is None) == (epsilon_a is None):
        raise TypeError("Give exactly one of epsilon and epsilon_a.")
    if sigma is None and budget is None:
        raise TypeError("Give sigma, or a budget, or both.")
    tolerance = _positive("epsilon_a", epsilon_a) if epsilon is None else slack * _positive("epsilon", epsilon) / 5
    if tolerance >= slack * span:
        raise ValueError(
            f"The theorem needs epsilon_a = {tolerance:g} below (1 - discount) * Q range = {slack * span:g}."
        )
    horizon = math.ceil(math.log(slack * span / tolerance) / slack)
    deviation = None if sigma is None else _size("sigma", sigma)

    def with_doublings(i: int) -> MedianPACParameters:
        k_m = math.ceil(50 / 9 * math.log(4 * pairs**2 * (i + 2) / delta))
        k = 2**i * k_m
        eta = 2 * horizon * math.log(2 * (i + 1) * horizon * horizon.bit_length() / delta) / (k_m * pairs + 1)
        c0 = (pairs + 1) * (1 + math.log2(horizon)) * horizon / (1 - math.sqrt(eta)) if eta < 1 else math.inf
        bound = c0 * ((2 * k_m + i + 1) * span + tolerance * k * (8 + 8 / math.sqrt(2)))
        epsilon_b = tolerance * math.sqrt(k)
        epsilon_u = None if deviation is None else max(0.0, 2 * deviation * math.sqrt(k_m) - epsilon_b)
        loss = None if epsilon_u is None else (2 * epsilon_u + 5 * tolerance) / slack
        numbers = float(q_max), tolerance, epsilon_b, epsilon_u, delta, horizon, eta, c0, loss, bound
        return MedianPACParameters(k, k_m, *numbers)

    needed = 256 if deviation is None else (_whole(4 * (deviation / tolerance) ** 2) - 1).bit_length()
    options = [with_doublings(i) for i in (range(needed + 1) if budget is not None else [needed])]
    least = min(options, key=lambda option: option.tce_bound)
    if least.eta >= 1:
        raise ValueError(
            f"Theorem 5.4 needs eta below 1, but it is {least.eta:.3g}: {pairs} state-actions are too few for a "
            f"horizon of {horizon} steps. Lower the discount, or raise epsilon_a."
        )
    if budget is not None and least.tce_bound > _positive("budget", budget):
        raise ValueError(f"The budget {budget:g} is too small: no k has a bound below {least.tce_bound:.4g}.")
    return [option for option in options if budget is None or option.tce_bound <= budget][-1]


def bellman_sigma(
    model: AbstractModel, q: Float[ArrayLike, "S A"] | None = None, *, q_range: tuple[float, float] | None = None
) -> float:
    """The largest standard deviation of `r + discount * max_a Q(s', a)`, over states and actions.

    Definition 5.1 takes the worst Q that the algorithm ever holds, which is not known beforehand. So
    this gives σ for one `q`, by default the optimal one, or else a bound that holds for every Q with
    values in `q_range`. Random rewards need a known variance.
    """
    model = as_mdp(model)
    chance, reward = np.asarray(model.probability, float), np.asarray(model.outcome_reward, float)
    next_state, ends, discount = np.asarray(model.next_state), np.asarray(model.terminal), float(model.discount)
    noise = model.rewards.variance if isinstance(model.rewards, Random) else np.zeros(())
    if noise is None:
        raise ValueError("sigma needs the variance of the random rewards: pass variance= to rewards.Random.")
    noise = np.where(chance > 0, per_outcome(np.asarray(noise, float)), 0)

    def deviation(target: np.ndarray) -> np.ndarray:
        centred = target - (chance * target).sum(-1, keepdims=True)
        return np.sqrt((chance * (centred**2 + noise)).sum(-1))

    if q_range is None:
        table = np.asarray(solve(model).q if q is None else q, float)
        if table.shape != chance.shape[:2]:
            raise ValueError(f"q must have shape (S, A) = {chance.shape[:2]}, not {table.shape}.")
        values = model.sign * np.where(model.available, model.sign * table, -np.inf).max(-1)
        return float(deviation(reward + discount * np.where(ends, 0, values[next_state])).max())
    if q is not None:
        raise TypeError("Give q or q_range, not both.")
    low, high = q_range
    _size("The width of q_range", high - low)
    # Minkowski's inequality, with the value of the next state as spread out as its likeliest outcome allows.
    width = np.where((ends & (chance > 0)).any(-1), max(high, 0) - min(low, 0), high - low)
    rare = np.clip(1 - _largest_mass(np.where(ends, -1, next_state), chance), 0, 0.5)
    return float((deviation(reward) + discount * width * np.sqrt(rare * (1 - rare))).max())


def _largest_mass(labels: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """In each row, the largest total probability of a run of equal labels."""
    starts = np.diff(labels, prepend=-2) != 0
    masses = np.add.reduceat(chance.ravel(), np.flatnonzero(starts))
    return masses[starts.cumsum().reshape(labels.shape) - 1].max(-1) / chance.sum(-1)


def _whole(size: float) -> int:
    """Round up to at least 1, forgiving the last bits of floating-point error."""
    return max(1, math.ceil(size * (1 - 1e-14)))


def _positive(name: str, value: Any) -> float:
    return float(within(name, value, lambda x: (x > 0) & (x < math.inf), "positive and finite"))


def _size(name: str, value: Any) -> float:
    return float(within(name, value, lambda x: (x >= 0) & (x < math.inf), "finite and at least 0"))


def _probability(delta: Any) -> float:
    return float(within("delta", delta, lambda x: (x > 0) & (x < 1), "between 0 and 1"))
