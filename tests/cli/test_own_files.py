"""The command line on the user's own Python file."""

import queue
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas
import pytest

from pacjax._cli.main import main
from pacjax._cli.references import reference

SHOP = """\
from __future__ import annotations

import dataclasses

import equinox as eqx
import jax
import pacjax as pj
from prices import TARGET


@dataclasses.dataclass
class Costs:
    miss: float = 2.0


class Order(eqx.Module):
    level: jax.Array

    def __call__(self, stock):
        return self.level


def step(stock, order, u):
    return stock, Costs().miss * abs(order - TARGET)


def build():
    return pj.Simulator(lambda u: 0, step, 0.0, cost=True, reward_range=(0, 10))


def sized(size):
    return build()


model = build()
rules = pj.policies.grid(Order, [1, 3, 4])
listed = [lambda stock: 1, lambda stock: 5]
number = 3

if __name__ == "__main__":
    raise SystemExit("not for the command line")
"""


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("my work/shop.py", SHOP)
    write("my work/prices.py", "TARGET = 3\n")


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))


def evaluated(*arguments):
    assert main(["evaluate", *arguments, "-n", "2", "--horizon", "1", "--out", "a.csv"]) == 0
    return pandas.read_csv("a.csv")


@pytest.mark.parametrize(
    "arguments",
    [
        ["my work/shop.py"],
        ["my work/shop.py:model", "--rules", "my work/shop.py:rules"],
        ["my work/shop.py:build", "--rules", "rules"],
        ["my work/shop.py:model", "--policies", "my work/shop.py:rules"],
        ["my work/shop.py:model", "--policy", "my work/shop.py:rules"],
    ],
)
def test_a_model_and_rules_come_from_a_file(arguments):
    table = evaluated(*arguments)
    assert table["value"].tolist() == [4, 0, 2]


@pytest.mark.slow
def test_a_file_is_read_anew_with_any_line_ending_and_leaves_no_trace():
    before = list(sys.path)
    evaluated("my work/shop.py")
    write("my work/shop.py", SHOP.replace("\n", "\r\n"), "utf-8-sig")
    write("my work/prices.py", "TARGET = 1  # changed\n")
    assert evaluated("my work/shop.py")["value"].tolist() == [0, 4, 6]
    assert sys.path == before and not {"shop", "prices"} & set(sys.modules)


def test_a_file_that_another_imports_runs_once(capsys):
    write("my work/shop.py", f"{SHOP}print('running')\n")
    write("my work/more.py", "from shop import rules\n")
    evaluated("my work/shop.py", "--rules", "my work/more.py")
    assert capsys.readouterr().out.count("running") == 1


@pytest.mark.slow
def test_a_file_may_have_the_name_of_a_standard_module_or_lie_in_a_package():
    write("my work/queue.py", SHOP)
    assert evaluated("my work/queue.py")["value"].tolist() == [4, 0, 2] and sys.modules["queue"] is queue
    write("store/__init__.py", "")
    write("store/prices.py", "TARGET = 4\n")
    write("store/shop.py", SHOP.replace("from prices", "from .prices"))
    assert evaluated("store/shop.py")["value"].tolist() == [6, 2, 0]


@pytest.mark.slow
def test_a_list_of_functions_is_stacked():
    assert evaluated("my work/shop.py", "--rules", "listed")["value"].tolist() == [4, 4]


@pytest.mark.parametrize(
    ("text", "path", "name"),
    [
        (r"C:\work\shop.py:model", r"C:\work\shop.py", "model"),
        (r"C:\work\shop.py", r"C:\work\shop.py", ""),
        (r"\\server\a.py\SHOP.PY:Shop.model", r"\\server\a.py\SHOP.PY", "Shop.model"),
    ],
)
def test_a_drive_is_part_of_the_path(text, path, name):
    found = reference(text)
    assert (PureWindowsPath(found.path), found.name) == (PureWindowsPath(path), name)
    assert reference("ALE:Pong-v5") is None and reference(r"C:\a.py\tiger.POMDP") is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["my work/shops.py:model"], "has prices.py, shop.py"),
        (["my work/shop.py:modle"], "no 'modle'. It has TARGET, Costs, Order, step, build"),
        (["my work/shop.py:sized"], "needs the arguments size"),
        (["my work/shop.py:number"], "not a model"),
        (["my work/shop.py", "--rules", "number"], "not policies"),
        (["my work/shop.py", "--rules", "step"], "needs the arguments stock, order, u"),
        (["my work/shop.py", "--rules", "best.npz"], "use --policy"),
        (["my work/shop.py", "--policies", "5"], "Define `rules`"),
        (["my work/shop.py", "--warm-up", "5"], "needs a --window"),
    ],
)
def test_mistakes_are_named(arguments, cause, capsys):
    assert main(["evaluate", *arguments]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("number = 3", "number = 3 / 0", "ZeroDivisionError"),
        ("number = 3", "number = = 3", "SyntaxError"),
        ("number = 3", "raise SystemExit(0)", "SystemExit"),
        ("from prices import TARGET", "from price import TARGET", "No module named 'price'"),
        ("return stock, Costs().miss * abs(order - TARGET)", "return stock, prize", "NameError"),
        ("return self.level", "return 1 if stock > 0 else 0", "TracerBoolConversionError"),
    ],
)
def test_an_error_in_the_file_shows_its_line(old, new, error, capsys):
    write("my work/shop.py", SHOP.replace(old, new))
    assert main(["evaluate", "my work/shop.py"]) == 2
    message = capsys.readouterr().err
    line = 1 + np.flatnonzero([old in line for line in SHOP.splitlines()])[0]
    assert f'shop.py", line {line}' in message and new in message and error in message
    assert "_cli" not in message and "JAX has removed" not in message


@pytest.mark.slow
def test_a_selected_rule_is_named_saved_and_certified(capsys):
    assert main(["select", "my work/shop.py:model", "--epsilon", "0.5", "--horizon", "1"]) == 0
    assert "level=3" in capsys.readouterr().out.splitlines()[0]
    assert main(["certify", "my work/shop.py", "--policy", "select.npz", "-n", "100", "--out", "a.csv"]) == 0
    assert pandas.read_csv("a.csv")[["level", "value"]].to_numpy().tolist() == [[3, 0]]
