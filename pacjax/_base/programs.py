"""A traced function as a plain list of equations, which can be cut up, thinned out and run in other ways."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal, Var
from jaxtyping import PyTree

from pacjax._base.jaxprs import array_bytes

Operand: TypeAlias = Var | Literal


def applied(equation: JaxprEqn, *operands: Any) -> Sequence[Any]:
    """An equation's results for these operands."""
    primitive = equation.primitive
    with source_info_util.user_context(equation.source_info.traceback), equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def variables_among(operands: Iterable[Operand]) -> list[Var]:
    return [operand for operand in operands if not isinstance(operand, Literal)]


class Program(NamedTuple):
    """A function from a list of arrays to a list of arrays."""

    constants: dict[Var, Any]
    inputs: Sequence[Var]
    eqns: Sequence[JaxprEqn]
    """Named as in a jaxpr, so that the functions of `jaxprs` can read them."""
    outputs: Sequence[Operand]

    def run(
        self,
        arguments: Sequence[Any],
        apply: Callable[..., Sequence[Any]] = applied,
        lift: Callable[[Any], Any] = lambda constant: constant,
    ) -> list[Any]:
        """The results, if `apply(equation, *operands)` computes each equation and each constant is first lifted."""
        values = dict(zip(self.inputs, arguments, strict=True))

        def read(operand: Operand) -> Any:
            if isinstance(operand, Literal):
                return lift(operand.val)
            return values[operand] if operand in values else lift(self.constants[operand])

        for equation in self.eqns:
            values.update(zip(equation.outvars, apply(equation, *map(read, equation.invars)), strict=True))
        return list(map(read, self.outputs))

    def reached_from(self, variables: Iterable[Var]) -> set[Var]:
        """These variables, and all that depend on them. What has an effect, such as a print, counts as such."""
        reached = set(variables)
        for equation in self.eqns:
            if equation.effects or not reached.isdisjoint(variables_among(equation.invars)):
                reached.update(equation.outvars)
        return reached

    def pruned(self) -> "Program":
        """Without the equations that neither a result nor an effect needs."""
        needed = set(variables_among(self.outputs))
        kept = []
        for equation in reversed(self.eqns):
            if equation.effects or not needed.isdisjoint(equation.outvars):
                needed.update(variables_among(equation.invars))
                kept.append(equation)
        return self._replace(eqns=kept[::-1])

    def merged(self) -> "Program":
        """With each operation on the same operands done only once."""
        names: dict[Var, Operand] = {}
        known: dict[Hashable, JaxprEqn] = {}
        kept = []
        for written in self.eqns:
            equation = written.replace(invars=_renamed(written.invars, names))
            first = equation if equation.effects else known.setdefault(_meaning(equation), equation)
            if first is equation:
                kept.append(equation)
            names.update(zip(equation.outvars, first.outvars, strict=True))
        return self._replace(eqns=kept, outputs=_renamed(self.outputs, names))

    def inlined(self) -> "Program":
        """With the equations of each jitted function in place of its call."""
        constants = {}
        equations = []

        def copy(program: Program, arguments: Sequence[Operand]) -> list[Operand]:
            constants.update(program.constants)
            names: dict[Var, Operand] = dict(zip(program.inputs, arguments, strict=True))
            for equation in program.eqns:
                operands = _renamed(equation.invars, names)
                # `stage` may need its call, which is what ends a loop.
                if equation.primitive.name == "jit" and equation.params["name"] != "optimization_barrier":
                    results = copy(_program_of(equation.params["jaxpr"]), operands)
                else:
                    results = [Var(result.aval) for result in equation.outvars]
                    equations.append(equation.replace(invars=operands, outvars=results))
                names.update(zip(equation.outvars, results, strict=True))
            return _renamed(program.outputs, names)

        outputs = copy(self, self.inputs)
        return Program(constants, self.inputs, equations, outputs)


def traced(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[Program, PyTree]:
    """A function's program for arguments of these shapes, and the shapes of its result."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return _program_of(closed), shapes


def _renamed(operands: Sequence[Operand], names: dict[Var, Operand]) -> list[Operand]:
    return [operand if isinstance(operand, Literal) else names.get(operand, operand) for operand in operands]


def _meaning(equation: JaxprEqn) -> Hashable:
    operands = [(x.aval, array_bytes(x.val)) if isinstance(x, Literal) else x for x in equation.invars]
    return equation.primitive, *operands, *equation.params.items()


def _program_of(closed: Any) -> Program:
    jaxpr = closed.jaxpr
    return Program(dict(zip(jaxpr.constvars, closed.consts, strict=True)), jaxpr.invars, jaxpr.eqns, jaxpr.outvars)
