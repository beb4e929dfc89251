"""Recorded data in `.npy` and `.csv` files, as NumPy, pandas, R and spreadsheets write them."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

_ARGUMENT = re.compile(r"(?P<path>.+\.(?:csv|tsv|txt|npy))(?::(?P<columns>.+))?", re.IGNORECASE)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_TOTALS = {"total", "totals", "grand total", "sum"}
_FEWEST_NUMBERED = 4
"""A first row of 0, 1, 2, ... that is this long may be a header. A shorter one is data."""


class Layout(NamedTuple):
    """What the user has said of a table. The file itself must leave no doubt about the rest."""

    has_header: bool | None = None
    delimiter: str | None = None


_UNSAID = Layout()


class Data(NamedTuple):
    """The numbers in a file, and what was read, so that a user can see a misreading."""

    array: np.ndarray
    account: str


def read_data(argument: str, layout: Layout = _UNSAID) -> Data:
    """Read `FILE`, or of a table only `FILE:COLUMN,COLUMN`. A table of one column gives a vector."""
    match = _ARGUMENT.fullmatch(argument)
    if match is None:
        raise ValueError(f"Cannot tell the format of {argument}: data must be in a .npy, .csv, .tsv or .txt file.")
    path = Path(match["path"]).expanduser()
    wanted = [name.strip() for name in match["columns"].split(",")] if match["columns"] else []
    if path.suffix.lower() != ".npy":
        return _read_table(path, wanted, layout)
    if wanted:
        raise ValueError(f"{path} has no named columns to choose from.")
    return _read_array(path)


def _read_array(path: Path) -> Data:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"{path} is not an array of numbers that numpy.save wrote: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {array.dtype}, not numbers.")
    bad = np.argwhere(~np.isfinite(array))
    if len(bad):
        raise ValueError(f"Entry {bad[0].tolist()} of {path} is {array[tuple(bad[0])]}, not a finite number.")
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return Data(native, f"Read an array of shape {array.shape} from {path}.")


def _read_table(path: Path, wanted: list[str], layout: Layout) -> Data:
    lines, cells = _cells(path, layout.delimiter)
    has_header = _is_header(path, cells[0].tolist()) if layout.has_header is None else layout.has_header
    names = cells[0].tolist() if has_header else [str(place + 1) for place in range(cells.shape[1])]
    if has_header:
        lines = lines[1:]
        cells = cells[1:]
    if not len(cells):
        raise ValueError(f"{path} has a header and no data.")

    if cells[-1, 0].lower().rstrip(":") in _TOTALS:
        raise ValueError(
            f"{path}, line {lines[-1]}: {str(cells[-1, 0])!r} starts a row of totals, not data. Remove it."
        )

    kept = [_column(path, names, name) for name in wanted] or _data_columns(names, cells, has_header)
    if not kept:
        raise ValueError(f"{path} has no column of numbers. Its first row of data is {_listing(cells[0].tolist())}.")

    array = _numbers(cells[:, kept])
    if array is None:
        row, place = next(at for at, cell in np.ndenumerate(cells[:, kept]) if not _is_number(cell))
        column = names[kept[place]]
        raise ValueError(
            f"{path}, line {lines[row]}, column {column}: {str(cells[row, kept[place]])!r} is not a finite number."
        )
    columns = _listing([names[place] for place in kept])
    after = ", after a header," if has_header else ""
    account = f"Read {len(array):,} rows{after} from {path}: column{'s' * (len(kept) > 1)} {columns}."
    return Data(array[:, 0] if len(kept) == 1 else array, account)


def _column(path: Path, names: list[str], name: str) -> int:
    """The place of the column with this name, or else of the only one that differs from it in letter case alone."""
    if name in names:
        return names.index(name)
    alike = [place for place, other in enumerate(names) if other.casefold() == name.casefold()]
    if len(alike) != 1:
        raise ValueError(f"{path} has no column {name!r}. It has {_listing(names)}.")
    return alike[0]


def _cells(path: Path, delimiter: str | None) -> tuple[list[int], np.ndarray]:
    """The number of each line that is not blank, and a table of their cells as text."""
    text = _text(path)
    # `numpy.savetxt` puts "# " before a header, and spaces between numbers.
    text = re.sub(r"\A(\s*)# +", r"\1", text)
    delimiter = delimiter or _delimiter(path, text)
    if delimiter == " ":
        text = re.sub(r"(?m) +$", "", text)
    if delimiter == ";":
        text = _with_decimal_points(path, text)

    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for row in filter(None, reader):
            rows[reader.line_num] = row
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
    while rows and len(last := rows[next(reversed(rows))]) > 1 and not any(last):
        rows.popitem()  # A spreadsheet ends with rows of commas where cells were once filled.
    if not rows:
        raise ValueError(f"{path} is empty.")
    width = len(next(iter(rows.values())))
    for line, row in rows.items():
        if len(row) != width:
            raise ValueError(f"{path}, line {line}: there are {len(row)} entries, and {width} in the first row.")
    return list(rows), np.char.strip(np.array(list(rows.values())))


def _delimiter(path: Path, text: str) -> str:
    """The one mark that cuts every line into the same number of cells."""
    lines = [line for line in re.sub(r'"[^"]*"', "_", text).split("\n") if line]
    in_first = [mark for mark in "\t;," if lines and mark in lines[0]]
    even = [mark for mark in in_first if len({line.count(mark) for line in lines}) == 1]
    if len(even) > 1 and not any(re.search(r"(?<!\d),|,(?!\d)", line) for line in lines):
        even = [mark for mark in even if mark != ","]  # Commas that all stand between digits are within the cells.
    if len(even) > 1:
        raise ValueError(f"The cells of {path} may be parted by {' or '.join(map(repr, even))}: give --delimiter.")
    if even:
        return even[0]
    if in_first:  # The reader will name the line that differs.
        return in_first[0]
    last = lines[-1].split() if lines else []
    return " " if len(last) > 1 and all(map(_is_number, last)) else ","


def _with_decimal_points(path: Path, text: str) -> str:
    """Where semicolons part the cells, commas mark the decimals, and a point may then mark the thousands."""
    grouped = re.search(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.])", text)
    has_plain_points = re.search(r"(?<![\d.])\d+\.(\d{1,2}|\d{4,})(?![\d.])", text)
    if grouped and not has_plain_points:
        line = text.count("\n", 0, grouped.start()) + 1
        raise ValueError(
            f"{path}, line {line}: the point in {grouped[0]!r} may mark thousands or decimals. "
            "Save the file without thousands separators, or with commas between its cells."
        )
    return re.sub(r"(?<=\d),(?=\d)", ".", text)


def _text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8."
        ) from None
    return re.sub(r"(?m)^[ \t]+$", "", text)


def _is_header(path: Path, row: list[str]) -> bool:
    numbers = [cell for cell in row if _is_float(cell)]
    if not numbers:
        return any(cell.lower() not in _MISSING for cell in row)
    # pandas numbers columns that have no names, and leaves the cell above its index empty.
    is_numbered = any(numbers == [str(first + place) for place in range(len(numbers))] for first in (0, 1))
    if is_numbered and row[0] != "" and len(numbers) >= _FEWEST_NUMBERED:
        raise ValueError(
            f"The first row of {path} is {_listing(row)}, which may be data or the numbers of its columns: "
            "give --header yes or --header no."
        )
    return is_numbered and row[0] == ""


def _data_columns(names: list[str], cells: np.ndarray, has_header: bool) -> list[int]:
    """All but an index, which has no name, and labels such as dates. With no header only the first can be labels."""

    def is_label(place: int) -> bool:
        column = cells[:, place]
        is_text = not any(map(_is_float, column)) and any(cell.lower() not in _MISSING for cell in column)
        return is_text and (has_header or place == 0)

    return [place for place, name in enumerate(names) if name and not is_label(place)]


def _numbers(cells: np.ndarray) -> np.ndarray | None:
    """Integers if all are written so, and else floats. `None` if one is no finite number."""
    for dtype in np.int64, np.float64:
        try:
            array = cells.astype(dtype)
        except (ValueError, OverflowError):
            continue
        return array if np.isfinite(array).all() else None
    return None


def _is_float(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.lower() not in _MISSING


def _is_number(cell: str) -> bool:
    return _is_float(cell) and bool(np.isfinite(float(cell)))


def _listing(names: list[str]) -> str:
    if len(names) > 6:
        return f"{', '.join(names[:3])}, ..., {names[-1]} ({len(names):,} in all)"
    return ", ".join(names)
