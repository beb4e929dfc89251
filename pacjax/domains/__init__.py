"""Ready-made problems. The command line knows the tabular ones by their names here."""

from pacjax.domains._hidden import fishery, tiger
from pacjax.domains._simulators import noisy_corridor
from pacjax.domains._tabular import jackpot_gridworld, lottery, noisy_chain, river_swim

__all__ = ["fishery", "jackpot_gridworld", "lottery", "noisy_chain", "noisy_corridor", "river_swim", "tiger"]
