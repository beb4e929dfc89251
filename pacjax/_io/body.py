"""The body of a model file: the statements that set its transitions, observations and rewards."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pacjax._io.header import Axis, Header
from pacjax._io.patterns import ANY, Patterns
from pacjax._io.statements import Statement
from pacjax._io.text import error_at
from pacjax._sampling.distribution import TOLERANCE

MOST_ENTRIES = 2**26
"""The most entries that any one table may need."""
_MOST_PATTERNS = 2**24
_SUBJECTS = {"t": "transition", "o": "observation"}


class Rows(NamedTuple):
    """For each action and state, the possible outcomes in order, padded to one width, and their probabilities."""

    outcome: Int[np.ndarray, "A S width"]
    probability: Float[np.ndarray, "A S width"]


class _Entry(NamedTuple):
    """A number at a flat position of the block that a statement names."""

    position: int
    value: float
    line: int


class _Block(NamedTuple):
    """A value for all that a statement names, and the exceptions to it."""

    fill: float
    entries: list[_Entry]


class Body:
    """The tables of a file, by their keywords `t`, `o` and `r`. Each is indexed by the action first."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.header = header
        self.start_states = np.flatnonzero(header.start).tolist()
        step = [header.actions, header.states, header.states]
        self.axes: dict[str, list[Axis]] = {"t": step, "r": step}
        if header.observations is not None:
            self.axes["o"] = [header.actions, header.states, header.observations]
            self.axes["r"] = [*step, header.observations]
        self.tables = {keyword: Patterns(*(axis.count for axis in axes)) for keyword, axes in self.axes.items()}

    def add(self, statement: Statement) -> None:
        """Apply one `T:`, `O:` or `R:` statement."""
        if statement.keyword not in self.axes:
            raise statement.error("'O:' needs an 'observations:' line in the header.")
        axes = self.axes[statement.keyword]
        table = self.tables[statement.keyword]
        statement = _without_spare_fields(statement, len(axes))

        # The fields name the first axes. The data fill the block that is left: a number, a row or a matrix.
        place = [axis.indices(statement, field) for axis, field in zip(axes, statement.fields, strict=False)]
        shape = [axis.count for axis in axes[len(place) :]]
        block = self._block(statement, shape)
        added = math.prod(map(len, place)) * (len(block.entries) + 1)
        if len(table.places) + added > _MOST_PATTERNS:
            raise statement.error(f"the statements so far set more than {_MOST_PATTERNS:,} separate entries.")

        table.add(place + [[ANY]] * len(shape), block.fill, statement.line)
        for position, value, line in block.entries:
            inner = divmod(position, shape[-1]) if len(shape) == 2 else (position,)
            table.add(place + [[index] for index in inner], value, line)

    def _block(self, statement: Statement, shape: list[int]) -> _Block:
        word = statement.word
        if word in ("uniform", "identity", "reset"):
            return self._named_block(statement, word, shape)
        values = statement.numbers(math.prod(shape), f"this {_title(statement)}")
        if not shape:
            return _Block(values[0], [])
        lines = statement.data_lines
        return _Block(0.0, [_Entry(position, value, lines[position]) for position, value in enumerate(values) if value])

    def _named_block(self, statement: Statement, word: str, shape: list[int]) -> _Block:
        line = statement.line
        holds_probabilities = statement.keyword != "r"
        if word == "uniform" and holds_probabilities and shape:
            return _Block(1 / shape[-1], [])
        if word == "identity" and holds_probabilities and len(shape) == 2 and shape[0] == shape[1]:
            diagonal = range(0, math.prod(shape), shape[0] + 1)
            return _Block(0.0, [_Entry(position, 1.0, line) for position in diagonal])
        if word == "reset" and statement.keyword == "t" and len(shape) == 1:
            return _Block(0.0, [_Entry(state, self.header.start[state], line) for state in self.start_states])
        raise statement.error(f"'{word}' does not fit this form of {_title(statement)}.")

    def distributions(self, keyword: str, last_line: int) -> Rows:
        """The checked rows of the `t` or `o` table. A row that no statement sets is blamed on `last_line`."""
        table = self.tables[keyword]
        actions, states, outcomes = table.shape
        spread = table.spread()
        if spread.entries > MOST_ENTRIES:
            cause = f"the {_SUBJECTS[keyword]}s need {spread.entries:,} entries; the limit is {MOST_ENTRIES:,}."
            raise error_at(self.path, spread.line, cause)
        positions, values = table.nonzero()
        row, outcome = np.divmod(positions, outcomes)
        widths = np.bincount(row, minlength=actions * states)
        self._check_rows(keyword, row, values, widths, last_line)

        ends = widths.cumsum()
        slot = np.arange(len(row)) - (ends - widths)[row]
        # Padding repeats a row's last outcome, which keeps it sorted.
        padded = np.repeat(outcome[ends - 1, None], widths.max(), axis=1)
        padded[row, slot] = outcome
        probability = np.zeros(padded.shape)
        probability[row, slot] = values
        return Rows(padded.reshape(actions, states, -1), probability.reshape(actions, states, -1))

    def _check_rows(
        self, keyword: str, row: np.ndarray, values: np.ndarray, widths: np.ndarray, last_line: int
    ) -> None:
        """Raise for the first faulty row. Entry i has `values[i]` and lies in `row[i]`."""
        count = len(widths)
        totals = np.bincount(row, weights=values, minlength=count)
        negative = np.bincount(row, weights=values < 0, minlength=count) > 0
        too_wide = (widths == widths.max()) & (widths.max() * count > MOST_ENTRIES)
        faulty = too_wide | negative | (np.abs(totals - 1) > TOLERANCE)
        if not faulty.any():
            return

        first = int(faulty.argmax())
        if too_wide[first]:
            cause = f"are {widths[first]:,}, too many for a table of {count:,} rows"
        elif negative[first]:
            cause = "include a negative number"
        else:
            cause = f"sum to {totals[first]:.7g}, not 1"

        table = self.tables[keyword]
        action, state = divmod(first, self.header.states.count)
        latest = table.winner(np.array(action), np.array(state), np.arange(table.shape[-1])).max()
        place = f"action {self.header.actions.label(action)}, state {self.header.states.label(state)}"
        line = table.lines[latest] or last_line
        raise error_at(self.path, line, f"the {_SUBJECTS[keyword]} probabilities of {place} {cause}.")


def _title(statement: Statement) -> str:
    return f"'{statement.keyword.upper()}:'"


def _without_spare_fields(statement: Statement, axes: int) -> Statement:
    """Undo two departures from the grammar that published files have, and check the number of fields."""
    fields = statement.fields
    if len(fields) > axes and not statement.data:
        # A colon before the number made a field of it.
        *fields, data = fields
        statement = statement._replace(fields=fields, data=data, data_lines=[statement.line] * len(data))
    if statement.keyword == "r" and axes == 3 and fields[axes:] == [["*"]]:
        # "Any observation", in an MDP.
        statement = statement._replace(fields=fields[:axes])
    if not axes - 2 <= len(statement.fields) <= axes:
        count = len(statement.fields)
        raise statement.error(f"{_title(statement)} takes {axes - 2} to {axes} fields, but has {count}.")
    return statement
