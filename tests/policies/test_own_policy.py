"""A policy written from public names alone goes through every verb."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj


class Patient(pj.policies.AbstractPolicy):
    """Waits for some steps, then takes action 1 for good."""

    wait: jax.Array

    @property
    def batch_shape(self):
        return self.wait.shape

    def init(self, noise):
        return 0

    def step(self, memory, observation, noise):
        return (memory >= self.wait).astype(int), memory + 1


def machine():
    """It warms up with each step of waiting, for up to two steps. Action 1 pays the warmth, and ends the episode."""
    moves = np.zeros((3, 2, 3))
    moves[[0, 1, 2], 0, [1, 2, 2]] = moves[:, 1, 0] = 1
    return pj.MDP(moves, [[0, 0], [0, 0.25], [0, 1]], 0.75, terminal=[[False, True]] * 3)


VALUES = [0, 0.75 * 0.25, 0.75**2, 0.75**3]
MODEL = machine()


@pytest.fixture
def batch():
    return pj.policies.grid(Patient, range(4))


def test_evaluate_and_rollout(key, batch):
    scenarios = pj.Scenarios(key, 2, 5)
    np.testing.assert_allclose(pj.evaluate(MODEL, batch, scenarios).value, VALUES, rtol=1e-6)
    assert pj.rollout(MODEL, batch, scenarios).actions[2, 0, :3].tolist() == [0, 0, 1]


def test_certify(key, batch):
    certificate = pj.certify(MODEL, batch, key, 1000)
    assert (certificate.lower <= np.array(VALUES)).all() and (certificate.upper >= np.array(VALUES)).all()
    assert certificate.epsilon.max() < 0.1


@pytest.mark.slow
def test_select_and_save(key, batch, tmp_path):
    pj.save(pj.select(MODEL, batch, key, 0.1), tmp_path / "best.npz")
    assert pj.load(tmp_path / "best.npz", like=batch).index == 2
    assert pj.load_policy(tmp_path / "best.npz", like=Patient(jnp.array(0))).wait == 2


@pytest.mark.slow
def test_search_and_save(key, tmp_path):
    start = Patient(jnp.array(1))
    pj.save(pj.search(MODEL, start, key, held_out=100, restarts=2, steps=10, n=2), tmp_path / "found.npz")
    found = pj.load(tmp_path / "found.npz", like=start)
    assert found.policy.wait == 2 and found.certificate.lower <= VALUES[2] <= found.certificate.upper


def test_save(batch, tmp_path):
    pj.save(batch, tmp_path / "batch.npz")
    assert pj.load(tmp_path / "batch.npz", like=Patient(jnp.array(9))).wait.tolist() == [0, 1, 2, 3]


def test_error_curve(key, batch):
    curve = pj.error_curve(MODEL, batch, key, (2, 4), 2, horizon=5)
    np.testing.assert_allclose(curve.value, VALUES, rtol=1e-6)
    np.testing.assert_allclose(curve.sup_error, 0, atol=1e-6)
