"""Write api.md from the docstrings: run `python docs/api.py`."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pacjax

PAGE = Path(__file__).with_name("api.md")


class Member(NamedTuple):
    """A method or a property, with the class whose docstring it has."""

    function: Callable[..., object]
    is_property: bool
    owner: type


def is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("pacjax")


def public_names() -> Iterator[tuple[str, object]]:
    """The root's names, and then each module followed by its own."""
    everything = {name: getattr(pacjax, name) for name in sorted(pacjax.__all__, key=str.lower)}
    modules = {name: thing for name, thing in everything.items() if isinstance(thing, ModuleType)}
    yield from ((name, thing) for name, thing in everything.items() if name not in modules)
    for name, module in modules.items():
        yield name, module
        yield from ((f"{name}.{member}", getattr(module, member)) for member in module.__all__)


def members(kind: type) -> dict[str, Member]:
    """The public methods and properties of a class, inherited ones included."""
    found = {}
    for base in reversed(list(filter(is_ours, kind.__mro__))):
        for name, value in vars(base).items():
            function = getattr(value, "fget", getattr(value, "__func__", getattr(value, "method", value)))
            if name.startswith("_") or not inspect.isfunction(function):
                continue
            # An override without a docstring keeps that of what it overrides.
            if function.__doc__ or name not in found:
                found[name] = Member(function, isinstance(value, property), base)
    return found


def signature(function: Callable[..., object]) -> str:
    """Without annotations."""
    parameters = inspect.signature(function).parameters.values()
    kept = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return str(inspect.Signature(kept))


def call_of(thing: object) -> str:
    """How it is called. Results and interfaces are not built by hand, so they have no arguments to show."""
    if not inspect.isclass(thing):
        return signature(thing)
    return signature(thing.__init__) if "Args:" in (thing.__doc__ or "") else ""


def entry(name: str, thing: object, documented: dict[Callable[..., object], str]) -> str:
    """One name. A member that is `documented` in full elsewhere gets its first line, and the place."""
    lines = [f"### `{name}`", "", "```text", name + call_of(thing), "", inspect.cleandoc(thing.__doc__ or "")]
    own_members = members(thing) if inspect.isclass(thing) else {}
    for member_name, member in own_members.items():
        text = inspect.cleandoc(member.function.__doc__ or "").split("\n")
        place = documented.setdefault(member.function, name)
        if place != name and len(text) > 1:
            text = [f"{text[0]} See {place}."]
        call = "" if member.is_property else signature(member.function)
        lines += ["", f".{member_name}{call}", *(f"    {line}".rstrip() for line in text)]
    return "\n".join([*lines, "```", ""])


def page() -> str:
    everything = dict(public_names())
    # A member is written out under the public class that defines it, or else under the first that has it.
    documented = {
        member.function: name
        for name, thing in everything.items()
        if inspect.isclass(thing)
        for member in members(thing).values()
        if member.owner is thing
    }
    parts = ["# API reference\n\n`python docs/api.py` writes this page from the docstrings.\n", "## `pacjax`\n"]
    for name, thing in everything.items():
        if isinstance(thing, ModuleType):
            parts.append(f"## `pacjax.{name}`\n\n{inspect.getdoc(thing)}\n")
        else:
            parts.append(entry(name, thing, documented))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
