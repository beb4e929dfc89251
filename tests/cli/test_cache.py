import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

from pacjax._cli import cache

FOLDER = "jax_compilation_cache_dir"
LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where the cache goes, for a user who has set nothing."""
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name, appauthor: tmp_path / name)
    monkeypatch.delenv(LEAST_SECONDS.upper())
    before = {name: jax.config.values[name] for name in (FOLDER, LEAST_SECONDS, "jax_enable_compilation_cache")}
    cache._configure({FOLDER: None, LEAST_SECONDS: 1.0})
    yield tmp_path / "pacjax" / "compiled"
    cache._configure(before)


@pytest.fixture
def hits():
    seen = []

    def listen(event, **kwargs):
        if event == "/jax/compilation_cache/cache_hits":
            seen.append(event)

    jax.monitoring.register_event_listener(listen)
    yield seen
    jax.monitoring.unregister_event_listener(listen)


def command():
    """It compiles the same program each time, and may give no warning."""

    def tripled(x):
        return 3 * x

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with cache.persistent_cache():
            assert jax.jit(tripled)(np.int32(2)) == np.int32(6)


def test_a_second_run_compiles_nothing_and_the_settings_are_put_back(folder, hits):
    command()
    assert not hits and list(folder.glob("jit_tripled-*"))
    command()
    assert len(hits) == 1
    assert jax.config.values[FOLDER] is None and jax.config.values[LEAST_SECONDS] == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-20], lambda data: data[::-1]])
def test_a_damaged_file_is_replaced(folder, hits, damage):
    command()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    command()
    assert not hits
    command()
    assert len(hits) == 1


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.parent.write_text("in the way")
    command()
    assert folder.parent.read_text() == "in the way"


def test_so_are_entries_that_cannot_be_written(folder, hits):
    command()
    for path in list(folder.iterdir()):
        path.unlink()
        path.symlink_to(folder / "missing" / "entry")
    command()
    assert not hits


def test_other_warnings_are_shown(folder):
    with pytest.warns(UserWarning, match="the user's own"), cache.persistent_cache():
        warnings.warn("the user's own", stacklevel=1)


def test_the_users_settings_stand(folder, tmp_path, monkeypatch):
    for settings in {FOLDER: str(tmp_path / "own")}, {FOLDER: None, "jax_enable_compilation_cache": False}:
        cache._configure(settings)
        before = jax.config.values
        with cache.persistent_cache():
            assert jax.config.values == before
    assert not folder.exists()
    cache._configure({"jax_enable_compilation_cache": True})
    monkeypatch.setenv(LEAST_SECONDS.upper(), "1")
    with cache.persistent_cache():
        assert jax.config.values[FOLDER] == str(folder) and jax.config.values[LEAST_SECONDS] == 1


def test_what_was_used_longest_ago_makes_way(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    folder.mkdir(parents=True)
    for name, (read, written) in {"old": (1, 1), "read": (9, 0), "written": (2, 5), "older": (0, 0)}.items():
        (folder / name).write_bytes(bytes(100))
        os.utime(folder / name, (read, written))
    with cache.persistent_cache():
        pass
    assert {path.name for path in folder.iterdir()} == {"read", "written"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It moves the cache folder as Linux does.")
def test_every_program_of_a_command_is_found_on_its_second_run(tmp_path):
    settings = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    settings |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(Path(cache.__file__).parents[2])}
    arguments = [sys.executable, "-m", "pacjax", "certify", "tiger", "--policies", "2", "-n", "50", "--out", "a.csv"]

    def run():
        logging = {"JAX_EXPLAIN_CACHE_MISSES": "1"}
        return subprocess.run(
            arguments, cwd=tmp_path, env=settings | logging, capture_output=True, text=True, check=True
        )

    first, second = run(), run()
    assert "COMPILATION CACHE MISS" in first.stderr and "COMPILATION CACHE MISS" not in second.stderr
    assert list((tmp_path / "pacjax" / "compiled").iterdir())
