"""Distances between stationary policies of an MDP, and the size of a class of them.

These concern one step, so a model's discount and time limit do not change them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse
from scipy.spatial import distance

from pacjax._base.checks import ArrayInput, Fault, Numbers, as_array, raise_faults
from pacjax._base.compiling import compiled
from pacjax._guarantees.arguments import as_epsilon
from pacjax._models.capabilities import mdp_of, tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._models.tabular import AbstractTabular
from pacjax._sampling import distribution
from pacjax._simulate.verbs import Policies
from pacjax.policies._combined import Mixture
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy, behaves_as, over_policies
from pacjax.policies._tables import is_markov

_ROUNDING = 1e-6


def policy_distance(
    model: AbstractModel,
    first: Policies,
    second: Policies,
    *,
    states: ArrayInput | None = None,
    actions: ArrayInput | None = None,
) -> Float[np.ndarray, "..."]:
    """The L1 pseudo-metric `sum_x λ(x) sum_a μ(a) |π(x, a) - π'(x, a)|`.

    Args:
        model: an MDP.
        first: a batch of policies without memory.
        second: another.
        states: λ, of shape (S,); by default the initial law.
        actions: μ, of shape (A,); by default uniform.

    Returns:
        The distance between every two, with the batch axes of `first` and then those of `second`.

    Raises:
        TypeError: if the model is not an MDP, or a policy has memory.
        ValueError: if λ or μ is not a distribution of that shape.

    Examples:
        >>> left, right = pj.policies.Deterministic([[0] * 6, [1] * 6])
        >>> print(pj.theory.policy_distance(pj.domains.river_swim(), left, right))
        1.0
    """
    mdp = mdp_of(model, "policy_distance")
    by_state = _measure("states", states, mdp.initial_probability)
    by_action = _measure("actions", actions, np.full(mdp.num_actions, 1 / mdp.num_actions))
    weights = np.outer(by_state, by_action)
    return _between(lambda policies: _flat(action_tables(mdp, policies) * weights), first, second)


def kernel_distance(
    model: AbstractModel, first: Policies, second: Policies, *, states: ArrayInput | None = None
) -> Float[np.ndarray, "..."]:
    """The pseudo-metric `sum_x λ(x) sum_y |P(x, y) - P'(x, y)|` between the chains that the policies induce.

    With a uniform μ it is at most the number of actions times `policy_distance`. Lemma 1 omits that factor.

    Args:
        model: an MDP.
        first: a batch of policies without memory.
        second: another.
        states: λ, of shape (S,); by default the initial law.

    Returns:
        The distance between every two, with the batch axes of `first` and then those of `second`.

    Raises:
        TypeError: if the model is not an MDP, or a policy has memory.
        ValueError: if λ is not a distribution of that shape.

    Examples:
        >>> model = pj.MDP([[[1, 0], [0.75, 0.25]]] * 2, 0.0)
        >>> stay, risk = pj.policies.Deterministic([[0, 0], [1, 1]])
        >>> print(pj.theory.kernel_distance(model, stay, risk))
        0.5
    """
    mdp = mdp_of(model, "kernel_distance")
    return _between(lambda policies: weighted_chains(mdp, policies, states), first, second)


def epsilon_net(
    model: AbstractModel, policies: Policies, epsilon: ArrayInput, *, states: ArrayInput | None = None
) -> Int[np.ndarray, " size"]:
    """A subset that comes within `epsilon` of every policy, in `kernel_distance`.

    Each member is the farthest from those before it, so the net is no larger than the least one for `epsilon / 2`.

    Args:
        model: an MDP.
        policies: a batch of policies without memory.
        epsilon: the radius.
        states: the distance's λ, of shape (S,); by default the initial law.

    Returns:
        The members' places in the flattened batch.

    Raises:
        TypeError: if the model is not an MDP, or a policy has memory.
        ValueError: if `epsilon` is not positive, or λ is not a distribution of that shape.

    Examples:
        >>> model = pj.MDP([[[1, 0], [0, 1]]] * 2, 0.0)
        >>> policies = pj.policies.Tabular([[[1 - p, p]] * 2 for p in (0, 0.1, 0.9, 1)])
        >>> print(pj.theory.epsilon_net(model, policies, 0.5))
        [0 3]
    """
    epsilon = as_epsilon(epsilon)
    points = weighted_chains(mdp_of(model, "epsilon_net"), policies, states)
    net = []
    nearest = np.full(len(points), np.inf)
    while nearest.max() > epsilon:
        farthest = nearest.argmax()
        net.append(farthest)
        nearest = np.minimum(nearest, np.abs(points - points[farthest]).sum(1))
    return np.array(net)


def convex_dimension(model: AbstractModel, policies: Policies, *, induced: bool = False) -> int:
    """The affine dimension of the mixtures of some policies: d in Lemma 2.

    Directions of less than 1e-6 count as rounding.

    Args:
        model: an MDP or a POMDP.
        policies: a batch of policies without memory, or a `Mixture`, which stands for its base.
        induced: give the dimension of their chains on an MDP, which is no larger.

    Returns:
        The dimension.

    Raises:
        TypeError: if the model has no such tables, or a policy has memory.

    Examples:
        >>> pj.theory.convex_dimension(pj.domains.river_swim(), pj.policies.Deterministic(np.eye(6, dtype=int)))
        5
    """
    policies = as_policy(policies)
    if isinstance(policies, Mixture) and behaves_as(policies, Mixture):
        policies = policies.base.value
    points = _flat(action_tables(tables_of(model, "convex_dimension"), policies))
    if induced:
        points = points @ chain_map(mdp_of(model, "The dimension of induced chains")).matrix
    return int(np.linalg.matrix_rank(points - points[0], tol=_ROUNDING * max(points.shape) ** 0.5))


def action_tables(tables: AbstractTabular, policies: Policies) -> Float[np.ndarray, "M S A"]:
    """Each policy's probability of each action in each state."""
    policies = as_policy(policies)
    if not is_markov(policies):
        raise TypeError("This needs memoryless policies with known action probabilities.")
    return np.asarray(raise_faults(*_fitted(tables, policies)), float)


@compiled
def _fitted(tables: AbstractTabular, policies: AbstractPolicy) -> tuple[Float[Array, "M S A"], list[Fault]]:
    fitted, faults = over_policies(tables.fit, policies.reshape(-1))()
    return fitted.as_tabular(tables.dynamics.num_actions).probabilities, faults


class ChainMap(NamedTuple):
    """The linear map from a policy's flattened table to those entries P(x, y) of its chain that can be positive."""

    matrix: sparse.csr_array
    origin: Int[np.ndarray, " entries"]
    destination: Int[np.ndarray, " entries"]


def chain_map(mdp: MDP) -> ChainMap:
    mdp = mdp.padded()
    state, action, _ = np.indices(mdp.next_state.shape, np.int64).reshape(3, -1)
    entries, column = np.unique(state * mdp.num_states + np.ravel(mdp.next_state), return_inverse=True)
    row = state * mdp.num_actions + action
    chances = np.ravel(mdp.probability).astype(float)
    matrix = sparse.csr_array((chances, (row, column)), (mdp.num_states * mdp.num_actions, len(entries)))
    return ChainMap(matrix, *np.divmod(entries, mdp.num_states))


def weighted_chains(mdp: MDP, policies: Policies, states: ArrayInput | None) -> Float[np.ndarray, "M entries"]:
    """`λ(x) P(x, y)` for each policy, at the entries of `chain_map`."""
    by_state = _measure("states", states, mdp.initial_probability)
    return _flat(action_tables(mdp, policies) * by_state[:, None]) @ chain_map(mdp).matrix


def _measure(name: str, given: ArrayInput | None, default: Numbers) -> Float[np.ndarray, " size"]:
    if given is None:
        return np.asarray(default, float)
    chances = as_array(name, given)
    if chances.shape != default.shape:
        raise ValueError(f"{name} must have shape {default.shape}, not {chances.shape}.")
    return np.asarray(distribution.checked(chances, f"The probabilities in {name}").probability, float)


def _between(points: Callable[[Policies], np.ndarray], first: Policies, second: Policies) -> np.ndarray:
    shape = as_policy(first).batch_shape + as_policy(second).batch_shape
    return distance.cdist(points(first), points(second), "cityblock").reshape(shape)


def _flat(tables: Float[np.ndarray, "M S A"]) -> Float[np.ndarray, "M pairs"]:
    return tables.reshape(len(tables), -1)
