"""The agents of `pacjax.agents`, against plain NumPy and against their papers' rates."""

import runpy
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import problem
from scipy import stats

import pacjax as pj
from pacjax.agents._experience import Experience, expectation
from pacjax.agents._posterior import draw_transitions, gamma

PLAIN = runpy.run_path(str(Path(__file__).resolve().parents[2] / "benchmarks" / "rivals" / "agents_numpy.py"))
NAMES = "QLearning", "OptimisticQLearning", "UCBVI", "PSRL"
STATES, ACTIONS, HORIZON, DISCOUNT, RANGE = 4, 3, 5, 0.9, (-2.0, 3.0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def taught(name, episodes):
    """pacjax's agent and the plain one, after the same random episodes."""
    case, rng = problem(STATES, ACTIONS, 3, ends=0.1), np.random.default_rng(0)
    agent, plain = getattr(pj.agents, name)(), PLAIN[name](STATES, ACTIONS, DISCOUNT, HORIZON, RANGE)
    facts = {"episode_length": HORIZON, "episodes": 1000, "reward_range": RANGE}
    state = jax.jit(lambda: agent.init(STATES, ACTIONS, DISCOUNT, **facts))()
    update = eqx.filter_jit(agent.update)
    for _ in range(episodes):
        state, s = state._replace(step=np.int32(0)) if hasattr(state, "step") else state, rng.integers(STATES)
        for h in range(HORIZON):
            a = rng.integers(ACTIONS)
            outcome = s, a, rng.choice(3, p=case.probability[s, a])
            reward, after, ends = case.rewards[outcome], case.next_state[outcome], case.terminal[outcome]
            state = update(state, np.int32(s), np.int32(a), reward, np.int32(after), ends)
            plain.update(h, s, a, reward, None if ends else after)
            s = after
            if ends:
                break
    return agent, state, plain


@pytest.mark.parametrize("episodes", [4, 60])
@pytest.mark.parametrize("name", [NAMES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES[1:3])])
def test_values_and_actions_match_plain_numpy(key, name, episodes, float64):
    agent, state, plain = taught(name, episodes)
    state = eqx.filter_jit(agent.end_episode)(state)
    plain.plan(None)
    np.testing.assert_allclose(state.q, plain.q, atol=1e-6)

    state = eqx.filter_jit(agent.start_episode)(state, key)
    actions = jax.jit(lambda: jax.vmap(lambda key: agent.act(state, 1, key))(jax.random.split(key, 4000)))()
    shares = np.bincount(np.asarray(actions), minlength=ACTIONS) / 4000
    np.testing.assert_allclose(shares, plain.probabilities(0, 1), atol=4.5 * 0.5 / 4000**0.5)


@pytest.mark.slow
def test_psrl_draws_the_values_that_plain_numpy_does(key):
    agent, state, plain = taught("PSRL", episodes=6)
    ours = jax.jit(jax.vmap(lambda key: agent.start_episode(state, key).q[0]))(jax.random.split(key, 3000))
    rng, theirs = np.random.default_rng(1), []
    for _ in range(3000):
        plain.plan(rng)
        theirs.append(plain.q[0].copy())
    assert stats.ks_2samp(np.asarray(ours), np.array(theirs)).pvalue.min() > 1e-4


@pytest.mark.slow
def test_posterior_draws_have_their_laws(key):
    shapes = np.array([0, 1, 2, 30, 10**6], np.int32)
    draws = np.asarray(jax.jit(gamma)(key, np.tile(shapes, (20_000, 1))))
    assert (draws[:, 0] == 0).all()
    assert min(stats.kstest(draws[:, i], stats.gamma(shapes[i]).cdf).pvalue for i in range(1, 5)) > 1e-4

    def moves(key):
        seen = Experience.empty(3, 1, 2).added(0, 0, 0.0, 2, False).added(0, 0, 0.0, 2, False)
        successors, probabilities = draw_transitions(seen.added(0, 0, 0.0, 0, True), key)
        return jnp.zeros(4).at[successors[:, 0, 0]].add(probabilities[:, 0, 0])

    drawn = np.asarray(jax.jit(jax.vmap(moves))(jax.random.split(key, 40_000)))
    posterior = stats.dirichlet(np.array([0, 0, 2, 1]) + 1 / 4)
    np.testing.assert_allclose(drawn.mean(0), posterior.mean(), atol=0.005)
    np.testing.assert_allclose(np.cov(drawn.T), posterior.cov(), atol=0.0015)


@pytest.mark.slow
@pytest.mark.parametrize("states", [5, 30], ids=["matrix", "lookups"])
def test_an_expectation_counts_repeats_and_takes_the_end_for_zero(states):
    rng = np.random.default_rng(0)
    successors, weights = rng.integers(states + 1, size=(3, states, 2)), rng.random((3, states, 2))
    values = rng.normal(size=states)
    mean = jax.jit(lambda *tables: expectation(*tables)(jnp.asarray(values)))(successors, weights)
    np.testing.assert_allclose(mean, (weights * np.append(values, 0)[successors]).sum(0), atol=1e-5)


def two_ways(gap):
    """Action 1 is likelier by `gap` to reach the state that pays."""
    chance = np.array([0.5, 0.5 + gap])
    moves = np.zeros((3, 2, 3))
    moves[0] = np.stack([0 * chance, 1 - chance, chance], -1)
    moves[1:, :, 0] = 1
    return pj.MDP(moves, [0.0, 0.0, 1.0], 1.0, time_limit=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_worst_regret_grows_as_the_paper_says(key, name):
    """The papers bound the worst problem for each number of episodes. On any one problem regret grows more slowly."""
    # With its default bonus, optimistic Q-learning now and then settles on the worse action.
    agent = pj.agents.OptimisticQLearning(0.2) if name == "OptimisticQLearning" else getattr(pj.agents, name)()
    models = [two_ways(gap) for gap in 0.45 / 2 ** np.arange(5)]
    regrets = [pj.explore(model, agent, key, 1024, runs=16, checkpoints=1).regret for model in models]
    worst = np.array(regrets).cumsum(-1).mean(1).max(0)
    exponent = np.log(worst[-1] / worst[63]) / np.log(16)
    assert exponent > 0.8 if name == "QLearning" else 0.25 < exponent < 0.7, exponent


@pytest.mark.slow
def test_masks_costs_and_endings_in_one_comparison(key, tmp_path):
    case, mask = problem(5, 3, 2, ends=0.1), np.arange(15).reshape(5, 3) % 4 > 0
    model = pj.MDP.from_successors(
        case.next_state, case.probability, case.rewards + 5, 1.0, terminal=case.terminal, mask=mask, cost=True
    )
    agents = [pj.agents.QLearning([0.05, 1.0], 0.3), pj.agents.UCBVI(), pj.agents.PSRL(0.1)]
    comparison = pj.explore(model, agents, key, 200, 4, 8, checkpoints=2)
    _, random, *planners = comparison.table()["regret"]
    assert max(planners) < random / 3
    for name in "UCBVI", "PSRL":
        result = comparison[name]
        np.testing.assert_allclose(pj.exact_value(model, result.policy, 4), result.greedy_value[:, -1], rtol=1e-5)
    pj.save(comparison, tmp_path / "comparison.npz")
    assert repr(pj.load(tmp_path / "comparison.npz")) == repr(comparison)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("QLearning", {"epsilon": [0.1, 2]}),
        ("QLearning", {"initial": np.nan}),
        ("UCBVI", {"bonus": -1}),
        ("PSRL", {"reward_range": (1, 0)}),
    ],
)
def test_a_bad_setting_is_named(name, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        getattr(pj.agents, name)(**settings)
