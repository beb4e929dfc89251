"""Jain and Varaiya's sampler: one uniform a step, on the Markov chain that a policy induces."""

import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import Fault, namespace
from pacjax._models.interface import Step
from pacjax._models.mdp import MDP, AbstractMDPView
from pacjax._sampling import distribution
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_markov


class InducedChain(AbstractMDPView):
    """An MDP that is simulated as `x' = min{y : u < F(x, y)}`, with F the CDF of the policy's chain.

    Use it in place of the MDP. Each policy's returns have the same law as there, but the coupling
    between policies differs: it is the one for which Lemma 2 of Jain and Varaiya holds. Within a next
    state's interval the same uniform picks the action and outcome, so rewards are not averaged.
    Policies must be memoryless.
    """

    mdp: MDP
    order: Int[Array, "S AB"]

    def __init__(self, mdp: MDP) -> None:
        if not isinstance(mdp, MDP):
            raise TypeError(f"The induced chain needs transition tables, which a {type(mdp).__name__} lacks.")
        next_state = mdp.next_state.reshape(mdp.num_states, -1)
        xp = namespace(next_state)
        order = xp.argsort(xp.asarray(next_state), -1, stable=True)
        self.mdp = mdp
        self.order = jnp.asarray(order + xp.arange(mdp.num_states)[:, None] * order.shape[1], jnp.int32)

    def binds(self, policies: AbstractPolicy) -> bool:
        if not is_markov(policies):
            raise TypeError("The induced chain needs a memoryless policy with known action probabilities.")
        return True

    def bind(self, policy: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
        table, faults = self.mdp.bind(policy)
        joint = table.as_tabular(self.mdp.num_actions).probabilities[..., None] * self.mdp.probability
        return _Chain(distribution.thresholds(take(joint, self.order))), faults

    @property
    def bind_work(self) -> int:
        return self.order.size

    def step(self, state: Int[Array, ""], action: UInt32[Array, "S AB"], noise: UInt32[Array, " draws"]) -> Step:
        index = stage(take(self.order, distribution.search(action, state, noise[0])))
        row = index // self.mdp.successor.shape[-1]
        step = self.mdp.unpack(*self.mdp.outcome(row, index, noise, state))
        return step._replace(action=row - state * self.mdp.num_actions)


class _Chain(AbstractPolicy):
    """Hands the model the thresholds of its chain in place of an action."""

    thresholds: UInt32[Array, "*batch S AB"]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.thresholds.shape[:-2]

    @property
    def is_lookup(self) -> bool:
        return True

    def step(self, memory: None, observation: PyTree, noise: Array) -> tuple[Array, None]:
        return self.thresholds, None
