"""Run the examples of some pages of the manual, and write what they print below them.

Usage: python docs/examples.py PAGE ...
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
OPTIONAL = ("evosax", "flax", "gymnax")
"""An example that names one of these is left out where it is not installed."""

_EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?P<below>\n(?P<varies><!-- varies -->\n)?```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)


class Example(NamedTuple):
    """A block of code that has been run."""

    place: re.Match[str]
    printed: str

    @property
    def shown(self) -> str:
        """The output on the page."""
        return self.place["output"] or ""

    @property
    def varies(self) -> bool:
        return self.place["varies"] is not None


def has_examples(page: Path) -> bool:
    return _EXAMPLE.search(page.read_text("utf-8")) is not None


def can_run(code: str) -> bool:
    return all(find_spec(package) for package in OPTIONAL if package in code)


def run(page: Path) -> list[Example]:
    """Run a page's blocks as one script, in an empty folder that has the notebooks' POMDP."""
    text = page.read_text("utf-8")
    names = {"__name__": "example"}
    examples = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(ROOT / "notebooks" / "machine.POMDP", folder)
        for place in _EXAMPLE.finditer(text):
            if not can_run(place["code"]):
                continue
            lines_above = "\n" * text.count("\n", 0, place.start("code"))  # so that a traceback names the page's line
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(lines_above + place["code"], str(page), "exec"), names)
            examples.append(Example(place, "".join(map(_fitted, output.getvalue().splitlines()))))
    return examples


def _fitted(line: str) -> str:
    """A sentence is wrapped to the width of a page, and a table's row is not."""
    is_sentence = "  " not in line
    return (textwrap.fill(line, 100, break_on_hyphens=False) if is_sentence else line.rstrip()) + "\n"


def refresh(page: Path) -> None:
    examples = run(page)
    text = page.read_text("utf-8")
    for place, printed in reversed(examples):
        end_of_code = place.start("below") if place["below"] else place.end()
        below = f"\n{place['varies'] or ''}```text\n{printed}```\n" if printed else ""
        text = text[:end_of_code] + below + text[place.end() :]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
