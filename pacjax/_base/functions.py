"""Users' functions, held so that their arrays are data and `compiled` can watch their calls."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from pacjax._base.advice import advised
from pacjax._base.chance import refuse_fixed_key, without_outside_chance
from pacjax._base.checks import as_jax, is_traced

T = TypeVar("T")


def as_parameters(parameters: PyTree, name: str = "A parameter") -> PyTree:
    """Every number in a pytree as a JAX array."""

    def convert(leaf: object) -> object:
        is_number = isinstance(leaf, bool | int | float | complex | np.generic | np.ndarray)
        return as_jax(name, leaf) if is_number else leaf

    return jax.tree.map(convert, parameters)


def call(name: str, function: "Pure", parameters: PyTree, **arguments: PyTree) -> Any:
    """Call `function`, with `parameters` first unless they are `None`. All go by position: the names are for errors."""
    if parameters is not None:
        arguments = {"parameters": parameters} | arguments
    return function(*arguments.values(), name=name, roles=tuple(arguments))


class Code(NamedTuple):
    """What is left of a function or callable module once its arrays are taken out."""

    structure: Any
    leaves: tuple[object, ...]


class Pure(eqx.Module):
    """A function or callable module as a pytree whose leaves are all arrays, so that plain `jax.jit` takes it.

    Call it, and not its `value`: `compiled` learns from these calls whether the function has changed.
    """

    arrays: PyTree
    code: Code = eqx.field(static=True)

    def __init__(self, name: str, function: object) -> None:
        arrays, rest = eqx.partition(as_callable(name, function), eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        self.arrays = as_parameters(arrays, f"An array in {name}")
        self.code = Code(structure, tuple(leaves))

    @property
    def value(self) -> Any:
        """The function or module itself."""
        return eqx.combine(self.arrays, jax.tree.unflatten(self.code.structure, self.code.leaves))

    def __call__(self, *arguments: PyTree, name: str = "Your function", roles: tuple[str, ...] = ()) -> Any:
        watch = current_watch.get()
        if watch is None:
            return _guarded(name, self.value, arguments, roles)
        watch.note(self, arguments)
        # What the function calls in turn is part of its own trace.
        with watching(None), jax.numpy_rank_promotion(watch.rank_promotion):
            return _guarded(name, self.value, arguments, roles)


def _guarded(name: str, function: Callable[..., T], arguments: tuple[PyTree, ...], roles: tuple[str, ...]) -> T:
    """Call a user's function, with advice on its errors, and an error where its trace would be wrong in silence."""
    run = functools.partial(advised, name, function, arguments, roles)
    if not is_traced(arguments):
        return run()
    result = without_outside_chance(run, name, function)
    if "action" in roles:  # A first state may well be drawn once and for all.
        refuse_fixed_key(name, function, arguments)
    return result


class Opaque(eqx.Module, Generic[T]):
    """A user's object with behaviour that cannot be watched, such as an optimiser. `compiled` traces it anew."""

    value: T = eqx.field(static=True)


class Watch(NamedTuple):
    """Who is told of the calls of users' functions in one trace, and the user's setting to make them under."""

    rank_promotion: str
    note: Callable[[Pure, tuple[PyTree, ...]], None]


current_watch: contextvars.ContextVar[Watch | None] = contextvars.ContextVar("watch", default=None)


@contextlib.contextmanager
def watching(watch: Watch | None) -> Iterator[None]:
    token = current_watch.set(watch)
    try:
        yield
    finally:
        current_watch.reset(token)


def overrides(thing: object, base: type, *methods: str) -> bool:
    """Whether the class of `thing` replaces one of these methods of `base`."""
    kind = type(thing)
    if kind is base:
        return False
    return any(inspect.getattr_static(kind, name) is not inspect.getattr_static(base, name) for name in methods)


def assemble(kind: type[T], **fields: object) -> T:
    """A module with these fields, made without its `__init__`: for alternative constructors."""
    wanted = [field.name for field in dataclasses.fields(kind)]  # pyright: ignore[reportArgumentType]
    if set(fields) != set(wanted):
        raise TypeError(f"{kind.__name__} has the fields {wanted}, not {list(fields)}.")
    module = object.__new__(kind)
    for name in wanted:
        object.__setattr__(module, name, fields[name])
    return module


def replaced(module: T, **changes: object) -> T:
    """A copy of a module with some fields changed, whatever its `__init__` takes."""
    fields = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}  # pyright: ignore[reportArgumentType]
    return assemble(type(module), **(fields | changes))


def as_callable(name: str, function: object) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{name} must be a function or a callable module, not {type(function).__name__}.")
    return function


def as_shape(name: str, shape: object) -> tuple[int, ...]:
    sizes = (shape,) if isinstance(shape, int) else shape
    if not isinstance(sizes, tuple) or not all(type(size) is int and size >= 0 for size in sizes):
        raise TypeError(f"{name} must be a count or a shape, such as 3, () or (2, 4); got {shape!r}.")
    return sizes
