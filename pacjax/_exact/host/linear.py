"""The expected totals of a chain that surely ends, each accurate for its own state.

Paths, grids and trees mix slowly, but their factors are sparse. Other graphs fill a factor in, but tend to mix fast.
So the first are factorised, and the rest are left to BiCGSTAB.
"""

import functools
import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from pacjax._exact.host import graphs
from pacjax._exact.host.failures import UnconvergedError, unconverged
from pacjax._exact.host.process import Indices, Process, StateFloats
from pacjax._exact.host.reduction import Reduction

_SETTLED = 2.0**-40
"""The last step of a refinement, relative to the value. Its next step would be far shorter."""
_RESIDUAL = 2.0**-48
"""The largest residual of an iteration, relative to the values that it is computed from."""
_SHIFT = 2.0**-50
"""This much more chance of ending keeps every pivot above its own rounding."""
_MOST_REFINEMENTS = 12
_FIRST_STEPS = 40
_SMALL_COMPONENT = 16


class Equations:
    """`values = reward + P @ values` for one chain, and any rewards."""

    def __init__(self, chain: Process, max_iterations: int) -> None:
        self.chain = chain
        self.max_iterations = max_iterations
        self.factors = _Factors(chain) if _is_thin(chain, np.arange(chain.num_states)) else None
        self.reduction: Reduction | None = None
        self.was_examined = False

    @property
    def is_direct(self) -> bool:
        """Whether its solutions come from elimination. Then even rough ones are accurate."""
        return self.factors is not None

    def solve(self, reward: StateFloats, guess: StateFloats | None = None, *, rough: bool = False) -> StateFloats:
        """The values. A rough solution need only be much better than the guess."""
        values = None if self.is_direct else self._iterated(reward, guess, rough)
        if values is None and self.reduction is None:
            values = self._refined(reward)
        if values is None:
            self.reduction = self.reduction or Reduction(self.chain)
            values = self.reduction.solve(reward)
        return values

    def visits(self, start: StateFloats) -> StateFloats:
        """The steps spent in each state after this start, accurate beside the most. This solves the transpose."""
        if self.factors is not None:
            return self.factors.visits(start)
        leaving = self.chain.leaving
        arrivals = np.zeros_like(start)
        matrix = self._jumps.T
        for doublings in range(1 + (self.max_iterations // _FIRST_STEPS).bit_length()):
            residual = start + matrix @ arrivals - arrivals
            if np.abs(residual).sum() <= _RESIDUAL * 64 * np.abs(arrivals).sum():
                return arrivals / leaving
            step, succeeded = _approach(matrix, residual, 1e-8, _FIRST_STEPS << doublings)
            if not succeeded and self._factorise():
                return self.visits(start)
            arrivals += step
        raise UnconvergedError(unconverged(self.max_iterations))

    def _refined(self, reward: StateFloats) -> StateFloats | None:
        """`None` if the chain takes so long to end that the factors are no guide."""
        assert self.factors is not None
        values = self.factors.solve(reward)
        has_both_signs = reward.min() < 0 < reward.max()
        gross = np.abs(self.factors.solve(np.abs(reward)) if has_both_signs else values)
        allowed = _SETTLED * gross + np.finfo(float).tiny / _SETTLED
        for _ in range(_MOST_REFINEMENTS):
            step = self.factors.solve(reward + self.chain.drift(values))
            values = values + step
            if (np.abs(step) <= allowed).all():
                return values
        return None

    @functools.cached_property
    def _jumps(self) -> sparse.csr_array:
        """Where each state leads once it is left."""
        moves = self.chain.moves
        chances = moves.data / self.chain.leaving[self.chain.move_rows]
        return sparse.csr_array((chances, moves.indices, moves.indptr), moves.shape)

    def _iterated(self, reward: StateFloats, guess: StateFloats | None, rough: bool) -> StateFloats | None:
        """`None` if the chain turns out to be better factorised."""
        per_visit = reward / self.chain.leaving
        values = np.zeros_like(reward) if guess is None else guess
        if not rough:  # No residual is ever small beside a value of zero, unless that is exact.
            values = np.where(graphs.reaching(self.chain, reward != 0), values, 0)
        least = 2.0**-200 * np.abs(per_visit).max()
        steps = _FIRST_STEPS
        spent = 0
        while spent < self.max_iterations:
            residual = per_visit + self._jumps @ values - values
            allowed = _RESIDUAL * (np.abs(per_visit) + self._jumps @ np.abs(values) + np.abs(values)) + least
            if (np.abs(residual) <= allowed).all():
                return values
            # Without the rounding of the large values, a step attends to the small ones.
            residual[np.abs(residual) <= allowed / 4] = 0
            needed = allowed[np.abs(residual).argmax()] / np.abs(residual).max() / 16
            steps = min(steps, self.max_iterations - spent)
            step, succeeded = _approach(self._jumps, residual, 1e-3 if rough else max(needed, 1e-8), steps)
            values = values + step
            spent += steps
            if succeeded and rough:
                return values
            if not succeeded and self._factorise():
                return None
            if not succeeded:
                steps *= 2
        raise UnconvergedError(unconverged(self.max_iterations))

    def _factorise(self) -> bool:
        """Look, once, for another order of the states in which the factors are sparse."""
        if self.was_examined:
            return False
        self.was_examined = True
        chain = self.chain
        component = graphs.components(chain)
        # SciPy numbers a component after those that it leads to, so that this order is all but triangular.
        if np.bincount(component).max() <= _SMALL_COMPONENT:
            self.factors = _Factors(chain, component.argsort())
        elif chain.moves.nnz <= chain.num_states or chain.num_states <= 4096 or _is_thin(chain, _banded_places(chain)):
            self.factors = _Factors(chain)
        return self.is_direct


class _Factors:
    """SuperLU's factors. With pivots on the diagonal, nothing but a pivot is found by subtraction."""

    def __init__(self, chain: Process, order: Indices | None = None) -> None:
        size = chain.num_states
        steps = np.arange(size + 1, dtype=np.int32)
        diagonal = sparse.csr_array((chain.leaving * (1 + _SHIFT), steps[:-1], steps), (size, size))
        matrix = diagonal - chain.moves
        self.order = slice(None) if order is None else order
        if order is not None:
            matrix = matrix[order][:, order]
        # The rows of the matrix are the columns of its transpose, which is therefore the cheaper one to factorise.
        parts = (matrix.data, matrix.indices.astype(np.intc), matrix.indptr.astype(np.intc))
        self.transposed = linalg.splu(
            sparse.csc_array(parts, matrix.shape),
            _ordering(chain) if order is None else "NATURAL",
            diag_pivot_thresh=0,
            relax=1,
            panel_size=1,
        )
        self.entries: int = self.transposed.nnz

    def solve(self, reward: StateFloats) -> StateFloats:
        return self._apply(reward, "T")

    def visits(self, start: StateFloats) -> StateFloats:
        return self._apply(start, "N")

    def _apply(self, right: StateFloats, transpose: str) -> StateFloats:
        result = np.empty_like(right)
        result[self.order] = self.transposed.solve(right[self.order], transpose)
        return result


def _ordering(chain: Process) -> str:
    """Minimum degree halves the factors of a grid, but takes quadratic time over a state with many neighbours."""
    most_neighbours = max(np.diff(chain.moves.indptr).max(), np.bincount(chain.moves.indices, minlength=1).max())
    return "MMD_AT_PLUS_A" if most_neighbours <= 16 else "COLAMD"


def _is_thin(chain: Process, place: Indices) -> bool:
    """Whether, with the states in these places, cutting the graph takes no more states than cutting a flat grid."""
    cut = 2.5 * math.sqrt(chain.num_states) + 100
    rows = chain.move_rows
    targets = chain.moves.indices
    is_far = np.abs(place[targets] - place[rows]) > cut
    # A state that leads everywhere, or that all lead to, adds only itself to a cut.
    is_hub = np.diff(chain.moves.indptr) > cut
    far_targets = np.bincount(targets[is_far & ~is_hub[rows]])
    return bool(np.count_nonzero(far_targets) + is_hub.sum() <= cut)


def _banded_places(chain: Process) -> Indices:
    """Places that keep neighbours close, by the method of Cuthill and McKee. Hubs are left out of account."""
    size = chain.num_states
    links = sparse.csr_array(chain.moves + chain.moves.T)
    is_plain = sparse.diags_array((np.diff(links.indptr) <= math.sqrt(size)).astype(float))
    return csgraph.reverse_cuthill_mckee(sparse.csr_array(is_plain @ links @ is_plain), symmetric_mode=True).argsort()


def _approach(
    jumps: sparse.csr_array | sparse.csc_array, residual: StateFloats, reduction: float, steps: int
) -> tuple[StateFloats, bool]:
    """A step toward `step = residual + jumps @ step`, and whether it leaves only this share of the residual."""
    scale = np.abs(residual).max()
    right = residual / scale
    system = linalg.LinearOperator(jumps.shape, lambda x: x - jumps @ x, dtype=float)  # pyright: ignore[reportCallIssue]
    # Rewards are often sparse, and BiCGSTAB would soon find its first residual orthogonal to everything.
    start = right
    for _ in range(4):
        start = right + jumps @ start
    with np.errstate(all="ignore"):
        step, _ = linalg.bicgstab(system, right, start, rtol=reduction, maxiter=steps)
        left = np.linalg.norm(right - system @ step) / np.linalg.norm(right)
    if left <= 0.5:
        return scale * step, bool(left <= max(10 * reduction, 1e-3))
    # The power series is slow, but cannot fail.
    for _ in range(steps):
        start = right + jumps @ start
    return scale * start, False
