"""The standard deviation of a Bellman backup, which Median-PAC's bounds rest on."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from pacjax._base.checks import ArrayInput, as_array
from pacjax._exact.solve import solve
from pacjax._explore.optimum import endless
from pacjax._explore.problem import discount_of
from pacjax._models.capabilities import mdp_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP, Rows
from pacjax._models.tables import per_outcome
from pacjax._objectives.discount import Discount
from pacjax.rewards import Random

_END = -1
"""Stands for the next state of an outcome that ends the episode."""


def bellman_sigma(model: AbstractModel, q: ArrayInput = None, *, q_range: ArrayInput = None) -> float:
    """The largest standard deviation of `r + discount * max_a Q(s', a)`, over states and actions.

    Definition 5.1 of Pazis, Parr and How takes the worst Q that the algorithm ever holds, which is not known
    beforehand. So this gives σ for one Q, or a bound for a range of them. As in an agent's backup, a time limit plays
    no part.

    Args:
        model: an MDP, or a model whose `tables` are one.
        q: action values of shape `(S, A)`, with the sign of `solve`'s; by default the optimal ones with no time limit.
        q_range: in place of `q`, `(low, high)`. The result then holds for every Q with values in that range.

    Returns:
        σ, for `median_pac_parameters`.

    Raises:
        TypeError: if the model is no discounted MDP, or both `q` and `q_range` are given.
        ValueError: if random rewards have no known variance, or the optimal values are wanted at a discount of 1.

    Examples:
        >>> print(f"{pj.bellman_sigma(pj.domains.lottery(jackpot=100, chance=0.02)):.2f}")
        14.00
    """
    mdp = mdp_of(model, "bellman_sigma")
    discount = float(discount_of(model))
    if q is not None and q_range is not None:
        raise TypeError("Give q or q_range, not both.")
    if q_range is not None:
        return _bound_over_range(mdp, discount, q_range)
    if q is None:
        return _for_values(mdp, discount, _optimal_values(mdp, discount, model.objective.cost))
    return _for_values(mdp, discount, _greedy_values(mdp, q, model.objective.sign))


def _optimal_values(mdp: MDP, discount: float, cost: bool) -> Float[np.ndarray, " S"]:
    """In float64, since σ rests on differences between values, which a discount near 1 makes relatively small."""
    if discount == 1:
        raise ValueError("With a discount of 1 the optimal values may not exist: pass q or q_range.")
    with jax.enable_x64(True):
        in_float64 = jax.tree.map(lambda x: jnp.asarray(x, jnp.float64) if eqx.is_inexact_array(x) else x, mdp)
        return np.asarray(solve(endless(in_float64, Discount.of(discount), cost)).state_values)


def _greedy_values(mdp: MDP, q: ArrayInput, sign: int) -> Float[np.ndarray, " S"]:
    table = np.asarray(as_array("q", q), np.float64)
    if table.shape != mdp.available.shape:
        raise ValueError(f"q must have shape (S, A) = {mdp.available.shape}, not {table.shape}.")
    return sign * np.where(mdp.available, sign * table, -np.inf).max(-1)


def _for_values(mdp: MDP, discount: float, values: Float[np.ndarray, " S"]) -> float:
    def of_rows(rows: Rows) -> np.ndarray:
        later = np.where(rows.terminal, 0, values[np.asarray(rows.next_state)])
        return _deviation(mdp, rows, discount * later)

    return float(mdp.map_rows(of_rows).max())


def _bound_over_range(mdp: MDP, discount: float, q_range: ArrayInput) -> float:
    """By Minkowski's inequality, σ is at most the reward's deviation plus that of the discounted next value."""
    pair = np.asarray(as_array("q_range", q_range), np.float64)
    if pair.shape != (2,) or not 0 <= pair[1] - pair[0] < np.inf:
        raise ValueError(f"q_range must be a finite pair (low, high) with low <= high, not {q_range}.")
    low, high = pair

    def of_rows(rows: Rows) -> np.ndarray:
        chance = np.asarray(rows.probability, np.float64)
        ends = np.asarray(rows.terminal)
        # An episode that has ended is worth 0, which may lie outside the range.
        may_end = (ends & (chance > 0)).any(-1)
        width = np.where(may_end, max(high, 0) - min(low, 0), high - low)
        # The next value is most spread out with the likeliest next state at one end of the range, and the rest at the
        # other, or with half the probability at each end if that state is no likelier.
        rest = np.clip(1 - _largest_share(np.where(ends, _END, rows.next_state), chance), 0, 0.5)
        return _deviation(mdp, rows, later=0.0) + discount * width * np.sqrt(rest * (1 - rest))

    return float(mdp.map_rows(of_rows).max())


def _deviation(mdp: MDP, rows: Rows, later: np.ndarray | float) -> Float[np.ndarray, "R A"]:
    """The standard deviation of the reward plus `later`, which has an entry for each outcome."""
    chance = np.asarray(rows.probability, np.float64)
    chance = chance / chance.sum(-1, keepdims=True)
    target = np.asarray(rows.reward, np.float64) + later
    centred = target - (chance * target).sum(-1, keepdims=True)
    variance = np.where(chance > 0, centred**2 + _reward_std(mdp) ** 2, 0)
    return np.sqrt((chance * variance).sum(-1))


def _reward_std(mdp: MDP) -> np.ndarray:
    """Given the outcome."""
    if not isinstance(mdp.rewards, Random):
        return np.zeros(())
    if mdp.rewards.std is None:
        raise ValueError("sigma needs the variance of the random rewards: pass variance= to rewards.Random.")
    return np.asarray(per_outcome(mdp.rewards.std), np.float64)


def _largest_share(labels: Int[np.ndarray, "R A B"], chance: Float[np.ndarray, "R A B"]) -> Float[np.ndarray, "R A"]:
    """In each row, the largest total probability of a run of equal labels."""
    starts_run = np.diff(labels, prepend=_END - 1) != 0
    run_of_outcome = starts_run.cumsum().reshape(labels.shape) - 1
    masses = np.add.reduceat(chance.ravel(), np.flatnonzero(starts_run))
    return masses[run_of_outcome].max(-1) / chance.sum(-1)
