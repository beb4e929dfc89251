"""The alpha vectors that pomdp-solve, SARSOP and ZMDP write."""

import dataclasses
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from pacjax._io import text
from pacjax._io.text import FormatError, error_at, is_whole, quoted, whole

_PLANE = re.compile(r"action\s*=>\s*(?P<action>[^\s,]+),(?P<settings>[^\[\]{}]*)\[(?P<entries>[^\[\]]*)\]")
_FACTORED = "the policy is for a factored model with observed state variables."
# Byte-order marks, the zeros of UTF-16, and white space.
_BEFORE_XML = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


class Vector(NamedTuple):
    """An action, and a value for each state: `-inf` where the vector does not apply."""

    action: int
    values: list[float]


class Row(NamedTuple):
    """Some tokens, and the line on which they begin."""

    line: int
    tokens: list[str]


@dataclasses.dataclass
class PolicyFile:
    """A solver's file, and the sizes of the model that it must fit."""

    path: Path
    num_states: int
    num_actions: int

    def error(self, line: int, cause: str) -> FormatError:
        return error_at(self.path, line, cause)

    def rows(self) -> list[Row]:
        """The lines that are not blank."""
        lines = text.uncommented_lines(text.read_text(self.path))
        return [Row(line, content.split()) for line, content in enumerate(lines, 1) if content.strip()]

    def index(self, line: int, token: str, count: int, kind: str) -> int:
        if not is_whole(token) or whole(token) >= count:
            raise self.error(line, f"expected {kind} from 0 to {count - 1}, but found {quoted(token)}.")
        return whole(token)

    def action(self, line: int, token: str) -> int:
        return self.index(line, token, self.num_actions, "an action")

    def state(self, line: int, token: str) -> int:
        return self.index(line, token, self.num_states, "a state")

    def number(self, line: int, token: str) -> float:
        return text.number(self.path, line, token)

    def values(self, line: int, tokens: list[str]) -> list[float]:
        if len(tokens) != self.num_states:
            raise self.error(line, f"a vector has {len(tokens)} numbers, but the model has {self.num_states} states.")
        return [self.number(line, token) for token in tokens]


def read_alpha(file: PolicyFile) -> list[Vector]:
    """pomdp-solve's records: an action and then a number for each state, over any number of lines."""
    records: list[Row] = []
    for row in file.rows():
        if records and _continues(records[-1], row, file.num_states):
            records[-1].tokens.extend(row.tokens)
        else:
            records.append(row)
    return [Vector(file.action(line, tokens[0]), file.values(line, tokens[1:])) for line, tokens in records]


def _continues(record: Row, row: Row, states: int) -> bool:
    numbers = len(record.tokens) - 1
    # A vector that is too short must not swallow the next action, or a file for another model could load.
    like_an_action = len(row.tokens) == 1 and is_whole(row.tokens[0])
    return numbers == 0 or (numbers < states and not like_an_action)


def read_policy(file: PolicyFile) -> list[Vector]:
    """A `.policy` file: SARSOP's XML, or the planes of ZMDP and of early SARSOP releases."""
    data = text.read_bytes(file.path)
    if data.lstrip(_BEFORE_XML).startswith(b"<"):
        return _XMLReader(file).read(data)
    content = "\n".join(text.uncommented_lines(text.decode(file.path, data)))
    vectors = list(_planes(file, content))
    declared = re.search(r"numPlanes\s*=>\s*(\d+)", content)
    if declared and whole(declared[1]) != len(vectors):
        line = content.count("\n", 0, declared.start()) + 1
        raise file.error(line, f"numPlanes is {quoted(declared[1])}, but there are {len(vectors)}.")
    return vectors


def _planes(file: PolicyFile, content: str) -> Iterator[Vector]:
    line = 1
    counted = 0
    for plane in _PLANE.finditer(content):
        line += content.count("\n", counted, plane.start())
        counted = plane.start()
        if re.search(r"val\s*=>\s*[1-9]", plane["settings"]):
            raise file.error(line, _FACTORED)
        tokens = plane["entries"].replace(",", " ").split()
        if len(tokens) % 2:
            raise file.error(line, "a plane's entries must be pairs of a state and a value.")
        declared = re.search(r"numEntries\s*=>\s*(\d+)", plane["settings"])
        if declared and whole(declared[1]) != len(tokens) // 2:
            raise file.error(line, f"numEntries is {quoted(declared[1])}, but there are {len(tokens) // 2}.")

        # A plane applies only to beliefs within the states that it lists.
        values = [-math.inf] * file.num_states
        for token, value in zip(tokens[::2], tokens[1::2], strict=True):
            state = file.state(line, token)
            if math.isfinite(values[state]):
                raise file.error(line, f"a plane lists state {state} twice.")
            values[state] = file.number(line, value)
        yield Vector(file.action(line, plane["action"]), values)


class _XMLReader:
    """Collects vectors as Expat meets them, because a parsed tree would no longer know their lines."""

    def __init__(self, file: PolicyFile) -> None:
        self.file = file
        self.vectors: list[Vector] = []
        self.declared_count = ""
        self.characters: list[str] = []
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._begin
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self.characters.append

    def read(self, data: bytes) -> list[Vector]:
        try:
            self.parser.Parse(data, True)
        except expat.ExpatError as error:
            raise self.file.error(error.lineno, f"{expat.ErrorString(error.code)}.") from None
        return self.vectors

    def _begin(self, tag: str, attributes: dict[str, str]) -> None:
        file = self.file
        line = self.parser.CurrentLineNumber
        self.characters.clear()
        if tag == "AlphaVector":
            if attributes.get("numObsValue", "1") != "1":
                raise file.error(line, _FACTORED)
            if attributes.get("vectorLength", str(file.num_states)) != str(file.num_states):
                raise file.error(line, f"the vectors are not for a model of {file.num_states} states.")
            self.declared_count = attributes.get("numVectors", "")
        elif tag in ("Vector", "SparseVector"):
            # Unlike a plane, a sparse vector is zero in the states that it leaves out.
            self.vectors.append(Vector(file.action(line, attributes.get("action", "")), [0.0] * file.num_states))

    def _end(self, tag: str) -> None:
        file = self.file
        line = self.parser.CurrentLineNumber
        tokens = "".join(self.characters).split()
        if tag == "Vector":
            self.vectors[-1].values[:] = file.values(line, tokens)
        elif tag == "Entry":
            if len(tokens) != 2 or not self.vectors:
                raise file.error(line, "an Entry of a SparseVector must hold a state and a value.")
            state, value = tokens
            self.vectors[-1].values[file.state(line, state)] = file.number(line, value)
        elif tag == "AlphaVector" and self.declared_count not in ("", str(len(self.vectors))):
            raise file.error(line, f"numVectors is {quoted(self.declared_count)}, but there are {len(self.vectors)}.")
