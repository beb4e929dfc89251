"""The file of an agent's state.

Every name in the file is spelt out here, so classes and their fields can change while users' files stay valid. To
change a name, or an array's shape or meaning, raise `VERSION` and convert the older arrays in `read`.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from pacjax._base import archive
from pacjax._explore.learner import AbstractSpace, Learner
from pacjax._explore.tabular import Counted, Listed
from pacjax._explore.units import Successors, Units

KIND = "an agent's state"
VERSION = 1


def write(path: archive.FilePath, learner: Learner) -> None:
    """Save one learner."""
    archive.write(path, KIND, _record(learner), version=VERSION)


def read(path: archive.FilePath, template: Learner) -> Learner:
    """`template` with what the learner at `path` had learnt, if the two have the same settings and shapes."""
    saved = archive.read(path, KIND, newest=VERSION)
    expected = _record(template)
    settings = _settings(template)

    def fits(name: str) -> bool:
        if name not in saved or name not in expected:
            return False
        if saved[name].shape != expected[name].shape or saved[name].dtype != expected[name].dtype:
            return False
        return name not in settings or np.array_equal(saved[name], expected[name])

    for name in [*expected, *saved]:
        if not fits(name):
            raise ValueError(f"{path} was saved with another agent, problem or precision: {name} differs.")
    arrays = [jnp.asarray(saved[name]) for name in _learnt(template)]
    return eqx.tree_at(lambda learner: list(_learnt(learner).values()), template, arrays)


def _record(learner: Learner) -> dict[str, np.ndarray]:
    return {name: np.asarray(value) for name, value in (_settings(learner) | _learnt(learner)).items()}


def _settings(learner: Learner) -> dict[str, Array | int]:
    """What `init` fixed."""
    rule = learner.rule
    return {
        "rule.k_m": rule.k_m,
        "rule.fresh": rule.fresh,
        "rule.capped": rule.capped,
        "rule.k": rule.k,
        "rule.period": rule.period,
        "rule.q_max": rule.q_max,
        "rule.epsilon_a": rule.epsilon_a,
        "rule.epsilon_b": rule.epsilon_b,
        "rule.discount": rule.discount,
        **({} if learner.held is None else {"held.steps": learner.held.steps, "held.discount": learner.held.discount}),
        **_settings_of_space(learner.space),
    }


def _settings_of_space(space: AbstractSpace) -> dict[str, Array]:
    if isinstance(space, Counted):
        return {"space.mask": space.mask, "space.successors": space.successors}
    if isinstance(space, Listed):
        return {"space.mask": space.mask}
    assert isinstance(space, Units)
    return {"space.centres.radius": space.centres.radius}


def _learnt(learner: Learner) -> dict[str, Array]:
    """What samples have changed."""
    arrays = {
        "q": learner.q,
        "used": learner.used,
        "collected": learner.collected,
        "sums": learner.sums,
        "base": learner.base,
        "due": learner.due,
        "stale": learner.stale,
        "sweeps": learner.sweeps,
        **_learnt_by_space(learner.space),
    }
    if learner.lost is not None:
        arrays["lost"] = learner.lost
    if learner.stages is not None:
        arrays["stages"] = learner.stages
    if learner.held is not None:
        arrays |= _observations("held.observation", learner.held.observation)
        arrays |= {"held.action": learner.held.action, "held.reward": learner.held.reward}
    return arrays


def _learnt_by_space(space: AbstractSpace) -> dict[str, Array]:
    if isinstance(space, Counted):
        return {"space.counts": space.counts, "space.weights": space.weights}
    if isinstance(space, Listed):
        return {"space.collecting": space.collecting, "space.active": space.active, "space.weight": space.weight}
    assert isinstance(space, Units)
    return {
        **_observations("space.centres.states", space.centres.states),
        "space.centres.actions": space.centres.actions,
        "space.centres.count": space.centres.count,
        **_successors("space.collecting", space.collecting),
        **_successors("space.active", space.active),
        "space.weight": space.weight,
    }


def _successors(prefix: str, successors: Successors) -> dict[str, Array]:
    return {
        **_observations(f"{prefix}.state", successors.state),
        f"{prefix}.unit": successors.unit,
        f"{prefix}.gap": successors.gap,
        f"{prefix}.continues": successors.continues,
    }


def _observations(prefix: str, observations: PyTree) -> dict[str, Array]:
    """The parts of an observation go by the user's own keys and fields."""
    arrays = {}
    for path, leaf in jax.tree.leaves_with_path(observations):
        parts = [jax.tree_util.keystr((part,), simple=True) for part in path]
        name = ".".join([prefix, *parts])
        if name in arrays:
            raise ValueError(f"Two parts of an observation would both be saved as {name}: rename one.")
        arrays[name] = leaf
    return arrays
