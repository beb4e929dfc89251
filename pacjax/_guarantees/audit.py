"""Check samples against what a model declares, and raise if they refute it."""

from jaxtyping import Float

from pacjax._base.checks import Fault, Numbers, find, is_traced, module_of, namespace, raise_faults
from pacjax._base.host import hosted
from pacjax._stats.refutation import Declaration, Evidence, evidence_of, refuting_level

_NOT_FINITE = (
    " had a return that is outside any range: it is NaN or infinite, so no interval would hold. Some step gave such a "
    "number. Or, if the model declares ranges, a reward was outside the declared reward_range, or a metric outside its "
    "metric_ranges."
)
_OUTSIDE = " had a return that is outside the declared range by {value:g}, so no interval would hold."
_REFUTED = " had returns that refute what is declared of the rewards, so no interval would hold. "
_REMEDY = " Check the reward_range and the reward_std, or a random reward's mean and variance."
_TOO_HIGH = _REFUTED + "Their mean is above its declared range." + _REMEDY
_TOO_LOW = _REFUTED + "Their mean is below its declared range." + _REMEDY
_TOO_FAR = _REFUTED + "They lie farther from that range than the declared standard deviation allows." + _REMEDY


def faults_in(evidence: Evidence, batch_shape: tuple[int, ...]) -> list[Fault]:
    """What the evidence of a batch of policies refutes."""
    places = ", ".join(["{}"] * len(batch_shape))
    return _faults(evidence, f"Policy {places}" if batch_shape else "The policy")


def _faults(evidence: Evidence, owner: str) -> list[Fault]:
    xp = namespace(evidence)
    outside = xp.asarray(evidence.outside)
    verdicts = {_NOT_FINITE: xp.isinf(outside), _OUTSIDE: outside > 0}
    if evidence.logs is not None:
        level = refuting_level(outside.size)
        too_high, too_low, often_far, seldom_very_far = (xp.asarray(log) >= level for log in evidence.logs)
        verdicts |= {_TOO_HIGH: too_high, _TOO_LOW: too_low, _TOO_FAR: often_far | seldom_very_far}
    return [find(bad, owner + message, outside) for message, bad in verdicts.items() if is_traced(bad) or bad.any()]


def checked_returns(
    returns: Float[Numbers, "n *players"], declared: Declaration, owner: str
) -> Float[Numbers, "n *players"]:
    """One policy's returns, unless they refute the declaration."""
    return raise_faults(returns, _faults(evidence_in(returns, declared), owner))


@hosted
def evidence_in(returns: Float[Numbers, "n ..."], declared: Declaration) -> Evidence:
    """That of the returns along the first axis, together."""
    xp = module_of(returns, declared)
    size = xp.asarray(len(returns), returns.dtype)
    if declared.noise is None:  # Only the extremes can tell.
        returns = xp.stack([returns.min(0), returns.max(0)])
    return evidence_of(returns, xp.ones((), bool), declared, size).merged(0)
