"""Policies and results in an archive. Loading builds only the classes listed here, and runs no stored code."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pacjax import domains, policies
from pacjax._base import archive
from pacjax._base.checks import is_key
from pacjax._base.functions import Pure
from pacjax._exact.solve import Solution
from pacjax._explore.explore import Exploration
from pacjax._explore.units import UnitPolicy
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.curve import ErrorCurve
from pacjax._guarantees.identify import Identification
from pacjax._guarantees.nash import NashCertificate
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.select import Selection
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP, Hidden, ObservedRewards, Sensor
from pacjax._sampling.distribution import Distribution
from pacjax._search.search import SearchResult
from pacjax._simulate.verbs import Evaluation, Trajectories
from pacjax.policies._combined import OneOf
from pacjax.rewards import Random

_KIND = "a policy or a result"
_POLICIES = [getattr(policies, name) for name in policies.__all__ if name[0].isupper() and "Abstract" not in name]
_RESULTS = Certificate, ErrorCurve, Evaluation, Exploration, Identification, NashCertificate, SearchResult, Selection
_PARTS = Distribution, MDP, OneOf, POMDP, Premises, Random, Sensor, Solution, Trajectories, UnitPolicy
_CLASSES = {kind.__name__: kind for kind in (*_POLICIES, *_RESULTS, *_PARTS)}
_TUPLES = {kind.__name__: kind for kind in (tuple, list, ObservedRewards, Hidden)}
_RULES = {rule.__name__: rule for rule in (domains.reorder_rule, domains.admission_rule)}


class _Writer:
    """Turns an object into JSON that names arrays. What only the user's code can rebuild is `foreign`."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.foreign: list[PyTree] = []

    def array(self, x: Any) -> dict[str, str]:
        name = f"array{len(self.arrays)}"
        if is_key(x):
            self.arrays[name] = np.asarray(jax.random.key_data(x))
            return {"array": name, "key": str(jax.random.key_impl(x))}
        plain = np.dtype(x.dtype).kind != "V"  # NumPy cannot store bfloat16, but float32 holds it exactly
        self.arrays[name] = np.asarray(x) if plain else np.asarray(x, np.float32)
        return {"array": name} if plain else {"array": name, "dtype": str(x.dtype)}

    def node(self, x: Any) -> Any:
        kind = type(x)
        if eqx.is_array(x):
            return self.array(x)
        if x is None or kind in (bool, int, float, str):
            return x
        if _TUPLES.get(kind.__name__) is kind:
            return {"sequence": kind.__name__, "items": list(map(self.node, x))}
        if kind is dict and all(type(name) in (str, int) for name in x):
            return {"dict": [[name, self.node(x[name])] for name in sorted(x)]}
        if _CLASSES.get(kind.__name__) is kind:
            fields = {field.name: self.node(getattr(x, field.name)) for field in dataclasses.fields(x)}
            return {"class": kind.__name__, "fields": fields}
        if isinstance(x, Pure) and any(x.value is rule for rule in _RULES.values()):
            return {"rule": x.value.__name__}
        self.foreign.append(x)
        leaves = jax.tree.leaves(eqx.filter(x, eqx.is_array))
        return {"foreign": _name(x), "leaves": list(map(self.array, leaves))}


def _name(x: Any) -> str:
    x = x.value if isinstance(x, Pure) else x
    return getattr(x, "__name__", type(x).__name__)


def write(thing: Any, path: str | os.PathLike[str]) -> None:
    if _CLASSES.get(type(thing).__name__) is not type(thing) and not isinstance(thing, policies.AbstractPolicy):
        raise TypeError(f"A {type(thing).__name__} cannot be saved. Policies can, and the results of simulations.")
    writer = _Writer()
    layout = json.dumps(writer.node(thing))
    archive.write(path, _KIND, {"layout": np.frombuffer(layout.encode(), np.uint8), **writer.arrays})


def read(path: str | os.PathLike[str], like: Any) -> Any:
    arrays, template = archive.read(path, _KIND), _Writer()
    template.node(like)
    try:
        return _Reader(path, arrays, iter(template.foreign)).node(json.loads(arrays["layout"].tobytes()))
    except (KeyError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged, or was not saved by pacjax: {error!r}") from None


@dataclasses.dataclass
class _Reader:
    path: str | os.PathLike[str]
    arrays: dict[str, np.ndarray]
    templates: Iterator[PyTree]

    def node(self, x: Any) -> Any:
        if not isinstance(x, dict):
            return x
        if "array" in x:
            array = jnp.asarray(self.arrays[x["array"]], x.get("dtype"))
            return jax.random.wrap_key_data(array, impl=x["key"]) if "key" in x else array
        if "sequence" in x:
            kind: Any = _TUPLES[x["sequence"]]
            return getattr(kind, "_make", kind)(map(self.node, x["items"]))
        if "dict" in x:
            return {name: self.node(item) for name, item in x["dict"]}
        if "rule" in x:
            return Pure("function", _RULES[x["rule"]])
        if "foreign" in x:
            return self.filled(x["foreign"], list(map(self.node, x["leaves"])))
        thing = object.__new__(_CLASSES[x["class"]])
        for field in dataclasses.fields(thing):
            object.__setattr__(thing, field.name, self.node(x["fields"][field.name]))
        return thing

    def filled(self, name: str, leaves: list[Any]) -> PyTree:
        template = next(self.templates, None)
        if template is None:
            raise ValueError(
                f"{self.path} has the arrays of your own {name}, but code is never saved. "
                "Pass like=, a policy built in the same way."
            )
        arrays, rest = eqx.partition(template, eqx.is_array)
        own, structure = jax.tree.flatten(arrays)
        # The saved policy may be a batch of what the template is one of.
        fits = len(own) == len(leaves) and all(
            y.shape[y.ndim - x.ndim :] == x.shape for x, y in zip(own, leaves, strict=True)
        )
        if not fits or _name(template) != name:
            shapes = [[x.shape for x in each] for each in (leaves, own)]
            raise ValueError(
                f"{self.path} has a {name} with arrays {shapes[0]}; like has a {_name(template)} with {shapes[1]}."
            )
        return eqx.combine(structure.unflatten(leaves), rest)
