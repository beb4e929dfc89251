"""Environments of other libraries, in the wrappers that the manual shows, against their own step loops."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).resolve().parents[2] / "docs" / "importing.md").read_text("utf-8")
EPISODES = 6


@pytest.fixture(autouse=True)
def rank_promotion():
    """The environments rely on it."""
    with jax.numpy_rank_promotion("allow"):
        yield


def wrapper(name):
    source = re.search(rf"^def {name}\(.*?(?=\n\n\n|\n```)", MANUAL, re.DOTALL | re.MULTILINE)[0]
    assert len(source.splitlines()) <= 10
    names = {"pj": pj}
    exec(source, names)
    return names[name]


def any_legal(mask, key):
    return jax.random.categorical(key, jnp.where(mask, 0.0, -jnp.inf))


def keys_of(scenarios):
    """The policy's and the model's, with axes (n, horizon)."""
    return map(jax.random.wrap_key_data, scenarios.noise(policy_draws=2, model_draws=2))


@pytest.mark.parametrize(("name", "horizon"), [("Snake-v1", 40), ("Knapsack-v1", 40)])
def test_jumanji(name, horizon, key):
    jumanji = pytest.importorskip("jumanji")
    env = jumanji.make(name, **({"num_rows": 3, "num_cols": 3, "time_limit": 30} if name == "Snake-v1" else {}))
    model = wrapper("from_jumanji")(env)
    policy = pj.policies.Function(lambda observation, key: any_legal(observation.action_mask, key), noise="key")
    scenarios = pj.Scenarios(key, EPISODES, horizon)
    paths = pj.rollout(model, policy, scenarios)

    step = jax.jit(env.step)
    policy_keys, _ = keys_of(scenarios)
    totals = np.zeros(EPISODES)
    for i in range(EPISODES):
        state, observation = jax.tree.map(lambda x, i=i: x[i, 0], paths.states)
        for t in range(horizon):
            state, timestep = step(state, any_legal(observation.action_mask, policy_keys[i, t]))
            observation = timestep.observation
            totals[i] += timestep.reward
            if timestep.last():
                break
        assert paths.alive[i].sum() == t + 1 < horizon
    assert len(set(totals)) > 1
    np.testing.assert_allclose(paths.returns, totals, rtol=1e-5)


def test_pgx(key):
    pgx = pytest.importorskip("pgx")
    env = pgx.make("2048")
    model = wrapper("from_pgx")(env)
    policy = pj.policies.Function(lambda seen, key: any_legal(seen[1], key), noise="key")
    scenarios = pj.Scenarios(key, EPISODES, 400)
    paths = pj.rollout(model, policy, scenarios)

    @jax.jit
    def step(state, policy_keys, model_keys, t):
        return env.step(state, any_legal(state.legal_action_mask, policy_keys[t]), model_keys[t])

    totals = np.zeros(EPISODES)
    for i, keys in enumerate(zip(*keys_of(scenarios), strict=True)):
        state = jax.tree.map(lambda x, i=i: x[i, 0], paths.states)
        steps = 0
        while not state.terminated:
            state = step(state, *keys, steps)
            totals[i] += np.asarray(state.rewards)[0]
            steps += 1
        assert paths.alive[i].sum() == steps
    assert totals.min() > 100
    np.testing.assert_array_equal(paths.returns, totals)
