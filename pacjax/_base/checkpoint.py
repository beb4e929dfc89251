"""Keep the progress of long calls on disk."""

import contextlib
import contextvars
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from pacjax._base import archive
from pacjax._base.checks import is_key, within

_KIND = "a checkpoint"
active: contextvars.ContextVar[tuple[Path, float] | None] = contextvars.ContextVar("checkpoint", default=None)


@contextlib.contextmanager
def checkpoint(folder: str | os.PathLike[str], *, every: float = 5.0) -> Iterator[None]:
    """Save the progress of the calls inside to `folder`, and resume them from it.

    Run the same code again after a crash or Ctrl-C, and it returns what an uninterrupted run would have. A call
    is recognised by its compiled program and all its inputs, so a changed call starts afresh, and so does one on
    another number of cores or devices. Calls under `jit`, and very short ones, are not saved. Nothing is deleted.

    Args:
        folder: made if it does not exist.
        every: the seconds between saves. Large results are saved less often, to spend under a tenth of the time.
    """
    if jax.process_count() > 1:
        raise ValueError("Checkpoints are for one process, and jax.distributed has started several.")
    seconds = float(within("every", every, lambda x: x >= 0, "at least 0"))
    Path(folder).mkdir(parents=True, exist_ok=True)
    token = active.set((Path(folder).resolve(), seconds))
    try:
        yield
    finally:
        active.reset(token)


class Log:
    """The file of one call. It holds numbered pytrees under a few names."""

    def __init__(self, folder: Path, every: float, programs: list[str], inputs: PyTree) -> None:
        digest = hashlib.sha256("\n".join(programs).encode())
        for leaf in jax.tree.leaves(eqx.filter(inputs, eqx.is_array)):
            digest.update(np.ascontiguousarray(jax.random.key_data(leaf) if is_key(leaf) else leaf).tobytes())
        self.path, self.every = folder / f"{digest.hexdigest()[:32]}.npz", every
        self.saved = archive.read(self.path, _KIND) if self.path.exists() else {}
        self.due = time.monotonic() + every

    def restore(self, name: str, like: PyTree) -> dict[int, PyTree]:
        structure = jax.tree.structure(like)
        numbers = self.saved.get(name, np.zeros(0, int)).tolist()
        leaves = [self.saved[f"{name}.{leaf}"] for leaf in range(structure.num_leaves if numbers else 0)]
        return {number: structure.unflatten([x[row] for x in leaves]) for row, number in enumerate(numbers)}

    def save(self, **named: dict[int, PyTree]) -> None:
        start, arrays = time.monotonic(), dict[str, Any]()
        for name, trees in named.items():
            arrays[name] = np.array(list(trees), int)
            for leaf, rows in enumerate(zip(*map(jax.tree.leaves, trees.values()), strict=True)):
                arrays[f"{name}.{leaf}"] = np.stack(rows)
        archive.write(self.path, _KIND, arrays)
        self.due = time.monotonic() + max(self.every, 10 * (time.monotonic() - start))
