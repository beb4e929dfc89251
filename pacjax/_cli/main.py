"""The `pacjax` command."""

import sys
from collections.abc import Sequence

from pacjax._cli.arguments import parser

# As shells report a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_FAILED = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    options = parser().parse_args(arguments)
    try:
        # Only now, because it imports JAX, and help and mistakes should answer at once.
        from pacjax._cli import commands

        commands.run(options)
    except BrokenPipeError:
        return _PIPE_CLOSED
    except (ValueError, TypeError, ImportError, OSError) as error:
        print(f"pacjax: {error}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
