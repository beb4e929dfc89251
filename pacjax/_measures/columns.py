"""The metrics that a measure reads: their names, and their totals."""

from collections.abc import Iterable

from jaxtyping import Float

from pacjax._base.checks import Numbers, namespace
from pacjax._objectives.totals import Totals


def as_metric(name: str, metric: object) -> str | None:
    """A metric's name, or `None` for the return."""
    if metric is None or isinstance(metric, str):
        return metric
    raise TypeError(f"{name} must be the name of a metric, or None for the return, not {metric!r}.")


def named(metric: str | None, quantity: str) -> str:
    return quantity if metric is None else metric


def require_known(metrics: Iterable[str | None], known: Iterable[str]) -> None:
    known = sorted(known)
    for metric in metrics:
        if metric is None or metric in known:
            continue
        if not known:
            raise ValueError(
                f"There is no metric {metric!r}: the model has none. Let its step return a dictionary of scalars last."
            )
        raise ValueError(f"There is no metric {metric!r}. The model has {', '.join(map(repr, known))}.")


def column(totals: Totals, metric: str | None) -> Float[Numbers, "..."]:
    """The totals of one metric. Concrete ones come as NumPy's, on which nothing is compiled."""
    require_known([metric], totals.metrics)
    values = totals.returns if metric is None else totals.metrics[metric]
    return namespace(values).asarray(values)
