import json
import re
import runpy
import shutil
from importlib.util import find_spec
from pathlib import Path

import jax
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
} | {
    book.name: [
        "".join(cell["source"]) for cell in json.loads(book.read_bytes())["cells"] if cell["cell_type"] == "code"
    ]
    for book in sorted((ROOT / "notebooks").glob("*.ipynb"))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_and_notebooks_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PACJAX_QUICK", "1")
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "notebooks" / "machine.POMDP", tmp_path)
    pyplot.close("all")
    blocks = [block for block in EXAMPLES[page] if "evosax" not in block or find_spec("evosax")]
    with jax.numpy_rank_promotion("allow"):  # as readers run them, and as evosax needs
        exec(compile("\n".join(blocks), page, "exec"), {"__name__": "example"})
    assert capsys.readouterr().out or pyplot.get_fignums()


def test_the_reference_matches_the_docstrings():
    api = runpy.run_path(str(ROOT / "docs" / "api.py"))
    assert api["PAGE"].read_text("utf-8") == api["page"](), "Run python docs/api.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
