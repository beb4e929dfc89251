"""What every verb with a guarantee settles before it samples: the horizon, the premises and the bound."""

import dataclasses
import math

import numpy as np
from jaxtyping import PRNGKeyArray

from pacjax._base.checks import Numbers
from pacjax._base.functions import replaced
from pacjax._guarantees import mixing, mixing_check
from pacjax._guarantees.arguments import require_independent
from pacjax._guarantees.keys import Purpose, key_for
from pacjax._guarantees.premises import Derived, Premises, derive
from pacjax._guarantees.rewards import Uncertifiable
from pacjax._guarantees.sampler import Sampler
from pacjax._guarantees.undeclared import NEGLIGIBLE, is_random, sees_all, undeclared
from pacjax._guarantees.watched import watched
from pacjax._models.interface import AbstractModel
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling.scenarios import Scenarios
from pacjax._stats.bounded import Betting
from pacjax._stats.confidence import AbstractBound, Level
from pacjax._stats.refutation import Declaration
from pacjax._stats.robust import Catoni
from pacjax.policies._interface import AbstractPolicy

_FOR_BOUNDED = Betting()
_FOR_UNBOUNDED = Catoni()


@dataclasses.dataclass(frozen=True)
class Setup:
    """A problem at one horizon, ready to be sampled."""

    model: AbstractModel
    policies: AbstractPolicy
    key: PRNGKeyArray
    bound: AbstractBound
    known: Premises
    declared: Declaration
    subject: str
    """The value that a guarantee is about, in words."""

    @property
    def values(self) -> int:
        """How many values are estimated: one for each policy and player."""
        return self.policies.size * self.known.low.size

    def level(self, delta: Numbers) -> Level:
        return self.bound.level(delta, self.values)

    def sampler(self, scenarios: Scenarios, *, progress: bool) -> Sampler:
        require_independent(self.bound, scenarios)
        approximate = self.bound.approximate
        return Sampler(self.model, self.policies, scenarios, self.declared, progress=progress, approximate=approximate)


@dataclasses.dataclass(frozen=True)
class Problem:
    """A model and the policies that will be run on it.

    Attributes:
        batches: the batch to be judged, and then its baseline if it has one.
        objective: the model's, with a mixing bound from its tables if it needs one and states none.
        approximate: whether the bound will be, and so allows for rounding and a negligible tail by itself.
        rangeless: whether the model may declare nothing of its rewards.
        has_tail: false for an average that lacks the mixing bound or the range that a proof needs.
    """

    model: AbstractModel
    batches: tuple[AbstractPolicy, ...]
    objective: AbstractObjective
    approximate: bool = False
    rangeless: bool = False
    has_tail: bool = True

    @classmethod
    def of(
        cls,
        model: AbstractModel,
        batches: tuple[AbstractPolicy, ...],
        method: AbstractBound | None = None,
        *,
        rangeless: bool = False,
    ) -> "Problem":
        approximate = method is not None and method.approximate
        rangeless = rangeless or approximate
        try:
            objective = mixing.with_mixing(model, batches)
        except Uncertifiable:
            if not rangeless:
                raise
            return cls(model, batches, model.objective, approximate, rangeless, has_tail=False)
        return cls(model, batches, objective, approximate, rangeless)

    def horizon_within(self, share: float) -> int:
        """Steps that leave at most this share of the range of values unseen."""
        # Multiples of 16, so that similar shares get the same program.
        steps = 16 * math.ceil(self.objective.horizon(share) / 16)
        return min(steps, self.objective.time_limit or 2**31 - 1)

    def horizon_for_size(self, n: int) -> int:
        """Steps whose tail is small beside the width that `n` scenarios give."""
        if self.rangeless:
            return self._whole_horizon()
        # No proved bound is narrower than about 1 / n of the range.
        return self.horizon_within(min(1e-3, 1 / n))

    def _whole_horizon(self) -> int:
        """Steps that leave less unseen than rounding does, whatever the size of the values."""
        # The share that an average leaves unseen may fall only as one over the horizon.
        return min(self.horizon_within(NEGLIGIBLE), 2 * self.horizon_within(1e-4))

    def horizon_for_radius(self, radius: float) -> int:
        """Steps whose tail takes about a thirtieth of `radius`."""
        if self.rangeless:
            return self._whole_horizon()
        rough = self.horizon_within(0.5)
        known = derive(self.model, self.objective, self.batches, rough, work=0, any_policy=False).checked()
        low, high, bias = (np.asarray(x, float) for x in (known.low, known.high, known.bias))
        # Half of the weight was seen, so this is at least about the size of a value, and its range.
        size = float(np.max(np.maximum(-low, high) + (high - low) + bias))
        return self.horizon_within(radius / max(32 * size, 2 * radius))

    def setup(
        self, horizon: int, method: AbstractBound | None, n: int, key: PRNGKeyArray, purpose: Purpose | None
    ) -> Setup:
        """Find the premises, at a small share of the cost of `n` scenarios, the bound, and the scenarios' key.

        With no `purpose` the key is used as it is, since an unknown policy has already run on its scenarios. The
        premises then hold for any policy, as they do for a method that covers a whole class.
        """
        policies = self.batches[0]
        work = policies.size * n * horizon
        whole_class = method is not None and method.whole_class
        any_policy = whole_class or purpose is None
        derived, subject = self.derived(horizon, work, any_policy=any_policy)
        # The device works on the premises meanwhile.
        if purpose is not None:
            key = key_for(purpose, key, self.model, self.batches)
        sampled_model = watched(self.model)

        known = mixing_check.checked(derived.checked(), self.model, self.batches, horizon, work)
        known = self.allowing(known, horizon)
        if method is None:
            method = _FOR_BOUNDED if known.bounded else _FOR_UNBOUNDED
        bound = fitted(method, self.model, policies, horizon, known)
        known = replaced(known, assumptions=(bound.assumption, *known.assumptions))
        # The margins of a class are applied to other policies' plain mean returns, so its estimates are those too.
        if whole_class:
            known = known.without_shift()
        return Setup(sampled_model, policies, key, bound, known, derived.declared, subject)

    def derived(self, horizon: int, work: int, *, any_policy: bool) -> tuple[Derived, str]:
        """The premises before they are checked, and in words the value that they are about."""
        subject = self.objective.subject(horizon)
        try:
            if self.has_tail:
                known = derive(self.model, self.objective, self.batches, horizon, work=work, any_policy=any_policy)
                return known, subject
        except Uncertifiable:
            if not self.rangeless:
                raise
        if not sees_all(self.objective, horizon):
            subject = f"the expected {self.objective.quantity} of {horizon:,} steps, and not of any later ones"
        return undeclared(self.model, self.batches[0]), subject

    def allowing(self, known: Premises, horizon: int) -> Premises:
        """The premises for this bound. A loose range overstates a bias that an approximate one can judge by itself."""
        if not self.approximate:
            return known
        if not is_random(self.model, self.batches):
            known = _everywhere(known, std=0)
        if sees_all(self.objective, horizon):
            known = _everywhere(known, below=0, above=0)
        return known


def _everywhere(known: Premises, **numbers: float) -> Premises:
    """With these attributes set for every policy and player."""
    arrays = {name: np.full(known.low.shape, number, known.low.dtype) for name, number in numbers.items()}
    return replaced(known, **arrays, own=tuple(_everywhere(own, **numbers) for own in known.own))


def fitted(
    method: AbstractBound, model: AbstractModel, policies: AbstractPolicy, horizon: int, known: Premises
) -> AbstractBound:
    """The bound for this problem, if the premises allow it."""
    bound = method.fitted(model, policies, horizon)
    if bound.needs_range and not known.bounded:
        raise ValueError(
            f"The {bound.name} bound needs bounded rewards. Use bounds.Catoni() or bounds.MedianOfMeans()."
        )
    return bound
