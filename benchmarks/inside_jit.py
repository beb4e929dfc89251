"""`evaluate` inside a caller's `jit`, beside the same call outside it.

Usage: python benchmarks/inside_jit.py
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from common import HEADLINE, cores, race, show

# For the mesh. The other calls are held to the first of these devices, which is then like the only one.
jax.config.update("jax_num_cpu_devices", cores())

from own_simulator import base_stock, step_of_tuple  # noqa: E402

import pacjax as pj  # noqa: E402

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def table(count: int) -> tuple[pj.AbstractModel, pj.policies.AbstractPolicy]:
    model = pj.domains.garnet(states=1000)
    return model, pj.policies.sample(model, jax.random.key(0), count)


def lost_sales(count: int) -> tuple[pj.AbstractModel, pj.policies.AbstractPolicy]:
    model = pj.Simulator(lambda u: (0, 0, 0, 0), step_of_tuple, 1.0)
    return model, pj.policies.Function(base_stock, 24 + np.arange(count) % 8, batch_ndim=1)


def row(make: Callable[[int], tuple], count: int, n: int, horizon: int) -> dict[str, Any]:
    model, policies = make(count)
    key = np.asarray(jax.random.PRNGKey(0))

    def values(policies: pj.policies.AbstractPolicy, key: jax.Array) -> jax.Array:
        return pj.evaluate(model, policies, pj.Scenarios(key, n, horizon), progress=False).value

    def on_one_device(function: Callable[..., jax.Array]) -> jax.Array:
        with jax.default_device(jax.devices()[0]):
            return function(policies, key)

    def on_the_mesh(function: Callable[..., jax.Array]) -> jax.Array:
        with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("devices",))):
            return function(policies, key)

    plain = jax.jit(values)
    tuned = jax.jit(values, compiler_options=WIDE_VECTORS if jax.default_backend() == "cpu" else None)
    _, best = race(
        {
            "eager": lambda: on_one_device(values),
            "In `jit`": lambda: on_one_device(plain),
            "With a mesh and wide vectors": lambda: on_the_mesh(tuned),
        },
        rounds=3,
    )
    eager = best.pop("eager")
    case = {"Model": make.__name__.replace("_", " "), "Policies": count, "n": f"{n:,}", "Steps": f"{horizon:,}"}
    return case | {"Eager, ms": f"{1e3 * eager:.1f}"} | {name: f"{time / eager:.2f}×" for name, time in best.items()}


if __name__ == "__main__":
    cases = [(table, 64, 128, 100), (table, 256, 2048, 100), (lost_sales, 64, 256, 360), (lost_sales, 256, 4096, 1152)]
    if not HEADLINE:
        cases += [(table, 1, 200_000, 100), (table, 10_000, 128, 100), (lost_sales, 8, 65_536, 1152)]
    show("inside-jit", [row(*case) for case in cases])
