"""The exact values behind an error curve, from programs that know neither the batch's size nor the horizon."""

import numpy as np
from jaxtyping import Array, Float

from pacjax._base.backend import ceil_div
from pacjax._base.checks import Fault, is_traced, module_of, raise_faults, to_device, to_host
from pacjax._base.compiling import compiled
from pacjax._base.progress import bar
from pacjax._base.splitting import split
from pacjax._exact.finite import Span
from pacjax._exact.host import small
from pacjax._exact.value import exact_value
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.tabular import AbstractTabular
from pacjax.policies._interface import AbstractPolicy, behaves_as, over_policies
from pacjax.policies._tables import Deterministic, Tabular

_GROUP = 64
_OUTCOMES_IN_A_GROUP = 2**20
_MOST_GROUPS = 256
_GROUPS_ON_HOST = 1, 2, 4, 8, 16
"""Plain tables compile nothing, if they can be cut into so many groups that are each small."""


def exact_values(model: AbstractModel, policies: AbstractPolicy, steps: int, progress: bool) -> Float[Array, "..."]:
    """What `exact_value` gives. Where that pays, it is asked about groups of one size."""
    tables = tables_of(model, "An exact value")
    size = None if is_traced((model, policies)) else _group_size(tables, policies, steps)
    if size is None:
        return exact_value(model, policies, steps, progress=progress)

    flat = policies.reshape(-1)
    groups = np.resize(np.arange(flat.size), (ceil_div(flat.size, size), size))
    parts = []
    with bar(progress) as meter:
        for places in groups:
            try:
                parts.append(to_host(exact_value(model, _plain(tables, flat[places]), steps, progress=False)))
            except ValueError:  # Only the whole batch can name the policy that is at fault.
                return exact_value(model, policies, steps, progress=progress)
            meter.update(1 / len(groups))
    values = module_of(parts).concatenate(parts)[: flat.size]
    return to_device(values.reshape(policies.batch_shape + values.shape[1:]))


def _group_size(tables: AbstractTabular, policies: AbstractPolicy, steps: int) -> int | None:
    """`None` for so much work that compiling is a small part of it."""
    mdp = tables.dynamics
    if tables.shows_state and behaves_as(policies, Tabular, Deterministic):
        for groups in _GROUPS_ON_HOST:
            size = ceil_div(policies.size, groups)
            if small.suits(mdp, tables.objective.discount, Span(steps), size):
                return size
    size = min(_GROUP, _OUTCOMES_IN_A_GROUP // mdp.successor.size)
    return size if size > 1 and policies.size <= _MOST_GROUPS * size else None


def _plain(tables: AbstractTabular, policies: AbstractPolicy) -> AbstractPolicy:
    """Without users' functions, with which `exact_value` would compile for each horizon."""
    if not (tables.shows_state and split(policies).bodies):
        return policies
    return raise_faults(*_tabulated(tables, policies))


@compiled
def _tabulated(tables: AbstractTabular, policies: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
    return over_policies(tables.fit, policies)()
