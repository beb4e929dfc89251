"""Verbs under a mesh that the caller has set, on four virtual devices."""

import pytest
from processes import finish, start

pytestmark = pytest.mark.slow

SCRIPT = """
import collections, sys, jax, jax.numpy as jnp, numpy as np, pacjax as pj
from jax.sharding import AxisType, PartitionSpec as P

model, key = pj.domains.river_swim(discount=0.8), jax.random.key(0)
chances = np.random.default_rng(0).dirichlet([1, 3], (8, 6)).astype(np.float32)
gains = np.linspace(0, 1, 8, dtype=np.float32)
plant = pj.Simulator(lambda u: 1.0, lambda x, a, u: (x + a + u - 0.5, -x * x), 0.9)

def tables(chances, key):
    policies = pj.policies.Tabular(chances)
    table = pj.returns(model, policies, pj.Scenarios(key, 1001, 12))
    return table, pj.certify(model, policies, key, 101, horizon=12).upper, pj.exact_value(model, policies)

def value(gains, scale):
    rules = pj.policies.Function(lambda gain, x: -scale * gain * x, gains, batch_ndim=1)
    return pj.evaluate(plant, rules, pj.Scenarios(key, 3000, 9)).value.sum()

def everything(place):
    slopes = jax.jit(jax.grad(value, (0, 1)))(place(gains), 0.5)
    keys = jax.random.split(key, 2)
    mapped = jax.jit(jax.vmap(lambda key: pj.returns(plant, lambda x: -x, pj.Scenarios(key, 9, 5))))(keys)
    return [*jax.jit(tables)(place(chances), key), *tables(place(chances), key), *slopes, mapped]

alone = everything(jnp.asarray)
kind = getattr(AxisType, sys.argv[1])
with jax.set_mesh(jax.make_mesh((2, 2), ("x", "y"), (kind, kind))):
    for spread, expected in zip(everything(lambda x: jax.device_put(x, P("x"))), alone, strict=True):
        np.testing.assert_allclose(spread, expected, rtol=2e-4)

    steps = collections.Counter()
    def counted(x, a, u):
        jax.debug.callback(lambda device: steps.update([int(device)]), jax.lax.axis_index(("x", "y")))
        return x, u
    def where_it_runs(x, a, u):
        return counted(x, a, u) if jax.sharding.get_abstract_mesh().manual_axes else (x, u)
    watched = pj.Simulator(lambda u: 0, where_it_runs, 1.0)
    jax.block_until_ready(jax.jit(lambda key: pj.returns(watched, lambda x: 0, pj.Scenarios(key, 2**18, 1)))(key))
    jax.effects_barrier()
    assert len(steps) == 4 and len(set(steps.values())) == 1, steps
"""


@pytest.mark.parametrize("axes", ["Explicit", "Auto"])
def test_the_callers_mesh_shares_the_work_and_changes_no_result(axes):
    finish(start(SCRIPT, axes, devices=4))
