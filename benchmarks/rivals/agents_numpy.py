"""The baselines in plain NumPy, one run at a time, with dense tables. The tests check pacjax's against these too."""

import numpy as np


def greedy(q):
    is_best = q == q.max()
    return is_best / is_best.sum()


def value_bounds(reward_range, discount, horizon):
    """The least and the most that an episode can pay from each step on."""
    weight_left = np.cumsum(discount ** np.arange(horizon))[::-1]
    return min(reward_range[0], 0) * weight_left, max(reward_range[1], 0) * weight_left


class QLearning:
    def __init__(self, states, actions, discount, horizon, reward_range, epsilon=0.1, rate=0.1):
        self.q = np.zeros((states, actions))
        self.discount = discount
        self.epsilon = epsilon
        self.rate = rate

    def plan(self, rng):
        pass

    def probabilities(self, h, state):
        return self.epsilon / self.q.shape[1] + (1 - self.epsilon) * greedy(self.q[state])

    def update(self, h, state, action, reward, after):
        """`after` is `None` if the episode has terminated."""
        later = 0 if after is None else self.q[after].max()
        self.q[state, action] += self.rate * (reward + self.discount * later - self.q[state, action])


class OptimisticQLearning:
    def __init__(self, states, actions, discount, horizon, reward_range, bonus=0.1, episodes=1000):
        self.least, self.most = value_bounds(reward_range, discount, horizon)
        self.q = np.ones((horizon, states, actions)) * self.most[:, None, None]
        self.visits = np.zeros(self.q.shape)
        self.discount = discount
        self.bonus = bonus * np.sqrt(np.log(states * actions * horizon * episodes))

    def plan(self, rng):
        pass

    def probabilities(self, h, state):
        return greedy(self.q[h, state])

    def update(self, h, state, action, reward, after):
        horizon = len(self.q)
        self.visits[h, state, action] += 1
        n = self.visits[h, state, action]
        later = 0 if after is None or h + 1 == horizon else min(self.q[h + 1, after].max(), self.most[h + 1])
        target = reward + self.discount * later + self.bonus * (self.most[h] - self.least[h]) / np.sqrt(n)
        rate = (horizon + 1) / (horizon + n)
        self.q[h, state, action] = (1 - rate) * self.q[h, state, action] + rate * target


class ModelBased:
    """The last successor is the end of an episode."""

    def __init__(self, states, actions, discount, horizon, reward_range):
        self.counts = np.zeros((states, actions, states + 1))
        self.sums = np.zeros((states, actions))
        self.squares = np.zeros((states, actions))
        self.q = np.zeros((horizon, states, actions))
        self.discount = discount
        self.reward_range = reward_range

    def probabilities(self, h, state):
        return greedy(self.q[h, state])

    def update(self, h, state, action, reward, after):
        self.counts[state, action, -1 if after is None else after] += 1
        self.sums[state, action] += reward
        self.squares[state, action] += reward**2


class UCBVI(ModelBased):
    bonus = 0.5

    def plan(self, rng):
        least, most = value_bounds(self.reward_range, self.discount, len(self.q))
        visits = self.counts.sum(-1)
        n = np.maximum(visits, 1)
        moves = self.counts / n[..., None]
        mean = self.sums / n
        log = self.bonus * np.log(1 + visits.sum(-1, keepdims=True))
        later = np.zeros(len(n) + 1)
        for h in reversed(range(len(self.q))):
            ahead = moves @ later
            variance = self.squares / n - mean**2 + self.discount**2 * (moves @ later**2 - ahead**2)
            bonus = np.sqrt(2 * np.maximum(variance, 0) * log / n) + (most[h] - least[h]) * log / (3 * n)
            self.q[h] = np.where(visits > 0, mean + self.discount * ahead + bonus, np.inf)
            later[:-1] = np.minimum(self.q[h].max(-1), most[h])


class PSRL(ModelBased):
    def plan(self, rng):
        low, high = self.reward_range
        n = self.counts.sum(-1) + 1
        weights = rng.gamma(self.counts + 1 / self.counts.shape[-1])
        moves = weights / weights.sum(-1, keepdims=True)
        middle = (low + high) / 2
        mean = (middle + self.sums) / n
        scatter = (high - middle) ** 2 + middle**2 + self.squares - n * mean**2
        reward = rng.normal(mean, np.sqrt(scatter / rng.chisquare(n) / n))
        later = np.zeros(len(n) + 1)
        for h in reversed(range(len(self.q))):
            self.q[h] = reward + self.discount * moves @ later
            later[:-1] = self.q[h].max(-1)


def run(agent, moves, rewards, start, rng, episodes, horizon):
    """Every episode's total reward, in a model that never terminates."""
    thresholds = moves.cumsum(-1)[..., :-1]
    totals = np.zeros(episodes)
    for episode in range(episodes):
        agent.plan(rng)
        state = rng.choice(len(start), p=start)
        for h, (u_action, u_move) in enumerate(rng.random((horizon, 2))):
            action = agent.probabilities(h, state).cumsum()[:-1].searchsorted(u_action, "right")
            after = thresholds[state, action].searchsorted(u_move, "right")
            agent.update(h, state, action, rewards[state, action], after)
            totals[episode] += rewards[state, action]
            state = after
    return totals
