"""The tiles and loops chosen for accelerators, run on whatever backend is present."""

import jax
import numpy as np
import pytest
from reference import problem, random_policies

import pacjax as pj

MODEL = problem(20, 3, 4, ends=0.05).model()
CALLS = {
    "returns": lambda key: pj.returns(MODEL, pj.policies.Tabular(random_policies(5, 20)), pj.Scenarios(key, 50, 37)),
    "median": lambda key: pj.median_of_means(np.random.default_rng(0).normal(size=(30, 80)), 40),
    "explore": lambda key: pj.explore(MODEL, pj.MedianPAC(12, 3, 20.0, 0.01), key, 30, 30, 5, agents=2, delay=2).q,
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_the_backend_changes_no_result(key, monkeypatch, call):
    results = []
    for backend in "cpu", "gpu":
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        results.append(CALLS[call](key))
        jax.clear_caches()
    np.testing.assert_allclose(*results, atol=1e-4)


TIGER, RIVER, SHOP = pj.domains.tiger(), pj.domains.river_swim(), pj.domains.inventory()
PROGRAMS = {
    "certify": lambda key: pj.certify(MODEL, pj.policies.sample(MODEL, key, 4), key, 100),
    "controllers": lambda key: pj.error_curve(TIGER, pj.policies.sample(TIGER, key, 4, nodes=2), key, [8]),
    "simulator": lambda key: pj.search(SHOP, pj.policies.Function(pj.domains.reorder_rule, (5, 9)), key),
    "gradient": lambda key: pj.search(RIVER, pj.policies.sample(RIVER, key, 1), key),
    "explore": CALLS["explore"],
}


def inner_programs(jaxpr, depth=0):
    """Each equation, with how many loops surround it."""
    for equation in jaxpr.eqns:
        yield equation, depth
        for part in jax.tree.leaves(equation.params):
            if hasattr(part, "eqns"):
                yield from inner_programs(
                    getattr(part, "jaxpr", part), depth + (equation.primitive.name in ("scan", "while"))
                )


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_lower_for_accelerators_without_float64_or_a_callback_in_a_hot_loop(key, monkeypatch, name):
    """The one callback raises bad input's error. It may follow a step of a search, but never a simulated step."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    program = PROGRAMS[name]
    depths = [
        depth
        for equation, depth in inner_programs(jax.make_jaxpr(program)(key).jaxpr)
        if "callback" in equation.primitive.name
    ]
    assert max(depths, default=0) <= 3 * (name in ("simulator", "gradient"))
    # An exported program cannot hold a callback, so the errors are left out.
    monkeypatch.setattr(jax, "pure_callback", lambda *arguments, **options: jax.numpy.asarray(True))
    jax.clear_caches()
    exported = jax.export.export(jax.jit(lambda key: jax.tree.leaves(program(key))), platforms=["cuda", "tpu"])(key)
    assert "f64" not in exported.mlir_module() and "stablehlo.while" in exported.mlir_module()
    jax.clear_caches()
