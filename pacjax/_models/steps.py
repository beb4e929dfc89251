"""Read what a user's model returns from a step, and refuse what would be misread."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base.checks import real_dtype
from pacjax._base.functions import as_parameters
from pacjax._models.interface import AbstractModel, Draws, Step

_ORDER = "The order is (state, reward, done, metrics), where either of the last two may be left out."
NOT_A_FLAG = f"The model's done must be true or false, or 1 or 0, but it was another number. {_ORDER}"


def checked_step(
    model: AbstractModel, state: PyTree, action: PyTree, noise: Draws
) -> tuple[Step, Bool[Array, ""] | None]:
    """One step, with a real reward and a boolean `done`.

    If `done` was a number, the second result tells whether it was 0 or 1. If not, raise `NOT_A_FLAG`.
    """
    step = model.step(state, action, noise)
    if not isinstance(step, Step):
        raise TypeError(f"A model's step must return a pacjax.Step, not {type(step).__name__}.")
    step = read_step(step)
    if step.done is None or step.done.dtype == bool:
        return step, None
    is_flag = (step.done == 0) | (step.done == 1)
    return step._replace(done=step.done != 0), is_flag


def read_step(step: Step) -> Step:
    """The step with arrays for its numbers, and a dictionary of metrics. A `done` that is a traced number stays one."""
    if isinstance(step.done, Mapping) and step.metrics is None:
        step = step._replace(done=None, metrics=step.done)
    reward = _numbers("reward", step.reward)
    step = step._replace(
        state=as_parameters(step.state, "The state"),
        reward=jnp.asarray(reward, real_dtype()),
        metrics=_read_metrics(step.metrics),
    )
    if step.done is None:
        return step
    done = _numbers("done", step.done)
    if done.ndim:
        raise ValueError(f"The model's done must be a scalar, not of shape {done.shape}.")
    if reward.dtype == bool and done.dtype != bool:
        raise TypeError(f"The model's reward is a flag and its done is a number, so they seem swapped. {_ORDER}")
    if isinstance(done, jax.Array):
        return step._replace(done=done)
    if done not in (0, 1):
        raise ValueError(NOT_A_FLAG)
    return step._replace(done=jnp.asarray(bool(done)))


def _read_metrics(metrics: object) -> dict[str, Float[Array, ""]]:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping):
        raise TypeError(f"The model's metrics must be a dictionary of scalars, not {type(metrics).__name__}. {_ORDER}")
    return {name: _read_metric(name, value) for name, value in metrics.items()}


def _read_metric(name: object, value: object) -> Float[Array, ""]:
    if not isinstance(name, str) or not name:
        raise TypeError(f"A metric's name must be a string that is not empty, not {name!r}.")
    number = _numbers(f"metric {name!r}", value)
    if number.ndim:
        raise ValueError(
            f"The model's metric {name!r} must be a scalar, not of shape {number.shape}. "
            "Sum it, or give each entry a name of its own."
        )
    return jnp.asarray(number, real_dtype())


def _numbers(name: str, value: object) -> Array | np.ndarray:
    if eqx.is_array(value) or isinstance(value, bool | int | float):
        numbers = value if isinstance(value, jax.Array) else np.asarray(value)
        if jnp.isdtype(numbers.dtype, ("bool", "integral", "real floating")):
            return numbers
    kind = getattr(value, "dtype", type(value).__name__)
    raise TypeError(f"The model's {name} must be a real number or a flag, not {kind}. {_ORDER}")
