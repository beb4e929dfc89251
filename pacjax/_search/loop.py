"""`Search`: the pure `init` and `step` of a policy search."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacjax._base.backend import on_cpu
from pacjax._base.checks import Fault, as_count, as_key, is_traced, real_dtype
from pacjax._base.jobs import AbstractStagedJob, Groups
from pacjax._exact.chain import GAINS_DENSE_UP_TO
from pacjax._exact.value import as_tabular, exact_work, has_exact_value
from pacjax._guarantees.horizon import default_horizon
from pacjax._models.average import AverageReward, undecorated
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.mdp import MDP
from pacjax._sampling.scenarios import Scenarios, seed_of
from pacjax._search.form import Form, Parameters, form_of
from pacjax._search.methods import AbstractMethod, CrossEntropy, Exact, Objective, Pathwise, ScoreFunction
from pacjax._search.score import has_score
from pacjax._simulate.job import first_lane
from pacjax._simulate.loop import acts_discretely
from pacjax._simulate.verbs import Policies
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import Softmax, Tabular

_FEW_PARAMETERS = 32
_START, _TRIALS, _TRAINING, VALIDATION = range(4)


def stream(seed: UInt32[Array, "2"], *counters: Any) -> PRNGKeyArray:
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    for counter in counters:
        key = jax.random.fold_in(key, counter)
    return key


class SearchState(NamedTuple):
    """Where each restart is. `parameters` and `inner`, the method's own state, have a first axis over them."""

    parameters: Parameters
    inner: PyTree
    restart: Int[Array, " restarts"]
    step: Int[Array, ""]
    seed: UInt32[Array, "2"]


class Search(eqx.Module):
    """A policy search as pure functions, for your own loop. `search` runs it and certifies the result.

    Args:
        model: any model, or a game whose players share their reward.
        policy: where to start; the result is of the same kind. Each member of a batch starts a restart, and further
            restarts add noise to them. Choices of probability zero stay ruled out, except in deterministic tables.
        method: one of `methods`. The default is `Exact` on a small tabular model, and else `ScoreFunction` for a
            policy that draws its actions, `Pathwise` for continuous actions with more than 32 parameters, and
            `CrossEntropy` for the rest.
        restarts: how many searches to run side by side. This and the next two default to the method's own, but
            `Exact` takes fewer restarts on a larger model, and one for a table over an MDP's states.
        steps: how many steps are planned. The default optimiser slows down over them.
        n: the scenarios in each step.
        horizon: their steps. By default these hold 99.9% of the discount's weight, and `Exact` counts all steps.
        fresh: whether each step draws new scenarios. If not, the objective is a fixed function, as in PEGASUS.
    """

    model: AbstractModel
    form: Form
    starts: Parameters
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
        method: AbstractMethod | None = None,
        restarts: int | None = None,
        steps: int | None = None,
        n: int | None = None,
        horizon: int | None = None,
        fresh: bool = True,
    ) -> None:
        self.model, policies = as_model(model), as_policy(policy).reshape(-1)
        self.form, self.starts = form_of(model, policies)
        self.method = self._default_method() if method is None else method
        if not isinstance(self.method, AbstractMethod):
            raise TypeError(f"method must be one of pacjax.methods, such as methods.Exact(optimizer), not {method!r}.")
        exact, count = isinstance(self.method, Exact), len(policies)
        if exact and not (self._drawn and has_exact_value(model, policies)):
            raise TypeError("Exact gradients need a tabular model, and a policy that draws from probabilities.")
        usual = self.method.restarts
        usual = (1 if self._sees_all else min(usual, max(4, 2**26 // self._exact_work))) if exact else usual
        self.restarts = as_count("restarts", max(usual, count) if restarts is None else restarts, least=count)
        self.steps = as_count("steps", self.method.steps if steps is None else steps)
        self.n, self.fresh = as_count("n", self.method.n if n is None else n), bool(fresh)
        endless = isinstance(model, AverageReward) or is_traced(model.discount) or float(model.discount) < 1
        if horizon is not None or not (exact and endless):
            horizon = default_horizon(model) if horizon is None else as_count("horizon", horizon)
        self.horizon = horizon

    @property
    def _example(self) -> AbstractPolicy:
        return eqx.filter_eval_shape(lambda: self.form.build([x[0] for x in self.starts], ()))

    @property
    def _drawn(self) -> bool:
        return has_score(self._example)

    @property
    def _sees_all(self) -> bool:
        """Whether the policy is a table over an MDP's states, where every local optimum is global."""
        return isinstance(self._example, Tabular | Softmax) and isinstance(as_tabular(undecorated(self.model)), MDP)

    @property
    def _exact_work(self) -> int:
        return eqx.filter_eval_shape(exact_work, as_tabular(undecorated(self.model)), self._example)

    def _default_method(self) -> AbstractMethod:
        if self.form.has_integers:
            return CrossEntropy()
        if self._drawn:
            exact = has_exact_value(self.model, self._example) and (self._sees_all or self._exact_work <= 2**24)
            if exact and isinstance(self.model, AverageReward):  # Only small chains' gains can be differentiated.
                exact = self._sees_all and self.starts[0].shape[1] <= GAINS_DENSE_UP_TO
            return Exact() if exact else ScoreFunction()
        if self.model.is_tabular or sum(x[0].size for x in self.starts) <= _FEW_PARAMETERS:
            return CrossEntropy()

        def is_discrete(policy: AbstractPolicy) -> bool:
            return acts_discretely(self.model, policy, first_lane(self.model, policy)[1])

        return CrossEntropy() if eqx.filter_eval_shape(is_discrete, self._example) else Pathwise()

    def init(self, key: PRNGKeyArray) -> SearchState:
        return self.first_state(seed_of(as_key(key)), jnp.arange(self.restarts, dtype=jnp.int32))

    @eqx.filter_jit
    def first_state(self, seed: UInt32[Array, "2"], restarts: Int[Array, " R"]) -> SearchState:
        """The start of some of the restarts."""

        def start(restart: Array) -> Parameters:
            keys, count = jax.random.split(stream(seed, _START, restart), len(self.starts)), len(self.starts[0])

            def shaken(key: PRNGKeyArray, given: Array, is_logit: bool) -> Array:
                own = given[restart % count]
                size = self.method.spread if is_logit else jnp.sqrt((own**2).sum() / max(1, own.size)) / 2
                noise = jnp.where(size > 0, size, 0.1) * jax.random.normal(key, own.shape, own.dtype)
                return jnp.where(restart < count, own, own + noise)

            return list(map(shaken, keys, self.starts, self.form.are_logits))

        parameters = jax.vmap(start)(restarts)
        inner = self.method.init(self.form, parameters, self.steps)
        return SearchState(parameters, inner, restarts, jnp.zeros((), jnp.int32), seed)

    @eqx.filter_jit
    def step(self, state: SearchState) -> tuple[SearchState, Float[Array, " restarts"]]:
        """The next state, and each restart's estimated value before the step."""
        keys = jax.vmap(lambda restart: stream(state.seed, _TRIALS, state.step, restart))(state.restart)
        objective = Objective(self.model, self.form, self.scenarios(state))
        parameters, inner, gains = self.method.update(objective, state.parameters, state.inner, keys, self.steps)
        return state._replace(parameters=parameters, inner=inner, step=state.step + 1), self.model.sign * gains

    def scenarios(self, state: SearchState) -> Scenarios | None:
        """Those that the next step trains on; `None` if it counts all steps exactly."""
        key = stream(state.seed, _TRAINING, state.step if self.fresh else 0)
        return None if self.horizon is None else Scenarios(key, self.n, self.horizon)

    @eqx.filter_jit
    def policies(self, state: SearchState, *, greedy: bool = False) -> AbstractPolicy:
        """The batch of each restart's policy. With `greedy`, tables take their likeliest choices."""
        return self.form.build(state.parameters, state.restart.shape, greedy)


class Restarts(AbstractStagedJob):
    """All the steps of a search, for a group of restarts at a time."""

    search: Search
    seed: UInt32[Array, "2"]

    @property
    def work(self) -> int:
        search = self.search
        each = max(2**14, 16 * search.method.trials * search.n * (search.horizon or 1))
        return search.restarts * search.steps * each

    def plan(self, streams: int) -> Groups:
        return Groups.of(self.search.restarts, 16 if on_cpu() else 1024, streams)

    def begin(self, plan: Groups, index: Int[Array, ""]) -> tuple[SearchState, Array]:
        state = self.search.first_state(self.seed, index * plan.size + jnp.arange(plan.size, dtype=jnp.int32))
        return state, jnp.zeros((self.search.steps, plan.size), real_dtype())

    def advance(self, plan: Groups, index: Int[Array, ""], state: PyTree, rounds: Int[Array, ""]) -> PyTree:
        def step(_: Array, carry: tuple[SearchState, Array]) -> tuple[SearchState, Array]:
            after, values = self.search.step(carry[0])
            return after, carry[1].at[carry[0].step].set(values)

        return jax.lax.fori_loop(0, jnp.minimum(rounds, self.search.steps - state[0].step), step, state)

    def share_done(self, state: PyTree) -> Float[Array, ""]:
        return jnp.where(state[0].step < self.search.steps, 0.999 * state[0].step / self.search.steps, 1)

    def end(self, plan: Groups, state: PyTree) -> PyTree:
        return state[0].parameters, state[1].T

    def finish(self, plan: Groups, items: PyTree) -> tuple[PyTree, list[Fault]]:
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: self.search.restarts], items), []
