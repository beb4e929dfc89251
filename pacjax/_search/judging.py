"""How the policy that a search chose does on scenarios that it has never met."""

import functools
from typing import NamedTuple

from jaxtyping import Float

from pacjax._base.checks import ArrayInput, Numbers
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.certify import certify
from pacjax._guarantees.rewards import Uncertifiable
from pacjax._measures.aim import is_mean_return
from pacjax._measures.interface import AbstractMeasure
from pacjax._models.interface import AbstractModel
from pacjax._search.estimates import shared_value
from pacjax._search.held_out import HeldOutConstraint, held_out
from pacjax._search.loop import Search
from pacjax._search.supply import Seed, Stream
from pacjax._simulate.estimates import Estimate
from pacjax._simulate.evaluate import evaluate
from pacjax._simulate.load import metric_names
from pacjax._stats.confidence import AbstractBound
from pacjax.policies._interface import AbstractPolicy


class Judgement(NamedTuple):
    value: Float[Numbers, ""]
    """Of the objective."""
    horizon: int | None
    certificate: Certificate | None
    uncertified: str
    constraints: tuple[HeldOutConstraint, ...]
    metrics: dict[str, Estimate]


class _Attempt(NamedTuple):
    certificate: Certificate | None
    uncertified: str
    """Why there is none."""


class Judge(NamedTuple):
    """`model` is the user's own, since the held-out scenarios need not be of the kind that was trained on."""

    model: AbstractModel
    plan: Search
    seed: Seed
    delta: ArrayInput
    bound: AbstractBound | None
    progress: bool

    def judgement(self, policy: AbstractPolicy) -> Judgement:
        goal = self.plan.goal
        attempts = [self._attempt(policy, measure) for measure in goal.measures]
        certificate, uncertified = attempts[0]
        if goal.needs_only_values and not metric_names(self.plan.model, policy):
            return Judgement(*self._value(policy, certificate), certificate, uncertified, constraints=(), metrics={})

        scenarios = self.plan._held_out(self.seed)
        keys = [attempt.certificate.key for attempt in attempts if attempt.certificate is not None]
        if keys:  # All that is reported comes from the same scenarios.
            scenarios = scenarios.like(key=keys[0])
        evaluation = evaluate(self.model, policy, scenarios, measures=goal.measures, progress=self.progress)
        estimates = [estimate for _, estimate in evaluation.measures.items()]
        limited = zip(goal.constraints, estimates[1:], attempts[1:], strict=True)
        return Judgement(
            value=shared_value(estimates[0].value if certificate is None else certificate.value, ()),
            horizon=scenarios.steps,
            certificate=certificate,
            uncertified=uncertified,
            constraints=tuple(held_out(constraint, seen, *attempt) for constraint, seen, attempt in limited),
            metrics=dict(evaluation.metrics),
        )

    def _attempt(self, policy: AbstractPolicy, measure: AbstractMeasure) -> _Attempt:
        """A certificate with an equal share of `delta`, so that all of them hold at once."""
        plan = self.plan
        delta = self.delta / len(plan.goal.measures)
        wanted = None if is_mean_return(measure) else measure
        verb = functools.partial(certify, delta=delta, measure=wanted, method=self.bound, progress=self.progress)
        steps = plan._counted_steps
        key = Stream.HELD_OUT.key(self.seed)
        try:
            if steps is None:
                return _Attempt(verb(self.model, policy, key, plan.parts.held_out_n), "")
            return _Attempt(verb(self.model, policy, plan.parts.held_out.first(key, plan.parts.held_out_n, steps)), "")
        except Uncertifiable as reason:
            return _Attempt(None, _for_a_search(str(reason)))

    def _value(self, policy: AbstractPolicy, certificate: Certificate | None) -> tuple[Float[Numbers, ""], int | None]:
        """The mean return, and the steps that it counts."""
        if certificate is not None:
            return shared_value(certificate.value, ()), certificate.horizon
        horizon = self.plan._valued_steps
        scenarios = None if horizon is None else self.plan._held_out(self.seed)
        return self.plan.goal.value(self.plan.method.value, self.model, policy, scenarios), horizon


def _for_a_search(reason: str) -> str:
    """The advice of `certify`, in the keywords of `search`."""
    return reason.replace("method=", "bound=").replace("measure=", "the objective ")
