"""Seeded and textbook models with no discount, and their optima by enumeration and by linear programs."""

import dataclasses
import itertools

import numpy as np
from reference import Problem
from scipy import optimize

import pacjax as pj


@dataclasses.dataclass(frozen=True)
class Case:
    """A problem with a mask and a sense. Its `kernel` has rewards of which more is better."""

    problem: Problem
    mask: np.ndarray
    cost: bool = False

    @property
    def sign(self):
        return -1 if self.cost else 1

    def model(self):
        p = self.problem
        rewards = self.sign * p.rewards
        return pj.MDP.from_successors(
            p.next_state, p.probability, rewards, 1.0, p.initial, terminal=p.terminal, mask=self.mask, cost=self.cost
        )

    def chain(self, actions):
        moves, rewards = self.problem.kernel()
        states = np.arange(len(actions))
        return moves[states, actions], rewards[states, actions]

    def policies(self):
        return map(np.array, itertools.product(*map(np.flatnonzero, self.mask)))


def random_case(seed, states=5, actions=3, *, ends=0.0, rewards=(-1.0, 0.0, 1.0), noise=0.0):
    """Many moves are certain, and many rewards equal, so that there are cycles, ties and several classes."""
    rng = np.random.default_rng(seed)
    shape = (states, actions, 2)
    next_state = rng.integers(states, size=shape)
    if seed % 2:  # There is no way back from some states.
        next_state = np.maximum(next_state, np.arange(states)[:, None, None] // 2 * 2)
    first = np.where(rng.random(shape[:2]) < 0.5, 1.0, rng.uniform(0.05, 0.95, shape[:2]))
    paid = rng.choice(rewards, shape[:2]) * (1 + noise * rng.random(shape[:2]))
    mask = rng.random(shape[:2]) < 0.75
    mask[np.arange(states), rng.integers(actions, size=states)] = True
    problem = Problem(
        next_state,
        np.stack([first, 1 - first], -1),
        np.broadcast_to(paid[..., None], shape),
        rng.random(shape) < ends if ends else None,
        rng.dirichlet(np.ones(states)),
        1.0,
    )
    return Case(problem, mask, cost=seed % 3 == 0)


def limit(moves):
    """The Cesàro limit of the powers, for a chain that may end."""
    size = len(moves)
    power = np.eye(size + 1)
    power[:size] += np.c_[moves, np.where(moves.sum(-1) > 1 - 1e-12, 0, 1 - moves.sum(-1))]
    for _ in range(40):
        power /= power.sum(-1, keepdims=True)
        power = power @ power
    return np.where(power > 1e-30, power, 0)[:size, :size]


def gain_and_bias(moves, reward):
    long_run = limit(moves)
    gain = long_run @ reward
    return gain, np.linalg.solve(np.eye(len(moves)) - moves + long_run, reward - gain)


def total(moves, reward):
    """The total from each state: infinite if the gain is not zero, and NaN if rewards keep coming but offset."""
    gain, bias = gain_and_bias(moves, reward)
    keeps_paying = limit(moves) @ np.abs(reward) > 0
    return np.where(np.abs(gain) > 1e-9, np.copysign(np.inf, gain), np.where(keeps_paying, np.nan, bias))


def _minimum(objective, matrix, limits, bounds):
    found = optimize.linprog(objective, matrix, limits, bounds=bounds)
    assert found.success, found.message
    return found.x


def _rows(case):
    moves, rewards = case.problem.kernel()
    own = np.eye(len(moves))[np.nonzero(case.mask)[0]]
    return moves[case.mask] - own, own, rewards[case.mask]


def total_by_program(case, least=None):
    """The least values that no action can raise."""
    drift, own, reward = _rows(case)
    return _minimum(np.ones(own.shape[1]), drift, -reward, (least, None))


def gain_by_program(case):
    """The linear program for several classes (Puterman, section 9.3)."""
    drift, own, reward = _rows(case)
    size = own.shape[1]
    matrix = np.block([[drift, 0 * drift], [-own, drift]])
    return _minimum(np.r_[np.ones(size), np.zeros(size)], matrix, np.r_[0 * reward, -reward], (None, None))[:size]


def assert_bounded(solution, wanted, initial, width=1e-3):
    """The bounds hold the float64 answer, and are of some use."""
    lower, upper = np.asarray(solution.state_lower, float), np.asarray(solution.state_upper, float)
    own_error = 1e-11 * (1 + np.abs(wanted).max())
    assert (lower <= wanted + own_error).all()
    assert (wanted - own_error <= upper).all()
    assert float(solution.lower) - own_error <= initial @ wanted <= float(solution.upper) + own_error
    assert (upper - lower).max() <= width * (1 + np.abs(wanted).max())


def ruin(goal, chance, stakes):
    """The gambler's ruin, which pays 1 on reaching the goal."""
    capital = np.arange(goal + 1)
    stakes = np.array(stakes)
    after = np.clip(capital[:, None, None] + stakes[:, None] * np.array([-1, 1]), 0, goal)
    chances = np.broadcast_to([1 - chance, chance], after.shape)
    mask = stakes <= np.minimum(capital, goal - capital)[:, None]
    return pj.MDP.from_successors(
        after, chances, after == goal, 1.0, goal // 2, terminal=capital % goal == 0, mask=mask
    )


def grid_moves(side, slip):
    """Next states and chances on a square, where a move slips to either side."""
    row, column = np.divmod(np.arange(side**2), side)
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    aims = np.stack([np.clip(row + a, 0, side - 1) * side + np.clip(column + b, 0, side - 1) for a, b in steps], 1)
    after = np.stack([aims, np.roll(aims, 1, 1), np.roll(aims, -1, 1)], -1)
    return after, np.broadcast_to([1 - 2 * slip, slip, slip], after.shape)
