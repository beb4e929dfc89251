"""What a model's tables or declarations say about the size of its rewards, and of sums of them.

Bounds come in pairs along a first axis: one on minus the quantity, and one on the quantity. Both are then upper
bounds, and share their code.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pacjax._base.backend import fold_rows, rows
from pacjax._base.checks import real_dtype
from pacjax._exact.product import dynamics
from pacjax._models import tables
from pacjax._models.game import MarkovGame
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP
from pacjax.rewards import Random

Pair = Float[Array, "2 kinds"]


class Uncertifiable(ValueError):
    """The model does not say enough for any certificate."""


def as_pair(low: Any, high: Any) -> Array:
    return jnp.stack([-jnp.asarray(low, real_dtype()), jnp.asarray(high, real_dtype())])


def weight_sum(discount: Array, steps: Any) -> Array:
    """`1 + discount + ... + discount^(steps - 1)`, for any number of steps up to infinity."""
    steps = jnp.asarray(steps, real_dtype())
    partial = -jnp.expm1(steps * jnp.log(discount)) / (1 - discount)
    return jnp.where(steps <= 0, 0, jnp.where(discount < 1, partial, steps))


class Extremes(NamedTuple):
    """The extreme rewards of steps after which an episode goes on, and of those that end it, if any do."""

    going: Pair
    ending: Pair | None

    def total(self, discount: Array, steps: Any) -> Pair:
        """Bounds on a discounted sum over this many steps. An episode does best by ending at once, or last."""
        whole = self.going * weight_sum(discount, steps)
        if self.ending is None:
            return whole
        last = self.going * weight_sum(discount, steps - 1) + discount ** jnp.maximum(steps - 1.0, 0) * self.ending
        return jnp.where(steps > 0, jnp.maximum(whole, jnp.maximum(last, self.ending)), 0)

    def size(self, discount: Array, steps: Any) -> Float[Array, " kinds"]:
        """A bound on the discounted sum of the rewards' absolute values."""
        ending = 0 if self.ending is None else jnp.abs(self.ending).max(0)
        return jnp.abs(self.going).max(0) * weight_sum(discount, steps) + ending


def randomness(model: MDP | POMDP | MarkovGame) -> Random | None:
    rewards = dynamics(model).rewards
    return rewards if isinstance(rewards, Random) else None


def outcome_bounds(model: MDP | POMDP | MarkovGame) -> Float[Array, "S A B 2 kinds"]:
    """For each outcome, bounds on its reward, or on the mean of an unbounded one."""
    mdp, random = dynamics(model), randomness(model)
    if isinstance(model, MarkovGame) and model.payoffs is not None:
        return jnp.stack([-model.payoffs, model.payoffs], -2)
    hidden = model.joint if isinstance(model, MarkovGame) else model
    low = high = mdp.outcome_reward
    if isinstance(hidden, POMDP) and hidden.observed_rewards is not None:
        row, table = hidden.observed_rewards
        low, high = table.min(-1)[row], table.max(-1)[row]
    elif random is not None and random.bounds is not None:
        low, high = (jnp.broadcast_to(tables.per_outcome(bound), low.shape) for bound in random.bounds)
    return jnp.stack([-low, high], -1)[..., None]


def possible_outcomes(mdp: MDP, actions: Bool[Array, "S A"] | None = None) -> Bool[Array, "S A B"]:
    return (mdp.probability > 0) & (mdp.available if actions is None else actions)[..., None]


def table_extremes(model: MDP | POMDP | MarkovGame) -> Extremes:
    mdp, bounds = dynamics(model), outcome_bounds(model)
    possible, ends = possible_outcomes(mdp), mdp.terminal
    if mdp.wide is not None:
        more = jnp.stack([-mdp.wide.rewards, mdp.wide.rewards], -1)[..., None]
        pairs = (bounds, more), (possible, mdp.wide.moves.probability > 0), (ends, mdp.wide.successor < 0)
        bounds, possible, ends = (
            jnp.concatenate([jax.lax.collapse(x, 0, 3), jax.lax.collapse(y, 0, 2)]) for x, y in pairs
        )

    def largest(among: Array) -> Pair:
        found = jnp.where(among[..., None, None], bounds, -jnp.inf).max(tuple(range(among.ndim)))
        return jnp.where(among.any(), found, 0)

    return Extremes(largest(possible & ~ends), largest(possible & ends) if mdp.terminates else None)


def return_bounds(model: MDP | POMDP | MarkovGame, actions: Array | None, horizon: int, sweeps: Any) -> Pair:
    """The least and the largest return of any possible path from the start that keeps to `actions`.

    The first `sweeps` steps are optimised by dynamic programming, and the rest is bounded by the extreme rewards.
    """
    mdp, sweeps = dynamics(model), jnp.minimum(sweeps, horizon)

    if mdp.wide is not None:
        return table_extremes(model).total(mdp.discount, horizon)

    def by_choice(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(mdp.num_states, -1, *x.shape[3:]), 1, 0)

    bounds = jnp.where(possible_outcomes(mdp, actions)[..., None, None], outcome_bounds(model), -jnp.inf)
    # An outcome that ends the episode leads to one more state, which is worth nothing.
    later, bounds = by_choice(jnp.where(mdp.terminal, mdp.num_states, mdp.next_state)), by_choice(bounds)

    def back(_: int, values: Array) -> Array:
        padded = jnp.concatenate([mdp.discount * values, jnp.zeros_like(values[:1])])
        return fold_rows(jnp.maximum, bounds + rows(padded, later))

    rest = table_extremes(model).total(mdp.discount, horizon - sweeps)
    values = jax.lax.fori_loop(0, sweeps, back, jnp.broadcast_to(rest, bounds.shape[1:]))
    return jnp.where(mdp.initial_probability[:, None, None] > 0, values, -jnp.inf).max(0)
