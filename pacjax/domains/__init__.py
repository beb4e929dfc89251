"""Ready-made problems. The command line knows each by its name here."""

from pacjax.domains._tabular import jackpot_gridworld, river_swim

__all__ = ["jackpot_gridworld", "river_swim"]
