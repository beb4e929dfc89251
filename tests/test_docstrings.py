"""Every public name says what it takes and gives, and shows an example that runs."""

import doctest
import inspect
import runpy
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj

API = runpy.run_path(str(Path(__file__).resolve().parents[1] / "docs" / "api.py"))
PUBLIC = {name: thing for name, thing in API["public_names"]() if callable(thing) and API["is_ours"](thing)}
members = API["members"]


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


def test_the_reference_has_inherited_methods():
    page = API["PAGE"].read_text("utf-8")
    assert ".update(" in page.partition("### `MedianPAC`")[2].partition("###")[0]
    assert ".save_table(" in page.partition("### `Certificate`")[2].partition("###")[0]
