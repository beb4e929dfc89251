"""Distances between stationary policies of an MDP, and the size of a class of them."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy import sparse
from scipy.spatial import distance

from pacjax._base.checks import as_array, raise_faults
from pacjax._exact.value import as_mdp, as_tabular
from pacjax._guarantees.sampler import as_epsilon
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._sampling import distribution
from pacjax._simulate.verbs import Policies
from pacjax.policies._combined import Mixture
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import over_policies
from pacjax.policies._tables import is_markov


def action_tables(model: Any, policies: Policies) -> Float[np.ndarray, "M S A"]:
    policies = as_policy(policies)
    if not is_markov(policies):
        raise TypeError("This needs memoryless policies with known action probabilities.")
    tables = raise_faults(*over_policies(model.bind, policies.reshape(-1))())
    return np.asarray(tables.as_tabular(model.num_actions).probabilities, float)


def kernels(mdp: MDP) -> tuple[Any, Int[np.ndarray, " pairs"]]:
    """A sparse map from a policy's table to its chain's possible entries, and those entries as `x * S + y`."""
    states, actions, _ = np.indices(mdp.successor.shape, np.int64).reshape(3, -1)
    pairs, column = np.unique(states * mdp.num_states + np.ravel(mdp.next_state), return_inverse=True)
    chances, shape = np.ravel(mdp.probability).astype(float), (mdp.num_states * mdp.num_actions, len(pairs))
    return sparse.csr_array((chances, (states * mdp.num_actions + actions, column)), shape), pairs


def _measure(name: str, given: Any, default: Any) -> np.ndarray:
    if given is None:
        return np.asarray(default, float)
    given = as_array(name, given)
    if given.shape != default.shape:
        raise ValueError(f"{name} must have shape {default.shape}, not {given.shape}.")
    return np.asarray(distribution.checked(given, f"The probabilities in {name}").probability, float)


def _policy_points(mdp: MDP, policies: Policies, states: Any, actions: Any) -> Float[np.ndarray, "M entries"]:
    by_action = _measure("actions", actions, np.full(mdp.num_actions, 1 / mdp.num_actions))
    weighted = action_tables(mdp, policies) * _measure("states", states, mdp.initial_probability)[:, None] * by_action
    return weighted.reshape(len(weighted), -1)


def _kernel_points(mdp: MDP, policies: Policies, states: Any) -> Float[np.ndarray, "M entries"]:
    weighted = action_tables(mdp, policies) * _measure("states", states, mdp.initial_probability)[:, None]
    return weighted.reshape(len(weighted), -1) @ kernels(mdp)[0]


def _between(points: Any, first: Policies, second: Policies) -> np.ndarray:
    shape = as_policy(first).batch_shape + as_policy(second).batch_shape
    return distance.cdist(points(first), points(second), "cityblock").reshape(shape)


def policy_distance(
    model: AbstractModel,
    first: Policies,
    second: Policies,
    *,
    states: ArrayLike | None = None,
    actions: ArrayLike | None = None,
) -> Float[np.ndarray, "..."]:
    """The L1 pseudo-metric `sum_x λ(x) sum_a μ(a) |π(x, a) - π'(x, a)|`, between every two policies of two batches.

    λ is `states`, by default the initial law. μ is `actions`, by default uniform.
    """
    return _between(lambda policies: _policy_points(as_mdp(model), policies, states, actions), first, second)


def kernel_distance(
    model: AbstractModel, first: Policies, second: Policies, *, states: ArrayLike | None = None
) -> Float[np.ndarray, "..."]:
    """The pseudo-metric `sum_x λ(x) sum_y |P(x, y) - P'(x, y)|` between the chains that the policies induce.

    With a uniform μ it is at most the number of actions times `policy_distance`. Lemma 1 omits that factor.
    """
    return _between(lambda policies: _kernel_points(as_mdp(model), policies, states), first, second)


def epsilon_net(
    model: AbstractModel, policies: Policies, epsilon: float, *, states: ArrayLike | None = None
) -> Int[np.ndarray, " size"]:
    """Places in the flattened batch of a subset that comes within `epsilon` of every policy, in `kernel_distance`.

    Each is the farthest from those before it, so the net is no larger than the least one for `epsilon / 2`.
    """
    points, epsilon = _kernel_points(as_mdp(model), policies, states), as_epsilon(epsilon)
    net, nearest = [], np.full(len(points), np.inf)
    while nearest.max() > epsilon:
        net.append(nearest.argmax())
        nearest = np.minimum(nearest, distance.cdist(points[net[-1:]], points, "cityblock")[0])
    return np.array(net)


def convex_dimension(model: AbstractModel, policies: Policies, *, induced: bool = False) -> int:
    """The affine dimension of the mixtures of these policies, or of a `Mixture`'s base: d in Lemma 2.

    With `induced` it is that of their chains, which is no larger. Directions of less than 1e-6 count as rounding.
    """
    policies = policies.base.value if isinstance(policies, Mixture) else policies
    tables = action_tables(as_tabular(model), policies)
    points = tables.reshape(len(tables), -1)
    points = points @ kernels(as_mdp(model))[0] if induced else points
    return int(np.linalg.matrix_rank(points - points[0], tol=1e-6 * max(points.shape) ** 0.5))
