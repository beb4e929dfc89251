from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from saved_agents import CASES, after, median, on_a_line

import pacjax as pj

FORMAT_1 = Path(__file__).with_name("format-1")
QUICK = "counted-long", "listed", "units-pytree"


def cases():
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]


@pytest.mark.parametrize("name", cases())
def test_a_format_1_state_opens_whole_and_resumes(name, tmp_path):
    case = CASES[name]
    with jax.enable_x64(case.x64):
        agent = case.agent()
        state = case.init(agent).load(FORMAT_1 / f"{name}.npz")
        state.save(tmp_path / "again.npz")
        chex.assert_trees_all_equal(dict(np.load(tmp_path / "again.npz")), dict(np.load(FORMAT_1 / f"{name}.npz")))
        state = agent.fit(agent.plan(state), *after(case))
        resumed = np.load(FORMAT_1 / "resumed.npz")
        np.testing.assert_array_equal(state.samples, resumed[f"{name}.samples"])
        # Compilers differ in where they fuse a multiplication with an addition.
        np.testing.assert_allclose(state.q, resumed[f"{name}.q"], rtol=1e-14 if case.x64 else 1e-6)


@pytest.mark.parametrize("name", QUICK)
def test_no_array_of_a_state_is_left_out_of_its_file(name, tmp_path):
    """A field added to a learner would otherwise be reset by loading, unnoticed."""
    state = CASES[name].init(CASES[name].agent())
    state.save(tmp_path / "state.npz")
    stamps_and_static_settings = 5
    arrays = len(jax.tree.leaves(state)) - len(state.learner.failures)
    assert len(np.load(tmp_path / "state.npz")) == arrays + stamps_and_static_settings


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("counted", lambda: pj.MedianPAC(32, 2, 5.0, 0.01, 0.5).init(3, 2, 0.5)),
        ("counted", lambda: median(accumulate=True).init(3, 2, 0.5)),
        ("counted", lambda: median().init(3, 2, 0.6)),
        ("counted", lambda: median().init(3, 2, 0.5, mask=[[1, 1], [1, 1], [1, 0]])),
        ("counted-long", lambda: median().init(3, 2, 0.5)),
        ("counted-float64", lambda: median().init(3, 2, 0.5)),
        ("listed", lambda: median().init(3, 2, 0.5)),
        ("units", lambda: pj.ContinuousMedianPAC(median(), on_a_line, 0.5, 6).init(0.0, 2, 0.5)),
        ("units-pytree", lambda: CASES["units-pytree"].agent().init({"x": 0.0}, 2, 0.5)),
    ],
    ids=["q_max", "batches", "discount", "mask", "k", "precision", "states", "radius", "part of the observation"],
)
def test_a_state_is_refused_by_another_agent(name, other):
    with pytest.raises(ValueError, match="another agent"):
        other().load(FORMAT_1 / f"{name}.npz")


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "state.npz"
    state = median().init(3, 2, 0.5)
    for content in (FORMAT_1 / "counted.npz").read_bytes()[:-40], b"", b"text":
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            state.load(path)
    np.savez(path, pacjax_format=2, pacjax_kind="an agent's state")
    with pytest.raises(ValueError, match="upgrade pacjax"):
        state.load(path)
