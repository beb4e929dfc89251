"""One policy for each player of a game."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from pacjax._base.checks import to_device, to_host
from pacjax.policies._combined import all_accept
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy, Noise, Shared, behaves_as, members_at

_MOST_ENTRIES = 2**28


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

    def init(self, noise: Noise) -> tuple[PyTree, ...]:
        return tuple(member.init(self._noise_of(seat, noise)) for seat, member in enumerate(self.members))

    def step(self, memory: PyTree, observation: PyTree, noise: Noise) -> tuple[PyTree, PyTree]:
        self._check_one_each(observation)
        actions = []
        memories = []
        for seat, member in enumerate(self.members):
            action, own_memory = member.step(memory[seat], observation[seat], self._noise_of(seat, noise))
            actions.append(action)
            memories.append(own_memory)
        return tuple(actions), tuple(memories)

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        self._check_one_each(observation)
        return all_accept([member.accepts(observation[seat]) for seat, member in enumerate(self.members)])

    def packed(self, most_actions: int) -> "Joint":
        return Joint(tuple(member.packed(most_actions) for member in self.members))

    def _check_one_each(self, observation: PyTree) -> None:
        if not isinstance(observation, tuple) or len(observation) != len(self.members):
            raise TypeError(f"A profile of {len(self.members)} policies needs a game with as many players.")

    def _noise_of(self, seat: int, noise: Noise) -> Noise:
        """The words are dealt out in turn, so that a player's noise does not depend on how many the others draw."""
        dealt = noise[seat :: len(self.members)]
        return dealt[: self.members[seat].draws]


class Profile(AbstractPolicy):
    """Every combination of one policy from each player's class. The classes are not copied.

    With classes of M1, M2, ... policies the batch shape is `(M1, M2, ...)`. If each player has a single
    policy, it is `()`. A game's values have one more axis, for the players.

    Args:
        classes: for each player, a policy, a batch of them, or a function.

    Attributes:
        classes: those batches, flattened, in a `Shared`.
        index: for each profile, the place of each player's policy in its class.

    Raises:
        ValueError: if there are no classes, or too many combinations.

    Examples:
        >>> game = pj.domains.fishery()
        >>> first = pj.policies.sample(game.player(0), key, 3)
        >>> pj.policies.Profile(first, lambda stock: 0).batch_shape
        (3, 1)
    """

    classes: Shared[tuple[AbstractPolicy, ...]]
    index: Int[Array, "*batch players"]

    def __init__(self, *classes: AbstractPolicy | Callable[..., Any]) -> None:
        batches = [as_policy(batch) for batch in classes]
        if not batches:
            raise ValueError("A profile needs one policy, or a batch of them, for each player.")
        sizes = [batch.size for batch in batches]
        if math.prod(sizes) * len(sizes) > _MOST_ENTRIES:
            raise ValueError(f"Classes of {sizes} policies have too many combinations.")
        index = np.moveaxis(np.indices(sizes, np.int32), 0, -1)
        if not any(batch.batch_shape for batch in batches):
            index = index.ravel()
        self.classes = Shared(tuple(batch.reshape(batch.size) for batch in batches))
        self.index = to_device(index)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.index.shape[:-1]

    @property
    def draws(self) -> int:
        return Joint(self.classes.value).draws

    @property
    def is_lookup(self) -> bool:
        return behaves_as(self, Profile) and Joint(self.classes.value).is_lookup

    @property
    def is_discrete(self) -> bool:
        """Whether a game can tabulate the members in place of the profile."""
        return behaves_as(self, Profile) and all(batch.is_discrete for batch in self.classes.value)

    @property
    def members(self) -> tuple[AbstractPolicy, ...]:
        """Each player's policy in each profile."""
        return tuple(members_at(batch, to_host(self.index)[..., seat]) for seat, batch in enumerate(self.classes.value))

    def init(self, noise: Noise) -> PyTree:
        return Joint(self.members).init(noise)

    def step(self, memory: PyTree, observation: PyTree, noise: Noise) -> tuple[PyTree, PyTree]:
        return Joint(self.members).step(memory, observation, noise)

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        return Joint(self.members).accepts(observation)

    def prepared(self) -> AbstractPolicy:
        if not behaves_as(self, Profile):
            return self
        return Joint(tuple(member.prepared() for member in self.members))
