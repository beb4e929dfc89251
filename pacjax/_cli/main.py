"""The `pacjax` command."""

import io
import sys
from collections.abc import Sequence

from pacjax._cli.arguments import parser

# As shells report a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_FAILED = 2
_INFEASIBLE = 3


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows may have no "≥", nor the letters of a metric's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    try:
        # Only now, because it imports JAX, and help and mistakes should answer at once.
        from pacjax._cli import commands

        is_feasible = commands.run(options)
    except BrokenPipeError:
        return _PIPE_CLOSED
    except (ValueError, TypeError, ImportError, OSError) as error:
        print(f"pacjax: {error}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0 if is_feasible else _INFEASIBLE
