from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax import policies

TIGER, TABLE = pj.domains.tiger(), np.array([[0.25, 0.75 - 1e-9, 1e-9], [1, 0, 0], [0, 0.5, 0.5]])
EXAMPLES = {
    "tabular": lambda: policies.Tabular(TABLE),
    "softmax": lambda: policies.Softmax([[0, -np.inf]]),
    "mixture": lambda: policies.Mixture(policies.Deterministic([[0, 1], [1, 1]]), [0.25, 0.75]),
    "stages": lambda: policies.NonStationary(policies.Deterministic([[0, 1], [1, 1]])),
    "controller": lambda: policies.Controller(TABLE[:2], [[0, 1], [1, 0]], 1),
    "window": lambda: policies.history_window(np.arange(3), 1),
    "vectors": lambda: policies.AlphaVectors(TIGER, [[1, 0], [0, 1]], [1, 2]),
    "profile": lambda: policies.Profile(policies.Tabular(TABLE), policies.Deterministic([[0], [1]])),
    "rule": lambda: policies.Function(pj.domains.reorder_rule, (5, 15)),
}
STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", EXAMPLES)
def test_policies_come_back_whole_from_new_and_stored_files(tmp_path, name):
    policy = EXAMPLES[name]()
    pj.save(policy, tmp_path / "policy.NPZ")
    assert eqx.tree_equal(pj.load_policy(tmp_path / "policy.NPZ", TIGER), policy)
    assert eqx.tree_equal(pj.load(STORED / f"{name}.npz"), policy, rtol=1e-6)


def test_stored_results_open_and_survive_another_round(tmp_path):
    for name in "search", "selection", "nash", "identification", "curve", "evaluation", "exploration", "solution":
        result = pj.load(STORED / f"{name}.npz")
        pj.save(result, tmp_path / "again.npz")
        assert str(pj.load(tmp_path / "again.npz")) == str(result) and result.table()
    found = pj.load(STORED / "search.npz")
    assert (
        found.certificate.lower
        <= pj.exact_value(TIGER, pj.load_policy(STORED / "search.npz"))
        <= found.certificate.upper
    )
    with pytest.raises(ValueError, match="has no policy"):
        pj.load_policy(STORED / "curve.npz")


def test_your_own_module_needs_a_template(tmp_path):
    def network(seed, width=4):
        return eqx.nn.MLP(2, 2, width, 1, key=jax.random.key(seed), dtype=jnp.bfloat16)

    path, saved = tmp_path / "net.npz", policies.Categorical(network(0))
    pj.save(saved, path)
    assert eqx.tree_equal(pj.load_policy(path, like=policies.Categorical(network(1))), saved)
    with pytest.raises(ValueError, match="Pass like="):
        pj.load_policy(path)
    with pytest.raises(ValueError, match="with arrays"):
        pj.load_policy(path, like=network(1, 5))


def test_damage_is_named_and_a_failed_save_loses_nothing(tmp_path):
    path, policy = tmp_path / "policy.npz", EXAMPLES["controller"]()
    pj.save(policy, path)
    whole = path.read_bytes()
    with pytest.raises(TypeError, match="cannot be saved"):
        pj.save({"not": "a policy"}, path)
    assert path.read_bytes() == whole and len(list(tmp_path.iterdir())) == 1
    for place in range(0, len(whole), 37):
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :]:
            path.write_bytes(damaged)
            try:
                loaded = pj.load(path)
            except ValueError as error:
                assert "damaged" in str(error)
            else:
                assert eqx.tree_equal(loaded, policy)
    np.savez(path, pacjax_format=1, pacjax_kind="a policy or a result", layout=np.array([print], object))
    with pytest.raises(ValueError, match="damaged"):
        pj.load(path)
