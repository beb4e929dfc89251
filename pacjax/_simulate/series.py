"""The many simulations of one verb, whose sizes change from each to the next as a sample grows or a race thins out."""

from jaxtyping import PyTree

from pacjax._base import schedule
from pacjax._base.backend import call_work
from pacjax._base.functions import replaced
from pacjax._simulate import shapes
from pacjax._simulate.job import Simulation
from pacjax._simulate.load import Load
from pacjax._simulate.stragglers import Packing

_CALLS_TO_COMPILE = 8
"""Compiling a tile takes about as long as this many calls' work."""
_GAIN_OF_A_TRICK = 2


class Series:
    """Starts on the most usual tile, and compiles another only once the work that it would have saved repays that."""

    def __init__(self) -> None:
        self._shapes: list[shapes.Shape] = []
        self._wasted = 0.0

    def run(self, simulation: Simulation) -> PyTree:
        return schedule.run(replaced(simulation, shape=self._shape_for(simulation.load)), progress=False)

    def _shape_for(self, load: Load) -> shapes.Shape:
        def cost(shape: shapes.Shape) -> float:
            has_trick = shape.crowd or shape.packing != Packing.NEVER
            return shapes.work(load, shape) / (_GAIN_OF_A_TRICK if has_trick else 1)

        if not self._shapes:
            self._shapes.append(shapes.reusable(load._replace(policies=1, n=1)))
        at_hand = min(self._shapes, key=cost)
        best = shapes.reusable(load)
        self._wasted += max(0, cost(at_hand) - cost(best))
        if self._wasted < _CALLS_TO_COMPILE * call_work():
            return at_hand
        self._shapes.append(best)
        self._wasted = 0.0
        return best
