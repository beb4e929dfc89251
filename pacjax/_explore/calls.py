"""Call the methods of any agent for one run, and refuse what would be misread. Errors name the agent and the method."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from pacjax._base.checks import Numbers, is_key
from pacjax._base.functions import Pure, as_parameters, overrides
from pacjax._explore.protocol import AbstractAgent, settings_of, with_settings

_HOOKS = "start_episode", "end_episode"


class Caller(eqx.Module):
    """An agent as a watched function, so that a warm call need only trace its methods to see that they are the same.

    Attributes:
        settings: the fields that are data to the compiled loop.
        hooks: those that the agent defines.
    """

    function: Pure
    settings: dict[str, Numbers]
    name: str = eqx.field(static=True)
    hooks: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, agent: AbstractAgent, *, floats_are_data: bool) -> Self:
        """If Python floats are data, another value of one compiles nothing, but the agent cannot branch on it."""
        settings = settings_of(agent)
        data = {name: value for name, value in settings.items() if eqx.is_array(value)}
        if floats_are_data:
            data |= {name: jax.device_put(value) for name, value in settings.items() if name not in data}
        return cls(
            function=Pure("agent", _Methods(agent)),
            settings=data,
            name=type(agent).__name__,
            hooks=tuple(hook for hook in _HOOKS if overrides(agent, AbstractAgent, hook)),
        )

    def __call__(self, method: str, *arguments: PyTree, **offered: PyTree) -> PyTree:
        """The method's result, with arrays for its numbers. It is passed those of the keywords that it takes."""
        try:
            return self.function(method, self.settings, arguments, offered)
        except Exception as error:
            error.add_note(f"This was raised in {self.name}.{method}.")
            if isinstance(error, TypeError) and "list" in str(error):
                _note_lists(error, self.function.value.agent)
            raise


def _note_lists(error: Exception, agent: AbstractAgent) -> None:
    """The built-in agents sweep a list, but one of a user's may hold anything, such as the sizes of layers."""
    for field in dataclasses.fields(agent):
        if isinstance(getattr(agent, field.name), list):
            error.add_note(f"Its {field.name} is a list. To sweep it, pass an array, as jnp.array([...]).")


class _Methods(eqx.Module):
    agent: AbstractAgent

    def __call__(self, method: str, settings: dict[str, Array], arguments: tuple, offered: dict[str, PyTree]) -> PyTree:
        bound = getattr(with_settings(self.agent, settings), method)
        taken = _taken(bound, offered, all_if_open=method == "init")
        return as_parameters(bound(*arguments, **{name: offered[name] for name in taken}), "The result")


def _taken(method: Callable[..., Any], offered: Collection[str], *, all_if_open: bool) -> Collection[str]:
    parameters = inspect.signature(method).parameters
    if all_if_open and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return offered
    return [name for name in offered if name in parameters]


@dataclasses.dataclass(frozen=True)
class Form:
    """A pytree without the values of its arrays, which lets a loop carry it as a list of plain ones.

    Attributes:
        leaves: the shape and type of each array, and any other leaf as it is.
        generators: for each leaf that is a random key, its kind.
    """

    structure: Any
    leaves: tuple[Any, ...]
    generators: tuple[Any, ...]

    @classmethod
    def of(cls, tree: PyTree) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf for leaf in leaves]
        generators = [jax.random.key_impl(leaf) if is_key(leaf) else None for leaf in leaves]
        return cls(structure, tuple(shapes), tuple(generators))

    def packed(self, tree: PyTree) -> list[Array]:
        """The arrays of a pytree of this form, in its types."""
        pairs = zip(jax.tree.leaves(tree), self.leaves, strict=True)
        arrays = [(leaf, like) for leaf, like in pairs if _is_shape(like)]
        return [jax.random.key_data(leaf) if is_key(leaf) else jnp.asarray(leaf, like.dtype) for leaf, like in arrays]

    def unpacked(self, arrays: list[Array]) -> PyTree:
        left = iter(arrays)

        def leaf(like: Any, generator: Any) -> Any:
            if not _is_shape(like):
                return like
            return next(left) if generator is None else jax.random.wrap_key_data(next(left), impl=generator)

        return self.structure.unflatten(map(leaf, self.leaves, self.generators))

    def zeros(self) -> PyTree:
        """For a form that holds no keys."""
        return self.unpacked(
            [jax.device_put(np.zeros(like.shape, like.dtype)) for like in self.leaves if _is_shape(like)]
        )


def widened(first: PyTree, later: PyTree, culprit: str) -> PyTree:
    """The state `first`, in types that hold `later` too. `culprit` is the method that made `later` of it."""
    if later is None and first is not None:
        raise TypeError(f"{culprit} returned None. It must return the new state.")
    before = jax.tree.structure(first)
    after = jax.tree.structure(later)
    if before != after:
        raise ValueError(f"{culprit} changed the structure of the state, from {before} to {after}.")

    def widen(path: tuple[Any, ...], old: Any, new: Any) -> Any:
        if not (eqx.is_array(old) or eqx.is_array(new)):
            return old
        place = f"state{jax.tree_util.keystr(path)}"
        if not (eqx.is_array(old) and eqx.is_array(new)) or ((is_key(old) or is_key(new)) and old.dtype != new.dtype):
            raise TypeError(f"{culprit} changed the type of {place}, from {_kind(old)} to {_kind(new)}.")
        if old.shape != new.shape:
            raise ValueError(f"{culprit} changed the shape of {place}, from {old.shape} to {new.shape}.")
        return old if is_key(old) else jnp.asarray(old, jnp.result_type(old, new))

    return jax.tree.map_with_path(widen, first, later)


def _is_shape(leaf: object) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


def _kind(leaf: Any) -> str:
    return str(leaf.dtype) if eqx.is_array(leaf) else type(leaf).__name__
