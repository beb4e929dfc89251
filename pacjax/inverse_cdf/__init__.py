"""Inverse CDFs for simulators and random rewards.

Each function maps noise `u` to the smallest value whose CDF exceeds `u`. The map is monotone,
which is what keeps different policies close on one scenario. `u` is a float that is uniform on (0, 1), or is raw
`uint32` bits, which resolve both tails to 2^-32 even in float32. Arguments broadcast.

A number that is out of range raises. If it is traced, a continuous law gives NaN for it instead, since a test at every
step would slow a simulation. A discrete law tests its traced parameters at run time, and `u` with them.

A law with no closed form becomes a table if its parameters are constants, which is many times faster.
"""

from pacjax.inverse_cdf._continuous import exponential, lognormal, normal, pareto, triangular, uniform, weibull
from pacjax.inverse_cdf._counts import binomial, geometric, negative_binomial, poisson
from pacjax.inverse_cdf._empirical import Empirical, empirical
from pacjax.inverse_cdf._finite import Table, bernoulli, categorical, integer
from pacjax.inverse_cdf._gamma_beta import beta, gamma
from pacjax.inverse_cdf._scipy import SciPyTable

__all__ = [
    "Empirical",
    "SciPyTable",
    "Table",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "empirical",
    "exponential",
    "gamma",
    "geometric",
    "integer",
    "lognormal",
    "negative_binomial",
    "normal",
    "pareto",
    "poisson",
    "triangular",
    "uniform",
    "weibull",
]
