"""`Search`: the pure `init` and `step` of a policy search, and the job that runs them."""

import enum
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacjax._base.backend import on_cpu
from pacjax._base.checks import ArrayInput, Fault, as_count, as_key, as_switch, real_dtype
from pacjax._base.compiling import compiled, one_call
from pacjax._base.jobs import AbstractStagedJob, Groups
from pacjax._models.capabilities import require_one_reward
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios, seed_of
from pacjax._search.defaults import default_method
from pacjax._search.form import Form, Parameters, form_of
from pacjax._search.protocol import AbstractMethod, Task
from pacjax._simulate.verbs import Policies
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

_UNSEEN_IN_TRAINING = 1e-3
Seed = UInt32[Array, "2"]


class Stream(enum.IntEnum):
    """The uses of a search's key. Each is hashed again, so none has scenarios that another verb gets from that key."""

    START = 0
    TRIALS = 1
    TRAINING = 2
    VALIDATION = 3
    HELD_OUT = 4

    def key(self, seed: Seed, *counters: ArrayLike) -> PRNGKeyArray:
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        for counter in self.value, *counters:
            key = jax.random.fold_in(key, counter)
        return key


class SearchState(NamedTuple):
    """Where each restart is. `Search.init` makes the first.

    Attributes:
        parameters: the policies' parameters, with a first axis over the restarts.
        inner: the method's own state, likewise.
        restart: the restarts' numbers.
        step: how many steps have been taken.
        seed: where all the search's randomness comes from.

    Example:
        >>> state = pj.Search(pj.domains.river_swim(), pj.policies.Softmax(np.zeros((6, 2))), restarts=3).init(key)
        >>> print(state.parameters[0].shape, state.step)
        (3, 6, 2) 0
    """

    parameters: Parameters
    inner: PyTree
    restart: Int[Array, " restarts"]
    step: Int[Array, ""]
    seed: Seed


class Search(eqx.Module):
    """A policy search as pure functions, for your own loop. `search` runs it and certifies the result.

    Args:
        model: any model, or a game whose players share their reward.
        policy: where to start; the result is of the same kind. Each member of a batch starts a restart, and further
            restarts add noise to them. Choices of probability zero stay ruled out, except in deterministic tables.
        method: one of `methods`, or your own. By default a policy that draws its actions gets `Exact` on a small
            tabular model, and else `ScoreFunction`. Continuous actions with more than 32 parameters get `Pathwise`,
            in a `Hybrid` that covers what the gradient misses. The rest, and all with no gradient, get `CrossEntropy`.
        restarts: how many searches to run side by side. This and the next two default to the method's `budget`.
        steps: how many steps are planned. The default optimiser slows down over them.
        n: the scenarios in each step.
        horizon: their steps. By default these hold 99.9% of the discount's weight, or reach the time limit if that
            comes first, and `Exact` counts all steps.
        fresh: whether each step draws new scenarios. If not, the return is a fixed function, as in PEGASUS.

    Raises:
        TypeError: if the policy has no parameters, players' rewards differ, or the method cannot move this policy.
        ValueError: if a size is out of range, or the model leaves the horizon open and none is given.

    Example:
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
    method: AbstractMethod
    restarts: int = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    n: int = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True)
    fresh: bool = eqx.field(static=True)

    def __init__(
        self,
        model: AbstractModel,
        policy: Policies,
        *,
        method: object = None,
        restarts: ArrayInput | None = None,
        steps: ArrayInput | None = None,
        n: ArrayInput | None = None,
        horizon: ArrayInput | None = None,
        fresh: bool = True,
    ) -> None:
        self.model = as_model(model)
        require_one_reward(model)
        starts = as_policy(policy)
        self.form = form_of(model, starts)

        task = Task(model, self.form, None)
        self.method = _checked_method(method, task)
        budget = self.method.budget(task)
        if restarts is None:
            restarts = max(budget.restarts, starts.size)
        self.restarts = as_count("restarts", restarts, least=starts.size)
        self.steps = as_count("steps", budget.steps if steps is None else steps)
        self.n = as_count("n", budget.n if n is None else n)
        self.horizon = _training_horizon(model, self.method, horizon)
        self.fresh = as_switch("fresh", fresh)

    def init(self, key: PRNGKeyArray) -> SearchState:
        """Begin the search.

        Args:
            key: a JAX random key.

        Returns:
            The first state.
        """
        return self.first_state(seed_of(as_key(key)), jnp.arange(self.restarts, dtype=jnp.int32))

    @compiled
    def first_state(self, seed: Seed, restarts: Int[Array, " R"]) -> SearchState:
        """Begin some of the restarts.

        Args:
            seed: two random words.
            restarts: their numbers.

        Returns:
            Their first state.
        """
        parameters = jax.vmap(lambda restart: self._start(seed, restart))(restarts)
        inner = self.method.init(self.form, parameters, self.steps)
        return SearchState(parameters, inner, restarts, jnp.zeros((), jnp.int32), seed)

    def _start(self, seed: Seed, restart: Int[Array, ""]) -> Parameters:
        """The given policies in turn, with noise after the first round."""
        opening = self.form.opening
        count = len(opening[0])
        keys = jax.random.split(Stream.START.key(seed, restart), len(opening))
        parameters = []
        for key, starts, is_logit in zip(keys, opening, self.form.are_logits, strict=True):
            given = starts[restart % count]
            spread = self.method.spread if is_logit else jnp.sqrt((given**2).sum() / max(1, given.size)) / 2
            noise = jnp.where(spread > 0, spread, 0.1) * jax.random.normal(key, given.shape, given.dtype)
            parameters.append(jnp.where(restart < count, given, given + noise))
        return parameters

    @compiled
    def step(self, state: SearchState) -> tuple[SearchState, Float[Array, " restarts"]]:
        """Take one step of every restart.

        Args:
            state: where they are.

        Returns:
            The next state, and each restart's estimated value before the step.
        """
        keys = jax.vmap(lambda restart: Stream.TRIALS.key(state.seed, state.step, restart))(state.restart)
        task = Task(self.model, self.form, self.scenarios(state))
        parameters, inner, gains = self.method.update(task, state.parameters, state.inner, keys, self.steps)
        return state._replace(parameters=parameters, inner=inner, step=state.step + 1), self.model.sign * gains

    def scenarios(self, state: SearchState) -> Scenarios | None:
        """The scenarios that the next step trains on.

        Args:
            state: where the search is.

        Returns:
            Them, or `None` if the method counts all steps exactly.
        """
        if self.horizon is None:
            return None
        return Scenarios(self._training_key(state.seed, state.step), self.n, self.horizon)

    def _training_key(self, seed: Seed, step: ArrayLike) -> PRNGKeyArray:
        return Stream.TRAINING.key(seed, step if self.fresh else 0)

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


@one_call
def _checked_method(method: object, task: Task) -> AbstractMethod:
    if method is None:
        return default_method(task)
    if not isinstance(method, AbstractMethod):
        raise TypeError(f"method must be one of pacjax.methods, such as methods.Exact(optimizer), not {method!r}.")
    method.check(task)
    return method


def _training_horizon(model: AbstractModel, method: AbstractMethod, given: ArrayInput | None) -> int | None:
    if given is not None:
        horizon = as_count("horizon", given)
        return min(horizon, model.time_limit or horizon)
    if method.needs_scenarios or model.objective.needs_horizon:
        return model.objective.horizon(_UNSEEN_IN_TRAINING)
    return None


class Training(NamedTuple):
    """What the restarts came to. Every array has a first axis over them."""

    parameters: Parameters
    history: Float[Array, "restarts steps"]
    has_moved: Bool[Array, " restarts"]


class _Progress(NamedTuple):
    state: SearchState
    history: Float[Array, "steps restarts"]
    has_moved: Bool[Array, " restarts"]


class Restarts(AbstractStagedJob):
    """All the steps of a search, for a group of restarts at a time."""

    search: Search
    seed: Seed

    @property
    def work(self) -> int:
        search = self.search
        each_step = max(2**14, 16 * search.method.trials * search.n * (search.horizon or 1))
        return search.restarts * search.steps * each_step

    def plan(self, streams: int) -> Groups:
        return Groups.of(self.search.restarts, 16 if on_cpu() else 1024, streams)

    def begin(self, plan: Groups, index: Int[Array, ""]) -> _Progress:
        state = self.search.first_state(self.seed, index * plan.size + jnp.arange(plan.size, dtype=jnp.int32))
        return _Progress(state, jnp.zeros((self.search.steps, plan.size), real_dtype()), jnp.zeros(plan.size, bool))

    def advance(self, plan: Groups, index: Int[Array, ""], state: _Progress, rounds: Int[Array, ""]) -> _Progress:
        steps = jnp.minimum(rounds, self.search.steps - state.state.step)
        return jax.lax.fori_loop(0, steps, lambda _, progress: self._step(progress), state)

    def _step(self, progress: _Progress) -> _Progress:
        before = progress.state
        after, values = self.search.step(before)
        has_moved = progress.has_moved
        for old, new in zip(before.parameters, after.parameters, strict=True):
            has_moved |= (old != new).reshape(len(old), -1).any(1)
        return _Progress(after, progress.history.at[before.step].set(values), has_moved)

    def share_done(self, state: _Progress) -> Float[Array, ""]:
        step = state.state.step
        # The factor stops rounding from reaching 1 before the last step.
        return jnp.where(step < self.search.steps, 0.999 * step / self.search.steps, 1)

    def end(self, plan: Groups, state: _Progress) -> Training:
        return Training(state.state.parameters, state.history.T, state.has_moved)

    def finish(self, plan: Groups, items: PyTree) -> tuple[Training, list[Fault]]:
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: self.search.restarts], items), []
