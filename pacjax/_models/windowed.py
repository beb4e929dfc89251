"""The mean reward a step over a window, in place of the discounted sum."""

from pacjax._base.checks import as_count
from pacjax._models.average import AbstractAveraged, as_summed
from pacjax._models.interface import AbstractModel
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.windowed import WindowMean

_ENDS = (
    "A window needs episodes that last through it, but this model's can end. Say what happens after the end: let the "
    "model start again, or stay in a state that pays 0, with no done or terminal flag."
)


class Windowed(AbstractAveraged):
    """A model whose return is the mean reward a step over `steps` steps, after a warm-up. Use it in place of `model`.

    The return is `(r[warm_up] + ... + r[warm_up + steps - 1]) / steps`, and each metric is averaged likewise. This is
    a quantity of finitely many steps, so a certificate needs no mixing bound. Every verb takes its horizon from the
    window. A longer horizon changes no return, and a shorter one is an error.

    Args:
        model: a model whose episodes cannot end before the window does. Its discount is ignored.
        steps: how many steps count.
        warm_up: how many steps come before them.

    Attributes:
        model: the model whose steps these are.

    Raises:
        ValueError: if the model's time limit cuts the window short, or it has terminal flags. One whose step gives
            `done` is refused when it first runs.
        TypeError: if the model's return is a mean already, or a number of steps is not a whole number.

    Example:
        >>> clock = pj.Simulator(lambda u: 0, lambda t, action, u: (t + 1, t))
        >>> late = pj.Windowed(clock, steps=4, warm_up=10)
        >>> float(pj.evaluate(late, lambda t: 0, pj.Scenarios(key, 1)).value)
        11.5
    """

    model: AbstractModel
    window: WindowMean

    def __init__(self, model: AbstractModel, steps: int, warm_up: int = 0) -> None:
        self.model = as_summed(model)
        self.window = WindowMean(  # pyright: ignore[reportCallIssue]
            steps=as_count("steps", steps), warm_up=as_count("warm_up", warm_up, least=0), cost=bool(model.cost)
        )
        needed = as_count("warm_up + steps", self.window.time_limit)
        if model.time_limit is not None and model.time_limit < needed:
            raise ValueError(
                f"The window ends after {needed:,} steps, but the model's time limit is {model.time_limit:,}. "
                "Shorten the window, or pass model.with_time_limit(None)."
            )
        tables = model.tables()
        if tables is not None and tables.dynamics.terminates:
            raise ValueError(_ENDS)

    @property
    def own_objective(self) -> AbstractObjective:
        """The mean over the window."""
        return self.window

    @property
    def steps(self) -> int:
        """How many steps count."""
        return self.window.steps

    @property
    def warm_up(self) -> int:
        """How many steps come before them."""
        return self.window.warm_up

    @property
    def _why_no_end(self) -> str:
        return _ENDS
