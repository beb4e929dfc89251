"""`compiled`: a `jit` whose results depend on what users' functions compute now, never on an earlier call.

`jax.jit` knows a function by its Python object. So it misses a changed global, and compiles each new lambda. Here a
program is known by its trace, and the arrays that it closes over are its arguments. There are two caches:

- `_traces` saves tracing the whole call. An entry lists the calls that were made of users' functions, and is used
  only if each, traced again, is as it was. With no users' code there is nothing to check.
- `_programs` saves compiling. Its keys are the fingerprints of whole traces.
"""

import collections
import contextvars
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_context, eval_jaxpr
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, PyTree

from pacjax._base import advice, jaxprs
from pacjax._base.chance import without_outside_chance
from pacjax._base.checks import is_traced
from pacjax._base.functions import Code, Pure, Watch, current_watch, watching
from pacjax._base.splitting import Body, Layout, Parts, is_ours, split

P = ParamSpec("P")
T = TypeVar("T")


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function of pytrees. Their arrays are traced, and their other leaves are static.

    `jax.disable_jit` is set aside: a program is known by its trace, so users' functions never see values.
    """

    @functools.wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        parts = split((arguments, keywords))
        with jax.disable_jit(False):
            return prepare(function, parts).run(parts)

    return run


def one_call(verb: Callable[P, T]) -> Callable[P, T]:
    """Mark a verb that makes many compiled calls. Users' code cannot change between them, so it is checked once."""

    @functools.wraps(verb)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        if _remembered.get() is not None:
            return verb(*arguments, **keywords)
        token = _remembered.set({})
        try:
            with jax.disable_jit(False):
                return verb(*arguments, **keywords)
        except (TypeError, ValueError, IndexError) as error:
            advice.explain_verb(error, verb, arguments, keywords)
            advice.drop_footer(error)
            raise
        finally:
            _remembered.reset(token)

    return run


class _Call(NamedTuple):
    """One call of a user's function, without its values."""

    slot: int
    """The function's place among those in the arguments."""
    layout: Layout
    shapes: tuple[jax.ShapeDtypeStruct, ...]
    """Of the function's own arrays, and then of its arguments."""


class _Noted(NamedTuple):
    """A call as it is made. It keeps no traced value, which JAX would take for a leak."""

    code: Code
    is_ours: bool
    takes_functions: bool
    layout: Layout
    shapes: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, function: Pure, arguments: tuple[PyTree, ...]) -> "_Noted":
        parts = split((jax.tree.leaves(function.arrays), arguments))
        shapes = tuple(map(_shape_of, parts.arrays))
        return cls(function.code, is_ours(function.value), bool(parts.bodies), parts.layout, shapes)


class _Computation(NamedTuple):
    """What a call of a user's function does."""

    program: Hashable
    result: Layout
    has_own_derivative: bool


class Trace(NamedTuple):
    """A function, traced for arguments of one layout and shape."""

    jaxpr: jaxprs.AnyJaxpr
    program: Any
    """Jitted, from the constants and the arguments' arrays to the result's arrays."""
    constants: list[Any]
    layout: Layout
    bodies: list[Body | int]
    """The functions in the result. One that came from the arguments is given by its slot."""
    calls: dict[_Call, _Computation] | None
    """What each call of a user's function computed; `None` if that does not tell whether the trace still holds."""

    def run(self, arguments: Parts) -> PyTree:
        arrays = self.program(self.constants, arguments.arrays) if self.jaxpr.out_avals else []
        return self.result(arrays, arguments)

    def result(self, arrays: Sequence[object], arguments: Parts) -> PyTree:
        bodies = [arguments.bodies[body] if isinstance(body, int) else body for body in self.bodies]
        return self.layout.filled(arrays, bodies)


def prepare(function: Callable[..., Any], parts: Parts) -> Trace:
    """The trace of a function, for its positional and keyword arguments as a pair, once `split`."""
    shapes = tuple([getattr(array, "aval", None) or jax.typeof(array) for array in parts.arrays])
    origins = tuple(body.origin for body in parts.bodies)
    # One function may fill several slots, and its calls are then checked in only one of them.
    slots = _slots(parts.bodies)
    sharing = tuple(slots[id(body.code)] for body in parts.bodies)
    key = (function, parts.layout, shapes, origins, sharing, _settings())
    if not parts.is_opaque or is_traced(parts.arrays):
        return _current(function, parts, key)
    return _once_a_verb(key, parts.bodies, lambda: _current(function, parts, key))


def _slots(bodies: list[Body]) -> dict[int, int]:
    """Each function's place among those in the arguments, by the identity of its code."""
    return {id(body.code): slot for slot, body in enumerate(bodies)}


class _Remembered(NamedTuple):
    value: Any
    bodies: list[Body]
    """Kept so that their identities are not reused."""


def _once_a_verb(key: Hashable, bodies: list[Body], compute: Callable[[], T]) -> T:
    """Within `one_call`, what was computed before for this key and these very functions."""
    remembered = _remembered.get()
    # Inside another trace the calls must be made again, for that trace to learn of them.
    if remembered is None or current_watch.get() is not None:
        return compute()
    own_key = (key, tuple(id(body.code) for body in bodies))
    if own_key not in remembered:
        remembered[own_key] = _Remembered(compute(), bodies)
    return remembered[own_key].value


def _current(function: Callable[..., Any], parts: Parts, key: Hashable) -> Trace:
    known = _traces.get(key)
    if known is not None and _still_holds(known, parts.bodies):
        return known
    trace = _trace(function, parts)
    if trace.calls is not None:
        _traces.put(key, trace)
    return trace


def _still_holds(trace: Trace, bodies: list[Body]) -> bool:
    # In order, and no further than the first change, since later calls had arguments that the earlier ones made.
    return all(_computation(call, bodies) == before for call, before in (trace.calls or {}).items())


def _trace(function: Callable[..., Any], parts: Parts) -> Trace:
    results: list[Parts] = []

    def flat(arrays: list[Array]) -> list[Array]:
        arguments, keywords = parts.layout.filled(arrays, parts.bodies)
        run = functools.partial(function, *arguments, **keywords)
        result = split(_with_users_classes(run) if parts.is_opaque else run())
        results.append(result._replace(arrays=[]))
        return result.arrays

    outer = current_watch.get()
    users_promotion = outer.rank_promotion if outer else jax.numpy_rank_promotion.value
    noted: list[_Noted] = []

    def note(called: Pure, arguments: tuple[PyTree, ...]) -> None:
        noted.append(_Noted.of(called, arguments))
        if outer:
            outer.note(called, arguments)

    watch = Watch(users_promotion, note)
    with watching(watch), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        jaxpr = jax.make_jaxpr(flat)(parts.arrays)

    (result,) = results
    slots = _slots(parts.bodies)
    bodies = [_slot_or_itself(body, slots, parts.bodies) for body in result.bodies]
    keeps_users_code = any(isinstance(body, Body) and id(body.code) in slots for body in bodies)
    name = getattr(function, "__name__", "function")
    if not (parts.bodies or parts.is_opaque or is_traced(jaxpr.consts)):
        return Trace(jaxpr, _with_constants(jaxpr, name), [], result.layout, bodies, {})

    # A fingerprint cannot see a user's derivative rule, which matters if the caller may differentiate.
    may_share = not (is_traced((parts.arrays, jaxpr.consts)) and jaxprs.has_own_derivative(jaxpr))
    program = _shared(jaxpr, name) if may_share else _lifted(jaxpr, name)
    constants = [_snapshot(constant) for constant in jaxpr.consts if constant.size]
    calls = None
    if not (parts.is_opaque or keeps_users_code or is_traced(constants)):
        calls = _computations(noted, slots, parts.bodies)
    return Trace(jaxpr, program, constants, result.layout, bodies, calls)


def _with_users_classes(run: Callable[[], T]) -> T:
    """Their methods are called from many places, so what `Pure` does for one call is done here for the whole trace."""
    try:
        return without_outside_chance(run, "A method of your class", run)
    except Exception as error:
        advice.explain_tracing(error)
        raise


def _slot_or_itself(body: Body, slots: dict[int, int], given: list[Body]) -> Body | int:
    slot = slots.get(id(body.code))
    if slot is not None and body.structure == given[slot].structure:
        return slot
    return body


def _snapshot(constant: Any) -> Any:
    """NumPy's arrays can change in place."""
    return constant if isinstance(constant, jax.Array) else np.array(constant)


def _computations(noted: list[_Noted], slots: dict[int, int], bodies: list[Body]) -> dict[_Call, _Computation] | None:
    """What each distinct call computed, in their order; `None` if some call cannot be made again."""
    calls = {}
    for made in noted:
        slot = slots.get(id(made.code))
        if slot is None and made.is_ours:
            continue
        if slot is None or made.takes_functions:
            return None
        call = _Call(slot, made.layout, made.shapes)
        if call not in calls:
            calls[call] = _computation(call, bodies)
    # The trace may have used up such a rule, and the call does not show whether it has changed.
    return None if any(computation.has_own_derivative for computation in calls.values()) else calls


def _shape_of(array: Any) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(array)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def _computation(call: _Call, bodies: list[Body]) -> _Computation:
    """What one call of a user's function does now."""
    body = bodies[call.slot]
    return _once_a_verb((call.layout, call.shapes, _settings()), [body], lambda: _trace_call(call, body))


def _trace_call(call: _Call, body: Body) -> _Computation:
    layouts = []

    def flat(arrays: tuple[Array, ...]) -> list[Array]:
        own, arguments = call.layout.filled(arrays, [])
        function = body.filled(own)
        result = split(function(*arguments))
        layouts.append(result.layout)
        return result.arrays

    with jax.numpy_dtype_promotion("standard"):
        jaxpr = jax.make_jaxpr(flat)(call.shapes)
    return _Computation(jaxprs.describe(jaxpr), layouts[0], jaxprs.has_own_derivative(jaxpr))


def _with_constants(jaxpr: jaxprs.AnyJaxpr, name: str) -> Any:
    """A program that keeps its constants. They are our own, and the compiler can fold them."""
    evaluate = jaxpr_as_fun(jaxpr)

    def program(constants: list[Array], arrays: list[Array]) -> list[Array]:
        return evaluate(*arrays)

    program.__name__ = name
    return jax.jit(program)


def _lifted(jaxpr: jaxprs.AnyJaxpr, name: str) -> Any:
    """A program that takes its constants as arguments, except for empty ones."""
    body = jaxpr.jaxpr
    blanks = [None if constant.size else _shape_of(constant) for constant in jaxpr.consts]

    def program(constants: list[Array], arrays: list[Array]) -> list[Array]:
        given = iter(constants)
        filled = [next(given) if blank is None else jnp.zeros(blank.shape, blank.dtype) for blank in blanks]
        return eval_jaxpr(body, filled, *arrays)

    program.__name__ = name
    return jax.jit(program)


def _shared(jaxpr: jaxprs.AnyJaxpr, name: str) -> Any:
    """The program of an earlier trace that was the same, if there is one."""
    key = (jaxprs.fingerprint(jaxpr), _settings())
    program = _programs.get(key)
    if program is None:
        program = _lifted(jaxpr, name)
        _programs.put(key, program)
    return program


@jax.tree_util.register_static
class _Token:
    """Equal only to itself."""


_token = jax.jit(_Token)


def _settings() -> _Token:
    """A token that changes whenever `jax.jit` would trace anew: with JAX's settings, and on `jax.clear_caches`."""
    with eval_context():  # so that it leaves no mark in a trace that is under way
        return _token()


class Recent(Generic[T]):
    """A cache that forgets what was used longest ago."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.entries = collections.OrderedDict[Hashable, T]()
        self.lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self.lock:
            value = self.entries.pop(key, None)
            if value is not None:
                self.entries[key] = value
            return value

    def put(self, key: Hashable, value: T) -> None:
        with self.lock:
            self.entries[key] = value
            if len(self.entries) > self.capacity:
                self.entries.popitem(last=False)


_traces = Recent[Trace](1024)
_programs = Recent[Any](128)
_remembered: contextvars.ContextVar[dict[Hashable, _Remembered] | None] = contextvars.ContextVar("verb", default=None)
