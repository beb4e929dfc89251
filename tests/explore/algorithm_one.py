"""Algorithm 1 of Pazis, Parr and How, line by line, with lists and float64."""

from collections import defaultdict

import numpy as np


class AlgorithmOne:
    def __init__(self, states, actions, discount, k, k_m, q_max, epsilon_a, epsilon_b=None, accumulate=False):
        self.discount, self.k, self.k_m, self.q_max, self.epsilon_a = discount, k, k_m, q_max, epsilon_a
        self.new, self.used, self.accumulate = defaultdict(list), defaultdict(list), accumulate  # line 2
        self.epsilon_b = epsilon_a * np.sqrt(k) if epsilon_b is None else epsilon_b  # line 3
        self.q = np.full((states, actions), float(q_max))

    def update(self, s, a, reward, successor, done, plan=True):
        if len(self.used[s, a]) < self.k:  # line 7
            self.new[s, a].append((reward, successor, done))
            size = len(self.new[s, a])
            if self.accumulate and size % self.k_m == 0:
                self.used[s, a] = [sample for j in range(self.k_m) for sample in self.new[s, a][j :: self.k_m]]
            doubled = size > len(self.used[s, a]) and size in [2**i * self.k_m for i in range(30)]
            if not self.accumulate and doubled:  # lines 9 to 12
                self.used[s, a], self.new[s, a] = self.new[s, a], []
        if plan:
            self.plan()

    def plan(self):
        while np.abs((backed_up := self.backup()) - self.q).max() > self.epsilon_a:  # lines 13 to 15
            self.q = backed_up

    def backup(self):
        values = self.q.max(-1).tolist()
        return np.reshape([self.backup_one(self.used[pair], values) for pair in np.ndindex(self.q.shape)], self.q.shape)

    def backup_one(self, samples, values):  # lines 18 to 28
        if len(samples) < self.k_m:
            return self.q_max
        size = len(samples) // self.k_m
        targets = [r + (0 if done else self.discount * values[successor]) for r, successor, done in samples]
        g = sorted(sum(targets[j * size : (j + 1) * size]) / size for j in range(self.k_m))
        median = (g[(self.k_m - 1) // 2] + g[self.k_m // 2]) / 2
        return min(self.q_max, self.epsilon_b / np.sqrt(len(samples)) + median)
