"""How much less than a union the intervals of correlated policies need: a multiplier bootstrap over groups.

The scenarios are dealt into a few groups, whose means are nearly normal and are correlated as the policies' returns
are. So the bootstrap need only weigh those means, once the sample is in. With the weights scaled to length 1 it is a
rotation test, which for normal means is right however few the groups and however many the policies.
"""

import functools

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from pacjax._base.checks import Numbers, namespace
from pacjax._stats.normal import level_at

GROUPS = 64
_DRAWS = 4095
_FEWEST_BEYOND = 4
"""Draws beyond the quantile. With fewer, it is too rough to use."""
_MEANS_AT_ONCE = 1024


@np.errstate(all="ignore")
def shared_level(means: Float[Numbers, "groups ..."], delta: ArrayLike, union: ArrayLike) -> Float[Numbers, ""]:
    """The level for each limit at which all the intervals hold with probability about `1 - delta`.

    It lies between that of one interval and that of the `union`.
    """
    xp = namespace(means, delta, union)
    groups = len(means)
    cosines = _largest_cosines(_directions(xp.asarray(means).reshape(groups, -1)))

    # A further draw exceeds the k-th largest with probability k / (draws + 1).
    beyond = xp.floor(xp.asarray(delta) * (_DRAWS + 1)).astype(np.int32)
    cosine = xp.sort(cosines)[xp.clip(_DRAWS - beyond, 0, _DRAWS - 1)]
    # Its t statistic has two degrees of freedom fewer than there are groups. This is Wallace's formula again.
    z = xp.sqrt(-(groups - 2.5) * xp.log1p(-xp.minimum(cosine**2, 1)))
    level = xp.minimum(xp.maximum(level_at(z), xp.log(2 / xp.asarray(delta))), union)
    return xp.where(beyond >= _FEWEST_BEYOND, level, union)


def _directions(means: Float[Numbers, "groups M"]) -> Float[Numbers, "groups M"]:
    """Each column less its mean, at length 1. One that does not vary, or is not finite, becomes zero."""
    xp = namespace(means)
    offsets = means - means[:1]
    offsets = offsets - offsets.mean(0, keepdims=True)
    largest = abs(offsets).max(0, keepdims=True)
    varies = xp.isfinite(largest) & (largest > 0)
    scaled = xp.where(varies, offsets / xp.where(varies, largest, 1), 0)
    return (scaled / xp.maximum(xp.linalg.norm(scaled, axis=0, keepdims=True), 1)).astype(np.float32)


def _largest_cosines(directions: Float[Numbers, "groups M"]) -> Float[Numbers, " draws"]:
    """For each draw of the multipliers, how nearly any one of the directions is parallel to it."""
    xp = namespace(directions)
    multipliers = _multipliers(len(directions))
    product = np.matmul if xp is np else functools.partial(jax.numpy.matmul, precision="highest")
    largest = xp.zeros(_DRAWS, np.float32)
    for first in range(0, directions.shape[1], _MEANS_AT_ONCE):
        cosines = product(multipliers, directions[:, first : first + _MEANS_AT_ONCE])
        largest = xp.maximum(largest, xp.maximum(cosines.max(1), -cosines.min(1)))
    return largest


@functools.cache
def _multipliers(groups: int) -> Float[np.ndarray, "draws groups"]:
    """The nodes of a quadrature on the sphere. They can be fixed, since the data meet them at a random angle."""
    normals = np.random.default_rng(groups).standard_normal((groups, _DRAWS))
    return np.ascontiguousarray(_directions(normals).T)
