"""The quantities of Jain and Varaiya, and the planner."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import problem, random_policies

import pacjax as pj
from pacjax import theory
from pacjax.policies import Mixture, Tabular

TASK, TABLES = problem(), random_policies(30)
MODEL, POLICIES = TASK.model(), Tabular(TABLES)
CHAINS = np.einsum("psa,sat->pst", TABLES, TASK.kernel()[0])


def test_the_theorems_as_printed():
    # 0.5^(T + 1) / 0.5 <= 0.05 first holds at T = 5, so alpha = 0.1 / 12.
    given = {"discount": 0.5, "reward_bound": 1, "dimension": 3, "growth": 2}
    first = 64 * 120**2 * (np.log(80) + 6 * (np.log(32 * np.e * 120) + 5 * np.log(2)))
    second = 64 * 120**2 * (np.log(80) + 30 * (np.log(32 * np.e * 120) + np.log(10)))
    assert theory.theorem_1_as_printed(0.1, 0.05, **given) == pytest.approx(first)
    assert theory.theorem_2_as_printed(0.1, 0.05, **given) == pytest.approx(second)
    assert theory.covering_bound(0.5, 2, 3) == pytest.approx((12 * np.e * np.log(12 * np.e)) ** 2)
    assert theory.covering_bound(0.5, 10**6, 3) == np.inf


def test_a_time_limit_shortens_the_theorems_horizon():
    given = {"reward_bound": 1, "dimension": 3, "growth": 2}
    three_steps = 64 * 60**2 * (np.log(80) + 6 * (np.log(32 * np.e * 60) + 2 * np.log(2)))
    for discount in 0.5, 1:
        size = theory.theorem_1_as_printed(0.1, 0.05, discount=discount, time_limit=3, **given)
        assert size == pytest.approx(three_steps)
    with pytest.raises(ValueError, match="time_limit"):
        theory.theorem_2_as_printed(0.1, 0.05, discount=1, **given)
    assert theory.growth_constant(MODEL.with_time_limit(3)) == theory.growth_constant(MODEL)


def test_rotations_of_a_random_pattern_fit_any_small_sample(key):
    """The counterexample to Theorem 1: the dimension and K do not grow with the ring, but the error stays at 1/2."""
    pattern = np.random.default_rng(0).integers(2, size=2**14)
    model = pj.Simulator(
        lambda u: pj.inverse_cdf.integer(u, 2**14),
        lambda x, turn, u: (x, jnp.asarray(pattern)[(x + turn) % 2**14]),
    )
    turns = pj.policies.Function(lambda turn, x: turn, np.arange(2**14), batch_ndim=1)
    assert pj.evaluate(model, turns, pj.Scenarios(key, 10, 1)).value.max() == pytest.approx(1)


def test_the_growth_constant():
    start = TASK.initial
    assert theory.growth_constant(MODEL) == pytest.approx((start @ TASK.kernel()[0].max(1) / start).max(), rel=1e-5)
    assert theory.growth_constant(MODEL, POLICIES) == pytest.approx((start @ CHAINS / start).max(), rel=1e-5)
    assert theory.growth_constant(pj.domains.river_swim()) == np.inf


def test_distances_and_nets():
    between_chains = np.abs(CHAINS[:, None] - CHAINS).sum(-1) @ TASK.initial
    between_tables = np.abs(TABLES[:, None] - TABLES).mean(-1) @ TASK.initial
    np.testing.assert_allclose(theory.kernel_distance(MODEL, POLICIES, POLICIES), between_chains, atol=1e-6)
    np.testing.assert_allclose(theory.policy_distance(MODEL, POLICIES[0], POLICIES), between_tables[0], atol=1e-6)
    net = theory.epsilon_net(MODEL, POLICIES, 0.4)
    assert 1 < len(net) < 30 and between_chains[net].min(0).max() <= 0.4
    assert (between_chains[np.ix_(net, net)] + np.eye(len(net))).min() > 0.4


def test_convex_dimension():
    assert theory.convex_dimension(MODEL, POLICIES) == 7 * 2
    assert theory.convex_dimension(MODEL, Tabular([TABLES[0], TABLES[1], TABLES[:2].mean(0)])) == 1
    blind = pj.MDP(np.full((7, 3, 7), 1 / 7), 0.0)
    assert theory.convex_dimension(blind, Mixture(POLICIES[:3], [1, 0, 0]), induced=True) == 0


@pytest.mark.slow
def test_the_planner_predicts_what_certify_needs_and_overlays_a_curve(key, tmp_path):
    mixtures = Mixture(POLICIES[:3], pj.policies.simplex_grid(3, 2))
    std = float(pj.evaluate(MODEL, mixtures, pj.Scenarios(key, 2500)).stderr.max()) * 50
    plan = pj.plan(MODEL, mixtures, 0.2, std=std)
    assert list(plan.n) == sorted(plan.n) and plan.standing[-1] == "not a guarantee"
    for method in pj.bounds.Betting(), pj.bounds.Hoeffding():
        # When betting stops varies by a tenth from key to key, and the plan errs on the safe side by a quarter.
        used = [pj.certify(MODEL, mixtures, own, epsilon=0.2, method=method).n for own in jax.random.split(key, 8)]
        assert np.mean(used) == pytest.approx(plan[method.name], rel=1 / 3)
    assert plan.radius(plan.bounds[-1], plan.n[-1]) == pytest.approx(0.2, rel=0.01)
    ax = plan.plot(pj.error_curve(MODEL, mixtures, key, [16, 64], 4).plot())
    assert len(ax.lines) == 1 + len(plan.bounds) and ax.lines[-1].get_xdata()[-1] == pytest.approx(64)
    plan.save_table(tmp_path / "plan.json")
    assert "Hoeffding" in (tmp_path / "plan.json").read_text()


@pytest.mark.slow
def test_searching_pushes_an_error_curve_toward_the_whole_class(key):
    corners, grid = (Mixture(POLICIES[:3], pj.policies.simplex_grid(3, steps)) for steps in (1, 20))
    plain, dense = (pj.error_curve(MODEL, batch, key, [16, 64], 4).sup_error for batch in (corners, grid))
    searched = pj.error_curve(MODEL, corners, key, [16, 64], 4, search_rounds=10)
    assert (searched.sup_error >= plain).all() and "search" in str(searched)
    assert plain.mean() < 0.9 * dense.mean() < searched.sup_error.mean() < 1.3 * dense.mean()
