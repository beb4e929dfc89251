"""From objects to records and back. Loading builds only the kinds listed here, and runs no stored code."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pacjax._base.checks import Numbers, is_key
from pacjax._io.records import models, names, own, policies, results
from pacjax._io.records.kind import Kind
from pacjax._io.records.plain import Mismatch, Plain, Record, check_name, check_shapes, missing_code

KINDS = (*policies.KINDS, *models.KINDS, *names.KINDS, *results.KINDS)
_BY_NAME = {kind.name: kind for kind in KINDS}
_BY_CLASS = {kind.cls: kind for kind in KINDS}
_FUNCTIONS = policies.FUNCTIONS | models.FUNCTIONS
_SCALARS = (bool, int, float, str)


def has_kind(value: object) -> bool:
    """Whether `value` is of a built-in class. A subclass is the user's own part."""
    return type(value) in _BY_CLASS


class Writer:
    """Turns objects into plain data.

    Attributes:
        own_parts: the user's own parts that it has met, in the order in which a `Reader` needs them.
    """

    def __init__(self) -> None:
        self.own_parts: list[object] = []

    def plain(self, value: Any) -> Plain:
        if eqx.is_array(value):
            return _plain_array(value)
        if value is None or type(value) in _SCALARS:
            return value
        if type(value) is tuple:
            return tuple(map(self.plain, value))
        if type(value) is list:
            return Record("list", {"items": self.plain(tuple(value))})
        if type(value) is dict and all(type(key) in (str, int) for key in value):
            keys = tuple(sorted(value))
            return Record("dict", {"keys": keys, "values": self.plain(tuple(value[key] for key in keys))})
        if has_kind(value):
            kind = _BY_CLASS[type(value)]
            # Sorted, so that the order of own parts does not depend on how a conversion lists its fields.
            fields = sorted(kind.fields_of(value).items())
            return Record(kind.name, {name: self.plain(field) for name, field in fields}, kind.version)
        for name, function in _FUNCTIONS.items():
            if value is function:
                return Record("built-in function", {"name": name})
        self.own_parts.append(value)
        return _own_record(value)


class Reader:
    """Turns plain data into objects. `templates` supply the code of the user's own parts, one for each in turn."""

    def __init__(self, templates: Iterable[object]) -> None:
        self.templates = list(templates)

    @classmethod
    def like(cls, thing: object) -> "Reader":
        writer = Writer()
        writer.plain(thing)
        return cls(writer.own_parts)

    def built(self, value: Plain) -> Any:
        if isinstance(value, np.ndarray):
            return _loaded_array(value)
        if isinstance(value, tuple):
            return tuple(map(self.built, value))
        if not isinstance(value, Record):
            return value

        fields = value.fields
        match value.kind:
            case "list":
                return list(self.built(fields["items"]))
            case "dict":
                return dict(zip(fields["keys"], self.built(fields["values"]), strict=True))
            case "key":
                return jax.random.wrap_key_data(jax.device_put(fields["data"]), impl=fields["generator"])
            case "narrow array":
                return jnp.asarray(fields["data"], fields["dtype"])
            case "built-in function":
                return _FUNCTIONS[fields["name"]]
            case "own":
                return self._own_part(fields)
        kind = _kind_of(value)
        return kind.build(**{name: self.built(fields[name]) for name in sorted(fields)})

    def _own_part(self, fields: dict[str, Any]) -> object:
        name = fields["name"]
        if not self.templates:
            raise missing_code(name)
        # By name first, since a user cannot know in which order a result holds a rule and a measure.
        names = [own.name_of(template) for template in self.templates]
        template = self.templates.pop(names.index(name) if name in names else 0)
        check_name(name, own.name_of(template))
        paths, leaves, tree = own.flatten(template, has_kind)
        if paths != fields["paths"]:
            raise Mismatch(f"has a {name} with arrays at {fields['paths']}; like has one with arrays at {paths}.")

        # Built-in things inside it come whole from the file, but they may hold own parts in turn.
        parts = [
            leaf if part is None else Reader.like(leaf).built(part)
            for part, leaf in zip(fields["parts"], leaves, strict=True)
        ]
        if not isinstance(template, tuple):  # A named tuple has no code that could depend on a shape.
            check_shapes(name, _shapes(parts), _shapes(leaves))
        own.check_settings(name, self.built(fields["settings"]), own.settings(template, has_kind))
        return tree.unflatten(parts)


def _kind_of(record: Record) -> Kind:
    kind = _BY_NAME.get(record.kind)
    if kind is None or record.version > kind.version:
        raise Mismatch(f"has version {record.version} of a {record.kind}, which is unknown here: upgrade pacjax.")
    return kind


def _own_record(part: object) -> Record:
    paths, leaves, _ = own.flatten(part, has_kind)
    # Any other leaf is code, which None stands for.
    data = [leaf if eqx.is_array(leaf) or type(leaf) in _SCALARS or has_kind(leaf) else None for leaf in leaves]
    fields = {
        "name": own.name_of(part),
        "paths": paths,
        "parts": Writer().plain(tuple(data)),
        "settings": Writer().plain(own.settings(part, has_kind)),
    }
    return Record("own", fields)


def _shapes(leaves: list[Any]) -> list[tuple[int, ...]]:
    return [getattr(leaf, "shape", ()) for leaf in leaves if eqx.is_array(leaf) or type(leaf) in _SCALARS]


def _plain_array(array: Any) -> Plain:
    if is_key(array):
        data = np.asarray(jax.random.key_data(array))
        return Record("key", {"data": data, "generator": str(jax.random.key_impl(array))})
    if np.issubdtype(array.dtype, np.number) or array.dtype == bool:
        return np.asarray(array)
    if not jnp.issubdtype(array.dtype, jnp.number):
        raise TypeError(f"An array of {array.dtype} cannot be saved: only numbers and keys can.")
    # NumPy cannot store bfloat16 and its like, but float32 holds them exactly.
    return Record("narrow array", {"data": np.asarray(array, np.float32), "dtype": str(array.dtype)})


def _loaded_array(array: np.ndarray) -> Numbers:
    """A JAX array, unless that would change a value: with x64 off, 64-bit numbers then stay in NumPy."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    fits = dtype == array.dtype or (dtype.kind in "iu" and np.array_equal(array.astype(dtype), array))
    return jax.device_put(array.astype(dtype)) if fits else array
