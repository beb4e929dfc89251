"""Slots: what stands in a policy for each array that a search may change."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, PyTree

from pacjax._base.checks import real_dtype
from pacjax._base.functions import replaced
from pacjax._sampling.distribution import Distribution
from pacjax.policies._interface import map_batched
from pacjax.policies._tables import Deterministic, Tabular

_LEAD = 2.0
"""How far the logit of a deterministic choice begins above the others."""
_WIDEST_GAP = 15.0
"""How far any logit may begin below the largest. Much further down its gradient would round to zero."""
_NEVER = -1e4
"""A finite logit whose probability is exactly zero."""


class AbstractSlot(eqx.Module):
    """An array of real parameters, and the part of a policy that they make."""

    @property
    @abc.abstractmethod
    def given(self) -> Float[Array, "starts *shape"]:
        """The parameters of each policy that the search starts from."""

    @property
    def opening(self) -> Float[Array, "starts *shape"]:
        """Where the search begins: at the given parameters, or as near as it can move from."""
        return self.given

    def sharpened(self, parameters: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The parameters of the greedy form."""
        return parameters

    @abc.abstractmethod
    def fill(self, parameters: Float[Array, "*shape"], greedy: bool) -> PyTree:
        """What the policy holds in this place."""


class Floats(AbstractSlot):
    """Parameters as they are, at the policy's own precision."""

    exact: Float[Array, "starts *shape"]

    @property
    def given(self) -> Float[Array, "starts *shape"]:
        return self.exact.astype(real_dtype())

    def fill(self, parameters: Float[Array, "*shape"], greedy: bool) -> Float[Array, "*shape"]:
        return parameters.astype(self.exact.dtype)


class Integers(AbstractSlot):
    """Parameters are rounded, and stop at the ends of the type's range."""

    exact: Integer[Array, "starts *shape"]

    @property
    def given(self) -> Float[Array, "starts *shape"]:
        return self.exact.astype(real_dtype())

    def fill(self, parameters: Float[Array, "*shape"], greedy: bool) -> Integer[Array, "*shape"]:
        limits = jnp.iinfo(self.exact.dtype)
        # The float nearest to 2^31 - 1 is 2^31, which would wrap. The cast cuts off any fraction of this one.
        highest = np.nextafter(np.asarray(float(limits.max + 1), parameters.dtype), 0)
        rounded = jnp.round(parameters)
        whole = jnp.clip(rounded, float(limits.min), highest).astype(self.exact.dtype)
        # A float cannot hold every large integer, so one that has not moved keeps its own last digits.
        first = jnp.broadcast_to(self.exact[0], whole.shape)
        return jnp.where(rounded == first.astype(rounded.dtype), first, whole)


class AbstractChoices(AbstractSlot):
    """Rows of probabilities, whose parameters are logits.

    Attributes:
        logits: those of each start, with `-inf` for a choice that it never makes.
        allowed: the choices that the search may make.
    """

    logits: Float[Array, "starts *rows choices"]
    allowed: Bool[Array, "*rows choices"]

    @property
    def given(self) -> Float[Array, "starts *rows choices"]:
        return jnp.where(jnp.isfinite(self.logits), self.logits, self._top + _NEVER)

    @property
    def opening(self) -> Float[Array, "starts *rows choices"]:
        gap = jnp.where(is_certain(self.logits), _LEAD, _WIDEST_GAP)
        return jnp.maximum(self.logits, self._top - gap)

    @property
    def _top(self) -> Float[Array, "starts *rows 1"]:
        return self.logits.max(-1, keepdims=True)

    def sharpened(self, parameters: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return logits_of(self._likeliest(parameters), parameters.shape[-1])

    def _likeliest(self, parameters: Float[Array, "*rows choices"]) -> Int[Array, "*rows"]:
        return self._masked(parameters, greedy=False).argmax(-1).astype(jnp.int32)

    def _masked(self, parameters: Float[Array, "*shape"], greedy: bool) -> Float[Array, "*shape"]:
        if greedy:
            return self.sharpened(parameters)
        return jnp.where(jnp.broadcast_to(self.allowed, parameters.shape), parameters, -jnp.inf)

    def _probabilities(self, parameters: Float[Array, "*shape"], greedy: bool) -> Float[Array, "*shape"]:
        return jax.nn.softmax(self._masked(parameters, greedy))


class Logits(AbstractChoices):
    """The logits of a `Softmax`."""

    def fill(self, parameters: Float[Array, "*shape"], greedy: bool) -> Float[Array, "*shape"]:
        return self._masked(parameters, greedy)


class Rows(AbstractChoices):
    """The rows of a `Tabular`."""

    def fill(self, parameters: Float[Array, "*shape"], greedy: bool) -> Distribution:
        return Tabular.unchecked(self._probabilities(parameters, greedy)).rows


class Weights(AbstractChoices):
    """The weights of a `Mixture`. One of zero may grow, so it begins at 0.001."""

    @property
    def opening(self) -> Float[Array, "starts choices"]:
        return jnp.maximum(self.logits, np.log(1e-3).item())

    def fill(self, parameters: Float[Array, "*shape"], greedy: bool) -> Float[Array, "*shape"]:
        return self._probabilities(parameters, greedy)


class Actions(AbstractChoices):
    """The actions of a `Deterministic` whose own code, or its owner's, must go on reading actions."""

    def fill(self, parameters: Float[Array, "*rows choices"], greedy: bool) -> Int[Array, "*rows"]:
        return self._likeliest(parameters)


class Relaxed(AbstractChoices):
    """A whole `Deterministic`. During the search a `Tabular` takes its place, since that has a gradient."""

    like: Deterministic
    """One of the starts, which lends the greedy form its class."""

    def fill(self, parameters: Float[Array, "*shape"], greedy: bool) -> Deterministic | Tabular:
        if not greedy:
            return Tabular.unchecked(self._probabilities(parameters, greedy))
        return replaced(repeated(self.like, parameters.shape[:-2]), actions=self._likeliest(parameters))


def repeated(policy: PyTree, batch: tuple[int, ...]) -> PyTree:
    """A batch of copies of one policy."""
    return map_batched(lambda array: jnp.broadcast_to(array, (*batch, *array.shape)), policy)


def logits_of(choice: Int[Array, "*rows"], count: int) -> Float[Array, "*rows count"]:
    """The logits that make each choice for certain."""
    return jnp.log(jax.nn.one_hot(choice, count, dtype=real_dtype()))


def is_certain(logits: Float[Array, "*rows choices"]) -> Bool[Array, ""]:
    """Whether every row has a single possible choice, as in a deterministic table."""
    return (jnp.isfinite(logits).sum(-1) <= 1).all()
