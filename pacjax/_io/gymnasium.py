"""Models from Gymnasium's toy-text environments."""

import copy
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from pacjax._base.checks import ArrayInput, as_array
from pacjax._io.missing import as_mask, missing_actions
from pacjax._io.overrides import definers, describe
from pacjax._models.mdp import MDP

Environment: TypeAlias = Any
"""Gymnasium is optional, so its classes cannot be named."""

_HARMLESS_WRAPPERS = (
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
)
_TRIAL_STEPS = 5000
_TRIAL_EPISODE = 1000
_TRIAL_MARGIN = 4
"""By Hoeffding's inequality, n honest draws exceed their mean by this many times sqrt(n) with a chance of 1e-14."""
_USE_A_SIMULATOR = "Put the change in the table `P`, or write the dynamics as a pacjax.Simulator."


class _Table(NamedTuple):
    """`P` as arrays, in the order of its tuples. Outcomes of probability 0 pad the rows."""

    probability: Float[np.ndarray, "S A B"]
    next_state: Float[np.ndarray, "S A B"]
    reward: Float[np.ndarray, "S A B"]
    terminated: Float[np.ndarray, "S A B"]


def from_gymnasium(env: Environment, discount: ArrayInput = 0.99) -> MDP:
    """The MDP in an environment's table `P`, with its time limit, and each outcome's own reward and terminal flag.

    An action is masked in a state where `P` lacks its key, lists no outcome for it, or pays it `-inf`.

    Args:
        env: an environment, or its id. For the model without a time limit, pass `env.unwrapped`.
        discount: in [0, 1].

    Returns:
        An `MDP` whose `time_limit` is the least of the environment's `TimeLimit` wrappers.

    Raises:
        ImportError: if Gymnasium is not installed.
        ValueError: if the environment has no table, the table is faulty, or it may not describe the steps. That is so
            when a wrapper, a subclass or an instance overrides `step` or `reset`. The first `step` of a class of your
            own is tried on a copy, and refused if what it does contradicts the table.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("FrozenLake-v1")
        >>> pj.from_gymnasium(env).time_limit, pj.from_gymnasium(env.unwrapped).time_limit
        (100, None)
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
    wrappers = list(_harmless_wrappers(env, core, gymnasium))
    _refuse_overrides(core, gymnasium)
    limits = [each._max_episode_steps for each in wrappers if isinstance(each, gymnasium.wrappers.TimeLimit)]

    initial = np.asarray(as_array("initial_state_distrib", core.initial_state_distrib), float)
    if initial.ndim != 1:
        raise ValueError(f"initial_state_distrib must have a probability for each state, not shape {initial.shape}.")
    table = _read_table(core, states=len(initial))
    _fill_end_states(table, initial)
    model = MDP.from_successors(
        table.next_state.astype(int),
        table.probability,
        table.reward,
        discount,
        initial,
        terminal=table.terminated,
        mask=as_mask(missing_actions(table.probability, table.reward)),
        time_limit=min(limits, default=None),
    )
    if _has_own_steps(core):
        _try_steps(core, table, initial)
    return model


# Whether the table describes the steps


def _harmless_wrappers(env: Environment, core: Environment, gymnasium: ModuleType) -> Iterator[Environment]:
    """The wrappers from `env` down to `core`. One that may change a step, other than by a time limit, raises."""
    known = [gymnasium.Wrapper, *(getattr(gymnasium.wrappers, name) for name in _HARMLESS_WRAPPERS)]
    while env is not core:
        is_wrapper = isinstance(env, gymnasium.Wrapper)
        if not is_wrapper or any(definers(env, method)[0] not in known for method in ("step", "reset")):
            raise ValueError(
                f"The wrapper {type(env).__name__} may change the dynamics, which the table would not show. "
                "Pass env.unwrapped to model the environment without its wrappers and its time limit."
            )
        yield env
        env = env.env


def _refuse_overrides(core: Environment, gymnasium: ModuleType) -> None:
    """The table belongs to the first class that defines `step` and `reset`, and knows nothing of later ones."""
    for method in "step", "reset":
        owners = [owner for owner in definers(core, method) if owner is not gymnasium.Env]
        if len(owners) > 1:
            culprit = describe(core, owners[0])
            raise ValueError(f"{culprit} overrides `{method}`, which the table would not show. {_USE_A_SIMULATOR}")
    if getattr(core, "fickle_passenger", False):
        raise ValueError("Taxi's table does not describe fickle_passenger=True, which `step` applies on top of it.")


def _has_own_steps(core: Environment) -> bool:
    """Whether the environment can be run, and by code that is not Gymnasium's."""
    if not (hasattr(core, "step") and hasattr(core, "reset")):
        return False
    step, reset = (getattr(method, "__module__", None) or "" for method in (core.step, core.reset))
    if "gymnasium.core" in (step, reset):  # `Env` itself only declares them.
        return False
    return not (step.startswith("gymnasium.") and reset.startswith("gymnasium."))


def _try_steps(core: Environment, table: _Table, initial: Float[np.ndarray, " S"]) -> None:
    """Walk a copy of the environment at random, and raise if what it does contradicts the table."""
    env = copy.deepcopy(core)
    env.render_mode = None
    choices = np.random.default_rng(0)
    exists = ~missing_actions(table.probability, table.reward)
    # For each outcome, how often a step looked like it, and the table's chance of one that does.
    seen = np.zeros(table.probability.shape)
    chance = np.zeros(table.probability.shape)
    tries = np.zeros(exists.shape)

    def refuse(what: str) -> ValueError:
        return ValueError(f"The table of {type(core).__name__} does not describe it: {what}. {_USE_A_SIMULATOR}")

    state = None
    for step in range(_TRIAL_STEPS):
        if state is None or step % _TRIAL_EPISODE == 0:
            state, _ = env.reset(seed=step)
            if not (_is_index(state, len(initial)) and initial[int(state)] > 0):
                raise refuse(f"it started in {state!r}, which initial_state_distrib rules out")
        action = int(choices.choice(np.flatnonzero(exists[int(state)])))
        after, reward, terminated, truncated, _ = env.step(action)
        if truncated:
            raise refuse("its `step` cuts episodes off, which is for a TimeLimit wrapper to do")

        row = int(state), action
        alike = (table.next_state[row] == after) & (table.terminated[row] == terminated)
        alike &= np.isclose(table.reward[row], reward, atol=0) & (table.probability[row] > 0)
        if not alike.any():
            outcome = f"state {after!r} with reward {reward!r} and terminated={terminated}"
            raise refuse(f"action {action} in state {state} led to {outcome}")
        tries[row] += 1
        seen[row] += alike
        chance[row][alike] = table.probability[row][alike].sum()
        state = None if terminated else after

    excess = seen - tries[..., None] * chance
    too_often = excess > _TRIAL_MARGIN * np.sqrt(tries[..., None])
    if too_often.any():
        state, action, outcome = np.argwhere(too_often)[0]
        raise refuse(f"P[{state}][{action}][{outcome}] came up more often than its probability allows")


# The table


def _read_table(core: Environment, states: int) -> _Table:
    rows = {}
    for state, actions in _by_index(core.P, "P", states):
        for action, outcomes in _by_index(actions, f"P[{state}]", math.inf):
            rows[state, action] = [_checked_outcome(outcome, state, action, states) for outcome in outcomes]
    if not any(rows.values()):
        raise ValueError("The table `P` lists no outcomes.")

    # An action that no state lists still has its number in the action space.
    declared = getattr(getattr(core, "action_space", None), "n", 0)
    actions = max(int(declared), 1 + max(action for _, action in rows))
    table = np.zeros((states, actions, max(map(len, rows.values())), len(_Table._fields)))
    for (state, action), outcomes in rows.items():
        if outcomes:
            table[state, action, : len(outcomes)] = outcomes
    return _Table(*np.moveaxis(table, -1, 0))


def _is_index(value: object, count: int | float) -> bool:
    number = np.asarray(value)[()]
    return isinstance(number, numbers.Real) and bool(0 <= number < count and number % 1 == 0)  # pyright: ignore


def _by_index(entries: Iterable[Any], name: str, count: int | float) -> Iterator[tuple[int, Any]]:
    """The entries of a dictionary or a list, with their keys, which must be whole numbers below `count`."""
    for key, entry in entries.items() if isinstance(entries, Mapping) else enumerate(entries):
        if not _is_index(key, count):
            wanted = "from 0 up" if count == math.inf else f"from 0 to {count - 1}"
            raise ValueError(f"The keys of {name} must be whole numbers {wanted}, not {key!r}.")
        yield int(key), entry


def _checked_outcome(outcome: Any, state: int, action: int, states: int) -> tuple[Any, ...]:
    if not hasattr(outcome, "__len__") or len(outcome) != len(_Table._fields):
        wanted = "(probability, next state, reward, terminated)"
        raise ValueError(f"P[{state}][{action}] must list tuples {wanted}, not {outcome!r}.")
    _, next_state, _, _ = outcome
    if not _is_index(next_state, states):
        raise ValueError(f"P[{state}][{action}] leads to {next_state!r}, which is not a state from 0 to {states - 1}.")
    return tuple(outcome)


def _fill_end_states(table: _Table, initial: Float[np.ndarray, " S"]) -> None:
    """A state in which no episode goes on needs no actions in `P`. Make each of them end the episode there."""
    goes_on = initial > 0
    goes_on[table.next_state[(table.probability > 0) & (table.terminated == 0)].astype(int)] = True
    has_no_action = missing_actions(table.probability, table.reward).all(axis=-1)
    ends = np.flatnonzero(has_no_action & ~goes_on)
    table.probability[ends] = 0
    table.probability[ends, :, 0] = 1
    table.next_state[ends] = ends[:, None, None]
    table.reward[ends] = 0
    table.terminated[ends] = 1
