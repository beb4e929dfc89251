"""`certify_nash`: how much any player can gain by leaving a profile."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from pacjax._base import drawing, pictures, report
from pacjax._base.checks import ArrayInput, Numbers, as_count, is_traced, namespace, real_dtype, to_device, to_host
from pacjax._base.compiling import one_call
from pacjax._guarantees import claims, means
from pacjax._guarantees.arguments import as_source
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.certify import certificate_of, request_of
from pacjax._guarantees.horizon import horizon_within
from pacjax._models.capabilities import game_of
from pacjax._models.game import deviation_gains
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.evaluate import evaluate
from pacjax._stats.confidence import AbstractBound, Interval
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._names import Names
from pacjax.policies._profile import Profile


class NashCertificate(report.AbstractReport):
    """With probability at least `1 - delta`, no player gains more than `gap` by switching alone within its class.

    A player's class is the finite batch that it was given. Picking one of those policies at random, once for the whole
    episode, gains no more. A `policies.Mixture` of them picks anew at each step, and may gain more. If
    the result is `approximate`, the probability is only about `1 - delta`.

    Attributes:
        policy: the profile.
        index: the place of each player's policy in its class.
        value: each player's estimated gain from its best switch.
        lower: lower limits on those gains.
        upper: upper limits on them.
        deviations: a certificate from the same sample, for every switch of every player in turn. Its intervals all
            hold at once, so they are wider than the gap needs.

    Examples:
        >>> always = pj.policies.Deterministic([[0, 0, 0], [1, 1, 1]])
        >>> result = pj.certify_nash(pj.domains.fishery(), pj.policies.Profile(always, always), key, 1000, index=(0, 0))
        >>> result.index, result.upper.shape
        ((0, 0), (2,))
    """

    policy: Profile
    value: Float[Array, "*players"]
    lower: Float[Array, "*players"]
    upper: Float[Array, "*players"]
    deviations: Certificate
    index: tuple[int, ...] = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def gap(self) -> Float[Array, ""]:
        """The profile is an ε-Nash equilibrium within the classes, for this ε."""
        return to_device(to_host(self.upper).max())

    @property
    def approximate(self) -> bool:
        """Whether the limits rest on an approximation, and not on a proof."""
        return self.deviations.approximate

    def summary(self) -> str:
        """The claim, how it was reached, and what it assumes."""
        each = self.deviations
        parameters = Names.of(self.policy).words()
        profile = f"profile {self.index} ({parameters})" if parameters else f"profile {self.index}"
        claim = f"no player gains more than {report.rounded_up(self.gap, 4)} by leaving"
        if not np.isfinite(self.gap):
            claim = "the samples put no limit on what a player gains by leaving"
        return (
            f"{claims.confidence(each.delta, self.approximate)}, {claim} {profile} for another policy of its class. "
            "It says nothing of policies that the classes do not list.\n"
            f"{claims.basis(each.premises, each.method, each.n, each.horizon)}{each._doubted()}{each._advice()}"
        )

    def table(self) -> report.Table:
        """Each player's policy, and its gain from the best switch."""
        if self._stack_shape():
            return self._stack_table()
        columns = {"policy": np.array(self.index)}
        parameters = [Names.of(member).words() for member in self.policy.members]
        if any(parameters):
            columns["parameters"] = np.array(parameters)
        players = {"player": np.arange(len(self.index))}
        table = report.long_table(players, **columns, gain=self.value, lower=self.lower, upper=self.upper)
        return report.marked(table, self.approximate)

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw each player's gain from its best switch, inside its interval.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        if self._stack_shape():
            return self._plot_stack(ax, label, **style)
        players = len(self.index)
        points = pictures.Points(
            value=np.asarray(self.value, float),
            low=np.asarray(self.lower, float),
            high=np.asarray(self.upper, float),
            feasible=np.ones(players, bool),
            coordinates={},
            names=[str(seat) for seat in range(players)],
            quantity="gain from the best switch",
            band=self.deviations._band,
            approximate=self.approximate,
            label=label,
            style=style,
            row_name="player",
        )
        return pictures.draw(ax, points)

    def _stack_shape(self) -> tuple[int, ...]:
        return self.value.shape[:-1]


@one_call
def certify_nash(
    game: AbstractModel,
    profiles: Profile,
    key: Array | Scenarios,
    n: int | None = None,
    delta: ArrayInput = 0.05,
    *,
    index: Sequence[int] | np.ndarray | None = None,
    pilot: int = 1000,
    epsilon: float | None = None,
    method: AbstractBound | None = None,
    horizon: int | None = None,
    progress: bool = True,
) -> NashCertificate:
    """Bound the Nash gap of one profile within the players' classes, from paired differences.

    A gain is a maximum, so its upper limit does not grow with the number of policies that a player could switch to.

    Args:
        game: a `MarkovGame`, or a model of your own that pays each of several players.
        profiles: a `Profile` of each player's class.
        key: a JAX random key, or `Scenarios`, as for `certify`. Recorded ones need an `index`.
        n: the number of scenarios; by default 10,000.
        delta: the probability that the bound is false.
        index: which policy of each class makes the profile. By default it is the profile with the least estimated gap.
        pilot: the number of separate scenarios on which all profiles are run for that estimate.
        epsilon: in place of `n`, sample until every switch's gain is known to within this.
        method: as for `certify`. With `bounds.Normal()` the game need declare no range, and the gap is approximate.
        horizon: as for `certify`.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The profile, and limits on what each player can gain.

    Raises:
        TypeError: if the model is no game or the policies are no `Profile`, or under `jit` without `index`.
        ValueError: as `certify` does, or if `index` or the batch axes do not match the players.

    Examples:
        >>> game, always = pj.domains.fishery(), pj.policies.Deterministic([[0, 0, 0], [1, 1, 1]])
        >>> result = pj.certify_nash(game, pj.policies.Profile(always, always), key, 1000, index=(0, 0))
        >>> round(float(result.gap), 2)
        0.0
    """
    game = as_model(game)
    sizes = _class_sizes(game, profiles)
    if index is None:
        index = _likeliest_equilibrium(game, profiles, _pilot(game, profiles, key, pilot, horizon), progress)
    if len(index) != len(sizes):
        raise ValueError(f"index must name one policy for each of {len(sizes)} players.")
    chosen = tuple(as_count("Each index", i, least=0, most=size - 1) for i, size in zip(index, sizes, strict=True))

    # One row for each policy of each player: the profile, with that player switched to that policy.
    switcher = np.repeat(np.arange(len(sizes)), sizes)
    switched_to = np.concatenate([np.arange(size) for size in sizes])
    is_switcher = switcher[:, None] == np.arange(len(sizes))
    rows = np.where(is_switcher, switched_to[:, None], chosen)
    request = request_of(
        game,
        profiles[tuple(rows.T)],
        key,
        n,
        delta,
        epsilon=epsilon,
        baseline=profiles[chosen],
        method=method,
        horizon=horizon,
        progress=progress,
    )
    found = means.answer(request)
    switches = certificate_of(request, found)
    if switches.value.shape != rows.shape:
        raise TypeError(f"certify_nash needs a game, whose steps pay a reward to each of the {len(sizes)} players.")

    # A lower limit on a maximum fails if any switch's does, but an upper limit only if the best switch's does.
    assert found.among is not None
    at_once = _as_gains(found.sampled.interval, game)
    one_each = _as_gains(found.among(len(sizes)), game)
    has_moved = rows != np.array(chosen)
    value, lower, upper = (_largest(gains, has_moved) for gains in at_once._replace(upper=one_each.upper))
    return NashCertificate(
        policy=profiles[chosen],
        value=value,
        lower=lower,
        upper=upper,
        deviations=dataclasses.replace(switches, scope="Rows are the first player's switches, then the next player's."),
        index=chosen,
    )


def _as_gains(differences: Interval, game: AbstractModel) -> Interval:
    if not game.cost:
        return differences
    xp = namespace(differences)
    value, lower, upper = (-xp.asarray(x) for x in differences)
    return Interval(value, upper, lower)


def _largest(
    gains: Float[Numbers, "switches players"], has_moved: Bool[np.ndarray, "switches players"]
) -> Float[Array, " players"]:
    """Only the switcher's own gain counts, and staying gains exactly nothing."""
    return to_device(namespace(gains).where(has_moved, gains, 0).max(0).astype(real_dtype()))


def _pilot(game: AbstractModel, profiles: Profile, source: object, n: int, horizon: int | None) -> Scenarios:
    """Scenarios on which to choose a profile. The certificate derives another key, so it shares none of them."""
    key, given = as_source(source)
    if given is not None and given.source.entry is not None:
        raise ValueError(
            "A profile that is chosen on the records cannot be certified on them. Split them, choose it on one part, "
            "and pass its index with the other."
        )
    if horizon is None and given is not None:
        horizon = given.horizon
    return Scenarios(key, n, horizon_within(game, (profiles,), 1e-3) if horizon is None else horizon)


def _class_sizes(game: AbstractModel, profiles: object) -> tuple[int, ...]:
    if game.is_tabular:
        game_of(game, "certify_nash").check_profile(profiles)  # pyright: ignore[reportArgumentType]
    if not isinstance(profiles, Profile):
        raise TypeError(f"certify_nash needs a game and a policies.Profile, not {type(profiles).__name__}.")
    if len(profiles.batch_shape) != profiles.index.shape[-1]:
        raise ValueError("profiles must be a Profile of classes, with one batch axis for each player.")
    return profiles.batch_shape


def _likeliest_equilibrium(
    game: AbstractModel, profiles: AbstractPolicy, scenarios: Scenarios, progress: bool
) -> tuple[int, ...]:
    values = evaluate(game, profiles, scenarios, progress=progress)
    if is_traced(values):
        raise TypeError("Under jit or vmap, certify_nash needs the index of the profile.")
    gaps = np.asarray(deviation_gains(game, values)).max(-1)
    return tuple(map(int, np.unravel_index(gaps.argmin(), gaps.shape)))
