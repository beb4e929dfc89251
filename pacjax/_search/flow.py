"""Read from a traced program whether a gradient can see all that the parameters do.

Differentiation passes over a rounding or a comparison in silence, and gives zero for it. So this follows every path
from the parameters to the result, and notes which of them are smooth and what breaks the others.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import PyTree

_FLAT = {"ceil", "floor", "round", "sign", "stop_gradient"}
"""Operations from floats to floats whose derivative is zero."""
_CONTINUOUS = {"celu", "elu", "hard_tanh", "leaky_relu", "logaddexp", "selu", "softplus", "sparse_plus"}
"""JAX's functions that compare their argument, but whose branches meet."""
_KEEP_A_MAXIMUM = {"broadcast_in_dim", "max", "reshape", "select_n"}
_PLAIN_NAMES = {
    **dict.fromkeys(["eq", "ge", "gt", "le", "lt", "ne"], "a comparison"),
    "convert_element_type": "a cast to integers",
    "rem": "a remainder",
}


@dataclasses.dataclass(frozen=True)
class Flow:
    """How a value depends on the parameters.

    Attributes:
        smooth: whether some path from them has a gradient.
        breaks: the operations at which the other paths lose it.
        is_maximum: whether the value is the largest entry of an array.
        into: the value's name, for a message.
    """

    smooth: bool = False
    breaks: frozenset[str] = frozenset()
    is_maximum: bool = False
    into: str = "return"

    @property
    def cause(self) -> str:
        """Why the gradient is missing, to end a sentence."""
        if not self.breaks:
            return "the parameters have no effect on it"
        return f"the parameters act on it only through {' and '.join(sorted(self.breaks))}"


def joined(flows: Iterable[Flow]) -> Flow:
    """The flow into a value that is made from all of these."""
    flows = list(flows)
    return Flow(any(flow.smooth for flow in flows), frozenset().union(*(flow.breaks for flow in flows)))


def flow_through(step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]], parameters: PyTree, carry: PyTree) -> Flow:
    """The flow into the outputs of `carry, outputs = step(parameters, carry)`, repeated any number of times."""
    program = jax.make_jaxpr(step)(parameters, carry).jaxpr
    sources = [Flow(smooth=True)] * len(jax.tree.leaves(parameters))
    carried = [Flow()] * len(jax.tree.leaves(carry))
    while True:  # Flows only grow, so this ends.
        results = _follow(program, sources + carried)
        later = [joined(pair) for pair in zip(carried, results, strict=False)]
        if later == carried:
            break
        carried = later
    flow = joined(results[len(carried) :])
    if flow.smooth and not _is_differentiable(step, parameters, carry):
        return Flow(breaks=frozenset({"an operation that JAX cannot differentiate"}))
    return flow


def _is_differentiable(step: Callable[[PyTree, PyTree], PyTree], parameters: PyTree, carry: PyTree) -> bool:
    """False for a while loop, a callback, or a discrete draw whose chances the parameters set."""

    def total(parameters: PyTree, carry: PyTree) -> jax.Array:
        # The second step meets a carry that depends on the parameters.
        results = step(parameters, step(parameters, carry)[0])
        return sum((x.sum() for x in jax.tree.leaves(results) if _is_float(x.dtype)), jnp.zeros(()))

    try:
        jax.eval_shape(jax.grad(total), parameters, carry)
    except (TypeError, ValueError, NotImplementedError):
        return False
    return True


def _follow(program: core.Jaxpr, inputs: Sequence[Flow]) -> list[Flow]:
    """The flows into a program's outputs."""
    known = dict(zip(program.invars, inputs, strict=True))

    def read(atom: core.Var | core.Literal) -> Flow:
        return known.get(atom, Flow()) if isinstance(atom, core.Var) else Flow()

    for equation in program.eqns:
        operands = [read(atom) for atom in equation.invars]
        if any(flow.smooth or flow.breaks for flow in operands):
            known.update(zip(equation.outvars, _apply(equation, operands), strict=True))
    return [read(atom) for atom in program.outvars]


def _apply(equation: core.JaxprEqn, operands: list[Flow]) -> list[Flow]:
    """The flows out of one equation."""
    name = equation.primitive.name
    programs = list(core.jaxprs_in_params(equation.params))
    if not programs or equation.params.get("name") in _CONTINUOUS:
        return [_through_primitive(name, operands, _is_float(out.aval.dtype)) for out in equation.outvars]  # pyright: ignore[reportAttributeAccessIssue]
    if name == "cond":
        predicate, *arguments = operands
        branches = [_follow(program, arguments) for program in programs]
        return [joined([predicate, *outputs]) for outputs in zip(*branches, strict=True)]
    if len(programs) > 1 or len(programs[0].invars) != len(operands):
        # Here any operand may reach any input of an inner program, and any of its outputs may be a result.
        whole = joined(operands)
        inner = [flow for program in programs for flow in _follow(program, [whole] * len(program.invars))]
        return [joined([whole, *inner])] * len(equation.outvars)
    if name == "scan":
        return _follow_loop(programs[0], operands)
    results = _follow(programs[0], operands)
    if name.startswith(("custom_jvp", "custom_vjp")):  # Its author may have given a flat function a derivative.
        return [Flow(joined(operands).smooth, flow.breaks) for flow in results]
    return results


def _follow_loop(body: core.Jaxpr, inputs: list[Flow]) -> list[Flow]:
    """An output may be carried to any input of its type. JAX's releases differ in how they tell which."""
    while True:
        outputs = _follow(body, inputs)
        later = []
        for variable, flow in zip(body.invars, inputs, strict=True):
            alike = [_type_of(output) == _type_of(variable) for output in body.outvars]
            later.append(joined([flow, *itertools.compress(outputs, alike)]))
        if later == inputs:
            return outputs
        inputs = later


def _type_of(atom: core.Var | core.Literal) -> tuple[object, object]:
    return getattr(atom.aval, "shape", None), getattr(atom.aval, "dtype", None)


def _through_primitive(name: str, operands: list[Flow], gives_floats: bool) -> Flow:
    flow = joined(operands)
    is_maximum = any(operand.is_maximum for operand in operands)
    if name == "is_finite" or (name == "stop_gradient" and is_maximum):
        # A softmax subtracts its largest logit under stop_gradient, and that shift changes nothing.
        return Flow(breaks=flow.breaks)
    if not flow.smooth:
        return flow
    broken = flow.breaks | {_PLAIN_NAMES.get(name, name)}
    if name in _FLAT or not gives_floats:
        return Flow(breaks=broken)
    if name == "rem":
        return Flow(smooth=True, breaks=broken)
    return Flow(True, flow.breaks, is_maximum=name == "reduce_max" or (is_maximum and name in _KEEP_A_MAXIMUM))


def _is_float(dtype: jax.typing.DTypeLike) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))
