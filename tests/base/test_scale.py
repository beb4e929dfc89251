"""Several devices and hosts, checkpoints and interruptions. Each needs processes of its own."""

import signal
import time

import numpy as np
import pytest
from processes import finish, spare_address, start

pytestmark = pytest.mark.slow

VERBS = """
import sys, jax, numpy as np
if len(sys.argv) > 2:
    jax.distributed.initialize(sys.argv[2], 2, int(sys.argv[3]), coordinator_bind_address=sys.argv[2])
import pacjax as pj
from pacjax._base import devices, schedule, tasks
from pacjax._search.training import Restarts

schedule.call_work = tasks.call_work = lambda: 2**10
teams, collect = set(), devices.Team.collect
devices.Team.collect = lambda team, tree: teams.add(team.devices) or collect(team, tree)
model, key = pj.domains.river_swim(discount=0.8), jax.random.key(0)
policies = pj.policies.Tabular(np.random.default_rng(0).dirichlet([1, 3], (7, 6)))
search = pj.Search(model, policies[0], restarts=5, steps=4)
rules = pj.policies.Function(lambda a, s: s > a, np.arange(5), batch_ndim=1)
prices = np.arange(5000.0)
shop = pj.Simulator(lambda u: 0, lambda s, a, u: (s + a, u * jax.numpy.asarray(prices)[s]))
with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("all",))):
    inside = jax.jit(lambda: pj.returns(model, rules, pj.Scenarios(jax.random.key(0), 5001, 12)))()
np.savez(
    sys.argv[1],
    inside=inside,
    closed=pj.returns(shop, lambda s: 1, pj.Scenarios(key, 101, 12)),
    rules=pj.returns(model, rules, pj.Scenarios(key, 101, 12)),
    upper=pj.certify(model, policies, key, 101, horizon=12).upper,
    curve=pj.error_curve(model, policies, key, [7, 33], 3, horizon=12).sup_error,
    search=schedule.run(Restarts(search, np.ones(2, np.uint32)), progress=False).history,
    explored=pj.explore(model, pj.MedianPAC(4, 1, 100.0, 1.0), key, 3, 20, 5).returns,
    teams=list(teams),
)
"""
LONG = """
import sys, jax, numpy as np, pacjax as pj
with pj.checkpoint(sys.argv[1], every=0.05):
    agent = pj.MedianPAC(4, 1, 100.0, 1.0)
    result = pj.explore(pj.domains.river_swim(), agent, jax.random.key(0), int(sys.argv[2]), 1000, 1)
np.save(sys.argv[1] + ".npy", result.returns)
"""


def test_one_device_three_devices_and_two_hosts_agree(tmp_path):
    address = spare_address()
    finish(start(VERBS, tmp_path / "one"), start(VERBS, tmp_path / "three", devices=3))
    finish(*(start(VERBS, tmp_path / f"host{rank}", address, rank) for rank in range(2)))
    alone = np.load(tmp_path / "one.npz")
    for name, count in ("three", 3), ("host0", 2), ("host1", 2):
        other = np.load(tmp_path / f"{name}.npz")
        assert other["teams"].tolist() == [count]
        for exact in "inside", "rules", "closed", "explored":
            np.testing.assert_allclose(other[exact], alone[exact], rtol=1e-6)
        for rounded in "upper", "curve", "search":
            np.testing.assert_allclose(other[rounded], alone[rounded], rtol=1e-3)


# The run hangs after its third stage, so that it cannot end before it is killed. Saving goes on.
HANGING = """
import itertools, threading
from pacjax._base.tasks import StagedTasks
stages = itertools.count(1)
StagedTasks._next_rounds = lambda *_, seconds: 50 if next(stages) < 3 else threading.Event().wait()
"""


def holds_a_run_under_way(path):
    with np.load(path) as contents:
        return contents["states"].size > 0


def wait_for_a_checkpoint(process, folder):
    # A save that comes before the end of the first stage holds nothing.
    deadline = time.monotonic() + 200
    while not any(map(holds_a_run_under_way, folder.glob("*.npz"))):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline, "no run under way was saved"
        time.sleep(0.01)


def test_a_killed_exploration_resumes_within_its_one_run(tmp_path):
    cut, whole = start(HANGING + LONG, tmp_path / "cut", 1500), start(LONG, tmp_path / "whole", 1500)
    try:
        wait_for_a_checkpoint(cut, tmp_path / "cut")
    finally:
        cut.kill()
        cut.communicate()
    (saved,) = (tmp_path / "cut").glob("*.npz")
    with np.load(saved) as contents:
        assert contents["states"].tolist() == [0] and not contents["results"].size
    finish(start(LONG, tmp_path / "cut", 1500), whole)
    np.testing.assert_array_equal(np.load(tmp_path / "cut.npy"), np.load(tmp_path / "whole.npy"))
    assert list((tmp_path / "cut").glob("*.npz")) == [saved]


HOSTS = """
import sys, jax, numpy as np
folder, address, rank, is_cut = sys.argv[1:]
jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
import pacjax as pj
from pacjax._base import schedule, tasks
from pacjax._simulate import relay, tiling

schedule.call_work = tiling.call_work = lambda: 2**10
model, key = pj.domains.river_swim(), jax.random.key(0)
policies = pj.policies.Tabular(np.random.default_rng(0).dirichlet([1, 3], (7, 6)))
verbs = {
    "value": lambda: pj.evaluate(model, policies, pj.Scenarios(key, 5000, 12)).value,
    "explored": lambda: pj.explore(model, pj.MedianPAC(4, 1, 100.0, 1.0), key, 30, 100, 2).returns,
}
calls, most = [], np.inf

def counting(function):
    def counted(*arguments, **keywords):
        if len(calls) >= most:
            raise KeyboardInterrupt
        calls.append(None)
        return function(*arguments, **keywords)
    return counted

relay.Relay.run = counting(relay.Relay.run)
tasks.StagedTasks._next_rounds = counting(tasks.StagedTasks._next_rounds)
for name, verb in verbs.items():
    calls.clear()
    most = np.inf
    whole, whole_calls = verb(), len(calls)
    calls.clear()
    most = whole_calls - 2 if is_cut == "cut" else np.inf
    try:
        with pj.checkpoint(folder):
            resumed = verb()
    except KeyboardInterrupt:
        continue
    assert is_cut == "resumed" and 0 < len(calls) < whole_calls, (name, len(calls), whole_calls)
    np.testing.assert_array_equal(resumed, whole)
"""


def test_two_hosts_resume_from_the_first_ones_folder(tmp_path):
    for stage in "cut", "resumed":
        address = spare_address()
        finish(*(start(HOSTS, tmp_path / f"host{rank}", address, rank, stage) for rank in range(2)))
    assert [len(list((tmp_path / f"host{rank}").iterdir())) for rank in range(2)] == [2, 0]


def test_ctrl_c_ends_a_run_that_would_take_an_hour(tmp_path):
    process = start("import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + LONG, tmp_path, 10**6)
    try:
        wait_for_a_checkpoint(process, tmp_path)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
    finally:
        process.kill()
