"""`python -m pacjax`."""

import sys

from pacjax._cli.main import launch

sys.exit(launch())
