"""Write models as `.POMDP` and `.mdp` files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pacjax._base import archive
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP
from pacjax.rewards import Random

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_RESERVED = {"discount", "values", "states", "actions", "observations", "T", "O", "R", "uniform", "identity"}
_RESERVED |= {"reward", "cost", "start", "include", "exclude", "reset"}


def write(model: Any, path: str | os.PathLike[str]) -> None:
    if not isinstance(model, MDP | POMDP):
        raise TypeError(f"Only an MDP or a POMDP can be saved, not a {type(model).__name__}.")
    if Path(path).suffix.lower() not in (".pomdp", ".mdp"):
        raise ValueError(f"End the name {path} in .POMDP or .mdp.")
    mdp = model.mdp if isinstance(model, POMDP) else model
    lacking = {
        "terminal flags": mdp.terminal.any(),
        "action masks": not mdp.available.all(),
        "random rewards": isinstance(mdp.rewards, Random),
        "an observation before the first action": isinstance(model, POMDP) and not model.sensor.blind_start,
    }
    for feature, present in lacking.items():
        if present:
            raise ValueError(f"The file format cannot express {feature}.")
    with archive.replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in _lines(model, mdp))


def _number(value: Any) -> str:
    return np.format_float_positional(value, trim="0")


def _declare(keyword: str, names: tuple[str, ...] | None, count: int) -> str:
    for name in names or ():
        if not _NAME.fullmatch(name) or name in _RESERVED:
            raise ValueError(f"The file format cannot express {name!r} among the {keyword}: it is not a plain name.")
    return f"{keyword}: {' '.join(names) if names else count}"


def _lines(model: MDP | POMDP, mdp: MDP) -> Iterator[str]:
    yield f"discount: {_number(np.asarray(mdp.discount)[()])}"
    yield f"values: {'cost' if mdp.cost else 'reward'}"
    yield _declare("states", mdp.state_names, mdp.num_states)
    yield _declare("actions", mdp.action_names, mdp.num_actions)
    start = np.asarray(mdp.initial_probability)
    observed = None
    if isinstance(model, POMDP):
        yield _declare("observations", model.observation_names, model.num_observations)
        observed = model.observed_rewards and [np.asarray(x) for x in model.observed_rewards]
    # The reference parser takes a state's index as the start only in an MDP.
    yield f"start: {start.argmax() if model is mdp and np.count_nonzero(start) == 1 else ' '.join(map(_number, start))}"

    next_state, chance, reward = (np.asarray(x) for x in (mdp.next_state, mdp.probability, mdp.outcome_reward))
    for s, a in np.ndindex(chance.shape[:2]):
        for after in np.unique(next_state[s, a, chance[s, a] > 0]):
            same = (next_state[s, a] == after) & (chance[s, a] > 0)
            yield f"T: {a} : {s} : {after} {_number(chance[s, a, same].sum())}"
            paid = observed[1][observed[0][s, a, same]] if observed else reward[s, a, same, None]
            if (paid != paid[0]).any():
                raise ValueError(
                    f"The file format cannot express two rewards for state {s}, action {a}, next state {after}."
                )
            for o in np.flatnonzero(paid[0]):
                field = "" if model is mdp else f" : {o if observed else '*'}"
                yield f"R: {a} : {s} : {after}{field} {_number(paid[0, o])}"
    if isinstance(model, POMDP):
        signal, chance = np.asarray(model.sensor.signal), np.asarray(model.sensor.chances.probability)
        for a, s, slot in np.argwhere(chance > 0):
            yield f"O: {a if len(signal) > 1 else '*'} : {s} : {signal[a, s, slot]} {_number(chance[a, s, slot])}"
