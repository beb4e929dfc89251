"""Ways to improve a policy, to pass as the `method` of `search`, and what a method of your own needs."""

from pacjax._search.annealed import Annealed
from pacjax._search.cross_entropy import CrossEntropy
from pacjax._search.form import Form
from pacjax._search.gradients import Exact, Pathwise, ScoreFunction
from pacjax._search.hybrid import Hybrid
from pacjax._search.protocol import AbstractMethod, Budget, Task

__all__ = [
    "AbstractMethod",
    "Annealed",
    "Budget",
    "CrossEntropy",
    "Exact",
    "Form",
    "Hybrid",
    "Pathwise",
    "ScoreFunction",
    "Task",
]
