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


@pytest.mark.parametrize("call", CALLS)
def test_the_backend_changes_no_result(key, monkeypatch, call):
    results = []
    for backend in "cpu", "gpu":
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        results.append(CALLS[call](key))
        jax.clear_caches()
    np.testing.assert_allclose(*results, atol=1e-4)
