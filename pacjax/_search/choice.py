"""Choosing the policy with the best mean return, on scenarios that none was trained on."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pacjax._base.checks import Numbers, module_of, require
from pacjax._base.compiling import compiled
from pacjax._models.interface import AbstractModel
from pacjax._search.estimates import Valuer, shared_value
from pacjax._search.form import Form, Parameters
from pacjax._search.supply import Parts, Seed, Stream
from pacjax.policies._interface import AbstractPolicy

NOT_FINITE = "Every restart ended with a value that is not finite, as did the start."
_LEAST_VALIDATION = 1024


class Contest(NamedTuple):
    """The terms on which a search's candidates are compared."""

    model: AbstractModel
    form: Form
    parts: Parts
    seed: Seed
    horizon: int | None
    """`None` if values are exact."""
    n: int
    """The scenarios in a step of training."""


class Winner(NamedTuple):
    policy: AbstractPolicy
    improved: Bool[Array, ""]
    value: Float[Numbers, ""] | None = None
    """The mean return by which it won, if it won by one."""


def best_value(contest: Contest, trained: Parameters, value: Valuer, sign: int) -> Winner:
    """The best of the starts and the restarts."""
    scenarios = None
    if contest.horizon is not None:
        n = max(_LEAST_VALIDATION, 4 * contest.n)
        scenarios = contest.parts.validation.first(Stream.VALIDATION.key(contest.seed), n, contest.horizon)
    parameters, policies = _candidates_and_policies(contest.form, trained)
    values = shared_value(value(contest.model, policies, scenarios), policies.batch_shape)
    xp = module_of(values)
    is_finite = xp.isfinite(values)
    place = xp.where(is_finite, sign * values, -xp.inf).argmax()
    winner = Winner(contest.form._one_of(policies, parameters, place), place >= contest.form._num_starts, values[place])
    return require(winner, is_finite.any(), NOT_FINITE)


def candidates(form: Form, trained: Parameters) -> Parameters:
    """The starts come first, so that they win ties."""
    groups = [form.given, trained]
    if any(form.are_logits) and not form.must_harden:
        groups.append(form.sharpened(trained))
    return [jnp.concatenate(arrays) for arrays in zip(*groups, strict=True)]


@compiled
def _candidates_and_policies(form: Form, trained: Parameters) -> tuple[Parameters, AbstractPolicy]:
    parameters = candidates(form, trained)
    return parameters, form.build(parameters, parameters[0].shape[:1], form.must_harden)
