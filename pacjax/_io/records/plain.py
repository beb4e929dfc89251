"""Records: what a saved file holds, as plain data. Nothing here knows a class of the library."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Record:
    """Named fields under a stable name.

    Attributes:
        kind: what the record describes. A released name never changes.
        fields: each is a `Plain`.
        version: rises when a field of this kind changes its meaning or goes away.
    """

    kind: str
    fields: dict[str, Any]
    version: int = 1


Plain = None | bool | int | float | str | np.ndarray | tuple | Record
"""What a field may hold. The items of a tuple are `Plain` too."""


def pack(record: Record) -> dict[str, np.ndarray]:
    """The arrays of an archive: the record's own, and `layout`, which is JSON that names them."""
    arrays = {}

    def as_json(value: Plain) -> object:
        if isinstance(value, Record):
            fields = {name: as_json(field) for name, field in value.fields.items()}
            return {"kind": value.kind, "version": value.version, "fields": fields}
        if isinstance(value, tuple):
            return [as_json(item) for item in value]
        if isinstance(value, np.ndarray):
            name = f"array{len(arrays)}"
            arrays[name] = value
            return {"array": name}
        return value

    layout = json.dumps(as_json(record))
    return {"layout": np.frombuffer(layout.encode(), np.uint8), **arrays}


def unpack(arrays: Mapping[str, np.ndarray]) -> Plain:
    """The inverse of `pack`."""

    def from_json(node: Any) -> Plain:
        if isinstance(node, list):
            return tuple(from_json(item) for item in node)
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return arrays[node["array"]]
        fields = {name: from_json(field) for name, field in node["fields"].items()}
        return Record(node["kind"], fields, node["version"])

    return from_json(layout_of(arrays))


def layout_of(arrays: Mapping[str, np.ndarray]) -> Any:
    return json.loads(arrays["layout"].tobytes())


class Mismatch(Exception):
    """A sound file that cannot be read as asked. The message follows the file's name."""


def missing_code(name: str) -> Mismatch:
    return Mismatch(f"has the arrays of your own {name}, but code is never saved. Pass like=, built in the same way.")


def check_shapes(name: str, saved: list[tuple[int, ...]], like: list[tuple[int, ...]]) -> None:
    """Raise unless these are the shapes of one thing. The saved one may be a batch of what `like` is one of."""
    fits = len(saved) == len(like) and all(
        len(shape) >= len(ending) and shape[len(shape) - len(ending) :] == ending
        for shape, ending in zip(saved, like, strict=True)
    )
    if not fits:
        raise Mismatch(f"has a {name} with arrays {saved}; like has one with arrays {like}.")


def check_name(saved: str, like: str) -> None:
    if saved != like:
        raise Mismatch(f"has your own {saved} where like has a {like}.")
