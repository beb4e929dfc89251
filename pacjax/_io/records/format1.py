"""The migration of format 1, which spelled out the classes of the first release, to records.

It works on plain data, and writes version 1 of every kind, so no change to a class concerns it.

Format 1 kept a part that it did not know, such as the user's own module, as a name and a flat list of arrays. Only
`like` can tell what each array is, so the migration takes the record of `like` and puts the arrays into it.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from pacjax._io.records.plain import Mismatch, Plain, Record, check_name, check_shapes, layout_of, missing_code

_KINDS = {
    "AlphaVectors": "alpha vectors",
    "Categorical": "categorical",
    "Certificate": "certificate",
    "Controller": "controller",
    "Deterministic": "deterministic",
    "Distribution": "distribution",
    "ErrorCurve": "error curve",
    "Evaluation": "evaluation",
    "Exploration": "exploration",
    "Function": "function",
    "Identification": "identification",
    "MDP": "mdp",
    "Mixture": "mixture",
    "NashCertificate": "nash certificate",
    "NonStationary": "stages",
    "OneOf": "one of",
    "POMDP": "pomdp",
    "Premises": "premises",
    "Profile": "profile",
    "Random": "random reward",
    "Recurrent": "recurrent",
    "SearchResult": "search result",
    "Selection": "selection",
    "Sensor": "sensor",
    "Shared": "shared",
    "Softmax": "softmax",
    "Solution": "solution",
    "Tabular": "tabular",
    "Trajectories": "trajectories",
    "UnitPolicy": "unit policy",
}
"""The kind of record for each class. A field keeps its name, except as `_record` says."""

_NAMED_TUPLES = {
    "Hidden": ("hidden state", ("state", "observation")),
    "ObservedRewards": ("observed rewards", ("row", "table")),
}

_SHARED_FIELD = {
    "alpha vectors": "model",
    "mixture": "base",
    "one of": "options",
    "profile": "classes",
    "recurrent": "memory",
}
"""These fields were always wrapped in a `Shared`, so a record holds what was inside."""

_ARRAY_ORDER = {
    "alpha vectors": ("model", "vectors", "actions"),
    "average": ("mixing",),
    "average reward": ("model", "average"),
    "categorical": ("logits",),
    "centres": ("states", "actions", "count", "radius"),
    "controller": ("output", "links", "start"),
    "deterministic": ("actions",),
    "dict": ("values",),
    "discounted": ("discount",),
    "distribution": ("probability", "thresholds"),
    "exploration": ("unit_policy",),
    "function": ("function", "parameters"),
    "game": ("joint", "payoffs"),
    "held function": ("function",),
    "hidden state": ("state", "observation"),
    "identification": ("policy",),
    "induced chain": ("mdp", "order"),
    "list": ("items",),
    "mdp": ("successor", "moves", "rewards", "mask", "initial", "objective", "wide"),
    "mixture": ("base", "weights"),
    "nash certificate": ("policy",),
    "observed rewards": ("row", "table"),
    "one of": ("options", "index"),
    "own": ("parts",),
    "pomdp": ("mdp", "sensor", "observed_rewards"),
    "profile": ("classes", "index"),
    "random reward": ("quantile", "parameters", "mean", "std", "bounds"),
    "recurrent": ("cell", "memory"),
    "reward bounds": ("reward_range", "reward_std", "return_range"),
    "search result": ("policy",),
    "selection": ("policy",),
    "sensor": ("signal", "chances"),
    "shared": ("value",),
    "simulator": ("init", "step", "observe", "parameters", "objective", "bounds"),
    "softmax": ("logits",),
    "stages": ("stages",),
    "tabular": ("rows",),
    "time-limited": ("discount",),
    "trajectories": ("states", "observations", "actions"),
    "unit policy": ("centres", "bonus", "values", "q_max"),
    "wide rows": ("row", "successor", "moves", "rewards"),
}
"""The order in which format 1 visited a kind's fields. For a result, only those that can hold a foreign part."""

_FOREIGN_KINDS = {
    "average reward": "AverageReward",
    "centres": "Centres",
    "game": "MarkovGame",
    "induced chain": "InducedChain",
    "simulator": "Simulator",
    "wide rows": "WideRows",
}
"""Kinds that format 1 did not know, and the names that it gave them."""

_RULES = ("reorder_rule", "admission_rule")
"""The only functions that format 1 knew."""


def migrate(arrays: Mapping[str, np.ndarray], like: Plain) -> Plain:
    """The record of a format-1 archive. `like` is the record of what the user passed as `like`."""
    templates = _foreign_parts(like)

    def convert(node: Any) -> Plain:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return _array(node, arrays[node["array"]])
        if "sequence" in node:
            return _sequence(node["sequence"], tuple(map(convert, node["items"])))
        if "dict" in node:
            keys = tuple(key for key, _ in node["dict"])
            values = tuple(convert(value) for _, value in node["dict"])
            return Record("dict", {"keys": keys, "values": values})
        if "rule" in node:
            return Record("built-in function", {"name": node["rule"]})
        if "foreign" in node:
            return _foreign(node["foreign"], list(map(convert, node["leaves"])), next(templates, None))
        return _record(_KINDS[node["class"]], {name: convert(field) for name, field in node["fields"].items()})

    return convert(layout_of(arrays))


def kind_of(arrays: Mapping[str, np.ndarray]) -> str:
    """The kind of the record that `migrate` gives."""
    return _KINDS.get(layout_of(arrays).get("class"), "own")


def _array(node: dict[str, str], array: np.ndarray) -> Plain:
    if "key" in node:
        return Record("key", {"data": array, "generator": node["key"]})
    if "dtype" in node:
        return Record("narrow array", {"data": array, "dtype": node["dtype"]})
    return array


def _sequence(name: str, items: tuple[Plain, ...]) -> Plain:
    if name == "tuple":
        return items
    if name == "list":
        return Record("list", {"items": items})
    kind, names = _NAMED_TUPLES[name]
    return Record(kind, dict(zip(names, items, strict=True)))


def _record(kind: str, fields: dict[str, Any]) -> Record:
    if kind in _SHARED_FIELD:
        name = _SHARED_FIELD[kind]
        fields[name] = fields[name].fields["value"]
    if kind == "function":
        fields["function"] = fields.pop("held")
        fields["batch_shape"] = fields.pop("marker").shape[:-1]
    if kind == "mdp":
        objective = {"discount": _discount(fields.pop("discount")), "cost": fields.pop("minimises")}
        fields["objective"] = Record("discounted", objective)
    if kind == "random reward":
        fields["std"] = _std(fields.pop("variance"))
    if kind == "pomdp":
        del fields["arrival"]  # It follows from the rest.
    return Record(kind, fields)


def _discount(value: np.ndarray) -> Record:
    return Record("discount", {"value": value, "residue": np.zeros_like(value)})


def _std(variance: np.ndarray | None) -> np.ndarray | None:
    return None if variance is None else np.asarray(np.sqrt(variance))


def _foreign_parts(value: Plain) -> Iterator[Record]:
    """The parts that format 1 would have called foreign, in its order."""
    if isinstance(value, tuple):
        for item in value:
            yield from _foreign_parts(item)
    elif isinstance(value, Record):
        if _foreign_name(value) is not None:
            yield value
            return
        for name in _ARRAY_ORDER.get(value.kind, ()):
            yield from _foreign_parts(value.fields[name])


def _foreign_name(record: Record) -> str | None:
    if record.kind == "own" or (record.kind == "built-in function" and record.fields["name"] not in _RULES):
        return record.fields["name"]
    return _FOREIGN_KINDS.get(record.kind)


def _foreign(name: str, leaves: list[Plain], template: Record | None) -> Plain:
    """`template` with these arrays in place of its own."""
    if template is None:
        raise missing_code(name)
    check_name(name, str(_foreign_name(template)))
    remaining = iter(leaves)
    like_shapes = []

    def take(shape: tuple[int, ...]) -> Plain:
        like_shapes.append(shape)
        leaf = next(remaining, None)
        if leaf is None:
            raise Mismatch(f"has a {name} with arrays {list(map(_shape, leaves))}; like has one with more.")
        return leaf

    filled = _filled(template, take)
    check_shapes(name, list(map(_shape, leaves)), like_shapes)
    return filled


def _filled(value: Plain, take: Callable[[tuple[int, ...]], Any]) -> Plain:
    """`value` with each array replaced by `take(its shape)`, in the order of format 1."""
    if _is_array(value):
        return take(_shape(value))
    if isinstance(value, tuple):
        return tuple(_filled(item, take) for item in value)
    if not isinstance(value, Record):
        return value
    if value.kind == "discount":
        return _discount(take(()))

    fields = dict(value.fields)
    for name in _ARRAY_ORDER.get(value.kind, ()):
        fields[name] = _filled(fields[name], take)
    if value.kind == "random reward":
        fields["std"] = _std(fields["std"])
    # Two classes ended with an array that their records do not hold.
    if value.kind == "function":
        fields["batch_shape"] = take((0,)).shape[:-1]
    if value.kind == "pomdp" and _had_arrivals(fields["sensor"]):
        take(())
    return dataclasses.replace(value, fields=fields)


def _had_arrivals(sensor: Record) -> bool:
    *_, states, signals = sensor.fields["signal"].shape
    return signals == 1 and sensor.fields["num_observations"] << states.bit_length() < 2**31


def _is_array(value: Plain) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, Record) and value.kind in ("key", "narrow array"))


def _shape(array: Any) -> tuple[int, ...]:
    return array.shape if isinstance(array, np.ndarray) else array.fields["data"].shape
