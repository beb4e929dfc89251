"""A subclass does what it says, in every verb, or the verb refuses it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax import policies

# One step, in which action a pays a. Every policy below plays 0 unless its override is heeded, and then plays 2.
MODEL = pj.MDP(np.ones((1, 3, 1)), [[0, 1, 2]], 0.0)
FIRST = [[1.0, 0, 0]]


class Reactive(policies.AbstractReactivePolicy):
    marker: jax.Array

    @property
    def batch_shape(self):
        return self.marker.shape

    def probabilities_at(self, observation, num_actions=None):
        return jnp.array(FIRST[0])


PARENTS = {
    "Tabular": (policies.Tabular, lambda: [FIRST]),
    "Deterministic": (policies.Deterministic, lambda: [[0]]),
    "Softmax": (policies.Softmax, lambda: [[[0, -np.inf, -np.inf]]]),
    "Function": (policies.Function, lambda: [lambda state: 0]),
    "Categorical": (policies.Categorical, lambda: [lambda state: jnp.log(jnp.array(FIRST[0]))]),
    "Mixture": (policies.Mixture, lambda: [policies.Tabular([FIRST]), [1.0]]),
    "Reactive": (Reactive, lambda: [jnp.zeros(())]),
    "Controller": (policies.Controller, lambda: [[0], [[0]]]),
    "NonStationary": (policies.NonStationary, lambda: [policies.Softmax([[[0, -np.inf, -np.inf]]])]),
}
MEMORYLESS = list(PARENTS)[:7]


def subclass(name, override):
    parent, arguments = PARENTS[name]

    class Acts(parent):
        def act(self, observation, noise):
            return super().act(observation, noise) + 2

    class ActsWithoutNoise(parent):
        draws = 0

        def act(self, observation, noise):
            return 2

    class Steps(parent):
        def step(self, memory, observation, noise):
            action, memory = super().step(memory, observation, noise)
            return action + 2, memory

    class Weighs(parent):
        def probabilities_at(self, observation, num_actions=None):
            return jnp.roll(super().probabilities_at(observation, 3), 2)

    kinds = {"act": Acts, "certain act": ActsWithoutNoise, "step": Steps, "probabilities_at": Weighs}
    return kinds[override](*arguments())


def stepped(policy):
    """The first actions of the forms that run on a simulator and on tables."""

    def first_actions():
        forms = [policy.prepared()]
        if policy.is_discrete:
            forms.append(policy.tabulate(1, 3)[0].packed(3))
        for form in forms:
            noise = jnp.ones(form.draws, jnp.uint32)
            yield form.step(form.init(noise), jnp.int32(0), noise)[0]

    return set(map(int, jax.jit(lambda: list(first_actions()))()))


CASES = [(name, override) for name in MEMORYLESS for override in ("act", "certain act", "probabilities_at")]
CASES += [(name, "step") for name in PARENTS]


@pytest.mark.parametrize(("name", "override"), CASES)
def test_every_form_of_a_subclass_heeds_its_override(name, override):
    policy = subclass(name, override)
    assert stepped(policy) == {2}
    takes_no_noise = override == "certain act" or (name, override) == ("Function", "act")
    assert policy.is_discrete == (takes_no_noise or override == "probabilities_at")
    if not policy.is_discrete:
        with pytest.raises(TypeError, match="overrides act, step or init"):
            pj.exact_value(MODEL, policy)


QUICK = [("Controller", "step")]


@pytest.mark.parametrize(
    ("name", "override"),
    QUICK + [pytest.param(*case, marks=pytest.mark.slow) for case in [*CASES[1::3], CASES[2]] if case not in QUICK],
)
def test_the_verbs_heed_it(key, name, override):
    policy = subclass(name, override)
    assert pj.evaluate(MODEL, policy, pj.Scenarios(key, 2, 1)).value == 2
    if policy.is_discrete:
        assert pj.exact_value(MODEL, policy) == 2


@pytest.mark.parametrize("override", ["act", "certain act", "probabilities_at", "step"])
def test_a_policy_that_holds_a_subclass_heeds_it_or_refuses_it(override):
    member = subclass("Tabular", override)
    holders = {
        "stages": lambda: policies.NonStationary(member.reshape(1)),
        "one of": lambda: policies.stack([member, policies.Deterministic([1])])[0],
        "mixture": lambda: policies.Mixture(member.reshape(1), [1.0], num_actions=3),
    }
    for name, holder in holders.items():
        if override == "step" or (override == "act" and name == "mixture"):
            with pytest.raises((TypeError, ValueError), match="step"):
                holder()
        else:
            assert stepped(holder()) == {2}


def test_an_overridden_start_is_heeded():
    class Late(policies.Controller):
        def init(self, noise):
            return jnp.int32(1)

    assert stepped(Late([0, 2], [[0], [1]])) == {2}


def test_overridden_probabilities_are_heeded():
    class Reversed(policies.Tabular):
        @property
        def probabilities(self):
            return super().probabilities[..., ::-1]

    class Contrary(policies.Softmax):
        @property
        def probabilities(self):
            return super().probabilities[..., ::-1]

    assert stepped(Reversed(FIRST)) == stepped(Contrary([[0, -np.inf, -np.inf]])) == {2}


def test_a_change_made_in_both_act_and_probabilities_is_made_once_and_can_be_vouched_for():
    class Shifted(policies.Tabular):
        def act(self, observation, noise):
            return (super().act(observation, noise) + 2) % 3

        def probabilities_at(self, observation, num_actions=None):
            return jnp.roll(super().probabilities_at(observation), 2)

    class Vouched(Shifted):
        is_discrete = True

    assert not Shifted(FIRST).is_discrete
    assert stepped(Shifted(FIRST)) == stepped(Vouched(FIRST)) == {2}


def test_a_subclass_with_too_few_rows_is_refused():
    _, faults = jax.jit(lambda policy: policy.tabulate(2, 3))(subclass("Tabular", "probabilities_at"))
    with pytest.raises(ValueError, match="not defined in state 1"):
        for fault in faults:
            fault.raise_if_found()


def test_a_subclass_that_changes_nothing_keeps_its_tables():
    class Named(policies.Tabular):
        label: jax.Array

        def __init__(self, probabilities):
            super().__init__(probabilities)
            self.label = jnp.zeros(())

    both = policies.stack([Named(FIRST), policies.Deterministic([2])])
    assert both.is_discrete and [stepped(member) for member in both] == [{0}, {2}]


@pytest.mark.slow
def test_a_profile_with_its_own_step(key):
    class Swapped(policies.Profile):
        def step(self, memory, observation, noise):
            actions, memory = super().step(memory, observation, noise)
            return actions[::-1], memory

    own_action = np.stack(np.indices((2, 2)), -1)[None]
    game = pj.MarkovGame(np.ones((1, 2, 2, 1)), own_action, 0.0)
    profile = Swapped(policies.Deterministic([0]), policies.Deterministic([1]))
    assert pj.evaluate(game, profile, pj.Scenarios(key, 2, 1)).value.tolist() == [1, 0]
    with pytest.raises(TypeError, match="overrides"):
        pj.exact_value(game, profile)


@pytest.mark.parametrize("override", ["act", "step"])
def test_a_score_function_refuses_a_policy_that_does_not_draw_from_its_probabilities(key, override):
    with pytest.raises(TypeError):
        pj.score_function_value(MODEL, subclass("Softmax", override), pj.Scenarios(key, 2, 1))
