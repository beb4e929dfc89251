"""The picture of two measures against each other, with the frontier between them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pacjax._base.drawing import MOST_MARKED, Axes, Direction, Line2D, Picture, Style, literal
from pacjax.policies._names import Names

_SIGNS = {"higher": 1, "lower": -1, None: None}
_MOST_NAMED = 6
_MOST_BARS = 20
_NAME_WIDTH = 0.16
_NAME_HEIGHT = 0.08
"""The room for a name, as shares of the picture."""


class Axis(NamedTuple):
    """One measure of every policy."""

    name: str
    value: Float[np.ndarray, "*batch"]
    stderr: Float[np.ndarray, "*batch"]
    sign: int | None
    """1 if more is better, -1 if less is, and `None` if that is not known."""
    limit: float | None


def as_signs(better: object) -> list[int | None]:
    if not (isinstance(better, Sequence) and len(better) == 2 and all(word in list(_SIGNS) for word in better)):
        raise ValueError(f"better must be a pair such as ('higher', 'lower'), one word for each axis, not {better!r}.")
    return [_SIGNS[word] for word in better]


def frontier(x: Float[np.ndarray, " policies"], y: Float[np.ndarray, " policies"]) -> Int[np.ndarray, " _"]:
    """The places of the points that no other matches or exceeds in both, by falling `x`. Of equals, the first."""
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    order = finite[np.lexsort((-y[finite], -x[finite]))]
    best_before = np.maximum.accumulate(np.concatenate([[-np.inf], y[order]]))[:-1]
    return order[y[order] > best_before]


def draw(ax: Axes | None, across: Axis, up: Axis, names: Names, label: str | None, style: Style) -> Axes:
    x = across.value.ravel()
    y = up.value.ravel()
    # Where the sense of a measure is unknown, the one that conflicts most with the other measure is taken.
    senses = itertools.product(_likely_signs(across), _likely_signs(up))
    x_sign, y_sign = max(senses, key=lambda signs: len(frontier(signs[0] * x, signs[1] * y)))
    best = frontier(x_sign * x, y_sign * y)

    picture = Picture(ax, label, style, _label(up, y_sign), "± 2 standard errors")
    ax = picture.ax
    # Steps, because a point between two policies is no policy.
    steps = {"marker": "o", "markersize": 4 if len(best) <= MOST_MARKED else 2, "drawstyle": "steps-post", "zorder": 3}
    line = picture.line(x[best], y[best], picture.label or "frontier", **steps)
    beaten = np.setdiff1d(np.arange(len(x)), best)
    size = 25 if len(beaten) <= MOST_MARKED else 8
    ax.scatter(x[beaten], y[beaten], s=size, color=line.get_color(), alpha=0.3, linewidths=0)

    # On a crowded frontier only some have bars, which would otherwise merge.
    has_bars = np.arange(len(best)) % (1 + len(best) // _MOST_BARS) == 0
    sides: list[tuple[Axis, int, Direction]] = [(across, x_sign, "x"), (up, y_sign, "y")]
    for axis, sign, along in sides:
        value = axis.value.ravel()[best]
        margin = np.where(has_bars, 2 * axis.stderr.ravel()[best], 0)
        picture.bars(line, value - margin, value + margin, along, elinewidth=0.8)
        if axis.limit is not None:
            picture.reference(axis.limit, f"{axis.name} {'≥' if sign > 0 else '≤'} {axis.limit:g}", along)
    _leave_room(ax, x[best], x_sign)
    for place in _well_spaced(ax, x, y, best):
        index = tuple(map(int, np.unravel_index(place, across.value.shape)))
        _annotate(ax, line, names.name(index), x[place], y[place], x_sign, y_sign)
    return picture.finish(_label(across, x_sign))


def _likely_signs(axis: Axis) -> tuple[int, ...]:
    if axis.sign is not None:
        return (axis.sign,)
    values = axis.value[np.isfinite(axis.value)]
    if len(values) and values.min() >= 0 and values.max() <= 1:
        # A share that is mostly near 1 is a service level, and one near 0 is a rate of failure.
        return (1,) if values.max() + np.median(values) > 1 else (-1,)
    return (-1, 1)


def _label(axis: Axis, sign: int) -> str:
    return f"{axis.name} ({'higher' if sign > 0 else 'lower'} is better)"


def _leave_room(ax: Axes, x: Float[np.ndarray, " _"], x_sign: int) -> None:
    """Widen the picture beyond the frontier's best end, for the name that is written there."""
    ax.margins(y=0.08)
    if len(x):
        ax.update_datalim([(x[0] + x_sign * _NAME_WIDTH * ax.dataLim.width, 0)], updatey=False)


def _well_spaced(ax: Axes, x: np.ndarray, y: np.ndarray, best: Int[np.ndarray, " _"]) -> list[int]:
    """A few places along the frontier whose names have room, beside those of earlier frontiers too."""
    from matplotlib.text import Annotation

    ax.autoscale_view()
    written = np.array([text.xy for text in ax.texts if isinstance(text, Annotation)], float).reshape(-1, 2)
    room = np.array([_NAME_WIDTH, _NAME_HEIGHT])
    taken = list(ax.transLimits.transform(written) / room)
    kept: list[int] = []
    for number, point in enumerate(ax.transLimits.transform(np.stack([x[best], y[best]], -1)) / room):
        if all(abs(point - other).max() >= 1 for other in taken):
            kept.append(number)
            taken.append(point)
    chosen = np.unique(np.linspace(0, len(kept) - 1, min(len(kept), _MOST_NAMED)).round().astype(int))
    return [int(best[kept[number]]) for number in chosen]


def _annotate(ax: Axes, line: Line2D, name: str, x: float, y: float, x_sign: int, y_sign: int) -> None:
    """Write on the far side of the frontier, where there are no policies."""
    ax.annotate(
        literal(name),
        (x, y),
        xytext=(4 * x_sign, 4 * y_sign),
        textcoords="offset points",
        ha="left" if x_sign > 0 else "right",
        va="bottom" if y_sign > 0 else "top",
        fontsize="x-small",
        color=line.get_color(),
    )
