"""Jain and Varaiya's sampler: one uniform a step, on the Markov chain that a policy induces."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import Fault, namespace
from pacjax._models.built_in import AbstractWrapper, has_own_steps
from pacjax._models.interface import AbstractModel, Specialisation, Step
from pacjax._models.mdp import MDP
from pacjax._sampling import distribution
from pacjax.policies._combined import NonStationary
from pacjax.policies._interface import AbstractPolicy, behaves_as
from pacjax.policies._tables import Deterministic, is_markov


class InducedChain(AbstractWrapper):
    """An MDP that is simulated as `x' = min{y : u < F(x, y)}`, with F the CDF of the policy's chain.

    Use it in place of the MDP. Each policy's returns have the same law as there, but the coupling
    between policies differs: it is the one for which Lemma 2 of Jain and Varaiya holds. Within a next
    state's interval the same uniform picks the action and outcome, so rewards are not averaged.
    Policies must be memoryless, or deterministic for each step, as `solve` gives under a time limit.

    Args:
        mdp: the model.

    Attributes:
        mdp: that model.

    Raises:
        TypeError: if it is not an MDP that follows its tables.

    Examples:
        >>> chain = pj.InducedChain(pj.domains.lottery(discount=0.5))
        >>> float(pj.evaluate(chain, lambda state: 0, pj.Scenarios(key, 10)).value)
        2.0
    """

    mdp: MDP
    order: Int[Array, "S AB"]
    """The flat indices of each state's outcomes under all actions, in order of next state."""

    def __init__(self, mdp: AbstractModel) -> None:
        if not isinstance(mdp, MDP) or has_own_steps(mdp):
            raise TypeError(f"The induced chain needs an MDP's transition tables, which a {type(mdp).__name__} lacks.")
        next_state = mdp.next_state.reshape(mdp.num_states, -1)
        xp = namespace(next_state)
        columns = xp.argsort(xp.asarray(next_state), -1, stable=True)
        starts = xp.arange(mdp.num_states)[:, None] * columns.shape[1]
        self.mdp = mdp
        self.order = jnp.asarray(starts + columns, jnp.int32)

    @property
    def model(self) -> MDP:
        """The same as `mdp`."""
        return self.mdp

    @property
    def available(self) -> Bool[Array, "S A"]:
        """Whether each action exists in each state."""
        return self.mdp.available

    def step(self, state: PyTree, action: PyTree, noise: UInt32[Array, " draws"]) -> Step:
        # A policy is bound to its chain's thresholds, which it hands over in place of an action.
        if jnp.ndim(action) == 0:
            return self.mdp.step(state, action, noise)
        outcome = stage(take(self.order, distribution.search(action, state, noise[0])))
        row = outcome // self.mdp.successor.shape[-1]
        step = self.mdp._unpack(*self.mdp.outcome(row, outcome, noise, state))
        return step._replace(action=row - state * self.mdp.num_actions)

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""] | None:
        return self.mdp.allows(state, action) if jnp.ndim(action) == 0 else None

    def _specialise(self, policies: AbstractPolicy) -> Specialisation:
        if behaves_as(policies, NonStationary) and behaves_as(policies.stages, Deterministic):  # pyright: ignore[reportAttributeAccessIssue]
            # Where the action is certain, the chain's draw is the MDP's own.
            return self.mdp._specialise(policies)
        if not is_markov(policies):
            raise TypeError("The induced chain needs a memoryless policy with known action probabilities.")
        is_lookup = self.mdp._specialise(policies).is_lookup
        return Specialisation(draws_from_tables=True, is_lookup=is_lookup, bind=self._chain, bind_work=self.order.size)

    def _chain(self, policy: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
        table, faults = self.mdp.fit(policy)
        action_chances = table.as_tabular(self.mdp.num_actions).probabilities  # pyright: ignore[reportAttributeAccessIssue]
        outcome_chances = action_chances[..., None] * self.mdp.probability
        return _Chain(distribution.thresholds(take(outcome_chances, self.order))), faults


class _Chain(AbstractPolicy):
    """Hands the model the thresholds of its chain in place of an action."""

    thresholds: UInt32[Array, "*batch S AB"]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.thresholds.shape[:-2]

    @property
    def is_lookup(self) -> bool:
        return True

    def step(self, memory: None, observation: PyTree, noise: UInt32[Array, " draws"]) -> tuple[Array, None]:
        return self.thresholds, None
