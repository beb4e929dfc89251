"""Cut a round into blocks that fit in memory, and remember the scenarios just before it while they fit too."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import jax
import numpy as np

from pacjax._guarantees.selection.track import Rows
from pacjax._objectives.totals import Totals

LONGEST_ROUND = 2**21
"""A block holds the whole round of each of its policies."""
_IN_A_BLOCK = 2**20
_REMEMBERED = 2**23


class Source(Protocol):
    def totals(self, rows: Rows, first: int, size: int) -> Totals:
        """Run these policies on `size` scenarios from `first` on."""
        ...


class Block(NamedTuple):
    """Some policies on the scenarios from `first` up to `stop`, which are one round."""

    rows: Rows
    first: int
    stop: int
    totals: Totals
    window: Totals
    """Their totals from `window_first` up to `stop`. A measure that is no mean is best computed from all at once."""
    window_first: int


class Blocks:
    """Runs rounds, one after another.

    Args:
        remembers: whether a block's window should reach back before its round.
    """

    def __init__(self, source: Source, remembers: bool) -> None:
        self.source = source
        self.remembers = remembers
        self._rows = np.zeros(0, int)
        self._window: Totals | None = None
        self._window_first = 0

    def of_round(self, rows: Rows, first: int, stop: int) -> Iterator[Block]:
        """The blocks, in the order of `rows`."""
        fits = len(rows) * (stop - self._window_first) <= _REMEMBERED
        if not (self.remembers and fits and np.isin(rows, self._rows).all()):
            self._window = None
            self._window_first = first
        keeps = self.remembers and len(rows) * (stop - self._window_first) <= _REMEMBERED

        windows = []
        step = max(8, _IN_A_BLOCK // (stop - self._window_first))
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            totals = self.source.totals(part, first, stop - first)
            window = self._after_window(part, totals)
            if keeps:
                windows.append(window)
            yield Block(part, first, stop, totals, window, self._window_first)

        self._rows = rows if keeps else rows[:0]
        self._window = jax.tree.map(lambda *parts: np.concatenate(parts), *windows) if keeps else None

    def _after_window(self, rows: Rows, totals: Totals) -> Totals:
        if self._window is None:
            return totals
        places = places_in(self._rows, rows)
        return jax.tree.map(lambda old, new: np.concatenate([old[places], new], 1), self._window, totals)


def places_in(known: Rows, rows: Rows) -> Rows:
    """Where each of `rows` stands in `known`, which holds them all."""
    order = np.argsort(known)
    return order[np.searchsorted(known, rows, sorter=order)]
