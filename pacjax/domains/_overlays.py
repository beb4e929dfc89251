"""Noise and corruption, laid over the rewards of a tabular model."""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, UInt32

from pacjax._base.checks import ArrayInput, Numbers, as_array, namespace, real_dtype, within
from pacjax._base.functions import Pure, assemble, replaced
from pacjax._models.built_in import AbstractWrapper, has_own_steps
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.tables import map_tables
from pacjax._sampling.hashing import uniform
from pacjax.rewards import Random, _aligned, _bernoulli, _common_shape

T = TypeVar("T")
M = TypeVar("M", bound=AbstractModel)


def with_noise(model: M, noise: Random) -> M:
    """Add an independent draw to every reward of a tabular model.

    The result is a model of the same kind, with the same paths on the same scenarios. Its exact values count the mean
    of the noise, so noise of mean zero leaves them as they were.

    Args:
        model: an MDP, a POMDP or a team game, alone or inside `AverageReward`, `Windowed` or `InducedChain`.
        noise: a law from `rewards`. Its parameters are numbers, or tables of shape `(S,)` or `(S, A)`.

    Returns:
        The noisy model.

    Raises:
        TypeError: if the model's rewards are not one table over states, actions and outcomes.
        ValueError: if the noise's tables do not fit the model.

    Examples:
        >>> wild = pj.domains.with_noise(pj.domains.deep_sea(4), pj.rewards.pareto(0, shape=1.5))
        >>> print(f"{pj.solve(wild).value:.2f}", wild.rewards.variance.max())
        0.99 inf
    """
    if not isinstance(noise, Random):
        raise TypeError(f"noise must be a law such as rewards.pareto(0, shape=2), not {type(noise).__name__}.")
    mdp = _dynamics(model, "with_noise")
    return _paying(model, mdp, _added(_own_law(mdp), _fitted("noise", noise, mdp)))


def with_corruption(model: M, chance: ArrayInput, value: ArrayInput | Random) -> M:
    """Now and then, pay an outlier in place of a tabular model's reward.

    The result is a model of the same kind, with the same paths on the same scenarios. Its exact values are those of
    what it pays, outliers included. With one chance and one value, in episodes of one length, that leaves the best
    policy as it was and multiplies every regret by `1 - chance`. To judge a learnt policy by the true rewards, give it
    to `exact_value` with the model as it was.

    Args:
        model: an MDP, a POMDP or a team game, alone or inside `AverageReward`, `Windowed` or `InducedChain`.
        chance: the probability that a reward is replaced: a number, or a table of shape `(S,)` or `(S, A)`.
        value: what replaces it: a number, such a table, or a law from `rewards`.

    Returns:
        The corrupted model.

    Raises:
        TypeError: if the model's rewards are not one table over states, actions and outcomes.
        ValueError: if `chance` is outside [0, 1], or a table does not fit the model.

    Examples:
        >>> bandit = pj.MDP([[[1.0], [1.0]]], [[1.0, 2.0]], discount=0.0)
        >>> print(pj.domains.with_corruption(bandit, chance=[[0.25, 0.0]], value=101.0).expected_reward)
        [[26.  2.]]
    """
    mdp = _dynamics(model, "with_corruption")
    chance = _fitted("chance", within("chance", chance, lambda x: (x >= 0) & (x <= 1), "in [0, 1]"), mdp)
    outlier = value if isinstance(value, Random) else _sure(as_array("value", value))
    return _paying(model, mdp, _mixed(_own_law(mdp), _fitted("value", outlier, mdp), chance))


class Part(eqx.Module):
    """One law's quantile function, which takes `count` parameters."""

    quantile: Callable[..., ArrayLike]
    count: int = eqx.field(static=True)
    bits: bool = eqx.field(static=True)

    @classmethod
    def of(cls, law: Random) -> "Part":
        return cls(law.quantile.value, len(law.parameters), law.bits)

    def __call__(self, bits: UInt32[Array, ""], parameters: tuple[Array, ...]) -> Float[Array, ""]:
        noise = bits if self.bits else uniform(bits)
        return jnp.asarray(self.quantile(noise, *parameters), real_dtype())


class Added(eqx.Module):
    """Draws a reward and its noise. The parameters are those of each in turn."""

    reward: Part
    noise: Part

    def __call__(self, bits: UInt32[Array, ""], *parameters: Array) -> Float[Array, ""]:
        split = self.reward.count
        return self.reward(_scrambled(bits, 1), parameters[:split]) + self.noise(bits, parameters[split:])


class Mixed(eqx.Module):
    """Draws a reward, or with some chance an outlier. The other parameters are those of each in turn."""

    reward: Part
    outlier: Part

    def __call__(self, bits: UInt32[Array, ""], chance: Array, *parameters: Array) -> Float[Array, ""]:
        split = self.reward.count
        reward = self.reward(_scrambled(bits, 1), parameters[:split])
        outlier = self.outlier(_scrambled(bits, 2), parameters[split:])
        return jnp.where(_bernoulli(bits, chance), outlier, reward)


def constant(bits: UInt32[Array, ""], value: Array) -> Array:
    """The quantile function of a reward that is not random."""
    return value


def _scrambled(bits: UInt32[Array, ""], stream: int) -> UInt32[Array, ""]:
    """A further word, since a step has one for its reward. MurmurHash3's finaliser is one-to-one, so it is uniform."""
    bits = bits + np.uint32(stream * 0x9E3779B9 % 2**32)
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


def _added(reward: Random, noise: Random) -> Random:
    xp = namespace(reward, noise)
    bounds = None
    if reward.bounds is not None and noise.bounds is not None:
        bounds = tuple(xp.add(*_together(own, added)) for own, added in zip(reward.bounds, noise.bounds, strict=True))
    return _law(
        Added(Part.of(reward), Part.of(noise)),
        parameters=(*reward.parameters, *noise.parameters),
        mean=xp.add(*_together(reward.mean, noise.mean)),
        std=None if reward.std is None or noise.std is None else xp.hypot(*_together(reward.std, noise.std)),
        bounds=bounds,
    )


def _mixed(reward: Random, outlier: Random, chance: Numbers) -> Random:
    xp = namespace(reward, outlier, chance)
    p, usual, rare = _together(chance, reward.mean, outlier.mean)
    # A certificate that rests on bounds needs a draw that is monotone in its bits, as one of two values is.
    has_two_values = reward.quantile.value is constant and outlier.quantile.value is constant
    return _law(
        Mixed(Part.of(reward), Part.of(outlier)),
        parameters=(chance, *reward.parameters, *outlier.parameters),
        mean=(1 - p) * usual + p * rare,
        std=_std_of_mixture(reward, outlier, chance),
        bounds=(xp.minimum(usual, rare), xp.maximum(usual, rare)) if has_two_values else None,
    )


def _std_of_mixture(reward: Random, outlier: Random, chance: Numbers) -> Numbers | None:
    if reward.std is None or outlier.std is None:
        return None
    xp = namespace(reward, outlier, chance)
    p, usual, rare, usual_std, rare_std = _together(chance, reward.mean, outlier.mean, reward.std, outlier.std)
    # A part that is never drawn adds nothing, even if its variance is infinite.
    within_usual = xp.sqrt(1 - p) * xp.where(p < 1, usual_std, 0)
    within_rare = xp.sqrt(p) * xp.where(p > 0, rare_std, 0)
    between = xp.sqrt(p * (1 - p)) * (usual - rare)
    return xp.hypot(xp.hypot(within_usual, within_rare), between)


def _together(*tables: Numbers) -> list[Numbers]:
    """Tables that share their first axes, repeated along the others to one shape."""
    shape = _common_shape(*tables)
    return [_aligned(table, shape) for table in tables]


def _law(quantile: Callable[..., Array], **declared: object) -> Random:
    return assemble(Random, quantile=Pure("quantile", quantile), bits=True, **declared)


def _sure(table: Numbers) -> Random:
    return _law(constant, parameters=(table,), mean=table, std=np.zeros(()), bounds=(table, table))


def _own_law(mdp: MDP) -> Random:
    rewards = mdp.padded().rewards
    return rewards if isinstance(rewards, Random) else _sure(rewards)


def _fitted(name: str, tables: T, mdp: MDP) -> T:
    """The same, if each table has the model's first axes."""
    rows = mdp.num_states, mdp.num_actions
    may_be_infinite = tables.std if isinstance(tables, Random) else None

    def check(table: Numbers) -> Numbers:
        if table.ndim > len(rows) or table.shape != rows[: table.ndim]:
            raise ValueError(f"{name} must be a number, or of shape {rows[:1]} or {rows}; got {table.shape}.")
        if table is not may_be_infinite:
            table = within(name, table, lambda x: abs(x) <= np.finfo(real_dtype()).max, "finite")
        return table.astype(real_dtype())

    return map_tables(check, tables)


def _dynamics(model: AbstractModel, purpose: str) -> MDP:
    """The MDP inside the model, if its steps pay that MDP's rewards."""
    tables = tables_of(model, purpose)
    while isinstance(model, AbstractWrapper) and not has_own_steps(model):
        model = model.model
    if model is not tables:
        raise TypeError(f"{purpose} cannot change the steps of your {type(model).__name__}. Pass its tables().")
    hidden = getattr(tables, "joint", tables)
    if not tables.shares_reward or getattr(hidden, "observed_rewards", None) is not None:
        raise TypeError(f"{purpose} needs one reward for each outcome, but these differ by player or by observation.")
    return tables.dynamics


def _paying(model: M, mdp: MDP, law: Random) -> M:
    """The model, with this law for the rewards of the MDP inside it. Wide rows take no random rewards."""
    changed = replaced(mdp.padded(), rewards=map_tables(lambda table: jnp.asarray(table, real_dtype()), law))
    return jax.tree.map(lambda node: changed if node is mdp else node, model, is_leaf=lambda node: node is mdp)
