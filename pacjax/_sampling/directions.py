"""Direction numbers for Sobol' points that drive a Markov chain.

A dimension's point is the XOR of the direction numbers that the bits of its index select. Here the numbers are stored
with their digits reversed: bit j is worth 2^-(j + 1). Number c has bit c set and none above it, which makes every
dimension alone perfectly stratified, and its lower bits are free.

The usual tables spend that freedom on all pairs of dimensions alike. A chain forgets, so what counts is how the words
of nearby steps are spread together, at step 200 as much as at step 2. So each dimension in turn is chosen to minimise
the variance of a scrambled net (Owen, 1997) for a function whose interactions fade with the number of words that they
span. The search uses only element-wise sums and products, so it gives the same numbers on every machine.
"""

import functools

import numpy as np
from jaxtyping import Float, Int, UInt32

STEPS = 256
"""How many steps have dimensions of their own."""
DIGITS = 32

_SEARCHED = 12
"""The search covers the first 2^12 points. The other free bits are random."""
_FEWEST = 4
"""It weighs the first 2^4, 2^5, ... points alike."""
_WORD_WEIGHT = 0.15
"""What each further word in an interaction multiplies its variance by."""
_DIGIT_WEIGHT = 0.375
"""The same for each further digit: between the 1/4 of a smooth function and the 1/2 of one that jumps."""
_FADING = 0.75
"""The same for each further word that it spans."""


@functools.cache
def directions(slot: int) -> UInt32[np.ndarray, "steps digits"]:
    """The numbers for one word of each step, chosen to go well with those of all lower slots."""
    bits = np.random.PCG64(slot).random_raw((STEPS, DIGITS)).astype(np.uint32)
    diagonal = np.uint32(1) << np.arange(DIGITS, dtype=np.uint32)[None]
    numbers = diagonal | (bits & (diagonal - np.uint32(1)))

    fading = np.prod([_FADING] * (slot + 1))
    factors = np.ones((STEPS, 2**_SEARCHED))
    for lower in range(slot):
        factors *= [_factor(of_step) for of_step in directions(lower)]

    # For each point, the weighted sum over all interactions among the later steps, and among the earlier ones.
    later = np.ones_like(factors)
    for step in reversed(range(STEPS - 1)):
        later[step] = 1 + fading * (factors[step + 1] * later[step + 1] - 1)
    earlier = np.ones(2**_SEARCHED)
    for step in range(STEPS):
        so_far = earlier * factors[step]
        numbers[step, :_SEARCHED] = _best_numbers(so_far * later[step])
        earlier = 1 + fading * (so_far * _factor(numbers[step]) - 1)
    return numbers


def _factor(numbers: UInt32[np.ndarray, " digits"]) -> Float[np.ndarray, " points"]:
    """What a dimension multiplies each point's term in the variance by."""
    points = np.zeros(1, np.intp)
    for number in numbers[:_SEARCHED].tolist():
        points = np.concatenate([points, points ^ number])
    return _kernel()[points]


@functools.cache
def _kernel() -> Float[np.ndarray, " points"]:
    """The factor of each coordinate: its leading zeros raise it, and its first one lowers it."""
    coordinates = np.arange(2**_SEARCHED)
    kernel = np.ones(2**_SEARCHED)
    weight = _WORD_WEIGHT
    for digit in range(_SEARCHED):
        leading = coordinates % 2 ** (digit + 1)
        kernel[leading == 0] += weight
        kernel[leading == 2**digit] -= weight
        weight *= _DIGIT_WEIGHT
    return kernel


@functools.cache
def _prefixes() -> Int[np.ndarray, " points"]:
    """How many of the weighed prefixes hold each point."""
    sizes = 2 ** np.arange(_FEWEST, _SEARCHED + 1)
    return (np.arange(2**_SEARCHED)[:, None] < sizes[None]).sum(1)


def _best_numbers(others: Float[np.ndarray, " points"]) -> Int[np.ndarray, " searched"]:
    """A dimension's first numbers, chosen one digit at a time, given the other dimensions' factors.

    A digit is the parity of some bits of the index, its row. `cost[row]` is the variance that the row would add
    through interactions, alone or XORed with rows already chosen.
    """
    cost = _walsh_transform(others * _prefixes())
    bits = np.arange(_SEARCHED)
    numbers = np.zeros(_SEARCHED, np.int64)
    for digit in range(_SEARCHED):
        # Rows are counted in units of 2^digit. Those that keep the dimension stratified are the odd ones.
        odd = 2 * int(cost[1::2].argmin()) + 1
        numbers |= ((odd << digit) >> bits & 1) << digit
        even = np.arange(0, len(cost), 2)
        cost = cost[even] + cost[even ^ odd]
    return numbers


def _walsh_transform(values: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    for _ in range(_SEARCHED):
        even = values[0::2]
        odd = values[1::2]
        values = np.concatenate([even + odd, even - odd])
    return values
