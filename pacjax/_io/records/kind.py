"""How one class corresponds to one kind of record."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx

from pacjax._base.functions import Pure, assemble, replaced

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Kind:
    """A conversion each way. When a class changes, its conversion changes, and the record stays as it is.

    To add a field to a record, raise `version`, so that older releases refuse what they would misread, and let
    `build` do without it.

    Attributes:
        name: the kind of the record.
        cls: the class.
        fields_of: gives an object's fields for the record. They may hold further objects.
        build: makes the object from these fields, as keywords.
        version: the version that `fields_of` writes.
    """

    name: str
    cls: type
    fields_of: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]
    version: int = 1


def direct(
    name: str,
    cls: type,
    fields: str,
    *,
    attributes: dict[str, str] | None = None,
    absent: dict[str, object] | None = None,
    version: int = 1,
) -> Kind:
    """A kind with one field for each attribute of the class.

    Args:
        name: the kind of the record.
        cls: the class.
        fields: the names of the record's fields, between spaces.
        attributes: the attribute for each field whose attribute has another name.
        absent: the value for each field that older records lack.
        version: the version to write.
    """
    attribute_of = {field: field for field in fields.split()} | (attributes or {})

    def fields_of(thing: object) -> dict[str, Any]:
        return {field: getattr(thing, attribute) for field, attribute in attribute_of.items()}

    def build(**found: object) -> object:
        found = (absent or {}) | found
        values = {attribute: found[field] for field, attribute in attribute_of.items()}
        return cls(**values) if issubclass(cls, tuple) else restored(cls, **values)

    return Kind(name, cls, fields_of, build, version)


def restored(cls: type[T], **values: object) -> T:
    """A module with these attributes, and its defaults for the others.

    Its constructor is left out: what was saved had been checked, and would only be rounded again.
    """
    fields = dataclasses.fields(cls)  # pyright: ignore[reportArgumentType]
    defaults = {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}
    for field in fields:
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return assemble(cls, **(defaults | values))


def held(function: Callable[..., Any]) -> Pure:
    """A loaded function as a class holds it. Its arrays keep their precision, which `Pure` would round to JAX's."""
    return replaced(Pure("function", function), arrays=eqx.filter(function, eqx.is_array))
