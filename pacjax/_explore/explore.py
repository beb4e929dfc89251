"""`explore`: many independent runs of a learning agent."""

from pacjax._base import schedule
from pacjax._base.checks import ArrayInput, as_count, as_key, is_traced, require
from pacjax._base.compiling import compiled, one_call
from pacjax._explore.agent import METHODS, AbstractAgent, AbstractTabularAgent, refuse_overrides
from pacjax._explore.optimum import optimum_in_window, optimum_of
from pacjax._explore.problem import Problem, discount_of
from pacjax._explore.result import Exploration
from pacjax._explore.runs import Runs
from pacjax._explore.walk import Episodes, example_observation
from pacjax._models.capabilities import num_actions_of, require_usual_weights, tables_of
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.discount import NEGLIGIBLE_SHARE, Discount
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.windowed import WindowMean

_USUAL_LENGTH = 1000
"""That of the paper's episodes."""
_LONGEST_EPISODE = 2**24
_MOST_TURNS = 2**31 - 1


@one_call
def explore(
    model: AbstractModel,
    agent: AbstractAgent,
    key: ArrayInput,
    episodes: ArrayInput = 40,
    episode_length: ArrayInput = None,
    runs: ArrayInput = 100,
    *,
    agents: ArrayInput = 1,
    delay: ArrayInput = 0,
    checkpoints: ArrayInput = 40,
    num_states: int | None = None,
    num_actions: int | None = None,
    progress: bool = True,
) -> Exploration:
    """Let an agent learn a model from scratch, in many independent runs.

    Learning carries over between episodes, while the state and the discount start afresh. A run's
    noise depends only on the key and its number, so the settings of a sweep share it.

    Args:
        model: any model of one player with integer actions and a discount below 1. If it hides its state, the agent
            takes observations for states. An MDP, or a model whose `tables` are one, also gets exact values and costs.
            In a cost model the agent is paid minus the cost, so `q_max` and `q` have that sign.
            With `Windowed`, returns and exact values are means over the window, and the agent learns from every step
            with the discount of the model inside.
        agent: the agent. If its settings are arrays, each combination gets `runs` runs.
        key: a JAX random key.
        episodes: episodes in a run.
        episode_length: the steps after which an episode is cut off, which the agent does not take for a termination.
            By default 1,000, or more if later steps hold over 1e-4 of the discount's weight. A time limit of the model
            cuts it short. With `Windowed` it is `warm_up + steps`, and may not be less.
        runs: the number of runs.
        agents: concurrent agents in each run. They walk their own copies of the model in step, and
            share one learner, which takes in all their samples before it updates its values.
        delay: how many further steps the agents take between updates of the values.
        checkpoints: how many times, evenly spaced, to compute the greedy policy's exact value.
        num_states: for a tabular agent on a model without tables, the number of its observations.
        num_actions: for a model that does not tell it, the number of actions.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The return of every episode, and what each run has learnt.

    Raises:
        TypeError: for a game or `AverageReward`, if a size is unknown, or if the agent is of a subclass
            that overrides a method such as `act`.
        ValueError: if the discount is 1, the model's steps do not fit the sizes, or value iteration does not converge.

    Example:
        >>> agent = pj.RMax(m=1, q_max=10.0)
        >>> result = pj.explore(pj.domains.noisy_chain(scale=0.0), agent, key, episodes=4, episode_length=100, runs=8)
        >>> print(f"{result.greedy_value[:, -1].mean():.3f} of {result.optimal_value:.3f}")
        5.905 of 5.905
    """
    model = as_model(model)
    if not isinstance(agent, AbstractAgent):
        raise TypeError(f"Expected an agent, such as MedianPAC, not {type(agent).__name__}.")
    refuse_overrides(agent, "explore", *METHODS)
    require_usual_weights(model, "explore")
    tables = tables_of(model, "explore") if model.is_tabular else None
    discount = discount_of(model)
    problem = _problem(model, tables, discount, num_states, num_actions)
    mdp = tables.dynamics if tables is not None and tables.shows_state else None
    if mdp is not None and mdp.mask is not None and not isinstance(agent, AbstractTabularAgent):
        problem = require(problem, mdp.mask, "Approximation units do not support masks: state {}, action {} is masked.")

    episodes = as_count("episodes", episodes)
    agents = as_count("agents", agents)
    delay = as_count("delay", delay, least=0)
    length = _episode_length(model.objective, episode_length, fits=_MOST_TURNS // (episodes * agents))
    if max(episodes * length, delay + 1) * agents > _MOST_TURNS:
        raise ValueError("A run may take at most 2^31 - 1 steps: episodes * episode_length * agents is more.")
    runs = as_count("runs", runs)
    checkpoints = _evenly_spaced(as_count("checkpoints", checkpoints), episodes)

    objective = model.objective
    window = objective.counted(length) if isinstance(objective, WindowMean) else None
    optimum = None
    if mdp is not None:
        optimum = optimum_of(mdp, objective, length) if window is None else optimum_in_window(mdp, objective, discount)
    course = Episodes(
        model=model,
        objective=objective,
        discount=discount,
        window=window,
        key=as_key(key),
        shortfall=None if optimum is None else optimum.shortfall,
        count=episodes,
        length=length,
        agents=agents,
        checks_actions=tables is None,
    )
    job = Runs(episodes=course, agent=agent, problem=problem, mdp=mdp, runs=runs, checkpoints=checkpoints, delay=delay)
    outcome = schedule.run(job, progress=progress)
    return Exploration(
        returns=outcome.scores.episode_return,
        steps=outcome.scores.steps,
        cost=None if optimum is None else outcome.scores.cost,
        greedy_value=outcome.greedy_value,
        q=outcome.q,
        unit_policy=outcome.unit_policy,
        optimal_value=None if optimum is None else optimum.value,
        checkpoints=checkpoints,
        optimal_return=None if optimum is None else optimum.episode_return,
        episode_length=length,
        time_limit=objective.time_limit,
        quantity=None if window is None else objective.quantity,
    )


def _problem(
    model: AbstractModel, tables: AbstractTabular | None, discount: Discount, num_states: object, num_actions: object
) -> Problem:
    """What the agent is told: by the model's tables, or else by the user."""
    if tables is None:
        actions = num_actions_of(model) if num_actions is None else num_actions
        if actions is None:
            raise TypeError("explore needs num_actions for a model without tables.")
        return Problem.of_sizes(_example_observation(model), num_states, actions, discount)
    problem = Problem.of_tables(tables, discount)
    assert problem.mask is not None
    states, actions = problem.mask.shape
    for name, given, own in ("num_states", num_states, states), ("num_actions", num_actions, actions):
        if given is not None and given != own:
            raise ValueError(f"{name} is {given}, but the model's tables make it {own}. Leave it out.")
    return problem


_example_observation = compiled(example_observation)


def _episode_length(objective: AbstractObjective, asked: ArrayInput, fits: int) -> int:
    """The steps after which episodes are cut off. `fits` is the most that a run's clock can count."""
    if asked is not None:
        length = as_count("episode_length", asked, most=_LONGEST_EPISODE)
    elif objective.time_limit is None and is_traced(objective.discount):
        length = _USUAL_LENGTH  # a length fixes shapes, so it cannot follow this discount
    else:
        needed = min(objective.horizon(NEGLIGIBLE_SHARE), _LONGEST_EPISODE, fits)
        length = max(_USUAL_LENGTH, needed)
    return length if objective.time_limit is None else min(length, objective.time_limit)


def _evenly_spaced(checkpoints: int, episodes: int) -> tuple[int, ...]:
    count = min(checkpoints, episodes)
    return tuple(episodes * number // count for number in range(1, count + 1))
