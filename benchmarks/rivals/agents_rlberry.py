"""Time one run of each of rlberry's tabular learners, and print their steps a second as JSON.

rlberry needs an older Gymnasium than pacjax does, so this is a script for a Python of its own:
`python agents_rlberry.py TABLES.npz HORIZON SECONDS`, with rlberry and rlberry-scool installed.
"""

import json
import sys
import time

import numpy as np
from gymnasium.wrappers import TimeLimit
from rlberry.envs import FiniteMDP
from rlberry_scool.agents import QLAgent, UCBVIAgent


def speed(name, path, horizon, seconds):
    tables = np.load(path)
    env = FiniteMDP(tables["rewards"], tables["moves"], tables["start"])
    if name == "Q-learning":
        settings = {"gamma": 0.95, "alpha": 0.1, "exploration_type": "epsilon", "exploration_rate": 0.1}
        agent = QLAgent(TimeLimit(env, horizon), copy_env=False, **settings)
        steps_in_a_unit = 1
    else:
        agent = UCBVIAgent(env, horizon=horizon, copy_env=False)
        steps_in_a_unit = horizon
    agent.set_writer(None)

    # The budget doubles until one call is long enough to time.
    budget = 4
    while True:
        start = time.perf_counter()
        agent.fit(budget)
        took = time.perf_counter() - start
        if took > seconds / 2:
            return budget * steps_in_a_unit / took
        budget *= 2


if __name__ == "__main__":
    _, path, horizon, seconds = sys.argv
    print(json.dumps({name: speed(name, path, int(horizon), float(seconds)) for name in ("Q-learning", "UCBVI")}))
