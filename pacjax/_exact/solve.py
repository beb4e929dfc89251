"""`solve`: optimal policies of tabular MDPs."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base import report
from pacjax._base.checks import Fault, as_count, find, raise_faults, real_dtype
from pacjax._exact import chain
from pacjax._exact.value import as_mdp, endless, from_start, unconverged
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax.policies._combined import NonStationary
from pacjax.policies._tables import Deterministic

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SWEEPS = 16


class Solution(report.AbstractReport):
    """An optimal policy and its values.

    Attributes:
        value: the optimal value from the start.
        policy: `Deterministic`, or for a finite horizon `NonStationary`.
        q: optimal action values, at the first step if the horizon is finite. Masked actions have `-inf`,
            or `inf` in a cost model.
        state_values: the optimal value of each state.
    """

    value: Float[Array, ""]
    policy: Deterministic | NonStationary
    q: Float[Array, "S A"]
    state_values: Float[Array, " S"]

    __repr__ = report.AbstractReport.__repr__

    def summary(self) -> str:
        return f"Optimal value from the start: {np.array2string(np.asarray(self.value), precision=6)}."

    def table(self) -> dict[str, np.ndarray]:
        policy = self.policy
        actions = policy.stages.actions[..., 0, :] if isinstance(policy, NonStationary) else policy.actions
        axes = report.numbered("model", self.value.shape) | {"state": np.arange(self.q.shape[-2])}
        return report.long_table(axes, action=actions, value=self.state_values)

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """The optimal value of each state, shaded as far as its worst action's."""
        q = np.where(np.isfinite(self.q), self.q, np.nan)
        ax = report.draw_band(ax, np.arange(len(q)), self.state_values, np.nanmin(q, -1), np.nanmax(q, -1), label=label)
        ax.set(xlabel="state", ylabel="value of the best action, and the worst")
        return ax


def solve(model: AbstractModel, horizon: int | None = None, *, max_iterations: int = 100_000) -> Solution:
    """Solve a tabular MDP by policy iteration, or by backward induction if `horizon` is given.

    It works under `jit`, and under `vmap` over models. `max_iterations` caps both the rounds of
    improvement and the terms of each evaluation; reaching it unconverged raises.
    """
    model = as_mdp(model)
    if horizon is not None:
        return _backward_induction(model, as_count("horizon", horizon))
    return raise_faults(*_policy_iteration(model, as_count("max_iterations", max_iterations)))


def _advantages(model: MDP, reward: Float[Array, "S A"], values: Float[Array, " S"]) -> Float[Array, "S A"]:
    """Q - V, without cancellation."""
    drift = chain.action_drift(model, values[:, None])[..., 0]
    return reward + model.discount * drift - (1 - model.discount) * values[:, None]


def _only(model: MDP, actions: Int[Array, " S"]) -> MDP:
    """The model with no action but these, whose sweeps read no other rows."""
    rows = jnp.arange(model.num_states), actions
    tables = jax.tree.map(lambda x: x[rows][:, None], (model.successor, model.moves, model.expected_reward))
    wide = model.wide and dataclasses.replace(model.wide, row=model.wide.row // model.num_actions)
    return eqx.tree_at(
        lambda m: (m.successor, m.moves, m.rewards, m.wide), model, (*tables, wide), is_leaf=lambda x: x is None
    )


def _rewards(model: MDP) -> Float[Array, "S A"]:
    return jnp.where(model.available, model.sign * model.expected_reward, -jnp.inf)


def _solution(model: MDP, policy: Deterministic | NonStationary, q: Array, values: Array) -> Solution:
    """From values that are to be maximised."""
    return Solution(model.sign * from_start(model, values[:, None])[0], policy, model.sign * q, model.sign * values)


@partial(jax.jit, static_argnums=1)
def _backward_induction(model: MDP, horizon: int) -> Solution:
    reward = _rewards(model)

    def back(q: Float[Array, "S A"], _: None) -> tuple[Float[Array, "S A"], Int[Array, " S"]]:
        values = q.max(-1)
        q = values[:, None] + _advantages(model, reward, values)
        return q, q.argmax(-1).astype(jnp.int32)

    q, actions = jax.lax.scan(back, jnp.zeros_like(reward), length=horizon, reverse=True)
    return _solution(model, NonStationary(Deterministic(actions)), q, q.max(-1))


@partial(jax.jit, static_argnums=1)
def _policy_iteration(model: MDP, most: int) -> tuple[Solution, list[Fault]]:
    model, undiscounted = endless(model)
    reward = _rewards(model)
    rounding = 4 * np.finfo(real_dtype()).eps

    def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, actions, values, *_ = carry
        # Sweeps of value iteration carry news further than one greedy step does, and cost less than a solve.
        values = jax.lax.fori_loop(0, _SWEEPS, lambda _, v: v + _advantages(model, reward, v).max(-1), values)
        actions = _advantages(model, reward, values).argmax(-1).astype(jnp.int32)
        solved, converged = chain.values(
            chain.PolicyChain(_only(model, actions), jnp.ones((1, len(actions), 1), real_dtype())), most
        )
        solved = model.sign * solved
        advantages = _advantages(model, reward, solved[:, 0])
        gain = advantages.max(-1) - jnp.take_along_axis(advantages, actions[:, None], -1)[:, 0]
        # In exact arithmetic every round raises some value, so a round that raises none ends the search too.
        noise = rounding * jnp.abs(solved).max()
        stalled = (count > 0) & (solved.sum() <= carry[2].sum()) & (solved[:, 0] <= carry[2] + noise).all()
        return count + 1, actions, solved[:, 0], (gain <= noise).all() | stalled, converged[0]

    start: Any = jnp.int32(0), jnp.zeros(model.num_states, jnp.int32), jnp.zeros_like(reward[:, 0]), False, True
    _, actions, values, optimal, converged = jax.lax.while_loop(lambda c: (c[0] < most) & ~c[3] & c[4], improve, start)
    q = values[:, None] + _advantages(model, reward, values)
    solution = _solution(model, Deterministic(actions), q, values)
    return solution, [undiscounted, find(~(optimal & converged), unconverged(most))]
