import json
import re
import runpy
import shutil
from pathlib import Path

import jax
import pytest
from matplotlib import pyplot

import pacjax as pj

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
EXAMPLES = runpy.run_path(str(ROOT / "docs" / "examples.py"))
NUMBER = re.compile(r"-?\d[\d,]*(?<!,)\.?\d*(?:e[-+]?\d+)?")


def name_of(path):
    return str(path.relative_to(ROOT))


def words(text):
    """Without numbers, or the spaces and rules that a table fits to them."""
    return re.sub(r"-{2,}|\s+", "", NUMBER.sub("#", text))


def numbers(text):
    return [float(number.replace(",", "")) for number in NUMBER.findall(text)]


@pytest.fixture
def as_readers_run_it():
    pyplot.close("all")
    with jax.numpy_rank_promotion("allow"):
        yield
    pyplot.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(EXAMPLES["has_examples"], PAGES)), ids=name_of)
def test_examples_print_what_the_page_shows(page, as_readers_run_it):
    for example in EXAMPLES["run"](page):
        context = f"{example.place['code']}\nprinted\n{example.printed}"
        if example.varies:
            assert example.printed, context
        else:
            assert words(example.printed) == words(example.shown), context
            assert numbers(example.printed) == pytest.approx(numbers(example.shown), rel=0.02, abs=2e-3), context


@pytest.mark.slow
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=name_of)
def test_notebooks_run(notebook, tmp_path, monkeypatch, as_readers_run_it):
    monkeypatch.setenv("PACJAX_QUICK", "1")
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "notebooks" / "machine.POMDP", tmp_path)
    cells = [
        "".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"
    ]
    exec(compile("\n".join(cells), notebook.name, "exec"), {"__name__": "example"})
    assert pyplot.get_fignums()


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "reference").iterdir())
    assert sorted(re.findall(r"^::: pacjax\.(\w+)$", text, re.MULTILINE)) == sorted(pj.__all__)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
