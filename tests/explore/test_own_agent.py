"""A user's agent in `explore`: what it is told, what is measured of it, and what it is refused."""

import itertools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import problem

import pacjax as pj
from pacjax._explore import optimum
from pacjax._explore.in_place import updated

slow = pytest.mark.slow
ENDING = problem(5, 3, 3, ends=0.15, discount=0.8)
BANDIT = pj.MDP(np.ones((1, 3, 1)), [[1.0, 3.0, 2.5]], discount=1.0, time_limit=2)


class Idle(pj.AbstractAgent):
    """Takes action 0 and keeps a table that it never changes."""

    def init(self, num_states, num_actions, discount):
        return {"q": jnp.zeros((num_states, num_actions))}

    def act(self, state, observation, key):
        return 0

    def update(self, state, observation, action, reward, next_observation, terminated=False):
        return state


def variant(**methods):
    return type("Mine", (Idle,), methods)()


class Follows(Idle):
    """Follows a table of actions for each step, which is no sweep."""

    plan: tuple[jax.Array]

    def act(self, state, observation, key, step):
        return self.plan[0][step, observation]

    def policy(self, state):
        return self.plan[0]


class Diary(NamedTuple):
    starts: int
    ends: int
    steps: jax.Array
    paid: float
    terminations: int
    key: jax.Array
    draws: jax.Array


class Diarist(pj.AbstractAgent):
    """Acts at random and writes down what it is shown. Its first state has narrower types than its later ones."""

    def init(self, num_states, num_actions, discount, *, episodes, key, **facts):
        return Diary(0, 0, jnp.zeros(episodes, int), 0, 0, key, jnp.zeros(episodes))

    def start_episode(self, state, key):
        draws = state.draws.at[state.starts].set(jax.random.uniform(key))
        return state._replace(starts=state.starts + 1, key=key, draws=draws)

    def act(self, state, observation, key):
        return jax.random.randint(key, (), 0, 3)

    def update(self, state, observation, action, reward, next_observation, terminated=False):
        return state._replace(
            steps=state.steps.at[state.ends].add(1),
            paid=state.paid + reward,
            terminations=state.terminations + terminated,
        )

    def end_episode(self, state):
        return state._replace(ends=state.ends + 1)


def test_hooks_and_updates_see_each_episode_once_although_runs_fall_out_of_step(key):
    model = ENDING.model().with_discount(1.0)
    result = pj.explore(model, Diarist(), key, episodes=6, episode_length=7, runs=20, keep_state=True)
    diary = result.state
    steps = np.asarray(result.steps)
    assert steps.min() == 1 and steps.max() == 7
    assert (diary.starts == 6).all() and (diary.ends == 6).all()
    np.testing.assert_array_equal(diary.steps, steps)
    np.testing.assert_allclose(diary.paid, np.asarray(result.returns).sum(-1), atol=1e-4)
    assert ((steps < 7).sum(-1) <= diary.terminations).all() and (diary.terminations < 6).any()
    assert diary.key.shape == (20,) and len(np.unique(diary.draws)) == 120
    assert result.greedy_value is None and result.cost is None and result.q is None
    with pytest.raises(AttributeError, match="gave no policy"):
        _ = result.policy


@slow
def test_a_run_depends_on_neither_its_company_nor_its_pauses_nor_jit_nor_the_backend(key, monkeypatch):
    def run(runs):
        return pj.explore(ENDING.model(), Diarist(), key, 40, 9, runs, agents=2).returns

    many = np.asarray(run(300))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(jax.jit(lambda: run(3))(), many[:3], rtol=1e-5, atol=1e-6)


class Wrapped(pj.AbstractAgent):
    """Hides an agent's fast path."""

    inner: pj.AbstractAgent

    def init(self, num_states, num_actions, discount, **facts):
        return self.inner.init(num_states, num_actions, discount)

    def act(self, state, observation, key):
        return self.inner.act(state, observation, key)

    def update(self, state, observation, action, reward, next_observation, terminated=False):
        return self.inner.update(state, observation, action, reward, next_observation, terminated)

    def policy(self, state):
        return state.policy


@slow
def test_the_general_path_gives_the_runs_of_median_pacs_fast_path(key):
    with jax.enable_x64(True):
        model = problem(5, 3, 3, ends=0.1, discount=0.8).model()
        agent = pj.MedianPAC(12, 3, 9.0, 0.05, [0.5, 2.0])
        both = pj.explore(model, [agent, Wrapped(agent)], key, 12, 25, 9, checkpoints=5, epsilon=0.1)
        fast, general = both.results
        assert fast.q is not None and general.q is None
        for name in "returns", "steps", "cost", "regret", "mistakes", "greedy_value":
            np.testing.assert_allclose(getattr(general, name), getattr(fast, name), atol=1e-9, err_msg=name)
        np.testing.assert_array_equal(general.policy.probabilities, fast.policy.probabilities)
    assert both.rows[2:] == ("Wrapped, epsilon_b=0.5", "Wrapped, epsilon_b=2")


@slow
def test_a_subclass_of_a_built_in_agent_runs_as_it_is_written(key):
    class Stubborn(pj.RMax):
        def act(self, state, observation, key):
            return 2

    result = pj.explore(BANDIT.with_discount(0.5), Stubborn(1, 10.0), key, episodes=2, runs=2)
    np.testing.assert_allclose(result.returns, 2.5 * 1.5)


# Regret and mistakes.


def gaps_by_step(case, length, discount, first_paid=0):
    """V*_t(s) - Q*_t(s, a) and the optimal first values, by plain backward induction."""
    moves, rewards = case.kernel()
    values, gaps = np.zeros(len(moves)), []
    for t in reversed(range(length)):
        q = (t >= first_paid) * rewards + discount * moves @ values
        values = q.max(-1)
        gaps.insert(0, values[:, None] - q)
    return np.array(gaps), values


def deterministic(discount):
    case = problem(6, 3, 1, ends=0.1, discount=discount, seed=3)
    case.initial = np.eye(6)[2]
    return case


@pytest.mark.parametrize(
    ("discount", "limited", "cost"),
    [
        (1.0, True, False),
        *(pytest.param(*x, marks=slow) for x in [(1.0, False, True), (0.7, False, False)]),
    ],
)
def test_regret_and_mistakes_are_exact_along_a_known_path(key, discount, limited, cost):
    case, length, sign = deterministic(discount), 6, -1 if cost else 1
    model = pj.MDP.from_successors(
        case.next_state, case.probability, sign * case.rewards, discount, 2, terminal=case.terminal, cost=cost
    ).with_time_limit(length if limited else None)
    gaps, values = gaps_by_step(case, length, discount)
    judged = gaps if limited or discount == 1 else np.tile(gaps_by_step(case, 200, discount)[0][0], (length, 1, 1))
    plans = [gaps.argmin(-1), *np.random.default_rng(0).integers(3, size=(4, length, 6))]
    for plan in plans:
        result = pj.explore(model, Follows((jnp.asarray(plan),)), key, 2, length, 2, epsilon=0.5)
        state, paid, mistakes = 2, 0, 0
        for t in range(length):
            action = plan[t, state]
            paid += discount**t * case.rewards[state, action, 0]
            mistakes += judged[t, state, action] > 0.5
            if case.terminal[state, action, 0]:
                break
            state = case.next_state[state, action, 0]
        np.testing.assert_allclose(result.optimal_return, sign * values[2], rtol=1e-5)
        np.testing.assert_allclose(result.regret, values[2] - paid, atol=1e-5)
        np.testing.assert_array_equal(result.mistakes, mistakes)
        if limited or discount == 1:
            np.testing.assert_allclose(result.greedy_value, sign * paid, atol=1e-5)
        assert plan is not plans[0] or (result.regret == 0).all()


@slow
@pytest.mark.parametrize("kind", ["long", "window", "wide", "traced"])
def test_mean_regret_is_what_a_policy_loses(key, kind):
    case, length = problem(40 if kind == "wide" else 5, 3, 3, discount=0.7), 80 if kind == "long" else 5
    model = case.model()
    if kind == "wide":
        moves, rewards = case.kernel()
        moves[0, 0] = 1 / 40
        case = type(case)(
            np.broadcast_to(np.arange(40), moves.shape), moves, rewards[..., None] + 0 * moves, None, case.initial, 0.7
        )
        with pytest.MonkeyPatch.context() as patch:
            from scipy import sparse

            from pacjax._io import sparse as reader

            patch.setattr(reader, "_PADDING_ALLOWED", 0)
            model = pj.from_sparse(sparse.csr_array(moves.reshape(120, 40)), rewards, 0.7, case.initial)
        assert model.wide is not None
    uniform = np.full((len(case.initial), 3), 1 / 3)
    best = case.initial @ gaps_by_step(case, length, 0.7)[1]
    lost = best - case.values([uniform], length)[0]
    if kind == "window":
        model, case.discount = pj.Windowed(model, 3, 2), 1.0
        walked = case.values([uniform], 5)[0] - case.values([uniform], 2)[0]
        lost = (case.initial @ gaps_by_step(case, 5, 1.0, first_paid=2)[1] - walked) / 3

    def regret(model):
        return pj.explore(model, Diarist(), key, 20, length, 500).regret

    measured = np.asarray((jax.jit(regret) if kind == "traced" else regret)(model))
    assert measured.min() >= 0 and abs(measured.mean() - lost) < 4.5 * measured.std() / 100


@slow
def test_a_long_episode_keeps_few_stages_and_says_if_they_are_too_few(key, monkeypatch):
    monkeypatch.setattr(optimum, "_MOST_STAGES", 8)
    settled = pj.explore(BANDIT.with_time_limit(50), Idle(), key, episodes=1, runs=1)
    assert settled.regret == 100 and settled.mistakes == 50 and not settled.regret_is_sampled
    river = pj.explore(pj.domains.river_swim(discount=1.0), Idle(), key, episodes=1, episode_length=50, runs=1)
    assert river.regret_is_sampled and river.mistakes is None and "rewards' noise" in river.summary()
    np.testing.assert_allclose(river.regret, river.optimal_return - river.returns)


@slow
def test_equal_actions_are_no_mistakes(key):
    """Both ways pay 0.3 in all, which rounding does not see."""
    model = pj.MDP.from_successors(
        [[[1], [2]], [[0], [0]], [[0], [0]]], np.ones((3, 2, 1)), [[0.1, 0.3], [0.2, 0.2], [0, 0]], 1.0, time_limit=2
    )
    for action in 0, 1:
        assert pj.explore(model, Follows((jnp.full((2, 3), action),)), key, 1, runs=1).mistakes == 0


# Settings.


class Leaning(Idle):
    chance: float
    arm: int = 1

    def act(self, state, observation, key):
        return jnp.where(jax.random.bernoulli(key, self.chance), self.arm, 0)


def test_arrays_are_a_sweep_on_shared_noise_and_new_settings_compile_nothing(key, compilations):
    def run(chance, arm):
        return pj.explore(BANDIT, Leaning(chance, arm), key, episodes=5, runs=8)

    sweep = run(np.array([[0.2], [0.7]]), np.array([1, 2]))
    assert sweep.returns.shape == (2, 2, 8, 5)
    assert (np.asarray(sweep.returns)[1] >= np.asarray(sweep.returns)[0]).all()
    legend = [text.get_text() for text in sweep.plot(label="$mine$", color="red").get_legend().get_texts()]
    assert legend[2] == r"\$mine\$, arm=1, chance=0.7"
    assert sweep.table()["arm"].tolist() == [1] * 5 + [2] * 5 + [1] * 5 + [2] * 5
    first = run(0.2, 2)
    compilations.clear()
    second = run(0.7, 2)
    run(np.array([[0.1], [0.3]]), np.array([2, 0]))
    assert not compilations
    np.testing.assert_array_equal(np.stack([first.returns, second.returns]), np.asarray(sweep.returns)[:, 1])


@slow
def test_floats_may_be_read_in_python_and_a_changed_global_is_seen(key):
    chosen = {"arm": 1}

    class Reads(Idle):
        level: float

        def init(self, num_states, num_actions, discount):
            return jnp.zeros(math.ceil(1 / (1 - discount)))

        def act(self, state, observation, key):
            return chosen["arm"] if self.level > len(state) else 0

    def paid(level):
        return float(pj.explore(BANDIT.with_discount(0.5), Reads(level), key, episodes=1, runs=1).returns[0, 0]) / 1.5

    assert (paid(1.5), paid(2.5)) == (1, 3)
    chosen["arm"] = 2
    assert paid(2.5) == 2.5


# Other models.


class Linear(pj.AbstractAgent):
    """Learns the best continuous action by gradient steps on a network."""

    rate: float

    def init(self, num_states, num_actions, discount, *, observation, key):
        assert num_states is None and num_actions is None and observation.shape == (2,)
        return eqx.nn.MLP(2, "scalar", 4, 0, key=key)

    def act(self, state, observation, key):
        return state(observation)

    def update(self, state, observation, action, reward, next_observation, terminated=False):
        slope = eqx.filter_grad(lambda network: (network(observation) - observation.sum()) ** 2)(state)
        return eqx.apply_updates(state, jax.tree.map(lambda x: -self.rate * x, slope))

    def policy(self, state):
        return pj.policies.Function(lambda network, observation: network(observation), state)


@slow
def test_a_network_learns_continuous_actions_on_a_simulator(key):
    def step(x, action, u):
        return u, -((action - x.sum()) ** 2)

    model = pj.Simulator(lambda u: jnp.zeros(2, int), step, 0.9, noise=2)
    result = pj.explore(model, Linear(np.array([0.0, 0.2])), key, episodes=20, episode_length=30, runs=4)
    still, learning = np.asarray(result.returns)[..., -1]
    assert result.regret is None and learning.min() > -1e-3 and still.max() < -0.1
    still, learning = np.asarray(pj.evaluate(model, result.policy, pj.Scenarios(key, 50, 10)).value)
    assert learning.min() > -1e-3 and still.max() < -0.1


@slow
def test_an_agent_is_shown_a_pomdps_observations_and_told_the_facts(key):
    told = {}

    def init(self, num_states, num_actions, discount, **facts):
        told.update(facts, sizes=(num_states, num_actions))
        return {"seen": jnp.zeros(num_states, int), "range": jnp.stack(facts["reward_range"])}

    def update(self, state, observation, *rest):
        return state | {"seen": state["seen"].at[observation].add(1)}

    result = pj.explore(pj.domains.tiger(), variant(init=init, update=update), key, 4, 10, 3, keep_state=True)
    assert told["sizes"] == (3, 3) and (told["episodes"], told["episode_length"], told["branching"]) == (4, 10, None)
    np.testing.assert_array_equal(result.state["range"], [[-100, 10]] * 3)
    assert (result.state["seen"].sum(-1) == 40).all() and (result.state["seen"][:, 2] == 4).all()


@slow
def test_an_agent_runs_on_gymnax(key):
    gymnax = pytest.importorskip("gymnax")
    model = pj.from_gymnax(*gymnax.make("CartPole-v1"))

    def init(self, num_states, num_actions, discount):
        return ()

    balances = variant(init=init, act=lambda self, state, x, key: (x[2] + x[3] > 0).astype(int))
    falls, stands = pj.explore(model, [variant(init=init), balances], key, 3, 100, 4).results
    assert falls.steps.max() < 15 and stands.steps.min() == 100


@slow
def test_a_killed_call_resumes_from_its_checkpoint(key, tmp_path, monkeypatch):
    from pacjax._base.tasks import StagedTasks

    def run():
        return pj.explore(ENDING.model(), Diarist(), key, 300, 9, 8, progress=False, keep_state=True)

    whole = run()
    calls = itertools.count(1)  # Each thread draws a number of its own, so one of them gets 200.

    def interrupted(self, rounds, seconds):
        if next(calls) == 200:
            raise KeyboardInterrupt
        return 1

    monkeypatch.setattr(StagedTasks, "_next_rounds", interrupted)
    with pytest.raises(KeyboardInterrupt), pj.checkpoint(tmp_path):
        run()
    monkeypatch.undo()
    assert list(tmp_path.glob("*.npz"))
    with pj.checkpoint(tmp_path):
        resumed = run()
    np.testing.assert_array_equal(resumed.returns, whole.returns)
    np.testing.assert_array_equal(resumed.state.draws, whole.state.draws)


# Faults.


def with_q(q):
    return lambda self, state, *rest: {"q": q(state["q"])}


@pytest.mark.parametrize(
    ("methods", "error", "match"),
    [
        ({"update": with_q(lambda q: q[0])}, ValueError, r"Mine.update changed the shape of state\['q'\]"),
        ({"end_episode": lambda self, state: {}}, ValueError, "Mine.end_episode changed the structure"),
        ({"update": lambda *_: None}, TypeError, "Mine.update returned None"),
        ({"update": with_q(lambda q: "text")}, TypeError, "Mine.update changed the type"),
        ({"act": lambda *_: 0.5}, TypeError, "Mine.act must return one integer"),
        ({"act": lambda self, state, *_: (0, state)}, TypeError, "Mine.act must return one integer"),
        ({"act": lambda *_: 1 / 0}, ZeroDivisionError, "raised in Mine.act"),
        ({"policy": lambda *_: jnp.zeros(3)}, ValueError, "Mine.policy must return integers of shape"),
        ({"policy": lambda *_: "text"}, TypeError, "Mine.policy must return an array"),
        ({"act": lambda *_: 3}, ValueError, "Mine.act returned the action 3, which is out of range"),
        *(
            pytest.param(methods, ValueError, match, marks=slow)
            for methods, match in [
                ({"act": lambda *_: -1}, "Mine.act returned the action -1"),
                ({"init": lambda *_: jnp.nan}, "Mine.init returned NaN"),
                ({"update": with_q(lambda q: q / 0)}, "Mine.update returned NaN"),
                ({"start_episode": with_q(lambda q: q.at[0, 1].set(jnp.nan))}, "Mine.start_episode returned NaN"),
                ({"policy": lambda self, state: state["q"]}, "Mine.policy returned NaN, .* no probabilities"),
                # The hook would wipe out the evidence.
                (
                    {"update": with_q(lambda q: q.at[0, 1].add(jnp.nan)), "end_episode": with_q(jnp.zeros_like)},
                    "Mine.update returned NaN",
                ),
            ]
        ),
    ],
)
def test_a_fault_names_the_agent_and_the_method(key, methods, error, match):
    with pytest.raises(error, match=match):
        pj.explore(BANDIT, variant(**methods), key, episodes=2, runs=2)


@slow
def test_the_models_faults_are_not_blamed_on_the_agent(key):
    masked = pj.MDP(np.ones((1, 2, 1)), [[1.0, 3.0]], 0.5, mask=[[False, True]])
    with pytest.raises(ValueError, match=r"Idle\.act returned an action that is masked"):
        pj.explore(masked, Idle(), key, 10**5, 10**4, 2)  # It stops at the first fault.
    drifting = pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, 1 / (4 - t)), num_actions=2)
    for num_states, match in (3, "the model showed 3"), (9, "A reward is NaN or infinite"):
        with pytest.raises(ValueError, match=match):
            pj.explore(drifting, pj.agents.QLearning(), key, 1, 6, 1, num_states=num_states)


@pytest.mark.parametrize(
    ("agent", "options", "error", "match"),
    [
        (Idle, {}, TypeError, "not the class Idle itself"),
        ([], {}, ValueError, "no agent"),
        ({"a": 1}, {}, TypeError, "Expected an agent"),
        (Idle(), {"delay": 2}, TypeError, "delay needs the fast path"),
        (Idle(), {"epsilon": -1}, ValueError, "epsilon must be"),
        (Leaning(np.zeros(2), np.zeros(3, int)), {}, ValueError, "do not broadcast"),
        (Leaning(np.zeros(0)), {}, ValueError, "no member"),
        (pj.agents.UCBVI(), {"agents": 2}, ValueError, "needs agents=1"),
    ],
)
def test_bad_arguments_are_refused(key, agent, options, error, match):
    with pytest.raises(error, match=match):
        pj.explore(BANDIT, agent, key, **options)


def test_an_unknown_size_or_range_is_named(key):
    with pytest.raises(TypeError, match="given None for num_states"):
        pj.explore(pj.domains.noisy_corridor(), Idle(), key)
    with pytest.raises(TypeError, match=r"PSRL\(reward_range="):
        pj.explore(pj.Simulator(lambda u: 0, lambda *_: (0, 1.0)), pj.agents.PSRL(), key, num_states=1, num_actions=2)


@pytest.mark.parametrize(
    "change",
    [
        lambda a, b: [a.at[1].add(2.0).at[0].set(5.0), b],
        lambda a, b: [a.at[1].max(9.0), b.at[2].set(a.at[1].max(9.0)[1])],
        lambda a, b: [b.at[0].set(7.0), a],
        lambda a, b: [a.at[5].set(7.0, mode="clip"), b.at[:].set(1.0)],
        lambda a, b: [a.at[jnp.array([0, 0])].add(1.0), 2 * b],
    ],
)
def test_an_update_takes_effect_only_where_it_is_wanted(change):
    arrays = [np.arange(3.0, dtype=np.float32), np.arange(3.0, 6.0, dtype=np.float32)]
    arrays = list(map(jnp.asarray, arrays))

    def both(arrays):
        return jax.vmap(lambda wanted: updated(lambda x: change(*x), arrays, wanted))(np.array([True, False]))

    (results, has_nan), wanted = jax.jit(lambda arrays: (both(arrays), change(*arrays)))(arrays)
    np.testing.assert_array_equal(np.stack(results, 1), [np.stack(wanted), np.stack(arrays)])
    assert not np.asarray(has_nan).any()


def test_a_list_in_place_of_a_sweep_is_pointed_out(key):
    class Coin(pj.AbstractAgent):
        chance: float

        def init(self, num_states, num_actions, discount, **facts):
            return ()

        def act(self, state, observation, key):
            return (jax.random.uniform(key) < self.chance).astype(int)

        def update(self, state, observation, action, reward, next_observation, terminated=False):
            return state

    with pytest.raises(TypeError, match="Its chance is a list"):
        pj.explore(pj.domains.river_swim(), Coin([0.1, 0.2]), key, episodes=1, episode_length=2)
