import types

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

import pacjax as pj

TOY_TEXT = ["FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1", "CliffWalkingSlippery-v1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in TOY_TEXT),
        ("FrozenLake-v1", {"max_episode_steps": 20}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_estimates_agree_with_gymnasiums_own_steps(key, name, options):
    env, rng = gymnasium.make(name, **options), np.random.default_rng(0)
    model, horizon = pj.from_gymnasium(env), 100
    # Mostly optimal, so that episodes reach the goal, and sometimes random, so that they meet everything else.
    table = (
        0.9 * np.eye(model.num_actions)[np.asarray(pj.solve(pj.from_gymnasium(env.unwrapped)).policy.actions)]
        + 0.1 / model.num_actions
    )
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


class Patient(TimeLimit):
    """Changes nothing."""


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: "FrozenLake-v1", 100),
        (lambda: "CliffWalking-v1", None),
        (lambda: gymnasium.make("FrozenLake-v1").unwrapped, None),
        (lambda: gymnasium.make("FrozenLake-v1", max_episode_steps=7), 7),
        (lambda: gymnasium.make("FrozenLake-v1", max_episode_steps=-1), None),
        (lambda: TimeLimit(gymnasium.make("FrozenLake-v1"), 500), 100),
        (lambda: RecordEpisodeStatistics(TimeLimit(gymnasium.make("FrozenLake-v1"), 30)), 30),
        (lambda: Patient(FrozenLakeEnv(), 12), 12),
    ],
)
def test_the_time_limit_is_that_of_the_wrappers(make, limit):
    assert pj.from_gymnasium(make()).time_limit == limit


def test_a_certificate_holds_for_the_environment_that_was_passed(key):
    env = gymnasium.make("FrozenLake-v1")
    endless = pj.from_gymnasium(env.unwrapped)
    policy = pj.solve(endless).policy
    values = np.zeros(16)
    for _ in range(100):
        rows = [env.unwrapped.P[state][action] for state, action in enumerate(policy.actions.tolist())]
        values = np.array([sum(p * (r + 0.99 * values[s] * (not done)) for p, s, r, done in row) for row in rows])
    certificate = pj.certify(pj.from_gymnasium(env), policy, key, n=30_000)
    assert certificate.lower <= values[0] <= certificate.upper < pj.solve(endless).value


class Toll(FrozenLakeEnv):
    def step(self, action):
        after, reward, *rest = super().step(action)
        return after, reward - 1, *rest


class HeadStart(FrozenLakeEnv):
    def reset(self, **options):
        self.s = 14
        return self.s, {}


class LateFee(TimeLimit):
    def step(self, action):
        after, reward, terminated, truncated, info = super().step(action)
        return after, reward - truncated, terminated, truncated, info


def patched(env, method):
    setattr(env, method, lambda *arguments, **options: None)
    return env


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: "CartPole-v1", "no transition table"),
        (lambda: "Nowhere-v0", "cannot make"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Taxi-v4"), -1, 1), "ClipReward"),
        (lambda: gymnasium.wrappers.Autoreset(FrozenLakeEnv()), "Autoreset"),
        (Toll, "Toll overrides `step`"),
        (lambda: TimeLimit(type("Heir", (Toll,), {})(), 5), "Toll overrides `step`"),
        (HeadStart, "HeadStart overrides `reset`"),
        (lambda: patched(FrozenLakeEnv(), "step"), "instance of FrozenLakeEnv overrides `step`"),
        (lambda: patched(gymnasium.make("FrozenLake-v1"), "reset"), "wrapper TimeLimit"),
        (lambda: LateFee(FrozenLakeEnv(), 5), "wrapper LateFee"),
        (lambda: types.SimpleNamespace(unwrapped=FrozenLakeEnv()), "wrapper SimpleNamespace"),
    ],
)
def test_what_the_table_does_not_describe_is_refused(make, match):
    with pytest.raises(ValueError, match=match):
        pj.from_gymnasium(make())


class Coin(gymnasium.Env):
    """A table beside steps of its own, which these settings can make untrue."""

    def __init__(self, chance=0.5, fee=0, start=0, truncated=False):
        self.P = {state: {0: [(0.5, 0, 0, False), (0.5, 1, 1, False)]} for state in (0, 1)}
        self.initial_state_distrib = [1, 0]
        self.settings = chance, fee, start, truncated

    def reset(self, *, seed=None):
        super().reset(seed=seed)
        return self.settings[2], {}

    def step(self, action):
        chance, fee, _, truncated = self.settings
        heads = int(self.np_random.random() < chance)
        return heads, heads - fee, False, truncated, {}


def test_steps_of_ones_own_are_tried_against_the_table():
    env = Coin()
    assert pj.from_gymnasium(env).expected_reward.tolist() == [[0.5], [0.5]] and env._np_random is None
    for setting, match in [
        ({"fee": 0.1}, "reward"),
        ({"chance": 0.7}, "more often"),
        ({"start": 1}, "started in 1"),
        ({"truncated": True}, "TimeLimit"),
    ]:
        with pytest.raises(ValueError, match=f"does not describe it: .*{match}"):
            pj.from_gymnasium(Coin(**setting))


def table(P):
    return types.SimpleNamespace(P=P, initial_state_distrib=np.eye(3)[0])


FINISH = [(1.0, 2, 5, True)]


@pytest.mark.parametrize(
    "first",
    [
        {1: FINISH},
        {0: [], 1: FINISH},
        [[], FINISH],
        {0: [(0.0, 1, 9, False)], 1: FINISH},
        {0: [(0.5, 1, -np.inf, False), (0.5, 1, 9, False)], 1: FINISH},
    ],
)
def test_missing_actions_are_masked_and_an_end_state_needs_none(first):
    model = pj.from_gymnasium(table({0: first, 1: {0: FINISH}}))
    assert model.available.tolist() == [[False, True], [True, False], [True, True]]
    assert pj.solve(model).value == 5


@pytest.mark.parametrize(
    ("P", "match"),
    [
        *(({0: {0: [(1.0, after, 0, True)]}}, "not a state from 0 to 2") for after in (1.5, -1, 3, 2**32, np.nan, "1")),
        ({0: {0: FINISH, -1: FINISH}}, r"keys of P\[0\]"),
        ({0: {0.5: FINISH}}, r"keys of P\[0\]"),
        ({0: {0: FINISH}, 3: {0: FINISH}}, "keys of P must"),
        ({0: {0: [(1.0, 2, 5)]}}, "must list tuples"),
        ({0: {0: FINISH[0]}}, "must list tuples"),
        ({0: {0: [(1.0, 2, True, 5)]}}, "True or False"),
        ({0: {0: [(1.0, 1, 0, False)]}}, "State 1 has no available action"),
    ],
)
def test_a_faulty_table_is_refused(P, match):
    with pytest.raises(ValueError, match=match):
        pj.from_gymnasium(table(P))
