"""What would narrow a proved certificate of means, in words."""

import math

import numpy as np

from pacjax._base.checks import Numbers
from pacjax._guarantees.premises import Premises
from pacjax._stats.confidence import Interval

_APPROXIMATE = "method=pj.bounds.Normal() needs no range, and is approximate."
_AS_WIDE = 0.99
_HALF = 0.5


def advice(known: Premises, interval: Interval, n: int, delta: Numbers) -> str:
    """A further line for a summary, if the widest interval owes more to the premises than to the spread of returns."""
    value, lower, upper = (np.asarray(x, float) for x in interval)
    if np.ndim(delta) or not np.isfinite(upper - lower).all():  # a stack of certificates, or no limits
        return ""
    widest = np.unravel_index(np.argmax(upper - lower), value.shape)

    def at_widest(x: Numbers) -> float:
        return float(np.broadcast_to(np.asarray(x, float), value.shape)[widest])

    each = known.each
    low = at_widest(each.low)
    high = at_widest(each.high)
    width = at_widest(upper - lower)
    bias = at_widest(each.above) - at_widest(each.below)
    if width <= 1e-4 * abs(at_widest(value)) + 1e-30:  # Rounding is all that is left.
        return ""
    if bias > _HALF * width:
        return "\nTruncation and rounding make most of the width. A longer horizon, or 64-bit floats, would narrow it."
    if not known.bounded:
        return _for_unbounded(known.declarations, high - low, at_widest(each.std), width)

    # No sample rules out that one return in `n / level` lies at an end of the range.
    share = min(math.log(2 * value.size / float(delta)) / n, 1)
    upward = share * (high - at_widest(value))
    downward = share * (at_widest(value) - low)
    if width >= _AS_WIDE * (high - low):
        finding = "The widest interval is no narrower than the range of the samples, so these scenarios showed nothing."
    elif known.declarations and upward + downward > _HALF * width:
        end = f"as high as {high:.4g}" if upward > downward else f"as low as {low:.4g}"
        finding = (
            f"The declared range makes most of the width: {n:,} scenarios cannot rule out that one sample in "
            f"{1 / share:,.0f} is {end}."
        )
    else:
        return ""
    return f"\n{finding} {_remedy(known.declarations)} {_APPROXIMATE}"


def _remedy(declarations: tuple[str, ...]) -> str:
    more = "the range's part falls as 1 / n."
    if not declarations:
        return f"Use more scenarios: {more}"
    if declarations == ("reward_range",):
        tighter = "A return_range (if no episode earns the extreme reward at every step) or a tighter reward_range"
    elif "return_range" in declarations:
        tighter = "A tighter return_range"
    else:
        tighter = f"A tighter {' or '.join(declarations)}"
    return f"{tighter} would narrow it most. So would more scenarios: {more}"


def _for_unbounded(declarations: tuple[str, ...], span: float, std: float, width: float) -> str:
    """The width follows the bound on the standard deviation, which is half the span plus the noise's."""
    if not declarations:
        return ""
    finding = "The width follows the declared bound on the standard deviation, and not the samples' own."
    if width >= _AS_WIDE * span:
        finding = f"The widest interval is no narrower than the declared range of the mean. {finding}"
    largest = "reward_range" if span / 2 > std - span / 2 else "reward_std"
    return f"\n{finding} A tighter {largest} would narrow it most. So would more scenarios. {_APPROXIMATE}"
