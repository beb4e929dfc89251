"""The records of models."""

from collections.abc import Callable
from typing import Any

from jaxtyping import PyTree

from pacjax import inverse_cdf, rewards
from pacjax._base.checks import Numbers
from pacjax._base.functions import replaced
from pacjax._io.records.kind import Kind, direct, held, restored
from pacjax._models.average import AverageReward
from pacjax._models.chain import InducedChain
from pacjax._models.game import MarkovGame
from pacjax._models.interface import RewardBounds
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP, Hidden, ObservedRewards
from pacjax._models.sensor import Sensor
from pacjax._models.simulator import Simulator
from pacjax._models.tabular import Seats
from pacjax._models.wide import WideRows
from pacjax._models.windowed import Windowed
from pacjax._objectives.average import Average
from pacjax._objectives.discount import Discount
from pacjax._objectives.discounted import Discounted, TimeLimited
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.windowed import WindowMean
from pacjax._sampling.forms import Form
from pacjax.domains import _overlays
from pacjax.rewards import Random

FUNCTIONS = {
    "normal": inverse_cdf.normal,
    "_uniform": rewards._uniform,
    "_bernoulli": rewards._bernoulli,
    "_pareto": rewards._pareto,
    "symmetric pareto": rewards._symmetric_pareto,
    "constant reward": _overlays.constant,
}
"""Functions that are saved by name: the quantiles of the built-in random rewards."""


def _random_fields(random: Random) -> dict[str, Any]:
    return {
        "quantile": random.quantile.value,
        "parameters": random.parameters,
        "mean": random.mean,
        "std": random.std,
        "bounds": random.bounds,
        "bits": random.bits,
    }


def _random(
    quantile: Callable[..., Any],
    parameters: tuple[Numbers, ...],
    mean: Numbers,
    std: Numbers | None,
    bounds: tuple[Numbers, ...] | None,
    bits: bool,
) -> Random:
    return restored(
        Random, quantile=held(quantile), parameters=parameters, mean=mean, std=std, bounds=bounds, bits=bits
    )


def _pomdp_fields(model: POMDP) -> dict[str, Any]:
    return {
        "mdp": model.mdp,
        "sensor": model.sensor,
        "observed_rewards": model.observed_rewards,
        "observation_names": model.observation_names,
    }


def _pomdp(
    mdp: MDP, sensor: Sensor, observed_rewards: ObservedRewards | None, observation_names: tuple[str, ...] | None
) -> POMDP:
    # The MDP has the means of the observed rewards already, to the precision at which it was saved.
    model = POMDP.from_parts(mdp, sensor, observation_names=observation_names)
    return replaced(model, observed_rewards=observed_rewards)


def _simulator_fields(model: Simulator) -> dict[str, Any]:
    observe = model.observe_function
    return {
        "init": model.init_function.value,
        "step": model.step_function.value,
        "observe": None if observe is None else observe.value,
        "parameters": model.parameters,
        "objective": model.own_objective,
        "bounds": model.bounds,
        "metric_ranges": model.declared_metrics,
        "num_actions": model.num_actions,
        "noise": model.noise,
        "init_noise": model.init_noise,
        "bits": model.bits,
    }


def _simulator(
    init: Callable[..., Any],
    step: Callable[..., Any],
    observe: Callable[..., Any] | None,
    parameters: PyTree,
    objective: AbstractObjective,
    bounds: RewardBounds,
    num_actions: int | None,
    noise: Form,
    init_noise: Form,
    bits: bool,
    metric_ranges: dict[str, Any] | None = None,
) -> Simulator:
    return restored(
        Simulator,
        init_function=held(init),
        step_function=held(step),
        observe_function=None if observe is None else held(observe),
        parameters=parameters,
        own_objective=objective,
        bounds=bounds,
        declared_metrics=metric_ranges or {},
        num_actions=num_actions,
        noise=noise,
        init_noise=init_noise,
        bits=bits,
    )


KINDS = (
    direct("discount", Discount, "value residue"),
    direct("discounted", Discounted, "discount cost"),
    direct("time-limited", TimeLimited, "discount cost time_limit"),
    direct("average", Average, "mixing burn_in cost", attributes={"burn_in": "fixed_burn_in"}),
    direct("window mean", WindowMean, "steps warm_up cost can_end"),
    direct("reward bounds", RewardBounds, "reward_range return_range reward_std"),
    # A successor's sign bit is set if the outcome ends the episode.
    direct(
        "mdp",
        MDP,
        "successor moves rewards mask initial objective wide terminates state_names action_names",
        attributes={"objective": "own_objective"},
    ),
    direct("wide rows", WideRows, "row successor moves rewards"),
    direct("sensor", Sensor, "signal chances num_observations blind_start"),
    direct("observed rewards", ObservedRewards, "row table"),
    direct("hidden state", Hidden, "state observation"),
    direct("seats", Seats, "actions observations shared action_names observation_names"),
    direct("game", MarkovGame, "joint payoffs seats"),
    direct("average reward", AverageReward, "model average"),
    direct("windowed", Windowed, "model window"),
    direct("induced chain", InducedChain, "mdp order"),
    direct("part of a reward", _overlays.Part, "quantile count bits"),
    direct("noisy reward", _overlays.Added, "reward noise"),
    direct("corrupted reward", _overlays.Mixed, "reward outlier"),
    Kind("random reward", Random, _random_fields, _random),
    Kind("pomdp", POMDP, _pomdp_fields, _pomdp),
    Kind("simulator", Simulator, _simulator_fields, _simulator),
)
