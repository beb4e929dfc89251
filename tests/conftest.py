import contextlib
import gc
import os
from importlib import metadata

# Several test processes share the cores, where idle BLAS threads would spin, and one GPU.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Compilation takes most of the tests' time, and its last stages change no result. JAX 0.10 still has XLA's older code
# generator, which compiles three times as fast. Set XLA_FLAGS="" to compile as users do.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes --xla_cpu_parallel_codegen_split_count=1"
    + (" --xla_cpu_use_fusion_emitters=false" if metadata.version("jaxlib").startswith("0.10.") else ""),
)

import jax
import jaxtyping
import matplotlib
import pytest
from hypothesis import settings

jaxtyping.install_import_hook("pacjax", "typechecker.checked")
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000, 50, 100)
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_sessionfinish():
    gc.freeze()  # Collecting thousands of traces at exit would take longer than a worker is given to stop.


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory, worker_id):
    """Workers and their child processes reuse each other's programs. Set JAX_COMPILATION_CACHE_DIR to keep them."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    settings = {
        "compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled")),
        "persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture
def compilations():
    """A list that grows by one with each compilation."""
    seen = []

    def listen(event, duration, **kwargs):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def tiny_tiles(monkeypatch):
    """A context in which even small jobs are cut into many ragged tiles."""

    @contextlib.contextmanager
    def context():
        from pacjax._simulate import shapes, tiling  # only once the shape checks are installed

        with monkeypatch.context() as patch:
            patch.setattr(shapes, "budget", lambda: shapes.Budget(21, 4, 7, 2**19, 2**25))
            patch.setattr(tiling, "call_work", lambda: 2000)
            jax.clear_caches()
            yield
        jax.clear_caches()

    return context
