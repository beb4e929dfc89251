"""The expected discounted sum of all of a chain's rewards."""

import jax
import jax.numpy as jnp

from pacjax._base.checks import Fault, find, require
from pacjax._exact import elimination, iteration
from pacjax._exact.chain import DENSE_UP_TO, AbstractChain, Flags, Values
from pacjax._exact.precise import Precise
from pacjax._objectives.discount import Discount


def below_one(discount: Discount) -> tuple[Discount, Fault]:
    """A discount that is safe to iterate with, and the fault if the one given is 1."""
    fault = find(discount.value >= 1, "With a discount of 1 the sum of all rewards may not exist: give a horizon.")
    return jax.tree.map(lambda part: jnp.where(fault.found, 0, part), discount), fault


def unconverged(most: int) -> str:
    """The message for a value that did not converge."""
    return f"The value did not converge in max_iterations={most:,}. Raise it, or give a horizon."


def values(chain: AbstractChain, max_iterations: int) -> tuple[Values, Flags]:
    """The values, and whether each policy's converged. They can be differentiated."""
    solver = _solver(jax.lax.stop_gradient(chain), max_iterations)

    def forward(_: object, right: Values) -> tuple[Values, Flags]:
        solution, converged = solver.solve(right)
        # This solves for forward derivatives too, whose flags JAX drops.
        return jnp.where(converged, solution.rounded, jnp.nan), converged

    def backward(_: object, right: Values) -> tuple[Values, Flags]:
        return solver.solve_transposed(right), jnp.ones(right.shape[1], bool)

    return jax.lax.custom_linear_solve(chain.system, chain.reward, forward, backward, has_aux=True)


def precise_values(chain: AbstractChain, max_iterations: int) -> tuple[Precise, Flags]:
    """The values with the digits that tell actions apart near a discount of 1, but with no derivative."""
    return _solver(chain, max_iterations).solve(chain.reward)


class _Direct:
    def __init__(self, chain: AbstractChain) -> None:
        self.chain = chain
        self.factors = elimination.factorise(chain)

    def solve(self, right: Values) -> tuple[Precise, Flags]:
        rough = self.factors.solve(right)
        correction = self.factors.solve(right - self.chain.system(rough))
        # The first solution is accurate already. Refining it multiplies its error by about eps / (1 - discount),
        # so nearer to 1 than that, the correction is kept only for the differences between states.
        refines = self.chain.discount.complement > jnp.finfo(right.dtype).eps / 4
        refined = Precise.of(rough).plus(correction)
        solution = Precise(jnp.where(refines, refined.rounded, rough), jnp.where(refines, refined.rest, correction))
        return solution, jnp.ones(right.shape[1], bool)

    def solve_transposed(self, right: Values) -> Values:
        return self.factors.solve_transposed(right)


class _Iterative:
    def __init__(self, chain: AbstractChain, max_iterations: int) -> None:
        self.chain = chain
        self.max_iterations = max_iterations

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

    def solve_transposed(self, right: Values) -> Values:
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
        message = f"The gradient did not converge in max_iterations={self.max_iterations:,}."
        return require(solution.rounded, converged, message)


def _solver(chain: AbstractChain, max_iterations: int) -> _Direct | _Iterative:
    if len(chain.reward) <= DENSE_UP_TO:
        return _Direct(chain)
    return _Iterative(chain, max_iterations)
