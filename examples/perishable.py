"""The best of 3,000 rules for the perishable stock of De Moor, Gijsbrechts and Boute. A unit keeps for two days."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import pacjax as pj


def step(stock: tuple, order: Array, u: Array) -> tuple:
    fresh, old = stock
    demand = jnp.round(pj.inverse_cdf.gamma(u, 4.0))  # a mean of 4, and a standard deviation of 2
    spoilt = jnp.maximum(old - demand, 0)
    short = jnp.maximum(demand - old - fresh, 0)
    kept = fresh + old - spoilt - (demand - short)
    return (order, kept), 3 * order + 5 * short + 7 * spoilt + kept, {"spoilt": spoilt}


def reorder(rule: dict, stock: tuple) -> Array:
    fresh, old = stock
    position = fresh + rule["weight"] * old
    order = jnp.minimum(jnp.round(rule["S"] - position), rule["cap"])
    return jnp.where(position <= rule["s"], jnp.maximum(order, 0), 0)


def make_rule(s: Array, target: Array, weight: Array, cap: Array) -> pj.policies.Function:
    return pj.policies.Function(reorder, {"s": s, "S": target, "weight": weight, "cap": cap})


model = pj.Simulator(lambda u: (0.0, 0.0), step, discount=0.99, cost=True)
rules = pj.policies.grid(make_rule, range(1, 11), range(3, 13), np.linspace(0, 1, 5), range(3, 9))
key = jax.random.key(0)

choice = pj.select(model, rules, key, epsilon=0.3, method=pj.bounds.Normal())
print(choice)
cost = pj.certify(model, choice.policy, key, epsilon=1.0, delta=0.001, method=pj.bounds.Normal())
print(cost)
