"""A model given by the user's own JAX functions."""

from collections.abc import Callable, Mapping
from typing import Self

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.checks import ArrayInput, as_count, as_switch, in_range
from pacjax._base.functions import Pure, as_parameters, call, replaced
from pacjax._models.built_in import AbstractSummed
from pacjax._models.interface import Draws, RewardBounds, Step
from pacjax._models.metrics import as_metric_ranges
from pacjax._models.steps import read_step
from pacjax._objectives.discount import Discount
from pacjax._objectives.discounted import discounted_sum
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling.forms import Form, as_form, draws_of, handed
from pacjax.policies._indices import STACKED, is_index


class Simulator(AbstractSummed):
    """Pure dynamics over any pytree state, driven by uniform noise.

    Every verb runs the functions as they are when it is called, with whatever globals and arrays they then read.

    Args:
        init: `init(u)` returns the first state.
        step: `step(state, action, u)` returns `(state, reward)` or `(state, reward, done)`. A dictionary of named
            scalars may come last: these metrics are summed over the same steps, with the same weights.
        discount: in [0, 1].
        noise: the shape of `u`, whose entries are independent and uniform on (0, 1). With `"key"`, `u` is a JAX key,
            the same for all policies at one step of one scenario.
        init_noise: the shape of the `u` that `init` receives; by default the same.
        observe: `observe(state)` returns what the policy sees; by default the state.
        parameters: a pytree passed to all three functions as a first argument, unless it is `None`.
            New values of the same shapes do not recompile.
        reward_range: `(low, high)`, bounds on every reward. Certificates and `horizon_for` need them.
        reward_std: for unbounded rewards, a bound on a reward's standard deviation given its state and action.
            `reward_range` then bounds its expectation.
        return_range: in place of `reward_range`, or to tighten it, bounds on the discounted sum of rewards from any
            state over any number of steps. A goal that pays 1 once has `(0, 1)`.
        metric_ranges: for any of the metrics, bounds `(low, high)` on its value at every step. Proved bounds on
            their means and ratios need them.
        time_limit: the number of steps after which every episode is cut off.
        num_actions: if actions are the integers from 0 up, their number. Any other action then raises.
        cost: whether the rewards are costs, so that the best policy has the least value.
        bits: hand over `u` as raw `uint32` bits, which the functions of `inverse_cdf` accept. They
            resolve 2^-32 everywhere, whereas float32 resolves only 2^-24 near 1.

    Attributes:
        parameters: the parameters, as JAX arrays.
        num_actions: the number of actions, or `None`.

    Raises:
        TypeError: if a function is not callable, or a shape or a count is of the wrong type.
        ValueError: if a number is out of its range, or a parameter does not fit JAX's 32 bits.

    Examples:
        >>> def step(stock, order, u):
        ...     sold = jnp.minimum(stock + order, pj.inverse_cdf.integer(u, 5))
        ...     return stock + order - sold, 2.0 * sold - order
        >>> shop = pj.Simulator(lambda u: 0, step, discount=1.0, time_limit=10)
        >>> result = pj.evaluate(shop, lambda stock: 4 - stock, pj.Scenarios(key, 10_000))
        >>> round(float(result.value))
        18
    """

    init_function: Pure
    step_function: Pure
    observe_function: Pure | None
    parameters: PyTree
    own_objective: AbstractObjective
    bounds: RewardBounds
    declared_metrics: dict[str, Float[Array, "2"]]
    num_actions: int | None = eqx.field(static=True)
    noise: Form = eqx.field(static=True)
    init_noise: Form = eqx.field(static=True)
    bits: bool = eqx.field(static=True)

    def __init__(
        self,
        init: Callable[..., PyTree],
        step: Callable[..., PyTree],
        discount: ArrayInput = 0.95,
        *,
        noise: int | tuple[int, ...] | str = (),
        init_noise: int | tuple[int, ...] | str | None = None,
        observe: Callable[..., PyTree] | None = None,
        parameters: PyTree = None,
        reward_range: ArrayInput = None,
        reward_std: ArrayInput = None,
        return_range: ArrayInput = None,
        metric_ranges: Mapping[str, ArrayInput] | None = None,
        time_limit: int | None = None,
        num_actions: int | None = None,
        cost: bool = False,
        bits: bool = False,
    ) -> None:
        self.init_function = Pure("init", init)
        self.step_function = Pure("step", step)
        self.observe_function = None if observe is None else Pure("observe", observe)
        self.parameters = as_parameters(parameters)
        self.own_objective = discounted_sum(Discount.of(discount), cost=cost, time_limit=time_limit)
        self.bounds = RewardBounds(reward_range, return_range, reward_std)
        self.declared_metrics = as_metric_ranges(metric_ranges)
        self.num_actions = None if num_actions is None else as_count("num_actions", num_actions)
        self.noise = as_form("noise", noise)
        self.init_noise = self.noise if init_noise is None else as_form("init_noise", init_noise)
        self.bits = as_switch("bits", bits)

    def _with_objective(self, objective: AbstractObjective) -> Self:
        return replaced(self, own_objective=objective)

    @property
    def reward_range(self) -> Float[Array, "2"] | None:
        """The declared bounds on a reward."""
        return self.bounds.reward_range

    @property
    def return_range(self) -> Float[Array, "2"] | None:
        """The declared bounds on a return."""
        return self.bounds.return_range

    @property
    def reward_std(self) -> Float[Array, ""] | None:
        """The declared bound on a reward's standard deviation."""
        return self.bounds.reward_std

    def reward_bounds(self) -> RewardBounds | None:
        if self.reward_range is None and self.return_range is None:
            return None
        return self.bounds

    def metric_ranges(self) -> Mapping[str, ArrayInput]:
        return self.declared_metrics

    @property
    def record_shape(self) -> tuple[int, ...] | None:
        return None if self.noise == "key" else self.noise

    @property
    def draws(self) -> int:
        return draws_of(self.noise)

    @property
    def init_draws(self) -> int:
        return draws_of(self.init_noise)

    def init(self, noise: UInt32[Array, " init_draws"]) -> PyTree:
        u = handed(noise, self.init_noise, bits=self.bits)
        state = call("init", self.init_function, self.parameters, u=u)
        return as_parameters(state, "The first state")

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        u = handed(noise, self.noise, bits=self.bits)
        result = call("step", self.step_function, self.parameters, state=state, action=action, u=u)
        step = read_step(_as_step(result))
        if step.reward.ndim:
            raise ValueError(
                f"The simulator's reward must be a scalar, not of shape {step.reward.shape}. "
                f"Return (state, reward) in that order, for one episode, and sum a reward's parts. {STACKED}"
            )
        return step

    def observe(self, state: PyTree) -> PyTree:
        if self.observe_function is None:
            return state
        return as_parameters(call("observe", self.observe_function, self.parameters, state=state), "The observation")

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""] | None:
        if self.num_actions is None:
            return None
        if not is_index(action):
            raise TypeError(
                f"This model's action is one integer, not {jax.tree.map(jax.typeof, action)}. "
                f"If the policy returns logits, wrap it in policies.Categorical. {STACKED}"
            )
        return in_range(action, self.num_actions)


def _as_step(result: object) -> Step:
    if isinstance(result, Step):
        return result
    if isinstance(result, tuple) and len(result) in (2, 3, 4):
        return Step(**dict(zip(("state", "reward", "done", "metrics"), result, strict=False)))
    if isinstance(result, tuple | list):
        found = f"a {type(result).__name__} of {len(result)}"
    else:
        found = "nothing" if result is None else "one value"
    raise TypeError(
        "The simulator's step must return (state, reward) or (state, reward, done), and may add a dictionary of "
        f"metrics, but it returned {found}. End it with `return state, reward`."
    )
