"""Why a solver on the host may have no answer."""


class UnconvergedError(ValueError):
    """The work that was allowed did not suffice, or float64 does not."""


class EndlessError(ValueError):
    """A total is infinite or undefined.

    Attributes:
        state: one whose total is.
        reason: the message's account of it.
    """

    def __init__(self, state: int, reason: str) -> None:
        super().__init__(endless(state, reason))
        self.state = state
        self.reason = reason


def endless(state: int | str, reason: str) -> str:
    """The message for a total that does not exist."""
    return f"With a discount of 1 the total from state {state} is {reason}. Use AverageReward, or give a horizon."


def unconverged(most: int) -> str:
    """The message for a value that did not converge."""
    return f"The value did not converge in max_iterations={most:,}. Raise it, or give a horizon."


TOO_RARE = (
    "The value did not converge: it rests on events so rare that float64 cannot tell them from impossible ones. "
    "Use a discount below 1, or give a horizon."
)
