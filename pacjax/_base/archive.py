"""Files of named arrays: versioned, free of pickle, and written whole or not at all."""

import contextlib
import errno
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np
from jaxtyping import ArrayLike

FilePath = str | os.PathLike[str]

# What `zipfile` and NumPy raise for bytes that are not a whole archive, and KeyError for one that is not ours.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, OSError, RuntimeError)


class Contents(dict[str, np.ndarray]):
    """The arrays of an archive by name, and the `version` of the format that they were written in."""

    def __init__(self, arrays: Mapping[str, np.ndarray], version: int) -> None:
        super().__init__(arrays)
        self.version = version


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it has been written without error.

    As with `open`, a symbolic link is followed, a file keeps its permissions, and a read-only one is refused.
    """
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        # A pipe or a device must not be swapped for a file. For a folder or a loop of links, `open` raises.
        with open(path, "wb") as file:
            yield file
        return
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))

    try:
        # Beside the target, because a rename is atomic only within one file system.
        drafts = TemporaryDirectory(dir=target.parent, prefix=".pacjax-")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    with drafts as folder:
        draft = Path(folder) / "draft"
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def write(path: FilePath, kind: str, arrays: Mapping[str, ArrayLike], version: int = 1) -> None:
    """Write named arrays. `kind` says in words what they are, and each kind numbers its own versions."""
    with replacing(path) as file:
        np.savez_compressed(file, pacjax_format=version, pacjax_kind=kind, **arrays)  # pyright: ignore[reportArgumentType]


def read(path: FilePath, kind: str, newest: int = 1) -> Contents:
    """Read what `write` wrote, if it is of this `kind` and its version is at most `newest`."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file))
            version = int(arrays.pop("pacjax_format"))
            found = str(arrays.pop("pacjax_kind"))
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or was not saved by pacjax: {error}") from None
    if found != kind:
        raise ValueError(f"{path} holds {found}, not {kind}.")
    if version > newest:
        raise ValueError(f"{path} has format {version}, and this pacjax reads up to {newest}: upgrade pacjax.")
    return Contents(arrays, version)
