"""Problems, and plain NumPy answers to them that share no code with pacjax."""

import dataclasses

import jax
import numpy as np
import pytest

import pacjax as pj


@dataclasses.dataclass
class Problem:
    next_state: np.ndarray
    probability: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray | None
    initial: np.ndarray
    discount: float

    def model(self):
        return pj.MDP.from_successors(
            self.next_state, self.probability, self.rewards, self.discount, self.initial, terminal=self.terminal
        )

    @property
    def ends(self):
        return np.zeros(self.rewards.shape, bool) if self.terminal is None else self.terminal

    def kernel(self):
        """Probabilities (S, A, S) of going on to each state, and expected rewards (S, A)."""
        states, actions, _ = self.next_state.shape
        moves = np.zeros((states, actions, states))
        s, a, _ = np.indices(self.next_state.shape)
        np.add.at(moves, (s, a, self.next_state), self.probability * ~self.ends)
        return moves, (self.probability * self.rewards).sum(-1)

    def state_values(self, policy, horizon=None):
        moves, rewards = self.kernel()
        chain, reward = np.einsum("sa,sat->st", policy, moves), (policy * rewards).sum(-1)
        if horizon is None:
            return np.linalg.solve(np.eye(len(chain)) - self.discount * chain, reward)
        values = np.zeros(len(chain))
        for _ in range(horizon):
            values = reward + self.discount * chain @ values
        return values

    def values(self, policies, horizon=None):
        return np.array([self.initial @ self.state_values(policy, horizon) for policy in policies])

    def optimal_q(self, sweeps):
        moves, rewards = self.kernel()
        q = np.zeros_like(rewards)
        for _ in range(sweeps):
            q = rewards + self.discount * moves @ q.max(-1)
        return q

    def episode(self, policy, state, action_bits, move_bits, one_uniform=False):
        """States, actions and rewards until the end of the episode, by the inverse CDF in float64."""
        states, actions, rewards = [state], [], []
        for u, v in zip(action_bits, move_bits, strict=True):
            if one_uniform:
                joint = policy[state][:, None] * self.probability[state]
                order = np.argsort(self.next_state[state], axis=None, kind="stable")
                a, j = divmod(order[quantile(joint.ravel()[order], v)], joint.shape[1])
            else:
                a = quantile(policy[state], u)
                order = np.argsort(self.next_state[state, a], kind="stable")
                j = order[quantile(self.probability[state, a, order], v)]
            ended, reward, state = self.ends[state, a, j], self.rewards[state, a, j], self.next_state[state, a, j]
            states.append(state), actions.append(a), rewards.append(reward)
            if ended:
                break
        return states, actions, rewards


def quantile(probabilities, bits):
    return int(np.searchsorted(np.cumsum(probabilities), (bits + 0.5) / 2**32, side="right"))


def problem(states=7, actions=3, width=4, *, ends=0.0, discount=0.9, seed=0):
    rng = np.random.default_rng(seed)
    shape = states, actions, width
    return Problem(
        rng.integers(states, size=shape),
        rng.dirichlet(np.ones(width), shape[:2]),
        rng.normal(size=shape),
        rng.random(shape) < ends if ends else None,
        rng.dirichlet(np.ones(states)),
        discount,
    )


def random_policies(count, states=7, actions=3, seed=1):
    return np.random.default_rng(seed).dirichlet(np.ones(actions), (count, states))


def assert_agrees(result, exact):
    """Within 4.5 standard errors: a right answer fails once in 150,000 values."""
    error = np.abs(np.asarray(result.value) - exact)
    np.testing.assert_array_less(error, 4.5 * np.asarray(result.stderr) + 1e-5 * (1 + np.abs(exact)))


def assert_refused(match, function, *arguments):
    """The call names this cause eagerly, and under jit with the arguments traced."""
    with pytest.raises(ValueError, match=match):
        function(*arguments)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=match):
        jax.block_until_ready(jax.jit(function)(*arguments))
