# JAX types a variable as any abstract value, and here all are arrays.
# pyright: reportAttributeAccessIssue=false
"""Run the program of one lane in all the lanes of a tile, as `vmap` would, but with the lanes on the last axes.

`vmap` puts them first. A state of four numbers is then an innermost loop of four turns, and a small network a batch of
tiny matrix products. Here every operation is a long loop over lanes, which XLA:CPU vectorises and fuses with the next.
Only the order in which the terms of a sum or a matrix product are added can differ, which JAX leaves open anyway.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Var
from jaxtyping import Array, Shaped

from pacjax._base import jaxprs
from pacjax._base.lanewise.rules import RELABELLING, mapped, rule_for
from pacjax._base.lanewise.values import FEW, Entries, Value, as_array, is_few, picked, places_of
from pacjax._base.programs import Program, variables_among

_LIBRARY_CALLS = ("callback", "print", "sort", "top_k", "scatter", "scatter-add", "dot_general", "solve", "cholesky")


def suits(program: Program, carried: Sequence[Var]) -> bool:
    """Whether the `carried` arguments are small, and no large array made from them is left to `vmap`."""
    made = [variable for equation in program.eqns for variable in equation.outvars]
    if not all(isinstance(variable.aval, jax.core.ShapedArray) for variable in [*program.constants, *made]):
        return False
    large = {variable for variable in program.reached_from(carried) if math.prod(variable.aval.shape) > FEW}
    read = [operand for equation in _left_to_vmap(program).eqns for operand in variables_among(equation.invars)]
    return large.isdisjoint([*carried, *read])


def operations(program: Program) -> int:
    """About how many numbers the rewritten program computes in each lane."""
    computing = [equation for equation in program.eqns if equation.primitive.name not in RELABELLING]
    return jaxprs.operations(program._replace(eqns=computing))


def calls_a_library(program: Program) -> bool:
    """Whether XLA:CPU may hand some operation to its runtime, as it does a sort or a callback."""
    return any(part.primitive.name.endswith(_LIBRARY_CALLS) for part in jaxprs.equations_in(_left_to_vmap(program)))


def _left_to_vmap(program: Program) -> Program:
    return program._replace(eqns=[equation for equation in program.eqns if rule_for(equation) is None])


def in_lanes(program: Program, arguments: Sequence[Value]) -> list[Value]:
    """The results of a program, given values for its arguments."""

    def apply(equation: JaxprEqn, *operands: Value) -> Sequence[Value]:
        rule = rule_for(equation) or mapped
        return rule(equation, *operands)

    return program.run(arguments, apply, lift=everywhere)


def everywhere(array: Any) -> Shaped[Array, "... 1 1"]:
    """The value that is this array in all lanes."""
    shape = jnp.shape(array)
    return jax.lax.broadcast_in_dim(array, (*shape, 1, 1), range(len(shape)))


# Between steps, a tile holds each array with the lanes' axes first, or as entries.


def taken_apart(array: Shaped[Array, "P N ..."]) -> Value:
    """As its entries, if they are few."""
    value = lanes_last(array)
    return picked(value, places_of(value)) if is_few(array.shape[2:]) else array


def lanes_last(held: Value) -> Value:
    return held if isinstance(held, Entries) else jnp.moveaxis(held, (0, 1), (-2, -1))


def lanes_first(value: Value, lanes: tuple[int, ...]) -> Shaped[Array, "P N ..."]:
    array = as_array(value)
    return jnp.moveaxis(jnp.broadcast_to(array, (*array.shape[:-2], *lanes)), (-2, -1), (0, 1))


def held_like(held: Value, value: Value, lanes: tuple[int, ...]) -> Value:
    if not isinstance(held, Entries):
        return lanes_first(value, lanes)
    return jax.tree.map(lambda item: jnp.broadcast_to(item, lanes), picked(value, places_of(value)))
