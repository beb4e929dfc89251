"""Read traced programs: what they contain, and whether two of them compute the same."""

import dataclasses
import functools
import hashlib
import math
import sysconfig
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.core import eval_context
from jax.extend.core import JaxprEqn, Literal

from pacjax._base.checks import is_key, is_traced

T = TypeVar("T")

AnyJaxpr: TypeAlias = Any
"""A `Jaxpr` or a `ClosedJaxpr`, which newer releases of JAX merge."""

_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_LIBRARIES = (sysconfig.get_path("purelib"), str(Path(jax.__file__).parent), str(Path(__file__).parents[1]))
_OUR_ERRORS = "pacjax._base.checks"
_GUESSED_TURNS = 16
_LOOKUP_OPERATIONS = 4
_CALLBACK_OPERATIONS = 2**18
_SLOW_OPERATIONS = dict.fromkeys(["exp", "log", "log1p", "pow", "sin", "cos", "tanh", "erf_inv", "sort"], 16) | (
    dict.fromkeys(["random_bits", "random_split", "random_fold_in", "threefry2x32", "lgamma"], 128)
)
_READ_UP_TO = 4096
"""A larger array on a device is known by its identity, since it cannot change and is costly to read."""


def _is_program(value: object) -> bool:
    return hasattr(value, "eqns")


def programs_in(jaxpr: AnyJaxpr) -> Iterator[AnyJaxpr]:
    """A program and all those inside it."""
    yield jaxpr
    for equation in jaxpr.eqns:
        for parameter in jax.tree.leaves(equation.params):
            if _is_program(parameter):
                yield from programs_in(parameter)


def equations_in(jaxpr: AnyJaxpr) -> Iterator[JaxprEqn]:
    for program in programs_in(jaxpr):
        yield from program.eqns


def constants_in(jaxpr: AnyJaxpr) -> Iterator[Any]:
    """The arrays that a program holds, at any depth."""
    for program in programs_in(jaxpr):
        yield from getattr(program, "consts", ())
        for equation in program.eqns:
            yield from (operand.val for operand in equation.invars if isinstance(operand, Literal))


def _remembered(read: Callable[[AnyJaxpr], T]) -> Callable[[AnyJaxpr], T]:
    """A program never changes, and that of a jitted function is the same object in every trace that calls it."""
    known = weakref.WeakKeyDictionary[AnyJaxpr, T]()

    @functools.wraps(read)
    def recall(jaxpr: AnyJaxpr) -> T:
        if jaxpr not in known:
            known[jaxpr] = read(jaxpr)
        return known[jaxpr]

    return recall


@_remembered
def primitives_in(jaxpr: AnyJaxpr) -> frozenset[object]:
    return frozenset(equation.primitive for equation in equations_in(jaxpr))


@_remembered
def has_own_derivative(jaxpr: AnyJaxpr) -> bool:
    """Whether the user wrote a derivative rule for part of it. JAX traces such a rule only once it is needed."""
    for equation in jaxpr.eqns:
        if any(has_own_derivative(part) for part in jax.tree.leaves(equation.params) if _is_program(part)):
            return True
        if _DERIVATIVE_RULES & equation.params.keys():
            source = equation.params["call_jaxpr"].jaxpr.debug_info.func_filename
            if not (source or "").startswith(_LIBRARIES):
                return True
    return False


def asks_the_host(jaxpr: AnyJaxpr) -> bool:
    """Whether a result comes from a user's Python callback. Those that only raise errors do not count."""
    return any(callback.outvars and not _only_raises(callback) for callback in users_callbacks(jaxpr))


def users_callbacks(jaxpr: AnyJaxpr) -> list[JaxprEqn]:
    """Its calls of Python, except for those that raise our own errors."""
    callbacks = [part for part in equations_in(jaxpr) if part.primitive.name in ("pure_callback", "io_callback")]
    return [callback for callback in callbacks if _home(callback) != _OUR_ERRORS]


def _only_raises(callback: JaxprEqn) -> bool:
    return _home(callback) in (_OUR_ERRORS, "equinox._errors")


def _home(callback: JaxprEqn) -> str | None:
    function = getattr(callback.params.get("callback"), "callback_func", None)
    return getattr(function, "__module__", None)


def operations(jaxpr: AnyJaxpr) -> int:
    """Roughly how many operations on one number a program makes."""
    return sum(map(_operations, jaxpr.eqns))


def _operations(equation: JaxprEqn) -> int:
    name = equation.primitive.name
    if name.endswith("callback"):
        return 0 if _only_raises(equation) else _CALLBACK_OPERATIONS
    inner = sum(operations(part) for part in jax.tree.leaves(equation.params) if _is_program(part))
    if inner:
        turns = _GUESSED_TURNS if name == "while" else equation.params.get("length", 1)
        return turns * inner
    if name in ("gather", "dynamic_slice", "slice"):  # They read only what they return.
        return _LOOKUP_OPERATIONS * _size(equation.outvars[0])
    sizes = [_size(variable) for variable in (*equation.invars, *equation.outvars)]
    if name in ("dot_general", "conv_general_dilated"):
        # Each of a product's three dimensions is in two of its three arrays.
        return max(*sizes, math.isqrt(math.prod(sizes)))
    return max(sizes, default=0) * _SLOW_OPERATIONS.get(name, 1)


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def array_bytes(array: Any) -> bytes:
    if is_key(array):
        with eval_context():  # A trace that is under way would take this operation for its own.
            array = jax.random.key_data(array)
    return np.asarray(array).tobytes()


@_remembered
def fingerprint(jaxpr: AnyJaxpr) -> Hashable:
    """A value that is equal for two programs only if they compute the same from the same inputs and constants."""
    program = getattr(jaxpr, "jaxpr", jaxpr)
    numbers: dict[object, int] = {}

    def define(variable: Any) -> Hashable:
        numbers[variable] = len(numbers)
        return variable.aval

    def use(operand: Any) -> Hashable:
        if isinstance(operand, Literal):
            return operand.aval, array_bytes(operand.val)
        return numbers[operand]

    lines: list[Hashable] = [tuple(map(define, [*program.constvars, *program.invars]))]
    for equation in program.eqns:
        operands = tuple(map(use, equation.invars))
        results = tuple(map(define, equation.outvars))
        lines.append((equation.primitive, operands, results, _parameters(equation)))
    lines.append(tuple(map(use, program.outvars)))
    return tuple(lines)


def _parameters(equation: JaxprEqn) -> Hashable:
    # Rules are new objects in each trace. One for vmap must agree with the program that it stands beside, and
    # `has_own_derivative` tells of those for derivatives.
    ignored = {"rule"} if equation.primitive.name == "custom_vmap_call" else _DERIVATIVE_RULES
    return tuple((name, describe(value)) for name, value in equation.params.items() if name not in ignored)


def describe(value: Any, depth: int = 8) -> object:
    """A value that is equal for two objects only if they behave alike. A function is its code and its closure."""
    if value is None or isinstance(value, bool | int | str):
        return type(value), value
    if _is_program(value):
        return fingerprint(value), tuple(map(describe, getattr(value, "consts", ())))
    if isinstance(value, jax.Array) and (is_traced(value) or value.size > _READ_UP_TO):
        return _Identical(value)
    if isinstance(value, float):
        return value.hex()
    if eqx.is_array(value):
        return jax.typeof(value), hashlib.sha256(array_bytes(value)).digest()
    parts = _parts(value)
    if parts is not None and depth:  # closures can be cyclic
        return type(value), *(describe(part, depth - 1) for part in parts)
    try:
        hash(value)
    except TypeError:
        return _Identical(value)
    return value


def _parts(value: Any) -> tuple[object, ...] | None:
    """What an immutable object is made of. Callbacks are built from such objects anew in each trace."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, types.FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        keywords = tuple((value.__kwdefaults__ or {}).items())
        return value.__code__, id(value.__globals__), value.__defaults__, keywords, *captured
    if isinstance(value, functools.partial):
        return value.func, value.args, tuple(value.keywords.items())
    if dataclasses.is_dataclass(type(value)) and value.__dataclass_params__.frozen:
        return tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    return None


class _Identical:
    """Equal only to a wrapper of the very same object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identical) and other.value is self.value
