"""Policies given by the user's own function or Equinox module."""

from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base.checks import Fault, as_count, as_jax, as_switch, is_traced, real_dtype
from pacjax._base.functions import Pure, as_parameters, call
from pacjax._base.mesh import replicated
from pacjax._sampling.forms import Form, as_form, draws_of, handed
from pacjax.policies._indices import as_action, one_hot
from pacjax.policies._interface import (
    AbstractPolicy,
    Noise,
    Shared,
    batch_marker,
    behaves_as,
    require_discrete,
    split_batched,
)
from pacjax.policies._order import KeyOrder
from pacjax.policies._tables import (
    AbstractReactivePolicy,
    Table,
    checked_actions,
    draw_action,
    has_new_probabilities,
)

_MOST_PRINTED = 16
_NO_ACTION = -1
"""What logits give if they define no distribution."""


class Function(AbstractReactivePolicy):
    """The action is `function(observation)`, or `function(parameters, observation)`.

    Args:
        function: a pure JAX function or a callable Equinox module. The action may be any pytree.
        parameters: a pytree passed as the first argument, unless it is `None`.
        batch_ndim: how many leading axes of the arrays in `function` and `parameters` are a batch.
        noise: if given, the function takes a last argument of this shape, uniform on (0, 1). With `"key"` that
            argument is a JAX key, which is new at each step and the same for all policies on a scenario.

    Attributes:
        parameters: the same, with every number as an array.
        noise: the shape of the noise, `"key"` or `None`.
        labels: the names that `grid` gave to the parameters, if any.
        order: that in which a dictionary of parameters was written, which results follow.

    Raises:
        ValueError: if the arrays do not share their batch axes, or a number does not fit JAX's precision.

    Examples:
        >>> def go_right(level, state):
        ...     return state >= level
        >>> rules = pj.policies.Function(go_right, np.arange(3), batch_ndim=1)
        >>> rules[2]
        Function(go_right, 2)
    """

    held: Pure
    parameters: PyTree
    marker: Bool[Array, "*batch 0"]
    noise: Form | None = eqx.field(static=True)
    labels: tuple[str | None, ...] = eqx.field(static=True, default=())
    order: KeyOrder = eqx.field(static=True, default=KeyOrder())

    def __init__(
        self,
        function: Callable[..., PyTree],
        parameters: PyTree = None,
        *,
        batch_ndim: int = 0,
        noise: int | tuple[int, ...] | Literal["key"] | None = None,
    ) -> None:
        self.held = Pure("function", function)
        self.parameters = as_parameters(parameters)
        batch_ndim = as_count("batch_ndim", batch_ndim, least=0)
        self.marker = batch_marker(_common_axes((self.held, self.parameters), batch_ndim))
        self.noise = None if noise is None else as_form("noise", noise)
        self.labels = ()
        self.order = KeyOrder.of(parameters)

    def __repr__(self) -> str:
        """With the values of its parameters, if they are few, and otherwise with their number."""
        leaves = jax.tree.leaves(self.parameters)
        if not leaves or is_traced(leaves):
            return eqx.tree_pformat(self)
        name = getattr(self.function, "__name__", type(self.function).__name__)
        count = sum(map(np.size, leaves))
        if count > _MOST_PRINTED:
            batch = f", batch_shape={self.batch_shape}" if self.batch_shape else ""
            return f"{type(self).__name__}({name}, {count:,} parameters{batch})"
        return f"{type(self).__name__}({name}, {jax.tree.map(_printable, self.parameters)})"

    @property
    def function(self) -> Any:
        """The function or module."""
        return self.held.value

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.marker.shape[:-1]

    @property
    def draws(self) -> int:
        if self.noise is not None:
            return draws_of(self.noise)
        return 1 if has_new_probabilities(self, Function) else 0

    @property
    def is_discrete(self) -> bool:
        return self.noise is None and super().is_discrete

    def act(self, observation: PyTree, noise: Noise | None) -> PyTree:
        if noise is not None and has_new_probabilities(self, Function):
            return super().act(observation, noise)
        if noise is None or self.noise is None:
            return self._output(observation)
        return self._output(observation, u=_handed(noise, self.noise))

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        if self.noise is not None:
            raise TypeError("A Function that takes noise has no known probabilities. Use policies.Categorical.")
        return one_hot(as_action(self._output(observation)), num_actions)

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Table, list[Fault]]:
        require_discrete(self)
        if not behaves_as(self, Function):
            return super().tabulate(num_states, num_actions)
        states = jnp.arange(num_states, dtype=jnp.int32)
        actions = jax.vmap(lambda state: as_action(self._output(state)))(states)
        return checked_actions(actions, num_actions)

    def _output(self, observation: PyTree, **noise: Array) -> PyTree:
        # Parameters that were loaded at a higher precision than JAX's are in NumPy, which a tracer cannot index.
        parameters = as_parameters(self.parameters)
        action = call("The policy", self.held, parameters, observation=observation, **noise)
        return as_parameters(action, "The action")


class Categorical(AbstractReactivePolicy):
    """The action is drawn from the softmax of the logits that `function` returns.

    Args:
        function: a pure JAX function or a callable Equinox module, from an observation to a vector of logits.
        parameters: a pytree passed as the first argument, unless it is `None`.
        batch_ndim: how many leading axes of the arrays in `function` and `parameters` are a batch.

    Attributes:
        logits: a `Function` that gives the logits.

    Raises:
        ValueError: as `Function` does.

    Examples:
        >>> policy = pj.policies.Categorical(lambda slope, x: jnp.stack([0 * x, slope * x]), 2.0)
        >>> policy.probabilities_at(0.0).tolist()
        [0.5, 0.5]
    """

    logits: Function

    def __init__(self, function: Callable[..., Array], parameters: PyTree = None, *, batch_ndim: int = 0) -> None:
        self.logits = Function(function, parameters, batch_ndim=batch_ndim)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.batch_shape

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return _is_law(_as_logits(self.logits.act(observation, None)))

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return jax.nn.softmax(_as_logits(self.logits.act(observation, None)))


class Recurrent(AbstractPolicy):
    """A policy with any memory: `action, memory = function(memory, observation)`.

    Args:
        function: a pure JAX function, or a callable Equinox module such as one around a GRU cell.
        memory: the memory at the start of an episode, shared by the batch.
        parameters: a pytree passed as the first argument, unless it is `None`.
        batch_ndim: how many leading axes of the arrays in `function` and `parameters` are a batch.
        logits: whether the function returns logits to draw the action from.
        noise: as for `Function`: the shape of a last argument that is uniform on (0, 1), or `"key"` for a JAX key.

    Attributes:
        cell: a `Function` that holds the function, its parameters and the form of its noise.
        memory: the first memory, in a `Shared`.
        logits: the same.

    Raises:
        ValueError: as `Function` does.

    Examples:
        >>> alternate = pj.policies.Recurrent(lambda last, state: (1 - last, 1 - last), memory=0)
        >>> pj.rollout(pj.domains.river_swim(), alternate, pj.Scenarios(key, 1, 4)).actions.tolist()
        [[1, 0, 1, 0]]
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
        noise: int | tuple[int, ...] | Literal["key"] | None = None,
    ) -> None:
        self.cell = Function(function, parameters, batch_ndim=batch_ndim, noise=noise)
        self.memory = Shared(as_parameters(memory, "The memory"))
        self.logits = as_switch("logits", logits)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.cell.batch_shape

    @property
    def draws(self) -> int:
        # The first word draws from the logits, if there are any, and the function gets those that follow.
        return 1 if self.cell.noise is None else 1 + draws_of(self.cell.noise)

    def init(self, noise: Noise) -> PyTree:
        return self.memory.value

    def step(self, memory: PyTree, observation: PyTree, noise: Noise) -> tuple[PyTree, PyTree]:
        own = {} if self.cell.noise is None else {"u": _handed(noise[1:], self.cell.noise)}
        pair = call("The policy", self.cell.held, self.cell.parameters, memory=memory, observation=observation, **own)
        # An array of two entries would unpack too, and its second would be taken for the memory.
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"The function must return a pair (action, memory), not {jax.tree.map(jax.typeof, pair)}.")
        output, memory = pair
        if not self.logits:
            return output, memory
        logits = _as_logits(output)
        action = draw_action(jax.nn.softmax(logits), noise)
        return jnp.where(_is_law(logits), action, _NO_ACTION), memory

    def _has_chosen(self, action: PyTree) -> Bool[Array, ""] | None:
        if not (self.logits and behaves_as(self, Recurrent)):
            return None
        return action != _NO_ACTION


def as_policy(policy: object) -> AbstractPolicy:
    """A policy as it is; a function or module as a `Function`."""
    if isinstance(policy, AbstractPolicy):
        _check_widths(policy)
        return replicated(policy)
    if callable(policy):
        return Function(policy)
    if isinstance(policy, list | tuple) and policy and all(map(_acts, policy)):
        raise TypeError(
            f"Expected policies or a function, not {type(policy).__name__}. Join them into one batch with "
            "pj.policies.stack(policies), or give the players of a game a policies.Profile."
        )
    raise TypeError(
        f"Expected policies or a function, not {type(policy).__name__}. Wrap an array in policies.Tabular "
        "or policies.Deterministic, join a list with policies.stack, and give a game a policies.Profile."
    )


def _acts(thing: object) -> bool:
    return isinstance(thing, AbstractPolicy) or callable(thing)


def _check_widths(policy: AbstractPolicy) -> None:
    """A user's own class may hold NumPy arrays, which `jit` would narrow without a word."""
    for leaf in jax.tree.leaves(policy):
        if isinstance(leaf, np.ndarray | np.generic):
            as_jax(f"An array in {type(policy).__name__}", leaf)


def _handed(noise: Noise, form: Form) -> Array:
    """A policy in a batch may get more words than it asked for."""
    return handed(noise[: draws_of(form)], form, bits=False)


def _as_logits(output: PyTree) -> Float[Array, " A"]:
    if getattr(output, "ndim", None) != 1:
        raise ValueError(f"The function must return a vector of logits, not {jax.tree.map(jax.typeof, output)}.")
    return jnp.asarray(output, real_dtype())


def _is_law(logits: Float[Array, " A"]) -> Bool[Array, ""]:
    """Whether the softmax is defined: no logit is NaN or infinitely large, and one is finite."""
    return jnp.isfinite(logits.max())


def _printable(leaf: object) -> object:
    is_number = isinstance(leaf, jax.Array | np.ndarray) and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(leaf).tolist() if is_number else leaf


def _common_axes(tree: PyTree, batch_ndim: int) -> tuple[int, ...]:
    """The first `batch_ndim` axes, which all the arrays that are not `Shared` must have."""
    if not batch_ndim:
        return ()
    arrays, _ = split_batched(tree)
    shapes = [array.shape for array in jax.tree.leaves(arrays)]
    leading = {shape[:batch_ndim] for shape in shapes}
    if len(leading) != 1 or min(map(len, shapes)) < batch_ndim:
        raise ValueError(f"With batch_ndim={batch_ndim}, all arrays must share their leading axes; got {shapes}.")
    return leading.pop()
