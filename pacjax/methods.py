"""Ways to improve a policy, to pass as the `method` of `search`."""

from pacjax._search.methods import AbstractMethod, CrossEntropy, Exact, Pathwise, ScoreFunction

__all__ = ["AbstractMethod", "CrossEntropy", "Exact", "Pathwise", "ScoreFunction"]
