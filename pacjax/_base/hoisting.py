"""Cut a function in two, so that what it computes from its last argument alone can be computed earlier."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.core import eval_jaxpr
from jax.extend.core import JaxprEqn, Literal
from jaxtyping import Array, PyTree

from pacjax._base.backend import nbytes
from pacjax._base.jaxprs import equations_in


class Halves(NamedTuple):
    """A function `whole(own, shared)`, cut so that it equals `late(own, shared, early(shared))`."""

    early: Callable[[PyTree], tuple[Array, ...]]
    late: Callable[[PyTree, PyTree, tuple[Array, ...]], PyTree]
    late_size: int
    """The number of operations in `late`."""
    reached: Callable[[PyTree], PyTree]
    """Given a flag for each array of `own`, tells for each array of the result whether it depends on a flagged one."""


def halves(whole: Callable[[PyTree, PyTree], PyTree], own: PyTree, shared: PyTree, most_bytes: int) -> Halves:
    """Cut a function, for arguments shaped like these. `early` does nothing if it would give over `most_bytes`."""
    closed, shapes = jax.make_jaxpr(whole, return_shape=True)(own, shared)
    jaxpr = closed.jaxpr
    count = len(jax.tree.leaves(own))
    own_variables = jaxpr.invars[:count]
    shared_variables = jaxpr.invars[count:]

    needs_own = _reached_from(own_variables, jaxpr.eqns)
    can_be_early = _without(jaxpr.eqns, needs_own)
    moved = _reached_from(shared_variables, can_be_early)
    handed = _handed(moved, needs_own, jaxpr.outvars)
    if nbytes([variable.aval for variable in handed]) > most_bytes:
        moved = []
        handed = []

    # What depends on neither argument stays in both halves, and the compiler drops what a half does not use.
    first = jaxpr.replace(eqns=can_be_early, outvars=handed)
    second = jaxpr.replace(eqns=_without(jaxpr.eqns, moved), invars=[*jaxpr.invars, *handed])

    def early(shared: PyTree) -> tuple[Array, ...]:
        unread = [None] * count
        return tuple(eval_jaxpr(first, closed.consts, *unread, *jax.tree.leaves(shared)))

    def late(own: PyTree, shared: PyTree, values: tuple[Array, ...]) -> PyTree:
        results = eval_jaxpr(second, closed.consts, *jax.tree.leaves((own, shared)), *values)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    def reached(flags: PyTree) -> PyTree:
        flagged = list(itertools.compress(own_variables, jax.tree.leaves(flags)))
        found = {*flagged, *(made for equation in _reached_from(flagged, jaxpr.eqns) for made in equation.outvars)}
        results = [not isinstance(result, Literal) and result in found for result in jaxpr.outvars]
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return Halves(early, late, late_size=sum(1 for _ in equations_in(second)), reached=reached)


def _variables(operands: Sequence[Any]) -> list[Any]:
    return [operand for operand in operands if not isinstance(operand, Literal)]


def _without(equations: Sequence[JaxprEqn], unwanted: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    identities = set(map(id, unwanted))
    return [equation for equation in equations if id(equation) not in identities]


def _reached_from(variables: Sequence[Any], equations: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    """The equations that depend on these variables. One with an effect, such as a print, counts as such."""
    reached = set(variables)
    found = []
    for equation in equations:
        if equation.effects or not reached.isdisjoint(_variables(equation.invars)):
            reached.update(equation.outvars)
            found.append(equation)
    return found


def _handed(makers: Sequence[JaxprEqn], readers: Sequence[JaxprEqn], results: Sequence[Any]) -> list[Any]:
    """The variables that some equations make, and that others read or the function returns."""
    wanted = set(_variables(results))
    for equation in readers:
        wanted.update(_variables(equation.invars))
    return [variable for equation in makers for variable in equation.outvars if variable in wanted]
