"""Work that is cut into independent items of one shape."""

import abc
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base.backend import ceil_div, even_size
from pacjax._base.checks import Fault, Numbers

if TYPE_CHECKING:
    from pacjax._base.devices import Team
    from pacjax._base.tasks import AbstractTasks


@runtime_checkable
class Plan(Protocol):
    """How a job is cut: any hashable value that counts its items."""

    @property
    def items(self) -> int: ...


@dataclasses.dataclass(frozen=True)
class Groups:
    """A plan whose items are groups of one size."""

    items: int
    size: int

    @classmethod
    def of(cls, count: int, most: int, streams: int) -> "Groups":
        """`count` things in groups of at most `most`, with a group for each stream if there are enough."""
        size = even_size(count, min(most, ceil_div(count, max(1, streams))))
        return cls(ceil_div(count, size), size)


class OwnTasks(NamedTuple):
    make: "Callable[[Team], AbstractTasks]"
    work: int


class AbstractJob(eqx.Module):
    """What `schedule.run` runs. Each kind of job has its own kind of plan."""

    finishes_on_host: ClassVar[bool] = False
    """Whether `finish` also takes NumPy's arrays, which spares a long job one program."""

    @property
    @abc.abstractmethod
    def work(self) -> int:
        """The cost of the whole job, in simulated transitions or their equivalent."""

    @abc.abstractmethod
    def plan(self, streams: int) -> Plan:
        """How to cut the work for this many host threads or devices; 0 means inside one compiled program."""

    @abc.abstractmethod
    def item(self, plan: Any, index: Int[Array, ""]) -> PyTree:
        """Compute one item."""

    @abc.abstractmethod
    def finish(self, plan: Any, items: PyTree) -> tuple[PyTree, list[Fault]]:
        """The job's result, from the items' results stacked on a first axis."""

    def own_tasks(self) -> OwnTasks | None:
        """How to run it outside `jit`, if it has a way that compiles less than the plan and its items."""
        return None


class AbstractStagedJob(AbstractJob):
    """A job whose items can take any time, and so can pause. Where they pause must not change their results."""

    @abc.abstractmethod
    def begin(self, plan: Any, index: Int[Array, ""]) -> PyTree:
        """An item's first state."""

    @abc.abstractmethod
    def advance(self, plan: Any, index: Int[Array, ""], state: PyTree, rounds: Int[Array, ""]) -> PyTree:
        """The state after at most this many short rounds of work."""

    @abc.abstractmethod
    def share_done(self, state: PyTree) -> Float[Array, ""]:
        """From 0 up to 1, which it reaches only when the item is complete."""

    @abc.abstractmethod
    def end(self, plan: Any, state: PyTree) -> PyTree:
        """The item's result."""

    def item(self, plan: Any, index: Int[Array, ""]) -> PyTree:
        def is_unfinished(state: PyTree) -> Array:
            return self.share_done(state) < 1

        def go_on(state: PyTree) -> PyTree:
            return self.advance(plan, index, state, jnp.int32(2**30))

        return self.end(plan, jax.lax.while_loop(is_unfinished, go_on, self.begin(plan, index)))


def map_range(function: Callable[[Array], PyTree], count: int, stop: Int[Array, ""] | None = None) -> PyTree:
    """`function` of 0, 1, ... `count - 1` in turn, stacked. From `stop` on it is not called, and the rows are zero."""
    if stop is None:
        return jax.lax.map(function, jnp.arange(count, dtype=jnp.int32))

    def row(index: Int[Array, ""]) -> PyTree:
        return jax.tree.map(lambda x: x[None], function(index))

    return stack_range(row, count, stop=jnp.minimum(stop, count).astype(jnp.int32), stride=1)


def stack_range(
    function: Callable[[Array], PyTree], rows: int, *, stop: Int[Array, ""], stride: int | Int[Numbers, ""]
) -> PyTree:
    """Tables of so many rows, in which the result for each index below `stop` starts at row `index * stride`."""
    first = jnp.zeros((), jnp.int32)
    # One trace gives both the shapes and the loop's body. Unlike a jit, it hides no constant from `compiled`.
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(first)
    parts, structure = jax.tree.flatten(shapes)

    def fill(index: Int[Array, ""], tables: list[Array]) -> list[Array]:
        pairs = zip(tables, jaxpr_as_fun(jaxpr)(index), strict=True)
        return [jax.lax.dynamic_update_slice_in_dim(table, part, index * stride, 0) for table, part in pairs]

    zeros = [jnp.zeros((rows, *part.shape[1:]), part.dtype) for part in parts]
    return structure.unflatten(jax.lax.fori_loop(first, stop, fill, zeros))
