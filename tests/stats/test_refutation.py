"""The tests of a declaration are sound: each product has a mean of at most 1 under any true one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pacjax._stats.refutation import Declaration, evidence_of, refuting_level

DECLARED = Declaration(low=jnp.array(0.0), high=jnp.array(1.0), noise=jnp.array(1.0))


@jax.jit
def log_factors(samples, n):
    return jnp.stack(evidence_of(samples, jnp.ones(samples.shape, bool), DECLARED, n).logs)


@pytest.mark.parametrize("n", [1.0, 1e3, 1e9])
def test_every_factor_has_a_mean_of_at_most_one_under_the_heaviest_tails(n):
    """A law of two values with mean 0 and variance 1 is extreme among those that the declaration allows."""
    chance = np.geomspace(1e-12, 0.5, 40)
    noise = np.stack([np.sqrt((1 - chance) / chance), -np.sqrt(chance / (1 - chance))])
    for mean in 0.0, 0.5, 1.0:
        for sign in 1, -1:
            factors = np.exp(np.asarray(log_factors(mean + sign * noise, n), float))
            assert (chance * factors[:, 0] + (1 - chance) * factors[:, 1]).max() <= 1 + 1e-6


def test_heavy_tails_pass_and_rare_outliers_do_not():
    rng = np.random.default_rng(0)
    shape = 200, 5000
    pareto = (rng.pareto(2.05, shape) - 1 / 1.05) / (np.sqrt(2.05 / 0.05) / 1.05)
    jackpot = ((rng.random(shape) < 1e-4) - 1e-4) / np.sqrt(1e-4)
    for noise in pareto, jackpot, rng.choice([-1.0, 1.0], shape):
        assert log_factors(1 + noise, 5000.0).sum(-1).max() < refuting_level(1) / 2
    outliers = 0.5 + 200 * rng.choice([-1, 0, 1], shape, p=[0.005, 0.99, 0.005])
    assert (log_factors(outliers, 5000.0).sum(-1).max(0) > refuting_level(1)).all()
