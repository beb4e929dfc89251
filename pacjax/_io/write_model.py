"""Write models as `.POMDP` and `.mdp` files that pomdp-solve's parser accepts."""

import contextlib
import gzip
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
from jaxtyping import Float

from pacjax._base import archive
from pacjax._io.statements import START_COMMENT
from pacjax._io.text import format_of, is_gzipped
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP
from pacjax.rewards import Random

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_RESERVED = {
    *("discount", "values", "states", "actions", "observations", "start", "T", "O", "R"),
    *("reward", "cost", "include", "exclude", "uniform", "identity", "reset"),
}
_ROW_TOLERANCE = 1e-6
"""pomdp-solve refuses a row whose sum is 1e-5 away from 1."""


def write(model: AbstractModel, path: Path) -> None:
    if format_of(path) not in (".pomdp", ".mdp"):
        raise ValueError(f"End the name {path} in .POMDP, .mdp or .npz.")
    tables = model.tables()
    if tables is None or tables is not model or tables.is_game:
        raise TypeError(f"Only an MDP or a POMDP can be saved as text, not a {type(model).__name__}. Use .npz.")
    mdp = tables.dynamics
    pomdp = None if tables.shows_state else cast(POMDP, tables)

    lacking = {
        "terminal flags": mdp.terminal.any(),
        "action masks": not mdp.available.all(),
        "random rewards": isinstance(mdp.rewards, Random),
        "an observation before the first action": pomdp is not None and not pomdp.sensor.blind_start,
        "a time limit": model.time_limit is not None,
    }
    present = [feature for feature, is_present in lacking.items() if is_present]
    if present:
        raise ValueError(f"The file format cannot express {' or '.join(present)}. A .npz file holds any model.")

    write_lines(itertools.chain(_header(mdp, pomdp), _steps(mdp, pomdp), _observations(pomdp)), path)


def write_lines(lines: Iterator[str], path: Path) -> None:
    """Write text, whole or not at all, and packed if the name ends in `.gz`."""
    with archive.replacing(path) as file:
        # The file's name and the time would make equal models give different bytes.
        packed = gzip.GzipFile("", "wb", fileobj=file, mtime=0) if is_gzipped(path) else contextlib.nullcontext(file)
        with packed as target:
            target.writelines(f"{line}\n".encode() for line in lines)


def _header(mdp: MDP, pomdp: POMDP | None) -> Iterator[str]:
    yield f"discount: {_number(float(mdp.objective.discount))}"
    yield f"values: {'cost' if mdp.cost else 'reward'}"
    yield _declaration("states", mdp.state_names, mdp.num_states)
    yield _declaration("actions", mdp.action_names, mdp.num_actions)

    # pomdp-solve takes probabilities as the start only in a POMDP, and a state's index only in an MDP.
    start = _distribution(np.asarray(mdp.initial_probability))
    if pomdp is not None:
        yield _declaration("observations", pomdp.observation_names, pomdp.num_observations)
        yield f"start: {' '.join(map(_number, start))}"
    elif np.count_nonzero(start) == 1:
        yield f"start: {start.argmax()}"
    else:
        yield f"{START_COMMENT} {' '.join(map(_number, start))}"


def _declaration(keyword: str, names: tuple[str, ...] | None, count: int) -> str:
    if names is None:
        return f"{keyword}: {count}"
    for name in names:
        if not _NAME.fullmatch(name) or name in _RESERVED:
            raise ValueError(f"The file format cannot express {name!r} among the {keyword}: it is not a plain name.")
    return f"{keyword}: {' '.join(names)}"


def _steps(mdp: MDP, pomdp: POMDP | None) -> Iterator[str]:
    """The `T:` and `R:` statements. Outcomes with one next state become one transition."""
    next_state = np.asarray(mdp.next_state)
    probability = np.asarray(mdp.probability)
    # Each outcome's rewards are a row of a table, which has a column for each ending of an `R:` statement.
    if pomdp is not None and pomdp.observed_rewards is not None:
        reward_row = np.asarray(pomdp.observed_rewards.row)
        reward_table = np.asarray(pomdp.observed_rewards.table)
        endings = [f" : {observation}" for observation in range(pomdp.num_observations)]
    else:
        reward_row = np.arange(next_state.size).reshape(next_state.shape)
        reward_table = np.asarray(mdp.outcome_reward).reshape(-1, 1)
        endings = ["" if pomdp is None else " : *"]

    for state, action in np.ndindex(next_state.shape[:2]):
        possible = probability[state, action] > 0
        targets, merged = np.unique(next_state[state, action, possible], return_inverse=True)
        chances = np.bincount(merged, probability[state, action, possible]).astype(probability.dtype)
        rewards = reward_table[reward_row[state, action, possible]]
        for position, (target, chance) in enumerate(zip(targets, _distribution(chances), strict=True)):
            paid = rewards[merged == position]
            if (paid != paid[0]).any():
                place = f"state {state}, action {action}, next state {target}"
                raise ValueError(f"The file format cannot express two rewards for {place}.")
            yield f"T: {action} : {state} : {target} {_number(chance)}"
            for column in np.flatnonzero(paid[0]):
                yield f"R: {action} : {state} : {target}{endings[column]} {_number(paid[0, column])}"


def _observations(pomdp: POMDP | None) -> Iterator[str]:
    if pomdp is None:
        return
    signal = np.asarray(pomdp.sensor.signal)
    probability = np.asarray(pomdp.sensor.chances.probability)
    for action, state in np.ndindex(signal.shape[:2]):
        actions = "*" if len(signal) == 1 else action
        chances = _distribution(probability[action, state])
        for slot in np.flatnonzero(chances):
            yield f"O: {actions} : {state} : {signal[action, state, slot]} {_number(chances[slot])}"


def _distribution(row: Float[np.ndarray, " width"]) -> Float[np.ndarray, " width"]:
    """The row, cleared of the rounding that pomdp-solve refuses: an entry above 1, -0.0, or a sum that has drifted."""
    total = row.sum(dtype=float)
    if abs(total - 1) > _ROW_TOLERANCE:
        row = (row / total).astype(row.dtype)
    return np.minimum(np.abs(row), 1)


def _number(value: float | np.floating) -> str:
    """The shortest digits that identify the value, with a point: pomdp-solve reads a whole number as 32 bits."""
    return np.format_float_positional(value, trim="0")
