"""Take a pytree apart into its arrays, its users' functions, and a layout that knows neither."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jaxtyping import PyTree

from pacjax._base.functions import Code, Opaque, Pure, assemble


class Body(NamedTuple):
    """A `Pure` without its arrays."""

    code: Code
    structure: Any
    """How its arrays are arranged."""

    @property
    def origin(self) -> Hashable:
        """Where it was written. Each evaluation of one `lambda` expression has the same origin."""
        return tuple(getattr(leaf, "__code__", type(leaf)) for leaf in self.code.leaves)

    def filled(self, arrays: Sequence[Any]) -> Pure:
        return assemble(Pure, arrays=self.structure.unflatten(arrays), code=self.code)


class _Function(NamedTuple):
    """Stands in a layout for a `Pure` with this many arrays."""

    arrays: int


class _Static(NamedTuple):
    """Stands in a layout for a leaf that is no array. Its type tells 1 from 1.0 and True."""

    value: Any
    kind: type


class Layout(NamedTuple):
    """A pytree's structure, with `None` in `leaves` for each array."""

    structure: Any
    leaves: tuple[_Function | _Static | None, ...]

    def filled(self, arrays: Sequence[Any], bodies: Sequence[Body]) -> PyTree:
        arrays_left = iter(arrays)
        bodies_left = iter(bodies)

        def fill(leaf: _Function | _Static | None) -> object:
            if leaf is None:
                return next(arrays_left)
            if isinstance(leaf, _Static):
                return leaf.value
            return next(bodies_left).filled([next(arrays_left) for _ in range(leaf.arrays)])

        return self.structure.unflatten(map(fill, self.leaves))


class Parts(NamedTuple):
    layout: Layout
    arrays: list[Any]
    bodies: list[Body]
    is_opaque: bool
    """Whether it holds users' code outside any `Pure`: a subclass of theirs, or an `Opaque`."""


def split(tree: PyTree) -> Parts:
    kinds = set[type]()

    def is_function(node: object) -> bool:
        kinds.add(type(node))
        return type(node) is Pure

    leaves, structure = jax.tree.flatten(tree, is_function)
    arrays = []
    bodies = []
    marks = []
    for leaf in leaves:
        if eqx.is_array(leaf):
            arrays.append(leaf)
            marks.append(None)
        elif type(leaf) is Pure:
            own, arrangement = jax.tree.flatten(leaf.arrays)
            arrays.extend(own)
            bodies.append(Body(leaf.code, arrangement))
            marks.append(_Function(len(own)))
        else:
            marks.append(_Static(leaf, type(leaf)))
    return Parts(Layout(structure, tuple(marks)), arrays, bodies, any(map(_is_opaque, kinds)))


def is_ours(thing: object) -> bool:
    """Whether pacjax defines this class or function."""
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "pacjax"


@functools.lru_cache(maxsize=1024)
def _is_opaque(kind: type) -> bool:
    extends_ours = not is_ours(kind) and any(map(is_ours, kind.__mro__))
    return kind is Opaque or extends_ours
