"""The measures and constraints that a command's arguments name, as text or in the user's file."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from pacjax._cli.formulas import constraint_from, measure_from
from pacjax._cli.references import reference
from pacjax._cli.user_files import UserFiles
from pacjax._measures.aim import several


def measure(text: str | None, files: UserFiles) -> Any:
    """The measure that the text names, if there is a text. The verb checks what a file gives."""
    if text is None:
        return None
    own = reference(text)
    return measure_from(text) if own is None else files.take(own, usual=["measure"])


def measures(texts: Iterable[str] | None, files: UserFiles) -> list[Any]:
    """A name in a file may stand for several."""
    return [each for text in texts or () for each in several(measure(text, files))]


def measure_or_constraint(text: str, files: UserFiles) -> Any:
    return _constraint(text, files) if set(text) & set("<>≤≥") else measure(text, files)


def aim(options: Namespace, files: UserFiles) -> dict[str, Any]:
    """The keywords of `select` and `search` that say what to look for."""
    constraints = [each for text in options.subject_to or () for each in several(_constraint(text, files))]
    return {
        "minimize": measure(options.minimize, files),
        "maximize": measure(options.maximize, files),
        "subject_to": constraints or None,
    }


def _constraint(text: str, files: UserFiles) -> object:
    own = reference(text)
    return constraint_from(text) if own is None else files.take(own, usual=["constraints"])
