"""Pictures of one value for each policy."""

import textwrap
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from pacjax._base import report
from pacjax._base.report import Axes, Table, literal

MOST_NAMED = 24
"""The most policies whose names fit beside an axis."""
_MOST_MARKED = 50
_MOST_TICKS = 12
_EMPTIEST_MAP = 8
"""The most cells for each policy. A grid cut to s < S has two."""
_NAME_WIDTH = 48


class Points(NamedTuple):
    """What is drawn, over the flattened batch."""

    value: Float[np.ndarray, " policies"]
    low: Float[np.ndarray, " policies"]
    high: Float[np.ndarray, " policies"]
    feasible: Bool[np.ndarray, " policies"]
    winner: int | None
    winner_name: str


def draw_curve(ax: Axes, points: Points, parameter: Table, ylabel: str, label: str | None) -> None:
    """The values against the one parameter that varies."""
    ((name, column),) = parameter.items()
    x = column.astype(float)
    _draw_line(ax, points, x, label)
    if _is_geometric(np.sort(x)):
        ax.set_xscale("log")
    elif np.array_equal(x, np.round(x)):
        ax.locator_params("x", integer=True)
    ax.set(xlabel=literal(name), ylabel=literal(ylabel))


def draw_ranked(ax: Axes, points: Points, ylabel: str, label: str | None) -> None:
    """The values from highest to lowest."""
    _draw_line(ax, points, _ranks(points.value) + 1, label)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.set(xlabel="policies, from highest value to lowest", ylabel=literal(ylabel))


def draw_named(ax: Axes, points: Points, names: list[str], xlabel: str, label: str | None) -> None:
    """A row for each policy, the highest on top. Results that share the axes share the row of a name."""
    texts = np.array([literal(textwrap.fill(name, _NAME_WIDTH)) for name in names])
    order = np.argsort(-points.value, stable=True)
    (dots,) = ax.plot(points.value[order], texts[order].tolist(), "o", label=label and literal(label))
    row = np.asarray(ax.yaxis.convert_units(texts.tolist()), float)
    ax.hlines(row, points.low, points.high, color=dots.get_color())
    ax.set_ylim(len(ax.get_yticks()) - 0.5, -0.5)
    ax.set(xlabel=literal(xlabel))
    _mark_infeasible(ax, points, points.value, row)
    _finish(ax, points, points.value, row)


def suits_map(parameters: Table) -> bool:
    """Whether two parameters form a grid, or are too many scattered points to name."""
    return _is_grid(parameters) or len(next(iter(parameters.values()))) > MOST_NAMED


def draw_map(ax: Axes, points: Points, parameters: Table, quantity: str, band: str) -> None:
    """The values as colours over two parameters: cells for a grid, which may have holes, and else dots."""
    (x_name, x), (y_name, y) = parameters.items()
    if _is_grid(parameters):
        across = _Side.of(x)
        up = _Side.of(y)
        cells = np.full((len(up.centres), len(across.centres)), np.nan)
        cells[up.cell, across.cell] = points.value
        colours = ax.pcolormesh(across.edges, up.edges, np.ma.masked_invalid(cells), rasterized=True)
        _hatch_infeasible(ax, points, across, up)
        ax.set_xticks(*across.ticks())
        ax.set_yticks(*up.ticks())
        ax.grid(False)
        x = across.centres[across.cell]
        y = up.centres[up.cell]
    else:
        colours = ax.scatter(x, y, c=points.value, s=20)
        _mark_infeasible(ax, points, x, y)
    ax.figure.colorbar(colours, ax=ax, label=literal(quantity + _precision(points, band)))
    ax.set(xlabel=literal(x_name), ylabel=literal(y_name))
    _finish(ax, points, x, y, _emptiest_corner(x, y, points.winner))


def _precision(points: Points, band: str) -> str:
    """Colours cannot show intervals, so the colour bar says how far the widest one reaches."""
    known = np.isfinite(points.value)
    reach = np.maximum(points.high[known] - points.value[known], points.value[known] - points.low[known])
    widest = reach.max(initial=0)
    if not widest > 0:
        return ""
    return f" {band}\n(the widest is ± {float(report.rounded_up(widest, 2)):g})"


def _emptiest_corner(x: np.ndarray, y: np.ndarray, winner: int | None) -> str:
    """Where a legend hides least. Matplotlib's own choice does not see a heat map's cells."""
    x, y = x.astype(float), y.astype(float)
    right = x > (x.min() + x.max()) / 2
    upper = y > (y.min() + y.max()) / 2
    corners = {
        "upper right": upper & right,
        "lower right": ~upper & right,
        "upper left": upper & ~right,
        "lower left": ~upper & ~right,
    }
    free = [corner for corner, inside in corners.items() if winner is None or not inside[winner]]
    return min(free, key=lambda corner: corners[corner].sum())


class _Side(NamedTuple):
    """One side of a heat map."""

    levels: np.ndarray
    centres: Float[np.ndarray, " levels"]
    cell: Int[np.ndarray, " policies"]

    @classmethod
    def of(cls, column: np.ndarray) -> "_Side":
        levels, cell = np.unique(column, return_inverse=True)
        centres = levels.astype(float)
        # At their own coordinates, levels such as 1, 10 and 100 would leave the first cells too thin to see.
        if np.diff(centres).max() > 3 * np.diff(centres).min():
            centres = np.arange(len(levels), dtype=float)
        return cls(levels, centres, cell)

    @property
    def edges(self) -> Float[np.ndarray, " edges"]:
        halves = np.diff(self.centres) / 2
        return np.array([self.centres[0] - halves[0], *(self.centres[:-1] + halves), self.centres[-1] + halves[-1]])

    def ticks(self) -> tuple[np.ndarray, list[str]]:
        texts = report.distinct_texts(self.levels, list(range(len(self.levels))))
        room = min(_MOST_TICKS, 48 // (max(map(len, texts)) + 1))
        step = -(-len(texts) // max(room, 2))
        return self.centres[::step], texts[::step]


def _is_grid(parameters: Table) -> bool:
    x, y = parameters.values()
    cells = len(np.unique(x)) * len(np.unique(y))
    # Points that share no level with another lie on no grid, however few they are.
    return cells <= _EMPTIEST_MAP * len(x) and cells < len(x) ** 2


def _is_geometric(x: Float[np.ndarray, " policies"]) -> bool:
    """Whether sorted values span two decades, and lie more evenly on a logarithmic axis."""
    if len(x) < 3 or x[0] <= 0 or not 100 * x[0] <= x[-1] < np.inf:
        return False
    middle = (np.median(x) - x[0]) / (x[-1] - x[0])
    return bool(middle < 0.15)


def _ranks(value: Float[np.ndarray, " policies"]) -> Int[np.ndarray, " policies"]:
    return np.argsort(np.argsort(-value, stable=True))


def _draw_line(ax: Axes, points: Points, x: np.ndarray, label: str | None) -> None:
    order = np.argsort(x)
    few = len(x) <= _MOST_MARKED
    value, low, high = points.value[order], points.low[order], points.high[order]
    report.draw_band(ax, x[order], value, low, high, label=label, marker="o" if few else None)
    if few:
        ax.vlines(x[order], low, high, color=ax.lines[-1].get_color())
    _mark_infeasible(ax, points, x, points.value)
    _finish(ax, points, x, points.value)


def _mark_infeasible(ax: Axes, points: Points, x: np.ndarray, y: np.ndarray) -> None:
    out = ~points.feasible
    if out.any():
        size = 70 if len(out) <= _MOST_MARKED else 12
        ax.scatter(x[out], y[out], s=size, marker="x", color="tab:red", linewidths=1, zorder=3, label="infeasible")


def _hatch_infeasible(ax: Axes, points: Points, across: _Side, up: _Side) -> None:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    out = ~points.feasible
    if not out.any():
        return
    # One path of all the cells, so that the hatching runs through them.
    columns = across.cell[out, None] + np.array([[0, 1, 1, 0]])
    rows = up.cell[out, None] + np.array([[0, 0, 1, 1]])
    corners = np.stack([across.edges[columns], up.edges[rows]], -1)
    path = Path.make_compound_path_from_polys(corners)
    style = {"facecolor": (1, 1, 1, 0.45), "edgecolor": "0.25", "linewidth": 0, "hatch": "///"}
    ax.add_artist(PathPatch(path, label="infeasible", **style))


def _finish(ax: Axes, points: Points, x: np.ndarray, y: np.ndarray, corner: str = "best") -> None:
    """Mark the winner, and give a legend to whatever has a name."""
    if points.winner is not None:
        label = literal(textwrap.fill(f"selected: {points.winner_name}", _NAME_WIDTH))
        style = {"marker": "*", "s": 220, "color": "white", "edgecolors": "black", "zorder": 4, "clip_on": False}
        ax.scatter(x[points.winner], y[points.winner], label=label, **style)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=corner, markerscale=0.7, framealpha=0.9, fontsize="small")  # pyright: ignore[reportArgumentType]
