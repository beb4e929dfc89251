"""What every picture shares: colours, styles, intervals, axis labels and the legend.

Results that are drawn on the same axes must be told apart, even if the first was drawn before anyone knew of a second.
So each result's lines are remembered, and the axes are labelled afresh whenever one is added.
"""

import collections
import colorsys
import contextlib
import dataclasses
import itertools
import textwrap
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
else:
    # Importing Matplotlib takes longer than most calls, so it waits until something is drawn.
    Artist = Axes = Line2D = Any

Style = Mapping[str, Any]
"""Keywords for Matplotlib's `plot`."""
Direction = Literal["x", "y"]

MOST_MARKED = 50
"""The most points of a line that each get a marker."""
MOST_LISTED = 20
"""The most entries of a legend."""
_BAND_ALPHA = 0.2
_MOST_INSIDE = 10
"""A longer legend stands beside the axes."""
_COLOURS = 10
"""In Matplotlib's usual cycle."""
_DASHES = "-", "-.", (0, (1, 1)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)), "--"
_GOLDEN_TURN = 0.381966
_STEP_ASIDE = 5
"""The points between the intervals of two results that stand at one place."""
_LABEL_WIDTH = 56


@dataclasses.dataclass(eq=False)
class _Layer:
    """One result on the axes."""

    label: str
    quantity: str
    band: str
    approximate: bool


class _Entry(NamedTuple):
    layer: _Layer
    name: str


_ENTRIES: weakref.WeakKeyDictionary[Artist, _Entry] = weakref.WeakKeyDictionary()


class Picture:
    """One result being drawn, on axes that may hold others. Draw its parts, and then call `finish`.

    Args:
        ax: the axes, or `None` for those of a new figure.
        label: the user's name for the result.
        style: the user's keywords for its lines.
        quantity: what its values are.
        band: what its intervals are.
        approximate: whether it rests on an approximation, and not on a proof.
    """

    def __init__(
        self, ax: Axes | None, label: object, style: Style, quantity: str, band: str = "", approximate: bool = False
    ) -> None:
        from matplotlib import cbook, colors, lines

        self.ax = axes(ax)
        self.label = "" if label is None else str(label)
        self._style = cbook.normalize_kwargs(dict(style), lines.Line2D)
        self._layer = _Layer(self.label, quantity, band, approximate)
        self._earlier = len(_entries_by_layer(self.ax))
        self._colours = {colors.to_hex(line.get_color()) for line in self.ax.lines}
        self._spare_colours = _palette()
        self._lines = 0

    def part(self, name: str) -> str:
        """The legend's text for one of several parts of the result."""
        return f"{self.label}: {name}" if self.label else name

    def line(self, x: ArrayLike, y: ArrayLike, name: str | None = None, **defaults: Any) -> Line2D:
        """A line in a colour of its own, by default named by the label. The user's style overrides `defaults`."""
        from matplotlib import colors

        if np.size(x) == 1:
            defaults = {"marker": "o"} | defaults
        # Where colours cannot tell a result's lines apart, dashes do.
        has_colour = self._style.get("color") is not None
        turn = self._lines if has_colour else self._lines // _COLOURS
        if turn:
            defaults["linestyle"] = _DASHES[turn % len(_DASHES)]
        (line,) = self.ax.plot(x, y, **defaults | self._style)
        while not has_colour and colors.to_hex(line.get_color()) in self._colours:
            line.set_color(next(self._spare_colours))
        self._colours.add(colors.to_hex(line.get_color()))
        self._lines += 1
        self.name(line, self.label if name is None else name)
        return line

    def companion(self, line: Line2D, x: ArrayLike, y: ArrayLike, name: str, **changes: Any) -> Line2D:
        """A further line that looks like `line`, but for the `changes`."""
        (other,) = self.ax.plot(x, y, color=line.get_color(), drawstyle=line.get_drawstyle())
        other.update_from(line)
        other.set(**changes)
        self.name(other, name)
        return other

    def band(self, line: Line2D, low: ArrayLike, high: ArrayLike, **options: Any) -> None:
        """Shade between two limits of a line."""
        x = np.asarray(line.get_xdata(), float)
        ends = _beyond_view(np.asarray(line.get_ydata()), low, high)
        alpha = _BAND_ALPHA * (line.get_alpha() or 1)
        with _viewing_only(self.ax, low, high, "y"):
            self.ax.fill_between(x, *ends, color=line.get_color(), alpha=alpha, linewidth=0, **options)

    def bars(self, line: Line2D, low: ArrayLike, high: ArrayLike, along: Direction = "y", **options: Any) -> None:
        """An interval through each point of a line."""
        x, y = np.asarray(line.get_xydata()).T
        value = y if along == "y" else x
        least, most = _beyond_view(value, low, high)
        value = np.where(np.isfinite(value), value, np.nan)
        options[f"{along}err"] = np.maximum([value - least, most - value], 0)
        with _viewing_only(self.ax, low, high, along):
            bars = self.ax.errorbar(x, y, fmt="none", color=line.get_color(), alpha=line.get_alpha(), **options)
        for artist in bars.get_children():
            artist.set_transform(line.get_transform())

    def step_aside(self, line: Line2D, along: Direction) -> None:
        """Move points a little, so that their bars do not cover those of earlier results."""
        from matplotlib.transforms import ScaledTranslation

        steps = (0, 1, -1, 2, -2)[self._earlier % 5]
        inches = steps * _STEP_ASIDE / 72
        x, y = (inches, 0) if along == "x" else (0, -inches)
        line.set_transform(self.ax.transData + ScaledTranslation(x, y, self.ax.figure.dpi_scale_trans))

    def reference(self, value: float, name: str, along: Direction = "y", **style: Any) -> None:
        """A line across the axes for something that results may share, such as the optimum."""
        draw = self.ax.axhline if along == "y" else self.ax.axvline
        draw(value, label=self.once(name), **{"color": "black", "linestyle": ":", "linewidth": 1} | style)

    def crosses(self, x: ArrayLike, y: ArrayLike, size: float) -> None:
        """Cross out the policies that miss a constraint."""
        if np.size(x):
            self.ax.scatter(
                x, y, s=size, marker="x", color="0.2", linewidths=0.8, zorder=3, label=self.once("infeasible")
            )

    def star(self, x: float, y: float, name: str, colour: Any) -> None:
        """Mark the selected policy."""
        star = self.ax.scatter(x, y, s=220, marker="*", color=colour, edgecolors="black", zorder=4, clip_on=False)
        self.name(star, self.part(textwrap.fill(f"selected: {name}", _LABEL_WIDTH)))

    def name(self, artist: Artist, name: str) -> None:
        """Count an artist as part of this result. With no name, it is in the legend only beside other results."""
        _ENTRIES[artist] = _Entry(self._layer, name)

    def once(self, name: str) -> str | None:
        """The label for a sign that means the same for every result, or `None` if the legend has it."""
        return None if literal(name) in self.ax.get_legend_handles_labels()[1] else literal(name)

    def finish(self, across: str, *, values_along: Direction = "y") -> Axes:
        """Label the axes, and return them. `across` names the axis that does not hold the values."""
        values = _quantities(list(_entries_by_layer(self.ax)))
        if values_along == "y":
            self.ax.set(xlabel=fitted(across), ylabel=fitted(values))
        else:
            self.ax.set(xlabel=fitted(values), ylabel=fitted(across))
        return self.explain()

    def explain(self, corner: str = "best") -> Axes:
        """Give the axes their legend, and say if anything on them is approximate."""
        layers = _entries_by_layer(self.ax)
        _name_entries(layers)
        _show_legend(self.ax, corner)
        approximate = [layer.approximate for layer in layers]
        if any(approximate):
            words = "approximate, not proved" if all(approximate) else "partly approximate"
            self.ax.set_title(words, loc="right", fontsize="medium", style="italic", color="tab:red")
        return self.ax


def axes(ax: Axes | None) -> Axes:
    """These axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    elif not hasattr(ax, "transData"):
        raise TypeError(
            f"ax must be one Matplotlib Axes, not {type(ax).__name__}. Give all else by keyword, as label=."
        )
    ax.grid(alpha=0.3)
    return ax


def note(ax: Axes, text: str, side: Literal["left", "center"] = "left") -> None:
    """Add a line to a title, unless it has it."""
    lines = dict.fromkeys([*ax.get_title(side).splitlines(), literal(text)])
    ax.set_title("\n".join(lines), loc=side, fontsize="medium")


def literal(text: str) -> str:
    """Stop Matplotlib from reading `$` as mathematics, and a leading `_` as "leave out of the legend"."""
    if text.startswith("_"):
        text = f" {text}"
    return text.replace("$", r"\$")


def fitted(text: str) -> str:
    """As typed, in lines that fit beside an axis."""
    lines = (textwrap.fill(line, _LABEL_WIDTH) for line in text.splitlines())
    return "\n".join(lines).replace("$", r"\$")


def _palette() -> Iterator[Any]:
    """The usual colours, and then without end hues that lie far from the last few."""
    from matplotlib import rcParams

    yield from rcParams["axes.prop_cycle"].by_key().get("color", ())
    for turn in itertools.count():
        yield colorsys.hsv_to_rgb(turn * _GOLDEN_TURN % 1, 0.85, 0.45 + 0.45 * (turn * 2**0.5 % 1))


def _beyond_view(value: ArrayLike, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Matplotlib leaves out an infinite limit, which looks like certainty. This puts it far past the edge."""
    numbers = np.array(np.broadcast_arrays(low, high, value), float)
    far = 1000 * (np.abs(numbers[np.isfinite(numbers)]).max(initial=0) or 1)
    return np.clip(numbers[:2], -far, far)


@contextlib.contextmanager
def _viewing_only(ax: Axes, low: ArrayLike, high: ArrayLike, along: Direction) -> Iterator[None]:
    """Let what is drawn in this context widen the view only by the finite ends of these intervals."""
    limits = ax.dataLim.frozen()
    yield
    ax.dataLim.set(limits)
    ends = np.concatenate([np.ravel(low), np.ravel(high)])
    ax.update_datalim(np.stack([ends, ends], -1), updatex=along == "x", updatey=along == "y")


def _entries_by_layer(ax: Axes) -> dict[_Layer, dict[Artist, str]]:
    """The named artists of each result, in the order of drawing."""
    layers = collections.defaultdict(dict)
    for artist in ax.get_children():
        if entry := _ENTRIES.get(artist):
            layers[entry.layer][artist] = entry.name
    return dict(layers)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _quantities(layers: list[_Layer]) -> str:
    """An axis label that is true of every result. Bands of different kinds are left to the legend."""
    quantities = ";\n".join(_distinct(layer.quantity for layer in layers))
    bands = _distinct(layer.band for layer in layers)
    return f"{quantities}\n{bands[0]}".strip() if len(bands) == 1 else quantities


def _name_entries(layers: dict[_Layer, dict[Artist, str]]) -> None:
    """Number the results that nothing else tells apart, and say in what their intervals differ."""
    uses = collections.Counter(name for names in layers.values() for name in set(names.values()))
    bands_differ = len({layer.band for layer in layers}) > 1
    standings_differ = len({layer.approximate for layer in layers}) > 1
    for number, (layer, names) in enumerate(layers.items(), 1):
        is_unclear = len(layers) > 1 and any(not name or uses[name] > 1 for name in names.values())
        prefix = f"result {number}" if is_unclear and not layer.label else ""
        remarks = []
        if bands_differ and layer.band:
            remarks.append(layer.band)
        if standings_differ and layer.approximate:
            remarks.append("approximate")
        for artist, name in names.items():
            text = ": ".join(filter(None, [prefix, name]))
            if remarks:
                text += f" ({'; '.join(remarks)})"
                remarks = []  # They stand once, at the result's first line.
            artist.set_label(literal(text) or "_nolegend_")


def _show_legend(ax: Axes, corner: str) -> None:
    from matplotlib.lines import Line2D

    handles, _ = ax.get_legend_handles_labels()
    if not handles:
        return
    if len(handles) > MOST_LISTED:
        rest = Line2D([], [], linestyle="none", label=f"and {len(handles) - MOST_LISTED + 1:,} more")
        handles = [*handles[: MOST_LISTED - 1], rest]
    place: dict[str, Any] = {"loc": corner}
    if len(handles) > _MOST_INSIDE:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    ax.legend(handles=handles, markerscale=0.75, framealpha=0.9, fontsize="small", **place)
