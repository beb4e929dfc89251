"""Every public name says what it takes and gives, and shows an example that runs."""

import doctest
import inspect
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj


def public_names():
    for name in pj.__all__:
        thing = getattr(pj, name)
        if isinstance(thing, ModuleType):
            yield from ((f"{name}.{member}", getattr(thing, member)) for member in thing.__all__)
        else:
            yield name, thing


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("pacjax")


PUBLIC = {name: thing for name, thing in public_names() if callable(thing) and is_ours(thing)}


def members(kind):
    """The public methods and properties that pacjax gives a class, with the docstrings that they inherit."""
    found = {}
    for base in reversed(list(filter(is_ours, kind.__mro__))):
        for name, value in vars(base).items():
            function = getattr(value, "fget", getattr(value, "__func__", getattr(value, "method", value)))
            if not name.startswith("_") and inspect.isfunction(function) and (function.__doc__ or name not in found):
                found[name] = (function, isinstance(value, property))
    return found


def assert_documents(name, function, text):
    arguments = [x for x in inspect.signature(function).parameters if x not in ("self", "cls")]
    described = text.partition("Args:")[2]
    missing = [argument for argument in arguments if f"{argument}:" not in described]
    assert not missing, f"{name} does not describe {missing}."


def assert_says_what_it_returns(name, function, text):
    if inspect.signature(function).return_annotation is not None:
        assert "Returns:" in text or "Yields:" in text, f"{name} does not say what it returns."


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_complete(name):
    thing = PUBLIC[name]
    text = thing.__doc__ or ""
    assert ">>>" in text, f"{name} has no example."
    if not inspect.isclass(thing):
        assert_documents(name, thing, text)
        assert_says_what_it_returns(name, thing, text)
        return
    if "Args:" in text:
        assert_documents(name, thing.__init__, text)
    for member, (function, is_property) in members(thing).items():
        assert function.__doc__, f"{name}.{member} has no docstring."
        if not is_property and len(inspect.signature(function).parameters) > 1:
            assert_documents(f"{name}.{member}", function, function.__doc__)
            assert_says_what_it_returns(f"{name}.{member}", function, function.__doc__)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, key, tmp_path, monkeypatch):
    thing = PUBLIC[name]
    if name == "from_gymnax":
        pytest.importorskip("gymnax")
    monkeypatch.chdir(tmp_path)
    texts = [thing.__doc__]
    if inspect.isclass(thing):
        texts += [function.__doc__ for member, (function, _) in members(thing).items() if member in vars(thing)]
    names = {"pj": pj, "jax": jax, "jnp": jnp, "np": np, "eqx": eqx, "key": key, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest("\n\n".join(filter(None, texts)), names, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(example, out=report.append)
    assert attempted and not failed, "".join(report)
