import os

import chex
import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from algorithm_one import AlgorithmOne
from reference import assert_refused, problem
from scipy import stats

import pacjax as pj


def transitions(case, count, seed=0):
    """Uniformly chosen states and actions, with heavy-tailed noise on the rewards."""
    rng = np.random.default_rng(seed)
    s, a = (rng.integers(size, size=count) for size in case.next_state.shape[:2])
    j = (case.probability[s, a].cumsum(-1) < rng.random((count, 1))).sum(-1)
    return s, a, case.rewards[s, a, j] - 1 + rng.standard_t(2.5, count), case.next_state[s, a, j], case.ends[s, a, j]


def same(state, action, other_state, other_action):
    return jnp.where((state == other_state) & (action == other_action), 0, jnp.inf)


SETTINGS = {
    "odd": {"k": 12, "k_m": 3},
    "even": {"k": 16, "k_m": 4, "epsilon_b": 2.0},
    "average": {"k": 8, "k_m": 1, "epsilon_b": 1.0},
    "one batch": {"k": 5, "k_m": 5},
    "accumulating": {"k": 15, "k_m": 3, "epsilon_b": 2.0, "accumulate": True},
}
CASE = problem(13, 2, 3, ends=0.1, discount=0.8)


QUICK = ("even", "units"), ("accumulating", "model")


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        pytest.param(setting, told, marks=() if (setting, told) in QUICK else pytest.mark.slow)
        for setting in SETTINGS
        for told in ("sizes", "model", "units")
    ],
)
def test_every_update_matches_algorithm_one(setting, told):
    settings = {"q_max": 3.0, "epsilon_a": 0.02} | SETTINGS[setting]
    with jax.enable_x64(True):
        agent, naive = pj.MedianPAC(**settings), AlgorithmOne(13, 2, 0.8, **settings)
        if told == "units":
            agent = pj.ContinuousMedianPAC(agent, same, 0.0, max_units=26)
            state = agent.init(0, 2, 0.8)
        else:
            state = agent.init(13, 2, 0.8) if told == "sizes" else agent.init(CASE.model())
        table = jax.jit(lambda x: jax.vmap(x.policy.action_values)(jnp.arange(13)) if told == "units" else x.q)
        # Called bare, it would trace the distance at every step.
        update = jax.jit(lambda *arguments: agent.update(*arguments)) if told == "units" else agent.update
        for sample in zip(*transitions(CASE, 900), strict=True):
            state = update(state, *sample)
            naive.update(*sample)
            np.testing.assert_allclose(table(state), naive.q, atol=1e-10)
    assert naive.q.min() < 0 and state.samples.max() == settings["k"]


@pytest.mark.parametrize(
    ("k", "k_m"), [(12, 3), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(70, 35), (1024, 2)])]
)
def test_a_logged_batch_in_float32(k, k_m):
    agent, naive = pj.MedianPAC(k, k_m, 5.0, 1e-4), AlgorithmOne(13, 2, 0.8, k, k_m, 5.0, 1e-4)
    batch = transitions(CASE, 60 * k)
    for sample in zip(*batch, strict=True):
        naive.update(*sample, plan=False)
    state = agent.fit(agent.init(13, 2, 0.8), *batch, plan=False)
    assert (state.q == 5).all()
    naive.q = np.random.default_rng(0).normal(size=(13, 2))
    np.testing.assert_allclose(agent.backup(state, naive.q), naive.backup(), atol=1e-5)
    naive.plan()
    np.testing.assert_allclose(agent.plan(state).q, naive.q, atol=1.1e-3)
    # The two programs agree to the bit, except under XLA's older code generator, which rounds them differently.
    rounding = 1e-6 if "use_fusion_emitters=false" in os.environ["XLA_FLAGS"] else 0
    np.testing.assert_allclose(agent.fit(agent.init(13, 2, 0.8), *batch).q, agent.plan(state).q, rtol=rounding)


def test_long_blocks_keep_their_accuracy():
    agent, none = pj.RMax(200_000, 1.0, 1e-6), np.zeros(200_000, int)
    assert agent.fit(agent.init(1, 1, 0.0), none, none, none + 0.1, none).q == pytest.approx(0.1, rel=1e-6)


@pytest.mark.parametrize("kind", ["rmax", "mbie"])
def test_baselines_solve_their_empirical_models(kind):
    batch, m = transitions(CASE, 200), 8
    agent = pj.RMax(m, 2.0, 1e-5) if kind == "rmax" else pj.MBIEEB(m, 3.0, 2.0, 1e-5)
    rows = {pair: np.flatnonzero((batch[0] == pair[0]) & (batch[1] == pair[1]))[:m] for pair in np.ndindex(13, 2)}
    q = np.full((13, 2), 2.0)
    for _ in range(150):
        targets = batch[2] + 0.8 * ~batch[4] * q.max(-1)[batch[3]]
        for pair, row in rows.items():
            if len(row) >= (m if kind == "rmax" else 1):
                q[pair] = targets[row].mean() + (kind == "mbie") * 3 / np.sqrt(len(row))
    np.testing.assert_allclose(agent.fit(agent.init(13, 2, 0.8), *batch).q, q, atol=2e-4)
    assert (q == 2).any() if kind == "rmax" else (q > 2).any()


def test_overlapping_units_match_a_naive_search():
    rng, k, k_m, radius, q_max = np.random.default_rng(0), 8, 2, 0.5, 6.0
    x, after, rewards = rng.random((150, 2)), rng.random((150, 2)), rng.normal(size=150)
    actions, done = rng.integers(2, size=150), rng.random(150) < 0.1
    distance = lambda x, a, y, b: 2 * abs(x - y).sum() + 0.7 * (a != b)  # noqa: E731
    units = []
    for i in range(150):
        if all(distance(x[i], actions[i], *unit["centre"]) > radius for unit in units):
            units.append({"centre": (x[i], actions[i]), "new": [], "used": []})
        for unit in units:
            if distance(x[i], actions[i], *unit["centre"]) <= radius and len(unit["used"]) < k:
                unit["new"].append(i)
                if len(unit["new"]) == max(k_m, 2 * len(unit["used"])):
                    unit["used"], unit["new"] = unit["new"], []
    bonus = np.array([1 / np.sqrt(len(unit["used"])) if unit["used"] else np.inf for unit in units])
    gaps = np.array([[[max(0, distance(y, a, *u["centre"]) - radius) for u in units] for a in (0, 1)] for y in after])
    nearest, values = (bonus + gaps).argmin(-1), np.full(len(units), q_max)
    for _ in range(150):
        later = np.minimum(values[nearest] + np.take_along_axis(gaps, nearest[..., None], -1)[..., 0], q_max)
        targets = rewards + 0.8 * ~done * later.max(-1)
        medians = [np.median(targets[u["used"]].reshape(k_m, -1).mean(1)) if u["used"] else 0 for u in units]
        values = np.minimum(q_max, bonus + medians)
    with jax.enable_x64(True):
        agent = pj.ContinuousMedianPAC(pj.MedianPAC(k, k_m, q_max, 1e-9, 1.0), distance, radius, 64)
        state = agent.fit(agent.init(x[0], 2, 0.8), x, actions, rewards, after, done)
        np.testing.assert_allclose(state.q[: len(units)], values, atol=1e-7)
        np.testing.assert_allclose(jax.vmap(state.policy.action_values)(after), later, atol=1e-7)


@pytest.mark.parametrize("agent", [pj.MedianPAC(4, 2, -1.0, 0.01), pj.RandomWalk()], ids=["median", "random"])
def test_ties_are_broken_evenly_among_available_actions(key, agent):
    state = agent.init(2, 4, 0.5, mask=[[1, 0, 1, 1], [1, 0, 0, 0]])
    state = agent.fit(state, [1, 1], [0, 0], [-2.0, -2.0], [1, 1])
    counts = np.bincount(jax.vmap(lambda key: agent.act(state, 0, key))(jax.random.split(key, 3000)))
    assert counts[1] == 0 and stats.chisquare(counts[[0, 2, 3]]).pvalue > 1e-3
    assert state.q[1, 1] == -np.inf and np.isfinite(state.q[1, 0])


def test_drives_gymnasium_and_resumes_exactly(key, tmp_path):
    agent, env = pj.MedianPAC(2, 1, 0.0, 1e-3, 0.0), gymnasium.make("CliffWalking-v1")

    def play(state, episodes):
        for episode in episodes:
            observation, total, over = env.reset(seed=episode)[0], 0, False
            for step_key in jax.random.split(jax.random.fold_in(key, episode), 200):
                action = int(agent.act(state, observation, step_key))
                after, reward, over, _, _ = env.step(action)
                state, observation = agent.update(state, observation, action, reward, after, over), after
                total += reward
                if over:
                    break
        return state, total

    early = play(agent.init(48, 4, 0.95), [0])[0]
    early.save(tmp_path / "agent")
    whole, total = play(early, range(1, 12))
    resumed = play(agent.init(48, 4, 0.95).load(tmp_path / "agent"), range(1, 12))[0]
    assert total == -13 and (early.q != whole.q).any()
    jax.tree.map(np.testing.assert_array_equal, resumed, whole)
    assert [path.name for path in tmp_path.iterdir()] == ["agent"]


def test_bad_samples_are_named(key):
    agent = pj.MedianPAC(2, 1, 10.0, 1e-3, max_iterations=5)
    state = agent.init(3, 2, 0.9, mask=[[1, 1], [1, 1], [1, 0]])
    update = lambda *sample: agent.update(state, *sample).q  # noqa: E731
    assert_refused("state is out of range", update, 0, 0, 1.0, 3)
    assert_refused("action is out of range or masked", update, 2, 1, 1.0, 0)
    assert_refused("reward is NaN", update, 0, 0, np.nan, 0)
    assert_refused("State -1 is out of range", lambda s: agent.act(state, s, key), -1)
    assert_refused("max_iterations", lambda: agent.fit(state, [0, 0], [0, 1], [0.0, 0.0], [0, 0]).q)
    with pytest.raises(ValueError, match="impossible in the model"):
        agent.update(agent.init(pj.domains.river_swim()), 0, 0, 1.0, 5)
    with pytest.raises(TypeError, match="one integer"):
        update(0.5, 0, 1.0, 0.5)
    units = pj.ContinuousMedianPAC(agent, same, 0.0, max_units=1)
    with pytest.raises(ValueError, match="max_units"):
        units.fit(units.init(0, 2, 0.0), [0, 1], [0, 0], [0.0, 0.0], [0, 0])


AGENT = pj.MedianPAC(2, 1, 1e10, 2000.0, 0.0)


@pytest.mark.parametrize(
    ("sample", "error", "match"),
    [
        ((np.int64(2**32), 0, 1.0, 0), ValueError, "does not fit int32|out of range"),
        ((0, np.int64(2**32), 1.0, 0), ValueError, "does not fit int32|out of range"),
        ((0, 0, 1.0, 2**32 + 1), ValueError, "does not fit int32|out of range"),
        ((0, 1.0, 1.0, 0), TypeError, "action must hold integers"),
        ((0, 0, 1, 0.0), TypeError, "one integer"),
        (((0, {}), 0, 1.0, 0), TypeError, "one integer"),
        ((0, 0, False, 0, 1.0), TypeError, "seem swapped"),
        ((0, 0, 0.0, 0, 2.5), ValueError, "True or False"),
        ((0, 0, 0.0, 0, {"prob": 1.0}), TypeError, "terminated must hold numbers"),
        ((0, 0, 0.0, 0, None), TypeError, "terminated must hold numbers"),
        ((0, 0, [0.0, 1.0], 0), ValueError, "one action, reward and flag"),
    ],
)
def test_a_slip_is_refused(sample, error, match, x64):
    with pytest.raises(error, match=match):
        AGENT.update(AGENT.init(3, 2, 0.5), *sample)


def test_large_and_numeric_inputs_keep_their_meaning(key, x64):
    state = AGENT.init(3, 2, 0.5)
    assert AGENT.update(state, 0, 0, 3_000_000_000, -1, terminated=1.0).q[0, 0] == 3e9
    assert AGENT.update(state, 0, 0, True, 0, terminated=True).q[0, 0] == 1
    with pytest.raises(ValueError, match=r"does not fit int32|out of range"):
        AGENT.act(state, np.int64(2**32), key)
    with pytest.raises(ValueError, match=r"does not fit int32|out of range"):
        AGENT.fit(state, [2**32], [0], [0.0], [0])


def test_a_traced_flag_is_checked():
    state = AGENT.init(3, 2, 0.5)
    assert_refused("True or False", lambda flag: AGENT.update(state, 0, 0, 0.0, 0, flag).q, 0.5)


def test_states_under_vmap_keep_their_axes():
    state = AGENT.init(3, 2, 0.5)
    states = jax.vmap(lambda reward: AGENT.update(state, 2, 1, reward, 0, True))(jnp.arange(4.0))
    chex.assert_shape([states.q, states.samples, states.policy.probabilities], (4, 3, 2))
    np.testing.assert_array_equal(states.q[:, 2, 1], np.arange(4))


def test_a_method_does_not_ignore_an_override():
    class Clipped(pj.MedianPAC):
        def update(self, state, observation, action, reward, *rest):
            return super().update(state, observation, action, min(reward, 1.0), *rest)

    class Timid(pj.MedianPAC):
        def backup(self, state, q=None):
            return super().backup(state, q) - 1

    clipped, timid = (kind(2, 1, 1e10, 2000.0, 0.0) for kind in (Clipped, Timid))
    state = clipped.init(3, 2, 0.5)
    assert clipped.update(state, 0, 0, 5.0, 0, True).q[0, 0] == 1
    with pytest.raises(TypeError, match="Clipped overrides update, which fit would ignore"):
        clipped.fit(state, [0], [0], [5.0], [0])
    with pytest.raises(TypeError, match="Timid overrides backup, which update would ignore"):
        timid.update(state, 0, 0, 5.0, 0)
    with pytest.raises(TypeError, match="overrides update, which ContinuousMedianPAC would ignore"):
        pj.ContinuousMedianPAC(clipped, same, 0.0)


def one_unit(distance, example=0.0):
    """An agent, and its state with one unit at 0 that is worth 1."""
    agent = pj.ContinuousMedianPAC(pj.MedianPAC(1, 1, 10.0, 0.01, 0.0), distance, 0.0, max_units=2)
    return agent, agent.update(agent.init(example, 2, 0.0), example, 0, 1.0, example)


def test_a_distance_is_never_stale_and_an_equal_one_compiles_nothing(key, compilations):
    slope = {"of action 0": 1.0}

    def choice():
        agent, state = one_unit(lambda x, a, y, b: jnp.where(a == 0, slope["of action 0"] * abs(x - y), 2.0))
        return int(agent.act(state, 1.0, key))

    assert choice() == 1
    compilations.clear()
    assert choice() == 1 and not compilations
    slope["of action 0"] = 3.0
    assert choice() == 0


class Weighted(eqx.Module):
    weights: jax.Array

    def __call__(self, x, action, y, other_action):
        return (self.weights * abs(x - y)).sum() + 5 * (action != other_action)


@pytest.mark.slow
def test_a_distance_may_be_a_module_with_arrays(tmp_path):
    agent, state = one_unit(Weighted(jnp.array([1.0, 2.0, 3.0])), np.zeros(3))
    assert agent.batch_shape == ()
    state.save(tmp_path / "units.npz")
    loaded = agent.init(np.zeros(3), 2, 0.0).load(tmp_path / "units.npz")
    np.testing.assert_array_equal(loaded.policy.action_values(jnp.array([0.0, 1.0, 0.0])), [3, 8])


def test_units_refuse_what_they_would_misread(key):
    agent, state = one_unit(lambda x, a, y, b: jnp.sqrt(x - y))
    with pytest.raises(ValueError, match="observation holds NaN"):
        agent.update(state, 0.0, 0, 1.0, np.nan)
    with pytest.raises(ValueError, match="distance is NaN"):
        agent.act(state, -1.0, key)
    with pytest.raises(ValueError, match="does not fit the type"):
        agent.act(agent.init(np.int8(0), 2, 0.0), 300, key)


def test_settings_broadcast_where_rank_promotion_is_refused():
    with jax.numpy_rank_promotion("raise"):
        agent = pj.MedianPAC([4, 16], 2, np.ones((5, 1, 1)), [[0.1], [0.2], [0.3]])
    assert agent.batch_shape == (5, 3, 2)
    np.testing.assert_allclose(agent.epsilon_b, np.outer([0.1, 0.2, 0.3], [2, 4]), rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: pj.MedianPAC(105, 21, 1.0, 0.01), "power of two"),
        (lambda: pj.MedianPAC(10, 3, 1.0, 0.01, accumulate=True), "multiple of k_m"),
        (lambda: pj.MedianPAC(4, 2, 1e6, 1e-3), "finer than float32"),
        (lambda: pj.MedianPAC(4, 2, np.inf, 1), "q_max must be finite"),
        (lambda: pj.MedianPAC(4, 2, 1.0, 0.1).init(2, 2, 1.0), "discount below 1"),
        (lambda: AGENT.init(pj.domains.lottery(discount=1)), "or else a horizon"),
        (lambda: pj.MedianPAC([4, 8], 2, 1.0, 0.1).init(2, 2, 0.5), "only explore"),
    ],
)
def test_bad_settings(make, match):
    with pytest.raises(ValueError, match=match):
        make()
