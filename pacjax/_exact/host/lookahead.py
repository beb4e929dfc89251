"""The step of policy iteration that chooses the next policy.

One greedy step carries news of a reward only one state further. Sweeps of value iteration carry it far, and cost
little beside an evaluation. With the advantages for rewards, the values in these sweeps are what is left to gain.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pacjax._exact.host.process import Indices, Policy, Process, RowFloats, StateFloats, StateIntegers

_IMPATIENCE = 2.0**-42
"""A slight discount. Waiting must cost more than rounding does, or an idle cycle would tie with progress."""
_ROWS_IN_A_BLOCK = 2048
_SWEEPS_PER_TEST = 4
_SETTLED = 1e-10
"""The share of a value by which it may still move when the sweeps end."""


class _Block(NamedTuple):
    rows: Indices | slice
    state: Indices
    moves: sparse.csr_array
    """Discounted, and over the chance of leaving, so that staying takes no sweeps."""


class Lookahead:
    """Gauss-Seidel sweeps. States whose depths differ by one are in consecutive blocks, so a sweep crosses many."""

    def __init__(self, process: Process, depth: StateIntegers | None = None) -> None:
        self.process = process
        self.stay = 1 / (process.leaving + _IMPATIENCE)
        moves = process.moves
        self.moves = sparse.csr_array(
            (moves.data * self.stay[process.move_rows], moves.indices, moves.indptr), moves.shape
        )
        self.blocks = [_Block(slice(None), process.state, self.moves)]
        count = 1 if depth is None else min(int(depth.max()), len(process.state) // _ROWS_IN_A_BLOCK, 2**15 - 1)
        if depth is not None and count > 1:
            block = ((depth - 1) % count).astype(np.int16)[process.state]
            groups = np.split(block.argsort(stable=True), np.bincount(block).cumsum()[:-1])
            self.blocks = [_Block(rows, process.state[rows], self.moves[rows]) for rows in groups]

    def improved(self, policy: Policy, values: StateFloats, advantages: RowFloats, sweeps: int) -> Policy:
        """A better policy. `advantages` are over this one, so those of its own rows are zero.

        If the result closes a new cycle, then the advantages around it have a positive mean.
        """
        process = self.process
        per_visit = advantages * self.stay
        parts = [per_visit[block.rows] for block in self.blocks]
        sizes = np.abs(values)
        to_gain = np.zeros(process.num_states)
        for _ in range(sweeps // _SWEEPS_PER_TEST):
            before = to_gain.copy()
            for block, part in [*zip(self.blocks, parts, strict=True)] * _SWEEPS_PER_TEST:
                np.maximum.at(to_gain, block.state, part + block.moves @ to_gain)
            if (to_gain - before <= _SETTLED * (to_gain + sizes)).all():
                break
        scores = per_visit + self.moves @ to_gain
        best = process.greedy(scores)
        return np.where(scores[best] > scores[policy], best, policy)
