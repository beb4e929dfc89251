"""What every result shares: text, HTML, tables and files."""

import abc
import csv
import html
import io
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np

from pacjax._base.checks import is_traced

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Table = dict[str, np.ndarray]
_SHOWN_ROWS = 24


class AbstractReport(eqx.Module):
    """A result that prints as a table, plots itself, and saves to CSV or JSON."""

    @abc.abstractmethod
    def summary(self) -> str:
        """What the numbers are, in a line or two."""

    @abc.abstractmethod
    def table(self) -> Table:
        """Named columns of equal length, as `pandas.DataFrame` and `polars.DataFrame` accept."""

    @abc.abstractmethod
    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Draw on `ax`, or on a new figure, and return the axes."""

    def save_table(self, path: str | os.PathLike[str]) -> None:
        """Write `table()` to a `.csv` or `.json` file. JSON has `null` for a number that is not finite."""
        save(self.table(), self.summary(), Path(path))

    def __repr__(self) -> str:
        return f"{self.summary()}\n{render(self.table(), 'simple')}" if self._printable() else eqx.tree_pformat(self)

    def _repr_html_(self) -> str | None:
        if not self._printable():
            return None
        lines = "<br>".join(map(html.escape, self.summary().splitlines()))
        return f"<p>{lines}</p>\n{render(self.table(), 'html')}"

    def _printable(self) -> bool:
        leaves = jax.tree.leaves(self)
        return bool(leaves) and all(map(eqx.is_array, leaves)) and not is_traced(leaves)


def save(table: Table, summary: str, path: Path) -> None:
    columns = {name: _plain(column) for name, column in table.items()}
    if path.suffix.lower() == ".csv":
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
        text = buffer.getvalue()
    elif path.suffix.lower() == ".json":
        finite = {
            name: [x if isinstance(x, str) or np.isfinite(x) else None for x in xs] for name, xs in columns.items()
        }
        text = json.dumps({"summary": summary, "table": finite}, indent=1) + "\n"
    else:
        raise ValueError(f"Cannot tell the format of {path}: end its name in .csv or .json.")
    path.write_text(text, encoding="utf-8")


def render(table: Table, style: str) -> str:
    """The table in one of `tabulate`'s styles, without its middle rows if it is long."""
    from tabulate import tabulate

    count, half = len(next(iter(table.values()))), _SHOWN_ROWS // 2
    shown = np.arange(count) if count <= _SHOWN_ROWS else np.r_[:half, count - half : count]
    cells = [[f"{x:.5g}" if x.dtype.kind == "f" else str(x) for x in xs[shown]] for xs in table.values()]
    lines = list(zip(*cells, strict=True))
    if count > _SHOWN_ROWS:
        lines.insert(half, ("...",) * len(table))
    return tabulate(lines, list(table), style, disable_numparse=True, stralign="right")


def _plain(column: np.ndarray) -> list[Any]:
    """Python numbers with the fewest digits that identify each entry."""
    return [float(str(x)) for x in column] if column.dtype.kind == "f" else column.tolist()


def long_table(axes: dict[str, Any], **columns: Any) -> dict[str, np.ndarray]:
    """One row for each entry of equally shaped `columns`, led by its coordinate on each of `axes`."""
    grids = np.meshgrid(*axes.values(), indexing="ij")
    everything = {**dict(zip(axes, grids, strict=True)), **columns}
    return {name: np.asarray(column).ravel() for name, column in everything.items()}


def numbered(name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Coordinates for `long_table` along axes that have only positions."""
    names = [name] if len(shape) == 1 else [f"{name}_{axis}" for axis in range(len(shape))]
    return {name: np.arange(size) for name, size in zip(names, shape, strict=True)}


def axes(ax: "Axes | None") -> "Axes":
    """These axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.grid(alpha=0.3)
    return ax


def draw_band(
    ax: "Axes | None", x: Any, middle: Any, low: Any, high: Any, *, label: str | None, **style: Any
) -> "Axes":
    """A line inside a shaded band. The label is shown as typed."""
    ax = axes(ax)
    (line,) = ax.plot(x, middle, **style)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if label is not None:
        line.set_label(literal(label))
        ax.legend()
    return ax


def draw_ranked(ax: "Axes | None", value: Any, low: Any, high: Any, ylabel: str, label: str | None) -> "Axes":
    """Values from highest to lowest, each inside its interval."""
    order = np.argsort(-np.ravel(value), stable=True)
    rank, (value, low, high) = np.arange(1, len(order) + 1), (np.ravel(x)[order] for x in (value, low, high))
    few = len(order) <= 50
    ax = draw_band(ax, rank, value, low, high, label=label, marker="o" if few else None)
    if few:
        ax.vlines(rank, low, high, color=ax.lines[-1].get_color())
        ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.set(xlabel="policies, from highest value to lowest", ylabel=ylabel)
    return ax


def literal(text: str) -> str:
    """Stop Matplotlib from reading `$` as mathematics, and a leading `_` as "leave out of the legend"."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")
