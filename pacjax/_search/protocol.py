"""What a search asks of a method, and what it gives it."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Float, Int, Key, PyTree

from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.estimates import Estimator, Valuer
from pacjax._search.form import Form, Parameters
from pacjax._search.goals import AbstractGoal, MeanReturn
from pacjax._search.supply import Steps
from pacjax._simulate.evaluate import evaluate
from pacjax.policies._interface import AbstractPolicy


class Task(NamedTuple):
    """What a method is asked to maximise in one step.

    Attributes:
        model: the model.
        form: the kind of policy.
        scenarios: those of this step. `None` before the search begins, and for a method that needs none.
        goal: what `minimize`, `maximize` and `subject_to` ask for. A method needs only `gain`.

    Examples:
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[1.0, 3.0]], 0.0, cost=True)
        >>> form = pj.Search(bandit, pj.policies.Softmax([[0.0, 0.0]])).form
        >>> print(pj.methods.Task(bandit, form, None).gain(pj.methods.Exact.value, form.given, (1,)))
        [-2.]
    """

    model: AbstractModel
    form: Form
    scenarios: Scenarios | None
    goal: AbstractGoal = MeanReturn()

    def gain(self, value: Valuer, parameters: Parameters, batch: tuple[int, ...]) -> Float[Array, "*batch"]:
        """Score many sets of parameters at once, on the same scenarios.

        Args:
            value: how to value policies: as a rule, the method's own `value`.
            parameters: arrays that start with the axes `batch`.
            batch: the batch shape. Under constraints its first axis must be that of the restarts.

        Returns:
            Scores of which the larger is better: the values or the measure, negated if they are to be low. Under
            constraints they include a penalty, which changes from step to step.
        """
        return self._gain(Estimator(value), parameters, batch)

    def _gain(self, estimator: Estimator, parameters: Parameters, batch: tuple[int, ...]) -> Float[Array, "*batch"]:
        return self.goal.gain(estimator, self.model, self.form.build(parameters, batch), self.scenarios)


class Budget(NamedTuple):
    """The size of a search.

    Attributes:
        restarts: how many searches run side by side.
        steps: how many steps each takes.
        n: the scenarios in each step.

    Examples:
        >>> pj.methods.Budget(restarts=4, steps=100, n=64)
        Budget(restarts=4, steps=100, n=64)
    """

    restarts: int
    steps: int
    n: int


class AbstractMethod(eqx.Module):
    """A rule that improves the parameters of many restarts at once. Define `init` and `update`.

    Every array of parameters, and of the method's own state, has a first axis over the restarts.

    Attributes:
        restarts: the default number of restarts.
        steps: the default number of steps.
        n: the default number of scenarios in a step.
        spread: the standard deviation of the noise that a restart adds to logits.
        needs_scenarios: whether `value` simulates. If not, it gets `None` unless a horizon is needed or given.

    Examples:
        >>> class Climb(pj.methods.AbstractMethod):
        ...     def init(self, form, parameters, steps):
        ...         return None
        ...
        ...     def update(self, task, parameters, state, keys, steps):
        ...         (level,) = parameters
        ...         trials = level[:, None] + jnp.array([0, -1, 1])
        ...         gains = task.gain(self.value, [trials], trials.shape)
        ...         return [trials[jnp.arange(len(keys)), gains.argmax(1)]], state, gains[:, 0]
        >>> model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, -abs(action - 4.0)), 0.0)
        >>> start = pj.policies.Function(lambda level, state: level, 0)
        >>> print(pj.search(model, start, key, method=Climb(), steps=6).policy.parameters)
        4
    """

    restarts: ClassVar[int] = 4
    steps: ClassVar[int] = 100
    n: ClassVar[int] = 64
    spread: ClassVar[float] = 1.0
    needs_scenarios: ClassVar[bool] = True
    _only_evaluates: ClassVar[bool] = False
    """Whether `update` meets the scenarios only in `task.gain`, and takes no gradient of that."""

    @abc.abstractmethod
    def init(self, form: Form, parameters: Parameters, steps: Steps) -> PyTree:
        """Begin a search.

        Args:
            form: the kind of policy.
            parameters: where the restarts begin.
            steps: how many steps are planned.

        Returns:
            The method's own state.
        """

    def _first_state(self, task: Task, parameters: Parameters, restarts: Int[Array, " R"], steps: Steps) -> PyTree:
        """`init`, for a method whose state depends on the model or on the restarts' numbers."""
        return self.init(task.form, parameters, steps)

    @abc.abstractmethod
    def update(
        self, task: Task, parameters: Parameters, state: PyTree, keys: Key[Array, " restarts"], steps: Steps, /
    ) -> tuple[Parameters, PyTree, Float[Array, " restarts"]]:
        """Take one step.

        Args:
            task: what to maximise, on this step's scenarios.
            parameters: where the restarts are.
            state: the method's own state.
            keys: a new random key for each restart.
            steps: how many steps are planned.

        Returns:
            The next parameters, the next state, and each restart's gain before the step.
        """

    @staticmethod
    def value(model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None) -> Float[Array, "*batch"]:
        """Value policies, in training and to choose among the restarts. By default this is `evaluate`.

        It gives a mean return, so a method that overrides it cannot search by other measures or under constraints.

        Args:
            model: the model.
            policies: a batch.
            scenarios: the scenarios, unless the method needs none.

        Returns:
            Each policy's value, and for a game an axis of players.
        """
        return evaluate(model, policies, scenarios, progress=False).value  # pyright: ignore[reportArgumentType, reportReturnType]

    @property
    def name(self) -> str:
        """What a result calls the method; by default, its class's name."""
        return type(self).__name__

    @property
    def trials(self) -> int:
        """How many policies each restart tries in a step."""
        return 1

    def check(self, task: Task) -> None:
        """Refuse a search that the method cannot make. By default it takes any.

        Args:
            task: the search, with no scenarios.

        Raises:
            TypeError: naming what the method needs.
        """

    def budget(self, task: Task) -> Budget:
        """Size a search whose caller has not.

        Args:
            task: the search, with no scenarios.

        Returns:
            By default, the method's `restarts`, `steps` and `n`.
        """
        return Budget(self.restarts, self.steps, self.n)

    def why_stuck(self, task: Task) -> str | None:
        """Explain a search in which no parameter ever changed.

        Args:
            task: the search, with no scenarios.

        Returns:
            The message of the error that `search` raises; by default `None`, which accepts the start as the best.
        """
        return None
