"""Formulas as Jain and Varaiya print them."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pacjax._base.checks import ArrayInput, as_count, within
from pacjax._guarantees.arguments import as_delta, as_epsilon
from pacjax._guarantees.geometry import ChainMap, chain_map, weighted_chains
from pacjax._models.capabilities import mdp_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import steps_until
from pacjax._simulate.verbs import Policies


def theorem_1_as_printed(
    epsilon: ArrayInput,
    delta: ArrayInput,
    *,
    discount: ArrayInput,
    reward_bound: ArrayInput,
    dimension: ArrayInput,
    growth: ArrayInput,
    time_limit: ArrayInput | None = None,
) -> float:
    """The sample size of Theorem 1, for stationary policies. The theorem is false as printed.

    It is `64 R^2 / a^2 * (ln(4 / delta) + 2 d (ln(32 e R / a) + T ln K))`, with T the ε/2-horizon time and
    `a = epsilon / (2 (T + 1))`.

    Args:
        epsilon: the error.
        delta: the probability of a larger one.
        discount: in [0, 1), or up to 1 with a time limit.
        reward_bound: R, for rewards in [0, R].
        dimension: d, the pseudo-dimension of the class.
        growth: K, as `growth_constant` gives it.
        time_limit: the most rewards in an episode, which then bounds T + 1. The paper has none.

    Returns:
        The number of scenarios.

    Raises:
        ValueError: if an argument is out of range.

    Examples:
        >>> n = pj.theory.theorem_1_as_printed(0.1, 0.05, discount=0.5, reward_bound=1, dimension=3, growth=2)
        >>> print(f"{n:.2g}")
        7.4e+07
    """
    time, ratio = _scales(epsilon, discount, reward_bound, time_limit)
    growth = _at_least_one("growth", growth)
    capacity = math.log(32 * math.e * ratio)
    if time:  # K may be infinite.
        capacity += time * math.log(growth)
    return _size(ratio, delta, dimension, capacity)


def theorem_2_as_printed(
    epsilon: ArrayInput,
    delta: ArrayInput,
    *,
    discount: ArrayInput,
    reward_bound: ArrayInput,
    dimension: ArrayInput,
    growth: ArrayInput,
    time_limit: ArrayInput | None = None,
) -> float:
    """The sample size of Theorem 2, for POMDPs and policies with memory. Its proof has the gaps of Theorem 1's.

    It is `64 R^2 / a^2 * (ln(4 / delta) + 2 d T (ln(32 e R / a) + ln(K T)))`, with T and a as in Theorem 1.

    Args:
        epsilon: the error.
        delta: the probability of a larger one.
        discount: in [0, 1), or up to 1 with a time limit.
        reward_bound: R, for rewards in [0, R].
        dimension: d, the pseudo-dimension of the class.
        growth: K.
        time_limit: the most rewards in an episode, which then bounds T + 1. The paper has none.

    Returns:
        The number of scenarios.

    Raises:
        ValueError: if an argument is out of range.

    Examples:
        >>> n = pj.theory.theorem_2_as_printed(0.1, 0.05, discount=0.5, reward_bound=1, dimension=3, growth=2)
        >>> print(f"{n:.2g}")
        3.2e+08
    """
    time, ratio = _scales(epsilon, discount, reward_bound, time_limit)
    growth = _at_least_one("growth", growth)
    capacity = 0.0
    if time:
        capacity = time * (math.log(32 * math.e * ratio) + math.log(growth * time))
    return _size(ratio, delta, dimension, capacity)


class _Scales(NamedTuple):
    time: int
    """T."""
    ratio: float
    """R / a."""


def _scales(
    epsilon: ArrayInput, discount: ArrayInput, reward_bound: ArrayInput, time_limit: ArrayInput | None
) -> _Scales:
    epsilon = as_epsilon(epsilon)
    bound = float(within("reward_bound", reward_bound, lambda x: (x > 0) & (x < math.inf), "positive and finite"))
    discount = float(within("discount", discount, lambda x: (x >= 0) & (x <= 1), "in [0, 1]"))
    # Either of these ends the rewards that count.
    ends = []
    if time_limit is not None:
        ends.append(as_count("time_limit", time_limit))
    if discount < 1:
        ends.append(steps_until(discount, epsilon * (1 - discount) / (2 * bound)))
    if not ends:
        raise ValueError("discount must be in [0, 1), unless there is a time_limit.")
    rewards = min(ends)
    return _Scales(time=rewards - 1, ratio=2 * rewards * bound / epsilon)


def _size(ratio: float, delta: ArrayInput, dimension: ArrayInput, capacity: float) -> float:
    level = math.log(4 / float(as_delta(delta)))
    dimension = as_count("dimension", dimension, least=0)
    if dimension:  # The capacity may be infinite.
        level += 2 * dimension * capacity
    return 64 * ratio**2 * level


def _at_least_one(name: str, value: ArrayInput) -> float:
    return float(within(name, value, lambda x: x >= 1, "at least 1"))


def growth_constant(model: AbstractModel, policies: Policies | None = None) -> float:
    """K of Lemma 3: the most that one step multiplies a state's initial probability by, and at least 2.

    Args:
        model: an MDP.
        policies: policies without memory, which stand for their mixtures too. By default, all stationary policies.

    Returns:
        K, which is infinite if a step can reach a state that no episode starts in.

    Raises:
        TypeError: if the model is not an MDP, or a policy has memory.

    Examples:
        >>> pj.theory.growth_constant(pj.MDP([[[0, 1]], [[0, 1]]], 0.0, initial=[0.75, 0.25]))
        4.0
    """
    mdp = mdp_of(model, "growth_constant")
    start = np.asarray(mdp.initial_probability, float)
    chains = chain_map(mdp)
    if policies is None:
        flows = [start[chains.origin] * _likeliest_moves(mdp, chains)]
    else:
        flows = weighted_chains(mdp, policies, None)
    arrived = np.max([np.bincount(chains.destination, flow, mdp.num_states) for flow in flows], 0)
    if arrived[start == 0].any():
        return math.inf
    return max(2.0, float((arrived[start > 0] / start[start > 0]).max()))


def _likeliest_moves(mdp: MDP, chains: ChainMap) -> Float[np.ndarray, " entries"]:
    """`max over a of P_a(x, y)`."""
    available = chains.matrix[np.flatnonzero(mdp.available)]
    return np.ravel(available.max(0).toarray())


def covering_bound(epsilon: ArrayInput, dimension: ArrayInput, ratio: ArrayInput) -> float:
    """Lemma 1's bound on the size of an ε-net of the induced chains: `((2 e K / ε) ln(2 e K / ε))^d`.

    Args:
        epsilon: the net's radius.
        dimension: d, the pseudo-dimension of the class.
        ratio: K, a bound on `policy(x, a) / mu(a)`. The number of actions serves for a uniform `mu`. It is unrelated
            to `growth_constant`.

    Returns:
        The bound, which is infinite if it exceeds a float.

    Raises:
        ValueError: if an argument is out of range.

    Examples:
        >>> round(pj.theory.covering_bound(0.5, 2, 3))
        12922
    """
    scale = 2 * math.e * _at_least_one("ratio", ratio) / as_epsilon(epsilon)
    dimension = as_count("dimension", dimension, least=0)
    with np.errstate(over="ignore"):
        return float(np.float64(max(1.0, scale * math.log(scale))) ** dimension)
