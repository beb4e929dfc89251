"""What a new user reads in a first study: models, networks, comparisons and races in print, and PSRL as it comes."""

import jax
import numpy as np
import pytest
from scipy import stats

import pacjax as pj
from pacjax.agents._posterior import student_t


def bandit(*rewards):
    return pj.MDP(np.ones((1, len(rewards), 1)), [rewards], discount=0.0)


def test_tables_print_their_sizes():
    assert repr(pj.domains.tiger()) == "POMDP(states=2, actions=3, observations=2, discount=0.95)"
    owed = pj.MDP(np.ones((1, 2, 1)), [[0, 1]], discount=1.0, cost=True, time_limit=5)
    assert repr(owed) == "MDP(states=1, actions=2, discount=1.0, time_limit=5, cost=True)"
    game = pj.domains.fishery()
    assert "actions={} × {}".format(*game.num_actions) in repr(game)


def test_traced_and_stacked_tables_print_their_arrays():
    model, texts = bandit(0, 1), []
    jax.eval_shape(lambda traced: texts.append(repr(traced)), model)
    texts.append(repr(jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model)))
    assert all("successor=" in text for text in texts)


def test_a_network_prints_its_size():
    def act(weights, observation):
        return (weights @ observation).argmax()

    networks = pj.policies.Function(act, np.zeros((3, 5, 4)), batch_ndim=1)
    assert repr(networks) == "Function(act, 60 parameters, batch_shape=(3,))"
    assert repr(networks[0]) == "Function(act, 20 parameters)"


def test_a_comparison_gives_its_verdict(key):
    model, arms = bandit(0, 1, 2, 3), pj.policies.Deterministic([[0], [1], [2], [3]])
    for arm, words in enumerate(["value is lower", "includes zero", "value is higher"]):
        assert words in pj.certify(model, arms[arm], key, 200, baseline=arms[1]).summary()
    assert "for 2, and a lower one for 1." in pj.certify(model, arms, key, 200, baseline=arms[1]).summary()
    assert "baseline" not in pj.certify(model, arms[0], key, 200).summary()


def test_a_race_lists_feasible_rules_before_cheaper_ones(key):
    model = pj.Simulator(lambda u: 0, lambda s, staff, u: (s, staff + u, {"served": staff + u}), 0.0, cost=True)
    rules = pj.policies.Function(lambda staff, state: staff, np.arange(0.0, 60, 10), batch_ndim=1)
    enough = pj.measures.Mean("served").at_least(25)
    table = pj.select(model, rules, key, 1.0, subject_to=enough, method=pj.bounds.Normal(), horizon=1).table()
    assert table["staff"].tolist() == [30, 40, 50, 0, 10, 20]


def test_records_without_a_column_for_chance_say_how_to_add_one():
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, u[0] * u[1]), noise=2)
    with pytest.raises(ValueError, match="add a column of uniform numbers"):
        pj.evaluate(model, lambda state: 0, pj.Scenarios.recorded([[3, 9], [0, 5]]))


def test_student_draws_have_their_law(key):
    degrees = np.array([1, 2, 30, 10**7], np.int32)
    draws = np.asarray(jax.jit(student_t)(key, np.tile(degrees, (20_000, 1))))
    assert min(stats.kstest(draws[:, i], stats.t(degree).cdf).pvalue for i, degree in enumerate(degrees)) > 1e-4


@pytest.mark.slow
def test_psrl_gains_by_learning_that_rewards_are_certain(key):
    agents = {"learnt": pj.agents.PSRL(), "widest": pj.agents.PSRL(0.5)}
    result = pj.explore(pj.domains.river_swim(), agents, key, episodes=300, episode_length=20, runs=8, checkpoints=1)
    assert result["learnt"].regret.sum() < result["widest"].regret.sum() / 2
