"""Every public name says what it takes and gives, and shows an example that runs."""

import doctest
import inspect
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj


class Member(NamedTuple):
    """A method or a property, with the class whose docstring it has."""

    function: object
    is_property: bool
    owner: type


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("pacjax")


def public_names():
    for name in pj.__all__:
        thing = getattr(pj, name)
        if inspect.ismodule(thing):
            yield from ((f"{name}.{member}", getattr(thing, member)) for member in thing.__all__)
        else:
            yield name, thing


def members(kind):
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


PUBLIC = {name: thing for name, thing in public_names() if callable(thing) and is_ours(thing)}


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
    for member, (function, is_property, _) in members(thing).items():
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
        texts += [member.function.__doc__ for member in members(thing).values() if member.owner is thing]
    names = {"pj": pj, "jax": jax, "jnp": jnp, "np": np, "eqx": eqx, "key": key, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest("\n\n".join(filter(None, texts)), names, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(example, out=report.append)
    assert attempted and not failed, "".join(report)
