"""Measures written as text, and data in the files that other programs write."""

from pathlib import Path

import numpy as np
import pandas
import pytest

import pacjax as pj
from pacjax._cli.data import Layout, read_data
from pacjax._cli.formulas import constraint_from, measure_from

m = pj.measures
DEMAND = np.array([[3, 9, 1, 4], [0, 5, 4, 2], [7, 7, 0, 1]])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("sold/demand>=0.97", m.Ratio("sold", "demand").at_least(0.97)),
        (" units sold / demand ≥ 97% ± 0.5% ", m.Ratio("units sold", "demand").at_least(0.97, 0.005)),
        ("lost-sales<=-1e3+-2", m.Mean("lost-sales").at_most(-1000, 2)),
        ("return <= 5", m.Mean().at_most(5)),
        ("mean('return') <= 5", m.Mean("return").at_most(5)),
        ("Quantile(0.95, wait)<=10", m.Quantile(0.95, "wait").at_most(10)),
        ("cvar(95%)<=.5", m.CVaR(0.95).at_most(0.5)),
        ("cvar(0.3, return, upper)>=1", m.CVaR(0.3, tail="upper").at_least(1)),
    ],
)
def test_text_means_what_the_same_python_does(text, meant):
    assert repr(constraint_from(text)) == repr(meant)


@pytest.mark.parametrize("text", ["sold/demand", "late>3", "late>=x", "late>=nan", "1<=late<=3", "a/b/c>=1", ""])
def test_other_text_is_no_constraint(text):
    with pytest.raises(ValueError, match="Cannot read"):
        constraint_from(text)


@pytest.mark.parametrize("text", ["quantile(wait, 0.95)", "quantile()", "median(wait)", "open('made', 'w')"])
def test_other_text_is_no_measure_and_is_not_run(text):
    with pytest.raises(ValueError, match="Cannot read"):
        measure_from(text)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    "write",
    [
        lambda path: pandas.DataFrame(DEMAND).to_csv(path),
        lambda path: pandas.DataFrame(DEMAND).to_csv(path, header=False, index=False, lineterminator="\r\n"),
        lambda path: pandas.DataFrame(DEMAND, list("xyz"), list("abcd")).to_csv(path, encoding="utf-8-sig"),
        lambda path: pandas.DataFrame(DEMAND, list("xyz")).to_csv(path, header=False, quoting=1),
        lambda path: pandas.DataFrame(DEMAND * 1.0).to_csv(path, sep=";", decimal=","),
        lambda path: pandas.DataFrame(DEMAND).to_csv(path, sep="\t"),
        lambda path: np.savetxt(path, DEMAND),
        lambda path: np.savetxt(path, DEMAND, "%3d", header="a b c d"),
        lambda path: np.savetxt(path, DEMAND, delimiter=",", header="a,b,c,d"),
        lambda path: path.write_bytes(b"\xef\xbb\xbf\r\n3, 9,1,4\r\n  \r\n0,5,4,2\r\n\r\n7,7,0,1\r\n,,,\r\n"),
    ],
)
def test_tables_are_read_as_they_are_written(write):
    write(Path("a.csv"))
    np.testing.assert_array_equal(read_data("a.csv").array, DEMAND, strict=False)


def test_a_first_row_that_counts_is_data_or_a_header_as_the_user_says():
    pandas.DataFrame(DEMAND).to_csv("a.csv", index=False)
    with pytest.raises(ValueError, match="may be data or the numbers of its columns: give --header"):
        read_data("a.csv")
    np.testing.assert_array_equal(read_data("a.csv", Layout(has_header=True)).array, DEMAND)
    np.testing.assert_array_equal(read_data("a.csv", Layout(has_header=False)).array, [[0, 1, 2, 3], *DEMAND])


@pytest.mark.parametrize(
    ("text", "delimiter", "numbers"),
    [
        ("cost; total,demand\n1,2\n3,4\n", None, [[1, 2], [3, 4]]),
        ("1,5;2,5\n3,5;4,5\n", None, [[1.5, 2.5], [3.5, 4.5]]),
        ("1,5\n2,5\n", None, [[1, 5], [2, 5]]),
        ("1,5\n2,5\n", ";", [1.5, 2.5]),
        ("town, land;a\nBonn, NW;2\nUlm, BW;3\n", ";", [2, 3]),
    ],
)
def test_the_delimiter_is_the_mark_that_cuts_every_line_alike(text, delimiter, numbers):
    Path("a.csv").write_text(text)
    assert read_data("a.csv", Layout(delimiter=delimiter)).array.tolist() == numbers


def test_a_series_with_dates_keeps_its_integers():
    days = pandas.DataFrame({"date": pandas.date_range("2020", periods=4), "units sold": DEMAND[0], "price": 0.5})
    days.to_csv("a.csv", index=False)
    assert read_data("a.csv").array.tolist() == [[units, 0.5] for units in DEMAND[0]]
    series, account = read_data("a.csv:units sold")
    np.testing.assert_array_equal(series, DEMAND[0], strict=True)
    assert "4 rows" in account and "units sold" in account
    np.testing.assert_array_equal(read_data("a.csv:Units SOLD").array, DEMAND[0])
    days["units sold"].to_csv("a.csv", index=False)
    np.testing.assert_array_equal(read_data("a.csv").array, DEMAND[0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n\n1,2\n3,\n", "line 4, column b: ''"),
        ("1,NaN\n3,4\n", "line 1, column 2: 'NaN'"),
        ("NA\n3\n", "line 1, column 1: 'NA'"),
        ('demand\n1\n""\n3\n', "line 3, column demand"),
        ("1,2\n3,inf\n", "line 2, column 2: 'inf'"),
        ("1,x,3\n", "line 1, column 2: 'x'"),
        ("1,2\n3\n", "line 2: there are 1 entries, and 2"),
        ("a,b\n", "no data"),
        ("day,a\nMon,1\nTue,2\nTotal,3\n", "line 4: 'Total' starts a row of totals"),
        ("a;b\n7;2,5\n1.234;3\n", "line 3: the point in '1.234' may mark thousands"),
        ("town, land;a\nBonn, NW;2\n", "may be parted by ';' or ',': give --delimiter"),
        ("\n", "empty"),
    ],
)
def test_a_bad_entry_is_named(text, cause):
    Path("a.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_data("a.csv")


def test_arrays():
    np.save("a.npy", DEMAND.astype(">i4"))
    np.testing.assert_array_equal(read_data("a.npy").array, DEMAND.astype(np.int32), strict=True)
    np.save("a.npy", np.where(DEMAND == 5, np.nan, DEMAND))
    with pytest.raises(ValueError, match=r"Entry \[1, 1\] of a.npy is nan"):
        read_data("a.npy")
    np.save("a.npy", np.array([{}]))
    with pytest.raises(ValueError, match="not an array of numbers"):
        read_data("a.npy")


def test_another_encoding_is_named(tmp_path):
    path = tmp_path / "demand.csv"
    path.write_text("3,9\n", "utf-16")
    with pytest.raises(ValueError, match=r"demand\.csv is not UTF-8 text .* Save it as UTF-8"):
        read_data(str(path))


def test_points_in_dates_and_plain_decimals_are_not_thousands():
    Path("a.csv").write_text("day;a\n01.02.2024;1.234\n02.02.2024;2.5\n")
    assert read_data("a.csv").array.tolist() == [1.234, 2.5]
