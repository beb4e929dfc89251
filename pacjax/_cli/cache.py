"""Keep compiled programs in the user's cache folder, so that a command compiles only the first time."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache.compilation_cache import reset_cache

MOST_BYTES = 2**28
"""Room for some thousands of programs. Those that were used longest ago make way."""

_FOLDER = "jax_compilation_cache_dir"
_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_FAILURE = r"Error (?P<action>reading|writing) persistent compilation cache entry for '(?P<program>.*?)'"
"""How JAX's warning starts when an entry fails. It goes on without that entry."""


@contextlib.contextmanager
def persistent_cache() -> Iterator[None]:
    """Within it JAX uses its persistent cache, unless the user has settled that or there is no place for it."""
    before = jax.config.values
    is_settled = before[_FOLDER] is not None or not before["jax_enable_compilation_cache"]
    folder = None if is_settled else _folder()
    if folder is None:
        yield
        return

    settings: dict[str, object] = {_FOLDER: str(folder)}
    if _LEAST_SECONDS.upper() not in os.environ:
        settings[_LEAST_SECONDS] = 0  # By default JAX keeps only what took a second, and few programs here do.
    _configure(settings)
    try:
        with _mending(folder):
            yield
    finally:
        _configure({name: before[name] for name in settings})
        _trim(folder)


def _folder() -> Path | None:
    try:
        folder = platformdirs.user_cache_path("pacjax", appauthor=False) / "compiled"
        if not folder.is_absolute():  # There is no home folder.
            return None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds code, so nobody else may write there.
    except (OSError, RuntimeError):
        return None
    return folder


def _configure(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()  # JAX reads these settings once.


@contextlib.contextmanager
def _mending(folder: Path) -> Iterator[None]:
    """Say nothing of entries that fail. Remove those that cannot be read, because JAX would never replace them."""
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *details: Any) -> None:
        failure = re.match(_FAILURE, str(message))
        if failure is None:
            show(message, *details)
        elif failure["action"] == "reading":
            # The warning names the program, and not which of its forms it was.
            _remove([path for path in _files(folder) if path.name.startswith(f"{failure['program']}-")])

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _FAILURE)
        warnings.showwarning = mend_or_show
        yield


def _trim(folder: Path) -> None:
    stats = {}
    for path in _files(folder):
        with contextlib.suppress(OSError):  # Another command may have just removed it.
            stats[path] = path.stat()
    size = 0
    for path in sorted(stats, key=lambda path: max(stats[path].st_atime, stats[path].st_mtime), reverse=True):
        size += stats[path].st_size
        if size > MOST_BYTES:
            _remove([path])


def _files(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
