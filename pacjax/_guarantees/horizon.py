"""How many steps a simulation needs."""

import math

from pacjax._base.checks import is_traced
from pacjax._models.average import AverageReward
from pacjax._models.interface import AbstractModel, as_model


def horizon_for(model: AbstractModel, epsilon: float) -> int:
    """The fewest rewards after which the rest add at most `epsilon / 2` to any policy's value.

    With R a bound on the size of a step's expected reward, that is the least H >= 1 with
    `R * discount^H / (1 - discount) <= epsilon / 2`. H - 1 is the ε/2-horizon time of Jain and
    Varaiya, which leaves the other half of `epsilon` for sampling error.
    """
    if not 0 < epsilon < math.inf:
        raise ValueError(f"epsilon must be positive and finite, not {epsilon}.")
    discount = _concrete_discount(model)
    bound = model.reward_bound()
    if bound is None:
        raise ValueError("The horizon depends on the size of the rewards: give the Simulator a reward_range.")
    return 1 if bound == 0 else steps_until(discount, epsilon * (1 - discount) / (2 * float(bound)))


def default_horizon(model: AbstractModel) -> int:
    """The steps that hold 99.9% of the discount's total weight."""
    return horizon_with_tail(model, 1e-3)


def horizon_with_tail(model: AbstractModel, weight: float) -> int:
    """The fewest steps that leave at most this share of the discount's weight, or the model's time limit."""
    limit = as_model(model).time_limit
    if limit is not None and (is_traced(model.discount) or float(model.discount) >= 1):
        return limit
    return min(steps_until(_concrete_discount(model), weight), limit or 2**31 - 1)


def steps_until(discount: float, weight: float) -> int:
    return 1 if discount == 0 else max(1, math.ceil(math.log(weight) / math.log(discount)))


def _concrete_discount(model: AbstractModel) -> float:
    if isinstance(model, AverageReward):
        raise ValueError("The average reward has no discount to take a horizon from: pass horizon=.")
    if is_traced(as_model(model).discount):
        raise TypeError("A horizon fixes array shapes, so it cannot come from a traced discount: pass horizon=.")
    if float(model.discount) >= 1:
        raise ValueError("With a discount of 1 no horizon makes the rest negligible: choose one, and pass horizon=.")
    return float(model.discount)
