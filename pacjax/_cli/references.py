"""Arguments such as `shop.py:model`, which name something in the user's own Python file. Nothing here imports JAX."""

import re
from pathlib import Path
from typing import NamedTuple

# The name follows the last colon, so that a Windows drive stays part of the path.
_REFERENCE = re.compile(r"(?P<path>.+\.py)(?::+(?P<name>[^:/\\]*))?", re.IGNORECASE)


class Reference(NamedTuple):
    """A Python file, and a name in it, or "" for the usual one."""

    path: Path
    name: str

    def __str__(self) -> str:
        return f"{self.path}:{self.name}" if self.name else str(self.path)


def reference(text: str) -> Reference | None:
    """What the text refers to, or `None` if it names no Python file."""
    match = _REFERENCE.fullmatch(text)
    if match is None:
        return None
    return Reference(Path(match["path"]).expanduser(), match["name"] or "")
