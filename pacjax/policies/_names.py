"""What results call their policies, in words, tables and pictures."""

import math
from collections.abc import Mapping, Sequence

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike

from pacjax._base import drawing, pictures, report
from pacjax._base.checks import Numbers
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._parameters import FEW, parameters_of

Index = int | tuple[int, ...] | ArrayLike
"""A place in a batch, or in the flattened batch."""


class Names(eqx.Module):
    """The few parameters that tell a batch's policies apart. With none, a policy goes by its index.

    It refers to the batch's own arrays, so making it computes nothing, and `vmap` stacks it with the rest of a result.

    Attributes:
        arrays: each starts with the batch axes.
        ndims: how many axes of each follow those.
        labels: for each array, the name of every number that a policy has in it.
        texts: for each array, the words that its numbers stand for, if they do.
    """

    arrays: tuple[Numbers, ...] = ()
    ndims: tuple[int, ...] = eqx.field(static=True, default=())
    labels: tuple[tuple[str, ...], ...] = eqx.field(static=True, default=())
    texts: tuple[tuple[str, ...], ...] = eqx.field(static=True, default=())

    @classmethod
    def of(cls, policies: AbstractPolicy) -> "Names":
        parameters = parameters_of(policies)
        if not parameters:
            return cls()
        arrays, ndims, labels, texts = zip(*parameters, strict=True)
        # A user's own class may hold NumPy's arrays, and change them later.
        arrays = tuple(array.copy() if isinstance(array, np.ndarray) else array for array in arrays)
        return cls(arrays, ndims, labels, texts)

    # Words

    def words(self, index: Index = ()) -> str:
        """One policy's parameters, such as "s=12, S=26", or "" if it has none."""
        return self._words(self._columns(), index)

    def name(self, index: Index = ()) -> str:
        """Its parameters, with its index only if they do not tell it from the others."""
        return self._names([index])[0]

    def phrase(self, index: Index = ()) -> str:
        """Its name, as the subject of a sentence."""
        columns = self._columns()
        return f"the policy with {self._words(columns, index)}" if _are_distinct(columns) else self.name(index)

    def _names(self, indices: Sequence[Index]) -> list[str]:
        columns = self._columns()
        each = [self._words(columns, index) for index in indices]
        if _are_distinct(columns):
            return each
        numbers = map(_numbered, indices)
        return [f"{number} ({words})" if words else number for number, words in zip(numbers, each, strict=True)]

    def _words(self, columns: report.Table, index: Index) -> str:
        if not columns:
            return ""
        place = _flat(index, self._shape)
        texts = {label: report.distinct_texts(column, [place])[0] for label, column in columns.items()}
        return ", ".join(f"{label}={text}" for label, text in texts.items() if text)

    # Tables

    def table(self, columns: Mapping[str, report.Column], *, is_game: bool = False) -> report.Table:
        """A row for each entry of equally shaped `columns`, led by its policy's index and parameters.

        A parameter gives way to any other column of its name.
        """
        shape = np.shape(next(iter(columns.values())))
        batch_shape = shape[: len(shape) - is_game]
        policy_axes = report.numbered("policy", batch_shape)
        axes = policy_axes | report.numbered("player", shape[len(batch_shape) :])
        coordinates = report.long_table(axes)
        players = shape[-1] if is_game else 1

        table = {name: coordinates.pop(name) for name in policy_axes}
        rest = coordinates | {name: np.asarray(column).ravel() for name, column in columns.items()}
        for label, column in self._fitting(batch_shape)._columns().items():
            taken = [*table, *rest, "policy", report.APPROXIMATE]
            table[report.unused(label, taken, "parameter")] = np.repeat(column, players)
        return table | rest

    def printed(self, table: report.Table) -> report.Table:
        """A result's table for the eye: no index where the parameters do its work, and these in enough digits."""
        columns = self._columns()
        headings = [_heading(label, table) for label in columns]
        if not all(heading in table for heading in headings):
            return table  # Its rows are not the policies.
        indices = report.numbered("policy", self._shape) if _are_distinct(columns) else {}
        shown = {name: column for name, column in table.items() if name not in indices}
        return shown | {heading: report.as_printed(table[heading]) for heading in headings}

    # Pictures

    def plot(
        self,
        ax: drawing.Axes | None,
        value: report.Column,
        low: report.Column | None = None,
        high: report.Column | None = None,
        *,
        quantity: str,
        band: str = "",
        label: str | None = None,
        is_game: bool = False,
        winner: Index | None = None,
        feasible: report.Column | None = None,
        approximate: bool = False,
        samples: report.Column | None = None,
        zero: str = "",
        style: drawing.Style | None = None,
    ) -> drawing.Axes:
        """Draw a value for each policy: a curve over one parameter, a heat map over two, and else a ranking.

        Args:
            ax: the axes to draw on; by default those of a new figure.
            value: with the batch shape, and for a game an axis of players.
            low: the lower ends of their intervals.
            high: the upper ends.
            quantity: what the values are.
            band: what the intervals are. It follows `quantity` on the axis.
            label: the name in the legend.
            is_game: whether the last axis is for the players.
            winner: the policy to mark as selected.
            feasible: which policies meet the constraints.
            approximate: whether to mark the picture so.
            samples: the scenarios that each ran in a race. They are drawn if the policies have no parameters.
            zero: what a value of zero means, if it is to be marked.
            style: the user's keywords for Matplotlib.
        """
        shape = np.shape(value)
        batch_shape = shape[: len(shape) - is_game]
        names = self._fitting(batch_shape)
        points = pictures.Points(
            value=np.asarray(value, float).ravel(),
            low=np.asarray(value if low is None else low, float).ravel(),
            high=np.asarray(value if high is None else high, float).ravel(),
            feasible=np.broadcast_to(True if feasible is None else np.asarray(feasible, bool), shape).ravel(),
            coordinates={} if is_game else names._coordinates(),
            names=names._each(shape, is_game) if math.prod(shape) <= pictures.MOST_NAMED else [],
            quantity=quantity,
            band=band,
            approximate=approximate,
            label=label,
            style=style or {},
            zero=zero,
            samples=None if samples is None or names.arrays else np.ravel(np.asarray(samples)),
            winner=None if winner is None else _flat(winner, batch_shape),
            winner_name="" if winner is None else names.name(winner),
        )
        return pictures.draw(ax, points)

    def _coordinates(self) -> report.Table:
        """The parameters that vary, if they give each policy a point of its own."""
        columns = self._columns()
        varying = _varying(columns)
        are_numbers = all(column.dtype.kind != "U" and np.isfinite(column).all() for column in varying.values())
        return _free(varying) if are_numbers and _are_distinct(columns) else {}

    def _each(self, shape: tuple[int, ...], is_game: bool) -> list[str]:
        """A name for each entry of an array of values."""
        if not is_game:
            return self._names(list(np.ndindex(shape)))
        names = self._names(list(np.ndindex(shape[:-1])))
        return [f"{name}: player {player}" for name in names for player in range(shape[-1])]

    # The parameters, on the host

    @property
    def _shape(self) -> tuple[int, ...]:
        if not self.arrays:
            return ()
        return self.arrays[0].shape[: self.arrays[0].ndim - self.ndims[0]]

    def _fitting(self, batch_shape: tuple[int, ...]) -> "Names":
        """These names, unless the values have been rearranged without them."""
        return self if self._shape == batch_shape else Names()

    def _columns(self) -> report.Table:
        """Each parameter over the flattened batch. Of many, only those that vary."""
        columns: report.Table = {}
        for array, labels, texts in zip(self.arrays, self.labels, self.texts, strict=True):
            entries = np.asarray(array).reshape(-1, len(labels))
            if texts:
                entries = np.array(texts)[entries]
            elif entries.dtype.kind not in "biuf":
                entries = entries.astype(np.float32)  # NumPy cannot sort or print bfloat16.
            for label, column in zip(labels, entries.T, strict=True):
                columns[report.unused(label, columns, "parameter")] = column
        if len(columns) > FEW:
            columns = _varying(columns)
        return columns if len(columns) <= 2 * FEW else {}


def _are_distinct(columns: report.Table) -> bool:
    if not columns:
        return False
    # As places among its values, a column of text or with NaN compares like any other.
    places = np.array([np.unique(column, return_inverse=True)[1] for column in columns.values()])
    return bool(np.diff(places[:, np.lexsort(places)]).any(0).all())


def _heading(label: str, table: report.Table) -> str:
    """The column that a parameter got, after giving way to others."""
    while f"parameter_{label}" in table:
        label = f"parameter_{label}"
    return label


def _varying(columns: report.Table) -> report.Table:
    return {label: column for label, column in columns.items() if len(np.unique(column)) > 1}


def _free(columns: report.Table) -> report.Table:
    """Without the parameters that are sums of multiples of others, as a mixture's last weight or S = s + gap is."""
    if len(columns) < 2 or len(next(iter(columns.values()))) <= 2 * len(columns):
        return columns  # So few points may line up by chance.
    free: report.Table = {}
    # A grid's own axes have the fewest values.
    for label in sorted(columns, key=lambda label: len(np.unique(columns[label]))):
        centred = columns[label] - columns[label].mean(dtype=float)
        trial = free | {label: centred / np.linalg.norm(centred)}
        if np.linalg.matrix_rank(np.array(list(trial.values()), float), tol=1e-5) == len(trial):
            free = trial
    return {label: column for label, column in columns.items() if label in free}


def _flat(index: Index, shape: tuple[int, ...]) -> int:
    place = np.asarray(index, int).ravel()
    if len(place) == 1:
        return int(place[0]) % math.prod(shape)
    return int(np.ravel_multi_index(tuple(place), shape)) if len(place) else 0


def _numbered(index: Index) -> str:
    place = tuple(np.asarray(index, int).ravel().tolist())
    if not place:
        return "the policy"
    return f"policy {place[0] if len(place) == 1 else place}"
