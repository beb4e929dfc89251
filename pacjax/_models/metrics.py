"""A model's named metrics: their declared ranges, and a model that pays them in place of its reward."""

import difflib
from collections.abc import Collection, Iterable, Mapping

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pacjax._base.checks import ArrayInput, Numbers, namespace, real_dtype
from pacjax._base.functions import assemble
from pacjax._models.built_in import AbstractWrapper
from pacjax._models.capabilities import bounds_of
from pacjax._models.interface import AbstractModel, Draws, RewardBounds, Specialisation, Step, as_range
from pacjax._models.steps import read_step
from pacjax.policies._interface import AbstractPolicy


def require_metrics(names: Iterable[str | None], known: Collection[str]) -> None:
    """Refuse a name that is not among the model's metrics. `None` stands for the return."""
    for name in names:
        if name is None or name in known:
            continue
        if not known:
            raise ValueError(
                f"The model has no metric {name!r}, nor any other. Let its step return a dictionary of them last."
            )
        near = difflib.get_close_matches(name, list(known), n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise ValueError(f"The model has no metric {name!r}. It has {', '.join(map(repr, sorted(known)))}.{hint}")


def as_metric_ranges(ranges: object) -> dict[str, Float[Array, "2"]]:
    if ranges is None:
        return {}
    if not isinstance(ranges, Mapping) or not all(isinstance(name, str) for name in ranges):
        raise TypeError(f"metric_ranges must be a dictionary from names to pairs (low, high), not {ranges!r}.")
    pairs = {name: as_range(f"The range of metric {name!r}", pair) for name, pair in ranges.items()}
    return {name: pair for name, pair in pairs.items() if pair is not None}


class Paying(AbstractWrapper):
    """A model whose reward is a weighted sum of another's metrics and reward.

    Whatever can be proved of a mean return can so be proved of a metric, or of a constraint on a ratio.

    Args:
        model: whose steps these are.
        factors: the weight of each metric, by its name. That of the reward has the key `None`.
    """

    model: AbstractModel
    of_metrics: dict[str, Float[Numbers, ""]]
    of_reward: Float[Numbers, ""] | None

    def __init__(self, model: AbstractModel, factors: Mapping[str | None, ArrayInput]) -> None:
        arrays = {name: namespace(factor).asarray(factor, real_dtype()) for name, factor in factors.items()}
        self.model = model
        self.of_metrics = {name: factor for name, factor in arrays.items() if name is not None}
        self.of_reward = arrays.get(None)

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        step = read_step(self.model.step(state, action, noise))
        require_metrics(self.of_metrics, step.metrics)
        terms = [factor * step.metrics[name] for name, factor in self.of_metrics.items()]
        if self.of_reward is not None:
            terms.append(self.of_reward * step.reward)
        return step._replace(reward=sum(terms))

    @property
    def undeclared(self) -> list[str | None]:
        """The terms that have no declared range."""
        ranges = self._ranges()
        return [name for name in self._factors() if name not in ranges]

    def reward_bounds(self) -> RewardBounds | None:
        if self.undeclared:
            return None
        ranges = self._ranges()
        ends = [jnp.sort(factor * jnp.asarray(ranges[name], real_dtype())) for name, factor in self._factors().items()]
        # The ranges have been checked, and this may run inside a loop, where a check would put a callback.
        return assemble(RewardBounds, reward_range=sum(ends), return_range=None, reward_std=None)

    def _factors(self) -> dict[str | None, Numbers]:
        of_reward = {} if self.of_reward is None else {None: self.of_reward}
        return {**self.of_metrics, **of_reward}

    def _ranges(self) -> dict[str | None, ArrayInput]:
        """Those of the metrics and the reward that hold at every step."""
        declared = bounds_of(self.model)
        if declared is None or declared.reward_range is None or declared.reward_std is not None:
            return {**self.model.metric_ranges()}
        return {**self.model.metric_ranges(), None: declared.reward_range}

    def tables(self) -> None:
        return None

    def _specialise(self, policies: AbstractPolicy) -> Specialisation:
        # A form for crowds would pay the inner model's reward.
        return self.model._specialise(policies)._replace(for_crowd=Specialisation().for_crowd)
