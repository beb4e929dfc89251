"""Pictures of one value for each policy."""

import weakref
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from pacjax._base import drawing, report
from pacjax._base.drawing import Artist, Axes, Line2D, Picture, Style, fitted
from pacjax._base.report import Table

MOST_NAMED = 24
"""The most policies whose names fit beside an axis."""
_MOST_TICKS = 12
_EMPTIEST_MAP = 8
"""The most cells for each policy. A grid cut to s < S has two."""
_MAP_STYLES = {"cmap", "norm", "vmin", "vmax"}
_RANKS = "policies, from highest value to lowest"


class Points(NamedTuple):
    """One result, over the flattened batch.

    Attributes:
        coordinates: the parameters that vary, if they give each policy a point of its own.
        names: one for each value, or none if they are too many.
        quantity: what the values are.
        band: what the intervals are.
        row_name: what each value belongs to.
        samples: for a race, the scenarios that each policy ran, if they are to be drawn.
        zero: what a value of zero means, if it is to be marked.
    """

    value: Float[np.ndarray, " policies"]
    low: Float[np.ndarray, " policies"]
    high: Float[np.ndarray, " policies"]
    feasible: Bool[np.ndarray, " policies"]
    coordinates: Table
    names: list[str]
    quantity: str
    band: str
    approximate: bool
    label: str | None
    style: Style
    winner: int | None = None
    winner_name: str = ""
    row_name: str = "policy"
    samples: Int[np.ndarray, " policies"] | None = None
    zero: str = ""

    def picture(self, ax: Axes, style: Style) -> Picture:
        return Picture(ax, self.label, style, self.quantity, self.band, self.approximate)


class _Layout(NamedTuple):
    """How the axes are used: for a "map", a "race", "rows", a "ranking", or a "curve" over the `parameter`."""

    kind: str
    parameter: str = ""


_DRAWN: weakref.WeakKeyDictionary[Artist, Points] = weakref.WeakKeyDictionary()
"""The result behind each line or map, in case a later one needs another layout."""


def draw(ax: Axes | None, points: Points) -> Axes:
    """Add a result to the axes. If their layout does not suit it, the earlier ones are drawn again in one that does."""
    ax = drawing.axes(ax)
    earlier = _results_on(ax)
    layout = _layout([*earlier, points])
    if earlier and layout != _layout(earlier):
        _clear(ax)
        for result in earlier:
            _draw(ax, result, layout)
    _draw(ax, points, layout)
    return ax


def _results_on(ax: Axes) -> list[Points]:
    return [_DRAWN[artist] for artist in ax.get_children() if artist in _DRAWN]


def _layout(results: list[Points]) -> _Layout:
    if len(results) == 1 and _suits_map(results[0]):
        return _Layout("map")
    if all(result.samples is not None for result in results):
        return _Layout("race")
    # A single policy suits any layout, as a level to compare with.
    batches = [result for result in results if len(result.value) > 1]
    parameters = {tuple(batch.coordinates) for batch in batches}
    if len(parameters) == 1 and len(batches[0].coordinates) == 1:
        return _Layout("curve", *batches[0].coordinates)
    names = {name for result in results for name in result.names}
    if all(result.names for result in results) and len(names) <= MOST_NAMED:
        return _Layout("rows")
    return _Layout("ranking") if batches else _Layout("rows")


def _suits_map(points: Points) -> bool:
    """Two parameters must form a grid, or be too many points to name. A label or a line's style asks for a line."""
    if len(points.coordinates) != 2:
        return False
    if _MAP_STYLES & points.style.keys():
        return True
    wants_line = points.label is not None or bool(points.style.keys() - {"alpha"})
    return not wants_line and (_is_grid(points.coordinates) or not points.names)


def _clear(ax: Axes) -> None:
    for collection in ax.collections:
        if collection.colorbar is not None:
            collection.colorbar.remove()
    titles = {side: ax.get_title(side) for side in ("left", "center")}
    ax.clear()
    ax.relim()  # `clear` keeps the limits of the old data.
    for side, title in titles.items():
        ax.set_title(title, loc=side, fontsize="medium")  # pyright: ignore[reportArgumentType]


def _draw(ax: Axes, points: Points, layout: _Layout) -> None:
    if layout.kind == "map":
        artist = _draw_map(ax, points)
    else:
        style = {name: value for name, value in points.style.items() if name not in _MAP_STYLES}
        picture = points.picture(ax, style)
        if points.zero:
            picture.reference(0, points.zero, along="x" if layout.kind in ("rows", "race") else "y")
        if layout.kind == "rows":
            artist = _draw_rows(picture, points)
        elif layout.kind == "race":
            artist = _draw_race(picture, points)
        elif len(points.value) == 1:
            artist = _draw_level(picture, points, layout.parameter or _RANKS)
        elif layout.kind == "curve":
            artist = _draw_curve(picture, points)
        else:
            artist = _draw_ranking(picture, points)
    _DRAWN[artist] = points


# Lines


def _draw_curve(picture: Picture, points: Points) -> Line2D:
    """The values against the one parameter that varies."""
    ((name, column),) = points.coordinates.items()
    line = _draw_line(picture, points, column.astype(float))
    columns = [each.coordinates.get(name, []) for each in [*_results_on(picture.ax), points]]
    every = np.unique(np.concatenate(columns)).astype(float)
    if _is_geometric(every):
        picture.ax.set_xscale("log")
    elif every[0] <= 0:
        picture.ax.set_xscale("linear")  # An earlier curve may have made it logarithmic.
    if picture.ax.get_xscale() == "linear" and np.array_equal(every, np.round(every)):
        picture.ax.locator_params("x", integer=True)
    picture.finish(name)
    return line


def _draw_ranking(picture: Picture, points: Points) -> Line2D:
    """The values from highest to lowest."""
    line = _draw_line(picture, points, _ranks(points.value) + 1)
    picture.ax.locator_params("x", integer=True)
    picture.finish(_RANKS)
    return line


def _draw_line(picture: Picture, points: Points, x: np.ndarray) -> Line2D:
    order = np.argsort(x)
    are_few = len(x) <= drawing.MOST_MARKED
    line = picture.line(x[order], points.value[order], marker="o" if are_few else None, markersize=4)
    picture.band(line, points.low[order], points.high[order])
    if are_few:
        picture.bars(line, points.low[order], points.high[order])
    _mark(picture, points, x, points.value, line.get_color())
    return line


def _draw_level(picture: Picture, points: Points, across: str) -> Line2D:
    """One policy, as a line from edge to edge."""
    name = picture.label or points.names[0]
    edges = picture.ax.get_yaxis_transform()
    line = picture.line(np.arange(2), points.value.repeat(2), name, linestyle="--", transform=edges)
    picture.band(line, points.low, points.high, transform=edges)
    picture.finish(across)
    return line


def _draw_rows(picture: Picture, points: Points) -> Line2D:
    """A row for each policy, the highest on top. Results that share the axes share the row of a name."""
    ax = picture.ax
    highest_first = [np.array(each.names)[np.argsort(_ranks(each.value))] for each in [*_results_on(ax), points]]
    names = list(dict.fromkeys(np.concatenate(highest_first).tolist()))
    row = np.array([names.index(name) for name in points.names])
    order = np.argsort(_ranks(points.value))
    dots = picture.line(points.value[order], row[order], marker="o", markersize=5, linestyle="none")
    picture.step_aside(dots, "y")
    picture.bars(dots, points.low[order], points.high[order], "x")
    _mark(picture, points, points.value, row, dots.get_color())
    ax.set_yticks(range(len(names)), map(fitted, names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    picture.finish(points.row_name, values_along="x")
    return dots


def _draw_race(picture: Picture, points: Points) -> Line2D:
    """How long each policy stayed in a race, against its value."""
    assert points.samples is not None
    dots = picture.line(points.value, points.samples, marker="o", markersize=4, linestyle="none", alpha=0.6)
    _mark(picture, points, points.value, points.samples, dots.get_color())
    picture.ax.set_yscale("log")
    picture.finish("scenarios run", values_along="x")
    return dots


def _mark(picture: Picture, points: Points, x: np.ndarray, y: np.ndarray, colour: object) -> None:
    out = ~points.feasible
    picture.crosses(x[out], y[out], size=70 if len(out) <= drawing.MOST_MARKED else 12)
    _mark_winner(picture, points, x, y, colour)


def _mark_winner(picture: Picture, points: Points, x: np.ndarray, y: np.ndarray, colour: object) -> None:
    if points.winner is not None:
        picture.star(x[points.winner], y[points.winner], points.winner_name, colour)


# Heat maps


def _draw_map(ax: Axes, points: Points) -> Artist:
    """The values as colours over two parameters: cells for a grid, which may have holes, and else dots."""
    picture = points.picture(ax, {})
    (x_name, x), (y_name, y) = points.coordinates.items()
    if _is_grid(points.coordinates):
        across = _Side.of(x)
        up = _Side.of(y)
        cells = np.full((len(up.centres), len(across.centres)), np.nan)
        cells[up.cell, across.cell] = points.value
        colours = ax.pcolormesh(across.edges, up.edges, np.ma.masked_invalid(cells), rasterized=True, **points.style)
        _hatch_infeasible(ax, points, across, up)
        ax.set_xticks(*across.ticks())
        ax.set_yticks(*up.ticks())
        ax.grid(False)
        x = across.centres[across.cell]
        y = up.centres[up.cell]
        _mark_winner(picture, points, x, y, "white")
    else:
        colours = ax.scatter(x, y, c=points.value, **{"s": 20, **points.style})
        _mark(picture, points, x, y, "white")
    ax.figure.colorbar(colours, ax=ax, label=fitted(picture.part(points.quantity) + _precision(points)))
    ax.set(xlabel=fitted(x_name), ylabel=fitted(y_name))
    picture.name(colours, "")
    picture.explain(_emptiest_corner(x, y, points.winner))
    return colours


def _precision(points: Points) -> str:
    """Colours cannot show intervals, so the colour bar says how far the widest one reaches."""
    known = np.isfinite(points.value)
    reach = np.maximum(points.high[known] - points.value[known], points.value[known] - points.low[known])
    widest = reach.max(initial=0)
    if not widest > 0:
        return f"\n{points.band}".rstrip()
    return f"\n{points.band} (at most ± {float(report.rounded_up(widest, 2)):g})"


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
