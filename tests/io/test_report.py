"""Tables as text and as files, and files that are written whole."""

import csv
import json
import os
import stat
import threading

import jax
import numpy as np
import pytest

from pacjax._base import archive, report


class Intervals(report.AbstractReport):
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    __repr__ = report.AbstractReport.__repr__

    def summary(self):
        return f"{len(self.value)} intervals."

    def table(self):
        return {"value": self.value, "lower": self.lower, "upper": self.upper}

    def plot(self, ax=None, *, label=None, **style):
        raise NotImplementedError

    def _stack_shape(self):
        return self.value.shape[:-1]


def intervals(dtype, count=24):
    """Of every size and sign, from wide to a single point."""
    rng = np.random.default_rng(0)
    value = rng.normal(size=count) * 10.0 ** rng.integers(-20, 20, count)
    margin = np.abs(value) * 10.0 ** rng.integers(-12, 1, count)
    return Intervals(*(x.astype(dtype) for x in (value, value - margin, value + margin)))


def assert_outward(result, value, lower, upper):
    assert (lower <= result.lower).all() and (result.upper <= upper).all()
    assert (lower <= value).all() and (value <= upper).all()


@pytest.mark.parametrize(
    "x, down, up",
    [
        (10000.4, "10000", "10001"),
        (-1.234567, "-1.2346", "-1.2345"),
        (0.1, "0.1", "0.1"),
        (np.float32(0.1), "0.1", "0.10001"),
        (99999.5, "99999", "1e+05"),
        (1.999999e-30, "1.9999e-30", "2e-30"),
        (0.0, "0", "0"),
        (-np.inf, "-inf", "-inf"),
        (np.nan, "nan", "nan"),
    ],
)
def test_limits_round_outward(x, down, up):
    assert (report.rounded_down(x), report.rounded_up(x)) == (down, up)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_printed_intervals_hold_the_real_ones_and_keep_their_width(dtype):
    result = intervals(dtype)
    value, lower, upper = np.loadtxt(str(result).splitlines()[3:]).T
    assert_outward(result, value, lower, upper)
    width = result.upper.astype(float) - result.lower
    assert (upper - lower <= 1.2 * width)[width > 0].all()
    assert all(f">{cell}<" in result._repr_html_().replace(" ", "") for cell in str(result).split()[8:])


def test_a_narrow_interval_is_not_printed_as_a_point():
    result = Intervals(*np.float32([[10000.4], [10000.305], [10000.495]]))
    assert str(result).split()[-3:] == ["10000.4", "10000.3", "10000.5"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saved_limits_do_not_move_inward(tmp_path, dtype):
    result = intervals(dtype, 200)
    result.save_table(tmp_path / "out.csv")
    result.save_table(tmp_path / "out.json")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    columns = np.array(rows[1:], float).T
    assert_outward(result, *columns)
    np.testing.assert_array_equal(columns.astype(dtype), list(result.table().values()))
    assert json.loads((tmp_path / "out.json").read_text())["table"] == dict(zip(rows[0], columns.tolist(), strict=True))


def test_a_stack_of_results_prints_its_first_members():
    one = intervals(np.float32, 2)
    stack = jax.tree.map(lambda x: np.broadcast_to(x, (2, 3, 2)), one)
    assert str(stack).startswith(f"6 results, stacked in shape (2, 3).\n\n[0, 0] {one}")
    assert str(stack).endswith("and 3 more.")


def write(path, content=b"new"):
    with archive.replacing(path) as file:
        file.write(content)


def test_each_kind_of_archive_has_its_own_versions(tmp_path):
    archive.write(tmp_path / "a.npz", "a thing", {"x": np.arange(3)}, version=2)
    contents = archive.read(tmp_path / "a.npz", "a thing", newest=3)
    assert contents.version == 2 and list(contents) == ["x"]
    with pytest.raises(ValueError, match="format 2, and this pacjax reads up to 1"):
        archive.read(tmp_path / "a.npz", "a thing")
    with pytest.raises(ValueError, match="holds a thing, not another"):
        archive.read(tmp_path / "a.npz", "another")


@pytest.mark.parametrize("exists", [True, False])
def test_saving_through_a_link_writes_its_target(tmp_path, exists):
    (tmp_path / "store").mkdir()
    target, link = tmp_path / "store" / "real", tmp_path / "link"
    link.symlink_to("store/real")
    if exists:
        target.write_bytes(b"old")
    write(link)
    assert link.is_symlink() and target.read_bytes() == b"new"


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    write(tmp_path / "private")
    (tmp_path / "private").chmod(0o600)
    write(tmp_path / "private")
    assert stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=write, args=[tmp_path / "pipe"])
    writer.start()
    assert (tmp_path / "pipe").read_bytes() == b"new"
    writer.join()
    assert (tmp_path / "pipe").is_fifo()


def test_a_failed_write_leaves_the_old_table(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    write(tmp_path / "out.csv", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        intervals(np.float32).save_table(tmp_path / "out.csv")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/out\.csv"):
        write(tmp_path / "nowhere" / "out.csv")
