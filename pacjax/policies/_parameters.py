"""Find the few numbers in which the policies of a batch differ, and what the user calls them."""

import dis
import functools
import inspect
import math
import re
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pacjax._base.checks import Numbers, is_traced, namespace, real_dtype
from pacjax._base.functions import replaced
from pacjax.policies._belief import AlphaVectors
from pacjax.policies._combined import Mixture, NonStationary, OneOf
from pacjax.policies._controller import Controller
from pacjax.policies._functions import Categorical, Function, Recurrent
from pacjax.policies._interface import AbstractPolicy, Shared, is_shared
from pacjax.policies._order import KeyOrder
from pacjax.policies._profile import Profile
from pacjax.policies._tables import Deterministic, Softmax, Tabular

FEW = 8
"""The most numbers that make a name."""
_MOST_SCALARS = 64
_HOLDER = re.compile(r"^(\.(params|keywords)(?=\.))?\.")
"""How a path starts. Flax and `Partial` keep all their arrays under one name, which tells none from another."""


class Parameter(NamedTuple):
    """One of a batch's arrays, with a label for each number that a policy has in it."""

    array: Numbers
    ndim: int
    """The axes that follow the batch's."""
    labels: tuple[str, ...]
    texts: tuple[str, ...] = ()
    """If there are any, the numbers are places among them."""


@functools.singledispatch
def parameters_of(policies: AbstractPolicy) -> list[Parameter]:
    """The arrays that name a batch's policies, which may be none. In a user's own class they are its fields."""
    return _labelled(_few(_arrays(policies), len(policies.batch_shape)), len(policies.batch_shape))


@parameters_of.register(Tabular | Deterministic | Softmax | Controller | AlphaVectors | NonStationary)
def _of_tables(policies: AbstractPolicy) -> list[Parameter]:
    return []


@parameters_of.register(Function)
def _of_function(policies: Function) -> list[Parameter]:
    batch_ndim = len(policies.batch_shape)
    arrays = _arrays(policies.held.arrays) + _arrays(policies.parameters, _argument(policies), policies.order)
    parameters = _labelled(_few(arrays, batch_ndim), batch_ndim)
    if len(policies.labels) != sum(len(parameter.labels) for parameter in parameters):
        return parameters
    given = iter(policies.labels)
    return [each._replace(labels=tuple(next(given) or label for label in each.labels)) for each in parameters]


@parameters_of.register(Categorical)
def _of_categorical(policies: Categorical) -> list[Parameter]:
    return parameters_of(policies.logits)


@parameters_of.register(Recurrent)
def _of_recurrent(policies: Recurrent) -> list[Parameter]:
    return parameters_of(policies.cell)


@parameters_of.register(Mixture)
def _of_mixture(policies: Mixture) -> list[Parameter]:
    batch_ndim = len(policies.batch_shape)
    return _labelled(_few([_Found("weights", policies.weights)], batch_ndim), batch_ndim)


@parameters_of.register(Profile)
def _of_profile(policies: Profile) -> list[Parameter]:
    parameters = []
    for seat, batch in enumerate(policies.classes.value):
        for parameter in parameters_of(batch):
            xp = namespace(parameter.array, policies.index)
            chosen = xp.asarray(parameter.array)[xp.asarray(policies.index)[..., seat]]
            labels = tuple(f"player{seat}.{label}" for label in parameter.labels)
            parameters.append(parameter._replace(array=chosen, labels=labels))
    return parameters


@parameters_of.register(OneOf)
def _of_several_kinds(policies: OneOf) -> list[Parameter]:
    """The name of each policy's rule, and the parameters of all the rules, with NaN where a rule has no such one."""
    options = policies.options.value
    if any(option.batch_shape for option in options):
        return []
    xp = namespace(policies)
    entries: dict[str, list[Any]] = {}
    for place, option in enumerate(options):
        for parameter in parameters_of(option):
            for label, number in zip(parameter.labels, xp.asarray(parameter.array).ravel(), strict=True):
                entries.setdefault(label, [np.nan] * len(options))[place] = number
    index = xp.asarray(policies.index)
    parameters = [Parameter(xp.asarray(row, real_dtype())[index], 0, (label,)) for label, row in entries.items()]
    rules = tuple(map(_rule, options))
    if len(set(rules)) > 1:
        parameters.insert(0, Parameter(policies.index, 0, ("rule",), rules))
    return parameters


def _rule(policy: AbstractPolicy) -> str:
    function = getattr(policy, "function", policy)
    function = getattr(function, "func", function)  # of a partial
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def named_after(batch: AbstractPolicy, make: Callable[..., Any], axes: Sequence[Numbers]) -> AbstractPolicy:
    """Give the parameters that have only positions the names of the arguments of `make` that they came from.

    The batch has one axis, and `axes` hold the arguments for each of its policies.
    """
    named_axes = dict(zip(_positional_names(make), axes, strict=False))

    def axis_of(array: Numbers, entry: tuple[int, ...]) -> str | None:
        for name, axis in named_axes.items():
            if array is axis and not entry:
                return name
        for name, axis in named_axes.items():
            if not is_traced((array, axis)) and np.array_equal(np.asarray(array)[:, *entry], axis):
                return name
        return None

    def named(node: object) -> object:
        if not isinstance(node, Function) or not _has_only_positions(node):
            return node
        parameters = parameters_of(node)
        given = tuple(axis_of(each.array, entry) for each in parameters for entry in np.ndindex(each.array.shape[1:]))
        usual = [label for each in parameters for label in each.labels]
        if all(name in (None, label) for name, label in zip(given, usual, strict=True)):
            return node
        return replaced(node, labels=given)

    return jax.tree.map(named, batch, is_leaf=lambda node: isinstance(node, Function | Shared))


def without_labels(policy: AbstractPolicy) -> AbstractPolicy:
    """The policy as it was before `named_after`."""

    def unnamed(node: object) -> object:
        return replaced(node, labels=()) if isinstance(node, Function) and node.labels else node

    return jax.tree.map(unnamed, policy, is_leaf=lambda node: isinstance(node, Function | Shared))


def _has_only_positions(policy: Function) -> bool:
    parts = policy.parameters if type(policy.parameters) in (tuple, list) else [policy.parameters]
    return all(map(eqx.is_array, parts)) and not jax.tree.leaves(policy.held)


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Not all that can be called tells its arguments.
        return []
    return [each.name for each in arguments if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


class _Argument(NamedTuple):
    """What a function calls its parameters, and the variables that it unpacks them into."""

    name: str = ""
    parts: tuple[str, ...] = ()


class _Found(NamedTuple):
    name: str
    array: Numbers
    parts: tuple[str, ...] = ()
    """Names for the entries, if it is a vector that a function unpacks."""


def _arrays(tree: PyTree, argument: _Argument | None = None, order: KeyOrder | None = None) -> list[_Found]:
    """The arrays of real numbers that have batch axes, each named by its path."""
    argument = argument or _Argument()
    leaves = jax.tree.leaves_with_path(tree, is_leaf=is_shared)
    if order is not None and type(tree) is dict:
        leaves.sort(key=lambda pair: order.place(str(pair[0][0].key)))
    found = []
    for path, leaf in leaves:
        if not _is_real(leaf):
            continue
        if not path:
            found.append(_Found(argument.name, leaf, argument.parts))
        elif not isinstance(path[0], jax.tree_util.SequenceKey):
            found.append(_Found(_HOLDER.sub("", _dotted(path)), leaf))
        elif len(argument.parts) == len(tree):
            found.append(_Found(argument.parts[path[0].idx] + _dotted(path[1:]), leaf))
        else:
            found.append(_Found(argument.name + _dotted(path), leaf))
    return found


def _is_real(leaf: Any) -> bool:
    if not eqx.is_array(leaf):
        return False
    return isinstance(leaf.dtype, np.dtype) and (leaf.dtype.kind in "biuf" or leaf.dtype == jnp.bfloat16)


def _dotted(path: tuple[Any, ...]) -> str:
    def step(key: Any) -> str:
        if isinstance(key, jax.tree_util.SequenceKey):
            return str(key)
        return "." + jax.tree_util.keystr((key,), simple=True)

    return "".join(map(step, path))


def _few(arrays: list[_Found], batch_ndim: int) -> list[_Found]:
    """All the arrays if a policy has few numbers. Beside a network's weights, only the scalars say anything."""
    sizes = [math.prod(found.array.shape[batch_ndim:]) for found in arrays]
    if sum(sizes) <= FEW:
        return [found for found, size in zip(arrays, sizes, strict=True) if size]
    scalars = [found for found in arrays if found.array.ndim == batch_ndim]
    return scalars if len(scalars) <= _MOST_SCALARS else []


def _labelled(arrays: list[_Found], batch_ndim: int) -> list[Parameter]:
    parameters = []
    for name, array, parts in arrays:
        shape = array.shape[batch_ndim:]
        if not shape:
            labels = (name,)
        elif shape == (len(parts),):
            labels = parts
        else:
            labels = tuple(f"{name}{list(entry)}".replace(" ", "") for entry in np.ndindex(shape))
        parameters.append(Parameter(array, len(shape), labels))
    return parameters


def _argument(policies: Function) -> _Argument:
    if policies.parameters is None:
        return _Argument()
    function = inspect.unwrap(policies.function)
    if isinstance(function, types.FunctionType):
        return _argument_of(function.__code__)
    return _Argument(next(iter(_positional_names(function)), "parameters"))


@functools.lru_cache(256)
def _argument_of(code: types.CodeType) -> _Argument:
    """The first argument, and the variables of a statement such as `s, S = levels`.

    It reads bytecode, since a function that was typed at a prompt has no source.
    """
    if not code.co_argcount:
        return _Argument("parameters")
    name = code.co_varnames[0]
    instructions = list(dis.get_instructions(code))
    for place, instruction in enumerate(instructions):
        if instruction.opname != "UNPACK_SEQUENCE" or _variables(instructions[place - 1], "LOAD")[-1:] != (name,):
            continue
        parts: tuple[str, ...] = ()
        for store in instructions[place + 1 :]:
            stored = _variables(store, "STORE")
            parts += stored
            if not stored or len(parts) >= instruction.argval:
                break
        if len(set(parts)) == instruction.argval:
            return _Argument(name, parts)
    return _Argument(name)


def _variables(instruction: dis.Instruction, action: str) -> tuple[str, ...]:
    """The local variables that an instruction loads or stores. From Python 3.13 on, one may do two things."""
    actions = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
    if "FAST" not in instruction.opname and "DEREF" not in instruction.opname:
        return ()
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return tuple(name for name, done in zip(names, actions, strict=False) if done == action)
