"""The progress bar of a long call."""

import contextlib
import sys
from typing import Any, TypeAlias

from tqdm import tqdm

DELAY = 2
"""Seconds before a call shows its progress."""

Bar: TypeAlias = tqdm


class _Stderr:
    """Standard error, except that a failure to write does not end the call that the bar reports on."""

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def bar(shown: bool, *, steady: bool = False) -> Bar:
    """A progress bar that runs from 0 to 1. Only `steady` work tells the time that remains."""
    style = "pacjax: {percentage:3.0f}%|{bar}| {elapsed}"
    if steady:
        style += "<{remaining}"
    return tqdm(
        total=1 + 1e-6,  # Rounding may take the sum of the updates just past 1, where tqdm would warn.
        file=_Stderr(),  # pyright: ignore[reportArgumentType]
        dynamic_ncols=True,
        bar_format=style,
        mininterval=0.5,
        leave=False,
        delay=DELAY,
        disable=not shown,
    )
