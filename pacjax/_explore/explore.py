"""`explore`: many independent runs of learning agents."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import Array, Float

from pacjax._base import schedule
from pacjax._base.checks import ArrayInput, as_count, as_key, as_real, as_switch, is_traced, to_device
from pacjax._base.compiling import compiled, one_call
from pacjax._base.functions import replaced
from pacjax._base.host import hosted
from pacjax._base.jobs import AbstractStagedJob
from pacjax._explore.calls import Form
from pacjax._explore.comparison import Comparison
from pacjax._explore.episodes import Episodes, example_state, observation_of, seeds_of
from pacjax._explore.general import GeneralRuns
from pacjax._explore.optimum import Optimum, optimum_of
from pacjax._explore.past_values import greedy_values
from pacjax._explore.problem import Problem, discount_of
from pacjax._explore.protocol import AbstractAgent
from pacjax._explore.result import Exploration
from pacjax._explore.sweep import swept
from pacjax._explore.trial import Outcome, Trial
from pacjax._models.capabilities import num_actions_of, require_usual_weights, tables_of
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.discount import NEGLIGIBLE_SHARE, Discount
from pacjax._objectives.discounted import discounted_sum
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.windowed import WindowMean
from pacjax.policies._indices import is_index

Agents = Mapping[str, AbstractAgent] | Sequence[AbstractAgent]

_USUAL_LENGTH = 1000
"""That of the paper's episodes."""
_LONGEST_EPISODE = 2**24
_MOST_TURNS = 2**31 - 1


@overload
def explore(
    model: AbstractModel, agent: AbstractAgent, key: ArrayInput, *sizes: Any, **options: Any
) -> Exploration: ...


@overload
def explore(model: AbstractModel, agent: Agents, key: ArrayInput, *sizes: Any, **options: Any) -> Comparison: ...


@one_call
def explore(  # pyright: ignore[reportInconsistentOverload]
    model: AbstractModel,
    agent: AbstractAgent | Agents,
    key: ArrayInput,
    episodes: ArrayInput = 40,
    episode_length: ArrayInput = None,
    runs: ArrayInput = 100,
    *,
    agents: ArrayInput = 1,
    delay: ArrayInput = 0,
    checkpoints: ArrayInput = 40,
    epsilon: ArrayInput = 0.0,
    keep_state: bool = False,
    num_states: int | None = None,
    num_actions: int | None = None,
    progress: bool = True,
) -> Exploration | Comparison:
    """Let an agent, or each of several, learn a model from scratch, in many independent runs.

    Learning carries over between episodes, while the state and the discount start afresh. A run's
    noise depends only on the key and its number, so all agents and the settings of a sweep share it.

    Args:
        model: any model of one player. If it hides its state, the agent sees its observations. An MDP, or a model whose
            `tables` are one, also gets regret, mistakes and exact values.
            In a cost model the agent is paid minus the cost, so `q_max` and `q` have that sign.
            With `Windowed`, returns and exact values are means over the window, and the agent learns from every step
            with the discount of the model inside.
        agent: an `AbstractAgent`; or to compare several, a list of them or a dictionary from their names. If an agent's
            settings are arrays, each combination gets `runs` runs.
        key: a JAX random key.
        episodes: episodes in a run.
        episode_length: the steps after which an episode is cut off, which the agent does not take for a termination.
            By default 1,000, or more if later steps hold over 1e-4 of the discount's weight. A time limit of the model
            cuts it short. With `Windowed` it is `warm_up + steps`, and may not be less. With a discount
            of 1 it stands for a time limit, if the model has none.
        runs: the number of runs.
        agents: concurrent agents in each run. They walk their own copies of the model in step, and
            share one state, which takes in their samples in turn.
        delay: for Median-PAC and its kin, how many further steps the agents take between updates of the values.
        checkpoints: how many times, evenly spaced, to compute the greedy policy's exact value.
        epsilon: how far an action's value may fall short of the best without counting among the `mistakes`.
        keep_state: keep what each run has learnt, as the result's `state`. Median-PAC then leaves its fast path.
        num_states: for a tabular agent on a model without tables, the number of its observations.
        num_actions: for a model that does not tell it, the number of actions.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        An `Exploration`, with the figures of every episode. For several agents, a `Comparison` of theirs.

    Raises:
        TypeError: for a game or `AverageReward`, if a size is unknown, or if a method returns the wrong kind of thing.
        ValueError: if a method returns NaN, an action that does not exist or a state of another shape, if the model's
            steps do not fit the sizes, or if value iteration does not converge.

    Examples:
        >>> agent = pj.RMax(m=1, q_max=10.0)
        >>> result = pj.explore(pj.domains.noisy_chain(scale=0.0), agent, key, episodes=4, episode_length=100, runs=8)
        >>> print(f"{result.greedy_value[:, -1].mean():.3f} of {result.optimal_value:.3f}")
        5.905 of 5.905
    """
    model = as_model(model)
    named = {"": agent} if isinstance(agent, AbstractAgent) else _named(agent)
    keep_state = as_switch("keep_state", keep_state)
    epsilon = as_real("epsilon", epsilon, lambda x: (x >= 0) & (x < np.inf), "finite and at least 0")
    if epsilon.ndim:
        raise ValueError(f"epsilon must be one number, not an array of shape {epsilon.shape}.")
    require_usual_weights(model, "explore")
    tables = tables_of(model, "explore") if model.is_tabular else None
    mdp = tables.dynamics if tables is not None and tables.shows_state else None

    episodes = as_count("episodes", episodes)
    agents = as_count("agents", agents)
    delay = as_count("delay", delay, least=0)
    discount = discount_of(model)
    objective = model.objective
    length = _episode_length(objective, episode_length, fits=_MOST_TURNS // (episodes * agents))
    if max(episodes * length, delay + 1) * agents > _MOST_TURNS:
        raise ValueError("A run may take at most 2^31 - 1 steps: episodes * episode_length * agents is more.")
    if objective.needs_horizon:
        objective = discounted_sum(discount, cost=objective.cost, time_limit=length)
    window = objective.counted(length) if isinstance(objective, WindowMean) else None
    is_undiscounted = not is_traced(discount.value) and float(discount) == 1

    problem = _problem(model, tables, discount, num_states, num_actions)
    optimum = (
        None if mdp is None else optimum_of(mdp, objective, None if is_undiscounted else discount, length, epsilon)
    )
    course = Episodes(
        model=model,
        objective=objective,
        discount=discount,
        window=window,
        seeds=seeds_of(as_key(key)),
        gaps=None if optimum is None else optimum.gaps,
        count=episodes,
        length=length,
        agents=agents,
        checks_actions=tables is None,
    )
    trial = Trial(
        episodes=course,
        problem=replaced(problem, horizon=objective.time_limit if is_undiscounted else None),
        mdp=mdp,
        runs=as_count("runs", runs),
        checkpoints=_evenly_spaced(as_count("checkpoints", checkpoints), episodes),
        delay=delay,
    )

    # All are made before any runs, so that a fault in the last agent's shapes is not found an hour later.
    jobs = [_job(each, trial, keep_state) for each in named.values()]
    results = [
        _result(schedule.run(job, progress=progress), each, trial, optimum, epsilon)
        for job, each in zip(jobs, named.values(), strict=True)
    ]
    return results[0] if isinstance(agent, AbstractAgent) else Comparison(tuple(named), tuple(results))


def _named(agents: object) -> dict[str, AbstractAgent]:
    """Agents in a list go by their classes, and are numbered if they share one."""
    if isinstance(agents, Mapping):
        named = {str(name): agent for name, agent in agents.items()}
    elif isinstance(agents, list | tuple):
        kinds = [type(agent).__name__ for agent in agents]
        counts = Counter(kinds)
        numbered = [f"{kind} {kinds[: place + 1].count(kind)}" for place, kind in enumerate(kinds)]
        names = [kind if counts[kind] == 1 else name for kind, name in zip(kinds, numbered, strict=True)]
        named = dict(zip(names, agents, strict=True))
    else:
        named = {"": agents}
    if not named:
        raise ValueError("There is no agent to run.")
    for agent in named.values():
        if not isinstance(agent, AbstractAgent):
            given = f"the class {agent.__name__} itself" if isinstance(agent, type) else type(agent).__name__
            raise TypeError(f"Expected an agent, such as MedianPAC or your own AbstractAgent, not {given}.")
    return named  # pyright: ignore[reportReturnType]


def _job(agent: AbstractAgent, trial: Trial, keep_state: bool) -> AbstractStagedJob:
    if 0 in agent.batch_shape:
        raise ValueError(f"{type(agent).__name__} is a sweep of shape {agent.batch_shape}, which has no member.")
    fast = None if keep_state else agent._specialise(trial)
    if fast is not None:
        return fast
    if trial.delay:
        raise TypeError(
            f"delay needs the fast path of Median-PAC and its kin, and {type(agent).__name__} does not take it here. "
            "An agent can put off its own planning in update."
        )
    return GeneralRuns.of(agent, trial, keeps_state=keep_state)


def _result(
    outcome: Outcome, agent: AbstractAgent, trial: Trial, optimum: Optimum | None, epsilon: Float[Array, ""]
) -> Exploration:
    episodes = trial.episodes
    objective = episodes.objective
    scores = outcome.scores
    regret = scores.regret
    if optimum is not None and regret is None:
        regret = to_device(_shortfall(optimum.episode_return, scores.episode_return, objective.sign))
    return Exploration(
        returns=scores.episode_return,
        steps=scores.steps,
        cost=scores.cost,
        greedy_value=outcome.greedy_value if outcome.past_q is None else greedy_values(trial, outcome.past_q),
        q=outcome.q,
        last_policy=outcome.policy,
        optimal_value=None if optimum is None else optimum.value,
        checkpoints=trial.checkpoints,
        optimal_return=None if optimum is None else optimum.episode_return,
        episode_length=episodes.length,
        time_limit=objective.time_limit,
        quantity=None if episodes.window is None else objective.quantity,
        regret=regret,
        regret_is_sampled=regret is not scores.regret,
        mistakes=scores.mistakes,
        epsilon=None if scores.mistakes is None else epsilon,
        settings=swept(agent) or None,
        state=outcome.state,
    )


@hosted
def _shortfall(best: Float[Array, ""], returns: Float[Array, "..."], sign: int) -> Float[Array, "..."]:
    return sign * (best - returns)


def _problem(
    model: AbstractModel, tables: AbstractTabular | None, discount: Discount, num_states: object, num_actions: object
) -> Problem:
    """What the agent is told: by the model's tables, or else by the user."""
    if tables is None:
        actions = num_actions_of(model) if num_actions is None else num_actions
        if isinstance(actions, tuple):
            raise TypeError("An agent learns alone, so it cannot play a game.")
        example = None if actions is None else _observation_form(model).zeros()
        if num_states is not None and example is not None and not is_index(example):
            shown = jax.tree.map(jax.typeof, example)
            raise TypeError(f"num_states is for integer observations, not {shown}. See ContinuousMedianPAC.")
        return Problem.of_sizes(example, num_states, actions, discount)
    problem = Problem.of_tables(tables, discount)
    assert problem.mask is not None
    states, actions = problem.mask.shape
    for name, given, own in ("num_states", num_states, states), ("num_actions", num_actions, actions):
        if given is not None and given != own:
            raise ValueError(f"{name} is {given}, but the model's tables make it {own}. Leave it out.")
    return problem


@compiled
def _observation_form(model: AbstractModel) -> Form:
    """It gives no array, and so compiles nothing."""
    return Form.of(observation_of(model, example_state(model)))


def _episode_length(objective: AbstractObjective, asked: ArrayInput, fits: int) -> int:
    """The steps after which episodes are cut off. `fits` is the most that a run's clock can count."""
    if asked is not None:
        length = as_count("episode_length", asked, most=_LONGEST_EPISODE)
    elif objective.needs_horizon or (objective.time_limit is None and is_traced(objective.discount)):
        length = _USUAL_LENGTH  # a length fixes shapes, so it cannot follow a traced discount
    else:
        needed = min(objective.horizon(NEGLIGIBLE_SHARE), _LONGEST_EPISODE, fits)
        length = max(_USUAL_LENGTH, needed)
    return length if objective.time_limit is None else min(length, objective.time_limit)


def _evenly_spaced(checkpoints: int, episodes: int) -> tuple[int, ...]:
    count = min(checkpoints, episodes)
    return tuple(episodes * number // count for number in range(1, count + 1))
