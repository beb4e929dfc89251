"""Which method a search uses when its caller names none."""

from pacjax._search.annealed import Annealed
from pacjax._search.cross_entropy import FEW_PARAMETERS, CrossEntropy
from pacjax._search.gradients import Exact, Pathwise, ScoreFunction
from pacjax._search.hybrid import Hybrid
from pacjax._search.protocol import AbstractMethod, Task
from pacjax._search.survey import Survey, flow_to_chances, flow_to_measures, survey

_MOST_SWEEP_WORK = 2**23


def default_method(task: Task) -> AbstractMethod:
    """A gradient as far as it can be trusted, and cross-entropy for the rest."""
    if task.form.has_integers:
        return CrossEntropy()
    if survey(task.model, task.form).is_drawn:
        return _for_drawn_actions(task)
    if task.form.size <= FEW_PARAMETERS:
        return CrossEntropy()
    flow = flow_to_measures(task.model, task.form, task.goal.measures)
    if not flow.smooth:
        return CrossEntropy()
    # Even without jumps, a gradient may turn out to be zero or not finite.
    return Hybrid(Pathwise(), trust=not flow.breaks)


def _for_drawn_actions(task: Task) -> AbstractMethod:
    flow = flow_to_chances(task.model, task.form)
    if not flow.smooth:
        return CrossEntropy()
    if flow.breaks:
        return Hybrid(ScoreFunction())
    if not task.goal.needs_only_values:
        return ScoreFunction()
    facts = survey(task.model, task.form)
    if _suits_annealing(facts):
        return Annealed()
    return Exact() if facts.suits_exact else ScoreFunction()


def _suits_annealing(facts: Survey) -> bool:
    if facts.chain is None or facts.chain.work > _MOST_SWEEP_WORK:
        return False
    # It pays for every link that there could be, and `Exact` only for those of a fixed wiring.
    return facts.chain.draws_links or not facts.suits_exact
