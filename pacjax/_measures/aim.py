"""A verb's arguments about measures, checked against the model."""

from collections.abc import Iterable

import equinox as eqx

from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._measures.means import Mean
from pacjax._models.metrics import require_metrics
from pacjax._objectives.interface import AbstractObjective


class Aim(eqx.Module):
    """What `select` and `search` look for: the largest `sign * measure` among those that meet the constraints."""

    measure: AbstractMeasure
    constraints: tuple[Constraint, ...]
    sign: int = eqx.field(static=True)

    @property
    def measures(self) -> tuple[AbstractMeasure, ...]:
        """Its own, and then that of each constraint."""
        return (self.measure, *(constraint.measure for constraint in self.constraints))

    @property
    def metrics(self) -> tuple[str, ...]:
        return metrics_read(self.measures)


def aim_of(
    objective: AbstractObjective,
    known: Iterable[str],
    *,
    minimize: object = None,
    maximize: object = None,
    subject_to: object = None,
) -> Aim:
    """What a verb's keywords ask for, of a model with this objective and the `known` metrics."""
    known = tuple(known)
    if minimize is not None and maximize is not None:
        raise ValueError("Give minimize= or maximize=, not both. To limit a second measure, use subject_to=.")
    measure, sign = Mean(), objective.sign
    if minimize is not None:
        measure, sign = as_measure("minimize", minimize, objective, known), -1
    if maximize is not None:
        measure, sign = as_measure("maximize", maximize, objective, known), 1
    constraints = tuple(_as_constraint(entry, objective, known) for entry in several(subject_to))
    return Aim(measure, constraints, sign)


def as_measure(name: str, measure: object, objective: AbstractObjective, known: Iterable[str]) -> AbstractMeasure:
    """A user's measure, if it suits the model. A metric's name stands for its mean."""
    if isinstance(measure, str):
        measure = Mean(measure)
    if isinstance(measure, Constraint):
        raise TypeError(f"{name} takes a measure, not the constraint {measure!r}. Constraints go in subject_to=.")
    if not isinstance(measure, AbstractMeasure):
        raise TypeError(f"{name} takes a measure, such as pj.measures.Quantile(0.95), not {measure!r}.")
    require_metrics(measure.reads, tuple(known))
    measure.check(objective)
    return measure


def _as_constraint(constraint: object, objective: AbstractObjective, known: Iterable[str]) -> Constraint:
    if isinstance(constraint, AbstractMeasure):
        raise TypeError(f"subject_to needs a limit on {constraint!r}: add .at_least(...) or .at_most(...).")
    if not isinstance(constraint, Constraint):
        raise TypeError(
            f"subject_to takes constraints, such as pj.measures.Mean('late').at_most(3), not {constraint!r}."
        )
    as_measure("subject_to", constraint.measure, objective, known)
    return constraint


def several(given: object) -> tuple[object, ...]:
    """An argument that takes none, one or several things."""
    if given is None:
        return ()
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(given)
    return (given,)


def is_plain_mean(measure: AbstractMeasure) -> bool:
    """Whether it is the mean of one total as it stands, which the verbs can treat as they do a return."""
    return isinstance(measure, Mean)


def is_mean_return(measure: AbstractMeasure) -> bool:
    return is_plain_mean(measure) and measure.reads == (None,)


def metrics_read(measures: Iterable[AbstractMeasure]) -> tuple[str, ...]:
    """The metrics that any of the measures reads, in alphabetical order."""
    return tuple(sorted({metric for measure in measures for metric in measure.reads if metric is not None}))
