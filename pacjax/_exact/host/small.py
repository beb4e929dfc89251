"""Problems so small that NumPy has solved them long before a program could be compiled.

Float64 leaves digits to spare here, so the plain methods are accurate for each state.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pacjax._base.checks import real_dtype
from pacjax._exact.chain import DENSE_UP_TO
from pacjax._exact.finite import Span
from pacjax._exact.host.failures import UnconvergedError, unconverged
from pacjax._exact.host.tables import Tables, in_full
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective

Values = Float[np.ndarray, "S P"]
"""A column for each policy."""
ActionValues = Float[np.ndarray, "S A"]
Probabilities = Float[np.ndarray, "P S A"]

_MOST_LOOKUPS = 2**22
_LOOKUPS_A_STEP = 4096
"""What NumPy's own overhead is worth."""
_MOST_PRODUCTS = 2**24
_SWEEPS = 8
_NOISE = 2.0**-47


def suits(mdp: MDP, discount: Discount, span: Span | None, policies: int = 1) -> bool:
    """Whether the problem takes a few milliseconds here, and keeps its digits."""
    if mdp.wide is not None:
        return False
    if span is not None:
        return span.steps * (policies * mdp.successor.size + _LOOKUPS_A_STEP) <= _MOST_LOOKUPS
    states = mdp.num_states
    # An inverse loses as many digits as 1 / (1 - discount) has.
    keeps_digits = in_full(discount)[1] >= (1e-3 if real_dtype() == np.float64 else 1e-8)
    products = states**2 * (policies * (states + mdp.num_actions) + 16 * mdp.num_actions)
    return keeps_digits and states <= DENSE_UP_TO and products <= _MOST_PRODUCTS


class Small(NamedTuple):
    """An MDP with its discount."""

    targets: Int[np.ndarray, "S A B"]
    weights: Float[np.ndarray, "S A B"]
    """The chance of going on to each target, discounted."""
    reward: ActionValues

    @classmethod
    def of(cls, mdp: MDP, discount: Discount) -> "Small":
        """From a model whose arrays are NumPy's."""
        tables = Tables.of_mdp(mdp)
        shape = mdp.successor.shape
        weights = in_full(discount)[0] * tables.chances.reshape(shape)
        return cls(tables.targets.reshape(shape).astype(np.intp), weights, tables.reward.reshape(shape[:2]))

    @classmethod
    def to_maximise(cls, mdp: MDP, objective: AbstractObjective) -> "Small":
        """The same with rewards of which more is better, and `-inf` for masked actions."""
        problem = cls.of(mdp, objective.discount)
        return problem._replace(reward=np.where(mdp.available, objective.sign * problem.reward, -np.inf))

    def ahead(self, values: Values) -> Float[np.ndarray, "S A P"]:
        """The discounted expectation of each column after each action."""
        return np.einsum("sab,sabp->sap", self.weights, values.take(self.targets, 0))

    def matrix(self) -> Float[np.ndarray, "S A S"]:
        """`ahead` as a dense array."""
        states, actions, _ = self.targets.shape
        places = states * np.arange(states * actions).reshape(states, actions, 1) + self.targets
        return np.bincount(places.ravel(), self.weights.ravel(), states**2 * actions).reshape(states, actions, states)

    def values(self, policies: Probabilities, span: Span | None, terminal: np.ndarray | None) -> Values:
        """The policies' values."""
        by_state = policies.swapaxes(0, 1).astype(np.float64)
        by_state /= by_state.sum(-1, keepdims=True)
        reward = np.einsum("spa,sa->sp", by_state, self.reward)
        if span is None:
            return _totals((by_state @ self.matrix()).swapaxes(0, 1), reward.T).T
        values = np.zeros_like(reward) if terminal is None else np.broadcast_to(terminal[:, None], reward.shape)
        for t in reversed(range(span.steps)):
            values = (t >= span.first_paid) * reward + np.einsum("spa,sap->sp", by_state, self.ahead(values))
        return values / span.divisor

    def best_endless(self, max_iterations: int) -> tuple[Int[np.ndarray, " S"], ActionValues]:
        """The best actions and the optimal action values, by policy iteration."""
        matrix = self.matrix()
        states = np.arange(len(matrix))
        by_row = matrix.reshape(-1, len(states))

        def ahead(values: np.ndarray) -> ActionValues:
            return (by_row @ values).reshape(self.reward.shape)

        q = self.reward
        seen = set()
        for _ in range(max_iterations):
            for _ in range(_SWEEPS):  # They carry news further than one greedy step does.
                q = self.reward + ahead(q.max(-1))
            actions = q.argmax(-1)
            values = _totals(matrix[states, actions][None], self.reward[states, actions][None])[0]
            q = self.reward + ahead(values)
            noise = _NOISE * (ahead(np.abs(values)) + np.abs(values)[:, None])
            # Only rounding among tied actions can bring a policy back.
            if (q - noise <= q[states, actions, None]).all() or actions.tobytes() in seen:
                return actions, q
            seen.add(actions.tobytes())
        raise UnconvergedError(unconverged(max_iterations))

    def best_in_span(self, span: Span, terminal: np.ndarray | None) -> tuple[Int[np.ndarray, "steps S"], ActionValues]:
        """The best actions of each step, and the optimal action values of the first."""
        states = np.arange(len(self.reward))
        unpaid = np.where(self.reward == -np.inf, -np.inf, 0)
        actions = np.empty((span.steps, len(states)), np.int32)
        values = np.zeros(len(states)) if terminal is None else terminal
        q = unpaid
        for t in reversed(range(span.steps)):
            q = (self.reward if t >= span.first_paid else unpaid) + self.ahead(values[:, None])[..., 0]
            actions[t] = q.argmax(-1)
            values = q[states, actions[t]]
        return actions, q / span.divisor


def _totals(moves: Float[np.ndarray, "P S S"], reward: Float[np.ndarray, "P S"]) -> Float[np.ndarray, "P S"]:
    """The discounted sums of the rewards of some chains."""
    # On the transpose LAPACK exchanges no rows. So it subtracts only in pivots, and small entries keep their digits.
    visits = np.linalg.inv(np.eye(moves.shape[-1]) - moves.swapaxes(1, 2))
    return (reward[:, None] @ visits)[:, 0]
