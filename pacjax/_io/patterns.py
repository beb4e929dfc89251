"""Tables written as patterns with wildcards, of which the last that matches an entry wins."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

ANY = -1
"""The wildcard: in a pattern's place, it matches every index of its axis."""


class Spread(NamedTuple):
    """How many entries some patterns cover, and the line of one of those that cover the most."""

    entries: int
    line: int


class _Group(NamedTuple):
    """The patterns that name the same axes, without those that a later one of them replaces.

    Attributes:
        named: for each axis, whether they give it an index and not the wildcard.
        keys: the indices of each, as one number, in rising order.
        ids: the pattern of each key.
    """

    named: Bool[np.ndarray, " axes"]
    keys: Int[np.ndarray, " patterns"]
    ids: Int[np.ndarray, " patterns"]


class Patterns:
    """A table of some `shape`, held as the patterns that set it. A pattern's id is its position, so later is larger.

    Lookups take time in proportion to the patterns and the entries asked for, never to the table. They begin once
    every pattern is added. Their `indices` are one integer array for each axis, which broadcast together.
    """

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        # Pattern 0 sets everything to zero, so that every entry has a match.
        self.places: list[tuple[int, ...]] = [(ANY,) * len(shape)]
        self.values = [0.0]
        self.lines = [0]

    def add(self, fields: Sequence[Sequence[int]], value: float, line: int) -> None:
        """Set every combination of the indices in `fields`."""
        for place in itertools.product(*fields):
            self.places.append(place)
            self.values.append(value)
            self.lines.append(line)

    def winner(self, *indices: np.ndarray) -> np.ndarray:
        """The id of the pattern that sets each entry."""
        latest = np.zeros(np.broadcast_shapes(*map(np.shape, indices)), np.int64)
        for group in self._groups:
            np.maximum(latest, self._match(group, indices), out=latest)
        return latest

    def lookup(self, *indices: np.ndarray) -> np.ndarray:
        """The value of each entry."""
        return np.asarray(self._values[self.winner(*indices)])

    def names_axis(self, axis: int) -> bool:
        """Whether any pattern gives this axis an index. If none does, the table is constant along it."""
        return any(group.named[axis] for group in self._groups)

    def row_classes(self, *indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Number the rows along the last axis, so that rows matched by the same patterns share a number.

        `indices` leaves out the last axis. Returns the flat position of one row of each class, and each row's class.
        """
        shape = np.broadcast_shapes(*map(np.shape, indices))
        classes = np.zeros(math.prod(shape), np.int64)
        examples = np.zeros(1, np.int64)
        for group in self._grouped(len(indices)):
            # Split the classes so far by their match in this group.
            matches = np.broadcast_to(self._match(group, indices), shape).ravel()
            pairs = classes * len(self.places) + matches
            _, examples, classes = np.unique(pairs, return_index=True, return_inverse=True)
        return examples, classes.reshape(shape)

    def spread(self) -> Spread:
        """The entries that patterns set to something other than zero, counting overlaps again."""
        spreads = []
        for group in self._nonzero_groups():
            each = math.prod(size for size, named in zip(self.shape, group.named, strict=True) if not named)
            spreads.append(Spread(len(group.ids) * each, self.lines[group.ids[0]]))
        widest = max(spreads, default=Spread(0, 0))
        return Spread(sum(spread.entries for spread in spreads), widest.line)

    def nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat positions, in order, of the entries that are not zero, and their values."""
        strides = np.array([math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))])
        covered = [np.zeros(0, np.int64)]
        for group in self._nonzero_groups():
            positions = self._places[group.ids][:, group.named] @ strides[group.named]
            for axis in np.flatnonzero(~group.named):
                positions = (positions[:, None] + np.arange(self.shape[axis]) * strides[axis]).ravel()
            covered.append(positions)
        # This is faster than `np.unique`, which hashes.
        positions = np.sort(np.concatenate(covered))
        positions = positions[np.diff(positions, prepend=-1) != 0]

        # A later pattern may have set an entry back to zero.
        values = self.lookup(*np.unravel_index(positions, self.shape))
        return positions[values != 0], values[values != 0]

    @cached_property
    def _places(self) -> np.ndarray:
        return np.array(self.places)

    @cached_property
    def _values(self) -> np.ndarray:
        return np.array(self.values)

    @cached_property
    def _groups(self) -> list[_Group]:
        return list(self._grouped(len(self.shape)))

    def _grouped(self, axes: int) -> Iterator[_Group]:
        """Group the patterns by which of the first `axes` axes they name."""
        named = self._places[:, :axes] != ANY
        kinds = named @ (1 << np.arange(axes))
        for kind in np.unique(kinds):
            # From last to first, because `unique` keeps the first pattern of each key.
            ids = np.flatnonzero(kinds == kind)[::-1]
            own_axes = named[ids[0]]
            keys = np.broadcast_to(self._key(own_axes, tuple(self._places[ids].T)), ids.shape)
            keys, kept = np.unique(keys, return_index=True)
            yield _Group(own_axes, keys, ids[kept])

    def _nonzero_groups(self) -> Iterator[_Group]:
        for group in self._groups:
            kept = self._values[group.ids] != 0
            if kept.any():
                yield _Group(group.named, group.keys[kept], group.ids[kept])

    def _key(self, named: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
        """The indices of the named axes, as one number."""
        key = np.zeros((), np.int64)
        for axis in np.flatnonzero(named).tolist():
            key = key * self.shape[axis] + indices[axis]
        return np.asarray(key)

    def _match(self, group: _Group, indices: Sequence[np.ndarray]) -> np.ndarray:
        """The id of the group's pattern that matches each entry, or 0."""
        key = self._key(group.named, indices)
        position = np.minimum(np.searchsorted(group.keys, key), len(group.keys) - 1)
        return np.where(group.keys[position] == key, group.ids[position], 0)
