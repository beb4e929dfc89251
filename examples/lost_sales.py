"""The cheapest ordering rule that meets 97% of demand, in Zipkin's lost-sales problem with a lead time of 4."""

import jax
import jax.numpy as jnp
from jax import Array

import pacjax as pj


def step(pipeline: tuple, order: Array, u: Array) -> tuple:
    stock, *on_order = pipeline
    demand = pj.inverse_cdf.poisson(u, 5.0)
    sold = jnp.minimum(stock, demand)
    left = stock - sold
    cost = left + 9 * (demand - sold)
    return (left + on_order[0], *on_order[1:], order), cost, {"sold": sold, "demand": demand}


def capped_base_stock(rule: dict, pipeline: tuple) -> Array:
    return jnp.clip(rule["level"] - sum(pipeline), 0, rule["cap"])


def make_rule(level: Array, cap: Array) -> pj.policies.Function:
    return pj.policies.Function(capped_base_stock, {"level": level, "cap": cap})


shop = pj.Simulator(lambda u: (0, 0, 0, 0), step, cost=True)
model = pj.Windowed(shop, steps=1000, warm_up=200)  # the mean cost a period, once the shop has filled
rules = pj.policies.grid(make_rule, range(24, 40), range(5, 10))
enough = pj.measures.Ratio("sold", "demand").at_least(0.97)

choice = pj.select(model, rules, jax.random.key(0), epsilon=0.02, subject_to=enough, method=pj.bounds.Normal())
print(choice)
