"""A tile: the policies and scenarios that step together."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree, UInt32

from pacjax._base.checks import Numbers
from pacjax._sampling.hashing import Noise
from pacjax._simulate.lanes import Lane
from pacjax._simulate.stragglers import Packing, Places
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies


class Tile(NamedTuple):
    """P policies and their N scenarios."""

    policies: AbstractPolicy
    seeds: UInt32[Array, "... 2"]
    indices: UInt32[Array, "... N"]
    """The scenarios' numbers. Like `seeds`, it has a first axis for the policies unless they all share it."""
    wanted: int | Int[Numbers, ""]
    """How many of the policies count, from the front. The rest only fill the tile."""

    @property
    def shares_noise(self) -> bool:
        return self.seeds.ndim == 1 and self.indices.ndim == 1

    def noise(self, source: Callable[..., Noise], t: UInt32[Array, "..."], model_draws: int) -> Noise:
        """With axes (draws, *t, N), and one for the policies before N if they do not share it."""
        draw = partial(source, t=t[..., None], policy_draws=self.policies.draws, model_draws=model_draws)
        if not self.shares_noise:
            by_policy = tuple(0 if x.ndim == 2 else None for x in (self.seeds, self.indices))
            draw = jax.vmap(draw, by_policy, out_axes=t.ndim + 1)
        return draw(self.seeds, self.indices)

    def map(self, function: Callable[..., PyTree], lanes: Lane | None, noise: PyTree) -> PyTree:
        """`function(policy, lane, noise)` in every lane: over the policies, and within each over the scenarios.

        The noise has the lanes' axes last, as `Tile.noise` gives them.
        """

        def over_scenarios(policy: AbstractPolicy, lanes: Lane | None, noise: PyTree) -> PyTree:
            return jax.vmap(partial(function, policy), (0, -1))(lanes, noise)

        noise_axis = None if self.shares_noise else -2
        return over_policies(over_scenarios, self.policies, (0, noise_axis))(lanes, noise)

    def first_of(self, lanes: Lane) -> tuple[AbstractPolicy, Lane]:
        """One policy and one lane, to learn shapes and types from."""
        return map_batched(lambda x: x[0], self.policies), jax.tree.map(lambda x: x[0, 0], lanes)

    def packed(self, places: Places, packing: Packing) -> "Tile":
        """The smaller tile of the lanes at these places."""
        indices = self.indices[places.scenario]
        if packing == Packing.BY_POLICY:
            return self._replace(indices=indices)
        own = jnp.minimum(places.policy[:, 0], len(self.policies) - 1)
        seeds = self.seeds[own] if self.seeds.ndim == 2 else self.seeds
        return Tile(map_batched(lambda x: x[own], self.policies), seeds, indices, wanted=len(own))
