"""One policy for each player of a game."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree, UInt32

from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy, Shared, map_batched


class Joint(AbstractPolicy):
    """Policies of one batch shape that act side by side, each on its own observation and noise."""

    members: tuple[AbstractPolicy, ...]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.members[0].batch_shape

    @property
    def draws(self) -> int:
        return len(self.members) * max(member.draws for member in self.members)

    @property
    def is_lookup(self) -> bool:
        return all(member.is_lookup for member in self.members)

    def init(self, noise: UInt32[Array, " draws"]) -> tuple[PyTree, ...]:
        return tuple(member.init(words) for member, words in zip(self.members, self._share(noise), strict=True))

    def step(self, memory: PyTree, observation: PyTree, noise: UInt32[Array, " draws"]) -> tuple[PyTree, PyTree]:
        each = zip(self.members, memory, self._seen(observation), self._share(noise), strict=True)
        actions, memories = zip(*(member.step(*inputs) for member, *inputs in each), strict=True)
        return actions, memories

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        answers = [member.accepts(seen) for member, seen in zip(self.members, self._seen(observation), strict=True)]
        answers = [answer for answer in answers if answer is not None]
        return jnp.stack(answers).all() if answers else None

    def packed(self, most_actions: int) -> "Joint":
        return Joint(tuple(member.packed(most_actions) for member in self.members))

    def _seen(self, observation: PyTree) -> tuple[PyTree, ...]:
        if not isinstance(observation, tuple) or len(observation) != len(self.members):
            raise TypeError(f"A profile of {len(self.members)} policies needs a game with as many players.")
        return observation

    def _share(self, noise: Array) -> list[Array]:
        """Deal the words out in turn, so that a player's noise does not depend on how many the others draw."""
        return [noise[seat :: len(self.members)][: member.draws] for seat, member in enumerate(self.members)]


class Profile(AbstractPolicy):
    """Every combination of one policy from each player's class. The classes are not copied.

    With classes of M1, M2, ... policies the batch shape is `(M1, M2, ...)`. If each player has a single
    policy, it is `()`. A game's values have one more axis, for the players.
    """

    classes: Shared[tuple[AbstractPolicy, ...]]
    index: Int[Array, "*batch players"]

    def __init__(self, *classes: AbstractPolicy | Callable[..., Any]) -> None:
        batches = [as_policy(batch) for batch in classes]
        if not batches:
            raise ValueError("A profile needs one policy, or a batch of them, for each player.")
        sizes = [batch.size for batch in batches]
        if np.prod(sizes, dtype=float) * len(sizes) > 2**28:
            raise ValueError(f"Classes of {sizes} policies have too many combinations.")
        index = np.moveaxis(np.indices(sizes, np.int32), 0, -1)
        self.classes = Shared(tuple(batch.reshape(batch.size) for batch in batches))
        self.index = jnp.asarray(index if any(batch.batch_shape for batch in batches) else index.ravel())

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.index.shape[:-1]

    @property
    def draws(self) -> int:
        return Joint(self.classes.value).draws

    @property
    def is_lookup(self) -> bool:
        return Joint(self.classes.value).is_lookup

    @property
    def is_discrete(self) -> bool:
        return all(batch.is_discrete for batch in self.classes.value)

    @property
    def members(self) -> tuple[AbstractPolicy, ...]:
        """Each player's policy in each profile."""
        picks = zip(self.classes.value, jnp.unstack(self.index, axis=-1), strict=True)
        return tuple(map_batched(lambda x, index=index: jnp.asarray(x)[index], batch) for batch, index in picks)

    def prepared(self) -> Joint:
        return Joint(tuple(member.prepared() for member in self.members))

    def init(self, noise: UInt32[Array, " draws"]) -> PyTree:
        return self.prepared().init(noise)

    def step(self, memory: PyTree, observation: PyTree, noise: UInt32[Array, " draws"]) -> tuple[PyTree, PyTree]:
        return self.prepared().step(memory, observation, noise)
