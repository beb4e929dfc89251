"""From a user's model to the problems that are solved, and from their values and plans back."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pacjax._base.checks import as_count, is_traced
from pacjax._beliefs.plans import Graph, Vectors
from pacjax._beliefs.problem import Indices, Problem
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.pomdp import POMDP
from pacjax._objectives.mean import AbstractMean
from pacjax.policies._belief import AlphaVectors, pomdp_of
from pacjax.policies._controller import Controller

_MOST_STEPS = 10_000
_MOST_STAGED_VALUES = 2**24
_DISTANT = 0.1
"""A time limit is distant if the discount leaves at most this weight beyond it."""


class Form(NamedTuple):
    """A problem to solve for a model.

    Attributes:
        beyond: if the problem ignores the model's time limit, the weight of the first step after it. Else 0.
    """

    problem: Problem
    beyond: float

    def surplus(self, informed: Float[np.ndarray, "stages S A"]) -> float:
        """The most that any policy earns in the ignored steps."""
        return self.beyond * max(float(informed.max()), 0)

    @property
    def deficit(self) -> float:
        """The most that the best policy need lose in them: it could repeat the safest action."""
        safest = float((self.problem.reward - self.problem.slack).min(1).max())
        return self.beyond * self.problem.reach * max(-safest, 0)


class Task(NamedTuple):
    """A model that can be solved.

    Attributes:
        horizon: the number of steps that count, or `None` if all do.
        forms: to be solved in turn. The endless problem is much the easier, so under a distant time limit it is first.
    """

    pomdp: POMDP
    horizon: int | None
    forms: tuple[Form, ...]

    @classmethod
    def of(cls, model: AbstractModel, horizon: int | None) -> "Task":
        pomdp = pomdp_of(tables_of(model, "solve"), "A solver of beliefs")
        objective = model.objective
        if is_traced((pomdp, objective)):
            raise TypeError("A POMDP is solved on the host, and not under jit, vmap or grad. Solve it beforehand.")
        if isinstance(objective, AbstractMean):
            raise TypeError(
                "A POMDP is solved for its discounted or total reward, not for AverageReward or Windowed. "
                "Solve the model itself with a discount near 1, or use search."
            )
        limits = [objective.time_limit, None if horizon is None else as_count("horizon", horizon)]
        steps = min(filter(None, limits), default=None)
        discount = float(objective.discount)
        if discount == 1 and steps is None:
            raise ValueError(
                "With a discount of 1, a POMDP needs a last step: pass horizon=, or give the model a time_limit or a "
                "discount below 1."
            )

        forms = []
        beyond = discount ** (steps or math.inf)
        if beyond <= _DISTANT:
            forms.append(Form(Problem.of(pomdp, discount, objective.sign, None), beyond))
        most = max(1, min(_MOST_STEPS, _MOST_STAGED_VALUES // (pomdp.num_states * pomdp.num_actions)))
        if steps is not None and steps <= most:
            forms.append(Form(Problem.of(pomdp, discount, objective.sign, steps), 0.0))
        if not forms:
            raise ValueError(
                f"This POMDP can be planned for at most {most:,} steps, not {steps:,}. Give a shorter horizon, or a "
                "discount that leaves little weight beyond it."
            )
        return cls(pomdp, steps, tuple(forms))

    @property
    def unit(self) -> float:
        """What a value of 1 in the problems is in the model."""
        return self.forms[0].problem.unit

    def alpha_vectors(self, vectors: Vectors, actions: Indices) -> AlphaVectors:
        return AlphaVectors(self.pomdp, vectors[:, : self.pomdp.num_states] * abs(self.unit), actions)

    def policies(self, graph: Graph) -> tuple[AlphaVectors | Controller, Controller]:
        """The better policy that a graph gives, and its controller."""
        controller = Controller(graph.plans.actions, graph.plans.links, graph.start)
        if graph.vectors is None:
            return controller, controller
        return self.alpha_vectors(graph.vectors, graph.plans.actions), controller
