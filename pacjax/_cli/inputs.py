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
from pacjax._cli.references import Reference, reference
from pacjax._cli.user_files import UserFiles, missing_arguments
from pacjax._io.text import format_of
from pacjax._models.built_in import AbstractSummed
from pacjax._models.capabilities import game_of, tables_of
from pacjax._models.interface import AbstractModel
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

_DOMAINS = [name for name in pj.domains.__all__ if not name.endswith("_rule") and name != "noisy_corridor"]
_LARGEST_STOCK = 40
_RULES = "rules", "policies", "policy", "rule"
"""What a file usually calls its policies."""


def key_for(seed: int) -> PRNGKeyArray:
    """A different key for every integer. `jax.random.key` alone keeps only the low 32 bits."""
    if 0 <= seed < 2**32:
        return jax.random.key(seed)
    words = np.frombuffer(hashlib.sha256(str(seed).encode()).digest(), "<u4", count=2)
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def load_model(options: Namespace, files: UserFiles) -> AbstractModel:
    own = reference(options.model)
    model = _named_model(options.model) if own is None else _own_model(own, files)
    if options.discount is not None:
        model = _summed(model, "--discount").with_discount(options.discount)
    if "time_limit" in options:
        model = _summed(model, "--time-limit").with_time_limit(options.time_limit)
    if options.window is not None:
        return pj.Windowed(model, options.window, options.warm_up)
    if options.warm_up:
        raise ValueError("--warm-up needs a --window to follow it.")
    return model


def _summed(model: AbstractModel, flag: str) -> AbstractSummed:
    if not isinstance(model, AbstractSummed):
        raise TypeError(f"{flag} cannot change a {type(model).__name__}. Set it where the model is built.")
    return model


def _own_model(own: Reference, files: UserFiles) -> AbstractModel:
    model = files.take(own, usual=["model"])
    if isinstance(model, AbstractModel):
        return model
    if callable(model):
        needs = ", ".join(missing_arguments(model))
        raise TypeError(f"{own} needs the arguments {needs}. Name a model, or a function that builds one without any.")
    raise TypeError(f"{own} gives a {type(model).__name__}, not a model such as pj.Simulator(init, step).")


def _named_model(name: str) -> AbstractModel:
    if _as_domain(name) in _DOMAINS:
        return getattr(pj.domains, _as_domain(name))()
    if _as_domain(name) == "noisy_corridor":
        raise ValueError("noisy_corridor has no tables, so it can be used only from Python.")
    if format_of(Path(name)) in (".pomdp", ".mdp", ".dpomdp", ".pomdpx", ".npz") or Path(name).is_file():
        model = pj.load(name)
        if not isinstance(model, AbstractModel):
            raise ValueError(f"{name} holds a {type(model).__name__}, not a model.")
        return model
    try:
        return pj.from_gymnasium(name)
    except (ValueError, ImportError) as error:
        raise ValueError(
            f"{error}\nThe built-in domains are {', '.join(_DOMAINS)}. Your own is FILE.py:NAME."
        ) from None


def _as_domain(name: str) -> str:
    return name.lower().replace("-", "_")


def is_game(model: AbstractModel) -> bool:
    tables = model.tables()
    return tables is not None and tables.is_game


def load_policies(
    options: Namespace, model: AbstractModel, files: UserFiles, key: PRNGKeyArray, count: int = 100
) -> AbstractPolicy:
    """The policy that `--policy` names, or else the user's rules, or else random ones: by default `count`."""
    if options.policy is not None:
        return named_policy(options.policy, options, model, files)
    if isinstance(options.policies, int):
        if options.rules is not None:
            raise ValueError("--policies counts random policies, so it does not go with --rules.")
        count = options.policies
    elif rules := _rules_reference(options, files):
        return _own_policies(rules, files)
    if reference(options.model) and model.tables() is None:
        raise ValueError(
            "Random policies need tables. Define `rules` in the model's file, or give --rules FILE.py:NAME."
        )
    if not is_game(model):
        return _random_policies(options, model, key, count)

    # Every combination of the players' policies is a profile. The margin keeps 27^(1/3) from rounding up to 4.
    game = game_of(model, "A profile")
    each = math.ceil(count ** (1 / game.num_players) - 1e-9)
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


def _rules_reference(options: Namespace, files: UserFiles) -> Reference | None:
    """Where the user's own policies are, if there are any."""
    model_file = reference(options.model)
    given = options.policies if isinstance(options.policies, str) else options.rules
    if given is None:
        usual = [model_file._replace(name=name) for name in _RULES] if model_file else []
        return next(filter(files.has, usual), None)
    if own := reference(given):
        return own
    if model_file is None or not given.isidentifier():
        raise ValueError(f"--rules takes FILE.py:NAME, not {given!r}. For a saved policy use --policy.")
    return model_file._replace(name=given)


def _own_policies(own: Reference, files: UserFiles) -> AbstractPolicy:
    policies = files.take(own, usual=_RULES)
    if isinstance(policies, list | tuple) and all(callable(each) or _is_policy(each) for each in policies):
        return pj.policies.stack(policies)
    if not (callable(policies) or _is_policy(policies)):
        raise TypeError(
            f"{own} gives a {type(policies).__name__}, not policies such as pj.policies.grid(...), a list of policies, "
            "or a function from an observation to an action."
        )
    if not _is_policy(policies) and len(needs := missing_arguments(policies)) > 1:
        raise TypeError(
            f"{own} needs the arguments {', '.join(needs)}, and a policy gets only an observation. "
            "Name a batch that holds its parameters, such as pj.policies.Function(rule, values, batch_ndim=1)."
        )
    return as_policy(policies)


def _is_policy(thing: object) -> bool:
    return isinstance(thing, AbstractPolicy)


def named_policy(name: str, options: Namespace, model: AbstractModel, files: UserFiles) -> AbstractPolicy:
    if own := reference(name):
        return _own_policies(own, files)
    if name.lower() == "optimal":
        return _optimal(options, model)
    if name.lower() == "uniform":
        return _uniform(model)
    if not Path(name).suffix:
        raise ValueError(f"A policy must be a file, FILE.py:NAME, 'optimal' or 'uniform', not {name!r}.")
    # An archive holds no code, so one that was saved with the user's rule takes it from their file.
    rules = _rules_reference(options, files) if Path(name).suffix.lower() == ".npz" else None
    like = _own_policies(rules, files) if rules else None
    return pj.load_policy(name, model, start=options.start_node, like=like)


def _optimal(options: Namespace, model: AbstractModel) -> AbstractPolicy:
    # With a discount, a horizon only cuts the simulation short. Without one, it says which steps count.
    horizon = given_horizon(options, model) if float(model.objective.discount) == 1 else None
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
