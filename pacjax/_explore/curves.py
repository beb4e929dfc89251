"""Means over runs, with their standard errors, and pictures of them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base import drawing, report
from pacjax._base.checks import Numbers

AXIS_LABELS = {
    "returns": "discounted return of the episode",
    "greedy_value": "exact value of the greedy policy",
    "regret": "regret so far",
    "mistakes": "mistakes so far",
    "cost": "cost of exploration so far",
}
TOTALS = "regret", "mistakes", "cost"
"""The quantities that are shown summed over the episodes so far."""


class Mean(NamedTuple):
    mean: np.ndarray
    stderr: np.ndarray


class Curve(NamedTuple):
    """One member of one agent's sweep."""

    name: str | None
    episodes: Int[np.ndarray, " points"]
    values: Float[np.ndarray, "runs points"]


def over_runs(values: Numbers) -> Mean:
    """Over the last axis but one. Sums are taken in float64, in which squares cannot overflow."""
    table = np.asarray(values, np.float64)
    runs = table.shape[-2]
    mean = table.mean(-2)
    stderr = table.std(-2, ddof=1) / runs**0.5 if runs > 1 else np.full_like(mean, np.nan)
    return Mean(mean.astype(values.dtype), stderr.astype(values.dtype))


def so_far(values: Numbers) -> np.ndarray:
    return np.asarray(values, np.float64).cumsum(-1).astype(values.dtype)


def names(label: str | None, settings: dict[str, Array] | None, shape: tuple[int, ...]) -> list[str | None]:
    """For each member of a sweep, the label and its settings. Members that these do not tell apart are numbered."""
    if not shape:
        return [None if label is None else str(label)]
    numbered = [f"{label or 'setting'} {', '.join(map(str, member))}" for member in np.ndindex(shape)]
    parts = [[str(label)] * len(numbered)] if label else []
    for name, values in (settings or {}).items():
        texts = report.distinct_texts(np.asarray(values).ravel(), range(len(numbered)))
        parts.append([f"{name}={text}" for text in texts])
    described = [", ".join(member) for member in zip(*parts, strict=True)]
    return [*described] if settings and len(set(described)) == len(numbered) else [*numbered]


def draw(
    ax: drawing.Axes | None,
    curves: list[Curve],
    label: str | None,
    style: drawing.Style,
    quantity: str,
    optimum: float | None = None,
) -> drawing.Axes:
    """Each curve's mean, inside a band of two standard errors unless the bands would hide the curves."""
    has_bands = len(curves) <= drawing.MOST_LISTED and len(curves[0].values) > 1
    band = "mean of the runs ± 2 standard errors" if has_bands else "mean of the runs"
    picture = drawing.Picture(ax, label, style, quantity, band)
    for curve in curves:
        mean, stderr = over_runs(curve.values)
        line = picture.line(curve.episodes, mean, curve.name)
        if has_bands:
            draw_spread = picture.band if len(mean) > 1 else picture.bars
            draw_spread(line, mean - 2 * stderr, mean + 2 * stderr)
    if optimum is not None:
        picture.reference(optimum, "optimum")
    picture.ax.locator_params("x", integer=True, min_n_ticks=1)
    return picture.finish("episode")
