"""Stock that spoils."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from pacjax import inverse_cdf
from pacjax._base.checks import ArrayInput, as_count, as_switch, within
from pacjax._models.simulator import Simulator
from pacjax.domains._operations import amount

_RAREST_DEMAND = 2.0**-32
"""The table of demand ends where the noise can no longer reach."""


class Fridge(NamedTuple):
    """The state of `perishable`."""

    stock: tuple[Int[ArrayLike, ""], ...]
    """The units of each age, from the freshest."""
    on_order: tuple[Int[ArrayLike, ""], ...]
    """The orders under way, from the next to arrive."""


def perishable(
    *,
    life: ArrayInput = 2,
    lead_time: ArrayInput = 1,
    oldest_first: bool = True,
    demand: ArrayInput = 4.0,
    variation: ArrayInput = 0.5,
    most_ordered: ArrayInput = 10,
    unit_cost: ArrayInput = 3.0,
    shortage_cost: ArrayInput = 5.0,
    waste_cost: ArrayInput = 7.0,
    holding_cost: ArrayInput = 1.0,
    discount: ArrayInput = 0.99,
) -> Simulator:
    """The perishable stock of De Moor, Gijsbrechts and Boute. It starts empty, and its rewards are costs.

    The action is how much to order. Demand is then met as far as stock allows, and the rest is lost. What is left of
    the oldest stock spoils, the rest ages, and an order arrives. The state has the fields `stock`, a tuple from the
    freshest units to the oldest, and `on_order`. The metrics are `demand`, `sold` and `spoilt`, in units.

    Args:
        life: the periods in which a unit can be sold, up to 100.
        lead_time: the periods that an order takes, from 1 to 100.
        oldest_first: whether the oldest units are sold first. If not, the freshest are.
        demand: the mean of the gamma law that a period's demand is rounded from, up to 10,000.
        variation: that law's standard deviation over its mean, up to 4.
        most_ordered: larger orders are cut to this, which is at most a million.
        unit_cost: what a unit ordered costs.
        shortage_cost: what a unit of lost demand costs.
        waste_cost: what a spoilt unit costs.
        holding_cost: what a unit kept for the next period costs.
        discount: in [0, 1].

    Returns:
        The model. `perishable_rule` is a policy for it.

    Raises:
        ValueError: if a number is negative or too large.

    Examples:
        >>> fridge = pj.domains.perishable()
        >>> print(pj.rollout(fridge, lambda state: 5, pj.Scenarios(key, 1, horizon=2)).states.stock[0])
        [[0 5 5]]
    """
    life = as_count("life", life, most=100)
    lead_time = as_count("lead_time", lead_time, most=100)
    most_ordered = as_count("most_ordered", most_ordered, most=10**6)
    chances = _rounded_gamma(
        mean=float(within("demand", demand, lambda x: (x > 0) & (x <= 10_000), "above 0 and at most 10,000")),
        variation=float(within("variation", variation, lambda x: (x > 0) & (x <= 4), "above 0 and at most 4")),
    )
    shop = {
        "demand": inverse_cdf.Table(chances),
        "empty": Fridge(stock=(0,) * life, on_order=(0,) * (lead_time - 1)),
        "most_ordered": most_ordered,
        "unit_cost": amount("unit_cost", unit_cost),
        "shortage_cost": amount("shortage_cost", shortage_cost),
        "waste_cost": amount("waste_cost", waste_cost),
        "holding_cost": amount("holding_cost", holding_cost),
    }
    most_demand = len(chances) - 1
    cost_of_a_unit = shop["unit_cost"] + shop["waste_cost"] + (life - 1) * shop["holding_cost"]
    return Simulator(
        _open_fridge,
        _sell_oldest_first if as_switch("oldest_first", oldest_first) else _sell_freshest_first,
        discount,
        parameters=shop,
        reward_range=(0, most_ordered * cost_of_a_unit + most_demand * shop["shortage_cost"]),
        metric_ranges={
            "demand": (0, most_demand),
            "sold": (0, min(most_demand, life * most_ordered)),
            "spoilt": (0, most_ordered),
        },
        cost=True,
        bits=True,
    )


def _rounded_gamma(mean: float, variation: float) -> Float[np.ndarray, " outcomes"]:
    shape = variation**-2
    scale = mean / shape
    most = int(np.ceil(scale * scipy.special.gammainccinv(shape, _RAREST_DEMAND)))
    at_most = scipy.special.gammainc(shape, (np.arange(most) + 0.5) / scale)
    return np.diff(at_most, prepend=0, append=1)


def _open_fridge(shop: dict, u: UInt32[Array, ""]) -> Fridge:
    return shop["empty"]


def _sell_oldest_first(shop: dict, fridge: Fridge, wanted: ArrayLike, u: UInt32[Array, ""]) -> tuple:
    demand = shop["demand"](u)
    left, unmet = _sold_in_turn(fridge.stock[::-1], demand)
    return _close(shop, fridge._replace(stock=left[::-1]), wanted, demand, unmet)


def _sell_freshest_first(shop: dict, fridge: Fridge, wanted: ArrayLike, u: UInt32[Array, ""]) -> tuple:
    demand = shop["demand"](u)
    left, unmet = _sold_in_turn(fridge.stock, demand)
    return _close(shop, fridge._replace(stock=left), wanted, demand, unmet)


def _sold_in_turn(lots: tuple[ArrayLike, ...], demand: Array) -> tuple[tuple[Array, ...], Array]:
    """What is left of each lot, and of the demand."""
    left = []
    for lot in lots:
        sold = jnp.minimum(lot, demand)
        left.append(lot - sold)
        demand = demand - sold
    return tuple(left), demand


def _close(
    shop: dict, fridge: Fridge, wanted: ArrayLike, demand: Array, unmet: Array
) -> tuple[Fridge, Float[Array, ""], dict[str, ArrayLike]]:
    """End a period, given the stock that was not sold."""
    order = jnp.clip(jnp.round(wanted), 0, shop["most_ordered"]).astype(shop["most_ordered"].dtype)
    *kept, spoilt = fridge.stock
    arrived, *on_order = *fridge.on_order, order
    cost = (
        shop["unit_cost"] * order
        + shop["shortage_cost"] * unmet
        + shop["waste_cost"] * spoilt
        + shop["holding_cost"] * sum(kept)
    )
    metrics = {"demand": demand, "sold": demand - unmet, "spoilt": spoilt}
    return Fridge((arrived, *kept), tuple(on_order)), cost, metrics


def perishable_rule(settings: ArrayInput, fridge: Fridge) -> Array:
    """An (s, S) rule for `perishable` that counts the oldest stock for less, and caps its orders.

    Args:
        settings: `(s, S, weight, cap)`, the parameters of a `policies.Function`. With the oldest units counted at
            `weight` each, it orders up to S if stock and orders are at most s, but never more than `cap`.
        fridge: the state.

    Returns:
        How much to order.

    Examples:
        >>> rule = pj.policies.Function(pj.domains.perishable_rule, (6, 7, 0.5, 5))
        >>> print(pj.rollout(pj.domains.perishable(), rule, pj.Scenarios(key, 1, horizon=2)).actions)
        [[5. 2.]]
    """
    reorder_point, target, weight, cap = settings
    *younger, oldest = fridge.stock
    position = sum([*younger, *fridge.on_order], weight * oldest)
    return jnp.where(position <= reorder_point, jnp.minimum(target - position, cap), 0)
