"""Read the solutions that pomdp-solve and SARSOP write."""

import re
from pathlib import Path
from xml.parsers import expat

import numpy as np

from pacjax._exact.value import exact_value
from pacjax._io.statements import FormatError, error_at, is_whole, number, quoted, read_lines, whole
from pacjax._models.pomdp import POMDP
from pacjax.policies._belief import AlphaVectors
from pacjax.policies._controller import Controller

_NO_LINK = "-", "X", "x", "-2"
_AGREEMENT = 1e-4
Vectors = tuple[list[list[float]], list[int]]


def read(path: Path, model: POMDP, start: int | None) -> Controller | AlphaVectors:
    if not isinstance(model, POMDP):
        raise TypeError(f"Solvers' policy files are for POMDPs, but the model is a {type(model).__name__}.")
    suffix = path.suffix.lower()
    if suffix == ".pg":
        return _graph(path, model, start)
    if suffix == ".alpha":
        return _as_policy(path, model, _alpha(path, model))
    if suffix not in (".policy", ".xml"):
        raise ValueError(f"Cannot tell the format of {path}: expected .npz, .pg, .alpha, .policy or .xml.")
    if model.cost:
        raise ValueError(f"SARSOP ignores 'values: cost', so {path} maximises the cost. Solve the model with rewards.")
    text = "\n".join(read_lines(path))
    return _as_policy(path, model, _planes(path, text, model) if text.lstrip().startswith("{") else _xml(path, model))


def _as_policy(path: Path, model: POMDP, vectors: Vectors) -> AlphaVectors:
    if not vectors[0]:
        raise error_at(path, 1, "the file holds no vectors.")
    return AlphaVectors(model, *vectors)


def _index(path: Path, line: int, token: str, count: int, kind: str) -> int:
    if not is_whole(token) or whole(token) >= count:
        raise error_at(path, line, f"expected {kind} from 0 to {count - 1}, but found {quoted(token)}.")
    return whole(token)


def _vector(path: Path, line: int, tokens: list[str], model: POMDP) -> list[float]:
    if len(tokens) != model.num_states:
        raise error_at(path, line, f"a vector has {len(tokens)} numbers, but the model has {model.num_states} states.")
    return [number(path, line, token) for token in tokens]


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    return [(line, text.split()) for line, text in enumerate(read_lines(path), 1) if text.strip()]


def _alpha(path: Path, model: POMDP) -> Vectors:
    """Each record is an action and a number for each state. A short vector ends at a line like an action's."""
    records: list[tuple[int, list[str]]] = []
    for line, tokens in _rows(path):
        have = len(records[-1][1]) - 1 if records else model.num_states
        like_action = len(tokens) == 1 and is_whole(tokens[0]) and have > 0
        if have >= model.num_states or like_action:
            records.append((line, tokens))
        else:
            records[-1][1].extend(tokens)
    actions = [_index(path, line, tokens[0], model.num_actions, "an action") for line, tokens in records]
    return [_vector(path, line, tokens[1:], model) for line, tokens in records], actions


def _graph(path: Path, model: POMDP, start: int | None) -> Controller:
    rows = _rows(path)
    if not rows:
        raise error_at(path, 1, "the file holds no nodes.")
    actions, links = np.full(len(rows), -1), np.zeros((len(rows), model.num_observations), int)
    for line, tokens in rows:
        if len(tokens) != model.num_observations + 2:
            cause = (
                f"expected a node, an action and {model.num_observations} successors, but found {len(tokens)} entries."
            )
            raise error_at(path, line, cause)
        node = _index(path, line, tokens[0], len(rows), "a node")
        if actions[node] >= 0:
            raise error_at(path, line, f"node {node} is listed twice.")
        actions[node] = _index(path, line, tokens[1], model.num_actions, "an action")
        links[node] = [node if x in _NO_LINK else _index(path, line, x, len(rows), "a node") for x in tokens[2:]]
    if start is not None:
        return Controller(actions, links, start)

    beside = [
        other for other in sorted(path.parent.iterdir()) if (other.stem, other.suffix.lower()) == (path.stem, ".alpha")
    ]
    if not beside:
        raise FormatError(f"{path} stores no start node, and {path.stem}.alpha is not beside it. Pass start=.")
    vectors, vector_actions = _alpha(beside[0], model)
    if vector_actions != actions.tolist():
        raise FormatError(f"{path} and {beside[0]} do not list the same nodes and actions.")
    remedy = f"Load {beside[0].name} to act on its vectors, or pass start= to run the graph as it stands."
    if model.discount == 1:
        raise FormatError(f"With a discount of 1, {path} is one stage of a solution and not a controller. {remedy}")
    claims = np.array(vectors) @ np.asarray(model.mdp.initial_probability, float)
    graph = Controller(actions, links, claims.argmax())
    claimed, value = model.sign * claims.max(), float(exact_value(model, graph, progress=False))
    if abs(value - claimed) > _AGREEMENT * np.abs(vectors[claims.argmax()]).max() + 1e-9:
        raise FormatError(
            f"{path} has not converged, or belongs to another model: the graph's value is {value:.7g}, but its "
            f"vectors claim {claimed:.7g}. {remedy}"
        )
    return graph


def _xml(path: Path, model: POMDP) -> Vectors:
    vectors, actions, declared = [], [], []
    text: list[str] = []
    parser = expat.ParserCreate()

    def fault(cause: str) -> FormatError:
        return error_at(path, parser.CurrentLineNumber, cause)

    def begin(tag: str, attributes: dict[str, str]) -> None:
        text.clear()
        if tag == "AlphaVector":
            if attributes.get("numObsValue", "1") != "1":
                raise fault("the policy is for a factored model with observed state variables.")
            if attributes.get("vectorLength", str(model.num_states)) != str(model.num_states):
                raise fault(f"the vectors are not for a model of {model.num_states} states.")
            declared.append(attributes.get("numVectors", ""))
        elif tag in ("Vector", "SparseVector"):
            line = parser.CurrentLineNumber
            actions.append(_index(path, line, attributes.get("action", ""), model.num_actions, "an action"))
            vectors.append([0.0] * model.num_states)

    def end(tag: str) -> None:
        tokens, line = "".join(text).split(), parser.CurrentLineNumber
        if tag == "Vector":
            vectors[-1] = _vector(path, line, tokens, model)
        elif tag == "Entry":
            if len(tokens) != 2 or not vectors:
                raise fault("an Entry of a SparseVector must hold a state and a value.")
            vectors[-1][_index(path, line, tokens[0], model.num_states, "a state")] = number(path, line, tokens[1])
        elif tag == "AlphaVector" and declared[-1] not in ("", str(len(vectors))):
            raise fault(f"numVectors is {quoted(declared[-1])}, but there are {len(vectors)}.")

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = begin, end, text.append
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        raise error_at(path, error.lineno, f"{expat.ErrorString(error.code)}.") from None
    return vectors, actions


def _planes(path: Path, text: str, model: POMDP) -> Vectors:
    """The layout of early SARSOP releases, in which each plane must cover every state."""
    vectors, actions, line, previous = [], [], 1, 0
    for plane in re.finditer(r"action\s*=>\s*([^\s,]+),([^\[\]{}]*)\[([^\[\]]*)\]", text):
        line, previous = line + text.count("\n", previous, plane.start()), plane.start()
        tokens = plane[3].replace(",", " ").split()
        if re.search(r"val\s*=>\s*[1-9]", plane[2]) or tokens[::2] != [str(s) for s in range(model.num_states)]:
            raise error_at(path, line, f"a plane must list each of the model's {model.num_states} states in order.")
        actions.append(_index(path, line, plane[1], model.num_actions, "an action"))
        vectors.append(_vector(path, line, tokens[1::2], model))
    declared = re.search(r"numPlanes\s*=>\s*(\d+)", text)
    if declared and whole(declared[1]) != len(vectors):
        raise error_at(path, line, f"numPlanes is {quoted(declared[1])}, but there are {len(vectors)}.")
    return vectors, actions
