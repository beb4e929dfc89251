"""`save`, `load` and `load_policy`, which choose a format by the file's name."""

import os
from pathlib import Path
from typing import Any

from pacjax._explore.agent import AgentState
from pacjax._io import read_model, read_policy, write_model
from pacjax._models.interface import AbstractModel
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy


def _is_archive(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".npz"


def save(thing: Any, path: str | os.PathLike[str]) -> None:
    """Write a file, which replaces an older one only once it is complete.

    Policies, results and agent states go to a `.npz` archive without pickle. An MDP or a POMDP goes to a `.mdp` or
    `.POMDP` file in Cassandra's format, which cannot express terminal flags, masks, random rewards, two rewards
    for one transition, or an observation before the first action.
    """
    if isinstance(thing, AbstractModel):
        write_model.write(thing, path)
    elif not _is_archive(path):
        raise ValueError(f"End the name {path} in .npz. For a result's table as CSV or JSON, use its save_table.")
    elif isinstance(thing, AgentState):
        thing.save(path)
    else:
        from pacjax._io import saved  # It imports every kind of result, and with them optax.

        saved.write(as_policy(thing) if callable(thing) else thing, path)


def load(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """Read a model, or from a `.npz` archive whatever `save` wrote.

    A file in Cassandra's format gives an `MDP` if it declares no observations, and else a `POMDP`. A `.dpomdp` file
    gives a `MarkovGame`. Names are kept, `values: cost` gives `cost=True`, and a fault raises `FormatError`.

    An archive holds no code. If your own function or module was saved, pass `like`, a policy built in the same
    way, and its arrays are replaced. For an agent's state, `like` is `agent.init(...)`.
    """
    if not _is_archive(path):
        return read_model.read(path)
    if isinstance(like, AgentState):
        return like.load(path)
    from pacjax._io import saved

    return saved.read(path, as_policy(like) if callable(like) else like)


def load_policy(
    path: str | os.PathLike[str], model: Any = None, *, start: int | None = None, like: Any = None
) -> AbstractPolicy:
    """Read a policy that `save` wrote, alone or in a result, or one that a POMDP solver wrote for `model`.

    A `.pg` policy graph gives a `Controller`, and `.alpha` or SARSOP `.policy` vectors give `AlphaVectors`. A graph
    starts at the node whose vector, in the `.alpha` file beside it, is best at the model's start. If the graph's
    exact value differs from that vector's, the solver stopped early and the graph is not its solution, so this
    raises. Pass `start` to take the graph as it stands, from that node. `like` is as for `load`.
    """
    if start is not None and Path(path).suffix.lower() != ".pg":
        raise TypeError("start applies only to a .pg file.")
    if not _is_archive(path):
        return read_policy.read(Path(path), model, start)
    thing = load(path, like=like)
    policy = getattr(thing, "policy", thing)
    if not isinstance(policy, AbstractPolicy):
        raise ValueError(f"{path} holds a {type(thing).__name__}, which has no policy.")
    return policy
