# JAX types a variable as any abstract value, and here all are arrays.
# pyright: reportAttributeAccessIssue=false
"""Keep XLA:CPU from computing one value several times.

Each of its loops writes one array. So what several results need is computed again in the loop of each, unless XLA
thinks it costly, which it does not think of a long chain of arithmetic, nor of a sine.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import JaxprEqn, Var

from pacjax._base.backend import FUSES_LOOPS, stage
from pacjax._base.programs import Program, applied, traced, variables_among

T = TypeVar("T")

_WORTH_STORING = 5 if FUSES_LOOPS else 16
"""How many repeated operations cost as much as a trip through memory, and a loop of its own."""
_FREE = {"broadcast_in_dim", "copy", "reshape", "slice", "squeeze", "stop_gradient", "transpose"}
_COSTLY = {"cos", "sin", "tan"}
_NEVER_REPEATED = {
    *("div", "erf", "exp", "expm1", "log", "log1p", "logistic", "pow", "rem", "rsqrt", "sqrt", "tanh"),
    *("custom_vmap_call", "dot_general", "gather", "optimization_barrier", "while"),
}
"""XLA stores these itself, if several loops read them."""


def computed_once(function: Callable[[], T]) -> T:
    """The result of `function()`, with the values that several of its loops would compute stored by one."""
    program, shapes = traced(function)
    program = program.pruned().merged()
    stored = _worth_storing(program.eqns, _readers(program))

    def apply(equation: JaxprEqn, *operands: Any) -> Sequence[Any]:
        results = applied(equation, *operands)
        return results if stored.isdisjoint(equation.outvars) else stage(results)

    return jax.tree.unflatten(jax.tree.structure(shapes), program.run([], apply))


def _readers(program: Program) -> dict[Var, int]:
    """How often each value would be computed, if all later ones that are computed more than once were stored."""
    loops = collections.defaultdict[Var, set[Var | JaxprEqn]](set)
    loops.update({result: {result} for result in variables_among(program.outputs)})
    for equation in reversed(program.eqns):
        own = set()
        for made in equation.outvars:
            own |= {made} if len(loops[made]) > 1 and equation.primitive.name not in _FREE else loops[made]
        for operand in variables_among(equation.invars):
            loops[operand] |= own
            if _reads_in_another_shape(equation):
                loops[operand].add(equation)
    return {variable: len(readers) for variable, readers in loops.items()}


def _reads_in_another_shape(equation: JaxprEqn) -> bool:
    """Whether it takes a part of a value, or repeats whole rows of it."""
    if equation.primitive.name not in ("slice", "broadcast_in_dim"):
        return False
    before = equation.invars[0].aval
    return before.size != equation.outvars[0].aval.size and before.shape[-1:] > (1,)


def _worth_storing(equations: Sequence[JaxprEqn], readers: dict[Var, int]) -> set[Var]:
    width = max(map(_width, equations), default=1)
    # What does not change along the innermost loop is taken out of it, and so costs nothing.
    costs = {equation: _cost(equation) if _width(equation) >= min(width, 2) else 0 for equation in equations}
    stored = set()
    # For each value that is not stored, the operations that make it from those that are.
    chains: dict[Var, set[JaxprEqn]] = {}
    for equation in equations:
        chain = {equation}.union(*(chains.get(operand, ()) for operand in variables_among(equation.invars)))
        cost = sum(costs[link] for link in chain)
        for made in equation.outvars:
            repeats = readers.get(made, 1) - 1
            if repeats > 0 and equation.primitive.name in _NEVER_REPEATED:
                continue
            if costs[equation] and cost > 2 and repeats * cost >= _WORTH_STORING:
                stored.add(made)
            else:
                chains[made] = chain
    return stored


def _width(equation: JaxprEqn) -> int:
    return max((made.aval.shape[-1] for made in equation.outvars if made.aval.shape), default=1)


def _cost(equation: JaxprEqn) -> int:
    name = equation.primitive.name
    if name in _FREE:
        return 0
    return 20 if name in _COSTLY or name in _NEVER_REPEATED else 1
