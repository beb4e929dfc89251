"""What an episode adds up to."""

from typing import NamedTuple

from jaxtyping import Float

from pacjax._base.checks import Numbers


class Totals(NamedTuple):
    """The weighted sums of the rewards and of each metric, over the same steps and with the same weights.

    Attributes:
        returns: those of the rewards, with a last axis for the players in a game.
        metrics: those of each metric, by its name.

    Examples:
        >>> counter = pj.Simulator(lambda u: 0, lambda state, action, u: (state, 1.0, {"twice": 2.0}), discount=1.0)
        >>> totals = pj.returns(counter, lambda state: 0, pj.Scenarios(key, 2, horizon=3), metrics=True)
        >>> totals.returns.tolist(), totals.metrics["twice"].tolist()
        ([3.0, 3.0], [6.0, 6.0])
    """

    returns: Float[Numbers, "..."]
    metrics: dict[str, Float[Numbers, "..."]]
