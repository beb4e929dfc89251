"""The expected sum of all of a chain's rewards, at any discount up to 1. The host does the work."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from pacjax._exact.callbacks import on_host
from pacjax._exact.chain import AbstractChain, Flags, Values
from pacjax._exact.discounted import AbstractSolver, differentiable
from pacjax._exact.host.failures import UnconvergedError
from pacjax._exact.precise import Precise


class Valued(NamedTuple):
    """The values of some policies."""

    values: Values
    converged: Flags
    endless: Values | None = None
    """Above zero where rewards may keep coming for ever, so that the value means nothing; `None` if they cannot."""


def totals(chain: AbstractChain, max_iterations: int) -> Valued:
    """The values. They can be differentiated."""
    solver = HostSolver(jax.lax.stop_gradient(chain), max_iterations)
    found = solver.call(chain.reward, transposed=False)
    return found._replace(values=differentiable(chain, solver, Precise.of(found.values)))


class HostSolver(AbstractSolver):
    """Solves on the states that the chain leaves for good. On the others, a solution is zero."""

    chain: AbstractChain
    max_iterations: int = eqx.field(static=True)

    def solve(self, right: Values) -> tuple[Precise, Flags]:
        found = self.call(right, transposed=False)
        return Precise.of(found.values), found.converged

    def solve_transposed(self, right: Values) -> tuple[Values, Flags]:
        found = self.call(right, transposed=True)
        return found.values, found.converged

    def call(self, right: Values, *, transposed: bool) -> Valued:
        like = Valued(right, np.ones(right.shape[1], bool), right)
        function = functools.partial(_solve, max_iterations=self.max_iterations, transposed=transposed)
        return on_host(function, like, self.chain, right)


def _solve(chain: AbstractChain, right: np.ndarray, *, max_iterations: int, transposed: bool) -> tuple[np.ndarray, ...]:
    """The fields of a `Valued`."""
    from pacjax._exact.host import chains, total  # SciPy's sparse solvers are slow to import.

    converged = np.ones(right.shape[1], bool)
    try:
        system = total.Totals(chains.stacked(chain), max_iterations)
        solution = (system.visits if transposed else system.values)(chains.as_vector(right))
    except UnconvergedError:
        return np.zeros_like(right), ~converged, np.zeros_like(right)
    return chains.as_columns(solution, right), converged, chains.as_columns(system.is_endless * 1.0, right)
