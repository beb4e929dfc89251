"""An inventory and a queue. Each is a template for a `Simulator` of your own."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32
from scipy import special

from pacjax import inverse_cdf
from pacjax._base.checks import as_count, within
from pacjax._models.simulator import Simulator


class Shelf(NamedTuple):
    stock: Int[Array, ""]
    on_order: tuple[Int[Array, ""], ...]
    """The orders under way, from the next to arrive."""


def inventory(
    *,
    demand: float = 5.0,
    lead_time: int = 2,
    capacity: int = 40,
    price: float = 6.0,
    unit_cost: float = 2.0,
    order_cost: float = 10.0,
    holding_cost: float = 0.2,
    discount: float = 0.95,
) -> Simulator:
    """A shop with Poisson demand, a lead time and lost sales. It starts empty, and its reward is the profit.

    The action is how much to order, cut to what keeps stock and orders within `capacity`. Then the order placed
    `lead_time` periods ago arrives, demand is met as far as stock allows, and what is left costs `holding_cost`.
    """
    lead_time, capacity = (
        as_count("lead_time", lead_time, least=0, most=100),
        as_count("capacity", capacity, most=10**6),
    )
    within(
        "demand, the price and the costs",
        [demand, price, unit_cost, order_cost, holding_cost],
        lambda x: x >= 0,
        "at least 0",
    )
    # Demand above the capacity sells no more than the capacity does.
    chances = np.diff(special.pdtr(np.arange(capacity), demand), prepend=0, append=1)
    shop = {"demand": inverse_cdf.Table(chances), "empty": Shelf(0, (0,) * lead_time), "capacity": capacity}  # pyright: ignore[reportArgumentType]
    shop |= {"price": price, "unit_cost": unit_cost, "order_cost": order_cost, "holding_cost": holding_cost}
    rewards = -order_cost - capacity * (unit_cost + holding_cost), capacity * price
    return Simulator(_open_shop, _trade, discount, parameters=shop, reward_range=rewards, bits=True)


def _open_shop(shop: dict[str, Any], u: UInt32[Array, ""]) -> Shelf:
    return shop["empty"]


def _trade(shop: dict[str, Any], shelf: Shelf, order: Int[Array, ""], u: UInt32[Array, ""]) -> tuple[Shelf, Array]:
    order = jnp.clip(jnp.round(order).astype(shelf.stock.dtype), 0, shop["capacity"] - sum(shelf.on_order, shelf.stock))
    arrived, *on_order = *shelf.on_order, order
    sold = jnp.minimum(shelf.stock + arrived, shop["demand"](u))
    left = shelf.stock + arrived - sold
    costs = shop["order_cost"] * (order > 0) + shop["unit_cost"] * order + shop["holding_cost"] * left
    return Shelf(left, tuple(on_order)), shop["price"] * sold - costs


def reorder_rule(levels: tuple[Array, Array], shelf: Shelf) -> Int[Array, ""]:
    """The (s, S) rule, for `policies.Function`: if stock and orders are at most s, order up to S."""
    position = sum(shelf.on_order, shelf.stock)
    return jnp.where(position <= levels[0], levels[1] - position, 0)


def queue_admission(
    *, load: float = 1.2, fee: float = 10.0, waiting_cost: float = 1.0, discount: float = 0.99
) -> Simulator:
    """Naor's queue: one server, no limit on its length, and a choice at each arrival. It starts empty.

    A step is an arrival, with odds `load` to 1, or else the end of a service. Action 1 admits an arrival, which earns
    `fee` less `waiting_cost` for each customer then in the queue, and loses at most `fee`.
    """
    within("load, fee and waiting_cost", [load, fee, waiting_cost], lambda x: x >= 0, "at least 0")
    queue = load / (1 + load), fee, waiting_cost
    return Simulator(_open_queue, _serve, discount, parameters=queue, reward_range=(-fee, fee), num_actions=2)


def _open_queue(queue: tuple[Array, ...], u: Float[Array, ""]) -> int:
    return 0


def _serve(queue: tuple[Array, ...], length: Int[Array, ""], admit: Array, u: Float[Array, ""]) -> tuple[Array, Array]:
    arrival_chance, fee, waiting_cost = queue
    arrives = u < arrival_chance
    joins = arrives & (admit == 1)
    length = jnp.maximum(length + joins - ~arrives, 0)
    return length, jnp.where(joins, jnp.maximum(fee - waiting_cost * length, -fee), 0)


def admission_rule(limit: Int[Array, ""], length: Int[Array, ""]) -> Bool[Array, ""]:
    """For `policies.Function`: admit while the queue is shorter than `limit`."""
    return length < limit
