"""What a random reward declares. tests/models compares its draws with their law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax as pj
from pacjax import inverse_cdf
from pacjax.rewards import Random


def scaled_square(u, top):
    return top * u**2


def lognormal(u, sigma):
    return jnp.exp(inverse_cdf.normal(u, 0, sigma))


def jackpot(u, chance):
    return jnp.where(inverse_cdf.uniform(~u) < chance, 1 / chance, 0)


@pytest.mark.parametrize(
    ("declared", "match"),
    [
        ({"mean": 2.01}, "mean is too high.* at most 2.00"),
        ({"mean": 1.99}, "mean is too low.* at least 1.99"),
        ({"mean": [[2, 2], [3, 2]]}, r"mean at \[1, 0\] is too high"),
        ({"mean": 2, "variance": 3.1}, "variance is too low.* at least 3.1"),
        ({"mean": 2, "variance": -1}, "variance must be at least 0"),
        ({"mean": 2, "bounds": (0, 5.99)}, "upper bound is too low"),
        ({"mean": 2, "bounds": (0.01, 6)}, "lower bound is too high"),
        ({"mean": 2, "bounds": (6, 0)}, "lower bound is too high"),
        ({"mean": 2, "bounds": 6}, "must be a pair"),
        ({"mean": [2, 2, 2], "bounds": (np.zeros((2, 3)), 6)}, "share their first axes"),
    ],
)
def test_a_false_declaration_is_named(declared, match):
    with pytest.raises(ValueError, match=match):
        Random(scaled_square, 6.0, **declared)


@pytest.mark.parametrize("unit", [1e-25, 1.0, -1.0, 1e25])
def test_the_unit_does_not_matter(unit):
    bounds = sorted((0, 6 * unit))
    law = Random(scaled_square, 6 * unit, mean=2 * unit, variance=3.2 * unit**2, bounds=bounds)
    stored = pj.MDP([[[1.0]]], law).rewards
    assert float(stored.std) == pytest.approx(3.2**0.5 * abs(unit), rel=1e-6, abs=0)
    with pytest.raises(ValueError, match="mean is too"):
        Random(scaled_square, 6 * unit, mean=2.1 * unit)
    with pytest.raises(ValueError, match="variance is too low"):
        Random(scaled_square, 6 * unit, mean=2 * unit, variance=3 * unit**2)


SHAPES = np.array([1.001, 1.05, 1.2, 1.3, 1.5, 1.6, 2.0, 2.5, 10.0])
SIGMAS = np.array([0.0, 0.1, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0])
CHANCES = np.geomspace(1e-9, 0.5, 9)


@pytest.mark.parametrize("bits", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_heavy_tails_cannot_fail_falsely(bits, x64):
    """Noise that ends at 2^-24 or 2^-32 misses nearly all of some of these means."""

    def either(u, parameter, is_pareto):
        return jnp.where(is_pareto, inverse_cdf.pareto(u, parameter), -lognormal(u, parameter))

    laws = stats.pareto(SHAPES), stats.lognorm(SIGMAS + 1e-9)
    mean = np.r_[laws[0].mean(), -laws[1].mean()]
    variance = np.r_[laws[0].var(), laws[1].var()]
    parameters = np.r_[SHAPES, SIGMAS], np.arange(18) < 9
    np.testing.assert_array_equal(Random(either, *parameters, mean=mean, variance=variance, bits=bits).mean, mean)
    for entry in 7, 11:  # lighter tails are still held to their means
        with pytest.raises(ValueError, match=rf"mean at \[{entry}\] is too"):
            Random(either, *parameters, mean=mean * np.where(np.arange(18) == entry, 1.05, 1), bits=bits)


def test_a_rare_jackpot_is_seen():
    assert Random(jackpot, CHANCES, mean=1, bounds=(0, 1 / CHANCES), bits=True).mean == 1
    with pytest.raises(ValueError, match=r"mean at \[0\] is too low"):
        Random(jackpot, CHANCES, mean=0, bits=True)


def test_a_function_that_is_no_quantile_is_not_misjudged():
    def hashed(bits):
        return jnp.exp(3 * jax.random.normal(jax.random.key(bits)))

    assert Random(hashed, mean=np.exp(4.5), bits=True).mean > 90
    with pytest.raises(ValueError, match="mean is too high"):
        Random(lambda u: (u - 0.5) ** 2, mean=0.1)


def test_a_changed_function_is_tested_again_and_an_equal_one_compiles_nothing(compilations):
    prize = {"top": 2.0}

    def law():
        return Random(lambda u: prize["top"] * u, mean=1)

    law()
    compilations.clear()
    law()
    assert not compilations
    prize["top"] = 4.0
    with pytest.raises(ValueError, match="mean is too low"):
        law()


def test_a_model_sees_what_its_quantile_function_computes_now(key):
    spread = {"width": 2.0}
    model = pj.MDP([[[1.0]]], Random(lambda u: spread["width"] * (u - 0.5), mean=0), 0.0)
    narrow = pj.returns(model, lambda state: 0, pj.Scenarios(key, 8, 1))
    spread["width"] = 8.0
    np.testing.assert_allclose(pj.returns(model, lambda state: 0, pj.Scenarios(key, 8, 1)), 4 * narrow)


def test_a_law_can_be_built_under_jit_and_grad():
    def mean(top):
        fixed = Random(scaled_square, 6.0, mean=2)
        closed_over = Random(lambda u: top * u, mean=1)
        return fixed.mean + closed_over.mean + Random(scaled_square, top, mean=top / 3).mean

    assert jax.jit(jax.grad(mean))(2.0) == pytest.approx(1 / 3)
    with pytest.raises(ValueError, match="mean is too high"):
        jax.jit(lambda: Random(scaled_square, 6.0, mean=3).mean)()


def test_built_in_laws_compile_nothing_and_pass_the_test_that_they_skip(compilations):
    table = np.array([[0.1, 0.5, 0.9], [0.0, 0.3, 1.0]])
    rewards = pj.rewards
    laws = [
        rewards.normal(table, [1.0, 2.0]),
        rewards.uniform([1.0, 2.0], table),
        rewards.bernoulli(table),
        rewards.pareto(table, 2.5, [1.0, -2.0]),
    ]
    assert not compilations
    for law in laws:
        declared = {"mean": law.mean, "variance": law.variance, "bounds": law.bounds, "bits": law.bits}
        np.testing.assert_allclose(Random(law.quantile.value, *law.parameters, **declared).std, law.std)
    np.testing.assert_array_equal(laws[1].bounds[1], [[1.0], [2.0]] + table / 2)


def test_integer_parameters_do_not_wrap():
    assert pj.rewards.normal(0, jnp.int32(100_000)).variance == 1e10
    assert pj.rewards.pareto(0, 3, np.int8(100)).variance == pytest.approx(7500)


def test_a_table_that_is_changed_afterwards_changes_no_law():
    means = np.zeros(3)
    law = pj.rewards.normal(means, 1.0)
    means += 1
    assert not law.mean.any()
