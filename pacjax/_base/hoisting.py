"""Cut a program in two, so that what it computes from its last arguments alone can be computed earlier."""

from typing import NamedTuple

from pacjax._base.backend import nbytes
from pacjax._base.programs import Program, variables_among


class Halves(NamedTuple):
    """A program `whole(*own, *shared)`, cut so that it equals `late(*own, *shared, *early(*shared))`."""

    early: Program
    late: Program


def halves(whole: Program, own_count: int, most_bytes: float) -> Halves:
    """Cut a program, whose first arguments are its own. `early` does nothing if it would give over `most_bytes`."""
    shared = whole.inputs[own_count:]
    needs_own = whole.reached_from(whole.inputs[:own_count])
    movable = whole.reached_from(shared) - needs_own - set(shared)

    # What depends on neither kind of argument stays in both halves, if both need it.
    stays = [equation for equation in whole.eqns if movable.isdisjoint(equation.outvars)]
    late = whole._replace(eqns=stays).pruned()
    read = variables_among([*(operand for equation in late.eqns for operand in equation.invars), *late.outputs])
    handed = [variable for variable in dict.fromkeys(read) if variable in movable]
    if nbytes([variable.aval for variable in handed]) > most_bytes:
        return Halves(Program({}, shared, [], []), whole.pruned())

    pure = [equation for equation in whole.eqns if not equation.effects]
    early = Program(whole.constants, shared, pure, handed).pruned()
    return Halves(early, late._replace(inputs=[*whole.inputs, *handed]))
