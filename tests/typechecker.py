"""The runtime check of annotations that jaxtyping puts on every function of pacjax during the tests."""

import beartype

_beartype = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True, is_color=False))


def checked(function):
    return _beartype(function)
