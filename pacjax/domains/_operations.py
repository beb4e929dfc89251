"""An inventory and a queue. Each is a template for a `Simulator` of your own."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from pacjax import inverse_cdf
from pacjax._base.checks import ArrayInput, Numbers, as_count, within
from pacjax._models.simulator import Simulator


class Shelf(NamedTuple):
    """The state of `inventory`."""

    stock: Int[ArrayLike, ""]
    on_order: tuple[Int[ArrayLike, ""], ...]
    """The orders under way, from the next to arrive."""


def inventory(
    *,
    demand: ArrayInput = 5.0,
    lead_time: ArrayInput = 2,
    capacity: ArrayInput = 40,
    price: ArrayInput = 6.0,
    unit_cost: ArrayInput = 2.0,
    order_cost: ArrayInput = 10.0,
    holding_cost: ArrayInput = 0.2,
    discount: ArrayInput = 0.95,
) -> Simulator:
    """A shop with Poisson demand, a lead time and lost sales. It starts empty, and its reward is the profit.

    The action is how much to order, cut to what keeps stock and orders within `capacity`. Then the order placed
    `lead_time` periods ago arrives, and demand is met as far as stock allows. The state has the fields `stock` and
    `on_order`, a tuple of the orders under way from the next to arrive.

    Args:
        demand: the mean demand in a period.
        lead_time: the periods that an order takes, up to 100.
        capacity: the most units in stock and on order together, up to a million.
        price: what a unit sold earns.
        unit_cost: what a unit ordered costs.
        order_cost: what placing an order costs.
        holding_cost: what a unit left at the end of a period costs.
        discount: in [0, 1].

    Returns:
        The model. `reorder_rule` is a policy for it.

    Raises:
        ValueError: if a number is negative or too large.

    Examples:
        >>> shop = pj.domains.inventory(demand=0, lead_time=0)
        >>> print(pj.evaluate(shop, lambda shelf: 5, pj.Scenarios(key, 1, horizon=1)).value)
        -21.0
    """
    lead_time = as_count("lead_time", lead_time, least=0, most=100)
    capacity = as_count("capacity", capacity, most=10**6)
    # Demand above the capacity sells no more than the capacity does.
    at_most = scipy.special.pdtr(np.arange(capacity), amount("demand", demand))
    shop = {
        "demand": inverse_cdf.Table(np.diff(at_most, prepend=0, append=1)),
        "empty": Shelf(stock=0, on_order=(0,) * lead_time),
        "capacity": capacity,
        "price": amount("price", price),
        "unit_cost": amount("unit_cost", unit_cost),
        "order_cost": amount("order_cost", order_cost),
        "holding_cost": amount("holding_cost", holding_cost),
    }
    worst = -shop["order_cost"] - capacity * (shop["unit_cost"] + shop["holding_cost"])
    best = capacity * shop["price"]
    return Simulator(_open_shop, _trade, discount, parameters=shop, reward_range=(worst, best), bits=True)


def _open_shop(shop: dict, u: UInt32[Array, ""]) -> Shelf:
    return shop["empty"]


def _trade(shop: dict, shelf: Shelf, wanted: ArrayLike, u: UInt32[Array, ""]) -> tuple[Shelf, Float[Array, ""]]:
    room = shop["capacity"] - _position(shelf)
    order = jnp.clip(jnp.round(wanted).astype(room.dtype), 0, room)
    arrived, *on_order = *shelf.on_order, order
    on_hand = shelf.stock + arrived
    sold = jnp.minimum(on_hand, shop["demand"](u))
    left = on_hand - sold
    costs = shop["order_cost"] * (order > 0) + shop["unit_cost"] * order + shop["holding_cost"] * left
    return Shelf(left, tuple(on_order)), shop["price"] * sold - costs


def _position(shelf: Shelf) -> Int[ArrayLike, ""]:
    """The units in stock and on order."""
    return sum(shelf.on_order, shelf.stock)


def reorder_rule(levels: ArrayInput, shelf: Shelf) -> Array:
    """The (s, S) rule for `inventory`: if stock and orders are at most s, order up to S.

    Args:
        levels: `(s, S)`, the parameters of a `policies.Function`.
        shelf: the state.

    Returns:
        How much to order.

    Examples:
        >>> rule = pj.policies.Function(pj.domains.reorder_rule, (5, 20))
        >>> print(pj.rollout(pj.domains.inventory(), rule, pj.Scenarios(key, 1, horizon=2)).actions)
        [[20  0]]
    """
    reorder_point, target = levels
    position = _position(shelf)
    return jnp.where(position <= reorder_point, target - position, 0)


class _Queue(NamedTuple):
    arrival_chance: Numbers
    fee: Numbers
    waiting_cost: Numbers


def queue_admission(
    *, load: ArrayInput = 1.2, fee: ArrayInput = 10.0, waiting_cost: ArrayInput = 1.0, discount: ArrayInput = 0.99
) -> Simulator:
    """Naor's queue: one server, no limit on its length, and a choice at each arrival. It starts empty.

    A step is an arrival or the end of a service, and the state is the queue's length. Action 1 admits an arrival.

    Args:
        load: the odds that a step is an arrival.
        fee: what an admitted customer earns before waiting, and the most that one can lose.
        waiting_cost: what that customer costs for each one then in the queue.
        discount: in [0, 1].

    Returns:
        The model. `admission_rule` is a policy for it.

    Raises:
        ValueError: if a number is negative.

    Examples:
        >>> print(pj.domains.queue_admission(fee=5).reward_range)
        [-5.  5.]
    """
    odds = amount("load", load)
    queue = _Queue(odds / (1 + odds), amount("fee", fee), amount("waiting_cost", waiting_cost))
    reward_range = -queue.fee, queue.fee
    return Simulator(_open_queue, _serve, discount, parameters=queue, reward_range=reward_range, num_actions=2)


def _open_queue(queue: _Queue, u: Float[Array, ""]) -> int:
    return 0


def _serve(queue: _Queue, length: Int[Array, ""], admit: Array, u: Float[Array, ""]) -> tuple[Array, Array]:
    arrives = u < queue.arrival_chance
    joins = arrives & (admit == 1)
    leaves = ~arrives
    length = jnp.maximum(length + joins - leaves, 0)
    earned = jnp.maximum(queue.fee - queue.waiting_cost * length, -queue.fee)
    return length, jnp.where(joins, earned, 0)


def admission_rule(limit: ArrayLike, length: ArrayLike) -> Bool[Array, "..."]:
    """The threshold rule for `queue_admission`: admit while the queue is short.

    Args:
        limit: the parameter of a `policies.Function`.
        length: the state.

    Returns:
        Whether `length` is below `limit`.

    Examples:
        >>> print(pj.domains.admission_rule(3, np.arange(5)))
        [ True  True  True False False]
    """
    return jnp.less(length, limit)


def amount(name: str, value: ArrayInput) -> Numbers:
    """As a float, so that its product with a count cannot wrap."""
    return 1.0 * within(name, value, lambda x: (x >= 0) & (x < math.inf), "finite and at least 0")
