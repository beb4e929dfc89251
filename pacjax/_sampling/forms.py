"""The form in which a user's function receives its noise: uniform numbers, raw bits, or a JAX key."""

import math
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from pacjax._base.functions import as_shape
from pacjax._sampling.hashing import uniform

Form: TypeAlias = tuple[int, ...] | Literal["key"]
"""The shape of `u`, or "key"."""


def as_form(name: str, form: object) -> Form:
    if not isinstance(form, str):
        return as_shape(name, form)
    if form != "key":
        raise ValueError(f'{name} must be a count, a shape or "key", not {form!r}.')
    return "key"


def draws_of(form: Form) -> int:
    """How many random words it takes."""
    return 2 if form == "key" else math.prod(form)


def handed(noise: Shaped[Array, " draws"], form: Form, *, bits: bool) -> Array:
    """The noise as the user's function receives it."""
    if form == "key":
        return jax.random.wrap_key_data(noise, impl="threefry2x32")
    is_data = noise.dtype != jnp.uint32
    numbers = noise if bits or is_data else uniform(noise)
    return numbers.reshape(form)
