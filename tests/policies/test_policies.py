import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, assert_refused, problem, random_policies
from scipy import special

import pacjax as pj
from pacjax.policies import (
    Categorical,
    Controller,
    Deterministic,
    Function,
    Mixture,
    NonStationary,
    Recurrent,
    Softmax,
    Tabular,
)

CASE = problem()
TABLES = random_policies(4)
ACTIONS = TABLES.argmax(-1)
NOISE = np.zeros(1, np.uint32)
WEIGHTS = np.random.default_rng(0).dirichlet(np.ones(4), 3)


def as_simulator(model):
    """The same dynamics with the tables hidden, so that policies are stepped and not tabulated."""
    return pj.Simulator(model.init, lambda s, a, u: model.step(s, a, u)[:2], model.discount, noise=1, bits=True)


KINDS = {
    "tabular": lambda: (Tabular(TABLES), TABLES),
    "deterministic": lambda: (Deterministic(ACTIONS), np.eye(3)[ACTIONS]),
    "softmax": lambda: (Softmax(3 * TABLES), special.softmax(3 * TABLES, -1)),
    "function": lambda: (Function(lambda table, s: table[s], ACTIONS, batch_ndim=1), np.eye(3)[ACTIONS]),
    "categorical": lambda: (Categorical(lambda table, s: jnp.log(table[s]), TABLES, batch_ndim=1), TABLES),
    "mixture": lambda: (Mixture(Tabular(TABLES), WEIGHTS), np.tensordot(WEIGHTS, TABLES, 1)),
    "mixture of deterministic": lambda: (
        Mixture(Deterministic(ACTIONS), WEIGHTS, num_actions=3),
        np.tensordot(WEIGHTS, np.eye(3)[ACTIONS], 1),
    ),
    "different kinds": lambda: (
        pj.policies.stack([Tabular(TABLES[0]), Deterministic(ACTIONS[1]), lambda s: s % 3]),
        np.array([TABLES[0], np.eye(3)[ACTIONS[1]], np.eye(3)[np.arange(7) % 3]]),
    ),
}


def quick(names, *plain):
    """Every case, of which a plain run has only these."""
    return [name if name in plain else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("kind", quick(KINDS, "different kinds"))
def test_each_kind_behaves_as_its_table(key, kind):
    (policies, tables), model, scenarios = KINDS[kind](), CASE.model(), pj.Scenarios(key, 30, 10)
    np.testing.assert_allclose(pj.exact_value(model, policies), CASE.values(tables), atol=1e-5)
    wanted = pj.returns(model, Tabular(tables), scenarios)
    np.testing.assert_allclose(pj.returns(model, policies, scenarios), wanted, atol=1e-5)
    np.testing.assert_allclose(pj.returns(as_simulator(model), policies, scenarios), wanted, atol=1e-5)


@pytest.mark.parametrize("kind", quick(["tabular", "deterministic", "categorical"], "deterministic"))
def test_non_stationary(key, kind):
    stages, tables = KINDS[kind]()
    moves, rewards = CASE.kernel()
    where, value, values = CASE.initial, 0, []
    for t in range(300):
        joint = where[:, None] * tables[min(t, 3)]
        value, where = value + 0.9**t * (joint * rewards).sum(), np.einsum("sa,sat->t", joint, moves)
        values.append(value)
    model, policy = CASE.model(), NonStationary(stages)
    for horizon in 2, 9, None:
        assert pj.exact_value(model, policy, horizon) == pytest.approx(values[(horizon or 0) - 1], abs=1e-5)
    for either in model, as_simulator(model):
        assert_agrees(pj.evaluate(either, policy, pj.Scenarios(key, 20_000, 9)), values[8])


class Cycle(pj.policies.AbstractPolicy):
    period: jax.Array

    @property
    def batch_shape(self):
        return self.period.shape

    def init(self, noise):
        return 0

    def step(self, memory, observation, noise):
        return memory % self.period, memory + 1


def test_a_users_own_policy_with_memory(key):
    actions = pj.rollout(CASE.model(), Cycle(jnp.array([2, 3])), pj.Scenarios(key, 1, 5)).actions
    np.testing.assert_array_equal(actions[:, 0], [[0, 1, 0, 1, 0], [0, 1, 2, 0, 1]])


def test_a_function_with_its_own_noise_is_independent_of_the_model(key):
    model = pj.Simulator(lambda u: 0.0, lambda x, a, u: (x, a[0] * a[1] * u))
    assert_agrees(pj.evaluate(model, Function(lambda x, u: u, noise=2), pj.Scenarios(key, 20_000, 1)), 1 / 8)


def test_bad_policies():
    assert_refused("of policy 0 in state 0 sum to 2", Tabular, 2 * TABLES)
    assert_refused("logit in state 0 is nan", Softmax, np.full((7, 3), np.nan))
    assert_refused("mixture weights 0 sum to 2", lambda w: Mixture(Tabular(TABLES), w), 2 * WEIGHTS)
    bad_base = lambda a: pj.exact_value(CASE.model(), Mixture(Deterministic(a), WEIGHTS))  # noqa: E731
    assert_refused(
        "Base policy 2: The action in state 0 is 9", bad_base, np.where(np.arange(4)[:, None] == 2, 9, ACTIONS)
    )
    with pytest.raises(TypeError, match="actions must hold integers"):
        Deterministic([0.5])
    with pytest.raises(ValueError, match="share their leading axes"):
        Function(lambda p, s: 0, (np.zeros(2), np.zeros(3)), batch_ndim=1)
    with pytest.raises(TypeError, match="whole number"):
        Function(lambda p, s: 0, np.zeros(2), batch_ndim=0.5)
    with pytest.raises(TypeError, match="a pair"):
        Recurrent(lambda memory, s: jnp.zeros(2), 0).step(0, 0, jnp.asarray(NOISE))


def test_stages_tell_their_first_actions():
    assert NonStationary(Deterministic([[[0, 1], [1, 1]], [[2, 2], [0, 0]]])).actions.tolist() == [[0, 1], [2, 2]]
    assert not hasattr(NonStationary(Tabular(TABLES)), "actions")


@pytest.mark.parametrize(
    "slip",
    [
        lambda: Deterministic([2**32]),
        lambda: Deterministic(np.array([2**31], np.uint32)),
        lambda: Deterministic(jnp.array([2**31], jnp.uint32)),
        lambda: Deterministic(np.array([-(2**63)])),
        lambda: Controller([0], [[2**32]]),
        lambda: Controller([0], [[0]], start=2**32),
        lambda: pj.policies.history_window([0, 2**32], 1),
        lambda: Function(lambda cash, s: 0, 3_000_000_000),
        lambda: Function(lambda s: 2**32).act(0, None),
        lambda: Recurrent(lambda memory, s: (0, memory), 2**31),
        lambda: Softmax([[1e300, 0]]),
        lambda: pj.exact_value(CASE.model(), Cycle(np.array(2**32 + 2))),
    ],
)
def test_a_number_that_would_wrap_is_refused(slip):
    with pytest.raises(ValueError, match=r"does not fit|must be finite"):
        slip()


def test_wide_actions_and_observations_do_not_wrap_into_range():
    table = Deterministic([0, 1])
    assert not table.accepts(jnp.uint32(2**32 - 1))
    assert Deterministic(np.zeros(300, int)).accepts(jnp.int8(100))
    with jax.enable_x64(True):
        assert not table.accepts(jnp.int64(2**32))
        _, (fault,) = Function(lambda s: jnp.int64(2**32) + 1).tabulate(2, 2)
        assert fault.found
        assert_refused("does not fit", lambda actions: Deterministic(actions).actions, jnp.array([2**32]))
    with pytest.raises(TypeError, match="one integer"):
        table.act(0.9, jnp.asarray(NOISE))


def test_a_flag_picks_a_row():
    assert Softmax([[0, -np.inf], [-np.inf, 0]]).probabilities_at(jnp.array(True)).tolist() == [0, 1]


def test_a_mixture_does_not_pass_over_an_action_that_it_cannot_play():
    mixture = Mixture(Deterministic([[0, 0], [1, 5]]), [0.5, 0.5], num_actions=2)
    assert mixture.accepts(jnp.int32(0)) and not mixture.accepts(jnp.int32(1))


def test_recurrent_logits_that_define_no_law_are_refused_where_any_action_would_do(key):
    broken = Recurrent(lambda memory, x: (jnp.full(2, jnp.nan), memory), 0, logits=True)
    with pytest.raises(ValueError, match="not finite"):
        pj.evaluate(pj.Simulator(lambda u: 0, lambda x, a, u: (x, 1.0)), broken, pj.Scenarios(key, 1, 1))


def test_eager_methods_need_no_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        assert Deterministic([[1, 0]]).uses(2).tolist() == [[[False, True], [True, False]]]
        assert Controller([0, 1], [[1, 1], [1, 0]]).uses(2).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize(
    "wrap", [Function, pytest.param(lambda f: NonStationary(pj.policies.stack([f])), marks=pytest.mark.slow)]
)
def test_a_policy_follows_its_function_and_equal_ones_compile_once(compilations, wrap):
    model = pj.MDP(np.ones((1, 3, 1)), [[0, 1, 2]], 0.0)
    settings = {}

    def value():
        return pj.exact_value(model, wrap(lambda state: settings["action"] + state))

    settings["action"] = 1
    assert value() == 1
    before = len(compilations)
    assert value() == 1 and len(compilations) == before
    settings["action"] = 2
    assert value() == 2
