"""What a model is: a small core that every verb needs, and optional answers that open further verbs."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree, Shaped, UInt32

from pacjax._base.checks import ArrayInput, Fault, as_array, as_real, in_range, is_traced, owned, real_dtype, require
from pacjax._objectives.discount import Discount
from pacjax._objectives.discounted import discounted_sum
from pacjax._objectives.interface import AbstractObjective
from pacjax.policies._indices import is_index
from pacjax.policies._interface import AbstractPolicy

if TYPE_CHECKING:
    from pacjax._models.tabular import AbstractTabular

Draws: TypeAlias = Shaped[Array, " draws"]
"""What a step receives: words of 32 random bits, or the flattened entry of a record."""


class Step(NamedTuple):
    """The outcome of one action.

    Attributes:
        state: the next state.
        reward: a scalar, or a vector with one entry for each player.
        done: whether the episode ends here; `None` in a model whose episodes never end.
        action: the action taken, if the model drew it from what the policy handed over.
        metrics: a dictionary of scalars, which are summed as the reward is. Pass them by keyword.

    Examples:
        >>> pj.Step(state=3, reward=1.0, done=False).reward
        1.0
    """

    state: PyTree
    reward: ArrayInput
    done: ArrayInput = None
    action: PyTree = None
    metrics: ArrayInput = None


class RewardBounds(eqx.Module):
    """What a model declares about the size of its rewards. Certificates rest on it, and check their samples against it.

    Args:
        reward_range: `(low, high)`, bounds on every reward.
        return_range: in place of that, or to tighten it, bounds on the discounted sum of rewards from any state over
            any number of steps. A goal that pays 1 once has `(0, 1)`.
        reward_std: for unbounded rewards, a bound on a reward's standard deviation given its state and action.
            `reward_range` then bounds its expectation.

    Attributes:
        reward_range: an array of two numbers, or `None`.
        return_range: the same.
        reward_std: a number, or `None`.

    Raises:
        ValueError: if a range is not a finite pair in order, or `reward_std` is negative or infinite.

    Examples:
        >>> pj.RewardBounds((0, 5)).reward_range.tolist()
        [0.0, 5.0]
    """

    reward_range: Float[Array, "2"] | None
    return_range: Float[Array, "2"] | None
    reward_std: Float[Array, ""] | None

    def __init__(
        self, reward_range: ArrayInput = None, return_range: ArrayInput = None, reward_std: ArrayInput = None
    ) -> None:
        self.reward_range = as_range("reward_range", reward_range)
        self.return_range = as_range("return_range", return_range)
        self.reward_std = _as_std("reward_std", reward_std)


def as_range(name: str, bounds: ArrayInput) -> Float[Array, "2"] | None:
    if bounds is None:
        return None
    pair = as_array(name, bounds)
    if pair.shape != (2,):
        raise ValueError(f"{name} must be a pair (low, high).")
    low, high = pair
    is_finite = (abs(pair) <= jnp.finfo(real_dtype()).max).all()
    pair = require(pair, (low <= high) & is_finite, f"{name} must be finite, with low <= high.")
    return owned(pair, real_dtype())


def _as_std(name: str, std: ArrayInput) -> Float[Array, ""] | None:
    if std is None:
        return None
    if as_array(name, std).ndim:
        raise ValueError(f"{name} must be one number.")
    return as_real(name, std, lambda x: (x >= 0) & (x < math.inf), "finite and at least 0")


class Specialisation(NamedTuple):
    """How a built-in model runs a batch of policies faster. No result depends on it."""

    draws_from_tables: bool = False
    """If so, returns have no pathwise gradient, and the loop need not be one that can be differentiated."""
    is_lookup: bool = False
    """Whether `step` consists of table lookups and element-wise arithmetic alone."""
    bind: Callable[[AbstractPolicy], tuple[AbstractPolicy, list[Fault]]] | None = None
    """Gives one policy as the tables that run fastest, and what is wrong with it. Without it, each step is checked."""
    bind_work: int = 0
    """About how many table entries `bind` touches."""
    most_actions: int = 0
    """Of any one player. What `bind` gives is packed for so many."""
    for_crowd: Callable[[int], "AbstractModel | None"] = lambda policies: None
    """Gives a form that is faster when this many policies step through one scenario together, if there is one."""


class AbstractModel(eqx.Module):
    """Dynamics as pure functions of raw random bits, written for one trajectory.

    A subclass gives `discount`, `draws`, `init` and `step`, and can then be simulated, searched and explored. With
    `reward_bounds` it can be certified and raced, and with `tables` it has exact values too. If its actions are the
    integers from 0 up, it may tell their number as `num_actions`.

    A model that hides its state keeps the latest observation in it and overrides `observe`. A model of several players
    takes and shows tuples, and pays a vector.

    Attributes:
        discount: in [0, 1].

    Examples:
        >>> class Coin(pj.AbstractModel):
        ...     discount: float = 0.5
        ...     draws = 1
        ...
        ...     def init(self, noise):
        ...         return 0
        ...
        ...     def step(self, state, action, noise):
        ...         return pj.Step(state, pj.inverse_cdf.bernoulli(noise[0], 0.25))
        ...
        ...     def reward_bounds(self):
        ...         return pj.RewardBounds((0, 1))
        >>> certificate = pj.certify(Coin(), lambda state: 0, key)
        >>> bool(certificate.lower < 0.5 < certificate.upper)
        True
    """

    discount: eqx.AbstractVar[Float[ArrayLike, ""]]

    # The core.

    @property
    @abc.abstractmethod
    def draws(self) -> int:
        """How many words of noise `step` receives."""

    @abc.abstractmethod
    def init(self, noise: UInt32[Array, " init_draws"]) -> PyTree:
        """Start an episode.

        Args:
            noise: `init_draws` words of 32 random bits, which the functions of `inverse_cdf` accept.

        Returns:
            The first state.
        """

    @abc.abstractmethod
    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        """Take one action.

        Args:
            state: the current state.
            action: what the policy chose.
            noise: `draws` words of 32 random bits; or, with `record_shape`, the flattened entry of a record.

        Returns:
            The next state, the reward, whether the episode ends, and any metrics.
        """

    # Optional answers.

    @property
    def init_draws(self) -> int:
        """How many words of noise `init` receives."""
        return 1

    @property
    def cost(self) -> bool:
        """Whether rewards are costs, so that the best policy has the least value."""
        return False

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which every episode is cut off, if there is one."""
        return None

    @property
    def record_shape(self) -> tuple[int, ...] | None:
        """The shape of the recorded data that `step` can take in place of noise. Its size must be `draws`."""
        return None

    def observe(self, state: PyTree) -> PyTree:
        """Show a state to the policy.

        Args:
            state: the current state.

        Returns:
            What the policy sees; by default the state.
        """
        return state

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""] | None:
        """Check an action. A simulation raises if a policy takes one that is not allowed.

        Args:
            state: the current state.
            action: what the policy chose.

        Returns:
            Whether the action exists in this state; `None` if all do. By default, whether it is below `num_actions`.
        """
        count = getattr(self, "num_actions", None)
        if isinstance(count, int) and is_index(action):
            return in_range(action, count)
        return None

    def reward_bounds(self) -> RewardBounds | None:
        """Declare how large rewards can be. Certificates need this, or `tables`.

        Returns:
            The bounds; by default `None`.
        """
        return None

    def metric_ranges(self) -> Mapping[str, ArrayInput]:
        """Declare how large metrics can be. Proved bounds on their means and ratios need this.

        Returns:
            For any of the metrics, bounds `(low, high)` on its value at every step; by default none.
        """
        return {}

    def tables(self) -> "AbstractTabular | None":
        """Describe the steps by transition tables. Exact values and `solve` need this.

        Returns:
            An `MDP`, a `POMDP` or a `MarkovGame` with the same states, actions and law of steps; by default `None`.
            Its own discount, time limit and `cost` are ignored in favour of this model's.
        """
        return None

    # What follows from those.

    @property
    def objective(self) -> AbstractObjective:
        """What a return is: the discount, the time limit and the sense, as one object."""
        # This is read inside loops, where a check of a traced discount would put a callback.
        discount = Discount.rounded(self.discount) if is_traced(self.discount) else Discount.of(self.discount)
        return discounted_sum(discount, cost=self.cost, time_limit=self.time_limit)

    @property
    def sign(self) -> int:
        """The factor that makes a larger value better."""
        return -1 if self.cost else 1

    @property
    def is_tabular(self) -> bool:
        """Whether the model has `tables`."""
        return self.tables() is not None

    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        """Weigh rewards as the objective does. A model that weighs them otherwise can be simulated, but not certified.

        Args:
            t: the numbers of some steps.
            horizon: the length of the simulation.

        Returns:
            What the rewards of these steps count for in a return.
        """
        return self.objective.weights(t, horizon)

    def reward_bound(self) -> Float[Array, ""] | None:
        """Bound the size of a step's expected reward.

        Returns:
            The bound that `reward_bounds` or `tables` implies; `None` if there is none.
        """
        declared = self.reward_bounds()
        if declared is not None and declared.reward_range is not None:
            return jnp.abs(declared.reward_range).max()
        tables = self.tables()
        return None if tables is None else jnp.abs(tables.player_rewards).max()

    def assumptions(self) -> tuple[str, ...]:
        """Say what a certificate takes on trust of this model's steps.

        Returns:
            Clauses for the certificate to print.
        """
        clauses = ("the simulator as it runs on its noise is the model",)
        if self.is_tabular:
            return (*clauses, "its tables describe its steps")
        return clauses

    def _specialise(self, policies: AbstractPolicy) -> Specialisation:
        return Specialisation()


def as_model(model: object) -> AbstractModel:
    if not isinstance(model, AbstractModel):
        hint = " Convert it with pacjax.from_gymnasium." if hasattr(model, "unwrapped") else ""
        if callable(model) or isinstance(model, AbstractPolicy):
            hint = " Pass the model before the policies, and make one from functions with pj.Simulator(init, step)."
        raise TypeError(f"Expected a model, such as an MDP or a Simulator, not {type(model).__name__}.{hint}")
    return model
