"""A user's own model, from public names alone, in every verb."""

import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees

import pacjax as pj
from pacjax.policies import Deterministic, Function, Softmax


class Machine(pj.AbstractModel):
    """It earns 1 while it works, and breaks with probability `wear`. A repair costs a half."""

    wear: jnp.ndarray
    discount: float = 0.8
    draws = 1
    num_actions = 2

    def init(self, noise):
        return 0

    def step(self, broken, repair, noise):
        breaks = pj.inverse_cdf.uniform(noise[0]) < self.wear
        after = jnp.where(repair == 1, 0, broken | breaks)
        return pj.Step(after, 1 - broken - 0.5 * repair)

    def reward_bounds(self):
        return pj.RewardBounds((-0.5, 1))


class TabledMachine(Machine):
    def reward_bounds(self):
        return None

    def tables(self):
        moves = jnp.array([[[1 - self.wear, self.wear], [1, 0]], [[0, 1], [1, 0]]])
        return pj.MDP(moves, [[1, 0.5], [0, -0.5]], discount=0.1)


MACHINE = Machine(jnp.asarray(0.25))
TABLED = TabledMachine(jnp.asarray(0.25))
RULES = Deterministic([[0, 0], [0, 1], [1, 1]])
VALUES = np.array([1 / 0.4, 0.9 / 0.24, 0.5 / 0.2])  # never repair, repair when broken, always repair


def test_it_is_simulated_and_certified(key):
    assert_agrees(pj.evaluate(MACHINE, RULES, pj.Scenarios(key, 4000)), VALUES)
    certificate = pj.certify(MACHINE, RULES, key, 4000)
    assert (certificate.lower <= VALUES).all() and (certificate.upper >= VALUES).all() and certificate.epsilon < 0.2
    assert pj.horizon_for(MACHINE, 0.1) == 21


@pytest.mark.slow
def test_it_is_raced_searched_and_saved(key, tmp_path):
    assert pj.select(MACHINE, RULES, key, epsilon=0.5).index == 1
    found = pj.search(MACHINE, Softmax(jnp.zeros((2, 2))), key, steps=40)
    assert found.certificate.lower > 3.5
    pj.save(MACHINE, tmp_path / "machine.npz")
    assert pj.load(tmp_path / "machine.npz", like=Machine(jnp.asarray(0.9))).wear == 0.25


@pytest.mark.slow
def test_it_has_curves_plans_and_explorations(key):
    assert pj.error_curve(MACHINE, RULES, key, [16, 256], 8).slope < -0.2
    assert pj.plan(MACHINE, RULES, 0.5)["Hoeffding"] > 500
    agent = pj.MedianPAC(32, 1, 5.0, 0.01)
    assert pj.explore(MACHINE, agent, key, 10, 50, 8, num_states=2).q.mean(0).argmax(-1).tolist() == [0, 1]
    assert pj.explore(TABLED, agent, key, 10, 50, 8).optimal_value == pytest.approx(VALUES[1], rel=1e-3)


def test_its_tables_give_exact_values_under_its_own_discount(key):
    np.testing.assert_allclose(pj.exact_value(TABLED, RULES), VALUES, rtol=1e-5)
    assert pj.solve(TABLED).policy.actions.tolist() == [0, 1]
    certificate = pj.certify(TABLED, RULES, key, 4000)
    assert (certificate.lower <= VALUES).all() and (certificate.upper >= VALUES).all()
    assert "its tables describe its steps" in certificate.assumptions


def test_a_verb_names_the_answer_that_is_missing(key):
    class Silent(Machine):
        def reward_bounds(self):
            return None

    with pytest.raises(TypeError, match=r"tables\(\) gives None"):
        pj.exact_value(MACHINE, RULES)
    with pytest.raises(ValueError, match="reward_bounds"):
        pj.certify(Silent(MACHINE.wear), RULES, key)
    with pytest.raises(ValueError, match="out of range"):
        pj.evaluate(MACHINE, Function(lambda broken: 2), pj.Scenarios(key, 2, 2))


def test_its_own_weights_are_simulated_and_never_certified(key):
    class Hyperbolic(TabledMachine):
        def weights(self, t, horizon):
            return 1 / (1.0 + t)

    model = Hyperbolic(MACHINE.wear)
    assert pj.evaluate(model, RULES[2], pj.Scenarios(key, 2, 3)).value == pytest.approx(0.5 * 11 / 6)
    for verb in pj.exact_value, lambda *job: pj.certify(*job, key):
        with pytest.raises(TypeError, match="overrides weights"):
            verb(model, RULES)


def test_a_subclass_of_a_built_in_model_is_what_it_does(key):
    class Taxed(pj.MDP):
        def step(self, state, action, noise):
            step = super().step(state, action, noise)
            return step._replace(reward=step.reward - 1)

    class Short(pj.MDP):
        time_limit = 3

    # Enough policies and outcomes for the form that shares draws, which knows only the tables.
    taxed = Taxed.from_successors(np.zeros((1, 1, 64), int), np.full((1, 1, 64), 1 / 64), 3.0, 0.5)
    crowd = Deterministic(np.zeros((100, 1), int))
    np.testing.assert_allclose(pj.evaluate(taxed, crowd, pj.Scenarios(key, 2)).value, 4)
    for refused in pj.solve, pj.InducedChain, lambda model: pj.POMDP.from_mdp(model, [[1]]):
        with pytest.raises(TypeError, match="tables"):
            refused(taxed)
    assert pj.exact_value(Short([[[1]]], 1.0, 1.0), crowd[0]) == 3
