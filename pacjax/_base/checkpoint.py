"""Keep the progress of long calls on disk."""

import contextlib
import contextvars
import dataclasses
import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from pacjax._base import archive, jaxprs
from pacjax._base.checks import within
from pacjax._base.devices import OnEach

_KIND = "a checkpoint"
_logger = logging.getLogger("pacjax")


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    folder: Path
    every: float


_own: contextvars.ContextVar[Settings | None] = contextvars.ContextVar("checkpoint", default=None)
_open: list[Settings] = []
"""Those of all threads, oldest first. The threads of a pool do not inherit the context of the one that feeds it."""


def active() -> Settings | None:
    """The innermost `checkpoint` of this thread, or else the latest that is open in any."""
    return _own.get() or next(reversed(_open.copy()), None)


@contextlib.contextmanager
def checkpoint(folder: str | os.PathLike[str], *, every: float = 5.0) -> Iterator[None]:
    """Save the progress of the calls inside to `folder`, and resume them from it.

    Run the same code again after a crash or Ctrl-C, and it returns what an uninterrupted run would have. A call
    is recognised by its compiled program and all its inputs, so a changed call starts afresh, and so does one on
    another number of cores or devices. Calls from other threads are saved too. Calls under `jit`, very short ones, and
    those whose simulator calls back to Python are not. A save that fails is logged, and the call goes on.

    With several hosts, open it on each. The first host alone reads and writes, so they need no shared folder.

    Args:
        folder: made if it does not exist. Nothing in it is deleted.
        every: the seconds between saves. Large results are saved less often, to spend under a tenth of the time.

    Returns:
        A context manager.

    Raises:
        ValueError: if `every` is negative.
        OSError: if the folder cannot be made.

    Examples:
        >>> with pj.checkpoint("progress"):
        ...     result = pj.evaluate(pj.domains.lottery(discount=0.5), lambda state: 0, pj.Scenarios(key, 100))
        >>> float(result.value)
        2.0
    """
    seconds = float(within("every", every, lambda x: x >= 0, "at least 0"))
    Path(folder).mkdir(parents=True, exist_ok=True)
    settings = Settings(Path(folder).resolve(), seconds)
    token = _own.set(settings)
    _open.append(settings)
    try:
        yield
    finally:
        _open.remove(settings)
        _own.reset(token)


class Log:
    """The file of one call. It holds numbered pytrees under a few names."""

    def __init__(self, path: Path, every: float, *, spans_hosts: bool) -> None:
        self._path = path
        self._every = every
        self._is_keeper = not spans_hosts or jax.process_index() == 0
        self._saved = _read_by_first_host(path) if spans_hosts else _read(path)
        self._next_save = time.monotonic() + every
        self._has_failed = False

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def restore(self, name: str, like: Callable[[], PyTree]) -> dict[int, PyTree]:
        """What was saved under a name. `like` gives a pytree of the same structure."""
        numbers = self._saved.get(name, np.zeros(0, int)).tolist()
        if not numbers:
            return {}
        structure = jax.tree.structure(like())
        columns = [self._unpacked(f"{name}.{leaf}") for leaf in range(structure.num_leaves)]
        return {number: structure.unflatten([column[row] for column in columns]) for row, number in enumerate(numbers)}

    def _unpacked(self, name: str) -> list[np.ndarray]:
        shapes = self._saved[f"{name}.shapes"]
        parts = np.split(self._saved[name], np.cumsum(shapes.prod(1))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes.tolist(), strict=True)]

    def save(self, **named: dict[int, PyTree]) -> None:
        if not self._is_keeper:
            return
        start = time.monotonic()
        arrays = {}
        for name, trees in named.items():
            arrays[name] = np.array(list(trees), int)
            # One leaf of all the trees is one array, although its shape may differ among them.
            for leaf, parts in enumerate(zip(*map(jax.tree.leaves, trees.values()), strict=True)):
                arrays[f"{name}.{leaf}"] = np.concatenate([np.ravel(np.asarray(part)) for part in parts])
                arrays[f"{name}.{leaf}.shapes"] = np.array([part.shape for part in parts], int)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            archive.write(self._path, _KIND, arrays)
        except OSError as error:
            # Logged and not warned of, because a warning can be set to raise, which would lose the result.
            if not self._has_failed:
                _logger.warning("pacjax could not save a checkpoint, and goes on without it: %s", error)
            self._has_failed = True
        now = time.monotonic()
        self._next_save = now + max(self._every, 10 * (now - start))


def _read(path: Path) -> dict[str, np.ndarray]:
    return archive.read(path, _KIND) if os.path.exists(path) else {}


def _read_by_first_host(path: Path) -> dict[str, np.ndarray]:
    """Hosts must resume from the same point, or they would wait for each other in different calls."""
    has_file = jax.process_index() == 0 and os.path.exists(path)
    contents = np.fromfile(path, np.uint8) if has_file else np.zeros(0, np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(contents.size)))
    if not size:
        return {}
    contents = multihost_utils.broadcast_one_to_all(contents if has_file else np.zeros(size, np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        contents.astype(np.uint8).tofile(copy)
        return _read(path if has_file else copy)


def log_of(programs: Sequence[OnEach], inputs: PyTree, layout: str, *, spans_hosts: bool) -> Log | None:
    """The file for a call, named by all that decides its result; `None` if it is not to be saved."""
    settings = active()
    if settings is None:
        return None
    if any(jaxprs.asks_the_host(program.jaxpr) for program in programs):
        _logger.warning("pacjax saves no checkpoint of a call with a Python callback: it cannot tell if that changed.")
        return None
    digest = hashlib.sha256(layout.encode())
    arrays = jax.tree.leaves(eqx.filter(inputs, eqx.is_array))
    for program in programs:
        digest.update(program.lowered().as_text().encode())
        arrays += jaxprs.constants_in(program.jaxpr)  # The text leaves large ones out.
    for array in arrays:
        digest.update(jaxprs.array_bytes(array))
    return Log(settings.folder / f"{digest.hexdigest()[:32]}.npz", settings.every, spans_hosts=spans_hosts)
