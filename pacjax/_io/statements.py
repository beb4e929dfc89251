"""The statements of `.POMDP`, `.mdp` and `.dpomdp` files."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(r"[^\s:]+|:")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_TABLES = "t", "o", "r"


class FormatError(ValueError):
    """A fault in a file. The message gives the file, the line and the cause."""


class Statement(NamedTuple):
    """`keyword : field : field ... data`. A field is one token, or in `.dpomdp` one for each agent."""

    path: Path
    line: int
    keyword: str
    fields: list[list[str]]
    data: list[str]
    data_lines: list[int]

    def error(self, cause: str, line: int | None = None) -> FormatError:
        return error_at(self.path, line or self.line, cause)

    def numbers(self, count: int, what: str) -> list[float]:
        values = [number(self.path, line, token) for token, line in zip(self.data, self.data_lines, strict=True)]
        if len(values) != count:
            raise self.error(f"{what} needs {count:,} number{'s' * (count != 1)}, but has {len(values):,}.")
        return values

    @property
    def word(self) -> str | None:
        """The data, if it is a single token, in lower case."""
        return self.data[0].lower() if len(self.data) == 1 else None


def error_at(path: Path, line: int, cause: str) -> FormatError:
    return FormatError(f"{path}, line {line}: {cause}")


def quoted(token: str) -> str:
    return repr(token if len(token) <= 40 else token[:40] + "...")


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def is_whole(token: str) -> bool:
    return token.isascii() and token.isdigit()


def whole(token: str) -> int:
    """A token that `is_whole`. One too long to matter counts as 10^18."""
    return int(token) if len(token) <= 18 else 10**18


def number(path: Path, line: int, token: str) -> float:
    if not is_number(token) or not math.isfinite(value := float(token)):
        raise error_at(path, line, f"expected a finite number, but found {quoted(token)}.")
    return value


def read_lines(path: Path) -> list[str]:
    """Lines without their comments. Only comments may hold text in another encoding than UTF-8."""
    return [line.partition("#")[0] for line in path.read_text(encoding="utf-8-sig", errors="replace").split("\n")]


def statements(path: Path, by_line: bool) -> Iterator[Statement]:
    """Split a file into statements. With `by_line`, as in `.dpomdp`, each begins a line."""
    tokens, lines = [], []
    for line, text in enumerate(read_lines(path), 1):
        found = _TOKEN.findall(text)
        tokens += found
        lines += [line] * len(found)
    end = len(tokens)
    tokens += ["", "", ""]

    def heading(at: int) -> int:
        """The number of tokens before the colon, if a statement starts here."""
        if by_line and at and lines[at] == lines[at - 1]:
            return 0
        if tokens[at + 1] == ":":
            return 1
        return 2 * (
            tokens[at + 2] == ":" and tokens[at].lower() == "start" and tokens[at + 1].lower().endswith("clude")
        )

    at = 0
    while at < end:
        size, line = heading(at), lines[at]
        if not size:
            raise error_at(path, line, f"expected a keyword and a colon, but found {quoted(tokens[at])}.")
        keyword, fields = " ".join(tokens[at : at + size]).lower(), []
        at += size + 1
        if keyword in _TABLES and not by_line:
            fields.append([tokens[at]])
            at += 1
            while tokens[at] == ":":
                fields.append([tokens[at + 1]])
                at += 2
        first = at = min(at, end)
        while at < end and not heading(at):
            if by_line and keyword in _TABLES and lines[at] == line and tokens[at] == ":":
                fields.append(tokens[first:at])
                first = at + 1
            at += 1
        if by_line and keyword in _TABLES:
            # A last field that lacks its colon ends with the line.
            same = sum(1 for other in lines[first:at] if other == line)
            if 0 < same < at - first and (not fields or not is_number(tokens[first]) or same == 1):
                fields.append(tokens[first : first + same])
                first += same
        yield Statement(path, line, keyword, fields, tokens[first:at], lines[first:at])
