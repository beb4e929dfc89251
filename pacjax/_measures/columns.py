"""The metrics that a measure reads: their names, and their totals."""

from collections.abc import Iterable

from jaxtyping import Float

from pacjax._base.checks import Numbers, namespace
from pacjax._models.metrics import require_metrics
from pacjax._objectives.totals import Totals


def as_metric(name: str, metric: object) -> str | None:
    """A metric's name, or `None` for the return."""
    if metric is None or isinstance(metric, str):
        return metric
    raise TypeError(f"{name} must be the name of a metric, or None for the return, not {metric!r}.")


def named(metric: str | None, quantity: str) -> str:
    return quantity if metric is None else metric


def column(totals: Totals, metric: str | None) -> Float[Numbers, "..."]:
    """The totals of one metric. Concrete ones come as NumPy's, on which nothing is compiled."""
    require_metrics([metric], totals.metrics)
    values = totals.returns if metric is None else totals.metrics[metric]
    return namespace(values).asarray(values)


def columns(totals: Totals, metrics: Iterable[str | None]) -> list[Float[Numbers, "..."]]:
    """The totals of several metrics, with one shape. In a game, only returns have an axis of players."""
    found = [column(totals, metric) for metric in metrics]
    shape = max((values.shape for values in found), key=len)
    return [x if x.shape == shape else namespace(x).broadcast_to(x[..., None, :], shape) for x in found]
