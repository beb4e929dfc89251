"""How many steps a search simulates: in training, and in all that follows it."""

from typing import NamedTuple

from pacjax._base.checks import ArrayInput, as_count, is_traced
from pacjax._guarantees.horizon import horizon_within
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios

_UNSEEN_IN_TRAINING = 1e-3


class Horizons(NamedTuple):
    training: int | None
    """`None` if the method counts all steps exactly."""
    of_data: int | None
    """The horizon of the data that are replayed, if any are and they have one. No simulation is longer."""

    @classmethod
    def of(
        cls,
        model: AbstractModel,
        given: ArrayInput | None,
        scenarios: Scenarios | None,
        *,
        simulates: bool,
        may_shorten: bool,
    ) -> "Horizons":
        """From a search's arguments. A limit on a total is about all its steps, so constraints may not shorten."""
        own = None if scenarios is None else scenarios.horizon
        of_data = own if scenarios is not None and scenarios.source.entry is not None else None
        if given is not None:
            given = as_count("horizon", given)
        if of_data is not None:
            # Data that cannot fill the time limit or the horizon are refused, and never cut short in silence.
            needed = model.time_limit or given or 1
            if needed > of_data:
                raise ValueError(
                    f"The scenarios are too short: they have {of_data:,} steps, and this needs {needed:,}."
                )

        training = given or own
        if is_self_limiting(model):
            usual = model.objective.horizon(_UNSEEN_IN_TRAINING)
            if training is not None and not may_shorten:
                training = max(training, usual)
            elif given is None and of_data is not None:
                training = usual
        if training is None and (simulates or model.objective.needs_horizon):
            training = model.objective.horizon(_UNSEEN_IN_TRAINING)
        return cls(_least(training, model.time_limit, of_data), of_data)

    def counted(self, model: AbstractModel, held_out: int) -> int | None:
        """The steps on which policies are compared and judged; `None` if only a certificate can tell."""
        if not is_self_limiting(model):
            return self.training
        return _least(horizon_within(model, (), min(1e-3, 1 / held_out)), self.of_data)


def is_self_limiting(model: AbstractModel) -> bool:
    """Whether a time limit, or a discount that is known to be below 1, says how many steps matter."""
    discount = model.objective.discount
    return model.time_limit is not None or (not is_traced(discount.value) and float(discount) < 1)


def _least(steps: int | None, *limits: int | None) -> int | None:
    if steps is None:
        return None
    return min([steps, *(limit for limit in limits if limit is not None)])
