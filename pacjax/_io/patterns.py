"""Tables written as patterns with wildcards, of which the last that matches an entry wins."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

ANY = -1


class _Group(NamedTuple):
    """The live patterns that name the same axes, sorted by what they name."""

    named: np.ndarray
    keys: np.ndarray
    ids: np.ndarray


class Patterns:
    """Lookups take time in proportion to the patterns and the entries asked for, never to the table."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        # Pattern 0 sets everything to zero.
        self.places: list[tuple[int, ...]] = [(ANY,) * len(shape)]
        self.values, self.lines = [0.0], [0]

    def add(self, fields: Sequence[Sequence[int]], value: float, line: int) -> None:
        """Set every combination of the indices in `fields`."""
        for place in itertools.product(*fields):
            self.places.append(place)
            self.values.append(value)
            self.lines.append(line)

    @cached_property
    def _places(self) -> np.ndarray:
        return np.array(self.places)

    def _key(self, named: np.ndarray, indices: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        key = np.zeros((), np.int64)
        for axis in np.flatnonzero(named).tolist():
            key = key * self.shape[axis] + indices[axis]
        return key

    def _grouped(self, ids: np.ndarray, axes: int) -> Iterator[_Group]:
        """Group these patterns by which of the first axes they name, and keep the last of each place."""
        named = self._places[ids, :axes] != ANY
        kinds = named @ (1 << np.arange(axes))
        for kind in np.unique(kinds):
            members, row = ids[kinds == kind][::-1], named[(kinds == kind).argmax()]
            keys, first = np.unique(np.broadcast_to(self._key(row, self._places[members].T), members.shape), True)
            yield _Group(row, keys, members[first])

    @cached_property
    def _groups(self) -> list[_Group]:
        return list(self._grouped(np.arange(len(self.places)), len(self.shape)))

    def _match(self, group: _Group, indices: Sequence[np.ndarray]) -> np.ndarray:
        key = self._key(group.named, indices)
        position = np.minimum(np.searchsorted(group.keys, key), len(group.keys) - 1)
        return np.where(group.keys[position] == key, group.ids[position], 0)

    def winner(self, *indices: np.ndarray) -> np.ndarray:
        """The pattern that sets each entry."""
        best = np.zeros(np.broadcast_shapes(*map(np.shape, indices)), np.int64)
        for group in self._groups:
            np.maximum(best, self._match(group, indices), out=best)
        return best

    def lookup(self, *indices: np.ndarray) -> np.ndarray:
        return np.array(self.values)[self.winner(*indices)]

    def names_axis(self, axis: int) -> bool:
        return any(group.named[axis] for group in self._groups)

    def row_classes(self, *indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Number the rows along the last axis, so that rows matched by the same patterns share a number.

        Returns one flat position of each class, and the class of each row.
        """
        shape = np.broadcast_shapes(*map(np.shape, indices))
        classes, first = np.zeros(math.prod(shape), np.int64), np.zeros(1, np.int64)
        for group in self._grouped(np.arange(len(self.places)), len(indices)):
            pairs = classes * len(self.places) + np.broadcast_to(self._match(group, indices), shape).ravel()
            _, first, classes = np.unique(pairs, return_index=True, return_inverse=True)
        return first, classes.reshape(shape)

    def _nonzero_groups(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        values = np.array(self.values)
        return ((group.named, group.ids[values[group.ids] != 0]) for group in self._groups)

    def spread(self) -> tuple[int, int]:
        """How many entries the patterns that are not zero cover, and the line of one in the widest group."""
        sizes = [
            (
                len(ids) * math.prod(size for size, own in zip(self.shape, named, strict=True) if not own),
                self.lines[ids[0]],
            )
            for named, ids in self._nonzero_groups()
            if len(ids)
        ]
        return sum(size for size, _ in sizes), max(sizes, default=(0, 0))[1]

    def nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat positions, in order, of the entries that are not zero, and the pattern that sets each."""
        strides = np.cumprod([1, *self.shape[:0:-1]])[::-1]
        parts = []
        for named, ids in self._nonzero_groups():
            flat = self._places[ids][:, named] @ strides[named]
            for axis in np.flatnonzero(~named) if len(ids) else ():
                flat = (flat[:, None] + np.arange(self.shape[axis]) * strides[axis]).ravel()
            parts.append(flat)
        flat = np.sort(np.concatenate(parts))
        flat = flat[np.diff(flat, prepend=-1) != 0]
        winners = self.winner(*np.unravel_index(flat, self.shape))
        kept = np.array(self.values)[winners] != 0
        return flat[kept], winners[kept]
