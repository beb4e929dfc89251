"""Models from Gymnasium's toy-text environments."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from pacjax._models.mdp import MDP


def from_gymnasium(env: Any, discount: ArrayLike = 0.99) -> MDP:
    """The MDP in an environment's table `P`, with each outcome's own reward and terminal flag.

    `env` is an environment or its id. Its time limit is not part of the model: to match it, use
    `env.spec.max_episode_steps` as the horizon. Wrappers that change rewards, actions or
    observations are refused, because the table knows nothing of them.
    """
    try:
        import gymnasium
    except ImportError:
        raise ImportError('This needs Gymnasium: run `pip install "gymnasium>=1.1"`.') from None
    if isinstance(env, str):
        try:
            env = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from None
    core = getattr(env, "unwrapped", env)
    if not (hasattr(core, "P") and hasattr(core, "initial_state_distrib")):
        raise ValueError(
            f"{type(core).__name__} has no transition table (`P` and `initial_state_distrib`). "
            "Write its dynamics as a pacjax.Simulator."
        )
    if getattr(core, "fickle_passenger", False):
        raise ValueError("Taxi's table does not describe fickle_passenger=True, which `step` applies on top of it.")
    _refuse_wrappers(env, gymnasium)

    states, actions = len(core.P), max(len(core.P[state]) for state in range(len(core.P)))
    rows = [core.P[state][action] for state in range(states) for action in range(actions)]
    table = np.zeros((len(rows), max(map(len, rows)), 4))
    for index, outcomes in enumerate(rows):
        table[index, : len(outcomes)] = outcomes
    probability, next_state, reward, terminal = np.moveaxis(table.reshape(states, actions, -1, 4), -1, 0)
    initial = core.initial_state_distrib
    return MDP.from_successors(next_state.astype(int), probability, reward, discount, initial, terminal=terminal)


def _refuse_wrappers(env: Any, gymnasium: Any) -> None:
    known = gymnasium.wrappers
    harmless = (
        known.TimeLimit,
        known.OrderEnforcing,
        known.PassiveEnvChecker,
        known.RecordEpisodeStatistics,
        known.RecordVideo,
        known.RenderCollection,
        known.HumanRendering,
    )
    while isinstance(env, gymnasium.Wrapper):
        kind = type(env)
        overrides = kind.step is not gymnasium.Wrapper.step or kind.reset is not gymnasium.Wrapper.reset
        if overrides and not isinstance(env, harmless):
            raise ValueError(
                f"The wrapper {kind.__name__} may change the dynamics, which the table would not show. "
                "Pass env.unwrapped to model the environment without it."
            )
        env = env.env
