"""Refuse chance that does not come from a function's arguments. A trace would keep one draw of it, as a constant."""

import dis
import functools
import itertools
import os
import pickle
import random
import sys
import sysconfig
import time
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pacjax._base import jaxprs
from pacjax._base.advice import place_of
from pacjax._base.checks import is_key
from pacjax._base.programs import traced, variables_among

T = TypeVar("T")

_LIBRARIES = (
    sysconfig.get_path("purelib"),
    sysconfig.get_path("stdlib"),
    str(Path(jax.__file__).parent),
    f"{Path(__file__).parents[1]}{os.sep}",
)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MAKERS = {"default_rng", "RandomState", "Random", "SystemRandom"}
_KEY_OPERATIONS = {f"random_{name}" for name in ("seed", "wrap", "unwrap", "split", "fold_in", "clone")}
_PLAIN = (jax.Array, np.ndarray, int, float, str, type(None))
_MOST_REACHED = 256
_MOST_ENTRIES = 32
_TRIES = 16
"""Two draws of a count or a flag are often equal."""
_PAUSE = 0.02

_OUTSIDE = (
    "{name} draws random numbers from NumPy or Python. JAX traces it, so each would be one constant in all steps and "
    "scenarios. Draw from what it is given: from u, as pj.inverse_cdf.poisson(u, 6.0), or from a key with "
    "jax.random. Draw what should stay fixed outside the function."
)
_FIXED_KEY = (
    "{name} ignores u, and draws from a JAX key that never changes, so all steps and scenarios would get the same "
    'draw. Pass noise="key", and use its last argument as the key. Draw what should stay fixed outside the function.'
)


class _Sources(NamedTuple):
    """What a function can reach that might give it chance."""

    generators: list[Any]
    jitted: list[Any]
    makes_generator: bool
    has_key: bool


def without_outside_chance(run: Callable[[], T], name: str, owner: object) -> T:
    """`run()`, which traces the code in `owner`, unless that draws from NumPy's or Python's generators."""
    sources = _sources(owner)
    before = _states(sources)
    result = run()
    has_drawn = _states(sources) != before and _draws_again(run, sources)
    if has_drawn or (sources.makes_generator and _varies(run)):
        raise ValueError(_OUTSIDE.format(name=name + place_of(owner)))
    return result


def refuse_fixed_key(name: str, function: Callable[..., PyTree], arguments: tuple[PyTree, ...]) -> None:
    """Refuse a function that ignores its last argument, the noise, and draws from a constant key instead."""
    if not _sources(function).has_key:
        return
    given, rest = eqx.partition(arguments, eqx.is_array)
    program, _ = traced(lambda arrays: _arrays_in(function(*eqx.combine(arrays, rest))), given)
    program = program.pruned()
    read = variables_among([*(operand for equation in program.eqns for operand in equation.invars), *program.outputs])
    if program.inputs[-1] in read:
        return
    varying = program.reached_from(program.inputs)
    for equation in program.eqns:
        keys = list(filter(_holds_key, variables_among(equation.invars)))
        inside = jaxprs.equations_in(program._replace(eqns=[equation]))
        if keys and varying.isdisjoint(keys) and any(_is_draw(each.primitive.name) for each in inside):
            raise ValueError(_FIXED_KEY.format(name=name + place_of(function)))


def _is_draw(operation: str) -> bool:
    return operation.startswith("random_") and operation not in _KEY_OPERATIONS


def _holds_key(variable: Any) -> bool:
    return jnp.issubdtype(variable.aval.dtype, jax.dtypes.prng_key)


def _arrays_in(tree: PyTree) -> list[object]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array | np.ndarray | int | float)]


def _states(sources: _Sources) -> tuple[object, ...]:
    """Python's own generator counts only if the function reaches it, since type checkers draw from it too."""
    return _state_of(np.random), *map(_state_of, sources.generators)


def _state_of(generator: Any) -> object:
    """NumPy's states hold arrays, so they are compared as bytes."""
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps(generator.get_state(legacy=False))


def _draws_again(run: Callable[[], object], sources: _Sources) -> bool:
    """Whether the function draws at each call. It might have filled a cache, or another thread might have drawn."""
    before = _states(sources)
    started = time.perf_counter()
    _forget_traces(sources)
    run()
    _forget_traces(sources)
    after = _states(sources)
    if after == before:
        return False
    time.sleep(_PAUSE + 2 * (time.perf_counter() - started))
    return _states(sources) == after


def _forget_traces(sources: _Sources) -> None:
    for function in sources.jitted:
        function.clear_cache()


def _varies(run: Callable[[], object]) -> bool:
    """Whether its traces differ."""

    def computation() -> object:
        return jaxprs.describe(jax.make_jaxpr(lambda: _arrays_in(run()))())

    first = computation()
    return any(computation() != first for _ in range(_TRIES))


def _sources(owner: object) -> _Sources:
    while type(owner) is types.FunctionType and hasattr(owner, "__wrapped__"):  # A decorator's own draws do not count.
        owner = vars(owner)["__wrapped__"]
    reached = {id(owner): owner}
    waiting = [owner]
    names = set[str]()
    makes_generator = False
    for thing in waiting:
        if type(thing) is types.FunctionType and (thing is owner or _is_users(thing.__code__.co_filename)):
            names |= _names_in(thing.__code__)
            makes_generator |= _makes_generator(thing.__code__)
            parts = _read_by(thing)
        else:
            parts = _held_by(thing, names)
        for part in parts:
            if id(part) not in reached and len(reached) < _MOST_REACHED and _may_matter(part):
                reached[id(part)] = part
                waiting.append(part)
    generators = [thing for thing in waiting if thing is random or issubclass(type(thing), _GENERATORS)]
    return _Sources(
        generators=[each for each in generators if not isinstance(each, random.SystemRandom)],
        jitted=[thing for thing in waiting if hasattr(type(thing), "clear_cache") and hasattr(type(thing), "lower")],
        makes_generator=makes_generator,
        has_key="PRNGKey" in names or {"random", "key"} <= names or any(map(_could_be_key, waiting)),
    )


def _may_matter(thing: object) -> bool:
    return not isinstance(thing, _PLAIN) or _could_be_key(thing)


def _could_be_key(thing: object) -> bool:
    return isinstance(thing, jax.Array) and (is_key(thing) or (thing.shape == (2,) and thing.dtype == np.uint32))


def _is_users(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES)


def _read_by(function: types.FunctionType) -> Iterable[object]:
    """Its globals, the variables that it closes over, and its defaults."""
    yield from (function.__globals__.get(name) for name in _names_in(function.__code__))
    yield from (cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType())
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()


def _held_by(thing: Any, names: set[str]) -> Iterable[object]:
    """What an object holds, found without running any of its code. Of a module, only what has one of these names."""
    kind = type(thing)
    if issubclass(kind, tuple | list):
        return thing[:_MOST_ENTRIES]
    if issubclass(kind, dict):
        return list(itertools.islice(thing.values(), _MOST_ENTRIES))
    if kind is functools.partial:
        return thing.func, thing.args, thing.keywords
    if kind is types.MethodType:
        return thing.__self__, thing.__func__
    if kind is types.BuiltinMethodType:  # such as rng.normal
        return (thing.__self__,)
    if issubclass(kind, (type, jax.Array, *_GENERATORS)):
        return ()
    try:
        fields = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return ()
    if issubclass(kind, types.ModuleType):
        return [fields.get(name) for name in names] if _is_users(fields.get("__file__")) else ()
    return [*itertools.islice(fields.values(), _MOST_ENTRIES), *_methods_of(kind)]


def _methods_of(kind: type) -> list[object]:
    """With the other attributes of the user's own classes."""
    classes = filter(_is_users_class, kind.__mro__)
    members = [member for base in classes for member in vars(base).items()]
    return [member for name, member in members if name == "__call__" or not name.startswith("__")]


@functools.lru_cache(maxsize=1024)
def _is_users_class(kind: type) -> bool:
    return _is_users(getattr(sys.modules.get(kind.__module__), "__file__", None)) or kind.__module__ == "__main__"


def _codes_in(code: types.CodeType) -> list[types.CodeType]:
    """A function's code, and that of the functions written inside it."""
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [code, *itertools.chain.from_iterable(map(_codes_in, inner))]


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> frozenset[str]:
    return frozenset(name for each in _codes_in(code) for name in each.co_names)


@functools.lru_cache(maxsize=1024)
def _makes_generator(code: types.CodeType) -> bool:
    """Whether it has a call such as `default_rng()`, without a seed."""
    if _MAKERS.isdisjoint(_names_in(code)):
        return False
    everything = itertools.chain.from_iterable(map(dis.get_instructions, _codes_in(code)))
    steps = [step for step in everything if step.opname not in ("PUSH_NULL", "PRECALL")]
    called = [load.argval for load, then in itertools.pairwise(steps) if then.opname == "CALL" and then.arg == 0]
    return any(name in _MAKERS for name in called if isinstance(name, str))
