"""The optimisers of the gradient methods, unless their user gives one."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PyTree

from pacjax._base.checks import real_dtype
from pacjax._search.supply import Steps

_COOLED = 0.8
"""The share of the steps after which the pull is gone."""


def adam(
    rate: float, momentum: float, steps: Steps, pull: optax.Schedule | None = None
) -> optax.GradientTransformation:
    """Adam, slowing to a twentieth of its first rate. `pull` is its decay of the parameters, by the steps taken."""
    pace = optax.cosine_decay_schedule(rate, 1, alpha=0.05)
    return optax.chain(
        _in_ordinary_units(),
        # A softmax's gradient fades as it sharpens, so the scale must forget quickly and have no floor to speak of.
        optax.scale_by_adam(b1=momentum, b2=0.9, eps=1e-12),
        optax.identity() if pull is None else _decay(pull),
        optax.scale_by_learning_rate(lambda taken: pace(taken / steps)),
    )


def fading(pull: ArrayLike, steps: Steps, *, hardens: bool) -> optax.Schedule:
    """A pull of logits toward zero, which ends late in the search. If the result `hardens`, it turns into a push.

    A controller's value has many local optima, and a plain gradient runs to the nearest: its choices harden before the
    nodes have found their roles. Under the pull, only the choices that keep paying stay sharp.
    """

    def strength(taken: ArrayLike) -> ArrayLike:
        share = 1 - taken / steps / _COOLED
        return pull * (share if hardens else jnp.maximum(share, 0))

    return strength


def _decay(pull: optax.Schedule) -> optax.GradientTransformation:
    """`add_decayed_weights`, whose older releases take no schedule."""

    def update(change: PyTree, taken: PyTree, parameters: PyTree = None) -> tuple[PyTree, PyTree]:
        return [move + pull(taken) * array for move, array in zip(change, parameters, strict=True)], taken + 1

    return optax.GradientTransformation(lambda _: jnp.zeros((), jnp.int32), update)  # pyright: ignore[reportArgumentType]


def _in_ordinary_units() -> optax.GradientTransformation:
    """Rescale tiny or huge gradients. Adam ignores their unit only while their squares stay in a float's range."""

    def init(parameters: PyTree) -> Float[Array, ""]:
        return jnp.zeros((), real_dtype())

    def update(slope: PyTree, largest: PyTree, parameters: PyTree = None) -> tuple[PyTree, Float[Array, ""]]:
        for array in slope:
            largest = jnp.abs(array).max(initial=largest)
        unit = jnp.where(largest > 0, largest / jnp.clip(largest, 1e-3, 1e9), 1)
        return [array / unit for array in slope], largest

    return optax.GradientTransformation(init, update)  # pyright: ignore[reportArgumentType]
