"""What every result shares: text, HTML, tables and files."""

import abc
import csv
import decimal
import enum
import html
import io
import itertools
import json
import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, SupportsFloat

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike

from pacjax._base import archive, drawing
from pacjax._base.checks import is_traced

if TYPE_CHECKING:
    from pandas import DataFrame
else:
    DataFrame = Any  # pandas is optional.

Table = dict[str, np.ndarray]
Column = ArrayLike | Sequence[float] | Sequence[str]

APPROXIMATE = "approximate"
"""The column that marks a table."""

_SHOWN_ROWS = 24
_SHOWN_RESULTS = 3
_DRAWN_RESULTS = 10
_HEADING_WIDTH = 28
_DIGITS = 5
_MOST_DIGITS = 15  # A decimal of this length survives a round trip through a Python float.


class Rounding(enum.Enum):
    """The way that a limit may move when it is shortened for print, so that it stays true."""

    DOWN = decimal.ROUND_FLOOR
    UP = decimal.ROUND_CEILING


class AbstractReport(eqx.Module):
    """A result that prints as a table, plots itself, converts to pandas, and saves to CSV or JSON."""

    @abc.abstractmethod
    def summary(self) -> str:
        """What the numbers are, in a line or two."""

    @abc.abstractmethod
    def table(self) -> Table:
        """Named columns of equal length, as `pandas.DataFrame` and `polars.DataFrame` accept."""

    @abc.abstractmethod
    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw the result.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """

    def to_pandas(self) -> DataFrame:
        """Convert `table()` to a pandas data frame.

        Returns:
            The frame, with the result's summary in `attrs["summary"]`. That of an approximate result has a column
            `approximate`, so the mark survives joins and files.

        Raises:
            ImportError: if pandas is not installed.
        """
        try:
            import pandas
        except ImportError:
            raise ImportError('to_pandas needs pandas: run `pip install "pandas>=2.2"`, or use table().') from None
        table = self.table()
        frame = pandas.DataFrame(table)
        frame.attrs["summary"] = _marked_summary(self._whole_summary(), table)
        return frame

    def save_table(self, path: archive.FilePath) -> None:
        """Write `table()` to a file, whole or not at all. JSON has `null` for a number that is not finite.

        Args:
            path: a name that ends in `.csv` or `.json`.

        Raises:
            ValueError: if it ends in neither.
            OSError: if the file cannot be written.
        """
        save(self.table(), self._whole_summary(), Path(path), self._limits())

    def _limits(self) -> Mapping[str, Rounding]:
        """The columns that are limits, and so are never rounded inward. Names that the table lacks are ignored."""
        return {"lower": Rounding.DOWN, "upper": Rounding.UP}

    def _stack_shape(self) -> tuple[int, ...]:
        """The leading axes that `vmap` has added, if `summary` and `table` describe only one result."""
        return ()

    def __repr__(self) -> str:
        if not self._is_concrete():
            return eqx.tree_pformat(self)
        if self._stack_shape():
            return self._stack_text()
        return as_text(self.summary(), self._printed(self.table()), self._limits())

    def _repr_html_(self) -> str | None:
        if not self._is_concrete() or self._stack_shape():
            return None  # A notebook then shows the text.
        table = self._printed(self.table())
        lines = "<br>".join(map(html.escape, _marked_summary(self.summary(), table).splitlines()))
        return f"<p>{lines}</p>\n{render(table, 'html', self._limits())}"

    def _printed(self, table: Table) -> Table:
        """The table as it is shown. A result that has `names` for its policies shows those in place of indices."""
        names = getattr(self, "names", None)
        return table if names is None else names.printed(table)

    def _is_concrete(self) -> bool:
        leaves = jax.tree.leaves(self)
        return bool(leaves) and all(map(eqx.is_array, leaves)) and not is_traced(leaves)

    def _stack_text(self) -> str:
        shape = self._stack_shape()
        count = math.prod(shape)
        parts = [f"{count:,} results, stacked in shape {shape}."]
        for index in itertools.islice(np.ndindex(shape), _SHOWN_RESULTS):
            parts.append(f"{list(index)} {self._member(index)!r}")
        if count > _SHOWN_RESULTS:
            parts.append(f"... and {count - _SHOWN_RESULTS:,} more.")
        return "\n\n".join(parts)

    def _whole_summary(self) -> str:
        """`summary`, or that of each result of a stack."""
        if not self._stack_shape():
            return self.summary()
        return "\n".join(f"{list(at)} {self._member(at).summary()}" for at in np.ndindex(self._stack_shape()))

    def _stack_table(self) -> Table:
        """The tables of a stack's results, one below the other."""
        tables = [self._member(at).table() for at in np.ndindex(self._stack_shape())]
        numbers = long_table(numbered("result", self._stack_shape()))
        leading = {name: column.repeat(_length(tables[0])) for name, column in numbers.items()}
        return leading | {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    def _plot_stack(self, ax: drawing.Axes | None, label: str | None, **options: Any) -> drawing.Axes:
        """Lay the first few results of a stack over each other."""
        ax = drawing.axes(ax)
        shape = self._stack_shape()
        for at in itertools.islice(np.ndindex(shape), _DRAWN_RESULTS):
            self._member(at).plot(ax, label=f"{label or 'result'} {list(at)}", **options)
        if math.prod(shape) > _DRAWN_RESULTS:
            drawing.note(ax, f"the first {_DRAWN_RESULTS} of {math.prod(shape):,} results")
        return ax

    def _member(self, index: tuple[int, ...]) -> Self:
        return jax.tree.map(lambda leaf: leaf[index], self)


# Numbers as text


def plural(count: int, noun: str) -> str:
    """Such as "1 run" or "1,000 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def in_steps(count: int) -> str:
    return plural(count, "step")


def rounded_down(x: SupportsFloat, digits: int = _DIGITS) -> str:
    """Text for a lower limit: the largest number of `digits` significant digits that is at most `x`."""
    return _rounded(x, digits, Rounding.DOWN)


def rounded_up(x: SupportsFloat, digits: int = _DIGITS) -> str:
    """Text for an upper limit: the smallest number of `digits` significant digits that is at least `x`."""
    return _rounded(x, digits, Rounding.UP)


def digits_between(lower: SupportsFloat, upper: SupportsFloat) -> int:
    """The significant digits that show an interval's width to two figures, and at least five."""
    size = max(abs(float(lower)), abs(float(upper)))
    width = abs(float(upper) - float(lower))
    if not 0 < width < math.inf:
        return _DIGITS
    digits = math.floor(math.log10(size)) - math.floor(math.log10(width)) + 2
    return min(max(digits, _DIGITS), _MOST_DIGITS)


def distinct_texts(column: np.ndarray, rows: Sequence[int]) -> list[str]:
    """Text for some entries of a column, in enough digits to tell its values apart. NaN is left blank."""
    if column.dtype.kind != "f":
        return [str(column[row]) for row in rows]
    levels = np.unique(column[np.isfinite(column)]).astype(float)
    digits = _DIGITS
    if len(levels):
        sizes = np.maximum(abs(levels[1:]), abs(levels[:-1]))
        needed = np.floor(np.log10(sizes)) - np.floor(np.log10(np.diff(levels))) + 1
        whole = len(f"{abs(levels).max():.0f}")
        digits = int(max(needed.max(initial=_DIGITS), whole if whole < 10 else 0))
    # From the shortest text, so that a float32's 0.1 stays 0.1 at any number of digits.
    return ["" if np.isnan(column[row]) else f"{float(str(column[row])):.{digits}g}" for row in rows]


def _rounded(x: SupportsFloat, digits: int, rounding: Rounding | None) -> str:
    number = float(x) + 0.0  # This takes the sign off a zero.
    digits = min(digits, _MOST_DIGITS)
    if rounding is not None:
        # From `repr`, so that 0.1 stays 0.1: that text reads back as the very same float.
        number = float(decimal.Context(digits, rounding.value).create_decimal(repr(number)))
    return f"{number:.{digits}g}"


# Tables


def long_table(axes: Mapping[str, Column], **columns: Column) -> Table:
    """One row for each entry of equally shaped `columns`, led by its coordinate on each of `axes`."""
    grids = np.meshgrid(*axes.values(), indexing="ij")
    coordinates = dict(zip(axes, grids, strict=True))
    return {name: np.asarray(column).ravel() for name, column in (coordinates | columns).items()}


def numbered(name: str, shape: tuple[int, ...]) -> Table:
    """Coordinates for `long_table` along axes that have only positions."""
    if len(shape) == 1:
        return {name: np.arange(shape[0])}
    return {f"{name}_{axis}": np.arange(size) for axis, size in enumerate(shape)}


def unused(name: str, taken: Collection[str], kind: str) -> str:
    """A column's name for something of the user's: `name`, or if that is taken, one such as `metric_value`."""
    while name in taken:
        name = f"{kind}_{name}"
    return name


def marked(table: Table, approximate: bool) -> Table:
    """The table, with a column that says so if it is approximate. Text, HTML and files all follow that column."""
    if not approximate:
        return table
    return table | {APPROXIMATE: np.ones(_length(table), bool)}


def _is_marked(table: Table) -> bool:
    column = table.get(APPROXIMATE)
    return column is not None and column.dtype == bool and bool(column.all())


def _marked_summary(summary: str, table: Table) -> str:
    if _is_marked(table) and APPROXIMATE not in summary.lower():
        return f"Approximate, not proved. {summary}"
    return summary


def _length(table: Table) -> int:
    return len(next(iter(table.values())))


def _shown_rows(count: int) -> list[int]:
    if count <= _SHOWN_ROWS:
        return list(range(count))
    half = _SHOWN_ROWS // 2
    return [*range(half), *range(count - half, count)]


def as_printed(column: np.ndarray) -> np.ndarray:
    """A column of parameters as text, in the rows that `render` shows."""
    rows = _shown_rows(len(column))
    texts = np.full(len(column), "", object)
    texts[rows] = distinct_texts(column, rows)
    return texts


def as_text(summary: str, table: Table, limits: Mapping[str, Rounding] | None = None) -> str:
    """A result as it is printed."""
    return f"{_marked_summary(summary, table)}\n{render(table, 'simple', limits)}"


def render(table: Table, style: str, limits: Mapping[str, Rounding] | None = None) -> str:
    """The table in one of `tabulate`'s styles, without its middle rows if it is long."""
    from tabulate import tabulate

    if _is_marked(table):  # The summary says it once.
        table = {name: column for name, column in table.items() if name != APPROXIMATE}
    count = _length(table)
    shown = [_cells(table, row, limits or {}) for row in _shown_rows(count)]
    if len(shown) < count:
        shown.insert(len(shown) // 2, ["..."] * len(table))
    headings = _headings(list(table))
    if style != "html":  # A browser wraps them itself.
        headings = [textwrap.fill(heading, _HEADING_WIDTH, break_long_words=False) for heading in headings]
    return tabulate(shown, headings, style, disable_numparse=True, stralign="right")


def _headings(names: list[str]) -> list[str]:
    """Beside its estimate, a standard error need not repeat the name."""
    return names[:1] + ["stderr" if name == f"{last}_stderr" else name for last, name in itertools.pairwise(names)]


def _cells(table: Table, row: int, limits: Mapping[str, Rounding]) -> list[str]:
    entries = {name: column[row] for name, column in table.items()}
    # The whole row has one number of digits, so that an estimate is printed between its limits.
    ends = [entries[name] for name in limits if name in entries]
    digits = digits_between(min(ends), max(ends)) if ends else _DIGITS
    cells = []
    for name, entry in entries.items():
        if table[name].dtype.kind == "f":
            cells.append(_rounded(entry, digits, limits.get(name)))
        else:
            cells.append(str(entry))
    return cells


def save(table: Table, summary: str, path: Path, limits: Mapping[str, Rounding] | None = None) -> None:
    """Write a table as CSV, or with its summary as JSON, by the ending of `path`."""
    limits = limits or {}
    columns = {name: _plain(column, limits.get(name)) for name, column in table.items()}
    if path.suffix.lower() == ".csv":
        text = _as_csv(columns)
    elif path.suffix.lower() == ".json":
        text = _as_json(columns, _marked_summary(summary, table), _is_marked(table))
    else:
        raise ValueError(f"Cannot tell the format of {path}: end its name in .csv or .json.")
    with archive.replacing(path) as file:
        file.write(text.encode())


def _plain(column: np.ndarray, rounding: Rounding | None) -> list[float | int | str]:
    """Python values with the fewest digits that identify each entry, and move no limit inward."""
    if column.dtype.kind != "f":
        return column.tolist()
    # Read as a double, the shortest text of a float32 lies a little to one side of it.
    shortest = np.array([float(str(entry)) for entry in column])
    if rounding is Rounding.DOWN:
        return np.minimum(shortest, column).tolist()
    if rounding is Rounding.UP:
        return np.maximum(shortest, column).tolist()
    return shortest.tolist()


def _as_csv(columns: Mapping[str, list[float | int | str]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows(zip(*(map(_inert, column) for column in columns.values()), strict=True))
    return text.getvalue()


def _inert(entry: float | int | str) -> float | int | str:
    """A spreadsheet would run text that starts as a formula does. After an apostrophe it stays text."""
    if not isinstance(entry, str):
        return entry
    # Before Python 3.13, `csv` quotes only the line ending that it writes.
    entry = entry.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{entry}" if entry.lstrip().startswith(("=", "+", "-", "@")) else entry


def _as_json(columns: Mapping[str, list[float | int | str]], summary: str, approximate: bool) -> str:
    def allowed(entry: float | int | str) -> float | int | str | None:
        return None if isinstance(entry, float) and not math.isfinite(entry) else entry

    table = {name: list(map(allowed, column)) for name, column in columns.items()}
    mark = {APPROXIMATE: True} if approximate else {}
    return json.dumps({"summary": summary, **mark, "table": table}, indent=1) + "\n"
