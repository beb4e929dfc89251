"""A policy as unconstrained real parameters, and back."""

import functools
import itertools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base.checks import Fault, Numbers, find, indexed, is_key, raise_faults
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._models.capabilities import game_of, num_actions_of
from pacjax._models.interface import AbstractModel
from pacjax._search import slots
from pacjax._search.slots import AbstractChoices, AbstractSlot
from pacjax.policies._belief import AlphaVectors
from pacjax.policies._combined import Mixture, NonStationary, OneOf
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy, Shared, behaves_as, is_shared, map_batched
from pacjax.policies._profile import Profile
from pacjax.policies._tables import Deterministic, Softmax, Tabular

Parameters = list[Float[Array, "..."]]


class Form(eqx.Module):
    """The kind of policy that a search looks for. It turns parameters into policies.

    Parameters are a list of float arrays, and any values will do. Rows of probabilities are held as logits, and
    integers are rounded. A method gets the form of its search, and need not make one.

    Attributes:
        size: how many parameters one policy has.

    Examples:
        >>> rule = pj.policies.Function(pj.domains.reorder_rule, (5, 15))
        >>> form = pj.Search(pj.domains.inventory(), rule).form
        >>> form.build([jnp.array(7.2), jnp.array(19.9)], ())
        Function(reorder_rule, (7, 20))
    """

    _slots: list[AbstractSlot]
    _members: tuple[PyTree, ...]
    """The policy, or each player's, with an empty array in the place of each slot."""
    _profile: Profile | None
    """What holds the players' policies together, in a game."""
    _is_slot: tuple[bool, ...] = eqx.field(static=True)
    """For each leaf of the members."""
    size: int = eqx.field(static=True)

    @property
    def given(self) -> Parameters:
        """The parameters of the policies that the search was given, along a first axis."""
        return [slot.given for slot in self._slots]

    @property
    def _num_starts(self) -> int:
        return len(jax.tree.leaves(self._slots[0])[0])

    @property
    def _is_controller(self) -> bool:
        """Whether the search is for the links of controllers, and for their other tables."""
        has_links = [isinstance(member, Controller) and not is_shared(member.links) for member in self._members]
        return any(has_links) and all(self.are_logits)

    @property
    def opening(self) -> Parameters:
        """The same, softened where a gradient could not move from them."""
        return [slot.opening for slot in self._slots]

    @property
    def are_logits(self) -> list[bool]:
        """Which of the arrays are logits."""
        return [isinstance(slot, AbstractChoices) for slot in self._slots]

    @property
    def are_integers(self) -> list[bool]:
        """Which of the arrays are rounded to integers."""
        return [isinstance(slot, slots.Integers) for slot in self._slots]

    @property
    def has_integers(self) -> bool:
        """Whether some parameters are rounded to integers, or to a choice."""
        return any(isinstance(slot, slots.Integers | slots.Actions) for slot in self._slots)

    @property
    def must_harden(self) -> bool:
        """Whether all its choices were deterministic, so that the result should be too."""
        choices = [slot for slot in self._slots if isinstance(slot, AbstractChoices)]
        return bool(choices) and all(isinstance(slot, slots.Relaxed | slots.Actions) for slot in choices)

    def sharpened(self, parameters: Parameters) -> Parameters:
        """Make every choice its likeliest.

        Args:
            parameters: with any leading axes.

        Returns:
            The parameters of the greedy policies.
        """
        return [slot.sharpened(array) for slot, array in zip(self._slots, parameters, strict=True)]

    def build(self, parameters: Parameters, batch: tuple[int, ...], greedy: bool = False) -> AbstractPolicy:
        """Make policies.

        Args:
            parameters: arrays that start with the axes `batch`.
            batch: the batch shape.
            greedy: whether tables take their likeliest choices.

        Returns:
            The batch of policies.
        """
        filled = (slot.fill(array, greedy) for slot, array in zip(self._slots, parameters, strict=True))
        fixed, structure = jax.tree.flatten(slots.repeated(self._members, batch), is_shared)
        parts = [next(filled) if is_slot else part for part, is_slot in zip(fixed, self._is_slot, strict=True)]
        members = structure.unflatten(parts)
        if self._profile is None:
            return members[0]
        # Profile number i takes policy i of every player's class.
        index = jnp.arange(members[0].size, dtype=jnp.int32).reshape(*batch, 1).repeat(len(members), -1)
        classes = tuple(member.reshape(-1) for member in members)
        return replaced(slots.repeated(self._profile, batch), classes=Shared(classes), index=index)

    def _one_of(self, policies: AbstractPolicy, parameters: Parameters, place: Int[Numbers, ""]) -> AbstractPolicy:
        """One of the policies that these parameters made."""
        if self._profile is None:
            return map_batched(lambda array: indexed(array, place), policies)
        # A member of a batch of profiles would keep all the others' policies in its classes.
        return compiled(Form.build)(self, [indexed(array, place) for array in parameters], (), self.must_harden)


class _Place(NamedTuple):
    """What is known of a policy from where it stands."""

    faults: list[Fault]
    """Collects what is wrong with the starts."""
    available: Numbers | None = None
    """The choices that exist, for each row of a table or for all. `None` if they are unknown."""
    may_relax: bool = True
    """Whether a `Tabular` may stand in for a `Deterministic`. Users' own code might not take one."""

    def within(self, owner: AbstractPolicy, kind: type[AbstractPolicy]) -> "_Place":
        return self._replace(may_relax=self.may_relax and behaves_as(owner, kind))


def form_of(model: AbstractModel, policies: AbstractPolicy) -> Form:
    """The form that a batch of policies shares."""
    return raise_faults(*_form_and_faults(model, policies))


@compiled
def _form_and_faults(model: AbstractModel, policies: AbstractPolicy) -> tuple[Form, list[Fault]]:
    policies = policies.reshape(-1)
    place = _Place(faults=[])
    if isinstance(policies, Profile):
        members = _open_players(model, policies, place.within(policies, Profile))
        profile = _common(replaced(policies, classes=None, index=None), place)
    else:
        members = (_open(policies, place._replace(available=_available(model))),)
        profile = None
    parts, structure = jax.tree.flatten(members, lambda node: isinstance(node, AbstractSlot | Shared))
    is_slot = tuple(isinstance(part, AbstractSlot) for part in parts)
    found = list(itertools.compress(parts, is_slot))
    size = sum(slot.given[0].size for slot in found)
    if not size:
        raise TypeError("This policy has no parameters to search over. Pass them: Function(rule, parameters).")
    emptied = structure.unflatten(jnp.zeros(0) if isinstance(part, AbstractSlot) else part for part in parts)
    return Form(found, emptied, profile, is_slot, size), place.faults


def _open_players(model: AbstractModel, profiles: Profile, place: _Place) -> tuple[PyTree, ...]:
    members = profiles.members
    if model.tables() is None:
        available = [None] * len(members)
    else:
        game = game_of(model, "A search for a profile")
        game.check_profile(profiles)
        available = [game.player(seat).available for seat in range(game.num_players)]
    return tuple(_open(member, place._replace(available=own)) for member, own in zip(members, available, strict=True))


def _available(model: AbstractModel) -> Numbers | None:
    tables = model.tables()
    count = num_actions_of(model)
    if isinstance(count, tuple):
        raise TypeError("A game needs a policies.Profile, with a policy for each player.")
    if tables is None:
        return _all_of(count)
    return tables.available  # pyright: ignore[reportAttributeAccessIssue]


def _all_of(count: int | None) -> np.ndarray | None:
    return None if count is None else np.ones((1, count), bool)


# Each function below puts slots in a batch of one kind of policy. A built-in policy's fields are replaced in place,
# so that a subclass keeps its methods.


@functools.singledispatch
def _open(policy: AbstractPolicy, place: _Place) -> PyTree:
    """Every array of numbers is a parameter."""
    return _with_slots(policy, place)


def _with_slots(policy: AbstractPolicy, place: _Place, /, **fields: PyTree) -> PyTree:
    """The policy with these fields, and with slots in all its others."""

    def is_part(node: PyTree) -> bool:
        return node is not rest and isinstance(node, AbstractPolicy | Shared)

    def open_part(node: PyTree) -> PyTree:
        if isinstance(node, AbstractPolicy):
            return _open(node, _Place(place.faults, may_relax=False))
        return _open_array(node, place) if eqx.is_array(node) else node

    rest = replaced(policy, **dict.fromkeys(fields))
    return replaced(jax.tree.map(open_part, rest, is_leaf=is_part), **fields)


def _open_array(array: Array, place: _Place) -> AbstractSlot | Array:
    if jnp.issubdtype(array.dtype, jnp.integer):
        return slots.Integers(array)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return slots.Floats(array)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise TypeError("A search cannot vary complex parameters. Hold their real and imaginary parts instead.")
    return _common(array, place)


def _common(tree: PyTree, place: _Place) -> PyTree:
    """The one value that all the starts have in a part that is not searched."""
    message = "The starting policies differ in an array that is not searched, such as flags. Search each by itself."

    def first(array: Array) -> Array:
        if len(array) > 1 and not is_key(array):
            place.faults.append(find((array != array[0]).any(), message))
        return array[0]

    return map_batched(first, tree)


def _allowed(logits: Float[Array, "starts *rows choices"], place: _Place) -> Array:
    """The choices that exist and that some start makes. Deterministic tables rule none out, or they could not move."""
    allowed = jnp.isfinite(logits).any(0) | slots.is_certain(logits)
    if place.available is None:
        return allowed
    fits = all(size in (1, own) for size, own in zip(place.available.shape, logits.shape[-2:], strict=True))
    return allowed & place.available if fits else allowed  # The simulation names a mismatch.


@_open.register
def _open_softmax(policy: Softmax, place: _Place) -> PyTree:
    return _with_slots(policy, place, logits=slots.Logits(policy.logits, _allowed(policy.logits, place)))


@_open.register
def _open_tabular(policy: Tabular, place: _Place) -> PyTree:
    logits = jnp.log(policy.probabilities)
    return _with_slots(policy, place, rows=slots.Rows(logits, _allowed(logits, place)))


@_open.register
def _open_deterministic(policy: Deterministic, place: _Place) -> PyTree:
    if place.available is None:
        if place.may_relax:
            raise TypeError("Give the Simulator its num_actions, or start from a Softmax or a Tabular policy.")
        return _with_slots(policy, place)
    logits = slots.logits_of(policy.actions, place.available.shape[-1])
    message = f"The starting policy chooses {{value:.0f}}, but its choices run from 0 to {logits.shape[-1] - 1}."
    place.faults.append(find(~jnp.isfinite(logits).any(-1), message, policy.actions))
    allowed = _allowed(logits, place)
    if not place.within(policy, Deterministic).may_relax:
        return _with_slots(policy, place, actions=slots.Actions(logits, allowed))
    return slots.Relaxed(logits, allowed, like=map_batched(lambda array: array[0], policy))


@_open.register
def _open_mixture(policy: Mixture, place: _Place) -> PyTree:
    allowed = jnp.ones(policy.weights.shape[1:], bool)
    return _with_slots(policy, place, weights=slots.Weights(jnp.log(policy.weights), allowed))


@_open.register
def _open_stages(policy: NonStationary, place: _Place) -> PyTree:
    return _with_slots(policy, place, stages=_open(policy.stages, place.within(policy, NonStationary)))


@_open.register
def _open_controller(policy: Controller, place: _Place) -> PyTree:
    place = place.within(policy, Controller)
    actions = None if place.available is None else _all_of(place.available.shape[-1])
    output = _open(policy.output, place._replace(available=actions))
    if isinstance(policy.links, Shared):  # The wiring of a history stays as it is.
        return _with_slots(policy, place, output=output, start=_common(policy.start, place))
    links = _open(policy.links, place._replace(available=_possible_links(policy)))
    start = _open(policy.start, place._replace(available=_all_of(policy.num_nodes)))
    return _with_slots(policy, place, output=output, links=links, start=start)


def _possible_links(policy: Controller) -> np.ndarray:
    """A link may go to any node, except that the one for "nothing yet" stays in its own."""
    nodes = policy.num_nodes
    possible = np.ones((nodes, policy.remembered_actions, policy.num_observations + 1, nodes), bool)
    possible[:, :, -1] = np.eye(nodes, dtype=bool)[:, None]
    return possible.reshape(-1, nodes)


@_open.register(OneOf)
@_open.register(AlphaVectors)
def _refuse(policy: AbstractPolicy, place: _Place) -> PyTree:
    raise TypeError("A search needs a policy with parameters to vary, of one kind.")
