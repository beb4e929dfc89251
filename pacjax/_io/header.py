"""The header of a model file: its sizes, names, discount and start."""

import dataclasses
import itertools
import math
from pathlib import Path

import numpy as np

from pacjax._io.patterns import ANY
from pacjax._io.statements import Statement, error_at, is_number, is_whole, quoted, whole
from pacjax._models.game import digits
from pacjax._sampling.distribution import TOLERANCE

MOST_ROWS = 2**24
"""The most states times actions, and the most observations."""
MOST_ENTRIES = 2**26
"""The most entries that any one table may need."""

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


class Items:
    """States, or one agent's actions or observations, addressed by name or index."""

    def __init__(self, statement: Statement, tokens: list[str], kind: str) -> None:
        self.kind, self.names = kind, None
        if len(tokens) == 1 and is_whole(tokens[0]):
            self.count = whole(tokens[0])
        else:
            self.count, self.names = len(tokens), tuple(tokens)
        if not 1 <= self.count <= MOST_ROWS:
            raise statement.error(f"the number of {kind}s must be between 1 and {MOST_ROWS:,}.")
        self.positions = {name: position for position, name in enumerate(self.names or ())}
        for position, name in enumerate(self.names or ()):
            if self.positions[name] != position:
                raise statement.error(f"two {kind}s are called {quoted(name)}.")
            if name in ("*", ":") or "\ufffd" in name or (is_number(name) and name != str(position)):
                raise statement.error(f"{quoted(name)} cannot be the name of a {kind}.")

    def index(self, statement: Statement, token: str) -> int:
        if token == "*":
            return ANY
        if token in self.positions:
            return self.positions[token]
        if not is_whole(token):
            raise statement.error(f"there is no {self.kind} {quoted(token)}.")
        if whole(token) >= self.count:
            raise statement.error(f"{self.kind} {quoted(token)} is out of range: they run from 0 to {self.count - 1}.")
        return whole(token)

    def label(self, index: int) -> str:
        return self.names[index] if self.names else str(index)


class Axis:
    """One axis of a table: tuples of one item for each agent, with the last varying fastest."""

    def __init__(self, *parts: Items) -> None:
        self.parts, self.sizes = parts, tuple(part.count for part in parts)
        self.count = math.prod(self.sizes)

    def indices(self, statement: Statement, tokens: list[str]) -> list[int]:
        if len(tokens) == len(self.parts) == 1:
            return [self.parts[0].index(statement, tokens[0])]
        if tokens in (["*"], ["*"] * len(self.parts)):
            return [ANY]
        if len(tokens) == 1 and is_whole(tokens[0]) and whole(tokens[0]) < self.count:
            return [whole(tokens[0])]
        if len(tokens) != len(self.parts):
            kind, found = self.parts[0].kind, quoted(" ".join(tokens))
            raise statement.error(f"expected {len(self.parts)} {kind}(s) or an index below {self.count}, not {found}.")
        flat = [0]
        for part, token in zip(self.parts, tokens, strict=True):
            own = part.index(statement, token)
            flat = [before * part.count + i for before in flat for i in (range(part.count) if own == ANY else [own])]
        return flat

    def label(self, index: int) -> str:
        return " ".join(part.label(i) for part, i in zip(self.parts, digits(index, self.sizes), strict=True))


@dataclasses.dataclass
class Header:
    discount: float
    cost: bool
    states: Axis
    actions: Axis
    observations: Axis | None
    start: np.ndarray


def read_header(path: Path, line: int, found: dict[str, Statement], decentralised: bool) -> Header:
    """`found` holds the header's statements by their first word, and `line` is where it ends."""
    for keyword in ("discount", "states", "actions", *(("agents", "observations") if decentralised else ())):
        if keyword not in found:
            raise error_at(path, line, f"the header has no '{keyword}:' line.")
    if "agents" in found and not decentralised:
        raise found["agents"].error("'agents:' belongs in a file whose name ends in .dpomdp.")
    (discount,) = found["discount"].numbers(1, "'discount:'")
    if not 0 <= discount <= 1:
        raise found["discount"].error(f"the discount must be between 0 and 1, not {discount:g}.")
    sense = found["values"].word if "values" in found else "reward"
    if sense not in ("reward", "rewards", "cost", "costs"):
        raise found["values"].error("'values:' must be 'reward' or 'cost'.")
    agents = Items(found["agents"], found["agents"].data, "agent").count if decentralised else None

    def axis(kind: str, agents: int | None) -> Axis:
        statement = found[f"{kind}s"]
        pairs = zip(statement.data, statement.data_lines, strict=True)
        rows = [[token for token, _ in row] for _, row in itertools.groupby(pairs, lambda pair: pair[1])]
        if agents is not None and len(rows) != agents:
            raise statement.error(f"'{kind}s:' needs a line for each of {agents} agents, but has {len(rows)}.")
        return Axis(*(Items(statement, row, kind) for row in ([statement.data] if agents is None else rows)))

    states, actions = axis("state", None), axis("action", agents)
    observations = axis("observation", agents) if "observations" in found else None
    if states.count * actions.count > MOST_ROWS:
        raise found["states"].error(f"states times actions exceed the limit of {MOST_ROWS:,}.")
    if observations and (
        observations.count > MOST_ROWS or states.count**2 * actions.count * observations.count >= 2**63
    ):
        raise found["observations"].error("there are too many observations.")
    return Header(discount, sense.startswith("cost"), states, actions, observations, _start(found.get("start"), states))


def _start(statement: Statement | None, states: Axis) -> np.ndarray:
    count = states.count
    plain = statement is not None and statement.keyword == "start"
    if statement is None or (plain and statement.word == "uniform"):
        return np.full(count, 1 / count)
    data = statement.data
    one_index = len(data) == 1 and is_whole(data[0]) and (count > 1 or whole(data[0]) == 0)
    if plain and not one_index and all(map(is_number, data[:1])):
        start = np.array(statement.numbers(count, "'start:'"))
        if start.min() < 0 or abs(start.sum() - 1) > TOLERANCE:
            raise statement.error(f"the start must be probabilities that sum to 1; they sum to {start.sum():.7g}.")
        return start
    listed = np.zeros(count, bool)
    for token in data:
        index = states.parts[0].index(statement, token)
        listed[slice(None) if index == ANY else index] = True
    chosen = ~listed if statement.keyword == "start exclude" else listed
    if not chosen.any():
        raise statement.error("the start has no states.")
    return chosen / chosen.sum()
