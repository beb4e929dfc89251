"""Policies as parameters, and the parts of a search that a user may define."""

from typing import ClassVar

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax import methods
from pacjax.policies import Controller, Deterministic, Function, Mixture, NonStationary, Profile, Softmax, Tabular

BANDIT = pj.MDP(np.ones((1, 3, 1)), [[0.0, 1.0, 2.0]], 0.0)
TIGER = pj.domains.tiger()
ANY = pj.Simulator(lambda u: 0, lambda state, action, u: (state, 0.0))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_integers_stop_at_the_ends_of_their_range_and_keep_their_digits(dtype):
    limits = np.iinfo(dtype)
    start = np.array([limits.max - 2, 1], dtype)
    form = pj.Search(ANY, Function(lambda w, state: w, start)).form
    np.testing.assert_array_equal(form.build(form.given, (1,)).parameters, [start])
    high, low = form.build([jnp.array([1e12, -1e12])], ()).parameters.tolist()
    assert limits.max * (1 - 1e-6) <= high <= limits.max and low == limits.min


def relative(kind):
    return type("Relative", (kind,), {})


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (BANDIT, relative(Softmax)([[0.0, -40, 1]])),
        (BANDIT, relative(Tabular)([[0.5, 0, 0.5]])),
        (BANDIT, relative(Deterministic)([1])),
        (BANDIT, relative(Mixture)(Deterministic([[0], [2]]), [1.0, 0.0])),
        (BANDIT, relative(NonStationary)(Deterministic([[0], [2]]))),
        (ANY, Function(eqx.nn.MLP(1, 1, 2, 1, key=jax.random.key(0)))),
        (TIGER, relative(Controller)([0, 1], [[0, 1], [0, 0]], 1)),
        (TIGER, pj.policies.history_window([0, 1, 2], 1)),
    ],
    ids=["softmax", "tabular", "deterministic", "mixture", "stages", "network", "controller", "window"],
)
def test_the_given_parameters_rebuild_the_start_and_its_class(model, start):
    form = pj.Search(model, start, method=methods.CrossEntropy()).form
    rebuilt = jax.jit(lambda form: form.build([array[0] for array in form.given], (), form.must_harden))(form)
    assert type(rebuilt) is type(start)
    chex.assert_trees_all_close(jax.tree.leaves(rebuilt), jax.tree.leaves(start), atol=1e-6)


def test_starts_that_differ_in_what_is_not_searched_are_refused():
    starts = Function(lambda w, state: w[0] * w[1], (np.ones(2), np.array([True, False])), batch_ndim=1)
    with pytest.raises(ValueError, match="not searched"):
        pj.Search(ANY, starts)


def test_a_start_with_an_action_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="chooses 3"):
        pj.Search(BANDIT, Deterministic([3]))


class Mirrored(Deterministic):
    def act(self, observation, noise):
        return 2 - super().act(observation, noise)


class MirroredSoftmax(Softmax):
    def act(self, observation, noise):
        return 2 - super().act(observation, noise)


@pytest.mark.parametrize("start", [Mirrored([2]), pytest.param(MirroredSoftmax([[0.0] * 3]), marks=pytest.mark.slow)])
def test_a_subclass_is_searched_as_it_behaves(key, start):
    search = pj.Search(BANDIT, start, restarts=1, n=8)
    state = search.init(key)
    for _ in range(10):
        state, values = search.step(state)
    (policy,) = search.policies(state, greedy=True)
    assert type(policy) is type(start) and values[0] == 2
    assert policy.probabilities_at(0, 3).argmax() == 0


class Pair(pj.AbstractModel):
    """Both players earn 1 if both choose action 1, and the second gets a bonus."""

    bonus: jax.Array
    discount: float = 0.0
    draws: ClassVar[int] = 0

    def init(self, noise):
        return 0, 0

    def step(self, state, action, noise):
        return pj.Step(state, action[0] * action[1] + jnp.array([0, self.bonus]))


@pytest.mark.slow
def test_a_team_learns_to_agree_and_rivals_are_refused(key):
    start = Profile(Softmax([[0.0, 0.0]]), Softmax([[0.0, 0.0]]))
    found = pj.search(Pair(jnp.zeros(())), start, key, steps=20)
    assert [member.logits.argmax() for member in found.policy.members] == [1, 1] and found.held_out_value == 1
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="different rewards"):
        pj.search(Pair(jnp.ones(())), start, key, steps=20)


class RandomSearch(methods.AbstractMethod):
    """Move to the best of a few random neighbours, which come ever closer."""

    steps: ClassVar[int] = 60
    n: ClassVar[int] = 8
    neighbours: int = 16

    def init(self, form, parameters, steps):
        return jnp.ones(len(parameters[0]))

    def update(self, task, parameters, reach, keys, steps):
        def around(key, point, reach):
            def vary(key, array):
                return array + reach * jax.random.normal(key, (self.neighbours, *array.shape)).at[0].set(0)

            return list(map(vary, jax.random.split(key, len(point)), point))

        trials = jax.vmap(around)(keys, parameters, reach)
        gains = task.gain(self.value, trials, (len(keys), self.neighbours))
        best = [array[jnp.arange(len(keys)), gains.argmax(1)] for array in trials]
        return best, 0.93 * reach, gains[:, 0]


class Thermostat(pj.AbstractModel):
    """It costs the squared distance from 3 degrees."""

    discount: float = 0.5
    draws: ClassVar[int] = 0
    cost: ClassVar[bool] = True

    def init(self, noise):
        return 0.0

    def step(self, state, action, noise):
        return pj.Step(state + action, (state + action - 3) ** 2)


class Proportional(pj.policies.AbstractPolicy):
    gain: jax.Array
    target: jax.Array

    @property
    def batch_shape(self):
        return self.gain.shape

    def step(self, memory, observation, noise):
        return self.gain * (self.target - observation), memory


def test_a_users_method_searches_a_users_policy_on_a_users_model(key):
    start = Proportional(jnp.array(0.2), jnp.array(1.0))
    found = pj.search(Thermostat(), start, key, method=RandomSearch(), held_out=10)
    np.testing.assert_allclose([found.policy.gain, found.policy.target], [1, 3], atol=0.02)
    assert found.method == "RandomSearch" and found.history.shape == (4, 60)

    search = pj.Search(Thermostat(), start, method=RandomSearch())
    state, costs = search.step(search.init(key))
    np.testing.assert_allclose(costs, found.history[:, 0], rtol=1e-5)
    assert isinstance(search.policies(state), Proportional)
    assert pj.Search(Thermostat(), start, method=methods.Pathwise()).horizon == 10
