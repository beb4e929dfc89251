"""The mean reward a step over a window, in place of the discounted sum."""

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from pacjax._base.checks import as_count
from pacjax._base.functions import as_parameters
from pacjax._models.average import as_summed
from pacjax._models.built_in import AbstractWrapper
from pacjax._models.capabilities import num_actions_of
from pacjax._models.interface import AbstractModel, Draws, Step
from pacjax._models.steps import read_step
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.windowed import WindowMean


class Windowed(AbstractWrapper):
    """A model whose return is the mean reward a step over `steps` steps, after a warm-up. Use it in place of `model`.

    The return is `(r[warm_up] + ... + r[warm_up + steps - 1]) / steps`, and each metric is averaged likewise. This is
    a quantity of finitely many steps, so a certificate needs no mixing bound. Every verb takes its horizon from the
    window. A longer horizon changes no return, and a shorter one is an error.

    Steps after the end of an episode count as 0, and the divisor stays `steps`. If the model can end, results say so.

    Args:
        model: any model. Its discount changes no return: only the agents of `explore` use it, to learn.
        steps: how many steps count.
        warm_up: how many steps come before them.

    Attributes:
        model: the model whose steps these are.

    Raises:
        ValueError: if the model's time limit cuts the window short.
        TypeError: if the model's return is a mean already, or a number of steps is not a whole number.

    Examples:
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
            steps=as_count("steps", steps),
            warm_up=as_count("warm_up", warm_up, least=0),
            cost=bool(model.cost),
            can_end=_can_end(model),
        )
        needed = as_count("warm_up + steps", self.window.time_limit)
        if model.time_limit is not None and model.time_limit < needed:
            raise ValueError(
                f"The window ends after {needed:,} steps, but the model's time limit is {model.time_limit:,}. "
                "Shorten the window, or pass model.with_time_limit(None)."
            )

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

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        step = read_step(self.model.step(state, action, noise))
        if step.done is not None and not self.window.can_end:
            raise ValueError(
                "This model's step gives done, but did not when it was wrapped. Call Windowed on it again, and let "
                "every step give done or none."
            )
        return step


def _can_end(model: AbstractModel) -> bool:
    """False if the model is known to give no `done`. Only the wording of results depends on it."""
    tables = model.tables()
    if tables is not None:
        return tables.dynamics.terminates

    def first_done() -> PyTree:
        state = as_parameters(model.init(jnp.zeros(model.init_draws, jnp.uint32)), "The state")
        action = jnp.zeros((), float if num_actions_of(model) is None else int)
        return read_step(model.step(state, action, jnp.zeros(model.draws, jnp.uint32))).done

    try:
        return jax.eval_shape(first_done) is not None
    except Exception:  # No policy is at hand, and the step may want another action. A verb reports real faults.
        return True
