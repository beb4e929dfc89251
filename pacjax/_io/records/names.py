"""The record of what a result calls its policies."""

from pacjax._io.records.kind import direct
from pacjax.policies._names import Names

KINDS = (direct("names", Names, "arrays ndims labels texts"),)
