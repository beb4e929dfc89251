"""The baselines as an expert writes them in JAX: `vmap` over runs, `scan` over episodes and steps.

Each takes dense tables `moves` (S, A, S) and `rewards` (S, A), and gives every episode's return. An episode's uniform
numbers are drawn at once, which is faster than a key for each step. Nothing is checked, and no regret is kept.
"""

import functools

import jax
import jax.numpy as jnp


def pick(weights, u):
    cumulative = jnp.cumsum(weights)
    return (cumulative <= u * cumulative[-1]).sum()


def many_runs(one_run):
    @functools.partial(jax.jit, static_argnames=("runs", "episodes", "horizon"))
    def run(moves, rewards, start, key, *, runs, episodes, horizon):
        def each(key):
            return one_run(moves, rewards, start, jax.random.split(key, episodes), horizon)

        return jax.vmap(each)(jax.random.split(key, runs))

    return run


def episode(moves, rewards, start, learnt, key, horizon, act, update):
    thresholds = jnp.cumsum(moves, -1)[..., :-1]
    u = jax.random.uniform(key, (horizon + 1, 2))

    def step(carry, inputs):
        learnt, state, total = carry
        h, (u_action, u_move) = inputs
        action = act(learnt, h, state, u_action)
        after = (thresholds[state, action] <= u_move).sum()
        reward = rewards[state, action]
        return (update(learnt, h, state, action, reward, after), after, total + reward), None

    (learnt, _, total), _ = jax.lax.scan(step, (learnt, pick(start, u[-1, 0]), 0.0), (jnp.arange(horizon), u[:-1]))
    return learnt, total


def greedy_action(q, u):
    return pick((q == q.max()).astype(float), u)


@many_runs
def q_learning(moves, rewards, start, keys, horizon, epsilon=0.1, rate=0.1, discount=0.95):
    def act(q, h, state, u):
        best = q[state] == q[state].max()
        return pick(epsilon / len(best) + (1 - epsilon) * best / best.sum(), u)

    def update(q, h, state, action, reward, after):
        return q.at[state, action].add(rate * (reward + discount * q[after].max() - q[state, action]))

    def one(q, key):
        return episode(moves, rewards, start, q, key, horizon, act, update)

    return jax.lax.scan(one, jnp.zeros(rewards.shape), keys)[1]


@many_runs
def optimistic_q_learning(moves, rewards, start, keys, horizon):
    bonus = 0.1 * jnp.sqrt(jnp.log(rewards.size * horizon * len(keys)))
    most = rewards.max() * jnp.arange(horizon, -1, -1)

    def act(learnt, h, state, u):
        return greedy_action(learnt[0][h, state], u)

    def update(learnt, h, state, action, reward, after):
        q, visits = learnt
        n = visits[h, state, action] + 1
        target = reward + jnp.minimum(q[h + 1, after].max(), most[h + 1]) + bonus * most[h] / jnp.sqrt(n)
        change = (horizon + 1) / (horizon + n) * (target - q[h, state, action])
        return q.at[h, state, action].add(change), visits.at[h, state, action].set(n)

    def one(learnt, key):
        return episode(moves, rewards, start, learnt, key, horizon, act, update)

    q = jnp.broadcast_to(most[:, None, None], (horizon + 1, *rewards.shape))
    return jax.lax.scan(one, (q, jnp.zeros_like(q)), keys)[1]


def model_based(plan):
    """A run of an agent that counts its transitions, and follows `plan(counts, sums, squares, ...)` in each episode."""

    def run(moves, rewards, start, keys, horizon):
        def update(learnt, h, state, action, reward, after):
            counts, sums, squares = learnt
            return (
                counts.at[state, action, after].add(1),
                sums.at[state, action].add(reward),
                squares.at[state, action].add(reward**2),
            )

        def one(learnt, key):
            plan_key, key = jax.random.split(key)
            q = plan(*learnt, rewards.max(), horizon, plan_key)

            def act(learnt, h, state, u):
                return greedy_action(q[h, state], u)

            return episode(moves, rewards, start, learnt, key, horizon, act, update)

        return jax.lax.scan(one, (jnp.zeros(moves.shape), jnp.zeros(rewards.shape), jnp.zeros(rewards.shape)), keys)[1]

    return many_runs(run)


@model_based
def ucbvi(counts, sums, squares, high, horizon, key):
    visits = counts.sum(-1)
    n = jnp.maximum(visits, 1)
    moves = counts / n[..., None]
    mean = sums / n
    level = 0.5 * jnp.log1p(visits.sum(-1, keepdims=True)) / n

    def back(later, most):
        ahead = moves @ later
        variance = jnp.maximum(squares / n - mean**2 + moves @ later**2 - ahead**2, 0)
        q = jnp.where(visits > 0, mean + ahead + jnp.sqrt(2 * variance * level) + most * level / 3, jnp.inf)
        return jnp.minimum(q.max(-1), most), q

    return jax.lax.scan(back, jnp.zeros(len(counts)), high * jnp.arange(horizon, 0, -1), reverse=True)[1]


@model_based
def psrl(counts, sums, squares, high, horizon, key):
    move_key, reward_key = jax.random.split(key)
    n = counts.sum(-1) + 1
    moves = jax.random.dirichlet(move_key, counts + 1 / len(counts))
    mean = (high / 2 + sums) / n
    scatter = high**2 / 2 + squares - n * mean**2
    u, v = jax.random.uniform(reward_key, (2, *n.shape))  # Bailey's method, since jax.random.t is far slower
    reward = mean + jnp.sqrt(scatter / n * jnp.expm1(-2 * jnp.log1p(-u) / n)) * jnp.cos(2 * jnp.pi * v)

    def back(later, _):
        q = reward + moves @ later
        return q.max(-1), q

    return jax.lax.scan(back, jnp.zeros(len(counts)), length=horizon, reverse=True)[1]
