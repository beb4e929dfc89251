"""Run each benchmark's headline set in a new process, and write its tables into docs/performance.md.

A table replaces whatever stands between `<!-- table: NAME -->` and the next `<!-- end -->`.
"""

import argparse
import multiprocessing
import os
import re
import runpy
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "performance.md"


def scripts() -> dict[str, Path]:
    """The scripts that have a headline set, by name."""
    paths = [path for path in sorted(HERE.glob("*.py")) if path.stem not in ("common", "headline")]
    return {path.stem: path for path in paths if "HEADLINE" in path.read_text("utf-8")}


def run_here(script: Path) -> None:
    sys.argv = [str(script), "--headline"]
    from common import skipping  # It reads the flag as it is imported.

    with skipping(script.name):
        runpy.run_path(str(script), run_name="__main__")


def run(script: Path) -> tuple[dict[str, str], bool]:
    """The tables that a script shows in a new process, by name, and whether it ended well."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PACJAX_TABLES"] = folder
        process = multiprocessing.get_context("spawn").Process(target=run_here, args=(script,))
        process.start()
        process.join()
        tables = {path.stem: path.read_text("utf-8") for path in Path(folder).iterdir()}
    return tables, process.exitcode == 0


def write(page: Path, name: str, table: str) -> None:
    """Put a table between its markers, and leave the rest of the page as it is."""
    text = page.read_text("utf-8")
    place = re.search(rf"<!-- table: {re.escape(name)} -->((?:(?!<!-- table: ).)*?)<!-- end -->", text, re.DOTALL)
    if place is None:
        print(f"{page.name} has no place for the table {name}.", flush=True)
        return
    page.write_text(f"{text[: place.start(1)]}\n\n{table}\n{text[place.end(1) :]}", "utf-8")


def main() -> None:
    known = scripts()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", help=f"some of: {', '.join(known)}. By default, all")
    parser.add_argument("--page", type=Path, default=PAGE, help="another page to write to")
    options = parser.parse_args()
    names = [Path(name).stem for name in options.scripts] or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no headline set for {', '.join(unknown)}. Choose from {', '.join(known)}")
    if not options.page.is_file():
        parser.error(f"there is no page at {options.page}")

    failed = []
    for name in names:
        start = time.perf_counter()
        tables, ended_well = run(known[name])
        for title, table in tables.items():
            write(options.page, title, table)
        print(f"{name} took {time.perf_counter() - start:.0f} s.", flush=True)
        if not ended_well:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
