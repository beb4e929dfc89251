"""The model and the policies that a command's arguments name."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

import pacjax as pj
from pacjax._guarantees.horizon import default_horizon

DOMAINS = [name for name in pj.domains.__all__ if not name.endswith("_rule") and name != "noisy_corridor"]


def domain(options: Namespace) -> str:
    return options.model.lower().replace("-", "_")


def load_model(options: Namespace) -> Any:
    if domain(options) in DOMAINS:
        model = getattr(pj.domains, domain(options))()
    elif domain(options) == "noisy_corridor":
        raise ValueError("noisy_corridor has no tables, so it can be used only from Python.")
    elif Path(options.model).suffix.lower() in (".pomdp", ".mdp", ".dpomdp") or Path(options.model).is_file():
        model = pj.load(options.model)
    else:
        try:
            model = pj.from_gymnasium(options.model)
        except (ValueError, ImportError) as error:
            raise ValueError(f"{error}\nThe built-in domains are {', '.join(DOMAINS)}.") from None
    return model if options.discount is None else model.with_discount(options.discount)


def load_policies(options: Namespace, model: Any, key: PRNGKeyArray) -> pj.policies.AbstractPolicy:
    if not isinstance(model, pj.MarkovGame) or Path(options.policy or "").suffix:
        return load_class(options, model, key, options.policies)
    each, keys = math.ceil(options.policies ** (1 / model.num_players) - 1e-9), jax.random.split(key, model.num_players)
    return pj.policies.Profile(*(load_class(options, model.player(i), own, each) for i, own in enumerate(keys)))


def load_class(options: Namespace, model: Any, key: PRNGKeyArray, count: int) -> pj.policies.AbstractPolicy:
    if options.policy is not None:
        return named_policy(options.policy, options, model)
    if domain(options) == "inventory":
        low, high = np.sort(jax.random.randint(key, (2, count), 0, 41), 0)
        return pj.policies.Function(pj.domains.reorder_rule, (low, high), batch_ndim=1)
    if domain(options) == "queue_admission":
        return pj.policies.Function(pj.domains.admission_rule, np.arange(count), batch_ndim=1)
    return pj.policies.sample(model, key, count, deterministic=options.deterministic, nodes=options.nodes)


def named_policy(name: str, options: Namespace, model: Any) -> pj.policies.AbstractPolicy:
    if name.lower() == "optimal":
        return pj.solve(model, options.horizon if getattr(model, "discount", 0) == 1 else None).policy
    if name.lower() == "uniform":
        if not hasattr(model, "available"):
            raise ValueError("A uniform policy needs a tabular model with one player.")
        return pj.policies.Tabular(model.available / model.available.sum(-1, keepdims=True))
    if not Path(name).suffix:
        raise ValueError(f"A policy must be a file, 'optimal' or 'uniform', not {name!r}.")
    return pj.load_policy(name, model, start=options.start_node)


def sampled(options: Namespace, model: Any) -> pj.AbstractModel:
    return pj.InducedChain(model) if options.sampler == "chain" else model


def horizon_of(options: Namespace, model: Any) -> int:
    if options.horizon is None and model.discount == 1:
        raise ValueError("The discount is 1, so give --horizon.")
    return options.horizon or default_horizon(model)
