"""The average reward a step, in place of the discounted sum."""

import math

from jaxtyping import Array, Float, PyTree

from pacjax._base.checks import ArrayInput, Numbers, as_array, as_count, as_real, namespace
from pacjax._models.built_in import AbstractWrapper
from pacjax._models.interface import AbstractModel, Draws, Step, as_model
from pacjax._models.steps import read_step
from pacjax._objectives.average import Average
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.mean import AbstractMean

ENDS = "The average reward is for episodes that never end, but this model's can."


def as_summed(model: object) -> AbstractModel:
    """A user's model, whose return must not be a mean yet."""
    model = as_model(model)
    if isinstance(model.objective, AbstractMean):
        raise TypeError(f"This model already has the {model.objective.quantity} as its return. Pass the one it wraps.")
    return model


class AverageReward(AbstractWrapper):
    """A model whose return is the mean reward a step, after a burn-in. Use it in place of `model`.

    `evaluate` estimates that mean over its horizon. `exact_value`, `certify` and `select` refer to the gain,
    which is its limit as the horizon grows.

    Args:
        model: a model whose episodes never end. Its discount is ignored.
        burn_in: how many first steps to leave out; by default a quarter of the horizon.
        mixing: `(C, rho)` such that, for every policy and first state, the law of step t is within
            `C * rho^t` of that policy's stationary law, in total variation. Certificates need it, unless an
            MDP mixes in one step whatever the actions: see `theory.mixing_rate`.

    Attributes:
        model: the model whose steps these are.

    Raises:
        ValueError: if the model has a time limit, or `mixing` is no such pair.
        TypeError: if the model's return is a mean already.

    Examples:
        >>> lottery = pj.AverageReward(pj.domains.lottery(jackpot=100, chance=0.02))
        >>> round(float(pj.exact_value(lottery, lambda state: 1)), 3)
        2.0
    """

    model: AbstractModel
    average: Average

    def __init__(self, model: AbstractModel, *, burn_in: int | None = None, mixing: ArrayInput = None) -> None:
        self.model = as_summed(model)
        if model.time_limit is not None:
            raise ValueError(f"{ENDS} Remove its time limit: for Gymnasium, pass env.unwrapped.")
        self.average = Average(  # pyright: ignore[reportCallIssue]
            mixing=None if mixing is None else _as_mixing(mixing),
            fixed_burn_in=None if burn_in is None else as_count("burn_in", burn_in, least=0),
            cost=bool(model.cost),
        )

    @property
    def own_objective(self) -> AbstractObjective:
        """The average."""
        return self.average

    @property
    def mixing(self) -> Float[Numbers, "2"] | None:
        """The stated `(C, rho)`."""
        return self.average.mixing

    def burn_in(self, horizon: int) -> int:
        """Count the steps that are left out.

        Args:
            horizon: the length of a simulation.

        Returns:
            How many of its first steps do not count.

        Raises:
            ValueError: if none would count.
        """
        return self.average.burn_in(horizon)

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        step = read_step(self.model.step(state, action, noise))
        if step.done is not None:
            raise ValueError(ENDS)
        return step


def _as_mixing(mixing: ArrayInput) -> Float[Array, "2"]:
    pair = as_array("mixing", mixing)
    if pair.shape != (2,):
        raise ValueError("mixing must be a pair (C, rho).")
    limits = namespace(pair).asarray([math.inf, 1])
    return as_real("mixing", pair, lambda x: (x >= 0) & (x < limits), "a pair (C, rho) with C >= 0 and rho in [0, 1)")
