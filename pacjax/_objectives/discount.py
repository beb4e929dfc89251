"""A discount that keeps its digits near 1."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from pacjax._base.checks import ArrayInput, Numbers, is_traced, module_of, real_dtype, to_device, to_host, within

NEGLIGIBLE_SHARE = 1e-4
"""The share of the range of values that a default horizon may leave out."""

_CLOSEST_IN_FLOAT32 = 1e-10
"""The least distance from 1 that two float32 numbers hold to four digits."""
_NEAR_ONE = 0.9


class Discount(eqx.Module):
    """The number `value + residue`, in [0, 1].

    Values scale with `1 / (1 - discount)`, and float32 alone would hold `1 - 0.99999` to three digits.

    Attributes:
        value: the discount, rounded. It is 1 only if the discount is.
        residue: what that rounding took.
    """

    value: Float[Array, ""]
    residue: Float[Array, ""]

    @classmethod
    def of(cls, number: ArrayInput) -> "Discount":
        """Check a user's discount, and keep its full precision."""
        given = within("discount", number, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
        if given.ndim:
            raise ValueError(f"discount must be one number, not an array of shape {given.shape}.")
        if is_traced(given):
            return cls.rounded(given)
        exact = float(given)
        value = real_dtype().type(exact)
        if value == 1 and exact < 1:
            if 1 - exact < _CLOSEST_IN_FLOAT32:
                raise ValueError(f"A discount of {exact!r} is too near 1 for float32. Enable jax_enable_x64.")
            value = np.nextafter(value, 0 * value)
        residue = real_dtype().type(exact - float(value))
        # It stays concrete inside a caller's jit, where a horizon can then be taken from it.
        with jax.ensure_compile_time_eval():
            return cls(*to_device((value, residue)))

    @classmethod
    def rounded(cls, value: ArrayLike) -> "Discount":
        """A discount that is known to be valid, and has no more digits than JAX's floats."""
        return cls(jnp.asarray(value, real_dtype()), jnp.zeros((), real_dtype()))

    def __float__(self) -> float:
        if is_traced(self.value):
            raise TypeError("A horizon fixes array shapes, so it cannot come from a traced discount: pass horizon=.")
        value = float(self.value)
        residue = 0.0 if is_traced(self.residue) else float(self.residue)
        if value in (0, 1) or not residue:
            return value
        return float(f"{value + residue:.14g}")  # the digits that two float32 numbers hold

    @property
    def complement(self) -> Float[Array, ""]:
        """`1 - discount`, to full relative precision."""
        return (1 - self.value) - module_of(self).where(self.value < 1, self.residue, 0)

    @np.errstate(all="ignore")
    def power(self, steps: ArrayLike) -> Float[Numbers, "..."]:
        """`discount ** steps`. NumPy computes it for steps of its own, unless the discount is traced."""
        discount = to_host(self) if module_of(steps) is np else self
        xp = module_of(discount, steps)
        exponent = xp.asarray(steps, real_dtype())
        is_one = discount.complement == 0
        # The guards keep NaN out of the branch that is not taken, and out of 0 * infinity.
        rate = xp.log1p(-xp.minimum(discount.complement, 0.5))
        near_one = xp.exp(xp.where(is_one & xp.isinf(exponent), 0, exponent) * rate)
        return xp.where(discount.value > _NEAR_ONE, near_one, discount.value**exponent)

    @np.errstate(all="ignore")
    def total(self, steps: ArrayLike) -> Float[Numbers, "..."]:
        """`1 + discount + ... + discount ** (steps - 1)`, for any number of steps up to infinity."""
        xp = module_of(self, steps)
        count = xp.asarray(steps, real_dtype())
        geometric = -xp.expm1(count * xp.log1p(-self.complement)) / self.complement
        total = xp.where(self.value < 1, geometric, count)
        return xp.where(count > 0, total, 0)


def steps_until(discount: float, weight: float) -> int:
    """The least H >= 1 with `discount ** H <= weight`, for a discount below 1."""
    if discount == 0:
        return 1
    return max(1, math.ceil(math.log(weight) / math.log(discount)))
