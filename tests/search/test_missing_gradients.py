"""Searches in which a gradient is zero, wrong or not finite."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pacjax as pj
from pacjax import methods
from pacjax.policies import Categorical, Function

ZEROS = np.zeros(40)
POPULATION, GRADIENT, BOTH = "cross-entropy", "pathwise gradients", "pathwise gradients and cross-entropy"


def paying(reward):
    """One step, which pays a function of the action."""
    return pj.Simulator(lambda u: 0.0, lambda state, action, u: (state, reward(action)), 1.0, time_limit=1)


def itself(start=ZEROS):
    return Function(lambda w, state: w, start)


def near_four(order):
    return -jnp.abs(order - 4.0)


def until_above(x):
    return jax.lax.while_loop(lambda y: y < 5, lambda y: y + 1 + x**2, x)


REWARDS = {
    "round": (POPULATION, lambda w: near_four(jnp.round(w.sum()))),
    "floor": (POPULATION, lambda w: near_four(jnp.floor(w.sum()))),
    "floor division": (POPULATION, lambda w: near_four(w.sum() // 2)),
    "sign": (POPULATION, lambda w: jnp.sign(w).sum()),
    "argmax": (POPULATION, lambda w: near_four(w.argmax().astype(float))),
    "cast": (POPULATION, lambda w: near_four(w.sum().astype(int))),
    "comparison": (POPULATION, lambda w: jnp.where(w.sum() > 3, 1.0, 0.0)),
    "cond": (POPULATION, lambda w: jax.lax.cond(w.sum() > 3, lambda: 1.0, lambda: 0.0)),
    "stop_gradient": (POPULATION, lambda w: near_four(jax.lax.stop_gradient(w.sum()))),
    "inside jit": (POPULATION, jax.jit(lambda w: near_four(jnp.ceil(w.sum())))),
    "while loop": (POPULATION, lambda w: until_above(w.sum())),
    "discrete draw": (POPULATION, lambda w: w[0] + pj.inverse_cdf.bernoulli(0.3, jax.nn.sigmoid(w.sum()))),
    "round and penalty": (BOTH, lambda w: near_four(jnp.round(w.sum())) - 0.01 * (w**2).sum()),
    "threshold": (BOTH, lambda w: jnp.where(w[0] > 2, 1.0, 0.0) - ((w[1:] - 1) ** 2).sum()),
    "inside scan": (BOTH, lambda w: jax.lax.scan(lambda x, y: (x + jnp.round(y), None), w[0], w)[0]),
    "carried by scan": (POPULATION, lambda w: jax.lax.scan(lambda x, y: (jnp.sign(y), x), 0.0, w)[1].sum()),
    "smooth scan": (GRADIENT, lambda w: jax.lax.fori_loop(0, 3, lambda i, x: x + w[i], 0.0)),
    "smooth": (GRADIENT, lambda w: near_four(jnp.clip(w.sum(), 0, 9))),
    "activations": (GRADIENT, lambda w: jax.nn.softmax(jax.nn.leaky_relu(jax.nn.softplus(jax.nn.relu(w))))[0]),
    "log sum": (GRADIENT, lambda w: jax.nn.logsumexp(jax.nn.log_softmax(w) * w)),
}


@pytest.mark.parametrize("kind", REWARDS)
def test_the_default_method_is_one_that_sees_the_reward(kind):
    name, reward = REWARDS[kind]
    assert pj.Search(paying(reward), itself()).method.name == name


@pytest.mark.parametrize(
    ("name", "step"),
    [
        (POPULATION, lambda x, a, u: ((jnp.round(a.sum()), x[0]), x[1])),
        (GRADIENT, lambda x, a, u: ((a.sum() + jnp.round(u), x[0]), x[1])),
        (GRADIENT, lambda x, a, u: ((jnp.round(a.sum()), x[0]), a.sum())),
        (POPULATION, lambda x, a, u: ((a.sum(), x[0]), 1.0, x[1] > 1)),
        (BOTH, lambda x, a, u: ((a.sum(), x[0]), x[0], x[1] > 1)),
    ],
    ids=["two steps later", "rounded noise", "a rounded state that is unused", "survival", "reward and survival"],
)
def test_paths_are_followed_through_the_state(name, step):
    assert pj.Search(pj.Simulator(lambda u: (0.0, 0.0), step), itself()).method.name == name


def test_the_inventory_rounds_its_orders(key):
    network = eqx.nn.MLP(1, "scalar", 16, 1, key=key)
    policy = Function(lambda network, shelf: network(shelf.stock[None] / 10), network)
    assert pj.Search(pj.domains.inventory(), policy).method.name == POPULATION


BANDIT = pj.Simulator(lambda u: 0, lambda state, arm, u: (state, 1.0 * arm), 1.0, time_limit=1, num_actions=2)


def test_logits_may_lack_a_gradient_too():
    def name(logit):
        return pj.Search(BANDIT, Categorical(lambda w, s: jnp.stack([0, logit(w)]), np.zeros(2))).method.name

    assert name(lambda w: w.sum()) == "score-function gradients"
    assert name(lambda w: jnp.round(w.sum())) == POPULATION
    assert name(lambda w: w[0] + (w[1] > 1)) == "score-function gradients and cross-entropy"


def test_a_smooth_recurrent_policy_keeps_its_gradient():
    def cell(w, memory, seen):
        return (jnp.tanh(memory + w[seen]),) * 2

    policy = pj.policies.Recurrent(cell, np.zeros(3), np.zeros((3, 3)), logits=True)
    assert pj.Search(pj.domains.tiger(), policy).method.name == "score-function gradients"


def test_search_learns_through_a_rounded_action(key):
    model = pj.Simulator(lambda u: 0.0, lambda s, a, u: (s, near_four(a)), 0.5)
    found = pj.search(model, Function(lambda w, s: jnp.round(w.sum()), ZEROS), key)
    assert jnp.round(found.policy.parameters.sum()) == 4 and found.improved


def case(name, reward, start, best, tolerance, quick=False):
    return pytest.param(reward, start, best, tolerance, id=name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("reward", "start", "best", "tolerance"),
    [
        case("threshold", REWARDS["threshold"][1], ZEROS, 1, 0.01, quick=True),
        case("round and penalty", REWARDS["round and penalty"][1], ZEROS, -0.01 * 3.5**2 / 40, 0.01),
        case("each rounded", lambda w: -jnp.abs(jnp.round(w) - np.arange(40) % 5).sum(), ZEROS, 0, 0),
        case("saturated", REWARDS["smooth"][1], ZEROS - 3, 0, 0.05),
        case("one saturated", lambda w: jnp.clip(w[0], 5, 6) - ((w[1:] - 1) ** 2).sum(), ZEROS, 6, 0.01),
        case("not a number", lambda w: near_four(w.sum()) + jnp.sqrt(0 * w[0]), ZEROS, 0, 0.05),
    ],
)
def test_the_default_finds_the_optimum_in_a_callers_compiled_loop(key, reward, start, best, tolerance):
    @jax.jit
    def run(start):
        search = pj.Search(paying(reward), itself(start), n=1)
        state, _ = jax.lax.scan(lambda state, _: search.step(state), search.init(key), length=search.steps)
        return jax.vmap(reward)(search.policies(state).parameters).max()

    assert run(start) >= best - tolerance


@pytest.mark.slow
def test_saturated_logits_turn_a_search_to_cross_entropy(key):
    start = Categorical(lambda w, s: jnp.stack([0, jnp.clip(w, -30, 30) * 9]), -40.0)
    found = pj.search(BANDIT, start, key, restarts=1, held_out=100)
    assert found.method == POPULATION and found.held_out_value == 1


def test_a_chosen_method_that_cannot_move_names_the_cause(key):
    for cause, kind in [("round", "round"), ("a comparison", "cond"), ("cannot differentiate", "while loop")]:
        with pytest.raises(TypeError, match=cause):
            pj.Search(paying(REWARDS[kind][1]), itself(), method=methods.Pathwise())
    with pytest.raises(ValueError, match="saturated clip"):
        pj.search(paying(REWARDS["smooth"][1]), itself(ZEROS - 3), key, method=methods.Pathwise(), steps=3)


def test_a_derivative_of_the_users_own_is_accepted():
    @jax.custom_jvp
    def rounded(x):
        return jnp.round(x)

    rounded.defjvp(lambda primals, tangents: (rounded(*primals), *tangents))
    assert pj.Search(paying(lambda w: near_four(rounded(w.sum()))), itself()).method.name == BOTH


@pytest.mark.slow
def test_a_search_that_diverges_returns_its_start(key):
    model = paying(lambda w: -((w - 1) ** 2))
    found = pj.search(model, itself(0.9), key, method=methods.Pathwise(optax.sgd(2.0)), steps=100)
    assert not found.improved and found.policy.parameters == np.float32(0.9)
    assert "nothing better than its start" in found.summary()
