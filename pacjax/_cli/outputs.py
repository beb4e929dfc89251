"""What a command found, and the files that it goes to."""

import dataclasses
import itertools
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import pacjax as pj
from pacjax._base import archive, drawing, report
from pacjax._cli.arguments import PICTURES, TABLES, VECTORS, WHOLE_RESULT


@dataclasses.dataclass
class Outcome:
    """The reports of a command, and the text and table that go with them.

    Attributes:
        reports: drawn on one pair of axes, by their labels in the legend.
        limits: the columns of `table` that must not be rounded inward.
        picture: draws in place of the reports' own plots.
        is_feasible: false if it looked for a policy that meets constraints, and found none.
    """

    reports: Mapping[str | None, report.AbstractReport]
    summary: str
    table: report.Table
    limits: Mapping[str, report.Rounding] = dataclasses.field(default_factory=dict)
    picture: Callable[[drawing.Axes], object] | None = None
    is_feasible: bool = True

    @classmethod
    def of(cls, result: report.AbstractReport) -> "Outcome":
        return cls({None: result}, result.summary(), result.table(), result._limits())

    def text(self) -> str:
        first = next(iter(self.reports.values()))
        return report.as_text(self.summary, first._printed(self.table), self.limits)


def side_by_side(reports: Mapping[str, report.AbstractReport], shared: str) -> report.Table:
    """One table of several with a `shared` column. A prefix tells their other columns apart."""
    table = {}
    for prefix, result in reports.items():
        for name, column in result.table().items():
            is_unique = name == shared or len(reports) == 1
            table[name if is_unique else f"{prefix}_{name}"] = column
    return table


def unused_names(command: str) -> list[Path]:
    """`COMMAND.png` and its like, with the first number under which none of them exists."""
    suffixes = [".png", ".csv"]
    if command in ("select", "search", "solve"):
        suffixes.insert(0, WHOLE_RESULT)
    stems = itertools.chain([command], (f"{command}-{number}" for number in itertools.count(2)))
    candidates = ([Path(stem + suffix) for suffix in suffixes] for stem in stems)
    return next(paths for paths in candidates if not any(map(os.path.lexists, paths)))


def write_all(outcome: Outcome, paths: list[Path], title: str) -> dict[Path, str]:
    """Write every file that can be written, and return what went wrong with each of the others."""
    # From the hardest to replace to the likeliest to fail.
    order = [WHOLE_RESULT, VECTORS, *TABLES, *PICTURES]
    failures = {}
    for path in sorted(paths, key=lambda path: order.index(path.suffix.lower())):
        try:
            _write(outcome, path, title)
        except Exception as error:  # Whatever stops one file, Matplotlib's errors too, must not cost the others.
            failures[path] = f"could not write {path}: {error}"
            if path.suffix.lower() in (WHOLE_RESULT, VECTORS):
                failures[path] += _rescue(outcome)
    return failures


def _write(outcome: Outcome, path: Path, title: str) -> None:
    if path.suffix.lower() in (WHOLE_RESULT, VECTORS):
        _save(outcome, path)
    elif path.suffix.lower() in TABLES:
        report.save(outcome.table, outcome.summary, path, outcome.limits)
    else:
        _draw(outcome, path, title)


def _save(outcome: Outcome, path: Path) -> None:
    (result,) = outcome.reports.values()
    pj.save(result, path)


def _draw(outcome: Outcome, path: Path, title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    figure.suptitle(drawing.literal(title))
    ax = figure.add_subplot()
    if outcome.picture is not None:
        outcome.picture(ax)
    else:
        for label, result in outcome.reports.items():
            result.plot(ax, label=label)
    with archive.replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)


def _rescue(outcome: Outcome) -> str:
    """Save the whole result among the temporary files, since no printed table holds a policy. Returns where it is."""
    try:
        path = Path(tempfile.mkdtemp(prefix="pacjax-")) / f"result{WHOLE_RESULT}"
        _save(outcome, path)
    except Exception:  # The first failure is the one to report.
        return ""
    return f". The result is in {path} instead."
