import dataclasses
import functools
import json
from pathlib import Path

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import saved_samples as samples
from saved_samples import IN_FLOAT64, MODELS, OWN_POLICIES, PLAIN_POLICIES, RESULTS, TABLE

import pacjax as pj
from pacjax import policies
from pacjax._base import archive
from pacjax._io.records import convert, kind, plain

HERE = Path(__file__).parent
FORMATS = ["format-1", "format-2"]
FIRST_RESULTS = "search", "selection", "nash", "identification", "curve", "evaluation", "exploration", "solution"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "thing.npz"


@functools.cache
def template(name):
    if name in OWN_POLICIES:
        return OWN_POLICIES[name](2)
    return RESULTS[name].like() if name in RESULTS else None


def assert_same(loaded, wanted, tolerance=0.0):
    """The same classes, settings and functions, and arrays of the same type and value."""
    assert jax.tree.structure(loaded) == jax.tree.structure(wanted)
    for one, other in zip(jax.tree.leaves(loaded), jax.tree.leaves(wanted), strict=True):
        if not eqx.is_array(other):
            assert one == other
        elif jnp.issubdtype(other.dtype, jnp.floating):
            assert one.dtype == other.dtype
            np.testing.assert_allclose(
                np.asarray(one, float), np.asarray(other, float), tolerance, tolerance / 10, strict=True
            )
        else:
            assert one.dtype == other.dtype and one.shape == other.shape and (one == other).all()


def assert_has_facts(result, folder, stem):
    """It shows what it showed to the release that saved it."""
    noted = json.loads((HERE / folder / "facts.json").read_text())[stem]
    found = samples.facts(result)
    assert noted and {name: found.get(name) for name in noted} == noted


# Files that releases have written


@pytest.mark.parametrize("name", [*PLAIN_POLICIES, *OWN_POLICIES])
def test_a_policy_comes_back_whole_from_every_format(path, name):
    policy = samples.make(name)
    pj.save(policy, path)
    assert_same(pj.load_policy(path, like=template(name)), policy)
    for folder in FORMATS:
        assert_same(pj.load(HERE / folder / f"{name}.npz", like=template(name)), policy, tolerance=1e-6)


@pytest.mark.parametrize("folder", FORMATS)
@pytest.mark.parametrize("name", RESULTS)
def test_a_stored_result_opens_with_its_values_and_survives_another_round(path, folder, name):
    result = pj.load(HERE / folder / f"{name}.npz", like=template(name))
    assert_has_facts(result, folder, name)
    pj.save(result, path)
    again = pj.load(path, like=template(name))
    assert_same(again, result)
    assert str(again) == str(result)


@pytest.mark.parametrize("name", FIRST_RESULTS)
def test_the_first_stored_results_print(path, name):
    result = pj.load(HERE / "format-1" / f"{name}.npz")
    pj.save(result, path)
    assert str(pj.load(path)) == str(result) and result.table()


@pytest.mark.slow
def test_a_stored_search_holds_its_policys_value():
    found = pj.load(HERE / "format-1" / "search.npz")
    value = pj.exact_value(pj.domains.tiger(), pj.load_policy(HERE / "format-1" / "search.npz"))
    assert found.certificate.lower <= value <= found.certificate.upper


def test_a_result_may_have_no_policy():
    with pytest.raises(ValueError, match="has no policy"):
        pj.load_policy(HERE / "format-1" / "curve.npz")


@pytest.mark.slow
@pytest.mark.parametrize("folder", FORMATS)
def test_stored_units_act_as_they_did(folder):
    policy = pj.load(HERE / folder / "units.npz", like=template("units"))
    values = jax.jit(jax.vmap(type(policy).action_values, (None, 0)))
    states = jnp.linspace(0, 1, 11)
    chex.assert_trees_all_close(values(policy, states), values(samples.make("units"), states), rtol=1e-5)
    assert (values(policy, states) != values(template("units"), states)).any()


@pytest.mark.parametrize("folder", FORMATS)
def test_thresholds_keep_what_rounded_probabilities_have_lost(folder):
    thresholds = np.asarray(pj.load(HERE / folder / "tabular.npz").rows.thresholds[0])
    assert thresholds[:2].tolist() == [2**30, round(2**32 * (1 - 1e-9))]


# Precision


@pytest.mark.parametrize("folder", FORMATS)
@pytest.mark.parametrize("name", IN_FLOAT64)
def test_float64_files_keep_every_digit_with_x64_on_or_off(path, folder, name):
    stored = HERE / folder / f"{name}-64.npz"
    like = template(name)
    narrow = pj.load(stored, like=like)
    pj.save(narrow, path)
    with jax.enable_x64(True):
        wide = pj.load(stored, like=like)
        again = pj.load(path, like=like)
    assert any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(wide))
    for loaded in narrow, again:
        for one, other in zip(*map(jax.tree.leaves, (loaded, wide)), strict=True):
            data = jax.random.key_data if jnp.issubdtype(one.dtype, jax.dtypes.prng_key) else np.asarray
            assert data(one).tolist() == data(other).tolist()
    if name in RESULTS:
        with jax.enable_x64(True):
            assert_has_facts(again, folder, f"{name}-64")


def test_a_float64_policy_runs_with_x64_off():
    policy = pj.load(HERE / "format-1" / "tabular-64.npz")
    np.testing.assert_allclose(jax.vmap(policy.probabilities_at)(jnp.arange(3)), TABLE, rtol=1e-6)
    model = pj.MDP(np.full((3, 3, 3), 1 / 3), np.tile(np.arange(3.0), (3, 1)), 0.0)
    assert pj.exact_value(model, policy) == pytest.approx(0.75)


def test_a_modules_float64_arrays_are_not_rounded(path):
    with jax.enable_x64(True):
        pj.save(samples.Linear(jnp.asarray(0.1)), path)
    assert pj.load(path, like=samples.Linear(jnp.zeros(()))).function.weight.item() == 0.1


def test_wide_integers_never_wrap(path):
    cash = 3_000_000_000
    with jax.enable_x64(True):
        pj.save(policies.Function(pj.domains.admission_rule, cash), path)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        pj.load(path)

    blank = np.zeros((1, 1), np.float32)
    pj.save(
        pj.Trajectories(np.full((1, 2), cash), None, None, jnp.asarray(blank), jnp.ones((1, 1), bool), jnp.zeros(1)),
        path,
    )
    assert pj.load(path).states.tolist() == [[cash, cash]]


# The user's own parts


def network(seed, width=4, activation=jax.nn.relu):
    return eqx.nn.MLP(2, 2, width, 1, activation, key=jax.random.key(seed), dtype=jnp.bfloat16)


def test_your_own_module_needs_a_template(path):
    saved = policies.Categorical(network(0))
    pj.save(saved, path)
    assert_same(pj.load_policy(path, like=policies.Categorical(network(1))), saved)
    with pytest.raises(ValueError, match="Pass like="):
        pj.load_policy(path)
    with pytest.raises(ValueError, match="with arrays"):
        pj.load_policy(path, like=network(1, 5))
    with pytest.raises(ValueError, match="activation is relu, but in like it is tanh"):
        pj.load_policy(path, like=network(1, activation=jnp.tanh))
    with pytest.raises(ValueError, match="MLP where like has a threshold"):
        pj.load_policy(path, like=samples.threshold)


@pytest.mark.parametrize("folder", FORMATS)
def test_a_wrong_template_is_refused_in_every_format(folder):
    stored = HERE / folder / "categorical.npz"
    with pytest.raises(ValueError, match="Pass like="):
        pj.load(stored)
    for weight in jnp.zeros(3), None, (jnp.zeros(2), jnp.zeros(2)):
        with pytest.raises(ValueError, match="with arrays"):
            pj.load(stored, like=samples.Linear(weight))


class Level(policies.AbstractPolicy):
    level: float
    patience: int = eqx.field(static=True, default=1)
    batch_shape = ()

    def step(self, memory, observation, noise):
        return observation > self.level, None


def test_plain_numbers_are_restored_and_static_ones_must_agree(path):
    pj.save(Level(0.3), path)
    assert pj.load(path, like=Level(9.0)) == Level(0.3)
    with pytest.raises(ValueError, match="patience is 1, but in like it is 2"):
        pj.load(path, like=Level(0.3, patience=2))


class Above:
    def __init__(self, level):
        self.level = level

    def __call__(self, observation):
        return observation > self.level


@pytest.mark.parametrize(
    "make",
    [
        lambda level: lambda x: x > level,
        lambda level: lambda x, level=level: x > level,
        lambda level: functools.partial(np.greater, level),
        lambda level: (lambda table: lambda x: table[x])(np.roll([0.0, 1.0, 0.0], level)),
        Above,
        lambda level: (lambda odd: lambda x: odd[0] > level)({0: 1, "mixed": "keys"}),
    ],
    ids=["closure", "default", "partial", "array", "object", "beside no pytree"],
)
def test_a_template_that_has_captured_other_numbers_is_refused(path, make):
    pj.save(make(1), path)
    like = make(1)
    assert pj.load(path, like=like).function is like
    with pytest.raises(ValueError, match="closures are not restored"):
        pj.load(path, like=make(2))


def test_a_batch_is_a_template_for_its_member_and_the_reverse(path):
    batch = samples.Cycle(jnp.array([2, 3, 4]))
    pj.save(batch[1], path)
    assert pj.load(path, like=batch).period == 3
    pj.save(batch, path)
    assert pj.load(path, like=batch[0]).period.tolist() == [2, 3, 4]


class Drift(pj.AbstractModel):
    speed: jax.Array
    discount: float = 0.5
    draws = 0

    def init(self, noise):
        return samples.Place(jnp.zeros(()), jnp.zeros((), int))

    def step(self, state, action, noise):
        return pj.Step(samples.Place(state.x + self.speed, state.visits + 1), state.x)


def test_your_own_model_and_its_trajectories_load_with_the_model_as_template(path, key):
    model = Drift(jnp.asarray(2.0), 0.25)
    like = Drift(jnp.asarray(0.0))
    pj.save(model, path)
    assert_same(pj.load(path, like=like), model)
    paths = pj.rollout(model, lambda place: 0, pj.Scenarios(key, 2, 3))
    pj.save(paths, path)
    for like_paths in like, paths:
        assert_same(pj.load(path, like=like_paths), paths)


@pytest.mark.parametrize("name", MODELS)
def test_a_tabular_model_needs_no_template(path, name):
    model = MODELS[name]()
    pj.save(model, path)
    assert_same(pj.load(path), model)
    assert_same(pj.load(HERE / "format-2" / f"{name}.npz"), model, tolerance=1e-6)


def test_a_simulator_takes_only_its_code_from_the_template(path):
    model = samples.make("simulator")
    pj.save(model, path)
    like = pj.Simulator(samples.Linear(jnp.zeros(())), samples.spike)
    for file in path, HERE / "format-2" / "simulator.npz":
        assert_same(pj.load(file, like=like), model, tolerance=1e-6)


# Records stand apart from classes


def test_every_field_of_every_class_reaches_its_record():
    class Spy:
        def __init__(self):
            self.read = set()

        def __getattr__(self, name):
            self.read.add(name)
            return Spy()

    # These follow from the rest, or are read through a property.
    derived = {"function": {"held", "marker"}, "pomdp": {"arrival"}, "discounted": {"time_limit"}}
    for entry in convert.KINDS:
        if entry.name == "held function":
            continue
        spy = Spy()
        getattr(entry.fields_of, "__wrapped__", entry.fields_of)(spy)
        fields = getattr(entry.cls, "_fields", None) or [field.name for field in dataclasses.fields(entry.cls)]
        assert set(fields) - derived.get(entry.name, set()) <= spy.read, entry.name


def test_a_class_can_rename_and_add_fields_and_its_files_still_open(monkeypatch):
    class Renamed(eqx.Module):
        table: jax.Array
        temperature: float
        label: str = "new"

    changed = kind.direct(
        "softmax", Renamed, "logits temperature", attributes={"logits": "table"}, absent={"temperature": 1.0}
    )
    monkeypatch.setitem(convert._BY_NAME, "softmax", changed)
    for folder in FORMATS:
        loaded = pj.load(HERE / folder / "softmax.npz")
        assert loaded.table.tolist() == [[0, -np.inf]] and loaded.temperature == 1 and loaded.label == "new"


@pytest.mark.parametrize("record", [plain.Record("softmax", {}, version=99), plain.Record("of the future", {})])
def test_a_record_from_a_later_release_asks_for_an_upgrade(path, record):
    archive.write(path, "a policy or a result", plain.pack(record), version=2)
    with pytest.raises(ValueError, match="upgrade pacjax"):
        pj.load(path)


def test_damage_is_named_and_a_failed_save_loses_nothing(tmp_path):
    path = tmp_path / "policy.NPZ"
    policy = PLAIN_POLICIES["controller"]()
    pj.save(policy, path)
    whole = path.read_bytes()
    for unfit in {"not": "a policy"}, Level(np.array([print])):
        with pytest.raises((TypeError, ValueError), match=r"cannot be saved|must hold numbers"):
            pj.save(unfit, path)
    assert path.read_bytes() == whole and len(list(tmp_path.iterdir())) == 1
    for place in range(0, len(whole), 37):
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :]:
            path.write_bytes(damaged)
            try:
                loaded = pj.load(path)
            except ValueError as error:
                assert "damaged" in str(error)
            else:
                assert_same(loaded, policy)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "layout", [np.array([print], object), *(np.frombuffer(x, np.uint8) for x in (b"{", b"{}", b"3"))]
)
def test_an_archive_that_is_not_ours_is_refused(path, version, layout):
    np.savez(path, pacjax_format=version, pacjax_kind="a policy or a result", layout=layout)
    with pytest.raises(ValueError, match="damaged"):
        pj.load(path)
