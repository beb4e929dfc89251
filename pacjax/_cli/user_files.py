"""Run the user's own Python files, and take things from them. Nothing here imports JAX."""

import contextlib
import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

from pacjax._cli.references import Reference

IN_YOUR_CODE = "an error in your code:\n"

_NOT_USERS = Path(__file__).parents[1], Path(inspect.__file__).parent
"""This library, and Python's own."""


class UserFiles:
    """The files that a command has run, each once. They can import their neighbours, as a script can."""

    def __init__(self) -> None:
        self._modules: dict[Path, types.ModuleType] = {}
        self._folders: list[Path] = []

    def has(self, reference: Reference) -> bool:
        return hasattr(self._module(reference.path), reference.name)

    def take(self, reference: Reference, usual: Sequence[str]) -> object:
        """What the reference names, or else the first of the `usual` names. A function of no arguments is called."""
        module = self._module(reference.path)
        name = reference.name or next((name for name in usual if hasattr(module, name)), usual[0])
        thing: object = module
        for attribute in name.split("."):
            if not hasattr(thing, attribute):
                raise ValueError(f"{reference.path} has no {name!r}. {_contents(module)}")
            thing = getattr(thing, attribute)
        return thing() if callable(thing) and not missing_arguments(thing) else thing

    def _module(self, given: Path) -> types.ModuleType:
        if not given.is_file():
            neighbours = sorted(path.name for path in given.parent.glob("*.py"))
            listing = f" Its folder has {', '.join(neighbours[:20])}." if neighbours else ""
            raise FileNotFoundError(f"There is no file {given}.{listing}")
        path = given.resolve()
        if path not in self._modules:
            self._modules[path] = self._run(path)
        return self._modules[path]

    def _run(self, path: Path) -> types.ModuleType:
        # In a package, the folder above it lets the file import by the package's name, and with leading dots.
        packages = []
        root = path.parent
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            packages.insert(0, root.name)
            root = root.parent
        for folder in root, path.parent:
            if folder not in self._folders:
                self._folders.append(folder)
                sys.path.insert(0, str(folder))

        name = ".".join([*packages, path.stem.replace(".", "_")])
        if name in sys.modules and _file_of(sys.modules[name]) == path:
            return sys.modules[name]  # Another of the user's files has imported it.
        while name in sys.modules:  # A queue.py must not replace Python's own.
            name += "_"
        spec = importlib.util.spec_from_loader(name, None, origin=str(path))
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
        module.__file__ = str(path)
        module.__package__ = spec.parent
        # Dataclasses look their module up here. From bytes, `compile` reads any BOM, encoding and line ending.
        sys.modules[name] = module
        exec(compile(_source(path), str(path), "exec", dont_inherit=True), module.__dict__)
        return module

    def _is_users(self, file: Path | None) -> bool:
        """Whether a file is one of theirs. A virtual environment, or this library, may lie in the same folder."""
        if file is None or not {"site-packages", "dist-packages"}.isdisjoint(file.parts):
            return False
        if any(file.is_relative_to(folder) for folder in _NOT_USERS) and file.parent not in self._folders:
            return False
        return any(file.is_relative_to(folder) for folder in self._folders)

    def explained(self, error: BaseException) -> str | None:
        """The error after the user's own lines that led to it, or `None` if there are none."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if self._is_users(Path(frame.filename))]
        is_syntax = isinstance(error, SyntaxError) and self._is_users(Path(error.filename or ""))
        if not own and not is_syntax:
            return None
        # Without JAX's note on the frames that it has hidden.
        notes = {f"{line}\n" for note in getattr(error, "__notes__", ()) for line in note.splitlines()}
        message = [line for line in traceback.format_exception_only(error) if line not in notes]
        return "".join([IN_YOUR_CODE, *traceback.format_list(own), *message]).rstrip()

    def forget(self, keep: set[str]) -> None:
        """Undo the imports, so that a later command in this process reads the files anew."""
        for name in set(sys.modules) - keep if self._folders else ():
            if self._is_users(_file_of(sys.modules[name])):
                del sys.modules[name]
        for folder in map(str, self._folders):
            sys.path_importer_cache.pop(folder, None)
            with contextlib.suppress(ValueError):
                sys.path.remove(folder)


@contextlib.contextmanager
def user_files() -> Iterator[UserFiles]:
    """Within it, an exception that passed through the user's code becomes a `ValueError` that shows those lines."""
    files = UserFiles()
    imported = set(sys.modules)
    try:
        yield files
    except (Exception, SystemExit) as error:
        explanation = files.explained(error)
        if explanation is None:
            raise
        raise ValueError(explanation) from error
    finally:
        files.forget(keep=imported)


def missing_arguments(function: object) -> list[str]:
    """The arguments that a call must give."""
    try:
        parameters = inspect.signature(function).parameters.values()  # pyright: ignore[reportArgumentType]
    except (TypeError, ValueError):  # Not all that can be called tells its arguments.
        return ["..."]
    optional = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return [each.name for each in parameters if each.default is each.empty and each.kind not in optional]


def _source(path: Path) -> bytes:
    source = path.read_bytes()
    if b"\0" in source:
        raise ValueError(f"{path} is not UTF-8 text, so Python cannot run it. If it is UTF-16, save it as UTF-8.")
    return source


def _file_of(module: object) -> Path | None:
    # Not by `getattr`, which would make a lazy module load.
    file = inspect.getattr_static(module, "__file__", None)
    return Path(file) if isinstance(file, str) else None


def _contents(module: types.ModuleType) -> str:
    """What a file defines, without the modules, classes and functions that it imports."""

    def is_imported(thing: object) -> bool:
        is_code = inspect.isclass(thing) or inspect.isroutine(thing) or type(thing).__module__ == "__future__"
        return inspect.ismodule(thing) or (is_code and getattr(thing, "__module__", None) != module.__name__)

    names = [name for name, thing in vars(module).items() if not name.startswith("_") and not is_imported(thing)]
    listing = f"It has {', '.join(names)}." if names else "It defines nothing."
    if "__main__" in Path(module.__file__ or "").read_text(errors="ignore"):
        listing += ' What follows `if __name__ == "__main__":` is not run.'
    return listing
