"""The expected discounted sum of all of a chain's rewards."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pacjax._base.checks import Fault, find, require
from pacjax._exact import elimination, iteration
from pacjax._exact.chain import DENSE_UP_TO, AbstractChain, Flags, Values
from pacjax._exact.precise import Precise
from pacjax._objectives.discount import Discount

# Under reverse mode, JAX 0.10 drops a derivative rule that another one calls inside a loop. This release keeps it.
_KEEPS_NESTED_RULES = jax.__version_info__ >= (0, 12, 2)


def below_one(discount: Discount) -> tuple[Discount, Fault]:
    """A discount that is safe to iterate with, and the fault if the one given is 1."""
    fault = find(discount.value >= 1, "With a discount of 1 the sum of all rewards may not exist: give a horizon.")
    return jax.tree.map(lambda part: jnp.where(fault.found, 0, part), discount), fault


def values(chain: AbstractChain, max_iterations: int) -> tuple[Values, Flags]:
    """The values, and whether each policy's converged. They can be differentiated."""
    solver = solver_for(chain, max_iterations)
    solution, converged = solver.solve(solver.chain.reward)
    return differentiable(chain, solver, solution), converged


class AbstractSolver(eqx.Module):
    """Solves the linear equations of a chain. No derivative passes through it."""

    chain: eqx.AbstractVar[AbstractChain]

    @abc.abstractmethod
    def solve(self, right: Values) -> tuple[Precise, Flags]:
        """The `x` with `chain.system(x) = right`, and whether each policy's converged."""

    @abc.abstractmethod
    def solve_transposed(self, right: Values) -> tuple[Values, Flags]:
        """The same for the transpose of `chain.system`."""


def solver_for(chain: AbstractChain, max_iterations: int) -> AbstractSolver:
    """The solver that suits the chain's size."""
    fixed = jax.lax.stop_gradient(chain)
    if len(chain.reward) <= DENSE_UP_TO:
        return _Direct(fixed, elimination.factorise(fixed))
    return _Iterative(fixed, max_iterations)


class _Direct(AbstractSolver):
    chain: AbstractChain
    factors: elimination.Factors

    def solve(self, right: Values) -> tuple[Precise, Flags]:
        rough = self.factors.solve(right)
        correction = self.factors.solve(right - self.chain.system(rough))
        # The first solution is accurate already. Refining it multiplies its error by about eps / (1 - discount),
        # so nearer to 1 than that, the correction is kept only for the differences between states.
        refines = self.chain.discount.complement > jnp.finfo(right.dtype).eps / 4
        refined = Precise.of(rough).plus(correction)
        solution = Precise(jnp.where(refines, refined.rounded, rough), jnp.where(refines, refined.rest, correction))
        return solution, np.ones(right.shape[1], bool)

    def solve_transposed(self, right: Values) -> tuple[Values, Flags]:
        return self.factors.solve_transposed(right), np.ones(right.shape[1], bool)


class _Iterative(AbstractSolver):
    chain: AbstractChain
    max_iterations: int = eqx.field(static=True)

    def solve(self, right: Values) -> tuple[Precise, Flags]:
        chain = self.chain
        complement = chain.discount.complement
        system = iteration.System(
            ahead=chain.ahead,
            apply=chain.system,
            complement=complement,
            keeps_constants=not chain.terminates,
            # The rounding of a move is compounded for 1 / complement steps.
            short_move=jnp.clip(10 * complement, 1e-5, 1e-2),
        )
        return iteration.iterate(system, right, self.max_iterations)

    def solve_transposed(self, right: Values) -> tuple[Values, Flags]:
        ahead = jax.linear_transpose(self.chain.ahead, right)
        apply = jax.linear_transpose(self.chain.system, right)
        system = iteration.System(
            ahead=lambda x: ahead(x)[0],
            apply=lambda x: apply(x)[0],
            complement=self.chain.discount.complement,
            keeps_constants=False,
            # Flows in and out of a state cancel, so here a fresh residual itself moves `x` by eps / complement.
            short_move=1e-2,
        )
        solution, converged = iteration.iterate(system, right, self.max_iterations)
        return solution.rounded, converged


@eqx.filter_custom_jvp
def differentiable(chain: AbstractChain, solver: AbstractSolver, known: Precise) -> Values:
    """Give the chain's known values their derivative. Nothing of it is traced unless it is asked for."""
    return known.rounded


@differentiable.def_jvp
def _(primals: PyTree, tangents: PyTree) -> tuple[Values, Values]:
    """The values solve `system(values) = reward`, so their change solves the same system for the residual's change."""
    chain, solver, known = primals
    chain_change, _, _ = tangents
    message = "The derivative of the value did not converge. Raise max_iterations, or give a horizon."

    def forward(_: object, right: Values) -> Values:
        solution, converged = solver.solve(right)
        return require(solution.rounded, converged, message)

    def backward(_: object, right: Values) -> Values:
        solution, converged = solver.solve_transposed(right)
        return require(solution, converged, message)

    # A rule is traced later than the compiled call, under the caller's settings.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):

        def residual(chain: AbstractChain, values: Values) -> Values:
            return chain.reward - chain.system(values) - chain.system(known.rest)

        # A second derivative needs the values here to have a derivative of their own.
        if _KEEPS_NESTED_RULES:
            values = differentiable(chain, solver, known)
        else:  # Solving for a correction of zero gives them one.
            fixed = jax.lax.stop_gradient(known.rounded)
            left = residual(chain, fixed)
            values = fixed + jax.lax.custom_linear_solve(
                chain.system, left - jax.lax.stop_gradient(left), forward, backward
            )

        _, change = eqx.filter_jvp(lambda chain: residual(chain, values), (chain,), (chain_change,))
        return values, jax.lax.custom_linear_solve(chain.system, change, forward, backward)
