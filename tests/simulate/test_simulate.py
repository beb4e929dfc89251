import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, assert_refused, problem, random_policies

import pacjax as pj
from pacjax._base import progress, schedule
from pacjax._simulate import shapes, tiling
from pacjax._simulate.lanes import Keep
from pacjax._simulate.load import Load, traits_of
from pacjax._simulate.stragglers import Packing
from pacjax.policies import Categorical, Deterministic, Function, Softmax, Tabular


@pytest.mark.parametrize("one_uniform", [False, True])
@pytest.mark.parametrize("ends", [0, 0.1])
def test_trajectories_match_a_naive_inverse_cdf(key, ends, one_uniform, x64):
    case, policies, scenarios = problem(ends=ends), random_policies(3), pj.Scenarios(key, 9, 23 if ends else 29)
    model = pj.InducedChain(case.model()) if one_uniform else case.model()
    steps = jax.device_get(pj.rollout(model, Tabular(policies), scenarios))
    action_bits, move_bits = (np.asarray(bits)[..., 0] for bits in scenarios.noise())
    assert (steps.states[:, :, 0] == steps.states[0, :, 0]).all()
    for m, i in np.ndindex(3, 9):
        states, actions, rewards = case.episode(
            policies[m], steps.states[m, i, 0], action_bits[i], move_bits[i], one_uniform
        )
        length = len(actions)
        assert steps.alive[m, i].sum() == length
        np.testing.assert_array_equal(steps.states[m, i], states + states[-1:] * (scenarios.horizon - length))
        np.testing.assert_array_equal(steps.actions[m, i, :length], actions)
        assert steps.returns[m, i] == pytest.approx(0.9 ** np.arange(length) @ rewards, abs=1e-12 if x64 else 1e-5)
    np.testing.assert_allclose(pj.returns(model, Tabular(policies), scenarios), steps.returns, atol=1e-5)


@pytest.mark.parametrize("common", [True, False])
@pytest.mark.parametrize("view", [lambda model: model, pj.InducedChain])
def test_estimates_agree_with_linear_algebra(key, view, common):
    case, policies = problem(ends=0.05), random_policies(20)
    result = pj.evaluate(view(case.model()), Tabular(policies), pj.Scenarios(key, 20_000, 30, common=common))
    assert_agrees(result, case.values(policies, 30))


def test_equal_policies_differ_only_under_independent_noise(key):
    twins = Tabular(random_policies(1).repeat(2, 0))
    common, apart = (pj.returns(problem().model(), twins, pj.Scenarios(key, 4000, 9, common=c)) for c in (True, False))
    np.testing.assert_array_equal(*common)
    assert abs(np.corrcoef(apart)[0, 1]) < 4.5 / np.sqrt(4000)


def test_more_scenarios_steps_or_policies_change_no_trajectory(key):
    model, policies = problem().model(), Tabular(random_policies(6))
    large = pj.rollout(model, policies, pj.Scenarios(key, 70, 41)).states
    np.testing.assert_array_equal(pj.rollout(model, policies[4], pj.Scenarios(key, 11, 5)).states, large[4, :11, :6])


@pytest.mark.parametrize("common", [True, False])
def test_tiles_change_no_return(key, tiny_tiles, common):
    policies = Tabular(random_policies(10)).reshape(2, 5)
    job = problem(ends=0.1).model(), policies, pj.Scenarios(key, 101, 37, common=common)
    table = np.asarray(pj.returns(*job))
    with tiny_tiles():
        np.testing.assert_allclose(pj.returns(*job), table, atol=2e-6)
        result = pj.evaluate(*job)
    np.testing.assert_allclose(result.value, table.mean(-1), atol=1e-6)
    np.testing.assert_allclose(result.stderr, table.std(-1, ddof=1) / np.sqrt(101), rtol=1e-5)


def test_threads_give_what_one_program_does(key, x64):
    job = problem().model(), Tabular(random_policies(77)), pj.Scenarios(key, 3001, 30)
    table = pj.returns(*job)
    assert table.dtype == (np.float64 if x64 else np.float32)
    np.testing.assert_allclose(jax.jit(pj.returns)(*job), table, atol=2e-6)
    np.testing.assert_allclose(jax.jit(lambda: pj.evaluate(*job))().value, pj.evaluate(*job).value, atol=2e-6)


def test_a_crowd_that_shares_outcomes_walks_the_same_paths(key):
    model, policies = problem(5, 2, 40, ends=0.05).model(), Tabular(random_policies(500, 5, 2))
    for_crowd = model._specialise(policies).for_crowd
    assert for_crowd(500) is not None or jax.default_backend() != "cpu"
    assert for_crowd(3) is None
    scenarios = pj.Scenarios(key, 20, 12)
    np.testing.assert_allclose(
        pj.returns(model, policies, scenarios)[:3], pj.returns(model, policies[:3], scenarios), atol=2e-6
    )


def test_vmap_over_keys_and_models(key):
    case, policies, keys = problem(ends=0.1), Tabular(random_policies(3)), jax.random.split(key, 2)

    def value(key, probability):
        model = pj.MDP.from_successors(case.next_state, probability, case.rewards, terminal=case.terminal)
        return pj.evaluate(model, policies, pj.Scenarios(key, 40, 30)).value

    tables = np.float32([case.probability, problem(seed=5).probability])
    np.testing.assert_allclose(
        jax.vmap(value)(keys, tables), [value(*x) for x in zip(keys, tables, strict=True)], atol=1e-5
    )


def test_new_values_compile_nothing_and_keep_no_arrays(compilations):
    def call(seed, n):
        model = problem(seed=seed, discount=0.5 + seed / 10, ends=0.1).model()
        policies = Tabular(random_policies(40, seed=seed))
        pj.evaluate(model, policies, pj.Scenarios(jax.random.key(seed), n, 50))
        pj.exact_value(model, policies), pj.solve(model)

    call(0, 10), call(0, 5000)
    arrays = len(jax.live_arrays())
    compilations.clear()
    for seed in 1, 2:
        call(seed, 10), call(seed, 5000)
    assert not compilations
    assert len(jax.live_arrays()) <= arrays


@pytest.mark.parametrize(("reward", "discount", "value"), [(0, 0.9, 0), (3, 0, 3), (2, 1, 14), (1, 0.5, 2 - 2**-6)])
def test_one_state_one_policy_one_scenario(key, reward, discount, value):
    model = pj.MDP([[[1]]], [reward], discount)
    result = pj.evaluate(model, Tabular([[1]]), pj.Scenarios(key, 1, 7))
    assert result.value == value == pj.exact_value(model, Tabular([[1]]), 7)
    assert result.stderr == np.inf
    assert pj.evaluate(model, Tabular([[1]]), pj.Scenarios(key, 3, 7)).stderr == 0


def test_float32_sums_stay_accurate_over_many_steps(key):
    model, policy = pj.MDP([[[1]]], [0.1], 1), Deterministic([0])
    assert pj.evaluate(model, policy, pj.Scenarios(key, 2, 100_000)).value == pytest.approx(10_000, rel=1e-6)


@pytest.mark.slow
def test_float32_sums_stay_accurate_over_a_billion_scenarios(key):
    policy = Deterministic([0])
    coin = pj.MDP.from_successors([[[0, 0]]], [[[0.5, 0.5]]], [[[1000.0, 1001.0]]])
    result = pj.evaluate(coin, policy, pj.Scenarios(key, 10**9, 1), progress=False)
    assert result.value == pytest.approx(1000.5, abs=1.5e-4)
    assert result.stderr == pytest.approx(0.5 / 10**4.5, rel=1e-3)


@pytest.mark.parametrize("policies", [1, 300, 10_000, 10**6])
@pytest.mark.parametrize("n", [1, 1000, 10**5, 2**31 - 1])
@pytest.mark.parametrize("streams", [0, 2, 64])
def test_tilings_cover_the_job_in_bounded_memory(policies, n, streams):
    lane = traits_of(problem().model(), Tabular(random_policies(1)), Keep.NOTHING)._replace(policy_bytes=16_000)
    load = Load(lane, repetitions=1, policies=policies, n=n, steps=100, common=True)
    shape = shapes.fitted(load)
    plan = tiling.cover(load, shape, streams, summary_size=1)
    _, groups, spans = plan.counts
    assert policies <= groups * shape.policies < policies + shape.policies
    assert n <= spans * plan.tiles * shape.scenarios < min(1.3 * n + 8, 2**32)
    assert shape.strip * shape.scenarios <= 1.3 * shapes.budget().lanes
    assert policies * spans <= 2**22


def test_long_calls_show_progress_unless_told_not_to(key, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    for module in schedule, tiling:
        monkeypatch.setattr(module, "call_work", lambda: 2**20)
    job = problem().model(), Tabular(random_policies(50)), pj.Scenarios(key, 100_000, 10)
    pj.evaluate(*job, progress=False)
    assert capsys.readouterr().err == ""
    pj.evaluate(*job)
    assert "%|" in capsys.readouterr().err


def test_pathwise_gradient_of_a_smooth_simulator(key):
    model = pj.Simulator(lambda u: 1.0, lambda x, a, u: (x + a, -(x**2), x > 5), 0.9)
    t = np.arange(1, 20)
    value = lambda gain: pj.evaluate(model, Function(lambda g, x: -g * x, gain), pj.Scenarios(key, 3, 20)).value  # noqa: E731
    assert jax.grad(value)(0.3) == pytest.approx(0.9**t @ (2 * t * 0.7 ** (2 * t - 1)), rel=1e-5)


def test_a_large_call_inside_vmap_through_a_closure(key):
    def value(size):
        model = pj.Simulator(lambda u: 0, lambda x, a, u: (x, size * u), 1.0)
        return pj.evaluate(model, lambda x: 0, pj.Scenarios(key, 50_000, 100)).value

    np.testing.assert_allclose(jax.vmap(value)(jnp.array([1.0, 4.0])), [50, 200], rtol=2e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_the_zero_gradient_of_a_discrete_draw_is_refused(key, wrap):
    scenarios, walk = pj.Scenarios(key, 4, 5), pj.Simulator(lambda u: 0.0, lambda x, a, u: (x + a, x))
    for value in (
        lambda w: pj.evaluate(problem().model(), Softmax(w * jnp.ones((7, 3))), scenarios).value,
        lambda w: pj.evaluate(walk, Categorical(lambda w, x: jnp.array([w, x]), w), scenarios).value,
        lambda w: pj.evaluate(walk, Function(lambda w, x: x < w, w), scenarios).value,
    ):
        with pytest.raises(TypeError, match="pathwise gradient is zero"):
            wrap(jax.grad(value))(1.0)


def test_policies_that_do_not_fit(key):
    model, scenarios = problem().model(), pj.Scenarios(key, 4, 5)
    evaluate = lambda policies: pj.evaluate(model, policies, scenarios).value  # noqa: E731
    assert_refused(r"shape \(3, 7\), but the model needs", lambda p: evaluate(Tabular(p)), random_policies(2, 3, 7))
    for action in -1, 3:
        actions = np.where(np.arange(14).reshape(2, 7) == 11, action, 0)
        assert_refused(f"Policy 1: The action in state 4 is {action}", lambda a: evaluate(Deterministic(a)), actions)
    counter = pj.Simulator(lambda u: 0, lambda x, a, u: (x + 1, 0.0))
    assert_refused(
        "outside its table", lambda a: pj.evaluate(counter, Deterministic(a), scenarios).value, np.zeros(4, int)
    )
    assert pj.evaluate(counter, Deterministic(np.zeros(37, int)), pj.Scenarios(key, 1, 37)).value == 0
    with pytest.raises(TypeError, match=r"policies\.Categorical"):
        evaluate(lambda state: jnp.ones(3))
    with pytest.raises(TypeError, match=r"policies\.Tabular"):
        evaluate(random_policies(2))
    with pytest.raises(TypeError, match="transition tables"):
        pj.InducedChain(counter)


def test_importing_changes_no_setting_and_makes_no_array():
    program = (
        "import jax, os; before = dict(jax.config.values), dict(os.environ); import pacjax;"
        "[getattr(pacjax, name) for name in pacjax.__all__];"
        "assert before[1] == dict(os.environ) and all(jax.config.values[k] == v for k, v in before[0].items());"
        "assert not jax.live_arrays()"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.slow
def test_a_simulator_that_calls_lapack_does_not_deadlock_the_threads(key):
    def step(x, action, u):
        return x, jax.lax.cond(u > 0, lambda: jnp.linalg.solve(jnp.eye(6) / u, jnp.ones(6))[0], lambda: u)

    result = pj.evaluate(pj.Simulator(lambda u: 0, step, 1.0), lambda x: 0, pj.Scenarios(key, 110_000, 40))
    assert_agrees(result, 20)


@pytest.mark.parametrize(
    ("pack", "common"), [(Packing.BY_POLICY, True), (Packing.ACROSS, True), (Packing.ACROSS, False)]
)
def test_packing_the_last_episodes_changes_no_return(key, monkeypatch, pack, common):
    tables = problem(ends=0.15).model()
    walk = pj.Simulator(lambda u: 0, lambda x, a, u: ((x + a) % 7, u, u < 0.05 * (1 + a)), 0.99)
    policies, results = pj.policies.Tabular(random_policies(5)), []
    for how in Packing.NEVER, pack:
        monkeypatch.setattr("pacjax._simulate.shapes._packing", lambda *arguments, how=how: how)
        jax.clear_caches()
        results.append(
            [pj.returns(model, policies, pj.Scenarios(key, 300, 70, common=common)) for model in (tables, walk)]
        )
    jax.clear_caches()
    np.testing.assert_allclose(*results, atol=1e-5)


def test_a_state_may_start_as_a_complex_number(key):
    turning = pj.Simulator(lambda u: 1j, lambda z, action, u: (z * 1j, z.imag), 0.5)
    assert pj.evaluate(turning, lambda z: 0, pj.Scenarios(key, 2, 3)).value == pytest.approx(1 - 0.25)
