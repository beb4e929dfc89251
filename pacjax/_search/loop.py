"""`Search`: the pure `init` and `step` of a policy search."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from pacjax._base.checks import ArrayInput, Numbers, as_count, as_key, as_switch
from pacjax._base.compiling import compiled, one_call
from pacjax._base.splitting import is_ours
from pacjax._guarantees.arguments import as_source
from pacjax._measures.aim import aim_of
from pacjax._models.capabilities import require_one_reward
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.replay import fed_by
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.choice import Contest, Winner
from pacjax._search.defaults import default_method
from pacjax._search.form import Form, Parameters, form_of
from pacjax._search.goals import AbstractGoal, Position, goal_of
from pacjax._search.horizons import Horizons, is_self_limiting
from pacjax._search.noise import normals, seed_from
from pacjax._search.protocol import AbstractMethod, Task
from pacjax._search.supply import Parts, Seed, Steps, Stream
from pacjax._simulate.load import metric_names
from pacjax._simulate.verbs import Policies, matched
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy


class SearchState(NamedTuple):
    """Where each restart is. `Search.init` makes the first.

    Attributes:
        parameters: the policies' parameters, with a first axis over the restarts.
        inner: the method's own state, likewise.
        restart: the restarts' numbers.
        step: how many steps have been taken.
        seed: where all the search's randomness comes from.
        penalties: what each restart has learnt of the constraints; `None` if there are none.

    Examples:
        >>> state = pj.Search(pj.domains.river_swim(), pj.policies.Softmax(np.zeros((6, 2))), restarts=3).init(key)
        >>> print(state.parameters[0].shape, state.step)
        (3, 6, 2) 0
    """

    parameters: Parameters
    inner: PyTree
    restart: Int[Array, " restarts"]
    step: Int[Array, ""]
    seed: Seed
    penalties: PyTree = None


class Search(eqx.Module):
    """A policy search as pure functions, for your own loop. `search` runs it and certifies the result.

    Args:
        model: any model, or a game whose players share their reward.
        policy: where to start; the result is of the same kind. Each member of a batch starts a restart, and further
            restarts add noise to them. Choices of probability zero stay ruled out, except in deterministic tables.
        minimize: a measure to make low, in place of the model's own objective.
        maximize: or one to make high.
        subject_to: a constraint, or several. The restarts end close to a limit that binds, on either side of it, and
            `best` gives a policy just inside.
        scenarios: the kind to train on: Sobol' points, records or a bootstrap. Unless they are records, their `n` is
            the default of `n`. Of data, the first 40% train, `best` chooses by the next 30%, and the rest are held out.
        method: one of `methods`, or your own. By default a policy that draws its actions gets `Annealed` where
            tables hide the state, `Exact` on other tables, and else `ScoreFunction`. Continuous actions with more
            than 32 parameters get `Pathwise`, in a `Hybrid` that covers what the gradient misses. The rest, and all
            with no gradient, get `CrossEntropy`.
        restarts: how many searches to run side by side. This and the next two default to the method's `budget`.
        steps: how many steps are planned. The default optimiser slows down over them.
        n: the scenarios in each step.
        horizon: their steps. By default these hold 99.9% of the discount's weight, or reach the time limit if that
            comes first, and methods that use tables count all steps. Under constraints it is never shorter than that.
        fresh: whether each step draws new scenarios. If not, the return is a fixed function, as in PEGASUS.
        held_out: how many scenarios the result is to be judged on, which sets its margin at a limit. The default is
            10,000; with a measure or a constraint it is 100,000, or more for constraints over a few steps. Or pass
            those scenarios, and no data is set aside.

    Raises:
        TypeError: if the policy has no parameters, players' rewards differ, or the method cannot move this policy or
            estimate this measure.
        ValueError: if a size is out of range, a metric is unknown, there is too little data, or the model leaves the
            horizon open and none is given.

    Examples:
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], 0.0)
        >>> search = pj.Search(bandit, pj.policies.Deterministic([0]), steps=20)
        >>> state = search.init(key)
        >>> for _ in range(search.steps):
        ...     state, values = search.step(state)
        >>> print(search.policies(state, greedy=True).actions)
        [[1]]
    """

    model: AbstractModel
    form: Form
    goal: AbstractGoal
    parts: Parts
    method: AbstractMethod
    restarts: int = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    n: int = eqx.field(static=True)
    horizons: Horizons = eqx.field(static=True)
    fresh: bool = eqx.field(static=True)

    def __init__(
        self,
        model: AbstractModel,
        policy: Policies,
        *,
        minimize: object = None,
        maximize: object = None,
        subject_to: object = None,
        scenarios: object = None,
        method: object = None,
        restarts: ArrayInput | None = None,
        steps: ArrayInput | None = None,
        n: ArrayInput | None = None,
        horizon: ArrayInput | None = None,
        fresh: bool = True,
        held_out: object = None,
    ) -> None:
        model = as_model(model)
        require_one_reward(model)
        starts = as_policy(policy)
        scenarios = _as_scenarios(scenarios)
        self.model = model if scenarios is None else fed_by(model, scenarios.source)
        self.form = form_of(self.model, starts)
        has_measures = any(given is not None for given in (minimize, maximize, subject_to))
        metrics = metric_names(self.model, starts) if has_measures else ()
        aim = aim_of(model.objective, metrics, minimize=minimize, maximize=maximize, subject_to=subject_to)
        self.goal = goal_of(aim, model)

        task = Task(self.model, self.form, None, self.goal)
        self.method = _checked_method(method, task)
        budget = self.method.budget(task)
        if restarts is None:
            restarts = max(budget.restarts, starts.size)
        self.restarts = as_count("restarts", restarts, least=starts.size)
        self.steps = as_count("steps", budget.steps if steps is None else steps)
        self.horizons = Horizons.of(
            model, horizon, scenarios, simulates=self.method.needs_scenarios, may_shorten=not aim.constraints
        )
        self.parts = Parts.of(scenarios, self.goal.held_out(self.horizon or 1) if held_out is None else held_out)
        if n is None and scenarios is not None and scenarios.available is None:
            n = scenarios.n
        n = as_count("n", self.goal.scenarios_in_a_step(budget.n) if n is None else n)
        self.n = self.parts.training.at_most(n)
        self.fresh = as_switch("fresh", fresh)
        if isinstance(held_out, Scenarios):  # What is wrong with them is told before the training, not after it.
            matched(model, held_out.like(horizon=self._counted_steps))

    @property
    def horizon(self) -> int | None:
        """The steps of a training scenario; `None` if the method counts all steps exactly."""
        return self.horizons.training

    def init(self, key: PRNGKeyArray) -> SearchState:
        """Begin the search.

        Args:
            key: a JAX random key.

        Returns:
            The first state.
        """
        return self.first_state(seed_from(as_key(key)), np.arange(self.restarts, dtype=np.int32))

    def first_state(self, seed: Seed, restarts: Int[Numbers, " R"]) -> SearchState:
        """Begin some of the restarts.

        Args:
            seed: two random words.
            restarts: their numbers.

        Returns:
            Their first state.
        """
        return self._first_state(seed, restarts, self._planned)

    def _first_state(self, seed: Seed, restarts: Int[Numbers, " R"], steps: Steps) -> SearchState:
        adds_noise = self.restarts > self.form._num_starts
        task = Task(self.model, self.form, None, self.goal)
        return _begun(task, self.method, seed, jax.device_put(restarts), steps, adds_noise)

    @property
    def _planned(self) -> Steps:
        """`steps` as the method gets it. A user's method may size arrays by it."""
        return np.asarray(self.steps, np.int32) if is_ours(type(self.method)) else self.steps

    @compiled
    def step(self, state: SearchState) -> tuple[SearchState, Float[Array, " restarts"]]:
        """Take one step of every restart.

        Args:
            state: where they are.

        Returns:
            The next state, and each restart's estimated value before the step, or its measure if one was given.
        """
        return self._step(state, self._planned)

    def _step(self, state: SearchState, steps: Steps) -> tuple[SearchState, Float[Array, " restarts"]]:
        keys = Stream.TRIALS.key(state.seed, state.step, state.restart)
        scenarios = self.scenarios(state)
        margin = self.parts.margin(self.n, self.horizon or 1)
        position = Position(self.model, self.form, scenarios, state.parameters, state.step, steps, margin)
        goal, penalties = self.goal.for_step(position, state.penalties)
        task = Task(self.model, self.form, scenarios, goal)
        parameters, inner, gains = self.method.update(task, state.parameters, state.inner, keys, steps)
        later = state._replace(parameters=parameters, inner=inner, step=state.step + 1, penalties=penalties)
        return later, goal.values(self.model, gains)

    def scenarios(self, state: SearchState) -> Scenarios | None:
        """The scenarios that the next step trains on.

        Args:
            state: where the search is.

        Returns:
            Them, or `None` if the method counts all steps exactly.
        """
        return self._training_scenarios(state.seed, state.step, self.horizon)

    def _training_scenarios(self, seed: Seed, step: ArrayLike, horizon: int | None) -> Scenarios | None:
        if horizon is None:
            return None
        return self.parts.training.fresh(Stream.TRAINING.key(seed, step if self.fresh else 0), self.n, horizon)

    @compiled
    def policies(self, state: SearchState, *, greedy: bool = False) -> AbstractPolicy:
        """Each restart's policy.

        Args:
            state: where the search is.
            greedy: whether tables take their likeliest choices.

        Returns:
            A batch with one axis.
        """
        return self.form.build(state.parameters, state.restart.shape, greedy)

    def best(self, state: SearchState) -> AbstractPolicy:
        """Choose one policy as `search` does, on scenarios that were not trained on.

        Under constraints it is just inside the limits, or as near as was found. Check it on `held_out(state)`.

        Args:
            state: where the search is.

        Returns:
            The policy.

        Raises:
            ValueError: if no policy has a finite value.
        """
        return self._choose(state.seed, state.parameters, state.penalties).policy

    def _choose(self, seed: Seed, trained: Parameters, penalties: PyTree) -> Winner:
        contest = Contest(self.model, self.form, self.parts, seed, self._valued_steps, self.n)
        return self.goal.choose(contest, self.method.value, trained, penalties)

    def held_out(self, state: SearchState) -> Scenarios:
        """The scenarios that neither training nor `best` meets, to pass to `evaluate` or `certify`.

        Args:
            state: where the search is.

        Returns:
            Them.
        """
        return self._held_out(state.seed)

    def _held_out(self, seed: Seed) -> Scenarios:
        horizon = self._counted_steps or self.model.objective.default_horizon()
        return self.parts.held_out.first(Stream.HELD_OUT.key(seed), self.parts.held_out_n, horizon)

    @property
    def _counted_steps(self) -> int | None:
        """The horizon of all that follows training. `None` leaves it to the certificate."""
        return self.horizons.counted(self.model, self.parts.held_out_n)

    @property
    def _valued_steps(self) -> int | None:
        """The same for the method's `value`, which needs none if it can count all the steps that matter exactly."""
        if not self.method.needs_scenarios and is_self_limiting(self.model):
            return None
        return self._counted_steps


@compiled
def _begun(
    task: Task, method: AbstractMethod, seed: Seed, restarts: Int[Array, " R"], steps: Steps, adds_noise: bool
) -> SearchState:
    """The given policies in turn, with noise after the first round."""
    form = task.form
    parameters = [starts[restarts % form._num_starts] for starts in form.opening]

    def scattered(restart: Int[Array, ""], given: Parameters, noises: Parameters) -> Parameters:
        moved = []
        for array, noise, is_logit in zip(given, noises, form.are_logits, strict=True):
            spread = method.spread if is_logit else jnp.sqrt((array**2).sum() / max(1, array.size)) / 2
            noisy = array + jnp.where(spread > 0, spread, 0.1) * noise
            moved.append(jnp.where(restart < form._num_starts, array, noisy))
        return moved

    if adds_noise:
        noises = normals(Stream.START.key(seed, restarts), [array.shape[1:] for array in parameters])
        parameters = jax.vmap(scattered)(restarts, parameters, noises)
    inner = method._first_state(task, parameters, restarts, steps)
    return SearchState(parameters, inner, restarts, jnp.zeros((), jnp.int32), seed, task.goal.init(parameters))


def _as_scenarios(scenarios: object) -> Scenarios | None:
    if scenarios is None:
        return None
    if not isinstance(scenarios, Scenarios):
        raise TypeError(
            f"scenarios must be Scenarios, such as Scenarios.recorded(array), not {type(scenarios).__name__}."
        )
    _, common = as_source(scenarios)
    return common


@one_call
def _checked_method(method: object, task: Task) -> AbstractMethod:
    if method is None:
        return default_method(task)
    if not isinstance(method, AbstractMethod):
        raise TypeError(f"method must be one of pacjax.methods, such as methods.Exact(optimizer), not {method!r}.")
    has_own_value = type(method).value is not AbstractMethod.value or not method.needs_scenarios
    if has_own_value and not task.goal.needs_only_values:
        raise TypeError(
            f"A search by {method.name} knows only mean returns, so it cannot take another measure or a constraint. "
            "Use methods.ScoreFunction() or methods.CrossEntropy(), or leave the method to search."
        )
    method.check(task)
    return method
