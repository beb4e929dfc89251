"""Policies, results and models in an archive, by way of records."""

import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacjax._base import archive
from pacjax._base.functions import as_parameters
from pacjax._io.records import format1, plain
from pacjax._io.records.convert import Reader, Writer, has_kind
from pacjax._io.records.kind import restored
from pacjax._models.interface import AbstractModel
from pacjax._simulate.trajectories import Trajectories
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

_KIND = "a policy or a result"
_FORMAT = 2


def write(thing: object, path: archive.FilePath) -> None:
    """Save a policy, a result or a model. A bare function counts as a policy."""
    thing = _wrapped(thing)
    if not (has_kind(thing) or isinstance(thing, AbstractPolicy | AbstractModel)):
        raise TypeError(f"A {type(thing).__name__} cannot be saved. Policies can, and models, and results.")
    record = Writer().plain(thing)
    assert isinstance(record, plain.Record)
    archive.write(path, _KIND, plain.pack(record), version=_FORMAT)


def read(path: archive.FilePath, like: object) -> Any:
    """Load what any release has saved. `like` supplies the code of the user's own parts, or is `None`."""
    arrays = archive.read(path, _KIND, newest=_FORMAT)
    like = _template(like)
    try:
        if isinstance(like, AbstractModel) and _holds_trajectories(arrays):
            like = _blank_trajectories(like)
        record = format1.migrate(arrays, Writer().plain(like)) if arrays.version == 1 else plain.unpack(arrays)
        if not isinstance(record, plain.Record):
            raise plain.Mismatch("is damaged, or was not saved by pacjax: it holds no record.")
        thing = Reader.like(like).built(record)
    except plain.Mismatch as mismatch:
        raise ValueError(f"{path} {mismatch}") from None
    except (KeyError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged, or was not saved by pacjax: {error!r}") from None
    _refuse_wide_integers(thing, path)
    return thing


def _wrapped(thing: object) -> object:
    return as_policy(thing) if callable(thing) and not isinstance(thing, AbstractModel) else thing


def _template(like: object) -> object:
    if isinstance(like, tuple | list) and type(like) in (tuple, list):
        return tuple(map(_template, like))
    return _one_member(_wrapped(like))


def _one_member(like: object) -> object:
    """A batch is a template for any of its members too, such as the one that `select` chose."""
    if isinstance(like, AbstractPolicy) and like.batch_shape:
        return like[(0,) * len(like.batch_shape)]
    return like


def _holds_trajectories(arrays: archive.Contents) -> bool:
    if arrays.version == 1:
        return format1.kind_of(arrays) == "trajectories"
    return plain.layout_of(arrays)["kind"] == "trajectories"


def _blank_trajectories(model: AbstractModel) -> Trajectories:
    """A template with the model's types of state and observation."""
    state = as_parameters(model.init(jnp.zeros(model.init_draws, jnp.uint32)))
    unused = dict.fromkeys(("actions", "rewards", "alive", "returns"))
    return restored(Trajectories, states=state, observations=model.observe(state), **unused)


def _refuse_wide_integers(thing: object, path: archive.FilePath) -> None:
    """A result may keep them in NumPy. A policy or a model goes on into JAX, where they would wrap."""

    def is_simulated(node: object) -> bool:
        return isinstance(node, AbstractPolicy | AbstractModel)

    simulated = [node for node in jax.tree.leaves(thing, is_simulated) if is_simulated(node)]
    for leaf in jax.tree.leaves(simulated):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "iu":
            raise ValueError(f"{path} has integers that do not fit in 32 bits. Enable jax_enable_x64 to load it.")
