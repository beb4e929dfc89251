"""Policies on histories of observations, as controllers."""

import numpy as np

from pacjax._base.checks import ArrayInput, as_array, as_count
from pacjax.policies._controller import Controller, as_table, holds_probabilities, with_shared_links
from pacjax.policies._tables import num_rows


def history_window(table: ArrayInput, length: int) -> Controller:
    """Act on the last `length` observations.

    Args:
        table: actions of shape `(..., O + 1, ..., O + 1)`, with the oldest observation's axis first, or probabilities
            with a further axis of A. Index O stands for the time before the first observation.
        length: the number of observations in the window.

    Returns:
        A controller with a node for each window. Further leading axes of the table are a batch.

    Raises:
        ValueError: if the table lacks `length` axes of one size.

    Examples:
        Listen until the last two sounds agree, then open the other door.

        >>> table = np.zeros((3, 3), int)
        >>> table[0, 0], table[1, 1] = 2, 1
        >>> pj.policies.history_window(table, 2).num_nodes
        9
    """
    table = as_array("table", table)
    length = as_count("length", length)
    end = table.ndim - 1 if holds_probabilities(table) else table.ndim
    window = table.shape[max(0, end - length) : end]
    if len(window) < length or len(set(window)) != 1 or window[0] < 2:
        raise ValueError(f"A window of {length} needs that many axes of size O + 1; the table has shape {table.shape}.")

    # A node is a window read as a number in this base. An observation shifts its digits, and the oldest drops out.
    base = window[0]
    nodes = base**length
    links = (np.arange(nodes)[:, None, None] * base + np.arange(base)) % nodes
    output = as_table("table", table.reshape(*table.shape[: end - length], nodes, *table.shape[end:]))
    return with_shared_links(output, links, start=nodes - 1)


def history_tree(table: ArrayInput, num_observations: int, *, num_actions: int | None = None) -> Controller:
    """Act on the whole history, up to the depth of a tree, and then repeat the last node's choice.

    The nodes are in breadth-first order: the empty history, then those of one observation, and so on. Node n's
    child for observation o is `n * O + o + 1`. With `num_actions` the child after action a is
    `n * A * O + a * O + o + 1`.

    Args:
        table: for the nodes, actions of shape `(..., N)` or probabilities `(..., N, A)`. Leading axes are a batch.
        num_observations: O.
        num_actions: A, if the history is to include the actions.

    Returns:
        A controller with these nodes.

    Raises:
        ValueError: if no full tree has N nodes.

    Examples:
        Listen, then open the door opposite the sound.

        >>> tree = pj.policies.history_tree([0, 2, 1], num_observations=2)
        >>> print(f"{pj.exact_value(pj.domains.tiger(), tree, horizon=2):.3f}")
        -7.175
    """
    output = as_table("table", table)
    observations = as_count("num_observations", num_observations)
    remembered_actions = 1 if num_actions is None else as_count("num_actions", num_actions)
    branches = remembered_actions * observations
    nodes = num_rows(output)
    _check_full(nodes, branches)

    node = np.arange(nodes)[:, None, None]
    branch = np.arange(branches).reshape(remembered_actions, observations)
    child = node * branches + branch + 1
    # A leaf stays where it is, and so does any node while nothing has been observed.
    observed = np.where(child < nodes, child, node)
    nothing_yet = np.broadcast_to(node, (nodes, remembered_actions, 1))
    return with_shared_links(output, np.concatenate([observed, nothing_yet], -1), start=0)


def _check_full(nodes: int, branches: int) -> None:
    smaller = 0
    full = 1
    while full < nodes:
        smaller = full
        full = full * branches + 1
    if full != nodes:
        raise ValueError(f"A full tree with {branches} branches has {smaller} or {full} nodes, not {nodes}.")
