"""The progress bar of a long call."""

import contextlib

from tqdm import tqdm

DELAY = 2
"""Seconds before a call shows its progress."""


class Bar(tqdm):
    """Runs from 0 to 1. A stream that cannot be written does not end the call that it reports on."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        with contextlib.suppress(OSError):
            return bool(super().display(msg, pos))
        return False

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


def bar(shown: bool, *, steady: bool = False) -> Bar:
    """A progress bar. Only `steady` work tells the time that remains."""
    style = "pacjax: {percentage:3.0f}%|{bar}| {elapsed}"
    if steady:
        style += "<{remaining}"
    # Rounding may take the sum of the updates just past 1, where tqdm would warn.
    return Bar(total=1 + 1e-6, bar_format=style, mininterval=0.5, leave=False, delay=DELAY, disable=not shown)
