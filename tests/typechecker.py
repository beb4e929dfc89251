"""The runtime check that jaxtyping puts on every function of pacjax during the tests.

It covers the annotations that give a shape. Pyright checks the others, and a user's argument of the wrong class must
reach pacjax's own error.
"""

import typing

import beartype
import jaxtyping


def has_shape(annotation):
    if isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray):
        annotation.array_type = typing.Any  # JAX takes NumPy's arrays wherever it takes its own.
        return True
    if annotation == jaxtyping.PRNGKeyArray or is_deferred(annotation):
        return False
    return any([has_shape(part) for part in typing.get_args(annotation)])


def is_deferred(annotation):
    """Whether only a type checker can resolve it."""
    if annotation is typing.Self or isinstance(annotation, str | typing.ForwardRef):
        return True
    return any(map(is_deferred, typing.get_args(annotation)))


def checked(function):
    function.__annotations__ = {name: hint for name, hint in function.__annotations__.items() if has_shape(hint)}
    return beartype.beartype(function) if function.__annotations__ else function
