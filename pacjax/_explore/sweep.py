"""An agent whose settings are arrays stands for every combination of them."""

from typing import TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from pacjax._base.checks import Numbers, namespace, real_dtype, to_device
from pacjax._explore.protocol import AbstractAgent, settings_of, with_settings

Agent = TypeVar("Agent", bound=AbstractAgent)


def members(agent: Agent, setting: Int[Array, " L"]) -> Agent:
    """The agent with these members of its flattened sweep, one in each lane."""
    arrays = {name: value for name, value in settings_of(agent).items() if eqx.is_array(value)}
    return with_settings(agent, in_lanes(arrays, agent.batch_shape, setting))


def in_lanes(settings: dict[str, Numbers], shape: tuple[int, ...], setting: Int[Array, " L"]) -> dict[str, Numbers]:
    """Each lane's value of the settings that are swept. The others stay scalars."""

    def pick(values: Numbers) -> Numbers:
        # The agent may have been made before x64 was switched on.
        if eqx.is_inexact_array(values) and not getattr(values, "weak_type", False):
            values = values.astype(real_dtype())
        return jnp.broadcast_to(values, shape).ravel()[setting] if values.ndim else values

    return {name: pick(values) for name, values in settings.items()}


def swept(agent: AbstractAgent) -> dict[str, Array]:
    """The settings that are swept, each in the sweep's whole shape, by their shortest distinct names."""
    arrays = {name: values for name, values in settings_of(agent).items() if np.ndim(values)}
    short = [name.rpartition(".")[2] for name in arrays]
    names = short if len(set(short)) == len(short) else list(arrays)
    whole = [namespace(values).broadcast_to(values, agent.batch_shape).copy() for values in arrays.values()]
    # Sorted as `jit` and a saved file would sort them, so that the names of rows never change.
    return dict(sorted(zip(names, to_device(whole), strict=True)))
