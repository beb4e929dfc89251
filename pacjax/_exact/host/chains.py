"""A group of policies' chains as one sparse chain, in which the policy varies slowest."""

import functools

import numpy as np
from jaxtyping import Float
from scipy import sparse

from pacjax._base.checks import Numbers
from pacjax._exact.chain import AbstractChain, PolicyChain
from pacjax._exact.host.process import Outcomes, Process, StateFloats
from pacjax._exact.host.tables import in_full
from pacjax._exact.product import ProductChain

Columns = Float[np.ndarray, "N P"]


def stacked(chain: AbstractChain) -> Process:
    """The chains side by side. Their arrays must be NumPy's."""
    size, count = chain.reward.shape
    moves, ending = _steps(chain)
    # Each policy's rows lead to its own copy of the states.
    offsets = size * np.arange(count, dtype=moves.indices.dtype)
    targets = moves.indices + offsets.repeat(np.diff(moves.indptr[::size]))
    moves = sparse.csr_array((moves.data, targets, moves.indptr), (size * count,) * 2)
    reward = as_vector(chain.reward)
    outcomes = Outcomes(moves, ending, reward, np.abs(reward)).discounted(*in_full(chain.discount))
    return Process.of(np.arange(size * count), np.zeros(size * count, int), outcomes)


def as_vector(columns: Float[Numbers, "N P"]) -> np.ndarray:
    """A number for each state of the stacked chain."""
    return np.asarray(columns, np.float64).T.ravel()


def as_columns(vector: StateFloats, like: Columns) -> Columns:
    """The inverse of `as_vector`."""
    with np.errstate(over="ignore"):
        return vector.reshape(like.shape[::-1]).T.astype(like.dtype)


@functools.singledispatch
def _steps(chain: AbstractChain) -> tuple[sparse.csr_array, np.ndarray]:
    """For each policy and state in turn, the chances of going on to each state, and that of ending."""
    raise NotImplementedError


@_steps.register(PolicyChain)
def _(chain: PolicyChain) -> tuple[sparse.csr_array, np.ndarray]:
    states, actions, count = chain.probabilities.shape
    rows = np.arange(states * actions).reshape(states, actions)
    choices = _rows_of(np.tile(rows, (count, 1)), chain.probabilities.transpose(2, 0, 1), states * actions)
    outcomes = Outcomes.of_mdp(chain.mdp)
    return choices @ outcomes.moves, choices @ outcomes.ending


@_steps.register(ProductChain)
def _(chain: ProductChain) -> tuple[sparse.csr_array, np.ndarray]:
    nodes, actions, count = chain.machines.output.shape
    states = chain.mdp.num_states
    outcomes = Outcomes.of_mdp(chain.mdp)
    # From a state, a node and an action, to the next state with the same node and action.
    by_action = outcomes.moves.tocoo()
    state, action = np.divmod(by_action.row[:, None], actions)
    heard = max(len(chain.sensor.signal), chain.machines.remembered_actions)
    node = np.arange(nodes)[None]
    places = (
        (state * nodes + node).ravel(),
        ((action % heard * states + by_action.col[:, None]) * nodes + node).ravel(),
    )

    blocks = []
    for policy in range(count):
        output = chain.machines.output[..., policy].astype(np.float64)
        output /= output.sum(-1, keepdims=True)
        chances = by_action.data[:, None] * output[node, action]
        moves = sparse.csr_array((chances.ravel(), places), (states * nodes, heard * states * nodes))
        blocks.append(moves @ _arrivals(chain, policy, heard))
    ending = np.einsum("sa,nap->psn", outcomes.ending.reshape(states, actions), chain.machines.output)
    return sparse.csr_array(sparse.vstack(blocks)), ending.ravel()


def _arrivals(chain: ProductChain, policy: int, heard: int) -> sparse.csr_array:
    """From an action, the state that it led to and a node, to that state and the node after its observation."""
    machines = chain.machines
    states = chain.mdp.num_states
    nodes = machines.num_nodes
    shape = (heard, *chain.sensor.signal.shape[1:])
    signal = np.broadcast_to(chain.sensor.signal, shape)
    chance = np.broadcast_to(chain.sensor.chances.probability, shape)[:, :, None]
    action = np.arange(heard)[:, None, None] % machines.remembered_actions
    # The axes are (heard, S, nodes, C), and then the next node if it is drawn.
    links = np.moveaxis(np.asarray(machines.links)[..., policy][:, action, signal], 0, 2)
    if machines.draws_links:
        chance = np.einsum("asnc,asncm->asnm", chance.astype(np.float64), links)
        links = np.arange(nodes)
    targets, chance = np.broadcast_arrays(nodes * np.arange(states)[:, None, None] + links, chance)
    return _rows_of(targets, chance, states * nodes)


def _rows_of(columns: np.ndarray, chances: Numbers, size: int) -> sparse.csr_array:
    """A matrix from arrays whose last axis runs over a row's entries. Its rows are made to sum to 1."""
    width = columns.shape[-1]
    entries = np.array(chances, np.float64, order="C").reshape(-1, width)
    entries /= (entries @ np.ones(width))[:, None]
    starts = np.arange(0, entries.size + 1, width)
    matrix = sparse.csr_array((entries.ravel(), columns.flatten(), starts), (len(entries), size))
    matrix.eliminate_zeros()
    return matrix
