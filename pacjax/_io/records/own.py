"""The user's own parts. A record holds their numbers, and `like` supplies their code."""

import dataclasses
import functools
import gc
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from pacjax._base.checks import is_key
from pacjax._io.records.plain import Mismatch

Setting = bool | int | float | str


def name_of(part: object) -> str:
    return getattr(part, "__name__", type(part).__name__)


def flatten(part: PyTree, is_known: Callable[[object], bool]) -> tuple[tuple[str, ...], list[Any], Any]:
    """The paths of the leaves, the leaves, and the tree. What has a kind of record counts as a leaf."""
    pairs, tree = jax.tree.flatten_with_path(part, is_leaf=is_known)
    return tuple(_dotted(path) for path, _ in pairs), [leaf for _, leaf in pairs], tree


def settings(part: PyTree, is_known: Callable[[object], bool], path: str = "") -> dict[str, Setting]:
    """What loading cannot replace, and so must find equal in `like`: static fields, and what code has captured."""
    found = {}
    if dataclasses.is_dataclass(part):
        static = [field.name for field in dataclasses.fields(part) if field.metadata.get("static")]
        for name in static:
            found |= _described(path + name, getattr(part, name))

    def stops(node: object) -> bool:
        return is_known(node) or (node is not part and dataclasses.is_dataclass(node))

    for place, child in jax.tree.leaves_with_path(part, is_leaf=stops):
        name = path + _dotted(place)
        if is_known(child):
            continue
        if child is not part and dataclasses.is_dataclass(child):
            found |= settings(child, is_known, f"{name}.")
        elif callable(child):
            found |= _described(name, child)
    return found


def check_settings(name: str, saved: dict[str, Setting], like: dict[str, Setting]) -> None:
    """Raise if a setting differs. One that only one side has is passed over, so that code can grow."""
    for path in sorted(saved.keys() & like.keys()):
        old = saved[path]
        new = like[path]
        # Captured numbers were computed anew, perhaps at another precision.
        are_floats = isinstance(old, float) and isinstance(new, float)
        same = np.isclose(old, new, rtol=1e-6, atol=0, equal_nan=True) if are_floats else old == new
        if not same:
            raise Mismatch(
                f"has a {name} whose {path} is {old}, but in like it is {new}. "
                "Static fields and closures are not restored, so build like with the same values."
            )


def _dotted(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _described(path: str, value: object) -> dict[str, Setting]:
    """Settings for a static field or a function."""
    if type(value) is str:
        return {path: value}
    if not callable(value):
        return _numbers(path, value)
    name = name_of(value)
    # Libraries rename their private helpers, which must not lock a file.
    found: dict[str, Setting] = {path: name} if path and name[:1].isalpha() else {}
    for variable, captured in _captured(value).items():
        found |= _numbers(f"{path}.{variable}".lstrip("."), captured)
    return found


def _captured(function: object) -> dict[str, object]:
    """The variables of a closure with its default arguments, a partial's arguments, or an object's attributes."""
    if isinstance(function, functools.partial):
        return {"args": function.args, **function.keywords}
    code = getattr(function, "__code__", None)
    if code is None:
        return {name: value for name, value in getattr(function, "__dict__", {}).items() if not name.startswith("_")}
    captured: dict[str, object] = {name: getattr(function, f"__{name}__", None) for name in ("defaults", "kwdefaults")}
    for name, cell in zip(code.co_freevars, getattr(function, "__closure__", None) or (), strict=False):
        captured[name] = next(iter(gc.get_referents(cell)), None)  # A cell may be empty.
    return captured


def _numbers(path: str, value: object) -> dict[str, Setting]:
    """One number as it is. More of them are summed up in one, since they may be many, or private."""
    if isinstance(value, bool | int | float) and type(value) in (bool, int, float):  # An enumeration is no plain data.
        return {path: value}

    def is_unsortable(node: object) -> bool:
        return isinstance(node, dict) and len(set(map(type, node))) > 1

    arrays = [leaf for leaf in jax.tree.leaves(value, is_unsortable) if _is_real(leaf)]
    if not arrays:
        return {}
    flat = np.concatenate([np.asarray(array, np.float64).ravel() for array in arrays])
    return {f"{path} (a checksum)": _checksum(flat)}


def _is_real(leaf: object) -> bool:
    if isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return not is_key(leaf) and leaf.dtype.kind in "biuf"
    return isinstance(leaf, bool | int | float)


def _checksum(values: np.ndarray) -> float:
    """A sum that changes with an entry's size, sign or place. No terms cancel, so rounding hardly moves it."""
    values = np.where(np.isfinite(values), values, 0)
    weights = np.linspace(1, 2, len(values))
    return float(weights @ (2 * np.abs(values) + values))
