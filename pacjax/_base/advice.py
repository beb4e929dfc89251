"""Make an error in a user's function end with what to do about it. Its class and its traceback stay as they are."""

import contextlib
import inspect
import os
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src import config as jax_settings
from jaxtyping import PyTree

from pacjax._base.checks import is_key

T = TypeVar("T")

_OURS = f"{Path(__file__).parents[1]}{os.sep}"
_ARRAY_LIBRARIES = tuple(str(Path(module.__file__ or "").parent) for module in (jax, np))

_TRACED = "JAX traces your function, so Python cannot read this value."
_BRANCH = (
    "Write jnp.where(test, a, b) for `if`, jnp.minimum and jnp.maximum for min and max, "
    "&, | and ~ for `and`, `or` and `not`, and jax.lax.while_loop for `while`."
)
_NUMPY = (
    "Call jnp in place of np or SciPy, index jnp.asarray(table) in place of a NumPy array, "
    "and draw from u with pj.inverse_cdf in place of np.random."
)
_INDEX = "Write jnp.asarray(values)[i] to index a list, and jax.lax.fori_loop for a loop over range(i)."
_NUMBER = "Write x.astype(int) for int(x) and x.astype(float) for float(x), and call jnp in place of math."
_SIZE = "An array's size cannot depend on it: use the largest size, and mask the rest with jnp.where."
_LOOKUP = "Put the values in an array and index that, as jnp.asarray(values)[i], in place of a dictionary or a set."

_BY_CLASS = {  # A subclass comes before its base.
    jax.errors.TracerBoolConversionError: _BRANCH,
    jax.errors.TracerArrayConversionError: _NUMPY,
    jax.errors.TracerIntegerConversionError: _INDEX,
    jax.errors.NonConcreteBooleanIndexError: _SIZE,
}
_BY_WORDS = {
    "arose with the `int`": _NUMBER,
    "arose with the `float`": _NUMBER,
    "arose with the item()": _NUMBER,
    "Shapes must be 1D sequences of concrete": _SIZE,
    "arose in the jnp.arange": _SIZE,
    "arose in jnp.arange": _SIZE,
    "Array slice indices must have static": _SIZE,
    "Slice entries must be static": _SIZE,
    "unhashable type: 'DynamicJaxprTracer'": _LOOKUP,
}
_PAST_THE_END = "out of bounds for axis"
_ROLES = {"params": "parameters", "obs": "observation"}
"""Other names under which users take an argument."""

# JAX reads the last entry for an index past the end. It has this switch for one thread only under a private name.
_checking_indices = getattr(jax_settings, "check_static_indices", lambda on: contextlib.nullcontext())


def place_of(function: object) -> str:
    """Where a function was written, in brackets, if that is known."""
    code = getattr(inspect.unwrap(function), "__code__", None)  # pyright: ignore[reportArgumentType]
    return "" if code is None else f" ({code.co_filename}, line {code.co_firstlineno})"


def explain_tracing(error: Exception) -> None:
    """Put a remedy in place of JAX's account of where a traced value came from, which tells only of our own code."""
    text = str(error)
    remedies = [remedy for kind, remedy in _BY_CLASS.items() if isinstance(error, kind)]
    remedies += [remedy for words, remedy in _BY_WORDS.items() if words in text]
    if not remedies or not isinstance(error, TypeError | IndexError) or _TRACED in text:
        return
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = [file for file in files if not file.startswith(_ARRAY_LIBRARIES)]
    if not callers[-1].startswith(_OURS):
        error.args = (f"{text.splitlines()[0]}\n{_TRACED} {remedies[0]}",)
        _end_at_caller(error)


def _end_at_caller(error: Exception) -> None:
    """Cut the frames of JAX and NumPy off the end of the traceback, so that the user's line stands by the advice."""
    if jax.config.values["jax_traceback_filtering"] == "off":
        return
    last = entry = error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_ARRAY_LIBRARIES):
            last = entry
        entry = entry.tb_next
    if last is not None:
        last.tb_next = None


def drop_footer(error: Exception) -> None:
    """Take off JAX's note on the frames that it has hidden, which would follow the advice."""
    if hasattr(error, "__notes__"):
        error.__notes__ = [note for note in error.__notes__ if "JAX_TRACEBACK_FILTERING" not in note]


def explain_verb(error: Exception, verb: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]) -> None:
    """If a verb was given arguments that it does not take, say how it is called."""
    signature = inspect.signature(verb)
    if _fits(signature, *arguments, **keywords):
        return
    positional = [name for name, each in signature.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    named = [f"{name}=" for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY]
    advice = f"Call it as {verb.__name__}({', '.join(positional + named)})."
    if "scenarios" in positional:
        advice += " A key, n and a horizon go in one argument, as pj.Scenarios(key, n, horizon)."
    _append(error, advice)


def check_order(name: str, function: Callable[..., Any], given: Mapping[str, PyTree]) -> None:
    """Refuse a function whose own names for its arguments show that it takes them in another order."""
    if not inspect.isfunction(function):
        return
    taken = function.__code__.co_varnames[: function.__code__.co_argcount]
    if len(taken) != len(given):
        return
    for own, role in zip(taken, given, strict=True):
        meant = _ROLES.get(own, own)
        # In control theory, u is the action.
        if meant != role and meant != "u" and meant in given:
            raise TypeError(
                f"{name}{place_of(function)} takes ({', '.join(taken)}), but is called with ({', '.join(given)}). "
                "Put its arguments in that order."
            )


def advised(name: str, function: Callable[..., T], arguments: tuple[PyTree, ...], roles: tuple[str, ...]) -> T:
    """Call a user's function. `roles` are the manual's names for its arguments, if it has any."""
    given = dict(zip(roles, arguments, strict=False))
    check_order(name, function, given)
    try:
        return _reading_within(given.get("u"), function, arguments)
    except Exception as error:
        explain_tracing(error)
        advice = _on_arguments(error, name, function, given) or _on_noise(error, given.get("u"))
        if advice:
            _append(error, advice)
            _end_at_caller(error)
        raise


def _reading_within(u: object, function: Callable[..., T], arguments: tuple[PyTree, ...]) -> T:
    """Call a function, but refuse an index past the end of `u`, with which two draws would be one."""
    try:
        with _checking_indices(True):
            return function(*arguments)
    except IndexError as error:
        if _PAST_THE_END not in str(error) or _failed_on(u, error):
            raise
    return function(*arguments)  # Other arrays follow JAX's rule.


def _failed_on(array: object, error: Exception) -> bool:
    """Whether the operation of JAX that raised had been given this very array."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    while array is not None and frames and frames[-1].f_code.co_filename.startswith(_ARRAY_LIBRARIES):
        if any(value is array for value in frames.pop().f_locals.values()):
            return True
    return False


def _on_arguments(error: Exception, name: str, function: Callable[..., Any], given: Mapping[str, PyTree]) -> str | None:
    if not given or not isinstance(error, TypeError):
        return None
    if "action" in given and given["action"] is None and "NoneType" in str(error):
        return "The action is None. Make the policy return its action."
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Not all that can be called tells its arguments.
        return None
    if _fits(signature, *given):
        return None
    advice = f"{name}{place_of(function)} must take ({', '.join(given)}), used or not."
    if "parameters" not in given and _fits(signature, None, *given):
        if "observation" in given:
            return f"{advice} To give it parameters first, pass pj.policies.Function(function, parameters)."
        return f"{advice} To give it parameters first, pass parameters= to the Simulator."
    return advice


def _on_noise(error: Exception, u: Any) -> str | None:
    if u is None:
        return None
    text = str(error)
    if is_key(u):
        if "key<" in text or "PRNGKey" in text:
            return 'With noise="key", u is a JAX key. Draw from it with jax.random, or ask for numbers with noise=2.'
        return None
    if "PRNG key" in text:
        return 'u holds uniform numbers. For a key that jax.random takes, pass noise="key".'
    if not _failed_on(u, error):
        return None
    if not u.ndim and ("Too many indices" in text or "0-d" in text):
        return "u is one number by default. For several, pass their count, as noise=2, and read u[0] and u[1]."
    if _PAST_THE_END in text or "Too many indices" in text:
        return f"u has the shape {u.shape}. Raise noise= so that each draw has an entry of its own."
    return None


def _fits(signature: inspect.Signature, /, *arguments: object, **keywords: object) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _append(error: Exception, advice: str) -> None:
    """In the message if it is plain text, since not all that shows an error shows its notes."""
    if error.args == (str(error),):
        error.args = (f"{error}\n{advice}",)
    else:
        error.add_note(advice)
