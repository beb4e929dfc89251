"""`search`: improve a policy, then certify it on scenarios that it has never met."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from pacjax._base import report, schedule
from pacjax._base.checks import as_count, as_key, is_traced, require
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.certify import certify
from pacjax._guarantees.premises import horizon_within
from pacjax._guarantees.rewards import Uncertifiable
from pacjax._guarantees.sampler import as_delta, fresh_key
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios, seed_of
from pacjax._search.form import Form, Parameters
from pacjax._search.loop import VALIDATION, Restarts, Search, SearchState, stream
from pacjax._search.methods import Exact, Pathwise
from pacjax._simulate.verbs import Policies, quantity_of
from pacjax.policies._interface import AbstractPolicy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SearchResult(report.AbstractReport):
    """The best policy that a search found.

    Attributes:
        policy: that policy.
        certificate: an interval for its value, from new scenarios. It does not claim that the policy is optimal.
            It is `None` for a model that does not bound its rewards, and `uncertified` then says what is missing.
        training_value: its value on the last scenarios that it was trained on, or its exact value.
        held_out_value: its value on the new scenarios.
        history: each restart's estimated value before each step.
    """

    policy: AbstractPolicy
    certificate: Certificate | None
    training_value: Float[Array, ""]
    held_out_value: Float[Array, ""]
    history: Float[Array, "restarts steps"]
    method: str = eqx.field(static=True)
    quantity: str = eqx.field(static=True)
    cost: bool = eqx.field(static=True)
    uncertified: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def gap(self) -> Float[Array, ""]:
        """How much better the policy did in training than on new scenarios."""
        return (self.training_value - self.held_out_value) * (-1 if self.cost else 1)

    def summary(self) -> str:
        restarts, steps = self.history.shape
        which = f"The best of {restarts} restarts" if restarts > 1 else "One search"
        found = (
            f"{which} of {steps:,} steps, by {self.method}. Its {self.quantity} is "
            f"{self.training_value:.6g} in training and {self.held_out_value:.6g} on new scenarios."
        )
        if self.certificate is None:
            return f"{found}\nIt has no certificate. {self.uncertified}"
        lower, upper = np.min(self.certificate.lower), np.max(self.certificate.upper)
        return f"{found}\nIts certified interval is [{lower:.6g}, {upper:.6g}]. {self.certificate.summary()}"

    def table(self) -> report.Table:
        """The best and the median restart at each step."""
        history = np.asarray(self.history)
        best = (np.fmin if self.cost else np.fmax).reduce(history, 0)
        return report.long_table({"step": np.arange(history.shape[1])}, best=best, median=np.median(history, 0))

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """The best restart in training, shaded as far as the median one, and the certified interval at the end."""
        steps, best, median = self.table().values()
        ax = report.draw_band(ax, steps, best, median, best, label=label or "best restart, shaded to the median")
        if self.certificate is not None:
            value, lower, upper = (
                float(np.ravel(x)[0]) for x in (self.held_out_value, self.certificate.lower, self.certificate.upper)
            )
            errors = [[value - lower], [upper - value]]
            ax.errorbar(len(steps), value, errors, fmt="o", color="black", capsize=5, label="certified")
        ax.set(xlabel="step", ylabel=self.quantity)
        ax.legend()
        return ax


def search(
    model: AbstractModel,
    policy: Policies,
    key: PRNGKeyArray,
    *,
    held_out: int = 10_000,
    delta: ArrayLike = 0.05,
    progress: bool = True,
    **options: Any,
) -> SearchResult:
    """Search for a good policy of the same kind as `policy`, and certify its value.

    Restarts run in one compiled loop. Each one's last policy, and its greedy form, are then compared on
    separate scenarios, or by exact values. The winner is certified on a third, independent set.

    Args:
        model: the model.
        policy: where to start.
        key: a JAX random key.
        held_out: the number of scenarios behind the certificate.
        delta: the probability that the certificate is false.
        progress: show a bar in calls that take more than two seconds.
        options: `method`, `restarts`, `steps`, `n`, `horizon` and `fresh`, as for `Search`.
    """
    plan, key = Search(model, policy, **options), as_key(key)
    held_out, delta, seed = as_count("held_out", held_out), as_delta(delta), seed_of(key)
    parameters, history = schedule.run(Restarts(plan, seed), progress=progress)

    exact, last = isinstance(plan.method, Exact), SearchState([], None, history[:, 0], jnp.int32(plan.steps - 1), seed)
    value_of, trained_on = Exact.value if exact else Pathwise.value, plan.scenarios(last)
    judged_on = trained_on if exact else Scenarios(stream(seed, VALIDATION), max(1024, 4 * plan.n), plan.horizon or 1)
    kinds = [True] if plan.form.must_harden else [False, True] if any(plan.form.are_logits) else [False]
    each = [value_of(model, _built(plan.form, parameters, hard), judged_on) for hard in kinds]
    gains = model.sign * jnp.stack(each).reshape(len(kinds), plan.restarts, -1)[..., 0]
    gains = require(gains, jnp.isfinite(gains).any(), "Every restart ended with a value that is not finite.")
    kind, restart = jnp.unravel_index(jnp.where(jnp.isfinite(gains), gains, -jnp.inf).argmax(), gains.shape)
    best = _winner(plan.form, parameters, restart, kind, tuple(kinds))

    undiscounted = is_traced(model.discount) or float(model.discount) == 1
    horizon, uncertified, certificate = plan.horizon if undiscounted else None, "", None
    try:
        horizon = horizon or horizon_within(model, (best,), min(1e-3, 1 / held_out))
        certificate = certify(model, best, key, held_out, delta, horizon=horizon, progress=progress)
        new = certificate.value
    except Uncertifiable as reason:
        uncertified = str(reason)
        new = value_of(model, best, None if horizon is None else Scenarios(fresh_key(key), held_out, horizon))
    if not exact and trained_on is not None and horizon is not None:
        trained_on = Scenarios(trained_on.key, plan.n, horizon)
    trained, new = (jnp.ravel(x)[0] for x in (value_of(model, best, trained_on), new))
    return SearchResult(
        best, certificate, trained, new, history, plan.method.name, quantity_of(model), model.cost, uncertified
    )


@eqx.filter_jit
def _built(form: Form, parameters: Parameters, hard: bool) -> AbstractPolicy:
    return form.build(parameters, parameters[0].shape[:1], hard)


@eqx.filter_jit
def _winner(form: Form, parameters: Parameters, restart: Array, kind: Array, kinds: tuple[bool, ...]) -> AbstractPolicy:
    """With two kinds, a deterministic table stays a table of probabilities, so that both have one structure."""
    own = [x[restart] for x in parameters]
    if len(kinds) == 1:
        return form.build(own, (), kinds[0])
    sharp = form.sharpened(own)
    return form.build([jnp.where(kind == 1, x, y) for x, y in zip(sharp, own, strict=True)], ())
