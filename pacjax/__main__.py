"""`python -m pacjax`."""

import sys

from pacjax._cli.main import main

sys.exit(main())
