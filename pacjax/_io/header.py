"""The header of a model file: its sizes, names, discount and start."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pacjax._io.patterns import ANY
from pacjax._io.statements import Statement
from pacjax._io.text import error_at, is_number, is_whole, quoted, whole
from pacjax._sampling.distribution import TOLERANCE

MOST_ROWS = 2**24
"""The most states times actions, and the most observations."""

KEYWORDS = (
    "agents",
    "discount",
    "values",
    "states",
    "actions",
    "observations",
    "start",
    "start include",
    "start exclude",
)

_UNDECODABLE = "\ufffd"


class Items:
    """States, or one agent's actions or observations, addressed by name or index."""

    def __init__(self, statement: Statement, tokens: list[str], kind: str) -> None:
        self.kind = kind
        if len(tokens) == 1 and is_whole(tokens[0]):
            self.names = None
            self.count = whole(tokens[0])
        else:
            self.names = tuple(tokens)
            self.count = len(tokens)
        if not 1 <= self.count <= MOST_ROWS:
            raise statement.error(f"the number of {kind}s must be between 1 and {MOST_ROWS:,}.")

        self.positions: dict[str, int] = {}
        for position, name in enumerate(self.names or ()):
            if name in self.positions:
                raise statement.error(f"two {kind}s are called {quoted(name)}.")
            reads_as_another = is_number(name) and name != str(position)
            if name in ("*", ":") or _UNDECODABLE in name or reads_as_another:
                raise statement.error(f"{quoted(name)} cannot be the name of a {kind}.")
            self.positions[name] = position

    def index(self, statement: Statement, token: str) -> int:
        """The item that a token names, or `ANY`."""
        if token == "*":
            return ANY
        if token in self.positions:
            return self.positions[token]
        if not is_whole(token):
            raise statement.error(f"there is no {self.kind} {quoted(token)}.")
        index = whole(token)
        if index >= self.count:
            raise statement.error(f"{self.kind} {quoted(token)} is out of range: they run from 0 to {self.count - 1}.")
        return index

    def label(self, index: int) -> str:
        return self.names[index] if self.names else str(index)


class Axis:
    """One axis of a table: tuples of one item for each agent, with the last varying fastest."""

    def __init__(self, *parts: Items) -> None:
        self.parts = parts
        self.sizes = tuple(part.count for part in parts)
        self.names = tuple(part.names for part in parts)
        self.count = math.prod(self.sizes)

    def indices(self, statement: Statement, field: list[str]) -> list[int]:
        """The positions that a field names, or `[ANY]` for all of them."""
        if len(field) == len(self.parts) == 1:
            return [self.parts[0].index(statement, field[0])]
        if field in (["*"], ["*"] * len(self.parts)):
            return [ANY]
        if len(field) == 1 and is_whole(field[0]) and whole(field[0]) < self.count:
            return [whole(field[0])]
        if len(field) != len(self.parts):
            wanted = f"{len(self.parts)} {self.parts[0].kind}(s) or an index below {self.count}"
            raise statement.error(f"expected {wanted}, not {quoted(' '.join(field))}.")

        joint = [0]
        for part, token in zip(self.parts, field, strict=True):
            index = part.index(statement, token)
            choices = range(part.count) if index == ANY else [index]
            joint = [earlier * part.count + choice for earlier in joint for choice in choices]
        return joint

    def label(self, index: int) -> str:
        each = np.unravel_index(index, self.sizes)
        return " ".join(part.label(int(own)) for part, own in zip(self.parts, each, strict=True))


@dataclasses.dataclass
class Header:
    """What a file declares before its tables. An MDP has no `observations`."""

    discount: float
    cost: bool
    states: Axis
    actions: Axis
    observations: Axis | None
    start: Float[np.ndarray, " S"]
    decentralised: bool


def read_header(path: Path, last_line: int, found: Mapping[str, Statement], *, decentralised: bool) -> Header:
    """`found` holds the header's statements by their first word."""
    required = ["discount", "states", "actions"]
    if decentralised:
        required += ["agents", "observations"]
    for keyword in required:
        if keyword not in found:
            raise error_at(path, last_line, f"the header has no '{keyword}:' line.")
    if "agents" in found and not decentralised:
        raise found["agents"].error("'agents:' belongs in a file whose name ends in .dpomdp.")

    discount = _discount(found["discount"])
    cost = "values" in found and _is_cost(found["values"])
    agents = Items(found["agents"], found["agents"].data, "agent").count if decentralised else None
    states = _axis(found["states"], "state", agents=None)
    actions = _axis(found["actions"], "action", agents)
    if states.count * actions.count > MOST_ROWS:
        raise found["states"].error(f"states times actions exceed the limit of {MOST_ROWS:,}.")

    observations = None
    if "observations" in found:
        observations = _axis(found["observations"], "observation", agents)
        # A reward is addressed by one 64-bit position.
        rewards = actions.count * states.count**2 * observations.count
        if observations.count > MOST_ROWS or rewards >= 2**63:
            raise found["observations"].error("there are too many observations.")

    return Header(
        discount=discount,
        cost=cost,
        states=states,
        actions=actions,
        observations=observations,
        start=_start(found.get("start"), states.parts[0]),
        decentralised=decentralised,
    )


def _discount(statement: Statement) -> float:
    (discount,) = statement.numbers(1, "'discount:'")
    if not 0 <= discount <= 1:
        raise statement.error(f"the discount must be between 0 and 1, not {discount:g}.")
    return discount


def _is_cost(statement: Statement) -> bool:
    if statement.word not in ("reward", "rewards", "cost", "costs"):
        raise statement.error("'values:' must be 'reward' or 'cost'.")
    return statement.word in ("cost", "costs")


def _axis(statement: Statement, kind: str, agents: int | None) -> Axis:
    """With `agents`, each has a line of its own."""
    if agents is None:
        return Axis(Items(statement, statement.data, kind))
    rows: dict[int, list[str]] = {}
    for token, line in zip(statement.data, statement.data_lines, strict=True):
        rows.setdefault(line, []).append(token)
    if len(rows) != agents:
        raise statement.error(f"'{kind}s:' needs a line for each of {agents} agents, but has {len(rows)}.")
    return Axis(*(Items(statement, row, kind) for row in rows.values()))


def _start(statement: Statement | None, states: Items) -> Float[np.ndarray, " S"]:
    if statement is None or (statement.keyword == "start" and statement.word == "uniform"):
        return np.full(states.count, 1 / states.count)

    if statement.keyword == "start" and _holds_probabilities(statement.data, states.count):
        start = np.array(statement.numbers(states.count, "'start:'"))
        if start.min() < 0 or abs(start.sum() - 1) > TOLERANCE:
            raise statement.error(f"the start must be probabilities that sum to 1; they sum to {start.sum():.7g}.")
        return start

    chosen = np.zeros(states.count, bool)
    for token in statement.data:
        index = states.index(statement, token)
        chosen[slice(None) if index == ANY else index] = True
    if statement.keyword == "start exclude":
        chosen = ~chosen
    if not chosen.any():
        raise statement.error("the start has no states.")
    return chosen / chosen.sum()


def _holds_probabilities(data: list[str], states: int) -> bool:
    """Whether what follows `start:` is meant as probabilities, and not as states."""
    if len(data) == 1 and is_whole(data[0]):
        # One whole number is an index, except for the probability 1 of an only state.
        return states == 1 and whole(data[0]) != 0
    return not data or is_number(data[0])
