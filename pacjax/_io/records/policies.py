"""The records of policies."""

from collections.abc import Callable
from typing import Any

from jaxtyping import PyTree

from pacjax import domains
from pacjax._base.checks import Numbers
from pacjax._base.functions import Pure
from pacjax._explore.units import Centres, UnitPolicy
from pacjax._io.records.kind import Kind, direct, held, restored
from pacjax._models.pomdp import POMDP
from pacjax._sampling.distribution import Distribution
from pacjax._sampling.forms import Form
from pacjax.policies._belief import AlphaVectors
from pacjax.policies._combined import Mixture, NonStationary, OneOf
from pacjax.policies._controller import Controller
from pacjax.policies._functions import Categorical, Function, Recurrent
from pacjax.policies._interface import AbstractPolicy, Shared, batch_marker
from pacjax.policies._order import KeyOrder
from pacjax.policies._profile import Profile
from pacjax.policies._tables import Deterministic, Softmax, Tabular

FUNCTIONS = {"reorder_rule": domains.reorder_rule, "admission_rule": domains.admission_rule}
"""Functions that are saved by name."""


def _held_fields(function: Pure) -> dict[str, Any]:
    return {"function": function.value}


def _function_fields(policy: Function) -> dict[str, Any]:
    return {
        "function": policy.function,
        "parameters": policy.parameters,
        "batch_shape": policy.batch_shape,
        "noise": policy.noise,
        "labels": policy.labels,
        "order": policy.order.keys,
    }


def _function(
    function: Callable[..., Any],
    parameters: PyTree,
    batch_shape: tuple[int, ...],
    noise: Form | None,
    labels: tuple[str | None, ...] = (),
    order: tuple[str, ...] = (),
) -> Function:
    marker = batch_marker(batch_shape)
    return restored(
        Function,
        held=held(function),
        parameters=parameters,
        marker=marker,
        noise=noise,
        labels=labels,
        order=KeyOrder(order),
    )


def _recurrent_fields(policy: Recurrent) -> dict[str, Any]:
    return {"cell": policy.cell, "memory": policy.memory.value, "logits": policy.logits}


def _recurrent(cell: Function, memory: PyTree, logits: bool) -> Recurrent:
    return restored(Recurrent, cell=cell, memory=Shared(memory), logits=logits)


def _mixture_fields(policy: Mixture) -> dict[str, Any]:
    return {"base": policy.base.value, "weights": policy.weights, "num_actions": policy.num_actions}


def _mixture(base: AbstractPolicy, weights: Numbers, num_actions: int | None) -> Mixture:
    return restored(Mixture, base=Shared(base), weights=weights, num_actions=num_actions)


def _one_of_fields(policy: OneOf) -> dict[str, Any]:
    return {"options": policy.options.value, "index": policy.index}


def _one_of(options: tuple[AbstractPolicy, ...], index: Numbers) -> OneOf:
    return restored(OneOf, options=Shared(options), index=index)


def _profile_fields(policy: Profile) -> dict[str, Any]:
    return {"classes": policy.classes.value, "index": policy.index}


def _profile(classes: tuple[AbstractPolicy, ...], index: Numbers) -> Profile:
    return restored(Profile, classes=Shared(classes), index=index)


def _vectors_fields(policy: AlphaVectors) -> dict[str, Any]:
    return {"model": policy.model.value, "vectors": policy.vectors, "actions": policy.actions}


def _vectors(model: POMDP, vectors: Numbers, actions: Numbers) -> AlphaVectors:
    return restored(AlphaVectors, model=Shared(model), vectors=vectors, actions=actions)


def _centres_fields(centres: Centres) -> dict[str, Any]:
    return {
        "states": centres.states,
        "actions": centres.actions,
        "count": centres.count,
        "radius": centres.radius,
        "distance": centres.distance.value.value,
        "num_actions": centres.num_actions,
    }


def _centres(
    states: PyTree, actions: Numbers, count: Numbers, radius: Numbers, distance: Callable[..., Any], num_actions: int
) -> Centres:
    return restored(
        Centres,
        states=states,
        actions=actions,
        count=count,
        radius=radius,
        distance=Shared(held(distance)),
        num_actions=num_actions,
    )


KINDS = (
    # The thresholds are stored, since they hold digits that rounded probabilities have lost.
    direct("distribution", Distribution, "probability thresholds"),
    direct("shared", Shared, "value"),
    direct("tabular", Tabular, "rows"),
    direct("deterministic", Deterministic, "actions"),
    direct("softmax", Softmax, "logits"),
    direct("categorical", Categorical, "logits"),
    direct("stages", NonStationary, "stages"),
    direct("controller", Controller, "output links start num_observations remembered_actions"),
    direct("unit policy", UnitPolicy, "centres bonus values q_max"),
    Kind("held function", Pure, _held_fields, held),
    Kind("function", Function, _function_fields, _function, version=2),
    Kind("recurrent", Recurrent, _recurrent_fields, _recurrent),
    Kind("mixture", Mixture, _mixture_fields, _mixture),
    Kind("one of", OneOf, _one_of_fields, _one_of),
    Kind("profile", Profile, _profile_fields, _profile),
    Kind("alpha vectors", AlphaVectors, _vectors_fields, _vectors),
    Kind("centres", Centres, _centres_fields, _centres),
)
