"""Files of named arrays: versioned, free of pickle, and written whole or not at all."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

VERSION = 1


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it has been written without error."""
    path = Path(path)
    with TemporaryDirectory(dir=path.parent, prefix=".pacjax-") as folder:
        draft = Path(folder) / "draft"
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def write(path: str | os.PathLike[str], kind: str, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez_compressed(file, pacjax_format=VERSION, pacjax_kind=kind, **arrays)


def read(path: str | os.PathLike[str], kind: str) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file))
            version, found = int(arrays.pop("pacjax_format")), str(arrays.pop("pacjax_kind"))
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, OSError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or was not saved by pacjax: {error}") from None
    if version > VERSION:
        raise ValueError(f"{path} has format {version}, and this pacjax reads up to {VERSION}: upgrade pacjax.")
    if found != kind:
        raise ValueError(f"{path} holds {found}, not {kind}.")
    return arrays
