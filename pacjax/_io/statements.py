"""The statements of `.POMDP`, `.mdp` and `.dpomdp` files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pacjax._io.text import FormatError, error_at, is_number, number, quoted, uncommented_lines

TABLES = "t", "o", "r"
"""The keywords of transitions, observations and rewards. Only their statements have fields."""

START_COMMENT = "# pacjax initial:"
"""Leads an MDP's start probabilities. pomdp-solve refuses those as a statement, and passes over a comment."""

_TOKEN = re.compile(r"[^\s:]+|:")


class Statement(NamedTuple):
    """`keyword : field : field ... data`. A field is one token, or in `.dpomdp` one for each agent."""

    path: Path
    line: int
    keyword: str
    fields: list[list[str]]
    data: list[str]
    data_lines: list[int]

    def error(self, cause: str) -> FormatError:
        return error_at(self.path, self.line, cause)

    def numbers(self, count: int, what: str) -> list[float]:
        """The data, which must be `count` numbers."""
        values = [number(self.path, line, token) for token, line in zip(self.data, self.data_lines, strict=True)]
        if len(values) != count:
            noun = "number" if count == 1 else "numbers"
            raise self.error(f"{what} needs {count:,} {noun}, but has {len(values):,}.")
        return values

    @property
    def word(self) -> str | None:
        """The data, if it is a single token, in lower case."""
        return self.data[0].lower() if len(self.data) == 1 else None


def statements(path: Path, text: str, *, by_line: bool) -> Iterator[Statement]:
    """Split a file's text into statements. With `by_line`, as in `.dpomdp`, each begins a line."""
    scanner = _Scanner(path, text, by_line)
    while scanner.at < scanner.end:
        yield scanner.statement()


def commented_start(path: Path, text: str) -> Statement | None:
    """The `start:` statement that a `START_COMMENT` stands for, if the text has one."""
    found = re.search(f"^{START_COMMENT}([^#\n]*)", text, re.MULTILINE)
    if found is None:
        return None
    line = text.count("\n", 0, found.start()) + 1
    data = found[1].split()
    return Statement(path, line, keyword="start", fields=[], data=data, data_lines=[line] * len(data))


class _Scanner:
    """The tokens of a file, the line of each, and the position `at` of the next one to read."""

    def __init__(self, path: Path, text: str, by_line: bool) -> None:
        self.path = path
        self.by_line = by_line
        self.tokens: list[str] = []
        self.lines: list[int] = []
        for line, content in enumerate(uncommented_lines(text), 1):
            found = _TOKEN.findall(content)
            self.tokens += found
            self.lines += [line] * len(found)
        self.at = 0
        self.end = len(self.tokens)
        self.tokens += ["", "", ""]  # So that looking ahead needs no check.

    def statement(self) -> Statement:
        line = self.lines[self.at]
        keyword = self._keyword()
        fields = self._plain_fields() if keyword in TABLES and not self.by_line else []
        first = self.at
        while self.at < self.end and not self._keyword_length():
            self.at += 1
        data = slice(first, self.at)
        statement = Statement(self.path, line, keyword, fields, self.tokens[data], self.lines[data])
        if keyword in TABLES and self.by_line:
            return _with_joint_fields(statement)
        return statement

    def _keyword_length(self) -> int:
        """The number of tokens before the colon if a statement starts here, and else 0."""
        at = self.at
        if self.by_line and at > 0 and self.lines[at] == self.lines[at - 1]:
            return 0
        if self.tokens[at + 1] == ":":
            return 1
        if self.tokens[at + 2] == ":" and self.tokens[at].lower() == "start":
            return 2 if self.tokens[at + 1].lower() in ("include", "exclude") else 0
        return 0

    def _keyword(self) -> str:
        length = self._keyword_length()
        if not length:
            found = quoted(self.tokens[self.at])
            raise error_at(self.path, self.lines[self.at], f"expected a keyword and a colon, but found {found}.")
        words = self.tokens[self.at : self.at + length]
        self.at += length + 1
        return " ".join(words).lower()

    def _plain_fields(self) -> list[list[str]]:
        """Single tokens with colons between them."""
        fields = [[self.tokens[self.at]]]
        while self.tokens[self.at + 1] == ":":
            self.at += 2
            fields.append([self.tokens[self.at]])
        self.at = min(self.at + 1, self.end)
        return fields


def _with_joint_fields(statement: Statement) -> Statement:
    """Move the fields of a `.dpomdp` statement out of its data. They are on its first line, and end in colons."""
    tokens = statement.data
    line_end = statement.data_lines.count(statement.line)
    fields = []
    first = 0
    for at in range(line_end):
        if tokens[at] == ":":
            fields.append(tokens[first:at])
            first = at + 1

    # If data follow on later lines, the rest of this one is a field that lacks its colon, or the first of the numbers.
    if first < line_end < len(tokens):
        rest = tokens[first:line_end]
        if not fields or len(rest) == 1 or not is_number(rest[0]):
            fields.append(rest)
            first = line_end
    return statement._replace(fields=fields, data=tokens[first:], data_lines=statement.data_lines[first:])
