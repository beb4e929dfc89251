"""pymdptoolbox and QuantEcon on models with no discount. Each gets its tables ready-made, and returns the call to time.

Both stop when a sweep changes the values by a span of less than 1e-6 of the answer, and prove no bound on a total.
"""

import contextlib
import io
from collections.abc import Callable
from unittest import mock

import numpy as np
import pacjax as pj
from scipy import sparse

Call = Callable[[], float]
ALMOST_ONE = 1 - 1e-10


def tables(model: pj.MDP) -> tuple[sparse.csr_matrix, np.ndarray]:
    """A row for each state and action, and rewards to maximise. If episodes end, a last state absorbs them."""
    states, actions = model.num_states, model.num_actions
    chances = np.array(model.probability, float)
    chances /= chances.sum(-1, keepdims=True)
    later = np.where(model.terminal, states, model.next_state).ravel()
    row = np.arange(states * actions).repeat(chances.shape[-1])
    moves = sparse.csr_matrix((chances.ravel(), (row, later)), (states * actions, states + model.terminates))
    moves.eliminate_zeros()
    rewards = model.sign * np.asarray(model.expected_reward, float)
    if not model.terminates:
        return moves, rewards
    absorbing = sparse.csr_matrix((np.ones(actions), (np.arange(actions), np.full(actions, states))))
    return sparse.vstack([moves, absorbing], "csr"), np.vstack([rewards, np.zeros(actions)])


def toolbox(model: pj.MDP, span: float) -> Call:
    """Value iteration, or for a gain relative value iteration."""
    from mdptoolbox import mdp, util

    moves, rewards = tables(model)
    actions = model.num_actions
    by_action = [moves[action::actions] for action in range(actions)]
    # Its check of the input makes each matrix dense, which takes far longer than solving, and then all the memory.
    with mock.patch.object(util, "check"), contextlib.redirect_stdout(io.StringIO()):
        if model.terminates:
            solver = mdp.ValueIteration(by_action, rewards, 1, span, 10**6)
        else:
            solver = mdp.RelativeValueIteration(by_action, rewards, span, 40_000)

    def run() -> float:
        solver.V, solver.iter, solver.gain = np.zeros(len(rewards)), 0, 0
        solver.run()
        return model.sign * (solver.V[0] if model.terminates else solver.average_reward)

    return run


def quantecon(model: pj.MDP, span: float) -> Call:
    """Modified policy iteration. It refuses a discount of 1, so it gets one that is as good."""
    from quantecon.markov import DiscreteDP

    moves, rewards = tables(model)
    states, actions = np.divmod(np.arange(rewards.size), model.num_actions)
    problem = DiscreteDP(rewards.ravel(), moves, ALMOST_ONE, states, actions)

    def run() -> float:
        values = problem.solve("mpi", np.zeros(len(rewards)), epsilon=span / (1 - ALMOST_ONE), max_iter=2000).v
        return model.sign * (values[0] - values[-1] if model.terminates else (1 - ALMOST_ONE) * values[0])

    return run
