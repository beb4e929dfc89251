"""Large linear systems of chains, solved until each state's own value is accurate.

The error of `x` is the discounted sum, along the chain, of its residual `right - system(x)`. So if every state has

    |residual| <= tolerance * (1 - discount) * size,

the error is at most `tolerance` times a discounted mean of the sizes of the states ahead. That mean is within a
factor of about 1 + log(largest size / own size) of the state's own size. A size is `|x|`, or more where rewards of
both signs cancel. A state that news of a reward has only just reached fails the test, so the news must go on.

A residual computed afresh is never that small, because `x` is rounded. So it is carried from step to step, where it
falls without limit, and is computed afresh whenever `x` has moved so far that the rounding of those steps may count.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacjax._exact import krylov
from pacjax._exact.chain import Flags, Values
from pacjax._exact.precise import Precise
from pacjax._exact.scales import magnification

_TOLERANCE = 16
"""In units of the floats' epsilon."""
_FIRST_TERMS = 48
"""A chain that mixes fast is done within these, and so few need no fresh residual."""
SERIES_ALONE = 96
"""So few terms are summed with no Krylov step, by a program a third as long."""
_LATER_TERMS = 8
_TERMS_PER_TEST = 4
_KRYLOV_STEPS = 200
_MOST_ROUNDS = 64
_HEADROOM = 2.0**50


class System(NamedTuple):
    """The equations `x - ahead(x) = right`, where `ahead` has no negative entry."""

    ahead: Callable[[Values], Values]
    apply: Callable[[Values], Values]
    """`x - ahead(x)`, without cancellation."""
    complement: Float[Array, ""]
    """1 - discount."""
    keeps_constants: bool
    """Whether `ahead` only multiplies a constant by the discount, as when episodes never end."""
    short_move: Float[Array, ""] | float
    """The share of its size by which `x` may move before the residual must be computed afresh."""


class _Estimate(NamedTuple):
    x: Precise
    residual: Values


class _Round(NamedTuple):
    number: Int[Array, ""]
    terms: Int[Array, ""]
    estimate: _Estimate
    moved: Values
    """How far `x` has gone since its residual was last computed afresh."""
    refresh: Flags
    """Whether the next round is to compute it afresh."""
    converged: Flags


def iterate(system: System, right: Values, most_terms: int) -> tuple[Precise, Flags]:
    """The solution for each policy, and whether it converged.

    Each round sums some terms of the power series, which alone decides convergence. After the first round, a Krylov
    step comes before them and saves most of the work on chains that mix slowly.
    """
    # Residuals must fall far below the least value, which may itself be near the least float.
    factor = magnification(jnp.abs(right).max(0), to=_HEADROOM)
    right = factor * right
    zero = jnp.zeros_like(right)
    floats = jnp.finfo(right.dtype)
    tolerance = _TOLERANCE * floats.eps * system.complement
    # An error in a value below this size is less than the least float, once the factor is taken out again.
    least_size = factor * floats.tiny / (_TOLERANCE * floats.eps)
    has_both_signs = ((right.min(0) < 0) & (right.max(0) > 0)).any()

    def solution(estimate: _Estimate) -> Precise:
        return Precise(*(part / factor for part in estimate.x))

    if most_terms <= SERIES_ALONE:
        size = _size(system, jnp.abs(right) + least_size, 1)
        series = _series(system, _Estimate(Precise.of(zero), right), size=size, tolerance=tolerance, most=most_terms)
        return solution(series.estimate), series.is_small

    def leap(state: _Round, size: Values) -> tuple[_Estimate, Values]:
        """A Krylov step, with the estimate that it gives."""
        x, residual = state.estimate
        x = x.replaced(state.refresh, x.rounded)
        residual = jnp.where(state.refresh, right - system.apply(x.rounded), residual)
        # Small values are not yet known well enough to weigh residuals by. Each round trusts smaller ones.
        floor = size.max(0) * jnp.sqrt(floats.eps) ** (state.number - 1)
        size = jnp.maximum(jnp.maximum(size, jnp.abs(residual)), floor)
        step, residual = krylov.propose(
            system.apply, residual, size=size, tolerance=tolerance / 2, most=min(most_terms, _KRYLOV_STEPS)
        )
        return _Estimate(x.plus(step), residual), step

    def advance(state: _Round) -> _Round:
        is_first = state.number == 0
        # Where Krylov steps have not sufficed, ever more of the work is left to the series.
        growth = 2 ** jnp.clip(state.number - 3, 0, 16)
        most = jnp.minimum(jnp.where(is_first, _FIRST_TERMS, _LATER_TERMS * growth), most_terms - state.terms)
        sweeps = jnp.where(has_both_signs, jnp.minimum(growth, 1024), 1)
        size = _size(system, jnp.abs(right) + jnp.abs(state.estimate.x.rounded) + least_size, sweeps)

        before, step = jax.lax.cond(is_first, lambda: (state.estimate, zero), lambda: leap(state, size))
        terms, after, is_small = _series(system, before, size=size, tolerance=tolerance, most=most)
        moved = jnp.where(state.refresh, 0, state.moved) + jnp.abs(step) + jnp.abs(after.x.rounded - before.x.rounded)

        size = jnp.maximum(size, jnp.abs(after.x.rounded))
        stale = (moved > system.short_move * size).any(0)
        converged = state.converged | (is_small & (is_first | ~stale))
        # Where Krylov steps have failed, the series is smoothing the residual for them. A fresh one would be rough.
        refresh = stale & ~converged & (is_first | is_small | (step != 0).any(0))
        return _Round(
            number=state.number + 1,
            terms=state.terms + terms,
            estimate=after._replace(residual=jnp.where(converged, 0, after.residual)),
            moved=moved,
            refresh=refresh,
            converged=converged,
        )

    def unfinished(state: _Round) -> Array:
        return (state.number < _MOST_ROUNDS) & (state.terms < most_terms) & ~state.converged.all()

    no = jnp.zeros(right.shape[1], bool)
    start = _Round(
        number=jnp.int32(0),
        terms=jnp.int32(0),
        estimate=_Estimate(Precise.of(zero), right),
        moved=zero,
        refresh=no,
        converged=no,
    )
    end = jax.lax.while_loop(unfinished, advance, start)
    return solution(end.estimate), end.converged


def _size(system: System, own: Values, sweeps: Int[Array, ""] | int) -> Values:
    """Raise each state's size to that of the values ahead of it, which may cancel in its own."""
    return jax.lax.fori_loop(0, sweeps, lambda _, size: jnp.maximum(size, system.ahead(size)), own)


class _Terms(NamedTuple):
    count: Int[Array, ""]
    estimate: _Estimate
    is_small: Flags


def _series(
    system: System, start: _Estimate, *, size: Values, tolerance: Float[Array, ""], most: Int[Array, ""] | int
) -> _Terms:
    """Add `residual + ahead(residual) + ...` to `x`, until the rest passes the test at the head of this file."""
    tiny = jnp.finfo(size.dtype).tiny

    def add(_: Array, estimate: _Estimate) -> _Estimate:
        return _Estimate(estimate.x.plus(estimate.residual), system.ahead(estimate.residual))

    def add_some(state: _Terms) -> _Terms:
        estimate = jax.lax.fori_loop(0, _TERMS_PER_TEST, add, state.estimate)
        x, residual = _without_constant(system, estimate)
        allowed = tolerance * jnp.maximum(size, jnp.abs(x.rounded)) + 16 * tiny
        # Values that have overflowed pass, for the caller to report.
        return _Terms(state.count + _TERMS_PER_TEST, estimate, ~(jnp.abs(residual) > allowed).any(0))

    first = _Terms(jnp.int32(0), start, jnp.zeros(size.shape[1], bool))
    end = jax.lax.while_loop(lambda state: (state.count < most) & ~state.is_small.all(), add_some, first)
    return end._replace(estimate=_without_constant(system, end.estimate))


def _without_constant(system: System, estimate: _Estimate) -> _Estimate:
    """Once the terms are nearly the same in every state, sum that constant's series at once, as MacQueen does."""
    if not system.keeps_constants:
        return estimate
    low = estimate.residual.min(0)
    high = estimate.residual.max(0)
    centre = (low + high) / 2
    constant = jnp.where(high - low < jnp.abs(centre), centre, 0)
    return _Estimate(estimate.x.plus(constant / system.complement), estimate.residual - constant)
