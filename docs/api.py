"""Write api.md from the docstrings: run `python docs/api.py`."""

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

import pacjax

PAGE = Path(__file__).with_name("api.md")


def signature(thing: Any) -> str:
    """Without annotations. Results are not built by hand, so theirs is left out."""
    if inspect.isclass(thing) and (not hasattr(thing, "__init__") or "Attributes:" in (thing.__doc__ or "")):
        return "" if "Args:" not in (thing.__doc__ or "") else signature(thing.__init__)
    if inspect.isclass(thing):
        return "" if inspect.isabstract(thing) or issubclass(thing, tuple | Exception) else signature(thing.__init__)
    kept = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    return str(inspect.Signature(kept))


def entry(name: str, thing: Any) -> str:
    lines = [f"### `{name}`", "", "```text", name + signature(thing), "", inspect.cleandoc(thing.__doc__ or "")]
    for member, value in vars(thing).items() if inspect.isclass(thing) else ():
        value = getattr(value, "fget", getattr(value, "__func__", value))
        if not member.startswith("_") and callable(value) and value.__doc__:
            is_property = isinstance(vars(thing)[member], property)
            call = "" if is_property else signature(inspect.unwrap(value)).replace("(cls, ", "(")
            lines += [
                "",
                f".{member}{call}",
                *(f"    {x}".rstrip() for x in inspect.cleandoc(value.__doc__).split("\n")),
            ]
    return "\n".join([*lines, "```", ""])


def page() -> str:
    everything = {name: getattr(pacjax, name) for name in sorted(pacjax.__all__, key=str.lower)}
    modules = {name: value for name, value in everything.items() if isinstance(value, ModuleType)}
    parts = ["# API reference\n\n`python docs/api.py` writes this page from the docstrings.\n", "## `pacjax`\n"]
    parts += [entry(name, value) for name, value in everything.items() if name not in modules]
    for name, module in modules.items():
        parts += [f"## `pacjax.{name}`\n\n{inspect.getdoc(module)}\n"]
        parts += [entry(f"{name}.{member}", getattr(module, member)) for member in module.__all__]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
