"""`certify_nash`: how much any player can gain by leaving a profile."""

import dataclasses
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from pacjax._base import report
from pacjax._base.checks import as_count, is_traced
from pacjax._guarantees.certificate import Certificate, basis, confidence
from pacjax._guarantees.certify import certify
from pacjax._guarantees.premises import horizon_within
from pacjax._models.average import undecorated
from pacjax._models.game import MarkovGame, deviation_gains
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import evaluate
from pacjax.policies._profile import Profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class NashCertificate(report.AbstractReport):
    """With probability at least `1 - delta`, no player gains more than `gap` by switching alone within its class.

    Attributes:
        policy: the profile.
        index: the place of each player's policy in its class.
        value: each player's estimated gain from its best switch, or from a mixture of policies in its class.
        lower: lower limits on those gains.
        upper: upper limits on them.
        deviations: the certificate behind these, for every switch of every player in turn.
    """

    policy: Profile
    value: Float[Array, " players"]
    lower: Float[Array, " players"]
    upper: Float[Array, " players"]
    deviations: Certificate
    index: tuple[int, ...] = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def gap(self) -> Float[Array, ""]:
        """The profile is an ε-Nash equilibrium within the classes, for this ε."""
        return self.upper.max()

    def summary(self) -> str:
        each = self.deviations
        return (
            f"{confidence(each.delta)}, no player gains more than {float(self.gap):.4g} by leaving profile "
            f"{self.index} for another policy of its class. It says nothing of policies outside the classes.\n"
            f"{basis(each.premises, each.method, each.n, each.horizon)}"
        )

    def table(self) -> report.Table:
        players = {"player": np.arange(len(self.index))}
        return report.long_table(players, policy=self.index, gain=self.value, lower=self.lower, upper=self.upper)

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Each player's gain from its best switch, inside its interval."""
        ax, (value, lower, upper) = report.axes(ax), map(np.asarray, (self.value, self.lower, self.upper))
        names, errors = [f"player {seat}" for seat in range(len(value))], (value - lower, upper - value)
        ax.errorbar(names, value, errors, fmt="o", capsize=6, label=label and report.literal(label))
        ax.set(ylabel="certified gain from the best switch", xlim=(-0.5, len(value) - 0.5))
        if label:
            ax.legend()
        return ax


def certify_nash(
    game: AbstractModel,
    profiles: Profile,
    key: PRNGKeyArray,
    n: int | None = None,
    delta: ArrayLike = 0.05,
    *,
    index: tuple[int, ...] | None = None,
    pilot: int = 1000,
    **options: Any,
) -> NashCertificate:
    """Bound the Nash gap of one profile within the players' classes, from paired differences.

    Args:
        game: a `MarkovGame`.
        profiles: a `Profile` of each player's class.
        key: a JAX random key.
        n: the number of scenarios.
        delta: the probability that the bound is false.
        index: which policy of each class makes the profile. By default it is the profile with the least estimated gap.
        pilot: the number of separate scenarios on which all profiles are run for that estimate.
        options: `epsilon`, `method`, `horizon` and `progress`, as for `certify`.
    """
    inner = undecorated(game)
    if not isinstance(inner, MarkovGame):
        raise TypeError(f"Expected a MarkovGame, not {type(inner).__name__}.")
    inner.binds(profiles)
    sizes = profiles.batch_shape
    if len(sizes) != inner.num_players:
        raise ValueError("profiles must be a Profile of classes, with one batch axis for each player.")
    if index is None:
        horizon = options.get("horizon") or horizon_within(game, (profiles,), 1e-3)
        values = evaluate(game, profiles, Scenarios(key, pilot, horizon), progress=options.get("progress", True))
        if is_traced(values):
            raise TypeError("Under jit or vmap, certify_nash needs the index of the profile.")
        index = tuple(map(int, np.unravel_index(np.asarray(deviation_gains(inner, values)).max(-1).argmin(), sizes)))
    if len(index) != len(sizes):
        raise ValueError(f"index must name one policy for each of {len(sizes)} players.")
    index = tuple(as_count("Each index", i, least=0, most=size - 1) for i, size in zip(index, sizes, strict=True))

    seats, choices = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
    places = np.where(seats == np.arange(len(sizes))[:, None], choices, np.array(index)[:, None])
    each = certify(game, profiles[tuple(places)], key, n, delta, baseline=profiles[index], **options)
    # Staying gains exactly nothing.
    switches = (seats[:, None] == np.arange(len(sizes))) & (choices != np.array(index)[seats])[:, None]
    limits = (each.value, each.lower, each.upper) if game.sign > 0 else (-each.value, -each.upper, -each.lower)
    value, lower, upper = (jnp.where(switches, x, 0).max(0) for x in limits)
    each = dataclasses.replace(each, scope="Rows are the first player's switches, then the next player's.")
    return NashCertificate(profiles[index], value, lower, upper, each, index)
