import gymnasium
import numpy as np
import pytest

import pacjax as pj

TOY_TEXT = ["FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1", "CliffWalkingSlippery-v1"]


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in TOY_TEXT), ("Taxi-v4", {"is_rainy": True})])
def test_estimates_agree_with_gymnasiums_own_steps(key, name, options):
    env, rng = gymnasium.make(name, **options), np.random.default_rng(0)
    model, horizon = pj.from_gymnasium(env), 100
    # Mostly optimal, so that episodes reach the goal, and sometimes random, so that they meet everything else.
    table = 0.9 * np.eye(model.num_actions)[np.asarray(pj.solve(model).policy.actions)] + 0.1 / model.num_actions
    cdf, totals = table.cumsum(-1), np.zeros(1500)
    for episode in range(len(totals)):
        state, _ = env.reset(seed=episode)
        for t, u in enumerate(rng.random(horizon)):
            state, reward, terminated, truncated, _ = env.step(int(cdf[state].searchsorted(u)))
            totals[episode] += 0.99**t * reward
            if terminated or truncated:
                break
    result = pj.evaluate(model, pj.policies.Tabular(table), pj.Scenarios(key, 50_000, horizon))
    assert abs(result.value - totals.mean()) < 4 * np.hypot(result.stderr, totals.std() / np.sqrt(len(totals)))
    assert result.stderr * np.sqrt(50_000) == pytest.approx(totals.std(), rel=0.15)


def test_the_cliff_goal_is_not_absorbing_yet_ends_the_episode():
    assert pj.solve(pj.from_gymnasium("CliffWalking-v1", 1.0), 50).value == -13


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: "CartPole-v1", "no transition table"),
        (lambda: "Nowhere-v0", "cannot make"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Taxi-v4"), -1, 1), "ClipReward"),
    ],
)
def test_what_the_table_does_not_describe_is_refused(make, match):
    with pytest.raises(ValueError, match=match):
        pj.from_gymnasium(make())
