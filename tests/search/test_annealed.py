"""The default search where tables hide the state, and what a search says of the optimum."""

import itertools
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import pacjax as pj
from pacjax import methods
from pacjax._exact.finite import Span
from pacjax._search.annealed import _over_span, _Tracked, _without_end
from pacjax._search.sweeps import Chain, wiring_of
from pacjax.policies import Controller, Deterministic, Function, Softmax

CORPUS = Path(os.environ.get("PACJAX_CORPUS", Path(__file__).resolve().parents[3] / "shared" / "corpus"))


def hidden(states, signals, *, width, by_action, seed=0, **options):
    """Rows of `width` outcomes, some of which end the episode."""
    rng = np.random.default_rng(seed)

    def rows(*shape):
        table = np.zeros(shape)
        columns = rng.random(shape).argsort(-1)[..., :width]
        np.put_along_axis(table, columns, rng.dirichlet(np.ones(columns.shape[-1]), shape[:-1]), -1)
        return table

    sensor = rows(2, states, signals) if by_action else rows(states, signals)
    rewards = rng.normal(size=(states, 2))
    ends = np.arange(states) == 1
    return pj.POMDP(
        rows(states, 2, states), sensor, rewards, 0.8, rng.dirichlet(np.ones(states)), terminal=ends, **options
    )


def by_hand(model, output, links, start, steps):
    """The value of one controller, whose links may remember the action, from dense float64 tables."""
    mdp, sensor = model.mdp, model.sensor
    states, nodes = mdp.num_states, len(output)
    moves = np.zeros((states, 2, states))
    goes_on = np.where(mdp.terminal, 0, mdp.probability)
    np.add.at(moves, (*np.indices(goes_on.shape)[:2], np.asarray(mdp.next_state)), goes_on)
    seen = np.zeros((len(sensor.signal), states, model.num_observations))
    np.add.at(seen, (*np.indices(sensor.signal.shape)[:2], np.asarray(sensor.signal)), sensor.chances.probability)
    links = np.broadcast_to(links, (nodes, 2, *links.shape[2:]))
    arrival = np.einsum("ato,naom->atnm", np.broadcast_to(seen, (2, *seen.shape[1:])), links)
    values = np.zeros((states, nodes))
    for _ in range(steps):
        later = np.einsum("sat,atn->san", moves, np.einsum("atnm,tm->atn", arrival, values))
        values = np.einsum("na,san->sn", output, np.asarray(mdp.expected_reward)[..., None] + 0.8 * later)
    if not sensor.blind_start:
        values = np.einsum("snm,sm->sn", arrival[0], values)
    return np.asarray(mdp.initial_probability) @ values @ start


@pytest.mark.parametrize(
    ("states", "signals", "by_action", "remembered"),
    [
        (4, 3, False, 2),
        pytest.param(40, 40, True, 1, marks=pytest.mark.slow),  # sparse products
        pytest.param(40, 3, False, 1, marks=pytest.mark.slow),
    ],
)
def test_values_and_slopes_match_dense_tables(states, signals, by_action, remembered):
    model = hidden(states, signals, width=2, by_action=by_action)
    rng = np.random.default_rng(1)
    shapes = [(3, 2), (3, remembered, signals, 3), (3,)]
    point = [rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in shapes]
    direction = [rng.dirichlet(np.ones(shape[-1]), shape[:-1]) - own for shape, own in zip(shapes, point, strict=True)]

    def wired(distance):
        tables = [(own + distance * way)[None] for own, way in zip(point, direction, strict=True)]
        return wiring_of(model, Controller(*tables))[0]

    @jax.jit
    def estimates():
        wiring, change = jax.jvp(wired, (0.0,), (1.0,))
        chain = Chain.of(model, wiring, model.player_rewards, jnp.float32(0.8))
        zero = jnp.zeros((1, states, 3))
        endless = _without_end(chain, jnp.float32(5), _Tracked(zero, zero), jnp.asarray(True))
        found = [endless, _over_span(chain, Span(4))]
        gains = [chain.earned(jnp.moveaxis(tracked.visits, 0, -1), model.player_rewards)[0] for _, tracked in found]
        return list(zip(gains, [sum(map(jnp.vdot, slope, change)) for slope, _ in found], strict=True))

    def reference(distance, steps):
        return by_hand(model, *(own + distance * way for own, way in zip(point, direction, strict=True)), steps)

    with jax.numpy_rank_promotion("allow"):
        found = estimates()
    for steps, (value, slope) in zip((100, 4), found, strict=True):
        assert value == pytest.approx(reference(0, steps), abs=1e-5)
        assert slope == pytest.approx((reference(1e-5, steps) - reference(-1e-5, steps)) / 2e-5, abs=1e-4)


def test_which_searches_anneal(key):
    tiger = pj.domains.tiger()
    start = Controller([0, 1], [[0, 1], [1, 0]])
    assert pj.Search(tiger, start).method.name == "annealed gradients"
    assert pj.Search(tiger, start, maximize=pj.measures.CVaR(0.1)).method.name == "score-function gradients"
    with pytest.raises(TypeError, match="need a POMDP"):
        pj.Search(pj.domains.river_swim(), Softmax(np.zeros((6, 2))), method=methods.Annealed())
    for bad in -0.1, np.nan, [0.1, 0.2]:
        with pytest.raises(ValueError, match="pull must be"):
            methods.Annealed(bad)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 3])
def test_it_finds_the_cheapest_small_controller_and_keeps_a_good_start(key, limit):
    model = hidden(4, 2, width=2, by_action=True, seed=2, cost=True, time_limit=limit)
    every = np.array(list(itertools.product([0, 1], repeat=6)))
    costs = [
        by_hand(model, np.eye(2)[row[:2]], np.eye(2)[row[2:]].reshape(2, 1, 2, 2), [1, 0], limit or 100)
        for row in every
    ]
    worst, best = (Controller(row[:2], row[2:].reshape(2, 2)) for row in every[[np.argmax(costs), np.argmin(costs)]])

    found = pj.search(model, worst, key, restarts=16, steps=100)
    assert isinstance(found.policy.links, Deterministic) and found.exact and found.improved
    assert found.training_value == pytest.approx(min(costs), abs=1e-5)
    assert found.optimum[0] <= min(costs) + 1e-5
    assert pj.search(model, best, key, restarts=16, steps=1).training_value == pytest.approx(min(costs), abs=1e-5)


@pytest.mark.slow
def test_the_summary_tells_how_far_the_optimum_is(key, tmp_path):
    tiger = pj.domains.tiger()
    found = pj.search(tiger, Controller([0], [[0, 0]]), key, restarts=1, steps=20)
    assert found.optimum[0] <= 19.3714 <= found.optimum[1] + 1e-4
    assert found.shortfall == pytest.approx(39.37, abs=0.05) and "falls short by 39.3 to 39.4." in found.summary()
    pj.save(found, tmp_path / "found.npz")
    assert pj.load(tmp_path / "found.npz").summary() == found.summary()
    assert "bound on the optimum" in found.plot(Figure().add_subplot()).get_legend_handles_labels()[1]


@pytest.mark.slow
def test_a_simulated_value_is_compared_with_the_optimum_of_the_same_steps(key):
    arms = pj.MDP(np.ones((1, 3, 1)), [[5.0, 3.0, 1.0]], 1.0, cost=True)
    timid = Function(lambda arm, state: jnp.clip(arm, 0, 1), 0)
    found = pj.search(arms, timid, key, horizon=4, steps=3)
    assert found.optimum.tolist() == [4, 4] and found.shortfall == 8 and not found.exact
    assert "is 4. It falls short by 8, going by its estimate" in found.summary()
    assert pj.search(arms, timid, key, horizon=4, steps=3, maximize=pj.measures.Mean()).optimum is None


@pytest.mark.slow
def test_a_team_is_bounded_by_one_player_who_sees_all(key):
    path = CORPUS / "dpomdp" / "broadcastChannel.dpomdp"
    if not path.exists():
        pytest.skip("needs the public files")
    game = pj.load(path).with_discount(1.0).with_time_limit(3)
    team = pj.policies.Profile(*(pj.policies.sample(game.player(seat), key, 1, nodes=3)[0] for seat in range(2)))
    found = pj.search(game, team, key, restarts=16, steps=100)
    assert found.training_value == pytest.approx(2.99, abs=1e-3)  # the published optimum
    assert found.optimum[0] == -np.inf and 2.99 - 1e-5 <= found.optimum[1] <= 3


@pytest.mark.slow
def test_ten_nodes_find_their_way_in_the_hallway(key):
    path = CORPUS / "pomdp" / "hallway.POMDP"
    if not path.exists():
        pytest.skip("needs the public files")
    model = pj.load(path)
    found = pj.search(model, pj.policies.sample(model, key, 1, nodes=10)[0], key, restarts=16, steps=150, held_out=500)
    assert 0.8 < found.training_value < found.optimum[0] < found.optimum[1] < 1.3
    assert found.training_value == pytest.approx(float(pj.exact_value(model, found.policy)), rel=1e-4)


@pytest.mark.slow
def test_bold_restarts_get_past_doing_nothing(key):
    path = CORPUS / "pomdp" / "tiger-grid.POMDP"
    if not path.exists():
        pytest.skip("needs the public files")
    model = pj.load(path)
    plan = pj.Search(model, pj.policies.sample(model, key, 1, nodes=10)[0], restarts=4, steps=200)
    _, history = jax.lax.scan(lambda state, _: plan.step(state), plan.init(key), length=plan.steps)
    assert history[-1].max() > 1
    assert history.max() < 2.6  # No policy earns that, and the history counts only the true rewards.
