import logging
import shutil
import threading
from concurrent import futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._base import progress
from pacjax._simulate.relay import Relay

MODEL = pj.domains.river_swim()
POLICIES = pj.policies.Tabular(np.random.default_rng(0).dirichlet([1, 1], (256, 6)))


@pytest.fixture(autouse=True)
def before_task(monkeypatch):
    """Makes jobs of several tasks, and calls the functions in this list before each."""
    for module in "_base.schedule", "_base.tasks", "_simulate.tiling":
        monkeypatch.setattr(f"pacjax.{module}.call_work", lambda: 2**17)
    hooks = []
    run = Relay.run

    def hooked(self, number):
        for hook in hooks:
            hook(number)
        run(self, number)

    monkeypatch.setattr(Relay, "run", hooked)
    return hooks


def values(policies=POLICIES):
    return pj.evaluate(MODEL, policies, pj.Scenarios(jax.random.key(0), 2001, 10)).value


def test_a_sweep_resumes_and_recomputes_only_what_is_missing(tmp_path, before_task, monkeypatch):
    run = Relay.run
    first_is_done = threading.Event()

    def interrupted_after_the_first(self, number):
        if number > 0:
            # Tasks run on several threads, and an interrupt would drop a first task that had not begun.
            first_is_done.wait(timeout=60)
            raise KeyboardInterrupt
        run(self, number)
        first_is_done.set()

    computed = []
    before_task.append(computed.append)
    whole = values()
    all_but_the_first = sorted(computed)[1:]
    assert all_but_the_first
    with pj.checkpoint(tmp_path):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Relay, "run", interrupted_after_the_first)
            values()
        computed.clear()
        assert (values() == whole).all()
        assert sorted(computed) == all_but_the_first
        computed.clear()
        assert (values() == whole).all() and not computed
        np.testing.assert_allclose(values(POLICIES[::-1]), whole[::-1], rtol=1e-5)
        for path in tmp_path.iterdir():
            path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(ValueError, match="damaged"):
            values()


@pytest.mark.parametrize("wrap", [lambda read: read, jax.jit], ids=["closure", "inner jit"])
def test_closed_over_arrays_are_told_apart(tmp_path, key, wrap):
    def value(price):
        prices = jnp.full(5000, price)
        read = wrap(lambda state: prices[state])
        model = pj.Simulator(lambda u: 0, lambda s, a, u: (s + 1, read(s)), 1.0)
        return float(pj.evaluate(model, lambda state: 0, pj.Scenarios(key, 20_000, 10)).value)

    with pj.checkpoint(tmp_path):
        assert [value(price) for price in (1.0, 2.0, 1.0)] == [10, 20, 10]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_python_callback_is_never_read_back(tmp_path, key, caplog):
    settings = {}

    def step(state, action, u):
        def pay(u):
            return np.full(u.shape, settings["price"], u.dtype)

        return state, jax.pure_callback(pay, jax.ShapeDtypeStruct((), u.dtype), u, vmap_method="broadcast_all")

    with pj.checkpoint(tmp_path), caplog.at_level(logging.WARNING):
        for settings["price"] in 1, 2:
            result = pj.evaluate(pj.Simulator(lambda u: 0, step, 1.0), lambda state: 0, pj.Scenarios(key, 20_000, 10))
            assert result.value == 10 * settings["price"]
    assert "Python callback" in caplog.text


def test_a_folder_that_vanishes_is_made_again(tmp_path, before_task):
    folder = tmp_path / "deep" / "progress"
    whole = values()
    with pj.checkpoint(folder):
        before_task.append(lambda number: shutil.rmtree(folder.parent, ignore_errors=True))
        assert (values() == whole).all()
    assert len(list(folder.iterdir())) == 1


def test_a_save_that_fails_loses_no_result(tmp_path, caplog):
    folder = tmp_path / "progress"
    with pj.checkpoint(folder, every=0):
        folder.rmdir()
        folder.write_text("A file has taken the folder's place.")
        saved = values()
    assert (saved == values()).all()
    assert caplog.text.count("could not save a checkpoint") == 1


def test_calls_from_a_thread_pool_are_saved_while_it_is_open(tmp_path):
    with futures.ThreadPoolExecutor(2) as pool:
        with pj.checkpoint(tmp_path):
            forward, backward = pool.map(values, [POLICIES, POLICIES[::-1]])
        pool.submit(values, POLICIES[np.zeros(256, int)]).result()
    np.testing.assert_allclose(forward, backward[::-1], rtol=1e-5)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_progress_bar_that_cannot_be_shown_loses_no_result(monkeypatch):
    class ClosedPipe:
        def write(self, text):
            raise BrokenPipeError

        def flush(self):
            raise BrokenPipeError

    whole = values()
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr("sys.stderr", ClosedPipe())
    assert (values() == whole).all()
