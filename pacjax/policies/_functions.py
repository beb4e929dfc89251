"""Policies given by the user's own function or Equinox module."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.checks import Fault, is_traced, real_dtype
from pacjax._base.functions import Pure, as_parameters, as_shape, call
from pacjax._sampling.scenarios import uniform
from pacjax.policies._interface import AbstractPolicy, Shared, batch_marker, split_batched
from pacjax.policies._tables import AbstractReactivePolicy, Deterministic, is_index, one_hot


class Function(AbstractReactivePolicy):
    """The action is `function(observation)`, or `function(parameters, observation)`.

    Args:
        function: a pure JAX function or a callable Equinox module. The action may be any pytree.
        parameters: a pytree passed as the first argument, unless it is `None`.
        batch_ndim: how many leading axes of the arrays in `function` and `parameters` are a batch.
        noise: if given, the function takes a last argument of this shape, uniform on (0, 1).
    """

    held: Pure
    parameters: PyTree
    marker: Bool[Array, "*batch 0"]
    noise: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[..., PyTree],
        parameters: PyTree = None,
        *,
        batch_ndim: int = 0,
        noise: int | tuple[int, ...] | None = None,
    ) -> None:
        self.held = Pure("function", function)
        self.parameters = as_parameters(parameters)
        self.marker = batch_marker(_common_axes((self.held, self.parameters), batch_ndim))
        self.noise = None if noise is None else as_shape("noise", noise)

    def __repr__(self) -> str:
        """With the values of its parameters, if they are few."""
        leaves = jax.tree.leaves(self.parameters)
        if not leaves or is_traced(leaves) or sum(map(np.size, leaves)) > 16:
            return eqx.tree_pformat(self)
        values = jax.tree.map(lambda x: x.tolist() if eqx.is_array(x) else x, self.parameters)
        return f"Function({getattr(self.function, '__name__', type(self.function).__name__)}, {values})"

    @property
    def function(self) -> Any:
        return self.held.value

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.marker.shape[:-1]

    @property
    def draws(self) -> int:
        return 0 if self.noise is None else math.prod(self.noise)

    @property
    def is_discrete(self) -> bool:
        return self.noise is None

    def act(self, observation: PyTree, noise: UInt32[Array, " draws"] | None) -> PyTree:
        extra = () if self.noise is None or noise is None else (uniform(noise[: self.draws]).reshape(self.noise),)
        return as_parameters(call(self.held, self.parameters, observation, *extra))

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return one_hot(self._choice(observation), num_actions)

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Deterministic, list[Fault]]:
        actions = jax.vmap(self._choice)(jnp.arange(num_states, dtype=jnp.int32))
        return Deterministic(actions).tabulate(num_states, num_actions)

    def _choice(self, observation: PyTree) -> Array:
        action = self.act(observation, None)
        if not is_index(action):
            raise TypeError(
                f"The policy must return one integer action, not {jax.tree.map(jax.typeof, action)}. "
                "If it returns logits, wrap it in policies.Categorical."
            )
        return action.astype(jnp.int32)


class Categorical(AbstractReactivePolicy):
    """The action is drawn from the softmax of the logits that `function` returns.

    The arguments are those of `Function`.
    """

    logits: Function

    def __init__(self, function: Callable[..., Array], parameters: PyTree = None, *, batch_ndim: int = 0) -> None:
        self.logits = Function(function, parameters, batch_ndim=batch_ndim)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.batch_shape

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return jnp.isfinite(self.logits.act(observation, None).max())

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        logits = self.logits.act(observation, None)
        if jnp.ndim(logits) != 1:
            raise ValueError(f"Categorical needs a vector of logits, not shape {jnp.shape(logits)}.")
        return jax.nn.softmax(logits.astype(real_dtype()))


class Recurrent(AbstractPolicy):
    """A policy with any memory: `action, memory = function(memory, observation)`.

    Args:
        function: a pure JAX function, or a callable Equinox module such as one around a GRU cell.
        memory: the memory at the start of an episode, shared by the batch.
        parameters: a pytree passed as the first argument, unless it is `None`.
        batch_ndim: how many leading axes of the arrays in `function` and `parameters` are a batch.
        logits: whether the function returns logits to draw the action from.
    """

    cell: Function
    memory: Shared[PyTree]
    logits: bool = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[..., tuple[PyTree, PyTree]],
        memory: PyTree,
        parameters: PyTree = None,
        *,
        batch_ndim: int = 0,
        logits: bool = False,
    ) -> None:
        self.cell = Function(function, parameters, batch_ndim=batch_ndim)
        self.memory, self.logits = Shared(as_parameters(memory)), logits

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.cell.batch_shape

    def init(self, noise: UInt32[Array, "1"]) -> PyTree:
        return self.memory.value

    def step(self, memory: PyTree, observation: PyTree, noise: UInt32[Array, "1"]) -> tuple[PyTree, PyTree]:
        output, memory = call(self.cell.held, self.cell.parameters, memory, observation)
        if not self.logits:
            return output, memory
        drawn = Categorical(lambda logits: logits)
        # Logits that define no distribution give an action that every model with tables refuses.
        return jnp.where(drawn.accepts(output), drawn.act(output, noise), -1), memory


def as_policy(policy: Any) -> AbstractPolicy:
    """A policy as it is; a function or module as a `Function`."""
    if isinstance(policy, AbstractPolicy):
        return policy
    if callable(policy):
        return Function(policy)
    raise TypeError(
        f"Expected policies or a function, not {type(policy).__name__}. Wrap an array in policies.Tabular "
        "or policies.Deterministic, join a list with policies.stack, and give a game a policies.Profile."
    )


def _common_axes(tree: PyTree, batch_ndim: int) -> tuple[int, ...]:
    shapes = [x.shape for x in jax.tree.leaves(split_batched(tree)[0])]
    leading = {shape[:batch_ndim] for shape in shapes}
    if batch_ndim and (len(leading) != 1 or min(map(len, shapes)) < batch_ndim):
        raise ValueError(f"With batch_ndim={batch_ndim}, all arrays must share their leading axes; got {shapes}.")
    return leading.pop() if batch_ndim else ()
