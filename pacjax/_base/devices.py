"""Run one function on every device, each with its own arguments."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.core import Primitive
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled, Lowered
from jaxtyping import PyTree

from pacjax._base import jaxprs
from pacjax._base.backend import cores, default_device, on_cpu
from pacjax._base.checks import is_key, is_traced, to_device
from pacjax._base.compiling import Recent, prepare
from pacjax._base.mesh import mesh_axes, replicated
from pacjax._base.splitting import split

T = TypeVar("T")

_LINEAR_ALGEBRA = {x for x in vars(jax.lax.linalg).values() if isinstance(x, Primitive)}
CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
"""XLA keeps to 256-bit vectors unless told otherwise. A processor that has none wider is not affected."""

_ALL = PartitionSpec()

_executables = Recent[Compiled](128)


class Team(NamedTuple):
    """The devices of a mesh, or else the default device, driven by some host threads."""

    mesh: Mesh | None
    threads: int

    @classmethod
    def available(cls) -> "Team":
        """Those of the caller's mesh if one is set. Else those of all processes, unless `jax.default_device` is set."""
        if mesh_axes():
            return cls(mesh=jax.sharding.get_mesh(), threads=1)
        if jax.device_count() == 1 or default_device() is not None:
            return cls(mesh=None, threads=cores() if on_cpu() else 1)
        return cls(mesh=Mesh(np.array(jax.devices()), "pacjax"), threads=1)

    @property
    def devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def streams(self) -> int:
        """How many items can run at once."""
        return self.devices * self.threads

    @property
    def spans_hosts(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    def share(self, tree: PyTree) -> PyTree:
        """A copy on every device."""
        if self.mesh is None:
            return to_device(tree)
        return self._put(tree, _ALL)

    def deal(self, tree: PyTree) -> PyTree:
        """One entry of the first axis for each device."""
        return tree if self.mesh is None else self._put(tree, _each(self.mesh))

    def _put(self, tree: PyTree, how: PartitionSpec) -> PyTree:
        assert self.mesh is not None
        sharding = NamedSharding(self.mesh, how)

        def put(leaf: Any) -> Any:
            if not eqx.is_array(leaf):
                return leaf
            if is_key(leaf):
                return jax.random.wrap_key_data(put(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
            # Only an array on the host can be sent to the devices of several processes.
            return jax.device_put(np.asarray(leaf) if self.spans_hosts else leaf, sharding)

        return jax.tree.map(put, tree)

    def fetch(self, tree: PyTree) -> PyTree:
        """The devices' results, in NumPy."""
        return jax.device_get(self.collect(tree))

    def collect(self, tree: PyTree) -> PyTree:
        """Wait for the devices' results. Those of one accelerator stay on it, and others come to every host."""
        if self.spans_hosts:
            arrays, rest = _without_empty(tree)
            tree = _with_empty(multihost_utils.process_allgather(arrays, tiled=True), rest)
        if self.mesh is None and not on_cpu():
            return jax.block_until_ready(tree)
        return jax.device_get(tree)


class OnEach:
    """`function(*shared, *own)` on each device. The arrays of `own` and of the result have a first axis over them.

    It is traced when made, with an example of `own`. Any thread can call it once it is compiled, although threads do
    not inherit JAX's settings.
    """

    def __init__(self, function: Callable[..., PyTree], team: Team, shared: PyTree, *own: PyTree) -> None:
        self.shared = shared
        self._team = team
        self._example = split(((function, team.mesh, shared, own), {}))
        self._shared_arrays = self._example.arrays[: len(self._example.arrays) - len(split(own).arrays)]
        self._trace = prepare(_on_each, self._example)
        self.jaxpr = self._trace.jaxpr
        self._executable: Any = None
        self._compiling: Future[Any] | None = None

    @property
    def is_traced(self) -> bool:
        """Whether it closes over values of a caller's transformation, and so cannot be compiled by itself."""
        return is_traced(self._trace.constants)

    @property
    def calls_lapack(self) -> bool:
        return on_cpu() and not _LINEAR_ALGEBRA.isdisjoint(jaxprs.primitives_in(self.jaxpr))

    def blank_result(self) -> PyTree:
        """A result's structure, with a zero for each array."""
        return self._trace.result([0] * len(self.jaxpr.out_avals), self._example)

    def example_result(self) -> PyTree:
        """Zeros in place of a result, which need no compiling."""
        # NumPy has no type for random keys.
        kinds = [(np if isinstance(aval.dtype, np.dtype) else jnp, aval) for aval in self.jaxpr.out_avals]
        zeros = [xp.zeros(aval.shape, aval.dtype) for xp, aval in kinds]
        return self._trace.result(self._team.deal(zeros), self._example)

    def start_compiling(self) -> None:
        """XLA compiles in another thread, while this one goes on tracing. Lowering needs this thread's settings."""
        if self._executable is not None or self._compiling is not None:
            return
        self._constants = self._team.share(to_device(self._trace.constants))
        arrays = [*self._constants, *self._example.arrays]
        self._key = (self._trace.program, *(array.sharding for array in arrays if isinstance(array, jax.Array)))
        self._executable = _executables.get(self._key)
        if self._executable is None:
            pool = ThreadPoolExecutor(1)
            self._compiling = pool.submit(self.lowered().compile, CPU_OPTIONS if on_cpu() else None)
            pool.shutdown(wait=False)

    def compile(self) -> "OnEach":
        self.start_compiling()
        if self._compiling is not None:
            self._executable = self._compiling.result()
            _executables.put(self._key, self._executable)
        return self

    def lowered(self) -> Lowered:
        return self._trace.program.lower(self._constants, self._example.arrays)

    def __call__(self, *own: PyTree) -> PyTree:
        arrays = [*self._shared_arrays, *split(own).arrays]
        return self._trace.result(self._executable(self._constants, arrays), self._example)


def _on_each(function: Callable[..., PyTree], mesh: Mesh | None, shared: PyTree, own: PyTree) -> PyTree:
    (shared_arrays, own_arrays), rest = _without_empty((shared, own))
    empty_results = []

    def on_one(shared_arrays: PyTree, own_arrays: PyTree) -> PyTree:
        shared, own = _with_empty((shared_arrays, own_arrays), rest)
        result, empty = _without_empty(function(*shared, *jax.tree.map(lambda x: x[0], own)))
        empty_results.append(empty)
        return jax.tree.map(lambda x: x[None], result)

    if mesh is None:
        return _with_empty(on_one(shared_arrays, own_arrays), empty_results[0], 1)
    on_all = jax.shard_map(on_one, mesh=mesh, in_specs=(_ALL, _each(mesh)), out_specs=_each(mesh), check_vma=False)
    return _with_empty(on_all(shared_arrays, own_arrays), empty_results[0], mesh.size)


def _each(mesh: Mesh) -> PartitionSpec:
    return PartitionSpec(mesh.axis_names)


def across_mesh(function: Callable[[T], PyTree], argument: T) -> PyTree:
    """Inside a trace, call a function on every device of `mesh_axes`. Each gets the whole argument.

    All must return the same.
    """
    arrays, rest = _without_empty(replicated(argument))
    other_results = []

    def on_one(arrays: PyTree) -> PyTree:
        result, others = _without_empty(function(_with_empty(arrays, rest)))
        other_results.append(others)
        return result

    on_all = jax.shard_map(on_one, in_specs=_ALL, out_specs=_ALL, axis_names=set(mesh_axes()), check_vma=False)
    return _with_empty(on_all(arrays), other_results[0])


def _without_empty(tree: PyTree) -> tuple[PyTree, PyTree]:
    """The arrays that have entries, and the rest. An empty one at the edge of a sharded program crashes jax 0.11.2."""

    def described(leaf: Any) -> Any:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf

    arrays, rest = eqx.partition(tree, lambda leaf: eqx.is_array(leaf) and leaf.size > 0)
    return arrays, jax.tree.map(described, rest)


def _with_empty(arrays: PyTree, rest: PyTree, *leading: int) -> PyTree:
    """Undo `_without_empty`, giving the empty arrays these further first axes."""

    def filled(leaf: Any) -> Any:
        return jnp.zeros((*leading, *leaf.shape), leaf.dtype) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf

    return eqx.combine(arrays, jax.tree.map(filled, rest))
