"""Evaluate, certify and search policies on common scenarios, and explore MDPs with Median-PAC.

The public names are listed in `__init__.pyi`. They load on first use, so that the command line
can print its help without importing JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # pyright: ignore[reportUnsupportedDunderAll]
