"""The command `solve`."""

from argparse import Namespace

import pacjax as pj
from pacjax._cli.arguments import VECTORS
from pacjax._cli.outputs import Outcome
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel


def solve(options: Namespace, model: AbstractModel) -> Outcome:
    if options.average:
        model = pj.AverageReward(model)
    wants_vectors = any(path.suffix.lower() == VECTORS for path in options.out or ())
    if wants_vectors and tables_of(model, "solve").shows_state:
        raise ValueError("A .alpha file holds alpha vectors, which only a POMDP has. Write .npz or .csv.")
    solution = pj.solve(model, options.horizon, gap=options.gap, seconds=options.seconds, rounds=options.rounds)
    return Outcome.of(solution)
