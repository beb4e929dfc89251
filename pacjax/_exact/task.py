"""What `solve` is asked of an MDP, and how a solver's findings become the answer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import Numbers, is_traced, to_device
from pacjax._base.functions import assemble
from pacjax._exact import scales
from pacjax._exact.chain import from_start
from pacjax._exact.finite import Span
from pacjax._exact.optimum import Optimum, Problem
from pacjax._exact.solution import Solution
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective
from pacjax.policies._combined import NonStationary
from pacjax.policies._tables import Deterministic


class Task(NamedTuple):
    """An MDP to solve."""

    mdp: MDP
    objective: AbstractObjective
    max_iterations: int
    span: Span | None = None
    """The steps that need a table of actions each; `None` if one table serves for all."""
    terminal: Float[Array, " S"] | None = None
    """The values after those steps."""

    @property
    def is_traced(self) -> bool:
        return is_traced(self)


class Answer(NamedTuple):
    """The arrays of a `Solution`."""

    actions: Any
    value: Any
    state_values: Any
    q: Any
    lower: Any = None
    upper: Any = None
    state_lower: Any = None
    state_upper: Any = None
    bias: Any = None

    def solution(self, quantity: str | None = None) -> Solution:
        fields = to_device(self)._asdict()
        actions = fields.pop("actions")
        table = assemble(Deterministic, actions=actions)
        return Solution(policy=table if actions.ndim == 1 else NonStationary(table), quantity=quantity, **fields)


class Units(NamedTuple):
    """In a program: how a model's rewards become those of a `Problem`, and its values come back."""

    mdp: MDP
    factor: Float[Array, ""]

    @classmethod
    def of(cls, task: Task) -> "Units":
        largest = jnp.abs(task.mdp.expected_reward).max()
        if task.terminal is not None:
            largest = jnp.maximum(largest, jnp.abs(task.terminal).max())
        return cls(task.mdp, task.objective.sign * scales.magnification(largest))

    def problem(self, discount: Discount) -> Problem:
        reward = jnp.where(self.mdp.available, self.factor * self.mdp.expected_reward, -jnp.inf)
        return Problem(self.mdp, reward, discount)

    def answer(self, optimum: Optimum, divisor: Numbers | int = 1) -> Answer:
        values = optimum.values / divisor / self.factor
        return Answer(optimum.actions, from_start(self.mdp, values), values, optimum.q / divisor / self.factor)


def answer_on_host(
    task: Task,
    actions: Numbers,
    values: Numbers,
    q: Numbers,
    bounds: tuple[Numbers, Numbers] | None = None,
    bias: Numbers | None = None,
) -> Answer:
    """From findings of which more is better. The task's arrays must be NumPy's."""
    sign = task.objective.sign
    start = np.asarray(task.mdp.initial_probability, np.float64)
    # Bounds must be rounded outward in the type that the caller gets, which is narrower if x64 is now off.
    dtype = jax.dtypes.canonicalize_dtype(task.mdp.probability.dtype)

    def narrowed(numbers: Numbers | float) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(sign * numbers + 0.0, dtype)  # The sum turns -0 into 0.

    mean = start @ values / start.sum()
    answer = Answer(actions.astype(np.int32), narrowed(mean), narrowed(values), narrowed(q))
    scales.overflow(answer.state_values).raise_if_found()
    if bias is not None:
        answer = answer._replace(bias=narrowed(bias))
        scales.overflow(answer.bias).raise_if_found()
    if bounds is None:
        return answer

    below, above = (sign * bound for bound in bounds[::sign])
    lower = np.minimum(below, sign * values)
    upper = np.maximum(above, sign * values)
    return answer._replace(
        lower=-_rounded_up(_mean_above(-lower, start, dtype), dtype),
        upper=_rounded_up(_mean_above(upper, start, dtype), dtype),
        state_lower=-_rounded_up(-lower, dtype),
        state_upper=_rounded_up(upper, dtype),
    )


def _mean_above(values: np.ndarray, start: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An upper bound on the mean over the first state, whose law was rounded too."""
    chances = start[start > 0] / start.sum()
    possible = values[start > 0]
    rounding = 0 if len(chances) == 1 else 3 * np.finfo(dtype).eps + len(chances) * np.finfo(float).eps
    return np.asarray(chances @ (possible + rounding * np.abs(possible)))


def _rounded_up(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        nearest = numbers.astype(dtype)
    rounded = np.where(nearest < numbers, np.nextafter(nearest, np.inf, dtype=dtype), nearest)
    # XLA reads a subnormal number as zero.
    tiny = np.finfo(dtype).tiny
    return np.where((rounded > 0) & (rounded < tiny), tiny, rounded)
