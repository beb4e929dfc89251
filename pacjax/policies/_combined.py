"""Policies made from other policies."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.checks import ArrayInput, Fault, Numbers, as_array, as_count
from pacjax._base.functions import as_parameters, replaced
from pacjax._sampling import distribution
from pacjax.policies._indices import as_row
from pacjax.policies._interface import (
    AbstractPolicy,
    Noise,
    Shared,
    behaves_as,
    map_batched,
    members_at,
    no_tables,
    over_policies,
)
from pacjax.policies._tables import (
    AbstractReactivePolicy,
    Deterministic,
    Table,
    Tabular,
    action_law,
    is_markov,
    is_memoryless,
    num_rows,
)


class Mixture(AbstractReactivePolicy):
    """Convex mixtures: in each state, the action's distribution is `sum_k weights[k] * base[k]`.

    Args:
        base: a batch of shape `(K,)` of policies without memory, shared by all the mixtures.
        weights: of shape `(..., K)`, each row summing to 1; leading axes are a batch.
        num_actions: needed only to mix deterministic policies on a `Simulator`.

    Attributes:
        base: that batch, in a `Shared`.
        weights: the weights, renormalised.
        num_actions: the same.

    Raises:
        TypeError: if the probabilities of the base policies are not known.
        ValueError: if a row of weights is no distribution over them.

    Examples:
        >>> base = pj.policies.Tabular([[[1, 0]], [[0.5, 0.5]]])
        >>> pj.policies.Mixture(base, [0.5, 0.5]).probabilities_at(0).tolist()
        [0.75, 0.25]
    """

    base: Shared[AbstractReactivePolicy]
    weights: Float[Array, "*batch K"]
    num_actions: int | None = eqx.field(static=True)

    def __init__(self, base: AbstractPolicy, weights: ArrayInput, *, num_actions: int | None = None) -> None:
        if isinstance(base, NonStationary):
            raise TypeError(
                "base must be a batch of memoryless policies, and these depend on the time. Under a time limit that is "
                "what solve gives: for a policy that does not, solve model.with_time_limit(None)."
            )
        if not is_markov(base):
            raise TypeError(
                "base must be a batch of memoryless policies over discrete actions: see policies.stack. One that "
                "takes its own noise, or overrides act, step or init, has no known probabilities to mix."
            )
        table = as_array("weights", weights)
        if len(base.batch_shape) != 1 or table.shape[-1:] != base.batch_shape:
            raise ValueError(f"weights {table.shape} must end in the one batch axis of base {base.batch_shape}.")
        subject = "The mixture weights" + " {}" * (table.ndim - 1)
        self.base = Shared(base)
        self.weights = distribution.checked(table, subject).probability
        self.num_actions = None if num_actions is None else as_count("num_actions", num_actions)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        answers = [over_policies(lambda policy: policy.accepts(observation), self.base.value)()]
        if self.num_actions is not None:
            # An action beyond `num_actions` leaves a row of zeros, and the other policies would take its weight.
            answers.append(self._base_laws(observation, self.num_actions).any(-1))
        return all_accept(answers)

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return self._mix(self._base_laws(observation, num_actions or self.num_actions))

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Table, list[Fault]]:
        if not behaves_as(self, Mixture):
            return super().tabulate(num_states, num_actions)
        tables, faults = _tabulate_each(self.base.value, num_states, num_actions, "Base policy")
        mixed = self._mix(tables.as_tabular(num_actions).probabilities)
        return Tabular.unchecked(mixed), faults

    def _base_laws(self, observation: PyTree, num_actions: int | None) -> Float[Array, "K A"]:
        return over_policies(lambda policy: action_law(policy, observation, num_actions), self.base.value)()

    def _mix(self, tables: Float[Numbers, "K ..."]) -> Float[Array, "..."]:
        return jnp.tensordot(self.weights, tables, 1, precision="highest")


class NonStationary(AbstractPolicy):
    """Follow `stages[..., t]` at step t, and the last stage from then on.

    Args:
        stages: a batch of policies without memory, whose last batch axis is time.

    Attributes:
        stages: the same.

    Raises:
        TypeError: if they have memory, or no batch axis.

    Examples:
        >>> right_then_left = pj.policies.NonStationary(pj.policies.Deterministic([[1] * 6, [0] * 6]))
        >>> pj.rollout(pj.domains.river_swim(), right_then_left, pj.Scenarios(key, 1, 3)).actions.tolist()
        [[1, 0, 0]]
    """

    stages: AbstractReactivePolicy

    def __init__(self, stages: AbstractPolicy) -> None:
        if not (is_memoryless(stages) and stages.batch_shape):
            raise TypeError(
                "stages must be a batch of memoryless policies, whose last batch axis is time. "
                "One that overrides step or init counts as having memory."
            )
        self.stages = stages

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.stages.batch_shape[:-1]

    @property
    def actions(self) -> Int[Array, "*batch S"]:
        """The actions of the first step, if the stages are `Deterministic`."""
        if not isinstance(self.stages, Deterministic):
            raise AttributeError(f"Only Deterministic stages have actions, and these are {type(self.stages).__name__}.")
        return self.stages.actions[..., 0, :]

    @property
    def draws(self) -> int:
        return self.stages.draws

    @property
    def is_lookup(self) -> bool:
        return behaves_as(self, NonStationary) and self.stages.is_lookup

    @property
    def is_discrete(self) -> bool:
        return behaves_as(self, NonStationary) and self.stages.is_discrete

    def init(self, noise: Noise) -> Int[Array, ""]:
        return jnp.zeros((), jnp.int32)

    def step(self, memory: Int[Array, ""], observation: PyTree, noise: Noise) -> tuple[PyTree, Int[Array, ""]]:
        stages = self.stages
        if type(stages) is Tabular or type(stages) is Deterministic:
            # One long table, so that no lane copies a whole stage.
            table = map_batched(lambda array: array.reshape(-1, *array.shape[2:]), stages)
            action = table.act(memory * num_rows(stages) + as_row(observation), noise)
        else:
            action = members_at(stages, memory).act(observation, noise)
        return action, jnp.minimum(memory + 1, len(stages) - 1)

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        return members_at(self.stages, 0).accepts(observation)

    def prepared(self) -> "NonStationary":
        if not behaves_as(self, NonStationary):
            return self
        return NonStationary(self.stages.prepared())

    def tabulate(self, num_states: int, num_actions: int) -> tuple["NonStationary", list[Fault]]:
        if not behaves_as(self, NonStationary):
            raise no_tables(self)
        tables, faults = _tabulate_each(self.stages, num_states, num_actions, "Stage")
        return NonStationary(tables), faults

    def uses(self, num_actions: int) -> Bool[Numbers, "*batch S A"]:
        """Flag what some stage may play.

        Args:
            num_actions: their number.

        Returns:
            A flag for each state and action.

        Raises:
            TypeError: unless the stages are tables, as `tabulate` makes them.
        """
        if not isinstance(self.stages, Table):
            raise TypeError(f"{type(self.stages).__name__} stages are no tables: tabulate the policy first.")
        return jnp.any(self.stages.uses(num_actions), -3)


class OneOf(AbstractReactivePolicy):
    """What `stack` makes of policies of different kinds. Each lane runs every option.

    Attributes:
        options: each is one policy, or a batch with one axis.
        index: a place among the policies of all the options, laid end to end.
    """

    options: Shared[tuple[AbstractReactivePolicy, ...]]
    index: Int[Array, "*batch"]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def draws(self) -> int:
        return max(option.draws for option in self.options.value)

    @property
    def is_discrete(self) -> bool:
        return all(option.is_discrete for option in self.options.value)

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        answers = [option.accepts(observation) for option in self._candidates]
        if all(answer is None for answer in answers):
            return None
        return self._pick([True if answer is None else answer for answer in answers])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return self._pick([action_law(option, observation, num_actions) for option in self._candidates])

    def act(self, observation: PyTree, noise: Noise) -> PyTree:
        return self._pick([option.act(observation, noise[: option.draws]) for option in self._candidates])

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Tabular, list[Fault]]:
        tables = []
        faults = []
        for position, option in enumerate(self._candidates):
            table, of_option = option.tabulate(num_states, num_actions)
            tables.append(table.as_tabular(num_actions))
            # An option's fault belongs only to the policy that is that option.
            faults += [replaced(fault, found=fault.found & (self._chosen == position)) for fault in of_option]
        return self._pick(tables), faults

    @property
    def _starts(self) -> Int[np.ndarray, " options"]:
        """The index of each option's first policy."""
        return np.cumsum([0, *(option.size for option in self.options.value[:-1])], dtype=np.int32)

    @property
    def _chosen(self) -> Int[Array, ""]:
        """The option that `index` falls in."""
        return (self.index >= self._starts).sum() - 1

    @property
    def _candidates(self) -> list[AbstractReactivePolicy]:
        """One policy from each option. That of the chosen option is the one at `index`."""
        return [
            members_at(option, jnp.clip(self.index - start, 0, option.size - 1)) if option.batch_shape else option
            for option, start in zip(self.options.value, self._starts, strict=True)
        ]

    def _pick(self, each: list[PyTree]) -> PyTree:
        return jax.tree.map(lambda *arrays: jnp.stack(arrays)[self._chosen], *as_parameters(each, "The action"))


def all_accept(answers: list[Bool[Array, "..."] | None]) -> Bool[Array, ""] | None:
    """Join answers of `accepts`, where `None` means that the policy is always defined."""
    given = [answer.all() for answer in answers if answer is not None]
    return jnp.stack(given).all() if given else None


def _tabulate_each(batch: AbstractPolicy, num_states: int, num_actions: int, name: str) -> tuple[Table, list[Fault]]:
    """Tables for a batch with one axis. A fault is that of the first member that has it, called by `name`."""
    tables, faults = over_policies(lambda member: member.tabulate(num_states, num_actions), batch)()

    def of_first_member(each: Fault) -> Fault:
        fault = each.first(0)
        member = jnp.argmax(each.found, keepdims=True).astype(jnp.int32)
        position = jnp.concatenate([member, fault.position])
        return Fault(fault.found, position, fault.value, f"{name} {{}}: {fault.message}")

    return tables, list(map(of_first_member, faults))
