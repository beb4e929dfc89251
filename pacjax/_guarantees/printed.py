"""Formulas as Jain and Varaiya print them."""

import math

import numpy as np
from scipy import sparse

from pacjax._base.checks import as_count, within
from pacjax._exact.value import as_mdp
from pacjax._guarantees.geometry import action_tables, kernels
from pacjax._guarantees.horizon import steps_until
from pacjax._guarantees.sampler import as_delta, as_epsilon
from pacjax._models.interface import AbstractModel
from pacjax._simulate.verbs import Policies


def theorem_1_as_printed(
    epsilon: float, delta: float, *, discount: float, reward_bound: float, dimension: int, growth: float
) -> float:
    """The sample size of Theorem 1, for stationary policies. The theorem is false as printed.

    It is `64 R^2 / a^2 * (ln(4 / delta) + 2 d (ln(32 e R / a) + T ln K))`, with T the ε/2-horizon time,
    `a = epsilon / (2 (T + 1))`, rewards in [0, R], pseudo-dimension d and K = `growth`.
    """
    time, ratio = _scales(epsilon, discount, reward_bound, dimension, growth)
    capacity = math.log(32 * math.e * ratio) + (time * math.log(growth) if time else 0)
    return _size(ratio, delta, dimension, capacity)


def theorem_2_as_printed(
    epsilon: float, delta: float, *, discount: float, reward_bound: float, dimension: int, growth: float
) -> float:
    """The sample size of Theorem 2, for POMDPs and policies with memory. Its proof has the gaps of Theorem 1's.

    It is `64 R^2 / a^2 * (ln(4 / delta) + 2 d T (ln(32 e R / a) + ln(K T)))`.
    """
    time, ratio = _scales(epsilon, discount, reward_bound, dimension, growth)
    return _size(ratio, delta, dimension, time and time * (math.log(32 * math.e * ratio) + math.log(growth * time)))


def _scales(epsilon: float, discount: float, reward_bound: float, dimension: int, growth: float) -> tuple[int, float]:
    """T, and R / a."""
    within("discount", discount, lambda x: (x >= 0) & (x < 1), "in [0, 1)")
    within("reward_bound", reward_bound, lambda x: (x > 0) & (x < math.inf), "positive and finite")
    within("growth", growth, lambda x: x >= 1, "at least 1")
    as_count("dimension", dimension, least=0)
    time = steps_until(float(discount), as_epsilon(epsilon) * (1 - float(discount)) / (2 * float(reward_bound))) - 1
    return time, 2 * (time + 1) * float(reward_bound) / epsilon


def _size(ratio: float, delta: float, dimension: int, capacity: float) -> float:
    return 64 * ratio**2 * (math.log(4 / as_delta(delta)) + (2 * dimension * capacity if dimension else 0))


def growth_constant(model: AbstractModel, policies: Policies | None = None) -> float:
    """K of Lemma 3: the most that one step multiplies a state's initial probability by, and at least 2.

    It is over these policies and their mixtures, or by default over all stationary ones. It is infinite if a
    step can reach a state that no episode starts in.
    """
    mdp = as_mdp(model)
    start, states = np.asarray(mdp.initial_probability, float), mdp.num_states
    moves, pairs = kernels(mdp)
    if policies is None:
        by_action = sparse.csr_array(moves.multiply(np.asarray(mdp.available).reshape(-1, 1)).tocoo())
        reach = np.zeros(len(pairs))
        np.maximum.at(reach, by_action.indices, by_action.data)
        arrived = np.bincount(pairs % states, start[pairs // states] * reach, states)
    else:
        flows = (action_tables(mdp, policies) * start[:, None]).reshape(-1, moves.shape[0]) @ moves
        arrived = np.max([np.bincount(pairs % states, flow, states) for flow in flows], 0)
    return max(2.0, float((arrived[start > 0] / start[start > 0]).max())) if not arrived[start == 0].any() else math.inf


def covering_bound(epsilon: float, dimension: int, ratio: float) -> float:
    """Lemma 1's bound on the size of an ε-net of the induced chains: `((2 e K / ε) ln(2 e K / ε))^d`.

    K = `ratio` bounds `policy(x, a) / mu(a)`, so the number of actions serves for a uniform `mu`. It is unrelated
    to `growth_constant`. The bound is infinite if it exceeds a float.
    """
    scale = 2 * math.e * float(within("ratio", ratio, lambda x: x >= 1, "at least 1")) / as_epsilon(epsilon)
    with np.errstate(over="ignore"):
        return float(np.float64(max(1.0, scale * math.log(scale))) ** as_count("dimension", dimension, least=0))
