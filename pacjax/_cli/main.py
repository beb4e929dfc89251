"""The `pacjax` command."""

import gc
import io
import sys
from collections.abc import Sequence

from pacjax._cli.arguments import parser
from pacjax._cli.user_files import IN_YOUR_CODE

# As shells report a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_FAILED = 2
_INFEASIBLE = 3
_OBJECTS_BETWEEN_COLLECTIONS = 10**6

_OPTIONS = {
    "method=pj.bounds.Normal()": "--bound normal",
    "bound=pj.bounds.Normal()": "--bound normal",
    "measure=pj.measures.Quantile(0.5)": 'certify --measure "quantile(0.5)"',
    "minimize= or maximize=": "--minimize or --maximize",
    "sobol=True": "--sobol",
    "pass horizon=, or give the model a time_limit or a discount": "give --horizon, --time-limit or a --discount",
}
"""The option for each keyword that the library's errors suggest."""


def launch() -> int:
    """Run the command of this process, which then ends."""
    # Collecting among the many objects of imports and traces would take a fifth of a short command, and free little.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows may have no "≥", nor the letters of a metric's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    try:
        # Only now, because it imports JAX, and help and mistakes should answer at once.
        from pacjax._cli import cache, commands

        with cache.persistent_cache():
            is_feasible = commands.run(options)
    except BrokenPipeError:
        return _PIPE_CLOSED
    except (ValueError, TypeError, ImportError, OSError) as error:
        print(f"pacjax: {_in_options(str(error))}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0 if is_feasible else _INFEASIBLE


def _in_options(message: str) -> str:
    if message.startswith(IN_YOUR_CODE):  # There the keywords are the user's own.
        return message
    for keyword, option in _OPTIONS.items():
        message = message.replace(keyword, option)
    return message
