"""The fewest servers with whom 95% of callers wait at most a minute. Eight call a minute, for two minutes each."""

import jax
import jax.numpy as jnp
from jax import Array

import pacjax as pj

MOST_SERVERS = 26


def step(busy_for: Array, servers: Array, u: Array) -> tuple:
    """One caller. The state is the work that each server has left."""
    busy_for = jnp.maximum(busy_for - pj.inverse_cdf.exponential(u[0]) / 8, 0)
    desks = jnp.arange(MOST_SERVERS)
    waits = jnp.where(desks < servers, busy_for, jnp.inf)
    talk = 2 * pj.inverse_cdf.exponential(u[1])
    return busy_for + talk * (desks == waits.argmin()), servers, {"wait": waits.min()}


centre = pj.Simulator(lambda u: jnp.zeros(MOST_SERVERS), step, noise=2, cost=True, reward_range=(0, MOST_SERVERS))
model = pj.Windowed(centre, steps=1, warm_up=500)  # one caller, once the queue has settled
rules = pj.policies.grid(lambda servers: pj.policies.Function(lambda n, state: n, servers), range(18, 25))
long_wait = pj.measures.Quantile(0.95, "wait")
key = jax.random.key(0)

# Waits have no upper bound, and yet both answers are proved.
choice = pj.select(model, rules, key, epsilon=0.5, subject_to=long_wait.at_most(1.0))
print(choice)
waits = pj.certify(model, choice.policy, key, 20_000, measure=long_wait)
print(waits)
