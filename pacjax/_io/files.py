"""`save`, `load` and `load_policy`, which choose a format by the file's name."""

from pathlib import Path
from typing import Any

from pacjax._base.archive import FilePath
from pacjax._explore.state import AgentState
from pacjax._io import read_model, read_policy, write_model, write_vectors
from pacjax._io.text import format_of
from pacjax._models.interface import AbstractModel
from pacjax.policies._interface import AbstractPolicy


def save(thing: object, path: FilePath) -> None:
    """Write a file, which replaces an older one only once it is complete.

    Args:
        thing: a policy, a result, a model or an agent's state.
        path: a name that ends in `.npz`, for an archive without pickle. For an MDP or a POMDP it may end in `.mdp` or
            `.POMDP`, for the text that pomdp-solve reads. For `AlphaVectors`, or a result whose policy they are, it
            may end in `.alpha`. Text is packed if `.gz` follows.

    Raises:
        TypeError: if no such file can hold a thing of this kind.
        ValueError: if the name has another ending, or text cannot express the model. It has no terminal flags, masks,
            time limits, random rewards, two rewards for one transition, or observations before the first action.
        OSError: if the file cannot be written.

    Examples:
        >>> pj.save(pj.domains.tiger(), "tiger.POMDP")
        >>> print(open("tiger.POMDP").readline())
        discount: 0.95
    """
    path = Path(path)
    if _is_archive(path):
        _save_archive(thing, path)
    elif format_of(path) == ".alpha":
        write_vectors.write(getattr(thing, "policy", thing), path)
    elif isinstance(thing, AbstractModel):
        write_model.write(thing, path)
    else:
        raise ValueError(f"End the name {path} in .npz. For a result's table as CSV or JSON, use its save_table.")


def load(path: FilePath, *, like: object = None) -> Any:
    """Read a model from text, or from a `.npz` archive whatever `save` wrote.

    Args:
        path: a `.npz` archive, a `.dpomdp` file, or any other name for Cassandra's format. Text whose name ends
            in `.gz` is unpacked.
        like: for an archive that was saved with your own function or module, a thing built in the same way, or a
            list of such things. Code is never saved, so its arrays are replaced. For an agent's state,
            `agent.init(...)`.

    Returns:
        From Cassandra's format, an `MDP` if the file declares no observations, and else a `POMDP`. From a `.dpomdp`
        file, a `MarkovGame`. Names are kept, and `values: cost` gives `cost=True`. From an archive, what was saved.

    Raises:
        FormatError: for a fault in a text file.
        ValueError: if an archive is damaged, or `like` is needed and does not fit.
        TypeError: if `like` is given for a text file.
        OSError: if the file cannot be read.

    Examples:
        >>> pj.save(pj.domains.tiger(), "tiger.POMDP.gz")
        >>> pj.load("tiger.POMDP.gz").num_observations
        2
    """
    path = Path(path)
    if not _is_archive(path):
        _refuse_like(like)
        return read_model.read(path)
    if isinstance(like, AgentState):
        return like.load(path)
    from pacjax._io import saved

    return saved.read(path, like)


def load_policy(
    path: FilePath, model: AbstractModel | None = None, *, start: int | None = None, like: object = None
) -> AbstractPolicy:
    """Read a policy that `save` wrote, alone or in a result, or one that a POMDP solver wrote for `model`.

    Args:
        path: a `.npz` archive, pomdp-solve's `.pg` or `.alpha`, or SARSOP's or ZMDP's `.policy` or `.xml`. A solver's
            file whose name then ends in `.gz` is unpacked.
        model: the POMDP that a solver's file is for.
        start: for a `.pg` file, take the graph as it stands, from this node. By default it starts at the node whose
            vector, in the `.alpha` file beside it, is best at the model's start.
        like: as for `load`.

    Returns:
        A `Controller` for a `.pg` file, `AlphaVectors` for a solver's vectors, and else the policy that was saved.

    Raises:
        FormatError: for a fault in a solver's file. Also if a graph does not earn what its vectors claim: the solver
            stopped early, so the graph is not its solution.
        TypeError: if a solver's file comes without a POMDP, or `start` or `like` does not apply to the file.
        ValueError: if the format is unknown, or an archive holds no policy.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("listen.alpha").write_text("0 -20 -20")
        >>> float(pj.load_policy("listen.alpha", pj.domains.tiger()).claimed_value)
        -20.0
    """
    path = Path(path)
    if start is not None and format_of(path) != ".pg":
        raise TypeError("start applies only to a .pg file.")
    if not _is_archive(path):
        _refuse_like(like)
        return read_policy.read(path, model, start)
    thing = load(path, like=like)
    policy = getattr(thing, "policy", thing)
    if not isinstance(policy, AbstractPolicy):
        raise ValueError(f"{path} holds a {type(thing).__name__}, which has no policy.")
    return policy


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _refuse_like(like: object) -> None:
    if like is not None:
        raise TypeError("like applies only to a .npz file.")


def _save_archive(thing: object, path: Path) -> None:
    if isinstance(thing, AgentState):
        thing.save(path)
        return
    from pacjax._io import saved  # It imports every kind of result, and with them optax.

    saved.write(thing, path)
