import numpy as np
import pytest
from scipy import stats

import pacjax as pj

RNG = np.random.default_rng(0)
SHARED = 10 * RNG.random((30, 4))


def exploration(extra, settings=None, *, tabular=True):
    """Runs whose regret is mostly noise that all agents share."""
    regret = SHARED + np.asarray(extra)[..., None, None] + RNG.random((*np.shape(extra), 30, 4)) / 10
    known = {"regret": regret, "mistakes": np.ceil(regret), "optimal_return": np.array(20.0)} if tabular else {}
    return pj.Exploration(
        returns=20 - regret,
        steps=np.ones_like(regret),
        cost=None,
        greedy_value=None,
        q=None,
        last_policy=None,
        optimal_value=known.get("optimal_return"),
        checkpoints=(2, 4),
        settings=settings,
        **known,
    )


SWEPT = exploration([0.0, 1.0], {"bonus": np.array([0.1, 0.3], np.float32)})
PLAIN = exploration(0.5)
COMPARISON = pj.Comparison(("_mine $", "=theirs"), (SWEPT, PLAIN))


def test_differences_are_paired():
    first, second = SWEPT.regret[1].sum(-1), PLAIN.regret.sum(-1)
    difference = COMPARISON.difference("_mine $, bonus=0.3", "=theirs")
    interval = stats.ttest_rel(first, second).confidence_interval()
    assert (difference.lower, difference.upper) == pytest.approx(tuple(interval))
    assert difference.stderr < stats.sem(first) / 20 and "approximate" in repr(difference)
    assert COMPARISON.difference("=theirs", "_mine $, bonus=0.3", "returns").value == pytest.approx(
        difference.value / 4
    )


def test_the_table_has_a_row_for_each_setting(tmp_path):
    table = COMPARISON.table()
    totals = np.array([*SWEPT.regret, PLAIN.regret]).sum(-1)
    assert table["agent"].tolist() == ["_mine $, bonus=0.1", "_mine $, bonus=0.3", "=theirs"]
    np.testing.assert_allclose(table["regret_stderr"], stats.sem(totals, axis=1))
    np.testing.assert_allclose(table["extra_regret"], (totals - totals[0]).mean(1))
    np.testing.assert_allclose(table["extra_regret_stderr"], stats.sem(totals - totals[0], axis=1))
    COMPARISON.save_table(tmp_path / "table.csv")
    assert "\n'=theirs," in (tmp_path / "table.csv").read_text()
    assert dict(COMPARISON.items())["=theirs"] is COMPARISON["=theirs"] is PLAIN


def test_the_picture_names_each_setting_and_can_show_differences():
    ax = COMPARISON.plot(linewidth=3)
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == [r" _mine \$, bonus=0.1", r" _mine \$, bonus=0.3", "=theirs"] and ax.lines[0].get_linewidth() == 3
    np.testing.assert_allclose(ax.lines[2].get_ydata(), PLAIN.regret.cumsum(-1).mean(0))
    ax = COMPARISON.plot(versus="=theirs", quantity="returns")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), (SWEPT.returns[0] - PLAIN.returns).mean(0))


def test_without_regret_returns_are_compared_and_equal_settings_are_numbered():
    twice = exploration([0.0, 1.0], {"bonus": np.ones(2)}, tabular=False)
    comparison = pj.Comparison(("a", "b"), (exploration(0.0, tabular=False), twice))
    assert comparison.rows == ("a", "b 0", "b 1") and "against the first row" in repr(comparison)
    np.testing.assert_allclose(comparison.table()["extra_return"], [0, 0, -1], atol=0.02)


def test_a_wrong_name_lists_the_right_ones():
    with pytest.raises(KeyError, match="=theirs"):
        COMPARISON["other"]
    with pytest.raises(ValueError, match=r"bonus=0\.1"):
        COMPARISON.difference("_mine $", "=theirs")
    with pytest.raises(ValueError, match="quantity must be one of"):
        COMPARISON.plot(quantity="cost")
