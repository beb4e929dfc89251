"""The average reward a step, in place of the discounted sum."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree, UInt32

from pacjax._base.checks import Fault, as_count, as_real, real_dtype
from pacjax._models.interface import AbstractModel, Step, as_model
from pacjax.policies._interface import AbstractPolicy


class AverageReward(AbstractModel):
    """A model whose return is the mean reward a step, after a burn-in. Use it in place of `model`.

    `evaluate` estimates that mean over its horizon. `exact_value`, `certify` and `select` refer to the gain,
    which is its limit as the horizon grows.

    Args:
        model: a model whose episodes never end. Its discount is ignored.
        burn_in: how many first steps to leave out; by default a quarter of the horizon.
        mixing: `(C, rho)` such that, for every policy and first state, the law of step t is within
            `C * rho^t` of that policy's stationary law, in total variation. Certificates need it, unless an
            MDP mixes in one step whatever the actions: see `theory.mixing_rate`.
    """

    model: AbstractModel
    mixing: Float[Array, "2"] | None
    fixed_burn_in: int | None = eqx.field(static=True)

    def __init__(
        self, model: AbstractModel, *, burn_in: int | None = None, mixing: tuple[ArrayLike, ArrayLike] | None = None
    ) -> None:
        if isinstance(model, AverageReward):
            raise TypeError("This model already has the average reward as its return.")
        if as_model(model).time_limit is not None:
            raise ValueError(ENDS)
        self.model = model
        self.fixed_burn_in = None if burn_in is None else as_count("burn_in", burn_in, least=0)
        if mixing is not None and len(mixing) != 2:
            raise ValueError("mixing must be a pair (C, rho).")
        wanted = "a pair (C, rho) with C >= 0 and rho in [0, 1)"
        self.mixing = None if mixing is None else as_real("mixing", mixing, _is_mixing, wanted)

    def burn_in(self, horizon: int) -> int:
        steps = horizon // 4 if self.fixed_burn_in is None else self.fixed_burn_in
        if steps >= horizon:
            raise ValueError(f"A burn-in of {steps} steps leaves nothing of a horizon of {horizon}.")
        return steps

    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        return (t >= self.burn_in(horizon)).astype(real_dtype()) / (horizon - self.burn_in(horizon))

    @property
    def discount(self) -> Float[Array, ""]:
        return jnp.ones((), real_dtype())

    @property
    def draws(self) -> int:
        return self.model.draws

    @property
    def init_draws(self) -> int:
        return self.model.init_draws

    @property
    def cost(self) -> bool:
        return self.model.cost

    def init(self, noise: UInt32[Array, " init_draws"]) -> PyTree:
        return self.model.init(noise)

    def step(self, state: PyTree, action: PyTree, noise: UInt32[Array, " draws"]) -> Step:
        step = self.model.step(state, action, noise)
        if step.done is not None:
            raise ValueError(ENDS)
        return step

    def observe(self, state: PyTree) -> PyTree:
        return self.model.observe(state)

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""] | None:
        return self.model.allows(state, action)

    @property
    def is_lookup(self) -> bool:
        return self.model.is_lookup

    @property
    def is_tabular(self) -> bool:
        return self.model.is_tabular

    def binds(self, policies: AbstractPolicy) -> bool:
        return self.model.binds(policies)

    def bind(self, policy: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
        return self.model.bind(policy)

    @property
    def bind_work(self) -> int:
        return self.model.bind_work

    def for_crowd(self, policies: int) -> AbstractModel | None:
        faster = self.model.for_crowd(policies)
        return None if faster is None else AverageReward(faster, burn_in=self.fixed_burn_in)


ENDS = "The average reward is for episodes that never end, but this model's can."


def _is_mixing(pair: Array) -> Array:
    return (pair >= 0) & (pair[0] < float("inf")) & (pair[1] < 1)


def undecorated(model: AbstractModel) -> AbstractModel:
    """The model whose steps these are."""
    return model.model if isinstance(model, AverageReward) else model
