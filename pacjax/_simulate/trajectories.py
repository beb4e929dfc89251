"""What `rollout` returns."""

import equinox as eqx
from jaxtyping import Array, Bool, Float, PyTree


class Trajectories(eqx.Module):
    """Every step of every policy on every scenario. Arrays start with the axes (*batch, n, time).

    Attributes:
        states: `horizon + 1` states. After an episode ends, its last state repeats.
        observations: what the policy saw at each step.
        actions: the actions. Those after the end of an episode mean nothing.
        rewards: the undiscounted rewards, which are 0 after the end.
        alive: whether the step belongs to the episode.
        returns: the discounted returns, without a time axis.
        metrics: each metric at each step, by its name. Like rewards, they are undiscounted, and 0 after the end.
        metric_totals: their sums, weighted as the returns are.

    Examples:
        >>> paths = pj.rollout(pj.domains.river_swim(), lambda state: 1, pj.Scenarios(key, 4, horizon=10))
        >>> paths.states.shape, paths.rewards.shape, paths.returns.shape
        ((4, 11), (4, 10), (4,))
    """

    states: PyTree
    observations: PyTree
    actions: PyTree
    rewards: Float[Array, "..."]
    alive: Bool[Array, "*batch n horizon"]
    returns: Float[Array, "..."]
    metrics: dict[str, Float[Array, "..."]] = eqx.field(default_factory=dict)
    metric_totals: dict[str, Float[Array, "..."]] = eqx.field(default_factory=dict)
