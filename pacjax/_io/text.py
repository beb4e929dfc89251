"""From a text file, gzipped or not, to its lines and numbers, with faults that name their place."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path

MOST_UNPACKED = 2**28
"""The most bytes that a gzipped file may unpack to. A file of a few megabytes can ask for gigabytes."""

_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_LONGEST_QUOTE = 40
_LONGEST_WHOLE = 18

# How the files that are commonly passed by mistake begin, and what to say of each.
_OTHER_FORMATS = {
    rb"\x1f\x8b": "the file is gzipped, but its name does not say so. Add .gz to its name, or unpack it.",
    rb"PK\x03\x04": "the file is a zip archive. Unpack it, or if pacjax saved it, end its name in .npz.",
    rb"BZh\d1AY|\xfd7zXZ": "the file is compressed by bzip2 or xz. Unpack it: only gzip is read.",
    rb"(?is)\W{0,9}<.{0,4096}?(?<=<)pomdpx": "the file is POMDPX, SARSOP's XML format for factored models, "
    "which pacjax does not read. Convert it to a .POMDP file.",
}
# A byte-order mark, or ASCII letters that alternate with zeros.
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0?(?:[^\0]\0){4}")


class FormatError(ValueError):
    """A fault in a file. The message gives the file, the line and the cause.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("bad.mdp").write_text("discount: 2 states: 1 actions: 1 T: 0 identity")
        >>> try:
        ...     pj.load("bad.mdp")
        ... except pj.FormatError as error:
        ...     print(error)
        bad.mdp, line 1: the discount must be between 0 and 1, not 2.
    """


def error_at(path: Path, line: int, cause: str) -> FormatError:
    return FormatError(f"{path}, line {line}: {cause}")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def unpacked_name(path: Path) -> Path:
    """The name without its `.gz`."""
    return path.with_suffix("") if is_gzipped(path) else path


def format_of(path: Path) -> str:
    """The ending that names the format, in lower case: `.pomdp` for `tiger.POMDP.gz`."""
    return unpacked_name(path).suffix.lower()


def read_bytes(path: Path) -> bytes:
    """The contents of a file, unpacked if its name ends in `.gz`."""
    data = _unpack(path) if is_gzipped(path) else path.read_bytes()
    for signature, cause in _OTHER_FORMATS.items():
        if re.match(signature, data):
            raise error_at(path, 1, cause)
    return data


def _unpack(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            data = file.read(MOST_UNPACKED + 1)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FormatError(f"{path} is damaged, or is not a gzip file: {error}") from None
    if len(data) > MOST_UNPACKED:
        raise FormatError(f"{path} unpacks to more than {MOST_UNPACKED:,} bytes. To read it anyway, unpack it first.")
    return data


def decode(path: Path, data: bytes) -> str:
    """The text, with plain line ends. Bytes that are not UTF-8 are replaced, which harms no comment."""
    if _UTF_16.match(data):
        raise error_at(path, 1, "the file is encoded in UTF-16 or UTF-32. Save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace").read()


def read_text(path: Path) -> str:
    return decode(path, read_bytes(path))


def uncommented_lines(text: str) -> list[str]:
    return [line.partition("#")[0] for line in text.split("\n")]


def quoted(token: str) -> str:
    if len(token) > _LONGEST_QUOTE:
        token = token[:_LONGEST_QUOTE] + "..."
    return repr(token)


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def is_whole(token: str) -> bool:
    return token.isascii() and token.isdigit()


def whole(token: str) -> int:
    """A token that `is_whole`. One too long to matter counts as 10^18."""
    return int(token) if len(token) <= _LONGEST_WHOLE else 10**_LONGEST_WHOLE


def number(path: Path, line: int, token: str) -> float:
    if not is_number(token) or not math.isfinite(value := float(token)):
        raise error_at(path, line, f"expected a finite number, but found {quoted(token)}.")
    return value
