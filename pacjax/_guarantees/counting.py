"""A bound over a whole class of policies, from counting the ways in which it can act on a sample."""

import math
from typing import ClassVar

import equinox as eqx
import jax
from jaxtyping import ArrayLike

from pacjax._base.checks import Numbers, as_count, namespace
from pacjax._base.functions import replaced
from pacjax._base.splitting import is_ours
from pacjax._guarantees.outline import outline_of
from pacjax._models.capabilities import num_actions_of
from pacjax._models.chain import InducedChain
from pacjax._models.interface import AbstractModel
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval, Level
from pacjax.policies._combined import Mixture, NonStationary
from pacjax.policies._controller import Controller
from pacjax.policies._functions import Recurrent
from pacjax.policies._interface import AbstractPolicy, behaves_as
from pacjax.policies._tables import Deterministic, is_markov


class Counting(AbstractBound):
    """One margin that holds for infinitely many policies, even those picked after seeing the scenarios.

    It is for one player whose only random choice is to draw each action from its probabilities. The margin comes from
    Sauer's lemma, Massart's and McDiarmid's.

    Args:
        dimension: the pseudo-dimension of the class's cumulative action probabilities. For a convex class that is
            its affine dimension, which an `InducedChain` needs in any case. For a `Mixture` the default is one less
            than the number of base policies, and the class is all their mixtures. The number of a softmax's
            parameters does not qualify.

    Attributes:
        dimension: that number.
        log_comparisons: once fitted, the logarithm of how many comparisons with noise decide one trajectory.

    Raises:
        ValueError: if `dimension` is negative.

    Examples:
        >>> arms = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], discount=0.0)
        >>> mixtures = pj.policies.Mixture(pj.policies.Deterministic([[0], [1]]), [0.5, 0.5])
        >>> result = pj.certify(arms, mixtures, key, 10_000, method=pj.bounds.Counting(), horizon=1)
        >>> round(float(result.epsilon), 3)
        0.06
    """

    name: ClassVar[str] = "counting"
    takes_numpy: ClassVar[bool] = True
    whole_class: ClassVar[bool] = True
    standing: ClassVar[str] = "valid for the whole class"
    scope: ClassVar[str] = "The same margins hold for every policy of the class, on the same scenarios."
    assumption: ClassVar[str] = (
        "the class and the sample size were chosen without these scenarios; "
        "the class has this dimension in exact arithmetic"
    )

    dimension: int | None = eqx.field(static=True)
    log_comparisons: float | None = eqx.field(static=True)

    def __init__(self, dimension: int | None = None) -> None:
        self.dimension = None if dimension is None else as_count("dimension", dimension, least=0)
        self.log_comparisons = None

    def fitted(self, model: AbstractModel, policies: AbstractPolicy, horizon: int) -> "Counting":
        dimension = own_dimension(policies) if self.dimension is None else self.dimension
        if dimension is None:
            raise ValueError("Only a Mixture tells its class. For other policies, pass Counting(dimension).")
        if outline_of(model, policies).players or not _draws_only_its_action(policies):
            raise ValueError(
                "The counting bound is for one player whose only random choice is to draw the action from its "
                f"probabilities. This {type(policies).__name__} has noise of its own, random memory or several players."
            )
        return replaced(self, dimension=dimension, log_comparisons=_log_comparisons(model, policies, horizon))

    def level(self, delta: float | Numbers, intervals: int) -> Level:
        # The supremum over the class has two sides, however many policies are shown.
        return super().level(delta, 1)

    def interval(self, history: History, goal: Goal) -> Interval:
        whole = history.whole
        return Interval.around(whole.mean, goal.span * self._margin(whole.size, goal.level))

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return span * float(self._margin(n, level))

    def _margin(self, n: ArrayLike, level: ArrayLike) -> Numbers:
        """For returns in [0, 1]."""
        if self.dimension is None or self.log_comparisons is None:
            raise ValueError("The counting bound depends on the problem: call its fitted(model, policies, horizon).")
        xp = namespace(n, level)
        # Sauer: m comparisons have at most (e m / d)^d patterns, or e^d if m is less than d.
        log_ratio = xp.log(n / max(self.dimension, 1)) + self.log_comparisons
        log_patterns = self.dimension * (1 + xp.maximum(log_ratio, 0))
        return xp.sqrt(2 * log_patterns / n) + xp.sqrt(level / (2 * n))


def own_dimension(policies: AbstractPolicy) -> int | None:
    """The dimension of the class that a batch stands for, if it tells."""
    if isinstance(policies, Mixture) and behaves_as(policies, Mixture):
        return policies.weights.shape[-1] - 1
    return None


def _draws_only_its_action(policy: AbstractPolicy) -> bool:
    """Whether the policy uses noise only to compare one word of it with its cumulative action probabilities."""
    if policy.draws != 1:
        return policy.draws == 0
    if isinstance(policy, NonStationary) and behaves_as(policy, NonStationary):
        return _draws_only_its_action(policy.stages)
    if isinstance(policy, Controller) and behaves_as(policy, Controller):
        return behaves_as(policy.start, Deterministic) and behaves_as(policy.links, Deterministic)
    if is_markov(policy):
        return is_ours(type(policy).act)
    return behaves_as(policy, Recurrent)


def _log_comparisons(model: AbstractModel, policies: AbstractPolicy, horizon: int) -> float:
    """Of how many comparisons there are in a scenario, over all the trajectories that any policy can take in it."""
    for part in jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, InducedChain)):
        if isinstance(part, InducedChain):  # Its one draw picks the outcome as well as the action.
            return math.log(horizon * part.order.size)
    tables = model.tables()
    if tables is not None and is_markov(policies):
        return math.log(horizon * tables.available.size)  # pyright: ignore[reportAttributeAccessIssue]
    actions = num_actions_of(model) or getattr(policies, "num_actions", None)
    if not isinstance(actions, int):
        raise ValueError("The counting bound needs the Simulator's num_actions.")
    # Each sequence of actions leads to a history of its own.
    return (horizon + 1) * math.log(actions)
