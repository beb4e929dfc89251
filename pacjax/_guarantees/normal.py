"""`Normal`: approximate intervals, which need no range."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from pacjax._stats import normal
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval

_ROUNDINGS = 32


class Normal(AbstractBound):
    """Approximate intervals from the central limit theorem. The model need declare nothing.

    Example:
        >>> noisy = pj.Simulator(lambda u: 0, lambda state, action, u: (state, u))
        >>> result = pj.certify(noisy, lambda state: 0, key, 1000, method=pj.bounds.Normal(), horizon=1)
        >>> round(float(result.epsilon), 2)
        0.02
    """

    name: ClassVar[str] = "normal approximation"
    needs_range: ClassVar[bool] = False
    anytime: ClassVar[bool] = True
    adapts: ClassVar[bool] = True
    approximate: ClassVar[bool] = True
    standing: ClassVar[str] = "approximate"
    assumption: ClassVar[str] = (
        f"{AbstractBound.assumption}; no event that is too rare to have been seen matters to the mean"
    )

    def interval(self, history: History, goal: Goal) -> Interval:
        whole = history.whole
        level = goal.level
        if goal.n is None:
            level = normal.at_all_times(level, whole.size, normal.FEWEST)
        size = jnp.abs(whole.mean) + whole.std
        spread = jnp.inf
        if whole.floor is not None and whole.ceiling is not None:
            spread = whole.ceiling - whole.floor
        value, lower, upper = normal.limits(whole, level, spread)
        rounding = _ROUNDINGS * jnp.finfo(value.dtype).eps * size
        return Interval(value, lower - rounding, upper + rounding)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        if n < normal.FEWEST:
            return np.inf
        return float(normal.student_quantile(normal.normal_quantile(level), n - 1)) * std / np.sqrt(n)
