"""`load`: models from `.POMDP`, `.mdp` and `.dpomdp` files."""

import math
import os
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from pacjax._base.checks import real_dtype
from pacjax._io.header import KEYWORDS, MOST_ENTRIES, Axis, Header, read_header
from pacjax._io.patterns import ANY, Patterns
from pacjax._io.statements import Statement, error_at, quoted, statements
from pacjax._models.game import MarkovGame, Seats
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP, ObservedRewards, Sensor
from pacjax._sampling.distribution import TOLERANCE

_IGNORED = "pi_phi"
"""Example policies that some research code appends. They say nothing about the model."""
_MOST_PATTERNS = 2**24


def read(path: str | os.PathLike[str]) -> Any:
    path = Path(path)
    decentralised = path.suffix.lower() == ".dpomdp"
    found: dict[str, Statement] = {}
    body, line = None, 1
    for statement in statements(path, decentralised):
        line, word = statement.line, statement.keyword.split()[0]
        if statement.keyword in ("t", "o", "r"):
            body = body or _Body(path, read_header(path, line, found, decentralised))
            body.add(statement)
        elif statement.keyword in KEYWORDS:
            if word in found or body:
                raise statement.error(f"'{word}:' may come only once, and before the first T, O or R.")
            found[word] = statement
        elif statement.keyword != _IGNORED:
            raise statement.error(f"{quoted(statement.keyword + ':')} is not a statement of this format.")
    if body is None:
        read_header(path, line, found, decentralised)
        raise error_at(path, line, "the file has no transitions.")
    return body.model(decentralised, line)


class _Body:
    def __init__(self, path: Path, header: Header) -> None:
        self.path, self.header, self.start_states = path, header, np.flatnonzero(header.start).tolist()
        states, actions, observations = header.states, header.actions, header.observations
        self.axes = {"t": [actions, states, states], "r": [actions, states, states]}
        if observations:
            self.axes |= {"o": [actions, states, observations], "r": [actions, states, states, observations]}
        self.tables = {name: Patterns(*(axis.count for axis in axes)) for name, axes in self.axes.items()}

    def add(self, statement: Statement) -> None:
        name, fields = statement.keyword, statement.fields
        if name not in self.axes:
            raise statement.error("'O:' needs an 'observations:' line in the header.")
        axes, table, title = self.axes[name], self.tables[name], f"'{name.upper()}:'"
        if len(fields) > len(axes) and not statement.data:  # a colon before the number
            statement = statement._replace(data=fields[-1], data_lines=[statement.line] * len(fields[-1]))
            fields = fields[:-1]
        if name == "r" and fields[len(axes) :] == [["*"]] and len(axes) == 3:  # any observation, in an MDP
            fields = fields[:-1]
        if not max(1, len(axes) - 2) <= len(fields) <= len(axes):
            raise statement.error(f"{title} takes {len(axes) - 2} to {len(axes)} fields, but has {len(fields)}.")
        place = [axis.indices(statement, tokens) for axis, tokens in zip(axes, fields, strict=False)]
        rest = [axis.count for axis in axes[len(fields) :]]
        fill, entries = self._data(statement, title, rest)
        if len(table.places) + math.prod(map(len, place)) * (len(entries) + 1) > _MOST_PATTERNS:
            raise statement.error(f"the statements so far set more than {_MOST_PATTERNS:,} separate entries.")
        table.add(place + [[ANY]] * len(rest), fill, statement.line)
        for position, value, line in entries:
            inner = divmod(position, rest[-1]) if len(rest) == 2 else (position,)
            table.add(place + [[index] for index in inner], value, line)

    def _data(self, statement: Statement, title: str, rest: list[int]) -> tuple[float, list[tuple[int, float, int]]]:
        """A value for the whole block that a statement names, and the exceptions to it."""
        word, line = statement.word, statement.line
        if word == "uniform" and rest and statement.keyword != "r":
            return 1 / rest[-1], []
        if word == "identity" and statement.keyword != "r" and len(rest) == 2 and rest[0] == rest[1]:
            return 0, [(state * (rest[0] + 1), 1.0, line) for state in range(rest[0])]
        if word == "reset" and statement.keyword == "t" and len(rest) == 1:
            return 0, [(state, self.header.start[state], line) for state in self.start_states]
        if word in ("uniform", "identity", "reset"):
            raise statement.error(f"'{word}' does not fit this form of {title}.")
        values = statement.numbers(math.prod(rest), f"this {title}")
        if not rest:
            return values[0], []
        return 0, [(i, value, statement.data_lines[i]) for i, value in enumerate(values) if value]

    def _distributions(self, name: str, last_line: int) -> tuple[np.ndarray, np.ndarray]:
        """The possible columns of each row, and their probabilities: (A, S, widest row)."""
        table, (actions, states, columns) = self.tables[name], self.axes[name]
        what = "transition" if name == "t" else "observation"
        size, line = table.spread()
        if size > MOST_ENTRIES:
            raise error_at(self.path, line, f"the {what}s need {size:,} entries; the limit is {MOST_ENTRIES:,}.")
        flat, winners = table.nonzero()
        (row, column), values = np.divmod(flat, columns.count), np.array(table.values)[winners]
        count = actions.count * states.count
        totals, widths = np.bincount(row, values, count), np.bincount(row, minlength=count)
        negative = np.bincount(row, values < 0, count) > 0
        wide = (widths == widths.max()) & (widths.max() * count > MOST_ENTRIES)
        for bad in np.flatnonzero((np.abs(totals - 1) > TOLERANCE) | negative | wide)[:1]:
            action, state = divmod(int(bad), states.count)
            cause = "include a negative number" if negative[bad] else f"sum to {totals[bad]:.7g}, not 1"
            cause = f"are {widths[bad]:,}, too many for a table of {count:,} rows" if wide[bad] else cause
            line = table.lines[table.winner(np.array(action), np.array(state), np.arange(columns.count)).max()]
            subject = f"the {what} probabilities of action {actions.label(action)}, state {states.label(state)}"
            raise error_at(self.path, line or last_line, f"{subject} {cause}.")
        slot = np.arange(len(row)) - (widths.cumsum() - widths)[row]
        # Padding repeats a row's last column, which keeps it sorted.
        possible, chances = (
            np.repeat(column[widths.cumsum() - 1, None], widths.max(), 1),
            np.zeros((count, widths.max())),
        )
        possible[row, slot], chances[row, slot] = column, values
        return possible.reshape(actions.count, states.count, -1), chances.reshape(actions.count, states.count, -1)

    def model(self, decentralised: bool, last_line: int) -> MDP | POMDP | MarkovGame:
        header, paid = self.header, self.tables["r"]
        next_state, probability = (x.swapaxes(0, 1) for x in self._distributions("t", last_line))
        too_large = np.abs(paid.values) > np.finfo(real_dtype()).max
        if too_large.any():
            raise error_at(self.path, paid.lines[too_large.argmax()], f"a reward is too large for {real_dtype()}.")
        state, action, _ = np.ogrid[: header.states.count, : header.actions.count, :1]
        place = action, state, next_state if paid.names_axis(2) else np.zeros((), int)
        by_observation = header.observations is not None and paid.names_axis(3)
        rewards = paid.lookup(*place, *[np.zeros((), int)] * (len(paid.shape) - 3))
        mdp = MDP.from_successors(
            next_state,
            probability,
            rewards if paid.names_axis(2) else rewards[..., 0],
            header.discount,
            header.start if np.count_nonzero(header.start) > 1 else header.start.argmax(),
            cost=header.cost,
            state_names=header.states.parts[0].names,
            action_names=None if decentralised else header.actions.parts[0].names,
        )
        if header.observations is None:
            return mdp
        signal, chances = self._distributions("o", last_line)
        alike = slice(1 if (signal == signal[:1]).all() and (chances == chances[:1]).all() else None)
        sensor = Sensor.sparse(signal[alike], chances[alike], header.observations.count, True)
        observed = self._observed_rewards(np.broadcast_arrays(*place, next_state)[:3]) if by_observation else None
        names = None if decentralised else header.observations.parts[0].names
        pomdp = POMDP(mdp, sensor, observed, observation_names=names)
        if not decentralised:
            return pomdp
        seats = Seats(
            header.actions.sizes, header.observations.sizes, False, _names(header.actions), _names(header.observations)
        )
        return MarkovGame.team(pomdp, seats)

    def _observed_rewards(self, place: Any) -> ObservedRewards:
        paid = self.tables["r"]
        first, classes = paid.row_classes(*place)
        if len(first) * paid.shape[3] > MOST_ENTRIES:
            raise error_at(self.path, paid.lines[-1], f"the rewards need more than {MOST_ENTRIES:,} entries.")
        table = paid.lookup(*(index.flat[first][:, None] for index in place), np.arange(paid.shape[3]))
        return ObservedRewards(jnp.asarray(classes, jnp.int32), jnp.asarray(table, real_dtype()))


def _names(axis: Axis) -> tuple[tuple[str, ...] | None, ...]:
    return tuple(part.names for part in axis.parts)
