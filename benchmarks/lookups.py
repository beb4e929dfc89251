"""The ceiling on a step's speed: a loop of nothing but dependent table lookups, on every core."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from common import cores, race, show

from pacjax._base.backend import stage, take

LANES, STEPS = 8192, 3000


@jax.jit
def chase(tables: list[jax.Array]) -> jax.Array:
    def step(_: int, index: jax.Array) -> jax.Array:
        for table in tables:
            index = stage(take(table, index))
        return index

    return jax.lax.fori_loop(0, STEPS, step, take(tables[0], jnp.arange(LANES) % len(tables[0])))


def on_every_core(pool: ThreadPoolExecutor, tables: list[jax.Array]) -> list[jax.Array]:
    return list(pool.map(lambda _: chase(tables).block_until_ready(), range(cores())))


if __name__ == "__main__":
    rng, pool, rows = np.random.default_rng(0), ThreadPoolExecutor(cores()), []
    for entries in 400, 32_000, 800_000, 3_200_000:
        tables = [jnp.asarray(rng.permutation(entries), jnp.uint32) for _ in range(3)]
        seconds = race({"chase": partial(on_every_core, pool, tables)})[1]["chase"]
        rate = cores() * LANES * STEPS * len(tables) / seconds
        rows.append({"three tables, MB": f"{12 * entries / 1e6:.3f}", "million lookups a second": f"{rate / 1e6:,.0f}"})
    show(rows)
