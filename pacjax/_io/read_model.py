"""Models from `.POMDP`, `.mdp` and `.dpomdp` files."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

from pacjax._base.checks import real_dtype
from pacjax._io.body import MOST_ENTRIES, Body, Rows
from pacjax._io.header import KEYWORDS, read_header
from pacjax._io.statements import TABLES, Statement, commented_start, statements
from pacjax._io.text import error_at, format_of, quoted, read_text
from pacjax._models.game import MarkovGame
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP, ObservedRewards
from pacjax._models.sensor import Sensor
from pacjax._models.tabular import Seats

_IGNORED = "pi_phi"
"""Example policies that some research code appends. They say nothing about the model."""

# The axes of the reward table that follow the action and the state.
_END_STATE = 2
_OBSERVATION = 3


def read(path: Path) -> MDP | POMDP | MarkovGame:
    body, last_line = _parse(path)
    header = body.header
    moves = body.distributions("t", last_line)
    mdp = _mdp(body, moves)
    if header.observations is None:
        return mdp

    pomdp = POMDP.from_parts(
        mdp,
        sensor=_sensor(body.distributions("o", last_line), header.observations.count),
        observed_rewards=_observed_rewards(body, moves),
        observation_names=None if header.decentralised else header.observations.names[0],
    )
    if not header.decentralised:
        return pomdp
    seats = Seats(
        actions=header.actions.sizes,
        observations=header.observations.sizes,
        shared=False,
        action_names=header.actions.names,
        observation_names=header.observations.names,
    )
    return MarkovGame.team(pomdp, seats)


def _parse(path: Path) -> tuple[Body, int]:
    """The file's tables, and the line of its last statement."""
    text = read_text(path)
    decentralised = format_of(path) == ".dpomdp"
    found: dict[str, Statement] = {}

    def new_body(line: int) -> Body:
        if "start" not in found and (start := commented_start(path, text)):
            found["start"] = start
        return Body(path, read_header(path, line, found, decentralised=decentralised))

    body = None
    line = 1
    for statement in statements(path, text, by_line=decentralised):
        line = statement.line
        if statement.keyword in TABLES:
            body = body or new_body(line)
            body.add(statement)
        elif statement.keyword in KEYWORDS:
            word = statement.keyword.split()[0]
            if word in found or body is not None:
                raise statement.error(f"'{word}:' may come only once, and before the first T, O or R.")
            found[word] = statement
        elif statement.keyword != _IGNORED:
            raise statement.error(f"{quoted(statement.keyword + ':')} is not a statement of this format.")
    if body is None:
        new_body(line)  # A fault in the header says more.
        raise error_at(path, line, "the file has no transitions.")
    return body, line


def _mdp(body: Body, moves: Rows) -> MDP:
    header = body.header
    rewards = body.tables["r"]
    too_large = np.abs(rewards.values) > np.finfo(real_dtype()).max
    if too_large.any():
        raise error_at(body.path, rewards.lines[too_large.argmax()], f"a reward is too large for {real_dtype()}.")

    # Rewards that depend on the observation are read at the first one here, and the POMDP replaces them.
    observation = [] if header.observations is None else [np.array(0)]
    paid = rewards.lookup(*_reward_places(body, moves), *observation)
    has_one_start = np.count_nonzero(header.start) == 1
    return MDP.from_successors(
        next_state=moves.outcome.swapaxes(0, 1),
        probability=moves.probability.swapaxes(0, 1),
        rewards=paid if rewards.names_axis(_END_STATE) else paid[..., 0],
        discount=header.discount,
        initial=header.start.argmax() if has_one_start else header.start,
        cost=header.cost,
        state_names=header.states.names[0],
        action_names=None if header.decentralised else header.actions.names[0],
    )


def _reward_places(body: Body, moves: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The action, state and end state of each outcome, which broadcast to (S, A, B), or (S, A, 1) if that will do."""
    action = np.arange(body.header.actions.count)[None, :, None]
    state = np.arange(body.header.states.count)[:, None, None]
    if body.tables["r"].names_axis(_END_STATE):
        return action, state, moves.outcome.swapaxes(0, 1)
    return action, state, np.array(0)


def _sensor(rows: Rows, observations: int) -> Sensor:
    if all((table == table[:1]).all() for table in rows):
        # The action is irrelevant, and a sensor with one table is faster.
        rows = Rows(rows.outcome[:1], rows.probability[:1])
    return Sensor.sparse(rows.outcome, rows.probability, observations, blind_start=True)


def _observed_rewards(body: Body, moves: Rows) -> ObservedRewards | None:
    """Rewards that depend on the observation. Outcomes that the same statements match share a row."""
    rewards = body.tables["r"]
    if not rewards.names_axis(_OBSERVATION):
        return None
    shape = moves.outcome.swapaxes(0, 1).shape
    places = [np.broadcast_to(index, shape) for index in _reward_places(body, moves)]
    examples, classes = rewards.row_classes(*places)
    observations = np.arange(rewards.shape[_OBSERVATION])
    if len(examples) * len(observations) > MOST_ENTRIES:
        raise error_at(body.path, rewards.lines[-1], f"the rewards need more than {MOST_ENTRIES:,} entries.")
    table = rewards.lookup(*(index.flat[examples][:, None] for index in places), observations)
    return ObservedRewards(row=jnp.asarray(classes, jnp.int32), table=jnp.asarray(table, real_dtype()))
