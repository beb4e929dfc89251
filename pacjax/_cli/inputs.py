"""The model, the policies and the keys that a command's arguments name."""

import hashlib
import math
from argparse import Namespace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

import pacjax as pj
from pacjax._io.text import format_of
from pacjax._models.built_in import AbstractSummed
from pacjax._models.capabilities import game_of, tables_of
from pacjax._models.interface import AbstractModel
from pacjax.policies._interface import AbstractPolicy

_DOMAINS = [name for name in pj.domains.__all__ if not name.endswith("_rule") and name != "noisy_corridor"]
_LARGEST_STOCK = 40


def key_for(seed: int) -> PRNGKeyArray:
    """A different key for every integer. `jax.random.key` alone keeps only the low 32 bits."""
    if 0 <= seed < 2**32:
        return jax.random.key(seed)
    words = np.frombuffer(hashlib.sha256(str(seed).encode()).digest(), "<u4", count=2)
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def load_model(options: Namespace) -> AbstractSummed:
    model = _named_model(options.model)
    if options.discount is not None:
        model = model.with_discount(options.discount)
    if "time_limit" in options:
        model = model.with_time_limit(options.time_limit)
    return model


def _named_model(name: str) -> AbstractSummed:
    if _as_domain(name) in _DOMAINS:
        return getattr(pj.domains, _as_domain(name))()
    if _as_domain(name) == "noisy_corridor":
        raise ValueError("noisy_corridor has no tables, so it can be used only from Python.")
    if format_of(Path(name)) in (".pomdp", ".mdp", ".dpomdp", ".pomdpx", ".npz") or Path(name).is_file():
        model = pj.load(name)
        if not isinstance(model, AbstractModel):
            raise ValueError(f"{name} holds a {type(model).__name__}, not a model.")
        return model  # pyright: ignore[reportReturnType]
    try:
        return pj.from_gymnasium(name)
    except (ValueError, ImportError) as error:
        raise ValueError(f"{error}\nThe built-in domains are {', '.join(_DOMAINS)}.") from None


def _as_domain(name: str) -> str:
    return name.lower().replace("-", "_")


def is_game(model: AbstractModel) -> bool:
    tables = model.tables()
    return tables is not None and tables.is_game


def load_policies(options: Namespace, model: AbstractModel, key: PRNGKeyArray) -> AbstractPolicy:
    """The policy that `--policy` names, or else random ones."""
    if options.policy is not None:
        return named_policy(options.policy, options, model)
    if not is_game(model):
        return _random_policies(options, model, key, options.policies)

    # Every combination of the players' policies is a profile. The margin keeps 27^(1/3) from rounding up to 4.
    game = game_of(model, "A profile")
    each = math.ceil(options.policies ** (1 / game.num_players) - 1e-9)
    keys = jax.random.split(key, game.num_players)
    classes = [_random_policies(options, game.player(seat), own, each) for seat, own in enumerate(keys)]
    return pj.policies.Profile(*classes)


def _random_policies(options: Namespace, model: object, key: PRNGKeyArray, count: int) -> AbstractPolicy:
    if _as_domain(options.model) == "inventory":
        reorder_at, order_up_to = np.sort(jax.random.randint(key, (2, count), 0, _LARGEST_STOCK + 1), axis=0)
        return pj.policies.Function(pj.domains.reorder_rule, (reorder_at, order_up_to), batch_ndim=1)
    if _as_domain(options.model) == "queue_admission":
        return pj.policies.Function(pj.domains.admission_rule, np.arange(count), batch_ndim=1)
    return pj.policies.sample(model, key, count, deterministic=options.deterministic, nodes=options.nodes)


def named_policy(name: str, options: Namespace, model: AbstractModel) -> AbstractPolicy:
    if name.lower() == "optimal":
        return _optimal(options, model)
    if name.lower() == "uniform":
        return _uniform(model)
    if not Path(name).suffix:
        raise ValueError(f"A policy must be a file, 'optimal' or 'uniform', not {name!r}.")
    return pj.load_policy(name, model, start=options.start_node)


def _optimal(options: Namespace, model: AbstractModel) -> AbstractPolicy:
    # With a discount, a horizon only cuts the simulation short. Without one, it says which steps count.
    horizon = given_horizon(options, model) if model.objective.discount.complement == 0 else None
    return pj.solve(model, horizon).policy


def _uniform(model: AbstractModel) -> AbstractPolicy:
    tables = tables_of(model, "A uniform policy")
    if tables.is_game:
        game = game_of(model, "A uniform policy")
        return pj.policies.Profile(*(_uniform_over(game.player(seat).available) for seat in range(game.num_players)))
    return _uniform_over(tables.available)  # pyright: ignore[reportAttributeAccessIssue]


def _uniform_over(available: Bool[Array, "rows A"]) -> AbstractPolicy:
    return pj.policies.Tabular(available / available.sum(axis=-1, keepdims=True))


def sampled(options: Namespace, model: AbstractModel) -> AbstractModel:
    """The model as `--sampler` simulates it."""
    return pj.InducedChain(model) if options.sampler == "chain" else model


def given_horizon(options: Namespace, model: AbstractModel) -> int | None:
    """`--horizon`. Without it each verb has its own default, unless the model has none to give."""
    if options.horizon is None and model.objective.needs_horizon:
        raise ValueError("The discount is 1 and there is no time limit, so give --horizon or --time-limit.")
    return options.horizon
