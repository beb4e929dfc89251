"""Models that the tests of guarantees share, so that their programs compile once."""

import jax
import numpy as np
from reference import problem, random_policies

import pacjax as pj

PROBLEM = problem(ends=0.05, discount=0.8)
TABLES = random_policies(4)
MODEL = PROBLEM.model()
POLICIES = pj.policies.Tabular(TABLES)
VALUES = PROBLEM.values(TABLES)
ONE_ACTION = pj.policies.Deterministic([0])
TWO_ARMS = pj.policies.Deterministic([[0], [1]])


def holds(certificate, values):
    """Compared in float64, so that rounding the truth cannot help."""
    return (np.asarray(certificate.lower, float) <= values) & (values <= np.asarray(certificate.upper, float))


def bandit(rewards, chances, discount=0.5):
    return pj.MDP.from_successors(np.zeros((1, *np.shape(rewards)), int), [chances], [rewards], discount)


def coins(unit=1.0, offset=0.0, discount=0.5):
    """Two arms that pay `offset`, and `unit` more with probability 0.25 and 0.75."""
    return bandit([[offset, offset + unit]] * 2, [[0.75, 0.25], [0.25, 0.75]], discount)


def fishery():
    """A game, and classes of three and of four policies."""
    game = pj.domains.fishery(discount=0.7)
    classes = [pj.policies.sample(game.player(seat), jax.random.key(seat), 3 + seat) for seat in range(2)]
    return game, pj.policies.Profile(*classes)


def scaled(scales):
    """Policies whose actions are these numbers."""
    return pj.policies.Function(_constant, scales, batch_ndim=np.ndim(scales))


def walk(**declared):
    """Pays the action times a uniform number."""
    return pj.Simulator(_start, _uniform_step, 0.5, **declared)


def gaussian(mean, std, *, unit=1.0):
    """Pays the action plus this noise. It declares a mean in [0, 1] and a standard deviation of 1, all in `unit`."""
    parameters = np.float32(unit), np.float32(mean), np.float32(std)
    return pj.Simulator(_start, _normal_step, 0.9, parameters=parameters, reward_range=(0, unit), reward_std=unit)


def _constant(action, state):
    return action


def _start(*arguments):
    return 0.0


def _uniform_step(state, action, u):
    return state, action * u


def _normal_step(parameters, state, action, u):
    unit, mean, std = parameters
    return state, unit * (action + pj.inverse_cdf.normal(u, mean, std))


def gains(task, tables):
    """The long-run reward a step from state 0, for chains that mix."""
    moves, rewards = task.kernel()
    chains = np.einsum("psa,sat->pst", tables, moves)
    return (np.linalg.matrix_power(chains, 4096)[:, 0] * (tables * rewards).sum(-1)).sum(-1)
