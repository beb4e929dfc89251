import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, assert_refused

import pacjax as pj
from pacjax.policies import AlphaVectors, Controller, NonStationary, Profile, Recurrent, Tabular

S, A, Y, N, H = 3, 2, 2, 3, 4
RNG = np.random.default_rng(0)
MOVES, START = RNG.dirichlet(np.ones(S), (S, A)), RNG.dirichlet(np.ones(S))
SEEN, PAID = RNG.dirichlet(np.ones(Y), (A, S)), RNG.normal(size=(S, A, S, Y))


def rows(*shape, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(shape[-1]), shape[:-1])


def by_histories(choose, blind, horizon=H):
    """The value of `choose(observations, actions)`, summed over every history. Y means "nothing yet"."""
    seen = SEEN if blind else np.stack([SEEN[0]] * A)

    def value(weights, observations, actions):
        total = 0
        for a, chance in enumerate(choose(observations, actions)):
            joint = chance * weights[:, None, None] * MOVES[:, a, :, None] * seen[a]
            total += (joint * PAID[:, a]).sum()
            for o in range(Y) if chance and len(observations) < horizon else ():
                total += 0.9 * value(joint[..., o].sum(0), (*observations, o), (*actions, a))
        return total

    return value(START, (Y,), ()) if blind else sum(value(START * seen[0, :, o], (o,), ()) for o in range(Y))


def pomdp(blind):
    return pj.POMDP(MOVES, SEEN if blind else SEEN[0], PAID, 0.9, START)


def filtered(output, links, start):
    """A stochastic controller as a function of the history, by filtering its node."""

    def choose(observations, actions):
        node = start
        for o, last, a in zip(observations, (0, *actions), (*actions, None), strict=True):
            node = node if o == Y else node @ links[:, last, o]
            node = node if a is None else node * output[:, a]
        return node @ output / node.sum()

    return choose


def tree_node(observations, actions, remember):
    node = 0
    for o, a in zip(observations, (0, *actions), strict=True):
        node = node if o == Y else node * (A * Y if remember else Y) + remember * a * Y + o + 1
    return node


def policy_and_rule(kind, blind):
    inputs, eye = Y + blind, np.eye(N)
    if kind == "reactive":
        return Tabular(table := rows(inputs, A)), lambda o, a: table[o[-1]]
    if kind == "non-stationary":
        return NonStationary(Tabular(table := rows(3, inputs, A))), lambda o, a: table[min(len(a), 2), o[-1]]
    if kind == "window":
        return pj.policies.history_window(table := rows(3, 3, A), 2), lambda o, a: table[(Y, *o)[-2:]]
    if kind == "tree":
        return pj.policies.history_tree(table := rows(31, A), Y), lambda o, a: table[tree_node(o, a, False)]
    if kind == "tree with actions":
        policy = pj.policies.history_tree(table := rows(341, A), Y, num_actions=A)
        return policy, lambda o, a: table[tree_node(o, a, True)]
    if kind == "deterministic controller":
        actions, links = np.array([0, 1, 1]), np.array([[1, 2], [2, 0], [0, 0]])
        return Controller(actions, links, 1), filtered(np.eye(A)[actions], eye[links][:, None].repeat(A, 1), eye[1])
    output, links, start = rows(N, A), rows(N, A, Y, N, seed=1), rows(N, seed=2)
    if kind == "stochastic controller":
        return Controller(output, links[:, 0], start), filtered(output, links[:, :1].repeat(A, 1), start)
    return Controller(output, links, start), filtered(output, links, start)


@pytest.mark.parametrize("blind", [True, False], ids=["files", "paper"])
@pytest.mark.parametrize(
    "kind",
    [
        "reactive",
        "non-stationary",
        "window",
        "tree",
        "tree with actions",
        "deterministic controller",
        "stochastic controller",
        "controller that sees its action",
    ],
)
def test_finite_memory_matches_a_sum_over_histories(key, kind, blind):
    (policy, rule), model = policy_and_rule(kind, blind), pomdp(blind)
    wanted = by_histories(rule, blind)
    assert pj.exact_value(model, policy, H) == pytest.approx(wanted, abs=1e-5)
    assert_agrees(pj.evaluate(model, policy, pj.Scenarios(key, 100_000, H)), wanted)


@pytest.mark.parametrize("nodes", [3, 50])
def test_batches_of_controllers_over_an_endless_horizon(key, nodes):
    model = pomdp(True)
    policies = pj.policies.sample(model, key, 5, nodes=nodes, deterministic=nodes > 3)
    values = pj.exact_value(model, policies)
    np.testing.assert_allclose(values, pj.exact_value(model, policies, 200), atol=1e-5)
    assert_agrees(pj.evaluate(model, policies, pj.Scenarios(key, 5000, 150)), values)


def test_rewards_keep_their_observation(key):
    steps = pj.rollout(pomdp(True), Tabular(rows(Y + 1, A)), pj.Scenarios(key, 20, 5))
    states, seen = np.asarray(steps.states.state), np.asarray(steps.states.observation)
    assert (steps.observations[:, 0] == Y).all()
    np.testing.assert_allclose(
        steps.rewards, PAID[states[:, :-1], steps.actions, states[:, 1:], seen[:, 1:]], rtol=1e-6
    )


@pytest.mark.parametrize("blind", [True, False])
def test_alpha_vectors_follow_the_bayesian_belief(key, blind):
    vectors, choices = np.random.default_rng(3).normal(size=(6, S)), np.arange(6) % A
    vectors -= (vectors @ START)[:, None] + 1e-3 * np.arange(6)[:, None]

    def rule(observations, actions):
        belief = START if blind else START * SEEN[0, :, observations[0]]
        for o, a in zip(observations[1:], actions, strict=True):
            belief = belief @ MOVES[:, a] * SEEN[a * blind, :, o]
        return np.eye(A)[choices[(vectors @ belief).argmax()]]

    model = pomdp(blind)
    result = pj.evaluate(model, AlphaVectors(model, vectors, choices), pj.Scenarios(key, 200_000, H))
    assert_agrees(result, by_histories(rule, blind))


def test_recurrent_modules(key):
    class Network(eqx.Module):
        cell: eqx.nn.GRUCell

        def __call__(self, memory, observation):
            memory = self.cell(jax.nn.one_hot(observation, Y + 1), memory)
            return 9 * memory[:A], memory

    make = lambda key: Recurrent(Network(eqx.nn.GRUCell(Y + 1, 4, key=key)), jnp.zeros(4), logits=True)  # noqa: E731
    policies = pj.policies.sample(make, key, 2)
    network = eqx.filter_jit(policies[1].cell.function)

    def rule(observations, actions):
        logits, memory = None, jnp.zeros(4)
        for o in observations:
            logits, memory = network(memory, np.array(o))
        return np.asarray(jax.nn.softmax(logits), float)

    result = pj.evaluate(pomdp(True), policies, pj.Scenarios(key, 100_000, 3))
    assert abs(result.value[1] - by_histories(rule, True, 3)) < 4.5 * result.stderr[1]
    assert "independent sample" in pj.error_curve(pomdp(True), policies, key, [4, 8], 2, horizon=3).truth


def test_a_controller_on_an_mdp_with_terminal_states(key):
    model = pj.MDP(MOVES, PAID[..., 0], 0.9, START, terminal=[0, 0, 1])
    policy = Controller(rows(N, A), rows(N, S, N))
    assert_agrees(pj.evaluate(model, policy, pj.Scenarios(key, 50_000, 60)), pj.exact_value(model, policy))


def test_tiger():
    model = pj.domains.tiger()
    # Open a door once one side has been heard twice more than the other.
    policy = Controller([0, 0, 0, 2, 1], [[1, 2], [3, 0], [0, 4], [0, 0], [0, 0]])
    assert pj.exact_value(model, policy) == pytest.approx(19.37137, abs=1e-4)
    trees = pj.enumerate_trees(model, 3)
    assert len(trees) == 3**7
    assert pj.exact_value(model.with_discount(1), trees, 3).max() == pytest.approx(2.72, abs=1e-5)
    assert len(pj.enumerate_trees(pomdp(False), 2)) == 2**6
    with pytest.raises(ValueError, match="too many"):
        pj.enumerate_trees(model, 9)


def test_costs_are_reported_and_minimised(key):
    paid, owed = pj.MDP(MOVES, PAID[..., 0], 0.9), pj.MDP(MOVES, -PAID[..., 0], 0.9, cost=True)
    for horizon in None, 3:
        np.testing.assert_allclose(pj.solve(owed, horizon).q, -pj.solve(paid, horizon).q, atol=1e-6)
    assert "cost" in repr(pj.evaluate(owed, pj.solve(owed).policy, pj.Scenarios(key, 2)))
    gains, losses = (pj.explore(m, pj.MedianPAC(12, 3, 9.0, 0.01), key, 3, 40, 2) for m in (paid, owed))
    np.testing.assert_allclose(losses.greedy_value, -gains.greedy_value, atol=1e-5)
    np.testing.assert_allclose(losses.cost, gains.cost, atol=1e-3)


def test_mistakes(key):
    model, scenarios = pomdp(True), pj.Scenarios(key, 2)
    with pytest.raises(ValueError, match="a last one for the first step"):
        pj.evaluate(model, Tabular(rows(Y, A)), scenarios)
    with pytest.raises(ValueError, match="reads 3 observations"):
        pj.evaluate(model, Controller([0], [[0, 0, 0]]), scenarios)
    with pytest.raises((TypeError, ValueError), match="terminal_values"):
        pj.solve(model, 2, terminal_values=np.zeros(model.num_states))
    assert_refused(r"successors\[0, 1\] is 4", lambda links: Controller([0], links), np.array([[0, 4]]))
    assert_refused("action in node 0 is 2", lambda a: pj.exact_value(model, Controller(a, [[0, 0]])), np.array([2]))
    assert_refused("of action 0, end state 0 sum to 2", lambda seen: pj.POMDP(MOVES, seen, 0.0), 2 * SEEN)


ACTIONS = 2, 3, 2
GAME_MOVES, GAME_PAID = rows(S, *ACTIONS, S), np.random.default_rng(1).normal(size=(S, *ACTIONS, S, 3))
PRIVATE = [rows(S, size, seed=size) for size in (2, 3, 4)]


@pytest.mark.parametrize("view", ["state", "shared", "private", "joint"])
def test_three_players_match_linear_algebra(key, view):
    joint = rows(S, 24).reshape(S, 2, 3, 4) if view == "joint" else np.einsum("si,sj,sk->sijk", *PRIVATE)
    options = {"shared": {"observations": PRIVATE[0]}, "private": {"observations": PRIVATE}}
    options |= {"state": {}, "joint": {"joint_observations": joint}}
    if view in ("state", "shared"):
        signal = np.eye(S) if view == "state" else PRIVATE[0]
        joint = np.einsum("si,ij,ik->sijk", signal, *[np.eye(signal.shape[1])] * 2)
    game = pj.MarkovGame(GAME_MOVES, GAME_PAID, 0.8, START, **options[view])
    classes = [rows(m, o, a, seed=m) for m, o, a in zip((2, 1, 3), joint.shape[1:], ACTIONS, strict=True)]
    wanted = np.zeros((2, 1, 3, 3))
    for profile in np.ndindex(2, 1, 3):
        play = np.einsum("sijk,ia,jb,kc->sabc", joint, *(own[i] for own, i in zip(classes, profile, strict=True)))
        flow = play[..., None] * GAME_MOVES
        reward = (flow[..., None] * GAME_PAID).sum((1, 2, 3, 4))
        wanted[profile] = START @ np.linalg.solve(np.eye(S) - 0.8 * flow.sum((1, 2, 3)), reward)
    profiles = Profile(*map(Tabular, classes))
    np.testing.assert_allclose(pj.exact_value(game, profiles), wanted, atol=1e-5)
    result = pj.evaluate(game, profiles, pj.Scenarios(key, 10_000, 60))
    assert_agrees(result, wanted)
    assert list(result.table())[:4] == ["policy_0", "policy_1", "policy_2", "player"]


def test_players_with_memory_and_a_blind_start(key):
    game = pj.MarkovGame(GAME_MOVES, GAME_PAID, 0.8, observations=[rows(*ACTIONS, S, 2, seed=i) for i in range(3)])
    profiles = Profile(
        Controller(rows(2, 2), rows(2, 2, 2, 2)),
        pj.policies.sample(game.player(1), key, 2, nodes=2, deterministic=True),
        pj.policies.sample(game.player(2), key, 2),
    )
    assert_agrees(pj.evaluate(game, profiles, pj.Scenarios(key, 50_000, 6)), pj.exact_value(game, profiles, 6))
    assert pj.error_curve(game, profiles, key, [10, 1000], 40, horizon=6).slope == pytest.approx(-0.5, abs=0.07)


def test_a_profile_with_a_recurrent_member(key):
    game, scenarios = pj.domains.fishery(), pj.Scenarios(key, 30, 9)
    other, turns = pj.policies.sample(game.player(1), key, 2), Recurrent(lambda last, seen: (1 - last, 1 - last), 0)
    same = Controller([0, 1], [[1, 1, 1], [0, 0, 0]])
    np.testing.assert_allclose(*(pj.returns(game, Profile(own, other), scenarios) for own in (turns, same)), rtol=1e-6)
    with pytest.raises(TypeError, match="Profile of 2"):
        pj.evaluate(game, other, scenarios)


@pytest.mark.parametrize("cost", [False, True])
def test_deviation_gains(cost):
    dilemma = np.array([[[3, 3], [0, 5]], [[5, 0], [1, 1]]]) * (-1 if cost else 1)
    game = pj.MarkovGame(np.ones((1, 2, 2, 1)), dilemma[None], 0.5, cost=cost)
    values = pj.exact_value(game, Profile(*(pj.policies.enumerate_deterministic(game.player(i)) for i in (0, 1))))
    np.testing.assert_allclose(pj.deviation_gains(game, values), [[[4, 4], [2, 0]], [[0, 2], [0, 0]]], atol=1e-6)


def test_a_best_response_in_the_fishery_is_that_of_the_mdp_it_faces():
    game = pj.domains.fishery()
    both = pj.policies.enumerate_deterministic(game.player(0))
    values = pj.exact_value(game, Profile(both, both))
    best, mdp = (values + pj.deviation_gains(game, values))[0, :, 0], game.joint.mdp
    for index, rival in itertools.islice(enumerate(np.asarray(both.actions)), 0, None, 3):
        pick = np.arange(3)[:, None], np.array([0, 2]) + rival[:, None]
        faced = pj.MDP.from_successors(mdp.next_state[pick], mdp.probability[pick], game.payoffs[pick][..., 0], 0.9, 2)
        assert best[index] == pytest.approx(float(pj.solve(faced).value), rel=1e-5)


def test_a_controller_beside_a_recurrent_player_takes_the_blind_first_step(key):
    game = pj.MarkovGame(GAME_MOVES, GAME_PAID, 0.8, observations=rows(*ACTIONS, S, 2))
    others, scenarios = (Controller(rows(2, 3), rows(2, 2, 2)), Tabular(rows(3, 2))), pj.Scenarios(key, 30, 9)
    firsts = Recurrent(lambda memory, seen: (1, memory), 0), Controller([[0.0, 1.0]], [[[1.0], [1.0]]])
    np.testing.assert_allclose(*(pj.returns(game, Profile(first, *others), scenarios) for first in firsts), atol=1e-5)


@pytest.mark.slow
def test_an_agent_takes_observations_for_states(key):
    model = pj.POMDP(MOVES, np.stack([np.eye(S)] * A), PAID[..., 0], 0.9, START)
    result = pj.explore(model, pj.MedianPAC(300, 1, 20.0, 0.01, 5.0, accumulate=True), key, 300, 20, 4)
    assert pj.exact_value(model, result.policy).mean() > pj.exact_value(model, Tabular(np.full((4, 2), 0.5))) + 1


@pytest.mark.slow
def test_a_game_of_many_visible_states_has_a_small_product(key):
    game = pj.MarkovGame(rows(300, 2, 2, 300), np.random.default_rng(0).normal(size=(300, 2, 2, 2)), 0.5)
    profiles = Profile(*(pj.policies.sample(game.player(i), key, 2, deterministic=i == 0) for i in (0, 1)))
    assert_agrees(pj.evaluate(game, profiles, pj.Scenarios(key, 20_000, 30)), pj.exact_value(game, profiles))
