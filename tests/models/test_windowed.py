import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import assert_agrees, problem, random_policies

import pacjax as pj
from pacjax._search.doubling import suits_doubling, value_by_doubling
from pacjax.policies import Controller, Deterministic, Function, Profile, Softmax, Tabular

TASK = problem(discount=1.0)
TABLES = random_policies(3)


def window_values(task, tables, steps, warm_up):
    return (task.values(tables, warm_up + steps) - task.values(tables, warm_up)) / steps


def best_q(task, steps, warm_up, mask=True, sign=1):
    moves, rewards = task.kernel()
    values = np.zeros(len(rewards))
    for t in reversed(range(warm_up + steps)):
        q = np.where(mask, sign * rewards * (t >= warm_up) / steps + moves @ values, -np.inf)
        values = q.max(-1)
    return sign * q


def clock(**options):
    """Step t pays t plus the action times the noise, and reports the square of t."""
    return pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, t + action * u, {"square": t * t}), **options)


def idle(t):
    return 0.0


def test_returns_and_metrics_are_means_over_the_window(key):
    model = pj.Windowed(clock(discount=0.5), steps=5, warm_up=3)
    paths = pj.rollout(model, lambda t: 1.0, pj.Scenarios(key, 4, horizon=11))
    np.testing.assert_allclose(paths.returns, np.asarray(paths.rewards)[:, 3:8].mean(1), rtol=1e-6)
    np.testing.assert_allclose(paths.metric_totals["square"], np.mean(np.arange(3, 8) ** 2), rtol=1e-6)
    result = pj.evaluate(model, lambda t: 1.0, pj.Scenarios(key, 4))
    assert result.horizon == 8
    assert "reward a step in steps 3 to 7" in result.summary()
    np.testing.assert_allclose(result.value, paths.returns.mean(), rtol=1e-6)
    np.testing.assert_allclose(result.metrics["square"].value, 27, rtol=1e-6)


def test_a_short_horizon_is_an_error_in_every_verb(key):
    model = pj.Windowed(TASK.model(), steps=5, warm_up=3)
    policies = Tabular(TABLES)
    short = pj.Scenarios(key, 4, horizon=5)
    for call in (
        lambda: pj.evaluate(model, policies, short),
        lambda: pj.rollout(model, policies, short),
        lambda: pj.exact_value(model, policies, 5),
        lambda: pj.solve(model, 5),
        lambda: pj.certify(model, policies, key, 100, horizon=5),
        lambda: pj.select(model, policies, key, 0.1, horizon=5),
        lambda: pj.plan(model, policies, 0.1, horizon=5),
        lambda: pj.error_curve(model, policies, key, horizon=5),
    ):
        with pytest.raises(ValueError, match="needs a horizon of 8, not 5"):
            call()


def test_what_has_no_mean_over_the_window_is_refused(key):
    with pytest.raises(ValueError, match="ends after 8 steps, but the model's time limit is 7"):
        pj.Windowed(clock(time_limit=7), 5, 3)
    assert pj.Windowed(clock(time_limit=9), 5, 3).time_limit == 8
    with pytest.raises(ValueError, match="too short"):
        pj.evaluate(pj.Windowed(clock(), 5, 3), idle, pj.Scenarios.recorded(np.zeros((2, 7))))
    with pytest.raises(TypeError, match="already"):
        pj.AverageReward(pj.Windowed(clock(), 5))
    with pytest.raises(TypeError, match="already"):
        pj.Windowed(pj.AverageReward(clock()), 5)
    with pytest.raises(ValueError, match="steps must be between 1"):
        pj.Windowed(clock(), 0)
    with pytest.raises(ValueError, match="warm_up must be between 0"):
        pj.Windowed(clock(), 5, -1)
    with pytest.raises(ValueError, match="needs a horizon of 8, not 5"):
        pj.explore(pj.Windowed(TASK.model().with_discount(0.5), 5, 3), pj.RandomWalk(), key, episode_length=5)


ENDED = "0 once an episode has ended"


def stopping(last):
    """Pays 1 a step, and ends with step `last`."""
    return pj.Simulator(
        lambda u: 0, lambda t, action, u: (t + 1, 1.0, t >= last, {"t": t}), 0.5, reward_range=(1, 1), num_actions=1
    )


def test_steps_after_the_end_count_as_zero_and_results_say_so(key):
    result = pj.evaluate(pj.Windowed(stopping(4), 5, 3), lambda t: 0, pj.Scenarios(key, 2))
    assert result.value == pytest.approx(2 / 5)
    assert result.metrics["t"].value == pytest.approx((3 + 4) / 5)
    assert ENDED in result.summary()
    for endless in clock(), pj.domains.inventory(), pj.domains.queue_admission(), TASK.model():
        assert ENDED not in pj.Windowed(endless, 5).objective.quantity
    steered = pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, action["pay"], action["stop"]))
    assert ENDED in pj.Windowed(steered, 5).objective.quantity


@pytest.mark.slow
@pytest.mark.parametrize(("last", "wanted"), [(1, 0), (4, 0.4), (100, 1)])
def test_certificates_allow_for_the_zeros_after_an_end(key, last, wanted):
    """The declared range of a reward leaves 0 out."""
    model = pj.Windowed(stopping(last), 5, 3)
    certificate = pj.certify(model, lambda t: 0, key, 1000)
    assert wanted - 0.02 < certificate.lower <= wanted <= certificate.upper < wanted + 0.02
    assert ENDED in certificate.summary()


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "warm_up"), [(5, 3), (300, 40)])
def test_every_verb_means_the_same_by_an_end(key, steps, warm_up):
    task = problem(discount=1.0, ends=0.1 if steps == 5 else 0.02)
    model = pj.Windowed(task.model(), steps, warm_up)
    policies = Tabular(TABLES)
    wanted = window_values(task, TABLES, steps, warm_up)
    assert (np.abs(wanted - window_values(TASK, TABLES, steps, warm_up)) > 1e-3).any()
    np.testing.assert_allclose(pj.exact_value(model, policies), wanted, atol=1e-6)
    np.testing.assert_allclose(value_by_doubling(model, policies, steps + warm_up), wanted, atol=1e-5)
    assert_agrees(pj.evaluate(model, policies, pj.Scenarios(key, 2000)), wanted)
    solution = pj.solve(model)
    np.testing.assert_allclose(solution.q, best_q(task, steps, warm_up), atol=1e-5)
    certificate = pj.certify(model, policies, key, 2000)
    assert ((certificate.lower <= wanted) & (wanted <= certificate.upper)).all()
    selection = pj.select(model, policies, key, 0.05)
    assert wanted[selection.index] >= wanted.max() - 0.05
    assert all(ENDED in result.summary() for result in (solution, certificate, selection))


@pytest.mark.slow
@pytest.mark.parametrize("ends", [0, 0.1])
def test_explore_scores_the_window_and_learns_with_the_discount(key, ends, tmp_path):
    task = problem(discount=1.0, ends=ends)
    inner = task.model().with_discount(0.8)
    model = pj.Windowed(inner, 5, 3)
    agent = pj.RMax(m=2, q_max=20.0)
    result = pj.explore(model, agent, key, episodes=20, runs=64, checkpoints=2)
    plain = pj.explore(inner, agent, key, episodes=20, episode_length=8, runs=64, checkpoints=2)
    for name in "q", "cost", "steps":
        np.testing.assert_allclose(getattr(result, name), getattr(plain, name), rtol=1e-5)
    greedy = window_values(task, np.asarray(result.policy.probabilities), 5, 3)
    np.testing.assert_allclose(result.greedy_value[:, -1], greedy, atol=1e-5)
    assert result.optimal_value == result.optimal_return == pytest.approx(float(pj.solve(model).value), abs=1e-6)
    assert "reward a step in steps 3 to 7" in result.summary()
    pj.save(result, tmp_path / "result.npz")
    assert pj.load(tmp_path / "result.npz").summary() == result.summary()


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "warm_up", "last"), [(5, 3, 100), (5, 3, 4), (3000, 1000, 10**6)])
def test_explored_returns_are_means_over_the_window(key, steps, warm_up, last):
    counting = pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, t, t >= last), 0.5, observe=lambda t: 0)
    model = pj.Windowed(counting, steps, warm_up)
    result = pj.explore(model, pj.RandomWalk(), key, episodes=2, runs=2, agents=2, num_states=1, num_actions=2)
    counted = np.arange(warm_up, warm_up + steps)
    np.testing.assert_allclose(result.returns, (counted * (counted <= last)).mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("steps", "warm_up"),
    [(5, 3), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(1, 0), (1, 1), (1000, 300)])],
)
def test_exact_values_and_the_optimum(steps, warm_up):
    model = pj.Windowed(TASK.model().with_discount(0.5), steps, warm_up)
    wanted = window_values(TASK, TABLES, steps, warm_up)
    np.testing.assert_allclose(pj.exact_value(model, Tabular(TABLES)), wanted, atol=1e-6)
    np.testing.assert_allclose(pj.exact_value(model, Tabular(TABLES), 2000), wanted, atol=1e-6)
    solution = pj.solve(model)
    np.testing.assert_allclose(solution.q, best_q(TASK, steps, warm_up), atol=1e-5)
    np.testing.assert_allclose(pj.exact_value(model, solution.policy), solution.value, atol=1e-5)
    assert (
        f"reward in step {warm_up}," if steps == 1 else f"reward a step in steps {warm_up} to"
    ) in solution.summary()


@pytest.mark.slow
def test_the_optimum_of_costs_keeps_to_the_mask_in_the_warm_up(x64):
    mask = np.random.default_rng(0).random((7, 3)) < 0.6
    mask[:, 1] |= ~mask.any(1)
    moves, costs = TASK.kernel()
    solution = pj.solve(pj.Windowed(pj.MDP(moves, costs, 0.9, mask=mask, cost=True), 4, 6))
    np.testing.assert_allclose(solution.q, best_q(TASK, 4, 6, mask, sign=-1), atol=1e-6)
    assert mask[np.arange(7), solution.policy.stages.actions].all()


@pytest.mark.slow
def test_rewards_that_cancel_matter_only_in_the_window():
    moves = np.eye(4)[[1, 2, 3, 3], None]
    line = pj.MDP(moves, [1e9, -1e9, 1.0, 1.0], initial=[1, 0, 0, 0])
    assert pj.solve(pj.Windowed(line, 2, 2)).value == 1
    with pytest.raises(ValueError, match="cancel"):
        pj.solve(pj.Windowed(line, 4))


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "warm_up"), [(40, 25), (300, 270)])
def test_gradients_of_exact_values(steps, warm_up):
    model = pj.Windowed(TASK.model(), steps, warm_up)
    logits = np.log(TABLES[0])
    direction = np.random.default_rng(2).normal(size=logits.shape)
    moved = [np.exp(logits + h * direction) for h in (-1e-5, 1e-5)]
    below, above = window_values(TASK, [x / x.sum(-1, keepdims=True) for x in moved], steps, warm_up)
    assert suits_doubling(model, Softmax(logits))
    for value_of in pj.exact_value, lambda model, policy: value_by_doubling(model, policy, model.time_limit):
        value, gradient = jax.value_and_grad(lambda x, f=value_of: f(model, Softmax(x)))(jnp.asarray(logits))
        assert value == pytest.approx((above + below) / 2, rel=1e-4)
        assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-5, rel=1e-3)


@pytest.mark.slow
def test_hidden_states_and_games(key):
    always = Deterministic([[0, 0, 0], [1, 1, 1]])
    listener = Controller([0, 2, 1], [[1, 2], [0, 0], [0, 0]])
    fishery = pj.domains.fishery(discount=1.0)
    for plain, policies in (pj.domains.tiger(discount=1.0), listener), (fishery, Profile(always, always)):
        model = pj.Windowed(plain, 5, 3)
        sums = pj.exact_value(plain, policies, 8) - pj.exact_value(plain, policies, 3)
        np.testing.assert_allclose(pj.exact_value(model, policies), sums / 5, rtol=1e-5, atol=1e-6)
        assert_agrees(pj.evaluate(model, policies, pj.Scenarios(key, 2000)), sums / 5)
    nash = pj.certify_nash(model, policies, key, 2000, index=(0, 0))
    gain = max(0, sums[1, 0, 0] - sums[0, 0, 0], sums[0, 1, 1] - sums[0, 0, 1]) / 5
    assert nash.lower.max() <= gain <= nash.upper.max()


@pytest.mark.slow
def test_guarantees_need_no_mixing(key):
    """Two closed classes never mix, and the gain is not the mean over the window."""
    task = dataclasses.replace(TASK, next_state=np.where(np.arange(7)[:, None, None] < 3, TASK.next_state % 3, 6))
    model = pj.Windowed(task.model(), 6, 2)
    policies = Tabular(TABLES)
    wanted = window_values(task, TABLES, 6, 2)
    certificates = jax.vmap(lambda key: pj.certify(model, policies, key, 300, 0.1))(jax.random.split(key, 100))
    covers = (certificates.lower <= wanted[None]) & (wanted[None] <= certificates.upper)
    assert covers.all(1).mean() >= 0.9
    assert (certificates.upper - certificates.lower).max() < 0.6
    assert wanted[pj.select(model, policies, key, 0.02).index] >= wanted.max() - 0.02
    assert pj.horizon_for(model, 0.1) == 8
    assert "of 8 steps" in pj.plan(model, policies, 0.1).description
    np.testing.assert_allclose(pj.error_curve(model, policies, key, [4], 2).value, wanted, atol=1e-6)
    scenarios = pj.Scenarios(key, 300)
    assert pj.identify(model, policies, scenarios, pj.returns(model, policies[2], scenarios)).index == 2


@pytest.mark.slow
@pytest.mark.parametrize("declared", ["reward_range", "return_range"])
def test_a_simulator_is_certified_from_the_range_of_one_reward(key, declared):
    late = pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, u * (t >= 4)), 0.0, **{declared: (0, 1)})
    certificate = pj.certify(pj.Windowed(late, 4, 2), idle, key, 2000)
    assert 0.23 < certificate.lower < 0.25 < certificate.upper < 0.27
    assert "steps 2 to 5" in certificate.summary()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["Exact", "ScoreFunction", "CrossEntropy"])
def test_search_aims_at_the_window(key, method):
    """Staying pays 1. Leaving pays 2 from step 20 on, which only the window makes worth it."""
    onward = np.minimum(np.arange(21) + 1, 20)
    moves = np.eye(21)[np.stack([np.where(np.arange(21) == 0, 0, onward), onward], 1)]
    rewards = np.zeros((21, 2))
    rewards[0, 0], rewards[20] = 1, 2
    model = pj.Windowed(pj.MDP(moves, rewards, 0.5, initial=np.eye(21)[0]), 4, 32)
    found = pj.search(model, Softmax(np.zeros((21, 2))), key, method=getattr(pj.methods, method)(), steps=30)
    assert found.held_out_value == pytest.approx(2, abs=0.02)
    assert found.training_value == pytest.approx(2, abs=0.02)


@pytest.mark.slow
def test_pathwise_search_and_records(key):
    target = pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, (action - t) ** 2), cost=True)
    model = pj.Windowed(target, 3, 2)
    rule = Function(lambda level, t: level, 0.0)
    found = pj.search(model, rule, key, method=pj.methods.Pathwise(optax.sgd(0.2)), steps=60)
    assert found.policy.parameters == pytest.approx(3, abs=0.05)
    history = np.random.default_rng(0).random((3, 9))
    replayed = pj.returns(pj.Windowed(clock(), 5, 3), lambda t: 1.0, pj.Scenarios.recorded(history))
    np.testing.assert_allclose(replayed, 5 + history[:, 3:8].mean(1), rtol=1e-6)


def test_it_is_saved_with_its_window(tmp_path):
    model = pj.Windowed(TASK.model(), 5, 3)
    pj.save(model, tmp_path / "model.npz")
    loaded = pj.load(tmp_path / "model.npz")
    assert (loaded.steps, loaded.warm_up) == (5, 3)
    pj.save(pj.solve(loaded), tmp_path / "solution.npz")
    assert pj.load(tmp_path / "solution.npz").summary() == pj.solve(model).summary()
