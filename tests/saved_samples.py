"""One small thing of every kind that can be saved.

`python tests/saved_samples.py FOLDER` writes those that the folder lacks, and notes in its `facts.json` what each
result's attributes were. The folder of a released format is written by that release, and never changes.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import pacjax as pj
from pacjax import policies

TABLE = np.array([[0.25, 0.75 - 1e-9, 1e-9], [1, 0, 0], [0, 0.5, 0.5]])
MOVES = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.2, 0.8]]])
SIGNALS = np.array([[0.8, 0.2], [0.1, 0.9]])
PAY = np.array([[0.0, 0.3], [1.0, 0.1]])


def threshold(level, observation):
    return observation >= level["at"]


def jitter(width, observation, u):
    return observation + width * u[0]


def remember(decay, memory, observation):
    trace = decay * memory["trace"] + observation
    return jnp.stack([trace, -trace]), {"trace": trace}


def spike(u, height):
    return height * (u > 0.5)


def distance(x, action, other, other_action):
    return jnp.where(action == other_action, 10 * abs(x - other), jnp.inf)


def pair_distance(x, action, other, other_action):
    return distance(x.x, action, other.x, other_action)


class Place(NamedTuple):
    x: jax.Array
    visits: jax.Array


class Linear(eqx.Module):
    weight: jax.Array

    def __call__(self, observation):
        return self.weight * observation


class Cycle(policies.AbstractPolicy):
    period: jax.Array

    @property
    def batch_shape(self):
        return self.period.shape

    def init(self, noise):
        return 0

    def step(self, memory, observation, noise):
        return memory % self.period, memory + 1


class Shifted(policies.Tabular):
    shift: jax.Array

    def __init__(self, probabilities, shift):
        super().__init__(probabilities)
        self.shift = jnp.asarray(shift)

    def act(self, observation, noise):
        return (super().act(observation, noise) + self.shift) % 3


class Planner(policies.AbstractPolicy):
    """A user's policy that holds built-in policies and models."""

    rule: policies.AbstractPolicy
    known: policies.Shared
    bias: jax.Array

    @property
    def batch_shape(self):
        return self.bias.shape

    def step(self, memory, observation, noise):
        return self.rule.step(memory, observation, noise)


def mdp(**options):
    return pj.MDP(MOVES, PAY, 0.5, **options)


def walk():
    def step(place, action, u):
        return Place(jnp.clip(place.x + action - u, 0, 1), place.visits + 1), place.x

    return pj.Simulator(lambda u: Place(u, 0), step, 0.5, num_actions=2)


def vectors(rewards, observations=SIGNALS, **options):
    model = pj.POMDP(MOVES, observations, rewards, 0.9, [0.3, 0.7], **options)
    return policies.AlphaVectors(model, [[1, 0], [0, 1]], [0, 1])


def planner(x):
    hidden = pj.POMDP(MOVES, np.eye(2), x * PAY, 0.1 * x)
    simulator = pj.Simulator(Linear(jnp.ones(1) * x), spike, 0.2 * x, parameters=x, reward_range=(0, x))
    known = hidden, simulator, policies.Controller([0, 1], [[0, x % 2], [1, 0]]), pj.AverageReward(mdp())
    return Planner(policies.Function(threshold, {"at": x}), policies.Shared(known), jnp.asarray(0.5 * x))


def key():
    return jax.random.key(0)


def both():
    return policies.Deterministic([[0, 0], [1, 0]])


def units(distance):
    return pj.ContinuousMedianPAC(pj.MedianPAC(2, 1, 10.0, 0.01, 2.0), distance, 0.8, max_units=32)


def unit_policy():
    agent = units(distance)
    states = jnp.array([0.1, 0.5, 0.9])
    actions = jnp.array([0, 1, 1])
    return agent.fit(agent.init(0.0, 2, 0.5), states, actions, states, states[::-1]).policy


PLAIN_POLICIES = {
    "tabular": lambda: policies.Tabular(TABLE),
    "softmax": lambda: policies.Softmax([[0, -np.inf]]),
    "mixture": lambda: policies.Mixture(policies.Deterministic([[0, 1], [1, 1]]), [0.25, 0.75]),
    "stages": lambda: policies.NonStationary(policies.Deterministic([[0, 1], [1, 1]])),
    "controller": lambda: policies.Controller(TABLE[:2], [[0, 1], [1, 0]], 1),
    "random-controller": lambda: policies.Controller([0, 1], [MOVES, MOVES[::-1]], [0.4, 0.6]),
    "window": lambda: policies.history_window(np.arange(3), 1),
    "tree": lambda: policies.history_tree([[0, 1, 0, 1, 1]] * 2, 2, num_actions=2),
    "vectors": lambda: policies.AlphaVectors(pj.domains.tiger(), [[1, 0], [0, 1]], [1, 2]),
    "observed-rewards": lambda: vectors(np.arange(16.0).reshape(2, 2, 2, 2), cost=True, state_names=["a", "b"]),
    "certain-signals": lambda: vectors(PAY, np.eye(2), terminal=[False, True], observation_names=["x", "y"]),
    "profile": lambda: policies.Profile(policies.Tabular(TABLE), policies.Deterministic([[0], [1]])),
    "one-of": lambda: policies.stack([policies.Tabular(TABLE), policies.Deterministic([0, 1, 2])]),
    "rule": lambda: policies.Function(pj.domains.reorder_rule, (5, 15)),
    "admission": lambda: policies.Function(pj.domains.admission_rule, np.arange(3), batch_ndim=1),
}
"""Policies that load without `like`."""

OWN_POLICIES = {
    "function": lambda x: policies.Function(threshold, {"at": x}),
    "noisy-function": lambda x: policies.Function(jitter, np.array([0.1, 0.2]) * x, batch_ndim=1, noise=2),
    "keyed-function": lambda x: policies.Function(spike, [jax.random.key(x), Place(x, 2), jnp.bfloat16(x)]),
    "categorical": lambda x: policies.Categorical(Linear(jnp.array([0.1, -0.3]) * x)),
    "recurrent": lambda x: policies.Recurrent(remember, {"trace": 0.1 * x}, 0.3 * x, logits=True),
    "normal-rewards": lambda x: vectors(pj.rewards.normal(x * PAY, 0.5)),
    "own-rewards": lambda x: vectors(pj.rewards.Random(spike, 2.0 * x, mean=x, bounds=(0, 2 * x))),
    "own-policy": lambda x: Cycle(jnp.array([2, 3]) * x),
    "own-subclass": lambda x: Shifted(np.roll(TABLE, x, 0), x),
    "own-members": lambda x: policies.Profile(Cycle(jnp.array(x)), policies.Function(threshold, {"at": x})),
    "own-around-built-in": planner,
}
"""Policies with code of the user's. The one made from 1 is saved, and the one made from 2 serves as `like`."""


class Result(NamedTuple):
    make: Callable[[], object]
    like: Callable[[], object] = lambda: None


def _identification():
    scenarios = pj.Scenarios(key(), 16, 8)
    return pj.identify(mdp(), both(), scenarios, pj.returns(mdp(), both()[1], scenarios))


def _nash():
    game = pj.domains.fishery(discount=0.5)
    classes = [policies.sample(game.player(seat), key(), 2) for seat in range(2)]
    return pj.certify_nash(game, policies.Profile(*classes), key(), 16, pilot=16)


RESULTS = {
    "game-evaluation": Result(
        lambda: pj.evaluate(pj.domains.fishery(), policies.Profile(lambda o: 0, lambda o: 1), pj.Scenarios(key(), 4, 3))
    ),
    "trajectories": Result(lambda: pj.rollout(pj.domains.tiger(), lambda o: 0, pj.Scenarios(key(), 2, 3))),
    "own-trajectories": Result(lambda: pj.rollout(walk(), lambda place: 1, pj.Scenarios(key(), 2, 3)), walk),
    "staged-solution": Result(lambda: pj.solve(mdp(mask=[[True, False], [True, True]]), 3)),
    "certificate": Result(lambda: pj.certify(mdp(), both(), key(), 16)),
    "baseline-certificate": Result(lambda: pj.certify(mdp(), both(), key(), epsilon=1.0, baseline=both()[0])),
    "unbounded-certificate": Result(lambda: pj.certify(pj.domains.noisy_corridor(), lambda x: 1, key(), 64, horizon=8)),
    "average-certificate": Result(
        lambda: pj.certify(pj.AverageReward(mdp(), mixing=(2, 0.7)), both(), key(), 16, horizon=20)
    ),
    "class-certificate": Result(
        lambda: pj.certify(mdp(), policies.Mixture(both(), [0.5, 0.5]), key(), 16, method=pj.bounds.Counting())
    ),
    "own-selection": Result(
        lambda: pj.select(mdp(), Cycle(jnp.array([[1, 2]])), key(), 1.0), lambda: Cycle(jnp.array(7))
    ),
    "two-identification": Result(_identification),
    "two-nash": Result(_nash),
    "uncertified-search": Result(
        lambda: pj.search(
            pj.Simulator(lambda u: 1.0, lambda x, a, u: (x, -((a - 1) ** 2)), 0.5),
            Linear(jnp.zeros(())),
            key(),
            held_out=8,
            restarts=2,
            steps=2,
            n=2,
            horizon=2,
        ),
        lambda: Linear(jnp.ones(())),
    ),
    "two-curve": Result(lambda: pj.error_curve(mdp(), both(), key(), (2, 4), 2, horizon=3)),
    "units": Result(unit_policy, lambda: units(distance).init(0.0, 2, 0.5).policy),
    "unit-exploration": Result(
        lambda: pj.explore(walk(), units(pair_distance), key(), 2, 3, 2),
        lambda: units(pair_distance).init(Place(0.0, 0), 2, 0.5).policy,
    ),
}

MODELS = {
    "masked-model": lambda: mdp(mask=[[True, False], [True, True]], time_limit=7, action_names=["a", "b"]),
    "near-one-model": lambda: mdp().with_discount(0.99999),
    "normal-model": lambda: pj.MDP(MOVES, pj.rewards.normal(PAY, 0.5)),
    "uniform-model": lambda: pj.MDP(MOVES, pj.rewards.uniform(PAY, 0.5)),
    "bernoulli-model": lambda: pj.MDP(MOVES, pj.rewards.bernoulli(PAY)),
    "pareto-model": lambda: pj.MDP(MOVES, pj.rewards.pareto(PAY, 3)),
    "pomdp-model": pj.domains.tiger,
    "game-model": pj.domains.fishery,
    "average-model": lambda: pj.AverageReward(mdp(), burn_in=3, mixing=(2, 0.5)),
    "chain-model": lambda: pj.InducedChain(mdp()),
}
"""Models that load without `like`. Format 1 had none."""

IN_FLOAT64 = "tabular", "observed-rewards", "recurrent", "certificate", "trajectories", "staged-solution", "units"
"""These are also saved with x64 on, under their name and `-64`."""

_ATTRIBUTES = """value stderr lower upper delta epsilon n horizon method subject scope assumptions index samples
    gap q state_values sup_error sizes reference_size common searched training_value held_out_value history quantity
    uncertified returns steps cost greedy_value optimal_value checkpoints states observations actions rewards alive
    differences deviations certificate policy scenarios key period function weight mismatch""".split()  # noqa: SIM905


def facts(thing, prefix=""):
    """What a user can read of a result, as JSON."""
    found = {}
    for name in _ATTRIBUTES:
        value = getattr(thing, name, None)
        if eqx.is_array(value) and name == "key":
            found[prefix + name] = jax.random.key_data(value).tolist()
        elif isinstance(value, eqx.Module):
            found |= facts(value, f"{prefix}{name}.")
        elif value is not None and not callable(value):
            found[prefix + name] = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(value)]
    if hasattr(thing, "centres"):
        found[prefix + "units"] = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(thing.centres.states)]
        found[prefix + "values"] = np.asarray(thing.values).tolist()
    return found


def make(name):
    if name in OWN_POLICIES:
        return OWN_POLICIES[name](1)
    if name == "simulator":
        return pj.Simulator(Linear(jnp.ones(())), spike, 0.8, parameters=3, reward_range=(0, 3), time_limit=30, noise=2)
    return RESULTS[name].make() if name in RESULTS else (PLAIN_POLICIES | MODELS)[name]()


def write_missing(folder):
    notes = folder / "facts.json"
    known = json.loads(notes.read_text()) if notes.exists() else {}
    files = {name: name for name in [*PLAIN_POLICIES, *OWN_POLICIES, *RESULTS, *MODELS, "simulator"]}
    files |= {f"{name}-64": name for name in IN_FLOAT64}
    for stem, name in files.items():
        path = folder / f"{stem}.npz"
        if path.exists():
            continue
        with jax.enable_x64(stem != name):
            thing = make(name)
            pj.save(thing, path)
            if name in RESULTS:
                known[stem] = facts(thing)
        notes.write_text("{\n" + ",\n".join(f'"{x}": {json.dumps(y)}' for x, y in known.items()) + "\n}\n")


if __name__ == "__main__":
    write_missing(Path(sys.argv[1]))
