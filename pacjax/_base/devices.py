"""Run one function on every device, each with its own arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.core import Jaxpr, Primitive
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from pacjax._base.backend import cores, on_cpu
from pacjax._base.checks import is_key

_LINEAR_ALGEBRA = {x for x in vars(jax.lax.linalg).values() if isinstance(x, Primitive)}
_EACH, _ALL = PartitionSpec("pacjax"), PartitionSpec()


class Team(NamedTuple):
    """The devices of a mesh, or else the default device, driven by some host threads."""

    mesh: Mesh | None
    threads: int

    @classmethod
    def available(cls) -> "Team":
        """The devices of all processes, unless `jax.default_device` names one."""
        if jax.device_count() == 1 or jax.config.jax_default_device is not None:  # pyright: ignore[reportAttributeAccessIssue]
            return cls(None, cores() if on_cpu() else 1)
        return cls(Mesh(np.array(jax.devices()), "pacjax"), 1)

    @property
    def devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def streams(self) -> int:
        return self.devices * self.threads

    @property
    def spans_hosts(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    def share(self, tree: PyTree) -> PyTree:
        """A copy on every device."""
        return self._put(tree, _ALL)

    def deal(self, tree: PyTree) -> PyTree:
        """One entry of the first axis for each device."""
        return self._put(tree, _EACH)

    def _put(self, tree: PyTree, how: PartitionSpec) -> PyTree:
        if self.mesh is None:
            return tree
        sharding = NamedSharding(self.mesh, how)

        def put(x: Any) -> Any:
            if is_key(x):
                return jax.random.wrap_key_data(put(jax.random.key_data(x)), impl=jax.random.key_impl(x))
            return jax.device_put(np.asarray(x) if self.spans_hosts else x, sharding)

        return jax.tree.map(lambda x: put(x) if eqx.is_array(x) else x, tree)

    def collect(self, tree: PyTree) -> PyTree:
        """Wait for the devices' results. Those of one accelerator stay on it, and others come to every host."""
        if self.spans_hosts:
            arrays, rest = _without_empty(tree)
            return jax.device_get(_with_empty(multihost_utils.process_allgather(arrays, tiled=True), rest))
        return jax.block_until_ready(tree) if self.mesh is None and not on_cpu() else jax.device_get(tree)


@eqx.filter_jit
def on_each(function: Callable[..., PyTree], mesh: Mesh | None, shared: PyTree, own: PyTree) -> tuple[PyTree, bool]:
    """`function(*shared, *own)` on each device, and whether it calls LAPACK.

    The arrays of `own` and of the result have a first axis over the devices.
    """
    (arrays, own), rest = _without_empty((shared, own))
    blanks = []

    def one(arrays: PyTree, own: PyTree) -> PyTree:
        shared, own = _with_empty((arrays, own), rest)
        result, blank = _without_empty(function(*shared, *jax.tree.map(lambda x: x[0], own)))
        blanks.append(blank)
        return jax.tree.map(lambda x: x[None], result)

    specs: Any = {"in_specs": (_ALL, _EACH), "out_specs": _EACH, "check_vma": False}
    program = jax.jit(one if mesh is None else jax.shard_map(one, mesh=mesh, **specs))
    result = _with_empty(program(arrays, own), blanks[0], 1 if mesh is None else mesh.size)
    return result, _factorises(program.trace(arrays, own).jaxpr.jaxpr)


def _without_empty(tree: PyTree) -> tuple[PyTree, PyTree]:
    """The arrays that have entries, and the rest. An empty one at the edge of a sharded program crashes jax 0.11.2."""
    arrays, rest = eqx.partition(tree, lambda x: eqx.is_array(x) and x.size > 0)
    return arrays, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype) if eqx.is_array(x) else x, rest)


def _with_empty(arrays: PyTree, rest: PyTree, *leading: int) -> PyTree:
    def filled(x: Any) -> Any:
        return jnp.zeros((*leading, *x.shape), x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x

    return eqx.combine(arrays, jax.tree.map(filled, rest))


def _factorises(jaxpr: Jaxpr) -> bool:
    inner = (x for equation in jaxpr.eqns for x in jax.tree.leaves(equation.params))
    return any(equation.primitive in _LINEAR_ALGEBRA for equation in jaxpr.eqns) or any(
        _factorises(getattr(x, "jaxpr", x)) for x in inner if hasattr(x, "eqns")
    )
